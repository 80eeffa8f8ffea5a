/* Planning the passes whose result is g or x. */
#ifndef SAMPLE_PLAN_DATA_H
#define SAMPLE_PLAN_DATA_H

#include "choose.h"

static int plan_data(pass *p, const form *f, const kernel *const *kernels, int threads, sample_plan *plan)
{
    const layer *l = &p->layer;
    if (result_of(l)->positions == 0 || result_of(l)->channels == 0)
        return choose_nothing(f, plan);
    form asked = *f;
    if (source_of(l)->channels == 0)
        asked.algorithm = SAMPLE_DIRECT;
    /* The bits must not depend on the order that the result is wanted in, so neither may the kernel. */
    tensor *const result = l->adjoint ? &p->layer.x : &p->layer.g;
    const tensor wanted = *result;
    schedule *const chosen = p->schedules + p->steps;
    set_strides(result, l->groups, wanted.channels, source_of(l)->last);
    const int status = choose(p, &asked, kernels, plan), reordered = result->last != wanted.last;
    *result = wanted;
    for (schedule *s = chosen; s != p->schedules + p->steps; s++) {
        const kernel *k = kernels[s->kernel];
        if (reordered && !k->applies(l, s)) {
            take_whole(k, l, s);
            fit_cache(k, l, s, 1e300);
        }
        /* Results that may be given up must not be added to the caller's values yet. */
        const int64_t results = result->positions * result->all_channels;
        s->staged = s->guarded && k->algorithm == SAMPLE_WINOGRAD && l->accumulate && results <= SHARED_ALLOWANCE / 4 ? round_up(results + LANES, LINE) : 0;
        share_out(p, k, s, s == chosen ? threads : chosen->threads, s == chosen ? 0 : s->dims);
    }
    return status;
}

#endif
