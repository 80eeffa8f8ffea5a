/* Padding modes other than zeros: making the padded copy of x. */
#ifndef SAMPLE_RUN_BORDERS_H
#define SAMPLE_RUN_BORDERS_H

#include "../plan/pass.h"
#include "job.h"

typedef struct border_job {
    job job; /* whose x is the copy */
    const border *border;
    const tensor *padded;
    place plain, bias;
    int adds, axis;
    int64_t lines_per_task;
} border_job;

/* Either order is lines along the last axis, whose positions hold this many elements. */
INLINE int64_t depth_of(const tensor *t) { return t->stride[DIMS]; }
INLINE int64_t count_lines(const tensor *t) { return t->size[0] * t->stride[0] / (t->size[DIMS] * depth_of(t)); }

/* Runs a task for each few of `lines` lines. */
ROUTINE void run_lines(border_job *b, task *run, int64_t lines, int64_t length)
{
    b->lines_per_task = pieces_of(1 << 15, length);
    b->job.context = b;
    run_tasks(&b->job, run, pieces_of(lines, b->lines_per_task));
}

static void pad_lines(job *j, int64_t index)
{
    const border_job *b = j->context;
    const form_axis *axes = b->border->axes, *last = &axes[DIMS - 1];
    const int mode = b->border->mode;
    const size_t position = (size_t)depth_of(b->padded) * sizeof(element);
    const int64_t length = b->padded->size[DIMS];
    const int64_t end = min_int((index + 1) * b->lines_per_task, count_lines(b->padded));
    for (int64_t line = index * b->lines_per_task; line < end; line++) {
        int64_t rest = line, source = 0, lines = 1;
        for (int a = DIMS - 2; a >= 0; a--) {
            const int64_t i = rest % b->padded->size[a + 1] - axes[a].pad_before;
            source += padded_source(i, axes[a].x_size, mode) * lines;
            lines *= axes[a].x_size;
            rest /= b->padded->size[a + 1];
        }
        const char *from = b->plain.at + (size_t)((rest * lines + source) * last->x_size) * position;
        char *const to = j->x.at + (size_t)(line * length) * position;
        for (int64_t i = 0, count; i < length; i += count) {
            count = i == last->pad_before ? last->x_size : 1;
            const int64_t at = padded_source(i - last->pad_before, last->x_size, mode);
            memcpy(to + (size_t)i * position, from + (size_t)at * position, (size_t)count * position);
        }
    }
}

ROUTINE void pad_copy(const job *j, const border *edge, place plain)
{
    border_job b = {.job = *j, .border = edge, .padded = &j->layer->x, .plain = plain};
    run_lines(&b, pad_lines, count_lines(b.padded), b.padded->size[DIMS] * depth_of(b.padded));
}

#endif
