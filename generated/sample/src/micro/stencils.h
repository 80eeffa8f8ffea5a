/* The stencil kernel: a tile of sums in which each lane has its own operands. For row r and each
 * j < width it computes
 *
 *     c[c_rows[r] + j] = start[j] + sum over t of a[a_rows[r] + a_terms[t] + j] * b[b_terms[t] + j].
 *
 * A tile finishes all its lanes before the next starts. So memory is visited almost in order.
 *
 * In a split tile the caller's bfloat16 arrays are used where they lie, with offsets that count reals. */
#ifndef SAMPLE_MICRO_STENCILS_H
#define SAMPLE_MICRO_STENCILS_H

#include "strips.h"

static void stencil_1(const lane_product *p, const int64_t *a_rows, const int64_t *c_rows, fetcher *f)
{
    const int64_t terms = p->terms, *const a_terms = p->a_terms + terms, *const b_terms = p->b_terms + terms;
    const real *b = p->b, *a0 = p->a + a_rows[0];
    for (int64_t j = 0; j < p->width; j += STRIP) {
        catch_up(f, (int)terms * 2);
        vec s00 = load(p->start + j), s01 = load(p->start + j + LANES);
        for (int64_t t = -terms; t != 0; t++) {
            const int64_t k = opaque_index(a_terms[t]);
            const vec b0 = in_register(load(b + b_terms[t])), b1 = in_register(load(b + b_terms[t] + LANES));
            s00 += load(a0 + k) * b0, s01 += load(a0 + k + LANES) * b1;
        }
        real *const c = p->c + j;
        real *const c0 = c + c_rows[0];
        store(c0, s00), store(c0 + LANES, s01);
        b = opaque(b + STRIP), a0 = opaque(a0 + STRIP);
    }
}

static void stencil_2(const lane_product *p, const int64_t *a_rows, const int64_t *c_rows, fetcher *f)
{
    const int64_t terms = p->terms, *const a_terms = p->a_terms + terms, *const b_terms = p->b_terms + terms;
    const real *b = p->b, *a0 = p->a + a_rows[0], *a1 = p->a + a_rows[1];
    for (int64_t j = 0; j < p->width; j += STRIP) {
        catch_up(f, (int)terms * 4);
        vec s00 = load(p->start + j), s01 = load(p->start + j + LANES), s10 = s00, s11 = s01;
        for (int64_t t = -terms; t != 0; t++) {
            const int64_t k = opaque_index(a_terms[t]);
            const vec b0 = in_register(load(b + b_terms[t])), b1 = in_register(load(b + b_terms[t] + LANES));
            s00 += load(a0 + k) * b0, s01 += load(a0 + k + LANES) * b1;
            s10 += load(a1 + k) * b0, s11 += load(a1 + k + LANES) * b1;
        }
        real *const c = p->c + j;
        real *const c0 = c + c_rows[0];
        store(c0, s00), store(c0 + LANES, s01);
        real *const c1 = c + c_rows[1];
        store(c1, s10), store(c1 + LANES, s11);
        b = opaque(b + STRIP), a0 = opaque(a0 + STRIP), a1 = opaque(a1 + STRIP);
    }
}

static void stencil_3(const lane_product *p, const int64_t *a_rows, const int64_t *c_rows, fetcher *f)
{
    const int64_t terms = p->terms, *const a_terms = p->a_terms + terms, *const b_terms = p->b_terms + terms;
    const real *b = p->b, *a0 = p->a + a_rows[0], *a1 = p->a + a_rows[1], *a2 = p->a + a_rows[2];
    for (int64_t j = 0; j < p->width; j += STRIP) {
        catch_up(f, (int)terms * 6);
        vec s00 = load(p->start + j), s01 = load(p->start + j + LANES), s10 = s00, s11 = s01, s20 = s00, s21 = s01;
        for (int64_t t = -terms; t != 0; t++) {
            const int64_t k = opaque_index(a_terms[t]);
            const vec b0 = in_register(load(b + b_terms[t])), b1 = in_register(load(b + b_terms[t] + LANES));
            s00 += load(a0 + k) * b0, s01 += load(a0 + k + LANES) * b1;
            s10 += load(a1 + k) * b0, s11 += load(a1 + k + LANES) * b1;
            s20 += load(a2 + k) * b0, s21 += load(a2 + k + LANES) * b1;
        }
        real *const c = p->c + j;
        real *const c0 = c + c_rows[0];
        store(c0, s00), store(c0 + LANES, s01);
        real *const c1 = c + c_rows[1];
        store(c1, s10), store(c1 + LANES, s11);
        real *const c2 = c + c_rows[2];
        store(c2, s20), store(c2 + LANES, s21);
        b = opaque(b + STRIP), a0 = opaque(a0 + STRIP), a1 = opaque(a1 + STRIP), a2 = opaque(a2 + STRIP);
    }
}

