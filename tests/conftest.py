"""What all tests share: one kernel cache, and random cases that are the same on every run."""

import os
import shutil
import tempfile

from hypothesis import HealthCheck, settings

# Tests run side by side on few cores, where spinning threads would starve each other.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure(config):
    """Use an empty cache, or the one that CONVGEN_TEST_CACHE_DIR names so as to keep it.

    Workers and subprocesses inherit it through the environment.
    """
    if not os.environ.get("CONVGEN_TEST_CACHE_DIR"):
        folder = tempfile.mkdtemp(prefix="convgen-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
        os.environ["CONVGEN_TEST_CACHE_DIR"] = folder
    os.environ["CONVGEN_CACHE_DIR"] = os.environ["CONVGEN_TEST_CACHE_DIR"]
