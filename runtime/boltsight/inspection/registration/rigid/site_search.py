"""Finds where a bolt could be but none was found: holes, bare studs, and gaps that may hide one.

A part's bolts come in few sizes and face few ways. So a height map is made along the axis of each kind of bolt that the
scan does show. It is searched for a disc of that size which is empty or raised, inside a level ring.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from boltsight import geometry
from boltsight.geometry import blocks, lanes
from boltsight.geometry.blocks import WIDTH
from boltsight.geometry.height_maps import highest_points
from boltsight.geometry.lanes import Lanes
from boltsight.geometry.poses import GOLDEN_ANGLE, Pose
from boltsight.geometry.survey import Survey
from boltsight.geometry.tiles import Tile, tiles_of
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
# So many of them, evenly spread, are looked at first. That rules out nearly all cells.
_PROBES = 4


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


class _Pattern(NamedTuple):
    """A shape for one width of bolt. Lengths are in cells."""

    #: (`_SAMPLES`, 2) rows and columns, from its middle.
    disc: np.ndarray
    ring: np.ndarray
    low: float
    high: float
    may_be_void: bool
    level_share: float
    #: How far from one height the ring may be.
    tolerance: float


def find_sites(frame: SearchedFrame) -> list[Site]:
    return [site for site, _ in _sites(frame, frame.heads, (_HOLE, _STUD, _HEAD, _GAP))]


def empty_seats(frame: SearchedFrame, expected: Sequence[MeasuredHead]) -> list[MeasuredHead]:
    """For each hole and bare stud, the head that would stand there. `expected` gives their sizes and rough axes."""
    examples = [_upright(head, frame.surface.up) for head in expected]
    seats = _sites(frame, examples, (_HOLE, _STUD))
    return [MeasuredHead(site.center + like.depth * site.axis, site.axis, site.radius) for site, like in seats]


def warm_up() -> None:
    """Compile the search, so that no live frame waits for that."""
    _match(highest_points(np.zeros((1, 3), np.float32), 4, 4), 2, _pattern(_HOLE, 1.0))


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
    tiles = tiles_of(frame.survey, example.axis, cell_mm, _TILE_CELLS + 2 * margin, margin)
    patterns = [_pattern(shape, width / cell_mm) for shape in shapes]
    by_tile = parallel_map(partial(_matches, frame.survey, margin, patterns, example), tiles)
    by_shape = map(np.concatenate, zip(*by_tile, strict=True))
    for shape, matches in zip(shapes, by_shape, strict=False):
        labels = geometry.euclidean_clusters(matches, shape.disc_radius * width)
        for label in np.unique(labels):
            cluster = matches[labels == label]
            # A round thing lets the ring slide by less than its radius. A groove or a rib lets it slide farther.
            if np.ptp(cluster[:, :2], axis=0).max() < shape.ring_radius * width:
                yield Site(example.from_local(cluster.mean(axis=0)), example.axis, example.radius, shape.kind)


def _matches(survey: Survey, margin: int, patterns: Sequence[_Pattern], example: Pose, tile: Tile) -> list[np.ndarray]:
    """For each pattern, the (N, 3) places inside the tile's margin where it fits, in the example's frame."""
    heights = highest_points(tile.points(survey), *tile.shape)
    corner = example.to_local(tile.corner)
    return [_match(heights, margin, pattern) * tile.pixel_mm + corner for pattern in patterns]


def _pattern(shape: _SiteShape, width: float) -> _Pattern:
    """`width` is in cells."""
    numbers = np.arange(_SAMPLES)
    unit_ring = np.exp(2j * np.pi * numbers / _SAMPLES)
    unit_disc = np.exp(1j * GOLDEN_ANGLE * numbers) * np.sqrt((numbers + 1) / _SAMPLES)
    ring = _as_cells(unit_ring * shape.ring_radius * width)
    disc = _as_cells(unit_disc * shape.disc_radius * width)
    low, high = (float(height * width) for height in shape.heights)
    # A ring may lean by half that rotation, as one search serves all heads that face within it.
    tolerance = float(MAX_ROTATION_RAD * shape.ring_radius * width)
    return _Pattern(disc, ring, low, high, shape.may_be_void, shape.level_share, tolerance)


def _as_cells(offsets: np.ndarray) -> np.ndarray:
    """(N, 2) rows and columns, from N complex numbers."""
    return np.rint(np.column_stack([offsets.imag, offsets.real])).astype(int)


@kernel
def _match(heights: np.ndarray, margin: int, pattern: _Pattern) -> np.ndarray:
    """(N, 3) in cells: the middle of each cell inside the margin where it fits, at the height of its ring."""
    lanes.keep_loops()
    rows, columns = heights.shape
    least_level = pattern.level_share * _SAMPLES
    # Any shadow passes for a void, so nearly all of such a disc has to fit.
    least_fitting = _SAMPLES - _TELLING_SAMPLES + 1 if pattern.may_be_void else CLEAR_MAJORITY * _SAMPLES
    samples = np.empty((_SAMPLES, WIDTH), np.float32)
    zero = lanes.splat(0.0, WIDTH)
    places = blocks.room_for(heights.size)
    count = 0
    for i in range(margin, rows - margin):
        for j in range(margin, columns - margin, WIDTH):
            at = i * columns + j
            left = columns - margin - j
            fits = _stands_out(heights, at, left, pattern) & blocks.present(left)
            if not fits:
                continue
            seen = _sample(heights, at, left, pattern.ring, samples)
            fits &= (zero + least_level <= seen) & (_count_steps(samples, pattern.tolerance) < _TELLING_SAMPLES)
            if not fits:
                continue
            seat, level = _commonest(samples, pattern.tolerance)
            fits &= (zero + least_level <= level) & (seen - level < _TELLING_SAMPLES)
            if not fits:
                continue
            voids = zero + _SAMPLES - _sample(heights, at, left, pattern.disc, samples)
            fitting = _count_between(samples, seat + pattern.low, seat + pattern.high)
            fits &= zero + least_fitting <= (fitting + voids if pattern.may_be_void else fitting)
            x = lanes.convert(blocks.lane_numbers(), np.float32) + (j + 0.5)
            count = blocks.append_rows(places, count, fits, x, zero + (i + 0.5), seat)
    return places[:count]


@inlined
def _stands_out(heights: np.ndarray, at: int, left: int, pattern: _Pattern) -> int:
    """A mask of a block's cells: where the probes show some of the ring, and a disc that mostly differs from it."""
    zero = lanes.splat(0.0, WIDTH)
    seen = level = zero
    for k in range(_SAMPLES - 1, 0, -(_SAMPLES // _PROBES)):
        on_ring = _heights_at(heights, at, left, pattern.ring, k)
        gap = _heights_at(heights, at, left, pattern.disc, k) - on_ring
        seen = blocks.if_known(on_ring, seen + 1, seen)
        level = lanes.where_less(gap * gap, (pattern.tolerance / 2) ** 2, level + 1, level)
    return (zero < seen) & (level < _PROBES / 2)


@inlined
def _heights_at(heights: np.ndarray, at: int, left: int, offsets: np.ndarray, k: int) -> Lanes:
    return blocks.load_up_to(heights, at + offsets[k, 0] * heights.shape[1] + offsets[k, 1], left, WIDTH)


@inlined
def _sample(heights: np.ndarray, at: int, left: int, offsets: np.ndarray, samples: np.ndarray) -> Lanes:
    """Fill `samples` with the heights at offsets from a block of cells. Returns how many each cell has."""
    seen = lanes.splat(0.0, WIDTH)
    for k in range(_SAMPLES):
        height = _heights_at(heights, at, left, offsets, k)
        lanes.store(samples, k * WIDTH, height)
        seen = seen + blocks.if_known(height, lanes.splat(1.0, WIDTH), 0)
    return seen


@inlined
def _count_steps(ring: np.ndarray, tolerance: float) -> Lanes:
    """How many pairs of opposite samples cannot both be level."""
    count = lanes.splat(0.0, WIDTH)
    for k in range(_SAMPLES // 2):
        gap = lanes.load(ring, k * WIDTH, WIDTH) - lanes.load(ring, (k + _SAMPLES // 2) * WIDTH, WIDTH)
        count = lanes.where_less(lanes.splat((2 * tolerance) ** 2, WIDTH), gap * gap, count + 1, count)
    return count


@inlined
def _count_between(samples: np.ndarray, low: Lanes, high: Lanes) -> Lanes:
    count = lanes.splat(0.0, WIDTH)
    for k in range(_SAMPLES):
        height = lanes.load(samples, k * WIDTH, WIDTH)
        count = lanes.where_less(low, height, lanes.where_less(height, high, count + 1, count), count)
    return count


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
