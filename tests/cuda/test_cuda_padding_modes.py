"""The CUDA kernels pad as `numpy.pad` does, at any width."""

import pytest
from cuda_support import conv_class, each_machine
from support import check_case
from support.wide import MODES, wide_cases


@each_machine
@pytest.mark.parametrize("mode", MODES)
def test_every_pass_with_padding_wider_than_the_axis(arch, mode):
    for case in wide_cases(mode):
        check_case(conv_class(arch), case)
