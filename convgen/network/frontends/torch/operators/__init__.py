"""The ATen operators that are compiled, by `Call.name`. Views are in `views.py`."""

from convgen.network.frontends.torch.operators import (
    arithmetic,
    layers,
    losses,
    normalising,
    reductions,
    shaping,
    windows,
)

LOWERINGS = {
    **arithmetic.LOWERINGS,
    **layers.LOWERINGS,
    **losses.LOWERINGS,
    **normalising.LOWERINGS,
    **reductions.LOWERINGS,
    **shaping.LOWERINGS,
    **windows.LOWERINGS,
}

#: Those that are also right for a result of integers or truth values.
WHOLE_NUMBERS = {*arithmetic.WHOLE_NUMBERS, *shaping.WHOLE_NUMBERS, "sum", "any", "all"}
