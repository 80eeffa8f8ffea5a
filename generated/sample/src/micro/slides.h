/* The depthwise kernel. A block of weights stays in registers and slides along rows, for one vector
 * of channels. At each of `length` positions j of each of `rows` rows it computes
 *
 *     result[j*result_step] = (start ? *start : result[j*result_step])
 *         + sum over the block's taps k and rows r of source[taps[r].a_start + (j + k)*source_step] * w[taps[r].b_start + k*w_step]
 *
 * without the terms whose j + k is outside [low, high). Each source vector is read once. */
#ifndef SAMPLE_MICRO_SLIDES_H
#define SAMPLE_MICRO_SLIDES_H

#include "blocks.h"

typedef struct slide {
    const real *source, *w, *start;
    real *result;
    const term_run *taps;
    int64_t source_step, w_step, result_step, source_row, result_row;
    int64_t rows, length, low, high;
} slide;

typedef void slide_kernel(const slide *p, fetcher *f);

static void slide_1x1(const slide *p, fetcher *f)
{
    const int64_t step = p->source_step, result_step = p->result_step, old_step = p->start ? 0 : result_step;
    const uint64_t inside = (uint64_t)(p->high - p->low);
    const int64_t first = p->low < 0 ? p->low : 0, end = p->length + 0 - p->low;
    const real *const w0 = p->w + p->taps[0].b_start;
    const vec w00 = load(w0);
    for (int64_t row = 0; row < p->rows; row++) {
        const real *const x0 = opaque(p->source + row * p->source_row + p->taps[0].a_start);
        real *y = p->result + row * p->result_row;
        const real *old = p->start ? p->start : y;
        vec v, s0 = {0};
        for (int64_t i = first - p->low, at = first * step;;) {
            catch_up(f, 1);
            if (LIKELY((uint64_t)i < inside)) {
                v = in_register(load(x0 + at)); s0 = in_register(v * w00);
            } else {
                s0 = (vec){0};
            }
            store(y, load(old) + s0), y += result_step, old += old_step;
            at = opaque_index(at + step);
            if ((i = opaque_index(i + 1)) == end) break;
        }
    }
}

static void slide_2x1(const slide *p, fetcher *f)
{
    const int64_t step = p->source_step, result_step = p->result_step, old_step = p->start ? 0 : result_step;
    const uint64_t inside = (uint64_t)(p->high - p->low);
    const int64_t first = p->low < 0 ? p->low : 0, end = p->length + 0 - p->low;
    const real *const w0 = p->w + p->taps[0].b_start;
    const vec w00 = load(w0);
    const real *const w1 = p->w + p->taps[1].b_start;
    const vec w10 = load(w1);
    for (int64_t row = 0; row < p->rows; row++) {
        const real *const x0 = opaque(p->source + row * p->source_row + p->taps[0].a_start);
        const real *const x1 = opaque(p->source + row * p->source_row + p->taps[1].a_start);
        real *y = p->result + row * p->result_row;
        const real *old = p->start ? p->start : y;
        vec v, s0 = {0};
        for (int64_t i = first - p->low, at = first * step;;) {
            catch_up(f, 2);
            if (LIKELY((uint64_t)i < inside)) {
                v = in_register(load(x0 + at)); s0 = in_register(v * w00);
                v = in_register(load(x1 + at)); s0 += v * w10;
            } else {
                s0 = (vec){0};
            }
            store(y, load(old) + s0), y += result_step, old += old_step;
            at = opaque_index(at + step);
            if ((i = opaque_index(i + 1)) == end) break;
        }
    }
}

static void slide_3x1(const slide *p, fetcher *f)
{
    const int64_t step = p->source_step, result_step = p->result_step, old_step = p->start ? 0 : result_step;
    const uint64_t inside = (uint64_t)(p->high - p->low);
    const int64_t first = p->low < 0 ? p->low : 0, end = p->length + 0 - p->low;
    const real *const w0 = p->w + p->taps[0].b_start;
    const vec w00 = load(w0);
    const real *const w1 = p->w + p->taps[1].b_start;
    const vec w10 = load(w1);
    const real *const w2 = p->w + p->taps[2].b_start;
    const vec w20 = load(w2);
    for (int64_t row = 0; row < p->rows; row++) {
        const real *const x0 = opaque(p->source + row * p->source_row + p->taps[0].a_start);
        const real *const x1 = opaque(p->source + row * p->source_row + p->taps[1].a_start);
        const real *const x2 = opaque(p->source + row * p->source_row + p->taps[2].a_start);
        real *y = p->result + row * p->result_row;
        const real *old = p->start ? p->start : y;
        vec v, s0 = {0};
        for (int64_t i = first - p->low, at = first * step;;) {
            catch_up(f, 3);
            if (LIKELY((uint64_t)i < inside)) {
                v = in_register(load(x0 + at)); s0 = in_register(v * w00);
                v = in_register(load(x1 + at)); s0 += v * w10;
                v = in_register(load(x2 + at)); s0 += v * w20;
            } else {
                s0 = (vec){0};
            }
            store(y, load(old) + s0), y += result_step, old += old_step;
            at = opaque_index(at + step);
            if ((i = opaque_index(i + 1)) == end) break;
        }
    }
}

