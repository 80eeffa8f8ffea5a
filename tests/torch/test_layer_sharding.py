"""`convgen.torch.Conv` on DTensors and under FSDP2, in two local processes."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def test_two_processes_agree_with_one(tmp_path):
    loopback = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}

    def run(rank):
        command = [sys.executable, Path(__file__).with_name("sharded.py"), rank, tmp_path / "store"]
        return subprocess.run(command, capture_output=True, text=True, env=os.environ | loopback)

    with ThreadPoolExecutor(2) as pool:
        done = list(pool.map(run, "01"))
    assert [each.stdout for each in done] == ["agreed\n"] * 2, [each.stderr for each in done]
