"""Running a function eagerly and through the backend, and comparing all that a user can see."""

import copy

import torch
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map_only

import convgen.torch
from convgen.torch._backend import backend

#: The third call compiles, and the fourth shows that the third left everything in order.
STEPS = 4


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
