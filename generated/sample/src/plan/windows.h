/* Windows: the positions of a tensor that one task needs, and their layout in its buffer. */
#ifndef SAMPLE_PLAN_WINDOWS_H
#define SAMPLE_PLAN_WINDOWS_H

#include "costs.h"
#include "layer.h"

/* Along one axis, a window is `pieces` rows of `count` positions that are `step` apart. More than
 * one piece skips the gaps that a stride or a dilation leaves. */
typedef struct span {
    int64_t origin, end; /* the first position, and the one at which the tensor or the box ends */
    int64_t count, step, pitch;
    int64_t pieces, piece_step, piece_pitch;
    struct by_tap {
        int64_t stride, dilation, pad_before;
    } by_tap; /* unless its stride is 0, piece k starts where tap k first reaches x position `origin` */
} span;

typedef struct window {
    span axes[AXES];
    int64_t channel_pitch, positions, size;
    int64_t together; /* how many neighbouring ranges of channels a task moves, one after the other */
    int padded;
    int paired;      /* it holds pairs: of neighbouring channels, unless `pairs` has halves */
    pairing pairs;   /* of positions */
} window;

INLINE int holds_pairs(const window *w) { return PAIRS && w->paired; }
INLINE void hold_singles(window *w) { w->paired = 0, w->pairs = (pairing){0, 0}; }

/* How a source is laid out. IN_PHASES puts the sources of neighbouring results side by side. */
enum source_style { AS_IT_LIES, IN_PHASES };

INLINE span plain_span(int64_t count) { return (span){.count = count, .step = 1, .pieces = 1}; }

/* The shape of what n neighbouring results read: one stretch, or a piece for each tap if that is
 * smaller by more than `reluctance` times. */
ROUTINE span source_span(const form_axis *axis, int adjoint, int64_t n, int style, int reluctance)
{
    const int64_t s = stride_of(axis), d = dilation_of(axis), taps = axis->taps;
    span joined, by_tap;
    if (adjoint) {
        joined = plain_span(last_output(n - 1 + extent(taps, d) - 1, 0, s, d, 0) + 1);
        by_tap = (span){.count = last_output(n - 1, 0, s, d, 0) + 1, .step = 1, .pieces = taps, .by_tap = {s, d, axis->pad_before} };
    } else {
        joined = plain_span(input_position(n - 1, taps - 1, s, d, 0) + 1);
        by_tap = (span){.count = n, .step = s, .pieces = taps, .piece_step = d};
        if (style == IN_PHASES && s > 1) {
            joined = by_tap;
            joined.pieces = min_int(taps, tap_period(s, d));
            joined.count = last_output(input_position(n - 1, taps - 1, s, d, 0), 0, s, d, 0) + 1;
        }
    }
    return reluctance * by_tap.pieces * by_tap.count < joined.pieces * joined.count ? by_tap : joined;
}

/* Shapes a window for the source of a box of results. */
ROUTINE void shape_source(window *w, const layer *l, const int64_t *box, int style)
{
    for (int a = 0; a < AXES; a++) {
        /* Skipping elements of a channels-first row means copying the rest one by one. */
        const int slow = a == DIMS && style == AS_IT_LIES && !l->adjoint && !l->x.last && stride_of(&l->axes[a]) > 1;
        w->axes[a] = source_span(&l->axes[a], l->adjoint, box[a], style, slow ? 4 : 1);
    }
}

ROUTINE void shape_box(window *w, const int64_t *box)
{
    for (int a = 0; a < AXES; a++)
        w->axes[a] = plain_span(box[a]);
}

/* Lays a window out with its channels adjacent, `pitch` reals to a position. */
ROUTINE void lay_channels_last(window *w, int64_t pitch)
{
    w->channel_pitch = w->positions = w->together = 1;
    w->padded = pitch % LANES == 0;
    hold_singles(w);
    for (int a = AXES; a-- > 0;) {
        span *const s = &w->axes[a];
        s->pitch = w->positions * pitch;
        s->piece_pitch = s->count * s->pitch;
        w->positions *= s->pieces * s->count;
    }
    w->size = w->positions * pitch + LANES;
}

/* How many groups a planar kernel takes at most: of a channels-last tensor, a few lines' worth. */
INLINE int64_t planar_groups(const layer *l)
{
    return pieces_of(l->x.last || l->g.last ? 8 * LINE : LINE, min_int(l->x.channels, l->g.channels));
}

/* The width of a planar source's rows. Where a box spans the last axis, the zeros after one row
 * can serve as those before the next. */
ROUTINE int64_t planar_width(const window *w, const layer *l, const int64_t *box)
{
    const span *s = &w->axes[DIMS];
    if (box[DIMS] < result_of(l)->size[DIMS] || s->pieces > 1 || l->axes[DIMS].stride > 1)
        return s->count;
    const int64_t before = -source_position(&l->axes[DIMS], l->adjoint, 0, l->adjoint ? l->axes[DIMS].taps - 1 : 0);
    const int64_t after = s->count - before - source_of(l)->size[DIMS];
    return max_int(box[DIMS], s->count - max_int(0, min_int(before, after)));
}

