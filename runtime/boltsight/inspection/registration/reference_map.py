"""A surface seen from above in coarse cells, a row for each step of the travel. Lengths are in cells."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from boltsight.geometry.height_maps import height_image
from boltsight.geometry.transforms import Transform, corners_of
from boltsight.jit import kernel
from boltsight.reference.surface import SURFACE_VOXEL_MM, TiledSurface

CELL_MM = SURFACE_VOXEL_MM
#: The kinds of slope. The twist, which is the one's change along the other, is 0 on ribs and pipes that run either way.
ACROSS, ALONG, TWIST = range(3)
NO_SLOPE = -128

# A step counts from this height, so that noise, lean and bounce do not; and fully from that one, with this value.
_LEAST_STEP, _FULL_STEP, _FULL = 0.1, 1.4, 96
_LONGEST_SHADOW = 15
# Or a scanner's rows could lie on the cells' borders, where rounding would decide which cell each is in.
_OFF_THE_GRID = 0.0137
_MOST_CELLS = 1 << 28
_strips: WeakKeyDictionary[TiledSurface, dict[bytes, "Strip"]] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Strip:
    #: From the reference's mm to a column, a row and a height.
    to_cells: Transform
    #: (rows, columns), NaN where there is nothing.
    heights: np.ndarray

    @cached_property
    def slopes(self) -> np.ndarray:
        return slopes_of(self.heights)

    @cached_property
    def detail(self) -> np.ndarray:
        return detail_of(self.slopes)

    def rows(self, first: int, count: int) -> np.ndarray:
        """Empty beyond its ends."""
        taken, start = np.full((count, self.heights.shape[1]), np.nan, np.float32), max(0, first)
        inside = self.heights[start : max(0, first + count)]
        taken[start - first :][: len(inside)] = inside
        return taken


def strip_of(pieces: Iterable[np.ndarray], bounds: np.ndarray, axes: Transform) -> Strip:
    """From a surface's points within a box, in the frame that `axes` takes them to."""
    corners = axes(corners_of(bounds)) / CELL_MM
    low = np.floor(corners.min(axis=0)) - 1 - _OFF_THE_GRID
    columns, rows, _ = np.ceil(corners.max(axis=0) - low).astype(int) + 1
    to_cells = Transform(axes.linear / CELL_MM, axes.shift / CELL_MM - low)
    heights = np.full((min(rows, _MOST_CELLS // columns), columns), np.nan, np.float32)
    for points in (to_cells.moved(piece) for piece in pieces if len(piece)):
        first = int(np.clip(points[:, 1].min(), 0, len(heights)))
        band = heights[first : max(0, int(points[:, 1].max()) + 1)]
        np.fmax(band, height_image(points - np.array([0, first, 0], np.float32), *band.shape), out=band)
    return Strip(to_cells, heights)


def whole_strip(surface: TiledSurface, axes: Transform) -> Strip:
    """It is kept for as long as the surface is."""
    known, key = _strips.setdefault(surface, {}), (np.append(axes.linear, axes.shift).round(4) + 0).tobytes()
    if key not in known:
        if len(known) >= 16:  # a sender whose pose differs from frame to frame
            known.clear()
        known[key] = strip_of(surface.pieces(), surface.bounds, axes)
    return known[key]


def slopes_of(heights: np.ndarray) -> np.ndarray:
    """(rows, 3, columns) int8: each kind of slope."""
    filled = heights.copy()
    _fill_shadows(filled)
    return _slopes(filled)


def detail_of(slopes: np.ndarray) -> np.ndarray:
    """For each row, the sum of its twists' squares."""
    twists = np.where(slopes[:, TWIST] == NO_SLOPE, 0, slopes[:, TWIST]).astype(np.float32)
    return np.einsum("ij,ij->i", twists, twists)


@kernel
def _fill_shadows(heights: np.ndarray) -> None:
    """A shadow lies on the lower of its two sides. Filled so, a vehicle looks the same when it is turned round."""
    last = np.full(heights.shape[1], -_LONGEST_SHADOW - 2)
    for i in range(len(heights)):
        for j in range(heights.shape[1]):
            if not np.isnan(heights[i, j]):
                if i - last[j] <= _LONGEST_SHADOW + 1:
                    for k in range(last[j] + 1, i):
                        heights[k, j] = min(heights[i, j], heights[last[j], j])
                last[j] = i


@kernel
def _slopes(z: np.ndarray) -> np.ndarray:
    """Each is shared with its neighbours, so that it matters less where within a cell an edge lies."""
    rows, columns = z.shape
    sharp, shared = np.zeros((rows, 3, columns), np.float32), np.zeros(columns, np.float32)
    slopes = np.full((rows, 3, columns), NO_SLOPE, np.int8)
    for i in range(1, rows - 1):
        for j in range(1, columns - 1):
            twist = z[i + 1, j + 1] - z[i + 1, j - 1] - z[i - 1, j + 1] + z[i - 1, j - 1]
            for kind, step in enumerate((z[i, j + 1] - z[i, j - 1], z[i + 1, j] - z[i - 1, j], twist)):
                if not np.isnan(step):
                    size = min(max(abs(step) - _LEAST_STEP, 0.0) / _FULL_STEP, 1.0)
                    sharp[i, kind, j], slopes[i, kind, j] = size if step > 0 else -size, 0
    for i in range(1, rows - 1):
        for kind in range(3):
            for j in range(columns):
                shared[j] = sharp[i - 1, kind, j] + 2 * sharp[i, kind, j] + sharp[i + 1, kind, j]
            for j in range(1, columns - 1):
                if not slopes[i, kind, j]:
                    slopes[i, kind, j] = int((shared[j - 1] + 2 * shared[j] + shared[j + 1]) * (_FULL / 16))
    return slopes
