"""How a window's slopes differ from a reference map's near a path, between whole cells. Lengths are in cells."""

from typing import NamedTuple

import numpy as np

from boltsight.inspection.registration.reference_map import ACROSS, ALONG, FULL_SLOPE, MIXED, NO_SLOPE, UNIT_DETAIL
from boltsight.inspection.registration.tracking.beam_search import STANDING
from boltsight.jit import inlined, kernel

# The error of a stored slope. Generous, as blurred neighbours share their errors.
_SLOPE_SIGMA = FULL_SLOPE / 2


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
    """`ROW_SUMS` for each row of (rows, 3, columns) slopes. A slow row counts for the length that it covers."""
    sums = np.zeros(len(scan), ROW_SUMS)
    slopes = np.empty(scan.shape[1:], np.float32)
    for r in range(len(scan)):
        row = sums[r]
        pace = min(abs(at.speeds[r]), 1.0)
        _at_nominal_speed(scan, r, at.speeds[r], slopes)
        for c in range(scan.shape[2]):
            arm = c + 0.5 - scan.shape[2] / 2
            y, x = at.rows[r] + at.yaw * arm, c + at.shifts[r]
            if not (0 <= y < len(stored) - 1 and 0 <= x < stored.shape[2] - 1):
                continue
            for kind in (ACROSS, ALONG, MIXED):
                own = slopes[kind, c]
                if scan[r, kind, c] == NO_SLOPE or (kind != MIXED and not own):
                    continue
                theirs, by_y, by_x = _bilinear(stored, kind, y, x)
                if kind == MIXED and not np.isnan(theirs):
                    row.both += pace * own * theirs / UNIT_DETAIL
                    row.scan += pace * own * own / UNIT_DETAIL
                    row.stored += pace * theirs * theirs / UNIT_DETAIL
                # The weight falls to 0 as either slope fades, so that a new or a lost edge does not pull.
                if not own * theirs > 0:
                    continue
                weight = 2 * own * theirs / (own * own + theirs * theirs + _SLOPE_SIGMA) / _SLOPE_SIGMA**2
                weight *= 1.0 if kind == ACROSS else pace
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
def _at_nominal_speed(scan: np.ndarray, r: int, speed: float, slopes: np.ndarray) -> None:
    """Fill (3, columns) `slopes` with a row's, as a scan that runs forward at the nominal speed would have them.

    In a slow scan, the rows of one edge lie closer together than in the map. So they are spread out.
    """
    pace = min(max(abs(speed), STANDING), 1.0)
    # A triangle of this half width has the variance that a slope's own blur lacks at that pace.
    reach = np.sqrt(1 + 4.5 * (1 / pace**2 - 1))
    slopes[:] = 0
    total = 0.0
    for near in range(max(0, r - int(reach - 0.5)), min(len(scan), r + int(reach - 0.5) + 1)):
        weight = np.float32(reach - abs(near - r))
        total += float(weight)
        for kind in (ALONG, MIXED):
            for c in range(scan.shape[2]):
                slopes[kind, c] += weight * (scan[near, kind, c] if scan[near, kind, c] != NO_SLOPE else 0)
    factor = np.float32(np.copysign(1 / (total * pace), speed))
    for c in range(scan.shape[2]):
        slopes[ACROSS, c] = scan[r, ACROSS, c]
        for kind in (ALONG, MIXED):
            slopes[kind, c] = min(max(factor * slopes[kind, c], -FULL_SLOPE), FULL_SLOPE)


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
