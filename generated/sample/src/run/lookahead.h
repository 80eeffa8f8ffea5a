/* Fetching ahead. Packing reads many short stretches, each of which would wait for memory. So a
 * task lists the cache lines that the next one needs, and its arithmetic fetches them on the side. */
#ifndef SAMPLE_RUN_LOOKAHEAD_H
#define SAMPLE_RUN_LOOKAHEAD_H

#include "../micro/fetcher.h"
#include "../plan/schedule.h"
#include "windows.h"

/* In multiply-adds. With longer intervals the branch that fetches would be mispredicted. */
enum { LONGEST_INTERVAL = 768 };

typedef struct lookahead {
    fetcher fetcher;
    const void **lines; /* room for MAX_LINES and a line more; NULL switches it off */
} lookahead;

INLINE void forget_lines(lookahead *ahead) { ahead->fetcher.next = ahead->fetcher.end = ahead->lines; }

/* Spreads the lines over this many multiply-adds. Fetched any faster, they would queue for memory
 * and hold the arithmetic up. */
ROUTINE void pace_lines(lookahead *ahead, double work)
{
    fetcher *const f = &ahead->fetcher;
    if (f->next >= f->end)
        return;
    const double interval = BURST * work / (double)(f->end - f->next);
    f->interval = interval < LONGEST_INTERVAL ? 1 + (int64_t)interval : LONGEST_INTERVAL;
    f->wait = 0;
}

/* Lists stretches of `length` elements. There is at least one loop. */
ROUTINE void list_lines(lookahead *ahead, place array, const loop *loops, int n, int64_t length)
{
    const void **const limit = ahead->lines + MAX_LINES, **end = ahead->fetcher.end;
    for (int64_t i = 0; n > 1 && i < loops->count && ahead->fetcher.end != limit; i++)
        list_lines(ahead, advance(array, i * loops->a_step), loops + 1, n - 1, length);
    if (n > 1)
        return;
    const loop stretches = *loops;
    for (int64_t s = 0; s < stretches.count && end != limit; s++) {
        const place from = advance(array, s * stretches.a_step);
        const uintptr_t first = (uintptr_t)from.at & -64, past = (uintptr_t)advance(from, length).at;
        const int64_t count = min_int((int64_t)((past - first + 63) / 64), limit - end);
        list_stretch(end, first, count);
        end += count;
    }
    ahead->fetcher.end = end;
}

/* Lists the lines that nested loops reach through their `a_step`. */
ROUTINE void expect(lookahead *ahead, place array, loop *given, int n)
{
    loop loops[MAX_LOOPS];
    for (int i = 0; i < n; i++)
        given[i].b_step = given[i].a_step;
    if (!ahead->lines || (n = sort_loops(loops, given, n, LOAD)) <= 0)
        return;
    if (ahead->fetcher.next >= ahead->fetcher.end)
        forget_lines(ahead);
    int64_t length = 1;
    for (; n > 0 && loops[n - 1].a_step < length + LINE; n--)
        length += (loops[n - 1].count - 1) * loops[n - 1].a_step;
    if (n == 0)
        loops[n++] = (loop){1, 0, 0};
    list_lines(ahead, array, loops, n, length);
}

ROUTINE void expect_weights(lookahead *ahead, const layer *l, place weight, const weight_block *b)
{
    loop loops[4];
    const int64_t first = weight_loops(l, b, loops);
    expect(ahead, advance(weight, first), loops, 4);
}

ROUTINE void expect_window(lookahead *ahead, const tensor *t, place data, const window *w, struct range channels)
{
    int64_t piece[AXES] = {0}, pieces[AXES];
    for (int a = 0; a < AXES; a++)
        pieces[a] = w->axes[a].pieces;
    do {
        loop loops[AXES + 1] = {[AXES] = {channels.count, t->channel_stride, 0}};
        int64_t from = channels.first * t->channel_stride;
        for (int a = 0; a < AXES; a++) {
            const clipped c = clip(&w->axes[a], piece[a]);
            loops[a] = (loop){c.count, w->axes[a].step * t->stride[a], 0};
            from += c.position * t->stride[a];
        }
        expect(ahead, advance(data, from), loops, AXES + 1);
    } while (next_index(piece, pieces, AXES));
}

#endif
