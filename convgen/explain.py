"""The path by which pickles of the first release name `Explanation`."""

from convgen.inspection.explain import Explanation

__all__ = ["Explanation"]
