/* The micro-kernel, in each of its shapes. For row r and column j of a tile it computes
 *
 *     c[c_rows[r] + j] = (start ? start[j] : c[c_rows[r] + j])
 *         + sum over runs, and k < run.count, of
 *               a[a_rows[r] + run.a + k*a_step] * b[run.b + k*b_step + j].
 *
 * The sum starts from zero and takes its terms in order, so its bits do not depend on the shape. */

enum { PANEL_VECTORS = 2, PANEL = PANEL_VECTORS * LANES, FEW_ROWS = 3, MANY_ROWS = 9 };

static const real zeros[2 * PANEL];

typedef struct product {
    const real *a, *b, *start;
    real *c;
    int64_t a_step, b_step;
    const loop *runs, *runs_end; /* none is empty, and b_step is not 0 if one has several terms */
} product;

typedef void tile_kernel(const product *p, const int64_t *a_rows, const int64_t *c_rows, fetcher *f);

static void tile_8x1(const product *p, const int64_t *a_rows, const int64_t *c_rows, fetcher *f)
{
    const int64_t a_step = p->a_step, b_step = p->b_step;
    int64_t wait = f->wait;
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
    for (const loop *run = p->runs; run != p->runs_end; run++) {
        const real *b = p->b + run->b, *const end = opaque(b + run->count * b_step);
        int64_t k = run->a;
        do {
            tick(f, &wait, 8);
            const vec b0 = in_register(load(b + 0 * LANES));
 s00 += a0[k] * b0;
 s10 += a1[k] * b0;
 s20 += a2[k] * b0;
 s30 += a3[k] * b0;
 s40 += a4[k] * b0;
 s50 += a5[k] * b0;
 s60 += a6[k] * b0;
 s70 += a7[k] * b0;
            k = opaque_index(k + a_step);
        } while ((b = opaque(b + b_step)) != end);
    }
    f->wait = wait;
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
}

static void tile_4x1(const product *p, const int64_t *a_rows, const int64_t *c_rows, fetcher *f)
{
    const int64_t a_step = p->a_step, b_step = p->b_step;
    int64_t wait = f->wait;
    const real *const a0 = opaque(p->a + a_rows[0]);
    vec s00 = {0};
    const real *const a1 = opaque(p->a + a_rows[1]);
    vec s10 = {0};
    const real *const a2 = opaque(p->a + a_rows[2]);
    vec s20 = {0};
    const real *const a3 = opaque(p->a + a_rows[3]);
    vec s30 = {0};
    for (const loop *run = p->runs; run != p->runs_end; run++) {
        const real *b = p->b + run->b, *const end = opaque(b + run->count * b_step);
        int64_t k = run->a;
        do {
            tick(f, &wait, 4);
            const vec b0 = in_register(load(b + 0 * LANES));
 s00 += a0[k] * b0;
 s10 += a1[k] * b0;
 s20 += a2[k] * b0;
 s30 += a3[k] * b0;
            k = opaque_index(k + a_step);
        } while ((b = opaque(b + b_step)) != end);
    }
    f->wait = wait;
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
}

static void tile_3x1(const product *p, const int64_t *a_rows, const int64_t *c_rows, fetcher *f)
{
    const int64_t a_step = p->a_step, b_step = p->b_step;
    int64_t wait = f->wait;
    const real *const a0 = opaque(p->a + a_rows[0]);
    vec s00 = {0};
    const real *const a1 = opaque(p->a + a_rows[1]);
    vec s10 = {0};
    const real *const a2 = opaque(p->a + a_rows[2]);
    vec s20 = {0};
    for (const loop *run = p->runs; run != p->runs_end; run++) {
        const real *b = p->b + run->b, *const end = opaque(b + run->count * b_step);
        int64_t k = run->a;
        do {
            tick(f, &wait, 3);
            const vec b0 = in_register(load(b + 0 * LANES));
 s00 += a0[k] * b0;
 s10 += a1[k] * b0;
 s20 += a2[k] * b0;
            k = opaque_index(k + a_step);
        } while ((b = opaque(b + b_step)) != end);
    }
    f->wait = wait;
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
}

