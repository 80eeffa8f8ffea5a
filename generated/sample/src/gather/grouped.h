/* The stencil gather for groups of 4 or 8 channels. All tasks share one packed weight:
 * [vector of channels][tap][exclusive or of the two channels][source channel]. */

INLINE int64_t vector_weights(const layer *l) { return l->taps * l->x.channels * LANES; }

static const char *outline_grouped(const layer *l, schedule *s)
{
    grid_of_positions(s, result_of(l));
    return outline_grouped_strips(l, s);
}

static estimate measure_grouped(const layer *l, const schedule *s)
{
    strip_layout d;
    lay_strips(&d, l, s, l->accumulate);
    const double size = (double)l->x.channels;
    const int64_t weights = vectors_of(l->x.all_channels) * vector_weights(l);
    return (estimate){
        .cost = strips_cost(&d, l, s, size, 2 * size),
        .fill = strips_fill(&d, l),
        .prepare = 4 * (double)weights,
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
            const place from = advance(l->w, g * l->w_g_stride + x * l->w_x_stride);
            for (int64_t k = 0; k < taps.count; k++)
                packed[k * taps.b + i * LANES + lane] = read_one(advance(from, k * taps.a));
        }
}

static void prepare_grouped(const job *j) { run_tasks(j, pack_grouped, vectors_of(j->layer->x.all_channels)); }

static void gather_grouped(const region_walk *w)
{
    const strip_task *t = w->context;
    strip_region r;
    const lane_product whole = gather_product(w, &r);
    const row_list *rows = &r.positions;
    for (int64_t lane = 0; lane < t->channels; lane += LANES) {
        lane_product p = whole;
        p.a += lane, p.b += lane / LANES * vector_weights(w->layer), p.c += lane, p.start += lane;
        for (int64_t row = 0, height, tiles; row < rows->count; row += tiles * height) {
            height = next_height(rows->count - row, QUAD_ROWS);
            tiles = max_int(1, (rows->count - row) / QUAD_ROWS - 1);
            quad_kernels[height - 1](&p, (int)w->layer->x.channels, rows->a + row, rows->c + row, tiles, &t->job->ahead.fetcher);
        }
    }
}

static void run_grouped(job *j, const box *b)
{
    const layer *l = j->layer;
    strip_layout d;
    lay_strips(&d, l, j->schedule, l->accumulate);
    const real *const weights = j->shared + strip_channels(l, b).first / LANES * vector_weights(l);
    gather_strips(j, b, &d, weights, l->x.channels * LANES, gather_grouped);
}

static void find_grouped_channels(const layer *l, const schedule *s, const box *b, struct range *source, struct range *result)
{
    (void)s;
    *source = *result = strip_channels(l, b);
}

static const engine grouped = {
    .name = "grouped",
    .source = "src/gather/grouped.h",
    .reason = "the groups are small, so they lie side by side in the vectors",
    .algorithm = SAMPLE_DIRECT,
    .outline = outline_grouped,
    .measure = measure_grouped,
    .prepare = prepare_grouped,
    .find_windows = find_box_windows,
    .find_channels = find_grouped_channels,
    .run = run_grouped,
};
