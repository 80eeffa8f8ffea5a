"""What a module's C functions return. Programs hold their numbers, so new ones go at the end."""

from convgen.network.module.state import REFUSALS

STATUSES = {
    "OK": "no error",
    "BAD_POINTER": "a pointer is NULL or misaligned, or the network has not been set up",
    "BAD_MEMORY": "the state, the arena or the room for a save is too small",
    "BAD_PROCESSOR": "this processor has none of the module's instruction sets",
    "BAD_OPTION": "a count or a setting is out of its range",
    "BAD_BATCH": "the batch is outside the range that the module was built for",
    "BAD_LABEL": "a label is not one of the classes",
    "NO_FORWARD": "there has been no forward pass since the weights last changed or one failed",
    "NO_INPUT_GRAD": "the module was built without --input-grad",
    "FILE_ERROR": "the file could not be read or written",
    **REFUSALS,
    "OUT_OF_RANGE": "an index, a label or a whole number is out of its range",
    "STOPPED": "should_stop ended the pass",
    "NOT_FINITE": "a gradient is NaN or infinite, so the step changed nothing",
    "EARLIER_FORWARD": (
        "this backward pass may be meant for an earlier forward pass, but only the last is kept; "
        "run forward again, and its backward before any other forward"
    ),
    "INFERENCE_ONLY": "the module was built with --inference, so it cannot train",
    "NOT_PROBABILITIES": (
        "a value or a target lies outside 0 to 1; "
        "for a network that does not end in a sigmoid, use binary_cross_entropy_with_logits"
    ),
}
