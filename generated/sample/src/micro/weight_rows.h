/* Products of a few positions with rows of the weight, read where they lie. Row i starts at
 * w + i*w_step, and nothing past its `length` elements is touched. */
#ifndef SAMPLE_MICRO_WEIGHT_ROWS_H
#define SAMPLE_MICRO_WEIGHT_ROWS_H

#include "elements.h"
#include "fetcher.h"

enum { FEW_POSITIONS = 3, ROWS_AT_ONCE = 4 };

typedef struct weight_rows {
    const element *w;
    int64_t w_step, count, length;
} weight_rows;

/* `a` and `c` have a row for each position, at these steps. */
typedef void rows_kernel(const weight_rows *p, const real *a, int64_t a_step, real *c, int64_t c_step, fetcher *f);

/* The vector at c[r][i*LANES] gets the terms a[r][k] * w[i][k], each in the lane of its k. It takes
 * ROWS_AT_ONCE rows, repeating the last if there are fewer. `a` ends in zeros. */
static void dot_rows_1(const weight_rows *p, const real *a, int64_t a_step, real *c, int64_t c_step, fetcher *f)
{
    const element *const w0 = p->w;
    const element *const w1 = p->count > 1 ? w0 + p->w_step : w0;
    const element *const w2 = p->count > 2 ? w1 + p->w_step : w1;
    const element *const w3 = p->count > 3 ? w2 + p->w_step : w2;
    const int64_t whole = p->length / LANES * LANES;
    int64_t wait = f->wait, k = 0;
    vec s00 = {0}, s01 = {0}, s02 = {0}, s03 = {0};
    vec b;
    for (; k < whole; k = opaque_index(k + LANES)) {
        tick(f, &wait, 4);
        const vec a0 = in_register(load(a + 0 * a_step + k));
        b = in_register(widen(w0 + k)); s00 = add_product(s00, a0, b);
        b = in_register(widen(w1 + k)); s01 = add_product(s01, a0, b);
        b = in_register(widen(w2 + k)); s02 = add_product(s02, a0, b);
        b = in_register(widen(w3 + k)); s03 = add_product(s03, a0, b);
    }
    if (k < p->length) {
        const int rest = (int)(p->length - k);
        const vec a0 = in_register(load(a + 0 * a_step + k));
        b = in_register(widen_some(w0 + k, rest)); s00 = add_product(s00, a0, b);
        b = in_register(widen_some(w1 + k, rest)); s01 = add_product(s01, a0, b);
        b = in_register(widen_some(w2 + k, rest)); s02 = add_product(s02, a0, b);
        b = in_register(widen_some(w3 + k, rest)); s03 = add_product(s03, a0, b);
    }
    f->wait = wait;
 store(c + 0 * c_step + 0 * LANES, s00); store(c + 0 * c_step + 1 * LANES, s01); store(c + 0 * c_step + 2 * LANES, s02); store(c + 0 * c_step + 3 * LANES, s03);
}

