/* The micro-kernel, in each of its shapes. For row r and column j of a tile it computes
 *
 *     c[c_rows[r] + j] = (start ? start[j] : c[c_rows[r] + j])
 *         + sum over runs, and k < run.count, of
 *               a[a_rows[r] + run.a + k*a_step] * b[run.b + k*b_step + j].
 *
 * The sum starts from zero and takes its terms in order, so its bits do not depend on the shape. */

enum { PANEL_VECTORS = 2, PANEL = PANEL_VECTORS * LANES, FEW_ROWS = 3, MANY_ROWS = 21 };

static const real zeros[2 * PANEL];

typedef struct product {
    const real *a, *b, *start;
    real *c;
    int64_t a_step, b_step;
    const loop *runs, *runs_end; /* none is empty */
    int halved;                  /* whether `multiply` takes half as many terms at a time */
} product;

/* Computes `tiles` tiles, each with the rows that follow those of the last. */
typedef void tile_kernel(const product *p, const int64_t *a_rows, const int64_t *c_rows, int64_t tiles, fetcher *f);

static void tile_8x1(const product *p, const int64_t *a_rows, const int64_t *c_rows, int64_t tiles, fetcher *f)
{
    const int64_t a_step = p->a_step, b_step = p->b_step;
    int64_t wait = f->wait;
    do {
        const real *const a0 = opaque(p->a + a_rows[0]);
        vec s00 = {0};
        const real *const a1 = opaque(p->a + a_rows[1]);
        vec s10 = {0};
        const real *const a2 = opaque(p->a + a_rows[2]);
        vec s20 = {0};
        const real *const a3 = opaque(p->a + a_rows[3]);
        vec s30 = {0};
        const real *const a4 = opaque(p->a + a_rows[4]);
        vec s40 = {0};
        const real *const a5 = opaque(p->a + a_rows[5]);
        vec s50 = {0};
        const real *const a6 = opaque(p->a + a_rows[6]);
        vec s60 = {0};
        const real *const a7 = opaque(p->a + a_rows[7]);
        vec s70 = {0};
        vec b0;
        for (const loop *run = p->runs; run != p->runs_end; run++) {
            const real *b = p->b + run->b;
            int64_t k = run->a, left = run->count;
            do {
                tick(f, &wait, 8);
                b0 = in_register(load(b + 0 * LANES));
                s00 = add_multiple(s00, a0 + k, b0);
                s10 = add_multiple(s10, a1 + k, b0);
                s20 = add_multiple(s20, a2 + k, b0);
                s30 = add_multiple(s30, a3 + k, b0);
                s40 = add_multiple(s40, a4 + k, b0);
                s50 = add_multiple(s50, a5 + k, b0);
                s60 = add_multiple(s60, a6 + k, b0);
                s70 = add_multiple(s70, a7 + k, b0);
                k = opaque_index(k + a_step), b = opaque(b + b_step);
            } while (--left);
        }
        const real *const start = p->start;
        real *const base = p->c;
        real *const c0 = base + c_rows[0];
        const real *const old0 = start ? start : c0;
        store(c0 + 0 * LANES, load(old0 + 0 * LANES) + s00);
        real *const c1 = base + c_rows[1];
        const real *const old1 = start ? start : c1;
        store(c1 + 0 * LANES, load(old1 + 0 * LANES) + s10);
        real *const c2 = base + c_rows[2];
        const real *const old2 = start ? start : c2;
        store(c2 + 0 * LANES, load(old2 + 0 * LANES) + s20);
        real *const c3 = base + c_rows[3];
        const real *const old3 = start ? start : c3;
        store(c3 + 0 * LANES, load(old3 + 0 * LANES) + s30);
        real *const c4 = base + c_rows[4];
        const real *const old4 = start ? start : c4;
        store(c4 + 0 * LANES, load(old4 + 0 * LANES) + s40);
        real *const c5 = base + c_rows[5];
        const real *const old5 = start ? start : c5;
        store(c5 + 0 * LANES, load(old5 + 0 * LANES) + s50);
        real *const c6 = base + c_rows[6];
        const real *const old6 = start ? start : c6;
        store(c6 + 0 * LANES, load(old6 + 0 * LANES) + s60);
        real *const c7 = base + c_rows[7];
        const real *const old7 = start ? start : c7;
        store(c7 + 0 * LANES, load(old7 + 0 * LANES) + s70);
        a_rows += 8, c_rows += 8;
    } while (--tiles);
    f->wait = wait;
}

static void tile_4x1(const product *p, const int64_t *a_rows, const int64_t *c_rows, int64_t tiles, fetcher *f)
{
    const int64_t a_step = p->a_step, b_step = p->b_step;
    int64_t wait = f->wait;
    do {
        const real *const a0 = opaque(p->a + a_rows[0]);
        vec s00 = {0};
        const real *const a1 = opaque(p->a + a_rows[1]);
        vec s10 = {0};
        const real *const a2 = opaque(p->a + a_rows[2]);
        vec s20 = {0};
        const real *const a3 = opaque(p->a + a_rows[3]);
        vec s30 = {0};
        vec b0;
        for (const loop *run = p->runs; run != p->runs_end; run++) {
            const real *b = p->b + run->b;
            int64_t k = run->a, left = run->count;
            do {
                tick(f, &wait, 4);
                b0 = in_register(load(b + 0 * LANES));
                s00 = add_multiple(s00, a0 + k, b0);
                s10 = add_multiple(s10, a1 + k, b0);
                s20 = add_multiple(s20, a2 + k, b0);
                s30 = add_multiple(s30, a3 + k, b0);
                k = opaque_index(k + a_step), b = opaque(b + b_step);
            } while (--left);
        }
        const real *const start = p->start;
        real *const base = p->c;
        real *const c0 = base + c_rows[0];
        const real *const old0 = start ? start : c0;
        store(c0 + 0 * LANES, load(old0 + 0 * LANES) + s00);
        real *const c1 = base + c_rows[1];
        const real *const old1 = start ? start : c1;
        store(c1 + 0 * LANES, load(old1 + 0 * LANES) + s10);
        real *const c2 = base + c_rows[2];
        const real *const old2 = start ? start : c2;
        store(c2 + 0 * LANES, load(old2 + 0 * LANES) + s20);
        real *const c3 = base + c_rows[3];
        const real *const old3 = start ? start : c3;
        store(c3 + 0 * LANES, load(old3 + 0 * LANES) + s30);
        a_rows += 4, c_rows += 4;
    } while (--tiles);
    f->wait = wait;
}

static void tile_3x1(const product *p, const int64_t *a_rows, const int64_t *c_rows, int64_t tiles, fetcher *f)
{
    const int64_t a_step = p->a_step, b_step = p->b_step;
    int64_t wait = f->wait;
    do {
        const real *const a0 = opaque(p->a + a_rows[0]);
        vec s00 = {0};
        const real *const a1 = opaque(p->a + a_rows[1]);
        vec s10 = {0};
        const real *const a2 = opaque(p->a + a_rows[2]);
        vec s20 = {0};
        vec b0;
        for (const loop *run = p->runs; run != p->runs_end; run++) {
            const real *b = p->b + run->b;
            int64_t k = run->a, left = run->count;
            do {
                tick(f, &wait, 3);
                b0 = in_register(load(b + 0 * LANES));
                s00 = add_multiple(s00, a0 + k, b0);
                s10 = add_multiple(s10, a1 + k, b0);
                s20 = add_multiple(s20, a2 + k, b0);
                k = opaque_index(k + a_step), b = opaque(b + b_step);
            } while (--left);
        }
        const real *const start = p->start;
        real *const base = p->c;
        real *const c0 = base + c_rows[0];
        const real *const old0 = start ? start : c0;
        store(c0 + 0 * LANES, load(old0 + 0 * LANES) + s00);
        real *const c1 = base + c_rows[1];
        const real *const old1 = start ? start : c1;
        store(c1 + 0 * LANES, load(old1 + 0 * LANES) + s10);
        real *const c2 = base + c_rows[2];
        const real *const old2 = start ? start : c2;
        store(c2 + 0 * LANES, load(old2 + 0 * LANES) + s20);
        a_rows += 3, c_rows += 3;
    } while (--tiles);
    f->wait = wait;
}

