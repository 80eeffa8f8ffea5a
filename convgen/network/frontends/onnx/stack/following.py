"""Following the input's spatial axes from node to node, with sizes left as expressions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any

import numpy as np
import sympy

from convgen.network.frontends.onnx import constants
from convgen.network.frontends.onnx.constants import Array
from convgen.network.frontends.onnx.model import Model, Node
from convgen.network.frontends.onnx.operators import geometry
from convgen.network.frontends.onnx.stack import tracks
from convgen.network.frontends.onnx.stack.tracks import SIZE, Track
from convgen.network.ir import elementwise
from convgen.network.ir.convolutions import Geometry
from convgen.network.ir.limits import Unsupported, refusal, require

#: The size of an axis that is not spatial.
_OTHER = sympy.Symbol("other", integer=True, positive=True)
_ENDLESS = 2**31 - 1

_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "Add": lambda a, b: a + b,
    "Sub": lambda a, b: a - b,
    "Mul": lambda a, b: a * b,
    "Div": lambda a, b: _truncated(a / b) if a.is_integer and b.is_integer else a / b,
    "Neg": lambda a: -a,
    "Floor": sympy.floor,
    "Ceil": sympy.ceiling,
    "Mod": sympy.Mod,
    "Max": sympy.Max,
    "Min": sympy.Min,
}
_REARRANGING = {"Gather", "Slice", "Split", "Reshape", "Squeeze", "Unsqueeze", "Transpose"}
_POSITIONWISE = {
    *elementwise.OPERATORS,
    *("Sum", "Mean", "Identity", "Cast", "CastLike", "Dropout", "Softmax", "LogSoftmax", "LRN"),
    *(f"{kind}Normalization" for kind in ("Batch", "Instance", "Layer", "Group", "RMS", "Lp")),
    *("Expand", "Floor", "Ceil", "Round", "Sign", "ThresholdedRelu"),
}
#: After these nothing is left of the spatial axes.
_ENDS = {"GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool", "Flatten"}


@dataclass(frozen=True)
class Seen:
    """A tensor's axes, with `None` for the others. `folded` are the tracks that a Reshape hides."""

    axes: tuple[Track | None, ...] = ()
    folded: tuple[Track, ...] = ()

    @property
    def tracks(self) -> list[Track]:
        """In the order of the input's axes."""
        return sorted(filter(None, self.axes), key=lambda track: track.origin)


@dataclass(frozen=True)
class Condition:
    """`value` is zero where a skip connection agrees, or where a layer leaves nothing over."""

    node: Node
    origin: int
    value: sympy.Expr


@dataclass
class Stack:
    """Each node that changes a size, a field or a stride, and the last spatial tensor's tracks."""

    last: list[Track]
    layers: list[tuple[Node, list[Track]]] = field(default_factory=list)
    skips: list[Condition] = field(default_factory=list)
    left_over: list[Condition] = field(default_factory=list)


def follow(model: Model, sizes: Sequence[int | None]) -> Stack:
    """`sizes` has an entry for each spatial axis: the size that the file's constants are for."""
    return _Follower(model, sizes).run()


def _truncated(value: sympy.Expr) -> sympy.Expr:
    return sympy.Integer(int(value)) if value.is_number else sympy.floor(value)


def _exact(array: Array) -> Array:
    """As SymPy's numbers. A float is taken for the simple fraction that it stands for."""
    convert = np.frompyfunc(
        lambda v: sympy.Rational(Fraction(v).limit_denominator(4096)) if type(v) is float else v,
        1,
        1,
    )
    return np.asarray(np.frompyfunc(sympy.sympify, 1, 1)(convert(array.astype(object))), object)


