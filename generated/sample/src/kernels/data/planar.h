/* The planar data pass, for results with too few channels to fill a vector. It is the micro-kernel
 * with the roles swapped: a tile's rows are result channels and its columns positions.
 *
 * Source and result planes have the same width, so the last two axes are one run of vectors and
 * a tap is an offset. What is computed in the margins is never stored.
 *
 * With very few result channels each source vector would be loaded for only a few products. Then
 * the last axis's taps become rows too, and those rows are shifted and added afterwards. */
#ifndef SAMPLE_KERNELS_DATA_PLANAR_H
#define SAMPLE_KERNELS_DATA_PLANAR_H

#include "../../run/multiply.h"
#include "../../run/phases.h"
#include "../../run/results.h"

enum { PLANAR_GROUP = AXES, PLANAR_ROWS, PLANAR_DEPTH = 16, MAX_PLANAR_ROWS = 256, MAX_ROW_TAPS = 16 };

typedef struct planar_layout {
    window source, result;
    int64_t depth; /* source channels of one group that are loaded at a time */
    int64_t rows;  /* result channels of one group that a box has */
    int64_t spread_pitch; /* if not 0, taps become rows, which are this far apart */
    int64_t weight_pitch; /* if not 0, each row's weights are copied side by side, and are this far apart */
    struct weight_steps {
        int64_t group, row, term, tap;
    } steps;
    int long_sums;
    int64_t source_at, result_at, weights_at, spread_at, high_at, runs_at, size;
} planar_layout;

INLINE int64_t row_taps(const layer *l) { return pieces_of(l->axes[DIMS].taps, l->axes[DIMS].stride); }

/* This decides the order of the sums, so it must not depend on the box. */
INLINE int taps_become_rows(const layer *l, int64_t depth)
{
    const form_axis *last = &l->axes[DIMS];
    return result_of(l)->channels <= 2 && last->dilation == 1 && (l->adjoint || last->stride == 1)
        && row_taps(l) > 1 && row_taps(l) <= MAX_ROW_TAPS && taps_per_result(l) * (double)depth >= 8 * (double)row_taps(l);
}

/* A box takes several groups only if it takes each of them whole. */
INLINE int takes_whole_groups(const layer *l) { return l->groups > 1 && max_int(l->x.channels, l->g.channels) <= PLANAR_DEPTH; }

ROUTINE struct range planar_rows(const layer *l, int64_t first, int64_t count)
{
    const int64_t all = result_of(l)->channels, unit = takes_whole_groups(l) ? all : 6;
    return (struct range){first * unit, min_int(count * unit, all - first * unit), 1};
}

/* Whether a box of a pointwise layer is whole vectors of a channels-first tensor, and best used there. */
ROUTINE int lies_planar(const layer *l, const tensor *t, const int64_t *count)
{
    const int joined = count[DIMS - 1] == 1 || count[DIMS] == t->stride[DIMS - 1];
    if (t == source_of(l) && (!holds_reals(t) || crowds_cache(t->channel_stride)))
        return 0;
    return !t->last && joined && count[DIMS - 1] * count[DIMS] % LANES == 0 && is_pointwise(l);
}

/* Whether tiles can store a box where it lies. For a half type they must make whole sums, and address it in reals. */
ROUTINE int ends_in_place(const layer *l, const schedule *s, const planar_layout *p, const int64_t *count)
{
    const tensor *t = result_of(l);
    const int narrows = is_paired(s) && p->depth == source_of(l)->channels && p->depth <= 2 * BLOCK && (t->channel_stride | t->stride[DIMS - 1]) % 2 == 0;
    return (holds_reals(t) || narrows) && lies_planar(l, t, count);
}

