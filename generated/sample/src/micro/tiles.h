/* The micro-kernel, in each of its shapes. For row r and column j of a tile it computes
 *
 *     c[c_rows[r] + j] = (start ? start[j] : c[c_rows[r] + j])
 *         + sum over runs, and k < run.count, of
 *               a[a_rows[r] + run.a_start + k*a_step] * b[run.b_start + k*b_step + j].
 *
 * The sum starts from zero and takes its terms in order, so its bits do not depend on the shape.
 * In a `paired` product, a and b hold pairs, and each product is their dot product. */
#ifndef SAMPLE_MICRO_TILES_H
#define SAMPLE_MICRO_TILES_H

#include "fetcher.h"
#include "pairs.h"

enum { PANEL_VECTORS = 2, PANEL = PANEL_VECTORS * LANES, FEW_ROWS = 3, MANY_ROWS = 21 };

typedef struct product {
    const real *a, *b, *start;
    real *c;
    int64_t a_step, b_step;
    const term_run *runs, *runs_end; /* none is empty */
    int halved;                  /* whether `multiply` takes half as many terms at a time */
    int paired;
    int narrowed;                /* the sums of a paired product that has a `start` go to c as elements */
} product;

/* Computes `tiles` tiles, each with the rows that follow those of the last. */
typedef void tile_kernel(const product *p, const int64_t *a_rows, const int64_t *c_rows, int64_t tiles, fetcher *f);

INLINE void end_row_1(real *c, const real *start, vec s0)
{
    const real *const old = start ? start : c;
    store(c + 0 * LANES, load(old + 0 * LANES) + s0);
}

static void tile_8x1(const product *p, const int64_t *a_rows, const int64_t *c_rows, int64_t tiles, fetcher *f)
{
    const int64_t a_step = p->a_step, b_step = p->b_step;
    int64_t wait = f->wait;
    do {
        const real *a0 = opaque(p->a + a_rows[0]), *a1 = opaque(p->a + a_rows[1]), *a2 = opaque(p->a + a_rows[2]);
        const real *a3 = opaque(p->a + a_rows[3]), *a4 = opaque(p->a + a_rows[4]), *a5 = opaque(p->a + a_rows[5]);
        const real *a6 = opaque(p->a + a_rows[6]), *a7 = opaque(p->a + a_rows[7]);
        vec s00 = {0}, s10 = {0}, s20 = {0}, s30 = {0}, s40 = {0}, s50 = {0}, s60 = {0}, s70 = {0};
        vec b0;
        for (const term_run *run = p->runs; run != p->runs_end; run++) {
            const real *b = p->b + run->b_start;
            int64_t k = run->a_start, left = run->count;
            do {
                tick(f, &wait, 8);
                b0 = in_register(load(b + 0 * LANES));
                s00 = add_multiple(s00, a0 + k, b0); s10 = add_multiple(s10, a1 + k, b0); s20 = add_multiple(s20, a2 + k, b0);
                s30 = add_multiple(s30, a3 + k, b0); s40 = add_multiple(s40, a4 + k, b0); s50 = add_multiple(s50, a5 + k, b0);
                s60 = add_multiple(s60, a6 + k, b0); s70 = add_multiple(s70, a7 + k, b0);
                k = opaque_index(k + a_step), b = opaque(b + b_step);
            } while (--left);
        }
        const real *const start = p->start;
        real *const base = p->c;
        end_row_1(base + c_rows[0], start, s00); end_row_1(base + c_rows[1], start, s10);
        end_row_1(base + c_rows[2], start, s20); end_row_1(base + c_rows[3], start, s30);
        end_row_1(base + c_rows[4], start, s40); end_row_1(base + c_rows[5], start, s50);
        end_row_1(base + c_rows[6], start, s60); end_row_1(base + c_rows[7], start, s70);
    } while (a_rows += 8, c_rows += 8, --tiles);
    f->wait = wait;
}

