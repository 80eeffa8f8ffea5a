"""A compiler for convolution backward passes."""