ROUTINE void lay_planar(planar_layout *p, const layer *l, const schedule *s)
{
    const int64_t channels = source_of(l)->channels, groups = s->box[PLANAR_GROUP];
    /* Each load adds to the sums once more, and there is room for CARRY_EVERY / 2 of those. */
    p->depth = min_int(channels, round_up(max_int(pieces_of(channels, CARRY_EVERY / 2), (int64_t)(BLOCK / 2 / larger(1, taps_per_result(l)))), PLANAR_DEPTH));
    if (is_paired(s))
        p->depth = min_int(channels, 2 * p->depth);
    p->rows = planar_rows(l, 0, s->box[PLANAR_ROWS]).count;
    shape_source(&p->source, l, s->box, IN_PHASES);
    const int64_t width = planar_width(&p->source, l, s->box);
    lay_planes(&p->source, width, groups * packed_terms(s, p->depth));
    p->source.paired = is_paired(s);
    shape_box(&p->result, s->box);
    for (int a = 1; l->adjoint && a < AXES; a++)
        p->result.axes[a] = (span){.count = pieces_of(s->box[a], l->axes[a].stride), .step = l->axes[a].stride,
            .pieces = count_phases(l, a, s->box[a]), .piece_step = 1};
    lay_planes(&p->result, width, groups * p->rows);
    p->long_sums = l->taps * channels > BLOCK * CARRY_EVERY / 2;
    p->size = 0;
    p->source_at = reserve(&p->size, p->source.size);
    p->result_at = reserve(&p->size, p->result.size);
    const int64_t plane = p->result.axes[DIMS - 1].count * width;
    const int columnwise = !is_paired(s) && l->adjoint && l->taps == 1 && !takes_whole_groups(l) && l->w_g_stride >= 4 * LINE;
    p->weight_pitch = columnwise && worth_transposing(p->result.positions) ? row_pitch(p->depth) : 0;
    /* Pairs of weights are packed as [group][row][tap][pair]. */
    const int64_t pairs = channels / 2, row = l->adjoint ? l->w_x_stride : l->w_g_stride;
    p->steps = is_paired(s) ? (struct weight_steps){result_of(l)->channels * l->taps * pairs, l->taps * pairs, 1, pairs}
        : (struct weight_steps){l->g.channels * l->w_g_stride, row, l->adjoint ? l->w_g_stride : l->w_x_stride, l->w_tap_stride};
    p->weights_at = reserve(&p->size, p->rows * p->weight_pitch);
    p->spread_pitch = taps_become_rows(l, p->depth) ? odd_lines(plane + MAX_ROW_TAPS + 2 * LANES) : 0;
    const int64_t spread = p->rows * row_taps(l) * p->spread_pitch;
    p->spread_at = reserve(&p->size, spread);
    p->high_at = reserve(&p->size, p->long_sums ? max_int(p->result.size, spread) : 0);
    p->runs_at = reserve(&p->size, reals_for(l->taps, sizeof(term_run)));
}

static const char *planar_applies(const layer *l, schedule *s)
{
    const int64_t rows = result_of(l)->channels, depth = source_of(l)->channels;
    if (depth == 0 || (rows >= LANES && depth >= LANES && (source_of(l)->last || l->taps > 1)))
        return "the channels fill vectors";
    s->paired = pairs_pay() && !holds_reals(source_of(l)) && depth % 2 == 0 && (l->adjoint || l->x.last || l->axes[DIMS].stride == 1);
    s->multiplies_padding = s->paired || !(l->adjoint ? is_pointwise(l) : is_unpadded(l));
    grid_of_positions(s, result_of(l));
    add_dimension(s, l->groups, takes_whole_groups(l) ? planar_groups(l) : 1);
    add_dimension(s, pieces_of(rows, planar_rows(l, 0, 1).count), MAX_PLANAR_ROWS / 6);
    return NULL;
}

