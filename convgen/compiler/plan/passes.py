"""Passes that are known in full when a library is built, and what a target makes of them.

A target's `freeze(spec, passes)` returns sources that define, for each pass,

    int SYMBOL(const pass_call *call);

as `templates/interface/pass_call.h.j2` declares it. They hold each plan as a constant.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import astuple, dataclass
from typing import TYPE_CHECKING

from convgen.compiler.plan.spec import Variant
from convgen.runtime.problem import Problem

if TYPE_CHECKING:
    from convgen.compiler.emit.rendering import Sources


@dataclass(frozen=True)
class Axis:
    """`form_axis` of `form.h`."""

    x_size: int
    g_size: int
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    pad_before: int = 0
    pad_after: int = 0


@dataclass(frozen=True)
class Form:
    """`form` of `form.h`. `result` is as `Variant.result`, and channels are those of one group."""

    result: str
    batch: int
    groups: int
    x_channels: int
    g_channels: int
    axes: tuple[Axis, ...]
    x_last: bool = False
    w_last: bool = False
    g_last: bool = False
    padding_mode: str = "zeros"
    algorithm: str = "auto"
    transposed: bool = False

    @staticmethod
    def of(
        problem: Problem,
        grad: str,
        *,
        input_last: bool = False,
        weight_last: bool = False,
        output_last: bool = False,
        algorithm: str = "auto",
    ) -> Form:
        """The form of a layer's pass: "forward", "input", "weight" or "bias"."""
        p = problem
        if grad == "bias":
            axes = tuple(Axis(size, size) for size in p.output_size)
            return Form(
                grad, p.batch, 1, 1, p.out_channels, axes, g_last=output_last, algorithm="direct"
            )
        sides = [
            (p.in_channels // p.groups, p.input_size, input_last),
            (p.out_channels // p.groups, p.output_size, output_last),
        ]
        channels, sizes, last = zip(*(sides[::-1] if p.transposed else sides), strict=True)
        geometry = (p.kernel_size, p.stride, p.dilation, p.pad_before, p.pad_after)
        return Form(
            Variant(grad, p.transposed).result,
            p.batch,
            p.groups,
            channels[0],
            channels[1],
            tuple(map(Axis, *sizes, *geometry)),
            last[0],
            weight_last,
            last[1],
            p.padding_mode,
            algorithm,
            p.transposed,
        )

    @property
    def elements(self) -> dict[str, int]:
        """The sizes of x, w and g."""
        images = self.batch * self.groups
        pairs = self.groups * self.x_channels * self.g_channels
        return {
            "x": images * self.x_channels * math.prod(axis.x_size for axis in self.axes),
            "w": pairs * math.prod(axis.taps for axis in self.axes),
            "g": images * self.g_channels * math.prod(axis.g_size for axis in self.axes),
        }

    @property
    def multiplications(self) -> int:
        """Those of the direct sum, padding included."""
        return self.batch * self.elements["w"] * math.prod(axis.g_size for axis in self.axes)

    def initializer(self, name: str) -> str:
        """The C initializer of a `form`, with the constants of the library `name`."""
        axes = ", ".join("{" + ", ".join(map(str, astuple(axis))) + "}" for axis in self.axes)
        fields = {key: int(value) for key, value in vars(self).items() if isinstance(value, int)}
        spelled = {
            "result": f"RESULT_{self.result}".upper(),
            "axes": "{" + axes + "}",
            "padding_mode": f"{name}_{self.padding_mode}".upper(),
            "algorithm": f"{name}_{self.algorithm}".upper(),
        }
        return "{" + ", ".join(f".{key} = {it}" for key, it in (fields | spelled).items()) + "}"


@dataclass(frozen=True)
class Pass:
    """One function to make. `biased`, `accumulates` and `most_threads` say what calls may ask for.

    With `wide_weight`, a CPU pass in a half type has its weight and bias, or their gradients, in
    float32. A kernel may still round the weight to the half type before it multiplies. One that
    `stays_packed` is planned for calls that share their packed weight, as `pass_call` allows.
    """

    symbol: str
    form: Form
    dtype: str = "float32"
    biased: bool = False
    accumulates: bool = False
    most_threads: float = math.inf
    wide_weight: bool = False
    stays_packed: bool = False


@dataclass(frozen=True)
class Choice:
    """The kernel that a planner chose for one instruction set or GPU architecture, and why."""

    target: str
    kernel: str
    reason: str


@dataclass(frozen=True)
class Workspace:
    """The bytes that a pass needs on one thread, and on several. A GPU has only the first."""

    alone: int
    shared: int = 0
    per_thread: int = 0
    most_threads: int = 1

    def size(self, threads: int) -> int:
        """The bytes for a call with this many threads. 0 stands for any number."""
        used = min(threads or self.most_threads, self.most_threads)
        return self.alone if used == 1 else self.shared + used * self.per_thread


@dataclass(frozen=True)
class Frozen:
    """What `freeze` returns. Both mappings are by symbol."""

    sources: Sources
    choices: Mapping[str, tuple[Choice, ...]]
    workspaces: Mapping[str, Workspace]
