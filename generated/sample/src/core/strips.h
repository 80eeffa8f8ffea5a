/* What the stencil kernels share. Each lane is a group of one channel, and the grid ends in the strips. */

enum { STENCIL_STRIP = AXES, MAX_STRIPS = 1024 / STRIP, MAX_STENCIL_TAPS = 49 };

/* Adds the strips' dimension, or says why these kernels do not apply. */
ROUTINE const char *outline_strips(const layer *l, schedule *s)
{
    if (l->x.channels != 1 || l->g.channels != 1 || l->groups < STRIP)
        return "the layer is not depthwise, or its groups are few";
    if (l->taps > MAX_STENCIL_TAPS)
        return "the kernel is large";
    add_dimension(s, pieces_of(l->groups, STRIP), l->x.last || l->g.last ? MAX_STRIPS : 1);
    s->unfetched = INT64_MAX;
    return NULL;
}

INLINE struct range strip_groups(const layer *l, const box *b)
{
    return channels_of(2 * b->first[STENCIL_STRIP], 2 * b->count[STENCIL_STRIP], l->groups);
}

/* A box's operands. The second is g, or the result of a gather. */
typedef struct strip_layout {
    window source, result;
    int source_in_place, result_in_place;
    int64_t width, tap_pitch;
    int64_t source_at, result_at, positions_at, size;
} strip_layout;

ROUTINE void lay_strips(strip_layout *d, const layer *l, const schedule *s, int added_to)
{
    d->width = s->box[STENCIL_STRIP] * STRIP;
    d->tap_pitch = row_pitch(d->width);
    shape_source(&d->source, l, s->box, AS_IT_LIES);
    lay_channels_last(&d->source, d->tap_pitch);
    shape_box(&d->result, s->box);
    lay_channels_last(&d->result, d->tap_pitch);
    d->source_in_place = usable_in_place(source_of(l)) && boxes_hold(l->groups, d->width, STRIP);
    d->result_in_place = usable_in_place(result_of(l)) && boxes_hold(l->groups, d->width, STRIP) && !added_to;
    d->size = 0;
    d->source_at = reserve(&d->size, d->source_in_place ? 0 : d->source.size);
    d->result_at = reserve(&d->size, d->result_in_place ? 0 : d->result.size);
    d->positions_at = reserve(&d->size, reals_for(2 * d->result.positions, sizeof(int64_t)));
}

/* What a box costs, but for starting and storing its sums. */
ROUTINE double strips_cost(const strip_layout *d, const layer *l, const schedule *s)
{
    const int64_t groups = min_int(d->width, l->groups);
    return (double)(d->result.positions * d->width / LANES) * typical_taps(l) * 1.7 + 6 * (double)d->result.positions
        + typical_regions(l, s->box) * 600 + 2000
        + access_cost(source_of(l), &d->source, groups, d->source_in_place) + access_cost(result_of(l), &d->result, groups, d->result_in_place);
}

/* Regions visit a box several times, but in place most of it only once. */
INLINE double strips_fill(const strip_layout *d)
{
    return (double)(d->size + (d->source_in_place * d->source.size + d->result_in_place * d->result.size) / 8) / CACHE;
}

/* Covers `rows` with tiles of even height. */
ROUTINE void sweep_stencil(const lane_product *p, const row_list *rows)
{
    for (int64_t r = 0, height; r < rows->count; r += height) {
        const int64_t left = rows->count - r;
        height = left <= STENCIL_ROWS ? left : left < 2 * STENCIL_ROWS ? (left + 1) / 2 : STENCIL_ROWS;
        stencil_kernels[height - 1](p, rows->a + r, rows->c + r);
    }
}
