/* Picks the best build of each pass that this processor can run. This file uses no optional instruction. */
#include "pass_call.h"

enum { BAD_PROCESSOR = 14 };

int sample_conv_grad_input_f32_pass_avx2(const pass_call *);

int sample_conv_grad_input_f32_pass(const pass_call *call)
{
    if (__builtin_cpu_supports("avx2")
        && __builtin_cpu_supports("fma"))
        return sample_conv_grad_input_f32_pass_avx2(call);
    return BAD_PROCESSOR;
}
