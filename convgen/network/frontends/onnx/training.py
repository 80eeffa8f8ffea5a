"""What trains: what the user chose, or else what the file leaves no doubt about."""

from __future__ import annotations

import shlex
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple

from convgen.network.frontends.onnx import exporters, layers
from convgen.network.frontends.onnx.flow import VIEWS, Flow, gradient_inputs
from convgen.network.frontends.onnx.weights import Weights
from convgen.network.ir.limits import shown
from convgen.network.ir.network import State

_EXAMPLES = 6
_WIDTH = 100


@dataclass(frozen=True)
class Choice:
    """`frozen` is what `--freeze` matched. Unless `doubts` is empty, nothing may be built."""

    trained: Collection[str]
    frozen: Collection[str]
    doubts: str = ""


class _Doubt(NamedTuple):
    """Why some things are in doubt, and the tensors that would settle it by being frozen."""

    why: str
    things: Sequence[str]
    tensors: Collection[str]
    is_exporters: bool = True


def choose(
    weights: Weights, flow: Flow, train: Sequence[str], freeze: Sequence[str], input_grad: bool
) -> Choice:
    """`flow` has the branches that are taken."""
    facts = _Facts(weights, flow)
    frozen = _matching("--freeze", freeze, facts.freezable, weights.floats)
    if train:
        trained = _matching("--train", train, facts.choosable, weights.floats) - frozen
        facts.check_statistics(trained, frozen)
        doubts = []
    else:
        trained = facts.default - frozen
        doubts = list(facts.doubts(frozen))
    lines = [_wrapped(f"  {doubt.why}: ", doubt.things, "    ") for doubt in doubts]
    if not trained and not input_grad:
        cause = "--freeze leaves nothing" if frozen else "No layer has weights of its own"
        lines.append(f"  {cause} to train. For the inputs' gradients alone, add --input-grad.")
    if doubts:
        lines += facts.advice(doubts, trained, frozen)
    heading = "it is in doubt what trains:"
    return Choice(trained, frozen, "\n".join([heading, *lines]) if lines else "")


def named_in_full(weights: Weights, train: Sequence[str]) -> set[str]:
    """The tensors that `--train` writes out. Only they can add to what a state holds."""
    return set(train).intersection(weights.floats)


def listing(weights: Weights, state: State) -> Iterator[str]:
    """The lines of a report that say what trains and what does not."""
    roles = {weight.name: weight.role for weight in state.weights}
    roles |= {name: "constant" for name in weights.named if name not in roles}
    for title, wanted in (
        ("Trained", ("trained",)),
        ("Not trained", ("frozen", "constant")),
        ("Statistics", ("statistic",)),
    ):
        if names := [ascii(name)[1:-1] for name in roles if roles[name] in wanted]:
            yield _wrapped(f"{title:12}", names, " " * 12)


