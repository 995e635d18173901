"""A surface seen from above in coarse cells, a row for each step of the travel. Lengths are in cells."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from boltsight.geometry.height_maps import height_image
from boltsight.geometry.transforms import Transform, corners_of
from boltsight.inspection.registration.filters import highest_near, lowest_near, widened
from boltsight.jit import inlined, kernel
from boltsight.reference import Reference
from boltsight.reference.surface import SURFACE_VOXEL_MM, TiledSurface

CELL_MM = SURFACE_VOXEL_MM
#: The kinds of slope. The mixed derivative is 0 on ribs and pipes that run either way, and large at corners.
ACROSS, ALONG, MIXED = range(3)
#: What a full step is stored as, within an int8.
FULL_SLOPE = 96
NO_SLOPE = np.iinfo(np.int8).min
#: Two places are the same where they lie this near: less than a head's width. The slopes of one edge are as wide.
SAME_CELLS = 4
#: The side of a block, 42 mm: wider than most heads, and smaller than a sprung part.
BLOCK = 14
#: Between two passes, a hose or a lever may swing this far: 36 mm.
MOST_SWING = 3 * SAME_CELLS
#: The correlation of slopes that finds a place. Another place reaches it only if that is built alike.
SURE_CORRELATION = 0.6
#: That of shapes which all lie within a cell of their places, even with some glare and lost bolts.
CLOSE_CORRELATION = 0.72
#: In mm along the travel. A shorter stretch without returns may be the shadow of an edge.
LONGEST_SHADOW_MM = 55.0
#: Detail is a sum of squared mixed derivatives. This much, half a small head's, counts as one unit of log-likelihood.
UNIT_DETAIL = 17_500.0

# A smaller step over two cells may be noise, lean or bounce.
_LEAST_STEP = 0.1
# A step counts no more for being higher than this, so that a low head weighs as much as a deep beam.
_FULL_STEP = 1.4
# Without this offset, a scanner's rows could lie on the cells' borders, where rounding would choose their cell.
_OFF_THE_GRID = 0.0137
# A gigabyte of heights, so that one stray point far away cannot take all memory.
_MOST_CELLS = 1 << 28
# Kept for one surface. More are of a sender whose pose differs from frame to frame.
_MOST_MAPS = 16

_maps: WeakKeyDictionary[TiledSurface, dict[bytes, "ReferenceMap"]] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class ReferenceMap:
    #: From the reference's mm to a column, a row and a height.
    to_cells: Transform
    #: (rows, columns), NaN where there is nothing.
    heights: np.ndarray
    is_vehicle: bool = False

    @cached_property
    def all_slopes(self) -> np.ndarray:
        return slopes_of(self.heights)

    @cached_property
    def slopes(self) -> np.ndarray:
        """Those to track by."""
        return steady_slopes(self.heights) if self.is_vehicle else self.all_slopes

    @cached_property
    def detail(self) -> np.ndarray:
        return detail_of(self.slopes)


def rows_of(image: np.ndarray, first: int, count: int, empty: float) -> np.ndarray:
    """They are `empty` beyond its ends."""
    taken = np.full((count, *image.shape[1:]), empty, image.dtype)
    start = max(0, first)
    inside = image[start : max(0, first + count)]
    taken[start - first :][: len(inside)] = inside
    return taken


def map_of(pieces: Iterable[np.ndarray], bounds: np.ndarray, axes: Transform) -> ReferenceMap:
    """From a surface's points within a box, in the frame that `axes` takes them to."""
    corners = axes(corners_of(bounds)) / CELL_MM
    low = np.floor(corners.min(axis=0)) - 1 - _OFF_THE_GRID
    columns, rows, _ = np.ceil(corners.max(axis=0) - low).astype(int) + 1
    to_cells = Transform(axes.linear / CELL_MM, axes.shift / CELL_MM - low)
    heights = np.full((min(rows, _MOST_CELLS // columns), columns), np.nan, np.float32)
    for points in (to_cells.moved(piece) for piece in pieces if len(piece)):
        first = int(np.clip(points[:, 1].min(), 0, len(heights)))
        reached = heights[first : max(0, int(points[:, 1].max()) + 1)]
        np.fmax(reached, height_image(points - np.array([0, first, 0], np.float32), *reached.shape), out=reached)
    return ReferenceMap(to_cells, heights)


def reference_maps(reference: Reference, scanner: np.ndarray | None) -> list[ReferenceMap]:
    """As it is, and turned round; seen by a line scanner with this rotation, or else from where its bolts face."""
    facing = np.array([head.axis for head in reference.landmarks] or [np.eye(3)[2]])
    if scanner is not None:
        axes = scanner.T
        upright = np.eye(3)[2]
    else:
        along = np.eye(3)[reference.travel]
        upright = np.eye(3)[reference.upright]
        axes = np.array([np.cross(along, upright), along, upright])
    # Some scanners give the distance from them, and not the height toward them.
    sides = np.rint(facing @ axes[2])
    if np.count_nonzero(sides < 0) > 2 * np.count_nonzero(sides > 0):
        axes = axes * [[-1], [1], [-1]]
    middle = np.round(reference.surface.bounds.mean(axis=0) / CELL_MM) * CELL_MM
    half_turn = 2 * np.outer(upright, upright) - np.eye(3)
    as_it_is = Transform(axes, np.zeros(3))
    turned_round = Transform(axes @ half_turn, axes @ (middle - half_turn @ middle))
    return [_whole_map(reference, as_it_is), _whole_map(reference, turned_round)]


def _whole_map(reference: Reference, axes: Transform) -> ReferenceMap:
    """It is kept for as long as the surface is."""
    surface = reference.surface
    known = _maps.setdefault(surface, {})
    key = (np.append(axes.linear, axes.shift).round(4) + 0).tobytes()  # adding 0 turns -0 into 0
    if key not in known:
        if len(known) >= _MOST_MAPS:
            known.clear()
        known[key] = replace(map_of(surface.pieces(), surface.bounds, axes), is_vehicle=reference.is_long)
    return known[key]


@kernel
def slopes_of(heights: np.ndarray) -> np.ndarray:
    """(rows, 3, columns) int8: each kind of slope."""
    return _slopes(_without_shadows(heights))


def steady_slopes(heights: np.ndarray) -> np.ndarray:
    """Without what hangs free, like a hose, whose long and slanting edges would outweigh all that stays in place."""
    filled = _without_shadows(heights)
    slopes = _slopes(filled)
    hangs = _hangs_free(filled)
    # It may have swung over any plain surface nearby.
    is_plain = (slopes > -_LEAST_STEP * FULL_SLOPE) & (slopes < _LEAST_STEP * FULL_SLOPE)
    slopes[widened(hangs, SAME_CELLS // 2)[:, None] | (widened(hangs, MOST_SWING)[:, None] & is_plain)] = NO_SLOPE
    return slopes


def _hangs_free(heights: np.ndarray) -> np.ndarray:
    """Which cells stand higher than a head could, and are part of no block, and of no beam that runs either way."""
    lowest = float(np.finfo(np.float32).min)
    floored = np.nan_to_num(heights, nan=lowest)
    background = np.full(heights.shape, lowest, np.float32)
    for reach in ((BLOCK // 2, BLOCK // 2), (4 * BLOCK, 0), (0, 4 * BLOCK)):
        np.maximum(background, highest_near(lowest_near(floored, *reach), *reach), out=background)
    return np.asarray(heights > background + BLOCK)


@kernel
def detail_of(slopes: np.ndarray) -> np.ndarray:
    """For each row, in units of `UNIT_DETAIL`."""
    detail = np.empty(len(slopes), np.float32)
    for row in range(len(slopes)):
        squares = 0
        for slope in slopes[row, MIXED]:
            squares += slope * slope * (slope != NO_SLOPE)
        detail[row] = squares / UNIT_DETAIL
    return detail


@kernel
def _without_shadows(seen: np.ndarray) -> np.ndarray:
    """A shadow lies on the lower of its two sides. Filled so, a vehicle looks the same when it is turned round."""
    heights, longest = seen.copy(), int(LONGEST_SHADOW_MM / CELL_MM)
    last_seen = np.full(heights.shape[1], -longest - 2)
    for i in range(len(heights)):
        for j in range(heights.shape[1]):
            if not np.isnan(heights[i, j]):
                if i - last_seen[j] <= longest + 1:
                    for k in range(last_seen[j] + 1, i):
                        heights[k, j] = min(heights[i, j], heights[last_seen[j], j])
                last_seen[j] = i
    return heights


@inlined
def _saturated(step: np.float32) -> np.float32:
    """0 for NaN."""
    beyond = (abs(step) - np.float32(_LEAST_STEP)) * np.float32(1 / _FULL_STEP)
    size = min(beyond, np.float32(1)) if beyond > 0 else np.float32(0)
    return size if step > 0 else -size


@kernel
def _slopes(z: np.ndarray) -> np.ndarray:
    """Each is blurred with its neighbours, so that it matters less where within a cell an edge lies."""
    rows, columns = z.shape
    steps = np.empty((3, columns), np.float32)
    sharp = np.zeros((rows, 3, columns), np.float32)
    slopes = np.full((rows, 3, columns), NO_SLOPE, np.int8)
    for i in range(1, rows - 1):
        before, own, after = z[i - 1], z[i], z[i + 1]
        for j in range(columns - 2):
            steps[ACROSS, j] = own[j + 2] - own[j]
            steps[ALONG, j] = after[j + 1] - before[j + 1]
            steps[MIXED, j] = after[j + 2] - after[j] - before[j + 2] + before[j]
        for kind in range(3):
            for j in range(columns - 2):
                sharp[i, kind, j + 1] = _saturated(steps[kind, j])
                slopes[i, kind, j + 1] = NO_SLOPE if np.isnan(steps[kind, j]) else 0
    blurred = np.empty(columns, np.float32)
    for i in range(1, rows - 1):
        for kind in range(3):
            for j in range(columns):
                blurred[j] = _blurred(sharp[i - 1, kind, j], sharp[i, kind, j], sharp[i + 1, kind, j])
            for j in range(columns - 2):
                slope = np.int32(_blurred(blurred[j], blurred[j + 1], blurred[j + 2]) * np.float32(FULL_SLOPE))
                slopes[i, kind, j + 1] = NO_SLOPE if slopes[i, kind, j + 1] == NO_SLOPE else slope
    return slopes


@inlined
def _blurred(before: np.float32, own: np.float32, after: np.float32) -> np.float32:
    return (before + own + own + after) * np.float32(0.25)
