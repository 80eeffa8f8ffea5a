/* A team of threads that is only pretended. Its members run in turn, and their tasks are timed.
 *
 * Each member starts with a task of its own. Any later one goes to the member that is free first.
 * The module is compiled so that taking a task calls `task_taken`. */
#include <time.h>

#include "net.h"

#define EXPORTED __attribute__((visibility("default")))

enum { MOST_MEMBERS = 1024, MOST_TASKS = 1 << 20 };

static double later[MOST_TASKS], own[MOST_MEMBERS], since;
static int running = -1, has_own, tasks;

/* The seconds by which the regions so far would have been shorter, and how many there were. */
static double saved;
static long regions;

static double now(void)
{
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return (double)t.tv_sec + 1e-9 * (double)t.tv_nsec;
}

void task_taken(void)
{
    const double start = since;
    if (running < 0 || tasks == MOST_TASKS)
        return;
    since = now();
    *(has_own ? &later[tasks++] : &own[running]) = since - start;
    has_own = 1;
}

static void pretend_team(void *context, int members, void (*member)(void *job, int index), void *job)
{
    const double start = now();
    tasks = 0;
    for (running = 0; running < members; running++) {
        has_own = 0, since = now();
        member(job, running);
        task_taken();
    }
    running = -1;
    double longest = 0;
    for (int task = 0; task < tasks; task++) {
        int idlest = 0;
        for (int m = 1; m < members; m++)
            idlest = own[m] < own[idlest] ? m : idlest;
        own[idlest] += later[task];
    }
    for (int m = 0; m < members; m++)
        longest = own[m] > longest ? own[m] : longest;
    saved += now() - start - longest;
    regions++;
    (void)context;
}

EXPORTED size_t state_bytes(void) { return NET_STATE_BYTES; }
EXPORTED size_t arena_bytes(void) { return NET_ARENA_BYTES; }

/* The seconds of both passes on `threads` threads, barriers aside, or a negative status. */
EXPORTED double step_seconds(void *state, void *arena, const char *weights, const float *input,
    float *output, const float *grad_output, int threads, long *barriers)
{
    net_network network;
    int status = net_init(&network, state, NET_STATE_BYTES, arena, NET_ARENA_BYTES, weights);
    network.threads = threads, network.run_team = pretend_team;
    saved = 0, regions = 0;
    const double start = now();
    status = status ? status : net_forward(&network, &input, &output, NET_BATCH, 1);
    status = status ? status : net_backward(&network, &grad_output, NULL, 0);
    *barriers = regions;
    return status ? -status : now() - start - saved;
}
