/* The depthwise data pass. Each result channel of a group has its own turn. No padding is stored or
 * multiplied, and channels-last tensors are used where they lie. */
#ifndef SAMPLE_KERNELS_DATA_DEPTHWISE_H
#define SAMPLE_KERNELS_DATA_DEPTHWISE_H

#include "../../micro/slides.h"
#include "../../run/results.h"
#include "../lanes.h"

typedef struct depthwise_layout {
    lane_windows source, result;
    int64_t width, terms; /* groups of one task, in whole vectors; of one sum */
    int64_t source_at, result_at, weights_at, runs_at, chunks_at, size;
} depthwise_layout;

ROUTINE void lay_depthwise(depthwise_layout *d, const layer *l, const schedule *s)
{
    const form_axis *last = &l->axes[DIMS];
    d->width = s->box[DEPTHWISE_VECTOR] * LANES;
    d->terms = l->taps * source_of(l)->channels;
    shape_source(&d->source.window, l, s->box, AS_IT_LIES);
    keep_sliding(&d->source.window, l, s);
    lay_lanes(&d->source, l, source_of(l), s, 0);
    shape_box(&d->result.window, s->box);
    lay_lanes(&d->result, l, result_of(l), s, l->accumulate);
    d->size = 0;
    d->source_at = reserve(&d->size, d->source.size);
    d->result_at = reserve(&d->size, d->result.in_place ? 0 : d->result.plane);
    d->weights_at = reserve(&d->size, d->terms * d->width);
    d->runs_at = reserve(&d->size, reals_for(d->terms, sizeof(term_run)));
    d->chunks_at = reserve(&d->size, reals_for(last->taps, sizeof(chunk)));
}

/* How many blocks of taps are added to a result, at most. */
ROUTINE int64_t count_blocks(const layer *l, int64_t *width)
{
    const int64_t chunks = count_chunks(l, width);
    int64_t rows = source_of(l)->channels;
    for (const form_axis *x = l->axes + 1; x != l->axes + DIMS; x++)
        rows *= l->adjoint ? pieces_of(x->taps, tap_period(x->stride, x->dilation)) : x->taps;
    return chunks * pieces_of(rows, block_heights[*width]);
}

static const char *depthwise_applies(const layer *l, schedule *s)
{
    int64_t width;
    if (count_blocks(l, &width) > BLOCK + CARRY_EVERY)
        return "the kernel is too large for one running sum";
    grid_of_positions(s, result_of(l));
    return outline_lanes(l, s);
}

static estimate depthwise_cost(const layer *l, const schedule *s)
{
    const int64_t vectors = s->box[DEPTHWISE_VECTOR], groups = min_int(vectors * LANES, l->groups);
    depthwise_layout d;
    lay_depthwise(&d, l, s);
    int64_t width;
    const int64_t phases = count_phases(l, DIMS, s->box[DIMS]), row = pieces_of(s->box[DIMS], phases);
    const double rows = (double)(d.result.window.positions / s->box[DIMS] * phases * vectors);
    const double terms = (double)source_of(l)->channels * taps_per_result(l), blocks = (double)count_blocks(l, &width);
    /* Without padding, an adjoint's windows reach only part of each row. */
    double reached = 1;
    for (const form_axis *x = l->axes + 1; l->adjoint && x != l->axes + AXES; x++)
        reached *= x->g_size * x->stride < x->x_size ? (double)(x->g_size * x->stride + 1) / (double)x->x_size : 1;
    const double turn = rows * reached * ((double)(row + width / 2) * (terms + SLIDE_STORE_COST * blocks + SLIDE_PHASE_COST * (phases > 1)) + SLIDE_ROW_COST * blocks) + (double)(d.terms * vectors) * PACK_COST + SLIDE_TURN_COST;
    const int64_t busy = lanes_busy(&d.source) + lanes_busy(&d.result) + d.terms * d.width;
    return (estimate){
        .cost = (double)result_of(l)->channels * turn + lanes_cost(&d.source, source_of(l), groups) + lanes_cost(&d.result, result_of(l), groups),
        .fill = (double)busy / CACHE,
        .scratch = d.size,
    };
}