static void tile_2x1(const product *p, const int64_t *a_rows, const int64_t *c_rows, fetcher *f)
{
    const int64_t a_step = p->a_step, b_step = p->b_step;
    int64_t wait = f->wait;
    const real *const a0 = opaque(p->a + a_rows[0]);
    vec s00 = {0};
    const real *const a1 = opaque(p->a + a_rows[1]);
    vec s10 = {0};
    for (const loop *run = p->runs; run != p->runs_end; run++) {
        const real *b = p->b + run->b, *const end = opaque(b + run->count * b_step);
        int64_t k = run->a;
        do {
            tick(f, &wait, 2);
            const vec b0 = in_register(load(b + 0 * LANES));
 s00 += a0[k] * b0;
 s10 += a1[k] * b0;
            k = opaque_index(k + a_step);
        } while ((b = opaque(b + b_step)) != end);
    }
    f->wait = wait;
    const real *const start = p->start;
    real *const base = p->c;
    real *const c0 = base + c_rows[0];
    const real *const old0 = start ? start : c0;
    store(c0 + 0 * LANES, load(old0 + 0 * LANES) + s00);
    real *const c1 = base + c_rows[1];
    const real *const old1 = start ? start : c1;
    store(c1 + 0 * LANES, load(old1 + 0 * LANES) + s10);
}

static void tile_1x1(const product *p, const int64_t *a_rows, const int64_t *c_rows, fetcher *f)
{
    const int64_t a_step = p->a_step, b_step = p->b_step;
    int64_t wait = f->wait;
    const real *const a0 = opaque(p->a + a_rows[0]);
    vec s00 = {0};
    for (const loop *run = p->runs; run != p->runs_end; run++) {
        const real *b = p->b + run->b, *const end = opaque(b + run->count * b_step);
        int64_t k = run->a;
        do {
            tick(f, &wait, 1);
            const vec b0 = in_register(load(b + 0 * LANES));
 s00 += a0[k] * b0;
            k = opaque_index(k + a_step);
        } while ((b = opaque(b + b_step)) != end);
    }
    f->wait = wait;
    const real *const start = p->start;
    real *const base = p->c;
    real *const c0 = base + c_rows[0];
    const real *const old0 = start ? start : c0;
    store(c0 + 0 * LANES, load(old0 + 0 * LANES) + s00);
}

static void tile_6x2(const product *p, const int64_t *a_rows, const int64_t *c_rows, fetcher *f)
{
    const int64_t a_step = p->a_step, b_step = p->b_step;
    int64_t wait = f->wait;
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
    for (const loop *run = p->runs; run != p->runs_end; run++) {
        const real *b = p->b + run->b, *const end = opaque(b + run->count * b_step);
        int64_t k = run->a;
        do {
            tick(f, &wait, 12);
            const vec b0 = in_register(load(b + 0 * LANES));
            const vec b1 = in_register(load(b + 1 * LANES));
 s00 += a0[k] * b0; s01 += a0[k] * b1;
 s10 += a1[k] * b0; s11 += a1[k] * b1;
 s20 += a2[k] * b0; s21 += a2[k] * b1;
 s30 += a3[k] * b0; s31 += a3[k] * b1;
 s40 += a4[k] * b0; s41 += a4[k] * b1;
 s50 += a5[k] * b0; s51 += a5[k] * b1;
            k = opaque_index(k + a_step);
        } while ((b = opaque(b + b_step)) != end);
    }
    f->wait = wait;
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
}

static void tile_5x2(const product *p, const int64_t *a_rows, const int64_t *c_rows, fetcher *f)
{
    const int64_t a_step = p->a_step, b_step = p->b_step;
    int64_t wait = f->wait;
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
    for (const loop *run = p->runs; run != p->runs_end; run++) {
        const real *b = p->b + run->b, *const end = opaque(b + run->count * b_step);
        int64_t k = run->a;
        do {
            tick(f, &wait, 10);
            const vec b0 = in_register(load(b + 0 * LANES));
            const vec b1 = in_register(load(b + 1 * LANES));
 s00 += a0[k] * b0; s01 += a0[k] * b1;
 s10 += a1[k] * b0; s11 += a1[k] * b1;
 s20 += a2[k] * b0; s21 += a2[k] * b1;
 s30 += a3[k] * b0; s31 += a3[k] * b1;
 s40 += a4[k] * b0; s41 += a4[k] * b1;
            k = opaque_index(k + a_step);
        } while ((b = opaque(b + b_step)) != end);
    }
    f->wait = wait;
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
}

