"""Building a module for some cases, and holding it to the general kernels."""

import importlib.util
import itertools
import sys

import numpy as np
from support import Reference, assert_close, in_order

import convgen
from convgen.compiler import modules
from convgen.compiler.emit.layers import KnownLayer
from convgen.compiler.plan.spec import GRADS, Spec, Variant
from convgen.compiler.toolchain import host
from convgen.runtime.problem import resolve

_numbers = itertools.count()


def imported(folder):
    found = importlib.util.spec_from_file_location(folder.name, folder / "__init__.py")
    for name in [name for name in sys.modules if name.partition(".")[0] == folder.name]:
        del sys.modules[name]
    module = sys.modules[folder.name] = importlib.util.module_from_spec(found)
    found.loader.exec_module(module)
    return module


def batched(case):
    has_batch = len(case.input) == len(case.weight)
    fields = {"input": case.input if has_batch else (1, *case.input), "last": case.last[:1] * 3}
    return type(case)(**vars(case) | fields)


def build(out, cases, grads=GRADS, source_only=False, **fields):
    """The folder of a module with a layer for each of `cases`, which are by name."""
    layers = [KnownLayer(name, _problem(case), case.last[0]) for name, case in cases.items()]
    on_cpu = fields.get("target", "cpu") == "cpu"
    fields = {"isas": (host.best_isa().name,) * on_cpu, "openmp": on_cpu} | fields
    dtypes = tuple(dict.fromkeys(case.dtype for case in cases.values()))
    variants = tuple(map(Variant, grads))
    spec = Spec(f"known{next(_numbers)}", 1, dtypes=dtypes, variants=variants, **fields)
    return modules.build_layers(spec, layers, out, source_only=source_only)


def _problem(case):
    layer = convgen.Conv(**case.options)._layer
    return resolve(layer, case.input, case.weight, output_size=case.output_size)


def _results(passes, case, arrays, grads, general):
    x, w, b, g = arrays
    size = {"output_size": case.output_size} if general else {}
    x_shape, w_shape = ([case.input], [case.weight]) if general else ([], [])
    results = {}
    if "forward" in grads:
        results["forward"] = passes.forward(x, w, b, **size)
        results["unbiased"] = passes.forward(x, w, **size)
    for adds in (False, True):
        if "input" in grads:
            out = {"out": x.copy("K"), "accumulate": adds}
            results["input", adds] = passes.grad_input(*x_shape, w, g, **out)
        if "weight" in grads:
            out = {"out": w.copy("K"), "accumulate": adds}
            results["weight", adds] = passes.grad_weight(x, *w_shape, g, **out)
    if "bias" in grads:
        results["bias"] = passes.grad_bias(g)
    return results


def check_against_reference(layer, case, grads=GRADS):
    x, w, b, g = arrays = case.arrays()
    reference = Reference(case)
    exact = {
        "forward": lambda: reference.forward(x, w, b),
        "unbiased": lambda: reference.forward(x, w, None),
        ("input", False): lambda: reference.grad_input(w, g),
        ("input", True): lambda: reference.grad_input(w, g) + x.astype(float),
        ("weight", False): lambda: reference.grad_weight(x, g),
        ("weight", True): lambda: reference.grad_weight(x, g) + w.astype(float),
        "bias": lambda: reference.grad_bias(g),
    }
    for key, result in _results(layer, case, arrays, grads, False).items():
        assert_close(result, exact[key](), case.dtype, 1.0, f"{key} of {case}")


def check_against_general(layer, case, grads=GRADS, threads=(1, 2, 3, 9, 70), **options):
    """On plain values and on ones that make kernels give up, and for each list's every plan."""
    conv = convgen.Conv(**case.options, **options)
    for spoiled in (None, 1e20, np.inf):
        arrays = case.arrays()
        for array in arrays[:2] + arrays[3:] if spoiled else ():
            with np.errstate(over="ignore"):
                array[tuple(size // 2 for size in array.shape)] = np.float64(spoiled)
        expected = _results(conv, case, arrays, grads, True)
        first = None
        for layer.threads in threads:
            results = _results(layer, case, arrays, grads, False)
            first = first or results
            for key, result in results.items():
                what = f"{key} with {spoiled} on {layer.threads} threads, of {case}"
                assert (
                    result.strides == in_order(result, case.last[0] and result.ndim > 1).strides
                    or 1 in result.shape
                ), what
                assert result.tobytes() == first[key].tobytes(), what
                _assert_alike(result, expected[key], what)


def _assert_alike(result, expected, what):
    """Near ties may give the two planners different kernels, so the bits may differ."""
    finite = np.isfinite(expected.astype(float))
    assert (np.isfinite(result.astype(float)) == finite).all(), what
    if result.tobytes() != expected.tobytes():
        halved = (result[finite].astype(float) + expected[finite].astype(float)) / 2
        assert_close(result[finite], halved, floor=1.0, what=what)
