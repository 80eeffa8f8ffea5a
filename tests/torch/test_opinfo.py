"""PyTorch's own samples and error inputs for its six convolution operators, with the switch on."""

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import convgen.torch

OPERATORS = [f"conv{kind}{dims}d" for kind in ("", "_transpose") for dims in (1, 2, 3)]
PASSES = ("forward", "grad_input", "grad_weight")

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


@pytest.fixture(scope="module")
def opinfos():
    # The import is slow, and it forbids setting PyTorch's backend flags from then on.
    with getattr(torch.backends, "__allow_nonbracketed_mutation")():
        from torch.testing._internal.common_methods_invocations import op_db
    return {info.name.removeprefix("nn.functional."): info for info in op_db}


def samples(info, dtype):
    """Each sample as a function of its tensors, and those tensors."""
    found = []
    for sample in info.sample_inputs("cpu", dtype, requires_grad=True):
        tensors = tuple(each for each in (sample.input, *sample.args) if each is not None)
        found.append((lambda *args, options=sample.kwargs: info.op(*args, **options), tensors))
    assert len(found) >= 10
    return found


def output_and_gradients(function, tensors):
    output = function(*tensors)
    cotangent = torch.arange(output.numel()).remainder(7).sub(2).view(output.shape).to(output.dtype)
    return (output, *torch.autograd.grad(output, tensors, cotangent))


@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.parametrize(
    "dtype",
    [
        torch.float32,
        torch.float64,
        torch.complex128,
        pytest.param(torch.bfloat16, marks=pytest.mark.slow),
        pytest.param(torch.float16, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_samples_agree(opinfos, name, dtype, ran, agree):
    wide = torch.promote_types(dtype, torch.float64)
    for function, tensors in samples(opinfos[name], dtype):
        exact = output_and_gradients(function, [each.to(wide) for each in tensors])
        with convgen.torch.enabled():
            ours = output_and_gradients(function, tensors)
        ran(*PASSES)
        agree(ours, [each.to(dtype) for each in exact])
        stock = output_and_gradients(function, tensors)
        assert [each.stride() for each in ours] == [each.stride() for each in stock]


@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.parametrize("fast", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_samples_pass_gradcheck_and_gradgradcheck(opinfos, name, fast, ran):
    chosen = samples(opinfos[name], torch.float64)
    if not fast:  # whole Jacobians of the larger samples take many minutes
        chosen = sorted(chosen, key=lambda s: sum(t.numel() for t in (*s[1], s[0](*s[1]))))[:2]
    convgen.torch.enable()
    for function, tensors in chosen:
        assert gradcheck(
            function, tensors, fast_mode=fast, check_forward_ad=True, check_batched_grad=True
        )
        ran(*PASSES)
        assert gradgradcheck(
            function, tensors, fast_mode=fast, check_fwd_over_rev=True, check_batched_grad=True
        )
        ran(*PASSES)


@pytest.mark.parametrize("name", OPERATORS[:3])  # PyTorch lists none for the transposed ones
@pytest.mark.filterwarnings("error:convgen")
def test_error_inputs_raise_the_stock_errors(opinfos, name):
    info = opinfos[name]
    cases = list(info.error_inputs("cpu"))
    assert cases
    for case in cases:
        sample, messages = case.sample_input, []
        for switch in (convgen.torch.disable, convgen.torch.enable):
            switch()
            with pytest.raises(case.error_type, match=case.error_regex) as raised:
                info.op(sample.input, *sample.args, **sample.kwargs)
            messages.append(str(raised.value))
        assert messages[0] == messages[1]
    assert not convgen.torch.report()
