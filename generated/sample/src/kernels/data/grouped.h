/* The stencil data pass for groups of 4 or 8 channels. All tasks share one packed weight:
 * [vector of channels][tap][exclusive or of the two channels][source channel]. */
#ifndef SAMPLE_KERNELS_DATA_GROUPED_H
#define SAMPLE_KERNELS_DATA_GROUPED_H

#include "../../micro/quads.h"
#include "strips.h"

enum { GROUPED_TILES = 3 };

INLINE int64_t vector_weights(const layer *l) { return l->taps * l->x.channels * LANES; }

typedef strip_layout grouped_layout;

INLINE void lay_grouped(grouped_layout *d, const layer *l, const schedule *s) { lay_strips(d, l, s, l->accumulate); }

static const char *grouped_applies(const layer *l, schedule *s)
{
    grid_of_positions(s, result_of(l));
    return outline_grouped_strips(l, s);
}

static estimate grouped_cost(const layer *l, const schedule *s)
{
    strip_layout d;
    lay_grouped(&d, l, s);
    const double size = (double)l->x.channels;
    const int64_t weights = vectors_of(l->x.all_channels) * vector_weights(l);
    return (estimate){
        .cost = strips_cost(&d, l, s, size, 2 * size),
        .fill = strips_fill(&d, l),
        .prepare = GROUP_PACK_COST * (double)weights,
        .scratch = d.size,
        .shared = round_up(weights, LINE),
    };
}

static void pack_grouped(job *j, int64_t vector)
{
    const layer *l = j->layer;
    const int64_t size = l->x.channels;
    real *const packed = j->shared + vector * vector_weights(l);
    clear(packed, vector_weights(l));
    for (int64_t lane = 0; lane < min_int(LANES, l->x.all_channels - vector * LANES); lane++)
        for (int64_t i = 0; i < size; i++) {
            const int64_t source = vector * LANES + lane, result = source ^ i;
            const int64_t g = l->adjoint ? source : result, x = (l->adjoint ? result : source) & (size - 1);
            const loop taps = {l->taps, l->w_tap_stride, size * LANES};
            const place from = advance(j->w, g * l->w_g_stride + x * l->w_x_stride);
            for (int64_t k = 0; k < taps.count; k++)
                packed[k * taps.b_step + i * LANES + lane] = read_one(advance(from, k * taps.a_step));
        }
}

static void prepare_grouped(const job *j) { run_tasks(j, pack_grouped, vectors_of(j->layer->x.all_channels)); }

static void multiply_grouped(const region_walk *w)
{
    const strip_task *t = w->context;
    strip_region r;
    const lane_product whole = region_product(w, &r);
    const row_list *rows = &r.positions;
    /* A few tiles finish all their vectors before the next start, so memory is visited almost in order. */
    for (int64_t row = 0, height, tiles; row < rows->count; row += tiles * height) {
        height = next_height(rows->count - row, QUAD_ROWS);
        tiles = min_int(max_int(1, (rows->count - row) / QUAD_ROWS - 1), GROUPED_TILES);
        for (int64_t lane = 0; lane < t->channels; lane += LANES) {
            lane_product p = whole;
            p.a += lane, p.b += lane / LANES * vector_weights(w->layer), p.c += lane, p.start += lane;
            quad_kernels[height - 1](&p, (int)w->layer->x.channels, rows->a + row, rows->c + row, tiles, &t->job->ahead.fetcher);
        }
    }
}

static void run_grouped(job *j, const box *b)
{
    const layer *l = j->layer;
    const real *const weights = j->shared + strip_channels(l, b).first / LANES * vector_weights(l);
    pace_lines(&j->ahead, (double)(volume_of(b->count, AXES) * vectors_of(strip_channels(l, b).count) * l->x.channels) * typical_taps(l));
    run_strips(j, b, weights, l->x.channels * LANES, multiply_grouped);
}

static const executor grouped_executor = {
    .prepare = prepare_grouped,
    .find_windows = find_box_windows,
    .find_channels = find_strip_channels,
    .run = run_grouped,
};

static const kernel grouped = {
    .name = "grouped",
    .source = "src/kernels/data/grouped.h",
    .reason = "the groups are small, so they lie side by side in the vectors",
    .algorithm = SAMPLE_DIRECT,
    .applies = grouped_applies,
    .cost = grouped_cost,
    .run = &grouped_executor,
};

#endif
