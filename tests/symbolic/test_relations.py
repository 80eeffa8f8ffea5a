"""Each printed relation, in Python and in compiled C, against brute-force enumeration."""

import ctypes
import subprocess
from itertools import count, product
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import sympy
from support.reference import NUMPY_MODES

from convgen.compiler.emit import printers
from convgen.compiler.emit.interface import interface
from convgen.compiler.plan.spec import Spec
from convgen.compiler.symbolic import axis, rules
from convgen.compiler.symbolic.modes import MODES
from convgen.compiler.symbolic.relations import RELATIONS
from convgen.runtime import relations as in_python

SMALL = range(1, 5)
FAR = range(-40, 41)


@pytest.fixture(scope="module")
def in_c(tmp_path_factory):
    folder = tmp_path_factory.mktemp("relations")
    source = interface(Spec("test", 1)).files["src/relations.h"]
    for function in printers.c_functions():
        declared = ", ".join(f"int64_t {name}" for name in function.parameters)
        call = f"{function.name}({', '.join(function.parameters)})"
        source += f"int64_t call_{function.name}({declared}) {{ return {call}; }}\n"
    (folder / "relations.c").write_text(source)
    command = "cc -O1 -Wall -Wextra -Werror -shared -fPIC relations.c -o relations.so"
    subprocess.run(command.split(), cwd=folder, check=True)
    library = ctypes.CDLL(str(folder / "relations.so"))
    functions = {r.name: getattr(library, f"call_{r.name}") for r in RELATIONS}
    for relation in RELATIONS:
        functions[relation.name].argtypes = [ctypes.c_int64] * len(relation.arguments)
        functions[relation.name].restype = ctypes.c_int64
    return SimpleNamespace(**functions)


@pytest.fixture(params=["python", "c"])
def printed(request):
    return in_python if request.param == "python" else request.getfixturevalue("in_c")


def window_ends(size, kernel_size, stride, dilation, before, after):
    """Slide a kernel over a padded list: how far from the end each window stops."""
    padded = list(range(before + size + after))
    windows = (padded[start::dilation][:kernel_size] for start in padded[::stride])
    return [padded[-1] - window[-1] for window in windows if len(window) == kernel_size]


def test_positions_and_extent(printed):
    for stride, dilation, before, o, k in product(SMALL, SMALL, range(3), range(3), range(3)):
        padded = range(-before, 100)
        expected = padded[padded.index(padded[::stride][o]) :: dilation][k]
        assert printed.input_position(o, k, stride, dilation, before) == expected
        assert printed.extent(k + 1, dilation) == len(range(range(0, 99, dilation)[k] + 1))


def test_ranges_and_phases(printed):
    for s, d, before, i, fixed in product(SMALL, SMALL, range(3), range(-6, 7), range(4)):
        by_output = {o: o * s + fixed * d - before for o in FAR}
        by_tap = {k: fixed * s + k * d - before for k in FAR}
        arguments = (i, fixed, s, d, before)
        assert printed.first_output(*arguments) == min(o for o in FAR if by_output[o] >= i)
        assert printed.last_output(*arguments) == max(o for o in FAR if by_output[o] <= i)
        assert printed.first_tap(*arguments) == min(k for k in FAR if by_tap[k] >= i)
        assert printed.last_tap(*arguments) == max(k for k in FAR if by_tap[k] <= i)
        assert printed.phase(*arguments) == min(i - p for p in by_output.values() if p <= i)


def test_causality(printed):
    size = 30
    for taps, s, d, before, after in product(SMALL, SMALL, SMALL, range(11), range(11)):
        # How far each tap of a window lies after the position that is simultaneous with it.
        leads = range(-before, 100, d)[:taps]
        plain = taps > 1 and max(leads) <= 0 and after == 0
        upsampled = range((size - 1) * s + max(leads) + 1 - after)
        upsampling = taps > 1 and min(leads) >= 0 and len(upsampled) <= size * s
        assert printed.is_causal(taps, s, d, before, after, 0) == plain
        assert printed.is_causal(taps, s, d, before, after, 1) == (plain or upsampling)


def test_periods(printed):
    for stride, dilation in product(range(1, 13), repeat=2):
        moves = product(range(1, 13), repeat=2)
        taps, outputs = min((k, o) for k, o in moves if k * dilation == o * stride)
        assert printed.tap_period(stride, dilation) == taps
        assert printed.output_period(stride, dilation) == outputs


