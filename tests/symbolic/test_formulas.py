"""What `convgen.formulas` shows is true: its calls and its sums are run against PyTorch."""

import json
from itertools import product

import numpy as np
import pytest
import sympy
import torch
import torch.nn.functional as F

import convgen
from convgen.inspection import evaluation, variant
from convgen.inspection.report import Report

GRADS = ("forward", "input", "weight", "bias", "double")
GROUPS = 2


def layers(dims, transposed, count, largest=7):
    """Seeded layers that exist, with uneven padding and every output_padding."""
    random = np.random.default_rng([dims, transposed])

    def draw(low, high):
        return random.integers(low, high, dims).tolist()

    while count:
        stride, dilation = draw(1, 4), draw(1, 4)
        layer = {
            "input_size": draw(1, largest + 1),
            "kernel_size": draw(1, 4),
            "stride": stride,
            "dilation": dilation,
            "padding": list(zip(draw(0, 3), draw(0, 3), strict=True)),
            "output_padding": draw(0, np.maximum(stride, dilation)) if transposed else None,
        }
        try:
            values = convgen.formulas(dims, transposed).evaluate(**layer)
        except ValueError:
            continue
        count -= 1
        yield layer, values


def reference(dims, transposed, layer):
    """Operands, and every result by autograd."""
    generator = torch.Generator().manual_seed(0)

    def array(*shape):
        return torch.randn(shape, dtype=torch.float64, generator=generator, requires_grad=True)

    x = array(2, GROUPS * 2, *layer["input_size"])
    w = array(*((GROUPS * 2, 3) if transposed else (GROUPS * 3, 2)), *layer["kernel_size"])
    b = array(GROUPS * 3)
    options = {"stride": layer["stride"], "dilation": layer["dilation"], "groups": GROUPS}
    widths = [width for pair in reversed(layer["padding"]) for width in pair]

    # The transposed layer is built as the adjoint of a plain one, so that autograd decides it.
    def plain(source):
        return getattr(F, f"conv{dims}d")(F.pad(source, widths), w, **options)

    if transposed:
        sizes = convgen.formulas(dims, True).evaluate(**layer)["output_size"]
        source = array(2, GROUPS * 3, *sizes)
        windows = plain(source)[(..., *map(slice, layer["input_size"]))]
        (y,) = torch.autograd.grad(windows, source, x, create_graph=True)
    else:
        y = plain(x)
    y = y + b.reshape(-1, *[1] * dims)
    g, seeds = array(*y.shape), [array(*a.shape) for a in (x, w, b)]
    first = torch.autograd.grad(y, (x, w, b), g, create_graph=True)
    second = torch.autograd.grad(first, (x, w, g), seeds)
    names = "input weight bias grad_output gg_input gg_weight gg_bias"
    operands = dict(zip(names.split(), (a.detach() for a in (x, w, b, g, *seeds)), strict=True))
    names = "output grad_input grad_weight grad_bias double_input double_weight double_grad_output"
    return operands, dict(
        zip(names.split(), (a.detach() for a in (y, *first, *second)), strict=True)
    )


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("dims", [1, 2, 3])
def test_each_equivalent_call_gives_what_autograd_gives(dims, transposed):
    variants = [variant.derive(dims, transposed, grad) for grad in GRADS]
    symbolic = [json.loads(Report(derived, {}).written("json")) for derived in variants]
    for layer, _ in layers(dims, transposed, 12 // dims):
        operands, expected = reference(dims, transposed, layer)
        for derived, general in zip(variants, symbolic, strict=True):
            values = evaluation.evaluate(derived, **layer)
            numeric = json.loads(Report(derived, values).written("json"))
            for shown, names in ((general, values), (numeric, {})):
                for name, result in shown["results"].items():
                    scope = {"F": F, "groups": GROUPS, **operands, **names}
                    exec("\n".join(result["code"]), scope)
                    torch.testing.assert_close(scope[name], expected[name])
                    for call in result["calls"]:
                        if call["crop"] in ("weight_crop", "input_crop"):
                            dropped = np.subtract(scope["whole"].shape[2:], scope[name].shape[2:])
                            assert dropped.tolist() == values[call["crop"]]


def split_groups(name, array):
    """The array with its channels as (group, channel), which is how the sums index it."""
    axis = 0 if name.endswith(("weight", "bias")) else 1
    return array.unflatten(axis, (GROUPS, -1)).numpy()


def interpret(expression, arrays, numbers):
    """A sum, read literally: a term is zero where an index is a fraction or out of range."""
    if isinstance(expression, sympy.Sum):
        ranges = [range(last.xreplace(numbers) + 1) for _, _, last in expression.limits]
        bindings = (zip(expression.variables, point, strict=True) for point in product(*ranges))
        points = ({index: sympy.Integer(value) for index, value in pairs} for pairs in bindings)
        return sum(interpret(expression.function, arrays, numbers | point) for point in points)
    if isinstance(expression, sympy.Indexed):
        array = arrays[expression.base.name]
        index = tuple(entry.xreplace(numbers) for entry in expression.indices)
        inside = all(i.is_Integer and 0 <= i < n for i, n in zip(index, array.shape, strict=True))
        return array[tuple(map(int, index))] if inside else 0.0
    if isinstance(expression, sympy.KroneckerDelta):
        return float(expression.xreplace(numbers))
    parts = [interpret(part, arrays, numbers) for part in expression.args]
    return {sympy.Add: np.sum, sympy.Mul: np.prod}[expression.func](parts)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("dims", [1, 2])
def test_each_sum_gives_what_autograd_gives(dims, transposed):
    random = np.random.default_rng(0)
    for layer, values in layers(dims, transposed, 3, largest=5):
        operands, expected = reference(dims, transposed, layer)
        arrays = {name: split_groups(name, array) for name, array in operands.items()}
        numbers = {"N": 2, "C": 3 if transposed else 2, "M": 2 if transposed else 3}
        for name, row in values.items():
            numbers |= {name: row[0]} | {f"{name}_{axis}": row[axis] for axis in range(dims)}
        for grad in GRADS:
            derived = variant.derive(dims, transposed, grad)
            # The steps, which are for one axis, can be read literally too.
            steps = [(n, it.formula) for n, own in derived.steps.items() for it in own if dims == 1]
            for name, spelled in [
                *derived.sums.items(),
                *(s for s in steps if s[1].lhs.is_Indexed),
            ]:
                result = split_groups(name, expected[name])
                for index in random.integers(0, result.shape, (3, result.ndim)):
                    known = numbers | dict(zip(map(str, spelled.lhs.indices), index, strict=True))
                    bound = {sympy.Symbol(key): sympy.Integer(v) for key, v in known.items()}
                    found = interpret(spelled.rhs, arrays, bound)
                    assert found == pytest.approx(result[tuple(index)], abs=1e-12)


@pytest.mark.parametrize("transposed", [False, True])
def test_the_conditions_hold_exactly_when_pytorch_accepts_the_layer(transposed):
    conditions = convgen.formulas(1, transposed).conditions
    extras = range(4) if transposed else [0]
    for n, k, s, d, p, extra in product((1, 4), (1, 3), (1, 3), (1, 2), (0, 2), extras):
        names = "input_size kernel_size stride dilation pad_before pad_after output_padding"
        numbers = dict(
            zip(sympy.symbols(names), sympy.sympify((n, k, s, d, p, p, extra)), strict=True)
        )
        operands = (torch.ones(1, 1, n), torch.ones(1, 1, k), None, [s], [p], [d])
        try:
            exists = torch.convolution(*operands, transposed, [extra], 1).numel() > 0
        except RuntimeError:
            exists = False
        assert all(condition.xreplace(numbers) for condition in conditions) == exists


@pytest.mark.parametrize(
    ("name", "transposed"),
    [*product(("valid", "full", "same", "same_lower"), (False, True)), ("causal", False)],
)
def test_a_named_padding_has_the_widths_that_conv_uses(name, transposed):
    formulas = convgen.formulas(1, transposed, padding=name)
    for size, stride in product((9, 10), (1, 2, 5)):
        values = convgen.formulas(1, transposed).evaluate(size, 4, stride, name)
        numbers = {key: row[0] for key, row in values.items()}
        for side in ("pad_before", "pad_after"):
            assert formulas[side].subs(numbers) == numbers[side]
    assert values.items() <= formulas.evaluate(size, 4, stride).items()
    with pytest.raises(ValueError, match=f"padding=1.*{name}"):
        formulas.evaluate(size, 4, stride, padding=1)


@pytest.mark.parametrize(
    ("dims", "transposed", "grad"), list(product((1, 6), (False, True), GRADS))
)
def test_the_mapping(dims, transposed, grad):
    formulas = convgen.formulas(dims, transposed, grad)
    assert {"output_size", "output_padding"} <= formulas.keys()
    assert all(isinstance(expression, sympy.Expr) for expression in formulas.values())
    assert all(formulas.steps[name] for name in formulas)
    assert str(formulas).isascii()
    assert all(f"\n{name}" in str(formulas) for name in formulas)
    for rendered in (formulas._repr_latex_(), formulas._repr_markdown_()):
        assert r"\mathrm{output\_size}" in rendered
        assert rendered.count("{") == rendered.count("}")


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ((0,), "dims"),
        ((7,), "dims"),
        ((2.0,), "dims"),
        ((2, "input"), "transposed"),
        ((2, False, "inputs"), "grad"),
    ],
)
def test_mistakes_are_named(arguments, named):
    with pytest.raises((TypeError, ValueError), match=named):
        convgen.formulas(*arguments)
