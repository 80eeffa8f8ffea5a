/* A kernel describes its work as a grid, and estimates what a box of that grid costs. A schedule is
 * that grid with the box that the planner chose for it. */
#ifndef SAMPLE_PLAN_SCHEDULE_H
#define SAMPLE_PLAN_SCHEDULE_H

#include "windows.h"

enum { MAX_GRID = 2 * AXES + 3 };

/* What a task may keep busy, in reals: about half of a level-2 cache. */
enum { CACHE = 448 * 1024 / sizeof(real) };

/* The scratch bound, in reals: a little under 64 MiB, 1 MiB a thread and ten weights. */
enum { SHARED_ALLOWANCE = (60 << 20) / sizeof(real), THREAD_ALLOWANCE = (1 << 20) / sizeof(real) };

INLINE int64_t allowance(const layer *l) { return SHARED_ALLOWANCE + 10 * l->weights; }

/* The cache lines that a thread may list for fetching ahead. */
enum { MAX_LINES = 12288 };

typedef struct box {
    int64_t first[MAX_GRID], count[MAX_GRID];
} box;

typedef struct estimate {
    double cost;    /* of one box */
    double fill;    /* above 1, the box is too large */
    double prepare; /* the cost of what all tasks share */
    int64_t scratch, shared; /* reals for each thread, and for all together */
} estimate;

typedef struct schedule {
    int kernel;     /* its place in the unit's list */
    int dims;       /* of the grid */
    int positional; /* how many of them, from the first, are positions rather than channels */
    int64_t size[MAX_GRID], box[MAX_GRID];
    int forced;     /* the caller asked for this kernel's algorithm */
    int causal;     /* see causal_direction */
    int streams;    /* each task packs its own part of the weight */
    int x_in_lanes; /* a weight gradient's vectors hold x's channels, rather than g's */
    int paired;     /* the terms are multiplied in pairs */
    int tile[AXES]; /* along each axis: a Winograd tile's results of one phase, or an FFT's points */
    int guarded, multiplies_padding; /* why the operands' values may make it give up */
    estimate each;
    double cost;
    int64_t tasks;
    int64_t splits, samples; /* see run/weight.h */
    int64_t staged;          /* reals at the end of the shared scratch, where results wait */
    int64_t lines;           /* reals for each thread's lookahead */
    int64_t unfetched;       /* for a layer of up to this many elements, lookahead does not pay */
    int threads;             /* that it was cut for */
    int most_threads;        /* that its work and the scratch bound allow */
} schedule;

/* One kernel, as the planner sees it. */
typedef struct kernel {
    const char *name, *source, *reason;
    int algorithm;
    int runs_anything;
    int multiplies_padding; /* so that an infinite operand would spoil results that it does not touch */
    /* Sets the grid's sizes and returns NULL, or says why the kernel cannot run the layer. */
    const char *(*applies)(const layer *l, schedule *s);
    estimate (*cost)(const layer *l, const schedule *s);
    const struct executor *run;
} kernel;

INLINE int is_paired(const schedule *s) { return PAIRS && s->paired; }

/* The reals that hold `count` of a sum's terms. */
INLINE int64_t packed_terms(const schedule *s, int64_t count) { return is_paired(s) ? (count + 1) / 2 : count; }

/* Takes `count` reals from a scratch area that is `*size` long so far. Returns where they start. */
INLINE int64_t reserve(int64_t *size, int64_t count)
{
    const int64_t start = *size;
    *size += round_up(count, LINE);
    return start;
}

INLINE int64_t reals_for(int64_t count, size_t bytes) { return count * (int64_t)(bytes / sizeof(real)); }

/* Starts a grid whose first dimensions are a tensor's positions. */
ROUTINE void grid_of_positions(schedule *s, const tensor *t)
{
    memcpy(s->size, t->size, sizeof t->size);
    s->dims = s->positional = AXES;
}

/* Adds a dimension, of which a box takes at most `most`. */
INLINE void add_dimension(schedule *s, int64_t size, int64_t most)
{
    s->size[s->dims] = size;
    s->box[s->dims++] = min_int(size, most);
}

/* Adds the groups for a kernel that runs one at a time. Narrow groups of a channels-last tensor
 * share cache lines, so a task takes several. */
INLINE void add_groups(const layer *l, schedule *s)
{
    const int64_t narrowest = max_int(1, min_int(l->x.channels, l->g.channels));
    add_dimension(s, l->groups, l->x.last || l->g.last ? pieces_of(16 * LINE, narrowest) : 1);
}

ROUTINE int64_t count_boxes(const schedule *s, int from, int to)
{
    int64_t count = 1;
    for (int d = from; d < to; d++)
        count *= pieces_of(s->size[d], s->box[d]);
    return count;
}

INLINE int64_t volume_of(const int64_t *counts, int n)
{
    int64_t volume = 1;
    for (int d = 0; d < n; d++)
        volume *= counts[d];
    return volume;
}

/* Sets dimensions `from` to `to` of a box from its number. Returns what is left of the number. */
ROUTINE int64_t find_box(const schedule *s, int64_t index, int from, int to, box *b)
{
    for (int d = to; d-- > from;) {
        const int64_t boxes = pieces_of(s->size[d], s->box[d]);
        b->first[d] = index % boxes * s->box[d];
        b->count[d] = min_int(s->box[d], s->size[d] - b->first[d]);
        index /= boxes;
    }
    return index;
}

/* Whether every box of `width` groups, the last too, has at least `least`. */
INLINE int boxes_hold(int64_t groups, int64_t width, int64_t least) { return (groups - 1) % width + 1 >= least; }

/* The channels that `count` vectors from `first` on cover, of `all`. */
INLINE struct range channels_of(int64_t first, int64_t count, int64_t all)
{
    return (struct range){first * LANES, min_int(count * LANES, all - first * LANES), 1};
}

#endif
