/* A target without kernels: it keeps what the entry layer hands over, for the tests to read. */
#include "src/form.h"

#pragma GCC visibility push(default)
form last_form;
caller last_caller;
form_arrays last_arrays;
size_t last_workspace_size;
int last_threads, calls;
#pragma GCC visibility pop

int conv_form_plan_f32(const form *f, conv_plan *plan)
{
    last_form = *f;
    last_threads = f->caller->threads;
    plan->kernel = "recorder";
    calls++;
    return CONV_OK;
}

int conv_form_run_f32(const form *f, const form_arrays *arrays, void *workspace,
    size_t workspace_size)
{
    (void)workspace;
    last_form = *f;
    last_caller = *f->caller;
    last_arrays = *arrays;
    last_workspace_size = workspace_size;
    last_threads = f->caller->threads;
    calls++;
    return CONV_OK;
}
