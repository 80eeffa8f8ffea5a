/* Windows: the positions of a tensor that one task needs, and their layout in its buffer. */

/* Along one axis, a window is `pieces` rows of `count` positions that are `step` apart. More than
 * one piece skips the gaps that a stride or a dilation leaves. */
typedef struct span {
    int64_t origin, end; /* the first position, and the one at which the tensor or the box ends */
    int64_t count, step, pitch;
    int64_t pieces, piece_step, piece_pitch;
    const form_axis *taps_of; /* if set, piece k starts where tap k first reaches x position `origin` */
} span;

typedef struct window {
    span axes[AXES];
    int64_t channel_pitch, positions, size;
    int64_t together; /* how many neighbouring ranges of channels a task moves, one after the other */
    int padded;
} window;

/* How a source is laid out. IN_PHASES puts the sources of neighbouring results side by side. */
enum source_style { AS_IT_LIES, IN_PHASES };

INLINE span plain_span(int64_t count) { return (span){.count = count, .step = 1, .pieces = 1}; }

/* The shape of what n neighbouring results read: one stretch, or a piece for each tap if that is
 * smaller by more than `reluctance` times. */
ROUTINE span source_span(const form_axis *axis, int adjoint, int64_t n, int style, int reluctance)
{
    const int64_t s = axis->stride, d = axis->dilation, taps = axis->taps;
    span joined, by_tap;
    if (adjoint) {
        joined = plain_span(last_output(n - 1 + extent(taps, d) - 1, 0, s, d, 0) + 1);
        by_tap = (span){.count = last_output(n - 1, 0, s, d, 0) + 1, .step = 1, .pieces = taps, .taps_of = axis};
    } else {
        joined = plain_span(input_position(n - 1, taps - 1, s, d, 0) + 1);
        by_tap = (span){.count = n, .step = s, .pieces = taps, .piece_step = d};
        if (style == IN_PHASES && s > 1) {
            joined = by_tap;
            joined.pieces = min_int(taps, tap_period(s, d));
            joined.count = last_output(input_position(n - 1, taps - 1, s, d, 0), 0, s, d, 0) + 1;
        }
    }
    return reluctance * by_tap.pieces * by_tap.count < joined.pieces * joined.count ? by_tap : joined;
}

/* Shapes a window for the source of a box of results. */
ROUTINE void shape_source(window *w, const layer *l, const int64_t *box, int style)
{
    for (int a = 0; a < AXES; a++) {
        /* Skipping elements of a channels-first row means copying the rest one by one. */
        const int slow = a == DIMS && style == AS_IT_LIES && !l->adjoint && !l->x.last && l->axes[a].stride > 1;
        w->axes[a] = source_span(&l->axes[a], l->adjoint, box[a], style, slow ? 4 : 1);
    }
}

ROUTINE void aim_source(window *w, const layer *l, const int64_t *first)
{
    for (int a = 0; a < AXES; a++) {
        const form_axis *axis = &l->axes[a];
        span *const s = &w->axes[a];
        s->end = source_of(l)->size[a];
        s->origin = !l->adjoint ? source_position(axis, 0, first[a], 0)
            : s->taps_of        ? first[a]
                                : first_output(first[a], axis->taps - 1, axis->stride, axis->dilation, axis->pad_before);
    }
}

ROUTINE void shape_box(window *w, const int64_t *box)
{
    for (int a = 0; a < AXES; a++)
        w->axes[a] = plain_span(box[a]);
}

ROUTINE void aim_box(window *w, const int64_t *first, const int64_t *count)
{
    for (int a = 0; a < AXES; a++) {
        w->axes[a].origin = first[a];
        w->axes[a].end = first[a] + count[a];
    }
}

/* Lays a window out with its channels adjacent, `pitch` reals to a position. */
ROUTINE void lay_channels_last(window *w, int64_t pitch)
{
    w->channel_pitch = w->positions = w->together = 1;
    w->padded = pitch % LANES == 0;
    for (int a = AXES; a-- > 0;) {
        span *const s = &w->axes[a];
        s->pitch = w->positions * pitch;
        s->piece_pitch = s->count * s->pitch;
        w->positions *= s->pieces * s->count;
    }
    w->size = w->positions * pitch + LANES;
}

/* How many groups a planar kernel takes at most: of a channels-last tensor, a few lines' worth. */
INLINE int64_t planar_groups(const layer *l)
{
    return pieces_of(l->x.last || l->g.last ? 8 * LINE : LINE, min_int(l->x.channels, l->g.channels));
}

/* The width of a planar source's rows. Where a box spans the last axis, the zeros after one row
 * can serve as those before the next. */
