"""PyTorch's own samples for the operators that the backend lowers, against float64.

Many samples make one graph, since each graph is one run of the C compiler.
"""

import itertools
import warnings

import pytest
import torch
from backend_support import assert_close, compiled, layout, parts, seeded_loss
from torch.utils._pytree import tree_leaves, tree_map_only

import convgen.torch
from convgen.network.frontends.torch.operators import LOWERINGS
from convgen.network.frontends.torch.recording import Recorder

#: Names in PyTorch's database, where `F.` stands for `nn.functional.`.
FAMILIES = {
    "functions": """abs atan ceil cos erf exp expm1 floor log log10 log1p log2 neg reciprocal round
        rsqrt sgn sigmoid sign sin sqrt square tanh trunc""",
    "activations": """F.celu F.elu F.gelu F.glu F.hardsigmoid F.hardswish F.hardtanh F.leaky_relu
        F.logsigmoid F.mish F.prelu F.relu F.relu6 F.selu F.silu F.softplus F.softsign F.tanhshrink
        F.threshold""",
    "arithmetic": """add addcdiv addcmul clamp clamp_max clamp_min div lerp masked_fill maximum
        minimum mul pow rsub sub where __rpow__ fill zero_ clone contiguous""",
    "logic": """eq ge gt le lt ne logical_and logical_not logical_or any all bool int long float""",
    "reductions": """amax amin cumsum linalg.vector_norm log_softmax logsumexp max mean min norm
        softmax std std_mean sum var var_mean F.normalize
        F.cosine_similarity""",
    "shapes": """cat chunk expand flatten flip gather index_select movedim narrow permute repeat
        reshape roll select split split_with_sizes squeeze stack t tile transpose tril triu unbind
        unflatten unsqueeze view __getitem__ F.channel_shuffle F.embedding F.pixel_shuffle
        F.pixel_unshuffle""",
    "products": """addmm addmv baddbmm bmm dot einsum matmul mm mv vdot F.linear
        F.scaled_dot_product_attention""",
    "convolutions": """F.conv1d F.conv2d F.conv3d F.conv_transpose1d F.conv_transpose2d
        F.conv_transpose3d""",
    "normalisations": """F.batch_norm F.group_norm F.instance_norm F.layer_norm
        F.local_response_norm F.rms_norm""",
    "pooling": """F.adaptive_avg_pool1d F.adaptive_avg_pool2d F.adaptive_avg_pool3d
        F.adaptive_max_pool1d F.adaptive_max_pool2d F.adaptive_max_pool3d F.avg_pool1d F.avg_pool2d
        F.avg_pool3d F.max_pool1d F.max_pool2d F.max_pool3d""",
    "resizing": "F.interpolate F.pad",
    "losses": """F.binary_cross_entropy F.binary_cross_entropy_with_logits F.cross_entropy
        F.huber_loss F.l1_loss F.mse_loss F.nll_loss F.smooth_l1_loss""",
}

#: The samples hold no call of these, which other tests make.
ELSEWHERE = {"_weight_norm_interface", "_unsafe_index", "bitwise_and", "bitwise_or", "bitwise_not"}
ELSEWHERE |= {"floor_divide", "remainder", "fmod"}

#: The database wraps these in code that Dynamo cannot trace.
UNWRAPPED = {
    "nn.functional.scaled_dot_product_attention": torch.nn.functional.scaled_dot_product_attention
}


@pytest.fixture(scope="module")
def database():
    # The import is slow, and it forbids setting PyTorch's backend flags from then on.
    with getattr(torch.backends, "__allow_nonbracketed_mutation")():
        from torch.testing._internal.common_methods_invocations import op_db
    return op_db


def samples(database, family, most):
    """At most `most` for each operator, evenly spread, as its name, function and arguments."""
    names = FAMILIES[family].replace("F.", "nn.functional.").split()
    for info in database:
        if info.name in names and torch.float32 in info.supported_dtypes("cpu"):
            found = info.sample_inputs("cpu", torch.float32, requires_grad=info.supports_autograd)
            found = [((s.input, *s.args), s.kwargs) for s in itertools.islice(found, 400)]
            found = [it for it in found if not it[1].get("dropout_p") and not it[1].get("sparse")]
            for arguments in found[len(found) // most // 2 :: -(-len(found) // most)]:
                name = f"{info.name} {info.variant_test_name} {arguments[1]}"
                yield name, UNWRAPPED.get(info.name, info.op), arguments


def copied(arguments, dtype):
    def copy(tensor):
        own = tensor.detach().to(dtype if tensor.is_floating_point() else tensor.dtype, copy=True)
        return own.requires_grad_(tensor.requires_grad)

    return tree_map_only(torch.Tensor, copy, arguments)


def observed(results, arguments):
    """The results, the arguments afterwards, and their gradients."""
    results = [it for it in tree_leaves(results) if isinstance(it, torch.Tensor)]
    tensors = [it for it in tree_leaves(arguments) if isinstance(it, torch.Tensor)]
    return results, tensors, [tensor.grad for tensor in tensors if tensor.is_leaf]


def check(cases):
    functions = [function for _, function, _ in cases]

    def all_of_them(given):
        results = []
        for function, (args, kwargs) in zip(functions, given, strict=True):
            results.append(function(*args, **kwargs))
        return results

    def step(function, dtype):
        given = [copied(arguments, dtype) for _, _, arguments in cases]
        results = function(given)
        losses = [seeded_loss(observed(own, ())[0]) for own in results]
        torch.autograd.backward([loss for loss in losses if isinstance(loss, torch.Tensor)])
        return list(map(observed, results, given))

    ours = compiled(all_of_them, dynamic=False)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        for _ in range(3):
            found = step(ours, torch.float32)
        eager, exact = step(all_of_them, torch.float32), step(all_of_them, torch.float64)
    assert parts()
    faults = []
    for (name, _, _), mine, theirs, true in zip(cases, found, eager, exact, strict=True):
        if list(map(layout, mine[0])) != list(map(layout, theirs[0])):
            faults.append(f"{name}: another layout")
        try:
            assert_close(mine, true, 1e-4, name)
        except AssertionError as fault:
            try:  # float32 itself may be that far off, or tie where float64 does not
                assert_close(mine, theirs, 1e-4, name)
            except AssertionError:
                faults.append(str(fault))
    assert not faults, "\n".join(faults)
    surprises = [e for e in convgen.torch.report().fallbacks if "could not lower" in e.fallback]
    assert not surprises


@pytest.fixture(autouse=True)
def _compile_single_operators(monkeypatch):
    monkeypatch.setattr("convgen.torch._backend.partition._LEAST_OPERATORS", 0)


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_samples_of_each_operator(database, family):
    check(list(samples(database, family, 8)))


@pytest.mark.slow
def test_the_samples_call_every_operator_that_is_lowered(database):
    recorder = Recorder()
    for family in FAMILIES:
        for _, function, (args, kwargs) in samples(database, family, 8):
            with warnings.catch_warnings(), recorder:
                warnings.simplefilter("ignore", UserWarning)
                function(*copied(args, torch.float32), **kwargs)
    assert LOWERINGS.keys() - {call.name for call in recorder.calls} <= ELSEWHERE
