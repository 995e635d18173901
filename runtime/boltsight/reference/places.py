"""Poses by where they are, so that looking one up costs no more on a whole train than on one cover."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import count, product
from typing import Generic, TypeVar

import numpy as np

from boltsight.geometry.poses import Pose

Place = TypeVar("Place", bound=Pose)

# The side of a cell of the index. A lookup about one head then visits only a few cells.
_CELL_MM = 128.0
# No two poses that count as being in one place are farther apart than this many radii of the larger.
_SAME_PLACE_RADII = 5.0


class Places(Generic[Place]):
    """Lookups give poses in the order in which they were added."""

    def __init__(self, places: Iterable[Place] = ()) -> None:
        self._cells: defaultdict[tuple[int, ...], dict[Place, list[float]]] = defaultdict(dict)
        self._ranks: dict[Place, int] = {}
        self._next_ranks = count()
        self.largest_radius = 0.0
        for place in places:
            self.add(place)

    def __iter__(self) -> Iterator[Place]:
        return iter(self._ranks)

    def __len__(self) -> int:
        return len(self._ranks)

    def add(self, place: Place) -> None:
        center = place.center.tolist()
        self._cells[_cell(center)][place] = center
        self._ranks[place] = next(self._next_ranks)
        self.largest_radius = max(self.largest_radius, place.radius)

    def remove(self, place: Place) -> None:
        del self._cells[_cell(place.center.tolist())][place]
        del self._ranks[place]

    def within(self, center: np.ndarray, reach_mm: float) -> list[Place]:
        middle = center.tolist()
        low = _cell(value - reach_mm for value in middle)
        high = _cell(value + reach_mm for value in middle)
        spans = list(zip(low, high, strict=True))
        if math.prod(last - first + 1 for first, last in spans) < len(self._cells):
            keys = product(*(range(first, last + 1) for first, last in spans))
            cells = [self._cells[key] for key in keys if key in self._cells]
        else:
            cells = list(self._cells.values())
        found = [place for cell in cells for place, at in cell.items() if math.dist(at, middle) <= reach_mm]
        return sorted(found, key=self._ranks.__getitem__)

    def about(self, pose: Pose) -> list[Place]:
        """All that could be in the same place as `pose`."""
        return self.within(pose.center, _SAME_PLACE_RADII * max(self.largest_radius, pose.radius))

    def nearest(self, center: np.ndarray, most: int) -> list[Place]:
        """Nearest first."""
        reach_mm = _CELL_MM
        found = self.within(center, reach_mm)
        while len(found) < min(most, len(self)):
            reach_mm *= 1.5
            found = self.within(center, reach_mm)
        middle = center.tolist()
        return sorted(found, key=lambda place: math.dist(place.center.tolist(), middle))[:most]


def _cell(position: Iterable[float]) -> tuple[int, ...]:
    return tuple(int(value // _CELL_MM) for value in position)
