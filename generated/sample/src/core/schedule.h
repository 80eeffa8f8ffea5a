/* Cutting a pass into tasks, and running them.
 *
 * A kernel describes its work as a grid, and estimates what a box of that grid costs. The planner
 * halves boxes until they fit the cache, and then for as long as that helps the threads. The second
 * step never changes the order of any sum, so the bits do not depend on the thread count. */

#include <time.h>

enum { MAX_GRID = 2 * AXES + 3 };

/* What a task may keep busy, in reals: about half of a level-2 cache. */
enum { CACHE = 448 * 1024 / sizeof(real) };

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
    const struct engine *engine;
    int dims;       /* of the grid */
    int positional; /* how many of them, from the first, are positions rather than channels */
    int64_t size[MAX_GRID], box[MAX_GRID];
    int option[AXES]; /* the kernel's own choices */
    estimate each;
    double cost;
    int64_t tasks;
    int64_t splits, samples, staged; /* see weight/splits.h */
    int64_t lines;                  /* reals for each thread's lookahead */
    int64_t unfetched;              /* for a layer of up to this many elements, lookahead does not pay */
    int threads;
} schedule;

/* What a task sees. Each thread has a copy. */
typedef struct job {
    const layer *layer;
    const schedule *schedule;
    const void *context;
    real *shared, *scratch;
    int64_t next; /* the task that this thread will take next, or -1 */
    int thread;   /* 0 is the caller's own */
    lookahead ahead;
} job;

typedef void task(job *j, int64_t index);

/* One kernel, as the planner sees it. */
typedef struct engine {
    const char *name, *source, *reason;
    int algorithm;
    int multiplies_padding; /* so that an infinite operand would spoil results that it does not touch */
    /* Sets the grid's sizes and the options, or says why the kernel cannot run the layer. */
    const char *(*outline)(const layer *l, schedule *s);
    estimate (*measure)(const layer *l, const schedule *s);
    /* Shapes and aims the windows that a box reads and writes. */
    void (*find_windows)(const layer *l, const schedule *s, const box *b, window *source, window *result);
    void (*prepare)(const job *j); /* makes what all tasks share, if anything */
    /* A gather's parts. */
    void (*find_channels)(const layer *l, const schedule *s, const box *b, struct range *source, struct range *result);
    void (*run)(job *j, const box *b);
    /* A weight gradient's parts: the layout of a box's sums, and adding a box to them. The latter
     * returns how many times it added to each. */
    int64_t (*lay_sums)(const layer *l, const schedule *s, const box *b, weight_block *sums);
    int64_t (*add)(job *j, const box *b, real *sums, real *scratch);
} engine;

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

/* The channels that `count` vectors from `first` on cover, of `all`. */
INLINE struct range channels_of(int64_t first, int64_t count, int64_t all)
{
    return (struct range){first * LANES, min_int(count * LANES, all - first * LANES), 1};
}

ROUTINE double total_cost(const schedule *s)
{
    return s->each.cost * (double)count_boxes(s, 0, s->dims) + s->each.prepare;
}

/* Halves the dimension, of those from `from` to `to`, that leaves the best `score`. */
ROUTINE int halve(const layer *l, schedule *s, int from, int to, double (*score)(const schedule *))
{
    int best = -1;
    double best_score = 0;
    estimate best_each = s->each;
    for (int d = from; d < to; d++) {
        const int64_t whole = s->box[d];
        if (whole == 1)
            continue;
        s->box[d] = (whole + 1) / 2;
        s->each = s->engine->measure(l, s);
        const double value = score(s);
        if (best < 0 || value < best_score)
            best = d, best_score = value, best_each = s->each;
        s->box[d] = whole;
    }
    s->each = best_each;
    if (best >= 0)
        s->box[best] = (s->box[best] + 1) / 2;
    return best >= 0;
}

/* A cut that makes no room is worth less than one that does. */
static double crowded_cost(const schedule *s) { return total_cost(s) * (1 + s->each.fill / (s->each.fill + 4) / 4); }

/* Undoes one halving in exchange for another, or for none, if that is cheaper and still fits. */
ROUTINE int trade_cuts(const layer *l, schedule *s, const int64_t *uncut)
{
    const schedule start = *s;
    for (int grown = 0; grown < start.dims; grown++) {
        if (start.box[grown] == uncut[grown])
            continue;
        schedule trial = start;
        for (trial.box[grown] = uncut[grown]; (trial.box[grown] + 1) / 2 > start.box[grown];)
            trial.box[grown] = (trial.box[grown] + 1) / 2;
        for (int cut = 0; cut < start.dims; cut++) {
            const int64_t whole = trial.box[cut];
            if (whole == 1)
                continue;
            trial.box[cut] = cut == grown ? whole : (whole + 1) / 2;
            trial.each = s->engine->measure(l, &trial);
            if (trial.each.fill <= 1 && total_cost(&trial) < 0.995 * total_cost(s))
                *s = trial;
            trial.box[cut] = whole;
        }
    }
    return total_cost(s) < total_cost(&start);
}

/* Starts with a box of the whole grid. Cutting it seldom lowers the cost, and never by much. */
ROUTINE void take_whole(const layer *l, schedule *s)
{
    /* Far larger boxes need no estimate, and their sizes could overflow. */
    enum { MOST_POSITIONS = 1 << 15 };
    memcpy(s->box, s->size, (size_t)s->positional * sizeof(int64_t));
    for (int d = 0; volume_of(s->box, s->positional) > MOST_POSITIONS; d = 0) {
        for (int other = 1; other < s->positional && s->box[0] == 1; other++)
            if (s->box[other] > s->box[d] * (other == s->positional - 1 ? 4 : 1))
                d = other;
        s->box[d] = (s->box[d] + 1) / 2;
    }
    s->each = s->engine->measure(l, s);
    s->cost = total_cost(s);
}

