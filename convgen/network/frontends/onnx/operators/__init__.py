"""ONNX's operators in terms of the builder. None of them says anything about a gradient."""

from convgen.network.frontends.onnx.operators import (
    arithmetic,
    layers,
    normalising,
    shaping,
    windows,
)
from convgen.network.frontends.onnx.operators.call import Lowering

LOWERINGS: dict[str, Lowering] = {
    **arithmetic.LOWERINGS,
    **layers.LOWERINGS,
    **normalising.LOWERINGS,
    **shaping.LOWERINGS,
    **windows.LOWERINGS,
}