static estimate planar_cost(const layer *l, const schedule *s)
{
    planar_layout p;
    lay_planar(&p, l, s);
    const tensor *source = source_of(l), *result = result_of(l);
    const span *last = &p.result.axes[DIMS];
    const int64_t groups = s->box[PLANAR_GROUP], loads = pieces_of(source->channels, p.depth);
    const int64_t vectors = vectors_of((last[-1].count - 1) * last[-1].pitch + last->count);
    const double planes = (double)p.result.positions / (double)(last[-1].count * last->count);
    const double terms = taps_per_result(l) * (double)packed_terms(s, source->channels);
    /* Most loads straddle two cache lines, and each tap starts a new run of terms. */
    const int64_t spread = p.spread_pitch ? row_taps(l) : 1, rows = p.rows * spread;
    const double term = term_cost(rows, vectors) + STRADDLE_COST / (double)rows + PLANAR_RUN_COST / (double)packed_terms(s, p.depth);
    const double plane = (double)(p.rows * vectors) * (terms * term + TILE_COST * (double)(loads * spread))
        + (double)loads * (PLANE_COST + PLANE_TAP_COST * taps_per_result(l) + (double)vectors * (PLANE_VECTOR_COST + taps_per_result(l) / 2));
    double phases = 1;
    for (int a = 1; a < AXES; a++)
        phases *= (double)p.result.axes[a].pieces;
    /* A large weight comes from beyond the cache, and the adjoint reads it across its rows. */
    const double weights = l->weights > 2 * CACHE ? (double)(groups * p.rows * l->taps * source->channels) / LANES : 0;
    return (estimate){
        .cost = weights * WEIGHT_STREAM_COST * (l->adjoint ? ACROSS_ROWS_FACTOR : 1) + (double)groups * planes * plane
            + (double)loads * phases * PHASE_COST * AXES + PLANAR_TASK_COST
            + (double)loads * access_cost(source, &p.source, groups * packed_terms(s, p.depth), lies_planar(l, source, s->box))
            + access_cost(result, &p.result, groups * p.rows, ends_in_place(l, s, &p, s->box)),
        .fill = (double)(p.high_at - p.source_at + p.result.size) / CACHE,
        .scratch = p.size,
        .prepare = NARROW ? (double)l->weights / LANES * PACK_COST / 2 : 0,
        .shared = NARROW ? round_up(l->weights + LANES, LINE) : 0,
    };
}

/* result[c][i] = (start ? 0 : result[c][i]) + sum over t of spread[c][t][i + shifts[t]] */
ROUTINE void shift_rows(const planar_layout *p, const product *sum, const real *spread, const term_run *shifts,
    int64_t taps, int64_t channels, int64_t vectors)
{
    for (int64_t c = 0; c < channels; c++, spread += taps * p->spread_pitch)
        for (int64_t i = 0; i < vectors * LANES; i += LANES) {
            real *const result = sum->c + c * p->result.channel_pitch + i;
            vec total = {0};
            for (int64_t t = 0; t < taps; t++)
                total += load(spread + t * p->spread_pitch + i + shifts[t].a_start);
            store(result, sum->start ? total : load(result) + total);
        }
}

/* Joins runs of one term that follow each other at the steps of the first two. */
ROUTINE void join_terms(product *p, term_run *runs)
{
    p->a_step = runs[1].a_start - runs[0].a_start;
    p->b_step = runs[1].b_start - runs[0].b_start;
    for (const term_run *next = runs + 1; next != p->runs_end; next++)
        if (next->a_start == runs->a_start + runs->count * p->a_step && next->b_start == runs->b_start + runs->count * p->b_step)
            runs->count++;
        else
            *++runs = *next;
    p->runs_end = runs + 1;
}

