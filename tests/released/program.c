/* A caller of the module `old`, which prints all that it is told. Its sums are exact. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "old.h"

enum { MOST = 64 };
static float input[MOST], weight[MOST], gradient[MOST], result[MOST];
static char workspace[1 << 22];

/* What lies behind a struct is not the library's to read or to write. */
static struct { old_problem problem; unsigned char behind[256]; } given;
static struct { old_plan plan; unsigned char behind[256]; } told;

static void show(const char *name, int planned, int status)
{
    printf("%s: %d %d %d %d,", name, planned, status, told.plan.algorithm, told.behind[0]);
    for (int i = 0; i < MOST; i++)
        printf(" %g", result[i]);
    printf("\n");
    memset(result, 0, sizeof result);
}

#define RUN(pass, ...) do { \
    const int planned = old_##pass##_f32_plan(p, 2, &told.plan); \
    show(#pass, planned, old_##pass##_f32(p, __VA_ARGS__, result, workspace, sizeof workspace, 2)); \
} while (0)

int main(void)
{
    old_problem *const p = &given.problem;
    int64_t size = 0;
    for (int i = 0; i < MOST; i++)
        input[i] = (float)(i % 7 - 3), weight[i] = (float)(i % 5 - 2), gradient[i] = (float)(i % 3 + 1);
    memset(&given, 0x55, sizeof given);
    memset(&told, 0x55, sizeof told);
    told.plan.size = sizeof told.plan;
    *p = (old_problem){sizeof *p, 2, 2, 2, 1, {7}, {3}, {2}, {1}, .algorithm = OLD_DIRECT};

    for (int mode = OLD_ZEROS; mode <= OLD_CIRCULAR; mode++) {
        p->padding_mode = mode, p->input_order = p->weight_order = mode % 2, p->output_order = mode / 2;
        p->output_padding[0] = 0;
        printf("%d ", old_set_padding(p, OLD_SAME_LOWER - mode));
        printf("%d\n", old_output_size(p, &size) ? -1 : (int)size);
        RUN(forward, input, weight, gradient);
        RUN(grad_input, weight, gradient);
        RUN(grad_weight, input, gradient);
        RUN(grad_bias, gradient);
        printf("%d ", old_transposed_set_padding(p, OLD_SAME, NULL));
        printf("%d\n", old_transposed_output_size(p, &size) ? -1 : (int)size);
        RUN(transposed_forward, input, weight, NULL);
        RUN(transposed_grad_input, weight, gradient);
        RUN(transposed_grad_weight, input, gradient);
        RUN(transposed_grad_bias, gradient);
    }
    p->per_sample = p->accumulate = 1, result[0] = 100;
    RUN(transposed_grad_weight, input, gradient);
    p->stride[0] = 0;
    printf("%d\n", old_grad_input_f32_plan(p, 1, &told.plan) == OLD_BAD_STRIDE);
    return 0;
}
