"""From measurements to a verdict. Nothing is `ok` unless a change was ruled out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from boltsight.inspection.comparing import Lift, Lock, Reading
from boltsight.reference import Limits, Reference
from boltsight.reference.heads import MeasuredHead, chance_of_one_angle, one_angle_within, within_a_flat
from boltsight.result import Cause, Finding, FindingSigma, Verdict


@dataclass(frozen=True)
class _Rules:
    #: A change counts when it is this many standard deviations. A train has thousands of bolts, so it is not 3.
    significant: float = 4.5
    #: `ok` has to rule out a turn and a lift of so many times their limits. The margin is so many standard deviations,
    #: and this share of the limit for the rare errors that no sigma shows.
    turn_ruled_out: float = 1.25
    lift_ruled_out: float = 1.5
    ruled_out_sigmas: float = 1.8
    ruled_out_share: float = 0.275
    #: A lift is that of whole flats where it is within so many standard deviations of it, and this share more.
    flat_sigmas: float = 2.0
    flat_slack: float = 0.04
    #: It might be, on a finer thread, from this share of one flat's lift and so many standard deviations.
    flat_share: float = 0.7
    might_sigmas: float = 3.0
    #: A turn that is less sure than this is helped by the lift.
    rough_turn_deg: float = 1.2


@dataclass(frozen=True)
class _Specimens:
    #: It may be another specimen where more than half have turned, and at least so many. On a long part that is also
    #: asked of each so many neighbours, as one car may have been exchanged.
    least_turned: int = 4
    neighbours: int = 24
    #: On the same specimen, this share of the heads stands as it did.
    unturned: float = 0.88


_RULES, _SPECIMENS = _Rules(), _Specimens()
#: A bolt that is `ok` is on its way once it has moved by this share of its limit.
CREEPING_SHARE = 0.5


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    reason: str
    turn: Reading | None = None
    lift: Reading | None = None
    cause: Cause | None = None

    def finding(self, name: str, head: MeasuredHead, reference: Reference) -> Finding:
        turn, lift, center = self.turn, self.lift, reference.to_input(head.center)
        sigma = FindingSigma(round(turn.sigma, 3) if turn else None, round(lift.sigma, 4) if lift else None)
        values = round(lift.value, 4) if lift else None, round(turn.value, 3) if turn else None
        stretch = reference.stretch_at(head.center)
        return Finding(name, center, self.verdict, *values, self.reason, self.cause, sigma, stretch=stretch)


def unseen(cause: Cause, reason: str) -> Judgement:
    return Judgement("unseen", reason, cause=cause)


def judge(
    turn: Reading | None,
    lifts: Lift,
    thread_pitch: float | None,
    limits: Limits,
    symmetry: int = 6,
    flats: int | None = None,
    lock: Lock | None = None,
) -> Judgement:
    """The verdict on a bolt that is there. `turn` is within a flat, and `flats` is what its marks add, if they tell."""
    lift, told_by, doubts = lifts.over_seat or lifts.over_stud, "", []
    # Whoever raises the limit on the lift has said that such a lift is harmless.
    thread = thread_pitch if limits.lift_mm <= Limits().lift_mm else None
    if turn and flats and lift and thread and not _has_turned(turn) and abs(lift.value) < thread / symmetry / 2:
        doubts.append("its marks seem to stand at another flat, though it has not lifted")
    elif turn and flats is not None:
        whole = _by_marks(turn, lift, thread, 360 / symmetry * flats)
        turn, told_by = whole, " by its marks" * (whole != turn)
    elif turn and lift and thread:
        whole = _by_lift(turn, lift, thread, 360 / symmetry)
        turn, told_by = whole, f" by its lift of {lift.value:+.2f} mm" * (whole != turn)
        if (
            limits.turn_deg != "off"
            and limits.turn_deg < 360 / symmetry
            and _might_be_a_flat(turn, lift, thread, symmetry)
        ):
            doubts.append(f"its lift, {_quoted(lift, ' mm')}, could be that of a turn by a whole flat")
    if turn and lift and thread and turn.sigma > _RULES.rough_turn_deg:
        both, they_agree = _with_its_lift(turn, lift, thread)
        if they_agree:
            turn, told_by = both, told_by or " by its shape and its lift"
        elif limits.turn_deg != "off" and min(both.value - limits.turn_deg, turn.value - turn.sigma) > 0:
            doubts.append(f"its turn and its lift, {_quoted(lift, ' mm')}, both point to a turn beyond the limit")
    if changes := _changes(turn, told_by, lifts, limits):
        return Judgement("loose", "; ".join(changes), turn, lift)
    if lock == "gone":
        return Judgement("unlocked", "its locking wire or split pin is gone", turn, lift)
    checks = [("turn", turn, limits.turn_deg, "°"), ("lift", lift, limits.lift_mm, " mm")]
    ruled_out = {"turn": _RULES.turn_ruled_out, "lift": _RULES.lift_ruled_out}
    checks = [check for check in checks if check[2] != "off"]
    for name, reading, limit, unit in checks:
        if reading is None:
            doubts.append(f"its {name} could not be measured")
        elif not _rules_out(reading, float(limit), ruled_out[name]):
            doubts.append(f"its {name}, {_quoted(reading, unit)}, is too uncertain for a limit of {limit:g}{unit}")
    if doubts:
        return Judgement("unseen", f"it is there, but {' and '.join(doubts)}", turn, lift, "imprecise")
    if lock == "hidden":
        return Judgement(
            "unseen", "it has not moved, but its locking wire or split pin is hidden", turn, lift, "hidden"
        )
    readings = (f"{name} {_quoted(reading, unit)}" for name, reading, _, unit in checks if reading)
    return Judgement("ok", ", ".join(readings), turn, lift)


def _by_marks(turn: Reading, lift: Reading | None, thread: float | None, flats_deg: float) -> Reading:
    """Marks leave only whole turns open, which the lift tells."""
    degrees, expected = turn.value + flats_deg, 360 * lift.value / thread if lift and thread else 0.0
    if not flats_deg and abs(expected) < 300:
        return turn
    return replace(turn, value=degrees + 360 * round((expected - degrees) / 360))


def _by_lift(turn: Reading, lift: Reading, thread: float, period: float) -> Reading:
    """A turn by whole flats leaves the angle as it was, but a thread lifts with it."""
    flats = round((360 * lift.value / thread - turn.value) / period)
    whole = replace(turn, value=turn.value + period * flats)
    as_read, as_whole = (thread * each.value / 360 for each in (turn, whole))
    if min(abs(lift.value), abs(lift.value - as_read)) < _RULES.significant * lift.sigma:
        return turn
    slack = _RULES.flat_sigmas * math.hypot(lift.sigma, thread * turn.sigma / 360) + _RULES.flat_slack * abs(as_whole)
    has_turned = _exceeds(turn, Limits().turn_deg)  # type: ignore[arg-type]
    return whole if has_turned or (flats and abs(lift.value - as_whole) < slack) else turn


def _with_its_lift(turn: Reading, lift: Reading, thread: float) -> tuple[Reading, bool]:
    """A small recess gives only a rough turn, and the lift another. Their weighted mean, and whether they agree."""
    by_lift = Reading(360 * lift.value / thread, 360 * lift.sigma / thread)
    weights = np.array([turn.sigma, by_lift.sigma]) ** -2
    both = Reading(float(weights @ (turn.value, by_lift.value) / weights.sum()), float(weights.sum() ** -0.5))
    return both, abs(turn.value - by_lift.value) <= _RULES.flat_sigmas * math.hypot(turn.sigma, by_lift.sigma)


def _might_be_a_flat(turn: Reading, lift: Reading, thread: float, symmetry: int) -> bool:
    excess = lift.value - thread * turn.value / 360
    return excess > max(_RULES.flat_share * thread / symmetry, _RULES.might_sigmas * lift.sigma)


def specimen_doubts(findings: Sequence[Finding]) -> tuple[list[bool], str | None]:
    """Which of some findings, in their order along the part, may be another specimen's; and a warning if any may."""
    places = np.flatnonzero([each.turn_deg is not None for each in findings])
    turned = np.array([_has_turned(_turn_of(findings[place])) for place in places.tolist()], np.int64)
    doubts = np.zeros(len(findings), bool)
    if turned.sum() >= _SPECIMENS.least_turned and turned.mean() > 0.5:
        doubts[:] = True
    elif len(places) > (count := _SPECIMENS.neighbours):
        for first in np.flatnonzero(np.convolve(turned, np.ones(count), "valid") > 0.6 * count):
            doubts[places[first] : places[first + count - 1] + 1] = True
    if not doubts.any():
        return doubts.tolist(), None
    told = f"{turned[doubts[places]].sum()} of {'the ' * bool(doubts.all())}{doubts[places].sum()} bolts"
    return (
        doubts.tolist(),
        f"{told} {'seen' if doubts.all() else 'together'} have turned: it may be another specimen, or reassembled",
    )


