/* im2col. A position of g meets one window of x. Laid out as a row of the weight is, that window
 * is the position's patch, and each pass is a plain product of patches, weight and g. */
#ifndef SAMPLE_RUN_IM2COL_H
#define SAMPLE_RUN_IM2COL_H

#include "regions.h"

/* The patches of a box of g's positions, for some of a group's channels. */
typedef struct patch_rows {
    int64_t channels, channel_step, tap_step, length;
    window positions;
} patch_rows;

INLINE int taps_are_adjacent(const layer *l) { return l->w_tap_stride == 1; }

ROUTINE void lay_patch_rows(patch_rows *p, const layer *l, const int64_t *box, int64_t channels, int64_t taps)
{
    p->channels = channels;
    p->channel_step = taps_are_adjacent(l) ? taps : 1;
    p->tap_step = taps_are_adjacent(l) ? 1 : channels;
    p->length = channels * taps;
    shape_box(&p->positions, box);
    lay_channels_last(&p->positions, row_pitch(p->length));
}

INLINE int64_t patch_pitch(const patch_rows *p) { return p->positions.axes[DIMS].pitch; }

/* Grids cut x's channels in units that fill a vector of a patch. */
INLINE int64_t channel_unit(const layer *l) { return taps_are_adjacent(l) && l->taps >= 2 * LANES ? 1 : LANES; }

INLINE struct range unit_channels(const layer *l, int64_t first, int64_t count)
{
    const int64_t unit = channel_unit(l);
    return (struct range){first * unit, min_int(count * unit, l->x.channels - first * unit), 1};
}

/* What moving the patches costs, if x's channels are adjacent or not. */
ROUTINE double patch_rows_cost(const patch_rows *p, const layer *l, int last)
{
    const int transposes = last == (p->channel_step > 1) || (!last && l->taps == 1);
    int64_t stretch = last ? p->channels : 1;
    for (int a = DIMS; a > 0 && l->axes[a].dilation == 1 && (!last || p->channels == l->x.all_channels); a--) {
        stretch *= min_int(l->axes[a].taps, l->x.size[a]);
        if (l->axes[a].taps != l->x.size[a] || !is_unpadded(l))
            break;
        stretch *= a == 1 && !last ? p->channels : 1;
    }
    if (!last && l->taps == 1 && l->axes[DIMS].stride == 1)
        stretch = p->positions.axes[DIMS].count * p->positions.axes[DIMS - 1].count;
    /* A transposition takes whole blocks, however few rows they have. */
    const int64_t across = last ? l->axes[DIMS].taps : p->channels;
    const double blocks = across < LANES ? 2.0 * LANES / (double)across : 1;
    const double row = transposes ? TRANSPOSE_COST * blocks * (double)vectors_of(stretch)
                                  : ROW_COST * (stretch % LANES ? 2 : 1) + COPY_COST * (double)vectors_of(stretch);
    const double clearing = is_unpadded(l) ? 0 : CLEAR_COST / LANES;
    return (double)(p->positions.positions * p->length) * (row / (double)stretch + clearing);
}

/* What a box's windows cost in memory traffic. */
ROUTINE double source_traffic(const layer *l, const int64_t *box, int64_t channels)
{
    window x;
    shape_source(&x, l, box, AS_IT_LIES);
    lay_channels_last(&x, 1);
    return traffic_cost(&l->x, &x, channels);
}

/* A move of patches. Its loops are the positions along each axis, the channels, and the taps. */
typedef struct patch_move {
    int mode;
    const box *box;
    const patch_rows *rows;
    loop loops[2 * AXES];
} patch_move;

/* Moves the parts in which the same taps miss the padding, along axes a and later, which have `taps` together. */
ROUTINE void move_segments(patch_move *u, const layer *l, int a, int64_t taps, place x, real *patches)
{
    if (a == AXES) {
        move(u->mode, 0, x, patches, u->loops, 2 * AXES);
        return;
    }
    const form_axis *axis = &l->axes[a];
    const int64_t first = u->box->first[a], pitch = u->rows->positions.axes[a].pitch, stride = l->x.stride[a];
    taps /= axis->taps;
    for (segment rest = phase_from(l, a, first, first + u->box->count[a]); rest.count > 0;) {
        const segment s = take_segment(l, a, &rest);
        /* Patches may overlap, so they are added one by one, in an order that no layout changes. */
        const int64_t together = u->mode == ADD ? 1 : s.count;
        u->loops[a] = (loop){together, together > 1 ? axis->stride * stride : 0, pitch};
        if (a > 0)
            u->loops[AXES + a] = (loop){s.taps, s.taps > 1 ? axis->dilation * stride : 0, taps * u->rows->tap_step};
        for (int64_t p = s.first; s.taps > 0 && p < s.first + s.count; p += together)
            move_segments(u, l, a + 1, taps, advance(x, source_position(axis, 0, p, s.tap) * stride),
                patches + (p - first) * pitch + s.tap * taps * u->rows->tap_step);
    }
}

/* Loads a box's patches, or adds them to x, which starts at their first channel. `l` is not an adjoint. */
ROUTINE void move_patches(int mode, const layer *l, place x, const box *b, const patch_rows *p, real *patches)
{
    if (mode == LOAD && !is_unpadded(l))
        clear(patches, p->positions.size);
    for (int64_t end = round_up(p->length, LANES); mode == LOAD && end < p->positions.size; end += patch_pitch(p))
        store(patches + end - LANES, (vec){0});
    patch_move u = {.mode = mode, .box = b, .rows = p};
    u.loops[AXES] = (loop){p->channels, l->x.channel_stride, p->channel_step};
    move_segments(&u, l, 0, l->taps, x, patches);
}

#endif
