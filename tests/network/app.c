/* An app that trains the network of app_support.py, built as `app`, and makes each slip.
 *
 *     app INITIAL.state INPUTS TRAINED.state
 *
 * INPUTS holds one batch of each input in turn. It prints the loss of each step. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "app.h"

#define EXPECT(condition) expect(condition, __LINE__, #condition)

static void expect(int holds, int line, const char *text)
{
    if (!holds) {
        fprintf(stderr, "line %d: %s\n", line, text);
        exit(EXIT_FAILURE);
    }
}

enum { STEPS = 5 };

static char state[APP_STATE_BYTES], arena[APP_ARENA_BYTES], saved[2][APP_STATE_BYTES + 100];
static int64_t tokens[APP_INPUT_0_SIZE];
static uint8_t mask[APP_INPUT_1_SIZE];
static int32_t domains[APP_INPUT_2_SIZE];
static float targets[APP_INPUT_3_SIZE], chances[APP_OUTPUT_1_SIZE], loss;

static int forward(app_network *net)
{
    return app_forward(net, (const void *[]){tokens, mask, domains, targets}, (float *[]){&loss, chances}, APP_BATCH, 1);
}

static int stop(void *context) { return ++*(int *)context; }

static int has_changed(const app_network *net)
{
    EXPECT(app_save_bytes(net, saved[1], sizeof saved[1]) == APP_OK);
    return memcmp(saved[0], saved[1], app_saved_bytes(net)) != 0;
}

static void make_slips(app_network *net)
{
    EXPECT(app_save_bytes(net, saved[0], app_saved_bytes(net) - 1) == APP_BAD_MEMORY);
    EXPECT(app_save_bytes(net, saved[0], app_saved_bytes(net)) == APP_OK);
    tokens[3] += 100;
    EXPECT(forward(net) == APP_OUT_OF_RANGE && !has_changed(net));
    tokens[3] -= 100;
    mask[0] += 2;
    EXPECT(forward(net) == APP_OUT_OF_RANGE && net->culprit == 1);
    mask[0] -= 2;

    int asked = 0;
    net->should_stop = stop;
    net->context = &asked;
    EXPECT(forward(net) == APP_STOPPED && asked == 1 && !has_changed(net));
    EXPECT(app_backward(net, NULL, NULL, 0) == APP_NO_FORWARD);
    net->should_stop = NULL;

    app_gradient(net, 1)[2] = NAN;
    EXPECT(app_sgd(net, 0.1, 0, 0) == APP_NOT_FINITE && !has_changed(net));
    EXPECT(strcmp(app_weight(net->culprit)->name, "conv") == 0);

    EXPECT(forward(net) == APP_OK && forward(net) == APP_OK && app_backward(net, NULL, NULL, 0) == APP_OK);
    EXPECT(app_backward(net, NULL, NULL, 0) == APP_EARLIER_FORWARD);
    EXPECT(app_load_bytes(net, saved[0], app_saved_bytes(net) - 4) == APP_DAMAGED && has_changed(net));
    EXPECT(app_load_bytes(net, saved[0], app_saved_bytes(net)) == APP_OK && !has_changed(net));
}

int main(int argc, char **argv)
{
    app_network net;
    EXPECT(argc == 4 && app_init(&net, state, sizeof state, arena, sizeof arena, argv[1]) == APP_OK);
    FILE *const file = fopen(argv[2], "rb");
    EXPECT(file && fread(tokens, sizeof tokens, 1, file) && fread(mask, sizeof mask, 1, file));
    EXPECT(fread(domains, sizeof domains, 1, file) && fread(targets, sizeof targets, 1, file));
    fclose(file);

    net.max_norm = 0.01;
    for (int step = 0; step < STEPS; step++) {
        make_slips(&net);
        EXPECT(forward(&net) == APP_OK && app_backward(&net, NULL, NULL, 0) == APP_OK);
        EXPECT(app_sgd(&net, 10, 0.9, 0) == APP_OK);
        EXPECT(app_save(&net, argv[3]) == APP_OK && app_load(&net, argv[3]) == APP_OK);
        printf("%.9g\n", loss);
    }
    EXPECT(app_save(&net, argv[2]) == APP_NOT_A_SAVE);
    return 0;
}