static void tile_7x1(const product *p, const int64_t *a_rows, const int64_t *c_rows, int64_t tiles, fetcher *f)
{
    const int64_t a_step = p->a_step, b_step = p->b_step;
    int64_t wait = f->wait;
    do {
        const real *a0 = opaque(p->a + a_rows[0]), *a1 = opaque(p->a + a_rows[1]), *a2 = opaque(p->a + a_rows[2]);
        const real *a3 = opaque(p->a + a_rows[3]), *a4 = opaque(p->a + a_rows[4]), *a5 = opaque(p->a + a_rows[5]);
        const real *a6 = opaque(p->a + a_rows[6]);
        vec s00 = {0}, s10 = {0}, s20 = {0}, s30 = {0}, s40 = {0}, s50 = {0}, s60 = {0};
        vec b0;
        for (const term_run *run = p->runs; run != p->runs_end; run++) {
            const real *b = p->b + run->b_start;
            int64_t k = run->a_start, left = run->count;
            do {
                tick(f, &wait, 7);
                b0 = in_register(load(b + 0 * LANES));
                s00 = add_multiple(s00, a0 + k, b0); s10 = add_multiple(s10, a1 + k, b0); s20 = add_multiple(s20, a2 + k, b0);
                s30 = add_multiple(s30, a3 + k, b0); s40 = add_multiple(s40, a4 + k, b0); s50 = add_multiple(s50, a5 + k, b0);
                s60 = add_multiple(s60, a6 + k, b0);
                k = opaque_index(k + a_step), b = opaque(b + b_step);
            } while (--left);
        }
        const real *const start = p->start;
        real *const base = p->c;
        end_row_1(base + c_rows[0], start, s00); end_row_1(base + c_rows[1], start, s10);
        end_row_1(base + c_rows[2], start, s20); end_row_1(base + c_rows[3], start, s30);
        end_row_1(base + c_rows[4], start, s40); end_row_1(base + c_rows[5], start, s50);
        end_row_1(base + c_rows[6], start, s60);
    } while (a_rows += 7, c_rows += 7, --tiles);
    f->wait = wait;
}

static void tile_6x1(const product *p, const int64_t *a_rows, const int64_t *c_rows, int64_t tiles, fetcher *f)
{
    const int64_t a_step = p->a_step, b_step = p->b_step;
    int64_t wait = f->wait;
    do {
        const real *a0 = opaque(p->a + a_rows[0]), *a1 = opaque(p->a + a_rows[1]), *a2 = opaque(p->a + a_rows[2]);
        const real *a3 = opaque(p->a + a_rows[3]), *a4 = opaque(p->a + a_rows[4]), *a5 = opaque(p->a + a_rows[5]);
        vec s00 = {0}, s10 = {0}, s20 = {0}, s30 = {0}, s40 = {0}, s50 = {0};
        vec b0;
        for (const term_run *run = p->runs; run != p->runs_end; run++) {
            const real *b = p->b + run->b_start;
            int64_t k = run->a_start, left = run->count;
            do {
                tick(f, &wait, 6);
                b0 = in_register(load(b + 0 * LANES));
                s00 = add_multiple(s00, a0 + k, b0); s10 = add_multiple(s10, a1 + k, b0); s20 = add_multiple(s20, a2 + k, b0);
                s30 = add_multiple(s30, a3 + k, b0); s40 = add_multiple(s40, a4 + k, b0); s50 = add_multiple(s50, a5 + k, b0);
                k = opaque_index(k + a_step), b = opaque(b + b_step);
            } while (--left);
        }
        const real *const start = p->start;
        real *const base = p->c;
        end_row_1(base + c_rows[0], start, s00); end_row_1(base + c_rows[1], start, s10);
        end_row_1(base + c_rows[2], start, s20); end_row_1(base + c_rows[3], start, s30);
        end_row_1(base + c_rows[4], start, s40); end_row_1(base + c_rows[5], start, s50);
    } while (a_rows += 6, c_rows += 6, --tiles);
    f->wait = wait;
}