ROUTINE int64_t planar_width(const window *w, const layer *l, const int64_t *box)
{
    const span *s = &w->axes[DIMS];
    if (box[DIMS] < result_of(l)->size[DIMS] || s->pieces > 1 || l->axes[DIMS].stride > 1)
        return s->count;
    const int64_t before = -source_position(&l->axes[DIMS], l->adjoint, 0, l->adjoint ? l->axes[DIMS].taps - 1 : 0);
    const int64_t after = s->count - before - source_of(l)->size[DIMS];
    return max_int(box[DIMS], s->count - max_int(0, min_int(before, after)));
}

/* Lays a window out as one plane for each channel and piece. Rows are `width` apart, and the last
 * two axes are padded to whole vectors. */
ROUTINE void lay_planar(window *w, int64_t width, int64_t channels)
{
    int64_t size = 1;
    w->positions = w->together = 1;
    w->padded = 0;
    for (int a = AXES; a-- > 0;) {
        span *const s = &w->axes[a];
        s->pitch = size;
        size = a == DIMS ? width : a == DIMS - 1 ? round_up(size * s->count + max_int(0, s[1].count - width), LANES) : size * s->count;
        w->positions *= s->pieces * s->count;
    }
    for (int a = AXES; a-- > 0;) {
        w->axes[a].piece_pitch = size;
        size *= w->axes[a].pieces;
    }
    w->channel_pitch = odd_lines(size + 1);
    w->size = channels * w->channel_pitch + LANES;
}

/* A tensor as its own buffer, for kernels that can work on it in place. */
ROUTINE void lay_in_place(window *w, const tensor *t)
{
    w->channel_pitch = t->channel_stride;
    for (int a = 0; a < AXES; a++) {
        w->axes[a] = plain_span(t->size[a]);
        w->axes[a].pitch = t->stride[a];
    }
}

INLINE int usable_in_place(const tensor *t) { return t->last && t->channel_stride == 1 && is_wide(t->data); }

INLINE int64_t piece_origin(const span *s, int64_t piece)
{
    const form_axis *axis = s->taps_of;
    return axis ? first_output(s->origin, piece, axis->stride, axis->dilation, axis->pad_before)
                : s->origin + piece * s->piece_step;
}

/* Where in the buffer tap k finds a position. */
ROUTINE int64_t locate(const span *s, int64_t k, int64_t position)
{
    const int64_t piece = floor_mod(k, s->pieces);
    return piece * s->piece_pitch + floor_div(position - piece_origin(s, piece), s->step) * s->pitch;
}

/* Where in the buffer result position p finds its tap k. */
INLINE int64_t locate_tap(const window *w, const layer *l, int a, int64_t p, int64_t k)
{
    return locate(&w->axes[a], k, source_position(&l->axes[a], l->adjoint, p, k));
}

/* Repeats the first `count` offsets for each tap, where the result at `first` finds it. Returns the
 * new count. */
ROUTINE int64_t repeat_offsets_for_taps(int64_t *offsets, int64_t count, const window *w, const layer *l, const int64_t *first)
{
    for (int a = AXES; a-- > 1; count *= l->axes[a].taps)
        for (int64_t k = l->axes[a].taps; k-- > 0;) {
            const int64_t at = locate_tap(w, l, a, first[a], k);
            for (int64_t i = 0; i < count; i++)
                offsets[k * count + i] = offsets[i] + at;
        }
    return count;
}

/* The step in the buffer between the sources of neighbouring results of one phase. */
INLINE int64_t source_step(const window *w, const layer *l, int a)
{
    const span *s = &w->axes[a];
    return l->adjoint || s->step > 1 ? s->pitch : l->axes[a].stride * s->pitch;
}

/* The part of a piece that lies within the tensor. */
typedef struct clipped {
    int64_t skipped, count, position;
} clipped;

ROUTINE clipped clip(const span *s, int64_t piece)
{
    const int64_t origin = piece_origin(s, piece);
    const int64_t low = min_int(s->count, max_int(0, ceil_div(-origin, s->step)));
    const int64_t high = min_int(s->count, max_int(low, ceil_div(s->end - origin, s->step)));
    return (clipped){low, high - low, high > low ? origin + low * s->step : 0};
}

/* Besides the modes of `move`: load, and fill the positions outside the tensor with zeros. */
enum { LOAD_WITH_ZEROS = CLEAR + 1 };

