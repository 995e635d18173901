"""Finds where a bolt could be but none was found: holes, bare studs, and gaps that may hide one.

A part's bolts come in few sizes and face few ways. So a height map is made along the axis of each kind of bolt that the
scan does show. It is searched for a disc of that size which is empty or raised, inside a level ring.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from boltsight import geometry
from boltsight.geometry import blocks, lanes
from boltsight.geometry.blocks import WIDTH
from boltsight.geometry.height_maps import highest_points
from boltsight.geometry.poses import GOLDEN_ANGLE, Pose
from boltsight.geometry.survey import Survey
from boltsight.geometry.tiles import LineOfSight, Tile, tiles_of
from boltsight.inspection.registration.rigid.evidence import MAX_ROTATION_RAD
from boltsight.inspection.registration.rigid.matching import SAME_WIDTH_SHARE, SEARCHED_ROTATION_RAD
from boltsight.inspection.registration.rigid.searched import SearchedFrame
from boltsight.jit import kernel
from boltsight.reference.heads import MeasuredHead, Site, SiteKind
from boltsight.reference.places import Places
from boltsight.threads import parallel_map

# The height map has so many cells across a head. They place a hole to a twentieth of the head's width.
_CELLS_ACROSS = 20
# But a cell is at least so many times the spacing of the points, so that few cells are empty.
_LEAST_CELL_SPACINGS = 1.2
# The height map is made in tiles of so many cells each way, which fit in a processor's cache.
_TILE_CELLS = 256
# A ring is level if its heights agree within this share of its radius. That allows for a lean of 6°.
_LEVEL_SHARE = 0.22
# A ring and a disc are each sampled at so many cells. They fill whole vector registers.
_SAMPLES = 24
# It takes so many samples to show a feature. Fewer may be noise.
_TELLING_SAMPLES = 3
# So many samples of a ring may be off its level, for one stray return.
_OFF_LEVEL_SAMPLES = 1
# The share of a raised disc that has to be seen at its height. The rest may be a chamfer or a recess.
_RAISED_SHARE = 0.75


@dataclass(frozen=True)
class _SiteShape:
    """A disc inside a ring. Lengths are in the widths of a bolt that would fit."""

    kind: SiteKind
    disc_radius: float
    #: The disc's lowest and highest level over the ring.
    heights: tuple[float, float]
    #: Whether a cell without a return counts as a part of the disc.
    may_be_void: bool
    ring_radius: float
    #: The share of the ring that has to be seen and level. What stands up throws a shadow on it.
    level_share: float


_HOLE = _SiteShape("empty hole", 0.27, (-np.inf, -0.2), may_be_void=True, ring_radius=0.5, level_share=0.7)
_STUD = _SiteShape("bare stud", 0.2, (0.35, 2.6), may_be_void=False, ring_radius=0.5, level_share=0.45)
_HEAD = _SiteShape("other", 0.42, (0.2, 2.6), may_be_void=False, ring_radius=0.85, level_share=0.4)
_GAP = _SiteShape("gap in the scan", 0.5, (np.inf, np.inf), may_be_void=True, ring_radius=1.1, level_share=0.6)


def find_sites(frame: SearchedFrame) -> list[Site]:
    return [site for site, _ in _sites(frame, frame.heads, (_HOLE, _STUD, _HEAD, _GAP))]


def empty_seats(frame: SearchedFrame, expected: Sequence[MeasuredHead]) -> list[MeasuredHead]:
    """For each hole and bare stud, the head that would stand there. `expected` gives their sizes and rough axes."""
    examples = [_upright(head, frame.surface.up) for head in expected]
    seats = _sites(frame, examples, (_HOLE, _STUD))
    return [MeasuredHead(site.center + like.depth * site.axis, site.axis, site.radius) for site, like in seats]


def warm_up() -> None:
    """Compile the search, so that no live frame waits for that."""
    _seat_heights(highest_points(np.zeros((1, 3), np.float32), 4, 4), _HOLE, 1.0, 1.0)


def _upright(head: MeasuredHead, up: np.ndarray) -> MeasuredHead:
    """With the surface's normal as its axis, if the part's unknown rotation can explain the difference."""
    cosine = up @ head.axis
    return replace(head, axis=up * np.sign(cosine)) if abs(cosine) > np.cos(SEARCHED_ROTATION_RAD) else head


def _sites(
    frame: SearchedFrame, examples: Sequence[MeasuredHead], shapes: Sequence[_SiteShape]
) -> Iterator[tuple[Site, MeasuredHead]]:
    """Each site, and the example that would fit there."""
    taken = Places[Pose](frame.heads)
    for example in _distinct(examples):
        for site in _sites_like(example, frame, shapes):
            if not any(map(site.is_under, taken.about(site))):
                taken.add(site)
                yield site, example


def _distinct(heads: Sequence[MeasuredHead]) -> list[MeasuredHead]:
    """Heads of about one direction and width need only one search."""
    kept: list[MeasuredHead] = []
    for head in heads:
        parallel = (other for other in kept if head.axis @ other.axis > np.cos(MAX_ROTATION_RAD / 2))
        if not any(abs(head.width / other.width - 1) < SAME_WIDTH_SHARE for other in parallel):
            kept.append(head)
    return kept


def _sites_like(example: MeasuredHead, frame: SearchedFrame, shapes: Sequence[_SiteShape]) -> Iterator[Site]:
    width = example.width
    cell_mm = max(width / _CELLS_ACROSS, _LEAST_CELL_SPACINGS * frame.spacing)
    margin = int(max(shape.ring_radius for shape in shapes) * width / cell_mm) + 2
    tiles = tiles_of(frame.survey, LineOfSight(example.axis, None), cell_mm, _TILE_CELLS + 2 * margin, margin)
    by_tile = parallel_map(lambda tile: _matches(frame.survey, tile, margin, example, shapes), tiles)
    by_shape = map(np.concatenate, zip(*by_tile, strict=True))
    for shape, matches in zip(shapes, by_shape, strict=False):
        labels = geometry.euclidean_clusters(matches, shape.disc_radius * width)
        for label in np.unique(labels):
            cluster = matches[labels == label]
            # A round thing lets the ring slide by less than its radius. A groove or a rib lets it slide farther.
            if np.ptp(cluster[:, :2], axis=0).max() < shape.ring_radius * width:
                yield Site(example.from_local(cluster.mean(axis=0)), example.axis, example.radius, shape.kind)


def _matches(survey: Survey, tile: Tile, margin: int, example: Pose, shapes: Sequence[_SiteShape]) -> list[np.ndarray]:
    """For each shape, the (N, 3) places inside the tile's margin where it fits, in the example's frame."""
    heights = highest_points(tile.points(survey), *tile.shape) * np.float32(tile.pixel_mm)
    matches = []
    for shape in shapes:
        seats = _seat_heights(heights, shape, 2 * example.radius, tile.pixel_mm)[margin:-margin, margin:-margin]
        rows, columns = np.nonzero(np.isfinite(seats))
        across = (np.column_stack([columns, rows]) + margin + 0.5) * tile.pixel_mm
        matches.append(np.column_stack([across, seats[rows, columns]]) + example.to_local(tile.corner))
    return matches


def _seat_heights(heights: np.ndarray, shape: _SiteShape, width: float, cell_mm: float) -> np.ndarray:
    """The ring's height in each cell where the shape fits, and NaN elsewhere."""
    numbers = np.arange(_SAMPLES)
    unit_ring = np.exp(2j * np.pi * numbers / _SAMPLES)
    unit_disc = np.exp(1j * GOLDEN_ANGLE * numbers) * np.sqrt((numbers + 1) / _SAMPLES)
    ring = _as_cells(unit_ring * shape.ring_radius * width / cell_mm)
    disc = _as_cells(unit_disc * shape.disc_radius * width / cell_mm)
    low, high = np.multiply(shape.heights, width)
    tolerance = _LEVEL_SHARE * shape.ring_radius * width
    seats = np.full(heights.shape, np.nan, np.float32)
    _match(heights, disc, low, high, shape.may_be_void, ring, shape.level_share, tolerance, seats)
    return seats


