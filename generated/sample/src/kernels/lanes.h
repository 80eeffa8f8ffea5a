/* What the depthwise kernels share. Each lane is a group, and blocks of taps slide along the last axis.
 * Where a group has a few channels, each of them has its own window. The grid ends in the vectors. */
#ifndef SAMPLE_KERNELS_LANES_H
#define SAMPLE_KERNELS_LANES_H

#include "../micro/blocks.h"
#include "../run/job.h"
#include "../run/phases.h"

enum { DEPTHWISE_VECTOR = AXES, MAX_DEPTHWISE_VECTORS = 256 / LANES };

/* The positions that the kernels take at a time, so that all taps find them in the level-1 cache. */
enum { PATCH = sizeof(vec) > 32 ? BLOCK / 2 : BLOCK };

/* Starts on the vectors' dimension, or says why these kernels do not apply. */
ROUTINE const char *outline_lanes(const layer *l, schedule *s)
{
    const int64_t pairs = l->x.channels * l->g.channels;
    if (l->groups == 1 || pairs == 0 || pairs > 16)
        return "the layer is not depthwise";
    if (l->axes[DIMS].stride > 64)
        return "the stride is too long";
    add_dimension(s, vectors_of(l->groups), l->x.last || l->g.last ? MAX_DEPTHWISE_VECTORS : 1);
    s->unfetched = DEPTHWISE_FETCHES ? 32 * CACHE : INT64_MAX;
    return NULL;
}

INLINE struct range groups_of(const layer *l, const box *b)
{
    return channels_of(b->first[DEPTHWISE_VECTOR], b->count[DEPTHWISE_VECTOR], l->groups);
}

/* Where the vector at `lane` starts. The last one moves back rather than reach past the groups. */
INLINE int64_t vector_start(struct range groups, int64_t lane) { return max_int(0, min_int(lane, groups.count - LANES)); }

/* One channel of each group, as a tensor whose channels are the groups. */
INLINE tensor one_of_each_group(tensor t)
{
    t.channel_stride *= t.channels;
    t.all_channels /= t.channels;
    t.channels = 1;
    return t;
}

/* One operand's windows. */
typedef struct lane_windows {
    window window;
    int64_t plane, size; /* from one channel's window to the next; of their copy */
    int in_place;
} lane_windows;

/* Lays out windows that are already shaped. Those that are `added_to` need a copy. */
ROUTINE void lay_lanes(lane_windows *w, const layer *l, const tensor *t, const schedule *s, int added_to)
{
    lay_channels_last(&w->window, row_pitch(s->box[DEPTHWISE_VECTOR] * LANES));
    w->plane = odd_lines(w->window.size);
    /* Many taps read a position again and again, so positions must not compete for a few cache sets. */
    const int64_t step = t->all_channels * (t == &l->x ? l->axes[DIMS].stride : 1);
    w->in_place = usable_in_place(t) && t->channels == 1 && !added_to && (l->taps < 64 || step % (32 * LINE) != 0)
        && boxes_hold(t->all_channels, s->box[DEPTHWISE_VECTOR] * LANES, LANES);
    w->size = w->in_place ? 0 : t->channels * w->plane;
}

/* How much of the cache an operand needs. In place, a few rows at a time would do. */
INLINE int64_t lanes_busy(const lane_windows *w) { return w->in_place ? w->plane / 4 : w->size; }

/* Returns where the operand's first window is, having loaded it if need be. */
ROUTINE const real *load_lanes(lane_windows *w, const tensor *t, place data, struct range groups, real *buffer)
{
    const tensor one = one_of_each_group(*t);
    for (int64_t c = 1; c < t->channels; c++)
        move_window(LOAD, &one, advance(data, c * t->channel_stride), &w->window, groups.first, groups.count, buffer + c * w->plane);
    return open_window(&one, data, &w->window, w->in_place, groups.first, groups.count, buffer);
}

ROUTINE double lanes_cost(const lane_windows *w, const tensor *t, int64_t groups)
{
    const tensor one = one_of_each_group(*t);
    return (double)t->channels * access_cost(&one, &w->window, groups, w->in_place);
}

/* Taps along the last axis whose sources are as far apart as those of neighbouring results. */
typedef struct chunk {
    int64_t tap, taps;
    int64_t at;        /* where in the window the first result finds the first tap */
    int64_t low, high; /* counted in steps from there, the sources that are not padding */
} chunk;

INLINE int slides(const form_axis *x) { return x->taps > 1 && output_period(x->stride, x->dilation) == 1; }

/* Chunks decide the order of a sum, so whether taps slide must not depend on a window's shape. */
INLINE void keep_sliding(window *w, const layer *l, const schedule *s)
{
    if (slides(&l->axes[DIMS]))
        w->axes[DIMS] = source_span(&l->axes[DIMS], l->adjoint, s->box[DIMS], AS_IT_LIES, 1 << 16);
}

/* Cuts a phase's taps into chunks. Returns how many there are, and sets `step` to the step between
 * the taps of one. */
ROUTINE int64_t list_chunks(chunk *chunks, const layer *l, const window *w, const segment *s, int64_t *step)
{
    const form_axis *x = &l->axes[DIMS];
    const int64_t period = l->adjoint ? 1 : tap_period(x->stride, x->dilation);
    chunk *c = chunks;
    *step = l->adjoint ? -s->tap_step : period;
    for (int64_t start = 0; start < min_int(period, s->taps); start++) {
        int64_t left = ceil_div(s->taps - start, period);
        int64_t k = l->adjoint ? s->tap + (s->taps - 1) * s->tap_step : start;
        for (int64_t parts = slides(x) ? pieces_of(left, BLOCK_TAPS) : left; parts > 0; parts--, c++) {
            const int64_t origin = l->adjoint ? source_position(x, 1, s->first, k) : s->first;
            *c = (chunk){.tap = k, .taps = ceil_div(left, parts)};
            c->low = (l->adjoint ? 0 : first_output(0, k, x->stride, x->dilation, x->pad_before)) - origin;
            c->high = (l->adjoint ? x->g_size : last_output(x->x_size - 1, k, x->stride, x->dilation, x->pad_before) + 1) - origin;
            c->low = min_int(max_int(0, c->low), s->count + c->taps - 1);
            c->high = min_int(max_int(c->low, c->high), s->count + c->taps - 1);
            c->at = c->high > c->low ? locate_tap(w, l, DIMS, s->first, k) : 0;
            k += c->taps * *step;
            left -= c->taps;
        }
    }
    return c - chunks;
}

/* How many chunks a result has at most, and the taps of a typical one. */
INLINE int64_t count_chunks(const layer *l, int64_t *taps)
{
    const form_axis *x = &l->axes[DIMS];
    const int64_t period = min_int(x->taps, tap_period(x->stride, x->dilation)), of_phase = pieces_of(x->taps, period);
    const int64_t parts = slides(x) ? pieces_of(of_phase, BLOCK_TAPS) : of_phase;
    *taps = pieces_of(of_phase, parts);
    return l->adjoint ? parts : period * parts;
}

/* Taking the rows of a chunk in even blocks: how many of those that are left come next. */
INLINE int64_t block_rows(const chunk *c, int64_t left) { return next_height(left, block_heights[c->taps]); }

/* Paces the fetches over a box's arithmetic, which is a smaller part of its cost than elsewhere. */
INLINE void pace_box(job *j, const box *b, double taps)
{
    const double pairs = (double)(j->layer->x.channels * j->layer->g.channels);
    pace_lines(&j->ahead, (double)volume_of(b->count, AXES + 1) * pairs * taps);
}

#endif
