"""From the whole cells of a beam's path to where each row lies between them. Lengths are in cells."""

import math
from typing import NamedTuple

import numpy as np

from boltsight.geometry import blocks
from boltsight.inspection.registration.reference_map import CLOSE_CORRELATION, SAME_CELLS
from boltsight.inspection.registration.residual_map import SHAPE_ROWS, Agreement
from boltsight.inspection.registration.tracking.beam_search import SETTLING_ROWS, STANDING
from boltsight.inspection.registration.tracking.refinement import Placement, row_places, row_sums
from boltsight.inspection.registration.tracking.smoother import freedom_of, gradient, robust_curve
from boltsight.inspection.registration.uncertainty import RowErrors
from boltsight.jit import inlined, kernel

#: The odds that a path has slipped onto other shapes near a wide place.
NEAR_SLIP_ODDS = 0.1


class Start(NamedTuple):
    """What is known of a window's first row, from the window before it."""

    y: float
    y_sigma: float
    shift: float
    speed: float
    yaw: float
    #: The odds that it has slipped on the way there.
    slip_odds: float


#: For a path that no window comes before.
NO_START = Start(0.0, math.inf, 0.0, 0.0, 0.0, 0.0)


class Refinement(NamedTuple):
    at: Placement
    errors: RowErrors
    #: The first and the last of the rows that its own shapes place to within a cell.
    anchored: tuple[int, int]


class FittedPath(NamedTuple):
    refinement: Refinement
    #: For each row: from 0 where the vehicle cruises, to 1 where it is free to brake or to start.
    freedom: np.ndarray
    #: For each row.
    agreement: Agreement
    #: Of all rows.
    correlation: float


@kernel
def fit_path(
    scan: np.ndarray, stored: np.ndarray, detail: np.ndarray, steps: np.ndarray, start: Start, is_last: bool
) -> FittedPath:
    """From (rows, 3, columns) slopes, and the `detail` of the scan's. It mends the `STEP`s where those are unlikely."""
    _drop_excursions(steps)
    at = _placement_of(steps, start.yaw)
    freedom = freedom_of(at.rows, at.speeds)
    sums = row_sums(scan, stored, at)
    # Where nearly all fits, no part has moved, and each bend of a cruising path is the vehicle's own.
    is_rigid = cruises(freedom) and _correlation(_agreement_of(sums)) > CLOSE_CORRELATION
    # The beam's path is within a cell, so two steps of Gauss-Newton will do.
    at, _, (first, last) = _refined(at, sums, steps, start, freedom, is_rigid)
    if last - first > SETTLING_ROWS:
        _keep_speed(at, steps, freedom, first, first + SETTLING_ROWS, (0, first))
        if is_last:
            _keep_speed(at, steps, freedom, last, last - SETTLING_ROWS, (last, len(steps)))
    refinement = _refined(at, row_sums(scan, stored, at), steps, start, freedom, is_rigid)
    agreement = _agreement_of(row_sums(scan, stored, refinement.at))
    for r, speed in enumerate(refinement.at.speeds):
        # A vehicle that stands shows no corners. Without this, a path could stand through all that does not fit.
        agreement.scan[r] += detail[r] * (abs(speed) < STANDING / 2)
    return FittedPath(refinement, freedom, agreement, _correlation(agreement))


@kernel
def cruises(freedom: np.ndarray) -> bool:
    """Whether in these rows it neither halts nor changes its speed by much."""
    most = 0.0
    for each in freedom:
        most = max(most, each)
    return most < 0.5


@kernel
def _placement_of(steps: np.ndarray, yaw: float) -> Placement:
    at = Placement(np.empty(len(steps)), np.empty(len(steps)), np.empty(len(steps)), yaw)
    for r, step in enumerate(steps):
        at.rows[r], at.shifts[r], at.speeds[r] = step.row, step.shift, step.speed
    return at


@kernel
def _agreement_of(sums: np.ndarray) -> Agreement:
    agreement = Agreement(np.empty(len(sums)), np.empty(len(sums)), np.empty(len(sums)))
    for r, row in enumerate(sums):
        agreement.both[r], agreement.scan[r], agreement.stored[r] = row.both, row.scan, row.stored
    return agreement