static void tile_5x1(const product *p, const int64_t *a_rows, const int64_t *c_rows, int64_t tiles, fetcher *f)
{
    const int64_t a_step = p->a_step, b_step = p->b_step;
    int64_t wait = f->wait;
    do {
        const real *a0 = opaque(p->a + a_rows[0]), *a1 = opaque(p->a + a_rows[1]), *a2 = opaque(p->a + a_rows[2]);
        const real *a3 = opaque(p->a + a_rows[3]), *a4 = opaque(p->a + a_rows[4]);
        vec s00 = {0}, s10 = {0}, s20 = {0}, s30 = {0}, s40 = {0};
        vec b0;
        for (const term_run *run = p->runs; run != p->runs_end; run++) {
            const real *b = p->b + run->b_start;
            int64_t k = run->a_start, left = run->count;
            do {
                tick(f, &wait, 5);
                b0 = in_register(load(b + 0 * LANES));
                s00 = add_multiple(s00, a0 + k, b0); s10 = add_multiple(s10, a1 + k, b0); s20 = add_multiple(s20, a2 + k, b0);
                s30 = add_multiple(s30, a3 + k, b0); s40 = add_multiple(s40, a4 + k, b0);
                k = opaque_index(k + a_step), b = opaque(b + b_step);
            } while (--left);
        }
        const real *const start = p->start;
        real *const base = p->c;
        end_row_1(base + c_rows[0], start, s00); end_row_1(base + c_rows[1], start, s10);
        end_row_1(base + c_rows[2], start, s20); end_row_1(base + c_rows[3], start, s30);
        end_row_1(base + c_rows[4], start, s40);
    } while (a_rows += 5, c_rows += 5, --tiles);
    f->wait = wait;
}

static void tile_4x1(const product *p, const int64_t *a_rows, const int64_t *c_rows, int64_t tiles, fetcher *f)
{
    const int64_t a_step = p->a_step, b_step = p->b_step;
    int64_t wait = f->wait;
    do {
        const real *a0 = opaque(p->a + a_rows[0]), *a1 = opaque(p->a + a_rows[1]), *a2 = opaque(p->a + a_rows[2]);
        const real *a3 = opaque(p->a + a_rows[3]);
        vec s00 = {0}, s10 = {0}, s20 = {0}, s30 = {0};
        vec b0;
        for (const term_run *run = p->runs; run != p->runs_end; run++) {
            const real *b = p->b + run->b_start;
            int64_t k = run->a_start, left = run->count;
            do {
                tick(f, &wait, 4);
                b0 = in_register(load(b + 0 * LANES));
                s00 = add_multiple(s00, a0 + k, b0); s10 = add_multiple(s10, a1 + k, b0); s20 = add_multiple(s20, a2 + k, b0);
                s30 = add_multiple(s30, a3 + k, b0);
                k = opaque_index(k + a_step), b = opaque(b + b_step);
            } while (--left);
        }
        const real *const start = p->start;
        real *const base = p->c;
        end_row_1(base + c_rows[0], start, s00); end_row_1(base + c_rows[1], start, s10);
        end_row_1(base + c_rows[2], start, s20); end_row_1(base + c_rows[3], start, s30);
    } while (a_rows += 4, c_rows += 4, --tiles);
    f->wait = wait;
}

static void tile_3x1(const product *p, const int64_t *a_rows, const int64_t *c_rows, int64_t tiles, fetcher *f)
{
    const int64_t a_step = p->a_step, b_step = p->b_step;
    int64_t wait = f->wait;
    do {
        const real *a0 = opaque(p->a + a_rows[0]), *a1 = opaque(p->a + a_rows[1]), *a2 = opaque(p->a + a_rows[2]);
        vec s00 = {0}, s10 = {0}, s20 = {0};
        vec b0;
        for (const term_run *run = p->runs; run != p->runs_end; run++) {
            const real *b = p->b + run->b_start;
            int64_t k = run->a_start, left = run->count;
            do {
                tick(f, &wait, 3);
                b0 = in_register(load(b + 0 * LANES));
                s00 = add_multiple(s00, a0 + k, b0); s10 = add_multiple(s10, a1 + k, b0); s20 = add_multiple(s20, a2 + k, b0);
                k = opaque_index(k + a_step), b = opaque(b + b_step);
            } while (--left);
        }
        const real *const start = p->start;
        real *const base = p->c;
        end_row_1(base + c_rows[0], start, s00); end_row_1(base + c_rows[1], start, s10);
        end_row_1(base + c_rows[2], start, s20);
    } while (a_rows += 3, c_rows += 3, --tiles);
    f->wait = wait;
}