static void tile_2x1(const product *p, const int64_t *a_rows, const int64_t *c_rows, int64_t tiles, fetcher *f)
{
    const int64_t a_step = p->a_step, b_step = p->b_step;
    int64_t wait = f->wait;
    do {
        const real *const a0 = opaque(p->a + a_rows[0]);
        vec s00 = {0};
        const real *const a1 = opaque(p->a + a_rows[1]);
        vec s10 = {0};
        vec b0;
        for (const loop *run = p->runs; run != p->runs_end; run++) {
            const real *b = p->b + run->b;
            int64_t k = run->a, left = run->count;
            do {
                tick(f, &wait, 2);
                b0 = in_register(load(b + 0 * LANES));
                s00 = add_multiple(s00, a0 + k, b0);
                s10 = add_multiple(s10, a1 + k, b0);
                k = opaque_index(k + a_step), b = opaque(b + b_step);
            } while (--left);
        }
        const real *const start = p->start;
        real *const base = p->c;
        real *const c0 = base + c_rows[0];
        const real *const old0 = start ? start : c0;
        store(c0 + 0 * LANES, load(old0 + 0 * LANES) + s00);
        real *const c1 = base + c_rows[1];
        const real *const old1 = start ? start : c1;
        store(c1 + 0 * LANES, load(old1 + 0 * LANES) + s10);
        a_rows += 2, c_rows += 2;
    } while (--tiles);
    f->wait = wait;
}

static void tile_1x1(const product *p, const int64_t *a_rows, const int64_t *c_rows, int64_t tiles, fetcher *f)
{
    const int64_t a_step = p->a_step, b_step = p->b_step;
    int64_t wait = f->wait;
    do {
        const real *const a0 = opaque(p->a + a_rows[0]);
        vec s00 = {0};
        vec b0;
        for (const loop *run = p->runs; run != p->runs_end; run++) {
            const real *b = p->b + run->b;
            int64_t k = run->a, left = run->count;
            do {
                tick(f, &wait, 1);
                b0 = in_register(load(b + 0 * LANES));
                s00 = add_multiple(s00, a0 + k, b0);
                k = opaque_index(k + a_step), b = opaque(b + b_step);
            } while (--left);
        }
        const real *const start = p->start;
        real *const base = p->c;
        real *const c0 = base + c_rows[0];
        const real *const old0 = start ? start : c0;
        store(c0 + 0 * LANES, load(old0 + 0 * LANES) + s00);
        a_rows += 1, c_rows += 1;
    } while (--tiles);
    f->wait = wait;
}

static void tile_6x2(const product *p, const int64_t *a_rows, const int64_t *c_rows, int64_t tiles, fetcher *f)
{
    const int64_t a_step = p->a_step, b_step = p->b_step;
    int64_t wait = f->wait;
    do {
        const real *const a0 = opaque(p->a + a_rows[0]);
        vec s00 = {0}, s01 = {0};
        const real *const a1 = opaque(p->a + a_rows[1]);
        vec s10 = {0}, s11 = {0};
        const real *const a2 = opaque(p->a + a_rows[2]);
        vec s20 = {0}, s21 = {0};
        const real *const a3 = opaque(p->a + a_rows[3]);
        vec s30 = {0}, s31 = {0};
        const real *const a4 = opaque(p->a + a_rows[4]);
        vec s40 = {0}, s41 = {0};
        const real *const a5 = opaque(p->a + a_rows[5]);
        vec s50 = {0}, s51 = {0};
        vec b0, b1, each;
        for (const loop *run = p->runs; run != p->runs_end; run++) {
            const real *b = p->b + run->b;
            int64_t k = run->a, left = run->count;
            for (; left >= 4; left -= 4) {
                tick(f, &wait, 48);
                b0 = in_register(load(b + 0 * LANES)), b1 = in_register(load(b + 1 * LANES));
                each = splat(a0[k]); s00 = add_product(s00, each, b0); s01 = add_product(s01, each, b1);
                each = splat(a1[k]); s10 = add_product(s10, each, b0); s11 = add_product(s11, each, b1);
                each = splat(a2[k]); s20 = add_product(s20, each, b0); s21 = add_product(s21, each, b1);
                each = splat(a3[k]); s30 = add_product(s30, each, b0); s31 = add_product(s31, each, b1);
                each = splat(a4[k]); s40 = add_product(s40, each, b0); s41 = add_product(s41, each, b1);
                each = splat(a5[k]); s50 = add_product(s50, each, b0); s51 = add_product(s51, each, b1);
                k = opaque_index(k + a_step), b = opaque(b + b_step);
                b0 = in_register(load(b + 0 * LANES)), b1 = in_register(load(b + 1 * LANES));
                each = splat(a0[k]); s00 = add_product(s00, each, b0); s01 = add_product(s01, each, b1);
                each = splat(a1[k]); s10 = add_product(s10, each, b0); s11 = add_product(s11, each, b1);
                each = splat(a2[k]); s20 = add_product(s20, each, b0); s21 = add_product(s21, each, b1);
                each = splat(a3[k]); s30 = add_product(s30, each, b0); s31 = add_product(s31, each, b1);
                each = splat(a4[k]); s40 = add_product(s40, each, b0); s41 = add_product(s41, each, b1);
                each = splat(a5[k]); s50 = add_product(s50, each, b0); s51 = add_product(s51, each, b1);
                k = opaque_index(k + a_step), b = opaque(b + b_step);
                b0 = in_register(load(b + 0 * LANES)), b1 = in_register(load(b + 1 * LANES));
                each = splat(a0[k]); s00 = add_product(s00, each, b0); s01 = add_product(s01, each, b1);
                each = splat(a1[k]); s10 = add_product(s10, each, b0); s11 = add_product(s11, each, b1);
                each = splat(a2[k]); s20 = add_product(s20, each, b0); s21 = add_product(s21, each, b1);
                each = splat(a3[k]); s30 = add_product(s30, each, b0); s31 = add_product(s31, each, b1);
                each = splat(a4[k]); s40 = add_product(s40, each, b0); s41 = add_product(s41, each, b1);
                each = splat(a5[k]); s50 = add_product(s50, each, b0); s51 = add_product(s51, each, b1);
                k = opaque_index(k + a_step), b = opaque(b + b_step);
                b0 = in_register(load(b + 0 * LANES)), b1 = in_register(load(b + 1 * LANES));
                each = splat(a0[k]); s00 = add_product(s00, each, b0); s01 = add_product(s01, each, b1);
                each = splat(a1[k]); s10 = add_product(s10, each, b0); s11 = add_product(s11, each, b1);
                each = splat(a2[k]); s20 = add_product(s20, each, b0); s21 = add_product(s21, each, b1);
                each = splat(a3[k]); s30 = add_product(s30, each, b0); s31 = add_product(s31, each, b1);
                each = splat(a4[k]); s40 = add_product(s40, each, b0); s41 = add_product(s41, each, b1);
                each = splat(a5[k]); s50 = add_product(s50, each, b0); s51 = add_product(s51, each, b1);
                k = opaque_index(k + a_step), b = opaque(b + b_step);
            }
            if (left == 0)
                continue;
            do {
                tick(f, &wait, 12);
                b0 = in_register(load(b + 0 * LANES)), b1 = in_register(load(b + 1 * LANES));
                each = splat(a0[k]); s00 = add_product(s00, each, b0); s01 = add_product(s01, each, b1);
                each = splat(a1[k]); s10 = add_product(s10, each, b0); s11 = add_product(s11, each, b1);
                each = splat(a2[k]); s20 = add_product(s20, each, b0); s21 = add_product(s21, each, b1);
                each = splat(a3[k]); s30 = add_product(s30, each, b0); s31 = add_product(s31, each, b1);
                each = splat(a4[k]); s40 = add_product(s40, each, b0); s41 = add_product(s41, each, b1);
                each = splat(a5[k]); s50 = add_product(s50, each, b0); s51 = add_product(s51, each, b1);
                k = opaque_index(k + a_step), b = opaque(b + b_step);
            } while (--left);
        }
        const real *const start = p->start;
        real *const base = p->c;
        real *const c0 = base + c_rows[0];
        const real *const old0 = start ? start : c0;
        store(c0 + 0 * LANES, load(old0 + 0 * LANES) + s00);
        store(c0 + 1 * LANES, load(old0 + 1 * LANES) + s01);
        real *const c1 = base + c_rows[1];
        const real *const old1 = start ? start : c1;
        store(c1 + 0 * LANES, load(old1 + 0 * LANES) + s10);
        store(c1 + 1 * LANES, load(old1 + 1 * LANES) + s11);
        real *const c2 = base + c_rows[2];
        const real *const old2 = start ? start : c2;
        store(c2 + 0 * LANES, load(old2 + 0 * LANES) + s20);
        store(c2 + 1 * LANES, load(old2 + 1 * LANES) + s21);
        real *const c3 = base + c_rows[3];
        const real *const old3 = start ? start : c3;
        store(c3 + 0 * LANES, load(old3 + 0 * LANES) + s30);
        store(c3 + 1 * LANES, load(old3 + 1 * LANES) + s31);
        real *const c4 = base + c_rows[4];
        const real *const old4 = start ? start : c4;
        store(c4 + 0 * LANES, load(old4 + 0 * LANES) + s40);
        store(c4 + 1 * LANES, load(old4 + 1 * LANES) + s41);
        real *const c5 = base + c_rows[5];
        const real *const old5 = start ? start : c5;
        store(c5 + 0 * LANES, load(old5 + 0 * LANES) + s50);
        store(c5 + 1 * LANES, load(old5 + 1 * LANES) + s51);
        a_rows += 6, c_rows += 6;
    } while (--tiles);
    f->wait = wait;
}

