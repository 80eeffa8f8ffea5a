/* How a pass with a constant plan is called. It checks nothing, and returns 0 or a status. */
#ifndef SAMPLE_PASS_CALL_H
#define SAMPLE_PASS_CALL_H

/* Declarations begin. */

/* The arrays are as in the form T(x, w, g) = sum x[i] * w[k] * g[o]. The pass writes one of them and reads the
 * other two, and may add a bias. The bias's gradient reads g and writes `bias`. */
typedef struct pass_call {
    void *x, *w, *g, *bias;
    void *workspace;
    int accumulate; /* 1: add to the result */
    int threads; /* 0 for OpenMP's default */
    int (*should_stop)(void *context);
    void *context;
    void (*run_team)(void *context, int members, void (*member)(void *job, int index), void *job);
    /* Or NULL. Calls that have one weight and one workspace, which nothing else writes, pack that weight once if they
     * share this note. It starts as NULL. */
    const void **packed;
} pass_call;

/* Declarations end. */

#endif
