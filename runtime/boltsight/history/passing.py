"""Passes that are under way, and the latest trains with their vehicles in order."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from boltsight.history.fleet import Visit, list_visits
from boltsight.history.schema import Rows
from boltsight.result import Vector, Verdict
from boltsight.tags import Label

# Few trains have more vehicles than this. So many stored passes are read for each train that is wanted.
_VEHICLES_A_TRAIN = 60
# A label may be a train's number, which comes again. Vehicles that are farther apart than this are of two trains.
_SAME_TRAIN_NS = 3600 * 10**9
_FINDINGS = "FROM findings WHERE (pass, part) = (?, ?)"


@dataclass(frozen=True)
class OpenPass:
    """A part of a pass that is under way, with the verdicts so far. `verdicts` and `centers` go with `bolts`."""

    label: Label | None
    vehicle: str | None
    part: str | None
    start_ns: int
    position: int | None
    frames: int
    frames_lost: int
    counts: Mapping[str, int]
    bolts: Sequence[str] = ()
    verdicts: Sequence[Verdict] = ()
    centers: Sequence[Vector] = ()
    others: Sequence[Mapping[str, Any]] = ()


@dataclass
class ListedTrain:
    """The vehicles that have one pass's label. Of those that are `passing`, only the last lists its fasteners."""

    label: Label | None
    start_ns: int
    passed: list[Visit] = field(default_factory=list)
    passing: list[OpenPass] = field(default_factory=list)


@dataclass(frozen=True)
class _OpenPart:
    """As the station stores it."""

    key: tuple[str, int]
    of_pass: Mapping[str, Any]
    own: Mapping[str, Any]

    def in_brief(self, rows: Rows) -> OpenPass:
        query = f"SELECT json_extract(finding, '$.verdict'), count(*) {_FINDINGS} GROUP BY 1"
        counts = Counter(dict(rows.execute(query, self.key))) + Counter(changes=len(self.own["changes"]))
        state, own = self.of_pass, self.own
        position = (state.get("passage") or {}).get("position")
        head = state["label"], own.get("vehicle"), own["name"], state["start_ns"], position
        return OpenPass(*head, own["frames"], state["lost"] + own["lost"], counts)

    def in_full(self, rows: Rows) -> OpenPass:
        query = f"SELECT json_remove(finding, '$.measurements') {_FINDINGS}"
        findings = [json.loads(finding) for (finding,) in rows.execute(query, self.key)]
        return replace(
            self.in_brief(rows),
            bolts=[each["id"] for each in findings],
            verdicts=[each["verdict"] for each in findings],
            centers=[each["center"] for each in findings],
            others=[*self.own["changes"], *(each for each in findings if each["verdict"] == "unexpected")],
        )


def open_passes(rows: Rows, most: int) -> list[OpenPass]:
    """The latest first."""
    return [part.in_full(rows) for part in islice(_open_parts(rows), most)]


def latest_trains(rows: Rows, most: int) -> list[ListedTrain]:
    """All that are under way, and so many that have passed. The latest first."""
    trains = list[ListedTrain]()
    for part in _open_parts(rows):
        train = _train_of(trains, part.of_pass["label"], part.of_pass["start_ns"])
        train.passing.insert(0, part.in_brief(rows) if train.passing else part.in_full(rows))
    wanted = len(trains) + most
    for visit in list_visits(rows, None, wanted * _VEHICLES_A_TRAIN):
        _train_of(trains, visit.label, visit.start_ns).passed.insert(0, visit)
    for train in trains[:wanted]:
        train.passed.sort(key=lambda visit: visit.position or 0)
    return trains[:wanted]


def _open_parts(rows: Rows) -> Iterator[_OpenPart]:
    """The latest first."""
    query = "SELECT key, state FROM passes WHERE carried_on_until_ns IS NULL ORDER BY tick DESC"
    for key, stored in rows.execute(query).fetchall():
        state = json.loads(stored)
        for at, part in reversed(list(enumerate(state["parts"]))):
            if not part.get("superseded"):
                yield _OpenPart((key, at), state, part)


def _train_of(trains: list[ListedTrain], label: Label | None, start_ns: int) -> ListedTrain:
    """A new one is added to `trains`."""
    for train in reversed(trains) if label is not None else ():
        if train.label == label and abs(train.start_ns - start_ns) < _SAME_TRAIN_NS:
            train.start_ns = min(train.start_ns, start_ns)
            return train
    trains.append(ListedTrain(label, start_ns))
    return trains[-1]
