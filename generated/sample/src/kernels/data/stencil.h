/* The depthwise data pass for few taps, at any stride and dilation. A tile's rows are the positions of a
 * region, and its terms the taps. */
#ifndef SAMPLE_KERNELS_DATA_STENCIL_H
#define SAMPLE_KERNELS_DATA_STENCIL_H

#include "../../micro/stencils.h"
#include "strips.h"

typedef strip_layout stencil_layout;

INLINE void lay_stencil(stencil_layout *d, const layer *l, const schedule *s) { lay_strips(d, l, s, l->accumulate); }

static const char *stencil_applies(const layer *l, schedule *s)
{
    grid_of_positions(s, result_of(l));
    return outline_stencil_strips(l, s);
}

static estimate stencil_cost(const layer *l, const schedule *s)
{
    strip_layout d;
    lay_stencil(&d, l, s);
    const int64_t weights = round_up(l->taps * d.pitch, LINE);
    return (estimate){
        .cost = strips_cost(&d, l, s, stencil_tap_cost(l), STENCIL_STORE_COST) + (double)(weights / LANES * PACK_COST),
        .fill = strips_fill(&d, l) + (double)weights / CACHE,
        .scratch = d.size + weights,
    };
}

static void multiply_stencil(const region_walk *w)
{
    const strip_task *t = w->context;
    const int64_t channels = t->channels, split = SPLITS && t->split;
    strip_region r;
    lane_product p = region_product(w, &r);
    p.width = max_int(1, channels / STRIP) * STRIP;
    /* The last strip moves back rather than reach past the channels. */
    lane_product last = p;
    const int64_t back = max_int(0, channels - STRIP);
    last.a += back >> split, last.b += back, last.c += back >> split, last.start += back, last.width = STRIP;
    cover_with_stencils(stencil_kernels[split], &p, p.width < channels ? &last : NULL, &r.positions, &t->job->ahead.fetcher);
}

static void run_stencil(job *j, const box *b)
{
    const layer *l = j->layer;
    const struct range one = {0, 1, 0};
    const stencil_layout *d = j->layout;
    real *const weights = j->scratch + d->size;
    move_weights(LOAD, l, j->w, &(weight_block){strip_channels(l, b), one, one, all_taps(l, d->pitch), 1}, weights);
    pace_lines(&j->ahead, (double)(volume_of(b->count, AXES + 1) * 2) * taps_per_result(l));
    run_strips(j, b, weights, d->pitch, multiply_stencil);
}

static const executor stencil_executor = {
    .find_windows = find_box_windows,
    .find_channels = find_strip_channels,
    .run = run_stencil,
};

static const kernel stencil = {
    .name = "stencil",
    .source = "src/kernels/data/stencil.h",
    .reason = "the layer is depthwise with few taps, so vectors run across the groups, in memory order",
    .algorithm = SAMPLE_DIRECT,
    .applies = stencil_applies,
    .cost = stencil_cost,
    .run = &stencil_executor,
};

#endif
