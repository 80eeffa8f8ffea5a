/* The adjoint for few channels and long windows that overlap. It makes the patch of each position of
 * g that reaches a box of x, and adds them up in order. The grid is that of `patches`, but over x's
 * positions and with one slab. */
#ifndef SAMPLE_KERNELS_DATA_OVERLAPS_H
#define SAMPLE_KERNELS_DATA_OVERLAPS_H

#include "patches.h"

typedef struct overlaps_layout {
    patches_layout patches; /* first, for `prepare_patches` */
    window sums;          /* the box, within a buffer that has room for all of its patches */
    int64_t runs, length; /* a patch is this many stretches of the buffer */
    int64_t sums_at, runs_at, size;
} overlaps_layout;

ROUTINE void lay_overlaps(overlaps_layout *o, const layer *l, const schedule *s)
{
    int64_t sources[AXES], size = slabs_are_channels(l) ? 1 : l->x.channels;
    shape_box(&o->sums, s->box);
    for (int a = AXES; a-- > 0;) {
        const form_axis *x = &l->axes[a];
        sources[a] = min_int(x->g_size, last_output(s->box[a] + x->taps - 2, 0, x->stride, 1, 0) + 1);
        o->sums.axes[a].pitch = size;
        size *= min_int(s->box[a] + 2 * (x->taps - 1), max_int(x->x_size + x->pad_before, covered_size(x)));
    }
    o->sums.channel_pitch = slabs_are_channels(l) ? size : 1;
    o->sums.size = (slabs_are_channels(l) ? l->x.channels * size : size) + LANES;
    o->sums.positions = volume_of(s->box, AXES);
    o->sums.together = 1;
    o->sums.padded = 0;
    hold_singles(&o->sums);
    o->length = l->axes[DIMS].taps * o->sums.axes[DIMS].pitch;
    o->runs = l->w_g_stride / o->length;
    lay_product(&o->patches, l, s, sources);
    o->size = o->patches.size;
    o->sums_at = reserve(&o->size, o->sums.size);
    o->runs_at = reserve(&o->size, reals_for(o->runs, sizeof(term_run)));
}

static const char *overlaps_applies(const layer *l, schedule *s)
{
    int64_t patches = 1;
    for (const form_axis *x = l->axes; x != l->axes + AXES; x++)
        patches *= x->dilation > 1 ? BLOCK + 1 : min_int(x->g_size, pieces_of(x->taps, x->stride));
    if (!makes_patches(l) || l->x.channels >= LANES || l->axes[DIMS].taps < 4 || l->w_g_stride > CACHE / 8 || patches > BLOCK)
        return "the channels fill vectors, or the windows are too short or too long";
    grid_of_positions(s, &l->x);
    add_dimension(s, l->groups, 1);
    add_dimension(s, 1, 1);
    s->unfetched = INT64_MAX;
    return NULL;
}

static estimate overlaps_cost(const layer *l, const schedule *s)
{
    overlaps_layout o;
    lay_overlaps(&o, l, s);
    estimate e = product_cost(&o.patches, l, s);
    e.cost += (double)(o.patches.source.positions * o.runs) * (OVERLAP_RUN_COST + OVERLAP_ADD_COST * (double)vectors_of(o.length))
        + CLEAR_COST * (double)o.sums.size / LANES + window_cost(&l->x, &o.sums, l->x.channels);
    e.fill += (double)o.sums.size / (2 * CACHE);
    e.scratch = o.size;
    return e;
}

/* Adds each run of a patch, from its `b_start`, to the sums at its `a_start`. */
ROUTINE void add_patch(real *sums, const real *patch, const term_run *runs, const term_run *end)
{
    const int64_t whole = (runs->count - 1) / LANES * LANES;
    const mask rest = first_lanes((int)(runs->count - whole));
    for (; runs != end; runs++) {
        real *const to = sums + runs->a_start;
        const real *const from = patch + runs->b_start;
        for (int64_t i = 0; i < whole; i += LANES)
            store(to + i, load(to + i) + load(from + i));
        add_lanes(to + whole, load(from + whole), rest);
    }
}

static void run_overlaps(job *j, const box *b)
{
    const layer *l = j->layer;
    overlaps_layout o = *(const overlaps_layout *)j->layout;
    const int64_t channel = b->first[PATCHES_GROUP] * l->x.channels;
    real *const buffer = j->scratch + o.sums_at, *inside = buffer, *first = buffer;
    box sources = *b;
    loop loops[AXES + 1] = {[AXES] = {l->x.channels, 1, o.sums.channel_pitch}};
    for (int a = 0; a < AXES; a++) {
        const form_axis *x = &l->axes[a];
        const int64_t origin = max_int(b->first[a] - (x->taps - 1), -x->pad_before), pitch = o.sums.axes[a].pitch;
        const int64_t last = last_output(b->first[a] + b->count[a] - 1, 0, x->stride, 1, x->pad_before);
        sources.first[a] = max_int(0, first_output(b->first[a], x->taps - 1, x->stride, 1, x->pad_before));
        sources.count[a] = max_int(0, min_int(x->g_size - 1, last) - sources.first[a] + 1);
        inside += (b->first[a] - origin) * pitch;
        first += sources.count[a] ? (source_position(x, 0, sources.first[a], 0) - origin) * pitch : 0;
        loops[a] = (loop){b->count[a], 0, pitch};
    }
    clear(buffer, o.sums.size);
    if (j->bias.at)
        move(LOAD, 0, advance(j->bias, channel), inside, loops, AXES + 1);

    if (volume_of(sources.count, AXES) > 0) {
        row_list rows = multiply_patches(j, &o.patches, &sources, NULL);
        term_run *const runs = (term_run *)(j->scratch + o.runs_at);
        runs[0] = (term_run){o.length, 0, 0};
        loops[0] = (loop){slabs_are_channels(l) ? l->x.channels : 1, o.sums.channel_pitch, l->w_x_stride};
        for (int64_t a = DIMS - 1, step = o.length; a > 0; step *= l->axes[a--].taps)
            loops[a] = (loop){l->axes[a].taps, o.sums.axes[a].pitch, step};
        repeat_runs(runs, 1, loops, DIMS);
        for (int64_t a = DIMS, pitch = row_pitch(o.patches.pitch); a >= 0; pitch *= sources.count[a--])
            loops[a] = (loop){sources.count[a], l->axes[a].stride * o.sums.axes[a].pitch, pitch};
        list_offsets(loops, AXES, rows.a, rows.c);
        for (int64_t i = 0; i < rows.count; i++)
            add_patch(first + rows.a[i], j->scratch + o.patches.result_at + rows.c[i], runs, runs + o.runs);
    }
    aim_box(&o.sums, b->first, b->count);
    move_window(store_mode(j), &l->x, j->x, &o.sums, channel, l->x.channels, inside);
}

static const executor overlaps_executor = {
    .prepare = prepare_patches,
    .run = run_overlaps,
};

static const kernel overlaps = {
    .name = "overlaps",
    .source = "src/kernels/data/overlaps.h",
    .reason = "the result has few channels, so vectors run along its long windows, which are then added up",
    .algorithm = SAMPLE_DIRECT,
    .applies = overlaps_applies,
    .cost = overlaps_cost,
    .run = &overlaps_executor,
};

#endif