/* Moves `channels` channels, from `channel` on, between a tensor and a window's buffer. */
ROUTINE void move_window(int mode, const tensor *t, const window *w, int64_t channel, int64_t channels, real *buffer)
{
    int64_t piece[AXES] = {0}, pieces[AXES];
    for (int a = 0; a < AXES; a++)
        pieces[a] = w->axes[a].pieces;
    /* A task has both phases of its positions, and both channels of its groups. */
    const int owns_gaps = t->last ? t->channel_stride == 2 : w->axes[DIMS].step == 2 && w->axes[DIMS].pieces == 2;
    const int flags = (w->padded ? PADDED : 0) | (owns_gaps ? OWNS_GAPS : 0);
    /* The margins of short planar rows are slivers, so it is quicker to clear everything. */
    if (mode == LOAD_WITH_ZEROS && w->channel_pitch > 1 && w->axes[DIMS].count <= 4 * LANES) {
        clear(buffer, channels * w->channel_pitch);
        mode = LOAD;
    }
    do {
        loop loops[AXES + 1];
        int64_t from = channel * t->channel_stride;
        real *to = buffer;
        for (int a = 0; a < AXES; a++) {
            loops[a] = (loop){w->axes[a].count, w->axes[a].step * t->stride[a], w->axes[a].pitch};
            to += piece[a] * w->axes[a].piece_pitch;
        }
        loops[AXES] = (loop){w->padded ? round_up(channels, LANES) : channels, t->channel_stride, w->channel_pitch};
        int inside = 1;
        for (int a = 0; a < AXES && inside; a++) {
            const span *s = &w->axes[a];
            const clipped c = clip(s, piece[a]);
            if (mode == LOAD_WITH_ZEROS && c.count < s->count) {
                loops[a].count = c.skipped;
                move(CLEAR, 0, t->data, to, loops, AXES + 1);
                loops[a].count = s->count - c.skipped - c.count;
                move(CLEAR, 0, t->data, to + (c.skipped + c.count) * s->pitch, loops, AXES + 1);
            }
            loops[a].count = c.count;
            inside = c.count > 0;
            from += c.position * t->stride[a];
            to += c.skipped * s->pitch;
        }
        loops[AXES].count = channels;
        if (inside)
            move(mode == LOAD_WITH_ZEROS ? LOAD : mode, flags, advance(t->data, from), to, loops, AXES + 1);
    } while (next_index(piece, pieces, AXES));
}

/* Returns the buffer of an aimed window for reading: the tensor itself, or `buffer`, loaded. */
ROUTINE const real *open_window(const tensor *t, window *w, int in_place, int64_t channel, int64_t channels, real *buffer)
{
    if (in_place) {
        lay_in_place(w, t);
        return (const real *)t->data.at + channel * t->channel_stride;
    }
    move_window(LOAD, t, w, channel, channels, buffer);
    return buffer;
}

/* What reading or writing `positions` positions costs in memory traffic. Each new stretch of
 * memory starts with a wait. */
ROUTINE double traffic_cost(const tensor *t, const window *w, int64_t channels)
{
    const int64_t adjacent = channels * w->together;
    double stretch = t->last ? (double)max_int(1, adjacent) : 1;
    for (int a = DIMS; a > 0 && (!t->last || adjacent >= t->all_channels); a--) {
        const span *s = &w->axes[a];
        const int phases = s->step > 1 && s->piece_step == 1 && s->pieces == s->step;
        if (s->step > 1 && !phases && (a < DIMS || t->last))
            break;
        const int64_t length = min_int(s->count * (phases ? s->step : 1), t->size[a]);
        stretch *= (double)length;
        if (length < t->size[a] || (s->pieces > 1 && !phases))
            break;
    }
    return (double)w->positions * (double)channels * (9.0 / LINE + 36 / stretch);
}

/* What `move_window` costs. */
ROUTINE double window_cost(const tensor *t, const window *w, int64_t channels)
{
    const span *row = &w->axes[DIMS];
    const int planar = w->channel_pitch != 1;
    const double vectors = (double)vectors_of(channels), length = (double)min_int(row->count, t->size[DIMS]);
    const double singly = (double)channels * (2 + 4 / length), row_vectors = (double)vectors_of(row->count) / (double)row->count;
    const int transposes = planar == t->last, gaps = t->last ? t->channel_stride > 1 : row->step > 1;
    double each = planar ? (double)channels * (3 * row_vectors + 5 / length) : 3 * vectors + 2;
    if (transposes)
        each = planar ? (channels < 3 ? singly : 9 * vectors * LANES * row_vectors) : 8 * vectors + (channels % LANES ? 8 : 0);
    if (gaps)
        each = !transposes && (t->last ? t->channel_stride : row->step) == 2 ? 2.5 * each : singly;
    if (each > singly)
        each = singly;
    double pieces = 1;
    for (int a = 0; a < AXES; a++)
        pieces *= (double)w->axes[a].pieces;
    return 400 * pieces + (double)w->positions * each + traffic_cost(t, w, channels);
}

/* Working in place overlaps the traffic with arithmetic. */
INLINE double access_cost(const tensor *t, const window *w, int64_t channels, int in_place)
{
    return in_place ? traffic_cost(t, w, channels) / 2 : window_cost(t, w, channels);
}
