"""The examples in `convgen.torch`'s docstrings, and its import without PyTorch."""

import doctest
import subprocess
import sys

import pytest

import convgen.torch


@pytest.mark.parametrize("name", ["enable", "enabled", "report", "conv", "Conv"])
def test_docstring_examples(name):
    runner = doctest.DocTestRunner()
    for test in doctest.DocTestFinder().find(getattr(convgen.torch, name)):
        runner.run(test)
    assert runner.tries and not runner.failures


def test_a_missing_pytorch_is_named():
    script = "import sys; sys.modules['torch'] = None; import convgen.torch"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "convgen.torch needs PyTorch" in done.stderr