/* c[r][k] += sum over i of a[r][i] * w[i][k], in whole vectors. */
static void combine_rows_1(const weight_rows *p, const real *a, int64_t a_step, real *c, int64_t c_step, fetcher *f)
{
    const real *const end = a + p->count;
    const int64_t w_step = p->w_step, length = p->length;
    int64_t wait = f->wait, k = 0;
    vec b;
    for (; k + 4 * LANES <= length; k += 4 * LANES) {
        vec s00 = {0}, s01 = {0}, s02 = {0}, s03 = {0};
        const element *w = p->w + k;
        for (const real *term = a; term != end; term++, w += w_step) {
            tick(f, &wait, 4);
            const vec a0 = in_register(splat(term[0 * a_step]));
            b = in_register(widen(w + 0 * LANES)); s00 = add_product(s00, a0, b);
            b = in_register(widen(w + 1 * LANES)); s01 = add_product(s01, a0, b);
            b = in_register(widen(w + 2 * LANES)); s02 = add_product(s02, a0, b);
            b = in_register(widen(w + 3 * LANES)); s03 = add_product(s03, a0, b);
        }
 add_to(c + 0 * c_step + k + 0 * LANES, s00); add_to(c + 0 * c_step + k + 1 * LANES, s01); add_to(c + 0 * c_step + k + 2 * LANES, s02); add_to(c + 0 * c_step + k + 3 * LANES, s03);
    }
    for (; k + 2 * LANES <= length; k += 2 * LANES) {
        vec s00 = {0}, s01 = {0};
        const element *w = p->w + k;
        for (const real *term = a; term != end; term++, w += w_step) {
            tick(f, &wait, 2);
            const vec a0 = in_register(splat(term[0 * a_step]));
            b = in_register(widen(w + 0 * LANES)); s00 = add_product(s00, a0, b);
            b = in_register(widen(w + 1 * LANES)); s01 = add_product(s01, a0, b);
        }
 add_to(c + 0 * c_step + k + 0 * LANES, s00); add_to(c + 0 * c_step + k + 1 * LANES, s01);
    }
    for (; k < length; k += LANES) {
        const int rest = length - k < LANES ? (int)(length - k) : LANES;
        vec s00 = {0};
        const element *w = p->w + k;
        for (const real *term = a; term != end; term++, w += w_step) {
            tick(f, &wait, 1);
            const vec a0 = in_register(splat(term[0 * a_step]));
            b = in_register(widen_some(w + 0 * LANES, rest)); s00 = add_product(s00, a0, b);
        }
 add_to(c + 0 * c_step + k + 0 * LANES, s00);
    }
    f->wait = wait;
}

/* The vector at c[r][i*LANES] gets the terms a[r][k] * w[i][k], each in the lane of its k. It takes
 * ROWS_AT_ONCE rows, repeating the last if there are fewer. `a` ends in zeros. */
static void dot_rows_2(const weight_rows *p, const real *a, int64_t a_step, real *c, int64_t c_step, fetcher *f)
{
    const element *const w0 = p->w;
    const element *const w1 = p->count > 1 ? w0 + p->w_step : w0;
    const element *const w2 = p->count > 2 ? w1 + p->w_step : w1;
    const element *const w3 = p->count > 3 ? w2 + p->w_step : w2;
    const int64_t whole = p->length / LANES * LANES;
    int64_t wait = f->wait, k = 0;
    vec s00 = {0}, s01 = {0}, s02 = {0}, s03 = {0}, s10 = {0}, s11 = {0}, s12 = {0}, s13 = {0};
    vec b;
    for (; k < whole; k = opaque_index(k + LANES)) {
        tick(f, &wait, 8);
        const vec a0 = in_register(load(a + 0 * a_step + k)), a1 = in_register(load(a + 1 * a_step + k));
        b = in_register(widen(w0 + k)); s00 = add_product(s00, a0, b); s10 = add_product(s10, a1, b);
        b = in_register(widen(w1 + k)); s01 = add_product(s01, a0, b); s11 = add_product(s11, a1, b);
        b = in_register(widen(w2 + k)); s02 = add_product(s02, a0, b); s12 = add_product(s12, a1, b);
        b = in_register(widen(w3 + k)); s03 = add_product(s03, a0, b); s13 = add_product(s13, a1, b);
    }
    if (k < p->length) {
        const int rest = (int)(p->length - k);
        const vec a0 = in_register(load(a + 0 * a_step + k)), a1 = in_register(load(a + 1 * a_step + k));
        b = in_register(widen_some(w0 + k, rest)); s00 = add_product(s00, a0, b); s10 = add_product(s10, a1, b);
        b = in_register(widen_some(w1 + k, rest)); s01 = add_product(s01, a0, b); s11 = add_product(s11, a1, b);
        b = in_register(widen_some(w2 + k, rest)); s02 = add_product(s02, a0, b); s12 = add_product(s12, a1, b);
        b = in_register(widen_some(w3 + k, rest)); s03 = add_product(s03, a0, b); s13 = add_product(s13, a1, b);
    }
    f->wait = wait;
 store(c + 0 * c_step + 0 * LANES, s00); store(c + 0 * c_step + 1 * LANES, s01); store(c + 0 * c_step + 2 * LANES, s02); store(c + 0 * c_step + 3 * LANES, s03);
 store(c + 1 * c_step + 0 * LANES, s10); store(c + 1 * c_step + 1 * LANES, s11); store(c + 1 * c_step + 2 * LANES, s12); store(c + 1 * c_step + 3 * LANES, s13);
}

