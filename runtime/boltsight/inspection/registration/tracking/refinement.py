"""How a window's slopes differ from a reference map's near a path, between whole cells. Lengths are in cells."""

from typing import NamedTuple

import numpy as np

from boltsight.geometry import blocks, lanes
from boltsight.geometry.blocks import WIDTH, if_known
from boltsight.geometry.lanes import Lanes, load, store
from boltsight.inspection.certainty import OUTLIER_SIGMAS
from boltsight.inspection.registration.reference_map import ACROSS, ALONG, FULL_SLOPE, MIXED, NO_SLOPE, UNIT_DETAIL
from boltsight.inspection.registration.tracking.beam_search import STANDING
from boltsight.jit import inlined, kernel

#: The slope of 4°. A scan that leans or yaws more is of a still part in another pose, which a rigid fit places better.
MOST_TILT = 0.07

_NO_INFORMATION = float(np.finfo(np.float32).eps)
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


class RowPlaces(NamedTuple):
    """Where each row would lie by its own shapes alone, and the inverse variances of that."""

    rows: np.ndarray
    along: np.ndarray
    shifts: np.ndarray
    across: np.ndarray
    #: For all of them.
    yaw: float
    yaw_sigma: float


@kernel
def row_places(at: Placement, sums: np.ndarray) -> RowPlaces:
    """One step of Gauss-Newton, from the `row_sums` at a placement."""
    yaw_information = (OUTLIER_SIGMAS / MOST_TILT) ** 2
    yaw_pull = 0.0
    for row in sums:
        # Within a row, places differ by the yaw alone. So each row's own place is eliminated.
        arm = row.shared / (row.along + _NO_INFORMATION)
        yaw_information += row.yaw - arm * row.shared
        yaw_pull += row.yaw_pull - arm * row.along_pull
    yaw_step = yaw_pull / yaw_information
    rows, along, shifts, across = np.empty(len(sums)), np.empty(len(sums)), np.empty(len(sums)), np.empty(len(sums))
    for r, row in enumerate(sums):
        along[r] = row.along + _NO_INFORMATION
        across[r] = row.across + _NO_INFORMATION
        rows[r] = at.rows[r] + (row.along_pull - row.shared * yaw_step) / along[r]
        shifts[r] = at.shifts[r] + row.across_pull / across[r]
    return RowPlaces(rows, along, shifts, across, at.yaw + yaw_step, yaw_information**-0.5)


