"""`convgen.Conv` and `convgen.grad` on tensors with autograd history."""

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.fx.experimental.proxy_tensor import make_fx

import convgen

SHAPES = {"x": (2, 4, 5, 4), "w": (4, 2, 2, 3), "b": (4,)}
CONVS = {
    "plain": convgen.Conv(2, [(1, 0), 1], groups=2),
    "transposed": convgen.Conv((2, 1), "same", groups=2, transposed=True),
}

#: Each method's operands, and a call of it.
CALLS = {
    "forward": ("xwb", lambda conv, x, w, b: conv.forward(x, w, b)),
    "grad_input": ("wg", lambda conv, w, g: conv.grad_input(SHAPES["x"], w, g)),
    "grad_weight": ("xg", lambda conv, x, g: conv.grad_weight(x, SHAPES["w"], g)),
    "per_sample": ("xg", lambda conv, x, g: conv.grad_weight(x, SHAPES["w"], g, per_sample=True)),
    "grad_bias": ("g", lambda conv, g: conv.grad_bias(g)),
    "unbatched_bias": ("g", lambda conv, g: conv.grad_bias(g[0], batched=False)),
    "backward": ("xwg", lambda conv, *tensors: conv.backward(*tensors)),
    "double_backward": ("xwgxwb", lambda conv, *tensors: conv.double_backward(*tensors)),
    "bias_only": ("xwgb", lambda conv, x, w, g, b: conv.double_backward(x, w, g, gg_bias=b)[2]),
}


def operands(conv, names, dtype=torch.float64):
    shapes = SHAPES | {"g": conv.output_shape(SHAPES["x"], SHAPES["w"])}
    return [torch.randn(shapes[name], dtype=dtype, requires_grad=True) for name in names]


@pytest.mark.parametrize("method", CALLS)
@pytest.mark.parametrize("kind", CONVS)
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=str)
def test_every_method_records_its_history(method, kind, dtype):
    names, call = CALLS[method]
    conv = CONVS[kind]
    tensors = operands(conv, names, dtype)
    assert gradcheck(lambda *t: call(conv, *t), tensors, fast_mode=True, check_forward_ad=True)


@pytest.mark.parametrize("method", CALLS)
@pytest.mark.parametrize("last", [(), (0,), (1,), (0, 1, 2)], ids=str)
def test_history_changes_neither_values_nor_orders(method, last, agree):
    names, call = CALLS[method]
    conv = CONVS["plain"]
    tensors = [
        t.contiguous(memory_format=torch.channels_last) if place in last and t.ndim == 4 else t
        for place, t in enumerate(operands(conv, names))
    ]
    recorded = call(conv, *tensors)
    with torch.no_grad():
        plain = call(conv, *tensors)
    assert type(recorded) is type(plain)
    agree(recorded, plain)
    torch.testing.assert_close(recorded, plain, check_stride=True)


@pytest.mark.parametrize("dims", [1, 2, 3])
def test_grad_replaces_torch_nn_grad(dims, agree):
    x, w, g = (
        torch.randn(*leading, *[size] * dims, dtype=torch.float64, requires_grad=True)
        for leading, size in (((2, 4), 6), ((6, 2), 3), ((2, 6), 3))
    )

    def penalty(module):
        of_x = getattr(module, f"conv{dims}d_input")(x.shape, w, g, 2, 1, 1, 2)
        of_w = getattr(module, f"conv{dims}d_weight")(x, w.shape, g, 2, 1, 1, 2)
        return of_x, of_w, torch.autograd.grad(of_x.sin().sum() + of_w.sin().sum(), (x, w, g))

    agree(penalty(convgen.grad), penalty(torch.nn.grad))


def test_a_compiled_function_may_call_them(agree):
    conv = CONVS["plain"]
    x, w, g = operands(conv, "xwg")

    def loss(x, w, g):
        return conv.grad_input(x.shape, w, conv.forward(x, w) * g).sin().sum()

    compiled = torch.compile(loss, backend="aot_eager")
    agree(*(torch.autograd.grad(each(x, w, g), (x, w, g)) for each in (compiled, loss)))


def test_backward_is_twice_differentiable():
    conv = CONVS["transposed"]
    assert gradgradcheck(conv.backward, operands(conv, "xwg"), fast_mode=True)


def test_masked_results_are_none():
    conv = CONVS["plain"]
    for method in (conv.backward, conv.double_backward):
        results = method(*operands(conv, "xwg"), mask=(False, True, False))
        assert [result is None for result in results] == [True, False, True]


@pytest.mark.parametrize("batch", [0, 1])
def test_per_sample_gradients_of_small_batches(batch, agree):
    x = torch.randn(batch, 2, 5, dtype=torch.float64, requires_grad=True)
    found = [convgen.Conv().grad_weight(t, (2, 2, 1), t, per_sample=True) for t in (x, x.detach())]
    agree(*found)
    assert found[0].requires_grad


