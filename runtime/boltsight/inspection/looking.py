"""A placed scan against its reference. Only the bolts in view are visited, and only what differs is searched."""

from dataclasses import replace

import numpy as np

from boltsight.frame import Frame
from boltsight.geometry.poses import Pose
from boltsight.inspection.changes import Difference, differences, pose_about
from boltsight.inspection.comparing import PATCH_REACH, Comparison, Reading, compare
from boltsight.inspection.comparing.template import some
from boltsight.inspection.coverage import Covered, grid_of
from boltsight.inspection.observations import Inspection, Observation, Snapshot
from boltsight.inspection.placed import PlacedScan
from boltsight.inspection.strips import CELL_MM
from boltsight.inspection.verdicts import Judgement, angle_evidence, judge, unseen
from boltsight.pipeline import Pipeline
from boltsight.reference import Expected, Reference
from boltsight.reference.heads import MeasuredHead
from boltsight.reference.packed import Packed
from boltsight.result import Change
from boltsight.threads import parallel_map

# A scan that is stretched across a part may be stretched in height by about this share of that, which cannot be seen.
_HIDDEN_STRETCH = 0.15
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


def look(pipeline: Pipeline, reference: Reference, placed: PlacedScan) -> Inspection:
    """Unexpected bolts get their ids when inspections are merged."""
    margin_mm = reference.seats.largest_radius if placed.alignment else 0.0
    heads = [head for head in placed.within(reference.seats, margin_mm) if placed.has_the_say(head.center)]
    seen = parallel_map(lambda head: _observe(reference, placed, reference.by_head[head]), heads)
    observations, changes, snapshots = [each for each in seen if each], list[Change](), list[Snapshot]()
    evidence = sum(angle_evidence(each.finding, each.in_reference) for each in observations)
    if placed.halts and evidence < _ASTRAY:
        observations = [_astray(each, reference) for each in observations]
        return Inspection(observations, reference=reference, evidence=evidence)
    if placed.halts:
        observations = [_astray(each, reference) if _has_only_turned(each) else each for each in observations]
    grid, unsettled = grid_of(reference), 0
    for difference in differences(placed, reference):
        if not difference.is_certain or (placed.halts and evidence <= 0):
            unsettled |= grid.bits_of(difference.outer) if difference.is_high else 0
        elif difference.is_added and (head := _fastener_in(difference, pipeline, placed)):
            if _is_new(head, reference):
                observations.append(_unexpected(head, reference, placed))
        elif difference.is_high:
            changes.append(difference.change(reference))
            snapshots.append(_snapshot(difference, changes[-1], reference, placed))
    covered = Covered(grid.bits_of(placed.compared()) & ~unsettled, unsettled)
    return Inspection(observations, changes, covered, reference=reference, evidence=evidence, snapshots=snapshots)


