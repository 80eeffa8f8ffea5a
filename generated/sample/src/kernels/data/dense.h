/* The dense data pass. A tile's rows are the positions of a region, its columns result channels, and its
 * terms taps and source channels. A channels-last source is read where it lies. */
#ifndef SAMPLE_KERNELS_DATA_DENSE_H
#define SAMPLE_KERNELS_DATA_DENSE_H

#include "../../run/regions.h"
#include "panels.h"

enum { DENSE_GROUP = AXES, PACK_ROWS = 128 };

typedef struct dense_layout {
    window source, result;
    panels panels;
    int source_in_place, result_in_place, long_sums, streams;
    int narrowed;   /* a tile makes whole sums, and rounds them into the result */
    int along_taps; /* a channels-first source has so few channels that the taps make longer runs */
    int64_t tap_pitch, panel_size;
    int64_t source_at, result_at, high_at, weights_at, rows_at, runs_at, size;
} dense_layout;

ROUTINE void lay_dense(dense_layout *d, const layer *l, const schedule *s)
{
    const int64_t depth = packed_terms(s, source_of(l)->channels);
    /* Panels of three vectors, where those of two would leave a single one over. */
    const int64_t vectors = s->box[s->dims - 1];
    d->panels = panels_of(s, PANEL_VECTORS == 2 && vectors % 2 == 1 && vectors % 3 != 1 ? 3 : PANEL_VECTORS);
    /* Padding a very thin panel would multiply the weight's size. Its spare lanes read the next
     * rows instead, and are never stored. */
    if (4 * result_of(l)->channels < LANES)
        d->panels.width = result_of(l)->channels;
    shape_source(&d->source, l, s->box, AS_IT_LIES);
    lay_channels_last(&d->source, depth < LANES ? depth : row_pitch(depth));
    d->source.paired = is_paired(s);
    shape_box(&d->result, s->box);
    lay_channels_last(&d->result, round_up(d->panels.width, LANES));
    const tensor *source = source_of(l);
    d->along_taps = !source->last && holds_reals(source) && !l->adjoint && l->axes[DIMS].taps >= 2 * depth;
    d->source_in_place = usable_in_place(source) || d->along_taps || (is_paired(s) && lies_in_pairs(source))
        || (holds_reals(source) && is_pointwise(l) && !crowds_cache(source->channel_stride) && !worth_transposing(d->panels.span));
    d->narrowed = is_paired(s) && l->taps * depth <= BLOCK && lies_in_pairs(result_of(l)) && !l->accumulate && result_of(l)->channels % LANES == 0;
    d->result_in_place = writes_in_place(l, result_of(l)->channels) || d->narrowed;
    d->long_sums = l->taps * depth > BLOCK * CARRY_EVERY;
    d->streams = s->streams;
    /* Adjacent taps of the weight are packed together, and must not compete for the same cache sets. */
    d->tap_pitch = depth * d->panels.width;
    if (l->w_tap_stride == 1 && l->taps > 4 && depth >= 2 * LINE && crowds_cache(d->tap_pitch))
        d->tap_pitch += LINE;
    d->panel_size = round_up(l->taps * d->tap_pitch, LANES);
    d->size = 0;
    d->source_at = reserve(&d->size, d->source_in_place ? 0 : d->source.size);
    d->result_at = reserve(&d->size, d->result_in_place ? 0 : d->result.size);
    d->high_at = reserve(&d->size, d->long_sums ? d->result.size : 0);
    d->weights_at = reserve(&d->size, d->streams ? d->panel_size + LANES : 0);
    d->rows_at = reserve(&d->size, reals_for(2 * d->result.positions, sizeof(int64_t)));
    d->runs_at = reserve(&d->size, reals_for(l->taps, sizeof(term_run)));
}

static const char *dense_applies(const layer *l, schedule *s)
{
    s->paired = pairs_source(l);
    grid_of_positions(s, result_of(l));
    add_panel_dimensions(l, s);
    return NULL;
}

static const char *dense_streaming_applies(const layer *l, schedule *s)
{
    s->streams = 1;
    return is_heavy(l) ? dense_applies(l, s) : "the weight is small";
}

