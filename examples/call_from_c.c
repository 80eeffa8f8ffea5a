/* A plain C program that takes an input gradient with a generated module.
 *
 *     convgen build --dims 2 --grad input
 *     module=$PWD/generated/conv2d_cpu
 *     cc examples/call_from_c.c -I"$module" -L"$module" -Wl,-rpath,"$module" -lconv2d_cpu
 *     ./a.out
 *
 * With a weight and a grad_output of ones, the gradient counts the windows over each pixel. */
#include <stdio.h>
#include <stdlib.h>

#include "conv2d_cpu.h"

enum { SIZE = 6, TAPS = 3, DEFAULT_THREADS = 0 };

static void check(int status)
{
    if (status != CONV2D_CPU_OK) {
        fprintf(stderr, "conv2d_cpu: %s\n", conv2d_cpu_status_text(status));
        exit(EXIT_FAILURE);
    }
}

static void *allocate(size_t bytes)
{
    void *memory = malloc(bytes ? bytes : 1);
    if (!memory) {
        perror("malloc");
        exit(EXIT_FAILURE);
    }
    return memory;
}

static float *ones(size_t count)
{
    float *values = allocate(count * sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = 1;
    return values;
}

int main(void)
{
    /* What is left out is zero: channels-first arrays, zero padding, the automatic algorithm. */
    conv2d_cpu_problem problem = {
        .size = sizeof problem,
        .batch = 1,
        .in_channels = 1,
        .out_channels = 1,
        .groups = 1,
        .input_size = {SIZE, SIZE},
        .kernel_size = {TAPS, TAPS},
        .stride = {2, 2},
        .dilation = {1, 1},
    };
    check(conv2d_cpu_set_padding(&problem, CONV2D_CPU_SAME));

    int64_t output_size[CONV2D_CPU_DIMS];
    check(conv2d_cpu_output_size(&problem, output_size));

    /* The library allocates nothing, so ask how much workspace it needs. */
    conv2d_cpu_plan plan = {.size = sizeof plan};
    check(conv2d_cpu_grad_input_f32_plan(&problem, DEFAULT_THREADS, &plan));
    void *workspace = allocate(plan.workspace);

    float *weight = ones(TAPS * TAPS);
    float *grad_output = ones((size_t)(output_size[0] * output_size[1]));
    float grad_input[SIZE * SIZE];
    check(conv2d_cpu_grad_input_f32(&problem, weight, grad_output, grad_input, workspace,
                                    plan.workspace, DEFAULT_THREADS));

    printf("%s on %s\n", plan.kernel, plan.target);
    for (int i = 0; i < SIZE * SIZE; i++)
        printf("%g%c", grad_input[i], (i + 1) % SIZE ? ' ' : '\n');

    free(grad_output);
    free(weight);
    free(workspace);
    return 0;
}
