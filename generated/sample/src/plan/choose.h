/* Choosing a kernel, and the workspace that it needs. */
#ifndef SAMPLE_PLAN_CHOOSE_H
#define SAMPLE_PLAN_CHOOSE_H

#include "cuts.h"
#include "pass.h"

enum { MAX_CANDIDATES = 24 };

/* If an axis is causal, no transform may let a data pass's results see the other side of their source. Returns
 * 1 if they hold its earlier positions, -1 if its later ones, and otherwise 0. */
INLINE int causal_direction(const form *f)
{
    for (const form_axis *x = f->axes; x != f->axes + DIMS; x++)
        if (is_causal(x->taps, x->stride, x->dilation, x->pad_before, x->pad_after, f->transposed))
            return (x->pad_before > 0) == (f->result == RESULT_G) ? 1 : -1;
    return 0;
}

ROUTINE int has_border(const form *f)
{
    for (int a = 0; a < DIMS; a++)
        if (f->padding_mode != SAMPLE_ZEROS && f->axes[a].pad_before + f->axes[a].pad_after > 0)
            return 1;
    return 0;
}

/* Describes the layer that the kernels will see. */
ROUTINE void begin_pass(pass *p, const form *f)
{
    layer *const l = &p->layer;
    describe(l, f);
    p->adds = f->accumulate;
    p->border.size = p->workspace_size = 0;
    p->steps = 0;
    if (!has_border(f))
        return;
    form inner = *f;
    for (form_axis *axis = inner.axes; axis != inner.axes + DIMS; axis++) {
        axis->x_size = padded_size(axis->x_size, axis->pad_before, axis->pad_after);
        axis->pad_before = axis->pad_after = 0;
    }
    p->border = (border){.mode = f->padding_mode, .plain = l->x};
    memcpy(p->border.axes, f->axes, sizeof f->axes);
    describe(l, &inner);
    p->border.size = round_up(l->x.size[0] * l->x.stride[0], LINE);
    if (l->adjoint)
        l->x.wide = 1, l->accumulate = 0;
}

/* A quarter is left for the splits of a weight gradient. */
INLINE double share_of_allowance(const layer *l, const schedule *s) { return (double)(s->each.shared + s->each.scratch) / (double)(allowance(l) / 4 * 3); }

/* Lists the kernels that can take the layer, uncut. Returns how many, or 0 with the reason. */
ROUTINE int list_candidates(const layer *l, const form *f, const kernel *const *kernels, schedule *list, const char **refusal)
{
    const int causal = f->algorithm == SAMPLE_AUTO ? causal_direction(f) : 0;
    int count = 0;
    *refusal = NULL;
    for (int number = 0; kernels[number]; number++) {
        const kernel *k = kernels[number];
        if (f->algorithm == SAMPLE_AUTO ? causal && k->algorithm == SAMPLE_WINOGRAD : k->algorithm != f->algorithm)
            continue;
        schedule *const s = &list[count];
        const int forced = k->algorithm == f->algorithm;
        *s = (schedule){.kernel = number, .unfetched = 8 * CACHE, .forced = forced, .causal = causal,
            .guarded = k->algorithm != SAMPLE_DIRECT && !forced, .multiplies_padding = k->multiplies_padding};
        const char *const why_not = k->applies(l, s);
        if (!why_not)
            take_whole(k, l, s), count++;
        else if (!*refusal)
            *refusal = why_not;
    }
    if (count > 0)
        *refusal = "the transformed operands would exceed the scratch bound";
    else if (!*refusal)
        *refusal = l->taps == 1 ? "a kernel of one tap has no multiplication to save"
            : f->algorithm == SAMPLE_FFT ? "this library holds no FFT kernel, which takes 1 to 3 axes"
                                : "this library holds no Winograd kernel, which takes 1 to 3 axes";
    return count;
}

/* Adds a step: the cheapest of the kernels that can run the layer, or the one that the form asks for.
 * If that one multiplies padding, the first, which runs anything, follows it. Hopeless kernels are not cut. */