static void tile_5x2(const product *p, const int64_t *a_rows, const int64_t *c_rows, int64_t tiles, fetcher *f)
{
    const int64_t a_step = p->a_step, b_step = p->b_step;
    int64_t wait = f->wait;
    do {
        const real *const a0 = opaque(p->a + a_rows[0]);
        vec s00 = {0}, s01 = {0};
        const real *const a1 = opaque(p->a + a_rows[1]);
        vec s10 = {0}, s11 = {0};
        const real *const a2 = opaque(p->a + a_rows[2]);
        vec s20 = {0}, s21 = {0};
        const real *const a3 = opaque(p->a + a_rows[3]);
        vec s30 = {0}, s31 = {0};
        const real *const a4 = opaque(p->a + a_rows[4]);
        vec s40 = {0}, s41 = {0};
        vec b0, b1, each;
        for (const loop *run = p->runs; run != p->runs_end; run++) {
            const real *b = p->b + run->b;
            int64_t k = run->a, left = run->count;
            for (; left >= 4; left -= 4) {
                tick(f, &wait, 40);
                b0 = in_register(load(b + 0 * LANES)), b1 = in_register(load(b + 1 * LANES));
                each = splat(a0[k]); s00 = add_product(s00, each, b0); s01 = add_product(s01, each, b1);
                each = splat(a1[k]); s10 = add_product(s10, each, b0); s11 = add_product(s11, each, b1);
                each = splat(a2[k]); s20 = add_product(s20, each, b0); s21 = add_product(s21, each, b1);
                each = splat(a3[k]); s30 = add_product(s30, each, b0); s31 = add_product(s31, each, b1);
                each = splat(a4[k]); s40 = add_product(s40, each, b0); s41 = add_product(s41, each, b1);
                k = opaque_index(k + a_step), b = opaque(b + b_step);
                b0 = in_register(load(b + 0 * LANES)), b1 = in_register(load(b + 1 * LANES));
                each = splat(a0[k]); s00 = add_product(s00, each, b0); s01 = add_product(s01, each, b1);
                each = splat(a1[k]); s10 = add_product(s10, each, b0); s11 = add_product(s11, each, b1);
                each = splat(a2[k]); s20 = add_product(s20, each, b0); s21 = add_product(s21, each, b1);
                each = splat(a3[k]); s30 = add_product(s30, each, b0); s31 = add_product(s31, each, b1);
                each = splat(a4[k]); s40 = add_product(s40, each, b0); s41 = add_product(s41, each, b1);
                k = opaque_index(k + a_step), b = opaque(b + b_step);
                b0 = in_register(load(b + 0 * LANES)), b1 = in_register(load(b + 1 * LANES));
                each = splat(a0[k]); s00 = add_product(s00, each, b0); s01 = add_product(s01, each, b1);
                each = splat(a1[k]); s10 = add_product(s10, each, b0); s11 = add_product(s11, each, b1);
                each = splat(a2[k]); s20 = add_product(s20, each, b0); s21 = add_product(s21, each, b1);
                each = splat(a3[k]); s30 = add_product(s30, each, b0); s31 = add_product(s31, each, b1);
                each = splat(a4[k]); s40 = add_product(s40, each, b0); s41 = add_product(s41, each, b1);
                k = opaque_index(k + a_step), b = opaque(b + b_step);
                b0 = in_register(load(b + 0 * LANES)), b1 = in_register(load(b + 1 * LANES));
                each = splat(a0[k]); s00 = add_product(s00, each, b0); s01 = add_product(s01, each, b1);
                each = splat(a1[k]); s10 = add_product(s10, each, b0); s11 = add_product(s11, each, b1);
                each = splat(a2[k]); s20 = add_product(s20, each, b0); s21 = add_product(s21, each, b1);
                each = splat(a3[k]); s30 = add_product(s30, each, b0); s31 = add_product(s31, each, b1);
                each = splat(a4[k]); s40 = add_product(s40, each, b0); s41 = add_product(s41, each, b1);
                k = opaque_index(k + a_step), b = opaque(b + b_step);
            }
            if (left == 0)
                continue;
            do {
                tick(f, &wait, 10);
                b0 = in_register(load(b + 0 * LANES)), b1 = in_register(load(b + 1 * LANES));
                each = splat(a0[k]); s00 = add_product(s00, each, b0); s01 = add_product(s01, each, b1);
                each = splat(a1[k]); s10 = add_product(s10, each, b0); s11 = add_product(s11, each, b1);
                each = splat(a2[k]); s20 = add_product(s20, each, b0); s21 = add_product(s21, each, b1);
                each = splat(a3[k]); s30 = add_product(s30, each, b0); s31 = add_product(s31, each, b1);
                each = splat(a4[k]); s40 = add_product(s40, each, b0); s41 = add_product(s41, each, b1);
                k = opaque_index(k + a_step), b = opaque(b + b_step);
            } while (--left);
        }
        const real *const start = p->start;
        real *const base = p->c;
        real *const c0 = base + c_rows[0];
        const real *const old0 = start ? start : c0;
        store(c0 + 0 * LANES, load(old0 + 0 * LANES) + s00);
        store(c0 + 1 * LANES, load(old0 + 1 * LANES) + s01);
        real *const c1 = base + c_rows[1];
        const real *const old1 = start ? start : c1;
        store(c1 + 0 * LANES, load(old1 + 0 * LANES) + s10);
        store(c1 + 1 * LANES, load(old1 + 1 * LANES) + s11);
        real *const c2 = base + c_rows[2];
        const real *const old2 = start ? start : c2;
        store(c2 + 0 * LANES, load(old2 + 0 * LANES) + s20);
        store(c2 + 1 * LANES, load(old2 + 1 * LANES) + s21);
        real *const c3 = base + c_rows[3];
        const real *const old3 = start ? start : c3;
        store(c3 + 0 * LANES, load(old3 + 0 * LANES) + s30);
        store(c3 + 1 * LANES, load(old3 + 1 * LANES) + s31);
        real *const c4 = base + c_rows[4];
        const real *const old4 = start ? start : c4;
        store(c4 + 0 * LANES, load(old4 + 0 * LANES) + s40);
        store(c4 + 1 * LANES, load(old4 + 1 * LANES) + s41);
        a_rows += 5, c_rows += 5;
    } while (--tiles);
    f->wait = wait;
}

