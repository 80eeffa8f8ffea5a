/* The depthwise gather. Each result channel of a group has its own turn. No padding is stored or
 * multiplied, and channels-last tensors are used where they lie. */

typedef struct depthwise_layout {
    lane_windows source, result;
    int64_t width, terms; /* groups of one task, in whole vectors; of one sum */
    int64_t source_at, result_at, weights_at, runs_at, chunks_at, shapes_at, size;
} depthwise_layout;

ROUTINE void lay_depthwise(depthwise_layout *d, const layer *l, const schedule *s, int64_t groups)
{
    const form_axis *last = &l->axes[DIMS];
    d->width = s->box[DEPTHWISE_VECTOR] * LANES;
    d->terms = l->taps * source_of(l)->channels;
    shape_source(&d->source.window, l, s->box, AS_IT_LIES);
    keep_sliding(&d->source.window, l, s);
    lay_lanes(&d->source, source_of(l), s, groups);
    shape_box(&d->result.window, s->box);
    lay_lanes(&d->result, result_of(l), s, groups);
    d->result.in_place &= !l->accumulate;
    d->size = 0;
    d->source_at = reserve(&d->size, d->source.size);
    d->result_at = reserve(&d->size, d->result.plane);
    d->weights_at = reserve(&d->size, d->terms * d->width);
    d->runs_at = reserve(&d->size, reals_for(d->terms, sizeof(loop)));
    d->chunks_at = reserve(&d->size, reals_for(last->taps, sizeof(chunk)));
    d->shapes_at = reserve(&d->size, reals_for(last->taps, sizeof(strip_shape)));
}

static const char *outline_depthwise(const layer *l, schedule *s)
{
    if (l->taps * source_of(l)->channels > BLOCK * CARRY_EVERY * 3 / 4)
        return "the kernel is too large";
    grid_of_positions(s, result_of(l));
    return outline_lanes(l, s);
}

static estimate measure_depthwise(const layer *l, const schedule *s)
{
    const int64_t vectors = s->box[DEPTHWISE_VECTOR], groups = min_int(vectors * LANES, l->groups);
    depthwise_layout d;
    lay_depthwise(&d, l, s, groups);
    const form_axis *last = &l->axes[DIMS];
    const int64_t phases = count_phases(l, DIMS, s->box[DIMS]), row = pieces_of(s->box[DIMS], phases);
    const double rows = (double)(d.result.window.positions / s->box[DIMS] * phases * vectors);
    const double terms = (double)source_of(l)->channels * taps_per_result(l);
    const double term = last->taps > last->stride && last->dilation == 1 ? 1.1 : 1.5;
    const double turn = rows * ((double)row * (terms * term + TILE_COST) + (double)pieces_of(row, LONG_STRIP) * (30 + 3 * terms))
        + (double)(d.terms * vectors) * PACK_COST + 3000;
    const int64_t busy = d.source.size / (d.source.in_place ? 2 : 1) + d.result.size / (d.result.in_place ? 4 : 1) + d.terms * d.width;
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
    int64_t burst; /* lines to fetch for each strip */
    segment segments[AXES];
} depthwise_walk;

/* Sums one strip of a kernel that has more than BLOCK taps. */
ROUTINE void strip_in_blocks(strip_sum sum, const real *source, real *result, int64_t count)
{
    const loop *const end = sum.runs_end;
    do {
        sum.runs_end = sum.runs;
        for (int64_t room = BLOCK; sum.runs_end != end && sum.shapes[sum.runs_end->count].taps <= room;)
            room -= sum.shapes[sum.runs_end++->count].taps;
        strip(&sum, source, result, count);
        sum.runs = sum.runs_end;
        sum.start = NULL;
    } while (sum.runs != end);
}

ROUTINE void slide_row(const depthwise_walk *w, strip_sum *sum, int64_t chunks, const real *source, real *result)
{
    const depthwise_layout *d = w->layout;
    real *const scratch = w->job->scratch;
    const chunk *const list = (const chunk *)(scratch + d->chunks_at);
    strip_shape *const shapes = (strip_shape *)(scratch + d->shapes_at);
    const int64_t length = w->segments[DIMS].count;
    for (int64_t i = 0; i < length; i += LONG_STRIP) {
        for (int64_t c = 0; c < chunks; c++)
            shapes[c] = (strip_shape){(uint32_t)list[c].taps, inside_bits(&list[c], i)};
        for (int64_t next = 0; next < w->groups.count; next += LANES) {
            const int64_t lane = vector_start(w->groups, next);
            const real *const from = source + i * sum->source_step + lane;
            real *const to = result + i * sum->result_step + lane;
            sum->w = scratch + d->weights_at + lane;
            sum->start = w->bias + lane;
            fetch_lines(&w->job->ahead, w->burst);
            if (d->terms > BLOCK)
                strip_in_blocks(*sum, from, to, length - i);
            else
                strip(sum, from, to, length - i);
        }
    }
}

