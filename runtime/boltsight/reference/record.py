"""A sound part as it was: its bolts, and enough surface to align to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, FiniteFloat, model_validator

from boltsight.frame import MM_PER_UNIT, Units, Vector
from boltsight.reference.caps import EndCap
from boltsight.reference.heads import MeasuredHead, Site
from boltsight.reference.normal import NormalChange
from boltsight.reference.places import Places
from boltsight.reference.surface import TiledSurface
from boltsight.reference.zones import Zone
from boltsight.result import Change, Finding
from boltsight.yaml_file import Strict

TurnLimit = Annotated[float, Field(gt=0)] | Literal["off"]
LiftLimit = Annotated[float, Field(gt=0)]
Name = Annotated[str, Field(min_length=1, max_length=200)]

# A part travels along y, unless it is so many times as long in x or z. A nearly square one says nothing by its shape.
_LONGER_THAN_IN_Y = 1.5
# A part that is so many times as long as it is wide is a vehicle. Covers and brackets are more compact.
_VEHICLE_ASPECT = 3.0
# So is any part that is longer than this, since no scanner holds it still.
_VEHICLE_LENGTH_MM = 1200.0


class Limits(Strict):
    turn_deg: TurnLimit = 8.0
    lift_mm: LiftLimit = 0.3

    def share_used(self, turn_deg: float | None, lift_mm: float | None) -> float:
        """Of the limit that a movement has come nearer to."""
        turned = 0.0 if self.turn_deg == "off" else abs(turn_deg or 0) / self.turn_deg
        return max(turned, abs(lift_mm or 0) / self.lift_mm)

    def __str__(self) -> str:
        turn = "not checked" if self.turn_deg == "off" else f"{self.turn_deg:g}°"
        return f"turn {turn}, lift {self.lift_mm:g} mm"


class Stretch(Strict):
    """A car or a bogie: from where to where it lies along the travel, in the reference's units."""

    name: Name
    start: FiniteFloat
    end: FiniteFloat

    @model_validator(mode="after")
    def _has_a_length(self) -> Self:
        if self.end <= self.start:
            raise ValueError("a stretch's end must be greater than its start")
        return self


@dataclass(frozen=True, eq=False)
class Expected:
    """A bolt that should be there. One that was added where the scan showed none has no measurements."""

    id: str
    head: MeasuredHead
    limits: Limits
    measured: bool = True
    #: Just after a renewal: why it keeps its earlier state.
    retained: str | None = None
    #: Just after it is made: whether its stored points show a lock, or show none though it likely has one.
    lock: Literal["checked", "likely"] | None = None
    #: For one vehicle of a type: whether it awaits a baseline. `head` is then the type's, or its own from before a
    #: repair, and cannot be used to judge it.
    awaits_baseline: bool = False
    #: For one vehicle's own head: the spacing of the points in the scan that it is from.
    spacing: float | None = None
    #: Whether somebody has accepted it as it is now, with or without the lock that its type has.
    accepted: bool = False
    #: While a repair is to be checked: how it read in its alarm.
    repaired: Finding | None = None

    @property
    def lack(self) -> str | None:
        """What keeps it from ever being `ok`."""
        if not self.measured:
            return "not seen: it can only be missing or unseen"
        head, limits = self.head, self.limits
        if not head.stays_in_place:
            return "its place is empty in sound passes: it can only be unseen"
        if not head.shows_turn and limits.turn_deg != "off":
            return "no angle: scan it finer, or set turn_deg: off"
        if limits.turn_deg != "off" and head.turn_scatter_deg > limits.turn_deg / 2:
            return f"its angle differs by ±{head.turn_scatter_deg:.0f}° in the sound passes: check that it is tight"
        if head.lift_scatter_mm > limits.lift_mm / 2:
            return f"its lift differs by ±{head.lift_scatter_mm:.1f} mm in the sound passes: check that it is tight"
        return None

    @property
    def note(self) -> str | None:
        if self.retained:
            return f"keeps its earlier state: {self.retained}"
        if not (self.lack or self.head.may_be_locked):
            return "the sound passes lack what looked like its lock, so none is checked"
        if not self.lack and self.lock == "likely":
            return "it may have a lock that the scan does not show, so none is checked"
        return self.lack


