"""The one relation of a convolution and what follows from it: all of convgen's maths.

`axis` states the relation, `rules` holds the two ways of reasoning that are allowed, and
`windows`, `sizes` and `paddings` apply them. `relations` lists what is printed as C and Python.
"""
