/* The data passes' kernel for groups of 4 or 8 channels, which lie side by side in a vector. Sum i of a
 * row collects what each lane gives to the lane whose number differs by an exclusive or with i. So
 * no source is shuffled, only the finished sums, four at a time. For row r and lane j it computes
 *
 *     c[c_rows[r] + j] = start[j] + sum over t, and i < size, of
 *         a[a_rows[r] + a_terms[t] + (j ^ i)] * b[b_terms[t] + i*LANES + (j ^ i)]. */
#ifndef SAMPLE_MICRO_QUADS_H
#define SAMPLE_MICRO_QUADS_H

#include "strips.h"

INLINE vec swap_1(vec v) { return SHUFFLE(v, v, 1, 0, 3, 2, 5, 4, 7, 6); }
INLINE vec swap_2(vec v) { return SHUFFLE(v, v, 2, 3, 0, 1, 6, 7, 4, 5); }
INLINE vec swap_4(vec v) { return SHUFFLE(v, v, 4, 5, 6, 7, 0, 1, 2, 3); }

/* Computes `tiles` tiles, each with the rows that follow those of the last. */
typedef void quad_kernel(const lane_product *p, int size, const int64_t *a_rows, const int64_t *c_rows, int64_t tiles, fetcher *f);

static void quads_1(const lane_product *p, int size, const int64_t *a_rows, const int64_t *c_rows, int64_t tiles, fetcher *f)
{
    const int64_t *const a_terms = p->a_terms + p->terms, *const b_terms = p->b_terms + p->terms;
    int64_t wait = f->wait;
    volatile vec upper[1] = { {0} }; /* the sums for i >= 4, for which no register is free */
    for (; tiles > 0; tiles--, a_rows += 1, c_rows += 1)
        for (int first = size - 4; first >= 0; first -= 4) {
            const real *const b = opaque(p->b + first * LANES);
            const real *const a0 = opaque(p->a + a_rows[0]);
            vec s00 = {0}, s01 = {0}, s02 = {0}, s03 = {0};
            for (wait -= 4 * p->terms; wait < 0;)
                wait += fetch_next(f);
            for (int64_t t = -p->terms; t != 0; t++) {
                const int64_t k = opaque_index(a_terms[t]);
                const real *const weights = b + b_terms[t];
                vec w, x0 = in_register(load(a0 + k));
                w = in_register(load(weights + 0 * LANES)); s00 = add_product(s00, x0, w);
                w = in_register(load(weights + 1 * LANES)); s01 = add_product(s01, x0, w);
                w = in_register(load(weights + 2 * LANES)); s02 = add_product(s02, x0, w);
                w = in_register(load(weights + 3 * LANES)); s03 = add_product(s03, x0, w);
            }
            s00 = (s00 + swap_1(s01)) + swap_2(s02 + swap_1(s03));
            if (first + 4 < size)
                s00 += swap_4(upper[0]);
            if (first > 0) {
                upper[0] = s00;
                continue;
            }
            const vec start = load(p->start);
            store(p->c + c_rows[0], s00 + start);
        }
    f->wait = wait;
}

