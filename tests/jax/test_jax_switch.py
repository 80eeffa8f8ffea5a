"""Turning the switch on and off, its report, and all that can go wrong."""

import doctest
import os
import subprocess
import sys
import textwrap
import warnings
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from jax import lax

import convgen.jax
from convgen.compiler.on_demand import OnDemand
from convgen.compiler.toolchain.tools import ToolchainError
from convgen.jax import _internals, _passes, _report

X = np.random.default_rng(0).standard_normal((2, 3, 9, 9), np.float32)
W = np.random.default_rng(1).standard_normal((4, 3, 3, 3), np.float32)


def layer(x, w):
    return lax.conv(x, w, (1, 1), "SAME")


def fresh(function=layer):
    """A jitted function that JAX has not compiled yet."""
    return jax.jit(lambda *arguments: function(*arguments))


def run_script(text, **environment):
    head = "import jax, numpy as np, convgen.jax\nx = np.ones((1, 2, 5, 5), 'float32')\n"
    command = [sys.executable, "-c", head + textwrap.dedent(text)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == 0, done.stderr
    return done


def test_a_jitted_function_follows_the_switch_and_compiles_once_for_each_side():
    convgen.jax.enable()  # the first in a process changes the keys of both sides
    traces = []
    function = jax.jit(lambda x, w: traces.append(1) or layer(x, w))
    for on in (False, True, False, True, True):
        (convgen.jax.enable if on else convgen.jax.disable)()
        function(X, W).block_until_ready()
        assert convgen.jax.is_enabled() == on
        assert [entry.calls for entry in convgen.jax.report(clear=True)] == [1] * on
    assert len(traces) == 2


def test_blocks_nest_and_restore():
    @convgen.jax.enabled("direct")
    def fail():
        assert convgen.jax.is_enabled()
        raise KeyError

    with convgen.jax.enabled():
        with pytest.raises(KeyError):
            fail()
        assert convgen.jax.is_enabled()
    assert not convgen.jax.is_enabled()


def test_mistakes_leave_it_off():
    with pytest.raises(ValueError, match="algorithm"):
        convgen.jax.enable("fastest")
    with pytest.raises(TypeError, match=r"@enabled\(\)"):
        convgen.jax.enabled(layer)
    assert not convgen.jax.is_enabled()


def test_each_algorithm_has_its_own_program(agree):
    x, w, function = np.tile(X, (1, 6, 1, 1)), np.tile(W, (4, 6, 1, 1)), fresh()
    kernels = {}
    for algorithm in ("winograd", "direct", "tune"):
        with convgen.jax.enabled(algorithm):
            ours = function(x, w)
        agree(ours, function(x, w))
        (kernels[algorithm],) = (entry.kernel for entry in convgen.jax.report(clear=True))
    assert "winograd" in kernels["winograd"] and "winograd" not in kernels["direct"]


def test_threads_share_a_program_and_get_the_same_bits():
    x, w, function = np.tile(X, (4, 8, 4, 4)), np.tile(W, (8, 8, 1, 1)), fresh()
    with convgen.jax.enabled(), ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: np.asarray(function(x, w)), range(40)))
    assert [entry.calls for entry in convgen.jax.report()] == [40]
    assert all(np.array_equal(result, results[0]) for result in results)


def test_a_pass_starts_no_thread():
    run_script("""
        import os
        x, w = np.ones((8, 32, 64, 64), 'float32'), np.ones((32, 32, 3, 3), 'float32')
        function = jax.jit(lambda x, w: jax.lax.conv(x, w, (1, 1), 'SAME'))
        with convgen.jax.enabled():
            program = function.lower(x, w).compile()
        function(x, w).block_until_ready()
        before = set(os.listdir('/proc/self/task'))
        program(x, w).block_until_ready()
        assert convgen.jax.report()[0].kernel
        assert set(os.listdir('/proc/self/task')) <= before
    """)


@pytest.mark.parametrize(
    "algorithm, x, w, reason",
    [
        ("auto", X.astype("int32"), W.astype("int32"), "no kernels for int32"),
        ("winograd", X, W[..., :1, :1], "'winograd' cannot run"),
    ],
)
def test_what_we_cannot_run_warns_once_and_is_reported(algorithm, x, w, reason):
    with convgen.jax.enabled(algorithm), pytest.warns(RuntimeWarning, match=reason) as caught:
        ours = [fresh()(x, w) for _ in range(2)]
    assert len(caught) == 1
    (entry,) = convgen.jax.report().fallbacks
    assert reason in entry.fallback and entry.input_shape == x.shape
    assert "fell back to XLA" in repr(convgen.jax.report())
    assert np.array_equal(ours[0], layer(x, w))


@pytest.mark.parametrize(
    "algorithm, batch, padding, is_left",
    [("auto", 1, 1, True), ("direct", 1, 1, False), ("auto", 8, 1, False), ("auto", 1, -1, False)],
)
def test_a_large_hwio_weight_on_few_positions_is_left_to_xla(algorithm, batch, padding, is_left):
    x, w = np.ones((batch, 5, 5, 128), "float32"), np.ones((3, 3, 128, 128), "float32")
    geometry = ((1, 1), [(1, padding)] * 2, None, None, ("NHWC", "HWIO", "NHWC"))
    with convgen.jax.enabled(algorithm), warnings.catch_warnings():
        warnings.simplefilter("error")
        assert np.asarray(lax.conv_general_dilated(x, w, *geometry)).max() == pytest.approx(1152)
    (entry,) = convgen.jax.report()
    assert (bool(entry.left), bool(entry.kernel), entry.fallback) == (is_left, not is_left, None)
    assert ("left to XLA" in repr(convgen.jax.report())) == is_left


