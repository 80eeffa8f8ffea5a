"""ONNX's operators in terms of the builder. None of them says anything about a gradient."""

from __future__ import annotations

import re

from convgen.network.frontends.onnx.operators import (
    arithmetic,
    draws,
    labels,
    layers,
    normalising,
    shaping,
    whole,
    windows,
)
from convgen.network.frontends.onnx.operators.call import Lowering
from convgen.network.ir.limits import Unsupported

LOWERINGS: dict[str, Lowering] = {
    **arithmetic.LOWERINGS,
    **draws.LOWERINGS,
    **labels.LOWERINGS,
    **layers.LOWERINGS,
    **normalising.LOWERINGS,
    **shaping.LOWERINGS,
    **whole.LOWERINGS,
    **windows.LOWERINGS,
}

#: What to do about an operator that is missing, by a pattern of its name.
_REMEDIES = {
    r".*(Quantize|QLinear|Integer|NBits).*": "start from the model in float32, before quantisation",
    r"(com\.microsoft|ai\.onnx\.contrib)\..*": "start from a file that was not optimised",
    r"LSTM|GRU|RNN": 'a recurrent model trains in PyTorch, with the backend "convgen"',
    r"Loop|Scan|Sequence.*|.*Sequence": "export by tracing, which writes loops and lists out",
    r"Attention|RotaryEmbedding": "export with opset_version=22 or lower, which writes it out",
    r"NonMaxSuppression|TopK|Unique|ai\.onnx\.ml\..*": (
        "if it only decodes the results, cut it off with onnx.utils.extract_model"
    ),
    r"NonZero|Compress": "select with Where, so that no shape depends on the data",
    r"ScatterND|ScatterElements": "in place of an assignment to a part, use Where or Concat",
}


def missing(operator: str, *, is_folded: bool) -> Unsupported:
    """The error for an operator without a lowering, which perhaps `is_folded` on constants."""
    remedies = (text for pattern, text in _REMEDIES.items() if re.fullmatch(pattern, operator))
    cause = (
        "it is computed for constant inputs only" if is_folded else "convgen has no such operator"
    )
    return Unsupported("; ".join([cause, *remedies]))
