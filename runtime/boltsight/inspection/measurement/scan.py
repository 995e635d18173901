"""A registered scan against its reference. Only the bolts in view are visited, and only what differs is searched."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from boltsight import geometry
from boltsight.fasteners import WIDEST_MM
from boltsight.geometry.poses import Pose
from boltsight.geometry.rings import distances_from_axis, ring
from boltsight.geometry.transforms import Transform, rotation_by
from boltsight.inspection.certainty import LIKELY, UNLIKELY
from boltsight.inspection.changes.boxes import SLENDER
from boltsight.inspection.changes.differences import Difference, compare_surfaces, pose_about
from boltsight.inspection.changes.normal import NormalChanges
from boltsight.inspection.measurement.angles import angle_evidence
from boltsight.inspection.measurement.baselines import SuspectedHead, fasteners_at
from boltsight.inspection.measurement.caps import RIDE_MM, laid_on_cap
from boltsight.inspection.measurement.fastener import compare
from boltsight.inspection.measurement.looks import Look
from boltsight.inspection.measurement.readings import Enrolment, Measurement
from boltsight.inspection.measurement.thinning import sample
from boltsight.inspection.measurement.zones import OUTSIDE_MIDDLE
from boltsight.inspection.registration import PlaceUncertainty, RegisteredScan
from boltsight.inspection.registration.coverage import Covered
from boltsight.inspection.registration.reference_map import CELL_MM
from boltsight.pipeline import Pipeline
from boltsight.reference import Expected, Reference
from boltsight.reference.caps import EndCap
from boltsight.reference.heads import PATCH_REACH, MeasuredHead
from boltsight.reference.normal import NormalChange
from boltsight.reference.packed import Packed
from boltsight.reference.places import Places
from boltsight.result import Change
from boltsight.threads import parallel_map

# In degrees: a head whose length along the travel is unevenly wrong by a share seems turned by that share of this.
_TURN_BY_STRETCH_DEG = 20.0
# The standard deviation of a screw's turn that comes from its cap's rotation and its wheel's radius.
_CAP_TURN_DEG = 0.8
# A pre-check visits at most so many heads, which is enough to rule out an equal unit.
_PRECHECKED = 6
# The log-likelihood ratio of a head that is not to be seen where it should be. Half as many are at a wrong place.
_NOT_THERE = math.log(0.5)
# Enough for the close-up of a change.
_CLOSE_UP_POINTS = 12_000


@dataclass(frozen=True, eq=False)
class MeasuredScan:
    looks: Sequence[Look]
    changes: Sequence[Change]
    #: For each change, the scan's points about it, as a head.
    close_ups: Sequence[MeasuredHead]
    covered: Covered
    #: In mm, between the scan's points.
    spacing: float
    #: Those of the reference that it has shown.
    normal_changes: Sequence[NormalChange] = ()
    #: Only where it was asked for, as it holds all the points.
    scan: RegisteredScan | None = None

    @property
    def angle_evidence(self) -> float:
        return sum(angle_evidence(look.measurement) for look in self.looks)

    @property
    def foreign_bolts(self) -> int:
        return sum(look.measurement.presence == "unexpected" for look in self.looks)


def measure(pipeline: Pipeline, reference: Reference, scan: RegisteredScan) -> MeasuredScan:
    looks = looks_at_fixed_heads(reference, scan)
    for cap in scan.owned(Places(reference.caps)):
        looks += _looks_at_cap(cap, reference, scan)
    surfaces = compare_surfaces(scan, reference)
    changes, close_ups = list[Change](), list[MeasuredHead]()
    normal = NormalChanges(reference, scan)
    differences = normal.unexplained(surfaces.differences)
    guesses = {each: guess for each in differences if each.is_added and (guess := _as_a_head(each, scan))}
    heads = dict(zip(guesses, fasteners_at(list(guesses.values()), pipeline), strict=True))
    for difference in differences:
        if head := heads.get(difference):
            if not (_is_listed(head, reference) or normal.explain_bolt(head)):
                looks.append(Look("", head, Measurement("unexpected"), _points_about(head, scan), scan.spacing))
        elif difference.is_high:
            changes.append(difference.change(reference))
            close_ups.append(_close_up(difference, scan))
    return MeasuredScan(looks, changes, close_ups, surfaces.covered, scan.spacing, normal.seen)


def looks_at_fixed_heads(reference: Reference, scan: RegisteredScan) -> list[Look]:
    bolts = [reference.by_head[head] for head in scan.owned(reference.fixed_seats)]
    return [look for look in parallel_map(lambda bolt: _look_at(bolt, reference, scan), bolts) if look]


def precheck(reference: Reference, scan: RegisteredScan) -> float:
    """The log-likelihood ratio of a few heads' angles: that the scan lies right, against on an equal unit."""
    heads = scan.within(reference.fixed_seats)
    evidence = 0.0
    for head in heads[:: math.ceil(len(heads) / _PRECHECKED) or 1]:
        if abs(evidence) < LIKELY and (look := _look_at(reference.by_head[head], reference, scan)):
            is_there = look.measurement.presence == "there"
            evidence += angle_evidence(look.measurement) if is_there else _NOT_THERE
    return evidence


def _look_at(bolt: Expected, reference: Reference, scan: RegisteredScan) -> Look | None:
    """None where it lies beside the scan."""
    look = _look(bolt, reference, _points_about(bolt.head, scan), scan.spacing, scan.uncertainty_at(bolt.head))
    is_unclear = look.measurement.presence in ("blank", "obscured")
    return None if is_unclear and bolt.measured and not scan.surrounds(bolt.head) else look


