"""The built-in losses. Each returns its mean, and the gradient that `backward` takes."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from convgen.runtime.library import Library

from .ports import Array, as_array


class Losses:
    """The part of `Network` that needs no weights."""

    _library: Library

    def cross_entropy(self, scores: ArrayLike, labels: ArrayLike) -> tuple[float, Array]:
        """The mean loss and its gradient, for scores `(N, classes, ...)` and labels `(N, ...)`.

        A label of -100 is ignored. If the network ends in a softmax, give its output as it is.
        """
        values, given = as_array("scores", scores), np.asarray(labels)
        if values.ndim < 2 or not values.size or given.shape != values.shape[:1] + values.shape[2:]:
            raise ValueError(
                f"scores has shape {values.shape} and labels {given.shape}; "
                "they must be (N, classes, ...) and (N, ...), and not empty"
            )
        if given.dtype.kind not in "iu":
            raise ValueError(f"labels is {given.dtype}; give each sample's class as an integer")
        classes = as_array("labels", given, np.dtype(np.int64))
        sizes = *values.shape[:2], math.prod(values.shape[2:])
        pointer = self._library.ffi.from_buffer("int64_t[]", classes)
        return self._loss("cross_entropy", values, pointer, *sizes)

    def mean_squared_error(self, values: ArrayLike, targets: ArrayLike) -> tuple[float, Array]:
        """PyTorch's `mse_loss` and its gradient, for two arrays of one shape."""
        return self._elementwise("mean_squared_error", values, targets)

    def mean_absolute_error(self, values: ArrayLike, targets: ArrayLike) -> tuple[float, Array]:
        """PyTorch's `l1_loss` and its gradient, for two arrays of one shape."""
        return self._elementwise("mean_absolute_error", values, targets)

    def binary_cross_entropy(self, values: ArrayLike, targets: ArrayLike) -> tuple[float, Array]:
        """The mean loss and its gradient, for probabilities and targets of one shape."""
        return self._elementwise("binary_cross_entropy", values, targets)

    def binary_cross_entropy_with_logits(
        self, values: ArrayLike, targets: ArrayLike
    ) -> tuple[float, Array]:
        """The same for a network that does not end in a sigmoid."""
        return self._elementwise("binary_cross_entropy_with_logits", values, targets)

    def _elementwise(self, name: str, values: ArrayLike, targets: ArrayLike) -> tuple[float, Array]:
        values, targets = as_array("values", values), as_array("targets", targets)
        if values.shape != targets.shape or not values.size:
            raise ValueError(
                f"values has shape {values.shape} and targets {targets.shape}; "
                "they must be the same, and not empty"
            )
        pointer = self._library.ffi.from_buffer("float[]", targets)
        return self._loss(name, values, pointer, values.size)

    def _loss(self, name: str, values: Array, *arguments: object) -> tuple[float, Array]:
        ffi = self._library.ffi
        gradient, loss = np.empty(values.shape, np.float32), ffi.new("double *")
        given, result = ffi.from_buffer("float[]", values), ffi.from_buffer("float[]", gradient)
        if status := self._library.function(name)(given, *arguments, result, loss):
            raise ValueError(self._library.status_text(status))
        return loss[0], gradient
