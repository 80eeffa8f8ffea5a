import jax
import numpy as np
import pytest
from support.checks import BOUNDS, error
from support.reference import wide

import convgen.jax

jax.config.update("jax_num_cpu_devices", 2)


@pytest.fixture(autouse=True)
def _fresh_switch():
    convgen.jax.report(clear=True)
    yield
    convgen.jax.disable()


@pytest.fixture
def agree():
    """Asserts that two trees of arrays differ by little, against each one's largest magnitude."""

    def check(ours, theirs, floor=0.0, what=""):
        ours, theirs = (list(map(np.asarray, jax.tree.leaves(tree))) for tree in (ours, theirs))
        assert ours
        for mine, expected in zip(ours, theirs, strict=True):
            assert (mine.shape, mine.dtype) == (expected.shape, expected.dtype), what
            assert error(mine, wide(expected), floor) <= 2 * BOUNDS[mine.dtype.name], what

    return check


@pytest.fixture
def same(agree):
    """Asserts that a call gives what stock JAX does, and all on our kernels. Returns the report."""

    def check(function, *arguments):
        theirs = jax.block_until_ready(function(*arguments))
        assert not convgen.jax.report()
        with convgen.jax.enabled():
            ours = jax.block_until_ready(function(*arguments))
        report = convgen.jax.report(clear=True)
        assert report and all(entry.kernel for entry in report), report
        agree(ours, theirs)
        return report

    return check