class _Follower:
    def __init__(self, model: Model, sizes: Sequence[int | None]) -> None:
        self._model, self._sizes = model, sizes
        start = Seen((None, None, *map(Track.of_input, range(len(sizes)))))
        self._stack = Stack(start.tracks)
        self._known: dict[str, Seen | Array] = dict(model.initializers)
        self._known |= {entry.name: Seen() for entry in model.inputs}
        self._known[model.inputs[0].name] = start

    def run(self) -> Stack:
        failures = []
        for node in self._model.nodes:
            given = [self._known.get(name) for name in node.inputs]
            try:
                outputs = self._outputs(node, given)
            except (ValueError, TypeError, IndexError, KeyError, ArithmeticError) as error:
                failures.append((node.title, error))
                outputs = [Seen()] * len(node.outputs)
            self._known.update(zip(node.outputs, outputs, strict=False))
        if failures:
            raise refusal(failures, "followed")
        return self._stack

    def _outputs(self, node: Node, given: list[Any]) -> Sequence[Seen | Array]:
        seen = [value for value in given if isinstance(value, Seen)]
        if node.operator == "Shape" and seen:
            sizes = [track.size if track else _OTHER for track in seen[0].axes]
            part = slice(node.attributes.get("start"), node.attributes.get("end"))
            return [np.array(sizes[part], object) if sizes else Seen()]
        if not seen or (node.operator == "CastLike" and given[0] is not seen[0]):
            return self._folded(node, [None if isinstance(v, Seen) else v for v in given])
        if not any(value.tracks or value.folded for value in seen):
            return [Seen()] * len(node.outputs)
        result = self._followed(node, given, seen)
        if len(result.tracks) == len(self._sizes):
            before = next((value.tracks for value in seen if value.tracks), [])
            facts = (
                [(t.size, t.field, t.stride) for t in side] for side in (before, result.tracks)
            )
            if node.operator.startswith("Conv") or (before and next(facts) != next(facts)):
                self._stack.layers.append((node, result.tracks))
            self._stack.last = result.tracks
        return [result] * len(node.outputs)

    def _folded(self, node: Node, given: list[Any]) -> Sequence[Seen | Array]:
        """Arithmetic on shapes. Whatever else is made of weights needs no value."""
        if node.operator in ("Identity", "CastLike"):
            return given[:1]
        if any(array is not None and array.dtype == object for array in given):
            if node.operator == "Cast":
                whole = node.attributes["to"] not in (1, 11)
                return [
                    np.asarray(
                        np.frompyfunc(_truncated, 1, 1)(_exact(given[0])) if whole else given[0]
                    )
                ]
            if function := _ARITHMETIC.get(node.operator):
                each = np.frompyfunc(function, len(given), 1)
                return [np.asarray(each(*map(_exact, given)), object)]
            if node.operator == "Concat":
                return [np.concatenate(given, node.attributes["axis"])]
            if node.operator in _REARRANGING and given[0].dtype == object:
                places = np.arange(given[0].size).reshape(given[0].shape)
                moved = constants.fold(node, [places, *given[1:]], self._model.opset)
                return [np.asarray(given[0].ravel()[own], object) for own in moved]
        if node.operator in constants.FOLDED:
            try:
                return constants.fold(node, given, self._model.opset)
            except ValueError:
                pass
        return [Seen()] * len(node.outputs)

    def _followed(self, node: Node, given: list[Any], seen: list[Seen]) -> Seen:
        operator, source = node.operator, seen[0]
        if operator in _POSITIONWISE or operator == "Concat":
            return self._join(node, seen)
        if operator == "Reshape":
            return self._reshape(source, given[1])
        if operator in _ENDS:
            return Seen()
        if operator in ("MatMul", "Gemm"):
            return source if len(seen) == 1 and source.axes[-1:] == (None,) else Seen()
        if not source.tracks and operator in _WINDOWS:
            raise Unsupported("a Reshape before it has mixed the spatial axes with others")
        if not source.tracks:
            return source
        if operator.startswith(("Reduce", "Arg")):
            return _reduce(node, given, source)
        if operator not in _RULES and operator not in _WINDOWS:
            raise Unsupported("convgen does not know what this operator does to positions")
        axes = list(source.axes)
        if operator in _WINDOWS:
            _WINDOWS[operator](self, node, given, axes)
        else:
            _RULES[operator](node, given, axes)
        return Seen(tuple(axes))

    def number(self, value: Any, track: Track) -> int:
        """An offset at the file's size, or else at a large one. It shifts fields, no more."""
        size = self._sizes[track.origin] or tracks.MAX_PERIOD
        return int(sympy.sympify(value).subs(SIZE, size))

    def _join(self, node: Node, seen: list[Seen]) -> Seen:
        spatial = [value for value in seen if value.tracks]
        if not spatial:
            return next(value for value in seen if value.folded)
        axes = list(max(spatial, key=lambda value: len(value.tracks)).axes)
        along = node.attributes["axis"] % len(axes) if node.operator == "Concat" else None
        for index, track in enumerate(axes):
            if track is None:
                continue
            met = [t for value in spatial for t in value.tracks if t.origin == track.origin]
            if index == along:
                axes[index] = replace(met[0], size=sum(other.size for other in met))
                continue
            axes[index] = tracks.joined(met)
            differences = (sympy.expand(other.size - met[0].size) for other in met)
            self._stack.skips += [Condition(node, track.origin, d) for d in differences if d != 0]
        return Seen(tuple(axes))

    def _reshape(self, source: Seen, shape: Seen | Array) -> Seen:
        """The tracks come through, or come back, where the new shape has their sizes in a row."""
        own = tuple(filter(None, source.axes)) or source.folded
        wanted = [] if isinstance(shape, Seen) else shape.tolist()

        def matches(index: int, track: Track) -> bool:
            size = sympy.sympify(wanted[index])
            if size == 0:
                return source.axes[index : index + 1] == (track,)
            is_fixed = size.is_number and self._sizes[track.origin]
            return bool(size == (self.number(track.size, track) if is_fixed else track.size))

        for start in reversed(range(1, len(wanted) - len(own) + 1)):
            if all(map(matches, range(start, len(wanted)), own)):
                return Seen((*[None] * start, *own, *[None] * (len(wanted) - start - len(own))))
        return Seen(folded=own)

    def window(self, node: Node, given: list[Any], axes: list[Track | None]) -> None:
        attributes = node.attributes
        taps = attributes.get("kernel_shape") or np.shape(given[1])[2:]
        is_same = attributes["auto_pad"].startswith("SAME")
        written = geometry.written_axes(attributes, taps)
        require(len(written) == len(axes) - 2, f"its input has {len(axes) - 2} spatial axes")
        for index, (axis, track) in enumerate(zip(written, axes[2:], strict=True)):
            extent = (axis.taps - 1) * axis.dilation + 1
            if track is None:
                continue
            if node.operator == "ConvTranspose":
                extra = (attributes.get("output_padding") or [0] * len(written))[index]
                if is_same:
                    axis = geometry.halved(attributes, axis, extent + extra - axis.stride)
                result = tracks.transposed(track, axis, extra)
                fixed = attributes.get("output_shape", [])[-len(written) :]
                axes[2 + index] = (
                    replace(result, size=sympy.Integer(fixed[index])) if fixed else result
                )
                continue
            if is_same:
                axis = geometry.halved(attributes, axis, extent - 1)
            elif attributes.get("ceil_mode"):
                axis = axis._replace(after=min(axis.after + axis.stride, extent) - 1)
            elif axis.stride > 1:
                rest = tracks.left_over(track, axis)
                self._stack.left_over.append(Condition(node, track.origin, rest))
            axes[2 + index] = tracks.convolved(track, axis)

    def pad(self, node: Node, given: list[Any], axes: list[Track | None]) -> None:
        pads = _setting(node, given, 1, "pads")
        for i, axis in enumerate(_setting(node, given, 3, "axes") or range(len(axes))):
            if track := axes[axis]:
                before, after = pads[i], pads[len(pads) // 2 + i]
                size = track.size + before + after
                axes[axis] = tracks.cropped(track, size, -self.number(before, track))

    def slice(self, node: Node, given: list[Any], axes: list[Track | None]) -> None:
        starts, ends = _setting(node, given, 1, "starts"), _setting(node, given, 2, "ends")
        along = _setting(node, given, 3, "axes") or range(len(starts))
        steps = _setting(node, given, 4, "steps") or [1] * len(starts)
        for axis, start, end, step in zip(along, starts, ends, steps, strict=True):
            if not (track := axes[axis]):
                continue
            if step < 0:
                raise Unsupported("it reverses a spatial axis")
            start, end = (self._bound(sympy.sympify(bound), track) for bound in (start, end))
            size = sympy.floor((end - start + step - 1) / step)
            axes[axis] = tracks.cropped(track, size, self.number(start, track), int(step))

    def _bound(self, bound: sympy.Expr, track: Track) -> sympy.Expr:
        if self.number(bound, track) < 0:
            return track.size + bound
        if bound.is_number and bound > 0:
            return track.size if bound >= _ENDLESS else sympy.Min(bound, track.size)
        return bound

    def resize(self, node: Node, given: list[Any], axes: list[Track | None]) -> None:
        scales, sizes = _setting(node, given, 2, "scales"), _setting(node, given, 3, "sizes")
        reach = {"nearest": 0, "linear": 1, "cubic": 2}[node.attributes["mode"]]
        for i, axis in enumerate(node.attributes.get("axes") or range(len(axes))):
            if track := axes[axis]:
                size = sympy.floor(scales[i] * track.size) if scales else sympy.sympify(sizes[i])
                if scales:
                    scale = Fraction(scales[i].p, scales[i].q)
                elif size.is_number:
                    scale = _enlargement(int(size), self.number(track.size, track), track.stride)
                else:
                    scale = _slope(size) * track.stride
                axes[axis] = tracks.resized(track, size, scale, reach)


def _enlargement(size: int, source: int, stride: Fraction) -> Fraction:
    """The scale from `source` to `size`, which is whole where it undoes a stride that rounded."""
    ratio = Fraction(size, source)
    undone = [n for n in sympy.divisors(stride.numerator) if abs(size - n * source) < n]
    return Fraction(min(undone, key=lambda n: abs(n - ratio), default=ratio))


def _slope(size: sympy.Expr) -> Fraction:
    """How fast a size grows with the input's."""
    slope = size.replace(sympy.floor, lambda inner: inner).diff(SIZE)
    return Fraction(slope.p, slope.q)


def _setting(node: Node, given: list[Any], slot: int, name: str) -> list[Any]:
    value = given[slot] if slot < len(given) else None
    if isinstance(value, Seen):
        raise Unsupported(f"its {name} are not made of constants and sizes alone")
    return list(node.attributes.get(name, []) if value is None else _exact(value.ravel()))


def _reduce(node: Node, given: list[Any], source: Seen) -> Seen:
    one = [node.attributes["axis"]] if "axis" in node.attributes else []
    along = one or _setting(node, given, 1, "axes") or range(len(source.axes))
    gone = {int(axis) % len(source.axes) for axis in along}
    if any(source.axes[axis] for axis in gone):
        return Seen()
    keeps = node.attributes["keepdims"]
    return Seen(tuple(t for axis, t in enumerate(source.axes) if keeps or axis not in gone))


def _transpose(node: Node, given: list[Any], axes: list[Track | None]) -> None:
    axes[:] = [axes[axis] for axis in node.attributes.get("perm", range(len(axes))[::-1])]


def _squeeze(node: Node, given: list[Any], axes: list[Track | None]) -> None:
    gone = {int(axis) % len(axes) for axis in _setting(node, given, 1, "axes")}
    axes[:] = [track for axis, track in enumerate(axes) if axis not in gone]


def _unsqueeze(node: Node, given: list[Any], axes: list[Track | None]) -> None:
    new = _setting(node, given, 1, "axes")
    for axis in sorted(int(axis) % (len(axes) + len(new)) for axis in new):
        axes.insert(axis, None)


def _split(node: Node, given: list[Any], axes: list[Track | None]) -> None:
    if axes[node.attributes["axis"]]:
        raise Unsupported("it splits a spatial axis")


def _gather(node: Node, given: list[Any], axes: list[Track | None]) -> None:
    axis = node.attributes["axis"] % len(axes)
    axes[axis : axis + 1] = [None] * np.ndim(given[1])


def _blocks(node: Node, given: list[Any], axes: list[Track | None]) -> None:
    """Moving blocks between the channels and the positions is a layer whose windows tile."""
    block = Geometry(node.attributes["blocksize"], node.attributes["blocksize"], 1, 0, 0)
    for axis, track in enumerate(axes):
        if track and node.operator == "SpaceToDepth":
            axes[axis] = tracks.convolved(track, block)
        elif track:
            axes[axis] = tracks.transposed(track, block, 0)


_WINDOWS = {
    **dict.fromkeys(
        ("Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool"), _Follower.window
    ),
    "Pad": _Follower.pad,
    "Resize": _Follower.resize,
    "Slice": _Follower.slice,
}
_RULES = {
    "DepthToSpace": _blocks,
    "Gather": _gather,
    "SpaceToDepth": _blocks,
    "Split": _split,
    "Squeeze": _squeeze,
    "Transpose": _transpose,
    "Unsqueeze": _unsqueeze,
}
