/* libFuzzer harness: any problem struct gives a status or a right answer.
 *
 * Every problem is planned. One whose arrays are small is also run, on allocations of exactly the
 * right size, and compared with a plain loop nest that shares no code with the library. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "conv.h"

enum { DIMS = CONV_DIMS, MAX_ELEMENTS = 1 << 14, MAX_TERMS = 1 << 17, MAX_WORKSPACE = 1 << 27 };
enum { FORWARD, GRAD_INPUT, GRAD_WEIGHT, GRAD_BIAS };

static const conv_problem *current;
static int current_pass, current_transposed;

static void require(int holds, const char *what)
{
    if (holds) return;
    const conv_problem *p = current;
    fprintf(stderr, "FAILED: %s\npass %d transposed %d batch %lld channels %lld %lld groups %lld\n",
        what, current_pass, current_transposed, (long long)p->batch, (long long)p->in_channels,
        (long long)p->out_channels, (long long)p->groups);
    for (int a = 0; a < DIMS; a++)
        fprintf(stderr, "size %lld kernel %lld stride %lld dilation %lld pad %lld %lld extra %lld\n",
            (long long)p->input_size[a], (long long)p->kernel_size[a], (long long)p->stride[a],
            (long long)p->dilation[a], (long long)p->pad_before[a], (long long)p->pad_after[a],
            (long long)p->output_padding[a]);
    fprintf(stderr, "orders %d %d %d mode %d algorithm %d accumulate %d per_sample %d candidate %d\n",
        p->input_order, p->weight_order, p->output_order, p->padding_mode, p->algorithm,
        p->accumulate, p->per_sample, p->candidate);
    abort();
}

/* Reading a problem from the fuzzer's bytes. */

typedef struct reader {
    const uint8_t *data;
    size_t left;
} reader;

static uint8_t byte(reader *r) { return r->left ? (r->left--, *r->data++) : 0; }

/* Mostly one of `span` values from `least` up; else a value at some limit, or any at all. */
static int64_t field(reader *r, int least, int span)
{
    static const int64_t edges[] = {-1, 0, 1 << 10, 1 << 16, 1 << 20, 1 << 28, 1 << 30,
        INT32_MAX - 1, INT32_MAX, INT32_MAX + 1LL, 1LL << 32, INT32_MIN, INT64_MAX, INT64_MIN};
    const uint8_t choice = byte(r);
    if (choice < 240) return least + choice % span;
    if (choice < 254) return edges[choice - 240];
    uint64_t value = 0;
    for (int n = choice == 254 ? 3 : 8; n > 0; n--) value = value << 8 | byte(r);
    return (int64_t)value;
}

static conv_problem read_problem(reader *r)
{
    conv_problem p = {.size = (size_t)field(r, sizeof p, 1)};
    p.batch = field(r, 1, 3);
    p.groups = field(r, 1, 20);
    p.in_channels = (int64_t)((uint64_t)p.groups * (uint64_t)field(r, 1, 36));
    p.out_channels = (int64_t)((uint64_t)p.groups * (uint64_t)field(r, 1, 36));
    p.in_channels ^= byte(r) == 255;
    for (int a = 0; a < DIMS; a++) {
        p.input_size[a] = field(r, 1, 20);
        p.kernel_size[a] = field(r, 1, 8);
        p.stride[a] = field(r, 1, 4);
        p.dilation[a] = field(r, 1, 4);
        p.pad_before[a] = field(r, 0, 5);
        p.pad_after[a] = field(r, 0, 5);
        p.output_padding[a] = field(r, 0, 3);
    }
    p.input_order = (int32_t)field(r, 0, 2);
    p.weight_order = (int32_t)field(r, 0, 2);
    p.output_order = (int32_t)field(r, 0, 2);
    p.padding_mode = (int32_t)field(r, 0, 5);
    p.algorithm = (int32_t)field(r, 0, 3);
    p.accumulate = (int32_t)field(r, 0, 2);
    p.per_sample = (int32_t)field(r, 0, 2);
    p.candidate = (int32_t)field(r, 0, 6);
    return p;
}

/* The reference. */

typedef struct array {
    int64_t outer, channels, volume, count;
    int last;
    float *values;
    double *expected; /* what the pass that computes this array should leave in it */
} array;

static double volume(const int64_t sizes[DIMS])
{
    double product = 1;
    for (int a = 0; a < DIMS; a++) product *= (double)sizes[a];
    return product;
}