/* Adds `depth` source channels, or pairs of them, to every group and plane of one phase. */
ROUTINE void multiply_planes(job *j, const planar_layout *p, const box *b, const int64_t *index, product sum, int64_t depth)
{
    const layer *l = j->layer;
    real *const scratch = j->scratch;
    segment phases[AXES];
    find_phases(l, b, index, phases);
    term_run *const runs = (term_run *)(scratch + p->runs_at);
    int64_t count = 1, tap_pitch = p->steps.tap;
    runs[0] = (term_run){depth, 0, 0};
    /* Taps that become rows are listed apart, from the one with the first source. */
    const int spreads = p->spread_pitch && phases[DIMS].taps > 1;
    term_run shifts[MAX_ROW_TAPS] = { {1, 0, 0} };
    const int64_t taps = spreads ? repeat_for_taps(shifts, 1, &p->source, l, DIMS, &phases[DIMS], tap_pitch) : 1;
    runs[0].a_start = min_int(shifts[0].a_start, shifts[taps - 1].a_start);
    for (int64_t t = 0; t < taps; t++)
        shifts[t].a_start -= runs[0].a_start;
    for (int a = AXES; a-- > 0; tap_pitch *= l->axes[a].taps) {
        if (a < DIMS || !spreads)
            count = repeat_for_taps(runs, count, &p->source, l, a, &phases[a], tap_pitch);
        sum.c += index[a] * p->result.axes[a].piece_pitch;
    }
    for (term_run *run = runs; run != runs + count; run++)
        *run = (term_run){run->count, run->b_start, run->a_start};
    sum.runs = runs;
    sum.runs_end = runs + count;
    if (depth == 1 && count > 1)
        join_terms(&sum, runs);

    int64_t weight_rows[MAX_PLANAR_ROWS], result_rows[MAX_PLANAR_ROWS];
    const int64_t channels = planar_rows(l, b->first[PLANAR_ROWS], b->count[PLANAR_ROWS]).count;
    const row_list rows = {channels * taps, weight_rows, result_rows};
    for (int64_t c = 0, r = 0; c < channels; c++)
        for (int64_t t = 0; t < taps; t++, r++) {
            rows.a[r] = c * (p->weight_pitch ? p->weight_pitch : p->steps.row) + shifts[t].b_start;
            rows.c[r] = r * (spreads ? p->spread_pitch : p->result.channel_pitch);
        }
    const int64_t length = (phases[DIMS - 1].count - 1) * p->source.axes[DIMS - 1].pitch + phases[DIMS].count;

    /* The groups, then the axes before the last two. */
    int64_t plane[DIMS] = {0}, planes[DIMS] = {b->count[PLANAR_GROUP]};
    for (int a = 0; a < DIMS - 1; a++)
        planes[a + 1] = phases[a].count;
    do {
        product one = sum;
        one.a += plane[0] * p->steps.group;
        one.b += plane[0] * depth * p->source.channel_pitch;
        one.c += plane[0] * channels * p->result.channel_pitch;
        for (int a = 0; a < DIMS - 1; a++) {
            one.b += plane[a + 1] * p->source.axes[a].pitch;
            one.c += plane[a + 1] * p->result.axes[a].pitch;
        }
        product made = one;
        if (spreads)
            made.c = scratch + p->spread_at, made.start = zeros;
        multiply(&made, &rows, vectors_of(length + taps - 1), p->long_sums ? scratch + p->high_at : NULL, &j->ahead);
        if (spreads)
            shift_rows(p, &one, made.c, shifts, taps, channels, vectors_of(length));
    } while (next_index(plane, planes, DIMS));
}

static void find_planar_channels(const job *j, const box *b, struct range *source, struct range *result)
{
    const layer *l = j->layer;
    const int64_t first = b->first[PLANAR_GROUP], count = b->count[PLANAR_GROUP];
    *source = (struct range){first * source_of(l)->channels, count * source_of(l)->channels, 1};
    *result = planar_rows(l, b->first[PLANAR_ROWS], b->count[PLANAR_ROWS]);
    result->first += first * result_of(l)->channels;
    result->count *= count;
}

