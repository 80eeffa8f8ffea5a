/* The data pass for so few positions of g that packing the weight would take longer than using it, or
 * forward for rows of the weight that fill vectors better than the result's channels do.
 * Forward, a result is the dot product of a patch with a row of the weight. In the adjoint, a patch
 * is a combination of those rows, and is then added to x.
 *
 * The grid is g's positions, of which the adjoint cuts only the samples, the groups, and the result's channels. */
#ifndef SAMPLE_KERNELS_DATA_UNPACKED_H
#define SAMPLE_KERNELS_DATA_UNPACKED_H

#include "../../micro/weight_rows.h"
#include "../../run/results.h"
#include "../../run/im2col.h"

enum { UNPACKED_GROUP = AXES, UNPACKED_CHANNELS, MOST_UNPACKED_POSITIONS = 128 };

/* The weight is used in blocks that stay in the cache for all positions: forward so many rows by
 * DOT_LENGTH, and in the adjoint `rows_per_sum` by COMBINED_LENGTH. */
enum { DOT_BLOCK_ROWS = 48, DOT_LENGTH = 64 * LANES, COMBINED_LENGTH = 4 * ROWS_AT_ONCE * LANES };

typedef struct unpacked_layout {
    patch_rows patches;
    window g;
    tensor x; /* the adjoint's sums */
    int64_t patches_at, g_at, x_at, size;
} unpacked_layout;

INLINE int has_one_tile(const layer *l) { return l->g.positions <= FEW_POSITIONS; }

/* Few rows at a time are few streams from memory. A sum has at most BLOCK such parts. */
INLINE int64_t rows_per_sum(const layer *l) { return max_int(has_one_tile(l) ? 8 : 24, pieces_of(l->g.channels, BLOCK)); }

INLINE struct range unpacked_channels(const layer *l, int64_t first, int64_t count)
{
    return l->adjoint ? unit_channels(l, first, count) : channels_of(first, count, l->g.channels);
}

/* The counts of g's positions in a box of the grid. */
INLINE void count_positions(int64_t *counts, const layer *l, const int64_t *box)
{
    for (int a = 0; a < AXES; a++)
        counts[a] = l->adjoint && a > 0 ? l->g.size[a] : box[a];
}

/* For a box with that many result channels. */
ROUTINE void lay_unpacked_box(unpacked_layout *u, const layer *l, const int64_t *box, int64_t channels)
{
    int64_t counts[AXES];
    count_positions(counts, l, box);
    /* The adjoint writes whole vectors, so each tap's channels get some to themselves. */
    const int64_t x_channels = !l->adjoint ? l->x.channels : taps_are_adjacent(l) || channels == l->x.channels ? channels : round_up(channels, LANES);
    lay_patch_rows(&u->patches, l, counts, x_channels, l->taps);
    u->patches.channels = l->adjoint ? channels : x_channels;
    shape_box(&u->g, counts);
    lay_channels_last(&u->g, row_pitch(l->adjoint ? l->g.channels : channels));
    u->x = l->x;
    u->x.size[0] = counts[0];
    set_strides(&u->x, 1, channels, !taps_are_adjacent(l) || l->taps == 1);
    u->size = 0;
    u->patches_at = reserve(&u->size, u->patches.positions.size);
    u->g_at = reserve(&u->size, u->g.size);
    u->x_at = reserve(&u->size, l->adjoint ? u->x.positions * channels + LANES : 0);
}

INLINE void lay_unpacked(unpacked_layout *u, const layer *l, const schedule *s)
{
    lay_unpacked_box(u, l, s->box, unpacked_channels(l, 0, s->box[UNPACKED_CHANNELS]).count);
}

static const char *unpacked_applies(const layer *l, schedule *s)
{
    const int too_long = l->adjoint ? l->g.channels > BLOCK * CARRY_EVERY : l->w_g_stride > BLOCK / 2 * DOT_LENGTH;
    const int suits = l->g.positions <= MOST_UNPACKED_POSITIONS || (!l->adjoint && l->w_g_stride >= 16 * LANES && l->g.channels < 4 * LANES);
    if (l->g.positions == 0 || !suits || source_of(l)->channels == 0 || too_long)
        return "the weight is used often enough to be packed";
    s->multiplies_padding = !l->adjoint && !is_unpadded(l);
    grid_of_positions(s, &l->g);
    for (int a = 1; l->adjoint && a < AXES; a++)
        s->size[a] = 1;
    add_dimension(s, l->groups, 1);
    add_dimension(s, l->adjoint ? pieces_of(l->x.channels, channel_unit(l)) : vectors_of(l->g.channels), INT32_MAX);
    s->unfetched = has_one_tile(l) || l->weights < CACHE ? INT64_MAX : 0;
    return NULL;
}

