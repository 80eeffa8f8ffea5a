"""The relations of one axis, printed from their derivations. Do not edit.

Tap `k` of window `o` lies on input position `i`. Nothing is clamped or checked here.
`python -m convgen.compiler.emit.printers` prints this file.
"""

from math import gcd

PADDING_NAMES = ("valid", "full", "causal", "same", "same_lower")

#: For each result of the double backward, the pairs of arrays whose products it is the sum of.
DOUBLE_BACKWARD = {
    "input": [("gg_weight", "grad_output")],
    "weight": [("gg_input", "grad_output")],
    "grad_output": [("gg_input", "weight"), ("input", "gg_weight")],
}


def _ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def input_position(o: int, k: int, stride: int, dilation: int, pad_before: int) -> int:
    """The input position under tap k of window o."""
    return dilation * k + o * stride - pad_before


def extent(kernel_size: int, dilation: int) -> int:
    """How many input positions a window spans."""
    return dilation * (kernel_size - 1) + 1


def first_output(i: int, k: int, stride: int, dilation: int, pad_before: int) -> int:
    """The least o whose tap k lies at or after position i."""
    return _ceil_div(i + pad_before - dilation * k, stride)


def last_output(i: int, k: int, stride: int, dilation: int, pad_before: int) -> int:
    """The greatest o whose tap k lies at or before position i."""
    return (i + pad_before - dilation * k) // stride


def first_tap(i: int, o: int, stride: int, dilation: int, pad_before: int) -> int:
    """The least k of window o that lies at or after position i."""
    return _ceil_div(i + pad_before - o * stride, dilation)


def last_tap(i: int, o: int, stride: int, dilation: int, pad_before: int) -> int:
    """The greatest k of window o that lies at or before position i."""
    return (i + pad_before - o * stride) // dilation


def phase(i: int, k: int, stride: int, dilation: int, pad_before: int) -> int:
    """In [0, stride), and 0 exactly when tap k of some window lies on position i."""
    return (i + pad_before - dilation * k) % stride


def tap_period(stride: int, dilation: int) -> int:
    """How far apart the taps that meet one input position are."""
    return stride // gcd(stride, dilation)


def output_period(stride: int, dilation: int) -> int:
    """How far apart the outputs that meet one input position are."""
    return dilation // gcd(stride, dilation)


def padded_size(input_size: int, pad_before: int, pad_after: int) -> int:
    """The size of the padded input."""
    return input_size + pad_after + pad_before


def output_size(
    input_size: int, kernel_size: int, stride: int, dilation: int, pad_before: int, pad_after: int
) -> int:
    """How many windows fit the padded input."""
    return (input_size + pad_after + pad_before - dilation * (kernel_size - 1) - 1) // stride + 1


def output_padding(
    input_size: int, kernel_size: int, stride: int, dilation: int, pad_before: int, pad_after: int
) -> int:
    """What the last window leaves over, and so what the input gradient has to add."""
    return (input_size + pad_after + pad_before - dilation * (kernel_size - 1) - 1) % stride


def transposed_output_size(
    input_size: int,
    kernel_size: int,
    stride: int,
    dilation: int,
    pad_before: int,
    pad_after: int,
    output_padding: int,
) -> int:
    """The size of a transposed layer's output."""
    return (
        dilation * (kernel_size - 1) + stride * (input_size - 1) + output_padding - pad_after
        - pad_before + 1
    )  # fmt: skip


def transposed_output_padding(
    input_size: int,
    output_size: int,
    kernel_size: int,
    stride: int,
    dilation: int,
    pad_before: int,
    pad_after: int,
) -> int:
    """The output_padding that takes a transposed layer to output_size."""
    return (
        output_size + pad_after + pad_before - dilation * (kernel_size - 1)
        - stride * (input_size - 1) - 1
    )  # fmt: skip


def output_padding_limit(stride: int, dilation: int) -> int:
    """The greatest output_padding that a transposed layer takes."""
    return max(dilation, stride) - 1


def full_padding(kernel_size: int, dilation: int) -> int:
    """The width of 'full' padding on each side, and of 'causal' padding before."""
    return dilation * (kernel_size - 1)


def same_size(input_size: int, stride: int) -> int:
    """The output size that defines 'same' padding."""
    return _ceil_div(input_size, stride)


def same_transposed_size(input_size: int, stride: int) -> int:
    """The output size of a transposed 'same' layer, unless another is asked for."""
    return input_size * stride


