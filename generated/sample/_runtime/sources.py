"""Where a `Conv` gets its kernels from, and on which device it runs them."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from numpy import ndarray

from . import host, tensors
from .device import Device, on_gpu
from .kernel import Kernel, Request
from .layer import LayerOptions
from .library import Library
from .names import REAL_DTYPES, variant_name

#: By the type of an array, the function that gives its library's keys. A device may add its own.
KEYS: dict[type, Callable[[Sequence[Any]], tuple[Any, ...] | None]] = {ndarray: host.key}


def key(values: Sequence[Any]) -> tuple[Any, ...] | None:
    """All that the device and the plan of a call depend on, if a quick look at its arrays tells.

    That takes ordinary arrays of one library. Different libraries never give the same key.
    """
    if own := KEYS.get(type(values[0])):
        return own(values)
    return tensors.key(values) if tensors.is_tensor(values[0]) else None


class Source(ABC):
    """A supply of libraries."""

    @abstractmethod
    def libraries(
        self,
        target: str,
        dims: int,
        dtype: str,
        transposed: bool,
        grads: Sequence[str],
        tf32: bool = False,
    ) -> Mapping[str, Library]:
        """The library that holds each of `grads`. `dtype` may be complex. `tf32` allows TF32."""

    def check(self, layer: LayerOptions) -> None:  # noqa: B027
        """Refuse a new layer that no library here could run."""

    def kernel(
        self, library: Library, request: Request, device: Device, threads: int | None
    ) -> Kernel:
        """The kernel that runs a request."""
        return Kernel(library, request, threads)

    def device(self, values: Mapping[str, Any], workspace: Any) -> Device:
        """The device for a call on `values`, the caller's arrays by name."""
        if workspace is not None:
            raise ValueError("workspace is for arrays on a GPU: on the CPU, leave it as None")
        return tensors.TENSOR_HOST if any(map(tensors.is_tensor, values.values())) else host.HOST


class Bundled(Source):
    """The one library of the generated module in `folder`."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.library = Library(folder)

    def check(self, layer: LayerOptions) -> None:
        """Refuse "tune", which needs convgen, and full precision where there is only TF32."""
        if layer.tf32 is False and self.library.manifest.get("tf32"):
            raise ValueError(
                f"{self.library.name} was built with --tf32, but this layer has tf32=False: "
                "build it without"
            )
        if layer.algorithm == "tune":
            raise ValueError(
                f"algorithm='tune' needs convgen.Conv: {self.library.name} takes "
                "'auto', 'direct', 'winograd' or 'fft'"
            )

    def libraries(
        self,
        target: str,
        dims: int,
        dtype: str,
        transposed: bool,
        grads: Sequence[str],
        tf32: bool = False,
    ) -> Mapping[str, Library]:
        """The module's library, if it was built for all this."""
        library, manifest = self.library, self.library.manifest
        if dims != manifest["dims"]:
            raise ValueError(
                f"{library.name} was built for {manifest['dims']}-D layers, but the arrays' ranks "
                f"make this one {dims}-D: build a module with --dims {dims}"
            )
        if dtype not in {*manifest["dtypes"], *map(REAL_DTYPES.get, manifest["dtypes"])}:
            raise TypeError(
                f"{library.name} was built for dtype {', '.join(manifest['dtypes'])}, but the "
                f"arrays are {dtype}: convert them, or build it with --dtype {dtype} "
                + " ".join(manifest["dtypes"])
            )
        built = [variant_name(**variant) for variant in manifest["variants"]]
        needed = [variant_name(grad, transposed) for grad in grads]
        if missing := [name for name in needed if name not in built]:
            raise ValueError(
                f"{library.name} was built for {', '.join(built)}, but this call needs "
                f"{', '.join(missing)}: build it {_flags(manifest['variants'], grads, transposed)}"
            )
        return dict.fromkeys(grads, library)

    def device(self, values: Mapping[str, Any], workspace: Any) -> Device:
        """The host's."""
        for name, value in values.items():
            if on_gpu(value):
                raise TypeError(
                    f"{name} is on a GPU, but {self.library.name} was built for the CPU: "
                    "move it to the host, or build a module with --target cuda"
                )
        return super().device(values, workspace)


def _flags(built: Sequence[Mapping[str, Any]], grads: Sequence[str], transposed: bool) -> str:
    """How to build these passes too. A build replaces the module, so it must keep the old ones."""
    every = dict.fromkeys([*(variant["grad"] for variant in built), *grads])
    flags = f"with --grad {' '.join(every)}"
    if all(variant["transposed"] != transposed for variant in built):
        flags += f" and without --{'no-' * transposed}transposed"
    return flags