static void slide_1x2(const slide *p, fetcher *f)
{
    const int64_t step = p->source_step, result_step = p->result_step, old_step = p->start ? 0 : result_step;
    const uint64_t inside = (uint64_t)(p->high - p->low);
    const int64_t first = p->low < 1 ? p->low : 1, end = p->length + 1 - p->low;
    const int64_t complete = 1 - p->low;
    const real *const w0 = p->w + p->taps[0].b_start;
    const vec w00 = load(w0), w01 = load(w0 + 1 * p->w_step);
    for (int64_t row = 0; row < p->rows; row++) {
        const real *const x0 = opaque(p->source + row * p->source_row + p->taps[0].a_start);
        real *y = p->result + row * p->result_row;
        const real *old = p->start ? p->start : y;
        vec v, s0 = {0}, s1 = {0};
        for (int64_t i = first - p->low, at = first * step;;) {
            catch_up(f, 4);
            if (LIKELY((uint64_t)i < inside)) {
                v = in_register(load(x0 + at)); s0 = in_register(v * w00); s1 += v * w01;
            } else {
                s0 = (vec){0};
            }
            if (LIKELY(i >= complete)) store(y, load(old) + s1), y += result_step, old += old_step;
            at = opaque_index(at + step);
            if ((i = opaque_index(i + 1)) == end) break;
            if (LIKELY((uint64_t)i < inside)) {
                v = in_register(load(x0 + at)); s1 = in_register(v * w00); s0 += v * w01;
            } else {
                s1 = (vec){0};
            }
            store(y, load(old) + s0), y += result_step, old += old_step;
            at = opaque_index(at + step);
            if ((i = opaque_index(i + 1)) == end) break;
        }
    }
}

static void slide_2x2(const slide *p, fetcher *f)
{
    const int64_t step = p->source_step, result_step = p->result_step, old_step = p->start ? 0 : result_step;
    const uint64_t inside = (uint64_t)(p->high - p->low);
    const int64_t first = p->low < 1 ? p->low : 1, end = p->length + 1 - p->low;
    const int64_t complete = 1 - p->low;
    const real *const w0 = p->w + p->taps[0].b_start;
    const vec w00 = load(w0), w01 = load(w0 + 1 * p->w_step);
    const real *const w1 = p->w + p->taps[1].b_start;
    const vec w10 = load(w1), w11 = load(w1 + 1 * p->w_step);
    for (int64_t row = 0; row < p->rows; row++) {
        const real *const x0 = opaque(p->source + row * p->source_row + p->taps[0].a_start);
        const real *const x1 = opaque(p->source + row * p->source_row + p->taps[1].a_start);
        real *y = p->result + row * p->result_row;
        const real *old = p->start ? p->start : y;
        vec v, s0 = {0}, s1 = {0};
        for (int64_t i = first - p->low, at = first * step;;) {
            catch_up(f, 8);
            if (LIKELY((uint64_t)i < inside)) {
                v = in_register(load(x0 + at)); s0 = in_register(v * w00); s1 += v * w01;
                v = in_register(load(x1 + at)); s0 += v * w10; s1 += v * w11;
            } else {
                s0 = (vec){0};
            }
            if (LIKELY(i >= complete)) store(y, load(old) + s1), y += result_step, old += old_step;
            at = opaque_index(at + step);
            if ((i = opaque_index(i + 1)) == end) break;
            if (LIKELY((uint64_t)i < inside)) {
                v = in_register(load(x0 + at)); s1 = in_register(v * w00); s0 += v * w01;
                v = in_register(load(x1 + at)); s1 += v * w10; s0 += v * w11;
            } else {
                s1 = (vec){0};
            }
            store(y, load(old) + s0), y += result_step, old += old_step;
            at = opaque_index(at + step);
            if ((i = opaque_index(i + 1)) == end) break;
        }
    }
}

static void slide_3x2(const slide *p, fetcher *f)
{
    const int64_t step = p->source_step, result_step = p->result_step, old_step = p->start ? 0 : result_step;
    const uint64_t inside = (uint64_t)(p->high - p->low);
    const int64_t first = p->low < 1 ? p->low : 1, end = p->length + 1 - p->low;
    const int64_t complete = 1 - p->low;
    const real *const w0 = p->w + p->taps[0].b_start;
    const vec w00 = load(w0), w01 = load(w0 + 1 * p->w_step);
    const real *const w1 = p->w + p->taps[1].b_start;
    const vec w10 = load(w1), w11 = load(w1 + 1 * p->w_step);
    const real *const w2 = p->w + p->taps[2].b_start;
    const vec w20 = load(w2), w21 = load(w2 + 1 * p->w_step);
    for (int64_t row = 0; row < p->rows; row++) {
        const real *const x0 = opaque(p->source + row * p->source_row + p->taps[0].a_start);
        const real *const x1 = opaque(p->source + row * p->source_row + p->taps[1].a_start);
        const real *const x2 = opaque(p->source + row * p->source_row + p->taps[2].a_start);
        real *y = p->result + row * p->result_row;
        const real *old = p->start ? p->start : y;
        vec v, s0 = {0}, s1 = {0};
        for (int64_t i = first - p->low, at = first * step;;) {
            catch_up(f, 12);
            if (LIKELY((uint64_t)i < inside)) {
                v = in_register(load(x0 + at)); s0 = in_register(v * w00); s1 += v * w01;
                v = in_register(load(x1 + at)); s0 += v * w10; s1 += v * w11;
                v = in_register(load(x2 + at)); s0 += v * w20; s1 += v * w21;
            } else {
                s0 = (vec){0};
            }
            if (LIKELY(i >= complete)) store(y, load(old) + s1), y += result_step, old += old_step;
            at = opaque_index(at + step);
            if ((i = opaque_index(i + 1)) == end) break;
            if (LIKELY((uint64_t)i < inside)) {
                v = in_register(load(x0 + at)); s1 = in_register(v * w00); s0 += v * w01;
                v = in_register(load(x1 + at)); s1 += v * w10; s0 += v * w11;
                v = in_register(load(x2 + at)); s1 += v * w20; s0 += v * w21;
            } else {
                s1 = (vec){0};
            }
            store(y, load(old) + s0), y += result_step, old += old_step;
            at = opaque_index(at + step);
            if ((i = opaque_index(i + 1)) == end) break;
        }
    }
}

