"""What the races of whole training steps share, whichever framework runs them."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from convgen.bench.layers import BenchError

#: Training amplifies rounding, so only a curve's start can be compared, and only loosely.
COMPARED_STEPS = 6
_LOSS_TOLERANCE = 0.1


class Curves:
    """The first losses of two copies of a model, with a switch on and off."""

    losses_on: tuple[float, ...]
    losses_off: tuple[float, ...]

    @property
    def loss_gap(self) -> float:
        """The largest distance between the two curves, over how far the loss moved."""
        on, off = np.array(self.losses_on), np.array(self.losses_off)
        with np.errstate(all="ignore"):
            return float(np.abs(on - off).max() / np.ptp(off))

    @property
    def follows(self) -> bool:
        """Whether the loss with the switch on follows the one with it off."""
        return self.loss_gap <= _LOSS_TOLERANCE


def select_models(models: Collection[str], names: list[str]) -> list[str]:
    """The models whose name contains one of `names`; without any, all of them."""
    for name in names:
        if not any(name in model for model in models):
            raise BenchError(f"no model matches {name!r}; there are {', '.join(models)}")
    return [model for model in models if not names or any(name in model for name in names)]
