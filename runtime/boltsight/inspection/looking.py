"""A placed scan against its reference. Only the bolts in view are visited, and only what differs is searched."""

from dataclasses import replace

import numpy as np

from boltsight.frame import Frame
from boltsight.geometry.poses import Pose
from boltsight.inspection.changes.differences import Difference, compare_surfaces, pose_about
from boltsight.inspection.measurement import Comparison, Reading, compare
from boltsight.inspection.measurement.template import some
from boltsight.inspection.observations import Inspection, Observation, Snapshot
from boltsight.inspection.registration.reference_map import CELL_MM
from boltsight.inspection.registration.registered_scan import RegisteredScan
from boltsight.inspection.verdicts import Judgement, angle_evidence, judge, unseen
from boltsight.pipeline import Pipeline
from boltsight.reference import Expected, Reference
from boltsight.reference.heads import PATCH_REACH, MeasuredHead
from boltsight.reference.packed import Packed
from boltsight.result import Change
from boltsight.threads import parallel_map

# In degrees: the turn that a head seems to have if its length is wrong by all of itself.
_TURN_A_STRETCH = 20.0
# In widths. Where a bolt's place is less sure than this, the bare metal beside it could pass for its empty seat.
_PLACED_WITHIN = 0.1
# A difference could be a fastener up to this width, and if it reaches no farther than so many radii of its area.
_WIDEST_MM, _ROUNDNESS = 150.0, 3.0
# In logarithms of the odds: about two more heads at other angles than at their own.
_ASTRAY = -3.0
# A glance ends at this, or after so many heads. One that is not to be seen where it should be counts so much.
_CONFIRMED, _GLANCED, _NOT_THERE = 5.0, 6, -0.7
# A head that is drawn out by more was followed at a wrong speed, as about a halt. That can feign a turn, but hardly
# make a turned head look sound, nor feign a lift of so many times the limit.
_MOST_STRETCH, _MOST_STRETCH_TO_ALARM, _PLAIN_LIFT = 0.2, 0.12, 1.5
# Of what its thread implies.
_LEAST_LIFT_SHARE = 0.4
_SNAPSHOT_POINTS = 12_000
_UNPLACED = unseen("unaligned", "the scan's place on the reference is too uncertain there")
_DISTORTED = unseen("unaligned", "the scan is drawn out of shape there")
NEW = unseen("no_baseline", "it is there, but this vehicle has no earlier measurement of it")
_UNEXPECTED = Judgement("unexpected", "the reference has no bolt here")


def look(pipeline: Pipeline, reference: Reference, placed: RegisteredScan) -> Inspection:
    """Unexpected bolts get their ids when inspections are merged."""
    heads = placed.owned(reference.seats)
    seen = parallel_map(lambda head: _observe(reference, placed, reference.by_head[head]), heads)
    observations, changes, snapshots = [each for each in seen if each], list[Change](), list[Snapshot]()
    evidence = sum(angle_evidence(each.finding, each.in_reference) for each in observations)
    surfaces = compare_surfaces(placed, reference)
    for difference in surfaces.differences:
        if difference.is_added and (head := _fastener_in(difference, pipeline, placed)):
            if _is_new(head, reference):
                observations.append(_unexpected(head, reference, placed))
        elif difference.is_high:
            changes.append(difference.change(reference))
            snapshots.append(_snapshot(difference, changes[-1], reference, placed))
    return Inspection(
        observations, changes, surfaces.covered, reference=reference, angle_evidence=evidence, snapshots=snapshots
    )


