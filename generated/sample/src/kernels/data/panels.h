/* The weight as the micro-kernel reads it: panels of result channels, each [tap][source channel]
 * [result channel]. */
#ifndef SAMPLE_KERNELS_DATA_PANELS_H
#define SAMPLE_KERNELS_DATA_PANELS_H

#include "../../run/multiply.h"
#include "../../run/results.h"

/* The last two dimensions of a grid are the groups and the vectors of its result channels. Each box
 * cuts its vectors into panels of equal width. */
typedef struct panels {
    int64_t span;  /* channels of one box */
    int64_t each;  /* panels of one box */
    int64_t count; /* panels of one group; the last few may be empty */
    int64_t width;
    int paired;    /* each row holds two source channels */
} panels;

INLINE void add_panel_dimensions(const layer *l, schedule *s)
{
    add_groups(l, s);
    add_dimension(s, vectors_of(result_of(l)->channels), INT32_MAX);
}

ROUTINE panels panels_of(const schedule *s, int64_t widest)
{
    const int64_t vectors = s->box[s->dims - 1], each = pieces_of(vectors, widest);
    return (panels){vectors * LANES, each, each * count_boxes(s, s->dims - 1, s->dims), pieces_of(vectors, each) * LANES, is_paired(s)};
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

ROUTINE void find_panel_channels(const job *j, const box *b, struct range *source, struct range *result)
{
    const layer *l = j->layer;
    const schedule *s = j->schedule;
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
        .flags = (p->width % LANES == 0 ? PADDED : 0) | (p->paired ? IN_PAIRS : 0),
    };
}

/* Whether a data pass had best take its source's channels in pairs. */
INLINE int pairs_source(const layer *l) { return pairs_pay() && source_of(l)->channels > 1 && !holds_reals(source_of(l)); }

/* What packing a vector costs. In the adjoint, a channel's adjacent taps are a short row of a transposition. */
INLINE double packing_cost(const layer *l)
{
    const int short_rows = l->adjoint && l->w_tap_stride == 1 && l->taps > max_int(1, LONGEST_DEALT);
    return PACK_COST + (l->w_tap_stride == 1 && l->taps > 4 ? WEIGHT_STREAM_COST : 0) + (short_rows ? TRANSPOSE_COST * ((double)round_up(l->taps, LANES) / (double)l->taps - 0.5) : 0);
}

/* Packing for each task anew saves a trip through memory, but only if the weight is large. */
INLINE int is_heavy(const layer *l) { return l->weights / l->groups >= CACHE / 2; }

#endif
