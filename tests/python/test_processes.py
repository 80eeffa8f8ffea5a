"""Threads, forks, pickles, and processes that run for a long time."""

import gc
import multiprocessing
import os
import pickle
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from support import Case

from convgen import Conv, grad
from convgen.runtime import plans

#: Each is large enough to be split among threads.
LAYERS = {
    "dense": Case((3, 40, 30, 31), (48, 40, 3, 3), padding=1),
    "strided": Case((2, 24, 41, 40), (32, 24, 5, 5), stride=2, padding="same"),
    "depthwise": Case((3, 40, 50, 50), (40, 1, 7, 7), padding=3, groups=40),
    "transposed": Case((1, 32, 30, 30), (32, 20, 4, 4), stride=2, padding=1, transposed=True),
    "thin": Case((2, 3, 90, 90), (8, 3, 3, 3), padding=1, padding_mode="reflect"),
}


def all_passes(conv, case):
    x, w, b, g = case.arrays()
    per_sample = conv.grad_weight(x, w.shape, g, per_sample=True)
    return conv.forward(x, w, b), *conv.backward(x, w, g), per_sample


def same(first, second):
    return all(np.array_equal(*pair) for pair in zip(first, second, strict=True))


def run_python(*parts):
    source = "\n".join(map(textwrap.dedent, parts))
    done = subprocess.run(
        [sys.executable, "-c", source], capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("layer", LAYERS)
def test_the_same_bits_on_any_number_of_threads(layer, last):
    case = replace(LAYERS[layer], last=(last,) * 3)
    first, *others = (all_passes(Conv(**case.options, threads=n), case) for n in (1, 2, 3, 7))
    assert all(same(first, other) for other in others)


def test_python_threads_share_a_conv(monkeypatch):
    monkeypatch.setattr(plans, "slot", plans.slots(5))
    conv = Conv(padding=1, threads=1)
    cases = [Case((2, 16, 10 + size, 20), (16, 16, 3, 3), padding=1) for size in range(8)]
    expected = [all_passes(conv, case) for case in cases]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda case: all_passes(conv, case), cases * 10))
    assert all(map(same, results, expected * 10))


def test_python_runs_while_a_kernel_does():
    x, w, _, g = Case((4, 64, 64, 64), (64, 64, 7, 7)).arrays()
    conv, out = Conv(threads=1), np.full_like(g, np.nan)
    worker = threading.Thread(target=conv.forward, args=(x, w), kwargs={"out": out})
    worker.start()
    # Only a thread that runs during the C call can see a result that is partly written.
    corners, partly_written = out.reshape(-1)[:: out.size - 1], False
    while worker.is_alive() and not partly_written:
        partly_written = np.isnan(corners).sum() == 1
        time.sleep(0)
    worker.join()
    assert partly_written


def test_pickles():
    conv = Conv((2, 1), "same", groups=2, transposed=True, padding_mode="circular", threads=3)
    copy = pickle.loads(pickle.dumps(conv))
    assert type(copy) is Conv and repr(copy) == repr(conv)
    assert b"runtime" not in pickle.dumps(conv)  # a saved model outlives the internals
    assert pickle.loads(pickle.dumps(grad.conv2d_input)) is grad.conv2d_input


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_child_after_a_threaded_call(method):
    case = LAYERS["dense"]
    conv, (x, w, _, g) = Conv(**case.options, threads=2), case.arrays()
    expected = conv.backward(x, w, g)
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert same(pool.apply_async(conv.backward, (x, w, g)).get(timeout=120), expected)


def test_a_child_that_imports_convgen_after_its_parent_used_openmp():
    source = """
        import os, signal, numpy as np, torch
        torch.set_num_threads(2)
        torch.ones(1 << 22).exp()
        if os.fork() == 0:
            signal.alarm(120)
            import convgen
            x, w = np.ones((4, 32, 40, 40), "float32"), np.ones((32, 32, 2, 2), "float32")
            print(convgen.Conv(threads=2).forward(x, w).mean(), flush=True)
            os._exit(0)
        os.wait()
    """
    assert run_python(source) == "128.0"


