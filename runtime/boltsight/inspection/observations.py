"""What a frame has shown of a reference."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from typing import Self

import numpy as np

from boltsight.frame import MM_PER_UNIT, NO_POINTS
from boltsight.geometry.transforms import rotation_by
from boltsight.inspection.measurement import Lock
from boltsight.inspection.registration.coverage import Covered
from boltsight.inspection.registration.registered_scan import RegisteredScan
from boltsight.inspection.verdicts import doubted, specimen_doubts, unseen
from boltsight.reference import Reference
from boltsight.reference.heads import MeasuredHead
from boltsight.reference.packed import Packed
from boltsight.result import Change, Finding

BASELINE = "baseline"


@dataclass(frozen=True, eq=False)
class Observation:
    """A finding in the reference's units. `patch` is the scan's points there, in mm from the stored head's center."""

    finding: Finding
    in_reference: MeasuredHead
    #: How many points the finding rests on. It stays when the patch is let go.
    points: int = 0
    patch: np.ndarray = field(default_factory=lambda: NO_POINTS, repr=False)
    source: str | None = None
    at_a_halt: bool = False
    #: In mm, between the scan's points.
    spacing: float = 0.0
    #: Whether the head is borrowed from the type, and something is there; and how that differs, if it is like it.
    is_new: bool = False
    against_type: Finding | None = None
    lock: Lock | None = None

    @property
    def as_it_is(self) -> MeasuredHead | None:
        """The head, to be stored in place of the reference's. None where it was not measured."""
        head, found = self.in_reference, self.against_type or self.finding
        turn, lift = found.turn_deg, found.lift_mm
        if lift is None or not len(self.patch) or (turn is None and head.shows_turn):
            return None
        corner = None if head.corner is None else rotation_by(np.radians(turn or 0) * head.axis) @ head.corner
        height, patch = head.height and head.height + lift, Packed.of(self.patch - lift * head.axis)
        return replace(head, center=head.center + lift * head.axis, corner=corner, height=height, patch=patch)


@dataclass(frozen=True, eq=False)
class Snapshot:
    """The scan about a bolt or a change, for a close-up or a baseline. The head's center is in the part's frame."""

    #: None for what the reference does not list. `shows` is a verdict, a change, or `baseline`.
    bolt: str | None
    shows: str
    head: MeasuredHead
    spacing: float

    @classmethod
    def of(cls, bolt: str | None, shows: str, head: MeasuredHead, reference: Reference, spacing: float) -> Self:
        return cls(bolt, shows, replace(head, center=head.center + reference.origin_mm), spacing)


@dataclass(frozen=True, eq=False)
class Seen:
    """`observations` are as they were made. `findings` are doubted where they may be of another specimen."""

    observations: Sequence[Observation] = ()
    changes: Sequence[Change] = ()
    covered: Covered = field(default_factory=Covered)

    @cached_property
    def _doubts(self) -> tuple[Sequence[bool], str | None]:
        return specimen_doubts([each.finding for each in self.observations])

    @property
    def warning(self) -> str | None:
        return self._doubts[1]

    @cached_property
    def judged(self) -> list[Observation]:
        pairs = zip(self.observations, self._doubts[0], strict=True)
        return [replace(each, finding=doubted(each.finding)) if doubt else each for each, doubt in pairs]

    @property
    def findings(self) -> list[Finding]:
        return [each.finding for each in self.judged]


@dataclass(frozen=True, eq=False, kw_only=True)
class Inspection(Seen):
    """The reference's bolts that a frame has decided, and the unexpected ones."""

    reference: Reference
    #: Whether any of the frame lay on the reference, and whether some of it did not.
    placed: bool = True
    adrift: bool = False
    #: Whether its pass still fits in several places, and whether that has by now gone over all of the reference.
    undecided: bool = False
    whole: bool = False
    #: The logarithm of how much likelier its heads' angles are if it lies right.
    angle_evidence: float = 0.0
    #: Only where they were asked for.
    scans: Sequence[RegisteredScan] = ()
    snapshots: Sequence[Snapshot] = ()

    @property
    def foreign_bolts(self) -> int:
        return sum(each.finding.verdict == "unexpected" for each in self.observations)

    @property
    def without_patches(self) -> "Inspection":
        return replace(self, observations=[replace(each, patch=NO_POINTS) for each in self.observations])

    @property
    def all_findings(self) -> list[Finding]:
        """With the bolts that the frame does not cover."""
        covered, reference = {finding.id: finding for finding in self.findings}, self.reference
        other = unseen("outside", "it is outside the scan")
        if self.undecided or (self.adrift and not self.whole):
            other = unseen("unaligned", "the scan could not be placed there")
        listed = [
            covered.pop(b.id) if b.id in covered else other.finding(b.id, b.head, reference) for b in reference.bolts
        ]
        return [*listed, *covered.values()]

    def in_units(self, units: str | None, *, listing_all: bool = False) -> tuple[list[Finding], list[Change]]:
        """The findings and the changes, as a frame's result gives them."""
        findings, scale = self.all_findings if listing_all else self.findings, MM_PER_UNIT[self.reference.units]
        if (scale := scale / MM_PER_UNIT[units or self.reference.units]) == 1:
            return findings, list(self.changes)

        def scaled(vector: Sequence[float]) -> tuple[float, float, float]:
            x, y, z = (round(value * scale, 6) for value in vector)
            return x, y, z

        changes = [replace(each, center=scaled(each.center), extent=scaled(each.extent)) for each in self.changes]
        return [replace(each, center=scaled(each.center)) for each in findings], changes


def unexpected_ids(reference: Reference) -> Iterator[str]:
    return (name for number in count(1) if (name := f"X{number}") not in reference.by_id)
