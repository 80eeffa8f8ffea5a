"""The shuffle network that transposes a square block of vectors."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Shuffle:
    """`result = pattern(left, right)`, on named vectors."""

    result: str
    pattern: str
    left: str
    right: str


def patterns(lanes: int, part: int) -> dict[str, list[int]]:
    """Lane indices into two joined vectors that are made of 128-bit parts of `part` lanes.

    The transposition uses only zips within a part and moves of whole parts, which are cheap.
    """

    def zipped(start: int) -> list[int]:
        return [
            base + start + lane + side
            for base in range(0, lanes, part)
            for lane in range(part // 2)
            for side in (0, lanes)
        ]

    def every_other(start: int, width: int) -> list[int]:
        bases = range(start * width, 2 * lanes, 2 * width)
        return [base + lane for base in bases for lane in range(width)]

    pairs = [lane + side for lane in range(lanes) for side in (0, lanes)]
    return {
        "zip_low": zipped(0),
        "zip_high": zipped(part // 2),
        "even_parts": every_other(0, part),
        "odd_parts": every_other(1, part),
        "even_lanes": every_other(0, 1),
        "odd_lanes": every_other(1, 1),
        "first_pairs": pairs[:lanes],
        "last_pairs": pairs[lanes:],
    }


def transposition(lanes: int, part: int) -> tuple[list[Shuffle], list[str]]:
    """The shuffles that turn rows `a0, a1, ...` into columns, and the columns' names."""
    names = [f"a{row}" for row in range(lanes)]
    shuffles: list[Shuffle] = []
    letters = iter("bcdefgh")

    def stage(sources: list[tuple[str, int, int]]) -> None:
        letter = next(letters)
        made = [
            Shuffle(f"{letter}{row}", pattern, names[left], names[right])
            for row, (pattern, left, right) in enumerate(sources)
        ]
        shuffles.extend(made)
        names[:] = [shuffle.result for shuffle in made]

    def zipping(row: int) -> tuple[str, int, int]:
        left = row - row % part + row % part // 2
        return "zip_high" if row % 2 else "zip_low", left, left + part // 2

    def unzipping(row: int) -> tuple[str, int, int]:
        odd, place = divmod(row, lanes // 2)
        left = place // part * 2 * part + row % part
        return "odd_parts" if odd else "even_parts", left, left + part

    for _ in range(part.bit_length() - 1):
        stage([zipping(row) for row in range(lanes)])
    for _ in range((lanes // part).bit_length() - 1):
        stage([unzipping(row) for row in range(lanes)])
    return shuffles, names


def picks(lanes: int, wanted: list[int]) -> list[list[int]]:
    """Shuffles that collect the `wanted` lanes of several joined vectors into one.

    The first takes vectors 0 and 1, and each later one the result so far and the next vector.
    """
    steps = [[index if index < 2 * lanes else 0 for index in wanted]]
    for vector in range(2, max(wanted) // lanes + 1):
        chosen = enumerate(wanted)
        steps.append([lanes + at % lanes if at // lanes == vector else i for i, at in chosen])
    return steps


def deals(lanes: int, length: int) -> dict[str, list[list[list[int]]]]:
    """The `picks` of each vector, in transposing `lanes` adjacent rows of a few elements.

    To "load" makes a vector of each column, and to "store" puts the rows back.
    """
    columns = [[row * length + column for row in range(lanes)] for column in range(length)]
    rows = [column * lanes + row for row in range(lanes) for column in range(length)]
    return {
        "load": [picks(lanes, wanted) for wanted in columns],
        "store": [picks(lanes, rows[at : at + lanes]) for at in range(0, len(rows), lanes)],
    }