static estimate dense_cost(const layer *l, const schedule *s)
{
    dense_layout d;
    lay_dense(&d, l, s);
    const tensor *source = source_of(l), *result = result_of(l);
    const int64_t vectors = vectors_of(d.panels.width), width = min_int(d.panels.width, result->channels);
    const int64_t depth = packed_terms(s, source->channels);
    const double panels = (double)d.panels.each, terms = taps_per_result(l) * (double)depth;
    const double sums = (double)d.result.positions * (double)(d.panels.span / LANES) / panels;
    const double weights = (double)d.panel_size / LANES, groups = (double)s->box[DENSE_GROUP];
    d.source.together = d.result.together = s->box[DENSE_GROUP];
    const double regions = typical_regions(l, s->box), inside = typical_taps(l) * (double)depth;
    const int64_t rows = 1 + (int64_t)((double)d.result.positions / regions);
    const double tiles = (double)d.result.positions / (double)min_int(rows, USUAL_TILE_ROWS);
    double panel = sums * (inside * term_cost(rows, vectors) + TILE_COST * (1 + terms / BLOCK))
        + tiles * (TILE_START_COST + RUN_COST * taps_per_result(l)) + regions * (REGION_COST + REGION_TAP_COST * taps_per_result(l)) + PANEL_COST;
    /* Each region reads its taps of the panel anew. */
    double used = 1;
    for (int a = 1; l->adjoint && a < AXES; a++)
        used *= (double)count_phases(l, a, s->box[a]) / (double)l->axes[a].stride;
    panel += weights * (d.streams ? packing_cost(l) : PACKED_COST * used) + regions * inside * (double)vectors * (used * (double)d.panel_size > CACHE ? FAR_PANEL_COST : NEAR_PANEL_COST);
    panel += d.result_in_place ? traffic_cost(result, &d.result, min_int(d.panels.span, result->channels)) / panels / OVERLAP_FACTOR
                               : window_cost(result, &d.result, width);
    const double reading = access_cost(source, &d.source, depth, d.source_in_place);
    /* One tap reads only part of a source with wide margins. */
    const int64_t busy = min_int(d.source.size, 2 * d.result.positions * depth);
    const int64_t shared = d.streams ? 0 : l->groups * d.panels.count * d.panel_size;
    return (estimate){
        .cost = groups * (panels * panel + reading) + DENSE_TASK_COST,
        .fill = groups * (double)max_int(2 * d.result.size + busy, d.source.size / 3) / (d.streams ? 2 * CACHE : CACHE),
        .prepare = (double)shared / LANES * (packing_cost(l) + PACKED_COST),
        .scratch = d.size,
        .shared = round_up(shared + LANES, LINE),
    };
}

/* What the regions of one panel share. */
typedef struct dense_task {
    job *job;
    const dense_layout *layout;
    product product;
    int64_t vectors;
} dense_task;

static void multiply_region(const region_walk *w)
{
    const dense_task *t = w->context;
    const dense_layout *d = t->layout;
    const region *r = &w->region;
    real *const scratch = t->job->scratch;
    const row_list rows = list_positions(w, (int64_t *)(scratch + d->rows_at));
    product p = t->product;
    p.a += r->source, p.b += r->weight, p.c += r->result;
    loop terms[AXES + 1];
    memcpy(terms + d->along_taps, r->taps, sizeof r->taps);
    terms[d->along_taps ? 0 : AXES] = (loop){packed_terms(t->job->schedule, source_of(w->layer)->channels), d->source.channel_pitch, d->panels.width};
    set_terms(&p, (term_run *)(scratch + d->runs_at), terms, AXES + 1);
    multiply(&p, &rows, t->vectors, d->long_sums ? scratch + d->high_at : NULL, &t->job->ahead);
}

