/* The weight as the micro-kernel reads it: panels of result channels, each [tap][source channel]
 * [result channel]. */

/* The last two dimensions of a grid are the groups and the vectors of its result channels. Each box
 * cuts its vectors into panels of equal width. */
typedef struct panels {
    int64_t span;  /* channels of one box */
    int64_t each;  /* panels of one box */
    int64_t count; /* panels of one group; the last few may be empty */
    int64_t width;
} panels;

INLINE void add_panel_dimensions(const layer *l, schedule *s)
{
    add_groups(l, s);
    add_dimension(s, vectors_of(result_of(l)->channels), INT32_MAX);
}

ROUTINE panels panels_of(const schedule *s, int64_t widest)
{
    const int64_t vectors = s->box[s->dims - 1], each = pieces_of(vectors, widest);
    return (panels){vectors * LANES, each, each * count_boxes(s, s->dims - 1, s->dims), pieces_of(vectors, each) * LANES};
}

INLINE int64_t first_panel(const panels *p, const schedule *s, const box *b)
{
    return b->first[s->dims - 1] * LANES / p->span * p->each;
}

ROUTINE struct range panel_channels(const layer *l, const panels *p, int64_t panel)
{
    const int64_t start = panel / p->each * p->span, first = start + panel % p->each * p->width;
    const int64_t end = min_int(start + p->span, result_of(l)->channels);
    return (struct range){first, max_int(0, min_int(p->width, end - first)), 1};
}

ROUTINE void find_panel_channels(const layer *l, const schedule *s, const box *b, struct range *source, struct range *result)
{
    const int64_t group = b->first[s->dims - 2], groups = b->count[s->dims - 2], depth = source_of(l)->channels;
    *source = (struct range){group * depth, groups * depth, 1};
    *result = channels_of(b->first[s->dims - 1], b->count[s->dims - 1], result_of(l)->channels);
    result->first += group * result_of(l)->channels;
    result->count += (groups - 1) * result_of(l)->channels;
}

/* `count` source channels, from `first` on, of one panel. */
ROUTINE weight_block panel_block(const layer *l, const panels *p, int64_t group, int64_t panel, int64_t first,
    int64_t count, int64_t tap_pitch)
{
    const struct range lanes = panel_channels(l, p, panel), rows = {first, count, p->width};
    return (weight_block){
        .group = {group, 1, 0},
        .g = l->adjoint ? rows : lanes,
        .x = l->adjoint ? lanes : rows,
        .taps = all_taps(l, tap_pitch),
        .padded = p->width % LANES == 0,
    };
}

/* What packing costs for each vector. */
enum { PACK_COST = 14 };

/* Packing for each task anew saves a trip through memory, but only if the weight is large. */
INLINE int is_heavy(const layer *l) { return l->weights / l->groups >= CACHE / 2; }