def _as_cells(offsets: np.ndarray) -> np.ndarray:
    """(N, 2) rows and columns, from N complex numbers."""
    return np.rint(np.column_stack([offsets.imag, offsets.real])).astype(int)


@kernel
def _match(
    heights: np.ndarray,
    disc: np.ndarray,
    low: float,
    high: float,
    may_be_void: bool,
    ring: np.ndarray,
    level_share: float,
    tolerance: float,
    seats: np.ndarray,
) -> None:
    """Write the ring's height into `seats` wherever a shape fits. `disc` and `ring` hold offsets in cells."""
    around = np.empty(len(ring), np.float32)
    margin = ring[0, 1]
    columns = heights.shape[1]
    least_level = level_share * len(ring)
    # Any shadow passes for a void, so nearly all of such a disc has to fit.
    least_fitting = len(disc) - _TELLING_SAMPLES + 1 if may_be_void else _RAISED_SHARE * len(disc)
    for i in range(margin, len(heights) - margin):
        for j in _uneven(heights, i, ring, least_level, tolerance / 2):
            seen = 0
            for k in range(len(ring)):
                around[k] = lanes.get(heights, (i + ring[k, 0]) * columns + j + ring[k, 1])
                seen += not np.isnan(around[k])
            seat = np.float32(0)
            level = 0
            for guess in around[::2]:
                gaps = lanes.load(around, 0, _SAMPLES) - guess
                agreeing = lanes.count_bits(gaps * gaps < tolerance * tolerance)
                if agreeing > level:
                    seat = guess
                    level = agreeing
            if level < least_level or seen - level > _OFF_LEVEL_SAMPLES:
                continue
            fitting = 0
            for k in range(len(disc)):
                height = heights[i + disc[k, 0], j + disc[k, 1]] - seat
                fitting += may_be_void if np.isnan(height) else low < height < high
            if fitting >= least_fitting:
                seats[i, j] = seat


@kernel
def _uneven(heights: np.ndarray, i: int, ring: np.ndarray, least_seen: float, tolerance: float) -> np.ndarray:
    """The columns of row `i` whose height differs from their ring's. Most cells are empty, or show plain metal."""
    lanes.keep_loops()
    margin = ring[0, 1]
    columns = heights.shape[1]
    zero = lanes.splat(0.0, WIDTH)
    found = np.empty(columns + WIDTH, np.int32)
    count = 0
    for j in range(margin, columns - margin, WIDTH):
        seen = zero
        alike = zero
        left = columns - margin - j
        middle = blocks.load_up_to(heights, i * columns + j, left, WIDTH)
        for k in range(len(ring)):
            other = blocks.load_up_to(heights, (i + ring[k, 0]) * columns + j + ring[k, 1], left, WIDTH)
            seen = lanes.where_less(other, np.inf, seen + 1, seen)
            alike = lanes.where_less((other - middle) * (other - middle), tolerance * tolerance, alike + 1, alike)
        is_uneven = (zero + least_seen <= seen) & (alike <= len(ring) - _TELLING_SAMPLES)
        count = blocks.append_where(found, count, is_uneven & blocks.present(left), j)
    return found[:count]
