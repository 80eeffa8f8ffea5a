"""Each product of the form as an ordinary convolution call, in PyTorch's spelling."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from convgen.compiler.symbolic import axis
from convgen.compiler.symbolic.form import Result, Term
from convgen.compiler.symbolic.sizes import EXCHANGE

Values = Mapping[str, Sequence[int]]


@dataclass(frozen=True)
class TorchConv:
    """One convolution. Its fields name per-axis quantities, and `crop` says what is cut off."""

    result: str
    function: str
    operands: tuple[str, str]
    stride: str
    dilation: str
    crop: str | None


def calls(result: Result, dims: int, transposed: bool) -> tuple[TorchConv, ...]:
    """The convolutions whose sum, with any bias, is `result`."""
    products = (term for term in result.terms if len(term.operands) == 2)
    return tuple(_call(result.name, term, dims, transposed) for term in products)


def _call(result: str, term: Term, dims: int, transposed: bool) -> TorchConv:
    first, second = (term.operands[role] for role in "xgw" if role != term.role)
    spacings = (axis.stride, axis.dilation)
    stride, dilation = (str(EXCHANGE[s] if term.role == "w" else s) for s in spacings)
    function = f"conv_transpose{dims}d" if term.role == "x" else f"conv{dims}d"
    crops = {"x": "pad_before, pad_after", "w": "weight_crop", "g": "input_crop"}
    crop = None if term.role == "g" and not transposed else crops[term.role]
    return TorchConv(result, function, (first, second), stride, dilation, crop)


def code(result: Result, dims: int, transposed: bool, values: Values) -> list[str]:
    """Python lines that compute `result`, with `F` for `torch.nn.functional`.

    A per-axis quantity that `values` lacks is left as the name of a tuple.
    """
    spelling = _Spelling(dims, values)
    lines: list[str] = []
    for term in result.terms:
        if len(term.operands) == 2:
            *before, value = spelling.convolution(_call(result.name, term, dims, transposed), term)
        else:
            before, value = [], spelling.bias(term)
        lines += [*before, f"{result.name} {'+=' if lines else '='} {value}"]
    return lines


@dataclass(frozen=True)
class _Spelling:
    dims: int
    values: Values

    def convolution(self, call: TorchConv, term: Term) -> list[str]:
        """The statements that lead up to a call's value, and then that value."""
        first, second = call.operands
        spacing = f"stride={self.whole(call.stride)}, dilation={self.whole(call.dilation)}"
        if term.role == "x":
            spacing += f", output_padding={self.whole('output_padding')}"
            return [self.assign(call, first, second, spacing), f"F.pad(whole, {self.pads('-')})"]
        padded = f"padded = F.pad({first}, {self.pads('')})"
        if term.role == "g":
            kept = self.kept("input_size") if call.crop else ""
            return [padded, self.assign(call, "padded", second, spacing), f"whole{kept}"]
        return [
            padded,
            "# The batch is summed over, so it changes places with each group's channels.",
            "swapped = padded.unflatten(1, (groups, -1)).transpose(0, 2).flatten(1, 2)",
            self.assign(call, "swapped", f"{second}.transpose(0, 1)", spacing),
            f"whole.transpose(0, 1){self.kept('kernel_size')}",
        ]

    def bias(self, term: Term) -> str:
        (operand,) = term.operands.values()
        if term.role == "bias":
            return f"{operand}.sum({(0, *range(2, 2 + self.dims))})"
        return f"{operand}[:{', None' * self.dims}]"

    def assign(self, call: TorchConv, first: str, second: str, spacing: str) -> str:
        return f"whole = F.{call.function}({first}, {second}, {spacing}, groups=groups)"

    def whole(self, name: str) -> str:
        return str(tuple(self.values[name])) if name in self.values else name

    def entry(self, name: str, number: int) -> str:
        return str(self.values[name][number]) if name in self.values else f"{name}[{number}]"

    def kept(self, name: str) -> str:
        return f"[..., {', '.join(f':{self.entry(name, a)}' for a in range(self.dims))}]"

    def pads(self, sign: str) -> str:
        """`F.pad` starts at the last axis, and crops where a width is negative."""
        sides = ("pad_before", "pad_after")
        widths = (self.entry(side, a) for a in reversed(range(self.dims)) for side in sides)
        return f"({', '.join(width if width == '0' else sign + width for width in widths)})"
