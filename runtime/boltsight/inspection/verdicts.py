"""From a bolt's turn and lift to `ok`, `loose` or `unseen`, and when a whole part is in doubt."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from boltsight.inspection.evidence import Lift, Reading
from boltsight.reference import Limits
from boltsight.reference.heads import within_a_flat
from boltsight.result import Cause, Finding, FindingSigma, Vector, Verdict


@dataclass(frozen=True)
class _Rules:
    #: A change counts when it is this many standard deviations. Whole flats need more, as no limit stands behind them.
    significant: float = 3.0
    significant_for_flats: float = 4.0
    #: A lift counts as a whole flat's from this share of it.
    flat_share: float = 0.7
    #: `ok` has to rule out this many times the limit, by this many standard deviations.
    ruled_out: float = 1.5
    ruled_out_sigmas: float = 2.0
    #: A bolt that is `ok` is on its way once it has moved by this share of its limit.
    creeping_share: float = 0.5
    #: A loose bolt has turned, and not only risen, beyond this. With so many of them, it may be another specimen.
    turned_deg: float = 4.0
    least_turned: int = 4


_RULES = _Rules()


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    reason: str
    turn: Reading | None = None
    lift: Reading | None = None
    cause: Cause | None = None
    #: Of the head that has turned.
    symmetry: int = 6

    def finding(self, name: str, center: Vector) -> Finding:
        turn, lift = self.turn, self.lift
        turn_deg = round(float(within_a_flat(round(turn.value, 3), self.symmetry)), 3) if turn else None
        sigma = FindingSigma(round(turn.sigma, 3) if turn else None, round(lift.sigma, 4) if lift else None)
        lift_mm = round(lift.value, 4) if lift else None
        return Finding(name, center, self.verdict, lift_mm, turn_deg, self.reason, self.cause, sigma)


def unseen(cause: Cause, reason: str) -> Judgement:
    return Judgement("unseen", reason, cause=cause)


def judge(
    turn: Reading | None, lifts: Lift, thread_pitch: float | None, limits: Limits, symmetry: int = 6
) -> Judgement:
    """The verdict on a bolt that is there."""
    lift = lifts.over_seat or lifts.over_stud
    if changes := _changes(turn, lifts, thread_pitch, limits, symmetry):
        return Judgement("loose", "; ".join(changes), turn, lift, symmetry=symmetry)
    checks = [("turn", turn, limits.turn_deg, "°"), ("lift", lift, limits.lift_mm, " mm")]
    checks = [check for check in checks if check[2] != "off"]
    doubts = []
    for name, reading, limit, unit in checks:
        if reading is None:
            doubts.append(f"its {name} could not be measured")
        elif not _rules_out(reading, float(limit)):
            doubts.append(f"its {name}, {_quoted(reading, unit)}, is too uncertain for a limit of {limit:g}{unit}")
    if doubts:
        return Judgement("unseen", f"it is there, but {' and '.join(doubts)}", turn, lift, "imprecise", symmetry)
    readings = (f"{name} {_quoted(reading, unit)}" for name, reading, _, unit in checks if reading)
    return Judgement("ok", ", ".join(readings), turn, lift, symmetry=symmetry)


def specimen_warning(findings: Sequence[Finding]) -> str | None:
    """For findings of which so many have turned that they may be another specimen's."""
    seen = [each for each in findings if each.verdict in ("ok", "loose") or each.cause == "doubted"]
    turned = sum(each.verdict == "loose" and _exceeds(_turn_of(each), _RULES.turned_deg) for each in seen)
    if turned < _RULES.least_turned or turned <= len(seen) / 2:
        return None
    return f"{turned} of the {len(seen)} bolts seen have turned: it may be another specimen, or reassembled"


def doubted(finding: Finding) -> Finding:
    """Under that warning, a bolt may stand at its old angle by chance."""
    if finding.verdict != "ok":
        return finding
    return replace(finding, verdict="unseen", cause="doubted", reason=f"{finding.reason}, but most others have turned")


def is_creeping(finding: Finding, limits: Limits) -> bool:
    """Whether it has surely moved by a good part of a limit."""
    turned = limits.turn_deg != "off" and _exceeds(_turn_of(finding), _RULES.creeping_share * limits.turn_deg)
    lift = Reading(finding.lift_mm or 0, finding.sigma.lift_mm or 0)
    return turned or _exceeds(lift, _RULES.creeping_share * limits.lift_mm)


def _turn_of(finding: Finding) -> Reading:
    return Reading(finding.turn_deg or 0, finding.sigma.turn_deg or 0)


def _rules_out(reading: Reading, limit: float) -> bool:
    at_most = abs(reading.value) + _RULES.ruled_out_sigmas * reading.sigma
    return abs(reading.value) <= limit and at_most <= _RULES.ruled_out * limit


def _changes(turn: Reading | None, lifts: Lift, thread_pitch: float | None, limits: Limits, symmetry: int) -> list[str]:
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
        flat, excess = thread_pitch / symmetry, lift.value - thread_pitch * turn.value / 360
        whole = turn.value + 360 / symmetry * round(excess / flat)
        if excess > max(_RULES.flat_share * flat, _RULES.significant_for_flats * lift.sigma) and whole > float(
            limits.turn_deg
        ):
            changes.append(f"lifted {_quoted(lift, ' mm')}, as its thread would by a turn of about {whole:.0f}°")
    return changes


def _exceeds(reading: Reading, limit: float) -> bool:
    return abs(reading.value) > max(limit, _RULES.significant * reading.sigma)


def _quoted(reading: Reading, unit: str) -> str:
    digits = 1 if unit == "°" else 2
    return f"{reading.value:+z.{digits}f} ± {reading.sigma:.{digits}f}{unit}"