def glance(reference: Reference, placed: RegisteredScan) -> float:
    """What the angles of a few heads say for its place. It stops once they are clear."""
    evidence, heads = 0.0, placed.within(reference.seats)
    for head in heads[:: -(-len(heads) // _GLANCED) or 1]:
        if _ASTRAY < evidence < _CONFIRMED and (seen := _observe(reference, placed, reference.by_head[head])):
            is_there = (seen.against_type or seen.finding).lift_mm is not None
            evidence += angle_evidence(seen.finding, head) if is_there else _NOT_THERE
    return evidence


def _has_only_turned(found: Judgement, thread: float | None) -> bool:
    """A loose bolt also rises on its thread. Its equal, seen in its place, does not."""
    if found.verdict != "loose" or found.turn is None or found.lift is None or thread is None:
        return False
    return abs(found.lift.value) < _LEAST_LIFT_SHARE * thread * abs(found.turn.value) / 360


def _snapshot(difference: Difference, change: Change, reference: Reference, placed: RegisteredScan) -> Snapshot:
    around = pose_about(difference, placed)
    points = some(placed.about(around, 2 * around.radius, 2 * around.radius), _SNAPSHOT_POINTS)
    head = MeasuredHead(around.center, around.axis, 0.7 * around.radius, posed=False, patch=Packed.of(points))
    return Snapshot.of(None, change.change, head, reference, placed.spacing)


def _about(head: MeasuredHead, placed: RegisteredScan) -> np.ndarray:
    return placed.about(head, PATCH_REACH * head.radius, (PATCH_REACH + 2) * head.radius)


def _observe(reference: Reference, placed: RegisteredScan, bolt: Expected) -> Observation | None:
    """None where it lies beside the scan."""
    points = _about(head := bolt.head, placed)
    comparison = compare(head, bolt.spacing or reference.spacing, points, placed.spacing)
    judgement = _judge(bolt, comparison, placed)
    if judgement.cause == "hidden" and not placed.surrounds(head):
        return None
    finding, patch = judgement.finding(bolt.id, head, reference), comparison.offsets
    seen = Observation(
        finding,
        head,
        len(patch),
        patch,
        at_a_halt=placed.uncertainty_at(head).misregistered > 0.01,
        spacing=placed.spacing,
    )
    if not (bolt.awaits_baseline and comparison.state in ("there", "obscured")) or judgement is _UNPLACED:
        return seen
    if comparison.state == "there" and judgement is not _DISTORTED:
        new = NEW.finding(bolt.id, head, reference)
        return replace(seen, finding=new, is_new=True, against_type=finding, lock=comparison.lock)
    # The fit to a head that is unlike it has only bent its points.
    return replace(seen, patch=points, is_new=True)


def _judge(bolt: Expected, found: Comparison, placed: RegisteredScan) -> Judgement:
    head, turn, lifts = bolt.head, found.turn, found.lift
    if found.state == "blank":
        return unseen("hidden", "the scan has no points there")
    place, is_gone = placed.uncertainty_at(head), found.state in ("empty", "bare")
    most = 0.01 if found.state == "bare" else 0.2 if is_gone else 0.04
    if place.misregistered > most or (is_gone and place.sideways_mm > _PLACED_WITHIN * head.width):
        return _UNPLACED
    if is_gone:
        return Judgement("missing", f"its {'stud is bare' if head.shape.middle == 'stud' else 'seat is empty'}")
    if not bolt.measured:
        return unseen("no_baseline", "something is there, but the reference has no measurement to compare it with")
    if found.state == "obscured":
        return unseen("hidden", "the scan shows too little of it, or something else in its place")
    if turn:
        turn = Reading(
            turn.value, float(np.hypot(turn.sigma, np.hypot(place.turn_deg, _TURN_A_STRETCH * place.stretch)))
        )
    if lift := lifts.over_seat:
        hidden = place.height_scale * head.depth
        lifts = replace(lifts, over_seat=Reading(lift.value, float(np.hypot(lift.sigma, hidden))))
    judgement = judge(turn, lifts, head.thread_pitch, bolt.limits, head.symmetry, found.flats, found.lock)
    if place.misregistered > 0.01 and _has_only_turned(judgement, head.thread_pitch):
        return _UNPLACED
    most = _MOST_STRETCH if judgement.verdict == "ok" and not bolt.awaits_baseline else _MOST_STRETCH_TO_ALARM
    has_risen = not bolt.awaits_baseline and judgement.lift and judgement.lift.value > _PLAIN_LIFT * bolt.limits.lift_mm
    return _DISTORTED if abs(found.stretch) > most and not has_risen else judgement


def _fastener_in(difference: Difference, pipeline: Pipeline, placed: RegisteredScan) -> MeasuredHead | None:
    """The identifying network is shown it as a head of its own area."""
    around, radius = pose_about(difference, placed), CELL_MM * (len(difference.outer) / np.pi) ** 0.5
    if around.radius > min(_WIDEST_MM / 2, _ROUNDNESS * radius + 2 * CELL_MM):
        return None
    guess, reach = Pose(np.median(difference.outer, axis=0), around.axis, 0.9 * radius), 3 * radius + around.radius
    offsets = placed.about(around, reach, reach) + (around.center - guess.center).astype(np.float32)
    return fastener_near(offsets, guess, pipeline)


def fastener_near(offsets: np.ndarray, guess: Pose, pipeline: Pipeline) -> MeasuredHead | None:
    """If the networks take it for one. `offsets` are (N, 3) points from the center of the guess."""
    cloud = (prepared := pipeline.prepare(Frame(offsets, "mm"))).cloud
    if bolt := pipeline.measure(prepared, Pose(cloud.from_input((0, 0, 0)), guess.axis, guess.radius), may_reject=True):
        return replace(MeasuredHead.of(bolt, cloud), center=guess.center + bolt.center)
    return None


def _is_new(head: MeasuredHead, reference: Reference) -> bool:
    return not any(place.is_at(head) for known in (reference.seats, reference.struck) for place in known.about(head))


def _unexpected(head: MeasuredHead, reference: Reference, placed: RegisteredScan) -> Observation:
    return Observation(_UNEXPECTED.finding("", head, reference), head, len(patch := _about(head, placed)), patch)
