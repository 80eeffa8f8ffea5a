/* The plan of a pass. It holds no pointer, so it can be kept, copied and printed. */
#ifndef SAMPLE_PLAN_PASS_H
#define SAMPLE_PLAN_PASS_H

#include "schedule.h"

/* With a padding mode other than zeros, the kernels run on a padded copy of x in the workspace. */
typedef struct border {
    int64_t size; /* reals in that copy; 0 if there is none */
    int mode;
    form_axis axes[DIMS];
    tensor plain; /* the caller's x */
} border;

/* A step that gives up hands over to the next, and the last never does. There is none for an empty pass. */
enum { MAX_STEPS = 3 };

typedef struct pass {
    layer layer;
    border border;
    int adds; /* to what the result holds */
    int steps;
    schedule schedules[MAX_STEPS];
    int64_t workspace_size; /* in bytes */
} pass;

/* A line is spare, for aligning. */
INLINE int64_t workspace_bytes(const pass *p, const schedule *s, int threads)
{
    return (p->border.size + s->each.shared + threads * (s->each.scratch + s->lines) + LINE) * (int64_t)sizeof(real);
}

#endif
