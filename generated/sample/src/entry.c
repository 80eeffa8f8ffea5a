/* The public functions. A pass checks its problem, turns it into a form, and calls a kernel. */

/* All else in the library is hidden. */
#ifdef __GNUC__
#pragma GCC visibility push(default)
#endif
#include "../sample.h"
#ifdef __GNUC__
#pragma GCC visibility pop
#endif

#include "checks.h"

const char *sample_status_text(int status)
{
    switch (status) {
    case SAMPLE_OK:
        return "success";
    case SAMPLE_BAD_STRUCT:
        return "a problem or plan is NULL or misaligned, or its field `size` is not its sizeof";
    case SAMPLE_BAD_POINTER:
        return "an array that has elements is NULL or misaligned, or the result overlaps an "
               "operand";
    case SAMPLE_BAD_CHANNELS:
        return "in_channels and out_channels must be multiples of groups in [0, 2^31), and "
               "groups at least 1";
    case SAMPLE_BAD_SIZE:
        return "batch must be in [0, 2^31), each input and output size in [1, 2^31), and an "
               "array at most 2^56 elements; does the kernel fit the padded input?";
    case SAMPLE_BAD_KERNEL_SIZE:
        return "each kernel_size must be at least 1, and their product at most 2^20";
    case SAMPLE_BAD_STRIDE:
        return "each stride must be in [1, 2^31)";
    case SAMPLE_BAD_DILATION:
        return "each dilation must be in [1, 2^31)";
    case SAMPLE_BAD_PADDING:
        return "padding must be in [0, 2^31), as must the padded size in a mode other than "
               "zeros; a name must be known, and not causal if transposed";
    case SAMPLE_BAD_OUTPUT_PADDING:
        return "output_padding, given or needed to reach output_size, must be in [0, max(stride, "
               "dilation)), and 0 unless transposed";
    case SAMPLE_BAD_OPTION:
        return "an order, padding_mode, accumulate or threads is out of range, or per_sample is "
               "set outside grad_weight";
    case SAMPLE_BAD_ALGORITHM:
        return "the algorithm is unknown or cannot run this problem; the plan's reason says why";
    case SAMPLE_BAD_CANDIDATE:
        return "candidate must be 0, or from 1 to the plan's candidates";
    case SAMPLE_BAD_WORKSPACE:
        return "the workspace is NULL or smaller than the plan's";
    case SAMPLE_BAD_PROCESSOR:
        return "this module holds no code that this processor can run";
    case SAMPLE_NO_DRIVER:
        return "there is no NVIDIA driver or GPU, or the driver is too old for this module";
    case SAMPLE_LAUNCH_FAILED:
        return "a CUDA kernel could not be launched";
    case SAMPLE_STOPPED:
        return "the pass was stopped before its end, so its result is undefined";
    default:
        return "unknown status";
    }
}

int sample_output_size(const sample_problem *problem, int64_t *output_size)
{
    return tell_sizes(problem, 0, output_size);
}

int sample_transposed_output_size(const sample_problem *problem, int64_t *output_size)
{
    return tell_sizes(problem, 1, output_size);
}

int sample_set_padding(sample_problem *problem, int padding_name)
{
    return apply_name(problem, 0, padding_name, NULL);
}

int sample_transposed_set_padding(sample_problem *problem, int padding_name,
    const int64_t *output_size)
{
    return apply_name(problem, 1, padding_name, output_size);
}

/* What every `_plan` function does before its target's planner takes over. */
static int begin_planning(const sample_problem *problem, int transposed, int result, form *f,
    sample_plan *plan)
{
    /* A plan is only written to, so a later, larger one is fine: its end is left alone. */
    if (!aligned(plan, _Alignof(sample_plan)) || plan->size < sizeof *plan) return SAMPLE_BAD_STRUCT;
    *plan = (sample_plan){.size = plan->size, .kernel = "", .reason = "", .target = "", .source = ""};
    form_counts counts;
    const int status = describe(problem, transposed, result, f, &counts);
    if (status == SAMPLE_BAD_ALGORITHM)
        plan->reason = "this module was generated with the direct algorithm only";
    return status;
}

/* What every pass does before its target's kernels take over. */
static int begin_running(const sample_problem *problem, int transposed, int result,
    const form_arrays *arrays, size_t item, form *f)
{
    form_counts counts;
    const int status = describe(problem, transposed, result, f, &counts);
    return status == SAMPLE_OK ? check_arrays(arrays, &counts, result, item) : status;
}

/* Reads what a problem says of its caller, as far as the program's header had those fields. */
static int find_caller(const sample_problem *problem, int threads, caller *c)
{
    /* Results do not depend on the thread count, and OpenMP aborts if it cannot start its threads. */
    *c = (caller){.threads = (int)min_int(threads, 1024)};
    if (problem->size > offsetof(sample_problem, context))
        c->should_stop = problem->should_stop, c->context = problem->context;
    if (problem->size == sizeof *problem)
        c->run_team = problem->run_team, c->saved_plan = problem->saved_plan;
    if (c->saved_plan && !aligned(c->saved_plan, _Alignof(double))) return SAMPLE_BAD_POINTER;
    return threads < 0 ? SAMPLE_BAD_OPTION : SAMPLE_OK;
}

int sample_grad_input_f32_plan(const sample_problem *problem,
    int threads, sample_plan *plan)
{
    form f;
    int status = begin_planning(problem, 0, RESULT_X, &f, plan);
    caller c;
    if (status == SAMPLE_OK) status = find_caller(problem, threads, f.caller = &c);
    if (status != SAMPLE_OK) return status;
    return sample_form_plan_f32(&f, plan);
}

int sample_grad_input_f32(const sample_problem *problem,
    const float *weight, const float *grad_output, float *grad_input,
    void *workspace, size_t workspace_size, int threads)
{
    const form_arrays arrays = {
        .w = (void *)weight, .g = (void *)grad_output, .x = grad_input,
    };
    form f;
    int status = begin_running(problem, 0, RESULT_X, &arrays, sizeof *grad_input, &f);
    caller c;
    if (status == SAMPLE_OK) status = find_caller(problem, threads, f.caller = &c);
    if (status != SAMPLE_OK) return status;
    status = sample_form_run_f32(&f, &arrays, workspace, workspace ? workspace_size : 0);
    return c.stopped ? SAMPLE_STOPPED : status;
}
