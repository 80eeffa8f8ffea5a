/* The relations of one axis, printed from their derivations.
 *
 * Tap k of window o lies on input position i. Nothing is clamped or checked here, and nothing
 * overflows while sizes, strides, dilations and paddings are below 2^31 and |i| is below 2^62. */
#ifndef SAMPLE_RELATIONS_H
#define SAMPLE_RELATIONS_H

#include <stdint.h>

#define RELATION static inline

/* C's division truncates; these round as their names say. Divisors are positive, and mostly 1:
 * the test for that says `< 2`, because compilers fold `== 1` back into the division. */
RELATION int64_t floor_div(int64_t a, int64_t b) { return b < 2 ? a : a / b - (a % b < 0); }
RELATION int64_t ceil_div(int64_t a, int64_t b) { return b < 2 ? a : a / b + (a % b > 0); }
RELATION int64_t floor_mod(int64_t a, int64_t b) { return a - floor_div(a, b) * b; }
RELATION int64_t min_int(int64_t a, int64_t b) { return a < b ? a : b; }
RELATION int64_t max_int(int64_t a, int64_t b) { return a > b ? a : b; }

RELATION int64_t gcd_int(int64_t a, int64_t b)
{
    while (b != 0) {
        const int64_t remainder = floor_mod(a, b);
        a = b;
        b = remainder;
    }
    return a;
}

/* The input position under tap k of window o. */
RELATION int64_t input_position(int64_t o, int64_t k, int64_t stride, int64_t dilation, int64_t pad_before)
{
    return dilation * k + o * stride - pad_before;
}

/* How many input positions a window spans. */
RELATION int64_t extent(int64_t kernel_size, int64_t dilation)
{
    return dilation * (kernel_size - 1) + 1;
}

/* The least o whose tap k lies at or after position i. */
RELATION int64_t first_output(int64_t i, int64_t k, int64_t stride, int64_t dilation, int64_t pad_before)
{
    return ceil_div(i + pad_before - dilation * k, stride);
}

/* The greatest o whose tap k lies at or before position i. */
RELATION int64_t last_output(int64_t i, int64_t k, int64_t stride, int64_t dilation, int64_t pad_before)
{
    return floor_div(i + pad_before - dilation * k, stride);
}

/* The least k of window o that lies at or after position i. */
RELATION int64_t first_tap(int64_t i, int64_t o, int64_t stride, int64_t dilation, int64_t pad_before)
{
    return ceil_div(i + pad_before - o * stride, dilation);
}

/* The greatest k of window o that lies at or before position i. */
RELATION int64_t last_tap(int64_t i, int64_t o, int64_t stride, int64_t dilation, int64_t pad_before)
{
    return floor_div(i + pad_before - o * stride, dilation);
}

/* In [0, stride), and 0 exactly when tap k of some window lies on position i. */
RELATION int64_t phase(int64_t i, int64_t k, int64_t stride, int64_t dilation, int64_t pad_before)
{
    return floor_mod(i + pad_before - dilation * k, stride);
}

/* How far apart the taps that meet one input position are. */
RELATION int64_t tap_period(int64_t stride, int64_t dilation)
{
    return floor_div(stride, gcd_int(stride, dilation));
}

/* How far apart the outputs that meet one input position are. */
RELATION int64_t output_period(int64_t stride, int64_t dilation)
{
    return floor_div(dilation, gcd_int(stride, dilation));
}

/* The size of the padded input. */
RELATION int64_t padded_size(int64_t input_size, int64_t pad_before, int64_t pad_after)
{
    return input_size + pad_after + pad_before;
}

/* How many windows fit the padded input. */
RELATION int64_t output_size(int64_t input_size, int64_t kernel_size, int64_t stride, int64_t dilation,
    int64_t pad_before, int64_t pad_after)
{
    return floor_div(input_size + pad_after + pad_before - dilation * (kernel_size - 1)
        - 1, stride) + 1;
}

/* What the last window leaves over, and so what the input gradient has to add. */
RELATION int64_t output_padding(int64_t input_size, int64_t kernel_size, int64_t stride, int64_t dilation,
    int64_t pad_before, int64_t pad_after)
{
    return floor_mod(input_size + pad_after + pad_before - dilation * (kernel_size - 1)
        - 1, stride);
}

/* The size of a transposed layer's output. */
RELATION int64_t transposed_output_size(int64_t input_size, int64_t kernel_size, int64_t stride, int64_t dilation,
    int64_t pad_before, int64_t pad_after, int64_t output_padding)
{
    return dilation * (kernel_size - 1) + stride * (input_size - 1) + output_padding - pad_after
        - pad_before + 1;
}

/* The output_padding that takes a transposed layer to output_size. */
RELATION int64_t transposed_output_padding(int64_t input_size, int64_t output_size, int64_t kernel_size, int64_t stride,
    int64_t dilation, int64_t pad_before, int64_t pad_after)
{
    return output_size + pad_after + pad_before - dilation * (kernel_size - 1)
        - stride * (input_size - 1) - 1;
}