def doubted(finding: Finding) -> Finding:
    """Under that warning, a bolt may stand at its old angle by chance, and its lock may be fitted otherwise."""
    if finding.verdict not in ("ok", "unlocked"):
        return finding
    return replace(finding, verdict="unseen", cause="doubted", reason=f"{finding.reason}, but most others have turned")


def angle_evidence(finding: Finding, head: MeasuredHead) -> float:
    """The logarithm of how much likelier its angle is on this very head than on another of its make."""
    if finding.turn_deg is None:
        return 0.0
    turn = replace(_turn_of(finding), value=float(within_a_flat(finding.turn_deg, head.symmetry)))
    chance = min(_SPECIMENS.unturned, chance_of_one_angle(turn.sigma, head.symmetry))
    return math.log((1 - _SPECIMENS.unturned) / (1 - chance) if _has_turned(turn) else _SPECIMENS.unturned / chance)


def is_creeping(finding: Finding, limits: Limits, *, surely: bool = True) -> bool:
    """Whether it has moved by a good part of a limit; unless `surely`, whether it reads so."""
    turn, lift = _turn_of(finding), Reading(finding.lift_mm or 0, finding.sigma.lift_mm or 0)
    pairs = [(lift, limits.lift_mm), *([] if limits.turn_deg == "off" else [(turn, limits.turn_deg)])]
    return any(_exceeds(Reading(each.value, each.sigma * surely), CREEPING_SHARE * limit) for each, limit in pairs)


