"""The examples that use PyTorch, run as a person would run them."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"

#: Each rank checks DDP's averaged gradients against stock PyTorch's on the whole batch.
RANK = """
import sys, torch, torch.distributed as dist, convgen.torch
rank = int(sys.argv[1])
dist.init_process_group("gloo", init_method=sys.argv[2], rank=rank, world_size=2)
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.Conv2d(8, 8, 3, groups=8))
x = torch.randn(4, 3, 12, 12)
expected = torch.autograd.grad(model(x).square().mean(), list(model.parameters()))
convgen.torch.enable()
parallel = torch.nn.parallel.DistributedDataParallel(model)
parallel(x.chunk(2)[rank]).square().mean().backward()
torch.testing.assert_close([each.grad for each in model.parameters()], expected)
print(len(convgen.torch.report()), len(convgen.torch.report().fallbacks))
dist.barrier()
dist.destroy_process_group()
"""


def on_loopback():
    (name,) = (name for _, name in socket.if_nameindex() if name in ("lo", "lo0"))
    return os.environ | {"GLOO_SOCKET_IFNAME": name, "OMP_NUM_THREADS": "1"}


def run(*arguments):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=on_loopback(), capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert "grad_weight" in done.stdout
    assert "fell back" not in done.stdout
    return done.stdout


@pytest.mark.slow
def test_two_ranks_start_together_on_an_empty_cache(tmp_path):
    environment = on_loopback() | {"CONVGEN_CACHE_DIR": str(tmp_path / "cache")}
    ranks = [
        subprocess.Popen(
            [sys.executable, "-c", RANK, str(rank), (tmp_path / "store").as_uri()],
            env=environment | {"CONVGEN_QUIET": "0"},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in range(2)
    ]
    try:
        outputs, errors = zip(*(rank.communicate(timeout=600) for rank in ranks), strict=True)
    finally:
        for rank in ranks:
            rank.kill()
    assert [rank.returncode for rank in ranks] == [0, 0], errors
    assert [output.split() for output in outputs] == [["7", "0"]] * 2
    assert "compiling" in "".join(errors)


@pytest.mark.slow
def test_training_under_torchrun():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    output = run(*torchrun, EXAMPLES / "train_distributed.py", "--epochs=3")
    assert float(re.findall(r"accuracy (.*)%", output)[-1]) > 90


def test_gradient_penalty_with_clipping():
    output = run(EXAMPLES / "gradient_penalty.py", "--steps=60")
    gaps = [float(gap) for gap in re.findall(r"score (\S+)", output)]
    assert abs(gaps[0]) < 0.1 < 1 < gaps[-1]


def test_private_training():
    command = [sys.executable, EXAMPLES / "private_training.py", "--batch=2", "--steps=1"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert len(re.findall(r"ms a step +\d", done.stdout)) == 3, done.stderr


@pytest.mark.slow
def test_fine_tuning_through_the_backend():
    pytest.importorskip("timm")
    command = [sys.executable, EXAMPLES / "fine_tune_resnet.py"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=1200)
    accuracies = [float(it) for it in re.findall(r"accuracy (.*)%", done.stdout)]
    assert len(accuracies) == 2 and min(accuracies) > 95, done.stdout + done.stderr
