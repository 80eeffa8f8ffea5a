/* From a caller's problem and pointers to a checked `form`. */
#ifndef SAMPLE_CHECKS_H
#define SAMPLE_CHECKS_H

#include "geometry.h"

/* Small enough that an array's size in bytes, several times over, fits int64_t and size_t. */
static const int64_t max_elements = (int64_t)(SIZE_MAX > UINT32_MAX ? 1ULL << 56 : 1ULL << 27);

/* How many elements each array of a pass has. */
typedef struct form_counts {
    int64_t x, w, g, bias;
} form_counts;

/* The elements of an array (copies, outer, inner, *sizes), or -1 if they are too many. An empty
 * array is held to the limit too, since kernels compute its strides all the same. */
static int64_t count(int64_t copies, int64_t outer, int64_t inner, const int64_t sizes[DIMS])
{
    const int64_t leading[3] = {copies, outer, inner};
    int64_t product = 1;
    for (int a = -3; a < DIMS; a++) {
        const int64_t factor = max_int(1, a < 0 ? leading[a + 3] : sizes[a]);
        /* A double tells a product that would overflow, and takes less time than a division. */
        if ((double)product * (double)factor > 0x1p60 || (product *= factor) > max_elements) return -1;
    }
    return copies == 0 || outer == 0 || inner == 0 ? 0 : product;
}

static int check_channels(const sample_problem *p)
{
    if (!within(p->batch, 0, INT32_MAX)) return SAMPLE_BAD_SIZE;
    const int ok = within(p->groups, 1, INT32_MAX)
        && within(p->in_channels, 0, INT32_MAX) && p->in_channels % p->groups == 0
        && within(p->out_channels, 0, INT32_MAX) && p->out_channels % p->groups == 0;
    return ok ? SAMPLE_OK : SAMPLE_BAD_CHANNELS;
}

static int check_options(const sample_problem *p, int result)
{
    if (!within(p->algorithm, SAMPLE_AUTO, SAMPLE_FFT)) return SAMPLE_BAD_ALGORITHM;
    if (p->candidate < 0) return SAMPLE_BAD_CANDIDATE;
    const int ok = within(p->input_order, 0, SAMPLE_CHANNELS_LAST)
        && within(p->weight_order, 0, SAMPLE_CHANNELS_LAST)
        && within(p->output_order, 0, SAMPLE_CHANNELS_LAST)
        && within(p->padding_mode, SAMPLE_ZEROS, SAMPLE_SYMMETRIC)
        && within(p->accumulate, 0, 1)
        && within(p->per_sample, 0, result == RESULT_W);
    return ok ? SAMPLE_OK : SAMPLE_BAD_OPTION;
}

/* Padding that repeats x may be of any width, but may have to be held as an array. */
static int check_mode(const form *f)
{
    if (f->padding_mode == SAMPLE_ZEROS) return SAMPLE_OK;
    int64_t padded[DIMS];
    for (int a = 0; a < DIMS; a++)
        padded[a] = padded_size(f->axes[a].x_size, f->axes[a].pad_before, f->axes[a].pad_after);
    const int fits = all_within(padded, 1) && count(f->batch, f->groups, f->x_channels, padded) >= 0;
    return fits ? SAMPLE_OK : SAMPLE_BAD_PADDING;
}

/* The bias gradient sees only grad_output, as the g of a pointwise layer. So it runs whatever
 * geometry and algorithm the module was generated for. */
static int describe_bias(const sample_problem *p, const int64_t sizes[DIMS], form *f, form_counts *n)
{
    *f = (form){
        .result = RESULT_BIAS, .batch = p->batch, .groups = 1,
        .x_channels = 1, .g_channels = p->out_channels, .g_last = p->output_order,
        .algorithm = SAMPLE_DIRECT, .accumulate = p->accumulate, .candidate = p->candidate,
    };
    for (int a = 0; a < DIMS; a++)
        f->axes[a] = (form_axis){
            .x_size = sizes[a], .g_size = sizes[a], .taps = 1, .stride = 1, .dilation = 1,
        };
    *n = (form_counts){.g = count(1, p->batch, p->out_channels, sizes), .bias = p->out_channels};
    return n->g < 0 ? SAMPLE_BAD_SIZE : SAMPLE_OK;
}