static array make(int64_t outer, int64_t channels, int64_t volume, int last, int accumulate)
{
    const int64_t count = outer * channels * volume;
    array a = {outer, channels, volume, count, last, NULL, NULL};
    if (count == 0) return a;
    a.values = malloc((size_t)count * sizeof(float));
    a.expected = malloc((size_t)count * sizeof(double));
    uint32_t state = (uint32_t)(outer + 7 * channels + 31 * volume);
    for (int64_t n = 0; n < count; n++) {
        state = state * 1664525u + 1013904223u;
        a.values[n] = (float)((int)(state >> 29) - 3);
        a.expected[n] = accumulate ? a.values[n] : 0;
    }
    return a;
}

static int64_t at(const array *a, int64_t outer, int64_t channel, int64_t position)
{
    const int64_t start = outer * a->channels * a->volume;
    return start + (a->last ? position * a->channels + channel : channel * a->volume + position);
}

/* The flat position of x under flat tap k of flat window o, or -1 in zero padding. */
static int64_t locate(const conv_problem *p, const int64_t *x_size, const int64_t *g_size,
    int64_t o, int64_t k)
{
    int64_t flat = 0, step = 1;
    for (int a = DIMS - 1; a >= 0; a--) {
        const int64_t size = x_size[a];
        int64_t i = o % g_size[a] * p->stride[a] + k % p->kernel_size[a] * p->dilation[a];
        i -= p->pad_before[a];
        while (i < 0 || i >= size) {
            if (p->padding_mode == CONV_ZEROS) return -1;
            if (p->padding_mode == CONV_REFLECT) i = size == 1 ? 0 : i < 0 ? -i : 2 * (size - 1) - i;
            if (p->padding_mode == CONV_SYMMETRIC) i = i < 0 ? -1 - i : 2 * size - 1 - i;
            if (p->padding_mode == CONV_REPLICATE) i = i < 0 ? 0 : size - 1;
            if (p->padding_mode == CONV_CIRCULAR) i = (i % size + size) % size;
        }
        flat += i * step;
        step *= size;
        o /= g_size[a];
        k /= p->kernel_size[a];
    }
    return flat;
}

/* All three derivatives of the trilinear form at once. */
static void differentiate(const conv_problem *p, const int64_t *x_size, const int64_t *g_size,
    array *x, array *w, array *g)
{
    for (int64_t n = 0; n < p->batch && w->count > 0; n++)
        for (int64_t o = 0; o < g->volume; o++)
            for (int64_t k = 0; k < w->volume; k++) {
                const int64_t i = locate(p, x_size, g_size, o, k);
                for (int64_t m = 0; m < g->channels && i >= 0; m++)
                    for (int64_t c = 0; c < w->channels; c++) {
                        const int64_t group = m / (g->channels / p->groups);
                        const int64_t xi = at(x, n, group * w->channels + c, i);
                        const int64_t wi = at(w, (p->per_sample ? n * g->channels : 0) + m, c, k);
                        const int64_t gi = at(g, n, m, o);
                        x->expected[xi] += w->values[wi] * g->values[gi];
                        w->expected[wi] += x->values[xi] * g->values[gi];
                        g->expected[gi] += x->values[xi] * w->values[wi];
                    }
            }
}

static void differentiate_bias(array *output, array *bias)
{
    for (int64_t n = 0; n < output->outer && output->count > 0; n++)
        for (int64_t c = 0; c < output->channels; c++)
            for (int64_t o = 0; o < output->volume; o++) {
                output->expected[at(output, n, c, o)] += bias->values[c];
                bias->expected[c] += output->values[at(output, n, c, o)];
            }
}

static void compare(const array *result)
{
    double largest = 100; /* Winograd's error follows the operands, even where a sum cancels */
    for (int64_t n = 0; n < result->count; n++) largest = fmax(largest, fabs(result->expected[n]));
    for (int64_t n = 0; n < result->count; n++)
        require(fabs(result->values[n] - result->expected[n]) <= 1e-4 * largest, "a wrong answer");
}

/* The library. */

#define EITHER(function) (transposed ? conv_transposed_##function : conv_##function)

static int plan_pass(const conv_problem *p, int transposed, int pass, int threads, conv_plan *plan)
{
    if (pass == FORWARD) return EITHER(forward_f32_plan)(p, threads, plan);
    if (pass == GRAD_INPUT) return EITHER(grad_input_f32_plan)(p, threads, plan);
    if (pass == GRAD_WEIGHT) return EITHER(grad_weight_f32_plan)(p, threads, plan);
    return EITHER(grad_bias_f32_plan)(p, threads, plan);
}

