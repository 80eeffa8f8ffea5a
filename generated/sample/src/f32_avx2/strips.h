/* The depthwise kernel: a vector of channels at a strip of neighbouring positions. It computes
 *
 *     result[j*result_step] = (start ? *start : result[j*result_step])
 *         + sum over runs, and k < taps, of source[run.a + (j + k)*source_step] * w[run.b + k*w_step]
 *
 * for j < count, reading each source vector once for all of a run's taps. */

enum { LONG_STRIP = 10, SHORT_STRIP = 7, STRIP_TAPS = 4 };

typedef struct strip_shape {
    uint32_t taps;   /* 1 to STRIP_TAPS */
    uint32_t inside; /* source j + k is skipped, as padding, unless this bit is set */
} strip_shape;

typedef struct strip_sum {
    const real *w, *start;
    int64_t source_step, w_step, result_step;
    const loop *runs, *runs_end; /* a run's count is its place in `shapes` */
    const strip_shape *shapes;
} strip_sum;

ROUTINE void strip_10(const strip_sum *p, const real *source, real *result, int64_t count)
{
    const int64_t step = p->source_step, w_step = p->w_step;
    vec s0 = {0}, s1 = {0}, s2 = {0}, s3 = {0}, s4 = {0}, s5 = {0}, s6 = {0},
        s7 = {0}, s8 = {0}, s9 = {0};
    for (const loop *run = p->runs; run != p->runs_end; run++) {
        const real *x = source + run->a, *const w = p->w + run->b;
        const uint32_t inside = p->shapes[run->count].inside;
        vec v;
        switch (p->shapes[run->count].taps) {
        case 1: {
            const vec w0 = in_register(load(w + 0 * w_step));
            if (next_inside(&v, &x, step, inside, 0)) s0 += v * w0;
            if (next_inside(&v, &x, step, inside, 1)) s1 += v * w0;
            if (next_inside(&v, &x, step, inside, 2)) s2 += v * w0;
            if (next_inside(&v, &x, step, inside, 3)) s3 += v * w0;
            if (next_inside(&v, &x, step, inside, 4)) s4 += v * w0;
            if (next_inside(&v, &x, step, inside, 5)) s5 += v * w0;
            if (next_inside(&v, &x, step, inside, 6)) s6 += v * w0;
            if (next_inside(&v, &x, step, inside, 7)) s7 += v * w0;
            if (next_inside(&v, &x, step, inside, 8)) s8 += v * w0;
            if (next_inside(&v, &x, step, inside, 9)) s9 += v * w0;
            break;
        }
        case 2: {
            const vec w0 = in_register(load(w + 0 * w_step));
            const vec w1 = in_register(load(w + 1 * w_step));
            if (next_inside(&v, &x, step, inside, 0)) s0 += v * w0;
            if (next_inside(&v, &x, step, inside, 1)) s1 += v * w0, s0 += v * w1;
            if (next_inside(&v, &x, step, inside, 2)) s2 += v * w0, s1 += v * w1;
            if (next_inside(&v, &x, step, inside, 3)) s3 += v * w0, s2 += v * w1;
            if (next_inside(&v, &x, step, inside, 4)) s4 += v * w0, s3 += v * w1;
            if (next_inside(&v, &x, step, inside, 5)) s5 += v * w0, s4 += v * w1;
            if (next_inside(&v, &x, step, inside, 6)) s6 += v * w0, s5 += v * w1;
            if (next_inside(&v, &x, step, inside, 7)) s7 += v * w0, s6 += v * w1;
            if (next_inside(&v, &x, step, inside, 8)) s8 += v * w0, s7 += v * w1;
            if (next_inside(&v, &x, step, inside, 9)) s9 += v * w0, s8 += v * w1;
            if (next_inside(&v, &x, step, inside, 10)) s9 += v * w1;
            break;
        }
        case 3: {
            const vec w0 = in_register(load(w + 0 * w_step));
            const vec w1 = in_register(load(w + 1 * w_step));
            const vec w2 = in_register(load(w + 2 * w_step));
            if (next_inside(&v, &x, step, inside, 0)) s0 += v * w0;
            if (next_inside(&v, &x, step, inside, 1)) s1 += v * w0, s0 += v * w1;
            if (next_inside(&v, &x, step, inside, 2)) s2 += v * w0, s1 += v * w1, s0 += v * w2;
            if (next_inside(&v, &x, step, inside, 3)) s3 += v * w0, s2 += v * w1, s1 += v * w2;
            if (next_inside(&v, &x, step, inside, 4)) s4 += v * w0, s3 += v * w1, s2 += v * w2;
            if (next_inside(&v, &x, step, inside, 5)) s5 += v * w0, s4 += v * w1, s3 += v * w2;
            if (next_inside(&v, &x, step, inside, 6)) s6 += v * w0, s5 += v * w1, s4 += v * w2;
            if (next_inside(&v, &x, step, inside, 7)) s7 += v * w0, s6 += v * w1, s5 += v * w2;
            if (next_inside(&v, &x, step, inside, 8)) s8 += v * w0, s7 += v * w1, s6 += v * w2;
            if (next_inside(&v, &x, step, inside, 9)) s9 += v * w0, s8 += v * w1, s7 += v * w2;
            if (next_inside(&v, &x, step, inside, 10)) s9 += v * w1, s8 += v * w2;
            if (next_inside(&v, &x, step, inside, 11)) s9 += v * w2;
            break;
        }
        default: {
            const vec w0 = in_register(load(w + 0 * w_step));
            const vec w1 = in_register(load(w + 1 * w_step));
            const vec w2 = in_register(load(w + 2 * w_step));
            const vec w3 = in_register(load(w + 3 * w_step));
            if (next_inside(&v, &x, step, inside, 0)) s0 += v * w0;
            if (next_inside(&v, &x, step, inside, 1)) s1 += v * w0, s0 += v * w1;
            if (next_inside(&v, &x, step, inside, 2)) s2 += v * w0, s1 += v * w1, s0 += v * w2;
            if (next_inside(&v, &x, step, inside, 3)) s3 += v * w0, s2 += v * w1, s1 += v * w2, s0 += v * w3;
            if (next_inside(&v, &x, step, inside, 4)) s4 += v * w0, s3 += v * w1, s2 += v * w2, s1 += v * w3;
            if (next_inside(&v, &x, step, inside, 5)) s5 += v * w0, s4 += v * w1, s3 += v * w2, s2 += v * w3;
            if (next_inside(&v, &x, step, inside, 6)) s6 += v * w0, s5 += v * w1, s4 += v * w2, s3 += v * w3;
            if (next_inside(&v, &x, step, inside, 7)) s7 += v * w0, s6 += v * w1, s5 += v * w2, s4 += v * w3;
            if (next_inside(&v, &x, step, inside, 8)) s8 += v * w0, s7 += v * w1, s6 += v * w2, s5 += v * w3;
            if (next_inside(&v, &x, step, inside, 9)) s9 += v * w0, s8 += v * w1, s7 += v * w2, s6 += v * w3;
            if (next_inside(&v, &x, step, inside, 10)) s9 += v * w1, s8 += v * w2, s7 += v * w3;
            if (next_inside(&v, &x, step, inside, 11)) s9 += v * w2, s8 += v * w3;
            if (next_inside(&v, &x, step, inside, 12)) s9 += v * w3;
            break;
        }
        }
    }
    const real *const start = p->start;
    const int64_t result_step = p->result_step;
    store(result, load(start ? start : result) + s0);
    if (count == 1) return;
    result += result_step;
    store(result, load(start ? start : result) + s1);
    if (count == 2) return;
    result += result_step;
    store(result, load(start ? start : result) + s2);
    if (count == 3) return;
    result += result_step;
    store(result, load(start ? start : result) + s3);
    if (count == 4) return;
    result += result_step;
    store(result, load(start ? start : result) + s4);
    if (count == 5) return;
    result += result_step;
    store(result, load(start ? start : result) + s5);
    if (count == 6) return;
    result += result_step;
    store(result, load(start ? start : result) + s6);
    if (count == 7) return;
    result += result_step;
    store(result, load(start ? start : result) + s7);
    if (count == 8) return;
    result += result_step;
    store(result, load(start ? start : result) + s8);
    if (count == 9) return;
    result += result_step;
    store(result, load(start ? start : result) + s9);
}

