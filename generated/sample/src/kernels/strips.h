/* What the stencil and the grouped kernels share. Source and result have as many channels, which
 * are the lanes, and the grid ends in the strips of them. A box goes region by region. */
#ifndef SAMPLE_KERNELS_STRIPS_H
#define SAMPLE_KERNELS_STRIPS_H

#include "../micro/strips.h"
#include "../run/job.h"
#include "../run/regions.h"

enum { STRIPS = AXES, MAX_STRIPS = 1024 / STRIP, MAX_STRIP_TAPS = 49 };

/* Each of these adds the strips' dimension, or says why its kernels do not apply. */
ROUTINE const char *outline_stencil_strips(const layer *l, schedule *s)
{
    if (l->x.channels != 1 || l->g.channels != 1 || l->groups < STRIP || l->taps > MAX_STRIP_TAPS)
        return "the layer is not depthwise with many groups and few taps";
    add_dimension(s, pieces_of(l->groups, STRIP), l->x.last || l->g.last ? MAX_STRIPS : 1);
    if (!DEPTHWISE_FETCHES || !l->x.last)
        s->unfetched = INT64_MAX;
    return NULL;
}

ROUTINE const char *outline_grouped_strips(const layer *l, schedule *s)
{
    const int64_t size = l->x.channels;
    if (l->g.channels != size || (size != 4 && size != 8) || size > LANES || l->taps > MAX_STRIP_TAPS)
        return "the groups are not of 4 or 8 channels within a vector, with few taps";
    add_dimension(s, pieces_of(l->x.all_channels, STRIP), l->x.last || l->g.last ? 256 / STRIP : 1);
    return NULL;
}

INLINE struct range strip_channels(const layer *l, const box *b)
{
    return channels_of(2 * b->first[STRIPS], 2 * b->count[STRIPS], l->x.all_channels);
}

/* A box's operands. For a weight gradient, the source is x and the result is g. */
typedef struct strip_layout {
    window source, result;
    int source_in_place, result_in_place;
    int split; /* both are bfloat16, and in place */
    int64_t width, pitch;
    int64_t source_at, result_at, positions_at, size;
} strip_layout;

/* A stencil's last strip can move back. Groups go one vector at a time, so their rows must not crowd the cache. */
INLINE int strips_in_place(const tensor *t, int64_t width)
{
    if (t->channels == 1)
        return usable_in_place(t) && boxes_hold(t->all_channels, width, STRIP);
    return usable_in_place(t) && t->all_channels % LANES == 0 && !crowds_cache(t->all_channels);
}

INLINE int splits_in_place(const tensor *t, int64_t width)
{
    return t->channels == 1 && t->last && !holds_reals(t) && t->all_channels % 2 == 0 && boxes_hold(t->all_channels, width, STRIP);
}

/* A result that is `added_to` needs a copy. */
ROUTINE void lay_strips(strip_layout *d, const layer *l, const schedule *s, int added_to)
{
    d->width = s->box[STRIPS] * STRIP;
    d->pitch = row_pitch(d->width);
    shape_source(&d->source, l, s->box, AS_IT_LIES);
    lay_channels_last(&d->source, d->pitch);
    shape_box(&d->result, s->box);
    lay_channels_last(&d->result, d->pitch);
    d->source_in_place = strips_in_place(source_of(l), d->width);
    d->result_in_place = strips_in_place(result_of(l), d->width) && !added_to;
    d->split = SPLITS && !added_to && splits_in_place(&l->x, d->width) && splits_in_place(&l->g, d->width);
    d->source_in_place |= d->split, d->result_in_place |= d->split;
    d->size = 0;
    d->source_at = reserve(&d->size, d->source_in_place ? 0 : d->source.size);
    d->result_at = reserve(&d->size, d->result_in_place ? 0 : d->result.size);
    d->positions_at = reserve(&d->size, reals_for(2 * d->result.positions, sizeof(int64_t)));
}

/* What a tap of the stencil costs. It loads for each product, and many taps crowd the level-1 cache.
 * With few, memory decides, and a strided layer's is best read in order. */
INLINE double stencil_tap_cost(const layer *l)
{
    const int streams = DEPTHWISE_FETCHES && l->x.last && l->taps <= 9 && l->axes[DIMS].stride > 1;
    return l->taps > 27 ? MANY_TAPS_COST : streams ? 1 : STENCIL_TAP_COST;
}

/* What a box costs, if each of a result's taps costs `tap` and its sums `sums` more. */
ROUTINE double strips_cost(const strip_layout *d, const layer *l, const schedule *s, double tap, double sums)
{
    const int64_t channels = min_int(d->width, l->x.all_channels);
    return (double)d->result.positions * ((double)(d->width / LANES) * (typical_taps(l) * (tap + SPLIT_TAP_COST * d->split) + sums + SPLIT_STORE_COST * d->split) + STRIP_POSITION_COST)
        + typical_regions(l, s->box) * STRIP_REGION_COST + STRIP_TASK_COST
        + access_cost(source_of(l), &d->source, channels, d->source_in_place) + access_cost(result_of(l), &d->result, channels, d->result_in_place);
}

/* A stencil visits most of a box only once, so in place it need not stay in the cache. */
INLINE double strips_fill(const strip_layout *d, const layer *l)
{
    const int64_t in_place = d->source_in_place * d->source.size + d->result_in_place * d->result.size;
    return (double)(d->size + in_place / (l->x.channels > 1 ? 1 : DEPTHWISE_FETCHES ? 2 : 8)) / CACHE;
}

/* What the regions of one box share. */
typedef struct strip_task {
    job *job;
    lane_product whole;
    int64_t channels, *table;
    int split;
} strip_task;

/* One region, as lists of offsets. */
typedef struct strip_region {
    row_list positions, taps;
    int64_t tap_table[2][MAX_STRIP_TAPS];
} strip_region;

ROUTINE void list_region(strip_region *r, const region_walk *w)
{
    r->positions = list_positions(w, ((const strip_task *)w->context)->table);
    r->taps = (row_list){list_offsets(w->region.taps, AXES, r->tap_table[0], r->tap_table[1]), r->tap_table[0], r->tap_table[1]};
}

/* Covers `rows` with the stencil kernel's tiles, for the whole strips and for the `last`, if there is one. */
ROUTINE void cover_with_stencils(stencil_kernel *const *tiles, const lane_product *p, const lane_product *last, const row_list *rows, fetcher *f)
{
    for (int64_t r = 0, height; r < rows->count; r += height) {
        height = next_height(rows->count - r, STENCIL_ROWS);
        tiles[height - 1](p, rows->a + r, rows->c + r, f);
        if (last)
            tiles[height - 1](last, rows->a + r, rows->c + r, f);
    }
}

#endif
