/* Regions: the parts of a box of results in which the same taps miss the padding. A kernel that goes
 * region by region never stores or multiplies any padding. */
#ifndef SAMPLE_RUN_REGIONS_H
#define SAMPLE_RUN_REGIONS_H

#include "phases.h"

/* A region, as nested loops. Both step through the source by their `a_step`. */
typedef struct region {
    loop positions[AXES], taps[AXES];
    int64_t source, weight, result; /* where the loops start */
} region;

typedef struct region_walk {
    const layer *layer;
    const box *box;
    const window *source, *result;
    int64_t tap_pitch; /* from one tap's weights to the next */
    void (*visit)(const struct region_walk *w);
    const void *context;
    region region;
} region_walk;

/* Visits the regions along axes a and later. `taps` is how many taps those axes have together. */
ROUTINE void walk_axes(region_walk *w, int a, int64_t taps, int64_t source, int64_t weight, int64_t result)
{
    region *const r = &w->region;
    if (a == AXES) {
        r->source = source, r->weight = weight, r->result = result;
        w->visit(w);
        return;
    }
    const layer *l = w->layer;
    const int64_t first = w->box->first[a], count = w->box->count[a];
    taps /= l->axes[a].taps;
    for (int64_t index = 0; index < count_phases(l, a, count); index++) {
        segment phase = phase_from(l, a, first + index, first + count);
        while (phase.count > 0) {
            const segment s = take_segment(l, a, &phase);
            const int64_t at = s.taps ? locate_tap(w->source, l, a, s.first, s.tap) : 0;
            const int64_t next = s.taps > 1 ? locate_tap(w->source, l, a, s.first, s.tap + s.tap_step) : at;
            const int64_t step = s.taps && s.count > 1 ? source_step(w->source, l, a) : 0;
            r->positions[a] = (loop){s.count, step, s.count > 1 ? s.step * w->result->axes[a].pitch : 0};
            r->taps[a] = (loop){s.taps, next - at, s.taps > 1 ? s.tap_step * taps * w->tap_pitch : 0};
            walk_axes(w, a + 1, taps, source + at, weight + (s.taps ? s.tap * taps * w->tap_pitch : 0),
                result + locate(&w->result->axes[a], 0, s.first));
        }
    }
}

/* Visits each region of a box whose windows are aimed. */
INLINE void walk_regions(const layer *l, const box *b, const window *source, const window *result, int64_t tap_pitch,
    void (*visit)(const region_walk *w), const void *context)
{
    region_walk w = {.layer = l, .box = b, .source = source, .result = result, .tap_pitch = tap_pitch, .visit = visit, .context = context};
    walk_axes(&w, 0, l->taps, 0, 0, 0);
}

/* Lists a region's positions in `table`, which has room for two offsets for each position of the box. */
INLINE row_list list_positions(const region_walk *w, int64_t *table)
{
    row_list rows = {0, table, table + volume_of(w->box->count, AXES)};
    rows.count = list_offsets(w->region.positions, AXES, rows.a, rows.c);
    return rows;
}

/* About how many regions a box has. Near the borders each position has taps of its own. */
ROUTINE double typical_regions(const layer *l, const int64_t *box)
{
    double regions = 1;
    for (int a = 1; a < AXES; a++) {
        const double borders = (double)(l->axes[a].taps - 1) * (l->adjoint || l->axes[a].pad_before > 0);
        const double share = (double)box[a] / (double)result_of(l)->size[a];
        const double kinds = (double)count_phases(l, a, box[a]) + borders * share / (l->adjoint ? 1 : (double)l->axes[a].stride);
        regions *= kinds < (double)box[a] ? kinds : (double)box[a];
    }
    return regions;
}

/* How many of its taps a result finds inside the source, on average. */
ROUTINE double typical_taps(const layer *l)
{
    double taps = taps_per_result(l);
    for (const form_axis *x = l->axes + 1; x != l->axes + AXES; x++) {
        taps *= share_inside(x);
        /* Without padding, the adjoint's results near the borders find only some of their taps. */
        if (l->adjoint)
            taps *= (double)(x->g_size * x->stride) / (double)x->x_size;
    }
    return taps;
}

#endif
