/* What the entry points hand to the kernels: one partial derivative of the trilinear form
 *
 *     T(x, w, g) = sum x[i] * w[k] * g[o],   i = o*stride + k*dilation - pad_before.
 *
 * A plain layer's input is x and its output is g; a transposed layer's are the other way round.
 * The weight is (groups * g_channels, x_channels, *taps) in both. */
#ifndef SAMPLE_FORM_H
#define SAMPLE_FORM_H

#include "../sample.h"

#define HIDDEN __attribute__((visibility("hidden")))

enum { DIMS = 1 };

/* RESULT_BIAS sums the operand `g` over all but its channels, and uses only g's sizes and order. */
enum form_result { RESULT_G, RESULT_X, RESULT_W, RESULT_BIAS };

/* Each value is below 2^31, and all but the paddings are at least 1. */
typedef struct form_axis {
    int64_t x_size, g_size, taps, stride, dilation, pad_before;
    int64_t pad_after; /* matters only to padding modes other than zeros, and to causality */
} form_axis;

/* What a pass knows of whoever called it. */
typedef struct caller {
    int threads; /* 0 for OpenMP's default */
    int (*should_stop)(void *context);
    void *context;
    void (*run_team)(void *context, int members, void (*member)(void *job, int index), void *job);
    void *saved_plan;
    int64_t tick; /* when should_stop was last due; 0 at first */
    int stopped;
} caller;

/* A checked problem. The batch and the channel counts may be zero. */
typedef struct form {
    int64_t batch, groups;
    int64_t x_channels, g_channels; /* of one group */
    form_axis axes[DIMS];
    int result;
    int x_last, w_last, g_last; /* whether each array is channels-last */
    int padding_mode, algorithm, accumulate, per_sample, candidate;
    int transposed; /* matters only to causality */
    caller *caller;
} form;

/* The array that `result` names is written, or `bias` for RESULT_BIAS; the others are only read.
 * With RESULT_G and RESULT_X a `bias` that is not NULL is added to the result's channels. */
typedef struct form_arrays {
    void *x, *w, *g, *bias;
} form_arrays;

#ifdef __cplusplus
extern "C" {
#endif

/* Each target defines these. `run` refuses a workspace that is smaller than its plan's. */
HIDDEN int sample_form_plan_f32(
    const form *f, sample_plan *plan);
HIDDEN int sample_form_run_f32(
    const form *f, const form_arrays *arrays, void *workspace, size_t workspace_size);

#ifdef __cplusplus
}
#endif

#endif