static void tile_4x2(const product *p, const int64_t *a_rows, const int64_t *c_rows, int64_t tiles, fetcher *f)
{
    const int64_t a_step = p->a_step, b_step = p->b_step;
    int64_t wait = f->wait;
    do {
        const real *const a0 = opaque(p->a + a_rows[0]);
        vec s00 = {0}, s01 = {0};
        const real *const a1 = opaque(p->a + a_rows[1]);
        vec s10 = {0}, s11 = {0};
        const real *const a2 = opaque(p->a + a_rows[2]);
        vec s20 = {0}, s21 = {0};
        const real *const a3 = opaque(p->a + a_rows[3]);
        vec s30 = {0}, s31 = {0};
        vec b0, b1, each;
        for (const loop *run = p->runs; run != p->runs_end; run++) {
            const real *b = p->b + run->b;
            int64_t k = run->a, left = run->count;
            do {
                tick(f, &wait, 8);
                b0 = in_register(load(b + 0 * LANES)), b1 = in_register(load(b + 1 * LANES));
                each = splat(a0[k]); s00 = add_product(s00, each, b0); s01 = add_product(s01, each, b1);
                each = splat(a1[k]); s10 = add_product(s10, each, b0); s11 = add_product(s11, each, b1);
                each = splat(a2[k]); s20 = add_product(s20, each, b0); s21 = add_product(s21, each, b1);
                each = splat(a3[k]); s30 = add_product(s30, each, b0); s31 = add_product(s31, each, b1);
                k = opaque_index(k + a_step), b = opaque(b + b_step);
            } while (--left);
        }
        const real *const start = p->start;
        real *const base = p->c;
        real *const c0 = base + c_rows[0];
        const real *const old0 = start ? start : c0;
        store(c0 + 0 * LANES, load(old0 + 0 * LANES) + s00);
        store(c0 + 1 * LANES, load(old0 + 1 * LANES) + s01);
        real *const c1 = base + c_rows[1];
        const real *const old1 = start ? start : c1;
        store(c1 + 0 * LANES, load(old1 + 0 * LANES) + s10);
        store(c1 + 1 * LANES, load(old1 + 1 * LANES) + s11);
        real *const c2 = base + c_rows[2];
        const real *const old2 = start ? start : c2;
        store(c2 + 0 * LANES, load(old2 + 0 * LANES) + s20);
        store(c2 + 1 * LANES, load(old2 + 1 * LANES) + s21);
        real *const c3 = base + c_rows[3];
        const real *const old3 = start ? start : c3;
        store(c3 + 0 * LANES, load(old3 + 0 * LANES) + s30);
        store(c3 + 1 * LANES, load(old3 + 1 * LANES) + s31);
        a_rows += 4, c_rows += 4;
    } while (--tiles);
    f->wait = wait;
}

static void tile_3x2(const product *p, const int64_t *a_rows, const int64_t *c_rows, int64_t tiles, fetcher *f)
{
    const int64_t a_step = p->a_step, b_step = p->b_step;
    int64_t wait = f->wait;
    do {
        const real *const a0 = opaque(p->a + a_rows[0]);
        vec s00 = {0}, s01 = {0};
        const real *const a1 = opaque(p->a + a_rows[1]);
        vec s10 = {0}, s11 = {0};
        const real *const a2 = opaque(p->a + a_rows[2]);
        vec s20 = {0}, s21 = {0};
        vec b0, b1, each;
        for (const loop *run = p->runs; run != p->runs_end; run++) {
            const real *b = p->b + run->b;
            int64_t k = run->a, left = run->count;
            do {
                tick(f, &wait, 6);
                b0 = in_register(load(b + 0 * LANES)), b1 = in_register(load(b + 1 * LANES));
                each = splat(a0[k]); s00 = add_product(s00, each, b0); s01 = add_product(s01, each, b1);
                each = splat(a1[k]); s10 = add_product(s10, each, b0); s11 = add_product(s11, each, b1);
                each = splat(a2[k]); s20 = add_product(s20, each, b0); s21 = add_product(s21, each, b1);
                k = opaque_index(k + a_step), b = opaque(b + b_step);
            } while (--left);
        }
        const real *const start = p->start;
        real *const base = p->c;
        real *const c0 = base + c_rows[0];
        const real *const old0 = start ? start : c0;
        store(c0 + 0 * LANES, load(old0 + 0 * LANES) + s00);
        store(c0 + 1 * LANES, load(old0 + 1 * LANES) + s01);
        real *const c1 = base + c_rows[1];
        const real *const old1 = start ? start : c1;
        store(c1 + 0 * LANES, load(old1 + 0 * LANES) + s10);
        store(c1 + 1 * LANES, load(old1 + 1 * LANES) + s11);
        real *const c2 = base + c_rows[2];
        const real *const old2 = start ? start : c2;
        store(c2 + 0 * LANES, load(old2 + 0 * LANES) + s20);
        store(c2 + 1 * LANES, load(old2 + 1 * LANES) + s21);
        a_rows += 3, c_rows += 3;
    } while (--tiles);
    f->wait = wait;
}

static void tile_2x2(const product *p, const int64_t *a_rows, const int64_t *c_rows, int64_t tiles, fetcher *f)
{
    const int64_t a_step = p->a_step, b_step = p->b_step;
    int64_t wait = f->wait;
    do {
        const real *const a0 = opaque(p->a + a_rows[0]);
        vec s00 = {0}, s01 = {0};
        const real *const a1 = opaque(p->a + a_rows[1]);
        vec s10 = {0}, s11 = {0};
        vec b0, b1, each;
        for (const loop *run = p->runs; run != p->runs_end; run++) {
            const real *b = p->b + run->b;
            int64_t k = run->a, left = run->count;
            do {
                tick(f, &wait, 4);
                b0 = in_register(load(b + 0 * LANES)), b1 = in_register(load(b + 1 * LANES));
                each = splat(a0[k]); s00 = add_product(s00, each, b0); s01 = add_product(s01, each, b1);
                each = splat(a1[k]); s10 = add_product(s10, each, b0); s11 = add_product(s11, each, b1);
                k = opaque_index(k + a_step), b = opaque(b + b_step);
            } while (--left);
        }
        const real *const start = p->start;
        real *const base = p->c;
        real *const c0 = base + c_rows[0];
        const real *const old0 = start ? start : c0;
        store(c0 + 0 * LANES, load(old0 + 0 * LANES) + s00);
        store(c0 + 1 * LANES, load(old0 + 1 * LANES) + s01);
        real *const c1 = base + c_rows[1];
        const real *const old1 = start ? start : c1;
        store(c1 + 0 * LANES, load(old1 + 0 * LANES) + s10);
        store(c1 + 1 * LANES, load(old1 + 1 * LANES) + s11);
        a_rows += 2, c_rows += 2;
    } while (--tiles);
    f->wait = wait;
}

static void tile_1x2(const product *p, const int64_t *a_rows, const int64_t *c_rows, int64_t tiles, fetcher *f)
{
    const int64_t a_step = p->a_step, b_step = p->b_step;
    int64_t wait = f->wait;
    do {
        const real *const a0 = opaque(p->a + a_rows[0]);
        vec s00 = {0}, s01 = {0};
        vec b0, b1, each;
        for (const loop *run = p->runs; run != p->runs_end; run++) {
            const real *b = p->b + run->b;
            int64_t k = run->a, left = run->count;
            do {
                tick(f, &wait, 2);
                b0 = in_register(load(b + 0 * LANES)), b1 = in_register(load(b + 1 * LANES));
                each = splat(a0[k]); s00 = add_product(s00, each, b0); s01 = add_product(s01, each, b1);
                k = opaque_index(k + a_step), b = opaque(b + b_step);
            } while (--left);
        }
        const real *const start = p->start;
        real *const base = p->c;
        real *const c0 = base + c_rows[0];
        const real *const old0 = start ? start : c0;
        store(c0 + 0 * LANES, load(old0 + 0 * LANES) + s00);
        store(c0 + 1 * LANES, load(old0 + 1 * LANES) + s01);
        a_rows += 1, c_rows += 1;
    } while (--tiles);
    f->wait = wait;
}

