"""A module for known layers: a function for each pass of each, in C and in Python."""

from __future__ import annotations

import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from convgen.compiler.emit.formulas import describe
from convgen.compiler.emit.package import build_command, runtime_files, wrapped
from convgen.compiler.emit.rendering import Sources, Unit, render
from convgen.compiler.plan.passes import Form, Frozen, Pass
from convgen.compiler.plan.spec import Spec
from convgen.compiler.toolchain.tools import Toolchain
from convgen.runtime.names import DTYPE_SUFFIXES, variant_name
from convgen.runtime.problem import Problem


@dataclass(frozen=True)
class KnownLayer:
    """A layer under its user's name for it. With `last`, all its arrays are channels-last."""

    name: str
    problem: Problem
    last: bool = False


@dataclass(frozen=True)
class Function:
    """One pass of one layer. `name` is its C function's, and `adding` that of its twin, if any."""

    layer: KnownLayer
    grad: str
    name: str
    adding: str | None
    frozen: Pass


def identifier(text: str) -> str:
    """The ASCII letters and digits of `text`, with one underscore for whatever lies between.

    >>> identifier("Étage 2/conv.1 ")
    'Etage_2_conv_1'
    """
    letters = (it for it in unicodedata.normalize("NFKD", text) if not unicodedata.combining(it))
    return "_".join(re.findall(r"[A-Za-z0-9]+", "".join(letters)))


def functions_of(spec: Spec, layers: Sequence[KnownLayer]) -> list[Function]:
    """The module's functions. Raises `ValueError` if two layers' names would meet in C."""
    functions = [function for layer in layers for function in _functions(spec, layer)]
    owners: dict[str, KnownLayer] = {}
    for function in functions:
        for name in filter(None, (function.name, function.adding)):
            # Macros spell a name in capitals.
            if (other := owners.setdefault(name.upper(), function.layer)) is not function.layer:
                raise ValueError(
                    f"the layers {other.name!r} and {function.layer.name!r} would both be "
                    f"{name} in C: rename one, with other ASCII letters or digits"
                )
    return functions


def _functions(spec: Spec, layer: KnownLayer) -> Iterator[Function]:
    prefix = f"{spec.name}_{identifier(layer.name) or 'layer'}"
    orders = dict.fromkeys(("input_last", "weight_last", "output_last"), layer.last)
    for dtype in spec.dtypes:
        for grad in dict.fromkeys(variant.grad for variant in spec.variants):
            stem = f"{variant_name(grad, False)}_{DTYPE_SUFFIXES[dtype]}"
            form = Form.of(layer.problem, grad, algorithm=spec.algorithm, **orders)
            adds = grad in ("input", "weight")
            frozen = Pass(f"{prefix}_{stem}_pass", form, dtype, grad == "forward", adds)
            frozen = frozen if spec.openmp else replace(frozen, most_threads=1)
            adding = f"{prefix}_add_{stem}" if adds else None
            yield Function(layer, grad, f"{prefix}_{stem}", adding, frozen)


def module(
    spec: Spec, functions: Sequence[Function], frozen: Frozen, toolchain: Toolchain
) -> Sources:
    """The whole module around its frozen passes."""
    layers = list(dict.fromkeys(function.layer for function in functions))
    flags = build_command(spec).split(" ", 4)[4]
    command = f"convgen build --layers FILE{' --order last' * layers[0].last} {flags}"
    values = {"functions": functions, "layers": layers, "frozen": frozen, "command": command}
    values |= {"describe": describe, "in_comment": _in_comment}
    files = {
        f"{spec.name}.h": render("layers/public.h.j2", spec, **values),
        "src/entry.c": render("layers/entry.c.j2", spec, **values),
    }
    python = runtime_files("gpu.layers" if spec.target == "cuda" else "layers")
    python["__init__.py"] = render("layers/__init__.py.j2", spec, **values)
    library = frozen.sources + Sources(files, (Unit("src/entry.c"),))
    return wrapped(spec, library, toolchain, command, python, description="Convolution layers")


def _in_comment(name: str) -> str:
    """A name as a string in JSON, with nothing that could end a C comment or continue its line."""
    return re.sub(r"[*?]", lambda mark: f"\\u{ord(mark[0]):04x}", json.dumps(name))