static void tile_2x1(const product *p, const int64_t *a_rows, const int64_t *c_rows, int64_t tiles, fetcher *f)
{
    const int64_t a_step = p->a_step, b_step = p->b_step;
    int64_t wait = f->wait;
    do {
        const real *a0 = opaque(p->a + a_rows[0]), *a1 = opaque(p->a + a_rows[1]);
        vec s00 = {0}, s10 = {0};
        vec b0;
        for (const term_run *run = p->runs; run != p->runs_end; run++) {
            const real *b = p->b + run->b_start;
            int64_t k = run->a_start, left = run->count;
            do {
                tick(f, &wait, 2);
                b0 = in_register(load(b + 0 * LANES));
                s00 = add_multiple(s00, a0 + k, b0); s10 = add_multiple(s10, a1 + k, b0);
                k = opaque_index(k + a_step), b = opaque(b + b_step);
            } while (--left);
        }
        const real *const start = p->start;
        real *const base = p->c;
        end_row_1(base + c_rows[0], start, s00); end_row_1(base + c_rows[1], start, s10);
    } while (a_rows += 2, c_rows += 2, --tiles);
    f->wait = wait;
}

static void tile_1x1(const product *p, const int64_t *a_rows, const int64_t *c_rows, int64_t tiles, fetcher *f)
{
    const int64_t a_step = p->a_step, b_step = p->b_step;
    int64_t wait = f->wait;
    do {
        const real *a0 = opaque(p->a + a_rows[0]);
        vec s00 = {0};
        vec b0;
        for (const term_run *run = p->runs; run != p->runs_end; run++) {
            const real *b = p->b + run->b_start;
            int64_t k = run->a_start, left = run->count;
            do {
                tick(f, &wait, 1);
                b0 = in_register(load(b + 0 * LANES));
                s00 = add_multiple(s00, a0 + k, b0);
                k = opaque_index(k + a_step), b = opaque(b + b_step);
            } while (--left);
        }
        const real *const start = p->start;
        real *const base = p->c;
        end_row_1(base + c_rows[0], start, s00);
    } while (a_rows += 1, c_rows += 1, --tiles);
    f->wait = wait;
}

INLINE void end_row_2(real *c, const real *start, vec s0, vec s1)
{
    const real *const old = start ? start : c;
    store(c + 0 * LANES, load(old + 0 * LANES) + s0);
    store(c + 1 * LANES, load(old + 1 * LANES) + s1);
}

