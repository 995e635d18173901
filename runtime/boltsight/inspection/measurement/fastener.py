"""Measures one fastener: lays a scan's points on all of its stored patch, and then on its head alone."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from boltsight import geometry
from boltsight.geometry import blocks
from boltsight.geometry.frames import moved
from boltsight.geometry.rings import count_in_ring, distances_from_axis
from boltsight.inspection.angles import LEAST_SIGMA_DEG
from boltsight.inspection.certainty import CLEAR_MAJORITY, LEAST_POINTS, OUTLIER_SIGMAS
from boltsight.inspection.measurement import surface_fit
from boltsight.inspection.measurement.angles import has_turned
from boltsight.inspection.measurement.height_maps import SmoothMap, residuals, shifting_moves, turning_moves
from boltsight.inspection.measurement.lifts import FaceLevel, Rise, lift_over_seat, lift_over_stud, seat_of
from boltsight.inspection.measurement.locks import lock_of
from boltsight.inspection.measurement.marks import Marks, marks_of, stored_marks, turn_by_marks
from boltsight.inspection.measurement.readings import Lift, Measurement, Presence, Reading
from boltsight.inspection.measurement.seats import head_is_gone, seat_is_empty, shows_hole_or_stud, still_stands
from boltsight.inspection.measurement.surface_fit import ENTRIES, STRETCH, TURN, X, Y, Z, freedom, posed
from boltsight.inspection.measurement.template import HeadShape, Template, template_of
from boltsight.inspection.measurement.thinning import sample, spacing_on_rim, thinned
from boltsight.inspection.measurement.turns import HeadEdge, HeadFit, edge_of, fit_head
from boltsight.inspection.measurement.zones import OWN_SHARE, SECTORS, reach_of
from boltsight.inspection.registration.residual_map import APART_MM
from boltsight.jit import inlined, kernel
from boltsight.reference.heads import MeasuredHead

#: How far registration may leave a patch from its place.
PATCH_FREEDOM = freedom(shift_mm=2.0, stretch=0.06, shear=0.02, height_mm=3.0, tilt=0.04)
#: So many points are enough to place a patch, and a third of them to choose among the shifts.
PATCH_POINTS = 850
# In cells: the shifts that are tried before the patch is fitted.
_SHIFTS = shifting_moves([0, -1, 1, -2, 2], [0, -1, 1, -2, 2])


@dataclass(frozen=True, eq=False)
class Comparison:
    measurement: Measurement
    #: The scan's points, laid on the stored seat, from the stored head's center.
    offsets: np.ndarray = field(repr=False)


class _HeadReadings(NamedTuple):
    """Of a head that shows. Angles are in radians."""

    turn: float
    #: NaN where the turn could not be measured.
    turn_sigma: float
    marks: Marks
    lift: Rise
    stud_lift: Rise


class _OnHead(NamedTuple):
    """A scan that is laid on a head. Its heights stay those over the seat."""

    scan: np.ndarray
    #: The same points, from the stored head's center.
    offsets: np.ndarray
    spacing: float
    #: None where the head does not show.
    readings: _HeadReadings | None


def compare(head: MeasuredHead, stored_spacing: float, offsets: np.ndarray, spacing: float) -> Comparison:
    """`offsets` is (N, 3) float32 points from where the head's center is expected, to within 3 mm."""
    offsets, scan = thinned(offsets, head, spacing)
    if not count_in_ring(scan, 0.0, float(reach_of(head) * head.radius)):
        return Comparison(Measurement("blank"), offsets)
    if not len(head.patch):
        return Comparison(Measurement("hole" if seat_is_empty(head, scan, spacing) else "obscured"), offsets)
    template = template_of(head, stored_spacing)
    pose, levelled, may_be_gone = _lay_on_patch(template.shape, scan)
    if may_be_gone and head_is_gone(template, levelled, spacing):
        presence: Presence = "hole" if shows_hole_or_stud(template, levelled) else "bare"
        return Comparison(Measurement(presence), geometry.transform(levelled, template.shape.to_offsets))
    on_head = _lay_on_head(template.shape, edge_of(template), stored_marks(template), scan, pose, float(spacing))
    return Comparison(_measurement(template, on_head), on_head.offsets)


def _measurement(template: Template, on_head: _OnHead) -> Measurement:
    if (read := on_head.readings) is None:
        return Measurement("obscured")
    turn = None if math.isnan(read.turn_sigma) else Reading(math.degrees(read.turn), math.degrees(read.turn_sigma))
    # Lettering that lies to one side takes a small error of the fit for a turn. So marks only help a rough reading.
    if turn and read.marks.are_clear and turn.sigma > LEAST_SIGMA_DEG:
        turn = turn.combined(turn_by_marks(template, read.marks, read.turn))
    if turn and has_turned(turn) and _has_swung(template.shape, on_head.scan, read.turn):
        turn = turn.widened(turn.value / 2, less=turn.value / 2)
    return Measurement(
        "there",
        turn=turn,
        flats=read.marks.flats if turn and read.marks.are_clear else None,
        marks_lead=read.marks.lead,
        lift=_as_a_lift(read.lift),
        stud_lift=_as_a_lift(read.stud_lift),
        lock=lock_of(template, on_head.scan, on_head.spacing, read.turn),
    )


def _as_a_lift(rise: Rise) -> Lift | None:
    return None if math.isnan(rise.value) else Lift(*rise)


