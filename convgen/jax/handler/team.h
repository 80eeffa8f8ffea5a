/* A pass's threads are XLA's own, so the two never compete for a core.
 *
 * XLA does not promise to start a task while the caller waits: its pool may be busy, or be the
 * caller. So helpers only offer to help. The caller takes every member that no helper has taken,
 * and waits for none but those that are running. */
#ifndef CONVGEN_TEAM_H
#define CONVGEN_TEAM_H

#include <pthread.h>
#include <stdlib.h>

#include "xla/ffi/api/c_api.h"

/* Waking a thread takes about as long as this many looks at a flag. */
enum { SPINS = 1 << 15 };

/* A helper may start after the pass has returned, so the last of its holders frees this. */
typedef struct team {
    void (*member)(void *job, int index);
    void *job;
    int members, taken, finished, holders;
    pthread_mutex_t lock;
    pthread_cond_t all_finished;
} team;

/* Whether a call of XLA's succeeded. */
static int succeeded(const XLA_FFI_Api *api, XLA_FFI_Error *error)
{
    if (error != NULL)
        api->XLA_FFI_Error_Destroy(&(XLA_FFI_Error_Destroy_Args){
            .struct_size = XLA_FFI_Error_Destroy_Args_STRUCT_SIZE, .error = error});
    return error == NULL;
}

static int64_t pool_size(const XLA_FFI_CallFrame *frame)
{
    int64_t count = 0;
    XLA_FFI_ThreadPool_NumThreads_Args query = {
        .struct_size = XLA_FFI_ThreadPool_NumThreads_Args_STRUCT_SIZE,
        .ctx = frame->ctx, .num_threads = &count};
    return succeeded(frame->api, frame->api->XLA_FFI_ThreadPool_NumThreads(&query)) ? count : 1;
}

static void let_go(team *t)
{
    if (__atomic_sub_fetch(&t->holders, 1, __ATOMIC_ACQ_REL) > 0)
        return;
    pthread_cond_destroy(&t->all_finished);
    pthread_mutex_destroy(&t->lock);
    free(t);
}

static int take_member(team *t) { return __atomic_fetch_add(&t->taken, 1, __ATOMIC_RELAXED); }

/* Runs member `index`, and then each that is free. */
static void run_members(team *t, int index)
{
    for (; index < t->members; index = take_member(t)) {
        t->member(t->job, index);
        if (__atomic_add_fetch(&t->finished, 1, __ATOMIC_ACQ_REL) == t->members) {
            pthread_mutex_lock(&t->lock);
            pthread_cond_signal(&t->all_finished);
            pthread_mutex_unlock(&t->lock);
        }
    }
}

static void help(void *shared)
{
    run_members(shared, take_member(shared));
    let_go(shared);
}

static void call_helper(const XLA_FFI_CallFrame *frame, team *t)
{
    XLA_FFI_ThreadPool_Schedule_Args task = {
        .struct_size = XLA_FFI_ThreadPool_Schedule_Args_STRUCT_SIZE,
        .ctx = frame->ctx, .task = help, .data = t};
    __atomic_add_fetch(&t->holders, 1, __ATOMIC_RELAXED);
    if (!succeeded(frame->api, frame->api->XLA_FFI_ThreadPool_Schedule(&task)))
        __atomic_sub_fetch(&t->holders, 1, __ATOMIC_RELAXED);
}

static int is_finished(team *t) { return __atomic_load_n(&t->finished, __ATOMIC_ACQUIRE) == t->members; }

static void wait_for(team *t)
{
    for (int spin = 0; spin < SPINS; spin++)
        if (is_finished(t))
            return;
    pthread_mutex_lock(&t->lock);
    while (!is_finished(t))
        pthread_cond_wait(&t->all_finished, &t->lock);
    pthread_mutex_unlock(&t->lock);
}

static void run_team(const XLA_FFI_CallFrame *frame, int members, void (*member)(void *, int), void *job)
{
    team *t = members > 1 ? malloc(sizeof *t) : NULL;
    if (t == NULL) {
        for (int index = 0; index < members; index++)
            member(job, index);
        return;
    }
    *t = (team){.member = member, .job = job, .members = members, .taken = 1, .holders = 1};
    pthread_mutex_init(&t->lock, NULL);
    pthread_cond_init(&t->all_finished, NULL);
    const int64_t pool = pool_size(frame);
    for (int threads = 1; threads < members && threads < pool; threads++)
        call_helper(frame, t);
    run_members(t, 0);
    wait_for(t);
    let_go(t);
}

#endif