@inlined
def _correlation(agreement: Agreement) -> float:
    both = scan = stored = 0.0
    for r in range(len(agreement.both)):
        both, scan, stored = both + agreement.both[r], scan + agreement.scan[r], stored + agreement.stored[r]
    return both / math.sqrt(scan * stored) if scan * stored else 0.0


@kernel
def _refined(
    at: Placement, sums: np.ndarray, steps: np.ndarray, start: Start, freedom: np.ndarray, is_rigid: bool
) -> Refinement:
    count = len(steps)
    measured, along, measured_shifts, across, yaw, yaw_sigma = row_places(at, sums)
    anchored = _anchored(along, start)
    if start.y_sigma < np.inf:
        measured[0], along[0] = start.y - 0.5, start.y_sigma**-2
    traced, all_free = _placement_of(steps, yaw), np.ones(count)
    rows = robust_curve(traced.rows, measured, along, all_free if is_rigid else freedom)
    shifts = robust_curve(traced.shifts, measured_shifts, across, all_free)
    speeds = gradient(rows.values) if count > 1 else at.speeds
    errors = RowErrors(np.empty(count), np.empty(count), np.empty(count), np.empty(count), yaw_sigma)
    for r in range(count):
        errors.along[r], errors.across[r] = np.sqrt(rows.variances[r]), np.sqrt(shifts.variances[r])
        errors.stretch[r] = np.sqrt(rows.slope_variances[r]) / max(abs(speeds[r]), STANDING)
        errors.rival_odds[r] = steps[r].rival_odds
    return Refinement(Placement(rows.values, shifts.values, speeds, yaw), errors, anchored)


@inlined
def _anchored(along: np.ndarray, start: Start) -> tuple[int, int]:
    """From the inverse variances of the rows' own places."""
    first, last = (0 if start.y_sigma < np.inf else len(along)), 0
    for r in range(len(along)):
        if along[r] > 1:
            first, last = min(first, r), r
    return min(first, last), last


@inlined
def _keep_speed(
    at: Placement, steps: np.ndarray, freedom: np.ndarray, outer: int, inner: int, beyond: tuple[int, int]
) -> None:
    """Beyond its outermost shapes it keeps its speed, for a short way.

    The beam would stop short of a first or a last row of bolts that is lost, as no later shape speaks against that.
    """
    first, end = beyond
    outer_row, speed = at.rows[outer], (at.rows[outer] - at.rows[inner]) / (outer - inner)
    is_short = (end - first) * max(abs(speed), STANDING) <= SHAPE_ROWS
    farthest = 0.0
    for r in range(first, end):
        farthest = max(farthest, abs(outer_row + speed * (r - outer) - steps[r].row))
    if is_short and farthest > SAME_CELLS:
        for r in range(first, end):
            at.rows[r], at.speeds[r], freedom[r] = outer_row + speed * (r - outer), speed, 0
            steps[r].row, steps[r].speed, steps[r].rival_odds = int(np.rint(at.rows[r])), speed, NEAR_SLIP_ODDS


@kernel
def _drop_excursions(steps: np.ndarray) -> None:
    """A bogie lies to the side for all its length. A path that soon comes back has followed a lever."""
    rows = len(steps)
    # Mirrored at both ends.
    shifts = np.empty(rows + 2 * SHAPE_ROWS, np.float32)
    for at in range(len(shifts)):
        folded = (at - SHAPE_ROWS) % max(2 * rows - 2, 1)
        shifts[at] = steps[min(folded, 2 * rows - 2 - folded)].shift
    for r in range(rows):
        near = shifts[r : r + 2 * SHAPE_ROWS + 1]
        farther_off = 0
        for shift in near:
            farther_off += abs(shift - steps[r].shift) > 1
        # The median is dear, and can lie that far off only where most do.
        usual = int(blocks.median(near.copy())) if farther_off > SHAPE_ROWS else steps[r].shift
        if abs(usual - steps[r].shift) > 1:
            steps[r].shift = usual
