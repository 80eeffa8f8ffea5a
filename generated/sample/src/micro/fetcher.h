/* Cache lines that a kernel fetches on the side: a burst for each `interval` multiply-adds. Taken
 * singly, the branch that fetches them would cost as much as it saves. */
#ifndef SAMPLE_MICRO_FETCHER_H
#define SAMPLE_MICRO_FETCHER_H

#include "vector.h"

enum { BURST = 4 };

typedef struct fetcher {
    const void **next, **end; /* a burst may read past the end, where any value is harmless */
    int64_t wait, interval;
} fetcher;

/* Lists `count` lines from the address `first` on. It may write up to a vector more. */
INLINE void list_stretch(const void **list, uintptr_t first, int64_t count)
{
    typedef uintptr_t addresses __attribute__((vector_size(4 * sizeof(uintptr_t)), aligned(sizeof(uintptr_t)), may_alias));
    addresses lines = (addresses){0, 64, 128, 192} + first;
    for (int64_t i = 0; i < count; i += 4, lines += 256)
        *(addresses *)(list + i) = lines;
}

/* Fetches one burst, and returns how long to wait for the next. */
INLINE int64_t fetch_next(fetcher *f)
{
    const void **const lines = f->next;
    if (lines >= f->end)
        return INT32_MAX;
#pragma GCC unroll 4
    for (int i = 0; i < BURST; i++)
        __builtin_prefetch(lines[i], 0, 2);
    f->next = lines + BURST;
    return f->interval;
}

/* Counts `work` multiply-adds in a kernel's own copy of the wait, and fetches one burst at most. */
INLINE void tick(fetcher *f, int64_t *wait, int work)
{
    if (UNLIKELY((*wait -= work) < 0))
        *wait = fetch_next(f);
}

/* The depthwise kernels have so little arithmetic that fetching costs them more than it saves,
 * unless a transposition reads more streams than the processor can follow. */
enum { DEPTHWISE_FETCHES = LANES > 8 };

/* Their `tick`, which may take several bursts. */
INLINE void catch_up(fetcher *f, int work)
{
    if (!DEPTHWISE_FETCHES)
        return;
    int64_t wait = f->wait - work;
    while (wait < 0)
        wait += fetch_next(f);
    f->wait = wait;
}

#endif