ROUTINE int choose(pass *p, const form *f, const kernel *const *kernels, sample_plan *plan)
{
    const layer *l = &p->layer;
    const char *refusal;
    schedule list[MAX_CANDIDATES];
    int cut[MAX_CANDIDATES] = {0}, too_large[MAX_CANDIDATES], likeliest = 0;
    const int count = list_candidates(l, f, kernels, list, &refusal);
    for (int i = 1; i < count; i++)
        likeliest = list[i].cost < list[likeliest].cost ? i : likeliest;
    double best = 1e300;
    for (int turn = 0; turn < count; turn++) {
        const int i = (likeliest + turn) % count;
        const kernel *k = kernels[list[i].kernel];
        cut[i] = f->candidate || list[i].cost < 1.4 * best || share_of_allowance(l, &list[i]) > 0.4;
        if (cut[i])
            fit_cache(k, l, &list[i], f->candidate ? 1e300 : best);
        too_large[i] = !k->runs_anything && share_of_allowance(l, &list[i]) > 1;
        if (!too_large[i] && list[i].cost < best)
            best = list[i].cost;
    }
    const schedule *chosen = NULL;
    plan->candidates = 0;
    for (int i = 0; i < count; i++)
        if (!too_large[i] && (++plan->candidates == f->candidate || (!f->candidate && !chosen && list[i].cost <= best)))
            chosen = &list[i];
    if (!chosen) {
        plan->reason = plan->candidates ? "" : refusal;
        return plan->candidates ? SAMPLE_BAD_CANDIDATE : SAMPLE_BAD_ALGORITHM;
    }
    p->schedules[p->steps++] = *chosen;
    if (chosen->multiplies_padding && !chosen->guarded) {
        if (!cut[0])
            fit_cache(kernels[list[0].kernel], l, &list[0], 0);
        p->schedules[p->steps++] = list[0];
    }
    const kernel *k = kernels[chosen->kernel];
    plan->algorithm = k->algorithm;
    plan->kernel = k->name;
    plan->source = k->source;
    plan->reason = k->reason;
    return SAMPLE_OK;
}

/* The plan of a pass that has nothing to sum. */
ROUTINE int choose_nothing(const form *f, sample_plan *plan)
{
    plan->algorithm = SAMPLE_DIRECT;
    plan->candidates = 1;
    plan->kernel = "empty";
    plan->source = "src/plan/choose.h";
    plan->reason = "an array is empty, so there is nothing to sum";
    return f->candidate > 1 ? SAMPLE_BAD_CANDIDATE : SAMPLE_OK;
}

/* Gives a step as many of the threads as its work and the scratch bound allow, and its workspace.
 * Dimensions from `from` on may be cut for them. */
ROUTINE void share_out(pass *p, const kernel *k, schedule *s, int threads, int from)
{
    const layer *l = &p->layer;
    const double worthwhile = s->cost < WORK_FOR_THREADS ? 1 : 1 + s->cost / WORK_PER_THREAD;
    s->most_threads = worthwhile < INT32_MAX ? (int)worthwhile : INT32_MAX;
    s->threads = (int)min_int(threads, s->most_threads);
    feed_threads(k, l, s, from);
    s->each.shared += s->staged;
    const int64_t elements = l->x.positions * l->x.all_channels + l->g.positions * l->g.all_channels + l->weights;
    s->lines = FETCHES && elements > s->unfetched ? reals_for(MAX_LINES + LINE, sizeof(int64_t)) : 0;
    const int64_t excess = s->each.scratch + s->lines - THREAD_ALLOWANCE;
    if (excess > 0)
        s->most_threads = (int)max_int(1, min_int(s->most_threads, (allowance(l) - s->each.shared) / excess));
    s->threads = (int)min_int(s->threads, s->most_threads);
    p->workspace_size = max_int(p->workspace_size, workspace_bytes(p, s, s->threads));
}

/* A family's part of planning, which adds the steps of one algorithm. */
typedef int step_planner(pass *p, const form *f, const kernel *const *kernels, int threads, sample_plan *plan);

/* Plans a pass, and tells the caller of it. What a guarded kernel gives up is done as if the direct
 * algorithm had been asked for. */
ROUTINE int plan_pass(pass *p, const form *f, step_planner *add_steps, const kernel *const *kernels, int threads, sample_plan *plan)
{
    begin_pass(p, f);
    /* No machine holds a larger weight, and buffer sizes could overflow. */
    int status = p->layer.weights <= (int64_t)1 << 36 ? add_steps(p, f, kernels, threads, plan) : SAMPLE_BAD_SIZE;
    if (p->steps > 0 && p->schedules[0].guarded) {
        form direct = *f;
        direct.algorithm = SAMPLE_DIRECT;
        direct.candidate = 0;
        status = add_steps(p, &direct, kernels, threads, &(sample_plan){0});
    }
    plan->workspace = (size_t)p->workspace_size;
    plan->tasks = p->steps > 0 ? p->schedules[0].tasks : 0;
    return status;
}

#endif
