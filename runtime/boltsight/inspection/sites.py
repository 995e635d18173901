"""Finds where a bolt could be but none was found: holes, bare studs, and gaps that may hide one.

A part's bolts come in few sizes and face few ways. So the scan is looked at from above each kind of bolt that it does
show, for a disc of that size which is empty or raised, inside a level ring.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from boltsight import geometry
from boltsight.bolts.pose import Pose
from boltsight.inspection.heads import NO_POINTS, Head
from boltsight.inspection.scene import Scene
from boltsight.jit import kernel

SiteKind = Literal["empty hole", "bare stud", "gap in the scan", "other"]

_SAMPLES, _OFF_LEVEL = 24, 1
_MOST_CELLS = 3000
_SAME_AXIS = np.cos(np.radians(5))


@dataclass(frozen=True, eq=False)
class Site(Pose):
    """`center` is on the seat, and `radius` is that of a bolt that would fit. `other` may be a bolt that was missed."""

    kind: SiteKind = "other"
    patch: np.ndarray = field(default_factory=lambda: NO_POINTS, repr=False)

    def is_under(self, place: Pose) -> bool:
        x, y, z = self.to_local(place.center)
        return bool(np.hypot(x, y) < 1.5 * max(self.radius, place.radius) and abs(z) < 4 * self.radius)


@dataclass(frozen=True)
class _Pattern:
    """Lengths are in bolt widths, and heights are over the ring's."""

    kind: SiteKind
    disc: float
    heights: tuple[float, float]
    may_be_void: bool
    ring: float
    #: The share of the ring that has to be seen and level. What stands up throws a shadow on it.
    level: float


_PATTERNS = (
    _Pattern("empty hole", 0.27, (-np.inf, -0.2), True, 0.5, 0.7),
    _Pattern("bare stud", 0.2, (0.35, 2.6), False, 0.5, 0.45),
    _Pattern("other", 0.42, (0.2, 2.6), False, 0.85, 0.4),
    _Pattern("gap in the scan", 0.5, (np.inf, np.inf), True, 1.1, 0.6),
)


def find_sites(scene: Scene) -> list[Site]:
    sites: list[Site] = []
    for example in _distinct(scene.heads):
        for site in _sites_like(example, scene):
            if not any(site.is_under(place) for place in (*scene.heads, *sites)):
                top = Pose(site.center + site.radius * site.axis, site.axis, site.radius)
                sites.append(replace(site, patch=scene.patch(top)))
    return sites


def _distinct(heads: Sequence[Head]) -> list[Head]:
    kept: list[Head] = []
    for head in heads:
        if not any(head.axis @ other.axis > _SAME_AXIS and abs(head.width / other.width - 1) < 0.12 for other in kept):
            kept.append(head)
    return kept


def _sites_like(example: Head, scene: Scene) -> Iterator[Site]:
    cell = max(example.width / 20, 1.2 * scene.survey.pitch)
    heights, corner = _height_map(example.to_local(scene.cloud.points), cell)
    turns = np.arange(_SAMPLES)
    circle = np.column_stack([np.cos(2 * np.pi * turns / _SAMPLES), np.sin(2 * np.pi * turns / _SAMPLES)])
    sunflower = np.column_stack([np.cos(2.4 * turns), np.sin(2.4 * turns)]) * np.sqrt((turns + 1) / _SAMPLES)[:, None]
    for pattern in _PATTERNS:
        disc, ring = (
            np.rint(s * example.width / cell).astype(int) for s in (pattern.disc * sunflower, pattern.ring * circle)
        )
        low, high = np.multiply(pattern.heights, example.width)
        seats = np.full(heights.shape, np.nan, np.float32)
        _match(
            heights,
            disc,
            low,
            high,
            pattern.may_be_void,
            ring,
            pattern.level,
            0.2 + 0.2 * pattern.ring * example.width,
            seats,
        )
        cells = np.argwhere(np.isfinite(seats))
        hits = np.column_stack([(cells + corner + 0.5) * cell, seats[np.isfinite(seats)]])
        labels = geometry.euclidean_clusters(hits, 0.3 * example.width)
        for label in np.unique(labels):
            own = hits[labels == label]
            # A groove or a rib matches all along its length.
            if np.ptp(own[:, :2], axis=0).max() < 1.3 * pattern.ring * example.width:
                yield Site(example.from_local(own.mean(axis=0)), example.axis, example.radius, pattern.kind)


def _height_map(local: np.ndarray, cell: float) -> tuple[np.ndarray, np.ndarray]:
    """The highest point in each cell, NaN where there is none; and the first cell's indices."""
    local = local[(np.abs(local[:, :2]) < _MOST_CELLS / 2 * cell).all(axis=1)]
    cells = np.floor(local[:, :2] / cell).astype(int)
    corner = cells.min(axis=0)
    heights = np.full(cells.max(axis=0) - corner + 1, -np.inf, np.float32)
    np.maximum.at(heights, tuple((cells - corner).T), local[:, 2].astype(np.float32))
    return np.where(heights > -np.inf, heights, np.float32(np.nan)), corner


@kernel
def _match(
    heights: np.ndarray,
    disc: np.ndarray,
    low: float,
    high: float,
    may_be_void: bool,
    ring: np.ndarray,
    level: float,
    tolerance: float,
    seats: np.ndarray,
) -> None:
    """Write the ring's height into `seats` wherever a pattern fits. `disc` and `ring` hold offsets in cells."""
    around, margin = np.empty(len(ring), np.float32), ring[0, 0]
    for i in range(margin, heights.shape[0] - margin):
        for j in range(margin, heights.shape[1] - margin):
            seen, unlike, middle = 0, 0, heights[i, j]
            for k in range(len(ring)):
                around[k] = heights[i + ring[k, 0], j + ring[k, 1]]
                seen += not np.isnan(around[k])
                unlike += not abs(around[k] - middle) < tolerance / 2
            # Nearly everywhere there is nothing at all, or plain metal.
            if seen < level * len(ring) or unlike < 3:
                continue
            seat, most = np.float32(0), 0
            for guess in around[::2]:
                agreeing = 0
                for height in around:
                    agreeing += abs(height - guess) < tolerance
                if agreeing > most:
                    seat, most = guess, agreeing
            if most < level * len(ring) or seen - most > _OFF_LEVEL:
                continue
            fitting = 0
            for k in range(len(disc)):
                height = heights[i + disc[k, 0], j + disc[k, 1]] - seat
                fitting += may_be_void if np.isnan(height) else low < height < high
            if fitting >= (0.9 if may_be_void else 0.75) * len(disc):
                seats[i, j] = seat