def test_empty_and_flat_convolutions_go_to_xla_quietly():
    with convgen.jax.enabled(), warnings.catch_warnings():
        warnings.simplefilter("error")
        assert layer(X[:0], W).shape == (0, 4, 9, 9)
        assert not layer(X[:, :0], W[:, :0]).any()
        assert lax.conv(X[..., 0, 0], W[..., 0, 0], (), ()).shape == (2, 4)


@pytest.mark.parametrize("batch", ["2", "b"])
def test_an_exported_program_holds_nothing_of_ours(batch, agree):
    x = jax.ShapeDtypeStruct(jax.export.symbolic_shape(f"{batch}, 3, 9, 9"), X.dtype)
    with convgen.jax.enabled():
        exported = jax.export.export(fresh())(x, W)
    assert "convgen_" not in exported.mlir_module()
    assert "exported" in convgen.jax.report()[0].left
    agree(exported.call(X, W), layer(X, W))


def test_another_platform_keeps_its_own_lowering():
    with convgen.jax.enabled():
        traced = fresh().trace(X, W)
        texts = [traced.lower(lowering_platforms=(it,)).as_text() for it in ("cpu", "tpu")]
    assert ["convgen_forward" in text for text in texts] == [True, False]


def test_without_a_compiler_xla_runs_everything(tmp_path):
    script = """
        convgen.jax.enable()
        assert jax.lax.conv(x, x, (1, 1), 'VALID') == 50
        assert jax.lax.conv(x, x, (2, 2), 'VALID') == 50
        assert len(convgen.jax.report().fallbacks) == 2
    """
    done = run_script(script, CONVGEN_CACHE_DIR=str(tmp_path), CC=str(tmp_path / "no-compiler"))
    assert done.stderr.count("falls back to XLA") == 1 and "no-compiler" in done.stderr


def test_a_missing_fft_does_not_stop_the_other_algorithms(monkeypatch):
    def refuse(*_):
        raise ToolchainError("no compiler")

    monkeypatch.setattr(OnDemand, "_with_fft", refuse)
    monkeypatch.setattr(_passes, "_unbuildable", {})
    monkeypatch.setattr(_report, "warn_once", lambda *_: None)
    x = np.ones((1, 1, 5, 13), np.float32)
    for algorithm in ("fft", "auto"):
        convgen.jax.report(clear=True)
        with convgen.jax.enabled(algorithm):
            assert lax.conv(x, x, (1, 1), "VALID") == 65
        assert bool(convgen.jax.report().fallbacks) == (algorithm == "fft")


def test_jaxs_persistent_cache_serves_another_process(tmp_path):
    script = """
        events = []
        jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
        convgen.jax.enable()
        assert np.asarray(jax.lax.conv(x, x, (1, 1), 'VALID')) == 50
        print(convgen.jax.report()[0].calls, events.count('/jax/compilation_cache/cache_hits'))
    """
    cache = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    assert [run_script(script, **cache).stdout for _ in range(2)] == ["1 0\n", "1 1\n"]


@pytest.mark.parametrize(
    "owner, name",
    [
        (_internals._mlir(), "lower_fun"),
        (_internals._mlir(), "_platform_specific_lowerings"),
        (jax.ffi, "pycapsule"),
        (_internals, "_PARAMETERS"),
    ],
    ids=lambda it: it if isinstance(it, str) else "",
)
def test_changed_internals_warn_once_and_leave_it_off(owner, name, monkeypatch):
    with monkeypatch.context() as patch, pytest.warns(RuntimeWarning, match="stays off") as caught:
        patch.setattr(_internals, "difference", _internals.difference.__wrapped__)
        patch.setattr(owner, name, set()) if owner is _internals else patch.delattr(owner, name)
        convgen.jax.enable()
        convgen.jax.enable()
    assert len(caught) == 1 and not convgen.jax.is_enabled()
    fresh()(X, W).block_until_ready()
    assert not convgen.jax.report()


@pytest.mark.parametrize(
    "field, value, message",
    [
        ("workspace", 1 << 60, "no memory"),
        ("workspace", 0, "workspace"),
        ("key", -1, "has not planned"),
        ("item_size", 8, "not those"),
    ],
)
def test_a_failure_inside_a_call_is_an_exception(field, value, message, monkeypatch, agree):
    with convgen.jax.enabled():
        program = fresh().lower(X, W).compile()
    with monkeypatch.context() as patch:
        for _, counter in _passes._added.values():
            patch.setattr(counter.record, field, value)
        with pytest.raises(jax.errors.JaxRuntimeError, match=f"convgen: .*{message}"):
            program(X, W).block_until_ready()
    agree(program(X, W), layer(X, W))


def test_enabling_starts_no_backend_and_needs_no_pytorch():
    run_script("""
        import sys
        convgen.jax.enable()
        jax.config.update('jax_num_cpu_devices', 3)
        assert len(jax.devices('cpu')) == 3 and 'torch' not in sys.modules
    """)


def test_a_missing_jax_is_named():
    script = "import sys; sys.modules['jax'] = None; import convgen.jax"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "convgen.jax needs JAX" in done.stderr


@pytest.mark.parametrize("name", ["enable", "enabled", "report"])
def test_docstring_examples(name):
    runner = doctest.DocTestRunner()
    for test in doctest.DocTestFinder().find(getattr(convgen.jax, name)):
        runner.run(test)
    assert runner.tries and not runner.failures
