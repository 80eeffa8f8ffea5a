/* What a task sees, and how tasks get to the threads. */
#ifndef SAMPLE_RUN_JOB_H
#define SAMPLE_RUN_JOB_H

#include <time.h>
#ifdef _OPENMP
#include <omp.h>
#endif

#include "../micro/atomics.h"
#include "../plan/schedule.h"
#include "lookahead.h"

/* Each thread has a copy. */
typedef struct job {
    const layer *layer;
    const schedule *schedule;
    const void *layout; /* the kernel's own part of the plan */
    const struct executor *executor;
    place x, w, g, bias;
    int adds; /* to what the result holds */
    caller *caller;
    struct guard *guard; /* while a guarded kernel runs; see kernels/winograd/guard.h */
    const void *context;
    real *shared, *scratch;
    int64_t next; /* the task that this thread will take next, or -1 */
    int thread;   /* 0 is the caller's own */
    lookahead ahead;
} job;

typedef void task(job *j, int64_t index);

/* How a kernel carries its plan out. */
typedef struct executor {
    void (*prepare)(const job *j); /* makes what all tasks share, if anything */
    /* For fetching ahead: the windows that a box reads and writes, and a data pass's channels. */
    void (*find_windows)(const job *j, const box *b, window *source, window *result);
    void (*find_channels)(const job *j, const box *b, struct range *source, struct range *result);
    void (*run)(job *j, const box *b); /* computes a box of a data pass */
    /* A weight gradient's parts: the layout of a box's sums, and adding a box to them. The latter
     * returns how many times it added to each. */
    int64_t (*lay_sums)(const layer *l, const schedule *s, const box *b, weight_block *sums);
    int64_t (*add)(job *j, const box *b, real *sums, real *scratch);
    /* If it has this, it may write a task's only box straight to the weight, and return 1. */
    int (*write)(job *j, const box *b, int mode, place weight);
    /* Instead of all those: runs the whole pass. Returns 0, having added nothing to the result, if it gives up. */
    int (*run_whole)(const job *j);
} executor;

INLINE place source_data(const job *j) { return j->layer->adjoint ? j->g : j->x; }
INLINE place result_data(const job *j) { return j->layer->adjoint ? j->x : j->g; }
INLINE int store_mode(const job *j) { return j->adds ? ADD : STORE; }
INLINE real *staged_of(const job *j) { return j->shared + j->schedule->each.shared - j->schedule->staged; }

/* The windows of a grid whose first dimensions are the result's positions. */
ROUTINE void find_box_windows(const job *j, const box *b, window *source, window *result)
{
    shape_source(source, j->layer, b->count, AS_IT_LIES);
    aim_source(source, j->layer, b->first);
    shape_box(result, b->count);
    aim_box(result, b->first, b->count);
}

/* Lists the lines of a box for fetching. About half of a task is arithmetic. */
ROUTINE void expect_box(job *j, const box *b, struct range source_channels, struct range result_channels)
{
    window source, result;
    j->executor->find_windows(j, b, &source, &result);
    expect_window(&j->ahead, source_of(j->layer), source_data(j), &source, source_channels);
    expect_window(&j->ahead, result_of(j->layer), result_data(j), &result, result_channels);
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
        set_flag(&c->stopped);
}

/* Once this is true no task starts, so none reads what an earlier step has left unfinished. */
INLINE int is_stopped(const job *j)
{
    caller *const c = j->caller;
    if (c->should_stop && j->thread == 0)
        ask_caller(c);
    return read_flag(&c->stopped);
}

/* The threads that share some tasks. */
typedef struct team {
    const job *job;
    task *run;
    int64_t count, claimed;
    int members;
} team;

/* Member t starts with task t, and then takes the next that is free. While plenty are left it
 * claims one early, to know what to fetch. */
static void work(void *shared, int member)
{
    team *const t = shared;
    job j = *t->job;
    const schedule *s = j.schedule;
    const int64_t count = t->count, members = t->members;
    j.thread = member;
    j.scratch += member * (s->each.scratch + s->lines);
    j.ahead.lines = s->lines ? (const void **)(j.scratch + s->each.scratch) : NULL;
    for (int64_t index = member; index < count && !is_stopped(&j);) {
        const int early = members == 1 || index + 2 * members < count;
        const int64_t next = members == 1 ? index + 1 : early ? members + add_shared(&t->claimed, 1) : count;
        j.next = next < count ? next : -1;
        forget_lines(&j.ahead);
        t->run(&j, index);
        index = early ? next : members + add_shared(&t->claimed, 1);
    }
}

/* OpenMP's team always has the caller's size, and those whom the schedule does not need idle. With a
 * smaller team libgomp would end its spare threads, and start them again for the next large one. */
ROUTINE void run_tasks(const job *j, task *run, int64_t count)
{
    const caller *c = j->caller;
    team t = {j, run, count, 0, c->stopped ? 1 : (int)min_int(min_int(j->schedule->threads, c->threads), max_int(1, count))};
    if (j->schedule->threads > 1) {
        if (t.members > 1 && c->run_team) {
            c->run_team(c->context, t.members, work, &t);
            return;
        }
#ifdef _OPENMP
        if (t.members > 1) {
#pragma omp parallel num_threads(c->threads)
            for (int member = omp_get_thread_num(); member < t.members; member += omp_get_num_threads())
                work(&t, member);
            return;
        }
#endif
    }
    work(&t, 0);
}

/* Settles how many threads a caller has. */
INLINE void count_threads(caller *c)
{
#ifdef _OPENMP
    c->threads = c->threads > 0 ? c->threads : omp_get_max_threads();
#else
    c->threads = c->threads > 0 && c->run_team ? c->threads : 1;
#endif
}

#endif
