import pytest
import torch

import convgen.torch


@pytest.fixture(autouse=True)
def _fresh_switch():
    torch.manual_seed(0)
    convgen.torch.report(clear=True)
    yield
    convgen.torch.disable()


@pytest.fixture
def ran():
    """Asserts that our kernels ran these passes since it last looked, and that none fell back."""

    def check(*operations):
        report = convgen.torch.report(clear=True)
        assert not report.fallbacks, report
        assert set(operations) <= {entry.operation for entry in report if entry.kernel}, report
        return report

    return check


@pytest.fixture
def agree():
    """Asserts that two trees of tensors differ by little, against each one's largest magnitude."""
    bounds = {torch.float32: 2e-5, torch.float64: 1e-12, torch.bfloat16: 2e-2, torch.float16: 3e-3}

    def check(ours, theirs):
        ours, theirs = (torch.utils._pytree.tree_leaves(tree) for tree in (ours, theirs))
        assert ours
        for mine, expected in zip(ours, theirs, strict=True):
            largest = float(expected.detach().abs().max()) if expected.numel() else 0
            bound = bounds[expected.dtype.to_real()] * largest
            torch.testing.assert_close(mine, expected, rtol=0, atol=bound)

    return check
