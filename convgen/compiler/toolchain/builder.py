"""Writing sources to a folder and compiling them there, on every core."""

from __future__ import annotations

import errno
import os
import shlex
import shutil
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING

from convgen.compiler.toolchain import host
from convgen.compiler.toolchain.tools import OBJECT_FOLDER, Toolchain, ToolchainError, object_path

if TYPE_CHECKING:
    from convgen.compiler.emit.rendering import Unit

#: Told after each step: how many are done, how many there are, and which file was just made.
Progress = Callable[[int, int, str], None]

_MAX_PROCESSES = 16


@dataclass(frozen=True)
class Job:
    """One library to make in `folder` from `units`, of which the slowest come first.

    `archive` names a static library to make of the same objects.
    """

    folder: Path
    library: str
    units: Sequence[Unit]
    toolchain: Toolchain
    archive: str | None = None


@dataclass(frozen=True)
class _Step:
    label: str
    folder: Path
    command: list[str]


def write_files(folder: Path, files: Mapping[str, str]) -> None:
    """Write text files by their paths within `folder`."""
    for name, text in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")


def build(jobs: Sequence[Job], progress: Progress | None = None) -> None:
    """Compile all the jobs' units together, then link each library."""
    for job in jobs:
        (job.folder / OBJECT_FOLDER).mkdir(exist_ok=True)
    # Taking turns starts every library's slowest unit before anyone's quick ones.
    turns = zip_longest(*map(_compile_steps, jobs))
    compiles = [step for turn in turns for step in turn if step]
    links = [step for job in jobs for step in _link_steps(job)]

    done = 0
    pool = ThreadPoolExecutor(min(host.cores(), _MAX_PROCESSES))
    try:
        for steps in (compiles, links):
            for future in as_completed([pool.submit(_run, step) for step in steps]):
                label = future.result()
                done += 1
                if progress:
                    progress(done, len(compiles) + len(links), label)
    finally:
        pool.shutdown(cancel_futures=True)
    for job in jobs:
        shutil.rmtree(job.folder / OBJECT_FOLDER)


def _compile_steps(job: Job) -> list[_Step]:
    command = job.toolchain.compile_command
    return [
        _Step(unit.path, job.folder, command(unit.path, unit.flags, object_path(unit.path)))
        for unit in job.units
    ]


def _link_steps(job: Job) -> Iterator[_Step]:
    objects = [object_path(unit.path) for unit in job.units]
    yield _Step(job.library, job.folder, job.toolchain.link_command(objects, job.library))
    if job.archive:
        yield _Step(job.archive, job.folder, ["ar", "rcs", job.archive, *objects])


def _run(step: _Step) -> str:
    shown = shlex.join(step.command)
    try:
        done = subprocess.run(
            step.command,
            cwd=step.folder,
            env=os.environ | {"LC_ALL": "C"},  # so that a full disk is recognised below
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
    except OSError as error:
        raise ToolchainError(f"the compiler did not start: {error}\n$ {shown}") from None
    if done.returncode == 0:
        return step.label
    output = done.stdout.decode(errors="replace").rstrip()
    for code, text in ((errno.ENOSPC, "No space left"), (errno.EDQUOT, "quota exceeded")):
        if text in output:
            raise OSError(code, os.strerror(code))
    raise ToolchainError(
        f"building {step.label} failed with status {done.returncode}\n$ {shown}\n{output}"
    )
