"""Each fastener over the sound passes: how well it repeats, and whether this scanner can guard it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from boltsight.reference import Expected, Reference
from boltsight.report.words import bolt_name
from boltsight.result import ALARMS, Finding
from boltsight.trial.plantings import Planting, is_measured
from boltsight.trial.seeded import SeededAnswer

# In limits: a movement this large lies clear of the band in which either verdict may be given.
_PLAIN_FAULT = 1.5

#: Why a fastener is not guarded, and what would help.
WEAKNESSES: Mapping[str, tuple[str, str]] = {
    "not_measured": (
        "The reference has no measurement of it.",
        "Renew the reference with a pass that shows it: from the other side, or turned round.",
    ),
    "no_angle": (
        "The reference shows no turn on it.",
        "Scan it finer, and renew the reference. Or set its turn_deg to off, to check only its lift.",
    ),
    "false_alarm": (
        "It raised an alarm in a sound pass.",
        "Check it by hand. If it is sound, clean it and renew the reference, or give it wider limits.",
    ),
    "outside": (
        "It lies outside most scans.",
        "Move the scanner or widen its view, or add a scanner. Record each pass from end to end.",
    ),
    "hidden": (
        "It or its lock is in shadow, in glare or covered in most passes.",
        "Look from another side or at a steeper angle, or add a second camera. Against glare, shorten the exposure.",
    ),
    "imprecise": (
        "Its turn or its lift is too uncertain for its limit in most passes.",
        "For the turn, put more points on it: a slower pass, more profiles a second, or a narrower view. For the lift,"
        " scan it clean and dry, and stiffen the scanner's mount. Or give it wider limits in the reference.",
    ),
    "unaligned": (
        "Most passes cannot be laid on the reference there.",
        "Pass at a steady speed, without a halt, and add sound passes to the reference.",
    ),
    "doubted": (
        "Most passes are in doubt there, or their looks at it disagree.",
        "See the notes on the passes. Use the vehicle that the reference was made from, and calibrate the scanners.",
    ),
    "missed_seeded": (
        "A fault that people put on it was called ok.",
        "Check it by hand at each visit. Make sure of its id in the list, scan it finer, and seed it again.",
    ),
    "missed": (
        "A plain fault that was planted on it was called ok.",
        "Check it by hand at each visit, until a seeded fault on it has been found.",
    ),
    "loss_unseen": (
        "Taken out, it raised no alarm, and was only unseen.",
        "Look at it by hand whenever it is unseen. A steeper or a finer view of its empty seat may give an alarm.",
    ),
    "untried": (
        "No fault was planted on it, so the trial shows nothing about it.",
        "Add a pass in which it is sound, and over which the vehicle does not halt.",
    ),
}


@dataclass(frozen=True)
class Repeatability:
    """Of the readings in sound passes, which should all be 0."""

    count: int
    mean: float
    #: The standard deviation. None for one reading.
    spread: float | None
    least: float
    most: float


@dataclass(frozen=True)
class FastenerRecord:
    id: str
    #: Its size and kind.
    group: str
    stretch: str | None
    #: In how many sound passes it got each answer, and in how many it had a reading.
    ok: int
    unseen: int
    alarmed: int
    measured: int
    turn_deg: Repeatability | None
    lift_mm: Repeatability | None
    #: A key of `WEAKNESSES`. None where it is guarded.
    weakness: str | None
    #: What shows that.
    evidence: str | None


def fastener_record(
    bolt: Expected,
    findings: Sequence[Finding],
    seeded: Sequence[SeededAnswer],
    plantings: Sequence[Planting],
    reference: Reference,
) -> FastenerRecord:
    """From its findings in the passes in which it was sound, and from its own faults."""
    verdicts = Counter(each.verdict for each in findings)
    found = _by_seeded(seeded) or _by_sound_passes(bolt, findings) or _by_plantings(bolt, plantings)
    weakness, evidence = found or (None, None)
    return FastenerRecord(
        bolt.id,
        bolt_name(bolt.head),
        reference.stretch_at(bolt.head.center),
        verdicts["ok"],
        verdicts["unseen"],
        sum(verdicts[each] for each in ALARMS),
        sum(map(is_measured, findings)),
        _repeatability([each.turn_deg for each in findings if each.turn_deg is not None]),
        _repeatability([each.lift_mm for each in findings if each.lift_mm is not None]),
        weakness,
        evidence,
    )


def _repeatability(readings: Sequence[float]) -> Repeatability | None:
    if not readings:
        return None
    spread = round(float(np.std(readings, ddof=1)), 4) if len(readings) > 1 else None
    return Repeatability(len(readings), round(float(np.mean(readings)), 4), spread, min(readings), max(readings))


def _by_seeded(answers: Sequence[SeededAnswer]) -> tuple[str, str] | None:
    if missed := [each for each in answers if each.answer == "wrongly_ok"]:
        return "missed_seeded", f"ok in {missed[0].pass_name}, though it was {missed[0].seeded.fault}"
    return None


def _by_sound_passes(bolt: Expected, findings: Sequence[Finding]) -> tuple[str, str] | None:
    if bolt.lack:
        return "no_angle" if bolt.measured else "not_measured", bolt.lack
    if alarms := [each for each in findings if each.verdict in ALARMS]:
        return "false_alarm", f"{alarms[0].verdict}: {alarms[0].reason}"
    unseen = [each for each in findings if each.verdict == "unseen"]
    if 2 * len(unseen) <= len(findings):
        return None
    causes = [each.cause if each.cause and each.cause in WEAKNESSES else "doubted" for each in unseen]
    commonest = Counter(causes).most_common(1)[0][0]
    return commonest, f"unseen in {len(unseen)} of {len(findings)}: {unseen[causes.index(commonest)].reason}"


def _by_plantings(bolt: Expected, plantings: Sequence[Planting]) -> tuple[str, str] | None:
    if not plantings:
        return "untried", "it got no fault"
    for fault in (each.fault for each in plantings if each.answer == "wrongly_ok"):
        limit = bolt.limits.turn_deg if fault.kind == "turn" else bolt.limits.lift_mm
        if fault.size is None or fault.size >= _PLAIN_FAULT * float(limit):
            return "missed", f"ok, though it was {fault}"
    losses = [each.answer for each in plantings if each.fault.kind == "missing"]
    if losses and "alarmed" not in losses:
        return "loss_unseen", f"unseen in {len(losses)} of {len(losses)} passes without it"
    return None
