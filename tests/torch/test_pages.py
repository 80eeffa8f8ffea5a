"""Large results ask for huge pages."""

import re
from pathlib import Path

import pytest
import torch

import convgen.torch
from convgen.runtime import pages

pytestmark = pytest.mark.skipif(
    not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="no transparent huge pages"
)


def is_advised(tensor):
    middle = tensor.data_ptr() + tensor.nbytes // 2
    mappings = Path("/proc/self/smaps").read_text()
    pattern = r"^([0-9a-f]+)-([0-9a-f]+) .*?^VmFlags:(.*?)$"
    for start, end, flags in re.findall(pattern, mappings, re.MULTILINE | re.DOTALL):
        if int(start, 16) <= middle < int(end, 16):
            return "hg" in flags.split()
    raise AssertionError("the tensor is in no mapping")


@pytest.mark.parametrize("conv", [torch.conv1d, convgen.Conv().forward], ids=["switch", "Conv"])
def test_a_large_result_is_advised_unless_numpys_switch_is_off(conv, monkeypatch):
    asked = []
    x, w = torch.ones(1, 1, 2**20), torch.ones(10, 1, 1)
    with convgen.torch.enabled():
        monkeypatch.delenv("NUMPY_MADVISE_HUGEPAGE", raising=False)
        assert is_advised(conv(x, w))
        # The heap may keep an earlier array's advice, so its absence shows only in the calls.
        monkeypatch.setattr(pages, "_madvise", lambda: lambda *call: asked.append(call))
        conv(x[..., :1000], w)
        monkeypatch.setenv("NUMPY_MADVISE_HUGEPAGE", "0")
        conv(x, w)
    assert not asked
