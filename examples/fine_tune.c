/* A plain C program that fine-tunes a network's last block, and saves it. After `make demo`:
 *
 *     cd generated
 *     convgen build --model digits.onnx --input-shape 32,1,8,8 --train 'block_*' 'head_*' --name tuned --out .
 *     cc -O2 -Ituned ../examples/fine_tune.c tuned/libtuned.a -fopenmp -lm
 *     ./a.out digits.state digits.data mirrored.state
 *
 * The network has learnt the digits as they are written. Here it learns to read them in a mirror. */
#include <stdio.h>
#include <stdlib.h>

#include "tuned.h"

enum { SIDE = 8, CLASSES = 10, MOST_DIGITS = 1000, EPOCHS = 20 };

static float images[MOST_DIGITS][SIDE][SIDE];
static int64_t labels[MOST_DIGITS];

/* All the memory that the network needs. */
static char state[TUNED_STATE_BYTES], arena[TUNED_ARENA_BYTES];

static void check(int status, const char *subject)
{
    if (status == TUNED_FILE_ERROR)
        perror(subject);
    else if (status != TUNED_OK)
        fprintf(stderr, "%s: %s\n", subject, tuned_status_text(status));
    if (status != TUNED_OK)
        exit(EXIT_FAILURE);
}

/* Each record is float32: the label, then the pixels. Returns how many there are. */
static int read_mirrored(const char *path)
{
    FILE *file = fopen(path, "rb");
    check(file ? TUNED_OK : TUNED_FILE_ERROR, path);
    float record[1 + SIDE * SIDE];
    int count = 0;
    for (; count < MOST_DIGITS && fread(record, sizeof record, 1, file) == 1; count++) {
        labels[count] = record[0] >= 0 && record[0] < CLASSES ? (int64_t)record[0] : -1;
        for (int pixel = 0; pixel < SIDE * SIDE; pixel++)
            images[count][pixel / SIDE][SIDE - 1 - pixel % SIDE] = record[1 + pixel];
    }
    fclose(file);
    return count;
}

/* One pass over the digits from `first` to `end`. Returns the share that it read correctly. */
static double run(tuned_network *net, int first, int end, int training)
{
    float scores[TUNED_BATCH][CLASSES], gradient[TUNED_BATCH][CLASSES];
    int correct = 0;
    for (int at = first; at < end; at += TUNED_BATCH) {
        const int batch = end - at < TUNED_BATCH ? end - at : TUNED_BATCH;
        check(tuned_forward(net, (const float *[]){images[at][0]}, (float *[]){scores[0]}, batch, training), "forward");
        for (int n = 0; n < batch; n++) {
            int best = 0;
            for (int k = 1; k < CLASSES; k++)
                best = scores[n][k] > scores[n][best] ? k : best;
            correct += best == labels[at + n];
        }
        if (training) {
            double loss;
            check(tuned_cross_entropy(scores[0], labels + at, batch, CLASSES, 1, gradient[0], &loss), "loss");
            check(tuned_backward(net, (const float *[]){gradient[0]}, NULL, 0), "backward");
            check(tuned_adamw(net, 3e-3, 0.9, 0.999, 1e-8, 0.01), "step");
        }
    }
    return (double)correct / (end - first);
}

int main(int argc, char **argv)
{
    if (argc != 4) {
        fprintf(stderr, "usage: %s TRAINED.state DIGITS.data NEW.state\n", argv[0]);
        return EXIT_FAILURE;
    }
    tuned_network net;
    check(tuned_init(&net, state, sizeof state, arena, sizeof arena, argv[1]), argv[1]);
    const int count = read_mirrored(argv[2]), held_out = count / 4;
    if (held_out == 0) {
        fprintf(stderr, "%s: it holds too few digits\n", argv[2]);
        return EXIT_FAILURE;
    }

    printf("Before: %.1f%% of %d mirrored digits\n", 100 * run(&net, 0, held_out, 0), held_out);
    for (int epoch = 0; epoch < EPOCHS; epoch++)
        run(&net, held_out, count, 1);
    printf("After: %.1f%%\n", 100 * run(&net, 0, held_out, 0));
    check(tuned_save(&net, argv[3]), argv[3]);
    return EXIT_SUCCESS;
}
