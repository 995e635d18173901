"""Which stored vehicle has passed: by its heads' angles, else by its tag, else it is a new one.

The angles overrule a tag, which may be misread or be the neighbour's. A vehicle in doubt stays without a name.
"""

import json
import math
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from boltsight.database import usable_for
from boltsight.history import naming, signatures
from boltsight.history.alarms import ActionRecord
from boltsight.history.aliases import after_merges, current_name, name_of_vehicle, vehicle_called
from boltsight.history.schema import FILE, PURPOSE, Rows, as_text, connect, opened
from boltsight.history.seats import seats_of
from boltsight.inspection.recognition.matching import ENOUGH_EVIDENCE, SURE, HeadAngle, angles_in, match_fleet
from boltsight.inspection.recognition.recognise import VehicleIdentity
from boltsight.reference import Reference
from boltsight.station import PassSummary
from boltsight.tags import name_of

# A vehicle is enrolled from this probability of being new on. A mistake only gives it a second entry.
_LIKELY_NEW = 0.99
# The angles contradict a tag from these odds against its vehicle on.
_CONTRADICTING = math.log(1 / 100)
_NOT_TOLD = "its heads' angles do not tell which vehicle it is"


@dataclass(frozen=True)
class _ByAngles:
    #: By vehicle, with those that were merged into it: the log-likelihood ratio, and the probability.
    evidence: dict[int, float]
    probabilities: dict[int, float]
    new_probability: float
    #: Whether there are enough angles to know it again by.
    are_enough: bool


