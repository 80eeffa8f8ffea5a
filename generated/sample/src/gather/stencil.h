/* The depthwise gather for few taps, at any stride and dilation. A tile's rows are the positions of a
 * region, and its terms the taps. */

static const char *outline_stencil(const layer *l, schedule *s)
{
    grid_of_positions(s, result_of(l));
    return outline_stencil_strips(l, s);
}

static estimate measure_stencil(const layer *l, const schedule *s)
{
    strip_layout d;
    lay_strips(&d, l, s, l->accumulate);
    const int64_t weights = round_up(l->taps * d.pitch, LINE);
    return (estimate){
        .cost = strips_cost(&d, l, s, stencil_tap_cost(l), 3) + (double)(weights / LANES * PACK_COST),
        .fill = strips_fill(&d, l) + (double)weights / CACHE,
        .scratch = d.size + weights,
    };
}

static void gather_stencil(const region_walk *w)
{
    const int64_t channels = ((const strip_task *)w->context)->channels;
    strip_region r;
    lane_product p = gather_product(w, &r);
    p.width = max_int(1, channels / STRIP) * STRIP;
    sweep_stencil(&p, &r.positions);
    if (p.width >= channels)
        return;
    /* The last strip moves back rather than reach past the channels. */
    const int64_t last = channels - STRIP;
    p.a += last, p.b += last, p.c += last, p.start += last, p.width = STRIP;
    sweep_stencil(&p, &r.positions);
}

static void run_stencil(job *j, const box *b)
{
    const layer *l = j->layer;
    const struct range one = {0, 1, 0};
    strip_layout d;
    lay_strips(&d, l, j->schedule, l->accumulate);
    real *const weights = j->scratch + d.size;
    move_weights(LOAD, l, l->w, &(weight_block){strip_channels(l, b), one, one, all_taps(l, d.pitch), 1}, weights);
    gather_strips(j, b, &d, weights, d.pitch, gather_stencil);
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
