"""The looks of one pass over a part, gathered by fastener. Those that agree become one measurement."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Literal, TypeVar

from boltsight.inspection.changes.boxes import merged
from boltsight.inspection.measurement import Look, Measurement, Reading
from boltsight.inspection.registration.coverage import Covered
from boltsight.reference import Reference
from boltsight.reference.heads import within_a_flat
from boltsight.reference.places import Places
from boltsight.result import Change

#: What a frame can show to be wrong with its pass, beside its fasteners: that its scanner repeats itself, that it
#: fits only upside down, or that it shows shapes which lie nowhere on the reference.
Symptom = Literal["repeated", "upside_down", "unregistered"]
AnyReading = TypeVar("AnyReading", bound=Reading)

#: A scan that shows the wrong place with a lower probability than this is surely registered.
SURELY_REGISTERED = 0.01
# Two readings disagree from so many standard deviations on. It is few, as two that are both `ok` stay so.
_DISAGREEING_SIGMAS = 2.0


@dataclass(frozen=True, eq=False)
class Seen:
    """All that some frames have shown. A fastener has several looks only where they could not be fused."""

    looks: Sequence[Look] = ()
    changes: Sequence[Change] = ()
    covered: Covered = field(default_factory=Covered)
    symptoms: frozenset[Symptom] = frozenset()


class Fusion:
    """Its memory does not grow with the number of frames, as long as those agree."""

    def __init__(self, reference: Reference, earlier: Seen | None = None) -> None:
        earlier = earlier or Seen()
        self.reference = reference
        self.changes = list(earlier.changes)
        self.covered = earlier.covered
        self.symptoms = earlier.symptoms
        #: By the fastener's id.
        self.looks: dict[str, list[Look]] = {}
        for look in earlier.looks:
            self.looks.setdefault(look.id, []).append(look)
        self._unexpected = Places(look.head for look in earlier.looks if look.measurement.presence == "unexpected")
        names = (f"X{number}" for number in count(1))
        self._free_names = (name for name in names if name not in reference.by_id and name not in self.looks)

    @property
    def seen(self) -> Seen:
        looks = [look for own in self.looks.values() for look in own]
        return Seen(looks, list(self.changes), self.covered, self.symptoms)

    def add(self, seen: Seen) -> list[str]:
        """Returns the ids of the fasteners that it has added to."""
        ids = []
        for look in seen.looks:
            if look.measurement.presence == "unexpected":
                if any(other.is_at(look.head) for other in self._unexpected.about(look.head)):
                    continue
                look = look.but(id=next(self._free_names))
                self._unexpected.add(look.head)
            self.looks[look.id] = fused([*self.looks.get(look.id, ()), look])
            ids.append(look.id)
        self.changes = merged(self.changes, seen.changes)
        self.covered |= seen.covered
        self.symptoms |= seen.symptoms
        return ids


def fused(looks: Iterable[Look]) -> list[Look]:
    """Of one fastener. Each joins the first earlier one that is of its kind and agrees with it."""
    kept = list[Look]()
    for look in looks:
        for at, other in enumerate(kept):
            if _kind(other.measurement) == _kind(look.measurement) and agree(other.measurement, look.measurement):
                kept[at] = _fused_looks(other, look)
                break
        else:
            kept.append(look)
    return kept


def agree(first: Measurement, second: Measurement) -> bool:
    """In all that both have measured."""
    if first.presence != second.presence or {first.lock, second.lock} == {"there", "gone"}:
        return False
    if None not in (first.flats, second.flats) and first.flats != second.flats:
        return False
    pairs = (first.turn, _turn_near(second, first)), (first.lift, second.lift), (first.stud_lift, second.stud_lift)
    return all(
        abs(one.value - other.value) <= _DISAGREEING_SIGMAS * math.hypot(one.sigma, other.sigma)
        for one, other in pairs
        if one and other
    )


def _kind(measured: Measurement) -> tuple[object, ...]:
    """Looks that differ in this are kept apart, so that the one cannot lend the other what it lacks."""
    candidate = measured.enrolment and measured.enrolment.candidate
    return measured.sensor, measured.mistaken < SURELY_REGISTERED, candidate and candidate.lacks_lock


def _fused_looks(first: Look, second: Look) -> Look:
    """It keeps the points of the more precise one."""
    better, worse = sorted((first, second), key=_roughness)
    own, other = better.measurement, worse.measurement
    measurement = own.but(
        turn=_fused_readings(own.turn, _turn_near(other, own)),
        flats=other.flats if own.flats is None else own.flats,
        marks_lead=max(own.marks_lead, other.marks_lead),
        lift=_fused_readings(own.lift, other.lift),
        stud_lift=_fused_readings(own.stud_lift, other.stud_lift),
        lock=other.lock if own.lock in (None, "hidden") else own.lock,
        misregistered=max(own.misregistered, other.misregistered),
        other_screw=max(own.other_screw, other.other_screw),
    )
    return better.but(measurement=measurement)


def _roughness(look: Look) -> float:
    return look.measurement.turn.sigma if look.measurement.turn else math.inf


def _turn_near(measured: Measurement, other: Measurement) -> Reading | None:
    """Its turn at the flat that is nearest to the other's, as 29° and -30° are one angle of a hexagon."""
    if measured.turn is None or other.turn is None:
        return measured.turn
    difference = float(within_a_flat(measured.turn.value - other.turn.value, measured.symmetry))
    return Reading(other.turn.value + difference, measured.turn.sigma)


def _fused_readings(first: AnyReading | None, second: AnyReading | None) -> AnyReading | None:
    """Their weighted mean. Both have the baseline's error in them, so it claims no more than the better one does."""
    if first is None or second is None:
        return first or second
    share = first.sigma**2 / (first.sigma**2 + second.sigma**2)
    better = first if first.sigma <= second.sigma else second
    return better.but(value=first.value + share * (second.value - first.value))
