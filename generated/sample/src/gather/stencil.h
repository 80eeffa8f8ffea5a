/* The depthwise gather for small kernels, at any stride and dilation. A tile's rows are the positions
 * of a region, and its terms the taps. */

static const char *outline_stencil(const layer *l, schedule *s)
{
    grid_of_positions(s, result_of(l));
    return outline_strips(l, s);
}

static estimate measure_stencil(const layer *l, const schedule *s)
{
    strip_layout d;
    lay_strips(&d, l, s, l->accumulate);
    const int64_t weights = l->taps * d.tap_pitch;
    return (estimate){
        .cost = strips_cost(&d, l, s) + (double)((3 * d.result.positions + l->taps * PACK_COST) * d.width / LANES),
        .fill = strips_fill(&d) + (double)weights / CACHE,
        .scratch = d.size + round_up(weights, LINE),
    };
}

typedef struct stencil_task {
    lane_product whole;
    int64_t groups, *table;
} stencil_task;

static void gather_region(const region_walk *w)
{
    const stencil_task *t = w->context;
    const region *r = &w->region;
    int64_t sources[MAX_STENCIL_TAPS], weights[MAX_STENCIL_TAPS];
    row_list rows = {0, t->table, t->table + volume_of(w->box->count, AXES)};
    rows.count = list_offsets(r->positions, AXES, rows.a, rows.c);
    lane_product p = t->whole;
    p.a += r->source, p.b += r->weight, p.c += r->result;
    p.a_terms = sources, p.b_terms = weights;
    p.terms = list_offsets(r->taps, AXES, sources, weights);
    p.width = max_int(1, t->groups / STRIP) * STRIP;
    sweep_stencil(&p, &rows);
    if (p.width >= t->groups)
        return;
    /* The last strip moves back rather than reach past the groups. */
    const int64_t last = t->groups - STRIP;
    p.a += last, p.b += last, p.c += last, p.start += last, p.width = STRIP;
    sweep_stencil(&p, &rows);
}

static void run_stencil(job *j, const box *b)
{
    const layer *l = j->layer;
    const tensor *result = result_of(l);
    const struct range groups = strip_groups(l, b), one = {0, 1, 0};
    real bias[MAX_STRIPS * STRIP], *const scratch = j->scratch;
    strip_layout d;
    lay_strips(&d, l, j->schedule, l->accumulate);
    aim_source(&d.source, l, b->first);
    if (d.result_in_place)
        lay_in_place(&d.result, result);
    else
        aim_box(&d.result, b->first, b->count);
    move_weights(LOAD, l, l->w, &(weight_block){groups, one, one, all_taps(l, d.tap_pitch), 1}, scratch + d.size);
    load_bias(l, groups.first, groups.count, 1, bias);
    const stencil_task task = {
        .whole.a = open_window(source_of(l), &d.source, d.source_in_place, groups.first, groups.count, scratch + d.source_at),
        .whole.b = scratch + d.size,
        .whole.c = d.result_in_place ? (real *)result->data.at + groups.first : scratch + d.result_at,
        .whole.start = bias,
        .groups = groups.count,
        .table = (int64_t *)(scratch + d.positions_at),
    };
    walk_regions(l, b, &d.source, &d.result, d.tap_pitch, gather_region, &task);
    if (!d.result_in_place)
        move_window(store_mode(l), result, &d.result, groups.first, groups.count, task.whole.c);
}

static const engine stencil = {
    .name = "stencil",
    .source = "src/gather/stencil.h",
    .reason = "the layer is depthwise with few taps, so vectors run across the groups, in memory order",
    .algorithm = SAMPLE_DIRECT,
    .outline = outline_stencil,
    .measure = measure_stencil,
    .run = run_stencil,
};
