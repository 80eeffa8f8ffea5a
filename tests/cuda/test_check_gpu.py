"""`convgen check-gpu`, run in the emulator with stand-ins for NVIDIA's tools."""

import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from convgen.compiler.emit.cuda.catalogue import catalogue
from convgen.compiler.plan.spec import Spec
from convgen.gpu_check import stages
from convgen.gpu_check.workers import Crew, run_cases

#: Each runs what follows its own flags. The sanitizer's racecheck has a finding.
SANITIZER = """#!/bin/sh
[ "$2" = racecheck ] && echo "========= Error: Race" && echo "=========     at fill_f32"
while [ "$2" != -m ]; do shift; done
exec "$@"
"""
PROFILER = """#!/bin/sh
cat > "$3" <<END
==PROF== Connected
"ID","thread Domain:Push/Pop_Range","Kernel Name","Metric Name","Metric Unit","Metric Value"
"0","7 ""<default domain>:1d/float32/tiny/batch-1/last/input:none"" ","k","%s","ns","1,234"
END
while [ "$2" != -m ]; do shift; done
exec "$@"
"""
TESTS = """
import os
def test_right(): assert 1 + 1 == 2
def test_crash(): os.abort()
def test_wrong(): assert 1 + 1 == 3
def test_right_again(): assert 2 + 2 == 4
"""


def check_gpu(folder, *flags):
    command = [sys.executable, "-m", "convgen", "check-gpu", *flags]
    environment = os.environ | {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def emulate(folder, *flags):
    """The finished command, and the records so far by stage and case."""
    done = check_gpu(folder, "--emulate", "--dims=1", "--dtype=float32", "--seconds=600", *flags)
    assert not done.stderr
    found = {}
    for record in map(json.loads, (folder / "check-gpu.jsonl").read_text().splitlines()):
        found.setdefault(record["stage"], {})[record["case"]] = record
    return done, found


def test_the_emulator_runs_every_stage(tmp_path):
    for name, text in {"compute-sanitizer": SANITIZER, "ncu": PROFILER}.items():
        (tmp_path / name).write_text(text.replace("%s", "gpu__time_duration.sum"))
        (tmp_path / name).chmod(0o755)
    (tmp_path / "test_some.py").write_text(TESTS)
    (tmp_path / "tiny.json").write_text('{"name": "tiny", "input": [1,2,9], "weight": [2,2,3]}')

    done, found = emulate(tmp_path, "--stage", "build,kernels")
    assert done.returncode == 0, done.stdout
    units = catalogue(Spec("all", 1, "cuda"), "float32").units.values()
    assert set(found["kernels"]) == {f"1d/float32/{k.name}" for unit in units for k in unit}
    assert all(0 < max(record["errors"].values()) < 1e-5 for record in found["kernels"].values())

    flags = ("--tests", "test_some.py", "--layers", "tiny.json", "--only", "fill|last/input")
    done, found = emulate(tmp_path, *flags)
    assert list(found) == ["machine", *stages.STAGES] and len(found["kernels"]) > 1
    (known,) = found["known"].values()
    assert known["error"] < 1e-5 and list(known["candidates"]) == ["known", "general"]
    assert done.returncode == 1 and "failed: racecheck/1d/float32/fill_f32" in done.stdout
    assert {case.partition("::test_")[2]: r["status"] for case, r in found["tests"].items()} == {
        "right": "passed",
        "right_again": "passed",
        "crash": "crashed",
        "wrong": "failed",
    }
    assert {case.partition("/")[0]: r["status"] for case, r in found["sanitizer"].items()} == {
        "memcheck": "passed",
        "racecheck": "failed",
        "synccheck": "passed",
    }
    [timed], [profiled] = found["timing"].values(), found["profile"].values()
    assert len(timed["candidates"]) > 5 and timed["seconds"] == timed["candidates"][timed["kernel"]]
    assert timed["pytorch"] > 0 and timed["pytorch_without_tf32"] > 0
    assert profiled["nanoseconds"] == 1234


def test_the_stages_fit_ten_minutes():
    assert stages.DESCRIBE_SECONDS + sum(stage.seconds for stage in stages.STAGES.values()) < 600


@dataclass(frozen=True)
class Act:
    name: str

    def run(self):
        if self.name == "crash":
            os.kill(os.getpid(), signal.SIGSEGV)
        time.sleep(1000 * (self.name == "hang"))
        return {"value": 1 / (self.name != "raise")}


def statuses(names, seconds, **checker):
    path, records = [str(Path(__file__).parent), *sys.path], []
    crew = Crew(1, environment={"PYTHONPATH": os.pathsep.join(path)}, **checker)
    run_cases([(crew, [Act(name) for name in names])], seconds, records.append)
    return [record["status"] for record in records]


def test_a_crash_or_an_error_costs_that_case_only():
    names = ["work", "crash", "work", "raise", "work"]
    assert statuses(names, 600) == ["passed", "crashed", "passed", "failed", "passed"]


def test_a_hung_case_is_stopped_and_the_deadline_holds():
    assert statuses(["hang", "hang", "work"], 2) == ["hung", "unfinished", "unfinished"]


@pytest.mark.parametrize(
    ("ending", "late"),
    [("echo clean", []), ("echo ALARM", ["failed"]), ("exit 1", ["failed"])],
)
def test_what_a_checker_says_last_counts(ending, late):
    checker = {"wrapper": ["sh", "-c", f'"$@"; {ending}', "sh"], "alarm": "ALARM"}
    assert statuses(["work"], 600, **checker) == ["passed", *late]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--emulate", "--output", "notes.txt"], "holds something else"),
        (["--only", "("], "no regular expression"),
        (["--stage", "speed"], "choose from build, kernels"),
    ],
)
def test_mistakes_are_refused_and_lose_nothing(tmp_path, flags, words):
    (tmp_path / "notes.txt").write_text("mine")
    done = check_gpu(tmp_path, *flags)
    assert done.returncode == 2 and words in done.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
