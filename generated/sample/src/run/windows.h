/* Aiming a window at a box, finding positions in it, and moving it. */
#ifndef SAMPLE_RUN_WINDOWS_H
#define SAMPLE_RUN_WINDOWS_H

#include "../plan/windows.h"
#include "move.h"
#include "sums.h"

ROUTINE void aim_source(window *w, const layer *l, const int64_t *first)
{
    for (int a = 0; a < AXES; a++) {
        const form_axis *axis = &l->axes[a];
        span *const s = &w->axes[a];
        s->end = source_of(l)->size[a];
        s->origin = !l->adjoint ? source_position(axis, 0, first[a], 0)
            : s->by_tap.stride  ? first[a]
                                : first_output(first[a], axis->taps - 1, stride_of(axis), dilation_of(axis), axis->pad_before);
    }
}

ROUTINE void aim_box(window *w, const int64_t *first, const int64_t *count)
{
    for (int a = 0; a < AXES; a++) {
        w->axes[a].origin = first[a];
        w->axes[a].end = first[a] + count[a];
    }
}

/* A tensor as its own buffer, for kernels that can work on it in place. */
ROUTINE void lay_in_place(window *w, const tensor *t)
{
    /* Pitches count reals, each of which has room for two elements of a half type. */
    const int halved = !holds_reals(t);
    w->channel_pitch = t->last ? t->channel_stride : t->channel_stride >> halved;
    for (int a = 0; a < AXES; a++) {
        w->axes[a] = plain_span(t->size[a]);
        w->axes[a].pitch = t->stride[a] >> halved;
    }
}

INLINE int64_t piece_origin(const span *s, int64_t piece)
{
    if (s->by_tap.stride)
        return first_output(s->origin, piece, s->by_tap.stride, s->by_tap.dilation, s->by_tap.pad_before);
    return s->origin + piece * s->piece_step;
}

/* Where in the buffer tap k finds a position. */
ROUTINE int64_t locate(const span *s, int64_t k, int64_t position)
{
    const int64_t piece = floor_mod(k, s->pieces);
    return piece * s->piece_pitch + floor_div(position - piece_origin(s, piece), s->step) * s->pitch;
}

/* Where in the buffer result position p finds its tap k. */
INLINE int64_t locate_tap(const window *w, const layer *l, int a, int64_t p, int64_t k)
{
    return locate(&w->axes[a], k, source_position(&l->axes[a], l->adjoint, p, k));
}

/* Repeats the first `count` offsets for each tap, where the result at `first` finds it. Returns the
 * new count. */
ROUTINE int64_t repeat_offsets_for_taps(int64_t *offsets, int64_t count, const window *w, const layer *l, const int64_t *first)
{
    for (int a = AXES; a-- > 1; count *= l->axes[a].taps)
        for (int64_t k = l->axes[a].taps; k-- > 0;) {
            const int64_t at = locate_tap(w, l, a, first[a], k);
            for (int64_t i = 0; i < count; i++)
                offsets[k * count + i] = offsets[i] + at;
        }
    return count;
}

/* The step in the buffer between the sources of neighbouring results of one phase. */
INLINE int64_t source_step(const window *w, const layer *l, int a)
{
    const span *s = &w->axes[a];
    return l->adjoint || s->step > 1 ? s->pitch : stride_of(&l->axes[a]) * s->pitch;
}

/* The part of a piece that lies within the tensor. */
typedef struct clipped {
    int64_t skipped, count, position;
} clipped;

ROUTINE clipped clip(const span *s, int64_t piece)
{
    const int64_t origin = piece_origin(s, piece);
    const int64_t low = min_int(s->count, max_int(0, ceil_div(-origin, s->step)));
    const int64_t high = min_int(s->count, max_int(low, ceil_div(s->end - origin, s->step)));
    return (clipped){low, high - low, high > low ? origin + low * s->step : 0};
}

/* Besides the modes of `move`: load, and fill the positions outside the tensor with zeros. */
enum { LOAD_WITH_ZEROS = CLEAR + 1 };

/* The margins of short planar rows are slivers, so it is quicker to clear everything. */
INLINE int clears_all(const window *w) { return w->channel_pitch > 1 && w->axes[DIMS].count <= 4 * LANES; }