static void tile_4x3(const product *p, const int64_t *a_rows, const int64_t *c_rows, int64_t tiles, fetcher *f)
{
    const int64_t a_step = p->a_step, b_step = p->b_step;
    int64_t wait = f->wait;
    do {
        const real *const a0 = opaque(p->a + a_rows[0]);
        vec s00 = {0}, s01 = {0}, s02 = {0};
        const real *const a1 = opaque(p->a + a_rows[1]);
        vec s10 = {0}, s11 = {0}, s12 = {0};
        const real *const a2 = opaque(p->a + a_rows[2]);
        vec s20 = {0}, s21 = {0}, s22 = {0};
        const real *const a3 = opaque(p->a + a_rows[3]);
        vec s30 = {0}, s31 = {0}, s32 = {0};
        vec b0, b1, b2, each;
        for (const loop *run = p->runs; run != p->runs_end; run++) {
            const real *b = p->b + run->b;
            int64_t k = run->a, left = run->count;
            for (; left >= 4; left -= 4) {
                tick(f, &wait, 48);
                b0 = in_register(load(b + 0 * LANES)), b1 = in_register(load(b + 1 * LANES)), b2 = in_register(load(b + 2 * LANES));
                each = splat(a0[k]); s00 = add_product(s00, each, b0); s01 = add_product(s01, each, b1); s02 = add_product(s02, each, b2);
                each = splat(a1[k]); s10 = add_product(s10, each, b0); s11 = add_product(s11, each, b1); s12 = add_product(s12, each, b2);
                each = splat(a2[k]); s20 = add_product(s20, each, b0); s21 = add_product(s21, each, b1); s22 = add_product(s22, each, b2);
                each = splat(a3[k]); s30 = add_product(s30, each, b0); s31 = add_product(s31, each, b1); s32 = add_product(s32, each, b2);
                k = opaque_index(k + a_step), b = opaque(b + b_step);
                b0 = in_register(load(b + 0 * LANES)), b1 = in_register(load(b + 1 * LANES)), b2 = in_register(load(b + 2 * LANES));
                each = splat(a0[k]); s00 = add_product(s00, each, b0); s01 = add_product(s01, each, b1); s02 = add_product(s02, each, b2);
                each = splat(a1[k]); s10 = add_product(s10, each, b0); s11 = add_product(s11, each, b1); s12 = add_product(s12, each, b2);
                each = splat(a2[k]); s20 = add_product(s20, each, b0); s21 = add_product(s21, each, b1); s22 = add_product(s22, each, b2);
                each = splat(a3[k]); s30 = add_product(s30, each, b0); s31 = add_product(s31, each, b1); s32 = add_product(s32, each, b2);
                k = opaque_index(k + a_step), b = opaque(b + b_step);
                b0 = in_register(load(b + 0 * LANES)), b1 = in_register(load(b + 1 * LANES)), b2 = in_register(load(b + 2 * LANES));
                each = splat(a0[k]); s00 = add_product(s00, each, b0); s01 = add_product(s01, each, b1); s02 = add_product(s02, each, b2);
                each = splat(a1[k]); s10 = add_product(s10, each, b0); s11 = add_product(s11, each, b1); s12 = add_product(s12, each, b2);
                each = splat(a2[k]); s20 = add_product(s20, each, b0); s21 = add_product(s21, each, b1); s22 = add_product(s22, each, b2);
                each = splat(a3[k]); s30 = add_product(s30, each, b0); s31 = add_product(s31, each, b1); s32 = add_product(s32, each, b2);
                k = opaque_index(k + a_step), b = opaque(b + b_step);
                b0 = in_register(load(b + 0 * LANES)), b1 = in_register(load(b + 1 * LANES)), b2 = in_register(load(b + 2 * LANES));
                each = splat(a0[k]); s00 = add_product(s00, each, b0); s01 = add_product(s01, each, b1); s02 = add_product(s02, each, b2);
                each = splat(a1[k]); s10 = add_product(s10, each, b0); s11 = add_product(s11, each, b1); s12 = add_product(s12, each, b2);
                each = splat(a2[k]); s20 = add_product(s20, each, b0); s21 = add_product(s21, each, b1); s22 = add_product(s22, each, b2);
                each = splat(a3[k]); s30 = add_product(s30, each, b0); s31 = add_product(s31, each, b1); s32 = add_product(s32, each, b2);
                k = opaque_index(k + a_step), b = opaque(b + b_step);
            }
            if (left == 0)
                continue;
            do {
                tick(f, &wait, 12);
                b0 = in_register(load(b + 0 * LANES)), b1 = in_register(load(b + 1 * LANES)), b2 = in_register(load(b + 2 * LANES));
                each = splat(a0[k]); s00 = add_product(s00, each, b0); s01 = add_product(s01, each, b1); s02 = add_product(s02, each, b2);
                each = splat(a1[k]); s10 = add_product(s10, each, b0); s11 = add_product(s11, each, b1); s12 = add_product(s12, each, b2);
                each = splat(a2[k]); s20 = add_product(s20, each, b0); s21 = add_product(s21, each, b1); s22 = add_product(s22, each, b2);
                each = splat(a3[k]); s30 = add_product(s30, each, b0); s31 = add_product(s31, each, b1); s32 = add_product(s32, each, b2);
                k = opaque_index(k + a_step), b = opaque(b + b_step);
            } while (--left);
        }
        const real *const start = p->start;
        real *const base = p->c;
        real *const c0 = base + c_rows[0];
        const real *const old0 = start ? start : c0;
        store(c0 + 0 * LANES, load(old0 + 0 * LANES) + s00);
        store(c0 + 1 * LANES, load(old0 + 1 * LANES) + s01);
        store(c0 + 2 * LANES, load(old0 + 2 * LANES) + s02);
        real *const c1 = base + c_rows[1];
        const real *const old1 = start ? start : c1;
        store(c1 + 0 * LANES, load(old1 + 0 * LANES) + s10);
        store(c1 + 1 * LANES, load(old1 + 1 * LANES) + s11);
        store(c1 + 2 * LANES, load(old1 + 2 * LANES) + s12);
        real *const c2 = base + c_rows[2];
        const real *const old2 = start ? start : c2;
        store(c2 + 0 * LANES, load(old2 + 0 * LANES) + s20);
        store(c2 + 1 * LANES, load(old2 + 1 * LANES) + s21);
        store(c2 + 2 * LANES, load(old2 + 2 * LANES) + s22);
        real *const c3 = base + c_rows[3];
        const real *const old3 = start ? start : c3;
        store(c3 + 0 * LANES, load(old3 + 0 * LANES) + s30);
        store(c3 + 1 * LANES, load(old3 + 1 * LANES) + s31);
        store(c3 + 2 * LANES, load(old3 + 2 * LANES) + s32);
        a_rows += 4, c_rows += 4;
    } while (--tiles);
    f->wait = wait;
}