static void stencil_4(const lane_product *p, const int64_t *a_rows, const int64_t *c_rows, fetcher *f)
{
    const int64_t terms = p->terms, *const a_terms = p->a_terms + terms, *const b_terms = p->b_terms + terms;
    const real *b = p->b, *a0 = p->a + a_rows[0], *a1 = p->a + a_rows[1], *a2 = p->a + a_rows[2], *a3 = p->a + a_rows[3];
    for (int64_t j = 0; j < p->width; j += STRIP) {
        catch_up(f, (int)terms * 8);
        vec s00 = load(p->start + j), s01 = load(p->start + j + LANES), s10 = s00, s11 = s01, s20 = s00, s21 = s01, s30 = s00, s31 = s01;
        for (int64_t t = -terms; t != 0; t++) {
            const int64_t k = opaque_index(a_terms[t]);
            const vec b0 = in_register(load(b + b_terms[t])), b1 = in_register(load(b + b_terms[t] + LANES));
            s00 += load(a0 + k) * b0, s01 += load(a0 + k + LANES) * b1;
            s10 += load(a1 + k) * b0, s11 += load(a1 + k + LANES) * b1;
            s20 += load(a2 + k) * b0, s21 += load(a2 + k + LANES) * b1;
            s30 += load(a3 + k) * b0, s31 += load(a3 + k + LANES) * b1;
        }
        real *const c = p->c + j;
        real *const c0 = c + c_rows[0];
        store(c0, s00), store(c0 + LANES, s01);
        real *const c1 = c + c_rows[1];
        store(c1, s10), store(c1 + LANES, s11);
        real *const c2 = c + c_rows[2];
        store(c2, s20), store(c2 + LANES, s21);
        real *const c3 = c + c_rows[3];
        store(c3, s30), store(c3 + LANES, s31);
        b = opaque(b + STRIP), a0 = opaque(a0 + STRIP), a1 = opaque(a1 + STRIP), a2 = opaque(a2 + STRIP), a3 = opaque(a3 + STRIP);
    }
}

static void stencil_5(const lane_product *p, const int64_t *a_rows, const int64_t *c_rows, fetcher *f)
{
    const int64_t terms = p->terms, *const a_terms = p->a_terms + terms, *const b_terms = p->b_terms + terms;
    const real *b = p->b, *a0 = p->a + a_rows[0], *a1 = p->a + a_rows[1], *a2 = p->a + a_rows[2], *a3 = p->a + a_rows[3], *a4 = p->a + a_rows[4];
    for (int64_t j = 0; j < p->width; j += STRIP) {
        catch_up(f, (int)terms * 10);
        vec s00 = load(p->start + j), s01 = load(p->start + j + LANES), s10 = s00, s11 = s01, s20 = s00, s21 = s01, s30 = s00, s31 = s01, s40 = s00, s41 = s01;
        for (int64_t t = -terms; t != 0; t++) {
            const int64_t k = opaque_index(a_terms[t]);
            const vec b0 = in_register(load(b + b_terms[t])), b1 = in_register(load(b + b_terms[t] + LANES));
            s00 += load(a0 + k) * b0, s01 += load(a0 + k + LANES) * b1;
            s10 += load(a1 + k) * b0, s11 += load(a1 + k + LANES) * b1;
            s20 += load(a2 + k) * b0, s21 += load(a2 + k + LANES) * b1;
            s30 += load(a3 + k) * b0, s31 += load(a3 + k + LANES) * b1;
            s40 += load(a4 + k) * b0, s41 += load(a4 + k + LANES) * b1;
        }
        real *const c = p->c + j;
        real *const c0 = c + c_rows[0];
        store(c0, s00), store(c0 + LANES, s01);
        real *const c1 = c + c_rows[1];
        store(c1, s10), store(c1 + LANES, s11);
        real *const c2 = c + c_rows[2];
        store(c2, s20), store(c2 + LANES, s21);
        real *const c3 = c + c_rows[3];
        store(c3, s30), store(c3 + LANES, s31);
        real *const c4 = c + c_rows[4];
        store(c4, s40), store(c4 + LANES, s41);
        b = opaque(b + STRIP), a0 = opaque(a0 + STRIP), a1 = opaque(a1 + STRIP), a2 = opaque(a2 + STRIP), a3 = opaque(a3 + STRIP), a4 = opaque(a4 + STRIP);
    }
}

