"""Signals in the middle of a long pass. Whether it stopped is told by its status, not by time."""

import multiprocessing
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
import torch

import convgen.torch
from convgen import Conv
from convgen.runtime.kernel import Kernel

#: Over 10^11 products, in arrays of 32 MiB at most.
INPUT, WEIGHT, OUTPUT = (1, 256, 16384 + 127), (256, 256, 128), (1, 256, 16384)


def ones(*shapes):
    return [np.ones(shape, "float32") for shape in shapes]


@contextmanager
def signal_in_a_pass(handler=signal.default_int_handler):
    """Sends SIGINT once a long pass has run for a while.

    Yields the names of the statuses that kernels have failed with.
    """
    statuses, call, check = [], Kernel._call, Kernel.check
    timer = threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT))

    def watched_call(kernel, *arguments):
        if timer.ident is None and kernel._is_long:
            timer.start()
        call(kernel, *arguments)

    def watched_check(kernel, status):
        if status:
            statuses.append("stopped" if status == kernel.library.constant("stopped") else status)
        check(kernel, status)

    previous = signal.signal(signal.SIGINT, handler)
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Kernel, "_call", watched_call)
            patch.setattr(Kernel, "check", watched_check)
            yield statuses
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous)


def assert_stops(call):
    with signal_in_a_pass() as statuses, pytest.raises(KeyboardInterrupt):
        call()
    assert statuses == ["stopped"]


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("method", ["forward", "grad_input", "grad_weight"])
def test_ctrl_c_stops_a_pass_and_the_next_one_is_right(method, threads):
    conv, (x, w, g) = Conv(algorithm="direct", threads=threads), ones(INPUT, WEIGHT, OUTPUT)
    operands = {"forward": (x, w), "grad_input": (INPUT, w, g), "grad_weight": (x, WEIGHT, g)}
    assert_stops(lambda: getattr(conv, method)(*operands[method]))
    assert (conv.forward(x[..., :180], w) == 256 * 128).all()


def test_most_of_out_is_left_unwritten():
    out = np.zeros(OUTPUT, "float32")
    assert_stops(lambda: Conv(algorithm="direct", threads=1).forward(*ones(INPUT, WEIGHT), out=out))
    assert np.count_nonzero(out) < out.size / 2


def test_ctrl_c_passes_through_the_switch_and_autograd():
    x, w, g = map(torch.from_numpy, ones(INPUT, WEIGHT, OUTPUT))

    class Convolved(torch.autograd.Function):
        """Spares the forward pass."""

        forward = staticmethod(lambda context, weight: g.clone())
        backward = staticmethod(lambda context, grad: torch.nn.grad.conv1d_weight(x, WEIGHT, grad))

    convgen.torch.report(clear=True)
    with convgen.torch.enabled(algorithm="direct"):  # the FFT may end before it is asked to
        assert_stops(lambda: torch.conv1d(x, w))
        assert_stops(Convolved.apply(w.clone().requires_grad_()).sum().backward)
        assert (torch.conv1d(x[..., :180], w) == 256 * 128).all()
    assert not convgen.torch.report().fallbacks


def test_a_handler_that_returns_changes_no_result_even_if_it_convolves():
    random = np.random.default_rng(0)
    x, w = (random.standard_normal(shape, "float32") for shape in ((1, 256, 5127), WEIGHT))
    conv = Conv(algorithm="direct", threads=1)
    out, unwritten = np.zeros((1, 256, 5000), "float32"), []
    expected = conv.forward(x, w)

    def handler(*_):
        unwritten.append((out == 0).any())
        assert np.allclose(conv.forward(x[..., :180], -w), -expected[..., :53], atol=0.1)

    with signal_in_a_pass(handler) as statuses:
        conv.forward(x, w, out=out)
    assert unwritten == [True] and not statuses
    assert np.array_equal(out, expected)


def test_a_pass_on_another_thread_is_left_alone():
    x, w = ones((1, 256, 2000), WEIGHT)
    with ThreadPoolExecutor(1) as pool, signal_in_a_pass() as statuses:
        future = pool.submit(Conv(algorithm="direct").forward, x, w)
        with pytest.raises(KeyboardInterrupt):
            time.sleep(120)
        assert (future.result() == 256 * 128).all() and not statuses


def stop_a_threaded_pass():
    assert_stops(lambda: Conv(algorithm="direct", threads=2).forward(*ones(INPUT, WEIGHT)))
    return float(Conv(algorithm="direct", threads=2).forward(*ones((1, 256, 180), WEIGHT)).mean())


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_ctrl_c_stops_a_pass_in_a_forked_child():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(stop_a_threaded_pass).get(timeout=120) == 256 * 128