/* Cuts that box until it fits the cache. This depends on the problem alone. It gives up on
 * improving the cuts once the cost is hopeless beside `to_beat`. */
ROUTINE void fit_cache(const layer *l, schedule *s, double to_beat)
{
    enum { WORTH_TRADING = 4000000 };
    int64_t uncut[MAX_GRID];
    memcpy(uncut, s->box, sizeof uncut);
    while (s->each.fill > 1 && halve(l, s, 0, s->dims, crowded_cost))
        continue;
    for (int round = 0; round < 3 && total_cost(s) > WORTH_TRADING && total_cost(s) < 1.5 * to_beat; round++)
        if (!trade_cuts(l, s, uncut))
            break;
    s->cost = total_cost(s);
}

ROUTINE int64_t count_tasks(const schedule *s)
{
    return s->splits ? s->samples * s->splits * count_boxes(s, s->positional, s->dims) : count_boxes(s, 0, s->dims);
}

/* How long the threads take: they wait for the last round of tasks, and a little for each other. */
static double finish_time(const schedule *s)
{
    const int64_t tasks = count_tasks(s);
    return total_cost(s) / (double)tasks * ((double)pieces_of(tasks, s->threads) + 0.3);
}

/* Cuts on, from dimension `from`, while that brings the end nearer. */
ROUTINE void feed_threads(const layer *l, schedule *s, int from)
{
    schedule trial = *s;
    while (s->threads > 1 && count_tasks(&trial) < 16 * s->threads && halve(l, &trial, from, s->dims, finish_time)) {
        if (finish_time(&trial) < finish_time(s))
            *s = trial;
        else if (count_tasks(&trial) > 2 * s->threads)
            break;
    }
    s->tasks = count_tasks(s);
}

/* The windows of a grid whose first dimensions are the result's positions. */
ROUTINE void find_box_windows(const layer *l, const schedule *s, const box *b, window *source, window *result)
{
    (void)s;
    shape_source(source, l, b->count, AS_IT_LIES);
    aim_source(source, l, b->first);
    shape_box(result, b->count);
    aim_box(result, b->first, b->count);
}

/* Lists the lines of a box for fetching. About half of a task is arithmetic. */
ROUTINE void expect_box(job *j, const box *b, struct range source_channels, struct range result_channels)
{
    window source, result;
    j->schedule->engine->find_windows(j->layer, j->schedule, b, &source, &result);
    expect_window(&j->ahead, source_of(j->layer), &source, source_channels);
    expect_window(&j->ahead, result_of(j->layer), &result, result_channels);
    pace_lines(&j->ahead, j->schedule->each.cost / 2);
}

/* Asks the caller whether to stop, if the clock has reached another tenth of a second. */
ROUTINE void ask_caller(caller *c)
{
    struct timespec now = {0};
    timespec_get(&now, TIME_UTC);
    const int64_t tick = (int64_t)now.tv_sec * 10 + now.tv_nsec / 100000000, previous = c->tick;
    if (tick == previous || c->stopped)
        return;
    c->tick = tick;
    if (previous != 0 && c->should_stop(c->context))
        __atomic_store_n(&c->stopped, 1, __ATOMIC_RELAXED);
}

/* Once this is true no task starts, so none reads what an earlier step has left unfinished. */
INLINE int is_stopped(const job *j)
{
    caller *const c = j->layer->caller;
    if (c->should_stop && j->thread == 0)
        ask_caller(c);
    return __atomic_load_n(&c->stopped, __ATOMIC_RELAXED);
}

/* Thread t starts with task t, and then takes the next that is free. While plenty are left it
 * claims one early, to know what to fetch. */
ROUTINE void work(job j, task *run, int64_t count, int64_t *claimed, int thread, int threads)
{
    const schedule *s = j.schedule;
    j.thread = thread;
    j.scratch += thread * (s->each.scratch + s->lines);
    j.ahead.lines = s->lines ? (const void **)(j.scratch + s->each.scratch) : NULL;
    for (int64_t index = thread; index < count && !is_stopped(&j);) {
        const int early = threads == 1 || index + 2 * threads < count;
        const int64_t next = early ? threads + __atomic_fetch_add(claimed, 1, __ATOMIC_RELAXED) : count;
        j.next = next < count ? next : -1;
        forget_lines(&j.ahead);
        run(&j, index);
        index = early ? next : threads + __atomic_fetch_add(claimed, 1, __ATOMIC_RELAXED);
    }
}

/* The team always has the caller's size, and those whom the schedule does not need idle. With a
 * smaller team libgomp would end its spare threads, and start them again for the next large one. */
ROUTINE void run_tasks(const job *j, task *run, int64_t count)
{
    int64_t claimed = 0;
#ifdef _OPENMP
    const caller *c = j->layer->caller;
    if (j->schedule->threads > 1 && count > 1 && !c->stopped) {
#pragma omp parallel num_threads(c->threads > 0 ? c->threads : omp_get_max_threads())
        {
            const int busy = (int)min_int(j->schedule->threads, omp_get_num_threads());
            if (omp_get_thread_num() < busy)
                work(*j, run, count, &claimed, omp_get_thread_num(), busy);
        }
        return;
    }
#endif
    work(*j, run, count, &claimed, 0, 1);
}