static void tile_3x3(const product *p, const int64_t *a_rows, const int64_t *c_rows, int64_t tiles, fetcher *f)
{
    const int64_t a_step = p->a_step, b_step = p->b_step;
    int64_t wait = f->wait;
    do {
        const real *const a0 = opaque(p->a + a_rows[0]);
        vec s00 = {0}, s01 = {0}, s02 = {0};
        const real *const a1 = opaque(p->a + a_rows[1]);
        vec s10 = {0}, s11 = {0}, s12 = {0};
        const real *const a2 = opaque(p->a + a_rows[2]);
        vec s20 = {0}, s21 = {0}, s22 = {0};
        vec b0, b1, b2, each;
        for (const loop *run = p->runs; run != p->runs_end; run++) {
            const real *b = p->b + run->b;
            int64_t k = run->a, left = run->count;
            for (; left >= 4; left -= 4) {
                tick(f, &wait, 36);
                b0 = in_register(load(b + 0 * LANES)), b1 = in_register(load(b + 1 * LANES)), b2 = in_register(load(b + 2 * LANES));
                each = splat(a0[k]); s00 = add_product(s00, each, b0); s01 = add_product(s01, each, b1); s02 = add_product(s02, each, b2);
                each = splat(a1[k]); s10 = add_product(s10, each, b0); s11 = add_product(s11, each, b1); s12 = add_product(s12, each, b2);
                each = splat(a2[k]); s20 = add_product(s20, each, b0); s21 = add_product(s21, each, b1); s22 = add_product(s22, each, b2);
                k = opaque_index(k + a_step), b = opaque(b + b_step);
                b0 = in_register(load(b + 0 * LANES)), b1 = in_register(load(b + 1 * LANES)), b2 = in_register(load(b + 2 * LANES));
                each = splat(a0[k]); s00 = add_product(s00, each, b0); s01 = add_product(s01, each, b1); s02 = add_product(s02, each, b2);
                each = splat(a1[k]); s10 = add_product(s10, each, b0); s11 = add_product(s11, each, b1); s12 = add_product(s12, each, b2);
                each = splat(a2[k]); s20 = add_product(s20, each, b0); s21 = add_product(s21, each, b1); s22 = add_product(s22, each, b2);
                k = opaque_index(k + a_step), b = opaque(b + b_step);
                b0 = in_register(load(b + 0 * LANES)), b1 = in_register(load(b + 1 * LANES)), b2 = in_register(load(b + 2 * LANES));
                each = splat(a0[k]); s00 = add_product(s00, each, b0); s01 = add_product(s01, each, b1); s02 = add_product(s02, each, b2);
                each = splat(a1[k]); s10 = add_product(s10, each, b0); s11 = add_product(s11, each, b1); s12 = add_product(s12, each, b2);
                each = splat(a2[k]); s20 = add_product(s20, each, b0); s21 = add_product(s21, each, b1); s22 = add_product(s22, each, b2);
                k = opaque_index(k + a_step), b = opaque(b + b_step);
                b0 = in_register(load(b + 0 * LANES)), b1 = in_register(load(b + 1 * LANES)), b2 = in_register(load(b + 2 * LANES));
                each = splat(a0[k]); s00 = add_product(s00, each, b0); s01 = add_product(s01, each, b1); s02 = add_product(s02, each, b2);
                each = splat(a1[k]); s10 = add_product(s10, each, b0); s11 = add_product(s11, each, b1); s12 = add_product(s12, each, b2);
                each = splat(a2[k]); s20 = add_product(s20, each, b0); s21 = add_product(s21, each, b1); s22 = add_product(s22, each, b2);
                k = opaque_index(k + a_step), b = opaque(b + b_step);
            }
            if (left == 0)
                continue;
            do {
                tick(f, &wait, 9);
                b0 = in_register(load(b + 0 * LANES)), b1 = in_register(load(b + 1 * LANES)), b2 = in_register(load(b + 2 * LANES));
                each = splat(a0[k]); s00 = add_product(s00, each, b0); s01 = add_product(s01, each, b1); s02 = add_product(s02, each, b2);
                each = splat(a1[k]); s10 = add_product(s10, each, b0); s11 = add_product(s11, each, b1); s12 = add_product(s12, each, b2);
                each = splat(a2[k]); s20 = add_product(s20, each, b0); s21 = add_product(s21, each, b1); s22 = add_product(s22, each, b2);
                k = opaque_index(k + a_step), b = opaque(b + b_step);
            } while (--left);
        }
        const real *const start = p->start;
        real *const base = p->c;
        real *const c0 = base + c_rows[0];
        const real *const old0 = start ? start : c0;
        store(c0 + 0 * LANES, load(old0 + 0 * LANES) + s00);
        store(c0 + 1 * LANES, load(old0 + 1 * LANES) + s01);
        store(c0 + 2 * LANES, load(old0 + 2 * LANES) + s02);
        real *const c1 = base + c_rows[1];
        const real *const old1 = start ? start : c1;
        store(c1 + 0 * LANES, load(old1 + 0 * LANES) + s10);
        store(c1 + 1 * LANES, load(old1 + 1 * LANES) + s11);
        store(c1 + 2 * LANES, load(old1 + 2 * LANES) + s12);
        real *const c2 = base + c_rows[2];
        const real *const old2 = start ? start : c2;
        store(c2 + 0 * LANES, load(old2 + 0 * LANES) + s20);
        store(c2 + 1 * LANES, load(old2 + 1 * LANES) + s21);
        store(c2 + 2 * LANES, load(old2 + 2 * LANES) + s22);
        a_rows += 3, c_rows += 3;
    } while (--tiles);
    f->wait = wait;
}

static void tile_2x3(const product *p, const int64_t *a_rows, const int64_t *c_rows, int64_t tiles, fetcher *f)
{
    const int64_t a_step = p->a_step, b_step = p->b_step;
    int64_t wait = f->wait;
    do {
        const real *const a0 = opaque(p->a + a_rows[0]);
        vec s00 = {0}, s01 = {0}, s02 = {0};
        const real *const a1 = opaque(p->a + a_rows[1]);
        vec s10 = {0}, s11 = {0}, s12 = {0};
        vec b0, b1, b2, each;
        for (const loop *run = p->runs; run != p->runs_end; run++) {
            const real *b = p->b + run->b;
            int64_t k = run->a, left = run->count;
            do {
                tick(f, &wait, 6);
                b0 = in_register(load(b + 0 * LANES)), b1 = in_register(load(b + 1 * LANES)), b2 = in_register(load(b + 2 * LANES));
                each = splat(a0[k]); s00 = add_product(s00, each, b0); s01 = add_product(s01, each, b1); s02 = add_product(s02, each, b2);
                each = splat(a1[k]); s10 = add_product(s10, each, b0); s11 = add_product(s11, each, b1); s12 = add_product(s12, each, b2);
                k = opaque_index(k + a_step), b = opaque(b + b_step);
            } while (--left);
        }
        const real *const start = p->start;
        real *const base = p->c;
        real *const c0 = base + c_rows[0];
        const real *const old0 = start ? start : c0;
        store(c0 + 0 * LANES, load(old0 + 0 * LANES) + s00);
        store(c0 + 1 * LANES, load(old0 + 1 * LANES) + s01);
        store(c0 + 2 * LANES, load(old0 + 2 * LANES) + s02);
        real *const c1 = base + c_rows[1];
        const real *const old1 = start ? start : c1;
        store(c1 + 0 * LANES, load(old1 + 0 * LANES) + s10);
        store(c1 + 1 * LANES, load(old1 + 1 * LANES) + s11);
        store(c1 + 2 * LANES, load(old1 + 2 * LANES) + s12);
        a_rows += 2, c_rows += 2;
    } while (--tiles);
    f->wait = wait;
}

static void tile_1x3(const product *p, const int64_t *a_rows, const int64_t *c_rows, int64_t tiles, fetcher *f)
{
    const int64_t a_step = p->a_step, b_step = p->b_step;
    int64_t wait = f->wait;
    do {
        const real *const a0 = opaque(p->a + a_rows[0]);
        vec s00 = {0}, s01 = {0}, s02 = {0};
        vec b0, b1, b2, each;
        for (const loop *run = p->runs; run != p->runs_end; run++) {
            const real *b = p->b + run->b;
            int64_t k = run->a, left = run->count;
            do {
                tick(f, &wait, 3);
                b0 = in_register(load(b + 0 * LANES)), b1 = in_register(load(b + 1 * LANES)), b2 = in_register(load(b + 2 * LANES));
                each = splat(a0[k]); s00 = add_product(s00, each, b0); s01 = add_product(s01, each, b1); s02 = add_product(s02, each, b2);
                k = opaque_index(k + a_step), b = opaque(b + b_step);
            } while (--left);
        }
        const real *const start = p->start;
        real *const base = p->c;
        real *const c0 = base + c_rows[0];
        const real *const old0 = start ? start : c0;
        store(c0 + 0 * LANES, load(old0 + 0 * LANES) + s00);
        store(c0 + 1 * LANES, load(old0 + 1 * LANES) + s01);
        store(c0 + 2 * LANES, load(old0 + 2 * LANES) + s02);
        a_rows += 1, c_rows += 1;
    } while (--tiles);
    f->wait = wait;
}