static void tile_4x2(const product *p, const int64_t *a_rows, const int64_t *c_rows, fetcher *f)
{
    const int64_t a_step = p->a_step, b_step = p->b_step;
    int64_t wait = f->wait;
    const real *const a0 = opaque(p->a + a_rows[0]);
    vec s00 = {0}, s01 = {0};
    const real *const a1 = opaque(p->a + a_rows[1]);
    vec s10 = {0}, s11 = {0};
    const real *const a2 = opaque(p->a + a_rows[2]);
    vec s20 = {0}, s21 = {0};
    const real *const a3 = opaque(p->a + a_rows[3]);
    vec s30 = {0}, s31 = {0};
    for (const loop *run = p->runs; run != p->runs_end; run++) {
        const real *b = p->b + run->b, *const end = opaque(b + run->count * b_step);
        int64_t k = run->a;
        do {
            tick(f, &wait, 8);
            const vec b0 = in_register(load(b + 0 * LANES));
            const vec b1 = in_register(load(b + 1 * LANES));
 s00 += a0[k] * b0; s01 += a0[k] * b1;
 s10 += a1[k] * b0; s11 += a1[k] * b1;
 s20 += a2[k] * b0; s21 += a2[k] * b1;
 s30 += a3[k] * b0; s31 += a3[k] * b1;
            k = opaque_index(k + a_step);
        } while ((b = opaque(b + b_step)) != end);
    }
    f->wait = wait;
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
}

static void tile_3x2(const product *p, const int64_t *a_rows, const int64_t *c_rows, fetcher *f)
{
    const int64_t a_step = p->a_step, b_step = p->b_step;
    int64_t wait = f->wait;
    const real *const a0 = opaque(p->a + a_rows[0]);
    vec s00 = {0}, s01 = {0};
    const real *const a1 = opaque(p->a + a_rows[1]);
    vec s10 = {0}, s11 = {0};
    const real *const a2 = opaque(p->a + a_rows[2]);
    vec s20 = {0}, s21 = {0};
    for (const loop *run = p->runs; run != p->runs_end; run++) {
        const real *b = p->b + run->b, *const end = opaque(b + run->count * b_step);
        int64_t k = run->a;
        do {
            tick(f, &wait, 6);
            const vec b0 = in_register(load(b + 0 * LANES));
            const vec b1 = in_register(load(b + 1 * LANES));
 s00 += a0[k] * b0; s01 += a0[k] * b1;
 s10 += a1[k] * b0; s11 += a1[k] * b1;
 s20 += a2[k] * b0; s21 += a2[k] * b1;
            k = opaque_index(k + a_step);
        } while ((b = opaque(b + b_step)) != end);
    }
    f->wait = wait;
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
}

static void tile_2x2(const product *p, const int64_t *a_rows, const int64_t *c_rows, fetcher *f)
{
    const int64_t a_step = p->a_step, b_step = p->b_step;
    int64_t wait = f->wait;
    const real *const a0 = opaque(p->a + a_rows[0]);
    vec s00 = {0}, s01 = {0};
    const real *const a1 = opaque(p->a + a_rows[1]);
    vec s10 = {0}, s11 = {0};
    for (const loop *run = p->runs; run != p->runs_end; run++) {
        const real *b = p->b + run->b, *const end = opaque(b + run->count * b_step);
        int64_t k = run->a;
        do {
            tick(f, &wait, 4);
            const vec b0 = in_register(load(b + 0 * LANES));
            const vec b1 = in_register(load(b + 1 * LANES));
 s00 += a0[k] * b0; s01 += a0[k] * b1;
 s10 += a1[k] * b0; s11 += a1[k] * b1;
            k = opaque_index(k + a_step);
        } while ((b = opaque(b + b_step)) != end);
    }
    f->wait = wait;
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
}

static void tile_1x2(const product *p, const int64_t *a_rows, const int64_t *c_rows, fetcher *f)
{
    const int64_t a_step = p->a_step, b_step = p->b_step;
    int64_t wait = f->wait;
    const real *const a0 = opaque(p->a + a_rows[0]);
    vec s00 = {0}, s01 = {0};
    for (const loop *run = p->runs; run != p->runs_end; run++) {
        const real *b = p->b + run->b, *const end = opaque(b + run->count * b_step);
        int64_t k = run->a;
        do {
            tick(f, &wait, 2);
            const vec b0 = in_register(load(b + 0 * LANES));
            const vec b1 = in_register(load(b + 1 * LANES));
 s00 += a0[k] * b0; s01 += a0[k] * b1;
            k = opaque_index(k + a_step);
        } while ((b = opaque(b + b_step)) != end);
    }
    f->wait = wait;
    const real *const start = p->start;
    real *const base = p->c;
    real *const c0 = base + c_rows[0];
    const real *const old0 = start ? start : c0;
    store(c0 + 0 * LANES, load(old0 + 0 * LANES) + s00);
    store(c0 + 1 * LANES, load(old0 + 1 * LANES) + s01);
}

