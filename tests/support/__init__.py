"""What tests of any target share: cases, a reference, and the comparison of the two."""

import pytest

pytest.register_assert_rewrite("support.checks", "support.rough")

from .cases import Case, cases, in_order, random_case  # noqa: E402
from .checks import PASSES, assert_close, check_candidates, check_case, error, forced, plan_of  # noqa: E402
from .reference import Reference  # noqa: E402

__all__ = [
    "PASSES",
    "Case",
    "Reference",
    "assert_close",
    "cases",
    "check_candidates",
    "check_case",
    "error",
    "forced",
    "in_order",
    "plan_of",
    "random_case",
]
