"""Running cases in child processes, so that one which crashes or hangs costs that case only."""

from __future__ import annotations

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import IO, Protocol, cast

from convgen.gpu_check.journal import Record, announce, announced

#: Of a child's other output, a record keeps so many characters at each end.
_KEPT_OUTPUT = 2000


class Case(Protocol):
    """Something that can be pickled to a child, and run there."""

    @property
    def name(self) -> str:
        """What the journal calls it, and what `--only` matches."""

    def run(self) -> Record:
        """What was measured. Any exception is a failure."""


@dataclass(frozen=True)
class Crew:
    """`size` children, each started through `wrapper`.

    With an `alarm` the wrapper is a checker. Output that holds the alarm is then a fault, and so is
    an exit status other than 0.
    """

    size: int
    wrapper: Sequence[str] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    alarm: str | None = None


class Child:
    """A process that announces records. Killing it takes the compilers that it started along."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={**os.environ, "CONVGEN_QUIET": "1", **environment},
            start_new_session=True,
        )
        self.input = cast(IO[bytes], self.process.stdin)
        self.expired = False

    def read(self) -> tuple[Record | None, str]:
        """The next record, or None if the process has ended; and the output before it."""
        record, output = None, ""
        for line in cast(IO[bytes], self.process.stdout):
            if record := announced(text := line.decode(errors="replace")):
                break
            output += text
        return record, output

    @contextmanager
    def until(self, deadline: float) -> Iterator[None]:
        """A context that kills the process if it lasts beyond a time of `time.monotonic`."""
        timer = threading.Timer(deadline - time.monotonic(), self.expire)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()

    def expire(self) -> None:
        """Kill the process."""
        self.expired = True
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)

    def close(self, deadline: float) -> tuple[int, str]:
        """Let the process end by itself, as a checker must to report; its status and last lines."""
        with self.until(deadline):
            with suppress(BrokenPipeError):
                self.input.close()
            with cast(IO[bytes], self.process.stdout) as rest:
                output = rest.read().decode(errors="replace")
            return self.process.wait(), output


def shortened(output: str) -> str:
    """A child's output, as much as a record keeps of it."""
    if len(output) <= 2 * _KEPT_OUTPUT:
        return output
    return f"{output[:_KEPT_OUTPUT]}\n...\n{output[-_KEPT_OUTPUT:]}"


def run_cases(
    jobs: Sequence[tuple[Crew, Sequence[Case]]], seconds: float, report: Callable[[Record], None]
) -> None:
    """Report each case once, and what a checker finds only when its process ends.

    The crews work side by side, and no case gets over half the time.
    """
    deadline, interrupted = time.monotonic() + seconds, threading.Event()
    children: list[Child] = []

    def work(crew: Crew, queue: deque[Case]) -> None:
        child = None
        while time.monotonic() < deadline and not interrupted.is_set():
            try:
                case = queue.popleft()
            except IndexError:
                break
            if child is None:
                child = Child([*crew.wrapper, sys.executable, "-m", __name__], crew.environment)
                children.append(child)
            record = _run_case(child, case, crew, min(deadline, time.monotonic() + seconds / 2))
            if record["status"] == "hung" and (
                time.monotonic() >= deadline or interrupted.is_set()
            ):
                record["status"] = "unfinished"
            report({"case": case.name, **record})
            if record["status"] != "passed":  # a fault on a GPU spoils all later calls
                child.close(time.monotonic())
                child = None
        if child is not None and (late := _last_findings(child, crew, deadline)):
            report({"case": f"after {case.name}", **late})

    queues = [(crew, deque(cases)) for crew, cases in jobs]
    threads = [threading.Thread(target=work, args=it) for it in queues for _ in range(it[0].size)]
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    except KeyboardInterrupt:
        interrupted.set()
        for child in children:
            child.expire()
        raise
    for _, queue in queues:
        for case in queue:
            report({"case": case.name, "status": "unfinished"})


def _run_case(child: Child, case: Case, crew: Crew, deadline: float) -> Record:
    with child.until(deadline):
        with suppress(BrokenPipeError):  # reading then finds the child's last words
            child.input.write(pickle.dumps(case))
            child.input.flush()
        record, output = child.read()
        if record is None:
            ended = f"the process ended with status {child.process.wait()}"
            cause = "it was stopped" if child.expired else ended
            return {
                "status": "hung" if child.expired else "crashed",
                "cause": shortened(output + cause),
            }
    if crew.alarm and crew.alarm in output:
        return record | {"status": "failed", "cause": shortened(output)}
    return record


def _last_findings(child: Child, crew: Crew, deadline: float) -> Record | None:
    status, output = child.close(deadline)
    if crew.alarm is None or (status == 0 and crew.alarm not in output):
        return None
    if child.expired and crew.alarm not in output:
        return {"status": "unfinished", "cause": "the checker was stopped before its verdict"}
    return {"status": "failed", "cause": shortened(f"{output}it ended with status {status}")}


def _serve() -> None:
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        try:
            record = {"status": "passed", **pickle.load(sys.stdin.buffer).run()}
        except Exception:
            record = {"status": "failed", "cause": traceback.format_exc()}
        announce(record)


if __name__ == "__main__":
    _serve()