static void tile_3x4(const product *p, const int64_t *a_rows, const int64_t *c_rows, fetcher *f)
{
    const int64_t a_step = p->a_step, b_step = p->b_step;
    int64_t wait = f->wait;
    const real *const a0 = opaque(p->a + a_rows[0]);
    vec s00 = {0}, s01 = {0}, s02 = {0}, s03 = {0};
    const real *const a1 = opaque(p->a + a_rows[1]);
    vec s10 = {0}, s11 = {0}, s12 = {0}, s13 = {0};
    const real *const a2 = opaque(p->a + a_rows[2]);
    vec s20 = {0}, s21 = {0}, s22 = {0}, s23 = {0};
    for (const loop *run = p->runs; run != p->runs_end; run++) {
        const real *b = p->b + run->b, *const end = opaque(b + run->count * b_step);
        int64_t k = run->a;
        do {
            tick(f, &wait, 12);
            const vec each0 = splat(a0[k]);
            const vec each1 = splat(a1[k]);
            const vec each2 = splat(a2[k]);
            const vec b0 = in_register(load(b + 0 * LANES));
 s00 += each0 * b0; s10 += each1 * b0; s20 += each2 * b0;
            const vec b1 = in_register(load(b + 1 * LANES));
 s01 += each0 * b1; s11 += each1 * b1; s21 += each2 * b1;
            const vec b2 = in_register(load(b + 2 * LANES));
 s02 += each0 * b2; s12 += each1 * b2; s22 += each2 * b2;
            const vec b3 = in_register(load(b + 3 * LANES));
 s03 += each0 * b3; s13 += each1 * b3; s23 += each2 * b3;
            k = opaque_index(k + a_step);
        } while ((b = opaque(b + b_step)) != end);
    }
    f->wait = wait;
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
}

static void tile_2x4(const product *p, const int64_t *a_rows, const int64_t *c_rows, fetcher *f)
{
    const int64_t a_step = p->a_step, b_step = p->b_step;
    int64_t wait = f->wait;
    const real *const a0 = opaque(p->a + a_rows[0]);
    vec s00 = {0}, s01 = {0}, s02 = {0}, s03 = {0};
    const real *const a1 = opaque(p->a + a_rows[1]);
    vec s10 = {0}, s11 = {0}, s12 = {0}, s13 = {0};
    for (const loop *run = p->runs; run != p->runs_end; run++) {
        const real *b = p->b + run->b, *const end = opaque(b + run->count * b_step);
        int64_t k = run->a;
        do {
            tick(f, &wait, 8);
            const vec each0 = splat(a0[k]);
            const vec each1 = splat(a1[k]);
            const vec b0 = in_register(load(b + 0 * LANES));
 s00 += each0 * b0; s10 += each1 * b0;
            const vec b1 = in_register(load(b + 1 * LANES));
 s01 += each0 * b1; s11 += each1 * b1;
            const vec b2 = in_register(load(b + 2 * LANES));
 s02 += each0 * b2; s12 += each1 * b2;
            const vec b3 = in_register(load(b + 3 * LANES));
 s03 += each0 * b3; s13 += each1 * b3;
            k = opaque_index(k + a_step);
        } while ((b = opaque(b + b_step)) != end);
    }
    f->wait = wait;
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
}

static void tile_1x4(const product *p, const int64_t *a_rows, const int64_t *c_rows, fetcher *f)
{
    const int64_t a_step = p->a_step, b_step = p->b_step;
    int64_t wait = f->wait;
    const real *const a0 = opaque(p->a + a_rows[0]);
    vec s00 = {0}, s01 = {0}, s02 = {0}, s03 = {0};
    for (const loop *run = p->runs; run != p->runs_end; run++) {
        const real *b = p->b + run->b, *const end = opaque(b + run->count * b_step);
        int64_t k = run->a;
        do {
            tick(f, &wait, 4);
            const vec each0 = splat(a0[k]);
            const vec b0 = in_register(load(b + 0 * LANES));
 s00 += each0 * b0;
            const vec b1 = in_register(load(b + 1 * LANES));
 s01 += each0 * b1;
            const vec b2 = in_register(load(b + 2 * LANES));
 s02 += each0 * b2;
            const vec b3 = in_register(load(b + 3 * LANES));
 s03 += each0 * b3;
            k = opaque_index(k + a_step);
        } while ((b = opaque(b + b_step)) != end);
    }
    f->wait = wait;
    const real *const start = p->start;
    real *const base = p->c;
    real *const c0 = base + c_rows[0];
    const real *const old0 = start ? start : c0;
    store(c0 + 0 * LANES, load(old0 + 0 * LANES) + s00);
    store(c0 + 1 * LANES, load(old0 + 1 * LANES) + s01);
    store(c0 + 2 * LANES, load(old0 + 2 * LANES) + s02);
    store(c0 + 3 * LANES, load(old0 + 3 * LANES) + s03);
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
        [9] = {tile_8x1, 8},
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
        [9] = {tile_6x2, 6},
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
    },
};
