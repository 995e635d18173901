"""From a bolt's turn and lift to `ok`, `loose` or `unseen`."""

from dataclasses import dataclass

from boltsight.inspection.evidence import Lift, Reading
from boltsight.inspection.reference import Limits
from boltsight.result import Verdict

# A change counts when it is this many standard deviations. Whole flats need more, as no limit stands behind them.
_SIGNIFICANT, _SIGNIFICANT_FOR_FLATS = 3.0, 4.0
# `ok` has to rule out this many times the limit, by two standard deviations.
_RULED_OUT = 1.5


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    reason: str
    turn: Reading | None = None
    lift: Reading | None = None


def judge(turn: Reading | None, lifts: Lift, thread_pitch: float | None, limits: Limits) -> Judgement:
    """The verdict on a bolt that is there."""
    lift = lifts.over_seat or lifts.over_stud
    if changes := _changes(turn, lifts, thread_pitch, limits):
        return Judgement("loose", "; ".join(changes), turn, lift)
    checks = [("turn", turn, limits.turn_deg, "°"), ("lift", lift, limits.lift_mm, " mm")]
    checks = [check for check in checks if check[2] != "off"]
    doubts = []
    for name, reading, limit, unit in checks:
        if reading is None:
            doubts.append(f"its {name} could not be measured")
        elif abs(reading.value) > float(limit) or abs(reading.value) + 2 * reading.sigma > _RULED_OUT * float(limit):
            doubts.append(f"its {name}, {_quoted(reading, unit)}, is too uncertain for a limit of {limit:g}{unit}")
    if doubts:
        return Judgement("unseen", f"it is there, but {' and '.join(doubts)}", turn, lift)
    readings = (f"{name} {_quoted(reading, unit)}" for name, reading, _, unit in checks if reading)
    return Judgement("ok", ", ".join(readings), turn, lift)


def _changes(turn: Reading | None, lifts: Lift, thread_pitch: float | None, limits: Limits) -> list[str]:
    changes, lift = [], lifts.over_seat or lifts.over_stud
    if turn and limits.turn_deg != "off" and _exceeds(turn, limits.turn_deg):
        changes.append(f"turned {_quoted(turn, '°')} (limit {limits.turn_deg:g}°)")
    if lifts.over_seat and _exceeds(lifts.over_seat, limits.lift_mm):
        way = "lifted" if lifts.over_seat.value > 0 else "sank"
        changes.append(f"{way} {_quoted(lifts.over_seat, ' mm')} (limit {limits.lift_mm:g} mm)")
    if lifts.over_stud and _exceeds(lifts.over_stud, limits.lift_mm):
        changes.append(f"moved {_quoted(lifts.over_stud, ' mm')} along its stud")
    # Whoever raises the limit on the lift has said that such a lift is harmless.
    strict = limits.turn_deg != "off" and limits.lift_mm <= Limits().lift_mm
    if not changes and strict and turn and lift and thread_pitch:
        # A turn by whole flats leaves the angle as it was, and on a fine thread lifts by less than the limit.
        flat, excess = thread_pitch / 6, lift.value - thread_pitch * turn.value / 360
        whole = turn.value + 60 * round(excess / flat)
        if excess > max(0.7 * flat, _SIGNIFICANT_FOR_FLATS * lift.sigma) and whole > float(limits.turn_deg):
            changes.append(f"lifted {_quoted(lift, ' mm')}, as its thread would by a turn of about {whole:.0f}°")
    return changes


def _exceeds(reading: Reading, limit: float) -> bool:
    return abs(reading.value) > max(limit, _SIGNIFICANT * reading.sigma)


def _quoted(reading: Reading, unit: str) -> str:
    digits = 1 if unit == "°" else 2
    return f"{reading.value:+z.{digits}f} ± {reading.sigma:.{digits}f}{unit}"
