/* A product of any size, on the micro-kernel. */

/* Where each row starts in a product's `a` and `c`. */
typedef struct row_list {
    int64_t count;
    int64_t *a, *c;
} row_list;

/* The tile that takes the next of `left` rows. Two middling ones beat a sliver. */
INLINE int64_t next_height(int64_t left, int64_t tallest) { return left <= tallest ? left : left < 2 * tallest ? (left + 1) / 2 : tallest; }

/* Covers the rows and `vectors` columns with tiles, for at most BLOCK terms. Beyond one tile's width,
 * `start` is zeros or NULL. */
ROUTINE void sweep(const product *whole, const row_list *rows, int64_t vectors, lookahead *ahead)
{
    product p = *whole;
    while (vectors > 0) {
        const int wide = rows->count <= FEW_ROWS && vectors >= 2 * PANEL_VECTORS;
        const int64_t width = wide ? 2 * PANEL_VECTORS : vectors == PANEL_VECTORS + 1 ? 3 : min_int(vectors, PANEL_VECTORS);
        for (int64_t r = 0; r < rows->count;) {
            const struct tile_shape *shape = &tile_shapes[width][min_int(rows->count - r, MANY_ROWS)];
            const int64_t tiles = rows->count - r > MANY_ROWS ? 1 + (rows->count - r - MANY_ROWS) / shape->rows : 1;
            shape->kernel(&p, rows->a + r, rows->c + r, tiles, &ahead->fetcher);
            r += tiles * shape->rows;
        }
        p.b += width * LANES;
        p.c += width * LANES;
        vectors -= width;
    }
}

/* Sweeps once for each BLOCK terms. Sums of more than CARRY_EVERY blocks need `high`, which has
 * room for the whole result. */
ROUTINE void multiply(const product *whole, const row_list *rows, int64_t vectors, real *high, lookahead *ahead)
{
    loop block[BLOCK];
    product p = *whole;
    const loop *run = whole->runs;
    int64_t done = 0;
    if (high)
        clear(high, rows->count * vectors * LANES);
    for (int64_t blocks = 0;; blocks++) {
        for (int64_t r = 0; high && !p.start && blocks % CARRY_EVERY == 0 && r < rows->count; r++)
            carry(p.c + rows->c[r], high + r * vectors * LANES, vectors);
        loop *end = block;
        int64_t room = BLOCK >> whole->halved;
        for (; room > 0 && run != whole->runs_end; room -= end++->count) {
            *end = (loop){min_int(room, run->count - done), run->a + done * p.a_step, run->b + done * p.b_step};
            done += end->count;
            if (done == run->count)
                run++, done = 0;
        }
        p.runs = block;
        p.runs_end = end;
        sweep(&p, rows, vectors, ahead);
        p.start = NULL;
        if (run == whole->runs_end)
            break;
    }
    for (int64_t r = 0; high && r < rows->count; r++)
        settle(p.c + rows->c[r], high + r * vectors * LANES, vectors);
}

/* Sets a product's terms from nested loops, the last of which becomes the runs. */
ROUTINE void set_terms(product *p, loop *runs, const loop *loops, int n)
{
    loop inner = loops[--n];
    while (n > 0 && (inner.count == 1 || loops[n - 1].count == 1
               || (loops[n - 1].a == inner.count * inner.a && loops[n - 1].b == inner.count * inner.b))) {
        n--;
        if (inner.count == 1)
            inner = loops[n];
        else
            inner.count *= loops[n].count;
    }
    p->a_step = inner.a;
    p->b_step = inner.b;
    runs[0] = (loop){inner.count, 0, 0};
    p->runs = runs;
    p->runs_end = inner.count > 0 ? repeat_runs(runs, 1, loops, n) : runs;
}

/* Costs are counted in the time of one vector multiply-add. This is that of one term of one sum:
 * small tiles wait for their loads, or for the previous addition. */
ROUTINE double term_cost(int64_t rows, int64_t vectors)
{
    const double height = (double)min_int(rows, 6);
    const double width = (double)min_int(vectors, rows <= FEW_ROWS ? 2 * PANEL_VECTORS : PANEL_VECTORS);
    const double loads = 1.25 * (height + width), sums = height * width;
    const double slowest = loads > sums ? loads : sums;
    return (slowest > 6 ? slowest : 6) / sums;
}

/* Rows are read fastest when their terms are adjacent. That pays for a copy with so many columns. */
INLINE int worth_transposing(int64_t columns) { return columns >= 16 * LANES; }

/* What starting and storing a tile costs, for each of its vectors. */
enum { TILE_COST = 4 };
