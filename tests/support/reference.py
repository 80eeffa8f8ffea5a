"""A slow convolution in double precision. It shares no formula and no code with convgen."""

import numpy as np

NUMPY_MODES = {
    "reflect": "reflect",
    "replicate": "edge",
    "circular": "wrap",
    "symmetric": "symmetric",
}


def wide(array):
    """The array in float64 or complex128."""
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


class Reference:
    """The passes of a `Case`, on arrays that have a batch axis.

    `x` is the array that is padded, and `g` the one with an element for each window.
    """

    def __init__(self, case):
        self.case = case
        self.kernel = case.weight[2:]
        self.stride, self.dilation = case.each("stride"), case.each("dilation")
        self.spans = [(k - 1) * d + 1 for k, d in zip(self.kernel, self.dilation, strict=True)]
        size = case.input[-case.dims :]
        self.x_size = self._transposed_size(size) if case.transposed else size
        self.pads = self._pads(self.x_size)
        self.padded = [n + sum(pad) for n, pad in zip(self.x_size, self.pads, strict=True)]
        axes = zip(self.padded, self.spans, self.stride, strict=True)
        self.g_size = size if case.transposed else [len(range(0, n - e + 1, s)) for n, e, s in axes]
        channels = case.weight[1] * case.groups if case.transposed else case.weight[0]
        output_size = self.x_size if case.transposed else self.g_size
        self.output_shape = (*case.input[: -case.dims - 1], channels, *output_size)

    def forward(self, input, weight, bias=None):
        output = (self._to_x if self.case.transposed else self._to_g)(wide(input), wide(weight))
        return output if bias is None else output + self.spread(bias)

    def grad_input(self, weight, grad_output):
        apply = self._to_g if self.case.transposed else self._to_x
        return apply(wide(grad_output), wide(weight).conj())

    def grad_weight(self, input, grad_output, per_sample=False):
        x, g = wide(input).conj(), wide(grad_output)
        x, g = (g, x) if self.case.transposed else (x, g)
        x, g = self._grouped(self._pad(x)), self._grouped(g)
        result = np.zeros((len(x), *self.case.weight), x.dtype)
        for tap, window in self._taps():
            products = _flat(g) @ _flat(x[window]).swapaxes(-1, -2)
            result[(..., *tap)] = products.reshape(result.shape[:3])
        return result if per_sample else result.sum(0)

    def grad_bias(self, grad_output):
        return wide(grad_output).sum((0, *range(2, grad_output.ndim)))

    def double_backward(self, input, weight, grad_output, gg_input, gg_weight, gg_bias):
        return (
            self.grad_input(gg_weight, grad_output),
            self.grad_weight(gg_input, grad_output),
            self.forward(gg_input, weight, gg_bias) + self.forward(input, gg_weight),
        )

    def spread(self, bias):
        return wide(bias).reshape(len(bias), *(1,) * self.case.dims)

    def _pads(self, x_size):
        padding = self.case.padding
        if not isinstance(padding, str):
            return [(p, p) if isinstance(p, int) else tuple(p) for p in self.case.each("padding")]
        pads = []
        for size, span, stride in zip(x_size, self.spans, self.stride, strict=True):
            last_start = range(0, size, stride)[-1]
            total = max(last_start + span - size, 0)
            less, more = total // 2, total - total // 2
            named = {"valid": (0, 0), "full": (span - 1,) * 2, "causal": (span - 1, 0)}
            pads.append({**named, "same": (less, more), "same_lower": (more, less)}[padding])
        return pads

    def _transposed_size(self, size):
        case = self.case
        if case.output_size is not None:
            return case.output_size
        if case.padding in ("same", "same_lower"):
            return [n * stride for n, stride in zip(size, self.stride, strict=True)]
        extras = case.each("output_padding") if case.output_padding else [0] * case.dims
        axes = zip(size, self.stride, self.spans, self._pads(size), extras, strict=True)
        return [(n - 1) * s + span - sum(pad) + extra for n, s, span, pad, extra in axes]

    def _sources(self):
        """For each axis, which element each padded position holds. -1 is a zero."""
        for size, pad in zip(self.x_size, self.pads, strict=True):
            if self.case.padding_mode == "zeros":
                yield np.pad(np.arange(size), pad, constant_values=-1)
            else:
                yield np.pad(np.arange(size), pad, NUMPY_MODES[self.case.padding_mode])

    def _pad(self, x):
        with_zero = np.pad(x, [(0, 0)] * 2 + [(0, 1)] * self.case.dims)
        return with_zero[(..., *np.ix_(*self._sources()))]

    def _fold(self, padded):
        for axis, (size, sources) in enumerate(zip(self.x_size, self._sources(), strict=True), 2):
            rows = np.moveaxis(padded, axis, 0)
            folded = np.zeros((size + 1, *rows.shape[1:]), rows.dtype)
            for row, source in zip(rows, sources, strict=True):
                folded[source] += row
            padded = np.moveaxis(folded[:-1], 0, axis)
        return padded

    def _taps(self):
        """Each tap, and the padded positions that it meets."""
        for tap in np.ndindex(*self.kernel):
            axes = zip(tap, self.dilation, self.stride, self.g_size, strict=True)
            yield tap, (..., *(slice(k * d, k * d + n * s, s) for k, d, s, n in axes))

    def _grouped(self, array):
        groups = self.case.groups
        return array.reshape(len(array), groups, array.shape[1] // groups, *array.shape[2:])

    def _matrices(self, weight, tap):
        groups = self.case.groups
        return weight[(..., *tap)].copy().reshape(groups, len(weight) // groups, weight.shape[1])

    def _to_g(self, x, weight):
        x = self._grouped(self._pad(x))
        g = 0
        for tap, window in self._taps():
            g += _product(self._matrices(weight, tap), _flat(x[window]))
        return g.reshape(len(x), len(weight), *self.g_size)

    def _to_x(self, g, weight):
        x = np.zeros((len(g), weight.shape[1] * self.case.groups, *self.padded), g.dtype)
        grouped, g = self._grouped(x), _flat(self._grouped(g))
        for tap, window in self._taps():
            products = _product(self._matrices(weight, tap).swapaxes(-1, -2), g)
            grouped[window] += products.reshape(grouped[window].shape)
        return self._fold(x)


def _product(left, right):
    """`left @ right`, which NumPy is slow at when each sum has one term."""
    return left * right if left.shape[-1] == 1 else left @ right


def _flat(grouped):
    return grouped.reshape(*grouped.shape[:3], np.prod(grouped.shape[3:]))
