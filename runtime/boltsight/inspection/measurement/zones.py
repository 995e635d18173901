"""The zones about a fastener's axis, in its radii, and the bounds that all measurements share."""

import numpy as np

from boltsight.jit import inlined
from boltsight.reference.heads import MeasuredHead

#: In radii: this far from the axis lies within every hole and on the tip of every stud.
MIDDLE = 0.45
#: In radii: every stud and every recess ends within this.
OUTSIDE_MIDDLE = 0.72
#: In radii: every head has metal out to here, whatever its angle.
WITHIN_FLATS = 0.93
#: In radii: what belongs to a fastener ends within this, be it a flange or a split pin.
FLANGE_REACH = 2.0
#: In radii: a wire is followed this far from the axis.
LOCK_REACH = 2.3
#: In radii: the lowest step that is part of a fastener's shape. Lettering is lower, and a recess is deeper.
LEAST_STEP = 0.1

#: A ring is cut into so many sectors. That gives each flat of a hexagon two halves, which a turn moves opposite ways.
SECTORS = 12
#: Fewer points than this may all be strays.
LEAST_POINTS = 10
#: A place is seen with this share of the points that it would have in full view. Shadow and glare take the others.
SEEN_SHARE = 0.25
#: The share of a zone's points that has to agree. The others may lie on a wire, a glint or an edge.
CLEAR_MAJORITY = 0.7
#: A height that is so many standard deviations off belongs to something else.
OUTLIER_SIGMAS = 3.0

# In radii: a hexagon's corners end at 1.15, and its outline is read with some of the seat beyond them.
_HEAD_REACH = 1.3
# In radii: a square's corners end at 1.41.
_SQUARE_REACH = 1.5


def reach_of(head: MeasuredHead) -> float:
    """In radii: how far from its axis the points lie that a turn can change."""
    return _SQUARE_REACH if head.shape.sides == 4 else _HEAD_REACH


def sectors_of(points: np.ndarray) -> np.ndarray:
    """For (N, 3) points, outside a kernel. They are numbered otherwise than by `sector_of`."""
    return np.floor(np.arctan2(points[:, 1], points[:, 0]) * (SECTORS / (2 * np.pi))).astype(int) % SECTORS


@inlined
def sector_of(x: float, y: float) -> int:
    """Under `SECTORS`, in no order. The signs give the quarter, and tan² 30° = 1/3 cuts that in three."""
    third = (3 * x * x < y * y) + (x * x < 3 * y * y)
    return 6 * (x < 0) + 3 * (y < 0) + third
