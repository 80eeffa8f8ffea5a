"""What runs when a pass is called. A generated module receives a copy of this package.

A call goes through these, in order:

    conv, functional   the public interface
    layer, problem     the options, then the shapes, checked and resolved to numbers
    planner, plans     which kernels compute each result; cached by shapes and strides
    shortcut           the commonest plans again, with less Python
    arrays, host       memory orders, and the device that allocates, copies and launches
    library            the C functions

It imports NumPy and cffi only, and its own modules by relative name.
"""