static void tile_6x2(const product *p, const int64_t *a_rows, const int64_t *c_rows, int64_t tiles, fetcher *f)
{
    const int64_t a_step = p->a_step, b_step = p->b_step;
    int64_t wait = f->wait;
    do {
        const real *a0 = opaque(p->a + a_rows[0]), *a1 = opaque(p->a + a_rows[1]), *a2 = opaque(p->a + a_rows[2]);
        const real *a3 = opaque(p->a + a_rows[3]), *a4 = opaque(p->a + a_rows[4]), *a5 = opaque(p->a + a_rows[5]);
        vec s00 = {0}, s01 = {0}, s10 = {0}, s11 = {0}, s20 = {0}, s21 = {0}, s30 = {0}, s31 = {0};
        vec s40 = {0}, s41 = {0}, s50 = {0}, s51 = {0};
        vec b0, b1, each;
        for (const term_run *run = p->runs; run != p->runs_end; run++) {
            const real *b = p->b + run->b_start;
            int64_t k = run->a_start, left = run->count;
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
        end_row_2(base + c_rows[0], start, s00, s01); end_row_2(base + c_rows[1], start, s10, s11);
        end_row_2(base + c_rows[2], start, s20, s21); end_row_2(base + c_rows[3], start, s30, s31);
        end_row_2(base + c_rows[4], start, s40, s41); end_row_2(base + c_rows[5], start, s50, s51);
    } while (a_rows += 6, c_rows += 6, --tiles);
    f->wait = wait;
}

static void tile_5x2(const product *p, const int64_t *a_rows, const int64_t *c_rows, int64_t tiles, fetcher *f)
{
    const int64_t a_step = p->a_step, b_step = p->b_step;
    int64_t wait = f->wait;
    do {
        const real *a0 = opaque(p->a + a_rows[0]), *a1 = opaque(p->a + a_rows[1]), *a2 = opaque(p->a + a_rows[2]);
        const real *a3 = opaque(p->a + a_rows[3]), *a4 = opaque(p->a + a_rows[4]);
        vec s00 = {0}, s01 = {0}, s10 = {0}, s11 = {0}, s20 = {0}, s21 = {0}, s30 = {0}, s31 = {0};
        vec s40 = {0}, s41 = {0};
        vec b0, b1, each;
        for (const term_run *run = p->runs; run != p->runs_end; run++) {
            const real *b = p->b + run->b_start;
            int64_t k = run->a_start, left = run->count;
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
        end_row_2(base + c_rows[0], start, s00, s01); end_row_2(base + c_rows[1], start, s10, s11);
        end_row_2(base + c_rows[2], start, s20, s21); end_row_2(base + c_rows[3], start, s30, s31);
        end_row_2(base + c_rows[4], start, s40, s41);
    } while (a_rows += 5, c_rows += 5, --tiles);
    f->wait = wait;
}

static void tile_4x2(const product *p, const int64_t *a_rows, const int64_t *c_rows, int64_t tiles, fetcher *f)
{
    const int64_t a_step = p->a_step, b_step = p->b_step;
    int64_t wait = f->wait;
    do {
        const real *a0 = opaque(p->a + a_rows[0]), *a1 = opaque(p->a + a_rows[1]), *a2 = opaque(p->a + a_rows[2]);
        const real *a3 = opaque(p->a + a_rows[3]);
        vec s00 = {0}, s01 = {0}, s10 = {0}, s11 = {0}, s20 = {0}, s21 = {0}, s30 = {0}, s31 = {0};
        vec b0, b1, each;
        for (const term_run *run = p->runs; run != p->runs_end; run++) {
            const real *b = p->b + run->b_start;
            int64_t k = run->a_start, left = run->count;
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
        end_row_2(base + c_rows[0], start, s00, s01); end_row_2(base + c_rows[1], start, s10, s11);
        end_row_2(base + c_rows[2], start, s20, s21); end_row_2(base + c_rows[3], start, s30, s31);
    } while (a_rows += 4, c_rows += 4, --tiles);
    f->wait = wait;
}

static void tile_3x2(const product *p, const int64_t *a_rows, const int64_t *c_rows, int64_t tiles, fetcher *f)
{
    const int64_t a_step = p->a_step, b_step = p->b_step;
    int64_t wait = f->wait;
    do {
        const real *a0 = opaque(p->a + a_rows[0]), *a1 = opaque(p->a + a_rows[1]), *a2 = opaque(p->a + a_rows[2]);
        vec s00 = {0}, s01 = {0}, s10 = {0}, s11 = {0}, s20 = {0}, s21 = {0};
        vec b0, b1, each;
        for (const term_run *run = p->runs; run != p->runs_end; run++) {
            const real *b = p->b + run->b_start;
            int64_t k = run->a_start, left = run->count;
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
        end_row_2(base + c_rows[0], start, s00, s01); end_row_2(base + c_rows[1], start, s10, s11);
        end_row_2(base + c_rows[2], start, s20, s21);
    } while (a_rows += 3, c_rows += 3, --tiles);
    f->wait = wait;
}

static void tile_2x2(const product *p, const int64_t *a_rows, const int64_t *c_rows, int64_t tiles, fetcher *f)
{
    const int64_t a_step = p->a_step, b_step = p->b_step;
    int64_t wait = f->wait;
    do {
        const real *a0 = opaque(p->a + a_rows[0]), *a1 = opaque(p->a + a_rows[1]);
        vec s00 = {0}, s01 = {0}, s10 = {0}, s11 = {0};
        vec b0, b1, each;
        for (const term_run *run = p->runs; run != p->runs_end; run++) {
            const real *b = p->b + run->b_start;
            int64_t k = run->a_start, left = run->count;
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
        end_row_2(base + c_rows[0], start, s00, s01); end_row_2(base + c_rows[1], start, s10, s11);
    } while (a_rows += 2, c_rows += 2, --tiles);
    f->wait = wait;
}

static void tile_1x2(const product *p, const int64_t *a_rows, const int64_t *c_rows, int64_t tiles, fetcher *f)
{
    const int64_t a_step = p->a_step, b_step = p->b_step;
    int64_t wait = f->wait;
    do {
        const real *a0 = opaque(p->a + a_rows[0]);
        vec s00 = {0}, s01 = {0};
        vec b0, b1, each;
        for (const term_run *run = p->runs; run != p->runs_end; run++) {
            const real *b = p->b + run->b_start;
            int64_t k = run->a_start, left = run->count;
            do {
                tick(f, &wait, 2);
                b0 = in_register(load(b + 0 * LANES)), b1 = in_register(load(b + 1 * LANES));
                each = splat(a0[k]); s00 = add_product(s00, each, b0); s01 = add_product(s01, each, b1);
                k = opaque_index(k + a_step), b = opaque(b + b_step);
            } while (--left);
        }
        const real *const start = p->start;
        real *const base = p->c;
        end_row_2(base + c_rows[0], start, s00, s01);
    } while (a_rows += 1, c_rows += 1, --tiles);
    f->wait = wait;
}

INLINE void end_row_3(real *c, const real *start, vec s0, vec s1, vec s2)
{
    const real *const old = start ? start : c;
    store(c + 0 * LANES, load(old + 0 * LANES) + s0);
    store(c + 1 * LANES, load(old + 1 * LANES) + s1);
    store(c + 2 * LANES, load(old + 2 * LANES) + s2);
}

static void tile_4x3(const product *p, const int64_t *a_rows, const int64_t *c_rows, int64_t tiles, fetcher *f)
{
    const int64_t a_step = p->a_step, b_step = p->b_step;
    int64_t wait = f->wait;
    do {
        const real *a0 = opaque(p->a + a_rows[0]), *a1 = opaque(p->a + a_rows[1]), *a2 = opaque(p->a + a_rows[2]);
        const real *a3 = opaque(p->a + a_rows[3]);
        vec s00 = {0}, s01 = {0}, s02 = {0}, s10 = {0}, s11 = {0}, s12 = {0};
        vec s20 = {0}, s21 = {0}, s22 = {0}, s30 = {0}, s31 = {0}, s32 = {0};
        vec b0, b1, b2, each;
        for (const term_run *run = p->runs; run != p->runs_end; run++) {
            const real *b = p->b + run->b_start;
            int64_t k = run->a_start, left = run->count;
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
        end_row_3(base + c_rows[0], start, s00, s01, s02); end_row_3(base + c_rows[1], start, s10, s11, s12);
        end_row_3(base + c_rows[2], start, s20, s21, s22); end_row_3(base + c_rows[3], start, s30, s31, s32);
    } while (a_rows += 4, c_rows += 4, --tiles);
    f->wait = wait;
}

static void tile_3x3(const product *p, const int64_t *a_rows, const int64_t *c_rows, int64_t tiles, fetcher *f)
{
    const int64_t a_step = p->a_step, b_step = p->b_step;
    int64_t wait = f->wait;
    do {
        const real *a0 = opaque(p->a + a_rows[0]), *a1 = opaque(p->a + a_rows[1]), *a2 = opaque(p->a + a_rows[2]);
        vec s00 = {0}, s01 = {0}, s02 = {0}, s10 = {0}, s11 = {0}, s12 = {0};
        vec s20 = {0}, s21 = {0}, s22 = {0};
        vec b0, b1, b2, each;
        for (const term_run *run = p->runs; run != p->runs_end; run++) {
            const real *b = p->b + run->b_start;
            int64_t k = run->a_start, left = run->count;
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
        end_row_3(base + c_rows[0], start, s00, s01, s02); end_row_3(base + c_rows[1], start, s10, s11, s12);
        end_row_3(base + c_rows[2], start, s20, s21, s22);
    } while (a_rows += 3, c_rows += 3, --tiles);
    f->wait = wait;
}

static void tile_2x3(const product *p, const int64_t *a_rows, const int64_t *c_rows, int64_t tiles, fetcher *f)
{
    const int64_t a_step = p->a_step, b_step = p->b_step;
    int64_t wait = f->wait;
    do {
        const real *a0 = opaque(p->a + a_rows[0]), *a1 = opaque(p->a + a_rows[1]);
        vec s00 = {0}, s01 = {0}, s02 = {0}, s10 = {0}, s11 = {0}, s12 = {0};
        vec b0, b1, b2, each;
        for (const term_run *run = p->runs; run != p->runs_end; run++) {
            const real *b = p->b + run->b_start;
            int64_t k = run->a_start, left = run->count;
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
        end_row_3(base + c_rows[0], start, s00, s01, s02); end_row_3(base + c_rows[1], start, s10, s11, s12);
    } while (a_rows += 2, c_rows += 2, --tiles);
    f->wait = wait;
}

static void tile_1x3(const product *p, const int64_t *a_rows, const int64_t *c_rows, int64_t tiles, fetcher *f)
{
    const int64_t a_step = p->a_step, b_step = p->b_step;
    int64_t wait = f->wait;
    do {
        const real *a0 = opaque(p->a + a_rows[0]);
        vec s00 = {0}, s01 = {0}, s02 = {0};
        vec b0, b1, b2, each;
        for (const term_run *run = p->runs; run != p->runs_end; run++) {
            const real *b = p->b + run->b_start;
            int64_t k = run->a_start, left = run->count;
            do {
                tick(f, &wait, 3);
                b0 = in_register(load(b + 0 * LANES)), b1 = in_register(load(b + 1 * LANES)), b2 = in_register(load(b + 2 * LANES));
                each = splat(a0[k]); s00 = add_product(s00, each, b0); s01 = add_product(s01, each, b1); s02 = add_product(s02, each, b2);
                k = opaque_index(k + a_step), b = opaque(b + b_step);
            } while (--left);
        }
        const real *const start = p->start;
        real *const base = p->c;
        end_row_3(base + c_rows[0], start, s00, s01, s02);
    } while (a_rows += 1, c_rows += 1, --tiles);
    f->wait = wait;
}

INLINE void end_row_4(real *c, const real *start, vec s0, vec s1, vec s2, vec s3)
{
    const real *const old = start ? start : c;
    store(c + 0 * LANES, load(old + 0 * LANES) + s0);
    store(c + 1 * LANES, load(old + 1 * LANES) + s1);
    store(c + 2 * LANES, load(old + 2 * LANES) + s2);
    store(c + 3 * LANES, load(old + 3 * LANES) + s3);
}

static void tile_3x4(const product *p, const int64_t *a_rows, const int64_t *c_rows, int64_t tiles, fetcher *f)
{
    const int64_t a_step = p->a_step, b_step = p->b_step;
    int64_t wait = f->wait;
    do {
        const real *a0 = opaque(p->a + a_rows[0]), *a1 = opaque(p->a + a_rows[1]), *a2 = opaque(p->a + a_rows[2]);
        vec s00 = {0}, s01 = {0}, s02 = {0}, s03 = {0}, s10 = {0}, s11 = {0}, s12 = {0}, s13 = {0};
        vec s20 = {0}, s21 = {0}, s22 = {0}, s23 = {0};
        vec b0, b1, b2, b3, each0, each1, each2;
        for (const term_run *run = p->runs; run != p->runs_end; run++) {
            const real *b = p->b + run->b_start;
            int64_t k = run->a_start, left = run->count;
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
        end_row_4(base + c_rows[0], start, s00, s01, s02, s03); end_row_4(base + c_rows[1], start, s10, s11, s12, s13);
        end_row_4(base + c_rows[2], start, s20, s21, s22, s23);
    } while (a_rows += 3, c_rows += 3, --tiles);
    f->wait = wait;
}

static void tile_2x4(const product *p, const int64_t *a_rows, const int64_t *c_rows, int64_t tiles, fetcher *f)
{
    const int64_t a_step = p->a_step, b_step = p->b_step;
    int64_t wait = f->wait;
    do {
        const real *a0 = opaque(p->a + a_rows[0]), *a1 = opaque(p->a + a_rows[1]);
        vec s00 = {0}, s01 = {0}, s02 = {0}, s03 = {0}, s10 = {0}, s11 = {0}, s12 = {0}, s13 = {0};
        vec b0, b1, b2, b3, each0, each1;
        for (const term_run *run = p->runs; run != p->runs_end; run++) {
            const real *b = p->b + run->b_start;
            int64_t k = run->a_start, left = run->count;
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
        end_row_4(base + c_rows[0], start, s00, s01, s02, s03); end_row_4(base + c_rows[1], start, s10, s11, s12, s13);
    } while (a_rows += 2, c_rows += 2, --tiles);
    f->wait = wait;
}

static void tile_1x4(const product *p, const int64_t *a_rows, const int64_t *c_rows, int64_t tiles, fetcher *f)
{
    const int64_t a_step = p->a_step, b_step = p->b_step;
    int64_t wait = f->wait;
    do {
        const real *a0 = opaque(p->a + a_rows[0]);
        vec s00 = {0}, s01 = {0}, s02 = {0}, s03 = {0};
        vec b0, b1, b2, b3, each0;
        for (const term_run *run = p->runs; run != p->runs_end; run++) {
            const real *b = p->b + run->b_start;
            int64_t k = run->a_start, left = run->count;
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
        end_row_4(base + c_rows[0], start, s00, s01, s02, s03);
    } while (a_rows += 1, c_rows += 1, --tiles);
    f->wait = wait;
}

/* By width in vectors and by the rows that are left: the next tile's height. */
static const unsigned char tile_heights[2 * PANEL_VECTORS + 1][MANY_ROWS + 1] = {
    [1] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 5, 5, 6, 6, 7, 7, 8, 8, 6, 6, 7, 7, 8},
    [2] = {0, 1, 2, 3, 4, 5, 6, 4, 4, 5, 5, 6, 6, 5, 5, 5, 6, 6, 6, 5, 5, 6},
    [3] = {0, 1, 2, 3, 4, 3, 3, 4, 4, 3, 4, 4, 4, 4, 4, 4, 4, 4, 4, 4, 4, 4},
    [4] = {0, 1, 2, 3, 2, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3},
};

/* By whether the product is paired, then by width and height. */
static tile_kernel *const tile_kernels[1 + PAIRS][2 * PANEL_VECTORS + 1][9] = {
    [0][1] = {[8] = tile_8x1, [7] = tile_7x1, [6] = tile_6x1, [5] = tile_5x1, [4] = tile_4x1, [3] = tile_3x1, [2] = tile_2x1, [1] = tile_1x1},
    [0][2] = {[6] = tile_6x2, [5] = tile_5x2, [4] = tile_4x2, [3] = tile_3x2, [2] = tile_2x2, [1] = tile_1x2},
    [0][3] = {[4] = tile_4x3, [3] = tile_3x3, [2] = tile_2x3, [1] = tile_1x3},
    [0][4] = {[3] = tile_3x4, [2] = tile_2x4, [1] = tile_1x4},
};

#endif