ROUTINE void slide_region(const depthwise_walk *w)
{
    const layer *l = w->job->layer;
    const depthwise_layout *d = w->layout;
    const window *source = &d->source.window, *result = &d->result.window;
    const segment *s = w->segments;
    real *const scratch = w->job->scratch;
    loop *const runs = (loop *)(scratch + d->runs_at);
    chunk *const list = (chunk *)(scratch + d->chunks_at);
    strip_sum sum = {
        .source_step = source_step(source, l, DIMS),
        .result_step = s[DIMS].step * result->axes[DIMS].pitch,
        .runs = runs,
        .shapes = (const strip_shape *)(scratch + d->shapes_at),
    };
    const int64_t chunks = list_chunks(list, l, source, &s[DIMS], &sum.w_step);
    sum.w_step *= d->width;
    for (int64_t c = 0; c < chunks; c++)
        runs[c] = (loop){c, list[c].at, list[c].tap * d->width};
    int64_t count = chunks, tap_pitch = l->axes[DIMS].taps * d->width;
    for (int a = DIMS; a-- > 0; tap_pitch *= l->axes[a].taps)
        count = repeat_for_taps(runs, count, source, l, a, &s[a], tap_pitch);
    sum.runs_end = repeat_runs(runs, count, &(loop){source_of(l)->channels, d->source.plane, l->taps * d->width}, 1);

    real *origin = w->result;
    int64_t row[DIMS] = {0}, rows[DIMS];
    for (int a = 0; a < AXES; a++)
        origin += locate(&result->axes[a], 0, s[a].first);
    for (int a = 0; a < DIMS; a++)
        rows[a] = s[a].count;
    do {
        const real *from = w->source;
        real *to = origin;
        for (int a = 0; a < DIMS; a++) {
            from += count > 0 && row[a] > 0 ? row[a] * source_step(source, l, a) : 0;
            to += row[a] * s[a].step * result->axes[a].pitch;
        }
        slide_row(w, &sum, chunks, from, to);
    } while (next_index(row, rows, DIMS));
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
    depthwise_layout d;
    depthwise_walk w = {.job = j, .layout = &d, .box = b, .groups = groups_of(l, b), .bias = bias};
    lay_depthwise(&d, l, j->schedule, w.groups.count);
    aim_source(&d.source.window, l, b->first);
    w.source = load_lanes(&d.source, source_of(l), w.groups, j->scratch + d.source_at);
    if (d.result.in_place)
        lay_in_place(&d.result.window, result_of(l));
    else
        aim_box(&d.result.window, b->first, b->count);
    w.result = d.result.in_place ? (real *)result_of(l)->data.at + w.groups.first : j->scratch + d.result_at;
    const int64_t results = d.result.window.positions * b->count[DEPTHWISE_VECTOR] * turns;
    w.burst = pieces_of((j->ahead.end - j->ahead.next) * min_int(LONG_STRIP, b->count[DIMS]), results);

    for (int64_t turn = 0; turn < turns; turn++) {
        const tensor result = one_of_each_group(*result_of(l), turn);
        const struct range one = {turn, 1, 0}, all = {0, source_of(l)->channels, l->taps * d.width};
        const weight_block weights = {w.groups, l->adjoint ? all : one, l->adjoint ? one : all, d.width, 1};
        move_weights(LOAD, l, l->w, &weights, j->scratch + d.weights_at);
        load_bias(l, w.groups.first * turns + turn, w.groups.count, turns, bias);
        walk_rows(&w, 0);
        if (!d.result.in_place)
            move_window(store_mode(l), &result, &d.result.window, w.groups.first, w.groups.count, w.result);
    }
}

static void find_depthwise_channels(const layer *l, const schedule *s, const box *b, struct range *source, struct range *result)
{
    const struct range groups = groups_of(l, b);
    (void)s;
    *source = (struct range){groups.first * source_of(l)->channels, groups.count * source_of(l)->channels, 1};
    *result = (struct range){groups.first * result_of(l)->channels, groups.count * result_of(l)->channels, 1};
}

static const engine depthwise = {
    .name = "depthwise",
    .source = "src/gather/depthwise.h",
    .reason = "each group has very few channels, so vectors run across the groups",
    .algorithm = SAMPLE_DIRECT,
    .outline = outline_depthwise,
    .measure = measure_depthwise,
    .find_windows = find_box_windows,
    .find_channels = find_depthwise_channels,
    .run = run_depthwise,
};