class StoredFleet:
    """A station's `Fleet`. It opens the history only once it is asked. Without one, no vehicle is known."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._lock = folder, threading.Lock()
        self._rows: Rows | None = None

    def has_any(self, part: str) -> bool:
        with self._reading() as rows:
            return bool(rows and signatures.has_any(rows, as_text(part)))

    def identify(
        self, part: str, reference: Reference, angles: list[HeadAngle], tags: Sequence[str]
    ) -> VehicleIdentity:
        with self._reading() as rows:
            if rows is None:
                return VehicleIdentity()
            identity = _known(rows, part, _by_angles(rows, part, reference, angles), tags)
            # A retired one does not vouch for its type, which may be why it was retired. `named` brings it back.
            query = "SELECT 1 FROM vehicles WHERE (name, part) = (?, ?) AND NOT is_retired"
            if identity.name and rows.execute(query, (as_text(identity.name), as_text(part))).fetchone():
                return _checked(rows, part, identity, tags)
            return VehicleIdentity()

    def close(self) -> None:
        with self._lock:
            if self._rows:
                self._rows.close()

    @contextmanager
    def _reading(self) -> Iterator[Rows | None]:
        with self._lock, usable_for(path := self._folder / FILE, PURPOSE):
            if self._rows is None and path.exists():
                self._rows = connect(self._folder)
            with self._rows or nullcontext():
                if self._rows:
                    self._rows.execute("BEGIN")
                yield self._rows


def named(rows: Rows, summary: PassSummary) -> PassSummary:
    """With the name that it is to be stored under. A new vehicle gets its entry, and a tag replaces a made-up name."""
    part, tags = name_of(summary.part_label), summary.tags
    if summary.identity is None or part is None or summary.reference is None:
        return replace(summary, vehicle=current_name(rows, summary.vehicle, part))
    identity = _as_stored(rows, summary) or summary.identity
    if identity.name is None:
        # All its heads are at hand now, and it may have been enrolled since it was recognised.
        looks = [each.look for each in summary.verdicts.observations if each.look] if summary.verdicts else []
        by_angles = _by_angles(rows, part, summary.reference, angles_in(looks, summary.reference))
        identity = _known(rows, part, by_angles, tags)
        if identity.name is None:
            identity = _enrolled(
                rows, part, by_angles, tags, is_sound=not (summary.verdicts and summary.verdicts.diagnosis)
            )
    if identity.name:
        identity = _checked(rows, part, _renamed_by_tag(rows, part, identity, tags), tags)
    return replace(summary, vehicle=identity.name, identity=identity)


def name_published(folder: Path, summary: PassSummary) -> str | None:
    """Under which a history has the same vehicle of the same train, if it has that."""
    query = (
        "SELECT json_extract(summary, '$.vehicle') FROM summaries WHERE end_ns = ? AND json_valid(summary)"
        " AND json_extract(summary, '$.position') = ? ORDER BY revision DESC"
    )
    if not (folder / FILE).exists():
        return None
    with opened(folder) as rows:
        (name,) = rows.execute(query, (summary.end_ns, summary.position)).fetchone() or (None,)
    return name_of(name)


def _as_stored(rows: Rows, summary: PassSummary) -> VehicleIdentity | None:
    """That of an earlier revision, if it was named."""
    query = (
        "SELECT name, json_extract(summary, '$.identity') FROM visits JOIN vehicles ON vehicle = vehicles.id"
        " JOIN summaries ON (summaries.pass, summaries.part) = (visits.pass, visits.part)"
        " WHERE (visits.pass, visits.part) = (?, ?) AND name != '' AND json_valid(summary) ORDER BY revision DESC"
    )
    name, told = rows.execute(query, summary.key).fetchone() or (None, None)
    return VehicleIdentity(name, **json.loads(told)) if told else None


def _by_angles(rows: Rows, part: str, reference: Reference, angles: list[HeadAngle]) -> _ByAngles:
    seats = seats_of(rows, as_text(part), reference)
    places = {bolt.id: at for at, bolt in enumerate(reference.bolts)}
    vehicles, corners = signatures.corners_at(rows, as_text(part), seats[[places[each.bolt] for each in angles]])
    match = match_fleet(angles, corners)
    merged = {each for (each,) in rows.execute("SELECT id FROM vehicles WHERE merged_into IS NOT NULL")}
    evidence, probabilities = dict[int, float](), dict[int, float]()
    *of_known, of_new = match.probabilities.tolist()
    for entry, own, probability in zip(vehicles, match.evidence.tolist(), of_known, strict=True):
        vehicle = after_merges(rows, entry) if entry in merged else entry
        evidence[vehicle] = max(own, evidence.get(vehicle, own))
        probabilities[vehicle] = probability + probabilities.get(vehicle, 0.0)
    return _ByAngles(evidence, probabilities, of_new, match.most_evidence >= ENOUGH_EVIDENCE)


def _known(rows: Rows, part: str, by_angles: _ByAngles, tags: Sequence[str]) -> VehicleIdentity:
    probabilities = by_angles.probabilities
    best = max(probabilities, key=probabilities.__getitem__, default=None)
    if best and probabilities[best] >= SURE:
        return VehicleIdentity(name_of_vehicle(rows, best), "angles", probabilities[best])
    tag = _only_tag(rows, part, tags)
    tagged = tag and vehicle_called(rows, tag, part)
    if tagged and not _is_contradicted(rows, tagged, by_angles):
        return VehicleIdentity(tag, "tag", probabilities.get(tagged))
    return VehicleIdentity()


def _is_contradicted(rows: Rows, vehicle: int, by_angles: _ByAngles) -> bool:
    """After a rebaseline, its stored angles say nothing."""
    query = "SELECT 1 FROM baselines WHERE vehicle = ? AND snapshot IS NOT NULL"
    own = by_angles.evidence.get(vehicle, 0.0) if rows.execute(query, (vehicle,)).fetchone() else 0.0
    return own - max([0.0, *by_angles.evidence.values()]) < _CONTRADICTING


def _enrolled(rows: Rows, part: str, by_angles: _ByAngles, tags: Sequence[str], *, is_sound: bool) -> VehicleIdentity:
    """Of a vehicle that is not known. `is_sound`: its pass has no diagnosis, and so can give baselines."""
    tag, new_probability = _only_tag(rows, part, tags), by_angles.new_probability
    if tag and vehicle_called(rows, tag, part) is None and new_probability > 1 - _LIKELY_NEW:
        return VehicleIdentity(tag, "tag", new_probability)
    if is_sound and by_angles.are_enough and new_probability >= _LIKELY_NEW:
        (last,) = rows.execute("SELECT coalesce(max(id), 0) FROM vehicles").fetchone()
        names = (f"auto-{number}" for number in count(last + 1))
        name = next(name for name in names if vehicle_called(rows, name, part) is None)
        rows.execute("INSERT INTO vehicles (name, part, is_made_up) VALUES (?, ?, 1)", (name, as_text(part)))
        return VehicleIdentity(name, "enrolment", new_probability)
    alike = [
        name_of_vehicle(rows, each) for each, evidence in by_angles.evidence.items() if evidence > -math.log(1 - SURE)
    ]
    if len(alike) > 1:
        return VehicleIdentity(
            doubt=f"its heads' angles fit {' and '.join(alike[:3])}; if those are one vehicle, merge them"
        )
    return VehicleIdentity(
        doubt=f"{_NOT_TOLD}, and do not bear out the tag {' and '.join(tags)}" if tags else _NOT_TOLD
    )


def _renamed_by_tag(rows: Rows, part: str, identity: VehicleIdentity, tags: Sequence[str]) -> VehicleIdentity:
    identity = replace(identity, name=current_name(rows, identity.name, part))
    tag, vehicle = _only_tag(rows, part, tags), vehicle_called(rows, identity.name or "", part)
    if not (tag and vehicle and _may_take(rows, vehicle, tag, part)):
        return identity
    naming.give_name(rows, vehicle, tag, ActionRecord("renamed", None, f"it was {identity.name}", time.time_ns()))
    return replace(identity, name=tag, by="tag" if identity.by == "enrolment" else identity.by)


def _checked(rows: Rows, part: str, identity: VehicleIdentity, tags: Sequence[str]) -> VehicleIdentity:
    """With the tags that say otherwise."""
    vehicle, only = vehicle_called(rows, identity.name or "", part), _only_tag(rows, part, tags)
    others = [tag for tag in tags if as_text(current_name(rows, tag, part)) != as_text(identity.name)]
    if not others or (only and vehicle and _may_take(rows, vehicle, only, part)):
        return replace(identity, doubt=None)
    why = {"angles": "by its heads' angles it is", "tag": "another tag names it", "enrolment": "it is new, and is now"}
    return replace(identity, doubt=f"a tag names it {others[0]}, but {why[identity.by or 'angles']} {identity.name}")


def _may_take(rows: Rows, vehicle: int, tag: str, part: str) -> bool:
    (is_made_up,) = rows.execute("SELECT is_made_up FROM vehicles WHERE id = ?", (vehicle,)).fetchone()
    return bool(is_made_up) and vehicle_called(rows, tag, part) is None


def _only_tag(rows: Rows, part: str, tags: Sequence[str]) -> str | None:
    """The name on which all of them agree."""
    names = {current_name(rows, tag, part) for tag in tags}
    return names.pop() if len(names) == 1 else None