/* The greatest output_padding that a transposed layer takes. */
RELATION int64_t output_padding_limit(int64_t stride, int64_t dilation)
{
    return max_int(dilation, stride) - 1;
}

/* The width of 'full' padding on each side, and of 'causal' padding before. */
RELATION int64_t full_padding(int64_t kernel_size, int64_t dilation)
{
    return dilation * (kernel_size - 1);
}

/* The output size that defines 'same' padding. */
RELATION int64_t same_size(int64_t input_size, int64_t stride)
{
    return ceil_div(input_size, stride);
}

/* The output size of a transposed 'same' layer, unless another is asked for. */
RELATION int64_t same_transposed_size(int64_t input_size, int64_t stride)
{
    return input_size * stride;
}

/* The width of 'same' padding, both sides together. */
RELATION int64_t same_padding(int64_t input_size, int64_t kernel_size, int64_t stride, int64_t dilation)
{
    return max_int(0, dilation * (kernel_size - 1) + stride * (ceil_div(input_size, stride) - 1)
        - input_size + 1);
}

/* The width of 'same' padding before, and of 'same_lower' padding after. */
RELATION int64_t same_pad_before(int64_t input_size, int64_t kernel_size, int64_t stride, int64_t dilation)
{
    return floor_div(same_padding(input_size, kernel_size, stride, dilation), 2);
}

/* The width of 'same' padding after, and of 'same_lower' padding before. */
RELATION int64_t same_pad_after(int64_t input_size, int64_t kernel_size, int64_t stride, int64_t dilation)
{
    return same_padding(input_size, kernel_size, stride, dilation)
        - floor_div(same_padding(input_size, kernel_size, stride, dilation), 2);
}

/* 1 if the axis has several taps and is padded to be causal, else 0. */
RELATION int64_t is_causal(int64_t kernel_size, int64_t stride, int64_t dilation, int64_t pad_before, int64_t pad_after,
    int64_t transposed)
{
    if (kernel_size == 1) return 0;
    if (pad_after == 0 && pad_before >= dilation * (kernel_size - 1)) return 1;
    if (transposed == 0) return 0;
    if (pad_before <= 0 && pad_after >= dilation * (kernel_size - 1) - pad_before - stride + 1) return 1;
    return 0;
}

/* After how many positions the 'reflect' padding of either side repeats itself. */
RELATION int64_t reflect_period(int64_t size)
{
    return max_int(1, 2 * size - 2);
}

/* After how many positions either side's padding repeats itself, in mode number `mode`. */
RELATION int64_t padded_period(int64_t size, int64_t mode)
{
    if (mode == 1) return reflect_period(size);
    if (mode == 2) return 1;
    if (mode == 3) return size;
    if (mode == 4) return 2 * size;
    return 1;
}

/* The widest 'reflect' padding that passes through the input only once. */
RELATION int64_t reflect_reach(int64_t size)
{
    return size - 1;
}

/* The widest 'circular' padding that passes through the input only once. */
RELATION int64_t circular_reach(int64_t size)
{
    return size;
}

/* The widest 'symmetric' padding that passes through the input only once. */
RELATION int64_t symmetric_reach(int64_t size)
{
    return size;
}

/* The position in [0, size) that 'reflect' padding reads for position i. */
RELATION int64_t reflect_source(int64_t i, int64_t size)
{
    if (i > 2 * size - 2 || i < -size + 1) return min_int(floor_mod(i, reflect_period(size)), 2 * size - floor_mod(i, reflect_period(size)) - 2);
    if (i < 0) return -i;
    if (i > size - 1) return 2 * size - i - 2;
    return i;
}

/* The position in [0, size) that 'replicate' padding reads for position i. */
RELATION int64_t replicate_source(int64_t i, int64_t size)
{
    if (i < 0) return 0;
    if (i > size - 1) return size - 1;
    return i;
}

/* The position in [0, size) that 'circular' padding reads for position i. */
RELATION int64_t circular_source(int64_t i, int64_t size)
{
    if (i < -size || i > 2 * size - 1) return floor_mod(i, size);
    if (i < 0) return i + size;
    if (i > size - 1) return i - size;
    return i;
}

/* The position in [0, size) that 'symmetric' padding reads for position i. */
RELATION int64_t symmetric_source(int64_t i, int64_t size)
{
    if (i < -size || i > 2 * size - 1) return min_int(floor_mod(i, 2 * size), 2 * size - floor_mod(i, 2 * size) - 1);
    if (i < 0) return -i - 1;
    if (i > size - 1) return 2 * size - i - 1;
    return i;
}

/* The position that padding mode number `mode` reads for i; with zeros, i itself. */
RELATION int64_t padded_source(int64_t i, int64_t size, int64_t mode)
{
    if (mode == 1) return reflect_source(i, size);
    if (mode == 2) return replicate_source(i, size);
    if (mode == 3) return circular_source(i, size);
    if (mode == 4) return symmetric_source(i, size);
    return i;
}

#undef RELATION

#endif