@kernel
def _lay_on_patch(shape: HeadShape, scan: np.ndarray) -> tuple[np.ndarray, np.ndarray, bool]:
    """The pose; the scan with only its heights posed; and whether the head may be gone."""
    pose = _fit_patch(scan, shape.coarse, shape.reach, 2 * shape.tolerance)
    # Without its head, the patch may have been fitted askew, so only the heights are taken from that fit.
    of_heights = pose.copy()
    of_heights[:Z] = 0
    levelled = posed(scan, of_heights)
    # A surface that lies apart from where the seat is expected is a lid.
    return pose, levelled, abs(pose[Z]) < APART_MM and not still_stands(shape, levelled)


@kernel
def _lay_on_head(
    shape: HeadShape, edge: HeadEdge, marks: SmoothMap, scan: np.ndarray, on_patch: np.ndarray, spacing: float
) -> _OnHead:
    scan = posed(scan, on_patch)
    spacing = max(spacing_on_rim(scan, shape.radius, spacing), shape.spacing)
    fit = fit_head(shape, edge, scan, spacing, on_patch[STRETCH])
    scan = posed(scan, fit.pose)
    return _OnHead(scan, moved(scan, shape.to_offsets, np.zeros(3)), spacing, _read(shape, marks, scan, fit))


@kernel
def _read(shape: HeadShape, stored_marks: SmoothMap, scan: np.ndarray, fit: HeadFit) -> _HeadReadings | None:
    turn, top = fit.pose[TURN], fit.top
    if not (_is_seen(shape, top) and _is_the_head(shape, fit.points, turn, top.level, not np.isnan(fit.sigma))):
        return None
    seat = seat_of(shape, scan)
    marks = marks_of(shape, stored_marks, fit.points, top.level, turn)
    lift = lift_over_seat(shape, top, seat, marks.change)
    # No head sinks so far. A wide lid seems to have, as it is taken for the seat.
    if (top.level if np.isnan(lift.value) else lift.value) < -OWN_SHARE * shape.depth:
        return None
    return _HeadReadings(turn, fit.sigma, marks, lift, lift_over_stud(shape, fit.points, turn, top, seat, marks.change))


@kernel
def _fit_patch(scan: np.ndarray, surface: SmoothMap, reach: float, tolerance: float) -> np.ndarray:
    """The pose that lays the scan on the whole patch, which a turn of the head hardly changes."""
    points = sample(scan, PATCH_POINTS)
    pose = np.zeros(ENTRIES)
    pose[Z] = _median_error_beyond(points, surface, reach)
    shifts = _SHIFTS * surface.cell_mm
    losses = surface_fit.losses(posed(sample(points, PATCH_POINTS // 3), pose), surface, shifts, 2 * tolerance)
    least = np.inf
    for s in range(len(shifts)):
        cost = (shifts[s, X] ** 2 + shifts[s, Y] ** 2) / (2 * PATCH_FREEDOM[X] ** 2)
        for loss in losses[s]:
            cost += loss
        if cost < least:
            least = cost
            pose[X], pose[Y] = shifts[s, X], shifts[s, Y]
    surface_fit.fit(points, surface, pose, PATCH_FREEDOM, tolerance)
    return pose


@kernel
def _median_error_beyond(points: np.ndarray, surface: SmoothMap, reach: float) -> float:
    errors, _ = residuals(points, surface, 0.0)
    radial = distances_from_axis(points)
    count = 0
    for p in range(len(points)):
        errors[count] = errors[p]
        count += np.isfinite(errors[p]) & (radial[p] > reach)
    return blocks.median(errors[:count])


def _has_swung(shape: HeadShape, scan: np.ndarray, turn: float) -> bool:
    """Whether what lies about the head has made over half of its turn with it, as on a lever."""
    about = scan[distances_from_axis(scan) > shape.reach + shape.coarse.cell_mm]
    still, turned = surface_fit.losses(about, shape.coarse, turning_moves(np.array([0, turn])), shape.outlier_mm)
    return surface_fit.sigmas_worse(still, turned) > OUTLIER_SIGMAS


@inlined
def _is_seen(shape: HeadShape, top: FaceLevel) -> bool:
    """Whether about half of its top shows, and has the stored shape."""
    is_smooth = top.noise < shape.tolerance + shape.step_mm / 2 and top.share > CLEAR_MAJORITY
    # A dome that shows from one side only can be fitted out of place, and then seems to have risen.
    least_sectors = SECTORS / 2 - 1 if shape.has_a_flat_top else CLEAR_MAJORITY * SECTORS
    return is_smooth and len(top.errors) >= least_sectors


@kernel
def _is_the_head(shape: HeadShape, points: np.ndarray, turn: float, lift: float, has_turn: bool) -> bool:
    """Whether what lies beside and within the top is as it was. A lid, or a bare seat, has a top too."""
    shaped, in_place = _count_shaped(points, shape.folded, turn, lift, shape.tolerance, shape.step_mm)
    if shaped < LEAST_POINTS:
        return has_turn
    return in_place > CLEAR_MAJORITY * shaped and (has_turn or lift > -2 * shape.tolerance)


@kernel
def _count_shaped(
    points: np.ndarray, surface: SmoothMap, turn: float, lift: float, tolerance: float, step: float
) -> tuple[int, int]:
    """How many points should lie a step over or under the top, and how many of those do, lifted with it or not."""
    errors, variances = residuals(points, surface, turn)
    shaped = in_place = 0
    for p in range(len(points)):
        limit = OUTLIER_SIGMAS**2 * (variances[p] + tolerance * tolerance)
        is_shaped = (points[p, 2] - errors[p]) ** 2 > max(limit, step * step)
        shaped += is_shaped
        in_place += is_shaped & (min(errors[p] ** 2, (errors[p] - lift) ** 2) <= limit)
    return shaped, in_place
