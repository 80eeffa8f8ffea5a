"""Makes pytest announce each test's result, and replace a worker that a test has spoilt."""

from __future__ import annotations

import faulthandler
import os
import sys
from collections.abc import Generator
from typing import Any

import pytest

from convgen.gpu_check.journal import announce


def pytest_addoption(parser: pytest.Parser) -> None:
    """The time after which a test counts as hung."""
    parser.addoption("--seconds-a-test", type=float, required=True)


def pytest_configure(config: pytest.Config) -> None:
    """Only the process that gathers the workers' reports speaks."""
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(_Announcer())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, Any]:
    """End the worker if its test hangs."""
    seconds = item.config.getoption("seconds_a_test")
    faulthandler.dump_traceback_later(seconds, exit=True, file=2)
    try:
        return (yield)
    finally:
        faulthandler.cancel_dump_traceback_later()


def pytest_runtest_teardown() -> None:
    """After a kernel's fault, every call of the process on that GPU fails."""
    torch = sys.modules.get("torch")
    try:
        if torch is not None and torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except RuntimeError:
        os._exit(1)


class _Announcer:
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" or not report.passed:
            self._announce(report, seconds=report.duration)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._announce(report)

    def _announce(self, report: pytest.TestReport | pytest.CollectReport, **more: Any) -> None:
        # pytest-xdist reports a worker's death as a test in no known phase.
        status = "crashed" if report.when == "???" else report.outcome
        cause = {} if report.passed else {"cause": report.longreprtext}
        announce({"case": report.nodeid, "status": status, **more, **cause})
