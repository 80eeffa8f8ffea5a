/* A box of the stencil and the grouped data pass. */
#ifndef SAMPLE_KERNELS_DATA_STRIPS_H
#define SAMPLE_KERNELS_DATA_STRIPS_H

#include "../../run/results.h"
#include "../strips.h"

/* The product of one region. */
ROUTINE lane_product region_product(const region_walk *w, strip_region *r)
{
    lane_product p = ((const strip_task *)w->context)->whole;
    list_region(r, w);
    p.a += w->region.source, p.b += w->region.weight, p.c += w->region.result;
    p.a_terms = r->taps.a, p.b_terms = r->taps.c, p.terms = r->taps.count;
    return p;
}

/* Computes a box from weights whose taps are `tap_pitch` apart. */
ROUTINE void run_strips(job *j, const box *b, const real *weights, int64_t tap_pitch, void (*visit)(const region_walk *w))
{
    const layer *l = j->layer;
    const tensor *result = result_of(l);
    const struct range channels = strip_channels(l, b);
    strip_layout d = *(const strip_layout *)j->layout;
    real bias[MAX_STRIPS * STRIP], *const scratch = j->scratch;
    aim_source(&d.source, l, b->first);
    if (d.result_in_place)
        lay_in_place(&d.result, result);
    else
        aim_box(&d.result, b->first, b->count);
    load_bias(j, channels.first, channels.count, 1, bias);
    const strip_task task = {
        .job = j,
        .whole.a = open_window(source_of(l), source_data(j), &d.source, d.source_in_place, channels.first, channels.count, scratch + d.source_at),
        .whole.b = weights,
        .whole.c = d.result_in_place ? (real *)advance(result_data(j), channels.first).at : scratch + d.result_at,
        .whole.start = bias,
        .channels = channels.count,
        .split = d.split,
        .table = (int64_t *)(scratch + d.positions_at),
    };
    walk_regions(l, b, &d.source, &d.result, tap_pitch, visit, &task);
    if (!d.result_in_place)
        move_window(store_mode(j), result, result_data(j), &d.result, channels.first, channels.count, task.whole.c);
}

static void find_strip_channels(const job *j, const box *b, struct range *source, struct range *result)
{
    *source = *result = strip_channels(j->layer, b);
}

#endif
