"""From recorded calls to the IR.

PyTorch's tensors share memory and change in place, and the IR's do neither. So each tensor is
a root, which has a current value, or a view, which is read from its root whenever it is used. A
write through a view gives the root a new value. What depends on no input is computed now.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch

from convgen.network.frontends.torch.operators import LOWERINGS, WHOLE_NUMBERS
from convgen.network.frontends.torch.operators.arguments import Arguments, dtype_of
from convgen.network.frontends.torch.recording import Call, Slot, slots_in
from convgen.network.frontends.torch.views import view_of
from convgen.network.ir.builder import Builder, Value, checked_size
from convgen.network.ir.elementwise import x
from convgen.network.ir.limits import Unsupported
from convgen.network.ir.tensors import FLOATS, MAX_WHOLE, Tensor

#: A value of the IR, or a constant.
Content = Value | torch.Tensor

#: A larger constant would slow the C compiler down more than it is worth.
_MAX_CONSTANT = 2**18

_EMPTY = {"empty", "empty_strided", "empty_like", "new_empty", "new_empty_strided"}

#: These take only the form of their operand.
_LIKE = _EMPTY | {f"{name}_like" for name in ("zeros", "ones", "full")}
_LIKE |= {f"new_{name}" for name in ("zeros", "ones", "full")}

#: These round float32 operands themselves, so they read what autocast's cast was made from.
_PRODUCTS = {"convolution", "mm", "addmm", "bmm", "baddbmm"}


class Walk:
    """Lowers `calls`, and notes in `failures` each one that it cannot.

    `source` gives the content of a tensor from outside, and `draw` that of a random draw, for which
    it is told a value of the same shape if there is one. After a failure the walk goes on as if
    PyTorch had made that call, to find the others.
    """

    def __init__(
        self,
        builder: Builder,
        calls: Sequence[Call],
        source: Callable[[Slot], Content],
        draw: Callable[[Call, Value | None], Value],
    ) -> None:
        self.builder, self._source, self._draw = builder, source, draw
        self.failures: dict[Call, str] = {}
        #: The tensors from outside that were written to.
        self.changed: dict[Slot, None] = {}
        #: The call that made each tensor, and which of its results that is.
        self.makers: dict[Slot, tuple[Call, int]] = {}
        self._tracked = {slot for call in calls for slot in call.tracked}
        self._contents: dict[Slot, Content] = {}
        self._carried: dict[Slot, frozenset[Slot]] = {}
        self._unwritten: set[Slot] = set()
        self._missing: dict[Slot, Call] = {}
        self._views: dict[Slot, tuple[Content, Content]] = {}
        self._uncast: dict[Tensor, Tensor] = {}
        with torch.no_grad(), torch._C._DisableAutocast():
            for call in calls:
                self._attempt(call)

    def chain(self, slot: Slot) -> list[Slot]:
        """The slot, the one that it is a view of, and so on up to its root."""
        chain = [slot]
        while (maker := self.makers.get(chain[-1])) and maker[0].is_view:
            chain.append(maker[0].operands[0])
        return chain

    def carried(self, slot: Slot) -> frozenset[Slot]:
        """The tensors from outside that this one's gradient flows back to."""
        root = self.chain(slot)[-1]
        if self._is_cut(slot):
            return frozenset()
        return self._carried.get(root, frozenset(self._tracked.intersection([root])))

    def content(self, slot: Slot) -> Content:
        """What the tensor holds now."""
        if slot in self._missing:
            self._fail(self._missing[slot], "its indices or another further result is used")
        maker = self.makers.get(slot)
        if maker is None or not maker[0].is_view:
            if slot not in self._contents:
                self._contents[slot] = self._source(slot)
            return self._contents[slot]
        (call, index), parent = maker, self.content(maker[0].operands[0])
        if isinstance(parent, torch.Tensor):
            return call.run({call.operands[0]: parent})[index]  # type: ignore[no-any-return]
        if slot not in self._views or self._views[slot][0] is not parent:
            self._views[slot] = parent, view_of(call, index).read(self.builder, parent)
        return self._views[slot][1]

    def value(self, slot: Slot, *, tracked: bool = True) -> Value:
        """The content as a value, through which gradients flow only if it is `tracked`."""
        value = self._value_of(self.content(slot))
        is_stopped = not tracked or self._is_cut(slot)
        if is_stopped and self.carried(self.chain(slot)[-1]):
            return self.builder.apply(x, x=value, derivable=False)
        return value

    def result(self, slot: Slot) -> Value | None:
        """The value of a tensor that the caller is given, or else a failure of its maker's."""
        try:
            return self.builder.cast(self.value(slot), dtype_of(slot))
        except Unsupported as error:
            self._fail(self.makers[slot][0], str(error))
            return None

    def _value_of(self, content: Content) -> Value:
        if isinstance(content, Value):
            return content
        checked_size(content.shape)
        if content.is_complex() or (_is_whole(content) and content.abs().max() >= MAX_WHOLE):
            raise Unsupported("it has a constant that float32 cannot hold")
        if content.numel() > _MAX_CONSTANT and (content != content.flatten()[0]).any():
            raise Unsupported(f"it has a constant of more than {_MAX_CONSTANT} numbers")
        return self.builder.value(content.to(torch.float32).numpy().copy())

    def _is_cut(self, slot: Slot) -> bool:
        """Whether it is a view that no gradient passes."""
        makers = (self.makers[view][0] for view in self.chain(slot)[:-1])
        return any(call.name == "detach" or not call.grad_enabled for call in makers)

    def _attempt(self, call: Call) -> None:
        try:
            self._lower(call)
        except Unsupported as error:
            self._fail(call, str(error))
        except Exception as error:  # PyTorch has made this call, so the fault is not the model's.
            self._fail(call, f"convgen could not lower it ({type(error).__name__}: {error})")

    def _fail(self, call: Call, reason: str) -> None:
        """Treat what the call makes or changes as coming from outside."""
        self.failures[call] = reason
        results = [result for result in call.results if isinstance(result, Slot)]
        for slot in (*(self.chain(slot)[-1] for slot in call.written), *results):
            if slot not in call.operands or not call.is_view:
                for table in (self.makers, self._contents, self._carried, self._missing):
                    table.pop(slot, None)
                self._unwritten.discard(slot)

    def _lower(self, call: Call) -> None:
        if not all(isinstance(result, Slot) for result in call.results):
            if call.operands and not call.written and all(map(self._is_constant, call.operands)):
                return
            raise Unsupported("it takes a number out of a tensor, as item() or an if does")
        if not all(slot.is_plain for slot in (*call.operands, *call.results)):
            raise Unsupported("it has a tensor that is not an ordinary one on the CPU")
        if len(call.written) > 1 or call.operator.namespace != "aten":
            raise Unsupported("convgen has no such operator")
        if call.written and call.written != list(call.results):
            raise Unsupported("it resizes a tensor")
        if call.is_view:
            self._view(call)
            return
        if call.is_draw:
            self._keep(call, [self._draw(call, self._pattern(call))], frozenset())
            return
        read = [] if call.name in _LIKE else _read_by(call)
        if any(self.chain(slot)[-1] in self._unwritten for slot in read):
            raise Unsupported("it reads a tensor that no recorded call has filled")
        if any(slot in call.tracked and not self.carried(slot) for slot in read):
            raise Unsupported("it reads a tensor whose gradient takes a way that was not recorded")
        for slot in filter(call.tracked.__contains__, read):
            self.content(slot)  # it gets a gradient, even if the operator ignores it
        is_random = torch.Tag.nondeterministic_seeded in call.operator.tags
        partly = [slot for slot in call.written if len(self.chain(slot)) > 1]
        carried = frozenset().union(*map(self.carried, call.tracked.intersection(read)))
        if not is_random and not carried and all(map(self._is_constant, (*read, *partly))):
            self._fold(call, read)
        else:
            self._keep(call, self._computed(call), carried)

    def _pattern(self, draw: Call) -> Value | None:
        """What dropout's mask, for example, was made like."""
        slot = next(iter(draw.operands), None)
        if slot in self.makers and (maker := self.makers[slot][0]).name == "empty_like":
            slot = maker.operands[0]
        content = self._views[slot][1] if slot in self._views else slot and self._contents.get(slot)
        return content if isinstance(content, Value) else None

    def _is_constant(self, slot: Slot) -> bool:
        return isinstance(self.content(self.chain(slot)[-1]), torch.Tensor)

    def _view(self, call: Call) -> None:
        for index, result in enumerate(call.results):
            if result is not call.operands[0]:
                self.makers[result] = call, index
                if self.chain(result)[-1] not in self._missing:
                    self.content(result)
            elif call.name in ("detach", "set", "resize", "resize_as"):
                raise Unsupported("it changes what a tensor is, in place")

    def _fold(self, call: Call, read: Sequence[Slot]) -> None:
        if call.written and (root := self.chain(call.written[0])[-1]) is not call.written[0]:
            self._check_write(call.written[0], call, frozenset())
            read = [*read, call.written[0]]
            self._unwritten.discard(root)
        tensors = {s: self.content(s) if s in read else s.empty() for s in call.operands}
        results = call.run(tensors)  # type: ignore[arg-type]
        if call.name in _EMPTY:
            results[0].zero_()
        if not call.written or len(self.chain(call.written[0])) == 1:
            self._keep(call, results, frozenset())
        if call.name in _EMPTY:
            self._unwritten.add(call.results[0])

    def _computed(self, call: Call) -> list[Value]:
        if call.name not in LOWERINGS:
            raise Unsupported("convgen has no such operator")
        dtype = dtype_of(call.results[0])
        if dtype not in FLOATS and call.name not in WHOLE_NUMBERS:
            raise Unsupported(f"its result has the type {dtype}")

        def read(slot: Slot) -> Value:
            value = self.value(slot, tracked=slot in call.tracked)
            if call.name in _PRODUCTS and value.tensor in self._uncast:
                return Value(self._uncast[value.tensor], value.axes)
            return value

        self.builder.dtype = dtype if dtype in FLOATS else "float32"
        arguments = Arguments(self.builder, call, read, self.content)
        made = LOWERINGS[call.name](arguments)
        arguments.check_all_used()
        for slot, value in arguments.updates.items():
            self._write(slot, value, call, frozenset())
        results = [made] if isinstance(made, Value) else made
        pairs = zip(results, call.results, strict=False)
        results = [self._conformed(value, slot) for value, slot in pairs]
        if call.name == "_to_copy":
            self._note_cast(read(call.operands[0]), results[0])
        return results

    def _note_cast(self, source: Value, result: Value) -> None:
        if (source.dtype, result.dtype) == ("float32", "bfloat16"):
            self._uncast[result.tensor] = source.tensor
        elif source.tensor in self._uncast:  # a round trip is made for its rounding
            source.tensor.pinned = True

    def _conformed(self, value: Value, slot: Slot) -> Value:
        if value.shape != slot.shape:
            value = self.builder.reshape(value, slot.shape)
        return self.builder.cast(value, dtype_of(slot))

    def _keep(self, call: Call, contents: Sequence[Content], carried: frozenset[Slot]) -> None:
        if call.written:
            self._write(call.written[0], contents[0], call, carried)
            return
        for index, slot in enumerate(call.results):
            self.makers[slot] = call, index
            self._carried[slot] = carried if slot.dtype.is_floating_point else frozenset()
            if index < len(contents):
                self._contents[slot] = contents[index]
            else:
                self._missing[slot] = call

    def _write(self, slot: Slot, content: Content, call: Call, carried: frozenset[Slot]) -> None:
        *views, root = self.chain(slot)
        self._check_write(slot, call, carried)
        for view in views:
            maker, index = self.makers[view]
            parent = self._value_of(self.content(maker.operands[0]))
            content = view_of(maker, index).written(self.builder, parent, self._value_of(content))
        if root not in self.makers:
            content = self._value_of(content)
            self.changed[root] = None
        if root.dtype.is_floating_point:
            self._carried[root] = self.carried(root) | carried
        self._contents[root] = content
        self._unwritten.discard(root)

    def _check_write(self, slot: Slot, call: Call, carried: frozenset[Slot]) -> None:
        root = self.chain(slot)[-1]
        if carried or self.carried(root):
            if root not in self.makers:
                raise Unsupported("it changes in place an input that has a gradient")
            if self._is_cut(slot) or not call.grad_enabled:
                raise Unsupported("it changes a tensor that has a gradient, unseen by autograd")
        if root not in self.makers and root.order is None:
            raise Unsupported("it changes in place an input that is not dense")


def _read_by(call: Call) -> list[Slot]:
    """Its operands, but for one that it only overwrites."""
    overwrites = call.written and call.name in ("copy", "fill", "zero")
    skipped = "self" if overwrites else "out"
    others = [argument for name, argument in call.given.items() if name != skipped]
    return slots_in(others)


def _is_whole(tensor: torch.Tensor) -> bool:
    return not tensor.is_floating_point() and tensor.dtype != torch.bool
