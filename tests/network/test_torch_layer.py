"""What `convgen.torch.Conv` writes as ONNX compiles, and trains as the layer does."""

import pytest
import torch
from network_support import Together, build, compare, export

from convgen.torch import Conv

MODES = ("zeros", "reflect", "replicate", "circular", "symmetric")


@pytest.mark.slow
@pytest.mark.parametrize("dynamo", [False, True])
def test_every_kind_of_padding(tmp_path, dynamo):
    torch.manual_seed(0)
    network = Together(
        [
            *(Conv(2, 3, (4, 7), (2, 1), "same", padding_mode=mode) for mode in MODES),
            *(Conv(2, 3, (3, 4), 2, "same", padding_mode=m, transposed=True) for m in MODES),
            Conv(2, 4, (3, 2), padding="causal", dilation=2, groups=2),
        ]
    )
    examples = [torch.randn(2, 2, 7, 3) for _ in network]
    path = export(network, examples, tmp_path / "layers.onnx", dynamo=dynamo)
    compare(build(path)(), network, [each.numpy() for each in examples])
