/* The public functions. Each checks its pointers, and calls its pass. All else in the library is hidden. */
#ifdef __GNUC__
#pragma GCC visibility push(default)
#endif
#include "../sample.h"
#ifdef __GNUC__
#pragma GCC visibility pop
#endif
#include "pass_call.h"

int sample_conv_grad_input_f32_pass(const pass_call *call);

/* For the first and the second operand, the bias and the result: what each is in the form, and its elements. */
enum { X, W, G, BIAS, UNUSED };
static const struct pass {
    int (*run)(const pass_call *call);
    int accumulates, roles[4];
    size_t element, elements[4];
} passes[] = {
    {sample_conv_grad_input_f32_pass, 1, {W, G, UNUSED, X}, 4, {36864, 1605632, 0, 1605632}},
};

int sample_run(int pass, const void *first, const void *second, const void *bias, void *result, int accumulate,
    void *workspace, int threads, int (*should_stop)(void *))
{
    const void *const given[4] = {first, second, bias, result};
    void *arrays[UNUSED + 1] = {0};
    if (pass < 0 || pass >= 1 || threads < 0 || (accumulate && !passes[pass].accumulates))
        return SAMPLE_BAD_OPTION;
    const struct pass *const p = &passes[pass];
    for (int i = 0; i < 4; i++) {
        const uintptr_t at = (uintptr_t)given[i], ahead = at - (uintptr_t)result;
        if (p->roles[i] == UNUSED || (i == 2 && !bias))
            continue;
        if (!at || at & (p->element - 1) || (i < 3 && (ahead < p->element * p->elements[3] || -ahead < p->element * p->elements[i])))
            return SAMPLE_BAD_POINTER;
        arrays[p->roles[i]] = (void *)given[i];
    }
    /* OpenMP aborts if it cannot start its threads. */
    const pass_call call = {arrays[X], arrays[W], arrays[G], arrays[BIAS], workspace, accumulate, threads < 1024 ? threads : 1024,
        should_stop, NULL, NULL, NULL};
    return workspace ? p->run(&call) : SAMPLE_BAD_POINTER;
}

int sample_conv_grad_input_f32(const float *weight, const float *grad_output, float *grad_input,
    void *workspace, int threads)
{
    return sample_run(0, weight, grad_output, NULL, grad_input, 0, workspace, threads, NULL);
}

int sample_conv_add_grad_input_f32(const float *weight, const float *grad_output, float *grad_input,
    void *workspace, int threads)
{
    return sample_run(0, weight, grad_output, NULL, grad_input, 1, workspace, threads, NULL);
}

const char *sample_status_text(int status)
{
    switch (status) {
    case SAMPLE_OK: return "success";
    case SAMPLE_BAD_POINTER: return "an array or the workspace is NULL or misaligned, or the result overlaps an operand";
    case SAMPLE_BAD_OPTION: return "there is no such pass, or threads is negative";
    case SAMPLE_BAD_PROCESSOR: return "this module was built for avx2, which this processor cannot run";
    case SAMPLE_STOPPED: return "should_stop asked for the pass to end";
    default: return "there is no such status";
    }
}
