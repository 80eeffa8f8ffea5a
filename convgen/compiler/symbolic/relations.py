"""The derivations that are printed as functions, in C and in Python."""

from convgen.compiler.symbolic import causality, modes, paddings, sizes, windows

#: Each comes after those that it is made of.
RELATIONS = (
    windows.INPUT_POSITION,
    windows.EXTENT,
    windows.FIRST_OUTPUT,
    windows.LAST_OUTPUT,
    windows.FIRST_TAP,
    windows.LAST_TAP,
    windows.PHASE,
    windows.TAP_PERIOD,
    windows.OUTPUT_PERIOD,
    sizes.PADDED_SIZE,
    sizes.OUTPUT_SIZE,
    sizes.OUTPUT_PADDING,
    sizes.TRANSPOSED_OUTPUT_SIZE,
    sizes.TRANSPOSED_OUTPUT_PADDING,
    sizes.OUTPUT_PADDING_LIMIT,
    paddings.FULL_PADDING,
    paddings.SAME_SIZE,
    paddings.SAME_TRANSPOSED_SIZE,
    paddings.SAME_PADDING,
    paddings.SAME_PAD_BEFORE,
    paddings.SAME_PAD_AFTER,
    causality.IS_CAUSAL,
    modes.PERIODS["reflect"],
    modes.PADDED_PERIOD,
    *modes.REACHES.values(),
    *modes.SOURCES.values(),
    modes.PADDED_SOURCE,
)