static void slide_1x3(const slide *p, fetcher *f)
{
    const int64_t step = p->source_step, result_step = p->result_step, old_step = p->start ? 0 : result_step;
    const uint64_t inside = (uint64_t)(p->high - p->low);
    const int64_t first = p->low < 2 ? p->low : 2, end = p->length + 2 - p->low;
    const int64_t complete = 2 - p->low;
    const real *const w0 = p->w + p->taps[0].b_start;
    const vec w00 = load(w0), w01 = load(w0 + 1 * p->w_step), w02 = load(w0 + 2 * p->w_step);
    for (int64_t row = 0; row < p->rows; row++) {
        const real *const x0 = opaque(p->source + row * p->source_row + p->taps[0].a_start);
        real *y = p->result + row * p->result_row;
        const real *old = p->start ? p->start : y;
        vec v, s0 = {0}, s1 = {0}, s2 = {0};
        for (int64_t i = first - p->low, at = first * step;;) {
            catch_up(f, 9);
            if (LIKELY((uint64_t)i < inside)) {
                v = in_register(load(x0 + at)); s0 = in_register(v * w00); s2 += v * w01; s1 += v * w02;
            } else {
                s0 = (vec){0};
            }
            if (LIKELY(i >= complete)) store(y, load(old) + s1), y += result_step, old += old_step;
            at = opaque_index(at + step);
            if ((i = opaque_index(i + 1)) == end) break;
            if (LIKELY((uint64_t)i < inside)) {
                v = in_register(load(x0 + at)); s1 = in_register(v * w00); s0 += v * w01; s2 += v * w02;
            } else {
                s1 = (vec){0};
            }
            if (LIKELY(i >= complete)) store(y, load(old) + s2), y += result_step, old += old_step;
            at = opaque_index(at + step);
            if ((i = opaque_index(i + 1)) == end) break;
            if (LIKELY((uint64_t)i < inside)) {
                v = in_register(load(x0 + at)); s2 = in_register(v * w00); s1 += v * w01; s0 += v * w02;
            } else {
                s2 = (vec){0};
            }
            store(y, load(old) + s0), y += result_step, old += old_step;
            at = opaque_index(at + step);
            if ((i = opaque_index(i + 1)) == end) break;
        }
    }
}

static void slide_2x3(const slide *p, fetcher *f)
{
    const int64_t step = p->source_step, result_step = p->result_step, old_step = p->start ? 0 : result_step;
    const uint64_t inside = (uint64_t)(p->high - p->low);
    const int64_t first = p->low < 2 ? p->low : 2, end = p->length + 2 - p->low;
    const int64_t complete = 2 - p->low;
    const real *const w0 = p->w + p->taps[0].b_start;
    const vec w00 = load(w0), w01 = load(w0 + 1 * p->w_step), w02 = load(w0 + 2 * p->w_step);
    const real *const w1 = p->w + p->taps[1].b_start;
    const vec w10 = load(w1), w11 = load(w1 + 1 * p->w_step), w12 = load(w1 + 2 * p->w_step);
    for (int64_t row = 0; row < p->rows; row++) {
        const real *const x0 = opaque(p->source + row * p->source_row + p->taps[0].a_start);
        const real *const x1 = opaque(p->source + row * p->source_row + p->taps[1].a_start);
        real *y = p->result + row * p->result_row;
        const real *old = p->start ? p->start : y;
        vec v, s0 = {0}, s1 = {0}, s2 = {0};
        for (int64_t i = first - p->low, at = first * step;;) {
            catch_up(f, 18);
            if (LIKELY((uint64_t)i < inside)) {
                v = in_register(load(x0 + at)); s0 = in_register(v * w00); s2 += v * w01; s1 += v * w02;
                v = in_register(load(x1 + at)); s0 += v * w10; s2 += v * w11; s1 += v * w12;
            } else {
                s0 = (vec){0};
            }
            if (LIKELY(i >= complete)) store(y, load(old) + s1), y += result_step, old += old_step;
            at = opaque_index(at + step);
            if ((i = opaque_index(i + 1)) == end) break;
            if (LIKELY((uint64_t)i < inside)) {
                v = in_register(load(x0 + at)); s1 = in_register(v * w00); s0 += v * w01; s2 += v * w02;
                v = in_register(load(x1 + at)); s1 += v * w10; s0 += v * w11; s2 += v * w12;
            } else {
                s1 = (vec){0};
            }
            if (LIKELY(i >= complete)) store(y, load(old) + s2), y += result_step, old += old_step;
            at = opaque_index(at + step);
            if ((i = opaque_index(i + 1)) == end) break;
            if (LIKELY((uint64_t)i < inside)) {
                v = in_register(load(x0 + at)); s2 = in_register(v * w00); s1 += v * w01; s0 += v * w02;
                v = in_register(load(x1 + at)); s2 += v * w10; s1 += v * w11; s0 += v * w12;
            } else {
                s2 = (vec){0};
            }
            store(y, load(old) + s0), y += result_step, old += old_step;
            at = opaque_index(at + step);
            if ((i = opaque_index(i + 1)) == end) break;
        }
    }
}

