"""One of the two processes of `test_layer_sharding.py`."""

import copy
import sys
from datetime import timedelta

import pytest
import torch
from torch import distributed, nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import (
    DeviceMesh,
    Replicate,
    Shard,
    distribute_module,
    distribute_tensor,
)

from convgen.torch import Conv


def network():
    torch.manual_seed(0)
    layers = (Conv(2, 5, (3, 2), 2, "same"), nn.Tanh(), Conv(5, 3, (3, 3), 2, transposed=True))
    return nn.Sequential(*layers).double()


def gradients(model, x):
    return torch.autograd.grad(model(x).sin().sum(), [x, *model.parameters()])


def check_dtensors(mesh, samples, of_input, of_parameters, run=lambda model: model):
    def place(_, module, mesh):
        for name, value in module.named_parameters(recurse=False):
            setattr(module, name, nn.Parameter(distribute_tensor(value, mesh, [of_parameters])))

    model = network()
    x = torch.randn(samples, 2, 7, 6, dtype=torch.float64, requires_grad=True)
    spread = run(distribute_module(copy.deepcopy(model), mesh, place))
    parts = distribute_tensor(x.detach(), mesh, [of_input]).requires_grad_()
    assert spread(parts).placements == (Shard(0) if of_input == Shard(0) else Replicate(),)
    found = [each.full_tensor() for each in gradients(spread, parts)]
    torch.testing.assert_close(found, list(gradients(model, x)))
    with pytest.raises(TypeError, match="input is a plain tensor"):
        distribute_module(network(), mesh)(x)


def check_fsdp(mesh, rank):
    model, sharded = network(), network()
    x = torch.randn(4, 2, 7, 6, dtype=torch.float64)
    for module in (sharded[0], sharded[2], sharded):
        fully_shard(module, mesh=mesh)
    for each, samples in ((model, x), (sharded, x.chunk(2)[rank])):
        optimizer = torch.optim.SGD(each.parameters(), 0.1)
        for _ in range(2):
            optimizer.zero_grad()
            each(samples).sin().mean().backward()
            optimizer.step()
    found = [each.full_tensor() for each in sharded.parameters()]
    torch.testing.assert_close(found, list(model.parameters()))


if __name__ == "__main__":
    rank, store = int(sys.argv[1]), distributed.FileStore(sys.argv[2], 2)
    distributed.init_process_group(
        "gloo", store=store, rank=rank, world_size=2, timeout=timedelta(minutes=5)
    )
    mesh = DeviceMesh("cpu", [0, 1])
    for samples in (4, 3, 1):
        check_dtensors(mesh, samples, Shard(0), Replicate())
    check_dtensors(mesh, 4, Shard(0), Shard(0))
    check_dtensors(mesh, 4, Replicate(), Shard(0))
    check_dtensors(mesh, 4, Shard(3), Replicate())
    compiled = lambda model: torch.compile(model, backend="aot_eager", fullgraph=True)  # noqa: E731
    check_dtensors(mesh, 4, Shard(0), Replicate(), compiled)
    check_fsdp(mesh, rank)
    distributed.destroy_process_group()
    print("agreed")
