"""Layers whose padding passes through an axis many times."""

from .cases import Case

MODES = ("reflect", "symmetric", "circular", "replicate")


def wide_cases(mode):
    """Two-dimensional, plain and transposed, in both memory orders."""
    for last in ((False,) * 3, (True,) * 3):
        options = {"padding_mode": mode, "last": last}
        yield Case((2, 3, 1, 5), (4, 3, 7, 3), padding="same", **options)
        yield Case((2, 4, 2, 3), (4, 1, 5, 4), (2, 1), ((9, 4), (0, 17)), (1, 3), 4, **options)
        yield Case((1, 2, 8, 9), (2, 3, 3, 4), 2, ((9, 6), (4, 15)), transposed=True, **options)