static int run_pass(const conv_problem *p, int transposed, int pass, int threads,
    const array arrays[4], void *space, size_t bytes)
{
    float *output = arrays[FORWARD].values, *input = arrays[GRAD_INPUT].values;
    float *weight = arrays[GRAD_WEIGHT].values, *bias = arrays[GRAD_BIAS].values;
    if (pass == FORWARD)
        return EITHER(forward_f32)(p, input, weight, bias, output, space, bytes, threads);
    if (pass == GRAD_INPUT)
        return EITHER(grad_input_f32)(p, weight, output, input, space, bytes, threads);
    if (pass == GRAD_WEIGHT)
        return EITHER(grad_weight_f32)(p, input, output, weight, space, bytes, threads);
    return EITHER(grad_bias_f32)(p, output, bias, space, bytes, threads);
}

static int is_small(const conv_problem *p, const int64_t sizes[DIMS])
{
    const double batch = fmax(1, (double)p->batch), in = fmax(1, (double)p->in_channels);
    const double out = fmax(1, (double)p->out_channels);
    const double weight = fmax(1, in * out / (double)p->groups) * volume(p->kernel_size);
    const double positions = fmax(volume(p->input_size), volume(sizes));
    return batch * fmax(in, out) * positions <= MAX_ELEMENTS && batch * weight <= MAX_ELEMENTS
        && batch * weight * positions <= MAX_TERMS;
}

static void run_and_compare(const conv_problem *p, int transposed, int pass, int threads,
    const int64_t sizes[DIMS], size_t bytes)
{
    const int64_t x_channels = transposed ? p->out_channels : p->in_channels;
    const int64_t g_channels = transposed ? p->in_channels : p->out_channels;
    const int keep = p->accumulate;
    array arrays[4] = {
        [FORWARD] = make(p->batch, p->out_channels, (int64_t)volume(sizes), p->output_order, keep),
        [GRAD_INPUT] =
            make(p->batch, p->in_channels, (int64_t)volume(p->input_size), p->input_order, keep),
        [GRAD_WEIGHT] = make((p->per_sample ? p->batch : 1) * g_channels, x_channels / p->groups,
            (int64_t)volume(p->kernel_size), p->weight_order, keep),
        [GRAD_BIAS] = make(1, p->out_channels, 1, 0, keep),
    };
    array *input = &arrays[GRAD_INPUT], *weight = &arrays[GRAD_WEIGHT], *output = &arrays[FORWARD];
    if (pass != GRAD_BIAS && transposed) differentiate(p, sizes, p->input_size, output, weight, input);
    if (pass != GRAD_BIAS && !transposed) differentiate(p, p->input_size, sizes, input, weight, output);
    differentiate_bias(output, &arrays[GRAD_BIAS]);
    for (int64_t n = 0; n < arrays[pass].count && !keep; n++) arrays[pass].values[n] = NAN;

    char *space = malloc(bytes + 1); /* offset by one below: any alignment must do */
    require(run_pass(p, transposed, pass, threads, arrays, space + 1, bytes) == CONV_OK,
        "a problem was planned but not run");
    compare(&arrays[pass]);
    free(space);
    for (int n = 0; n < 4; n++) {
        free(arrays[n].values);
        free(arrays[n].expected);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    reader r = {data, size};
    const uint8_t options = byte(&r);
    const int transposed = options & 1, pass = options >> 1 & 3, named = options >> 3 & 1;
    const int threads = (int)field(&r, 1, 3);
    conv_problem p = read_problem(&r);
    current = &p, current_pass = pass, current_transposed = transposed;

    int64_t sizes[DIMS];
    if (named) {
        const int name = (int)field(&r, 0, 5);
        for (int a = 0; a < DIMS; a++) sizes[a] = field(&r, 1, 60);
        if (transposed) conv_transposed_set_padding(&p, name, options & 16 ? sizes : NULL);
        else conv_set_padding(&p, name);
    }
    conv_plan plan = {.size = sizeof plan};
    const int status = plan_pass(&p, transposed, pass, threads, &plan);
    require(conv_status_text(status)[0] != 0 && plan.reason != NULL, "a text is missing");
    if (status != CONV_OK) {
        const array none[4] = {{0}};
        require(run_pass(&p, transposed, pass, threads, none, NULL, 0) != CONV_OK,
            "a problem was run that could not be planned");
        return 0;
    }
    require(EITHER(output_size)(&p, sizes) == CONV_OK, "a planned problem has no output size");
    if (is_small(&p, sizes) && plan.workspace <= MAX_WORKSPACE)
        run_and_compare(&p, transposed, pass, threads, sizes, plan.workspace);
    return 0;
}
