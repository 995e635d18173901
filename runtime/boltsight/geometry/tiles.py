"""A frame seen along one direction, cut into overlapping squares."""

from dataclasses import dataclass, replace

import numpy as np

from boltsight.geometry.cells import frame_of, moved
from boltsight.geometry.frames import transform
from boltsight.geometry.height_maps import height_image
from boltsight.geometry.layers import count_hidden
from boltsight.geometry.poses import basis_about
from boltsight.geometry.survey import VOXEL_MM, Survey, thinned

# A tile with fewer voxels than this holds no fastener.
_FEWEST_VOXELS = 30
# From this width of a pixel on, the voxels' centroids leave none empty.
_COARSE_MM = VOXEL_MM / 0.75
# What lies more tiles than this from the rest is a stray.
_FARTHEST = 1 << 20


@dataclass(frozen=True, eq=False)
class LineOfSight:
    """A line of sight, not yet of either sign."""

    axis: np.ndarray
    #: (N, 3) places on the surfaces that only this view faces. None for the first view, which looks everywhere.
    anchors: np.ndarray | None


@dataclass(frozen=True, eq=False)
class Tile:
    """`corner` is the image's origin, and the rows of `basis` are its axes, the last toward the viewer."""

    #: The survey's cells that reach into it.
    cells: np.ndarray
    corner: np.ndarray
    basis: np.ndarray
    pixel_mm: float
    #: Rows and columns.
    shape: tuple[int, int]

    def reversed(self) -> "Tile":
        """Seen from behind."""
        corner = self.corner + self.shape[1] * self.pixel_mm * self.basis[0]
        return replace(self, corner=corner, basis=self.basis * [[-1], [1], [-1]])

    def facing(self, viewpoint: np.ndarray) -> "Tile":
        return self.reversed() if (viewpoint - self.corner) @ self.basis[2] < 0 else self

    def roughness(self, survey: Survey) -> float:
        """How uneven it is: walls and shadows are what tell the two sides apart."""
        return float(survey.roughness[self.cells].sum()) / self.pixel_mm**2

    def heights(self, survey: Survey) -> np.ndarray:
        """In pixels. The voxels' centroids do for pixels that are wider than they are."""
        is_coarse = self.pixel_mm >= _COARSE_MM
        return height_image(self._voxels(survey, self._frame) if is_coarse else self.points(survey), *self.shape)

    def points(self, survey: Survey) -> np.ndarray:
        """In pixels: enough of them to leave none empty."""
        return thinned(survey.fine, survey.density, self.cells, self._frame, self.pixel_mm)

    @property
    def _frame(self) -> np.ndarray:
        return frame_of(self.corner, self.basis / self.pixel_mm)

    def hidden(self, survey: Survey) -> tuple[int, int]:
        """How many of its voxels lie under others, and how many it has."""
        middle = self.corner + np.array(self.shape[::-1]) * self.pixel_mm / 2 @ self.basis[:2]
        voxels = self._voxels(survey, frame_of(middle, self.basis))
        return count_hidden(voxels, max(VOXEL_MM, survey.finest_spacing)), len(voxels)

    def _voxels(self, survey: Survey, frame: np.ndarray) -> np.ndarray:
        return moved(survey.coarse, self.cells, np.ones(len(self.cells), np.int64), frame)


def tiles_of(survey: Survey, view: LineOfSight, pixel_mm: float, side: int, margin: int) -> list[Tile]:
    """Of `side` pixels. Without their margins they meet, and cover what the view is for."""
    basis, step_mm, voxels = basis_about(view.axis), (side - 2 * margin) * pixel_mm, np.diff(survey.coarse.starts)
    places = transform(survey.cells.middles, basis.T)
    origin = places[voxels >= voxels.mean() / 8, :2].min(axis=0) - survey.cells.radius
    across, reach = (places[:, :2] - origin) / step_mm, (margin * pixel_mm + survey.cells.radius) / step_mm
    cells = np.flatnonzero(np.maximum(abs(across[:, 0]), abs(across[:, 1])) < _FARTHEST - 1)
    first, last = _numbers(across[cells] - reach), _numbers(across[cells] + reach)
    # A cell is in up to four tiles.
    pairs = [(x + 2 * _FARTHEST * y) * len(voxels) + cells for x in (first[0], last[0]) for y in (first[1], last[1])]
    pairs_in_order = np.sort(np.concatenate(pairs))
    numbers, cells = np.divmod(pairs_in_order[np.diff(pairs_in_order, prepend=-1) > 0], len(voxels))
    starts = np.flatnonzero(np.diff(numbers, prepend=-1))
    wanted = np.add.reduceat(voxels[cells], starts) >= _FEWEST_VOXELS
    if view.anchors is not None:
        x, y = _numbers((view.anchors @ basis[:2].T - origin) / step_mm)
        wanted &= (numbers[starts, None] == x + 2 * _FARTHEST * y).any(axis=1)
    tiles, cells = [], cells.astype(np.int32)
    for start, end in zip(starts[wanted].tolist(), np.append(starts[1:], len(cells))[wanted].tolist(), strict=True):
        row, column = divmod(int(numbers[start]), 2 * _FARTHEST)
        x, y = origin + step_mm * np.array([column - _FARTHEST, row - _FARTHEST]) - margin * pixel_mm
        own = cells[start:end]
        corner = np.array([x, y, places[own[voxels[own].argmax()], 2]]) @ basis  # at a depth that is no stray's
        tiles.append(Tile(own, corner, basis, pixel_mm, (side, side)))
    return tiles


def _numbers(across: np.ndarray) -> np.ndarray:
    """The columns and the rows of the tiles at (N, 2) places, none negative."""
    return (np.floor(across.T) + _FARTHEST).astype(np.int64)
