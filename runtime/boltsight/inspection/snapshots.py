"""What is kept of a frame's points: a baseline of each fastener that has none, and whatever may get an alarm."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from boltsight.frame import MM_PER_UNIT
from boltsight.inspection.measurement import MeasuredScan
from boltsight.inspection.verdicts import Observation, Verdicts
from boltsight.inspection.verdicts.enrolment import NEW
from boltsight.inspection.verdicts.trends import may_be_creeping
from boltsight.reference import Reference
from boltsight.reference.heads import MeasuredHead
from boltsight.reference.packed import Packed

BASELINE = "baseline"


@dataclass(frozen=True, eq=False)
class Snapshot:
    """The scan about a bolt or a change, for a close-up or a baseline. The head's center is in the part's frame."""

    #: None for what the reference does not list.
    bolt: str | None
    #: A verdict, a change, `baseline`, or what `still_there` gives.
    shows: str
    head: MeasuredHead
    spacing: float

    @classmethod
    def of(cls, bolt: str | None, shows: str, head: MeasuredHead, reference: Reference, spacing: float) -> Self:
        return cls(bolt, shows, replace(head, center=head.center + reference.origin_mm), spacing)


def still_there(alarm: int) -> str:
    """What a snapshot shows that only says that an alarm's normal change was seen. It has no points."""
    return f"normal change {alarm}"


def snapshots_of(verdicts: Verdicts, scans: Iterable[MeasuredScan], reference: Reference) -> Iterator[Snapshot]:
    for scan in scans:
        for change, close_up in zip(scan.changes, scan.close_ups, strict=True):
            yield Snapshot.of(None, change.change, close_up, reference, scan.spacing)
        for normal in scan.normal_changes:
            center_mm = np.multiply(normal.box.center, MM_PER_UNIT[reference.units])
            place = MeasuredHead(center_mm, np.array([0.0, 0, 1]), 0.0, posed=False)
            yield Snapshot(None, still_there(normal.alarm), place, scan.spacing)
    for seen in verdicts.observations:
        found, look = seen.finding, seen.look
        if look and look.candidate:
            shows = BASELINE if found.reason == NEW.reason else found.verdict
            yield Snapshot.of(found.id, shows, look.candidate, reference, look.spacing)
        elif look and len(look.patch) and _is_notable(seen, reference):
            name = None if found.verdict == "unexpected" else found.id
            head = replace(look.head, patch=Packed.of(look.patch))
            yield Snapshot.of(name, found.verdict, head, reference, look.spacing)


def _is_notable(seen: Observation, reference: Reference) -> bool:
    found = seen.finding
    return found.verdict != "ok" or may_be_creeping(found, reference.by_id[found.id].limits)