/* One turn's way through the regions of its box. */
typedef struct depthwise_walk {
    job *job;
    const depthwise_layout *layout;
    const box *box;
    struct range groups;
    const real *source, *bias;
    real *result;
    segment segments[AXES];
    int64_t chunks, tap_rows; /* of the region */
} depthwise_walk;

/* Sums a patch, which starts at position `first` of the region's rows, for one vector. */
ROUTINE void slide_patch(const depthwise_walk *w, const slide *patch, int64_t first, int64_t lane)
{
    const real *const scratch = w->job->scratch;
    const chunk *const list = (const chunk *)(scratch + w->layout->chunks_at);
    const term_run *const taps = (const term_run *)(scratch + w->layout->runs_at);
    slide p = *patch;
    p.start = w->bias + lane;
    for (const chunk *c = list; c != list + w->chunks; c++) {
        const int64_t low = max_int(0, c->low - first), high = min_int(c->high - first, patch->length + c->taps - 1);
        if (low >= high)
            continue;
        /* The first block writes all results, and the others only those that they reach. */
        for (int64_t row = 0, rows; row < w->tap_rows; row += rows, p.start = NULL) {
            const int64_t skipped = p.start ? 0 : max_int(0, low - c->taps + 1);
            p.length = (p.start ? patch->length : min_int(patch->length, high)) - skipped;
            p.low = low - skipped, p.high = high - skipped;
            p.source = patch->source + c->at + (first + skipped) * p.source_step + lane;
            p.result = patch->result + (first + skipped) * p.result_step + lane;
            p.w = patch->w + c->tap * w->layout->width + lane;
            p.taps = taps + row;
            rows = block_rows(c, w->tap_rows - row);
            slide_kernels[c->taps][rows - 1](&p, &w->job->ahead.fetcher);
        }
    }
    for (int64_t row = 0; p.start && row < p.rows; row++)
        for (int64_t i = first; i < first + p.length; i++)
            store(patch->result + row * p.result_row + i * p.result_step + lane, load(p.start));
}

ROUTINE void slide_region(depthwise_walk *w)
{
    const layer *l = w->job->layer;
    const depthwise_layout *d = w->layout;
    const window *source = &d->source.window, *result = &d->result.window;
    const segment *s = w->segments;
    real *const scratch = w->job->scratch;
    /* A patch's rows lie along the axis before the last, unless a border leaves too few there. */
    int across = DIMS - 1;
    for (int a = DIMS - 2; a >= 0 && s[across].count * s[DIMS].count < PATCH / 4; a--)
        across = s[a].count > s[across].count ? a : across;
    slide patch = {
        .w = scratch + d->weights_at,
        .source_step = source_step(source, l, DIMS),
        .result_step = s[DIMS].step * result->axes[DIMS].pitch,
        .source_row = s[across].count > 1 ? source_step(source, l, across) : 0,
        .result_row = s[across].count > 1 ? s[across].step * result->axes[across].pitch : 0,
    };
    w->chunks = list_chunks((chunk *)(scratch + d->chunks_at), l, source, &s[DIMS], &patch.w_step);
    patch.w_step *= d->width;
    term_run *const taps = (term_run *)(scratch + d->runs_at);
    int64_t count = 1, tap_pitch = l->axes[DIMS].taps * d->width;
    taps[0] = (term_run){1, 0, 0};
    for (int a = DIMS; a-- > 0; tap_pitch *= l->axes[a].taps)
        count = repeat_for_taps(taps, count, source, l, a, &s[a], tap_pitch);
    w->tap_rows = repeat_runs(taps, count, &(loop){source_of(l)->channels, d->source.plane, l->taps * d->width}, 1) - taps;

    real *origin = w->result;
    const int64_t length = s[DIMS].count, band = max_int(1, PATCH / length);
    int64_t index[DIMS] = {0}, bands[DIMS];
    for (int a = 0; a < AXES; a++)
        origin += locate(&result->axes[a], 0, s[a].first);
    for (int a = 0; a < DIMS; a++)
        bands[a] = a == across ? pieces_of(s[a].count, band) : s[a].count;
    do {
        patch.source = w->source;
        patch.result = origin;
        for (int a = 0; a < DIMS; a++) {
            const int64_t i = a == across ? index[a] * band : index[a];
            patch.source += count > 0 && i > 0 ? i * source_step(source, l, a) : 0;
            patch.result += i * s[a].step * result->axes[a].pitch;
        }
        patch.rows = min_int(band, s[across].count - index[across] * band);
        for (int64_t first = 0; first < length; first += PATCH) {
            patch.length = min_int(PATCH, length - first);
            for (int64_t lane = 0; lane < w->groups.count; lane += LANES)
                slide_patch(w, &patch, first, vector_start(w->groups, lane));
        }
    } while (next_index(index, bands, DIMS));
}

