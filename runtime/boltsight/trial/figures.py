"""What a trial has shown, as it is published."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, get_args

import numpy as np

from boltsight.frame import Vector
from boltsight.reference import Reference
from boltsight.report.words import shortfalls
from boltsight.result import ALARMS, SCHEMA, Coverage, Finding, published
from boltsight.trial.fasteners import WEAKNESSES, FastenerRecord, Repeatability, fastener_record
from boltsight.trial.faults import FaultKind
from boltsight.trial.plantings import Answer, Planting, is_beyond_limits
from boltsight.trial.pod import PodCurve, least_share, pod_curve
from boltsight.trial.seeded import SeededAnswer, Seeding
from boltsight.trial.sources import SoundRun, TrialPass

ALL_FASTENERS = "all"


@dataclass(frozen=True)
class PassRecord:
    """The counts leave out what was seeded."""

    name: str
    ok: int
    unseen: int
    false_alarms: Sequence[Finding]
    #: Their centers, in the reference's units.
    false_changes: Sequence[Vector]
    coverage: Coverage
    notes: Sequence[str]


@dataclass(frozen=True)
class Detectability:
    """Of one kind of fault."""

    #: How many were planted, and on how many fasteners or spots.
    planted: int
    places: int
    #: So many were too small to need an alarm. The next four are of the others.
    within_limits: int
    alarmed: int
    unseen: int
    wrongly_ok: int
    largest_wrongly_ok: float | None
    #: For a fault with a size: the probability of an alarm.
    curve: PodCurve | None
    #: For the others: its 95% lower bound.
    least_share: float | None


@dataclass(frozen=True)
class GroupFigures:
    """The fasteners of one size and kind, or all."""

    name: str
    fasteners: int
    guarded: int
    #: The share of their sound passes in which they were measured. Only there were faults planted.
    measured: float
    #: The standard deviations of a fastener's readings from pass to pass, pooled.
    turn_spread_deg: float | None
    lift_spread_mm: float | None
    faults: Mapping[FaultKind, Detectability]


@dataclass(frozen=True)
class Unguarded:
    weakness: str
    why: str
    help: str
    ids: Sequence[str]


@dataclass(frozen=True, eq=False)
class Trial:
    reference: Mapping[str, Any]
    passes: Sequence[PassRecord]
    #: What was wrong with the frames.
    troubles: Sequence[str]
    #: The 95% upper bound of the chance that a sound fastener raises an alarm in a pass.
    most_false_alarm_share: float
    #: All fasteners first, and then each size and kind.
    groups: Sequence[GroupFigures]
    stones: Detectability | None
    unguarded: Sequence[Unguarded]
    seeded: Sequence[SeededAnswer]
    fasteners: Sequence[FastenerRecord]
    plantings: Sequence[Planting] = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        return {"schema": SCHEMA, **published(self)}


def figures_of(
    reference: Reference, runs: Sequence[SoundRun], seeding: Seeding, plantings: Sequence[Planting]
) -> Trial:
    passes = [own for run in runs for own in run.passes]
    stones = [each for each in plantings if each.fault.kind == "stone"]
    by_id = defaultdict[str, list[Planting]](list)
    for each in (each for each in plantings if each.fault.kind != "stone"):
        by_id[each.id].append(each)
    answers, records = seeding.answers, []
    for bolt in reference.bolts:
        findings = [own.by_id[bolt.id].finding for own in passes if not seeding.has(own, bolt.id)]
        seeded = [each for each in answers if each.seeded.id == bolt.id]
        records.append(fastener_record(bolt, findings, seeded, by_id[bolt.id], reference))
    names = Counter(each.group for each in records).most_common()
    groups = {ALL_FASTENERS: records} | {name: [each for each in records if each.group == name] for name, _ in names}
    return Trial(
        {
            "name": reference.name,
            "sha256": reference.sha256,
            "units": reference.units,
            "limits": dict(reference.limits),
        },
        [_pass_record(own, seeding) for own in passes],
        [text for run in runs for text in run.troubles],
        _most_false_alarm_share(records),
        [_group_figures(name, members, by_id, reference) for name, members in groups.items()],
        _detectability(stones, stones) if stones else None,
        _unguarded(records),
        answers,
        records,
        plantings,
    )


def curve_of(plantings: Sequence[Planting]) -> PodCurve:
    """Only an alarm is a hit."""
    return pod_curve(np.array([each.fault.size for each in plantings]), *_hits_and_subjects(plantings))


def _hits_and_subjects(plantings: Sequence[Planting]) -> tuple[np.ndarray, np.ndarray]:
    return np.array([each.answer == "alarmed" for each in plantings]), np.array([each.id for each in plantings])


def _pass_record(own: TrialPass, seeding: Seeding) -> PassRecord:
    summary = own.summary
    listed = [each for each in summary.findings if each.verdict != "unexpected" and not seeding.has(own, each.id)]
    verdicts = Counter(each.verdict for each in listed)
    alarms = [each for each in listed if each.verdict in ALARMS]
    changes, notes = seeding.unexplained_changes(own), shortfalls(summary.to_dict())
    return PassRecord(own.name, verdicts["ok"], verdicts["unseen"], alarms, changes, summary.coverage, notes)


def _most_false_alarm_share(records: Sequence[FastenerRecord]) -> float:
    """A fastener that no pass measured could raise none, so it is no evidence."""
    tried = [each for each in records if each.measured or each.alarmed]
    quiet_shares = np.array([each.measured / (each.measured + each.alarmed) for each in tried])
    return round(1 - least_share(quiet_shares, np.arange(len(tried))), 5) if tried else 1.0


def _group_figures(
    name: str, members: Sequence[FastenerRecord], by_id: Mapping[str, Sequence[Planting]], reference: Reference
) -> GroupFigures:
    faults = {}
    for kind in get_args(FaultKind):
        if own := [each for member in members for each in by_id[member.id] if each.fault.kind == kind]:
            beyond = [each for each in own if is_beyond_limits(each.fault, reference.by_id[each.id])]
            faults[kind] = _detectability(own, beyond)
    looks = sum(each.ok + each.unseen + each.alarmed for each in members)
    return GroupFigures(
        name,
        len(members),
        sum(each.weakness is None for each in members),
        round(sum(each.measured for each in members) / max(1, looks), 5),
        _pooled(each.turn_deg for each in members),
        _pooled(each.lift_mm for each in members),
        faults,
    )


def _detectability(plantings: Sequence[Planting], beyond_limits: Sequence[Planting]) -> Detectability:
    answers = Counter[Answer](each.answer for each in beyond_limits)
    missed = [each.fault.size for each in beyond_limits if each.answer == "wrongly_ok" and each.fault.size]
    has_sizes = plantings[0].fault.size is not None
    return Detectability(
        len(plantings),
        len({each.id for each in plantings}),
        len(plantings) - len(beyond_limits),
        answers["alarmed"],
        answers["unseen"],
        answers["wrongly_ok"],
        max(missed, default=None),
        curve_of(plantings) if has_sizes else None,
        None if has_sizes else round(least_share(*_hits_and_subjects(plantings)), 5),
    )


def _pooled(readings: Iterable[Repeatability | None]) -> float | None:
    spreads = [(each.count - 1, each.spread) for each in readings if each and each.spread is not None]
    if not spreads:
        return None
    freedoms, values = np.array(spreads).T
    return round(math.sqrt(np.average(values**2, weights=freedoms)), 4)


def _unguarded(records: Sequence[FastenerRecord]) -> list[Unguarded]:
    ids = {weakness: [each.id for each in records if each.weakness == weakness] for weakness in WEAKNESSES}
    return [Unguarded(weakness, *WEAKNESSES[weakness], own) for weakness, own in ids.items() if own]
