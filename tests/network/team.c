/* Trains a classifier that was built as `net`, alone and on threads of its own.
 *
 *     team INITIAL.state TRAINED.state
 *
 * It prints how many teams ran, and fails unless both ways give the same bits. */
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "net.h"

enum { THREADS = 3, STEPS = 2, CLASSES = NET_OUTPUT_0_SIZE / NET_BATCH };

static char state[2][NET_STATE_BYTES], arena[NET_ARENA_BYTES], saved[2][NET_STATE_BYTES + 100];
static float images[NET_INPUT_0_SIZE], scores[NET_OUTPUT_0_SIZE], gradient[NET_OUTPUT_0_SIZE];
static int64_t labels[NET_BATCH];

typedef struct share {
    void (*member)(void *job, int index);
    void *job;
    int index;
} share;

static void *run_share(void *own)
{
    const share *s = own;
    s->member(s->job, s->index);
    return NULL;
}

static void run_team(void *context, int members, void (*member)(void *job, int index), void *job)
{
    pthread_t threads[THREADS];
    share shares[THREADS];
    ++*(int *)context;
    for (int i = 1; i < members; i++) {
        shares[i] = (share){member, job, i};
        pthread_create(&threads[i], NULL, run_share, &shares[i]);
    }
    member(job, 0);
    for (int i = 1; i < members; i++)
        pthread_join(threads[i], NULL);
}

int main(int argc, char **argv)
{
    for (int i = 0; i < NET_INPUT_0_SIZE; i++)
        images[i] = (float)(i % 1009 * 37 % 101) / 64 - 1;
    int teams = 0, failed = argc != 3;
    for (int run = 0; run < 2 && !failed; run++) {
        net_network net;
        double loss;
        failed = net_init(&net, state[run], sizeof state[run], arena, sizeof arena, argv[1]);
        net.threads = run ? THREADS : 1;
        net.run_team = run ? run_team : NULL;
        net.context = &teams;
        for (int step = 0; step < STEPS && !failed; step++)
            failed = net_forward(&net, (const float *[]){images}, (float *[]){scores}, NET_BATCH, 1)
                || net_cross_entropy(scores, labels, NET_BATCH, CLASSES, 1, gradient, &loss)
                || net_backward(&net, (const float *[]){gradient}, NULL, 0) || net_sgd(&net, 0.1, 0.9, 0);
        failed = failed || net_save_bytes(&net, saved[run], sizeof saved[run]) || net_save(&net, argv[2]);
    }
    printf("%d\n", teams);
    return failed || memcmp(saved[0], saved[1], sizeof saved[0]) != 0;
}
