"""Finds where a bolt could be but none was found: holes, bare studs, and gaps that may hide one.

A part's bolts come in few sizes and face few ways. So the scan is looked at from above each kind of bolt that it does
show, for a disc of that size which is empty or raised, inside a level ring.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from boltsight import geometry
from boltsight.geometry import blocks, lanes
from boltsight.geometry.blocks import WIDTH
from boltsight.geometry.height_maps import highest_points
from boltsight.geometry.poses import Pose
from boltsight.geometry.survey import Survey
from boltsight.geometry.tiles import LineOfSight, Tile, tiles_of
from boltsight.inspection.registration.rigid.matching import MOST_ROTATION
from boltsight.inspection.registration.rigid.searched import SearchedFrame
from boltsight.jit import kernel
from boltsight.reference.heads import MeasuredHead, Site, SiteKind
from boltsight.reference.places import Places
from boltsight.reference.surface import common_normal
from boltsight.threads import parallel_map


@dataclass(frozen=True)
class _Scanning:
    #: Heads that differ by less than this, in direction and in width, need only one look at the scan.
    same_axis: float = np.cos(np.radians(5))
    same_width_share: float = 0.12
    #: The height map has this many cells across a head, but each is wider than the points' spacing by this factor.
    cells_across: int = 20
    least_spacings: float = 1.2
    #: It is made in tiles of so many cells each way.
    tile: int = 256
    #: A ring is level within this many mm, and this share of its radius, which allows for a lean of 6°.
    level_mm: float = 0.2
    level_share: float = 0.2
    #: In widths: matches closer than this are one site. One that is longer than this many rings is a groove or a rib.
    same_site: float = 0.3
    longest_rings: float = 1.3


_SCANNING = _Scanning()
# The kernel's own: the samples of a ring or disc, and how many of a ring's may lie off its level, or must lie off the
# middle's.
_SAMPLES, _OFF_LEVEL, _UNLIKE = 24, 1, 3
# The share of a disc that has to fit: more where no points count as fitting.
_FITTING, _FITTING_OR_VOID = 0.75, 0.9
_GOLDEN_ANGLE = 2.4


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


def find_sites(frame: SearchedFrame) -> list[Site]:
    return [site for site, _ in _sites(frame, frame.heads, _PATTERNS)]


def empty_seats(frame: SearchedFrame, expected: Sequence[MeasuredHead]) -> list[MeasuredHead]:
    """For each hole and bare stud, the head that would stand there. `expected` says roughly what heads to think of."""
    flat = common_normal(frame.surface.normals)
    upright = [
        replace(head, axis=flat * np.sign(cosine)) if abs(cosine := flat @ head.axis) > np.cos(MOST_ROTATION) else head
        for head in expected
    ]
    seats = _sites(frame, upright, [each for each in _PATTERNS if each.kind in ("empty hole", "bare stud")])
    return [MeasuredHead(site.center + like.depth * site.axis, site.axis, site.radius) for site, like in seats]


def warm_up() -> None:
    """Compile the search, so that no live frame waits for that."""
    _seat_heights(highest_points(np.zeros((1, 3), np.float32), 4, 4), _PATTERNS[0], 1.0, 1.0)


def _sites(
    frame: SearchedFrame, examples: Sequence[MeasuredHead], patterns: Sequence[_Pattern]
) -> Iterator[tuple[Site, MeasuredHead]]:
    taken = Places[Pose](frame.heads)
    for example in _distinct(examples):
        for site in _sites_like(example, frame, patterns):
            if not any(map(site.is_under, taken.about(site))):
                taken.add(site)
                yield site, example


def _distinct(heads: Sequence[MeasuredHead]) -> list[MeasuredHead]:
    kept: list[MeasuredHead] = []
    for head in heads:
        parallel = (other for other in kept if head.axis @ other.axis > _SCANNING.same_axis)
        if not any(abs(head.width / other.width - 1) < _SCANNING.same_width_share for other in parallel):
            kept.append(head)
    return kept


def _sites_like(example: MeasuredHead, frame: SearchedFrame, patterns: Sequence[_Pattern]) -> Iterator[Site]:
    width = example.width
    cell = max(width / _SCANNING.cells_across, _SCANNING.least_spacings * frame.spacing)
    margin = int(max(pattern.ring for pattern in patterns) * width / cell) + 2
    tiles = tiles_of(frame.survey, LineOfSight(example.axis, None), cell, _SCANNING.tile + 2 * margin, margin)
    found = parallel_map(lambda tile: _hits(frame.survey, tile, margin, example, patterns), tiles)
    for pattern, hits in zip(patterns, map(np.concatenate, zip(*found, strict=True)), strict=False):
        labels = geometry.euclidean_clusters(hits, _SCANNING.same_site * width)
        for label in np.unique(labels):
            own = hits[labels == label]
            if np.ptp(own[:, :2], axis=0).max() < _SCANNING.longest_rings * pattern.ring * width:
                yield Site(example.from_local(own.mean(axis=0)), example.axis, example.radius, pattern.kind)


def _hits(survey: Survey, tile: Tile, margin: int, example: Pose, patterns: Sequence[_Pattern]) -> list[np.ndarray]:
    """For each pattern, the (N, 3) places in the tile's own part where it fits, in the example's frame."""
    heights, hits = highest_points(tile.points(survey), *tile.shape) * np.float32(tile.pixel_mm), []
    for pattern in patterns:
        seats = _seat_heights(heights, pattern, 2 * example.radius, tile.pixel_mm)[margin:-margin, margin:-margin]
        rows, columns = np.nonzero(np.isfinite(seats))
        places = np.column_stack(
            [(columns + margin + 0.5) * tile.pixel_mm, (rows + margin + 0.5) * tile.pixel_mm, seats[rows, columns]]
        )
        hits.append(places + example.to_local(tile.corner))
    return hits


def _seat_heights(heights: np.ndarray, pattern: _Pattern, width: float, cell: float) -> np.ndarray:
    """The ring's height in each cell where the pattern fits, and NaN elsewhere."""
    turns = np.arange(_SAMPLES)
    circle, sunflower = np.exp(2j * np.pi * turns / _SAMPLES), np.exp(1j * _GOLDEN_ANGLE * turns)
    disc, ring = (
        np.rint(np.column_stack([shape.imag, shape.real]) * width / cell).astype(int)
        for shape in (pattern.disc * sunflower * np.sqrt((turns + 1) / _SAMPLES), pattern.ring * circle)
    )
    low, high = np.multiply(pattern.heights, width)
    tolerance = _SCANNING.level_mm + _SCANNING.level_share * pattern.ring * width
    seats = np.full(heights.shape, np.nan, np.float32)
    _match(heights, disc, low, high, pattern.may_be_void, ring, pattern.level, tolerance, seats)
    return seats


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
    around, margin, columns = np.empty(len(ring), np.float32), ring[0, 1], heights.shape[1]
    for i in range(margin, len(heights) - margin):
        for j in _uneven(heights, i, ring, level * len(ring), tolerance / 2):
            seen = 0
            for k in range(len(ring)):
                around[k] = lanes.get(heights, (i + ring[k, 0]) * columns + j + ring[k, 1])
                seen += not np.isnan(around[k])
            seat, most = np.float32(0), 0
            for guess in around[::2]:
                gaps = lanes.load(around, 0, _SAMPLES) - guess
                agreeing = lanes.count_bits(gaps * gaps < tolerance * tolerance)
                if agreeing > most:
                    seat, most = guess, agreeing
            if most < level * len(ring) or seen - most > _OFF_LEVEL:
                continue
            fitting = 0
            for k in range(len(disc)):
                height = heights[i + disc[k, 0], j + disc[k, 1]] - seat
                fitting += may_be_void if np.isnan(height) else low < height < high
            if fitting >= (_FITTING_OR_VOID if may_be_void else _FITTING) * len(disc):
                seats[i, j] = seat


@kernel
def _uneven(heights: np.ndarray, i: int, ring: np.ndarray, least_seen: float, tolerance: float) -> np.ndarray:
    """The columns of a row that are worth a look. Nearly everywhere there is nothing at all, or plain metal."""
    lanes.keep_loops()
    margin, columns, zero = ring[0, 1], heights.shape[1], lanes.splat(0.0, WIDTH)
    found, count = np.empty(columns + WIDTH, np.int32), 0
    for j in range(margin, columns - margin, WIDTH):
        seen, alike, left = zero, zero, columns - margin - j
        middle = blocks.load_up_to(heights, i * columns + j, left, WIDTH)
        for k in range(len(ring)):
            other = blocks.load_up_to(heights, (i + ring[k, 0]) * columns + j + ring[k, 1], left, WIDTH)
            seen = lanes.where_less(other, np.inf, seen + 1, seen)
            alike = lanes.where_less((other - middle) * (other - middle), tolerance * tolerance, alike + 1, alike)
        is_uneven = (zero + least_seen <= seen) & (alike <= len(ring) - _UNLIKE)
        count = blocks.append_where(found, count, is_uneven & blocks.present(left), j)
    return found[:count]