def _looks_at_cap(cap: EndCap, reference: Reference, scan: RegisteredScan) -> list[Look]:
    """Its ring fits at as many rotations as it has screws. The screws' angles tell which is which."""
    screws = reference.screws[cap]
    if not any(screw.measured for screw in screws):
        return []
    offsets = scan.about(cap, cap.reach_mm + RIDE_MM, cap.reach_mm)
    points = laid_on_cap(offsets, cap, tuple(screw.head for screw in screws if screw.measured))
    place = replace(scan.uncertainty_at(cap), sideways_mm=0.0, turn_deg=_CAP_TURN_DEG)

    def looks_at(step: int) -> list[Look]:
        laid = Transform(cap.basis.T @ rotation_by(np.array([0, 0, 2 * math.pi * step / cap.count])), cap.center)
        return [_look(screw, reference, _near(screw.head, points, laid), scan.spacing, place) for screw in screws]

    # A vehicle that is new may have its screws numbered from any one.
    is_new = all(screw.awaits_baseline and not screw.repaired for screw in screws)
    rotations = parallel_map(looks_at, range(1 if is_new else cap.count))
    evidence = np.array([sum(angle_evidence(look.measurement) for look in looks) for looks in rotations])
    odds = np.exp(evidence)
    # The screws may be none of the stored ones, as after a change of the wheelset.
    doubt = 0.0 if is_new else 1 - odds.max() / (odds.sum() + UNLIKELY)
    best = rotations[evidence.argmax()]
    return [look.but(measurement=look.measurement.but(other_screw=float(doubt))) for look in best]


def _near(head: MeasuredHead, points: np.ndarray, to_reference: Transform) -> np.ndarray:
    """Offsets from its center."""
    local = Transform(head.basis, -head.basis @ head.center).after(to_reference).moved(points)
    patch = ring(local, distances_from_axis(local), 0, PATCH_REACH * head.radius, -np.inf, np.inf)
    return geometry.transform(patch, head.basis)


def _look(bolt: Expected, reference: Reference, points: np.ndarray, spacing: float, place: PlaceUncertainty) -> Look:
    """`points` are offsets from where its head should be."""
    head = bolt.head
    if not head.stays_in_place:
        return Look(bolt.id, head, Measurement("obscured"), points, spacing)
    comparison = compare(head, bolt.spacing or reference.spacing, points, spacing)
    presence = comparison.measurement.presence
    measurement = _widened(comparison.measurement, place, head).but(
        symmetry=head.symmetry,
        thread_pitch=head.thread_pitch,
        has_baseline=bolt.measured,
        enrolment=Enrolment(bolt.accepted, bolt.repaired) if bolt.awaits_baseline else None,
    )
    # The fit to a head of another make has only bent its points.
    patch = points if bolt.awaits_baseline and presence == "obscured" else comparison.offsets
    return Look(bolt.id, head, measurement, patch, spacing)


def _widened(measured: Measurement, place: PlaceUncertainty, head: MeasuredHead) -> Measurement:
    """With what the registration leaves unknown, and what the sound passes have shown of this head."""
    turn, lift, misregistered = measured.turn, measured.lift, place.misregistered
    if turn:
        turn = turn.widened(
            place.turn_deg, _TURN_BY_STRETCH_DEG * place.stretch, head.turn_scatter_deg, less=head.usual_turn_deg
        )
    if lift:
        lift = lift.widened(place.height_scale * lift.height_mm, head.lift_scatter_mm, less=head.usual_lift_mm)
    # A head that is there has been fitted to its place. An empty seat has nothing to be fitted by.
    if measured.presence != "there" and place.sideways_mm:
        beside_the_seat = math.exp(-((OUTSIDE_MIDDLE * head.radius / place.sideways_mm) ** 2) / 2)
        misregistered = max(misregistered, beside_the_seat)
    return measured.but(turn=turn, lift=lift, misregistered=float(misregistered))


def _points_about(head: MeasuredHead, scan: RegisteredScan) -> np.ndarray:
    return scan.about(head, PATCH_REACH * head.radius, (PATCH_REACH + 2) * head.radius)


def _as_a_head(difference: Difference, scan: RegisteredScan) -> SuspectedHead | None:
    """One of its own area."""
    around = pose_about(difference, scan)
    radius = CELL_MM * math.sqrt(len(difference.outer) / math.pi)
    # What reaches farther is a bar or a rim.
    if around.radius > min(WIDEST_MM, SLENDER * radius + 2 * CELL_MM):
        return None
    guess = Pose(np.median(difference.outer, axis=0), around.axis, 0.9 * radius)
    reach_mm = PATCH_REACH * radius + CELL_MM
    return SuspectedHead(guess, scan.about(guess, reach_mm, reach_mm + around.radius))


def _is_listed(head: MeasuredHead, reference: Reference) -> bool:
    return any(other.is_at(head) for known in (reference.seats, reference.struck) for other in known.about(head))


def _close_up(difference: Difference, scan: RegisteredScan) -> MeasuredHead:
    around = pose_about(difference, scan)
    points = sample(scan.about(around, 2 * around.radius, 2 * around.radius), _CLOSE_UP_POINTS)
    return MeasuredHead(around.center, around.axis, 0.7 * around.radius, posed=False, patch=Packed.of(points))
