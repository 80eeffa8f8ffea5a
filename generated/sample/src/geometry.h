/* A problem's spatial fields: their checks, its output sizes and its named paddings.
 *
 * Every value is held below 2^31 before a relation sees it, so no relation overflows. */
#ifndef SAMPLE_GEOMETRY_H
#define SAMPLE_GEOMETRY_H

#include <string.h>

#include "form.h"
#include "relations.h"

enum { MAX_TAPS = 1 << 20 };

static int within(int64_t value, int64_t least, int64_t greatest)
{
    return least <= value && value <= greatest;
}

static int all_within(const int64_t values[DIMS], int64_t least)
{
    for (int a = 0; a < DIMS; a++)
        if (!within(values[a], least, INT32_MAX)) return 0;
    return 1;
}

static int aligned(const void *pointer, size_t alignment)
{
    return pointer != NULL && (uintptr_t)pointer % alignment == 0;
}

/* All that a named padding depends on. */
static int check_windows(const sample_problem *p)
{
    /* The struct first ended with `candidate`. A larger one than ours may ask for what we cannot know. */
    const size_t first_size = offsetof(sample_problem, candidate) + sizeof p->candidate;
    if (!aligned(p, _Alignof(sample_problem))) return SAMPLE_BAD_STRUCT;
    const size_t second_size = offsetof(sample_problem, run_team);
    if (p->size != sizeof *p && p->size != first_size && p->size != second_size)
        return SAMPLE_BAD_STRUCT;
    if (!all_within(p->input_size, 1)) return SAMPLE_BAD_SIZE;
    if (!all_within(p->kernel_size, 1)) return SAMPLE_BAD_KERNEL_SIZE;
    if (!all_within(p->stride, 1)) return SAMPLE_BAD_STRIDE;
    if (!all_within(p->dilation, 1)) return SAMPLE_BAD_DILATION;
    int64_t taps = 1;
    for (int a = 0; a < DIMS; a++) {
        taps *= p->kernel_size[a];
        if (taps > MAX_TAPS) return SAMPLE_BAD_KERNEL_SIZE;
    }
    return SAMPLE_OK;
}

/* Check every spatial field, and find the output's sizes. */
static int check_geometry(const sample_problem *p, int transposed, int64_t sizes[DIMS])
{
    const int status = check_windows(p);
    if (status != SAMPLE_OK) return status;
    if (!all_within(p->pad_before, 0) || !all_within(p->pad_after, 0)) return SAMPLE_BAD_PADDING;
    for (int a = 0; a < DIMS; a++) {
        const int64_t limit = transposed ? output_padding_limit(p->stride[a], p->dilation[a]) : 0;
        if (!within(p->output_padding[a], 0, limit)) return SAMPLE_BAD_OUTPUT_PADDING;
        if (transposed)
            sizes[a] = transposed_output_size(p->input_size[a], p->kernel_size[a], p->stride[a],
                p->dilation[a], p->pad_before[a], p->pad_after[a], p->output_padding[a]);
        else
            sizes[a] = output_size(p->input_size[a], p->kernel_size[a], p->stride[a],
                p->dilation[a], p->pad_before[a], p->pad_after[a]);
    }
    return all_within(sizes, 1) ? SAMPLE_OK : SAMPLE_BAD_SIZE;
}

/* Pad axis `a` as a plain layer with an input of `size` would be. */
static int pad_by_name(sample_problem *p, int a, int padding_name, int64_t size)
{
    const int64_t kernel_size = p->kernel_size[a], stride = p->stride[a], dilation = p->dilation[a];
    switch (padding_name) {
    case SAMPLE_VALID:
        p->pad_before[a] = 0;
        p->pad_after[a] = 0;
        break;
    case SAMPLE_FULL:
        p->pad_before[a] = full_padding(kernel_size, dilation);
        p->pad_after[a] = full_padding(kernel_size, dilation);
        break;
    case SAMPLE_CAUSAL:
        p->pad_before[a] = full_padding(kernel_size, dilation);
        p->pad_after[a] = 0;
        break;
    case SAMPLE_SAME:
        p->pad_before[a] = same_pad_before(size, kernel_size, stride, dilation);
        p->pad_after[a] = same_pad_after(size, kernel_size, stride, dilation);
        break;
    case SAMPLE_SAME_LOWER:
        p->pad_before[a] = same_pad_after(size, kernel_size, stride, dilation);
        p->pad_after[a] = same_pad_before(size, kernel_size, stride, dilation);
        break;
    default:
        return SAMPLE_BAD_PADDING;
    }
    p->output_padding[a] = 0;
    return max_int(p->pad_before[a], p->pad_after[a]) <= INT32_MAX ? SAMPLE_OK : SAMPLE_BAD_PADDING;
}

/* A transposed layer is the adjoint of the plain one whose input has the size `wanted`. */
static int crop_by_name(sample_problem *p, int a, int padding_name, const int64_t *wanted)
{
    const int same = padding_name == SAMPLE_SAME || padding_name == SAMPLE_SAME_LOWER;
    if (padding_name == SAMPLE_CAUSAL) return SAMPLE_BAD_PADDING; /* its adjoint looks ahead */
    if (wanted == NULL && !same) return pad_by_name(p, a, padding_name, p->input_size[a]);

    const int64_t size = wanted ? wanted[a] : same_transposed_size(p->input_size[a], p->stride[a]);
    if (!within(size, 1, INT32_MAX)) return SAMPLE_BAD_SIZE;
    if (same && same_size(size, p->stride[a]) != p->input_size[a]) return SAMPLE_BAD_SIZE;
    const int status = pad_by_name(p, a, padding_name, size);
    if (status != SAMPLE_OK) return status;
    p->output_padding[a] = transposed_output_padding(p->input_size[a], size, p->kernel_size[a],
        p->stride[a], p->dilation[a], p->pad_before[a], p->pad_after[a]);
    return SAMPLE_OK;
}

/* Like every function that the header declares, these two write nothing when they refuse. */
static int tell_sizes(const sample_problem *p, int transposed, int64_t *answer)
{
    int64_t sizes[DIMS];
    const int status = check_geometry(p, transposed, sizes);
    if (status != SAMPLE_OK) return status;
    if (!aligned(answer, _Alignof(int64_t))) return SAMPLE_BAD_POINTER;
    for (int a = 0; a < DIMS; a++) answer[a] = sizes[a];
    return SAMPLE_OK;
}

static int apply_name(sample_problem *p, int transposed, int padding_name, const int64_t *wanted)
{
    int status = check_windows(p);
    if (status != SAMPLE_OK) return status;
    if (wanted != NULL && !aligned(wanted, _Alignof(int64_t))) return SAMPLE_BAD_POINTER;
    sample_problem padded;
    memcpy(&padded, p, p->size);
    for (int a = 0; a < DIMS; a++) {
        status = transposed ? crop_by_name(&padded, a, padding_name, wanted)
                            : pad_by_name(&padded, a, padding_name, padded.input_size[a]);
        if (status != SAMPLE_OK) return status;
    }
    int64_t sizes[DIMS];
    status = check_geometry(&padded, transposed, sizes);
    if (status == SAMPLE_OK) memcpy(p, &padded, padded.size);
    return status;
}

#endif
