/* The passes whose result is g or x: each result sums over its source, and no two tasks write
 * the same element. */
#ifndef SAMPLE_RUN_DATA_H
#define SAMPLE_RUN_DATA_H

#include "fold.h"
#include "pass.h"

static void run_box(job *j, int64_t index)
{
    const schedule *s = j->schedule;
    box b;
    if (s->lines > 0 && j->executor->find_windows && j->next >= 0) {
        struct range source, result;
        find_box(s, j->next, 0, s->dims, &b);
        j->executor->find_channels(j, &b, &source, &result);
        expect_box(j, &b, source, result);
    }
    find_box(s, index, 0, s->dims, &b);
    j->executor->run(j, &b);
}

ROUTINE void run_boxes(const job *j)
{
    if (j->executor->prepare)
        j->executor->prepare(j);
    run_tasks(j, run_box, j->schedule->tasks);
}

/* Returns 0, having added nothing to the result, if the step gives up. */
INLINE int try_step(const job *j)
{
    /* A weight that is not finite shows in the results, which may be far quicker to look at. */
    if (j->schedule->multiplies_padding && !j->schedule->guarded && count_elements(result_of(j->layer)) < j->layer->weights && !j->adds) {
        run_boxes(j);
        return all_finite(result_data(j), count_elements(result_of(j->layer))) || all_finite(j->w, j->layer->weights);
    }
    if (j->executor->run_whole)
        return j->executor->run_whole(j);
    if (j->schedule->multiplies_padding && !all_finite(j->w, j->layer->weights))
        return 0;
    run_boxes(j);
    return 1;
}

ROUTINE void run_data(const pass *p, const step *steps, const form_arrays *arrays, void *workspace, caller *c)
{
    if (p->steps == 0)
        return;
    job j = open_pass(p, steps, arrays, workspace, c);
    while (!try_step(&j))
        take_step(&j, ++steps);
    if (p->border.size > 0 && p->layer.adjoint)
        fold_copy(&j, p, arrays);
}

#endif