static estimate unpacked_cost(const layer *l, const schedule *s)
{
    unpacked_layout u;
    lay_unpacked(&u, l, s);
    const int64_t positions = u.g.positions, g_channels = l->adjoint ? l->g.channels : unpacked_channels(l, 0, s->box[UNPACKED_CHANNELS]).count;
    const int64_t vectors = vectors_of(u.patches.length), rows = l->adjoint ? g_channels : round_up(g_channels, ROWS_AT_ONCE);
    const double weights = (double)(rows * vectors), tiles = (double)pieces_of(positions, FEW_POSITIONS);
    double cost = weights * (WEIGHT_STREAM_COST + (double)positions * (l->adjoint ? COMBINE_COST : DOT_COST)) + window_cost(&l->g, &u.g, g_channels) + UNPACKED_TASK_COST;
    if (l->adjoint)
        cost += (double)positions * MOVE_COST + SPREAD_FACTOR * patch_rows_cost(&u.patches, l, u.x.last) + (double)(u.x.positions * u.x.channels) * SPREAD_STORE_COST / LANES
            + tiles * (double)rows * (COMBINE_ROW_COST + COMBINE_REST_COST * (double)(vectors % ROWS_AT_ONCE));
    else
        cost += typical_regions(l, s->box) * MOVE_COST + patch_rows_cost(&u.patches, l, l->x.last) + source_traffic(l, s->box, l->x.channels)
            + (double)(rows * pieces_of(u.patches.length, DOT_LENGTH)) * (DOT_END_COST * (double)positions + DOT_END_COST * tiles);
    /* Short stretches of each row leave the processor no time to fetch ahead. */
    cost += (double)(rows * (taps_are_adjacent(l) || u.patches.channels == l->x.channels ? 1 : l->taps)) * (l->adjoint && u.patches.channels < l->x.channels ? ROW_JUMP_COST : 0);
    const int64_t busy = l->adjoint ? u.size - u.g.size : u.g.size + positions * min_int(u.patches.length, DOT_LENGTH) + u.patches.positions.size / 4;
    return (estimate){.cost = cost, .fill = (double)busy / (2 * CACHE), .scratch = u.size};
}

/* Has the arithmetic of one block of the weight fetch the next. */
ROUTINE void expect_rows(job *j, const weight_rows *next, int64_t work)
{
    forget_lines(&j->ahead);
    expect(&j->ahead, (place){(char *)next->w, 0}, (loop[]){ {next->count, next->w_step, 0}, {next->length, 1, 0} }, 2);
    pace_lines(&j->ahead, (double)work);
}

/* Block `index` of some rows, which are cut into blocks of that size, first along their length. */
ROUTINE weight_rows block_of_rows(const weight_rows *all, int64_t index, int64_t rows, int64_t length, int64_t *row, int64_t *column)
{
    const int64_t across = pieces_of(all->length, length);
    *row = index / across * rows, *column = index % across * length;
    if (*row >= all->count)
        return (weight_rows){all->w, 0, 0, 0};
    return (weight_rows){all->w + *row * all->w_step + *column, all->w_step, min_int(rows, all->count - *row), min_int(length, all->length - *column)};
}

/* Adds the dot products of a block's rows with all patches to their sums. */
ROUTINE void dot_block(job *j, const unpacked_layout *u, weight_rows block, const real *patches, real *sums)
{
    const int64_t positions = u->g.positions, pitch = u->g.axes[DIMS].pitch;
    vec lanes[FEW_POSITIONS * DOT_BLOCK_ROWS];
    for (int64_t p = 0, height; p < positions; p += height) {
        height = next_height(positions - p, FEW_POSITIONS);
        weight_rows some = block;
        for (int64_t row = 0; row < block.count; row += ROWS_AT_ONCE) {
            some.w = block.w + row * block.w_step, some.count = block.count - row;
            dot_rows[height - 1](&some, patches + p * patch_pitch(&u->patches), patch_pitch(&u->patches), (real *)(lanes + row), DOT_BLOCK_ROWS * LANES, &j->ahead.fetcher);
        }
        for (int64_t r = 0; r < height; r++) {
            vec *const totals = lanes + r * DOT_BLOCK_ROWS;
            sum_lanes(totals, (int)block.count);
            for (int64_t i = 0; i < vectors_of(block.count); i++)
                add_to(sums + (p + r) * pitch + i * LANES, totals[i]);
        }
    }
}

ROUTINE void combine_block(job *j, const unpacked_layout *u, weight_rows block, const real *g, real *patches)
{
    const int64_t positions = u->g.positions, pitch = u->g.axes[DIMS].pitch;
    for (int64_t p = 0, height; p < positions; p += height) {
        height = next_height(positions - p, FEW_POSITIONS);
        combine_rows[height - 1](&block, g + p * pitch, pitch, patches + p * patch_pitch(&u->patches), patch_pitch(&u->patches), &j->ahead.fetcher);
    }
}