class _Facts:
    """What the file shows. `default` trains unless told otherwise, and `unknown` is in doubt."""

    def __init__(self, weights: Weights, flow: Flow) -> None:
        self._weights, self._flow, metadata = weights, flow, weights.metadata
        own = layers.own_tensors(flow)
        live = flow.reached - flow.settings - weights.statistics
        self._folded = [name for name in weights.folded if name in live]
        named = [name for name in weights.named if name in live]
        self.default = {
            name
            for name in (*named, *self._folded)
            if (metadata.kinds[name] == "PARAMETER" if name in metadata.kinds else name in own)
        }
        self.unknown = [
            name
            for name in (*named, *self._folded)
            if name not in self.default and name not in metadata.kinds
        ]
        chosen = self.default.union(weights.roles.parameters, layers.tables(flow) & weights.kept)
        self.choosable = [name for name in weights.floats if name in chosen and name in live]
        known = weights.kept.union(weights.named)
        self.freezable = [name for name in weights.floats if name in known]

    def check_statistics(self, trained: Collection[str], frozen: Collection[str]) -> None:
        """Refuse to train what a batch normalisation moves, since that has no gradient."""
        for norm in self._flow.norms:
            names = self._flow.statistics_of(norm)
            if norm.learns and not any(name in frozen for name in names):
                for name in (name for name in names if name in trained):
                    raise ValueError(
                        f"--train {shown(name)} is a running statistic, which {norm.title} moves "
                        "by itself; leave it out"
                    )

    def doubts(self, frozen: Collection[str]) -> Iterator[_Doubt]:
        """All that `--freeze` has not settled."""
        weights, flow = self._weights, self._flow

        def doubt(why: str, names: Iterable[str], is_exporters: bool = True) -> Iterator[_Doubt]:
            if open_names := [name for name in dict.fromkeys(names) if name not in frozen]:
                yield _Doubt(why, list(map(shown, open_names)), open_names, is_exporters)

        for operator, names in self._by_reader().items():
            yield from doubt(
                f"Operands of {operator}, which may be parameters or buffers", names, False
            )
        layers = (node for node in flow.nodes if node.operator in ("Conv", "ConvTranspose"))
        merged = [node.input(1) for node in layers if exporters.looks_folded(node)]
        yield from doubt(
            "Folded by the export, so these may hold a batch normalisation or other weights",
            [*self._folded, *(name for name in merged if name in self.default)],
        )
        own = self.default | flow.statistics
        shared = [name for name in weights.floats if name in own]
        yield from doubt(
            "Shared by several nodes, which the export may have tied for their equal values",
            exporters.tied(flow, weights.metadata, shared),
        )
        if lost := exporters.lost_parameters(weights.model, weights.metadata):
            why = "Parameters of the model that the export folded, tied or found unused"
            yield _Doubt(why, list(map(shown, lost)), ())
        if lost := exporters.lost_norms(weights.model, weights.metadata):
            why = "Batch normalisations whose running statistics the export folded or tied"
            yield _Doubt(why, list(map(shown, lost)), ())
        resting = {
            norm.label: flow.statistics_of(norm)
            for norm in flow.norms
            if not norm.learns and not any(name in frozen for name in flow.statistics_of(norm))
        }
        if resting:
            why = "BatchNormalization in inference mode, whose running statistics will not move"
            yield _Doubt(why, list(resting), [n for names in resting.values() for n in names])

    def _by_reader(self) -> dict[str, list[str]]:
        """The named tensors that are in doubt, by the first operator that computes with them."""
        flow, readers = self._flow, dict[str, str]()
        for node in flow.nodes:
            if node.operator not in VIEWS or node.input(1) in flow.data:
                for name in gradient_inputs(node):
                    readers.setdefault(flow.behind(name), node.kind)
        groups: dict[str, list[str]] = {}
        for name in self.unknown:
            if name not in self._folded:
                groups.setdefault(readers.get(name, "Gather"), []).append(name)
        return groups

    def advice(
        self, doubts: Sequence[_Doubt], trained: Collection[str], frozen: Collection[str]
    ) -> Iterator[str]:
        """The flags that settle the `doubts`, each way."""
        if any(doubt.is_exporters for doubt in doubts):
            yield "This export keeps a PyTorch model as it trains:"
            yield f"    {exporters.EXPORT_CALL}"
        unknown = [name for name in self.unknown if name not in frozen]
        if unknown:
            yield f"To train what is in doubt{' too' * bool(trained)}, add:"
            yield f"    {self._flags([*trained, *unknown], frozen)}"
        if trained:
            yield f"To train {'only ' * bool(unknown)}the layers' weights as they are, add:"
            yield f"    {self._flags(trained, frozen)}"
        elif names := list(dict.fromkeys(name for doubt in doubts for name in doubt.tensors)):
            yield "To train none of it, add:"
            yield f"    --input-grad {_flag('--freeze', names)}"

    def _flags(self, wanted: Collection[str], frozen: Collection[str]) -> str:
        """`--train` and `--freeze` for just the `wanted` tensors."""
        choosable, taken = set(self.choosable), {*wanted, *frozen}
        others = [name for name in wanted if name not in choosable]
        if choosable.isdisjoint(wanted):
            return _flag("--train", others)
        unwanted = [name for name in self.choosable if name not in taken]
        return f"{_flag('--train', ['*', *others])} {_flag('--freeze', unwanted)}".rstrip()


def _matching(
    flag: str, patterns: Sequence[str], names: Sequence[str], in_full: Collection[str]
) -> set[str]:
    """The `names` that a pattern matches, and those of `in_full` that are written out."""
    chosen: set[str] = set()
    for pattern in patterns:
        found = {name for name in names if fnmatchcase(name, pattern)}
        found.update([pattern] * (pattern in in_full))
        if not found:
            known = ", ".join(map(shown, names[-_EXAMPLES:]))
            advice = f"the last of them are {known}" if names else "the model has none"
            if any(name.startswith(f"{pattern}.") for name in names):
                advice = f"{shown(f'{pattern}.*')} would"
            elif others := [name for name in in_full if fnmatchcase(name, pattern)]:
                advice = f"another tensor is taken by its full name, such as {shown(others[0])}"
            raise ValueError(f"{flag} {shown(pattern)} matches no parameter; {advice}")
        chosen |= found
    return chosen


def _flag(flag: str, values: Sequence[str]) -> str:
    """As a shell takes it. Without values it is left out."""

    def quoted(value: str) -> str:
        if not value.isprintable():
            return "$'" + "".join(f"\\x{byte:02x}" for byte in value.encode()) + "'"
        return shlex.quote(value)

    words = [f"{flag}={quoted(it)}" if it.startswith("-") else quoted(it) for it in values]
    return " ".join([flag] * any(not it.startswith("-") for it in values[:1]) + words)


def _wrapped(start: str, names: Sequence[str], indent: str) -> str:
    """A list whose lines break only between names."""
    lines = [start + names[0]]
    for name in names[1:]:
        if len(lines[-1]) + len(name) + 3 > _WIDTH:
            lines[-1:] = [f"{lines[-1]},", indent + name]
        else:
            lines[-1] += f", {name}"
    return "\n".join(lines)
