/* From a plan and a caller's arrays to a job. */
#ifndef SAMPLE_RUN_PASS_H
#define SAMPLE_RUN_PASS_H

#include "borders.h"

/* One of a plan's steps, with the code that carries it out. */
typedef struct step {
    const schedule *schedule;
    const void *layout;
    const executor *executor;
} step;

INLINE void take_step(job *j, const step *s)
{
    j->schedule = s->schedule, j->layout = s->layout, j->executor = s->executor;
    j->scratch = j->shared + s->schedule->each.shared;
}

/* An empty array may be NULL, to which not even 0 may be added. */
INLINE place place_of(void *array) { return (place){array ? array : (void *)zeros, 0}; }

/* The job of a first step. With a border its x is the padded copy, which this makes if x is read. */
ROUTINE job open_pass(const pass *p, const step *first, const form_arrays *arrays, void *workspace, caller *c)
{
    real *const aligned = (real *)((char *)workspace + (-(uintptr_t)workspace & 63));
    job j = {.layer = &p->layer, .x = place_of(arrays->x), .w = place_of(arrays->w), .g = place_of(arrays->g),
        .bias = {arrays->bias, 0}, .adds = p->adds, .caller = c, .shared = aligned + p->border.size};
    take_step(&j, first);
    if (p->border.size > 0) {
        j.x = (place){(char *)aligned, p->layer.x.wide};
        if (p->layer.adjoint)
            j.bias.at = NULL, j.adds = 0;
        else
            pad_copy(&j, &p->border, place_of(arrays->x));
    }
    return j;
}

#endif