static void slide_3x3(const slide *p, fetcher *f)
{
    const int64_t step = p->source_step, result_step = p->result_step, old_step = p->start ? 0 : result_step;
    const uint64_t inside = (uint64_t)(p->high - p->low);
    const int64_t first = p->low < 2 ? p->low : 2, end = p->length + 2 - p->low;
    const int64_t complete = 2 - p->low;
    const real *const w0 = p->w + p->taps[0].b_start;
    const vec w00 = load(w0), w01 = load(w0 + 1 * p->w_step), w02 = load(w0 + 2 * p->w_step);
    const real *const w1 = p->w + p->taps[1].b_start;
    const vec w10 = load(w1), w11 = load(w1 + 1 * p->w_step), w12 = load(w1 + 2 * p->w_step);
    const real *const w2 = p->w + p->taps[2].b_start;
    const vec w20 = load(w2), w21 = load(w2 + 1 * p->w_step), w22 = load(w2 + 2 * p->w_step);
    for (int64_t row = 0; row < p->rows; row++) {
        const real *const x0 = opaque(p->source + row * p->source_row + p->taps[0].a_start);
        const real *const x1 = opaque(p->source + row * p->source_row + p->taps[1].a_start);
        const real *const x2 = opaque(p->source + row * p->source_row + p->taps[2].a_start);
        real *y = p->result + row * p->result_row;
        const real *old = p->start ? p->start : y;
        vec v, s0 = {0}, s1 = {0}, s2 = {0};
        for (int64_t i = first - p->low, at = first * step;;) {
            catch_up(f, 27);
            if (LIKELY((uint64_t)i < inside)) {
                v = in_register(load(x0 + at)); s0 = in_register(v * w00); s2 += v * w01; s1 += v * w02;
                v = in_register(load(x1 + at)); s0 += v * w10; s2 += v * w11; s1 += v * w12;
                v = in_register(load(x2 + at)); s0 += v * w20; s2 += v * w21; s1 += v * w22;
            } else {
                s0 = (vec){0};
            }
            if (LIKELY(i >= complete)) store(y, load(old) + s1), y += result_step, old += old_step;
            at = opaque_index(at + step);
            if ((i = opaque_index(i + 1)) == end) break;
            if (LIKELY((uint64_t)i < inside)) {
                v = in_register(load(x0 + at)); s1 = in_register(v * w00); s0 += v * w01; s2 += v * w02;
                v = in_register(load(x1 + at)); s1 += v * w10; s0 += v * w11; s2 += v * w12;
                v = in_register(load(x2 + at)); s1 += v * w20; s0 += v * w21; s2 += v * w22;
            } else {
                s1 = (vec){0};
            }
            if (LIKELY(i >= complete)) store(y, load(old) + s2), y += result_step, old += old_step;
            at = opaque_index(at + step);
            if ((i = opaque_index(i + 1)) == end) break;
            if (LIKELY((uint64_t)i < inside)) {
                v = in_register(load(x0 + at)); s2 = in_register(v * w00); s1 += v * w01; s0 += v * w02;
                v = in_register(load(x1 + at)); s2 += v * w10; s1 += v * w11; s0 += v * w12;
                v = in_register(load(x2 + at)); s2 += v * w20; s1 += v * w21; s0 += v * w22;
            } else {
                s2 = (vec){0};
            }
            store(y, load(old) + s0), y += result_step, old += old_step;
            at = opaque_index(at + step);
            if ((i = opaque_index(i + 1)) == end) break;
        }
    }
}

static void slide_1x4(const slide *p, fetcher *f)
{
    const int64_t step = p->source_step, result_step = p->result_step, old_step = p->start ? 0 : result_step;
    const uint64_t inside = (uint64_t)(p->high - p->low);
    const int64_t first = p->low < 3 ? p->low : 3, end = p->length + 3 - p->low;
    const int64_t complete = 3 - p->low;
    const real *const w0 = p->w + p->taps[0].b_start;
    const vec w00 = load(w0), w01 = load(w0 + 1 * p->w_step), w02 = load(w0 + 2 * p->w_step), w03 = load(w0 + 3 * p->w_step);
    for (int64_t row = 0; row < p->rows; row++) {
        const real *const x0 = opaque(p->source + row * p->source_row + p->taps[0].a_start);
        real *y = p->result + row * p->result_row;
        const real *old = p->start ? p->start : y;
        vec v, s0 = {0}, s1 = {0}, s2 = {0}, s3 = {0};
        for (int64_t i = first - p->low, at = first * step;;) {
            catch_up(f, 16);
            if (LIKELY((uint64_t)i < inside)) {
                v = in_register(load(x0 + at)); s0 = in_register(v * w00); s3 += v * w01; s2 += v * w02; s1 += v * w03;
            } else {
                s0 = (vec){0};
            }
            if (LIKELY(i >= complete)) store(y, load(old) + s1), y += result_step, old += old_step;
            at = opaque_index(at + step);
            if ((i = opaque_index(i + 1)) == end) break;
            if (LIKELY((uint64_t)i < inside)) {
                v = in_register(load(x0 + at)); s1 = in_register(v * w00); s0 += v * w01; s3 += v * w02; s2 += v * w03;
            } else {
                s1 = (vec){0};
            }
            if (LIKELY(i >= complete)) store(y, load(old) + s2), y += result_step, old += old_step;
            at = opaque_index(at + step);
            if ((i = opaque_index(i + 1)) == end) break;
            if (LIKELY((uint64_t)i < inside)) {
                v = in_register(load(x0 + at)); s2 = in_register(v * w00); s1 += v * w01; s0 += v * w02; s3 += v * w03;
            } else {
                s2 = (vec){0};
            }
            if (LIKELY(i >= complete)) store(y, load(old) + s3), y += result_step, old += old_step;
            at = opaque_index(at + step);
            if ((i = opaque_index(i + 1)) == end) break;
            if (LIKELY((uint64_t)i < inside)) {
                v = in_register(load(x0 + at)); s3 = in_register(v * w00); s2 += v * w01; s1 += v * w02; s0 += v * w03;
            } else {
                s3 = (vec){0};
            }
            store(y, load(old) + s0), y += result_step, old += old_step;
            at = opaque_index(at + step);
            if ((i = opaque_index(i + 1)) == end) break;
        }
    }
}