COUNT_THREADS = """
    import multiprocessing, os, numpy as np, torch
    {preamble}

    def threads_started(limit):
        import convgen
        if limit:
            torch.set_num_threads(limit)
        x, w = np.ones((4, 32, 64, 64), "float32"), np.ones((32, 32, 2, 2), "float32")
        conv = convgen.Conv(algorithm="direct")
        conv.forward(x[:1, :, :2, :2], w)
        before = len(os.listdir("/proc/self/task"))
        assert all((conv.forward(x, w) == 128).all() for _ in range(3))
        return len(os.listdir("/proc/self/task")) - before

    def main():
        context = multiprocessing.get_context("{method}")
        context.set_forkserver_preload(["script"])
        for limit in (None, 1):
            with context.Pool(1) as pool:
                print(pool.apply_async(threads_started, (limit,)).get(timeout=120))
"""
RUN_OPENMP = "torch.ones(1 << 22).exp()"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("method", "preamble"),
    [
        ("forkserver", "import convgen; convgen.Conv"),
        ("forkserver", ""),
        ("forkserver", RUN_OPENMP),
        ("fork", f"import convgen; convgen.Conv; {RUN_OPENMP}"),
    ],
)
def test_a_worker_has_a_whole_team_unless_it_is_limited(tmp_path, method, preamble):
    source = textwrap.dedent(COUNT_THREADS).format(method=method, preamble=preamble)
    (tmp_path / "script.py").write_text(source)
    settings = {"OMP_NUM_THREADS": "5", "MKL_NUM_THREADS": "5", "MKL_DYNAMIC": "false"}
    done = subprocess.run(
        [sys.executable, "-c", "import script; script.main()"],
        cwd=tmp_path,
        env=os.environ | settings,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.stdout.split() == ["5", "0"], done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_passes_of_any_size_keep_one_team():
    source = """
        import os, numpy as np, convgen
        conv, w = convgen.Conv(padding=1, threads=16), np.ones((16, 16, 3, 3), "float32")
        teams = set()
        for size in (200, 12, 24, 32, 48, 200, 40, 200):
            x = np.ones((2, 16, size, size), "float32")
            conv.backward(x, w, conv.forward(x, w))
            teams.add(frozenset(os.listdir("/proc/self/task")))
        print(len(teams), len(teams.pop()) >= 16)
    """
    assert run_python(source) == "1 True"


def test_a_warm_start_imports_little():
    call = """
        import sys, numpy as np, convgen
        x = np.ones((1, 1, 3, 3), "float32")
        convgen.Conv().backward(x, x, x[..., :1, :1])
    """
    exec(textwrap.dedent(call))
    heavy = "sympy jinja2 rich typer torch ml_dtypes pycparser"
    assert run_python(call, f"print(set({heavy!r}.split()) & set(sys.modules))") == "set()"


def call_on_changing_shapes(calls):
    """Every tenth call is of a problem that has not been seen before."""
    x, w = np.ones((1, 2, 16, 16), "float32"), np.ones((2, 2, 3, 3), "float32")
    for call in calls:
        stride, rows, columns = np.unravel_index(call // 10, (1000, 16, 16))
        Conv(stride + 1, padding=1).forward(x[..., : rows + 1, : columns + 1], w)


def test_plans_are_bounded(monkeypatch):
    monkeypatch.setattr(plans, "slot", plans.slots(50))
    blocks = []
    for start in (0, 5000):
        call_on_changing_shapes(range(start, start + 5000))
        gc.collect()
        blocks.append(sys.getallocatedblocks())
    assert plans.slot.cache_info().currsize == 50
    assert blocks[1] - blocks[0] < 400


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_million_calls_leak_nothing():
    def resident_pages():
        with open("/proc/self/statm") as file:
            return int(file.read().split()[1])

    call_on_changing_shapes(range(100_000))
    before = resident_pages()
    call_on_changing_shapes(range(100_000, 1_100_000))
    assert resident_pages() - before < 1000


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_ever_longer_inputs_do_not_grow_the_heap():
    source = """
        import torch, convgen.torch
        torch.set_num_threads(1)
        convgen.torch.enable()
        layer = torch.nn.Conv1d(16, 16, 3, padding=1)

        def resident_mebibytes(lengths):
            for length in lengths:
                layer(torch.ones(2, 16, length, requires_grad=True)).sum().backward()
            return int(open("/proc/self/statm").read().split()[1]) * 4 >> 10

        print(-resident_mebibytes(range(3990, 4000)) + resident_mebibytes(range(4000, 5000)))
    """
    assert int(run_python(source)) < 60