def test_mistakes_are_named():
    conv = CONVS["plain"]
    x, w, g = operands(conv, "xwg")
    with pytest.raises(ValueError, match="history"):
        conv.forward(x, w, out=torch.empty_like(g))
    with pytest.raises(ValueError, match="accumulate"):
        conv.grad_input(x.shape, w, g, accumulate=True)
    with pytest.raises(ValueError, match="grad_output"):
        conv.backward(x, w, x, mask=(False, False, True))
    with pytest.raises(ValueError, match="gg_weight"):
        conv.double_backward(x, w, g, gg_weight=w[..., :2])
    with pytest.raises(TypeError, match="weight"):
        conv.forward(x, w.detach().numpy())
    with pytest.raises(TypeError, match="weight"):
        conv.forward(x, None)


TRACERS = {
    "jit": lambda function, *tensors: torch.jit.trace(function, tensors, check_trace=False),
    "make_fx": lambda function, *tensors: make_fx(function)(*tensors),
    "fake": lambda function, *tensors: make_fx(function, tracing_mode="fake")(*tensors),
}


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("method", CALLS)
@pytest.mark.parametrize("tracer", TRACERS)
def test_a_trace_holds_the_call_though_nothing_requires_grad(tracer, method, agree):
    names, call = CALLS[method]
    conv = CONVS["plain"]
    example, fresh = ([t.detach() for t in operands(conv, names)] for _ in range(2))

    def function(*tensors):
        return tuple(torch.utils._pytree.tree_leaves(call(conv, *tensors)))

    agree(TRACERS[tracer](function, *example)(*fresh), function(*fresh))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("tracer", TRACERS)
def test_a_call_that_a_trace_would_miss_is_refused(tracer):
    conv = CONVS["plain"]
    tensors = [t.detach() for t in operands(conv, "xwg")]
    with pytest.raises(ValueError, match="traced"):
        TRACERS[tracer](lambda x, w, g: conv.forward(x, w, out=g), *tensors)


@pytest.mark.parametrize("kind", CONVS)
def test_torch_compile_takes_every_method_into_one_graph(kind, agree):
    conv, calls = CONVS[kind], [CALLS[method] for method in CALLS if method != "per_sample"]
    given = [operands(conv, names) for names, _ in calls]

    def function(given):
        results = [call(conv, *tensors) for (_, call), tensors in zip(calls, given, strict=True)]
        return tuple(torch.utils._pytree.tree_leaves(results))

    agree(torch.compile(function, backend="eager", fullgraph=True)(given), function(given))


def test_torch_compile_takes_a_gradient_into_one_graph(agree):
    x, w, g = operands(convgen.Conv(2, 1, groups=2), "xwg")

    class Layer(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, w):
            ctx.save_for_backward(w)
            return convgen.Conv(2, 1, groups=2).forward(x, w)

        @staticmethod
        def backward(ctx, g):
            (w,) = ctx.saved_tensors
            return convgen.grad.conv2d_input(SHAPES["x"], w, g, 2, 1, groups=2), None

    def layer(x):
        return Layer.apply(x, w)

    compiled = torch.compile(layer, backend="eager", fullgraph=True)
    agree(torch.autograd.grad(compiled(x), x, g), torch.autograd.grad(layer(x), x, g))


def test_tensors_without_memory_of_their_own(agree):
    conv = CONVS["plain"]
    x, w, g = (t.detach() for t in operands(conv, "xwg"))
    grads = conv.backward(x.to("meta"), w.to("meta"), g.to("meta"))
    assert [tuple(each.shape) for each in grads] == [SHAPES[name] for name in "xwb"]

    class Layer(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: conv.forward(x, w))
        backward = staticmethod(lambda ctx, g: conv.grad_input(x.shape, w, g))

    jacobian = torch.autograd.functional.jacobian
    agree(jacobian(Layer.apply, x, vectorize=True), jacobian(Layer.apply, x))


def test_a_subclass_that_passes_its_operators_on(agree):
    class Watched(torch.Tensor):
        __torch_function__ = torch._C._disabled_torch_function_impl

        @classmethod
        def __torch_dispatch__(cls, operator, types, arguments=(), keywords=None):
            seen.append(operator)
            return super().__torch_dispatch__(operator, types, arguments, keywords or {})

    seen, conv = [], CONVS["plain"]
    x, w = (t.detach() for t in operands(conv, "xw"))
    agree(conv.forward(torch.Tensor._make_subclass(Watched, x), w), conv.forward(x, w))
    assert torch.ops.convgen.partial.default in seen


def test_a_tensor_is_no_shape():
    x, w, g = operands(CONVS["plain"], "xwg")
    with pytest.raises(TypeError, match=r"pass its \.shape"):
        convgen.grad.conv2d_input(x, w, g)