static void slide_2x4(const slide *p, fetcher *f)
{
    const int64_t step = p->source_step, result_step = p->result_step, old_step = p->start ? 0 : result_step;
    const uint64_t inside = (uint64_t)(p->high - p->low);
    const int64_t first = p->low < 3 ? p->low : 3, end = p->length + 3 - p->low;
    const int64_t complete = 3 - p->low;
    const real *const w0 = p->w + p->taps[0].b_start;
    const vec w00 = load(w0), w01 = load(w0 + 1 * p->w_step), w02 = load(w0 + 2 * p->w_step), w03 = load(w0 + 3 * p->w_step);
    const real *const w1 = p->w + p->taps[1].b_start;
    const vec w10 = load(w1), w11 = load(w1 + 1 * p->w_step), w12 = load(w1 + 2 * p->w_step), w13 = load(w1 + 3 * p->w_step);
    for (int64_t row = 0; row < p->rows; row++) {
        const real *const x0 = opaque(p->source + row * p->source_row + p->taps[0].a_start);
        const real *const x1 = opaque(p->source + row * p->source_row + p->taps[1].a_start);
        real *y = p->result + row * p->result_row;
        const real *old = p->start ? p->start : y;
        vec v, s0 = {0}, s1 = {0}, s2 = {0}, s3 = {0};
        for (int64_t i = first - p->low, at = first * step;;) {
            catch_up(f, 32);
            if (LIKELY((uint64_t)i < inside)) {
                v = in_register(load(x0 + at)); s0 = in_register(v * w00); s3 += v * w01; s2 += v * w02; s1 += v * w03;
                v = in_register(load(x1 + at)); s0 += v * w10; s3 += v * w11; s2 += v * w12; s1 += v * w13;
            } else {
                s0 = (vec){0};
            }
            if (LIKELY(i >= complete)) store(y, load(old) + s1), y += result_step, old += old_step;
            at = opaque_index(at + step);
            if ((i = opaque_index(i + 1)) == end) break;
            if (LIKELY((uint64_t)i < inside)) {
                v = in_register(load(x0 + at)); s1 = in_register(v * w00); s0 += v * w01; s3 += v * w02; s2 += v * w03;
                v = in_register(load(x1 + at)); s1 += v * w10; s0 += v * w11; s3 += v * w12; s2 += v * w13;
            } else {
                s1 = (vec){0};
            }
            if (LIKELY(i >= complete)) store(y, load(old) + s2), y += result_step, old += old_step;
            at = opaque_index(at + step);
            if ((i = opaque_index(i + 1)) == end) break;
            if (LIKELY((uint64_t)i < inside)) {
                v = in_register(load(x0 + at)); s2 = in_register(v * w00); s1 += v * w01; s0 += v * w02; s3 += v * w03;
                v = in_register(load(x1 + at)); s2 += v * w10; s1 += v * w11; s0 += v * w12; s3 += v * w13;
            } else {
                s2 = (vec){0};
            }
            if (LIKELY(i >= complete)) store(y, load(old) + s3), y += result_step, old += old_step;
            at = opaque_index(at + step);
            if ((i = opaque_index(i + 1)) == end) break;
            if (LIKELY((uint64_t)i < inside)) {
                v = in_register(load(x0 + at)); s3 = in_register(v * w00); s2 += v * w01; s1 += v * w02; s0 += v * w03;
                v = in_register(load(x1 + at)); s3 += v * w10; s2 += v * w11; s1 += v * w12; s0 += v * w13;
            } else {
                s3 = (vec){0};
            }
            store(y, load(old) + s0), y += result_step, old += old_step;
            at = opaque_index(at + step);
            if ((i = opaque_index(i + 1)) == end) break;
        }
    }
}