@kernel
def row_sums(scan: np.ndarray, stored: np.ndarray, at: Placement) -> np.ndarray:
    """`ROW_SUMS` for each row of (rows, 3, columns) slopes. A slow row counts for the length that it covers."""
    lanes.keep_loops()
    sums = np.zeros(len(scan), ROW_SUMS)
    columns = scan.shape[2]
    first_row, end_row = _rows_under(at, columns, len(stored))
    own, theirs = _as_floats(scan), _as_floats(stored[first_row:end_row])
    slopes = np.empty(own.shape[1:], np.float32)
    zero = lanes.splat(0.0, WIDTH)
    for r in range(len(scan)):
        _at_nominal_speed(own, r, at.speeds[r], slopes)
        shift = int(np.floor(at.shifts[r]))
        across = across_pull = along = along_pull = shared = yaw = yaw_pull = both = of_scan = of_stored = zero
        for c in range(max(0, -shift), min(columns, stored.shape[2] - shift), WIDTH):
            arms = lanes.convert(blocks.lane_numbers(), np.float32) + (c + 0.5 - columns / 2)
            ys = arms * at.yaw + (at.rows[r] - first_row)
            # A yaw is so slight that the same two rows serve a whole block.
            i = int(np.floor(lanes.lane(ys, WIDTH // 2)))
            if not 0 <= i < len(theirs) - 1:
                continue
            for kind in (ACROSS, ALONG, MIXED):
                p = load(slopes, kind * own.shape[2] + c, WIDTH)
                q, by_y, by_x = _bilinear(theirs, kind, i, c + shift, ys - i, at.shifts[r] - shift)
                is_known = p + q
                p, q = if_known(is_known, p, 0), if_known(is_known, q, 0)
                # The weight falls to 0 as either slope fades, so that a new or a lost edge does not pull.
                weight = max(p * q, 0) * (2 / _SLOPE_SIGMA**2) / (p * p + q * q + _SLOPE_SIGMA)
                gradient = if_known(is_known, by_x if kind == ACROSS else by_y, 0)
                information, pull = weight * gradient * gradient, weight * gradient * (p - q)
                if kind == ACROSS:
                    across, across_pull = across + information, across_pull + pull
                else:
                    along, along_pull = along + information, along_pull + pull
                    shared = shared + information * arms
                    yaw, yaw_pull = yaw + information * arms * arms, yaw_pull + pull * arms
                if kind == MIXED:
                    both, of_scan, of_stored = both + p * q, of_scan + p * p, of_stored + q * q
        row, pace = sums[r], min(abs(at.speeds[r]), 1.0)
        row.across, row.across_pull = blocks.total(across), blocks.total(across_pull)
        row.along, row.along_pull = pace * blocks.total(along), pace * blocks.total(along_pull)
        row.yaw, row.yaw_pull = pace * blocks.total(yaw), pace * blocks.total(yaw_pull)
        row.shared = pace * blocks.total(shared)
        row.both = pace * blocks.total(both) / UNIT_DETAIL
        row.scan = pace * blocks.total(of_scan) / UNIT_DETAIL
        row.stored = pace * blocks.total(of_stored) / UNIT_DETAIL
    return sums


@inlined
def _rows_under(at: Placement, columns: int, count: int) -> tuple[int, int]:
    """From which of the map's rows up to which a placement reaches."""
    lowest, highest = np.inf, -np.inf
    for row in at.rows:
        lowest, highest = min(lowest, row), max(highest, row)
    reach = abs(at.yaw) * columns + 2
    return int(min(max(lowest - reach, 0), count)), int(min(max(highest + reach, 0), count))


@kernel
def _as_floats(slopes: np.ndarray) -> np.ndarray:
    """With NaN where there is none, and in a block of further columns."""
    rows, kinds, columns = slopes.shape
    floats = np.empty((rows, kinds, columns + WIDTH), np.float32)
    for row in range(rows):
        for kind in range(kinds):
            for c in range(columns):
                slope = slopes[row, kind, c]
                floats[row, kind, c] = np.float32(np.nan) if slope == NO_SLOPE else np.float32(slope)
            store(floats, (row * kinds + kind) * floats.shape[2] + columns, lanes.splat(np.nan, WIDTH))
    return floats


@inlined
def _at_nominal_speed(scan: np.ndarray, r: int, speed: float, slopes: np.ndarray) -> None:
    """Fill (3, columns) `slopes` with a row's, as a scan that runs forward at the nominal speed would have them.

    In a slow scan, the rows of one edge lie closer together than in the map. So they are spread out.
    """
    pace = min(max(abs(speed), STANDING), 1.0)
    # A triangle of this half width has the variance that a slope's own blur lacks at that pace.
    reach = np.sqrt(1 + 4.5 * (1 / pace**2 - 1))
    near_rows = range(max(0, r - int(reach - 0.5)), min(len(scan), r + int(reach - 0.5) + 1))
    total = 0.0
    for near in near_rows:
        total += reach - abs(near - r)
    factor = np.copysign(1 / (total * pace), speed)
    columns = scan.shape[2]
    for kind in (ACROSS, ALONG, MIXED):
        for c in range(0, columns, WIDTH):
            c = min(c, columns - WIDTH)
            own = load(scan, (3 * r + kind) * columns + c, WIDTH)
            if kind != ACROSS:
                spread = lanes.splat(0.0, WIDTH)
                for near in near_rows:
                    other = load(scan, (3 * near + kind) * columns + c, WIDTH)
                    spread = spread + if_known(other, other, 0) * (reach - abs(near - r))
                own = if_known(own, min(max(spread * factor, -FULL_SLOPE), FULL_SLOPE), np.nan)
            store(slopes, kind * columns + c, own)


@inlined
def _bilinear(stored: np.ndarray, kind: int, i: int, j: int, down: Lanes, right: float) -> tuple[Lanes, Lanes, Lanes]:
    """A block of slopes between cells, and their derivatives by y and by x. NaN where one of four cells has none."""
    at = (3 * i + kind) * stored.shape[2] + j
    a, b = load(stored, at, WIDTH), load(stored, at + 1, WIDTH)
    at += 3 * stored.shape[2]
    c, d = load(stored, at, WIDTH), load(stored, at + 1, WIDTH)
    near, far = a + (b - a) * right, c + (d - c) * right
    return near + down * (far - near), far - near, b - a + down * (d - c - b + a)