/* Moves the positions that all phases of a row have with the first phase, and each phase's others by
 * themselves. `array` and `buffer` are at this phase's first position inside the tensor. */
ROUTINE void move_phase(int mode, const span *s, int64_t phase, place array, real *buffer, loop *loops)
{
    const clipped own = clip(s, phase), first = clip(s, 0), last = clip(s, s->pieces - 1);
    const int64_t shared = max_int(0, last.skipped + last.count - first.skipped);
    const int64_t before = shared ? first.skipped - own.skipped : 0, after = before + shared;
    if (before > 0) {
        loops[DIMS].count = before;
        move(mode, 0, array, buffer, loops, AXES + 1);
    }
    if (own.count > after) {
        loops[DIMS].count = own.count - after;
        move(mode, 0, advance(array, after * s->step), buffer + after, loops, AXES + 1);
    }
    if (phase == 0) {
        loops[DIMS].count = shared;
        loops[AXES + 1] = (loop){s->pieces, 1, s->piece_pitch};
        move(mode, 0, array, buffer, loops, AXES + 2);
    }
}

/* Moves `channels` channels, from `channel` on, between a tensor and a window's buffer. */
ROUTINE void move_window(int mode, const tensor *t, place data, const window *w, int64_t channel, int64_t channels, real *buffer)
{
    int64_t piece[AXES] = {0}, pieces[AXES];
    for (int a = 0; a < AXES; a++)
        pieces[a] = w->axes[a].pieces;
    /* A task has both phases of its positions, and both channels of its groups. */
    const int owns_gaps = t->last ? t->channel_stride == 2 : w->axes[DIMS].step == 2 && w->axes[DIMS].pieces == 2;
    const int flags = (w->padded ? PADDED : 0) | (owns_gaps ? OWNS_GAPS : 0);
    const int pairs_channels = holds_pairs(w) && !w->pairs.halves;
    const int64_t reals = pairs_channels ? (channels + 1) / 2 : channels;
    if (mode == LOAD_WITH_ZEROS && clears_all(w) && !w->pairs.halves) {
        clear(buffer, reals * w->channel_pitch);
        mode = LOAD;
    }
    do {
        loop loops[AXES + 2];
        int64_t from = channel * t->channel_stride;
        real *to = buffer;
        for (int a = 0; a < AXES; a++) {
            loops[a] = (loop){w->axes[a].count, w->axes[a].step * t->stride[a], w->axes[a].pitch};
            to += piece[a] * w->axes[a].piece_pitch;
        }
        loops[AXES] = (loop){w->padded ? round_up(reals, LANES) : reals, t->channel_stride, w->channel_pitch};
        int inside = 1;
        for (int a = 0; a < AXES && inside; a++) {
            const span *s = &w->axes[a];
            const clipped c = clip(s, piece[a]);
            if (mode == LOAD_WITH_ZEROS && c.count < s->count) {
                loops[a].count = c.skipped;
                move(CLEAR, 0, data, to, loops, AXES + 1);
                loops[a].count = s->count - c.skipped - c.count;
                move(CLEAR, 0, data, to + (c.skipped + c.count) * s->pitch, loops, AXES + 1);
            }
            loops[a].count = c.count;
            inside = c.count > 0;
            from += c.position * t->stride[a];
            to += c.skipped * s->pitch;
        }
        loops[AXES].count = channels;
        if (inside && mode != ADD && deals_phases(t, w))
            move_phase(mode == LOAD_WITH_ZEROS ? LOAD : mode, &w->axes[DIMS], piece[DIMS], advance(data, from), to, loops);
        else if (inside && pairs_channels)
            load_pairs(flags, advance(data, from), to, loops, AXES + 1, AXES);
        else if (inside)
            move_with(mode == LOAD_WITH_ZEROS ? LOAD : mode, flags, w->pairs, advance(data, from), to, loops, AXES + 1);
    } while (next_index(piece, pieces, AXES));
}

/* Returns the buffer of an aimed window for reading: the tensor itself, or `buffer`, loaded. */
ROUTINE const real *open_window(const tensor *t, place data, window *w, int in_place, int64_t channel, int64_t channels, real *buffer)
{
    if (in_place) {
        lay_in_place(w, t);
        return (const real *)advance(data, channel * t->channel_stride).at;
    }
    move_window(LOAD, t, data, w, channel, channels, buffer);
    return buffer;
}

#endif
