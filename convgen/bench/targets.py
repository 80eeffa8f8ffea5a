"""The speeds that the project aims for, and a run's figures beside them."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Sequence

from convgen.bench.layers import FAMILIES
from convgen.bench.results import Figure, Result, Settings, mean_ratio

#: The thread count that every plan should have work for.
MANY_THREADS = 32

#: A layer that runs at this share of a limit of the machine has nothing left to gain.
_NEAR_LIMIT = 0.85

_BACKWARD = {
    "dense-3": 3.1,
    "dense": 1.8,
    "transposed": 2.0,
    "thin": 4.0,
    "depthwise": 8.0,
    "cliffs": 1.0,
    "large": 1.5,
}
_FORWARD = dict.fromkeys(FAMILIES, 1.0) | {"dense-3": 1.8}
_AVX2 = {"dense-3": 1.8, "dense": 0.95}
_CUDA = {"dense-3": 1.0, "dense": 1.0, "transposed": 1.0, "depthwise": 2.0}
_OTHER_DTYPES = {"float64": 2.0, "float16": 1.0, "bfloat16": 1.3}
_OVER_SCIPY = 3.0
_DOUBLE_BACKWARD_COST = 2.3
_TWO_THREADS = 1.8

#: A module for a known layer over the general kernels: any layer, and one of few multiplications.
_SPECIALISED, _SPECIALISED_SMALL, _FEW_MULTIPLICATIONS = 1.0, 1.3, 100_000


def summarise(results: Sequence[Result], settings: Settings) -> list[Figure]:
    """Each family's geometric mean, then the figures that concern every layer."""
    families = dict.fromkeys(result.layer.family for result in results)
    means = {f: mean_ratio(r for r in results if r.layer.family == f) for f in families}
    figures = [_family(name, mean, settings) for name, mean in means.items() if mean is not None]
    return [*figures, *_large(results, settings), *_every_layer(results, settings)]


def loses(result: Result) -> bool:
    """Whether a layer is slower than its baseline although the machine has room to spare."""
    shares = (result.peak_share or 0, result.bandwidth_share or 0)
    return result.ratio is not None and result.ratio < 1 and max(shares) < _NEAR_LIMIT


def _family(family: str, ratio: float, settings: Settings) -> Figure:
    if settings.against == "backward":
        return Figure(family, 1 / ratio, "x the time", _DOUBLE_BACKWARD_COST, at_most=True)
    if settings.against == "specialised":
        return Figure(family, ratio, target=_SPECIALISED)
    if settings.against == "one-thread":
        return Figure(family, ratio, target=_TWO_THREADS if settings.threads == 2 else None)
    if settings.against == "xla":
        return Figure(family, ratio, target=1)
    return Figure(family, ratio, target=_against_pytorch(settings).get(family))


def _large(results: Sequence[Result], settings: Settings) -> Iterator[Figure]:
    """The large kernels against SciPy, and those for which "auto" has more to promise."""
    raced = [result for result in results if "SciPy" in result.others]
    aims = settings.pass_name == "backward"
    if ratios := [result.others["SciPy"] / result.seconds for result in raced if result.seconds]:
        mean = statistics.geometric_mean(ratios)
        yield Figure("large, over SciPy", mean, target=_OVER_SCIPY if aims else None)
    for kind in ("causal", "disc"):
        if ratio := mean_ratio(result for result in raced if result.layer.name.startswith(kind)):
            yield Figure(f"large, {kind}", ratio, target=1.0 if aims else None)


def _against_pytorch(settings: Settings) -> dict[str, float]:
    if settings.pass_name == "forward" and (settings.target, settings.dtype) == ("cpu", "float32"):
        return _FORWARD
    if settings.pass_name != "backward":
        return {}
    if settings.target == "cuda":
        return _CUDA
    if settings.dtype in _OTHER_DTYPES:
        return dict.fromkeys(FAMILIES, _OTHER_DTYPES[settings.dtype])
    return {None: _BACKWARD, "avx512": _BACKWARD, "avx2": _AVX2}.get(settings.isa, {})


def _every_layer(results: Sequence[Result], settings: Settings) -> Iterator[Figure]:
    raced = [(result.ratio, result) for result in results if result.ratio is not None]
    if raced:
        ratio, worst = min(raced, key=lambda pair: pair[0])
        if settings.against == "backward":
            yield Figure("worst layer", 1 / ratio, "x the time", None, True, _label(worst))
        else:
            least = _SPECIALISED if settings.against == "specialised" else None
            yield Figure("worst layer", ratio, target=least, note=_label(worst))
    small = [pair for pair in raced if pair[1].layer.multiplications < _FEW_MULTIPLICATIONS]
    if small and settings.against == "specialised":
        ratio, worst = min(small, key=lambda pair: pair[0])
        name = f"worst layer under {_FEW_MULTIPLICATIONS:,} multiplications"
        yield Figure(name, ratio, target=_SPECIALISED_SMALL, note=_label(worst))
    if settings.target != "cpu" or settings.against == "xla":
        return
    if raced and settings.against == "pytorch":
        name = f"slower, and under {_NEAR_LIMIT:.0%} of either limit"
        yield _count(name, [result for result in results if loses(result)])
    idle = [result for result in results if result.tasks and min(result.tasks) < MANY_THREADS]
    yield _count(f"too few tasks for {MANY_THREADS} threads", idle)


def _count(name: str, results: Sequence[Result]) -> Figure:
    return Figure(name, len(results), "", 0, at_most=True, note=", ".join(map(_label, results)))


def _label(result: Result) -> str:
    return f"{result.layer.name} ({result.order})"
