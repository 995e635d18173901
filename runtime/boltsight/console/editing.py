"""A person's changes to a reference. Each says what was shown, so that it can join those that others made meanwhile."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from boltsight.frame import MM_PER_UNIT, Vector
from boltsight.geometry.poses import Pose
from boltsight.history.seats import StoredSeat
from boltsight.reference import Expected, Limits, Reference
from boltsight.reference.edits import Comments, Edits, OwnLimits, own_limits_of
from boltsight.reference.storage import IgnoredEntry
from boltsight.yaml_file import Strict

Coordinate = Annotated[float, Field(gt=-1e12, lt=1e12)]
Center = Annotated[tuple[Coordinate, Coordinate, Coordinate], Field(description="In the reference's units.")]


class Fastener(OwnLimits):
    id: str = Field(
        default="", max_length=200, description="One that is added without it gets its former one, or a free one."
    )


class FastenerEdit(Strict):
    """Without `was` it is added, and without `now` struck out. One that comes back has its former limits."""

    kind: Literal["fastener"] = "fastener"
    center: Center
    was: Fastener | None = None
    now: Fastener | None = None


class LimitsEdit(Strict):
    kind: Literal["limits"] = "limits"
    was: Limits
    now: Limits


class ZoneEdit(Strict):
    kind: Literal["zone"] = "zone"
    was: IgnoredEntry | None = None
    now: IgnoredEntry | None = None


class CheckEdit(Strict):
    """Whether a place to check is ticked off."""

    kind: Literal["check"] = "check"
    center: Center
    was: bool
    now: bool


#: To undo one, send it with `was` and `now` exchanged.
Edit = Annotated[FastenerEdit | LimitsEdit | ZoneEdit | CheckEdit, Field(discriminator="kind")]


@dataclass(frozen=True)
class SkippedEdit:
    #: Its place in the request.
    index: int
    reason: str


@dataclass(frozen=True)
class StruckOut:
    pose: Pose
    #: In the reference's units.
    center: Vector
    #: As it was listed, where that is known.
    fastener: Fastener | None


def pose_at(reference: Reference, center: Sequence[float], radius: float = 0.0) -> Pose:
    return Pose(np.multiply(center, MM_PER_UNIT[reference.units]) - reference.origin_mm, np.zeros(3), radius)


def bolt_at(reference: Reference, center: Sequence[float]) -> Expected | None:
    place = pose_at(reference, center)
    return next((reference.by_head[head] for head in reference.seats.about(place) if head.is_at(place)), None)


def fastener_of(bolt: Expected, reference: Reference) -> Fastener:
    return Fastener(id=bolt.id, **own_limits_of(bolt, reference.limits))


def ignored_of(reference: Reference) -> list[IgnoredEntry]:
    return [
        IgnoredEntry(name=zone.name or "", center=reference.to_input(zone.center), extent=reference.extent_of(zone))
        for zone in reference.ignored
    ]


def struck_out_of(reference: Reference, comments: Comments, seats: Sequence[StoredSeat]) -> list[StruckOut]:
    """A line that is kept as a comment says how each was listed. Else the history may, as for one that was deleted."""
    found = list[StruckOut]()
    for line in reversed(comments.struck):
        place = pose_at(reference, line.center, reference.seats.largest_radius)
        head = next((head for head in reference.struck.about(place) if head.is_at(place)), place)
        if not (bolt_at(reference, line.center) or _struck_at(found, place)):
            x, y, z = line.center
            found.append(StruckOut(head, (x, y, z), Fastener(id=line.id, turn_deg=line.turn_deg, lift_mm=line.lift_mm)))
    unlisted = [(seat, Pose(seat.center_mm - reference.origin_mm, np.zeros(3), 0.0)) for seat in seats]
    for head in (head for head in reference.struck_out if not _struck_at(found, head)):
        listed = (Fastener(id=seat.name, **seat.own_limits) for seat, place in unlisted if head.is_at(place))
        found.append(StruckOut(head, reference.to_input(head.center), next(listed, None)))
    return found


class Merge:
    """Edits, held against a reference as it now is. One is skipped if its subject is no longer as it was shown."""

    def __init__(self, reference: Reference, struck: Sequence[StruckOut], wanted: Sequence[Edit]) -> None:
        self._reference, self._struck, self._zones = reference, struck, ignored_of(reference)
        self._taken = dict[int, Edit]()
        self.skipped = list[SkippedEdit]()
        for index, edit in enumerate(wanted):
            if conflict := self._conflict(edit):
                self.skipped.append(SkippedEdit(index, conflict))
            else:
                self._taken[index] = edit
        self._complete_additions()
        while clash := next(self._clashes(), None):
            self.skipped.append(clash)
            del self._taken[clash.index]

    @property
    def done(self) -> list[Edit]:
        return list(self._taken.values())

    def text_edits(self) -> Edits:
        fasteners = self._fasteners().values()
        zones = [edit for edit in self.done if isinstance(edit, ZoneEdit)]
        return Edits(
            rename={edit.was.id: edit.now.id for edit in fasteners if edit.was and edit.now},
            strike=[edit.was.id for edit in fasteners if edit.was and not edit.now],
            add={edit.now.id: edit.center for edit in fasteners if edit.now and not edit.was},
            own_limits={
                edit.now.id: _limits_of(edit.now)
                for edit in fasteners
                if edit.now and _limits_of(edit.now) != _limits_of(edit.was)
            },
            limits=next((edit.now for edit in self.done if isinstance(edit, LimitsEdit)), None),
            ignore=[edit.now for edit in zones if edit.now],
            watch=[self._zones.index(edit.was) for edit in zones if edit.was],
            checked={edit.center: edit.now for edit in self.done if isinstance(edit, CheckEdit)},
        )

    def _conflict(self, edit: Edit) -> str | None:
        if isinstance(edit, FastenerEdit):
            return self._fastener_conflict(edit)
        if isinstance(edit, LimitsEdit) and edit.was != self._reference.limits:
            return f"somebody has changed the limits to {self._reference.limits}"
        if isinstance(edit, ZoneEdit) and edit.was and edit.was not in self._zones:
            return f"somebody has changed or removed the zone {edit.was.name}"
        return None

    def _fastener_conflict(self, edit: FastenerEdit) -> str | None:
        bolt = bolt_at(self._reference, edit.center)
        if bolt is None:
            return f"somebody has struck out {edit.was.id}" if edit.was else None
        if edit.was is None:
            return f"somebody has listed {bolt.id} there"
        # A limit of its own that equals the reference's cannot be told from none.
        limits = self._reference.limits.model_copy(update=_limits_of(edit.was).model_dump(exclude_none=True))
        if (edit.was.id, limits) != (bolt.id, bolt.limits):
            return f"somebody has changed {edit.was.id}: it is now {bolt.id}, with the limits {bolt.limits}"
        return "a listed fastener needs an id" if edit.now and not edit.now.id else None

    def _complete_additions(self) -> None:
        for index, edit in self._fasteners().items():
            if edit.was or not edit.now:
                continue
            struck = _struck_at(self._struck, pose_at(self._reference, edit.center))
            former = struck.fastener if struck and struck.fastener else Fastener()
            name = edit.now.id or (former.id if former.id and not self._ids()[former.id] else self._free_id())
            now = former.model_copy(update=edit.now.model_dump(exclude_none=True) | {"id": name})
            self._taken[index] = FastenerEdit(center=struck.center if struck else edit.center, now=now)

    def _free_id(self) -> str:
        used = {*self._reference.by_id, *self._ids(), *(each.fastener.id for each in self._struck if each.fastener)}
        return next(name for number in count(len(self._reference.bolts) + 1) if (name := f"B{number}") not in used)

    def _clashes(self) -> Iterator[SkippedEdit]:
        ids = self._ids()
        for index, edit in reversed(self._fasteners().items()):
            if edit.now and ids[edit.now.id] > 1 and not (edit.was and edit.was.id == edit.now.id):
                yield SkippedEdit(index, f"another fastener has the id {edit.now.id}")

    def _ids(self) -> Counter[str]:
        """As they would be afterwards."""
        edits = self._fasteners().values()
        ids = Counter(self._reference.by_id.keys() - {edit.was.id for edit in edits if edit.was})
        return ids + Counter(edit.now.id for edit in edits if edit.now)

    def _fasteners(self) -> dict[int, FastenerEdit]:
        return {index: edit for index, edit in self._taken.items() if isinstance(edit, FastenerEdit)}


def _struck_at(struck: Sequence[StruckOut], place: Pose) -> StruckOut | None:
    return next((each for each in struck if np.linalg.norm(each.pose.center - place.center) < each.pose.radius), None)


def _limits_of(fastener: Fastener | None) -> OwnLimits:
    return OwnLimits(turn_deg=fastener.turn_deg, lift_mm=fastener.lift_mm) if fastener else OwnLimits()