ROUTINE void run_dense_group(job *j, const box *b, int64_t group)
{
    const layer *l = j->layer;
    const tensor *source = source_of(l), *result = result_of(l);
    real bias[2 * PANEL], *const scratch = j->scratch;
    dense_layout d = *(const dense_layout *)j->layout;
    dense_task t = {.job = j, .layout = &d, .product = {.start = bias, .paired = d.panels.paired, .narrowed = d.narrowed}};

    aim_source(&d.source, l, b->first);
    t.product.a = open_window(source, source_data(j), &d.source, d.source_in_place, group * source->channels, source->channels, scratch + d.source_at);
    if (d.result_in_place)
        lay_in_place(&d.result, result);
    else
        aim_box(&d.result, b->first, b->count);

    const int64_t first = first_panel(&d.panels, j->schedule, b);
    for (int64_t panel = first; panel < first + d.panels.each; panel++) {
        const struct range channels = panel_channels(l, &d.panels, panel);
        const int64_t channel = group * result->channels + channels.first;
        if (channels.count == 0)
            break;
        if (d.streams) {
            const weight_block block = panel_block(l, &d.panels, group, panel, 0, source->channels, d.tap_pitch);
            const weight_block next = panel_block(l, &d.panels, group, panel + 1, 0, source->channels, d.tap_pitch);
            move_weights(LOAD, l, j->w, &block, scratch + d.weights_at);
            expect_weights(&j->ahead, l, j->w, &next);
            pace_lines(&j->ahead, j->schedule->each.cost / (double)(2 * d.panels.each));
        }
        load_bias(j, channel, channels.count, 1, bias);
        t.vectors = vectors_of(channels.count);
        t.product.b = d.streams ? scratch + d.weights_at : j->shared + (group * d.panels.count + panel) * d.panel_size;
        t.product.c = d.result_in_place ? (real *)advance(result_data(j), channel).at : scratch + d.result_at;
        walk_regions(l, b, &d.source, &d.result, d.tap_pitch, multiply_region, &t);
        if (!d.result_in_place)
            move_window(store_mode(j), result, result_data(j), &d.result, channel, channels.count, t.product.c);
    }
}

static void run_dense(job *j, const box *b)
{
    for (int64_t i = 0; i < b->count[DENSE_GROUP]; i++)
        run_dense_group(j, b, b->first[DENSE_GROUP] + i);
}

static void pack_dense(job *j, int64_t index)
{
    const layer *l = j->layer;
    const dense_layout *d = j->layout;
    const int64_t depth = source_of(l)->channels, blocks = pieces_of(depth, PACK_ROWS);
    const int64_t panel = index / blocks, first = index % blocks * PACK_ROWS;
    const weight_block block = panel_block(l, &d->panels, panel / d->panels.count, panel % d->panels.count, first,
        min_int(PACK_ROWS, depth - first), d->tap_pitch);
    move_weights(LOAD, l, j->w, &block, j->shared + panel * d->panel_size + packed_terms(j->schedule, first) * d->panels.width);
}

static void prepare_dense(const job *j)
{
    const dense_layout *d = j->layout;
    run_tasks(j, pack_dense, j->layer->groups * d->panels.count * pieces_of(source_of(j->layer)->channels, PACK_ROWS));
}

static const executor dense_executor = {
    .prepare = prepare_dense,
    .find_windows = find_box_windows,
    .find_channels = find_panel_channels,
    .run = run_dense,
};

static const executor dense_streaming_executor = {
    .find_windows = find_box_windows,
    .find_channels = find_panel_channels,
    .run = run_dense,
};

static const kernel dense = {
    .name = "dense",
    .source = "src/kernels/data/dense.h",
    .reason = "the result's channels fill vectors, and all tasks share one packed weight",
    .algorithm = SAMPLE_DIRECT,
    .runs_anything = 1,
    .applies = dense_applies,
    .cost = dense_cost,
    .run = &dense_executor,
};

static const kernel dense_streaming = {
    .name = "dense, streaming",
    .source = "src/kernels/data/dense.h",
    .reason = "the weight is large beside the images, so each task packs its part as it goes",
    .algorithm = SAMPLE_DIRECT,
    .applies = dense_streaming_applies,
    .cost = dense_cost,
    .run = &dense_streaming_executor,
};

#endif
