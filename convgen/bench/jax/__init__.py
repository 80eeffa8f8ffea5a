"""The race against XLA: layers and whole training steps, with `convgen.jax` on against off."""
