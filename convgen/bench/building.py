"""Building modules as a user would, in a new process, and importing them."""

from __future__ import annotations

import importlib.util
import os
import subprocess
import sys
import time
import uuid
from pathlib import Path
from typing import Any


def run_python(*arguments: str, **environment: str) -> tuple[str, float]:
    """What a new Python process prints, and its seconds from launch to exit."""
    command, start = [sys.executable, *arguments], time.perf_counter()
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    if done.returncode:
        raise ValueError(f"a new process failed:\n{done.stderr}")
    return done.stdout, time.perf_counter() - start


def build(folder: Path, *flags: str) -> float:
    """The seconds that `convgen build` takes to make the module `folder`."""
    place = ("--name", folder.name, "--out", str(folder.parent))
    return run_python("-m", "convgen", "build", *place, *flags)[1]


def imported(folder: Path) -> Any:
    """The module in `folder`, under a name that no other has."""
    name = f"{folder.name}_{uuid.uuid4().hex}"
    found = importlib.util.spec_from_file_location(name, folder / "__init__.py")
    assert found is not None and found.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(found)
    found.loader.exec_module(module)
    return module
