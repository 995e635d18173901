"""From one measurement to a verdict, by two guard bands.

A fastener is `loose` where its likeliest movement passes a limit, and every harmless one is ruled out. It is `ok` where
every faulty one is ruled out. To rule out takes a number of standard deviations, so more noise never gives an `ok`.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

from boltsight.inspection.angles import LEAST_SIGMA_DEG
from boltsight.inspection.certainty import UNLIKELY
from boltsight.inspection.fusion import SURELY_REGISTERED
from boltsight.inspection.measurement import Lift, Measurement, Reading
from boltsight.inspection.measurement.angles import has_turned
from boltsight.inspection.verdicts.movement import Movement, along_the_thread, likeliest_movement
from boltsight.inspection.verdicts.records import Judgement, unseen
from boltsight.reference import Limits

#: An alarm needs so many standard deviations. A train has thousands of bolts, so it is not 3.
ALARM_SIGMAS = 4.5
# An `ok` needs so many from each fault, so that at most one in 160 of the very least faults would pass.
_OK_SIGMAS = 2.5
# But only so many from a turn without any lift. That is rare, and a small recess could never rule it out by more.
_SPUN_SIGMAS = 1.3
# A turn with a larger standard deviation is now and then half a flat out, as on a recess ten points across.
_ROUGH_TURN_DEG = 3.5
# The least turn that is never `ok`, in limits: 10° beside the usual 8°.
_FAULTY_TURN = 1.25
# The least lift that is never `ok`, in limits: 0.4 mm beside the usual 0.3 mm.
_FAULTY_LIFT = 4 / 3
# From this share of one flat's lift on, a turn by a flat fits better than none. It is under half for fine threads.
_FLAT_SHARE = 0.4

LOCK_GONE = Judgement("unlocked", "its locking wire or split pin is gone")
UNREGISTERED = unseen("unaligned", "the scan's place on the reference is too uncertain there")
_BLANK = unseen("hidden", "the scan has no points there")
_OBSCURED = unseen("hidden", "the scan shows too little of it, or something else in its place")
_NEVER_MEASURED = unseen("no_baseline", "something is there, but the reference has no measurement to compare it with")


def judge(measured: Measurement, limits: Limits) -> Judgement:
    """Against the head that it was measured against, whether or not that is its baseline."""
    if measured.presence == "unexpected":
        return Judgement("unexpected", "the reference has no bolt here")
    if measured.presence == "blank":
        return _BLANK
    if measured.presence in ("hole", "bare"):
        # Bare metal is what most other places show.
        chance = UNLIKELY if measured.presence == "hole" else 1.0
        return Judgement("missing", "its seat is empty") if _is_registered(measured, chance) else UNREGISTERED
    if not _is_registered(measured, UNLIKELY):
        return UNREGISTERED
    if not measured.has_baseline:
        return _NEVER_MEASURED
    if measured.presence == "obscured":
        return _OBSCURED
    judgement = _judge_head(measured, limits)
    # At the likeliest rotation of a ring the fewest screws have turned, so one that is loose there is no false alarm.
    if judgement.verdict != "loose":
        measured = measured.but(misregistered=measured.mistaken)
    chance = _chance_on_an_equal_head(judgement, measured.flat_deg, limits)
    return judgement if _is_registered(measured, chance) else UNREGISTERED


def _is_registered(measured: Measurement, chance_elsewhere: float) -> bool:
    """Whether the risk is small that it shows another place, which reads so by that chance."""
    return measured.misregistered * chance_elsewhere < SURELY_REGISTERED


def _chance_on_an_equal_head(judgement: Judgement, flat_deg: float, limits: Limits) -> float:
    """An equal head stands at any angle, but no higher. One that seems to have sunk is likelier misplaced."""
    if judgement.verdict == "ok":
        return 1.0 if limits.turn_deg == "off" else min(1.0, 2 * limits.turn_deg / flat_deg)
    has_risen = judgement.lift and judgement.lift.value > 0 and is_significant(judgement.lift)
    if judgement.verdict == "unseen" or has_risen:
        return UNLIKELY
    return 1.0


def _judge_head(measured: Measurement, limits: Limits) -> Judgement:
    # Whoever raises the limit on the lift has said that such a lift is harmless.
    thread_pitch = measured.thread_pitch if limits.lift_mm <= Limits().lift_mm else None
    movement = likeliest_movement(measured, thread_pitch)
    turn = movement.turn if movement else None
    lift = measured.main_lift
    doubts = [*_doubts_on_the_turn(measured, thread_pitch, limits), *_doubts_on_the_lift(measured, limits)]
    if doubts and (faults := list(_faults(measured, movement, thread_pitch, limits))):
        return Judgement("loose", "; ".join(faults), turn, lift)
    if movement and movement.flats_by:  # too weak for an alarm, so they are not told as a fact
        turn = measured.turn
    if measured.lock == "gone":
        return replace(LOCK_GONE, turn=turn, lift=lift)
    if doubts:
        return Judgement("unseen", f"it is there, but {doubts[0]}", turn, lift, "imprecise")
    if measured.lock == "hidden":
        reason = "it has not moved, but its locking wire or split pin is hidden"
        return Judgement("unseen", reason, turn, lift, "hidden")
    if measured.lock == "doubtful":
        reason = "it has not moved, but something that may have been its lock no longer shows"
        return Judgement("unseen", reason, turn, lift, "hidden")
    assert lift
    reason = f"lift {_in_mm(lift)}"
    if turn and limits.turn_deg != "off":
        reason = f"turn {_in_degrees(turn)}, {reason}"
    return Judgement("ok", reason, turn, lift)


def _faults(
    measured: Measurement, movement: Movement | None, thread_pitch: float | None, limits: Limits
) -> Iterator[str]:
    limit_deg = math.inf if limits.turn_deg == "off" else limits.turn_deg
    if (
        movement
        and abs(movement.turn.value) > limit_deg
        and not _may_be_harmless(measured, movement, thread_pitch, limit_deg)
    ):
        told_by = f" by its {movement.flats_by}" if movement.flats_by else ""
        if movement.flats_by == "lift" and measured.main_lift:
            told_by += f" of {measured.main_lift.value:+.2f} mm"
        yield f"turned {_in_degrees(movement.turn)}{told_by} (limit {limit_deg:g}°)"
    if (lift := measured.lift) and abs(lift.value) > limits.lift_mm and is_significant(lift):
        yield f"{'lifted' if lift.value > 0 else 'sank'} {_in_mm(lift)} (limit {limits.lift_mm:g} mm)"
    if (lift := measured.stud_lift) and abs(lift.value) > limits.lift_mm and is_significant(lift):
        yield f"moved {_in_mm(lift)} along its stud"


def _may_be_harmless(measured: Measurement, movement: Movement, thread_pitch: float | None, limit_deg: float) -> bool:
    """Whether it could have stood still, or gone along its thread by less than the limit. Marks may be misread."""
    turn, lift = measured.turn, measured.main_lift
    assert turn
    sigmas = abs(turn.value) / turn.sigma
    if turn.sigma >= _ROUGH_TURN_DEG:
        sigmas = min(sigmas, ALARM_SIGMAS - 1)
    cost_of_standing = sigmas**2
    if lift and thread_pitch:
        # Against the movement, which is itself unusual where no thread ties its turn to its lift.
        cost_of_standing += _sigmas_of(lift) ** 2 - movement.cost
    if cost_of_standing <= ALARM_SIGMAS**2:
        return True
    return abs(turn.value) <= limit_deg and any(
        each.cost <= ALARM_SIGMAS**2 and abs(each.turn.value) <= limit_deg
        for each in along_the_thread(measured.but(flats=None), thread_pitch)
    )


def _doubts_on_the_turn(measured: Measurement, thread_pitch: float | None, limits: Limits) -> Iterator[str]:
    """The first faulty turn that is not ruled out."""
    turn, lift = measured.turn, measured.main_lift
    if limits.turn_deg == "off":
        return
    by_lift = lift.as_a_turn(thread_pitch) if lift and thread_pitch else None
    if turn is None:
        yield "its turn could not be measured"
    elif measured.flats and abs(math.remainder(turn.value + measured.flats * measured.flat_deg, 360)) > limits.turn_deg:
        yield "its marks seem to stand at another flat"
    elif not _rules_out_a_turn(turn, by_lift, limits.turn_deg):
        yield f"its turn, {_in_degrees(turn)}, is too uncertain for a limit of {limits.turn_deg:g}°"
    elif lift and by_lift and not _rules_out_flats(measured, by_lift, limits.turn_deg):
        yield f"its lift, {_in_mm(lift)}, could be that of a turn by a whole flat"


def _rules_out_a_turn(turn: Reading, by_lift: Reading | None, limit_deg: float) -> bool:
    """Each reading speaks against a faulty turn by as many standard deviations as it falls short of one."""
    faulty_deg = _FAULTY_TURN * limit_deg
    if by_lift and abs(by_lift.value) > limit_deg and abs(turn.value) > limit_deg / 2:
        return False  # together they fit a faulty turn better than none
    by_shape = (faulty_deg - abs(turn.value)) / max(turn.sigma, LEAST_SIGMA_DEG)
    by_height = max(0.0, faulty_deg - abs(by_lift.value)) / by_lift.sigma if by_lift else 0.0
    by_both = math.hypot(by_shape, by_height)
    return abs(turn.value) <= limit_deg and by_shape >= _SPUN_SIGMAS and by_both >= _OK_SIGMAS


def _rules_out_flats(measured: Measurement, by_lift: Reading, limit_deg: float) -> bool:
    """The fewest whole flats that pass the limit. They leave its angle as it was."""
    assert measured.turn
    harmless_deg = measured.flat_deg * (limit_deg // measured.flat_deg)
    are_marks_unturned = measured.marks_lead >= _OK_SIGMAS
    if abs(by_lift.value) > harmless_deg + _FLAT_SHARE * (2 if are_marks_unturned else 1) * measured.flat_deg:
        return False
    # Only a flat outward has to be ruled out, as no bolt tightens itself by one.
    faulty_deg = harmless_deg + measured.flat_deg - abs(measured.turn.value)
    by_height = max(0.0, faulty_deg - by_lift.value) / by_lift.sigma
    # A wire or a pin that is in its place has held it.
    is_told = measured.flats is not None or measured.lock == "there"
    return is_told or math.hypot(by_height, measured.marks_lead) >= _OK_SIGMAS


def _doubts_on_the_lift(measured: Measurement, limits: Limits) -> Iterator[str]:
    lift = measured.main_lift
    if lift is None:
        yield "its lift could not be measured"
    elif abs(lift.value) > limits.lift_mm or lift.value + _OK_SIGMAS * lift.sigma > _FAULTY_LIFT * limits.lift_mm:
        yield f"its lift, {_in_mm(lift)}, is too uncertain for a limit of {limits.lift_mm:g} mm"
    elif measured.stud_lift and abs(measured.stud_lift.value) > limits.lift_mm:
        yield f"it may have moved {_in_mm(measured.stud_lift)} along its stud"


def is_significant(lift: Lift) -> bool:
    return _sigmas_of(lift) > ALARM_SIGMAS


def _sigmas_of(lift: Lift) -> float:
    """Toward an alarm. Dirt counts twice, since a clod that comes or goes is far outside its usual scatter."""
    return abs(lift.value) / math.hypot(lift.sigma, lift.surface_sigma)


def has_loosened(measured: Measurement) -> bool:
    """Whether it has turned, and has risen as its thread says. An equal head in its place would only have turned."""
    movement, lift = likeliest_movement(measured, measured.thread_pitch), measured.main_lift
    return bool(movement and lift and movement.is_tied and has_turned(movement.turn) and lift.value > 2 * lift.sigma)


def _in_degrees(turn: Reading) -> str:
    return f"{turn.value:+z.1f} ± {turn.sigma:.1f}°"


def _in_mm(lift: Reading) -> str:
    return f"{lift.value:+z.2f} ± {lift.sigma:.2f} mm"
