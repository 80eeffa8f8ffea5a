"""`Conv`: a convolution layer's passes."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any, ClassVar, Generic, NamedTuple, NoReturn, TypeVar, cast

from . import arguments, planner, plans, sources
from . import layer as layers
from .arguments import Shape
from .device import Device
from .host import HOST
from .kernel import Kernel
from .problem import resolve
from .sources import Source

PerAxis = int | Sequence[int]
Padding = int | str | Sequence[int | Sequence[int]]

#: The arrays of each method, in the order that plans number them.
_ARRAYS = {
    "forward": ("input", "weight", "bias", "out"),
    "grad_input": ("weight", "grad_output", "out"),
    "grad_weight": ("input", "grad_output", "out"),
    "grad_bias": ("grad_output",),
    "backward": ("input", "weight", "grad_output"),
    "double_backward": ("input", "weight", "grad_output", "gg_input", "gg_weight", "gg_bias"),
}
_REQUIRED = ("input", "weight", "grad_output")

#: The other arguments of each method, in the order that `CallPlanner` takes them.
_OPTIONS = {
    "forward": ("output_size",),
    "grad_input": ("input_shape", "accumulate"),
    "grad_weight": ("weight_shape", "per_sample", "accumulate"),
    "grad_bias": ("batched",),
    "backward": ("mask",),
    "double_backward": ("mask",),
}
_ALL = (True, True, True)


class Gradients(NamedTuple):
    """What `Conv.backward` returns. A masked result is None."""

    input: Any
    weight: Any
    bias: Any


class DoubleGradients(NamedTuple):
    """What `Conv.double_backward` returns. A masked result is None."""

    input: Any
    weight: Any
    grad_output: Any


class Call(NamedTuple):
    """A call of a method of `Conv`, with every argument by name."""

    method: str
    arrays: dict[str, Any]
    options: dict[str, Any]
    workspace: Any


_T = TypeVar("_T")


class _Option(Generic[_T]):
    """One of a layer's options, as a read-only attribute."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, conv: Conv | None, owner: type) -> _T:
        return cast(_T, self if conv is None else getattr(conv._layer, self._name))

    def __set__(self, conv: Conv, value: NoReturn) -> None:
        raise AttributeError(f"{self._name} cannot be changed: make a new Conv")