static void slide_1x5(const slide *p, fetcher *f)
{
    const int64_t step = p->source_step, result_step = p->result_step, old_step = p->start ? 0 : result_step;
    const uint64_t inside = (uint64_t)(p->high - p->low);
    const int64_t first = p->low < 4 ? p->low : 4, end = p->length + 4 - p->low;
    const int64_t complete = 4 - p->low;
    const real *const w0 = p->w + p->taps[0].b_start;
    const vec w00 = load(w0), w01 = load(w0 + 1 * p->w_step), w02 = load(w0 + 2 * p->w_step), w03 = load(w0 + 3 * p->w_step), w04 = load(w0 + 4 * p->w_step);
    for (int64_t row = 0; row < p->rows; row++) {
        const real *const x0 = opaque(p->source + row * p->source_row + p->taps[0].a_start);
        real *y = p->result + row * p->result_row;
        const real *old = p->start ? p->start : y;
        vec v, s0 = {0}, s1 = {0}, s2 = {0}, s3 = {0}, s4 = {0};
        for (int64_t i = first - p->low, at = first * step;;) {
            catch_up(f, 25);
            if (LIKELY((uint64_t)i < inside)) {
                v = in_register(load(x0 + at)); s0 = in_register(v * w00); s4 += v * w01; s3 += v * w02; s2 += v * w03; s1 += v * w04;
            } else {
                s0 = (vec){0};
            }
            if (LIKELY(i >= complete)) store(y, load(old) + s1), y += result_step, old += old_step;
            at = opaque_index(at + step);
            if ((i = opaque_index(i + 1)) == end) break;
            if (LIKELY((uint64_t)i < inside)) {
                v = in_register(load(x0 + at)); s1 = in_register(v * w00); s0 += v * w01; s4 += v * w02; s3 += v * w03; s2 += v * w04;
            } else {
                s1 = (vec){0};
            }
            if (LIKELY(i >= complete)) store(y, load(old) + s2), y += result_step, old += old_step;
            at = opaque_index(at + step);
            if ((i = opaque_index(i + 1)) == end) break;
            if (LIKELY((uint64_t)i < inside)) {
                v = in_register(load(x0 + at)); s2 = in_register(v * w00); s1 += v * w01; s0 += v * w02; s4 += v * w03; s3 += v * w04;
            } else {
                s2 = (vec){0};
            }
            if (LIKELY(i >= complete)) store(y, load(old) + s3), y += result_step, old += old_step;
            at = opaque_index(at + step);
            if ((i = opaque_index(i + 1)) == end) break;
            if (LIKELY((uint64_t)i < inside)) {
                v = in_register(load(x0 + at)); s3 = in_register(v * w00); s2 += v * w01; s1 += v * w02; s0 += v * w03; s4 += v * w04;
            } else {
                s3 = (vec){0};
            }
            if (LIKELY(i >= complete)) store(y, load(old) + s4), y += result_step, old += old_step;
            at = opaque_index(at + step);
            if ((i = opaque_index(i + 1)) == end) break;
            if (LIKELY((uint64_t)i < inside)) {
                v = in_register(load(x0 + at)); s4 = in_register(v * w00); s3 += v * w01; s2 += v * w02; s1 += v * w03; s0 += v * w04;
            } else {
                s4 = (vec){0};
            }
            store(y, load(old) + s0), y += result_step, old += old_step;
            at = opaque_index(at + step);
            if ((i = opaque_index(i + 1)) == end) break;
        }
    }
}

static void slide_2x5(const slide *p, fetcher *f)
{
    const int64_t step = p->source_step, result_step = p->result_step, old_step = p->start ? 0 : result_step;
    const uint64_t inside = (uint64_t)(p->high - p->low);
    const int64_t first = p->low < 4 ? p->low : 4, end = p->length + 4 - p->low;
    const int64_t complete = 4 - p->low;
    const real *const w0 = p->w + p->taps[0].b_start;
    const vec w00 = load(w0), w01 = load(w0 + 1 * p->w_step), w02 = load(w0 + 2 * p->w_step), w03 = load(w0 + 3 * p->w_step), w04 = load(w0 + 4 * p->w_step);
    const real *const w1 = p->w + p->taps[1].b_start;
    const vec w10 = load(w1), w11 = load(w1 + 1 * p->w_step), w12 = load(w1 + 2 * p->w_step), w13 = load(w1 + 3 * p->w_step), w14 = load(w1 + 4 * p->w_step);
    for (int64_t row = 0; row < p->rows; row++) {
        const real *const x0 = opaque(p->source + row * p->source_row + p->taps[0].a_start);
        const real *const x1 = opaque(p->source + row * p->source_row + p->taps[1].a_start);
        real *y = p->result + row * p->result_row;
        const real *old = p->start ? p->start : y;
        vec v, s0 = {0}, s1 = {0}, s2 = {0}, s3 = {0}, s4 = {0};
        for (int64_t i = first - p->low, at = first * step;;) {
            catch_up(f, 50);
            if (LIKELY((uint64_t)i < inside)) {
                v = in_register(load(x0 + at)); s0 = in_register(v * w00); s4 += v * w01; s3 += v * w02; s2 += v * w03; s1 += v * w04;
                v = in_register(load(x1 + at)); s0 += v * w10; s4 += v * w11; s3 += v * w12; s2 += v * w13; s1 += v * w14;
            } else {
                s0 = (vec){0};
            }
            if (LIKELY(i >= complete)) store(y, load(old) + s1), y += result_step, old += old_step;
            at = opaque_index(at + step);
            if ((i = opaque_index(i + 1)) == end) break;
            if (LIKELY((uint64_t)i < inside)) {
                v = in_register(load(x0 + at)); s1 = in_register(v * w00); s0 += v * w01; s4 += v * w02; s3 += v * w03; s2 += v * w04;
                v = in_register(load(x1 + at)); s1 += v * w10; s0 += v * w11; s4 += v * w12; s3 += v * w13; s2 += v * w14;
            } else {
                s1 = (vec){0};
            }
            if (LIKELY(i >= complete)) store(y, load(old) + s2), y += result_step, old += old_step;
            at = opaque_index(at + step);
            if ((i = opaque_index(i + 1)) == end) break;
            if (LIKELY((uint64_t)i < inside)) {
                v = in_register(load(x0 + at)); s2 = in_register(v * w00); s1 += v * w01; s0 += v * w02; s4 += v * w03; s3 += v * w04;
                v = in_register(load(x1 + at)); s2 += v * w10; s1 += v * w11; s0 += v * w12; s4 += v * w13; s3 += v * w14;
            } else {
                s2 = (vec){0};
            }
            if (LIKELY(i >= complete)) store(y, load(old) + s3), y += result_step, old += old_step;
            at = opaque_index(at + step);
            if ((i = opaque_index(i + 1)) == end) break;
            if (LIKELY((uint64_t)i < inside)) {
                v = in_register(load(x0 + at)); s3 = in_register(v * w00); s2 += v * w01; s1 += v * w02; s0 += v * w03; s4 += v * w04;
                v = in_register(load(x1 + at)); s3 += v * w10; s2 += v * w11; s1 += v * w12; s0 += v * w13; s4 += v * w14;
            } else {
                s3 = (vec){0};
            }
            if (LIKELY(i >= complete)) store(y, load(old) + s4), y += result_step, old += old_step;
            at = opaque_index(at + step);
            if ((i = opaque_index(i + 1)) == end) break;
            if (LIKELY((uint64_t)i < inside)) {
                v = in_register(load(x0 + at)); s4 = in_register(v * w00); s3 += v * w01; s2 += v * w02; s1 += v * w03; s0 += v * w04;
                v = in_register(load(x1 + at)); s4 += v * w10; s3 += v * w11; s2 += v * w12; s1 += v * w13; s0 += v * w14;
            } else {
                s4 = (vec){0};
            }
            store(y, load(old) + s0), y += result_step, old += old_step;
            at = opaque_index(at + step);
            if ((i = opaque_index(i + 1)) == end) break;
        }
    }
}

