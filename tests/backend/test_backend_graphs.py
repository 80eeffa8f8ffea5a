"""Seeded random graphs, full of views, changes in place and stopped gradients."""

import itertools
import random

import pytest
import torch
import torch.nn.functional as F
from backend_support import agree, one_step, parts

import convgen.torch


def unrecorded(function):
    def without_gradient(*arguments):
        with torch.no_grad():
            return function(*arguments)

    return without_gradient


def assigned(a, b, n):
    a[:, n % a.shape[1]] = b.mean()
    return a


#: Each takes two earlier tensors of four axes and a number from 0 to 3.
STEPS = [
    lambda a, b, n: a + b,
    lambda a, b, n: a * b.sigmoid(),
    lambda a, b, n: a - b.mean(n, keepdim=True),
    lambda a, b, n: torch.where(a > 0.1, a, b.tanh()),
    lambda a, b, n: F.silu(a) * (n + 0.5),
    lambda a, b, n: a.softmax(n),
    lambda a, b, n: a / (1 + a.var((n, 3 - n), keepdim=True, correction=0)),
    lambda a, b, n: torch.cat([a, b], n),
    lambda a, b, n: a.transpose(n, n - 1),
    lambda a, b, n: a.permute(0, 2, 3, 1).contiguous(),
    lambda a, b, n: a.reshape(a.shape[0], a.shape[2], -1, a.shape[1]),
    lambda a, b, n: a.chunk(2, n)[-1],
    lambda a, b, n: a[:, :, n % 2 :: 2],
    lambda a, b, n: a.select(n, -1).unsqueeze(n).expand_as(a),
    lambda a, b, n: a.roll(1, n).flip(3 - n),
    lambda a, b, n: F.pad(a, (n % 2, 1, 0, n), value=n % 2),
    lambda a, b, n: F.avg_pool2d(a, 2, ceil_mode=True),
    lambda a, b, n: F.interpolate(a, (4, 4), mode=["nearest", "bilinear"][n % 2]),
    lambda a, b, n: F.group_norm(a, 1, eps=0.1),
    lambda a, b, n: F.dropout(a, 0.3),
    lambda a, b, n: a + torch.randn_like(a),
    lambda a, b, n: a + torch.arange(a.shape[3]),
    lambda a, b, n: a.new_zeros(a.shape),
    lambda a, b, n: a.clone(),
    lambda a, b, n: a.detach(),
    lambda a, b, n: a.add_(b),
    lambda a, b, n: a.mul_(0.5),
    lambda a, b, n: a.copy_(b * 2),
    lambda a, b, n: a.tanh_(),
    assigned,
    unrecorded(lambda a, b, n: a * b),
    unrecorded(lambda a, b, n: a.sub_(0.25)),
    lambda a, b, n: a.sinh().tanh(),  # which stays with PyTorch
]
LAYERS = [
    lambda a, b, n: F.conv2d(a, b[:, :, :2, :3] / 4, stride=1 + n % 2, padding=n // 2),
    lambda a, b, n: F.conv_transpose2d(a, b.transpose(0, 1)[:, :, :2, :2] / 4, stride=2),
    lambda a, b, n: a @ b.transpose(2, 3) / 2,
    lambda a, b, n: F.linear(a, b[0, 0], b[0, 0, :, 0]),
    lambda a, b, n: F.scaled_dot_product_attention(a, b, b, is_causal=n > 1),
]


def function_of(program):
    def function(*inputs):
        made = [tensor * 1 for tensor in inputs[:2]] + list(inputs[1:])
        for step, first, second, number in program:
            made.append(step(made[first], made[second], number))
        return made[-1], made[-3], sum(tensor.mean() for tensor in made[4::3])

    return function


def inputs_of(seed):
    torch.default_generator.manual_seed(seed)
    last = torch.randn(2, 4, 4, 4).contiguous(memory_format=torch.channels_last)
    return torch.randn(2, 4, 4, 4).requires_grad_(), last.requires_grad_(), torch.randn(2, 4, 4, 4)


def program_of(seed, steps, length):
    """Steps are drawn until enough of them run in eager PyTorch, forward and backward."""
    generator, program = random.Random(seed), [(STEPS[0], 0, 1, 0)]
    for attempt in itertools.count(1):
        if len(program) == length:
            return program
        if attempt % 100 == 0:  # A change in place may have spoilt a gradient that is now needed.
            del program[max(1, len(program) - 4) :]
        count = 4 + len(program)
        first = generator.choice([count - 1, generator.randrange(count)])
        step = generator.choice(steps), first, generator.randrange(count), generator.randrange(4)
        try:
            outputs = one_step(function_of([*program, step]), inputs_of(seed))
        except (RuntimeError, ValueError):
            continue
        if 0 < outputs[0].numel() <= 1024:
            program.append(step)


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 40))]
)
def test_a_random_graph(monkeypatch, seed):
    monkeypatch.setattr("convgen.torch._backend.partition._LEAST_OPERATORS", 0)
    program = program_of(seed, STEPS + LAYERS * 2 * (seed % 4 == 3), 30)
    agree(function_of(program), *inputs_of(seed), tolerance=1e-4, steps=3)
    assert parts()
    assert not [it for it in convgen.torch.report().fallbacks if "could not" in it.fallback]
