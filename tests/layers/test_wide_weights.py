"""Passes in bfloat16 whose weight and bias are in float32, as a network has them."""

import ctypes
from dataclasses import replace

import numpy as np
import pytest
from known import _problem
from support import Case, Reference, assert_close
from test_frozen_passes import KINDS

from convgen.compiler import stages
from convgen.compiler.plan.passes import Form, Pass
from convgen.compiler.plan.spec import GRADS, Spec
from convgen.compiler.toolchain import builder, host


class Call(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("x", "w", "g", "bias", "workspace")),
        *((name, ctypes.c_int) for name in ("accumulate", "threads")),
        ("unused", ctypes.c_void_p * 4),
    )


def built(folder, spec, passes):
    frozen = stages.freeze(spec, passes)
    visible = [replace(it, flags=("-fvisibility=default",)) for it in frozen.sources.units]
    builder.write_files(folder, frozen.sources.files)
    builder.build([builder.Job(folder, spec.library, visible, stages.toolchain(spec))])
    return ctypes.CDLL(folder / spec.library), frozen.workspaces


@pytest.mark.parametrize("emulate", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_every_kind_of_kernel(tmp_path, emulate):
    cases = [Case(**vars(case) | {"dtype": "bfloat16"}) for case in KINDS.values()]
    passes = {}
    for number, case in enumerate(cases):
        orders = dict.fromkeys(("input_last", "weight_last", "output_last"), case.last[0])
        for grad in GRADS:
            form = Form.of(_problem(case), grad, **orders)
            options = {"biased": True, "accumulates": grad == "weight", "wide_weight": True}
            passes[number, grad] = Pass(f"pass_{number}_{grad}", form, "bfloat16", **options)
    spec = Spec("wide", 2, isas=(host.best_isa().name,), emulate=emulate)
    library, workspaces = built(tmp_path, spec, list(passes.values()))

    def run(each, input, weight, output, bias=None, accumulate=False):
        workspace = np.zeros(workspaces[each.symbol].size(2) + 64, np.uint8)
        x, g = (output, input) if each.form.transposed else (input, output)
        pointers = [it if it is None else it.ctypes.data for it in (x, weight, g, bias, workspace)]
        assert library[each.symbol](ctypes.byref(Call(*pointers, accumulate, 2))) == 0
        assert not workspace[-64:].any()

    for number, case in enumerate(cases):
        (x, w, b, g), reference = case.arrays(), Reference(case)
        wide_w, wide_b, output, grad_input = (
            w.astype("f4"),
            b.astype("f4"),
            g.copy("K"),
            x.copy("K"),
        )
        run(passes[number, "forward"], x, wide_w, output, wide_b)
        assert_close(output, reference.forward(x, w, b), "bfloat16", 1.0, case)
        run(passes[number, "input"], grad_input, wide_w, g)
        assert_close(grad_input, reference.grad_input(w, g), "bfloat16", 1.0, case)
        run(passes[number, "weight"], x, wide_w, g, accumulate=True)
        assert_close(wide_w, reference.grad_weight(x, g) + w.astype(float), "float32", 1.0, case)
        run(passes[number, "bias"], g, None, g, wide_b)
        assert_close(wide_b, reference.grad_bias(g), "float32", 1.0, case)