/* Lays a window out as one plane for each channel and piece. Rows are `width` apart, and the last
 * two axes are padded to whole vectors. */
ROUTINE void lay_planes(window *w, int64_t width, int64_t channels)
{
    int64_t size = 1;
    w->positions = w->together = 1;
    w->padded = 0;
    hold_singles(w);
    for (int a = AXES; a-- > 0;) {
        span *const s = &w->axes[a];
        s->pitch = size;
        size = a == DIMS ? width : a == DIMS - 1 ? round_up(size * s->count + max_int(0, s[1].count - width), LANES) : size * s->count;
        w->positions *= s->pieces * s->count;
    }
    for (int a = AXES; a-- > 0;) {
        w->axes[a].piece_pitch = size;
        size *= w->axes[a].pieces;
    }
    w->channel_pitch = odd_lines(size + 1);
    w->size = channels * w->channel_pitch + LANES;
}

INLINE int usable_in_place(const tensor *t) { return t->last && t->channel_stride == 1 && holds_reals(t); }

/* Whether a tensor's neighbouring channels are pairs as they lie. */
INLINE int lies_in_pairs(const tensor *t) { return t->last && !holds_reals(t) && t->channels % 2 == 0; }

/* Whether the pieces of a channels-first row are all of its phases, and long enough to be transposed together. */
INLINE int deals_phases(const tensor *t, const window *w)
{
    const span *s = &w->axes[DIMS];
    return !t->last && s->step > 1 && s->pieces == s->step && s->piece_step == 1 && s->pitch == 1 && !holds_pairs(w)
        && s->count > LANES + 1 && t->size[DIMS] > LANES * s->step;
}

/* What reading or writing `positions` positions costs in memory traffic. Each new stretch of
 * memory starts with a wait. */
ROUTINE double traffic_cost(const tensor *t, const window *w, int64_t channels)
{
    const int64_t adjacent = channels * w->together;
    double stretch = t->last ? (double)max_int(1, adjacent) : 1;
    for (int a = DIMS; a > 0 && (!t->last || adjacent >= t->all_channels); a--) {
        const span *s = &w->axes[a];
        const int phases = s->step > 1 && s->piece_step == 1 && s->pieces == s->step;
        if (s->step > 1 && !phases && (a < DIMS || t->last))
            break;
        const int64_t length = min_int(s->count * (phases ? s->step : 1), t->size[a]);
        stretch *= (double)length;
        if (length < t->size[a] || (s->pieces > 1 && !phases))
            break;
    }
    return (double)w->positions * (double)channels * (LINE_COST / LINE + STRETCH_COST / stretch);
}

/* What `move_window` costs. */
ROUTINE double window_cost(const tensor *t, const window *w, int64_t channels)
{
    const span *row = &w->axes[DIMS];
    const int planar = w->channel_pitch != 1;
    const double vectors = (double)vectors_of(channels), length = (double)min_int(row->count, t->size[DIMS]);
    const double singly = (double)channels * (SINGLE_COST + SINGLE_ROW_COST / length), row_vectors = (double)vectors_of(row->count) / (double)row->count;
    const int transposes = planar == t->last, gaps = t->last ? t->channel_stride > 1 : row->step > 1;
    double each = planar ? (double)channels * (WINDOW_COPY_COST * row_vectors + PLANE_ROW_COST / length) : WINDOW_COPY_COST * vectors + POSITION_COST;
    if (transposes)
        each = planar ? (channels < 3 ? singly : TO_PLANES_COST * vectors * LANES * row_vectors) : FROM_PLANES_COST * vectors + (channels % LANES ? EDGE_BLOCK_COST : 0);
    if (gaps)
        each = !transposes && (t->last ? t->channel_stride : row->step) == 2 ? ALTERNATE_FACTOR * each : singly;
    if (deals_phases(t, w))
        each = (double)channels * (ROW_COST * 4 / (double)(row->count * row->step)
            + row_vectors * (row->step > LONGEST_DEALT ? TRANSPOSE_COST * (double)round_up(row->step, LANES) / (double)row->step : COPY_COST + 2));
    if (each > singly)
        each = singly;
    double pieces = 1;
    for (int a = 0; a < AXES; a++)
        pieces *= (double)w->axes[a].pieces;
    return PIECE_COST * pieces + (double)w->positions * each + traffic_cost(t, w, channels);
}

/* Working in place overlaps the traffic with arithmetic. */
INLINE double access_cost(const tensor *t, const window *w, int64_t channels, int in_place)
{
    return in_place ? traffic_cost(t, w, channels) / OVERLAP_FACTOR : window_cost(t, w, channels);
}

#endif
