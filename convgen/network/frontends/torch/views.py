"""Views: reading one from the tensor that it shows, and writing one back into that."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from convgen.network.frontends.torch.recording import Call
from convgen.network.ir import shaping
from convgen.network.ir.builder import Builder, Value
from convgen.network.ir.limits import Unsupported

_RESHAPES = {"view", "_reshape_alias", "squeeze", "unsqueeze", "alias", "detach"}
_SPLITS = {"split", "split_with_sizes", "unsafe_split", "unbind"}


@dataclass(frozen=True)
class View:
    """Its parent with the axes in `order`, or with `span` of an `axis`, and then under `shape`."""

    shape: tuple[int, ...]
    order: Sequence[int] | None = None
    axis: int | None = None
    span: range = range(0)
    expands: bool = False

    def read(self, builder: Builder, parent: Value) -> Value:
        if self.order is not None:
            return parent.transposed(self.order)
        if self.expands:
            return builder.expand(parent, self.shape)
        if self.axis is not None:
            ranges = list(map(range, parent.shape))
            ranges[self.axis] = self.span
            parent = builder.slice(parent, ranges)
        return parent if parent.shape == self.shape else builder.reshape(parent, self.shape)

    def written(self, builder: Builder, parent: Value, new: Value) -> Value:
        """The parent, after `new` was written through the view."""
        if self.order is not None:
            return new.transposed([list(self.order).index(axis) for axis in range(new.ndim)])
        if self.axis is None:
            return builder.reshape(new, parent.shape)
        axis, span, size = self.axis, self.span, parent.shape[self.axis]
        new = builder.reshape(new, (*parent.shape[:axis], len(span), *parent.shape[axis + 1 :]))
        if span.step != 1:
            raise Unsupported("it writes to a slice that has a step")
        before, after = (
            [builder.slice(parent, shaping.along(parent, axis, start, length))] if length else []
            for start, length in ((0, span.start), (span.stop, size - span.stop))
        )
        return shaping.concatenated(builder, [*before, new, *after], axis)


def view_of(call: Call, index: int) -> View:
    """How the result `index` of a view operator shows the operand."""
    parent, result, given = call.operands[0], call.results[index], call.given
    rank, shape = len(parent.shape), result.shape
    if parent.dtype != result.dtype:
        raise Unsupported("it reads memory as another type")
    if call.name in _RESHAPES or _only_relabels(call):
        return View(shape)
    if call.name == "expand":
        return View(shape, expands=True)
    if call.name == "permute":
        return View(shape, [axis % rank for axis in given["dims"]])
    if call.name in ("t", "transpose"):
        order = list(range(rank))
        if rank:
            first, second = given.get("dim0", 0), given.get("dim1", -1)
            order[first], order[second] = order[second], order[first]
        return View(shape, order)
    if call.name not in ("slice", "select", *_SPLITS):
        raise Unsupported("convgen has no such view")
    axis = given.get("dim", 0) % rank
    whole = range(parent.shape[axis])
    if call.name == "slice":
        span = whole[given.get("start") : given.get("end") : given.get("step", 1)]
    elif call.name in ("select", "unbind"):
        start = whole[given.get("index", index)]
        span = range(start, start + 1)
    else:
        start = sum(earlier.shape[axis] for earlier in call.results[:index])
        span = range(start, start + shape[axis])
    return View(shape, axis=axis, span=span)


def _only_relabels(call: Call) -> bool:
    """Whether an `as_strided` only changes the strides of axes of length 1, as pooling's does."""
    parent, result = call.operands[0], call.results[0]
    if call.name != "as_strided" or call.given.get("storage_offset") is not None:
        return False
    axes = zip(parent.shape, parent.strides, result.strides, strict=False)
    return parent.shape == result.shape and all(n == 1 or old == new for n, old, new in axes)
