/* The problem as the kernels see it. The batch is one more axis, with a single tap. */
#ifndef SAMPLE_PLAN_LAYER_H
#define SAMPLE_PLAN_LAYER_H

#include "../form.h"
#include "../relations.h"
#include "../micro/pairs.h"

enum { AXES = DIMS + 1 };

typedef struct tensor {
    int64_t size[AXES], stride[AXES];
    int64_t channels; /* of one group */
    int64_t channel_stride, all_channels, positions;
    int last; /* channels are adjacent */
    int wide; /* it lies in the workspace, and holds reals whatever the elements are */
} tensor;

typedef struct layer {
    form_axis axes[AXES];
    tensor x, g;
    int64_t w_g_stride, w_x_stride, w_tap_stride;
    int64_t groups, taps, weights;
    int adjoint; /* the result is x, so windows are read backwards */
    int accumulate, per_sample;
} layer;

INLINE int64_t stride_of(const form_axis *x) { return x->stride; }
INLINE int64_t dilation_of(const form_axis *x) { return x->dilation; }

/* The operand that a pass reads, and what it writes. */
INLINE const tensor *source_of(const layer *l) { return l->adjoint ? &l->g : &l->x; }
INLINE const tensor *result_of(const layer *l) { return l->adjoint ? &l->x : &l->g; }

INLINE int64_t count_elements(const tensor *t) { return t->positions * t->all_channels; }
INLINE int holds_reals(const tensor *t) { return !NARROW || t->wide; }

/* For counts, which are never negative. */
INLINE int64_t pieces_of(int64_t count, int64_t piece) { return (int64_t)((uint64_t)(count + piece - 1) / (uint64_t)piece); }
INLINE int64_t round_up(int64_t count, int64_t unit) { return pieces_of(count, unit) * unit; }
INLINE int64_t vectors_of(int64_t count) { return pieces_of(count, LANES); }

INLINE double larger(double a, double b) { return a > b ? a : b; }

/* An odd number of cache lines: rows that far apart do not compete for the same cache sets. */
INLINE int64_t odd_lines(int64_t count) { return (pieces_of(count, LINE) | 1) * LINE; }

/* Rows that are a multiple of many lines apart share a few of the sets. */
INLINE int crowds_cache(int64_t stride) { return stride % (16 * LINE) == 0; }

/* A pitch for rows that are read in whole vectors. */
INLINE int64_t row_pitch(int64_t count) { return count <= 2 * LINE ? round_up(count, LANES) : odd_lines(count); }

ROUTINE void set_strides(tensor *t, int64_t groups, int64_t channels, int last)
{
    int64_t volume = 1;
    for (int a = 1; a < AXES; a++)
        volume *= t->size[a];
    t->channels = channels;
    t->all_channels = groups * channels;
    t->positions = t->size[0] * volume;
    t->last = volume == 1 || (last && t->all_channels > 1);
    t->channel_stride = t->last ? 1 : volume;
    t->stride[0] = volume * t->all_channels;
    t->stride[DIMS] = t->last ? t->all_channels : 1;
    for (int a = DIMS - 1; a > 0; a--)
        t->stride[a] = t->stride[a + 1] * t->size[a + 1];
}

ROUTINE void describe(layer *l, const form *f)
{
    *l = (layer){.groups = f->groups, .taps = 1, .adjoint = f->result == RESULT_X,
        .accumulate = f->accumulate, .per_sample = f->per_sample};
    l->axes[0] = (form_axis){.x_size = f->batch, .g_size = f->batch, .taps = 1, .stride = 1, .dilation = 1};
    for (int a = 0; a < AXES; a++) {
        if (a > 0)
            l->axes[a] = f->axes[a - 1];
        if (l->axes[a].taps == 1)
            l->axes[a].dilation = 1;
        l->x.size[a] = l->axes[a].x_size;
        l->g.size[a] = l->axes[a].g_size;
        l->taps *= l->axes[a].taps;
    }
    set_strides(&l->x, f->groups, f->x_channels, f->x_last);
    set_strides(&l->g, f->groups, f->g_channels, f->g_last);
    l->w_g_stride = f->x_channels * l->taps;
    l->w_x_stride = f->w_last ? 1 : l->taps;
    l->w_tap_stride = f->w_last ? f->x_channels : 1;
    l->weights = l->g.all_channels * l->w_g_stride;
}

/* Whether each position of x meets just the same position of g. */
ROUTINE int is_pointwise(const layer *l)
{
    for (const form_axis *x = l->axes; x != l->axes + AXES; x++)
        if (x->taps > 1 || stride_of(x) > 1 || x->pad_before > 0 || x->x_size != x->g_size)
            return 0;
    return 1;
}

/* Where tap k of result position p lies in the source. For the adjoint, k must be in p's phase. */
INLINE int64_t source_position(const form_axis *axis, int adjoint, int64_t p, int64_t k)
{
    return adjoint ? last_output(p, k, stride_of(axis), dilation_of(axis), axis->pad_before)
                   : input_position(p, k, stride_of(axis), dilation_of(axis), axis->pad_before);
}

/* Some indices or channels, and their pitch in a buffer. */
struct range {
    int64_t first, count, pitch;
};

/* Those of `count` outputs from `first` on whose tap k misses the padding. The count may be negative. */
ROUTINE struct range outputs_inside(const form_axis *x, int64_t k, int64_t first, int64_t count)
{
    const int64_t low = max_int(first, first_output(0, k, stride_of(x), dilation_of(x), x->pad_before));
    const int64_t high = min_int(first + count, last_output(x->x_size - 1, k, stride_of(x), dilation_of(x), x->pad_before) + 1);
    return (struct range){low, high - low, 1};
}

/* Whether every window lies wholly within x. */
ROUTINE int is_unpadded(const layer *l)
{
    for (const form_axis *x = l->axes; x != l->axes + AXES; x++)
        if (x->pad_before > 0 || outputs_inside(x, x->taps - 1, 0, x->g_size).count < x->g_size)
            return 0;
    return 1;
}

/* About what share of all pairs of an output and a tap miss the padding, judged by the end taps. */
ROUTINE double share_inside(const form_axis *x)
{
    const int64_t missed = 2 * x->g_size - max_int(0, outputs_inside(x, 0, 0, x->g_size).count)
        - max_int(0, outputs_inside(x, x->taps - 1, 0, x->g_size).count);
    return 1 - (double)missed / (double)x->g_size * (x->taps > 3 ? 0.27 : 0.33);
}

#endif
