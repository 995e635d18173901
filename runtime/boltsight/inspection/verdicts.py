"""From measurements to a verdict. Nothing is `ok` unless a change was ruled out."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from boltsight.inspection.measurement import Lift, Lock, Reading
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
    #: From this share of one flat's lift on, a turn by a flat fits better than none. It is under half, as the thread
    #: may be a fine one.
    flat_share: float = 0.4
    #: The margin against a turn by a flat, and against a turn that the lift points to.
    strict_sigmas: float = 3.0
    #: The lift helps to rule out a turn only where that reads under this share of its limit, as a head can spin
    #: without lifting.
    helped_share: float = 0.8
    #: A turn that is less sure than this is helped by the lift.
    rough_turn_deg: float = 1.2
    #: Two looks disagree from so many standard deviations on. It is few, as the cost is only an `unseen`.
    conflict_sigmas: float = 2.0
    #: Smaller differences than these are no sign of a fault, however sure.
    conflict_deg: float = 4.0
    conflict_mm: float = 0.08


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


LOCK_GONE = Judgement("unlocked", "its locking wire or split pin is gone")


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
    """The verdict on a bolt that is there. `turn` is within a flat, and `flats` is what its marks add, if they tell.

    Only `_doubts` stands between it and `ok`, and a larger sigma removes none of those.
    """
    lift = lifts.over_seat or lifts.over_stud
    # Whoever raises the limit on the lift has said that such a lift is harmless.
    thread = thread_pitch if limits.lift_mm <= Limits().lift_mm else None
    doubts = list(_doubts(turn, lifts, thread, limits, symmetry, flats))
    whole, told_by = _whole_turn(turn, lift, thread, symmetry, flats) if turn else (None, "")
    if doubts and (changes := _changes(whole, told_by, lifts, limits)):
        return Judgement("loose", "; ".join(changes), whole, lift)
    if lock == "gone":
        return replace(LOCK_GONE, turn=whole, lift=lift)
    if doubts:
        return Judgement("unseen", f"it is there, but {' and '.join(doubts)}", whole, lift, "imprecise")
    if lock == "hidden":
        reason = "it has not moved, but its locking wire or split pin is hidden"
        return Judgement("unseen", reason, whole, lift, "hidden")
    assert lift
    reason = f"lift {_quoted(lift, ' mm')}"
    if whole and limits.turn_deg != "off":
        reason = f"turn {_quoted(whole, '°')}, {reason}"
    return Judgement("ok", reason, whole, lift)


def _doubts(
    turn: Reading | None, lifts: Lift, thread: float | None, limits: Limits, symmetry: int, flats: int | None
) -> Iterator[str]:
    """Each change that the readings do not rule out."""
    lift = lifts.over_seat or lifts.over_stud
    if limits.turn_deg != "off":
        if turn is None:
            yield "its turn could not be measured"
        elif flats and abs(turn.value + flats * 360 / symmetry) > limits.turn_deg:
            yield "its marks seem to stand at another flat"
        elif not _rules_out_a_turn(turn, _as_a_turn(lift, thread) if lift and thread else None, limits.turn_deg):
            yield f"its turn, {_quoted(turn, '°')}, is too uncertain for a limit of {limits.turn_deg:g}°"
        elif lift and thread and _might_be_flats(turn, lift, thread, symmetry, limits.turn_deg, flats is not None):
            yield f"its lift, {_quoted(lift, ' mm')}, could be that of a turn by a whole flat"
    if lift is None:
        yield "its lift could not be measured"
    elif not _rules_out(lift, limits.lift_mm, _RULES.lift_ruled_out):
        yield f"its lift, {_quoted(lift, ' mm')}, is too uncertain for a limit of {limits.lift_mm:g} mm"
    elif lifts.over_stud and abs(lifts.over_stud.value) > limits.lift_mm:
        yield f"it may have moved {_quoted(lifts.over_stud, ' mm')} along its stud"


def _rules_out_a_turn(turn: Reading, by_lift: Reading | None, limit: float) -> bool:
    if by_lift is None:
        return _rules_out(turn, limit, _RULES.turn_ruled_out)
    if abs(by_lift.value) > limit:
        return _rules_out(turn, limit, _RULES.turn_ruled_out, _RULES.strict_sigmas)
    # A weighted mean would lean away from whichever of the two gets noisier.
    helped = Reading((turn.value + by_lift.value) / 2, math.hypot(turn.sigma, by_lift.sigma) / 2)
    is_helped = abs(turn.value) <= _RULES.helped_share * limit and _rules_out(helped, limit, _RULES.turn_ruled_out)
    return is_helped or _rules_out(turn, limit, _RULES.turn_ruled_out)


def _might_be_flats(turn: Reading, lift: Reading, thread: float, symmetry: int, limit: float, has_marks: bool) -> bool:
    """Whether its lift fits the fewest whole flats that pass the limit, or is too rough to tell where no marks do."""
    one_flat, excess = thread / symmetry, lift.value - thread * turn.value / 360
    harmless = one_flat * (limit * symmetry // 360)
    if abs(excess) > harmless + _RULES.flat_share * one_flat:
        return True
    # Only a flat outward has to be ruled out, as no bolt tightens itself by one.
    return not has_marks and excess + _RULES.strict_sigmas * lift.sigma > harmless + one_flat


def _whole_turn(
    turn: Reading, lift: Reading | None, thread: float | None, symmetry: int, flats: int | None
) -> tuple[Reading, str]:
    """The likeliest turn, with its whole flats, and the words for what told them."""
    if flats and lift and thread and not _has_turned(turn) and abs(lift.value) < thread / symmetry / 2:
        whole, told_by = turn, ""  # nothing bears out its marks
    elif flats is not None:
        whole, told_by = _by_marks(turn, lift, thread, 360 / symmetry * flats), " by its marks"
    elif lift and thread:
        whole, told_by = _by_lift(turn, lift, thread, 360 / symmetry), f" by its lift of {lift.value:+.2f} mm"
    else:
        return turn, ""
    if whole == turn:
        told_by = ""
    # A small recess gives only a rough turn, and the lift another.
    if lift and thread and whole.sigma > _RULES.rough_turn_deg:
        by_lift = _as_a_turn(lift, thread)
        if abs(whole.value - by_lift.value) <= _RULES.flat_sigmas * math.hypot(whole.sigma, by_lift.sigma):
            return _mean(whole, by_lift), told_by or " by its shape and its lift"
    return whole, told_by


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


def _as_a_turn(lift: Reading, thread: float) -> Reading:
    return Reading(360 * lift.value / thread, 360 * lift.sigma / thread)


def _mean(first: Reading, second: Reading) -> Reading:
    weights = np.array([first.sigma, second.sigma]) ** -2
    return Reading(float(weights @ (first.value, second.value) / weights.sum()), float(weights.sum() ** -0.5))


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


def contradicts(finding: Finding, sound: Finding) -> bool:
    """Whether a look speaks against another look's `ok`: by an alarm, or by a turn or lift that that one lacks."""
    if finding.verdict != "unseen":
        return finding.verdict != "ok"
    return any(
        abs(own.value) - abs(other.value) > max(floor, _RULES.conflict_sigmas * math.hypot(own.sigma, other.sigma))
        for own, other, floor in (
            (_turn_of(finding), _turn_of(sound), _RULES.conflict_deg),
            (_lift_of(finding), _lift_of(sound), _RULES.conflict_mm),
        )
    )


