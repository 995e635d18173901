"""Measures one fastener: lays a scan's points on all of its stored patch, and then on its head alone."""

from dataclasses import dataclass, field

import numpy as np

from boltsight import geometry
from boltsight.geometry import blocks
from boltsight.geometry.rings import count_in_ring, distances_from_axis
from boltsight.inspection.angles import LEAST_SIGMA_DEG
from boltsight.inspection.certainty import CLEAR_MAJORITY, LEAST_POINTS, OUTLIER_SIGMAS
from boltsight.inspection.measurement import surface_fit
from boltsight.inspection.measurement.angles import has_turned
from boltsight.inspection.measurement.height_maps import SmoothMap, residuals, shifting_moves, turning_moves
from boltsight.inspection.measurement.lifts import FaceLevel, lift_over_seat, lift_over_stud, seat_of
from boltsight.inspection.measurement.locks import lock_of
from boltsight.inspection.measurement.marks import marks_of, turn_by_marks
from boltsight.inspection.measurement.readings import Measurement, Presence
from boltsight.inspection.measurement.seats import head_is_gone, seat_is_empty, shows_hole_or_stud
from boltsight.inspection.measurement.surface_fit import ENTRIES, STRETCH, TURN, X, Y, Z, freedom, posed
from boltsight.inspection.measurement.template import Template, template_of
from boltsight.inspection.measurement.thinning import sample, spacing_on_rim, thinned
from boltsight.inspection.measurement.turns import fit_head
from boltsight.inspection.measurement.zones import OWN_SHARE, SECTORS, reach_of
from boltsight.inspection.registration.residual_map import APART_MM
from boltsight.jit import kernel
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


def compare(head: MeasuredHead, stored_spacing: float, offsets: np.ndarray, spacing: float) -> Comparison:
    """`offsets` is (N, 3) float32 points from where the head's center is expected, to within 3 mm."""
    offsets, scan = thinned(offsets, head, spacing)
    if not count_in_ring(scan, 0.0, float(reach_of(head) * head.radius)):
        return Comparison(Measurement("blank"), offsets)
    if not len(head.patch):
        return Comparison(Measurement("hole" if seat_is_empty(head, scan, spacing) else "obscured"), offsets)
    template = template_of(head, stored_spacing)
    pose = _fit_patch(scan, template.coarse, template.reach, 2 * template.tolerance)

    # Without its head, the patch may have been fitted askew, so only the heights are taken from that fit.
    levelled = posed(scan, np.concatenate([np.zeros(Z), pose[Z:]]))
    # A surface that lies apart from where the seat is expected is a lid.
    if abs(pose[Z]) < APART_MM and head_is_gone(template, levelled, spacing):
        presence: Presence = "hole" if shows_hole_or_stud(template, levelled) else "bare"
        return Comparison(Measurement(presence), geometry.transform(levelled, template.to_offsets))

    scan = posed(scan, pose)
    spacing = max(spacing_on_rim(scan, template.radius, spacing), template.spacing)
    measured, scan = _measure_head(template, scan, spacing, pose[STRETCH])
    return Comparison(measured, geometry.transform(scan, template.to_offsets))


def _measure_head(
    template: Template, scan: np.ndarray, spacing: float, stretch: float
) -> tuple[Measurement, np.ndarray]:
    """Also the scan, laid on the head. Its heights stay those over the seat."""
    fit = fit_head(template, scan, spacing, stretch)
    pose, on_head, top, _ = fit
    turn = fit.turn
    scan = posed(scan, pose)
    if not (_is_seen(template, top) and _is_the_head(template, on_head, pose[TURN], top.level, turn is not None)):
        return Measurement("obscured"), scan
    seat = seat_of(template.shape, scan, float(template.head.height or 0))
    marks = marks_of(template, on_head, top.level, pose[TURN])
    lift = lift_over_seat(template, top, seat, marks.change) if seat else None
    # No head sinks so far. A wide lid seems to have, as it is taken for the seat.
    if (lift.value if lift else top.level) < -OWN_SHARE * template.head.depth:
        return Measurement("obscured"), scan
    # Lettering that lies to one side takes a small error of the fit for a turn. So marks only help a rough reading.
    if turn and marks.flats is not None and turn.sigma > LEAST_SIGMA_DEG:
        turn = turn.combined(turn_by_marks(template, marks, pose[TURN]))
    if turn and has_turned(turn) and _has_swung(template, scan, pose[TURN]):
        turn = turn.widened(turn.value / 2, less=turn.value / 2)
    measured = Measurement(
        "there",
        turn=turn,
        flats=marks.flats if turn else None,
        marks_lead=marks.lead,
        lift=lift,
        stud_lift=lift_over_stud(template, on_head, pose[TURN], top, seat, marks.change),
        lock=lock_of(template, scan, spacing, pose[TURN]),
    )
    return measured, scan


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


def _has_swung(template: Template, scan: np.ndarray, turn: float) -> bool:
    """Whether what lies about the head has made over half of its turn with it, as on a lever."""
    about = scan[distances_from_axis(scan) > template.reach + template.coarse.cell_mm]
    still, turned = surface_fit.losses(about, template.coarse, turning_moves(np.array([0, turn])), template.outlier_mm)
    return surface_fit.sigmas_worse(still, turned) > OUTLIER_SIGMAS


def _is_seen(template: Template, top: FaceLevel) -> bool:
    """Whether about half of its top shows, and has the stored shape."""
    is_smooth = top.noise < template.tolerance + template.step_mm / 2 and top.share > CLEAR_MAJORITY
    # A dome that shows from one side only can be fitted out of place, and then seems to have risen.
    least_sectors = SECTORS / 2 - 1 if template.head.shape.flat else CLEAR_MAJORITY * SECTORS
    return is_smooth and len(top.errors) >= least_sectors


def _is_the_head(template: Template, points: np.ndarray, turn: float, lift: float, has_turn: bool) -> bool:
    """Whether what lies beside and within the top is as it was. A lid, or a bare seat, has a top too."""
    shaped, in_place = _count_shaped(points, template.folded, turn, lift, template.tolerance, template.step_mm)
    if shaped < LEAST_POINTS:
        return has_turn
    return in_place > CLEAR_MAJORITY * shaped and (has_turn or lift > -2 * template.tolerance)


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
