"""GPU architectures: how they are spelled, and which of them this machine has."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Iterable

from convgen.compiler.toolchain.tools import ToolchainError

OLDEST = 75

#: `CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR` and `_MINOR`.
_CAPABILITY = (75, 76)


def number(arch: str) -> int:
    """An architecture's compute capability, times ten.

    >>> number("sm_90a")
    90
    """
    return int(arch.removeprefix("sm_").rstrip("af"))


def ordered(archs: Iterable[str]) -> tuple[str, ...]:
    """Each architecture once, the oldest first."""
    return tuple(sorted(set(archs), key=lambda arch: (number(arch), arch)))


def named(word: str) -> str | None:
    """The architecture that a word such as `8.6` or `sm90a` stands for, if the kernels run on it.

    The suffix `a` is for that GPU alone, and `f` for its family.
    """
    match = re.fullmatch(r"(?:sm_?)?([1-9][0-9]?)\.?([0-9][af]?)", word)
    arch = f"sm_{match[1]}{match[2]}" if match else None
    return arch if arch and number(arch) >= OLDEST else None


def present() -> tuple[str, ...]:
    """The architectures of the GPUs that this process sees. Asking creates no context."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise ToolchainError(f"found no NVIDIA driver: {error}") from None

    def ask(function: str, *arguments: int) -> int:
        answer = ctypes.c_int()
        if status := driver.cuInit(0) or getattr(driver, function)(
            ctypes.byref(answer), *arguments
        ):
            raise ToolchainError(f"the NVIDIA driver finds no usable GPU (its error {status})")
        return answer.value

    devices = [ask("cuDeviceGet", ordinal) for ordinal in range(ask("cuDeviceGetCount"))]
    versions = ([ask("cuDeviceGetAttribute", part, gpu) for part in _CAPABILITY] for gpu in devices)
    # A GPU that is too old gets a library all the same, whose first launch says so.
    return ordered(f"sm_{max(10 * major + minor, OLDEST)}" for major, minor in versions)
