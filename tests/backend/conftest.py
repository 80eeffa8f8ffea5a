import pytest
import torch

import convgen.torch


@pytest.fixture(autouse=True)
def _fresh_dynamo():
    torch.manual_seed(0)
    torch.compiler.reset()
    convgen.torch.report(clear=True)
