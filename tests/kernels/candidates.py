"""Running each kernel that could take a case, not only the one that the planner picks."""

from support import check_candidates, forced, plan_of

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
        try:
            check_candidates(conv_class, case, passes, range(1, len(kernels) + 1), **options)
        except AssertionError as error:
            raise AssertionError(f"of the kernels {kernels}: {error}") from error
        ran.update((grad, kernel) for kernel in kernels)
    check_candidates(conv_class, case, ("accumulate",), range(1, min(counts[1:]) + 1), **options)
    return ran
