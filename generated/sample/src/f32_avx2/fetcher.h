/* Cache lines that a kernel fetches on the side: one for each `interval` multiply-adds. */

typedef struct fetcher {
    const void **next, **end;
    int64_t wait, interval;
} fetcher;

INLINE void fetch(const void *line) { __builtin_prefetch(line, 0, 2); }

/* Fetches one line, and returns how long to wait for the next. */
INLINE int64_t fetch_next(fetcher *f)
{
    if (f->next == f->end)
        return INT32_MAX;
    fetch(*f->next++);
    return f->interval;
}

/* Counts `work` multiply-adds in a kernel's own copy of the wait, and fetches one line at most. */
INLINE void tick(fetcher *f, int64_t *wait, int work)
{
    if (__builtin_expect((*wait -= work) < 0, 0))
        *wait = fetch_next(f);
}

/* The same for kernels that need several lines in that time. */
INLINE void catch_up(fetcher *f, int work)
{
    int64_t wait = f->wait - work;
    while (wait < 0)
        wait += fetch_next(f);
    f->wait = wait;
}
