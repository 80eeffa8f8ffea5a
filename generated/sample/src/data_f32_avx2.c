/* The data passes in float32 for avx2: the planner, and the kernels that it chooses from. */

/* The kernels are unrolled already. With gcc they run as fast with few passes, and build in under half the time. */
#if defined(__OPTIMIZE__) && !defined(__clang__)
#pragma GCC optimize("O1", "expensive-optimizations", "fp-contract=fast", "strict-aliasing", "align-loops=16", \
    "no-tree-dominator-opts", "no-thread-jumps", "no-tree-pta", "no-dse", "no-tree-dse", "no-tree-bit-ccp", \
    "no-tree-sink", "no-tree-slsr", "no-tree-reassoc", "no-ipa-reference", "no-ssa-backprop", "no-inline-functions-called-once")
#endif
#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma,f16c"))), apply_to = function)
#endif

#include "kernels/data/dense.h"
#include "kernels/data/planar.h"
#include "kernels/data/patches.h"
#include "kernels/data/overlaps.h"
#include "kernels/data/depthwise.h"
#include "kernels/data/stencil.h"
#include "kernels/data/grouped.h"
#include "kernels/data/unpacked.h"
#include "plan/data.h"
#include "run/data.h"

/* In the order of their candidate numbers. */
static const kernel *const kernels[] = {&dense, &dense_streaming, &planar, &patches, &overlaps, &depthwise, &stencil, &grouped, &unpacked, NULL};

typedef union layout {
    dense_layout dense;
    planar_layout planar;
    patches_layout patches;
    overlaps_layout overlaps;
    depthwise_layout depthwise;
    stencil_layout stencil;
    grouped_layout grouped;
    unpacked_layout unpacked;
} layout;

/* All that the executors need, and what it was planned for. */
typedef struct saved_plan {
    uint32_t unit;
    int threads;
    form form;
    pass pass;
    layout layouts[MAX_STEPS];
} saved_plan;

_Static_assert(sizeof(saved_plan) <= SAMPLE_SAVED_PLAN_SIZE, "a plan must fit the caller's buffer");

static const uint32_t THIS_UNIT = 0x85d52ca9;

INLINE const kernel *const *kernels_for(const form *f) { return (void)f, kernels; }

ROUTINE int make_plan(saved_plan *p, const form *f, sample_plan *plan)
{
    const int status = plan_pass(&p->pass, f, plan_data, kernels_for(f), f->caller->threads, plan);
    plan->target = "avx2";
    p->unit = status == SAMPLE_OK ? THIS_UNIT : 0;
    p->threads = f->caller->threads;
    memcpy(&p->form, f, offsetof(form, caller));
    for (int i = 0; i < p->pass.steps; i++) {
        const schedule *s = &p->pass.schedules[i];
        const kernel *k = kernels_for(f)[s->kernel];
        if (k == &dense || k == &dense_streaming)
            lay_dense(&p->layouts[i].dense, &p->pass.layer, s);
        if (k == &planar)
            lay_planar(&p->layouts[i].planar, &p->pass.layer, s);
        if (k == &patches)
            lay_patches(&p->layouts[i].patches, &p->pass.layer, s);
        if (k == &overlaps)
            lay_overlaps(&p->layouts[i].overlaps, &p->pass.layer, s);
        if (k == &depthwise)
            lay_depthwise(&p->layouts[i].depthwise, &p->pass.layer, s);
        if (k == &stencil)
            lay_stencil(&p->layouts[i].stencil, &p->pass.layer, s);
        if (k == &grouped)
            lay_grouped(&p->layouts[i].grouped, &p->pass.layer, s);
        if (k == &unpacked)
            lay_unpacked(&p->layouts[i].unpacked, &p->pass.layer, s);
    }
    return status;
}

INLINE int is_plan_for(const saved_plan *p, const form *f)
{
    return p && p->unit == THIS_UNIT && p->threads == f->caller->threads && !memcmp(&p->form, f, offsetof(form, caller));
}

/* Plans a pass if `arrays` is NULL, and otherwise runs it. */
HIDDEN int sample_data_f32_avx2(const form *f,
    const form_arrays *arrays, void *workspace, size_t workspace_size, sample_plan *plan)
{
    saved_plan own, *p = f->caller->saved_plan;
    count_threads(f->caller);
    if (!arrays)
        return make_plan(p ? p : &own, f, plan);
    const int status = is_plan_for(p, f) ? SAMPLE_OK : make_plan(p = &own, f, plan);
    if (status != SAMPLE_OK)
        return status;
    if (workspace_size < (uint64_t)p->pass.workspace_size)
        return SAMPLE_BAD_WORKSPACE;
    step steps[MAX_STEPS];
    for (int i = 0; i < p->pass.steps; i++)
        steps[i] = (step){&p->pass.schedules[i], &p->layouts[i], kernels_for(f)[p->pass.schedules[i].kernel]->run};
    run_data(&p->pass, steps, arrays, workspace, f->caller);
    return SAMPLE_OK;
}

#ifdef __clang__
#pragma clang attribute pop
#endif
