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
from boltsight.geometry.lanes import Lanes
from boltsight.geometry.poses import GOLDEN_ANGLE, Pose
from boltsight.geometry.survey import Survey
from boltsight.geometry.tiles import LineOfSight, Tile, tiles_of
from boltsight.inspection.certainty import CELL_SPACINGS, CLEAR_MAJORITY
from boltsight.inspection.registration.rigid.evidence import MAX_ROTATION_RAD
from boltsight.inspection.registration.rigid.matching import SAME_WIDTH_SHARE, SEARCHED_ROTATION_RAD
from boltsight.inspection.registration.rigid.searched import SearchedFrame
from boltsight.jit import inlined, kernel
from boltsight.reference.heads import MeasuredHead, Site, SiteKind
from boltsight.reference.places import Places
from boltsight.threads import parallel_map

# The height map has so many cells across a head. They place a hole to a twentieth of the head's width.
_CELLS_ACROSS = 20
# The height map is made in tiles of so many cells each way, which fit in a processor's cache.
_TILE_CELLS = 256
# A ring and a disc are each sampled at so many cells.
_SAMPLES = 24
# It takes so many samples to show a feature. Fewer may be noise.
_TELLING_SAMPLES = 3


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
    cell_mm = max(width / _CELLS_ACROSS, CELL_SPACINGS * frame.spacing)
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
    # A ring may lean by half that rotation, as one search serves all heads that face within it.
    tolerance = MAX_ROTATION_RAD * shape.ring_radius * width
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
    lanes.keep_loops()
    margin = ring[0, 1]
    rows, columns = heights.shape
    least_level = level_share * _SAMPLES
    # Any shadow passes for a void, so nearly all of such a disc has to fit.
    least_fitting = _SAMPLES - _TELLING_SAMPLES + 1 if may_be_void else CLEAR_MAJORITY * _SAMPLES
    around, inside = np.empty((_SAMPLES, WIDTH), np.float32), np.empty((_SAMPLES, WIDTH), np.float32)
    zero = lanes.splat(0.0, WIDTH)
    for i in range(margin, rows - margin):
        for j in range(margin, columns - margin, WIDTH):
            left = columns - margin - j
            seen = _sample(heights, i * columns + j, left, ring, around)
            middle = blocks.load_up_to(heights, i * columns + j, left, WIDTH)
            # Most cells are empty, or show plain metal.
            is_uneven = _count_near(around, middle, tolerance / 2) <= _SAMPLES - _TELLING_SAMPLES
            fits = (zero + least_level <= seen) & is_uneven & blocks.present(left)
            if not fits:
                continue
            seat, level = _commonest(around, tolerance)
            fits &= (zero + least_level <= level) & (seen - level < _TELLING_SAMPLES)
            if not fits:
                continue
            voids = zero + _SAMPLES - _sample(heights, i * columns + j, left, disc, inside)
            fitting = voids if may_be_void else zero
            for k in range(_SAMPLES):
                height = lanes.load(inside, k * WIDTH, WIDTH) - seat
                fitting = lanes.where_less(
                    zero + low, height, lanes.where_less(height, high, fitting + 1, fitting), fitting
                )
            fits &= zero + least_fitting <= fitting
            for lane in range(WIDTH):
                if fits >> lane & 1:
                    seats[i, j + lane] = lanes.lane(seat, lane)


@inlined
def _sample(heights: np.ndarray, at: int, left: int, offsets: np.ndarray, samples: np.ndarray) -> Lanes:
    """Fill `samples` with the heights at offsets from a block of cells. Returns how many each cell has."""
    seen = lanes.splat(0.0, WIDTH)
    for k in range(_SAMPLES):
        height = blocks.load_up_to(heights, at + offsets[k, 0] * heights.shape[1] + offsets[k, 1], left, WIDTH)
        lanes.store(samples, k * WIDTH, height)
        seen = seen + blocks.if_known(height, lanes.splat(1.0, WIDTH), 0)
    return seen


@inlined
def _count_near(samples: np.ndarray, height: Lanes, tolerance: float) -> Lanes:
    count = lanes.splat(0, WIDTH)
    for k in range(_SAMPLES):
        gap = lanes.load(samples, k * WIDTH, WIDTH) - height
        count = count + lanes.where_less(gap * gap, tolerance * tolerance, lanes.splat(1, WIDTH), 0)
    return lanes.convert(count, np.float32)


@inlined
def _commonest(samples: np.ndarray, tolerance: float) -> tuple[Lanes, Lanes]:
    """The height that most samples lie near, of every second one, and their count."""
    best = most = lanes.splat(0.0, WIDTH)
    for k in range(0, _SAMPLES, 2):
        guess = lanes.load(samples, k * WIDTH, WIDTH)
        count = _count_near(samples, guess, tolerance)
        best, most = lanes.where_less(most, count, guess, best), max(most, count)
    return best, most
