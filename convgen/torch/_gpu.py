"""What the switch does with a call on CUDA tensors: each pass goes to the winner of a race."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from convgen.runtime.gpu.frameworks import Torch
from convgen.torch import _plans, _race, _verdicts
from convgen.torch._internals import Flags
from convgen.torch._plans import Checked, Counted, Fallback, Grads, Left, Place
from convgen.torch._setting import Setting

#: PyTorch's results for some passes, on tensors like those of the call.
Stock = Callable[[Grads, Sequence[Any]], Sequence[Any]]

#: How many times PyTorch's speed a pass of ours needs. Anything less may be the timing's noise.
_MARGIN = 1.1

#: After losing at so many sizes and winning at none, a pass is not raced at further ones.
_MOST_LOSSES = 8

_CAPTURING = "it was first met while a CUDA graph was being captured"

#: How often each pass of a layer has won (`True`) and lost (`False`), at whatever size.
_outcomes: Counter[tuple[Any, ...]] = Counter()


class Disagreement(RuntimeError):
    """A cause of fallbacks with a warning of its own: our result was not PyTorch's."""


def plan_for(
    grads: Grads,
    tensors: Sequence[Any],
    geometry: Sequence[Any],
    setting: Setting,
    flags: Flags,
    stock: Stock,
) -> Counted | Left | Fallback:
    """As `_plans.plan_for`. `flags` are cuDNN's settings for this call."""
    x, w, other = tensors
    ordinals = (x.get_device(), w.get_device(), (x if other is None else other).get_device())
    slot = _plans.slot(grads, tensors, geometry, (setting, flags, ordinals))
    if slot:
        return slot[0]  # type: ignore[no-any-return]
    if len(set(ordinals)) > 1:
        return Fallback()  # for PyTorch to refuse
    gpu = Torch(x)
    with gpu.current():
        if torch.cuda.is_current_stream_capturing():
            # A race waits for the GPU, and loading a kernel may. Either would spoil the capture.
            return _plans.all_left(grads, tensors, geometry, _CAPTURING)
        tf32 = flags.enabled and flags.allow_tf32 and x.dtype == torch.float32
        place = Place(gpu, None, tf32, _Judge(gpu, flags, stock))
        slot.append(_plans.decide(grads, tensors, geometry, setting, place))
    return slot[0]  # type: ignore[no-any-return]


@dataclass(frozen=True)
class _Judge:
    """Says which passes of a call PyTorch keeps, and why."""

    gpu: Torch
    flags: Flags
    stock: Stock

    def __call__(self, call: Checked, grads: Grads) -> dict[str, str]:
        left: dict[str, str] = {}
        for heat in _heats(grads):
            if why := self._objection(call, heat):
                left |= dict.fromkeys(filter(None, heat), why)
        return left

    def _objection(self, call: Checked, heat: Grads) -> str | None:
        if heat == (None, None, "bias"):
            return "a bias's gradient alone is a plain sum"
        card = (torch.cuda.get_device_name(self.gpu.ordinal), torch.backends.cudnn.version())  # type: ignore[no-untyped-call]
        options = (call.geometry, call.conv.algorithm, call.dtype, self.flags)
        kind = (*card, torch.__version__, heat, *options, tuple(call.tensors[1].shape))
        if _outcomes[kind, False] >= _MOST_LOSSES and not _outcomes[kind, True]:
            return f"ours has lost its race at {_MOST_LOSSES} other sizes"
        plan = call.plan(heat)
        forms = [None if t is None else (tuple(t.shape), t.stride()) for t in call.tensors]
        verdict = _verdicts.recalled(
            _plans.kernels(plan)[0].library.folder,
            (kind, forms),
            lambda: _race.run(
                self.gpu,
                call.tensors,
                lambda scratch: plan.run(self.gpu, scratch),
                lambda scratch: self.stock(heat, scratch),
                _race.tolerance(call.dtype, self.flags.allow_tf32),
            ),
        )
        if verdict.fault:
            raise Disagreement(verdict.fault)
        _outcomes[kind, verdict.speed >= _MARGIN] += 1
        if verdict.speed < _MARGIN:
            return f"in a race ours had {verdict.speed:.2g} times its speed"
        return None


def _heats(grads: Grads) -> list[Grads]:
    """The passes that are raced together. The bias's gradient goes with the weight's."""
    if grads == _plans.FORWARD:
        return [grads]
    return [heat for heat in ((grads[0], None, None), (None, *grads[1:])) if any(heat)]