def significance(finding: Finding) -> float:
    """By how many standard deviations its turn or its lift differs from none."""
    return max(abs(each.value) / each.sigma if each.sigma else 0.0 for each in (_turn_of(finding), _lift_of(finding)))


def is_creeping(finding: Finding, limits: Limits, *, surely: bool = True) -> bool:
    """Whether it has moved by a good part of a limit; unless `surely`, whether it reads so."""
    turn, lift = _turn_of(finding), _lift_of(finding)
    pairs = [(lift, limits.lift_mm), *([] if limits.turn_deg == "off" else [(turn, limits.turn_deg)])]
    return any(_exceeds(Reading(each.value, each.sigma * surely), CREEPING_SHARE * limit) for each, limit in pairs)


def _has_turned(turn: Reading) -> bool:
    return bool(abs(turn.value) > one_angle_within(turn.sigma))


def _turn_of(finding: Finding) -> Reading:
    return Reading(finding.turn_deg or 0, finding.sigma.turn_deg or 0)


def _lift_of(finding: Finding) -> Reading:
    return Reading(finding.lift_mm or 0, finding.sigma.lift_mm or 0)


def _rules_out(reading: Reading, limit: float, times: float, sigmas: float = _RULES.ruled_out_sigmas) -> bool:
    margin = math.hypot(sigmas * reading.sigma, _RULES.ruled_out_share * limit)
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
