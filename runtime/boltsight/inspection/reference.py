"""A sound part as it was: its bolts, and enough surface to align to."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from boltsight.frame import MM_PER_UNIT, Units, Vector
from boltsight.inspection.heads import Head
from boltsight.inspection.scene import Surface
from boltsight.inspection.sites import Site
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
    head: Head
    limits: Limits
    measured: bool = True

    @property
    def lack(self) -> str | None:
        """What keeps it from ever being `ok`."""
        if not self.measured:
            return "not seen: it can only be missing or unseen"
        if self.head.corner is None and self.limits.turn_deg != "off":
            return "no angle: scan it finer, or set turn_deg: off"
        return None


@dataclass(frozen=True, eq=False)
class Reference:
    """Positions are in mm from `origin_mm`, which is in the part's frame."""

    name: str
    units: Units
    origin_mm: np.ndarray
    surface: Surface
    pitch: float
    limits: Limits
    bolts: Sequence[Expected]
    #: Detections that the user has deleted. They still help to align, and are never `unexpected`.
    struck_out: Sequence[Head] = ()
    #: Other places that could hold a bolt.
    sites: Sequence[Site] = ()

    @cached_property
    def landmarks(self) -> list[Head]:
        return [*(bolt.head for bolt in self.bolts if bolt.measured), *self.struck_out]

    @property
    def patches(self) -> list[np.ndarray]:
        return [head.patch for head in self.landmarks] + [site.patch for site in self.sites]

    @property
    def vacancies(self) -> list[Site]:
        """Holes, bare studs and gaps in the scan that no listed bolt accounts for."""
        return [
            site for site in self.sites if site.kind != "other" and not any(site.is_under(b.head) for b in self.bolts)
        ]

    def to_input(self, position: np.ndarray, units: str | None = None) -> Vector:
        """In the part's frame."""
        x, y, z = np.round((position + self.origin_mm) / MM_PER_UNIT[units or self.units], 6)
        return float(x), float(y), float(z)

    def save(self, path: Path) -> None:
        from boltsight.inspection.storage import save

        save(self, path)