ROUTINE void strip_7(const strip_sum *p, const real *source, real *result, int64_t count)
{
    const int64_t step = p->source_step, w_step = p->w_step;
    vec s0 = {0}, s1 = {0}, s2 = {0}, s3 = {0}, s4 = {0}, s5 = {0}, s6 = {0};
    for (const loop *run = p->runs; run != p->runs_end; run++) {
        const real *x = source + run->a, *const w = p->w + run->b;
        const uint32_t inside = p->shapes[run->count].inside;
        vec v;
        switch (p->shapes[run->count].taps) {
        case 1: {
            const vec w0 = in_register(load(w + 0 * w_step));
            if (next_inside(&v, &x, step, inside, 0)) s0 += v * w0;
            if (next_inside(&v, &x, step, inside, 1)) s1 += v * w0;
            if (next_inside(&v, &x, step, inside, 2)) s2 += v * w0;
            if (next_inside(&v, &x, step, inside, 3)) s3 += v * w0;
            if (next_inside(&v, &x, step, inside, 4)) s4 += v * w0;
            if (next_inside(&v, &x, step, inside, 5)) s5 += v * w0;
            if (next_inside(&v, &x, step, inside, 6)) s6 += v * w0;
            break;
        }
        case 2: {
            const vec w0 = in_register(load(w + 0 * w_step));
            const vec w1 = in_register(load(w + 1 * w_step));
            if (next_inside(&v, &x, step, inside, 0)) s0 += v * w0;
            if (next_inside(&v, &x, step, inside, 1)) s1 += v * w0, s0 += v * w1;
            if (next_inside(&v, &x, step, inside, 2)) s2 += v * w0, s1 += v * w1;
            if (next_inside(&v, &x, step, inside, 3)) s3 += v * w0, s2 += v * w1;
            if (next_inside(&v, &x, step, inside, 4)) s4 += v * w0, s3 += v * w1;
            if (next_inside(&v, &x, step, inside, 5)) s5 += v * w0, s4 += v * w1;
            if (next_inside(&v, &x, step, inside, 6)) s6 += v * w0, s5 += v * w1;
            if (next_inside(&v, &x, step, inside, 7)) s6 += v * w1;
            break;
        }
        case 3: {
            const vec w0 = in_register(load(w + 0 * w_step));
            const vec w1 = in_register(load(w + 1 * w_step));
            const vec w2 = in_register(load(w + 2 * w_step));
            if (next_inside(&v, &x, step, inside, 0)) s0 += v * w0;
            if (next_inside(&v, &x, step, inside, 1)) s1 += v * w0, s0 += v * w1;
            if (next_inside(&v, &x, step, inside, 2)) s2 += v * w0, s1 += v * w1, s0 += v * w2;
            if (next_inside(&v, &x, step, inside, 3)) s3 += v * w0, s2 += v * w1, s1 += v * w2;
            if (next_inside(&v, &x, step, inside, 4)) s4 += v * w0, s3 += v * w1, s2 += v * w2;
            if (next_inside(&v, &x, step, inside, 5)) s5 += v * w0, s4 += v * w1, s3 += v * w2;
            if (next_inside(&v, &x, step, inside, 6)) s6 += v * w0, s5 += v * w1, s4 += v * w2;
            if (next_inside(&v, &x, step, inside, 7)) s6 += v * w1, s5 += v * w2;
            if (next_inside(&v, &x, step, inside, 8)) s6 += v * w2;
            break;
        }
        default: {
            const vec w0 = in_register(load(w + 0 * w_step));
            const vec w1 = in_register(load(w + 1 * w_step));
            const vec w2 = in_register(load(w + 2 * w_step));
            const vec w3 = in_register(load(w + 3 * w_step));
            if (next_inside(&v, &x, step, inside, 0)) s0 += v * w0;
            if (next_inside(&v, &x, step, inside, 1)) s1 += v * w0, s0 += v * w1;
            if (next_inside(&v, &x, step, inside, 2)) s2 += v * w0, s1 += v * w1, s0 += v * w2;
            if (next_inside(&v, &x, step, inside, 3)) s3 += v * w0, s2 += v * w1, s1 += v * w2, s0 += v * w3;
            if (next_inside(&v, &x, step, inside, 4)) s4 += v * w0, s3 += v * w1, s2 += v * w2, s1 += v * w3;
            if (next_inside(&v, &x, step, inside, 5)) s5 += v * w0, s4 += v * w1, s3 += v * w2, s2 += v * w3;
            if (next_inside(&v, &x, step, inside, 6)) s6 += v * w0, s5 += v * w1, s4 += v * w2, s3 += v * w3;
            if (next_inside(&v, &x, step, inside, 7)) s6 += v * w1, s5 += v * w2, s4 += v * w3;
            if (next_inside(&v, &x, step, inside, 8)) s6 += v * w2, s5 += v * w3;
            if (next_inside(&v, &x, step, inside, 9)) s6 += v * w3;
            break;
        }
        }
    }
    const real *const start = p->start;
    const int64_t result_step = p->result_step;
    store(result, load(start ? start : result) + s0);
    if (count == 1) return;
    result += result_step;
    store(result, load(start ? start : result) + s1);
    if (count == 2) return;
    result += result_step;
    store(result, load(start ? start : result) + s2);
    if (count == 3) return;
    result += result_step;
    store(result, load(start ? start : result) + s3);
    if (count == 4) return;
    result += result_step;
    store(result, load(start ? start : result) + s4);
    if (count == 5) return;
    result += result_step;
    store(result, load(start ? start : result) + s5);
    if (count == 6) return;
    result += result_step;
    store(result, load(start ? start : result) + s6);
}

INLINE void strip(const strip_sum *p, const real *source, real *result, int64_t count)
{
    (count > SHORT_STRIP ? strip_10 : strip_7)(p, source, result, count);
}