static void tile_3x4(const product *p, const int64_t *a_rows, const int64_t *c_rows, int64_t tiles, fetcher *f)
{
    const int64_t a_step = p->a_step, b_step = p->b_step;
    int64_t wait = f->wait;
    do {
        const real *const a0 = opaque(p->a + a_rows[0]);
        vec s00 = {0}, s01 = {0}, s02 = {0}, s03 = {0};
        const real *const a1 = opaque(p->a + a_rows[1]);
        vec s10 = {0}, s11 = {0}, s12 = {0}, s13 = {0};
        const real *const a2 = opaque(p->a + a_rows[2]);
        vec s20 = {0}, s21 = {0}, s22 = {0}, s23 = {0};
        vec b0, b1, b2, b3, each0, each1, each2;
        for (const loop *run = p->runs; run != p->runs_end; run++) {
            const real *b = p->b + run->b;
            int64_t k = run->a, left = run->count;
            for (; left >= 4; left -= 4) {
                tick(f, &wait, 48);
                each0 = splat(a0[k]), each1 = splat(a1[k]), each2 = splat(a2[k]);
                b0 = in_register(load(b + 0 * LANES)); s00 = add_product(s00, each0, b0); s10 = add_product(s10, each1, b0); s20 = add_product(s20, each2, b0);
                b1 = in_register(load(b + 1 * LANES)); s01 = add_product(s01, each0, b1); s11 = add_product(s11, each1, b1); s21 = add_product(s21, each2, b1);
                b2 = in_register(load(b + 2 * LANES)); s02 = add_product(s02, each0, b2); s12 = add_product(s12, each1, b2); s22 = add_product(s22, each2, b2);
                b3 = in_register(load(b + 3 * LANES)); s03 = add_product(s03, each0, b3); s13 = add_product(s13, each1, b3); s23 = add_product(s23, each2, b3);
                k = opaque_index(k + a_step), b = opaque(b + b_step);
                each0 = splat(a0[k]), each1 = splat(a1[k]), each2 = splat(a2[k]);
                b0 = in_register(load(b + 0 * LANES)); s00 = add_product(s00, each0, b0); s10 = add_product(s10, each1, b0); s20 = add_product(s20, each2, b0);
                b1 = in_register(load(b + 1 * LANES)); s01 = add_product(s01, each0, b1); s11 = add_product(s11, each1, b1); s21 = add_product(s21, each2, b1);
                b2 = in_register(load(b + 2 * LANES)); s02 = add_product(s02, each0, b2); s12 = add_product(s12, each1, b2); s22 = add_product(s22, each2, b2);
                b3 = in_register(load(b + 3 * LANES)); s03 = add_product(s03, each0, b3); s13 = add_product(s13, each1, b3); s23 = add_product(s23, each2, b3);
                k = opaque_index(k + a_step), b = opaque(b + b_step);
                each0 = splat(a0[k]), each1 = splat(a1[k]), each2 = splat(a2[k]);
                b0 = in_register(load(b + 0 * LANES)); s00 = add_product(s00, each0, b0); s10 = add_product(s10, each1, b0); s20 = add_product(s20, each2, b0);
                b1 = in_register(load(b + 1 * LANES)); s01 = add_product(s01, each0, b1); s11 = add_product(s11, each1, b1); s21 = add_product(s21, each2, b1);
                b2 = in_register(load(b + 2 * LANES)); s02 = add_product(s02, each0, b2); s12 = add_product(s12, each1, b2); s22 = add_product(s22, each2, b2);
                b3 = in_register(load(b + 3 * LANES)); s03 = add_product(s03, each0, b3); s13 = add_product(s13, each1, b3); s23 = add_product(s23, each2, b3);
                k = opaque_index(k + a_step), b = opaque(b + b_step);
                each0 = splat(a0[k]), each1 = splat(a1[k]), each2 = splat(a2[k]);
                b0 = in_register(load(b + 0 * LANES)); s00 = add_product(s00, each0, b0); s10 = add_product(s10, each1, b0); s20 = add_product(s20, each2, b0);
                b1 = in_register(load(b + 1 * LANES)); s01 = add_product(s01, each0, b1); s11 = add_product(s11, each1, b1); s21 = add_product(s21, each2, b1);
                b2 = in_register(load(b + 2 * LANES)); s02 = add_product(s02, each0, b2); s12 = add_product(s12, each1, b2); s22 = add_product(s22, each2, b2);
                b3 = in_register(load(b + 3 * LANES)); s03 = add_product(s03, each0, b3); s13 = add_product(s13, each1, b3); s23 = add_product(s23, each2, b3);
                k = opaque_index(k + a_step), b = opaque(b + b_step);
            }
            if (left == 0)
                continue;
            do {
                tick(f, &wait, 12);
                each0 = splat(a0[k]), each1 = splat(a1[k]), each2 = splat(a2[k]);
                b0 = in_register(load(b + 0 * LANES)); s00 = add_product(s00, each0, b0); s10 = add_product(s10, each1, b0); s20 = add_product(s20, each2, b0);
                b1 = in_register(load(b + 1 * LANES)); s01 = add_product(s01, each0, b1); s11 = add_product(s11, each1, b1); s21 = add_product(s21, each2, b1);
                b2 = in_register(load(b + 2 * LANES)); s02 = add_product(s02, each0, b2); s12 = add_product(s12, each1, b2); s22 = add_product(s22, each2, b2);
                b3 = in_register(load(b + 3 * LANES)); s03 = add_product(s03, each0, b3); s13 = add_product(s13, each1, b3); s23 = add_product(s23, each2, b3);
                k = opaque_index(k + a_step), b = opaque(b + b_step);
            } while (--left);
        }
        const real *const start = p->start;
        real *const base = p->c;
        real *const c0 = base + c_rows[0];
        const real *const old0 = start ? start : c0;
        store(c0 + 0 * LANES, load(old0 + 0 * LANES) + s00);
        store(c0 + 1 * LANES, load(old0 + 1 * LANES) + s01);
        store(c0 + 2 * LANES, load(old0 + 2 * LANES) + s02);
        store(c0 + 3 * LANES, load(old0 + 3 * LANES) + s03);
        real *const c1 = base + c_rows[1];
        const real *const old1 = start ? start : c1;
        store(c1 + 0 * LANES, load(old1 + 0 * LANES) + s10);
        store(c1 + 1 * LANES, load(old1 + 1 * LANES) + s11);
        store(c1 + 2 * LANES, load(old1 + 2 * LANES) + s12);
        store(c1 + 3 * LANES, load(old1 + 3 * LANES) + s13);
        real *const c2 = base + c_rows[2];
        const real *const old2 = start ? start : c2;
        store(c2 + 0 * LANES, load(old2 + 0 * LANES) + s20);
        store(c2 + 1 * LANES, load(old2 + 1 * LANES) + s21);
        store(c2 + 2 * LANES, load(old2 + 2 * LANES) + s22);
        store(c2 + 3 * LANES, load(old2 + 3 * LANES) + s23);
        a_rows += 3, c_rows += 3;
    } while (--tiles);
    f->wait = wait;
}

