"""Running each kernel that could take a case, not only the one that the planner picks."""

from support import check_case, forced, plan_of

import convgen

GRADS = {"forward": ("forward",), "input": ("input",), "weight": ("weight", "per_sample")}


def candidates(case, grad, conv_class=convgen.Conv, **options):
    """The name and a forcing layer of each kernel for one of a case's passes."""
    conv = conv_class(**case.options, **options)
    layers = [forced(conv, n + 1) for n in range(plan_of(conv, case, grad).candidates)]
    return [(plan_of(layer, case, grad).kernel, layer) for layer in layers]


def check_all_kernels(case, conv_class=convgen.Conv, **options):
    """Compare every kernel with the reference. Returns the (pass, kernel) pairs that ran."""
    ran = set()
    counts = []
    for grad, passes in GRADS.items():
        kernels = [kernel for kernel, _ in candidates(case, grad, conv_class, **options)]
        counts.append(len(kernels))
        for number, kernel in enumerate(kernels, 1):
            try:
                check_case(conv_class, case, passes, candidate=number, **options)
            except AssertionError as error:
                raise AssertionError(f"the {kernel} kernel: {error}") from error
            ran.add((grad, kernel))
    for number in range(1, min(counts[1:]) + 1):
        check_case(conv_class, case, ("accumulate",), candidate=number, **options)
    return ran
