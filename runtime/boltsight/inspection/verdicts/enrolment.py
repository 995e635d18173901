"""The verdict on a fastener that awaits a baseline, which says whether it may have one as it now is."""

import math

from boltsight.inspection.angles import one_angle_within
from boltsight.inspection.certainty import OUTLIER_SIGMAS
from boltsight.inspection.measurement import Candidate, Lift, Measurement, Reading
from boltsight.inspection.measurement.lifts import CRUST_MM
from boltsight.inspection.verdicts.fastener import LOCK_GONE, UNREGISTERED, judge
from boltsight.inspection.verdicts.movement import PITCH_ERROR
from boltsight.inspection.verdicts.records import Judgement, unseen
from boltsight.reference import Limits
from boltsight.reference.heads import within_a_flat
from boltsight.result import Finding

#: Nothing speaks against a baseline.
NEW = unseen("no_baseline", "it is there, but this vehicle has no earlier measurement of it")
_WITHOUT_ITS_LOCK = unseen("no_baseline", "it should have a locking wire or split pin, and the scan shows none")
_NOT_CHECKED = unseen("hidden", "the scan shows too little of it to check its repair")


def judge_enrolment(measured: Measurement, limits: Limits) -> Judgement:
    assert measured.enrolment
    if candidate := measured.enrolment.candidate:
        return NEW if measured.enrolment.accepted else _objection(measured, candidate, limits) or NEW
    against_type = judge(measured, limits)
    return NEW if measured.presence == "there" and against_type is not UNREGISTERED else against_type


def _objection(measured: Measurement, candidate: Candidate, limits: Limits) -> Judgement | None:
    assert measured.enrolment
    alarm, rise, thread_pitch = measured.enrolment.repaired, candidate.rise, measured.thread_pitch
    if thread_pitch and rise.value >= (1 - OUTLIER_SIGMAS * PITCH_ERROR) * thread_pitch:
        reason = f"it stands {rise.value:.2f} mm higher than it should, which is a thread or more"
        return Judgement("loose", reason, lift=Lift(rise.value, rise.sigma))
    if alarm and measured.presence == "there":
        now = judge(measured, limits)
        if _is_unrepaired(now, alarm, measured, limits):
            return now
    elif alarm and candidate.is_same_make:
        return _NOT_CHECKED
    # A baseline that lacks the lock, lost or too thin for this pass, would be `ok` without it for good.
    if candidate.lacks_lock:
        return LOCK_GONE if alarm and measured.lock == "gone" else _WITHOUT_ITS_LOCK
    return None


def _is_unrepaired(now: Judgement, alarm: Finding, measured: Measurement, limits: Limits) -> bool:
    """Whether it is not back on its seat, reads as it did in its alarm, or has gone on along its thread from there."""
    if now.lift and now.lift.value > limits.lift_mm:
        return True
    if alarm.verdict in ("missing", "unlocked"):
        return False
    # A creeping head has moved so little that its repair may change less than two readings of it differ.
    share_now = limits.share_used(now.turn.value if now.turn else None, now.lift.value if now.lift else None)
    if alarm.verdict == "ok" and share_now < limits.share_used(alarm.turn_deg, alarm.lift_mm) / 2:
        return False
    turn = _change(now.turn, alarm.turn_deg, alarm.sigma.turn_deg)
    rise = _change(now.lift, alarm.lift_mm, alarm.sigma.lift_mm)
    within_deg = one_angle_within(turn.sigma)
    within_mm = max(CRUST_MM, OUTLIER_SIGMAS * rise.sigma)
    if abs(rise.value) <= within_mm and abs(within_a_flat(turn.value, measured.symmetry)) <= within_deg:
        return True
    if rise.value <= 0 or measured.thread_pitch is None:
        return False
    degrees_a_mm = 360 / measured.thread_pitch
    unexplained = within_a_flat(turn.value - degrees_a_mm * rise.value, measured.symmetry)
    return bool(abs(unexplained) <= math.hypot(within_deg, degrees_a_mm * within_mm))


def _change(now: Reading | None, before: float | None, before_sigma: float | None) -> Reading:
    """What either pass did not measure shows no repair."""
    if now is None or before is None:
        return Reading(0.0, math.inf)
    return Reading(now.value - before, math.hypot(now.sigma, before_sigma or 0))