static void quads_2(const lane_product *p, int size, const int64_t *a_rows, const int64_t *c_rows, int64_t tiles, fetcher *f)
{
    const int64_t *const a_terms = p->a_terms + p->terms, *const b_terms = p->b_terms + p->terms;
    int64_t wait = f->wait;
    volatile vec upper[2] = { {0} }; /* the sums for i >= 4, for which no register is free */
    for (; tiles > 0; tiles--, a_rows += 2, c_rows += 2)
        for (int first = size - 4; first >= 0; first -= 4) {
            const real *const b = opaque(p->b + first * LANES);
            const real *const a0 = opaque(p->a + a_rows[0]);
            vec s00 = {0}, s01 = {0}, s02 = {0}, s03 = {0};
            const real *const a1 = opaque(p->a + a_rows[1]);
            vec s10 = {0}, s11 = {0}, s12 = {0}, s13 = {0};
            for (wait -= 8 * p->terms; wait < 0;)
                wait += fetch_next(f);
            for (int64_t t = -p->terms; t != 0; t++) {
                const int64_t k = opaque_index(a_terms[t]);
                const real *const weights = b + b_terms[t];
                vec w, x0 = in_register(load(a0 + k)), x1 = in_register(load(a1 + k));
                w = in_register(load(weights + 0 * LANES)); s00 = add_product(s00, x0, w); s10 = add_product(s10, x1, w);
                w = in_register(load(weights + 1 * LANES)); s01 = add_product(s01, x0, w); s11 = add_product(s11, x1, w);
                w = in_register(load(weights + 2 * LANES)); s02 = add_product(s02, x0, w); s12 = add_product(s12, x1, w);
                w = in_register(load(weights + 3 * LANES)); s03 = add_product(s03, x0, w); s13 = add_product(s13, x1, w);
            }
            s00 = (s00 + swap_1(s01)) + swap_2(s02 + swap_1(s03));
            s10 = (s10 + swap_1(s11)) + swap_2(s12 + swap_1(s13));
            if (first + 4 < size)
                s00 += swap_4(upper[0]), s10 += swap_4(upper[1]);
            if (first > 0) {
                upper[0] = s00, upper[1] = s10;
                continue;
            }
            const vec start = load(p->start);
            store(p->c + c_rows[0], s00 + start);
            store(p->c + c_rows[1], s10 + start);
        }
    f->wait = wait;
}

static void quads_3(const lane_product *p, int size, const int64_t *a_rows, const int64_t *c_rows, int64_t tiles, fetcher *f)
{
    const int64_t *const a_terms = p->a_terms + p->terms, *const b_terms = p->b_terms + p->terms;
    int64_t wait = f->wait;
    volatile vec upper[3] = { {0} }; /* the sums for i >= 4, for which no register is free */
    for (; tiles > 0; tiles--, a_rows += 3, c_rows += 3)
        for (int first = size - 4; first >= 0; first -= 4) {
            const real *const b = opaque(p->b + first * LANES);
            const real *const a0 = opaque(p->a + a_rows[0]);
            vec s00 = {0}, s01 = {0}, s02 = {0}, s03 = {0};
            const real *const a1 = opaque(p->a + a_rows[1]);
            vec s10 = {0}, s11 = {0}, s12 = {0}, s13 = {0};
            const real *const a2 = opaque(p->a + a_rows[2]);
            vec s20 = {0}, s21 = {0}, s22 = {0}, s23 = {0};
            for (wait -= 12 * p->terms; wait < 0;)
                wait += fetch_next(f);
            for (int64_t t = -p->terms; t != 0; t++) {
                const int64_t k = opaque_index(a_terms[t]);
                const real *const weights = b + b_terms[t];
                vec w, x0 = in_register(load(a0 + k)), x1 = in_register(load(a1 + k)), x2 = in_register(load(a2 + k));
                w = in_register(load(weights + 0 * LANES)); s00 = add_product(s00, x0, w); s10 = add_product(s10, x1, w); s20 = add_product(s20, x2, w);
                w = in_register(load(weights + 1 * LANES)); s01 = add_product(s01, x0, w); s11 = add_product(s11, x1, w); s21 = add_product(s21, x2, w);
                w = in_register(load(weights + 2 * LANES)); s02 = add_product(s02, x0, w); s12 = add_product(s12, x1, w); s22 = add_product(s22, x2, w);
                w = in_register(load(weights + 3 * LANES)); s03 = add_product(s03, x0, w); s13 = add_product(s13, x1, w); s23 = add_product(s23, x2, w);
            }
            s00 = (s00 + swap_1(s01)) + swap_2(s02 + swap_1(s03));
            s10 = (s10 + swap_1(s11)) + swap_2(s12 + swap_1(s13));
            s20 = (s20 + swap_1(s21)) + swap_2(s22 + swap_1(s23));
            if (first + 4 < size)
                s00 += swap_4(upper[0]), s10 += swap_4(upper[1]), s20 += swap_4(upper[2]);
            if (first > 0) {
                upper[0] = s00, upper[1] = s10, upper[2] = s20;
                continue;
            }
            const vec start = load(p->start);
            store(p->c + c_rows[0], s00 + start);
            store(p->c + c_rows[1], s10 + start);
            store(p->c + c_rows[2], s20 + start);
        }
    f->wait = wait;
}

static quad_kernel *const quad_kernels[QUAD_ROWS] = {quads_1, quads_2, quads_3};

#endif
