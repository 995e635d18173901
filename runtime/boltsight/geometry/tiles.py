"""A frame seen along one direction, cut into overlapping squares."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from boltsight.geometry import lanes
from boltsight.geometry.blocks import WIDTH
from boltsight.geometry.cells import Runs, begin_cell, count_taken, frame_of, moved, moved_block
from boltsight.geometry.frames import transform
from boltsight.geometry.height_maps import binned_heights, pixels_at
from boltsight.geometry.layers import count_hidden
from boltsight.geometry.poses import basis_about
from boltsight.geometry.survey import VOXEL_MM, Survey, thinning_steps
from boltsight.jit import kernel

# A tile with fewer voxels than this holds no fastener.
_FEWEST_VOXELS = 30
# From this width of a pixel on, the voxels' centroids are enough to leave no pixel empty.
_COARSE_PIXEL_MM = VOXEL_MM / 0.75
# A cell with less than this share of the mean number of voxels may hold only outliers. It does not move the grid.
_SPARSE_CELL_SHARE = 1 / 8
# In tiles. Whatever is farther from the grid's origin is an outlier.
_FARTHEST = 1 << 20
# In tiles: the length of a row of the grid. A tile's number is its column plus its row times this.
_GRID_SIDE = 2 * _FARTHEST


class HiddenVoxels(NamedTuple):
    #: How many of a tile's voxels lie under others.
    hidden: int
    total: int


@dataclass(frozen=True, eq=False)
class Tile:
    """The place of one height map in a frame."""

    #: The survey's cells that reach into it.
    cells: np.ndarray
    #: The image's origin, in the frame.
    corner: np.ndarray
    #: Its rows are the image's x, y and z. z points toward the viewer.
    basis: np.ndarray
    pixel_mm: float
    #: Rows and columns.
    shape: tuple[int, int]

    def reversed(self) -> "Tile":
        """The same tile, seen from behind."""
        _, columns = self.shape
        corner = self.corner + columns * self.pixel_mm * self.basis[0]
        return replace(self, corner=corner, basis=self.basis * [[-1], [1], [-1]])

    def facing(self, viewpoint: np.ndarray) -> "Tile":
        is_seen_from_behind = (viewpoint - self.corner) @ self.basis[2] < 0
        return self.reversed() if is_seen_from_behind else self

    def roughness(self, survey: Survey) -> float:
        """How uneven its surface is. Only walls and shadows tell the front of a surface from its back."""
        return float(survey.roughness[self.cells].sum()) / self.pixel_mm**2

    def heights(self, survey: Survey) -> np.ndarray:
        """Its height map, in pixels."""
        if self.pixel_mm >= _COARSE_PIXEL_MM:
            runs, steps = survey.coarse, np.ones(len(self.cells), np.int64)
        else:
            runs, steps = survey.fine, self._steps(survey)
        return _height_map(runs, self.cells, steps, self._pixel_frame, *self.shape)

    def points(self, survey: Survey) -> np.ndarray:
        """(N, 3) in pixels. They are thinned, but not so far that a pixel gets none."""
        return moved(survey.fine, self.cells, self._steps(survey), self._pixel_frame)

    def hidden(self, survey: Survey) -> HiddenVoxels:
        rows, columns = self.shape
        middle = self.corner + np.array([columns, rows]) * self.pixel_mm / 2 @ self.basis[:2]
        voxels = moved(survey.coarse, self.cells, np.ones(len(self.cells), np.int64), frame_of(middle, self.basis))
        hidden = count_hidden(voxels, max(VOXEL_MM, survey.finest_spacing))
        return HiddenVoxels(hidden, len(voxels))

    @property
    def _pixel_frame(self) -> np.ndarray:
        return frame_of(self.corner, self.basis / self.pixel_mm)

    def _steps(self, survey: Survey) -> np.ndarray:
        return thinning_steps(survey.density, self.cells, self.pixel_mm)


@kernel
def _height_map(
    runs: Runs, cells: np.ndarray, steps: np.ndarray, frame: np.ndarray, rows: int, columns: int
) -> np.ndarray:
    """The `height_image` of the `moved` points. Most of those beyond the image are dropped at once."""
    lanes.keep_loops()
    pixels = np.empty(count_taken(runs, cells, steps) + WIDTH, np.int32)
    zs = np.empty(len(pixels), np.float32)
    count = 0
    for i in range(len(cells)):
        first, end, left = begin_cell(runs, cells, steps, i)
        while left > 0:
            x, y, z = moved_block(runs.points, first, steps[i], end, frame)
            block_pixels = pixels_at(x, y, rows, columns)
            lanes.store(pixels, count, block_pixels)
            lanes.store(zs, count, z)
            count += min(left, WIDTH) * ((block_pixels < rows * columns) != 0)
            first += WIDTH * steps[i]
            left -= WIDTH
    return binned_heights(pixels[:count], zs[:count], rows, columns)


def tiles_of(
    survey: Survey, axis: np.ndarray, pixel_mm: float, side: int, margin: int, only: np.ndarray | None = None
) -> list[Tile]:
    """Tiles of `side` pixels over the frame, or `only` some of its cells. Without their margins they just meet."""
    basis = basis_about(axis)
    step_mm = (side - 2 * margin) * pixel_mm
    shown = np.arange(len(survey.cells.middles), dtype=np.int32) if only is None else only.astype(np.int32)
    voxel_counts = np.diff(survey.coarse.starts)[shown]
    middles = transform(survey.cells.middles[shown], basis.T)
    is_dense = voxel_counts >= voxel_counts.mean() * _SPARSE_CELL_SHARE
    origin = np.array([along[is_dense].min() for along in middles.T[:2]]) - survey.cells.radius

    reach = (margin * pixel_mm + survey.cells.radius) / step_mm
    numbers, cells = _pair_tiles_with_cells((middles[:, :2] - origin) / step_mm, reach)
    starts = np.flatnonzero(np.diff(numbers, prepend=-1))
    ends = np.append(starts[1:], len(cells))
    is_wanted = np.add.reduceat(voxel_counts[cells], starts) >= _FEWEST_VOXELS

    tiles = []
    for start, end in zip(starts[is_wanted].tolist(), ends[is_wanted].tolist(), strict=True):
        row, column = divmod(int(numbers[start]), _GRID_SIDE)
        x, y = origin + step_mm * np.array([column - _FARTHEST, row - _FARTHEST]) - margin * pixel_mm
        own_cells = cells[start:end]
        # The depth of its fullest cell cannot be that of an outlier.
        fullest = own_cells[voxel_counts[own_cells].argmax()]
        corner = np.array([x, y, middles[fullest, 2]]) @ basis
        tiles.append(Tile(shown[own_cells], corner, basis, pixel_mm, (side, side)))
    return tiles


def _pair_tiles_with_cells(places: np.ndarray, reach: float) -> tuple[np.ndarray, np.ndarray]:
    """A tile's number and a cell, for each cell within `reach` of each tile, sorted by tile. A cell is in up to four.

    `places` is (C, 2), the cells' middles. They and `reach` are in tiles.
    """
    cell_count = len(places)
    cells = np.flatnonzero(np.maximum(abs(places[:, 0]), abs(places[:, 1])) < _FARTHEST - 1)
    first_columns, first_rows = _columns_and_rows(places[cells] - reach)
    last_columns, last_rows = _columns_and_rows(places[cells] + reach)
    # Each pair is packed into one integer, so that one sort orders them and shows the repeats.
    packed = [
        (columns + _GRID_SIDE * rows) * cell_count + cells
        for columns in (first_columns, last_columns)
        for rows in (first_rows, last_rows)
    ]
    pairs = np.sort(np.concatenate(packed))
    pairs = pairs[np.diff(pairs, prepend=-1) > 0]
    numbers, paired_cells = np.divmod(pairs, cell_count)
    return numbers, paired_cells.astype(np.int32)


def _columns_and_rows(places: np.ndarray) -> np.ndarray:
    """(2, N): the columns and the rows of the tiles at (N, 2) places. None is negative."""
    return (np.floor(places.T) + _FARTHEST).astype(np.int64)
