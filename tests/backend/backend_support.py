"""Running a function eagerly and through the backend, and comparing all that a user can see."""

import copy
import math

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

import convgen.torch
from convgen.torch._backend import backend

#: The third call compiles, and the fourth shows that the third left everything in order.
STEPS = 4

_BATCHES = 10


def compiled(model, **options):
    return torch.compile(model, backend=backend, **options)


def parts():
    """The report's compiled parts."""
    return [entry for entry in convgen.torch.report() if entry.operation.startswith("part")]


def assert_whole():
    """Something was compiled, and PyTorch kept nothing but random draws."""
    report = convgen.torch.report()
    left = [e for e in report if e.left and "random" not in e.left and e.operation != "eager"]
    assert parts() and not report.fallbacks and not left, report


def assert_close(ours, theirs, tolerance=2e-5, what=""):
    """Against each tensor's largest magnitude. `None` has to meet `None`."""
    ours, theirs = tree_leaves(ours), tree_leaves(theirs)
    assert ours
    for index, (mine, expected) in enumerate(zip(ours, theirs, strict=True)):
        assert (mine is None) == (expected is None), f"{what} {index}"
        if expected is not None:
            finite = expected.detach().double().nan_to_num(0, 0, 0)
            bound = tolerance * max(float(finite.abs().max()) if finite.numel() else 0, 0.1)
            torch.testing.assert_close(
                *(tensor.detach().double() for tensor in (mine, expected)),
                rtol=0,
                atol=bound,
                equal_nan=True,
                msg=lambda text, index=index: f"{what} {index}: {text}",
            )


def layout(tensor):
    strides = [s for s, n in zip(tensor.stride(), tensor.shape, strict=True) if n > 1]
    return tensor.shape, strides, tensor.dtype, tensor.requires_grad


def seeded_loss(outputs):
    """A loss whose gradient differs at each element of each output."""
    outputs = [output for output in tree_leaves(outputs) if output.requires_grad]
    waves = (
        torch.arange(out.numel()).view(out.shape).add(i).cos() for i, out in enumerate(outputs)
    )
    return sum((output * wave).sum() for output, wave in zip(outputs, waves, strict=True))


def one_step(model, inputs):
    outputs = model(*inputs)
    if isinstance(loss := seeded_loss(outputs), torch.Tensor):
        loss.backward()
    return outputs


def agree(model, *inputs, step=one_step, tolerance=2e-5, steps=STEPS, **options):
    """Take steps on both sides. `step` may return tensors, which are compared too."""
    is_module = isinstance(model, nn.Module)
    twin = copy.deepcopy(model)
    sides = [(compiled(model, **options), model), (twin, twin)]
    for number in range(steps):
        seen = []
        for function, module in sides:
            torch.manual_seed(number)
            own = tree_map_only(torch.Tensor, _fresh, inputs)
            if is_module:
                module.zero_grad()
            outputs = step(function, own)
            tensors = [leaf for leaf in tree_leaves(own) if isinstance(leaf, torch.Tensor)]
            tensors += [*module.parameters(), *module.buffers()] if is_module else []
            gradients = [tensor.grad for tensor in tensors if tensor.is_leaf]
            seen.append((outputs, tensors, gradients, torch.rand(())))
        for what, ours, theirs in zip(("output", "tensor", "gradient", "draw"), *seen, strict=True):
            if tree_leaves(theirs):
                assert_close(ours, theirs, tolerance, f"step {number}, {what}")
        ours, theirs = ([layout(t) for t in tree_leaves(s[0]) if t is not None] for s in seen)
        assert ours == theirs


def _fresh(tensor):
    own = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype)
    return own.copy_(tensor.detach()).requires_grad_(tensor.requires_grad)


class Residual(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.conv = nn.Conv2d(channels, channels, 1, bias=False)
        self.norm = nn.BatchNorm2d(channels)

    def forward(self, x):
        y = self.norm(self.conv(x))
        y += x
        return y.relu_()


def classifier():
    layers = [nn.Conv2d(3, 8, 3), nn.MaxPool2d(2), Residual(8), nn.AdaptiveAvgPool2d(1)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Dropout(), nn.Linear(8, 5))


class _DrawsInFloat32(TorchDispatchMode):
    """A model in float64 gets the random numbers that it would draw in float32."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if torch.Tag.nondeterministic_seeded not in func.tags or "attention" in func.name():
            return func(*args, **kwargs)
        narrow = tree_map(_narrowed, (args, kwargs))
        drawn = func(*narrow[0], **narrow[1])
        if func._schema.is_mutable:
            return args[0].copy_(drawn)
        return drawn.double() if drawn.is_floating_point() else drawn


def _narrowed(it):
    if isinstance(it, torch.Tensor) and it.dtype == torch.float64:
        return it.float()
    return torch.float32 if it is torch.float64 else it


def assert_as_accurate_as_pytorch(model, *inputs):
    """In the outputs, gradients and buffers of one step, against float64.

    Rounding may put a value on the other side of a ReLU's corner, which moves gradients by a
    percent on either side. So the step is tried on several batches, and one of them has to do.
    """
    for parameter in model.parameters():
        if parameter.abs().max() < 1e-3:  # a branch's scale, which would hide its gradients
            nn.init.normal_(parameter, std=0.2)
    start, run = copy.deepcopy(model.state_dict()), compiled(model)
    twin, wide = copy.deepcopy(model), copy.deepcopy(model).double()

    def step(module, function, inputs):
        module.load_state_dict(start)
        module.zero_grad()
        with torch.random.fork_rng(devices=()):
            outputs = one_step(function, inputs)
        return tree_leaves(outputs), [it.grad for it in module.parameters()], [*module.buffers()]

    for _ in range(2):
        step(model, run, inputs)
    errors = []
    for _ in range(_BATCHES):
        inputs = [torch.randn_like(it) if it.is_floating_point() else it for it in inputs]
        with _DrawsInFloat32():
            exact = step(wide, wide, [x.double() if x.is_floating_point() else x for x in inputs])
        sides = step(model, run, inputs), step(twin, twin, inputs)
        assert list(map(layout, sides[0][0])) == list(map(layout, sides[1][0]))
        errors.append([max(map(_worst, side, exact)) for side in sides])
        ours, theirs = map(min, zip(*errors, strict=True))
        print("errors: {:.1e}, and {:.1e} in PyTorch".format(*errors[-1]))
        if ours <= min(10 * theirs + 1e-5, 1e-3):
            return
    raise AssertionError(errors)


def _worst(found, exact):
    """The largest distance over a tensor's length. One that should be zero has a least length."""
    assert [it is None for it in found] == [it is None for it in exact]
    pairs = [
        (a.detach().double(), b.detach().double())
        for a, b in zip(found, exact, strict=True)
        if a is not None
    ]
    floor = 1e-3 * max((b.norm() for _, b in pairs), default=0) + 1e-30
    errors = [(a - b).norm() / max(b.norm(), floor) for a, b in pairs]
    return max((float(error.nan_to_num(math.inf)) for error in errors), default=0)
