"""Boxes in which no change is looked for."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from boltsight.geometry.transforms import bounds_of


@dataclass(frozen=True, eq=False)
class Zone:
    #: (2, 3): its lowest and its highest corner, in the reference's mm.
    bounds: np.ndarray
    #: What its user calls it. None for one in which the sound passes differ from each other.
    name: str | None = None

    @property
    def center(self) -> np.ndarray:
        return np.asarray(self.bounds.mean(axis=0))

    @property
    def extent(self) -> np.ndarray:
        return np.ptp(self.bounds, axis=0)

    def holds(self, points: np.ndarray) -> np.ndarray:
        return np.asarray(((self.bounds[0] <= points) & (points <= self.bounds[1])).all(axis=-1))

    def meets(self, bounds: np.ndarray) -> bool:
        return bool(((self.bounds[0] <= bounds[1]) & (bounds[0] <= self.bounds[1])).all())


def in_any(zones: Iterable[Zone], points: np.ndarray) -> np.ndarray:
    """Which of (N, 3) points lie in one of the zones."""
    is_inside = np.zeros(len(points), bool)
    if not len(points):
        return is_inside
    bounds = bounds_of(points)
    for zone in zones:
        if zone.meets(bounds):
            is_inside |= zone.holds(points)
    return is_inside


def with_zone(zones: Sequence[Zone], new: Zone) -> list[Zone]:
    """It becomes one with those that it meets, unless the box about both is larger than the two together."""
    for other in zones:
        both = Zone(bounds_of(np.concatenate([other.bounds, new.bounds])))
        if other.meets(new.bounds) and both.extent.prod() <= other.extent.prod() + new.extent.prod():
            return with_zone([zone for zone in zones if zone is not other], both)
    return [*zones, new]