def glance(reference: Reference, placed: PlacedScan) -> float:
    """What the angles of a few heads say for its place. It stops once they are clear."""
    evidence, heads = 0.0, placed.within(reference.seats)
    for head in heads[:: -(-len(heads) // _GLANCED) or 1]:
        if _ASTRAY < evidence < _CONFIRMED and (seen := _observe(reference, placed, reference.by_head[head])):
            is_there = (seen.against_type or seen.finding).lift_mm is not None
            evidence += angle_evidence(seen.finding, head) if is_there else _NOT_THERE
    return evidence


def _astray(seen: Observation, reference: Reference) -> Observation:
    """Heads at other angles just after a halt are likelier the wrong heads than loose ones."""
    return Observation(_UNPLACED.finding(seen.finding.id, seen.in_reference, reference), seen.in_reference)


def _has_only_turned(seen: Observation) -> bool:
    """A loose bolt also rises on its thread. Its equal, seen in its place, does not."""
    found, thread = seen.finding, seen.in_reference.thread_pitch
    if found.verdict != "loose" or found.turn_deg is None or found.lift_mm is None or thread is None:
        return False
    return abs(found.lift_mm) < _LEAST_LIFT_SHARE * thread * abs(found.turn_deg) / 360


def _snapshot(difference: Difference, change: Change, reference: Reference, placed: PlacedScan) -> Snapshot:
    around = pose_about(difference, placed)
    points = some(placed.about(around, 2 * around.radius, 2 * around.radius), _SNAPSHOT_POINTS)
    head = MeasuredHead(around.center, around.axis, 0.7 * around.radius, posed=False, patch=Packed.of(points))
    return Snapshot.of(None, change.change, head, reference, placed.spacing)


def _about(head: MeasuredHead, placed: PlacedScan) -> np.ndarray:
    return placed.about(head, PATCH_REACH * head.radius, (PATCH_REACH + 2) * head.radius)


def _observe(reference: Reference, placed: PlacedScan, bolt: Expected) -> Observation | None:
    """None where it lies beside the scan."""
    points = _about(head := bolt.head, placed)
    comparison = compare(head, bolt.spacing or reference.spacing, points, placed.spacing)
    judgement = _judge(bolt, comparison, placed)
    if judgement.cause == "hidden" and not placed.surrounds(head):
        return None
    finding, patch = judgement.finding(bolt.id, head, reference), comparison.offsets
    seen = Observation(finding, head, len(patch), patch, at_a_halt=placed.halts, spacing=placed.spacing)
    if not (bolt.borrowed and comparison.state in ("there", "obscured")) or judgement is _UNPLACED:
        return seen
    if comparison.state == "there" and judgement is not _DISTORTED:
        new = NEW.finding(bolt.id, head, reference)
        return replace(seen, finding=new, is_new=True, against_type=finding, lock=comparison.lock)
    # The fit to a head that is unlike it has only bent its points.
    return replace(seen, patch=points, is_new=True)


def _judge(bolt: Expected, found: Comparison, placed: PlacedScan) -> Judgement:
    head, turn, lifts = bolt.head, found.turn, found.lift
    if found.state == "blank":
        return unseen("hidden", "the scan has no points there")
    is_gone, is_astray = found.state in ("empty", "bare"), placed.sideways_sigma(head) > _PLACED_WITHIN * head.width
    is_unvouched = found.state == "bare" or (is_gone and placed.halts)
    if (is_astray and (is_gone or placed.may_slip)) or (is_unvouched and not placed.vouches_for(head)):
        return _UNPLACED
    if is_gone:
        return Judgement("missing", f"its {'stud is bare' if head.shape.middle == 'stud' else 'seat is empty'}")
    if not bolt.measured:
        return unseen("no_baseline", "something is there, but the reference has no measurement to compare it with")
    if found.state == "obscured":
        return unseen("hidden", "the scan shows too little of it, or something else in its place")
    if turn:
        turn = Reading(turn.value, float(np.hypot(turn.sigma, placed.turn_sigma(head.axis))))
    if (lift := lifts.over_seat) and placed.alignment:
        hidden = _HIDDEN_STRETCH * placed.alignment.transform.stretch * head.depth
        lifts = replace(lifts, over_seat=Reading(lift.value, float(np.hypot(lift.sigma, hidden))))
    judgement = judge(turn, lifts, head.thread_pitch, bolt.limits, head.symmetry, found.flats, found.lock)
    most = _MOST_STRETCH if judgement.verdict == "ok" and not bolt.borrowed else _MOST_STRETCH_TO_ALARM
    has_risen = not bolt.borrowed and judgement.lift and judgement.lift.value > _PLAIN_LIFT * bolt.limits.lift_mm
    return _DISTORTED if placed.alignment is None and abs(found.stretch) > most and not has_risen else judgement


def _fastener_in(difference: Difference, pipeline: Pipeline, placed: PlacedScan) -> MeasuredHead | None:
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


def _unexpected(head: MeasuredHead, reference: Reference, placed: PlacedScan) -> Observation:
    return Observation(_UNEXPECTED.finding("", head, reference), head, len(patch := _about(head, placed)), patch)