/* Visits the regions along axes a and later. Along the last axis a region is a whole phase. */
ROUTINE void walk_rows(depthwise_walk *w, int a)
{
    const layer *l = w->job->layer;
    const int64_t first = w->box->first[a], count = w->box->count[a];
    for (int64_t index = 0; index < count_phases(l, a, count); index++) {
        segment phase = phase_from(l, a, first + index, first + count);
        if (a == DIMS) {
            w->segments[a] = phase;
            slide_region(w);
        }
        while (a < DIMS && phase.count > 0) {
            w->segments[a] = take_segment(l, a, &phase);
            walk_rows(w, a + 1);
        }
    }
}

static void run_depthwise(job *j, const box *b)
{
    const layer *l = j->layer;
    const int64_t turns = result_of(l)->channels;
    real bias[MAX_DEPTHWISE_VECTORS * LANES];
    depthwise_layout d = *(const depthwise_layout *)j->layout;
    depthwise_walk w = {.job = j, .layout = &d, .box = b, .groups = groups_of(l, b), .bias = bias};
    aim_source(&d.source.window, l, b->first);
    w.source = load_lanes(&d.source, source_of(l), source_data(j), w.groups, j->scratch + d.source_at);
    if (d.result.in_place)
        lay_in_place(&d.result.window, result_of(l));
    else
        aim_box(&d.result.window, b->first, b->count);
    w.result = d.result.in_place ? (real *)result_data(j).at + w.groups.first : j->scratch + d.result_at;
    pace_box(j, b, taps_per_result(l));

    for (int64_t turn = 0; turn < turns; turn++) {
        const tensor result = one_of_each_group(*result_of(l));
        const struct range one = {turn, 1, 0}, all = {0, source_of(l)->channels, l->taps * d.width};
        const weight_block weights = {w.groups, l->adjoint ? all : one, l->adjoint ? one : all, all_taps(l, d.width), 1};
        move_weights(LOAD, l, j->w, &weights, j->scratch + d.weights_at);
        load_bias(j, w.groups.first * turns + turn, w.groups.count, turns, bias);
        walk_rows(&w, 0);
        if (!d.result.in_place)
            move_window(store_mode(j), &result, advance(result_data(j), turn * result_of(l)->channel_stride), &d.result.window, w.groups.first, w.groups.count, w.result);
    }
}

static void find_depthwise_channels(const job *j, const box *b, struct range *source, struct range *result)
{
    const layer *l = j->layer;
    const struct range groups = groups_of(l, b);
    *source = (struct range){groups.first * source_of(l)->channels, groups.count * source_of(l)->channels, 1};
    *result = (struct range){groups.first * result_of(l)->channels, groups.count * result_of(l)->channels, 1};
}

static const executor depthwise_executor = {
    .find_windows = find_box_windows,
    .find_channels = find_depthwise_channels,
    .run = run_depthwise,
};

static const kernel depthwise = {
    .name = "depthwise",
    .source = "src/kernels/data/depthwise.h",
    .reason = "each group has very few channels, so vectors run across the groups",
    .algorithm = SAMPLE_DIRECT,
    .applies = depthwise_applies,
    .cost = depthwise_cost,
    .run = &depthwise_executor,
};

#endif