def _has_turned(turn: Reading) -> bool:
    return bool(abs(turn.value) > one_angle_within(turn.sigma))


def _turn_of(finding: Finding) -> Reading:
    return Reading(finding.turn_deg or 0, finding.sigma.turn_deg or 0)


def _rules_out(reading: Reading, limit: float, times: float) -> bool:
    margin = math.hypot(_RULES.ruled_out_sigmas * reading.sigma, _RULES.ruled_out_share * limit)
    return abs(reading.value) <= min(limit, times * limit - margin)


def _changes(turn: Reading | None, told_by: str, lifts: Lift, limits: Limits) -> list[str]:
    changes = []
    if turn and limits.turn_deg != "off" and _exceeds(turn, limits.turn_deg):
        changes.append(f"turned {_quoted(turn, '°')}{told_by} (limit {limits.turn_deg:g}°)")
    if lifts.over_seat and _exceeds(lifts.over_seat, limits.lift_mm):
        way = "lifted" if lifts.over_seat.value > 0 else "sank"
        changes.append(f"{way} {_quoted(lifts.over_seat, ' mm')} (limit {limits.lift_mm:g} mm)")
    if lifts.over_stud and _exceeds(lifts.over_stud, limits.lift_mm):
        changes.append(f"moved {_quoted(lifts.over_stud, ' mm')} along its stud")
    return changes


def _exceeds(reading: Reading, limit: float) -> bool:
    return abs(reading.value) > max(limit, _RULES.significant * reading.sigma)


def _quoted(reading: Reading, unit: str) -> str:
    digits = 1 if unit == "°" else 2
    return f"{reading.value:+z.{digits}f} ± {reading.sigma:.{digits}f}{unit}"
