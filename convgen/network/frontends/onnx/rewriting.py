"""Bringing a file's graph into one form: sorted, with unique names, no functions and one opset."""

from __future__ import annotations

import graphlib
import heapq
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import onnx
import onnx.inliner

from convgen.network.frontends.onnx.files import all_graphs, all_nodes, subgraphs
from convgen.network.ir.limits import MAX_NODES, shown

ONNX_DOMAINS = ("", "ai.onnx")

#: The doc string of an attribute that a call left to its function's default.
DEFAULTED = "the function's default"

_OLDER = "written for opset "

_Key = tuple[str, str, str]


def opsets(proto: onnx.ModelProto) -> list[int]:
    """The model's version of ONNX's own operators, and then its functions' versions."""
    imports = (entry for part in (proto, *proto.functions) for entry in part.opset_import)
    versions = [entry.version for entry in imports if entry.domain in ONNX_DOMAINS]
    newest = onnx.defs.onnx_opset_version()
    for version in versions:
        if not 1 <= version <= newest:
            raise ValueError(
                f"it uses opset {version}, but the installed onnx knows 1 to {newest}; "
                "upgrade onnx, or export with another opset_version"
            )
    return versions or [newest]


def upgraded(proto: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    """The model in at least this opset."""
    if (own := opsets(proto)[0]) >= opset:
        return proto
    what = f"bring it from opset {own} to {opset}"
    return _converted(what, onnx.version_converter.convert_version, proto, opset)


def _converted(what: str, convert: Any, *arguments: object) -> onnx.ModelProto:
    try:
        converted: onnx.ModelProto = convert(*arguments)
    except Exception as error:  # the converter's own types derive from Exception alone
        raise ValueError(f"onnx could not {what}: {shown(str(error)[-160:].strip())}") from None
    return converted


def inlined(proto: onnx.ModelProto) -> onnx.ModelProto:
    """The model with each call of a function written out, in the newest opset that it uses."""
    functions = {(f.domain, f.name, f.overload): f for f in proto.functions}
    calls = {key: list(map(_callee, all_nodes(f.node))) for key, f in functions.items()}
    try:
        callees_first = list(graphlib.TopologicalSorter(calls).static_order())
    except graphlib.CycleError:
        raise ValueError("its functions call each other in a cycle") from None
    counts: dict[_Key, int] = {}
    for key in callees_first:
        counts[key] = max(1, sum(counts[inner] for inner in calls.get(key, ())))
    if sum(counts.get(_callee(entry), 1) for entry in all_nodes(proto.graph.node)) > MAX_NODES:
        raise ValueError(f"its functions hold more nodes than the limit of {MAX_NODES}")
    _pass_defaults(proto.graph, {key: functions[key] for key in callees_first if key in functions})
    newest = max(opsets(proto))
    if not any(entry.domain in ONNX_DOMAINS for entry in proto.opset_import):
        proto.opset_import.add(domain="", version=newest)
    # The inliner's own conversion fails where it cannot infer a type. So all parts claim one opset,
    # and each older node, which keeps a note of its own, is converted afterwards.
    for part in (proto, *proto.functions):
        for entry in part.opset_import:
            if entry.domain in ONNX_DOMAINS and entry.version < newest:
                nodes = part.graph.node if isinstance(part, onnx.ModelProto) else part.node
                for node in all_nodes(nodes):
                    node.doc_string = f"{_OLDER}{entry.version}"
                entry.version = newest
    proto = _converted("inline its functions", onnx.inliner.inline_local_functions, proto)
    for graph in all_graphs(proto.graph):
        for index in reversed(range(len(graph.node))):
            _upgrade_node(graph, index, newest)
    return proto


def _upgrade_node(graph: onnx.GraphProto, index: int, opset: int) -> None:
    """Put the nodes that do the same in this opset in place of one that is noted as older."""
    node = graph.node[index]
    note, version = str(node.doc_string).partition(_OLDER)[1:]
    if not note or not version.isdigit() or node.domain not in ONNX_DOMAINS or any(subgraphs(node)):
        return
    node.ClearField("doc_string")
    taken, made = (
        [onnx.helper.make_tensor_value_info(name, 1, None) for name in dict.fromkeys(side) if name]
        for side in (node.input, node.output)
    )
    alone = onnx.helper.make_model(onnx.helper.make_graph([node], "node", taken, made))
    alone.opset_import[0].version = int(version)
    result = upgraded(alone, opset).graph
    added = set(defined(result)) - set(node.output)
    _rename(result, {name: f"{node.output[0]}/{name}" for name in added})
    graph.initializer.extend(result.initializer)
    del graph.node[index]
    for new in reversed(result.node):
        graph.node.insert(index, new)


def _callee(proto: onnx.NodeProto) -> _Key:
    return proto.domain, proto.op_type, proto.overload


def _pass_defaults(graph: onnx.GraphProto, functions: Mapping[_Key, onnx.FunctionProto]) -> None:
    """Give each call the attributes that it leaves to defaults, since onnx's inliner drops those.

    A call may pass on an attribute that its own caller left out. For that case the caller gets a
    twin of the attribute, whose default is the callee's.
    """
    twins: dict[_Key | None, dict[str, str]] = {}
    for key in (*functions, None):
        for call in all_nodes(functions[key].node if key else graph.node):
            if (callee := functions.get(_callee(call))) is None:
                continue
            given = {attribute.name: attribute for attribute in call.attribute}
            for default in callee.attribute_proto:
                passed = given.get(twins.get(_callee(call), {}).get(default.name, default.name))
                if default.name not in given:
                    (added := call.attribute.add()).CopyFrom(passed or default)
                    added.name, added.doc_string = default.name, "" if passed else DEFAULTED
                    passed = passed and added
                if key and passed and passed.ref_attr_name in functions[key].attribute:
                    (twin := functions[key].attribute_proto.add()).CopyFrom(default)
                    twin.name = f"{passed.ref_attr_name} {len(twins.setdefault(key, {}))}"
                    twins[key][twin.name], passed.ref_attr_name = passed.ref_attr_name, twin.name


def defined(graph: onnx.GraphProto) -> list[str]:
    """The names that a graph's own initializers and nodes give."""
    made = (name for proto in graph.node for name in proto.output if name)
    return [*(tensor.name for tensor in graph.initializer), *made]


def separate_branches(graph: onnx.GraphProto) -> None:
    """Rename what a branch calls as an earlier one does, so that a name means one tensor."""
    used = {entry.name for entry in graph.input}
    graphs = all_graphs(graph)
    reserved = {name for inner in graphs for name in defined(inner)}
    for inner in graphs:
        names = {}
        for name in used.intersection(defined(inner)) if inner is not graph else ():
            free = (f"{name}_{number}" for number in itertools.count(2))
            names[name] = next(new for new in free if new not in reserved)
            reserved.add(names[name])
        if names:
            _rename(inner, names)
        used.update(defined(inner))


def _rename(graph: onnx.GraphProto, names: Mapping[str, str]) -> None:
    for inner in all_graphs(graph):
        for entry in (*inner.initializer, *inner.output, *inner.value_info):
            entry.name = names.get(entry.name, entry.name)
        for proto in inner.node:
            for side in (proto.input, proto.output):
                side[:] = [names.get(name, name) for name in side]


def _reads(proto: onnx.NodeProto) -> Iterator[str]:
    """Its inputs, and what its branches take from outside."""
    yield from filter(None, proto.input)
    for graph in subgraphs(proto):
        own = {*(entry.name for entry in graph.input), *defined(graph)}
        yield from (entry.name for entry in graph.output if entry.name not in own)
        yield from (name for inner in graph.node for name in _reads(inner) if name not in own)


def sort(graph: onnx.GraphProto) -> None:
    """Put each node after those that it reads, and otherwise keep the file's order."""
    given = {entry.name for entry in (*graph.input, *graph.initializer)}
    if len({tensor.name for tensor in graph.initializer}) < len(graph.initializer):
        raise ValueError("two of its initializers have the same name")
    makers: dict[str, int] = {}
    for index, proto in enumerate(graph.node):
        for name in filter(None, proto.output):
            if name in makers or name in given:
                raise ValueError(f"two of its tensors are called {shown(name)}")
            makers[name] = index
    reads = [list(_reads(proto)) for proto in graph.node]
    for name in (*(name for names in reads for name in names), *(e.name for e in graph.output)):
        if name not in makers and name not in given:
            raise ValueError(f"it uses the tensor {shown(name)}, which nothing makes")
    sorter = graphlib.TopologicalSorter(
        {i: [makers[name] for name in names if name in makers] for i, names in enumerate(reads)}
    )
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        names = [shown(graph.node[i].name or graph.node[i].output[0]) for i in error.args[1][:6]]
        raise ValueError(f"its nodes form a cycle: {' -> '.join(names)}") from None
    ready: list[int] = []
    ranks: dict[int, int] = {}
    while sorter.is_active():
        for index in sorter.get_ready():
            heapq.heappush(ready, index)
        ranks[index := heapq.heappop(ready)] = len(ranks)
        sorter.done(index)
    if list(ranks) != sorted(ranks):
        nodes = [onnx.NodeProto.FromString(graph.node[i].SerializeToString()) for i in ranks]
        del graph.node[:]
        graph.node.extend(nodes)


def leading_to(nodes: Sequence[onnx.NodeProto], outputs: Sequence[str]) -> list[onnx.NodeProto]:
    """Those of the sorted `nodes` that the outputs need."""
    live, kept = set(outputs), []
    for proto in reversed(nodes):
        if live.intersection(proto.output):
            live.update(_reads(proto))
            kept.append(proto)
    return kept[::-1]
