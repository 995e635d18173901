"""The kinds of fastener, and what their shapes mean for measuring them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

#: The number of sides of an outline that has none.
ROUND = 0


@dataclass(frozen=True)
class Shape:
    """A radius is half the width: across the flats, or the diameter of a round head."""

    #: How many times in a full turn it looks the same.
    symmetry: int
    #: Of the outline that gives its width.
    sides: int
    #: In radii: the ring that is flat on every make, clear of chamfer, lettering, stud and recess. None on a dome.
    flat: tuple[float, float] | None
    middle: Literal["solid", "recess", "stud"]
    #: The half width of that outline, in radii. A twelve-point head's runs between its points and its notches.
    outline: float = 1.0


KINDS: Mapping[str, Shape] = {
    "hex_head": Shape(6, 6, (0.55, 0.88), "solid"),
    "nut": Shape(6, 6, (0.72, 0.92), "stud"),
    "socket_cap": Shape(6, ROUND, (0.68, 0.9), "recess"),
    "button_head": Shape(6, ROUND, None, "recess"),
    "countersunk": Shape(6, ROUND, (0.55, 0.88), "recess"),
    "square_head": Shape(4, 4, (0.55, 0.88), "solid"),
    "twelve_point": Shape(12, 12, (0.7, 0.92), "solid", 1.075),
    "castle_nut": Shape(6, 6, (0.72, 0.92), "stud"),
    "cap_nut": Shape(6, 6, None, "solid"),
    "square_nut": Shape(4, 4, (0.72, 0.92), "stud"),
}

_UNLISTED = Shape(1, ROUND, None, "solid")


def shape_of(kind: str) -> Shape:
    """Nothing is assumed of a kind that only a user's own model knows: it has no symmetry, and no flat top."""
    return KINDS.get(kind, _UNLISTED)