/* A transposed layer's input is the form's g, and its output the form's x. */
static int describe_layer(const sample_problem *p, int transposed, int result,
    const int64_t sizes[DIMS], form *f, form_counts *n)
{
    const int64_t *x_sizes = transposed ? sizes : p->input_size;
    const int64_t *g_sizes = transposed ? p->input_size : sizes;
    const int64_t x_channels = transposed ? p->out_channels : p->in_channels;
    const int64_t g_channels = transposed ? p->in_channels : p->out_channels;
    *f = (form){
        .result = result, .batch = p->batch, .groups = p->groups,
        .x_channels = x_channels / p->groups, .g_channels = g_channels / p->groups,
        .x_last = transposed ? p->output_order : p->input_order,
        .w_last = p->weight_order,
        .g_last = transposed ? p->input_order : p->output_order,
        .padding_mode = p->padding_mode,
        .algorithm = p->algorithm == SAMPLE_AUTO ? SAMPLE_DIRECT : p->algorithm,
        .accumulate = p->accumulate, .per_sample = p->per_sample, .candidate = p->candidate,
        .transposed = transposed,
    };
    for (int a = 0; a < DIMS; a++)
        f->axes[a] = (form_axis){
            .x_size = x_sizes[a], .g_size = g_sizes[a], .taps = p->kernel_size[a],
            .stride = p->stride[a], .dilation = p->dilation[a],
            .pad_before = p->pad_before[a], .pad_after = p->pad_after[a],
        };
    *n = (form_counts){
        .x = count(1, p->batch, x_channels, x_sizes),
        .w = count(p->per_sample ? p->batch : 1, g_channels, f->x_channels, p->kernel_size),
        .g = count(1, p->batch, g_channels, g_sizes),
        .bias = p->out_channels,
    };
    if (n->x < 0 || n->w < 0 || n->g < 0) return SAMPLE_BAD_SIZE;
    if (f->algorithm != SAMPLE_DIRECT) return SAMPLE_BAD_ALGORITHM;
    return check_mode(f);
}

/* Check every field of a problem, and say which derivative of which form a pass of it is. */
static int describe(const sample_problem *p, int transposed, int result, form *f, form_counts *n)
{
    int64_t sizes[DIMS];
    int status = check_windows(p);
    if (status == SAMPLE_OK) status = check_channels(p);
    if (status == SAMPLE_OK) status = check_options(p, result);
    if (status == SAMPLE_OK) status = check_geometry(p, transposed, sizes);
    if (status != SAMPLE_OK) return status;
    return result == RESULT_BIAS ? describe_bias(p, sizes, f, n)
                                 : describe_layer(p, transposed, result, sizes, f, n);
}

/* An array that has elements needs an aligned pointer, and the result needs memory of its own. */
static int check_arrays(const form_arrays *arrays, const form_counts *n, int result, size_t item)
{
    const int has_bias = result == RESULT_BIAS || arrays->bias != NULL;
    const struct { const void *start; uintptr_t bytes; } spans[] = {
        [RESULT_G] = {arrays->g, (uintptr_t)n->g * item},
        [RESULT_X] = {arrays->x, (uintptr_t)n->x * item},
        [RESULT_W] = {arrays->w, (uintptr_t)n->w * item},
        [RESULT_BIAS] = {arrays->bias, has_bias ? (uintptr_t)n->bias * item : 0},
    };
    for (int s = 0; s <= RESULT_BIAS; s++) {
        if (spans[s].bytes == 0) continue;
        if (!aligned(spans[s].start, item)) return SAMPLE_BAD_POINTER;
        if (s == result || spans[result].bytes == 0) continue;
        const uintptr_t ahead = (uintptr_t)spans[s].start - (uintptr_t)spans[result].start;
        if (ahead < spans[result].bytes || -ahead < spans[s].bytes) return SAMPLE_BAD_POINTER;
    }
    return SAMPLE_OK;
}

#endif
