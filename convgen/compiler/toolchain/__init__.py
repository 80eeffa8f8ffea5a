"""Text in, libraries out: finding compilers, building, and the kernel cache."""
