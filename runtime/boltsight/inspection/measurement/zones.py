"""The zones about a fastener's axis, in its radii."""

import math

import numpy as np

from boltsight.jit import inlined
from boltsight.reference.heads import MeasuredHead

#: In radii: this far from the axis lies within every hole and on the tip of every stud.
MIDDLE = 0.45
#: In radii: every stud and every recess ends within this.
OUTSIDE_MIDDLE = 0.72
#: In radii: every head has metal out to here, whatever its angle.
WITHIN_FLATS = 0.93
#: In radii: what belongs to a fastener ends within this, but for its lock.
FLANGE_REACH = 2.0
#: In radii: a lock is followed this far from the axis.
LOCK_REACH = 2.3
#: In radii: the lowest step that is part of a fastener's shape. Lettering is lower, and a recess is deeper.
LEAST_STEP = 0.1
#: In radii: no head is lower than this, unless it is flush. What lies farther over or under a top is no part of it.
LOWEST_HEAD = 0.5
#: The share of a head's height that is surely its own. Lower down there may be a washer, or the tongue of a tab.
OWN_SHARE = 2 / 3
#: In mm: the standard deviation by which the points of two scans differ on clean metal, at most.
CLEAN_NOISE_MM = 0.085

#: A ring is cut into so many sectors. That gives each flat of a hexagon two halves, which a turn moves opposite ways.
SECTORS = 12


def reach_of(head: MeasuredHead) -> float:
    """In radii: how far from its axis the points lie that a turn can change. That is a step beyond its corners."""
    sides = min(head.shape.sides or 6, 6)
    return 1 / math.cos(math.pi / sides) + LEAST_STEP


def sectors_of(points: np.ndarray) -> np.ndarray:
    """For (N, 3) points, outside a kernel. They are numbered otherwise than by `sector_of`."""
    return np.floor(np.arctan2(points[:, 1], points[:, 0]) * (SECTORS / (2 * np.pi))).astype(int) % SECTORS


@inlined
def sector_of(x: float, y: float) -> int:
    """Under `SECTORS`, in no order. The signs give the quarter, and tan² 30° = 1/3 cuts that in three."""
    third = (3 * x * x < y * y) + (x * x < 3 * y * y)
    return 6 * (x < 0) + 3 * (y < 0) + third