@dataclass(frozen=True, eq=False)
class Reference:
    """Positions are in mm from `origin_mm`, which is in the part's frame."""

    name: str
    units: Units
    origin_mm: np.ndarray
    surface: TiledSurface
    #: The usual distance between its scans' points.
    spacing: float
    limits: Limits
    bolts: Sequence[Expected]
    #: Detections that the user has deleted. They still help to align, and are never `unexpected`.
    struck_out: Sequence[MeasuredHead] = ()
    #: Other places that could hold a bolt.
    sites: Sequence[Site] = ()
    stretches: Sequence[Stretch] = ()
    #: The bolts on the ring of one of these spin with it.
    caps: Sequence[EndCap] = ()
    #: `surface` is that of the first sound pass. These are of the others. One may show only a piece.
    later_passes: Sequence[TiledSurface] = ()
    #: Where the sound passes differ from each other by more than a movement, as on what spins.
    restless: Sequence[Zone] = ()
    #: The zones that its user has listed.
    ignored: Sequence[Zone] = ()
    #: For one vehicle: what people have called normal on it, or on its whole type. A history keeps these.
    normal_changes: Sequence[NormalChange] = ()
    #: Just after a renewal: what had come or gone, and now counts as normal.
    taken_over: Sequence[Change] = ()
    #: The digest of each frame that it was made from. A file from before version 4 has none.
    made_from: frozenset[str] = frozenset()
    #: Of the file that it was read from.
    sha256: str | None = None

    @property
    def measured_heads(self) -> list[MeasuredHead]:
        return [*(bolt.head for bolt in self.bolts if bolt.measured), *self.struck_out]

    @property
    def zones(self) -> list[Zone]:
        """All in which no change is looked for."""
        return [*self.ignored, *self.restless, *(cap.zone for cap in self.caps)]

    @cached_property
    def travel(self) -> int:
        """The axis along which it rolls past a scanner."""
        return int(np.argmax(np.ptp(self.surface.bounds, axis=0) * (1, _LONGER_THAN_IN_Y, 1)))

    @cached_property
    def upright(self) -> int:
        """Of the other two axes, the one that its bolts face."""
        facing = np.array([head.axis for head in self.landmarks] or [np.ones(3) + np.eye(3)[2]])
        return int(np.argmax(np.where(np.arange(3) == self.travel, -1, abs(facing).sum(axis=0))))

    @property
    def across(self) -> int:
        """The third axis."""
        (axis,) = {0, 1, 2} - {self.travel, self.upright}
        return axis

    @cached_property
    def is_long(self) -> bool:
        _, width, length = np.sort(np.ptp(self.surface.bounds, axis=0))
        return bool(length > min(_VEHICLE_ASPECT * width, _VEHICLE_LENGTH_MM))

    def stretch_at(self, position: np.ndarray) -> str | None:
        """The names of all stretches that hold a position, the longest first."""
        if not self.stretches:
            return None
        along = self.to_input(position)[self.travel]
        holding = [stretch for stretch in self.stretches if stretch.start <= along < stretch.end]
        holding.sort(key=lambda stretch: stretch.start - stretch.end)
        return ", ".join(stretch.name for stretch in holding) or None

    @cached_property
    def landmarks(self) -> Places[MeasuredHead]:
        """The heads to align by. One that awaits a baseline has no angle, as the stored angle is not its own."""
        awaiting = {bolt.head for bolt in self.bolts if bolt.awaits_baseline}
        fixed = (head for head in self.measured_heads if head not in self._spinning)
        return Places(replace(head.bare, corner=None) if head in awaiting else head.bare for head in fixed)

    @cached_property
    def seats(self) -> Places[MeasuredHead]:
        """The heads of `bolts`."""
        return Places(self.by_head)

    @cached_property
    def screws(self) -> dict[EndCap, list[Expected]]:
        """The bolts that spin with each end cap."""
        near = {cap: self.seats.within(cap.center, cap.reach_mm) for cap in self.caps}
        return {cap: [self.by_head[head] for head in heads if cap.carries(head)] for cap, heads in near.items()}

    @cached_property
    def fixed_seats(self) -> Places[MeasuredHead]:
        """The heads of the bolts that do not spin."""
        return Places(head for head in self.seats if head not in self._spinning) if self.caps else self.seats

    @cached_property
    def _spinning(self) -> set[MeasuredHead]:
        return {bolt.head for screws in self.screws.values() for bolt in screws}

    @cached_property
    def struck(self) -> Places[MeasuredHead]:
        return Places(self.struck_out)

    @cached_property
    def by_head(self) -> dict[MeasuredHead, Expected]:
        return {bolt.head: bolt for bolt in self.bolts}

    @cached_property
    def by_id(self) -> dict[str, Expected]:
        return {bolt.id: bolt for bolt in self.bolts}

    @property
    def vacancies(self) -> list[Site]:
        """Holes, bare studs and gaps in the scan that no listed bolt accounts for."""
        empty = (site for site in self.sites if site.kind != "other")
        return [site for site in empty if not any(map(site.is_under, self.seats.about(site)))]

    def points_about(self, head: MeasuredHead) -> np.ndarray:
        """As offsets from its center: its patch, or failing that the coarse surface."""
        if len(head.patch):
            return head.patch.unpacked()
        points = self.surface.about(head.center[None], 2 * head.width).points
        offsets = points[abs(points[:, self.travel] - head.center[self.travel]) < 2 * head.width] - head.center
        return offsets[np.linalg.norm(offsets, axis=1) < 2 * head.width]

    def to_input(self, position: np.ndarray, units: str | None = None) -> Vector:
        """In the part's frame."""
        mm_per_unit = MM_PER_UNIT[units or self.units]
        x, y, z = (round(1e6 * (value / mm_per_unit)) / 1e6 for value in (position + self.origin_mm).tolist())
        return x, y, z

    def extent_of(self, zone: Zone) -> Vector:
        """In the reference's units."""
        x, y, z = (zone.extent / MM_PER_UNIT[self.units]).round(6).tolist()
        return x, y, z

    def centers(self, units: str | None = None) -> list[Vector]:
        """Each bolt's center, in the part's frame."""
        return [self.to_input(bolt.head.center, units) for bolt in self.bolts]