/* Multiplies by some rows of the weight, block by block. */
ROUTINE void use_rows(job *j, const unpacked_layout *u, weight_rows all, real *patches, real *g)
{
    const layer *l = j->layer;
    const int64_t rows = l->adjoint ? rows_per_sum(l) : DOT_BLOCK_ROWS;
    const int64_t length = !l->adjoint ? DOT_LENGTH : has_one_tile(l) ? all.length : COMBINED_LENGTH;
    for (int64_t index = 0, row, column, unused;; index++) {
        const weight_rows block = block_of_rows(&all, index, rows, length, &row, &column);
        if (block.count == 0)
            return;
        if (j->schedule->lines > 0) {
            const weight_rows next = block_of_rows(&all, index + 1, rows, length, &unused, &unused);
            expect_rows(j, &next, block.count * vectors_of(block.length) * u->g.positions);
        }
        if (l->adjoint)
            combine_block(j, u, block, g + row, patches + column);
        else
            dot_block(j, u, block, patches + column, g + row);
    }
}

ROUTINE void dot_patches(job *j, unpacked_layout *u, const box *positions, int64_t group, struct range channels)
{
    const layer *l = j->layer;
    const int64_t channel = group * l->g.channels + channels.first, pitch = u->g.axes[DIMS].pitch;
    real *const patches = j->scratch + u->patches_at, *const sums = j->scratch + u->g_at;
    move_patches(LOAD, l, advance(j->x, group * l->x.channels * l->x.channel_stride), positions, &u->patches, patches);
    for (int64_t p = 0; p < u->g.positions; p++)
        load_bias(j, channel, channels.count, 1, sums + p * pitch);
    use_rows(j, u, (weight_rows){(element *)j->w.at + channel * l->w_g_stride, l->w_g_stride, channels.count, l->w_g_stride}, patches, sums);
    move_window(store_mode(j), &l->g, j->g, &u->g, channel, channels.count, sums);
}

ROUTINE void combine_patches(job *j, unpacked_layout *u, box *positions, int64_t group, struct range channels)
{
    const layer *l = j->layer;
    const int64_t channel = group * l->x.channels + channels.first, sample = positions->first[0];
    real *const patches = j->scratch + u->patches_at, *const g = j->scratch + u->g_at, *const sums = j->scratch + u->x_at;
    move_window(LOAD, &l->g, j->g, &u->g, group * l->g.channels, l->g.channels, g);
    clear(patches, u->patches.positions.size);
    /* Some channels of a channels-last weight are a stretch for each tap. */
    const int64_t stretches = taps_are_adjacent(l) || channels.count == l->x.channels ? 1 : l->taps;
    for (int64_t k = 0; k < stretches; k++) {
        const element *w = (element *)j->w.at + group * l->g.channels * l->w_g_stride + channels.first * l->w_x_stride + k * l->w_tap_stride;
        use_rows(j, u, (weight_rows){w, l->w_g_stride, l->g.channels, channels.count * l->taps / stretches}, patches + k * u->patches.tap_step, g);
    }

    loop loops[AXES + 1] = {[AXES] = {channels.count, 1, u->x.channel_stride}};
    for (int a = 0; a < AXES; a++)
        loops[a] = (loop){u->x.size[a], 0, u->x.stride[a]};
    clear(sums, u->x.positions * channels.count + LANES);
    if (j->bias.at)
        move(LOAD, 0, advance(j->bias, channel), sums, loops, AXES + 1);
    layer forward = *l;
    forward.adjoint = 0, forward.x = u->x, positions->first[0] = 0;
    move_patches(ADD, &forward, (place){(char *)sums, 1}, positions, &u->patches, patches);
    for (int a = 0; a <= AXES; a++)
        loops[a].a_step = a < AXES ? l->x.stride[a] : l->x.channel_stride;
    move(store_mode(j), 0, advance(j->x, sample * l->x.stride[0] + channel * l->x.channel_stride), sums, loops, AXES + 1);
}

static void run_unpacked(job *j, const box *b)
{
    const layer *l = j->layer;
    const struct range channels = unpacked_channels(l, b->first[UNPACKED_CHANNELS], b->count[UNPACKED_CHANNELS]);
    unpacked_layout u;
    lay_unpacked_box(&u, l, b->count, channels.count);
    box positions = *b;
    count_positions(positions.count, l, b->count);
    aim_box(&u.g, positions.first, positions.count);
    if (l->adjoint)
        combine_patches(j, &u, &positions, b->first[UNPACKED_GROUP], channels);
    else
        dot_patches(j, &u, &positions, b->first[UNPACKED_GROUP], channels);
}

static const executor unpacked_executor = {
    .run = run_unpacked,
};

static const kernel unpacked = {
    .name = "unpacked",
    .source = "src/kernels/data/unpacked.h",
    .reason = "few positions use the weight, so it is read where it lies",
    .algorithm = SAMPLE_DIRECT,
    .applies = unpacked_applies,
    .cost = unpacked_cost,
    .run = &unpacked_executor,
};

#endif
