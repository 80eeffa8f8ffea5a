"""What runs when a pass is called. A generated module receives a copy of the part that it uses.

A call goes through these, in order:

    conv, functional   the public interface
    layer, problem     the options, then the shapes, checked and resolved to numbers
    planner, steps     which kernels compute each result
    plans              that as data, its one executor, and its one cache
    device             what allocates, copies and launches: `host`, `tensors` or `gpu`
    kernel, library    one pass of a C library, and the loader of that library

It imports NumPy and cffi only, and its own modules by relative name.
"""
