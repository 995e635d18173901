"""Whether a fastener that awaits a baseline may have one as it now is, and the head to store for it."""

import math
from dataclasses import replace

from boltsight.inspection.building.drafting import with_patch
from boltsight.inspection.looking import fastener_near
from boltsight.inspection.measurement import Reading, has_lock
from boltsight.inspection.observations import Observation
from boltsight.inspection.verdicts import LOCK_GONE, Judgement, unseen
from boltsight.pipeline import Pipeline
from boltsight.reference import Expected, Limits, Reference
from boltsight.reference.heads import MeasuredHead, one_angle_within, within_a_flat
from boltsight.result import Finding

# A head that is drawn out by more, beside its type's, was followed at a wrong speed.
_MOST_STRETCH = 0.15
# A head that has backed out by a whole thread reads as at least this share of one.
_THREAD_SHARE = 0.9
# Two lifts of a head that has not moved agree within this, or within three standard deviations.
_SAME_LIFT_MM = 0.05

_WITHOUT_ITS_LOCK = unseen("no_baseline", "it should have a locking wire or split pin, and the scan shows none")
_NOT_CHECKED = unseen("hidden", "the scan shows too little of it to check its repair")


def baseline_head(seen: Observation, pipeline: Pipeline) -> MeasuredHead | None:
    """As a reference would store it. A head of another make than its type's has to be known by the networks."""
    of_type = seen.in_reference
    if head := seen.as_it_is:
        offsets = head.patch.unpacked()
    elif (found := fastener_near(seen.patch, of_type, pipeline)) and of_type.is_at(found):
        # Along the part, the type knows its place better than one pass does.
        offsets, rise = seen.patch - (found.center - of_type.center), (found.center - of_type.center) @ of_type.axis
        head = replace(found, center=of_type.center + rise * of_type.axis, stretch=of_type.stretch)
    else:
        return None
    head = with_patch(head, offsets.astype("float32"), seen.spacing)
    is_usable = abs(head.stretch / of_type.stretch - 1) < _MOST_STRETCH and head.shows_turn >= of_type.shows_turn
    return head if is_usable else None


def objection(head: MeasuredHead, seen: Observation, reference: Reference) -> Finding | None:
    """The finding that keeps this head from being its baseline, if there is one."""
    bolt, compared = reference.by_id[seen.finding.id], seen.against_type

    def finding(judgement: Judgement) -> Finding:
        return judgement.finding(bolt.id, bolt.head, reference)

    if bolt.accepted:
        return None
    rise, thread = _rise(head, seen), bolt.head.thread_pitch
    if thread and rise.value >= _THREAD_SHARE * thread:
        reason = f"it stands {rise.value:.2f} mm higher than it should, which is a thread or more"
        return finding(Judgement("loose", reason, lift=rise))
    if compared and _is_unrepaired(compared, bolt):
        return compared
    if bolt.repaired and not compared and (head.kind, head.size) == (bolt.head.kind, bolt.head.size):
        return finding(_NOT_CHECKED)
    # A baseline that lacks the lock, lost or too thin for this pass, would be `ok` without it for good.
    if has_lock(bolt.head, bolt.spacing or reference.spacing) and not has_lock(head, seen.spacing):
        return finding(LOCK_GONE if bolt.repaired and seen.lock == "gone" else _WITHOUT_ITS_LOCK)
    return None


def _rise(head: MeasuredHead, seen: Observation) -> Reading:
    """Over the head that it was held against."""
    before, compared = seen.in_reference, seen.against_type
    if compared and compared.lift_mm is not None:
        return Reading(compared.lift_mm, compared.sigma.lift_mm or 0)
    if head.height and before.height:
        return Reading(head.height - before.height, _SAME_LIFT_MM)
    return Reading(float((head.center - before.center) @ before.axis), _SAME_LIFT_MM)


def _is_unrepaired(now: Finding, bolt: Expected) -> bool:
    """Whether it is not back on its seat, reads as it did in its alarm, or has gone on along its thread from there."""
    alarm = bolt.repaired
    if alarm is None:
        return False
    head = bolt.head
    if (now.lift_mm or 0) > bolt.limits.lift_mm:
        return True
    if alarm.verdict in ("missing", "unlocked"):
        return False
    # A creeping head has moved so little that its repair may change less than two readings of it differ.
    if alarm.verdict == "ok" and _share_of_limit(now, bolt.limits) < _share_of_limit(alarm, bolt.limits) / 2:
        return False
    turn = _change(now.turn_deg, now.sigma.turn_deg, alarm.turn_deg, alarm.sigma.turn_deg)
    rise = _change(now.lift_mm, now.sigma.lift_mm, alarm.lift_mm, alarm.sigma.lift_mm)
    within_deg, within_mm = float(one_angle_within(turn.sigma)), max(_SAME_LIFT_MM, 3 * rise.sigma)
    if abs(rise.value) <= within_mm and abs(within_a_flat(turn.value, head.symmetry)) <= within_deg:
        return True
    if rise.value <= 0 or head.thread_pitch is None:
        return False
    degrees_a_mm = 360 / head.thread_pitch
    unexplained = within_a_flat(turn.value - degrees_a_mm * rise.value, head.symmetry)
    return bool(abs(unexplained) <= math.hypot(within_deg, degrees_a_mm * within_mm))


def _share_of_limit(finding: Finding, limits: Limits) -> float:
    turned = 0.0 if limits.turn_deg == "off" else abs(finding.turn_deg or 0) / limits.turn_deg
    return max(turned, abs(finding.lift_mm or 0) / limits.lift_mm)


def _change(now: float | None, now_sigma: float | None, before: float | None, before_sigma: float | None) -> Reading:
    """What either pass did not measure shows no repair."""
    if now is None or before is None:
        return Reading(0.0, math.inf)
    return Reading(now - before, math.hypot(now_sigma or 0, before_sigma or 0))
