"""For `pip install`: compile the library if it is missing, and pack a wheel for this platform."""

import json
import os
import re
import subprocess
import sysconfig
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

LEFT_OUT = ("hatch_build.py", "pyproject.toml", "libsample.a")


class NativeLibrary(BuildHookInterface):
    def initialize(self, version, build_data):
        root = Path(self.root)
        if not (root / "libsample.so").exists():
            subprocess.run(["make", f"-j{os.cpu_count() or 1}"], cwd=root, check=True)

        for name in json.loads((root / "manifest.json").read_bytes())["files"]:
            if name not in LEFT_OUT and (root / name).exists():
                build_data["force_include"][name] = f"sample/{name}"

        # cffi loads the library, so it suits every Python on this platform.
        build_data["tag"] = "py3-none-" + re.sub(r"\W", "_", sysconfig.get_platform())
        build_data["pure_python"] = False
