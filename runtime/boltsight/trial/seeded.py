"""Passes against the faults that people have really put in."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from boltsight.errors import InputError
from boltsight.frame import Vector
from boltsight.reference import Expected
from boltsight.result import Finding
from boltsight.trial.faults import PlantedFault
from boltsight.trial.plantings import Answer, answer_at, answer_on, changes_of, is_at, is_beyond_limits
from boltsight.trial.seeded_file import SeededFault
from boltsight.trial.sources import TrialPass


@dataclass(frozen=True)
class SeededAnswer:
    pass_name: str
    seeded: SeededFault
    answer: Answer
    #: For a fault on a fastener.
    finding: Finding | None


class Seeding:
    """Whatever it does not list is taken to be sound."""

    def __init__(self, faults: Sequence[SeededFault], passes: Sequence[TrialPass]) -> None:
        self._faults = {own.name: list[SeededFault]() for own in passes}
        self._ids = set[tuple[str, str | None]]()
        self._passes = passes
        for fault in faults:
            for own in _passes_with(fault, passes):
                self._faults[own.name].append(fault)
                self._ids.add((own.name, fault.id))

    def has(self, own: TrialPass, name: str) -> bool:
        """Whether a fastener has a real fault in a pass."""
        return (own.name, name) in self._ids

    def unexplained_changes(self, own: TrialPass) -> list[Vector]:
        """Their centers. A lost head or wire may show as a change too."""
        reference, summary = own.summary.reference, own.summary
        assert reference
        places = [each.center or own.by_id[str(each.id)].finding.center for each in self._faults[own.name]]
        changes = [each for each in changes_of(summary) if not any(is_at(each, place, reference) for place in places)]
        return [each.center for each in changes]

    @property
    def answers(self) -> list[SeededAnswer]:
        return [_answer(fault, own) for own in self._passes for fault in self._faults[own.name]]


def _passes_with(fault: SeededFault, passes: Sequence[TrialPass]) -> Sequence[TrialPass]:
    if fault.scan is None:
        return passes
    named = [own for own in passes if fault.scan.casefold() in _names(own)]
    if not named:
        listed = ", ".join(own.name for own in passes)
        raise InputError(f"{fault.where}: no scan or pass is called {fault.scan!r}; there are {listed}")
    if len({own.source for own in named}) > 1:
        raise InputError(f"{fault.where}: {fault.scan!r} could mean {named[0].name} or {named[-1].name}")
    return named


def _names(own: TrialPass) -> set[str]:
    path = Path(own.source.name)
    names = own.name, own.source.name, path.name, path.stem, own.summary.pass_label
    return {str(name).casefold() for name in names if name is not None}


def _answer(fault: SeededFault, own: TrialPass) -> SeededAnswer:
    if fault.center:
        return SeededAnswer(own.name, fault, answer_at(fault.center, fault.fault, own), None)
    assert fault.id and own.summary.reference
    finding = own.by_id[fault.id].finding
    answer = answer_on(finding, _is_faulty(fault, own.summary.reference.by_id[fault.id]))
    return SeededAnswer(own.name, fault, answer, finding)


def _is_faulty(fault: SeededFault, bolt: Expected) -> bool:
    """A loose one is, unless its row gives a movement within the limits."""
    movements = [PlantedFault("turn", abs(fault.turn_deg))] if fault.turn_deg else []
    movements += [PlantedFault("lift", abs(fault.lift_mm))] if fault.lift_mm else []
    return fault.fault != "loose" or not movements or any(is_beyond_limits(each, bolt) for each in movements)
