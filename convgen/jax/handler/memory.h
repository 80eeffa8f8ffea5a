/* Avoiding page faults, which cost more than many passes do. XLA maps its own buffers afresh for
 * each run of a program, so workspaces are ours: one for each pass that runs at the same time. */
#ifndef CONVGEN_MEMORY_H
#define CONVGEN_MEMORY_H

#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* A larger workspace grows with the images, so it is not worth holding on to. */
enum { KEPT_BYTES = 256 << 20, HUGE_FROM_BYTES = 4 << 20 };

typedef struct workspace {
    struct workspace *next;
    size_t size;
    char bytes[];
} workspace;

static workspace *idle_workspaces;
static pthread_mutex_t idle_lock = PTHREAD_MUTEX_INITIALIZER;

/* At least `size` bytes, or NULL. */
static workspace *take_workspace(size_t size)
{
    pthread_mutex_lock(&idle_lock);
    workspace *w = idle_workspaces;
    if (w != NULL)
        idle_workspaces = w->next;
    pthread_mutex_unlock(&idle_lock);
    if (w != NULL && w->size >= size)
        return w;
    free(w);
    w = malloc(sizeof *w + size);
    if (w != NULL)
        w->size = size;
    return w;
}

static void return_workspace(workspace *w)
{
    if (w->size > KEPT_BYTES) {
        free(w);
        return;
    }
    pthread_mutex_lock(&idle_lock);
    w->next = idle_workspaces;
    idle_workspaces = w;
    pthread_mutex_unlock(&idle_lock);
}

static void prefer_huge_pages(void *start, size_t size)
{
#ifdef MADV_HUGEPAGE
    const size_t page = (size_t)sysconf(_SC_PAGESIZE), skipped = -(uintptr_t)start % page;
    if (size >= HUGE_FROM_BYTES)
        madvise((char *)start + skipped, (size - skipped) / page * page, MADV_HUGEPAGE);
#else
    (void)start, (void)size;
#endif
}

#endif
