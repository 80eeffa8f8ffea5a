/* A product of any size, on the micro-kernel. */
#ifndef SAMPLE_RUN_MULTIPLY_H
#define SAMPLE_RUN_MULTIPLY_H

#include "../micro/tiles.h"
#include "lookahead.h"

/* Covers the rows and `vectors` columns with tiles, for at most BLOCK terms. Beyond one tile's width,
 * `start` is zeros or NULL. */
ROUTINE void macro_kernel(const product *whole, const row_list *rows, int64_t vectors, lookahead *ahead)
{
    product p = *whole;
    while (vectors > 0) {
        const int wide = rows->count <= FEW_ROWS && vectors >= 2 * PANEL_VECTORS;
        const int64_t width = wide ? 2 * PANEL_VECTORS : vectors == PANEL_VECTORS + 1 ? 3 : min_int(vectors, PANEL_VECTORS);
        for (int64_t r = 0; r < rows->count;) {
            const int64_t height = tile_heights[width][min_int(rows->count - r, MANY_ROWS)];
            const int64_t tiles = rows->count - r > MANY_ROWS ? 1 + (rows->count - r - MANY_ROWS) / height : 1;
            tile_kernels[PAIRS && p.paired][width][height](&p, rows->a + r, rows->c + r, tiles, &ahead->fetcher);
            r += tiles * height;
        }
        p.b += width * LANES;
        p.c += width * LANES >> (PAIRS && p.narrowed);
        vectors -= width;
    }
}

/* Runs the macro-kernel once for each BLOCK terms. Sums of more than CARRY_EVERY blocks need `high`, which has
 * room for the whole result. */
ROUTINE void multiply(const product *whole, const row_list *rows, int64_t vectors, real *high, lookahead *ahead)
{
    term_run block[BLOCK];
    product p = *whole;
    const term_run *run = whole->runs;
    int64_t done = 0;
    if (high)
        clear(high, rows->count * vectors * LANES);
    for (int64_t blocks = 0;; blocks++) {
        if (high && !p.start && blocks % CARRY_EVERY == 0)
            for (int64_t r = 0; r < rows->count; r++)
                carry(p.c + rows->c[r], high + r * vectors * LANES, vectors);
        term_run *end = block;
        int64_t room = BLOCK >> whole->halved;
        for (; room > 0 && run != whole->runs_end; room -= end++->count) {
            *end = (term_run){min_int(room, run->count - done), run->a_start + done * p.a_step, run->b_start + done * p.b_step};
            done += end->count;
            if (done == run->count)
                run++, done = 0;
        }
        p.runs = block;
        p.runs_end = end;
        macro_kernel(&p, rows, vectors, ahead);
        p.start = NULL;
        if (run == whole->runs_end)
            break;
    }
    if (high)
        for (int64_t r = 0; r < rows->count; r++)
            settle(p.c + rows->c[r], high + r * vectors * LANES, vectors);
}

/* Sets a product's terms from nested loops, the last of which becomes the runs. */
ROUTINE void set_terms(product *p, term_run *runs, const loop *loops, int n)
{
    loop inner = loops[--n];
    while (n > 0 && (inner.count == 1 || loops[n - 1].count == 1
               || (loops[n - 1].a_step == inner.count * inner.a_step && loops[n - 1].b_step == inner.count * inner.b_step))) {
        n--;
        if (inner.count == 1)
            inner = loops[n];
        else
            inner.count *= loops[n].count;
    }
    p->a_step = inner.a_step;
    p->b_step = inner.b_step;
    runs[0] = (term_run){inner.count, 0, 0};
    p->runs = runs;
    p->runs_end = inner.count > 0 ? repeat_runs(runs, 1, loops, n) : runs;
}

/* Costs are counted in the time of one vector multiply-add. This is that of one term of one sum:
 * small tiles wait for their loads, or for the previous addition. */
ROUTINE double term_cost(int64_t rows, int64_t vectors)
{
    const double height = (double)min_int(rows, USUAL_TILE_ROWS);
    const double width = (double)min_int(vectors, rows <= FEW_ROWS ? 2 * PANEL_VECTORS : PANEL_VECTORS);
    const double loads = TILE_LOAD_COST * (height + width), sums = height * width;
    const double slowest = loads > sums ? loads : sums;
    return (slowest > TERM_LATENCY ? slowest : TERM_LATENCY) / sums;
}

/* Rows are read fastest when their terms are adjacent. That pays for a copy with so many columns. */
INLINE int worth_transposing(int64_t columns) { return columns >= 16 * LANES; }

#endif