/* c[r][k] += sum over i of a[r][i] * w[i][k], in whole vectors. */
static void combine_rows_2(const weight_rows *p, const real *a, int64_t a_step, real *c, int64_t c_step, fetcher *f)
{
    const real *const end = a + p->count;
    const int64_t w_step = p->w_step, length = p->length;
    int64_t wait = f->wait, k = 0;
    vec b;
    for (; k + 4 * LANES <= length; k += 4 * LANES) {
        vec s00 = {0}, s01 = {0}, s02 = {0}, s03 = {0}, s10 = {0}, s11 = {0}, s12 = {0}, s13 = {0};
        const element *w = p->w + k;
        for (const real *term = a; term != end; term++, w += w_step) {
            tick(f, &wait, 8);
            const vec a0 = in_register(splat(term[0 * a_step])), a1 = in_register(splat(term[1 * a_step]));
            b = in_register(widen(w + 0 * LANES)); s00 = add_product(s00, a0, b); s10 = add_product(s10, a1, b);
            b = in_register(widen(w + 1 * LANES)); s01 = add_product(s01, a0, b); s11 = add_product(s11, a1, b);
            b = in_register(widen(w + 2 * LANES)); s02 = add_product(s02, a0, b); s12 = add_product(s12, a1, b);
            b = in_register(widen(w + 3 * LANES)); s03 = add_product(s03, a0, b); s13 = add_product(s13, a1, b);
        }
 add_to(c + 0 * c_step + k + 0 * LANES, s00); add_to(c + 0 * c_step + k + 1 * LANES, s01); add_to(c + 0 * c_step + k + 2 * LANES, s02); add_to(c + 0 * c_step + k + 3 * LANES, s03);
 add_to(c + 1 * c_step + k + 0 * LANES, s10); add_to(c + 1 * c_step + k + 1 * LANES, s11); add_to(c + 1 * c_step + k + 2 * LANES, s12); add_to(c + 1 * c_step + k + 3 * LANES, s13);
    }
    for (; k + 2 * LANES <= length; k += 2 * LANES) {
        vec s00 = {0}, s01 = {0}, s10 = {0}, s11 = {0};
        const element *w = p->w + k;
        for (const real *term = a; term != end; term++, w += w_step) {
            tick(f, &wait, 4);
            const vec a0 = in_register(splat(term[0 * a_step])), a1 = in_register(splat(term[1 * a_step]));
            b = in_register(widen(w + 0 * LANES)); s00 = add_product(s00, a0, b); s10 = add_product(s10, a1, b);
            b = in_register(widen(w + 1 * LANES)); s01 = add_product(s01, a0, b); s11 = add_product(s11, a1, b);
        }
 add_to(c + 0 * c_step + k + 0 * LANES, s00); add_to(c + 0 * c_step + k + 1 * LANES, s01);
 add_to(c + 1 * c_step + k + 0 * LANES, s10); add_to(c + 1 * c_step + k + 1 * LANES, s11);
    }
    for (; k < length; k += LANES) {
        const int rest = length - k < LANES ? (int)(length - k) : LANES;
        vec s00 = {0}, s10 = {0};
        const element *w = p->w + k;
        for (const real *term = a; term != end; term++, w += w_step) {
            tick(f, &wait, 2);
            const vec a0 = in_register(splat(term[0 * a_step])), a1 = in_register(splat(term[1 * a_step]));
            b = in_register(widen_some(w + 0 * LANES, rest)); s00 = add_product(s00, a0, b); s10 = add_product(s10, a1, b);
        }
 add_to(c + 0 * c_step + k + 0 * LANES, s00);
 add_to(c + 1 * c_step + k + 0 * LANES, s10);
    }
    f->wait = wait;
}

/* The vector at c[r][i*LANES] gets the terms a[r][k] * w[i][k], each in the lane of its k. It takes
 * ROWS_AT_ONCE rows, repeating the last if there are fewer. `a` ends in zeros. */