def same_padding(input_size: int, kernel_size: int, stride: int, dilation: int) -> int:
    """The width of 'same' padding, both sides together."""
    return (
        max(0, dilation * (kernel_size - 1) + stride * (_ceil_div(input_size, stride) - 1)
        - input_size + 1)
    )  # fmt: skip


def same_pad_before(input_size: int, kernel_size: int, stride: int, dilation: int) -> int:
    """The width of 'same' padding before, and of 'same_lower' padding after."""
    return same_padding(input_size, kernel_size, stride, dilation) // 2


def same_pad_after(input_size: int, kernel_size: int, stride: int, dilation: int) -> int:
    """The width of 'same' padding after, and of 'same_lower' padding before."""
    return (
        same_padding(input_size, kernel_size, stride, dilation)
        - (same_padding(input_size, kernel_size, stride, dilation) // 2)
    )  # fmt: skip


def is_causal(
    kernel_size: int, stride: int, dilation: int, pad_before: int, pad_after: int, transposed: int
) -> int:
    """1 if the axis has several taps and is padded to be causal, else 0."""
    if kernel_size == 1:
        return 0
    if pad_after == 0 and pad_before >= dilation * (kernel_size - 1):
        return 1
    if transposed == 0:
        return 0
    if pad_before <= 0 and pad_after >= dilation * (kernel_size - 1) - pad_before - stride + 1:
        return 1
    return 0


def reflect_period(size: int) -> int:
    """After how many positions the 'reflect' padding of either side repeats itself."""
    return max(1, 2 * size - 2)


def padded_period(size: int, mode: int) -> int:
    """After how many positions either side's padding repeats itself, in mode number `mode`."""
    if mode == 1:
        return reflect_period(size)
    if mode == 2:
        return 1
    if mode == 3:
        return size
    if mode == 4:
        return 2 * size
    return 1


def reflect_reach(size: int) -> int:
    """The widest 'reflect' padding that passes through the input only once."""
    return size - 1


def circular_reach(size: int) -> int:
    """The widest 'circular' padding that passes through the input only once."""
    return size


def symmetric_reach(size: int) -> int:
    """The widest 'symmetric' padding that passes through the input only once."""
    return size


def reflect_source(i: int, size: int) -> int:
    """The position in [0, size) that 'reflect' padding reads for position i."""
    if i > 2 * size - 2 or i < -size + 1:
        return min(i % reflect_period(size), 2 * size - (i % reflect_period(size)) - 2)
    if i < 0:
        return -i
    if i > size - 1:
        return 2 * size - i - 2
    return i


def replicate_source(i: int, size: int) -> int:
    """The position in [0, size) that 'replicate' padding reads for position i."""
    if i < 0:
        return 0
    if i > size - 1:
        return size - 1
    return i


def circular_source(i: int, size: int) -> int:
    """The position in [0, size) that 'circular' padding reads for position i."""
    if i < -size or i > 2 * size - 1:
        return i % size
    if i < 0:
        return i + size
    if i > size - 1:
        return i - size
    return i


def symmetric_source(i: int, size: int) -> int:
    """The position in [0, size) that 'symmetric' padding reads for position i."""
    if i < -size or i > 2 * size - 1:
        return min(i % (2 * size), 2 * size - (i % (2 * size)) - 1)
    if i < 0:
        return -i - 1
    if i > size - 1:
        return 2 * size - i - 1
    return i


def padded_source(i: int, size: int, mode: int) -> int:
    """The position that padding mode number `mode` reads for i; with zeros, i itself."""
    if mode == 1:
        return reflect_source(i, size)
    if mode == 2:
        return replicate_source(i, size)
    if mode == 3:
        return circular_source(i, size)
    if mode == 4:
        return symmetric_source(i, size)
    return i


def named_padding(
    name: str, input_size: int, kernel_size: int, stride: int, dilation: int
) -> tuple[int, int]:
    """The widths before and after that one of `PADDING_NAMES` stands for."""
    if name == "valid":
        return (
            0,
            0,
        )
    if name == "full":
        return (
            full_padding(kernel_size, dilation),
            full_padding(kernel_size, dilation),
        )
    if name == "causal":
        return (
            full_padding(kernel_size, dilation),
            0,
        )
    if name == "same":
        return (
            same_pad_before(input_size, kernel_size, stride, dilation),
            same_pad_after(input_size, kernel_size, stride, dilation),
        )
    if name == "same_lower":
        return (
            same_pad_after(input_size, kernel_size, stride, dilation),
            same_pad_before(input_size, kernel_size, stride, dilation),
        )
    raise KeyError(name)
