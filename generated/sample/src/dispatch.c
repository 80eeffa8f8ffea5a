/* Picks the best build that this processor can run. This file uses no optional instruction. */
#include "form.h"

typedef int passes(const form *f, const form_arrays *arrays, void *workspace,
    size_t workspace_size, sample_plan *plan);

HIDDEN passes sample_data_f32_avx2;

static passes *best_f32(const form *f)
{
    (void)f;
    if (__builtin_cpu_supports("avx2")
        && __builtin_cpu_supports("fma"))
        return sample_data_f32_avx2;
    return NULL;
}

int sample_form_plan_f32(const form *f, sample_plan *plan)
{
    passes *const best = best_f32(f);
    return best ? best(f, NULL, NULL, 0, plan) : SAMPLE_BAD_PROCESSOR;
}

int sample_form_run_f32(const form *f, const form_arrays *arrays, void *workspace,
    size_t workspace_size)
{
    sample_plan plan;
    passes *const best = best_f32(f);
    return best ? best(f, arrays, workspace, workspace_size, &plan) : SAMPLE_BAD_PROCESSOR;
}