class Conv:
    """A convolution layer with 1 to 6 spatial axes: its forward pass and its gradients.

    The input is `(N, C, *spatial)`, or `(C, *spatial)`. The weight is
    `(C_out, C_in/groups, *kernel)`, or if transposed `(C_in, C_out/groups, *kernel)`.

    Args:
        stride, dilation: an int, or one for each axis.
        padding: an int; for each axis an int or a `(before, after)` pair; or "valid", "full",
            "causal", "same" or "same_lower".
        groups: how many independent parts the channels fall into.
        transposed: whether `forward` is the adjoint of the plain layer's.
        output_padding: what a transposed layer adds to the end of each axis. With None it
            follows from `output_size` or from `grad_output`.
        padding_mode: "zeros", "reflect", "symmetric", "replicate" or "circular", at any width.
        algorithm: "auto", "direct", "winograd", "fft", or with convgen itself "tune".
        threads: how many threads a call uses. With None, OpenMP decides.
        tf32: whether a GPU may round float32 operands to TF32, for its tensor cores. With None it
            may only in a module that was built with --tf32.

    Each pass takes `workspace`, scratch memory for GPU arrays whose library has no allocator.

    Example:
        >>> x, w = np.ones((1, 2, 8), "float32"), np.ones((3, 2, 3), "float32")
        >>> Conv(stride=2).forward(x, w).shape
        (1, 3, 3)
    """

    _source: ClassVar[Source]

    stride = _Option[int | Shape]()
    padding = _Option[layers.Padding]()
    dilation = _Option[int | Shape]()
    groups = _Option[int]()
    transposed = _Option[bool]()
    output_padding = _Option[int | Shape | None]()
    padding_mode = _Option[str]()
    algorithm = _Option[str]()
    threads = _Option[int | None]()
    tf32 = _Option[bool | None]()

    def __init__(
        self,
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        *,
        transposed: bool = False,
        output_padding: PerAxis | None = None,
        padding_mode: str = "zeros",
        algorithm: str = "auto",
        threads: int | None = None,
        tf32: bool | None = None,
    ) -> None:
        geometry = (stride, padding, dilation, groups, transposed, output_padding, padding_mode)
        self._layer = layers.checked(*geometry, algorithm, threads, tf32=tf32)
        self._source.check(self._layer)

    def __repr__(self) -> str:
        defaults = inspect.signature(Conv).parameters
        changed = (
            f"{name}={getattr(self._layer, name)!r}"
            for name, parameter in defaults.items()
            if getattr(self._layer, name) != parameter.default
        )
        return f"Conv({', '.join(changed)})"

    def __getstate__(self) -> dict[str, Any]:
        """Plain values only, so that a pickle names no class but this one."""
        return vars(self) | {"_layer": self._layer._asdict()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _layer=layers.LayerOptions(**state["_layer"]))

    def output_shape(
        self,
        input_shape: Sequence[int],
        weight_shape: Sequence[int],
        *,
        output_size: PerAxis | None = None,
    ) -> tuple[int, ...]:
        """The whole shape of `forward`'s result. This needs no kernel.

        Example:
            >>> Conv(stride=2, padding="same").output_shape((8, 3, 9, 9), (16, 3, 3, 3))
            (8, 16, 5, 5)
        """
        return resolve(
            self._layer,
            arguments.shape("input_shape", input_shape),
            arguments.shape("weight_shape", weight_shape),
            output_size=arguments.output_size(output_size),
        ).output_shape

    def forward(
        self,
        input: Any,
        weight: Any,
        bias: Any = None,
        *,
        output_size: PerAxis | None = None,
        out: Any = None,
        workspace: Any = None,
    ) -> Any:
        """The output, `(N, C_out, *output_size)`, in the memory order of `input`.

        `bias` is `(C_out,)`. `output_size` chooses among the spatial sizes that a transposed
        layer can give; a plain layer only checks it.

        Example:
            >>> x, w = np.ones((1, 1, 4), "float32"), np.ones((1, 1, 3), "float32")
            >>> Conv(padding="causal").forward(x, w).tolist()
            [[[1.0, 2.0, 3.0, 3.0]]]
        """
        options = (arguments.output_size(output_size),)
        return self._run("forward", (input, weight, bias, out), options, workspace)[0]

    def grad_input(
        self,
        input_shape: Sequence[int],
        weight: Any,
        grad_output: Any,
        *,
        out: Any = None,
        accumulate: bool = False,
        workspace: Any = None,
    ) -> Any:
        """The input's gradient, of shape `input_shape`, in the memory order of `grad_output`.

        With `accumulate` it is added to `out`.

        Example:
            >>> w, g = np.ones((1, 1, 3), "float32"), np.ones((1, 1, 2), "float32")
            >>> Conv(stride=2).grad_input((1, 1, 6), w, g).tolist()
            [[[1.0, 1.0, 2.0, 1.0, 1.0, 0.0]]]
        """
        options = (
            arguments.shape("input_shape", input_shape),
            arguments.flag("accumulate", accumulate),
        )
        return self._run("grad_input", (weight, grad_output, out), options, workspace)[0]

    def grad_weight(
        self,
        input: Any,
        weight_shape: Sequence[int],
        grad_output: Any,
        *,
        per_sample: bool = False,
        out: Any = None,
        accumulate: bool = False,
        workspace: Any = None,
    ) -> Any:
        """The weight's gradient, of shape `weight_shape`, in the memory order of `input`.

        With `per_sample` it is `(N, *weight_shape)` and channels-first. With `accumulate` it is
        added to `out`.

        Example:
            >>> x, g = np.ones((5, 1, 4), "float32"), np.ones((5, 1, 2), "float32")
            >>> Conv().grad_weight(x, (1, 1, 3), g).tolist()
            [[[10.0, 10.0, 10.0]]]
        """
        options = (
            arguments.shape("weight_shape", weight_shape),
            arguments.flag("per_sample", per_sample),
            arguments.flag("accumulate", accumulate),
        )
        return self._run("grad_weight", (input, grad_output, out), options, workspace)[0]

    def grad_bias(self, grad_output: Any, *, batched: bool = True, workspace: Any = None) -> Any:
        """The bias's gradient, `(C_out,)`. `batched` says whether `grad_output` has a batch axis.

        Example:
            >>> Conv().grad_bias(np.ones((5, 2, 4), "float32")).tolist()
            [20.0, 20.0]
        """
        options = (arguments.flag("batched", batched),)
        return self._run("grad_bias", (grad_output,), options, workspace)[0]

    def backward(
        self,
        input: Any,
        weight: Any,
        grad_output: Any,
        *,
        mask: Sequence[bool] = _ALL,
        workspace: Any = None,
    ) -> Gradients:
        """The gradients of input, weight and bias, each in its own operand's memory order.

        Those that `mask` leaves out are None, and cost nothing.

        Example:
            >>> x, w = np.ones((1, 2, 8), "float32"), np.ones((3, 2, 3), "float32")
            >>> grads = Conv().backward(x, w, np.ones((1, 3, 6), "float32"), mask=(0, 1, 1))
            >>> grads.input, grads.weight.shape, grads.bias.shape
            (None, (3, 2, 3), (3,))
        """
        options = (_ALL if mask is _ALL else arguments.mask(mask),)
        results = self._run("backward", (input, weight, grad_output), options, workspace)
        return tuple.__new__(Gradients, results)

    def double_backward(
        self,
        input: Any,
        weight: Any,
        grad_output: Any,
        gg_input: Any = None,
        gg_weight: Any = None,
        gg_bias: Any = None,
        *,
        mask: Sequence[bool] = _ALL,
        workspace: Any = None,
    ) -> DoubleGradients:
        """The derivative of `backward`, with respect to input, weight and grad_output.

        These are the gradients of `<gg_input, grad_input> + <gg_weight, grad_weight> +
        <gg_bias, grad_bias>`, where `<a, b>` is `Re sum(conj(a) * b)` and None counts as zero.

        Example:
            >>> x, w = np.ones((1, 1, 4), "float32"), np.ones((1, 1, 3), "float32")
            >>> g = np.ones((1, 1, 2), "float32")
            >>> Conv().double_backward(x, w, g, gg_input=x).grad_output.tolist()
            [[[3.0, 3.0]]]
        """
        arrays = (input, weight, grad_output, gg_input, gg_weight, gg_bias)
        options = (_ALL if mask is _ALL else arguments.mask(mask),)
        return DoubleGradients(*self._run("double_backward", arrays, options, workspace))

    def _run(
        self, method: str, values: tuple[Any, ...], options: tuple[Any, ...], workspace: Any
    ) -> Sequence[Any]:
        """Run a method. Ordinary arrays of forms that it has met need no more checks."""
        key = sources.key(values) if workspace is None else None
        if key and (slot := plans.slot(self._source, self._layer, method, options, key)):
            plan, device = slot[0]
            return plan.run(device, values)  # type: ignore[no-any-return]
        arrays = dict(zip(_ARRAYS[method], values, strict=True))
        named = dict(zip(_OPTIONS[method], options, strict=True))
        return self._dispatch(Call(method, arrays, named, workspace))

    def _dispatch(self, call: Call) -> Sequence[Any]:
        """Where a subclass may take over the calls on some kinds of array."""
        return self._execute(call)

    def _execute(self, call: Call) -> Sequence[Any]:
        """Run a call on any kind of array, and return its results, however many there are."""
        given = {name: value for name, value in call.arrays.items() if value is not None}
        for name in _REQUIRED:
            if name in call.arrays and name not in given:
                raise TypeError(f"{name} must be an array, not None")
        device = self._source.device(given, call.workspace)
        accepted = {name: device.accept(name, value) for name, value in given.items()}
        arrays = tuple(map(accepted.get, call.arrays))
        forms = {name: device.form(array) for name, array in accepted.items()}
        options = tuple(call.options.values())
        key = sources.key(arrays) if call.workspace is None else None
        general = (device.target, *map(forms.get, call.arrays))
        slot = plans.slot(self._source, self._layer, call.method, options, key or general)
        if not slot:
            if "out" in given:  # before a compiler is waited for
                device.check_out([*call.arrays], arrays)
            maker = planner.CallPlanner(self._source, self._layer, device, [*call.arrays], forms)
            # Any other device belongs to this call alone, and may hold its arrays.
            slot.append((getattr(maker, call.method)(*options), device if key else None))
        results: Sequence[Any] = slot[0][0].run(device, arrays)
        return [given["out"]] if "out" in given else results

    def _kernels(
        self,
        grads: Sequence[str],
        input_shape: Shape,
        weight_shape: Shape,
        dtype: str,
        *,
        output_size: int | Shape | None = None,
        device: Device = HOST,
        **options: bool,
    ) -> list[Kernel]:
        """The kernel of each of `grads` in a real dtype, for callers that hold raw addresses.

        `options` are fields of `kernel.Request`: memory orders, `accumulate` and `per_sample`.
        """
        layer, source = self._layer, self._source
        problem = resolve(layer, input_shape, weight_shape, output_size=output_size)
        kind = (device.target, problem.dims, dtype, layer.transposed)
        libraries = source.libraries(*kind, grads, bool(layer.tf32))
        kernels = []
        for grad in grads:
            request = planner.request(layer, problem, grad, dtype, **options)
            kernels.append(source.kernel(libraries[grad], request, device, layer.threads))
        return kernels
