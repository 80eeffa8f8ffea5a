"""A `Conv` whose kernels run in `runner.c`: against guard pages, sanitized, or under an emulator.

Checks and plans stay in this process. Only the calls of the C passes cross over.
"""

import os
import shlex
import struct
import subprocess
from dataclasses import replace
from pathlib import Path
from unittest import mock

import convgen
from convgen.compiler import stages
from convgen.compiler.on_demand import OnDemand, may_take_fft, spec_for, with_fft
from convgen.compiler.plan.spec import Variant
from convgen.compiler.toolchain import cc

from .checks import check_case

SINGLE_PASSES = ("forward", "input", "weight", "bias", "per_sample", "accumulate")


class Crashed(AssertionError):
    """The runner died. Its stderr is the message."""


class Remote(OnDemand):
    """Builds the runner and the libraries with `compiler`, and starts it through `launcher`."""

    def __init__(self, folder, compiler=None, launcher=(), isas=()):
        super().__init__()
        self.compiler, self.isas = compiler or shlex.join(cc.find()), isas
        self.candidate, self.guard_end, self.missing_bytes = 0, True, 0
        self.most_candidates, self.targets, self.kernels = 0, set(), set()
        self._paths = {}
        self._log = folder / "runner.log"
        program, source = folder / "runner", Path(__file__).with_name("runner.c")
        subprocess.run([*shlex.split(self.compiler), source, "-o", program, "-ldl"], check=True)
        with self._log.open("w") as log:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            self._process = subprocess.Popen([*launcher, program], cwd=folder, **pipes)
        self.Conv = type("Conv", (convgen.Conv,), {"_source": self})

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.communicate()

    def check_every_kernel(self, case, **options):
        """Check a case with the planner's choice, then with each kernel that can run it."""
        self.candidate = self.most_candidates = 0
        while self.candidate <= self.most_candidates:
            check_case(self.Conv, case, SINGLE_PASSES, **options)
            self.candidate += 1
        self.candidate = 0

    def kernel(self, library, request, device, threads):
        kernel = super().kernel(library, request, device, threads)
        kernel.problem.saved_plan = library.ffi.NULL  # it lies in this process
        path = self._path(library.manifest["dims"], request)
        kernel.function = lambda _, *arguments: self._call(kernel, path, arguments[:-3], threads)
        return kernel

    def _path(self, dims, request):
        variant = Variant(request.grad, request.problem.transposed)
        spec = replace(spec_for("cpu", dims, request.dtype, variant), isas=self.isas)
        spec = with_fft(spec) if may_take_fft(request) else spec
        if spec not in self._paths:
            with mock.patch.dict(os.environ, CC=self.compiler):
                self._paths[spec] = stages.cached([spec])[0] / spec.library
        return self._paths[spec]

    def _call(self, kernel, path, pointers, threads):
        kernel.problem.candidate = self.candidate
        status = self._exchange(kernel, path, pointers, threads)
        kernel.problem.candidate = 0
        if status == kernel.library.constant("bad_candidate"):  # this pass has fewer
            return self._exchange(kernel, path, pointers, threads)
        return status

    def _exchange(self, kernel, path, pointers, threads):
        ffi = kernel.library.ffi
        arrays = [None if pointer == ffi.NULL else ffi.buffer(pointer)[:] for pointer in pointers]
        arrays[0] = arrays[0][self.missing_bytes :]
        names = (os.fsencode(text) + b"\0" for text in (path, f"{kernel.entry}_plan", kernel.entry))
        request = struct.pack("3q", threads or 0, self.guard_end, len(arrays))
        for block in (*names, ffi.buffer(kernel.problem)[:], *arrays):
            request += struct.pack("q", -1 if block is None else len(block)) + (block or b"")
        self._process.stdin.write(request)
        self._process.stdin.flush()

        reply = self._process.stdout.readline().decode().split(maxsplit=3)
        if not reply:
            raise Crashed(
                f"status {self._process.wait()} in candidate {self.candidate} of {kernel.request}\n"
                + self._log.read_text()
            )
        ffi.buffer(pointers[-1])[:] = self._process.stdout.read(len(arrays[-1]))
        status = int(reply[0])
        if status == 0:
            self.most_candidates = max(self.most_candidates, int(reply[1]))
            self.targets.add(reply[2])
            self.kernels.add(reply[3].strip())
        return status