static void slide_1x6(const slide *p, fetcher *f)
{
    const int64_t step = p->source_step, result_step = p->result_step, old_step = p->start ? 0 : result_step;
    const uint64_t inside = (uint64_t)(p->high - p->low);
    const int64_t first = p->low < 5 ? p->low : 5, end = p->length + 5 - p->low;
    const int64_t complete = 5 - p->low;
    const real *const w0 = p->w + p->taps[0].b_start;
    const vec w00 = load(w0), w01 = load(w0 + 1 * p->w_step), w02 = load(w0 + 2 * p->w_step), w03 = load(w0 + 3 * p->w_step), w04 = load(w0 + 4 * p->w_step), w05 = load(w0 + 5 * p->w_step);
    for (int64_t row = 0; row < p->rows; row++) {
        const real *const x0 = opaque(p->source + row * p->source_row + p->taps[0].a_start);
        real *y = p->result + row * p->result_row;
        const real *old = p->start ? p->start : y;
        vec v, s0 = {0}, s1 = {0}, s2 = {0}, s3 = {0}, s4 = {0}, s5 = {0};
        for (int64_t i = first - p->low, at = first * step;;) {
            catch_up(f, 36);
            if (LIKELY((uint64_t)i < inside)) {
                v = in_register(load(x0 + at)); s0 = in_register(v * w00); s5 += v * w01; s4 += v * w02; s3 += v * w03; s2 += v * w04; s1 += v * w05;
            } else {
                s0 = (vec){0};
            }
            if (LIKELY(i >= complete)) store(y, load(old) + s1), y += result_step, old += old_step;
            at = opaque_index(at + step);
            if ((i = opaque_index(i + 1)) == end) break;
            if (LIKELY((uint64_t)i < inside)) {
                v = in_register(load(x0 + at)); s1 = in_register(v * w00); s0 += v * w01; s5 += v * w02; s4 += v * w03; s3 += v * w04; s2 += v * w05;
            } else {
                s1 = (vec){0};
            }
            if (LIKELY(i >= complete)) store(y, load(old) + s2), y += result_step, old += old_step;
            at = opaque_index(at + step);
            if ((i = opaque_index(i + 1)) == end) break;
            if (LIKELY((uint64_t)i < inside)) {
                v = in_register(load(x0 + at)); s2 = in_register(v * w00); s1 += v * w01; s0 += v * w02; s5 += v * w03; s4 += v * w04; s3 += v * w05;
            } else {
                s2 = (vec){0};
            }
            if (LIKELY(i >= complete)) store(y, load(old) + s3), y += result_step, old += old_step;
            at = opaque_index(at + step);
            if ((i = opaque_index(i + 1)) == end) break;
            if (LIKELY((uint64_t)i < inside)) {
                v = in_register(load(x0 + at)); s3 = in_register(v * w00); s2 += v * w01; s1 += v * w02; s0 += v * w03; s5 += v * w04; s4 += v * w05;
            } else {
                s3 = (vec){0};
            }
            if (LIKELY(i >= complete)) store(y, load(old) + s4), y += result_step, old += old_step;
            at = opaque_index(at + step);
            if ((i = opaque_index(i + 1)) == end) break;
            if (LIKELY((uint64_t)i < inside)) {
                v = in_register(load(x0 + at)); s4 = in_register(v * w00); s3 += v * w01; s2 += v * w02; s1 += v * w03; s0 += v * w04; s5 += v * w05;
            } else {
                s4 = (vec){0};
            }
            if (LIKELY(i >= complete)) store(y, load(old) + s5), y += result_step, old += old_step;
            at = opaque_index(at + step);
            if ((i = opaque_index(i + 1)) == end) break;
            if (LIKELY((uint64_t)i < inside)) {
                v = in_register(load(x0 + at)); s5 = in_register(v * w00); s4 += v * w01; s3 += v * w02; s2 += v * w03; s1 += v * w04; s0 += v * w05;
            } else {
                s5 = (vec){0};
            }
            store(y, load(old) + s0), y += result_step, old += old_step;
            at = opaque_index(at + step);
            if ((i = opaque_index(i + 1)) == end) break;
        }
    }
}