static void run_planar(job *j, const box *b)
{
    real *const scratch = j->scratch;
    const layer *l = j->layer;
    const tensor *source = source_of(l), *result = result_of(l);
    planar_layout p = *(const planar_layout *)j->layout;
    aim_source(&p.source, l, b->first);
    aim_box(&p.result, b->first, b->count);
    const int64_t group = b->first[PLANAR_GROUP], groups = b->count[PLANAR_GROUP];
    struct range read, written;
    find_planar_channels(j, b, &read, &written);
    const int64_t row = written.first - group * result->channels;
    const real *weights = NARROW ? j->shared : (const real *)j->w.at;
    product sum = {
        .a = weights + group * p.steps.group + row * p.steps.row,
        .a_step = p.steps.term,
        .paired = is_paired(j->schedule),
        .c = scratch + p.result_at,
        .start = j->bias.at ? NULL : zeros,
    };
    const int source_in_place = lies_planar(l, source, b->count);
    const int result_in_place = ends_in_place(l, j->schedule, &p, b->count) && !j->adds && !j->bias.at;
    sum.narrowed = result_in_place && !holds_reals(result);
    if (result_in_place) {
        lay_in_place(&p.result, result);
        int64_t at = written.first * result->channel_stride;
        for (int a = 0; a < AXES; a++)
            at += b->first[a] * result->stride[a];
        sum.c = (real *)advance(result_data(j), at).at;
    }
    for (int64_t c = 0; j->bias.at && c < written.count; c++) {
        const vec bias = splat(read_one(advance(j->bias, written.first + c)));
        for (int64_t i = 0; i < p.result.channel_pitch; i += LANES)
            store(sum.c + c * p.result.channel_pitch + i, bias);
    }
    int64_t index[AXES] = {0}, phases[AXES];
    for (int a = 0; a < AXES; a++)
        phases[a] = count_phases(l, a, b->count[a]);
    for (int64_t first = 0; first < source->channels; first += p.depth) {
        const int64_t depth = min_int(p.depth, source->channels - first);
        if (first == 0 && !source_in_place) {
            sum.b = scratch + p.source_at;
            move_window(LOAD_WITH_ZEROS, source, source_data(j), &p.source, read.first, groups * depth, scratch + p.source_at);
        } else {
            sum.b = open_window(source, source_data(j), &p.source, source_in_place, read.first + first, groups * depth, scratch + p.source_at);
        }
        sum.b_step = p.source.channel_pitch;
        if (p.weight_pitch) {
            const weight_block block = { {group, 1, 0}, {first, depth, 1}, {row, written.count, p.weight_pitch}, all_taps(l, 0), 1};
            move_weights(LOAD, l, j->w, &block, scratch + p.weights_at);
            sum.a = scratch + p.weights_at, sum.a_step = 1;
        }
        do
            multiply_planes(j, &p, b, index, sum, packed_terms(j->schedule, depth));
        while (next_index(index, phases, AXES));
        sum.a += packed_terms(j->schedule, depth) * sum.a_step;
        sum.start = NULL;
    }
    if (!result_in_place)
        move_window(store_mode(j), result, result_data(j), &p.result, written.first, written.count, sum.c);
}

/* A task packs the pairs of this many rows of each group. */
enum { PAIRED_ROWS = 2 * LANES };

static void pair_planar(job *j, int64_t index)
{
    const layer *l = j->layer;
    const struct weight_steps steps = ((const planar_layout *)j->layout)->steps;
    const int64_t first = index * PAIRED_ROWS;
    const struct range rows = {first, min_int(PAIRED_ROWS, result_of(l)->channels - first), steps.row}, terms = {0, source_of(l)->channels, 1};
    const weight_block block = { {0, l->groups, steps.group}, l->adjoint ? terms : rows, l->adjoint ? rows : terms, all_taps(l, steps.tap), IN_PAIRS};
    move_weights(LOAD, l, j->w, &block, j->shared + first * steps.row);
}

static void prepare_planar(const job *j)
{
    if (is_paired(j->schedule))
        run_tasks(j, pair_planar, pieces_of(result_of(j->layer)->channels, PAIRED_ROWS));
    else if (NARROW)
        move(LOAD, 0, j->w, j->shared, &(loop){j->layer->weights, 1, 1}, 1);
}

static const executor planar_executor = {
    .prepare = prepare_planar,
    .find_windows = find_box_windows,
    .find_channels = find_planar_channels,
    .run = run_planar,
};

static const kernel planar = {
    .name = "planar",
    .source = "src/kernels/data/planar.h",
    .reason = "vectors run along positions, since channels are few or lie far apart",
    .algorithm = SAMPLE_DIRECT,
    .applies = planar_applies,
    .cost = planar_cost,
    .run = &planar_executor,
};

#endif
