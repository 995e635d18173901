"""A sound part as it was: its bolts, and enough surface to align to."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field

from boltsight.frame import MM_PER_UNIT, Units, Vector
from boltsight.reference.heads import MeasuredHead, Site
from boltsight.reference.places import Places
from boltsight.reference.surface import PartSurface
from boltsight.yaml_file import Strict

TurnLimit = Annotated[float, Field(gt=0)] | Literal["off"]
LiftLimit = Annotated[float, Field(gt=0)]


class Limits(Strict):
    turn_deg: TurnLimit = 8.0
    lift_mm: LiftLimit = 0.3

    def __str__(self) -> str:
        return f"turn {'not checked' if self.turn_deg == 'off' else f'{self.turn_deg:g}°'}, lift {self.lift_mm:g} mm"


@dataclass(frozen=True, eq=False)
class Expected:
    """A bolt that should be there. One that was added where the scan showed none has no measurements."""

    id: str
    head: MeasuredHead
    limits: Limits
    measured: bool = True
    #: Just after a renewal: why it keeps its earlier state.
    retained: str | None = None

    @property
    def lack(self) -> str | None:
        """What keeps it from ever being `ok`."""
        if not self.measured:
            return "not seen: it can only be missing or unseen"
        if self.head.corner is None and self.limits.turn_deg != "off":
            return "no angle: scan it finer, or set turn_deg: off"
        return None

    @property
    def note(self) -> str | None:
        return f"keeps its earlier state: {self.retained}" if self.retained else self.lack


@dataclass(frozen=True, eq=False)
class Reference:
    """Positions are in mm from `origin_mm`, which is in the part's frame."""

    name: str
    units: Units
    origin_mm: np.ndarray
    surface: PartSurface
    #: The usual distance between its scans' points.
    spacing: float
    limits: Limits
    bolts: Sequence[Expected]
    #: Detections that the user has deleted. They still help to align, and are never `unexpected`.
    struck_out: Sequence[MeasuredHead] = ()
    #: Other places that could hold a bolt.
    sites: Sequence[Site] = ()
    #: Of the file that it was read from.
    sha256: str | None = None

    @property
    def measured_heads(self) -> list[MeasuredHead]:
        return [*(bolt.head for bolt in self.bolts if bolt.measured), *self.struck_out]

    @property
    def patches(self) -> list[np.ndarray]:
        return [head.patch for head in self.measured_heads] + [site.patch for site in self.sites]

    @cached_property
    def landmarks(self) -> Places[MeasuredHead]:
        """The heads to align by."""
        return Places(head.bare for head in self.measured_heads)

    @cached_property
    def seats(self) -> Places[MeasuredHead]:
        """The heads of `bolts`."""
        return Places(self.by_head)

    @cached_property
    def by_head(self) -> dict[MeasuredHead, Expected]:
        return {bolt.head: bolt for bolt in self.bolts}

    @cached_property
    def by_id(self) -> dict[str, Expected]:
        return {bolt.id: bolt for bolt in self.bolts}

    @property
    def vacancies(self) -> list[Site]:
        """Holes, bare studs and gaps in the scan that no listed bolt accounts for."""
        return [
            site for site in self.sites if site.kind != "other" and not any(map(site.is_under, self.seats.about(site)))
        ]

    def indexed(self) -> Self:
        """With every index built, so that no frame waits for one."""
        for name in ("landmarks", "seats", "by_id"):
            getattr(self, name)
        for name in ("normals", "index"):
            getattr(self.surface, name)
        return self

    def to_input(self, position: np.ndarray, units: str | None = None) -> Vector:
        """In the part's frame."""
        return self._to_input([position], units)[0]

    def centers(self, units: str | None = None) -> list[Vector]:
        """`to_input` of each bolt's."""
        return self._to_input([bolt.head.center for bolt in self.bolts], units)

    def _to_input(self, positions: Sequence[np.ndarray], units: str | None) -> list[Vector]:
        rows = (np.reshape(positions, (-1, 3)) + self.origin_mm) / MM_PER_UNIT[units or self.units]
        return list(map(tuple, np.round(rows, 6).tolist()))