def test_sizes(printed):
    for size, *geometry in product(range(1, 12), SMALL, SMALL, SMALL, range(3), range(3)):
        ends = window_ends(size, *geometry)
        assert max(0, printed.output_size(size, *geometry)) == len(ends)
        if ends:
            assert printed.output_padding(size, *geometry) == ends[-1]
            assert printed.transposed_output_size(len(ends), *geometry, ends[-1]) == size
            assert printed.transposed_output_padding(len(ends), size, *geometry) == ends[-1]


def test_output_padding_limit_is_the_most_that_either_gradient_leaves_over(printed):
    for s, d in product(SMALL, SMALL):
        layers = product(range(9, 20), [(s, d), (d, s)])
        most = max(window_ends(size, 2, *spacings, 0, 0)[-1] for size, spacings in layers)
        assert printed.output_padding_limit(s, d) == most


def test_named_paddings(printed):
    for size, *geometry in product(range(1, 12), SMALL, SMALL, SMALL):
        kernel_size, stride, dilation = geometry
        wanted = len(range(0, size, stride))
        total = next(t for t in count() if len(window_ends(size, *geometry, 0, t)) == wanted)
        before = printed.same_pad_before(size, *geometry)
        after = printed.same_pad_after(size, *geometry)
        assert printed.same_size(size, stride) == wanted
        assert printed.same_padding(size, *geometry) == total == before + after
        assert after - before in (0, 1)
        largest = max(n for n in range(60) if len(range(0, n, stride)) == size)
        assert printed.same_transposed_size(size, stride) == largest
        full = next(t for t in count() if window_ends(1, kernel_size, 1, dilation, t, 0))
        assert printed.full_padding(kernel_size, dilation) == full


@pytest.mark.parametrize("mode", MODES[1:])
def test_padding_modes(printed, mode):
    source, number = getattr(printed, f"{mode}_source"), MODES.index(mode)
    for size in range(1, 7):
        width = 5 * size + 2
        positions = range(-width, size + width)
        expected = np.pad(np.arange(size), width, NUMPY_MODES[mode]).tolist()
        assert [source(i, size) for i in positions] == expected
        assert [printed.padded_source(i, size, number) for i in positions] == expected
        assert printed.padded_source(-3, size, MODES.index("zeros")) == -3
        for side in (expected[:width], expected[-width:]):
            period = next(n for n in count(1) if side[n:] == side[:-n])
            assert period == printed.padded_period(size, number) or size == 1
        if mode != "replicate" and size > 1:
            reach = getattr(printed, f"{mode}_reach")(size)
            assert len(set(np.diff(expected[width - reach : width]))) <= 1
            assert expected[width - reach] == (0 if mode == "circular" else size - 1)


@pytest.mark.parametrize("relation", RELATIONS, ids=lambda relation: relation.name)
def test_sympy_python_and_c_agree_up_to_the_limits(in_c, relation):
    largest = 2**31 - 1
    choices = {"i": (-(2**62), -1, 2**62), "mode": range(len(MODES)), "transposed": (0, 1)}
    ranges = [choices.get(s.name, (1, 3, largest)) for s in relation.arguments]
    cases = list(product(*ranges))
    python, c = getattr(in_python, relation.name), getattr(in_c, relation.name)
    assert [c(*case) for case in cases] == [python(*case) for case in cases]
    for case in cases[::-37]:
        assert relation.at(dict(zip(relation.arguments, case, strict=True))) == python(*case)


def test_the_checked_in_relations_are_current():
    assert Path(in_python.__file__).read_text() == printers.python_relations()


def test_the_rules_refuse_what_they_do_not_cover():
    near = axis.equation(axis.position(), axis.i - axis.rest)
    with pytest.raises(ValueError, match="not 1"):
        rules.only_integer(near, axis.o, axis.dilation)
    with pytest.raises(ValueError, match="steps of"):
        rules.remainder(near, axis.o, axis.dilation)
    with pytest.raises(ValueError, match="not linear"):
        rules.solve_linear(axis.equation(axis.o**2, axis.i), axis.o)


def test_printers_keep_precedence_and_refuse_a_bare_division():
    expression = axis.i - axis.k * sympy.floor(axis.o / (axis.stride * axis.dilation))
    printed = printers.PythonPrinter().doprint(expression)
    assert eval(printed, {"i": 1, "k": 5, "o": -7, "stride": 2, "dilation": 3}) == 11
    with pytest.raises(ValueError, match="how to round"):
        printers.CPrinter().doprint(axis.o / axis.stride)
