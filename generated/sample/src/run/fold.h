/* The adjoint of padding: folding the border of the padded copy back in. */
#ifndef SAMPLE_RUN_FOLD_H
#define SAMPLE_RUN_FOLD_H

#include "borders.h"

INLINE int64_t count_slabs(const border_job *b)
{
    const tensor *t = b->padded;
    return t->size[0] * t->stride[0] / (t->size[b->axis] * t->stride[b->axis]);
}

/* Along one axis, adds each position of the border to its source. Positions a period apart share
 * one, and there may be any number of them, so their sum is compensated. */
static void fold_slabs(job *j, int64_t index)
{
    const border_job *b = j->context;
    const form_axis *axis = &b->border->axes[b->axis - 1];
    const int64_t step = b->padded->stride[b->axis], length = b->padded->size[b->axis];
    const int64_t end = min_int((index + 1) * b->lines_per_task, count_slabs(b));
    const int mode = b->border->mode;
    const int64_t period = padded_period(axis->x_size, mode);
    const int64_t sides[2][2] = { {-axis->pad_before, 0}, {axis->x_size, axis->x_size + axis->pad_after} };
    for (int64_t slab = index * b->lines_per_task; slab < end; slab++)
        for (int64_t lane = 0; lane < step; lane += LANES) {
            const place origin = advance(j->x, (slab * length + axis->pad_before) * step + lane);
            const int count = (int)min_int(LANES, step - lane);
            for (int side = 0; side < 2; side++) {
                const int64_t start = sides[side][0], past = sides[side][1];
                for (int64_t first = start; first < min_int(past, start + period); first++) {
                    const place source = advance(origin, padded_source(first, axis->x_size, mode) * step);
                    vec high = read_up_to(source, count), low = {0};
                    for (int64_t i = first; i < past; i += period)
                        low = two_sum(&high, low + read_up_to(advance(origin, i * step), count));
                    write_up_to(source, high + low, count);
                }
            }
        }
}

/* Copies the inside of the padded copy to the result, with the bias. */
static void crop_lines(job *j, int64_t index)
{
    const border_job *b = j->context;
    const form_axis *axes = b->border->axes;
    const int64_t depth = depth_of(b->padded), length = axes[DIMS - 1].x_size * depth;
    const int64_t lines = b->border->plain.size[0] * b->border->plain.stride[0] / length;
    const int64_t end = min_int((index + 1) * b->lines_per_task, lines);
    for (int64_t line = index * b->lines_per_task; line < end; line++) {
        int64_t rest = line, at = axes[DIMS - 1].pad_before * depth;
        for (int a = DIMS - 2; a >= 0; a--) {
            at += (rest % axes[a].x_size + axes[a].pad_before) * b->padded->stride[a + 1];
            rest /= axes[a].x_size;
        }
        real *const from = (real *)j->x.at + at + rest * b->padded->size[1] * b->padded->stride[1];
        const int64_t channel = b->padded->last ? 0 : rest % b->padded->all_channels;
        for (int64_t c = 0; b->bias.at && c < depth; c++) {
            const real bias = read_one(advance(b->bias, channel + c));
            for (int64_t i = c; i < length; i += depth)
                from[i] += bias;
        }
        for (int64_t i = 0; i < length; i += LANES) {
            const int count = (int)min_int(LANES, length - i);
            const place to = advance(b->plain, line * length + i);
            const vec value = read_up_to((place){(char *)(from + i), 1}, count);
            write_up_to(to, b->adds ? read_up_to(to, count) + value : value, count);
        }
    }
}

ROUTINE void fold_copy(const job *j, const pass *p, const form_arrays *arrays)
{
    const tensor *plain = &p->border.plain, *padded = &j->layer->x;
    border_job b = {*j, &p->border, padded, {arrays->x, 0}, {arrays->bias, 0}, .adds = p->adds};
    for (b.axis = 1; b.axis < AXES; b.axis++)
        if (padded->size[b.axis] > plain->size[b.axis])
            run_lines(&b, fold_slabs, count_slabs(&b), padded->size[b.axis] * padded->stride[b.axis]);
    const int64_t length = plain->size[DIMS] * depth_of(padded);
    run_lines(&b, crop_lines, plain->size[0] * plain->stride[0] / length, length);
}

#endif
