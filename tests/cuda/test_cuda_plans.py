"""What a general CUDA library keeps of a plan, and leaves out for a fixed geometry."""

import numpy as np
import pytest
from cuda_support import Libraries, candidates, emulated
from support import Case, check_case

from convgen.compiler import stages
from convgen.compiler.emit.cuda.catalogue import catalogue
from convgen.compiler.plan.spec import Spec
from convgen.runtime import conv

GRADS = ("forward", "input", "weight")


def test_a_pass_reads_its_saved_plan_and_no_other_problem_does():
    layer = emulated()(padding=1)
    arrays = [np.ones(size, np.float64) for size in (288, 3072, 32, 288)]
    device = layer._source.device({"input": arrays[0]}, None)
    (kernel,) = layer._kernels(["forward"], (1, 32, 9), (32, 32, 3), "float64", device=device)
    scratch = np.empty(kernel.workspace, np.uint8)
    *pointers, address, stream = kernel.pointers([*(a.ctypes.data for a in (*arrays, scratch)), 0])
    assert kernel.queue(pointers, address, stream) == 0
    saved = np.frombuffer(kernel.library.ffi.buffer(kernel._saved_plan), np.int64)
    packed = saved == kernel.workspace - 255
    assert packed.sum() == 1
    saved[packed] += 256
    assert kernel.queue(pointers, address, stream) == kernel.library.constant("bad_workspace")
    kernel.problem.algorithm = kernel.library.constant("direct")
    assert kernel.queue(pointers, address, stream) == 0


@pytest.mark.parametrize(("taps", "stride"), [(1, 1), (3, 2), (7, 1), (9, 2), (19, 1), (4, 3)])
def test_a_fixed_geometry_drops_only_kernels_that_no_plan_can_name(taps, stride):
    def names(**geometry):
        units = catalogue(Spec("m", 1, "cuda", **geometry), "float64").units
        return {kernel.name for unit in units.values() for kernel in unit}

    kept, named = names(kernel_size=(taps,), stride=(stride,)), set()
    for last in (False, True):
        options = {"stride": stride, "groups": 8, "dtype": "float64", "last": (last,) * 3}
        case = Case((2, 8, 40), (8, 1, taps), **options)
        for grad in GRADS:
            named |= set(candidates(emulated()(**case.options), case, grad).values())
    assert named <= kept < names()
    assert all(name in named for name in kept if name.startswith(("staged", "depthwise")))


@pytest.mark.slow
def test_a_fixed_geometry_computes_the_same():
    spec = Spec("fixed", 2, "cuda", kernel_size=(3, 11), stride=(1, 2), emulate=True)

    class Fixed(Libraries):
        def libraries(self, target, dims, dtype, transposed, grads, tf32):
            return dict.fromkeys(grads, stages.load([spec])[0])

    Conv = type("Conv", (conv.Conv,), {"_source": Fixed("sm_80", emulate=True)})
    case = Case((2, 8, 9, 40), (8, 1, 3, 11), stride=(1, 2), padding=2, groups=8)
    for grad in GRADS:
        for number in candidates(Conv(**case.options), case, grad):
            check_case(Conv, case, [grad], candidate=number)
