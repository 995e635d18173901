"""How a window's slopes differ from a reference map's near a path, between whole cells. Lengths are in cells."""

from typing import NamedTuple

import numpy as np

from boltsight.inspection.registration.reference_map import ACROSS, ALONG, MIXED, NO_SLOPE, UNIT_DETAIL
from boltsight.jit import inlined, kernel

# The error of a stored slope, of which a full step has 96. Generous, as blurred neighbours share their errors.
_SLOPE_SIGMA = 40.0


class Placement(NamedTuple):
    """Where each row's middle column lies in the map, and how fast it moves on."""

    rows: np.ndarray
    shifts: np.ndarray
    speeds: np.ndarray
    #: How y grows with x.
    yaw: float


#: One row's Gauss-Newton sums: the information and the gradient for moving it along, for moving it across and for its
#: yaw, and what the first and the last share. The rest are its `Agreement` of mixed derivatives.
_SUMS = ("along", "along_pull", "across", "across_pull", "yaw", "yaw_pull", "shared", "both", "scan", "stored")
ROW_SUMS = np.dtype([(name, np.float64) for name in _SUMS])


@kernel
def row_sums(scan: np.ndarray, stored: np.ndarray, at: Placement) -> np.ndarray:
    """`ROW_SUMS` for each row of (rows, 3, columns) slopes. A slope pulls only where both show it, in the same sense."""
    sums = np.zeros(len(scan), ROW_SUMS)
    for r in range(len(scan)):
        row = sums[r]
        sense = -1.0 if at.speeds[r] < 0 else 1.0
        pace = min(abs(at.speeds[r]), 1.0)
        for c in range(scan.shape[2]):
            arm = c + 0.5 - scan.shape[2] / 2
            y, x = at.rows[r] + at.yaw * arm, c + at.shifts[r]
            if not (0 <= y < len(stored) - 1 and 0 <= x < stored.shape[2] - 1):
                continue
            for kind in (ACROSS, ALONG, MIXED):
                if scan[r, kind, c] == NO_SLOPE or (kind != MIXED and not scan[r, kind, c]):
                    continue
                own = scan[r, kind, c] * (1.0 if kind == ACROSS else sense)
                theirs, by_y, by_x = _bilinear(stored, kind, y, x)
                if kind == MIXED and not np.isnan(theirs):
                    row.both += own * theirs * pace / UNIT_DETAIL
                    row.scan += own * own / UNIT_DETAIL
                    row.stored += (theirs * pace) ** 2 / UNIT_DETAIL
                # The weight falls to 0 as either slope fades, so that a new or a lost edge does not pull.
                if not own * theirs > 0:
                    continue
                weight = 2 * own * theirs / (own * own + theirs * theirs + _SLOPE_SIGMA) / _SLOPE_SIGMA**2
                pull = weight * (own - theirs)
                if kind == ACROSS:
                    row.across += weight * by_x * by_x
                    row.across_pull += pull * by_x
                else:
                    row.along += weight * by_y * by_y
                    row.along_pull += pull * by_y
                    row.shared += weight * by_y * by_y * arm
                    row.yaw += weight * (by_y * arm) ** 2
                    row.yaw_pull += pull * by_y * arm
    return sums


@inlined
def _bilinear(stored: np.ndarray, kind: int, y: float, x: float) -> tuple[float, float, float]:
    """A slope between cells, and its derivatives by y and by x. NaN where one of the four cells has none."""
    i, j = int(y), int(x)
    a, b = float(stored[i, kind, j]), float(stored[i, kind, j + 1])
    c, d = float(stored[i + 1, kind, j]), float(stored[i + 1, kind, j + 1])
    if min(a, b, c, d) == NO_SLOPE:
        return np.nan, np.nan, np.nan
    near, far = a + (x - j) * (b - a), c + (x - j) * (d - c)
    return near + (y - i) * (far - near), far - near, b - a + (y - i) * (d - c - b + a)
