"""What the planners take a GPU to be. These are estimates, from an H100's data sheet."""

#: Blocks of a dense kernel that keep a GPU busy, and blocks of a staged one.
BUSY_BLOCKS, BUSY_STAGED_BLOCKS = 256, 1056

#: The limits on splitting a sum to get them. One part of one weight may take more bytes.
LEAST_PART_TERMS, MOST_PARTS, PARTS_BYTES = 512, 256, 128 << 20

#: The shared memory that a block gets without asking, and the threads of a staged kernel.
STAGED_BYTES, STAGED_THREADS = 48 << 10, 256

#: The shared memory that a block of any GPU can ask for.
MOST_SHARED_BYTES = 64 << 10

#: The threads of a block, in kernels that take an element or a vector a thread.
ELEMENTWISE_THREADS = 256

WORKSPACE_ALIGNMENT = 256
