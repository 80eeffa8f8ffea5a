/* Stride phases. In the adjoint, results that are a stride apart share their taps and read
 * neighbouring sources, so each phase is a small convolution of stride 1. The forward pass is a
 * single phase. */
#ifndef SAMPLE_RUN_PHASES_H
#define SAMPLE_RUN_PHASES_H

#include "../plan/schedule.h"
#include "windows.h"

/* Along one axis, evenly spaced results that use the same evenly spaced taps. */
typedef struct segment {
    int64_t first, count, step;
    int64_t tap, taps, tap_step;
} segment;

INLINE int64_t count_phases(const layer *l, int a, int64_t results)
{
    return l->adjoint ? min_int(stride_of(&l->axes[a]), results) : 1;
}

/* The phase of result `first`, up to `end`, with all of its taps. */
ROUTINE segment phase_from(const layer *l, int a, int64_t first, int64_t end)
{
    const form_axis *axis = &l->axes[a];
    if (!l->adjoint || stride_of(axis) == 1)
        return (segment){first, end - first, 1, 0, axis->taps, 1};
    segment s = {first, pieces_of(end - first, stride_of(axis)), stride_of(axis), 0, 0, tap_period(stride_of(axis), dilation_of(axis))};
    for (; s.tap < min_int(axis->taps, s.tap_step); s.tap++)
        if (phase(first, s.tap, stride_of(axis), dilation_of(axis), axis->pad_before) == 0) {
            s.taps = pieces_of(axis->taps - s.tap, s.tap_step);
            break;
        }
    return s;
}

/* The taps of a phase that result p finds inside the source. */
ROUTINE segment taps_inside(const layer *l, int a, segment s, int64_t p)
{
    const form_axis *x = &l->axes[a];
    const int64_t low = l->adjoint ? first_tap(p, x->g_size - 1, stride_of(x), dilation_of(x), x->pad_before)
                                   : first_tap(0, p, stride_of(x), dilation_of(x), x->pad_before);
    const int64_t high = l->adjoint ? last_tap(p, 0, stride_of(x), dilation_of(x), x->pad_before)
                                    : last_tap(x->x_size - 1, p, stride_of(x), dilation_of(x), x->pad_before);
    const int64_t skipped = max_int(0, ceil_div(low - s.tap, s.tap_step));
    s.taps = max_int(0, min_int(s.taps, floor_div(high - s.tap, s.tap_step) + 1) - skipped);
    s.tap += skipped * s.tap_step;
    return s;
}

/* Takes from a phase the leading results that find the same taps inside. Both ends of the tap range
 * move one way only, so bisection finds them, unless there are no such taps. */
ROUTINE segment take_segment(const layer *l, int a, segment *phase)
{
    segment s = taps_inside(l, a, *phase, phase->first);
    int64_t same = 1;
    for (int64_t most = phase->count, probe = most; same < most;) {
        probe = s.taps ? probe : same + 1;
        const segment other = taps_inside(l, a, *phase, phase->first + (probe - 1) * phase->step);
        if (other.taps == s.taps && (other.tap == s.tap || s.taps == 0))
            same = probe;
        else
            most = probe - 1;
        probe = probe == phase->count ? 2 : (same + most + 1) / 2;
    }
    s.count = same;
    phase->first += same * phase->step;
    phase->count -= same;
    return s;
}

/* The phases that `index` picks on each axis of a box. */
ROUTINE void find_phases(const layer *l, const box *b, const int64_t *index, segment *phases)
{
    for (int a = 0; a < AXES; a++)
        phases[a] = phase_from(l, a, b->first[a] + index[a], b->first[a] + b->count[a]);
}

/* How many of its taps a result uses, on average. */
ROUTINE double taps_per_result(const layer *l)
{
    double taps = (double)l->taps;
    for (int a = 1; l->adjoint && a < AXES; a++)
        taps /= (double)stride_of(&l->axes[a]);
    return taps;
}

/* Repeats the first `count` runs for each tap of a phase along axis a. A run's `a_start` is its place in
 * the source window and its `b_start` counts taps in units of `tap_pitch`. Returns the new count. */
ROUTINE int64_t repeat_for_taps(term_run *runs, int64_t count, const window *source, const layer *l, int a,
    const segment *s, int64_t tap_pitch)
{
    for (int64_t t = s->taps; t-- > 0;) {
        const int64_t k = s->tap + t * s->tap_step, at = locate_tap(source, l, a, s->first, k);
        for (int64_t i = 0; i < count; i++)
            runs[t * count + i] = (term_run){runs[i].count, runs[i].a_start + at, runs[i].b_start + k * tap_pitch};
    }
    return count * s->taps;
}

#endif