static void slide_1x7(const slide *p, fetcher *f)
{
    const int64_t step = p->source_step, result_step = p->result_step, old_step = p->start ? 0 : result_step;
    const uint64_t inside = (uint64_t)(p->high - p->low);
    const int64_t first = p->low < 6 ? p->low : 6, end = p->length + 6 - p->low;
    const int64_t complete = 6 - p->low;
    const real *const w0 = p->w + p->taps[0].b_start;
    const vec w00 = load(w0), w01 = load(w0 + 1 * p->w_step), w02 = load(w0 + 2 * p->w_step), w03 = load(w0 + 3 * p->w_step), w04 = load(w0 + 4 * p->w_step), w05 = load(w0 + 5 * p->w_step), w06 = load(w0 + 6 * p->w_step);
    for (int64_t row = 0; row < p->rows; row++) {
        const real *const x0 = opaque(p->source + row * p->source_row + p->taps[0].a_start);
        real *y = p->result + row * p->result_row;
        const real *old = p->start ? p->start : y;
        vec v, s0 = {0}, s1 = {0}, s2 = {0}, s3 = {0}, s4 = {0}, s5 = {0}, s6 = {0};
        for (int64_t i = first - p->low, at = first * step;;) {
            catch_up(f, 49);
            if (LIKELY((uint64_t)i < inside)) {
                v = in_register(load(x0 + at)); s0 = in_register(v * w00); s6 += v * w01; s5 += v * w02; s4 += v * w03; s3 += v * w04; s2 += v * w05; s1 += v * w06;
            } else {
                s0 = (vec){0};
            }
            if (LIKELY(i >= complete)) store(y, load(old) + s1), y += result_step, old += old_step;
            at = opaque_index(at + step);
            if ((i = opaque_index(i + 1)) == end) break;
            if (LIKELY((uint64_t)i < inside)) {
                v = in_register(load(x0 + at)); s1 = in_register(v * w00); s0 += v * w01; s6 += v * w02; s5 += v * w03; s4 += v * w04; s3 += v * w05; s2 += v * w06;
            } else {
                s1 = (vec){0};
            }
            if (LIKELY(i >= complete)) store(y, load(old) + s2), y += result_step, old += old_step;
            at = opaque_index(at + step);
            if ((i = opaque_index(i + 1)) == end) break;
            if (LIKELY((uint64_t)i < inside)) {
                v = in_register(load(x0 + at)); s2 = in_register(v * w00); s1 += v * w01; s0 += v * w02; s6 += v * w03; s5 += v * w04; s4 += v * w05; s3 += v * w06;
            } else {
                s2 = (vec){0};
            }
            if (LIKELY(i >= complete)) store(y, load(old) + s3), y += result_step, old += old_step;
            at = opaque_index(at + step);
            if ((i = opaque_index(i + 1)) == end) break;
            if (LIKELY((uint64_t)i < inside)) {
                v = in_register(load(x0 + at)); s3 = in_register(v * w00); s2 += v * w01; s1 += v * w02; s0 += v * w03; s6 += v * w04; s5 += v * w05; s4 += v * w06;
            } else {
                s3 = (vec){0};
            }
            if (LIKELY(i >= complete)) store(y, load(old) + s4), y += result_step, old += old_step;
            at = opaque_index(at + step);
            if ((i = opaque_index(i + 1)) == end) break;
            if (LIKELY((uint64_t)i < inside)) {
                v = in_register(load(x0 + at)); s4 = in_register(v * w00); s3 += v * w01; s2 += v * w02; s1 += v * w03; s0 += v * w04; s6 += v * w05; s5 += v * w06;
            } else {
                s4 = (vec){0};
            }
            if (LIKELY(i >= complete)) store(y, load(old) + s5), y += result_step, old += old_step;
            at = opaque_index(at + step);
            if ((i = opaque_index(i + 1)) == end) break;
            if (LIKELY((uint64_t)i < inside)) {
                v = in_register(load(x0 + at)); s5 = in_register(v * w00); s4 += v * w01; s3 += v * w02; s2 += v * w03; s1 += v * w04; s0 += v * w05; s6 += v * w06;
            } else {
                s5 = (vec){0};
            }
            if (LIKELY(i >= complete)) store(y, load(old) + s6), y += result_step, old += old_step;
            at = opaque_index(at + step);
            if ((i = opaque_index(i + 1)) == end) break;
            if (LIKELY((uint64_t)i < inside)) {
                v = in_register(load(x0 + at)); s6 = in_register(v * w00); s5 += v * w01; s4 += v * w02; s3 += v * w03; s2 += v * w04; s1 += v * w05; s0 += v * w06;
            } else {
                s6 = (vec){0};
            }
            store(y, load(old) + s0), y += result_step, old += old_step;
            at = opaque_index(at + step);
            if ((i = opaque_index(i + 1)) == end) break;
        }
    }
}

/* By a block's taps along the last axis, and by its rows less one. */
static slide_kernel *const slide_kernels[BLOCK_TAPS + 1][BLOCK_ROWS] = {
    [1] = {slide_1x1, slide_2x1, slide_3x1},
    [2] = {slide_1x2, slide_2x2, slide_3x2},
    [3] = {slide_1x3, slide_2x3, slide_3x3},
    [4] = {slide_1x4, slide_2x4},
    [5] = {slide_1x5, slide_2x5},
    [6] = {slide_1x6},
    [7] = {slide_1x7},
};

#endif