static void dot_rows_3(const weight_rows *p, const real *a, int64_t a_step, real *c, int64_t c_step, fetcher *f)
{
    const element *const w0 = p->w;
    const element *const w1 = p->count > 1 ? w0 + p->w_step : w0;
    const element *const w2 = p->count > 2 ? w1 + p->w_step : w1;
    const element *const w3 = p->count > 3 ? w2 + p->w_step : w2;
    const int64_t whole = p->length / LANES * LANES;
    int64_t wait = f->wait, k = 0;
    vec s00 = {0}, s01 = {0}, s02 = {0}, s03 = {0}, s10 = {0}, s11 = {0}, s12 = {0}, s13 = {0}, s20 = {0}, s21 = {0}, s22 = {0}, s23 = {0};
    vec b;
    for (; k < whole; k = opaque_index(k + LANES)) {
        tick(f, &wait, 12);
        const vec a0 = in_register(load(a + 0 * a_step + k)), a1 = in_register(load(a + 1 * a_step + k)), a2 = in_register(load(a + 2 * a_step + k));
        b = in_register(widen(w0 + k)); s00 = add_product(s00, a0, b); s10 = add_product(s10, a1, b); s20 = add_product(s20, a2, b);
        b = in_register(widen(w1 + k)); s01 = add_product(s01, a0, b); s11 = add_product(s11, a1, b); s21 = add_product(s21, a2, b);
        b = in_register(widen(w2 + k)); s02 = add_product(s02, a0, b); s12 = add_product(s12, a1, b); s22 = add_product(s22, a2, b);
        b = in_register(widen(w3 + k)); s03 = add_product(s03, a0, b); s13 = add_product(s13, a1, b); s23 = add_product(s23, a2, b);
    }
    if (k < p->length) {
        const int rest = (int)(p->length - k);
        const vec a0 = in_register(load(a + 0 * a_step + k)), a1 = in_register(load(a + 1 * a_step + k)), a2 = in_register(load(a + 2 * a_step + k));
        b = in_register(widen_some(w0 + k, rest)); s00 = add_product(s00, a0, b); s10 = add_product(s10, a1, b); s20 = add_product(s20, a2, b);
        b = in_register(widen_some(w1 + k, rest)); s01 = add_product(s01, a0, b); s11 = add_product(s11, a1, b); s21 = add_product(s21, a2, b);
        b = in_register(widen_some(w2 + k, rest)); s02 = add_product(s02, a0, b); s12 = add_product(s12, a1, b); s22 = add_product(s22, a2, b);
        b = in_register(widen_some(w3 + k, rest)); s03 = add_product(s03, a0, b); s13 = add_product(s13, a1, b); s23 = add_product(s23, a2, b);
    }
    f->wait = wait;
 store(c + 0 * c_step + 0 * LANES, s00); store(c + 0 * c_step + 1 * LANES, s01); store(c + 0 * c_step + 2 * LANES, s02); store(c + 0 * c_step + 3 * LANES, s03);
 store(c + 1 * c_step + 0 * LANES, s10); store(c + 1 * c_step + 1 * LANES, s11); store(c + 1 * c_step + 2 * LANES, s12); store(c + 1 * c_step + 3 * LANES, s13);
 store(c + 2 * c_step + 0 * LANES, s20); store(c + 2 * c_step + 1 * LANES, s21); store(c + 2 * c_step + 2 * LANES, s22); store(c + 2 * c_step + 3 * LANES, s23);
}

