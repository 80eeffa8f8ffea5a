/* The adjoint for windows that tile x exactly, as in a patch embedding. Each position of g makes one
 * patch, so a tile's rows are those positions and its columns run along a row of the weight.
 *
 * The grid is g's positions, the groups, and the outermost index of such a row. */
#ifndef SAMPLE_KERNELS_DATA_PATCHES_H
#define SAMPLE_KERNELS_DATA_PATCHES_H

#include "../../run/multiply.h"
#include "../../run/results.h"

enum { PATCHES_GROUP = AXES, PATCHES_SLAB };

typedef struct patches_layout {
    window source;
    int64_t slab, pitch; /* the columns of one outermost index; of a box, in whole vectors */
    int64_t source_at, result_at, bias_at, rows_at, size;
} patches_layout;

INLINE int slabs_are_channels(const layer *l) { return l->w_tap_stride == 1; }

INLINE int makes_patches(const layer *l)
{
    return l->adjoint && l->taps > 1 && l->g.channels > 0 && l->g.channels <= BLOCK * CARRY_EVERY / 4;
}

/* How far the windows of an undilated axis reach, from the start of its padding. */
INLINE int64_t covered_size(const form_axis *x) { return input_position(x->g_size - 1, x->taps - 1, x->stride, 1, 0) + 1; }

/* For boxes of at most `sources` positions of g. */
ROUTINE void lay_product(patches_layout *p, const layer *l, const schedule *s, const int64_t *sources)
{
    shape_box(&p->source, sources);
    lay_channels_last(&p->source, row_pitch(l->g.channels));
    p->slab = l->w_g_stride / s->size[PATCHES_SLAB];
    p->pitch = round_up(s->box[PATCHES_SLAB] * p->slab, LANES);
    p->size = 0;
    p->source_at = reserve(&p->size, usable_in_place(&l->g) ? 0 : p->source.size);
    p->result_at = reserve(&p->size, p->source.positions * row_pitch(p->pitch) + LANES);
    p->bias_at = reserve(&p->size, p->pitch);
    p->rows_at = reserve(&p->size, reals_for(2 * p->source.positions, sizeof(int64_t)));
}

INLINE void lay_patches(patches_layout *p, const layer *l, const schedule *s) { lay_product(p, l, s, s->box); }

static const char *patches_applies(const layer *l, schedule *s)
{
    if (!makes_patches(l))
        return "the pass does not spread g over windows";
    for (const form_axis *x = l->axes; x != l->axes + AXES; x++)
        if ((x->stride != x->taps && x->g_size > 1) || x->dilation > 1 || x->pad_before > 0 || x->x_size != covered_size(x))
            return "the windows do not tile the image";
    grid_of_positions(s, &l->g);
    add_groups(l, s);
    add_dimension(s, slabs_are_channels(l) ? l->x.channels : l->axes[1].taps, INT32_MAX);
    s->unfetched = INT64_MAX;
    return NULL;
}

/* What making a box's patches costs. */
ROUTINE estimate product_cost(const patches_layout *p, const layer *l, const schedule *s)
{
    const int64_t vectors = p->pitch / LANES, rows = p->source.positions;
    const int64_t shared = l->groups * count_boxes(s, PATCHES_SLAB, s->dims) * l->g.channels * p->pitch;
    const double depth = (double)l->g.channels;
    return (estimate){
        .cost = (double)(rows * vectors) * (depth * term_cost(rows, vectors) + TILE_COST * (1 + depth / BLOCK))
            + (double)vectors * depth * (shared > CACHE ? PACKED_COST : 1)
            + access_cost(&l->g, &p->source, l->g.channels, usable_in_place(&l->g)) + PATCHES_TASK_COST,
        .fill = (double)(rows * min_int(l->g.channels, 4 * BLOCK) + rows * p->pitch / 4) / CACHE,
        .prepare = (double)shared / LANES * PACK_COST,
        .scratch = p->size,
        .shared = round_up(shared, LINE),
    };
}

static estimate patches_cost(const layer *l, const schedule *s)
{
    patches_layout p;
    lay_patches(&p, l, s);
    estimate e = product_cost(&p, l, s);
    const double stretch = (double)((l->x.last && l->groups > 1 ? 1 : l->axes[DIMS].taps) * (l->x.last ? l->x.channels : 1));
    e.cost += (double)(p.source.positions * p.pitch) * (PATCH_LINE_COST / LINE + (l->x.last ? PATCH_ROW_COST : 2 * ROW_COST) / stretch);
    e.cost *= (double)s->box[PATCHES_GROUP];
    /* Tasks that write parts of the same cache lines take them from each other. */
    if (l->x.last && s->box[PATCHES_GROUP] < l->groups && s->box[PATCHES_GROUP] * l->x.channels < LINE)
        e.cost *= SHARED_LINES_FACTOR;
    return e;
}