static void tile_2x4(const product *p, const int64_t *a_rows, const int64_t *c_rows, int64_t tiles, fetcher *f)
{
    const int64_t a_step = p->a_step, b_step = p->b_step;
    int64_t wait = f->wait;
    do {
        const real *const a0 = opaque(p->a + a_rows[0]);
        vec s00 = {0}, s01 = {0}, s02 = {0}, s03 = {0};
        const real *const a1 = opaque(p->a + a_rows[1]);
        vec s10 = {0}, s11 = {0}, s12 = {0}, s13 = {0};
        vec b0, b1, b2, b3, each0, each1;
        for (const loop *run = p->runs; run != p->runs_end; run++) {
            const real *b = p->b + run->b;
            int64_t k = run->a, left = run->count;
            do {
                tick(f, &wait, 8);
                each0 = splat(a0[k]), each1 = splat(a1[k]);
                b0 = in_register(load(b + 0 * LANES)); s00 = add_product(s00, each0, b0); s10 = add_product(s10, each1, b0);
                b1 = in_register(load(b + 1 * LANES)); s01 = add_product(s01, each0, b1); s11 = add_product(s11, each1, b1);
                b2 = in_register(load(b + 2 * LANES)); s02 = add_product(s02, each0, b2); s12 = add_product(s12, each1, b2);
                b3 = in_register(load(b + 3 * LANES)); s03 = add_product(s03, each0, b3); s13 = add_product(s13, each1, b3);
                k = opaque_index(k + a_step), b = opaque(b + b_step);
            } while (--left);
        }
        const real *const start = p->start;
        real *const base = p->c;
        real *const c0 = base + c_rows[0];
        const real *const old0 = start ? start : c0;
        store(c0 + 0 * LANES, load(old0 + 0 * LANES) + s00);
        store(c0 + 1 * LANES, load(old0 + 1 * LANES) + s01);
        store(c0 + 2 * LANES, load(old0 + 2 * LANES) + s02);
        store(c0 + 3 * LANES, load(old0 + 3 * LANES) + s03);
        real *const c1 = base + c_rows[1];
        const real *const old1 = start ? start : c1;
        store(c1 + 0 * LANES, load(old1 + 0 * LANES) + s10);
        store(c1 + 1 * LANES, load(old1 + 1 * LANES) + s11);
        store(c1 + 2 * LANES, load(old1 + 2 * LANES) + s12);
        store(c1 + 3 * LANES, load(old1 + 3 * LANES) + s13);
        a_rows += 2, c_rows += 2;
    } while (--tiles);
    f->wait = wait;
}

static void tile_1x4(const product *p, const int64_t *a_rows, const int64_t *c_rows, int64_t tiles, fetcher *f)
{
    const int64_t a_step = p->a_step, b_step = p->b_step;
    int64_t wait = f->wait;
    do {
        const real *const a0 = opaque(p->a + a_rows[0]);
        vec s00 = {0}, s01 = {0}, s02 = {0}, s03 = {0};
        vec b0, b1, b2, b3, each0;
        for (const loop *run = p->runs; run != p->runs_end; run++) {
            const real *b = p->b + run->b;
            int64_t k = run->a, left = run->count;
            do {
                tick(f, &wait, 4);
                each0 = splat(a0[k]);
                b0 = in_register(load(b + 0 * LANES)); s00 = add_product(s00, each0, b0);
                b1 = in_register(load(b + 1 * LANES)); s01 = add_product(s01, each0, b1);
                b2 = in_register(load(b + 2 * LANES)); s02 = add_product(s02, each0, b2);
                b3 = in_register(load(b + 3 * LANES)); s03 = add_product(s03, each0, b3);
                k = opaque_index(k + a_step), b = opaque(b + b_step);
            } while (--left);
        }
        const real *const start = p->start;
        real *const base = p->c;
        real *const c0 = base + c_rows[0];
        const real *const old0 = start ? start : c0;
        store(c0 + 0 * LANES, load(old0 + 0 * LANES) + s00);
        store(c0 + 1 * LANES, load(old0 + 1 * LANES) + s01);
        store(c0 + 2 * LANES, load(old0 + 2 * LANES) + s02);
        store(c0 + 3 * LANES, load(old0 + 3 * LANES) + s03);
        a_rows += 1, c_rows += 1;
    } while (--tiles);
    f->wait = wait;
}

/* By width in vectors and by the rows that are left: the next tile. */
static const struct tile_shape {
    tile_kernel *kernel;
    int rows;
} tile_shapes[2 * PANEL_VECTORS + 1][MANY_ROWS + 1] = {
    [1] = {
        [1] = {tile_1x1, 1},
        [2] = {tile_2x1, 2},
        [3] = {tile_3x1, 3},
        [4] = {tile_4x1, 4},
        [5] = {tile_4x1, 4},
        [6] = {tile_4x1, 4},
        [7] = {tile_4x1, 4},
        [8] = {tile_8x1, 8},
        [9] = {tile_4x1, 4},
        [10] = {tile_4x1, 4},
        [11] = {tile_4x1, 4},
        [12] = {tile_4x1, 4},
        [13] = {tile_4x1, 4},
        [14] = {tile_4x1, 4},
        [15] = {tile_8x1, 8},
        [16] = {tile_8x1, 8},
        [17] = {tile_8x1, 8},
        [18] = {tile_8x1, 8},
        [19] = {tile_8x1, 8},
        [20] = {tile_8x1, 8},
        [21] = {tile_8x1, 8},
    },
    [2] = {
        [1] = {tile_1x2, 1},
        [2] = {tile_2x2, 2},
        [3] = {tile_3x2, 3},
        [4] = {tile_4x2, 4},
        [5] = {tile_5x2, 5},
        [6] = {tile_6x2, 6},
        [7] = {tile_4x2, 4},
        [8] = {tile_4x2, 4},
        [9] = {tile_5x2, 5},
        [10] = {tile_5x2, 5},
        [11] = {tile_6x2, 6},
        [12] = {tile_6x2, 6},
        [13] = {tile_5x2, 5},
        [14] = {tile_5x2, 5},
        [15] = {tile_5x2, 5},
        [16] = {tile_6x2, 6},
        [17] = {tile_6x2, 6},
        [18] = {tile_6x2, 6},
        [19] = {tile_5x2, 5},
        [20] = {tile_5x2, 5},
        [21] = {tile_6x2, 6},
    },
    [3] = {
        [1] = {tile_1x3, 1},
        [2] = {tile_2x3, 2},
        [3] = {tile_3x3, 3},
        [4] = {tile_4x3, 4},
        [5] = {tile_3x3, 3},
        [6] = {tile_3x3, 3},
        [7] = {tile_4x3, 4},
        [8] = {tile_4x3, 4},
        [9] = {tile_3x3, 3},
        [10] = {tile_4x3, 4},
        [11] = {tile_4x3, 4},
        [12] = {tile_4x3, 4},
        [13] = {tile_4x3, 4},
        [14] = {tile_4x3, 4},
        [15] = {tile_4x3, 4},
        [16] = {tile_4x3, 4},
        [17] = {tile_4x3, 4},
        [18] = {tile_4x3, 4},
        [19] = {tile_4x3, 4},
        [20] = {tile_4x3, 4},
        [21] = {tile_4x3, 4},
    },
    [4] = {
        [1] = {tile_1x4, 1},
        [2] = {tile_2x4, 2},
        [3] = {tile_3x4, 3},
        [4] = {tile_2x4, 2},
        [5] = {tile_3x4, 3},
        [6] = {tile_3x4, 3},
        [7] = {tile_3x4, 3},
        [8] = {tile_3x4, 3},
        [9] = {tile_3x4, 3},
        [10] = {tile_3x4, 3},
        [11] = {tile_3x4, 3},
        [12] = {tile_3x4, 3},
        [13] = {tile_3x4, 3},
        [14] = {tile_3x4, 3},
        [15] = {tile_3x4, 3},
        [16] = {tile_3x4, 3},
        [17] = {tile_3x4, 3},
        [18] = {tile_3x4, 3},
        [19] = {tile_3x4, 3},
        [20] = {tile_3x4, 3},
        [21] = {tile_3x4, 3},
    },
};