/* c[r][k] += sum over i of a[r][i] * w[i][k], in whole vectors. */
static void combine_rows_3(const weight_rows *p, const real *a, int64_t a_step, real *c, int64_t c_step, fetcher *f)
{
    const real *const end = a + p->count;
    const int64_t w_step = p->w_step, length = p->length;
    int64_t wait = f->wait, k = 0;
    vec b;
    for (; k + 4 * LANES <= length; k += 4 * LANES) {
        vec s00 = {0}, s01 = {0}, s02 = {0}, s03 = {0}, s10 = {0}, s11 = {0}, s12 = {0}, s13 = {0}, s20 = {0}, s21 = {0}, s22 = {0}, s23 = {0};
        const element *w = p->w + k;
        for (const real *term = a; term != end; term++, w += w_step) {
            tick(f, &wait, 12);
            const vec a0 = in_register(splat(term[0 * a_step])), a1 = in_register(splat(term[1 * a_step])), a2 = in_register(splat(term[2 * a_step]));
            b = in_register(widen(w + 0 * LANES)); s00 = add_product(s00, a0, b); s10 = add_product(s10, a1, b); s20 = add_product(s20, a2, b);
            b = in_register(widen(w + 1 * LANES)); s01 = add_product(s01, a0, b); s11 = add_product(s11, a1, b); s21 = add_product(s21, a2, b);
            b = in_register(widen(w + 2 * LANES)); s02 = add_product(s02, a0, b); s12 = add_product(s12, a1, b); s22 = add_product(s22, a2, b);
            b = in_register(widen(w + 3 * LANES)); s03 = add_product(s03, a0, b); s13 = add_product(s13, a1, b); s23 = add_product(s23, a2, b);
        }
 add_to(c + 0 * c_step + k + 0 * LANES, s00); add_to(c + 0 * c_step + k + 1 * LANES, s01); add_to(c + 0 * c_step + k + 2 * LANES, s02); add_to(c + 0 * c_step + k + 3 * LANES, s03);
 add_to(c + 1 * c_step + k + 0 * LANES, s10); add_to(c + 1 * c_step + k + 1 * LANES, s11); add_to(c + 1 * c_step + k + 2 * LANES, s12); add_to(c + 1 * c_step + k + 3 * LANES, s13);
 add_to(c + 2 * c_step + k + 0 * LANES, s20); add_to(c + 2 * c_step + k + 1 * LANES, s21); add_to(c + 2 * c_step + k + 2 * LANES, s22); add_to(c + 2 * c_step + k + 3 * LANES, s23);
    }
    for (; k + 2 * LANES <= length; k += 2 * LANES) {
        vec s00 = {0}, s01 = {0}, s10 = {0}, s11 = {0}, s20 = {0}, s21 = {0};
        const element *w = p->w + k;
        for (const real *term = a; term != end; term++, w += w_step) {
            tick(f, &wait, 6);
            const vec a0 = in_register(splat(term[0 * a_step])), a1 = in_register(splat(term[1 * a_step])), a2 = in_register(splat(term[2 * a_step]));
            b = in_register(widen(w + 0 * LANES)); s00 = add_product(s00, a0, b); s10 = add_product(s10, a1, b); s20 = add_product(s20, a2, b);
            b = in_register(widen(w + 1 * LANES)); s01 = add_product(s01, a0, b); s11 = add_product(s11, a1, b); s21 = add_product(s21, a2, b);
        }
 add_to(c + 0 * c_step + k + 0 * LANES, s00); add_to(c + 0 * c_step + k + 1 * LANES, s01);
 add_to(c + 1 * c_step + k + 0 * LANES, s10); add_to(c + 1 * c_step + k + 1 * LANES, s11);
 add_to(c + 2 * c_step + k + 0 * LANES, s20); add_to(c + 2 * c_step + k + 1 * LANES, s21);
    }
    for (; k < length; k += LANES) {
        const int rest = length - k < LANES ? (int)(length - k) : LANES;
        vec s00 = {0}, s10 = {0}, s20 = {0};
        const element *w = p->w + k;
        for (const real *term = a; term != end; term++, w += w_step) {
            tick(f, &wait, 3);
            const vec a0 = in_register(splat(term[0 * a_step])), a1 = in_register(splat(term[1 * a_step])), a2 = in_register(splat(term[2 * a_step]));
            b = in_register(widen_some(w + 0 * LANES, rest)); s00 = add_product(s00, a0, b); s10 = add_product(s10, a1, b); s20 = add_product(s20, a2, b);
        }
 add_to(c + 0 * c_step + k + 0 * LANES, s00);
 add_to(c + 1 * c_step + k + 0 * LANES, s10);
 add_to(c + 2 * c_step + k + 0 * LANES, s20);
    }
    f->wait = wait;
}

/* By the count of positions, less one. */
static rows_kernel *const dot_rows[] = {dot_rows_1, dot_rows_2, dot_rows_3};
static rows_kernel *const combine_rows[] = {combine_rows_1, combine_rows_2, combine_rows_3};

#endif