/* The packed weight is [group][box of slabs][panel][channel of g][column]. */
static void pack_patches(job *j, int64_t index)
{
    const layer *l = j->layer;
    const patches_layout *p = j->layout;
    const int64_t depth = l->g.channels, panels = pieces_of(p->pitch, PANEL), column = index % panels * PANEL;
    box b;
    const int64_t group = find_box(j->schedule, index / panels, PATCHES_SLAB, j->schedule->dims, &b);
    const int64_t count = min_int(PANEL, b.count[PATCHES_SLAB] * p->slab - column);
    const loop loops[] = { {depth, l->w_g_stride, min_int(PANEL, p->pitch - column)}, {count, 1, 1} };
    if (count > 0)
        move(LOAD, PADDED, advance(j->w, group * depth * l->w_g_stride + b.first[PATCHES_SLAB] * p->slab + column),
            j->shared + (index / panels * p->pitch + column) * depth, loops, 2);
}

static void prepare_patches(const job *j)
{
    const patches_layout *p = j->layout;
    run_tasks(j, pack_patches, j->layer->groups * count_boxes(j->schedule, PATCHES_SLAB, j->schedule->dims) * pieces_of(p->pitch, PANEL));
}

/* Makes the patches of a box of g's positions, each starting from `start` if that is given. Returns
 * the list of their rows. */
ROUTINE row_list multiply_patches(job *j, patches_layout *p, const box *b, const real *start)
{
    const layer *l = j->layer;
    const schedule *s = j->schedule;
    const int64_t group = b->first[PATCHES_GROUP], depth = l->g.channels, columns = b->count[PATCHES_SLAB] * p->slab;
    aim_box(&p->source, b->first, b->count);
    const real *source = open_window(&l->g, j->g, &p->source, usable_in_place(&l->g), group * depth, depth, j->scratch + p->source_at);
    loop positions[AXES];
    for (int64_t a = DIMS, pitch = row_pitch(p->pitch); a >= 0; pitch *= b->count[a--]) {
        positions[a] = (loop){b->count[a], p->source.axes[a].pitch, pitch};
        source += locate(&p->source.axes[a], 0, b->first[a]);
    }
    int64_t *const table = (int64_t *)(j->scratch + p->rows_at);
    const row_list rows = {volume_of(b->count, AXES), table, table + volume_of(b->count, AXES)};
    list_offsets(positions, AXES, rows.a, rows.c);

    const int64_t packed = group * count_boxes(s, PATCHES_SLAB, s->dims) + b->first[PATCHES_SLAB] / s->box[PATCHES_SLAB];
    const term_run run = {depth, 0, 0};
    product one = {.a = source, .a_step = 1, .runs = &run, .runs_end = &run + 1};
    for (int64_t column = 0; column < columns; column += PANEL) {
        one.b = j->shared + (packed * p->pitch + column) * depth;
        one.b_step = min_int(PANEL, p->pitch - column);
        one.c = j->scratch + p->result_at + column;
        one.start = start ? start + column : zeros;
        multiply(&one, &rows, vectors_of(min_int(PANEL, columns - column)), NULL, &j->ahead);
    }
    return rows;
}

ROUTINE void run_patches_group(job *j, const box *b)
{
    const layer *l = j->layer;
    patches_layout p = *(const patches_layout *)j->layout;
    real *const bias = j->scratch + p.bias_at;
    const int64_t channel = b->first[PATCHES_GROUP] * l->x.channels + (slabs_are_channels(l) ? b->first[PATCHES_SLAB] : 0);
    for (int64_t i = 0, columns = b->count[PATCHES_SLAB] * p.slab; j->bias.at && i < p.pitch; i++)
        bias[i] = i < columns ? read_one(advance(j->bias, channel + i / l->w_x_stride % l->x.channels)) : 0;
    multiply_patches(j, &p, b, j->bias.at ? bias : NULL);

    /* The channels and taps of a patch, then the patches. */
    loop loops[2 * AXES] = { {l->x.channels, l->x.channel_stride, l->w_x_stride} };
    int64_t origin = channel * l->x.channel_stride + (slabs_are_channels(l) ? 0 : b->first[PATCHES_SLAB] * l->x.stride[1]);
    for (int64_t a = DIMS, step = l->w_tap_stride; a > 0; step *= l->axes[a--].taps)
        loops[a] = (loop){l->axes[a].taps, l->x.stride[a], step};
    loops[!slabs_are_channels(l)].count = b->count[PATCHES_SLAB];
    for (int64_t a = DIMS, pitch = row_pitch(p.pitch); a >= 0; pitch *= b->count[a--]) {
        loops[AXES + a] = (loop){b->count[a], l->axes[a].taps * l->x.stride[a], pitch};
        origin += b->first[a] * loops[AXES + a].a_step;
    }
    move(store_mode(j), 0, advance(j->x, origin), j->scratch + p.result_at, loops, 2 * AXES);
}

static void run_patches(job *j, const box *b)
{
    for (box one = *b; one.first[PATCHES_GROUP] < b->first[PATCHES_GROUP] + b->count[PATCHES_GROUP]; one.first[PATCHES_GROUP]++)
        run_patches_group(j, &one);
}

static const executor patches_executor = {
    .prepare = prepare_patches,
    .run = run_patches,
};

static const kernel patches = {
    .name = "patches",
    .source = "src/kernels/data/patches.h",
    .reason = "the windows tile the image, so the pass is one product with the weight as it lies",
    .algorithm = SAMPLE_DIRECT,
    .applies = patches_applies,
    .cost = patches_cost,
    .run = &patches_executor,
};

#endif
