/* Nested loops, as indices and as lists. */
#ifndef SAMPLE_RUN_LOOPS_H
#define SAMPLE_RUN_LOOPS_H

#include "../micro/vector.h"

/* Steps an index through `count`, last axis first. Returns 0 when it has come round. */
INLINE int next_index(int64_t *index, const int64_t *count, int n)
{
    while (n-- > 0) {
        if (++index[n] < count[n])
            return 1;
        index[n] = 0;
    }
    return 0;
}

/* Lists the offsets of each pass through nested loops, in `a` and `b`. Returns how many. */
ROUTINE int64_t list_offsets(const loop *loops, int n, int64_t *a, int64_t *b)
{
    int64_t count = 1;
    a[0] = b[0] = 0;
    for (const loop *l = loops + n; l-- != loops; count *= l->count)
        for (int64_t i = 0; i < count && l->count > 1; i++) {
            const loop by = *l;
            for (int64_t to = i, end = count * by.count, at_a = a[i], at_b = b[i]; (to += count) < end;)
                a[to] = at_a += by.a_step, b[to] = at_b += by.b_step;
        }
    return count;
}

/* The same as a list of runs, which repeats the first `count` of them. Returns the list's end. */
ROUTINE term_run *repeat_runs(term_run *runs, int64_t count, const loop *loops, int n)
{
    for (const loop *l = loops + n; l-- != loops; count *= l->count)
        for (int64_t i = count; i < count * l->count; i++)
            runs[i] = (term_run){runs[i - count].count, runs[i - count].a_start + l->a_step, runs[i - count].b_start + l->b_step};
    return runs + count;
}

/* Where each row starts in a product's `a` and `c`. */
typedef struct row_list {
    int64_t count;
    int64_t *a, *c;
} row_list;

/* The tile that takes the next of `left` rows. Two middling ones beat a sliver. */
INLINE int64_t next_height(int64_t left, int64_t tallest) { return left <= tallest ? left : left < 2 * tallest ? (left + 1) / 2 : tallest; }

#endif