static void stencil_6(const lane_product *p, const int64_t *a_rows, const int64_t *c_rows, fetcher *f)
{
    const int64_t terms = p->terms, *const a_terms = p->a_terms + terms, *const b_terms = p->b_terms + terms;
    const real *b = p->b, *a0 = p->a + a_rows[0], *a1 = p->a + a_rows[1], *a2 = p->a + a_rows[2], *a3 = p->a + a_rows[3], *a4 = p->a + a_rows[4], *a5 = p->a + a_rows[5];
    for (int64_t j = 0; j < p->width; j += STRIP) {
        catch_up(f, (int)terms * 12);
        vec s00 = load(p->start + j), s01 = load(p->start + j + LANES), s10 = s00, s11 = s01, s20 = s00, s21 = s01, s30 = s00, s31 = s01, s40 = s00, s41 = s01, s50 = s00, s51 = s01;
        for (int64_t t = -terms; t != 0; t++) {
            const int64_t k = opaque_index(a_terms[t]);
            const vec b0 = in_register(load(b + b_terms[t])), b1 = in_register(load(b + b_terms[t] + LANES));
            s00 += load(a0 + k) * b0, s01 += load(a0 + k + LANES) * b1;
            s10 += load(a1 + k) * b0, s11 += load(a1 + k + LANES) * b1;
            s20 += load(a2 + k) * b0, s21 += load(a2 + k + LANES) * b1;
            s30 += load(a3 + k) * b0, s31 += load(a3 + k + LANES) * b1;
            s40 += load(a4 + k) * b0, s41 += load(a4 + k + LANES) * b1;
            s50 += load(a5 + k) * b0, s51 += load(a5 + k + LANES) * b1;
        }
        real *const c = p->c + j;
        real *const c0 = c + c_rows[0];
        store(c0, s00), store(c0 + LANES, s01);
        real *const c1 = c + c_rows[1];
        store(c1, s10), store(c1 + LANES, s11);
        real *const c2 = c + c_rows[2];
        store(c2, s20), store(c2 + LANES, s21);
        real *const c3 = c + c_rows[3];
        store(c3, s30), store(c3 + LANES, s31);
        real *const c4 = c + c_rows[4];
        store(c4, s40), store(c4 + LANES, s41);
        real *const c5 = c + c_rows[5];
        store(c5, s50), store(c5 + LANES, s51);
        b = opaque(b + STRIP), a0 = opaque(a0 + STRIP), a1 = opaque(a1 + STRIP), a2 = opaque(a2 + STRIP), a3 = opaque(a3 + STRIP), a4 = opaque(a4 + STRIP), a5 = opaque(a5 + STRIP);
    }
}

/* By whether the tile is split, and by its rows less one. */
static stencil_kernel *const stencil_kernels[1 + SPLITS][STENCIL_ROWS] = {
    [0] = {stencil_1, stencil_2, stencil_3, stencil_4, stencil_5, stencil_6},
};

#endif
