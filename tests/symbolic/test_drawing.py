"""The picture of an axis says what enumeration says."""

from collections import Counter
from itertools import product

from convgen.inspection.drawing import draw_windows
from convgen.runtime.relations import output_size


def test_a_small_axis():
    assert draw_windows(5, 2, 3, 2, 1, 1, 0).splitlines() == [
        "input     -1 0 1 2 3 4",
        "           p x S x x L",
        "output 0   0 1 2",
        "output 1       0 1 2",
        "numbers are taps; p padding, x read once, S shared, L left over",
    ]


def test_a_transposed_layer_is_drawn_on_its_output():
    lines = draw_windows(2, 5, 3, 2, 1, 1, 0, transposed=True).splitlines()
    assert lines[0].split() == ["output", "-1", "0", "1", "2", "3", "4"]
    assert "cropped" in lines[-1]


def test_marks_agree_with_enumeration():
    for size, taps, s, d, pad in product((7, 12), (1, 2, 4), range(1, 5), range(1, 5), (0, 2)):
        windows = output_size(size, taps, s, d, pad, 1)
        if windows < 1:
            continue
        reads = Counter(o * s + k * d - pad for o in range(windows) for k in range(taps))
        marks = ["L" if i > max(reads) else "-xS"[min(reads[i], 2)] for i in range(size)]
        drawn = draw_windows(size, windows, taps, s, d, pad, 1).splitlines()[1].split()
        assert drawn == ["p"] * pad + marks + ["p"]


def test_a_huge_axis_stays_a_small_picture():
    size, taps = 2**31 - 1, 2**20
    picture = draw_windows(size, output_size(size, taps, 3, 7, 0, 0), taps, 3, 7, 0, 0)
    assert len(picture.splitlines()) < 16
    assert ".." in picture
