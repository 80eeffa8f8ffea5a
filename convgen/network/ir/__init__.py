"""The intermediate representation: typed tensors, operations on them, and their builder."""
