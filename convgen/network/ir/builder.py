"""Array operations with broadcasting and axes, written down as operations on flat tensors."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any, Literal, TypeVar

import numpy as np
import sympy
from numpy.typing import NDArray

from convgen.network.ir import access, taps
from convgen.network.ir.access import Access, Axes, Factor
from convgen.network.ir.elementwise import names_in, x, y, z
from convgen.network.ir.identities import Chains, as_norm
from convgen.network.ir.limits import (
    MAX_CONSTANT,
    MAX_ELEMENTS,
    MAX_RANK,
    Unsupported,
    UnsupportedSize,
    require,
)
from convgen.network.ir.operations import Check, MapReduce, Operation, Random, Window
from convgen.network.ir.tensors import FLOATS, DType, Home, Tensor, Use, setting

#: An innermost loop shorter than this wastes vector lanes, or its own set-up.
_SHORT = 64


@dataclass(frozen=True)
class Value:
    """An array: every element of a tensor, once, under some shape."""

    tensor: Tensor
    axes: Axes

    @classmethod
    def dense(cls, tensor: Tensor, shape: Sequence[int]) -> Value:
        """In row-major order."""
        return cls(tensor, access.laid_out(shape, range(len(shape))))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(access.size_of, self.axes))

    @property
    def ndim(self) -> int:
        return len(self.axes)

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype

    def lies(self, order: Sequence[int]) -> bool:
        """Whether it lies in memory with its axes in this order."""
        return self.axes == access.laid_out(self.shape, order)

    def transposed(self, order: Sequence[int]) -> Value:
        return Value(self.tensor, tuple(self.axes[axis] for axis in order))


_Result = TypeVar("_Result")

Operand = Value | NDArray[Any] | float


@dataclass
class Constants:
    """The numbers that are compiled in, each once."""

    data: list[NDArray[np.float32]] = field(default_factory=list)
    size: int = 0
    scalars: dict[Tensor, float] = field(default_factory=dict)
    _tensors: dict[bytes, Tensor] = field(default_factory=dict)

    def tensor(self, array: NDArray[np.float32]) -> Tensor:
        key = array.tobytes()
        if key not in self._tensors:
            if self.size + array.size > MAX_CONSTANT:
                raise Unsupported(f"the model's constants pass the limit of {MAX_CONSTANT} numbers")
            self._tensors[key] = Tensor(array.size, home=Home("constants", self.size))
            self.data.append(array.ravel())
            self.size += array.size
            if array.size == 1:
                self.scalars[self._tensors[key]] = array.item()
        return self._tensors[key]


def checked_size(shape: Sequence[int]) -> int:
    """How many elements an array of this shape has, if there may be such an array."""
    require(all(size >= 0 for size in shape), f"it makes a tensor of shape {tuple(shape)}")
    if len(shape) > MAX_RANK or not 1 <= prod(shape) <= MAX_ELEMENTS:
        raise UnsupportedSize(
            f"it needs a tensor of shape {tuple(shape)}, but a tensor has 1 to 2^31 - 1 elements "
            f"and at most {MAX_RANK} axes"
        )
    return prod(shape)


@dataclass(frozen=True)
class Padding:
    """What made a padded value, so that a convolution behind it can pad by itself."""

    source: Value
    before: tuple[int, ...]
    after: tuple[int, ...]
    mode: str


@dataclass
class Concatenation:
    """One that later ones may extend in place, as in a DenseNet."""

    axis: int
    pieces: list[Value]
    room: Value


def traced(
    batch: int, constants: Constants, trace: Callable[[Builder], _Result], dtype: DType = "float32"
) -> _Result:
    """`trace` of a new builder, repeated until each concatenation knows how far it will grow."""
    lengths: dict[int, int] = {}
    while True:
        builder = Builder(batch, constants, dtype, lengths=dict(lengths))
        result = trace(builder)
        if builder.lengths == lengths:
            return result
        lengths = builder.lengths


@dataclass
class Builder:
    """Collects a forward pass. `mixes_samples` turns true once a smaller batch cannot work.

    `dtype` is that of convolutions and matrix products, as under `torch.autocast`. `updates` has
    the new values of running statistics, which are written when all else is done. `sums` are
    the results of sums, and what was computed from them element by element.
    """

    batch: int
    constants: Constants
    dtype: DType = "float32"
    operations: list[Operation] = field(default_factory=list)
    mixes_samples: bool = False
    updates: dict[Tensor, Value] = field(default_factory=dict)
    paddings: dict[Value, Padding] = field(default_factory=dict)
    concatenations: list[Concatenation] = field(default_factory=list)
    lengths: dict[int, int] = field(default_factory=dict)
    joined: dict[tuple[Value, int], list[Value]] = field(default_factory=dict)
    arranged: dict[tuple[Value, tuple[int, ...]], Value] = field(default_factory=dict)
    chains: Chains[Value] = field(default_factory=Chains)
    sums: set[Tensor] = field(default_factory=set)
    draws: int = 0
    probabilities: set[Tensor] = field(default_factory=set)  # the results of softmax

    def cut(self) -> list[Operation]:
        """The operations since the last cut."""
        operations, self.operations = self.operations, []
        return operations

    def value(self, operand: Operand) -> Value:
        """A constant as a value."""
        if isinstance(operand, Value):
            return operand
        with np.errstate(over="ignore"):
            array = np.asarray(operand, np.float32)
        checked_size(array.shape)
        if (array == array.flat[0]).all() and array.size > _SHORT:
            return self.expand(self.value(float(array.flat[0])), array.shape)
        return Value.dense(self.constants.tensor(array), array.shape)

    def apply(
        self,
        formula: sympy.Expr,
        *,
        derivable: bool = True,
        dtype: DType | None = None,
        **operands: Operand,
    ) -> Value:
        """`formula` of its operands, which broadcast. The result lies as the largest one does.

        By default it is bfloat16 if all operands of its own size are, and otherwise float32.
        """
        values = {name: self.value(operands[name]) for name in names_in(formula)}
        if "x" in values and values["x"].tensor in self.sums:
            formula = as_norm(formula)
        (result,) = self._loop("store", formula, values, (), derivable, dtype)
        given = {name: self.constants.scalars.get(it.tensor, it) for name, it in values.items()}
        is_smooth = derivable and result.dtype in FLOATS
        known = is_smooth and self.chains.recognised(result, formula, given)
        if known and known[1].shape == result.shape:
            (result,) = self._loop("store", known[0], {"x": known[1]}, (), True, result.dtype)
        return result

    def cast(self, value: Value, dtype: DType) -> Value:
        """The value, stored in another type. It has to fit: this neither truncates nor tests."""
        if value.dtype == dtype:
            return value
        result = value.tensor.like(dtype)
        self.emit(MapReduce("store", x, {"x": value.tensor.whole}, (result.whole,)))
        return Value(result, value.axes)

    def check(self, is_bad: sympy.Basic, **operands: Operand) -> None:
        """Fail the step, as out of range, if the condition `is_bad` holds at any element."""
        flags = self.apply(
            sympy.Piecewise((1, is_bad), (0, True)), derivable=False, dtype="float32", **operands
        )
        self.operations.append(Check((self.reduce("max", range(flags.ndim), x=flags).tensor,)))

    def reduce(
        self,
        kind: Literal["sum", "max"],
        axes: Collection[int],
        formula: sympy.Expr = x,
        **operands: Operand,
    ) -> Value:
        """The sum or the maximum over `axes`, which stay, with length 1. A maximum has no slope."""
        return self._loop(kind, formula, operands, axes, kind == "sum")[0]

    def count(self, whole: Value, part: Value) -> Operand:
        """How many elements of `whole` go into one of `part`, in the batch at hand."""
        count = whole.tensor.size // part.tensor.size
        if whole.tensor.batched and not part.tensor.batched:
            return self.apply(x * y, x=Value(setting("samples"), ()), y=count / self.batch)
        return float(count)

    def mean(self, value: Value, axes: Collection[int]) -> Value:
        total = self.reduce("sum", axes, x=value)
        return self.apply(x / y, x=total, y=self.count(value, total))

    def moments(self, value: Value, axes: Collection[int]) -> tuple[Value, Value]:
        """The mean and the variance over `axes`, in one pass unless those are the innermost."""
        dimensions = sorted(
            (s, axis in axes) for axis, own in enumerate(value.axes) for _, s in own
        )
        if dimensions and not dimensions[0][1] and any(summed for _, summed in dimensions):
            mean, variance = self._loop("moments", x, {"x": value}, axes, True)
            return mean, variance
        summed = sorted(factor[::-1] for axis in axes for factor in value.axes[axis])
        kept = [stride for stride, is_summed in dimensions if not is_summed]
        if kept and summed and summed[-1][0] > kept[0]:
            return self._moments_of_groups(value, axes, kept[0])
        mean = self.mean(value, axes)
        # The variance is stationary in the mean, so the mean's own slope drops out.
        centre = self.apply(x, x=mean, derivable=False)
        spread = self.reduce("sum", axes, (x - y) ** 2, x=value, y=centre)
        return mean, self.apply(x / y, x=spread, y=self.count(value, spread))

    def _moments_of_groups(
        self, value: Value, axes: Collection[int], run: int
    ) -> tuple[Value, Value]:
        """Moments for each element of the innermost `run`, and from those the runs' own."""
        owners = [(axis, factor) for axis, own in enumerate(value.axes) for factor in own]
        dimensions = Value(value.tensor, tuple((factor,) for _, factor in owners))
        summed = [index for index, (axis, _) in enumerate(owners) if axis in axes]
        means, variances = self.moments(dimensions, [i for i in summed if owners[i][1][1] >= run])
        mean = self.mean(means, summed)
        variance = self.mean(self.apply(z + (x - y) ** 2, x=means, y=mean, z=variances), summed)
        shape = [1 if axis in axes else size for axis, size in enumerate(value.shape)]
        return self.reshape(mean, shape), self.reshape(variance, shape)

    def reshape(self, value: Value, shape: Sequence[int]) -> Value:
        require(
            checked_size(shape) == value.tensor.size,
            f"it cannot give a tensor of shape {value.shape} the shape {tuple(shape)}",
        )
        axes = access.reshaped(value.axes, shape)
        if axes is None:
            return Value.dense(self.arrange(value, range(value.ndim)).tensor, shape)
        return Value(value.tensor, axes)

    def arrange(self, value: Value, order: Sequence[int]) -> Value:
        """The value with its axes in this order in memory, copied if need be."""
        if value.lies(order):
            return value
        # Readers share one copy, so that the gradients of its slices lie side by side.
        if (key := (value, tuple(order))) not in self.arranged:
            self.arranged[key] = Value(value.tensor.like(), access.laid_out(value.shape, order))
            self.copy(value, self.arranged[key].tensor, order)
        return self.arranged[key]

    def copy(self, value: Value, target: Tensor, order: Sequence[int]) -> None:
        """Write the value to `target`, with its axes in this order."""
        source = Use(value.tensor, Access.of(f for axis in order for f in value.axes[axis]))
        self.emit(MapReduce("store", x, {"x": source}, (target.whole,)))

    def plain(self, value: Value) -> Value:
        """The value with one stride for each axis."""
        return self.arrange(value, access.memory_order(value.axes))

    def expand(self, value: Value, shape: Sequence[int]) -> Value:
        shape = np.broadcast_shapes(value.shape, tuple(shape))
        value = self.reshape(value, (1,) * (len(shape) - value.ndim) + value.shape)
        if value.shape == shape:
            return value
        result = _like(value, shape)
        axes = tuple(own or ((size, 0),) for own, size in zip(value.axes, shape, strict=True))
        self.copy(Value(value.tensor, axes), result, range(len(shape)))
        return Value.dense(result, shape)

    def slice(self, value: Value, ranges: Sequence[range]) -> Value:
        """The part of the value that has a range on each axis."""
        shape = tuple(map(len, ranges))
        if list(ranges) == list(map(range, value.shape)):
            return value
        value, result = self.plain(value), _like(value, shape)
        order = access.memory_order(value.axes)
        self.emit(MapReduce("store", x, {"x": _part(value, ranges, order)}, (result.whole,)))
        return Value(result, access.laid_out(shape, order))

    def blank(self, shape: Sequence[int], like: Value) -> Value:
        """Room for `place` to fill."""
        axes = access.laid_out(shape, access.memory_order(like.axes))
        return Value(_like(like, shape), axes)

    def place(self, whole: Value, ranges: Sequence[range], piece: Value) -> None:
        """Write `piece`, or a scalar, to a part of `whole`."""
        order = access.memory_order(whole.axes)
        target = _part(whole, ranges, order)
        factors = [f for axis in order for f in piece.axes[axis]] if piece.ndim else []
        source = Use(piece.tensor, Access.of(factors or [(target.access.size, 0)]))
        if access.common_sizes([source.access.sizes, target.access.sizes]) is None:
            source = self.arrange(piece, order).tensor.whole
        self.emit(MapReduce("store", x, {"x": source}, (target,)))

    def window(
        self, kind: Literal["weigh", "max"], value: Value, by_axis: Mapping[int, taps.Taps]
    ) -> Value:
        """Give each position its taps on the axes of `by_axis`."""
        if not by_axis:
            return value
        value = self.plain(value if value.dtype in FLOATS else self.cast(value, "float32"))
        order = access.memory_order(value.axes)
        span = sorted(map(order.index, by_axis))
        if span[-1] - span[0] >= 3:
            outermost = order[span[0]]
            rest = {axis: own for axis, own in by_axis.items() if axis != outermost}
            return self.window(
                kind, self.window(kind, value, rest), {outermost: by_axis[outermost]}
            )
        sizes = [value.shape[axis] for axis in order]
        outer, inner = prod(sizes[: span[0]]), prod(sizes[span[-1] + 1 :])
        axes = tuple(
            by_axis.get(order[i]) or taps.picked(sizes[i], range(sizes[i]))
            for i in range(span[0], span[-1] + 1)
        )
        shape = [len(by_axis[a].rows) if a in by_axis else n for a, n in enumerate(value.shape)]
        result = _like(value, shape)
        writes = (result, result.like("int32")) if kind == "max" else (result,)
        self.need_samples_apart(value.tensor, outer)
        self.operations.append(Window(kind, outer, axes, inner, (value.tensor,), writes))
        return Value(result, access.laid_out(shape, order))

    def uniform(self, like: Value, stream: int | None = None) -> Value:
        """Uniform numbers in [0, 1), new at each step. By default each call has its own stream."""
        result, self.draws = like.tensor.like("float32"), self.draws + 1
        self.operations.append(Random(-self.draws if stream is None else stream, (result,)))
        return Value(result, like.axes)

    def need_samples_apart(self, tensor: Tensor, outer: int) -> None:
        """Note an operation that treats `outer` equal parts of a tensor independently."""
        self.mixes_samples |= tensor.batched and outer % self.batch != 0

    def emit(self, operation: MapReduce) -> None:
        """Append an operation. Over a batch, its outermost dimension has to count the samples."""
        uses = (*operation.operands.values(), *operation.results)
        if any(use.tensor.batched for use in uses):
            for tensor, indexing in uses:
                size, stride = indexing.factors[0] if indexing.factors else (1, 0)
                self.mixes_samples |= size % self.batch != 0
                self.mixes_samples |= size * stride != tensor.size * tensor.batched
        kept = (t for t in operation.reads if t.size == operation.writes[0].size)
        if operation.kind in ("sum", "moments") or self.sums.intersection(kept):
            self.sums.update(operation.writes)
        self.operations.append(operation)

    def _loop(
        self,
        kind: Literal["store", "sum", "max", "moments"],
        formula: sympy.Expr,
        operands: Mapping[str, Operand],
        summed: Collection[int],
        derivable: bool,
        dtype: DType | None = None,
    ) -> list[Value]:
        values = {name: self.value(operands[name]) for name in names_in(formula)}
        shapes = [value.shape for value in values.values()]
        try:
            shape = np.broadcast_shapes(*shapes)
        except ValueError:
            raise ValueError(f"the shapes {', '.join(map(str, shapes))} do not agree") from None
        checked_size(shape)
        owners, factors = self._dimensions(shape, values)
        sizes = [size for size, _ in next(iter(factors.values()))]
        written = access.packed(sizes, [axis not in summed for axis, _ in owners])
        indexing = Access.of(written)
        batched = any(value.tensor.batched for value in values.values())
        batched &= not indexing.factors or indexing.factors[0][1] != 0
        size = access.size_of(factor for factor in written if factor[1])
        full = {value.dtype for value in values.values() if value.tensor.size == size} - {"bool"}
        is_narrow = kind == "store" and full == {"bfloat16"}
        dtype = dtype or ("bfloat16" if is_narrow else "float32")
        results = [Tensor(size, batched, dtype=dtype) for _ in range(2 if kind == "moments" else 1)]
        uses = {
            name: self._widened(Use(value.tensor, Access.of(factors[name])))
            for name, value in values.items()
        }
        targets = tuple(Use(result, indexing) for result in results)
        self.emit(
            MapReduce(kind if indexing.repeats else "store", formula, uses, targets, derivable)
        )
        in_turn = sorted(zip(owners, written, strict=True))
        axes = tuple(
            access.merged(factor for (owner, _), factor in in_turn if owner == axis and factor[1])
            for axis in range(len(shape))
        )
        return [Value(result, axes) for result in results]

    def _dimensions(
        self, shape: Sequence[int], values: dict[str, Value]
    ) -> tuple[list[tuple[int, int]], dict[str, list[Factor]]]:
        """A loop over `shape`: each dimension's axis and rank in it, and each value's factors."""
        spread = {name: _broadcast(value, shape) for name, value in values.items()}
        splits = [
            access.common_sizes([size for size, _ in axes[axis]] for axes in spread.values())
            for axis in range(len(shape))
        ]
        if None in splits:
            values.update({name: self.plain(value) for name, value in values.items()})
            return self._dimensions(shape, values)
        owners = [(axis, i) for axis, sizes in enumerate(splits) for i in range(len(sizes or ()))]
        factors = {
            name: [
                factor
                for own, sizes in zip(axes, splits, strict=True)
                for factor in access.refined(own, sizes or ())
            ]
            for name, axes in spread.items()
        }

        def claim(name: str) -> tuple[int, bool]:
            return values[name].tensor.size, not values[name].lies(range(values[name].ndim))

        # The dimensions in which the largest operand moves follow the order of its memory.
        leader = factors[max(values, key=claim)]
        moving = sorted((i for i, f in enumerate(leader) if f[1]), key=lambda i: -leader[i][1])
        order = [moving.pop(0) if stride else i for i, (_, stride) in enumerate(leader)]
        return [owners[i] for i in order], {n: [f[i] for i in order] for n, f in factors.items()}

    def _widened(self, use: Use) -> Use:
        """A value for each short run, as in a group norm, is first repeated along those runs."""
        *outer, last = use.access.factors or [(1, 1)]
        if last[1] or last[0] >= _SHORT or all(stride for _, stride in outer):
            return use
        narrow = Access.of([*(factor for factor in outer if factor[1]), last])
        wide = Tensor(narrow.size, use.tensor.batched)
        self.emit(MapReduce("store", x, {"x": Use(use.tensor, narrow)}, (wide.whole,)))
        kept = [*(stride != 0 for _, stride in outer), True]
        return Use(wide, Access.of(access.packed(use.access.sizes, kept)))


def _like(value: Value, shape: Sequence[int]) -> Tensor:
    return Tensor(checked_size(shape), value.tensor.batched, dtype=value.dtype)


def _broadcast(value: Value, shape: Sequence[int]) -> Axes:
    axes = ((),) * (len(shape) - value.ndim) + value.axes
    return tuple(own or access.merged([(size, 0)]) for own, size in zip(axes, shape, strict=True))


def _part(value: Value, ranges: Sequence[range], order: Sequence[int]) -> Use:
    strides = [own[0][1] if own else 0 for own in value.axes]
    offset = sum(part.start * stride for part, stride in zip(ranges, strides, strict=True))
    factors = ((len(ranges[axis]), ranges[axis].step * strides[axis]) for axis in order)
    return Use(value.tensor, Access.of(factors, offset))
