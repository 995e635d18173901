"""The one pass over a whole frame: a coarse grid, from which all later steps take what they need."""

from functools import cached_property, partial

import numpy as np

from boltsight.geometry.cells import (
    Cells,
    Runs,
    cells_in_column,
    cut_column,
    find_cells,
    frame_of,
    moved,
    rows_of,
    sort_into_runs,
)
from boltsight.geometry.layers import near_rows
from boltsight.geometry.poses import Pose
from boltsight.geometry.tree import position
from boltsight.geometry.voxels import voxel_grid
from boltsight.jit import kernel
from boltsight.threads import parallel_map, spans

VOXEL_MM = 1.5

# A whole number of voxels, so that each of those lies in one cell.
_CELL_MM = 10 * VOXEL_MM
_PITCH_SAMPLES = 256
_WIDEST_GAP_MM = 8.0
# Noise parts a line that runs along a voxel's wall into two, side by side. They are no second line.
_SAME_PLACE_MM = 0.6
_RANKS = [_PITCH_SAMPLES // 2, _PITCH_SAMPLES // 8]


class Survey:
    """`points` is (N, 3) float32 in mm, with at least one row."""

    def __init__(self, points: np.ndarray) -> None:
        self.points = points
        self.voxels = voxels = voxel_grid(points, VOXEL_MM)
        self.cells, cell_of_voxel = find_cells(voxels.centroids, _CELL_MM)
        count, each = len(self.cells.middles), np.arange(len(cell_of_voxel), dtype=np.int32)
        #: The voxels' centroids and the points, cell by cell.
        self.coarse = sort_into_runs(voxels.centroids, each, cell_of_voxel, count)
        self.fine = sort_into_runs(points, voxels.of_point, cell_of_voxel, count)
        #: For each cell, how many of its points lie along a millimetre.
        self.density = np.sqrt(np.diff(self.fine.starts) / np.diff(self.coarse.starts)) / VOXEL_MM
        # Drawn by points and not by voxels, as a stray point has a voxel to itself.
        chosen = voxels.of_point[np.linspace(0, len(points) - 1, _PITCH_SAMPLES).astype(int)]
        some = [voxels.centroids[chosen[slice(*span)]] for span in spans(len(chosen), 32, 1)]
        gaps = np.sort(np.concatenate(parallel_map(partial(_gaps_across, self.cells, self.coarse), some)))
        within = VOXEL_MM / float(np.sqrt(np.mean(voxels.counts[chosen])))
        usual, finest = (float(gap) if gap > 1.25 * VOXEL_MM else min(float(gap), within) for gap in gaps[_RANKS])
        #: The usual distance between points, in mm; for lines that lie far apart, that between the lines.
        self.spacing = usual
        #: The same for the densest eighth of the frame.
        self.finest_spacing = finest

    @cached_property
    def roughness(self) -> np.ndarray:
        """For each cell, about the sum of its voxels' distances from one plane."""
        return _roughness(self.coarse)

    def column(self, pose: Pose, reach: float, below: float, above: float) -> tuple[np.ndarray, np.ndarray]:
        """The indices of the points in a cylinder about a pose, and those points in its frame. Limits are in radii."""
        limits = np.array([reach, below, above]) * pose.radius
        return _column(self.cells, self.fine, frame_of(pose.center, pose.basis), limits)

    def facing(self, pose: Pose, reach: float, below: float, above: float) -> tuple[np.ndarray, np.ndarray]:
        """`column`, without the far face of a part that was scanned from all sides."""
        indices, local = self.column(pose, reach, below, above)
        kept = near_rows(local, float(pose.radius), self.spacing)
        return (indices, local) if len(kept) == len(local) else (indices[kept], local[kept])


@kernel
def thinned(runs: Runs, density: np.ndarray, cells: np.ndarray, frame: np.ndarray, spacing_mm: float) -> np.ndarray:
    """Some cells' points in a frame. Where they are dense, only enough that a scan line has one in each spacing."""
    steps = np.empty(len(cells), np.int64)
    for i in range(len(cells)):
        steps[i] = max(1, int(spacing_mm * density[cells[i]]))
    return moved(runs, cells, steps, frame)


@kernel
def _column(cells: Cells, runs: Runs, frame: np.ndarray, limits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    near = cells_in_column(cells, frame, limits)
    chosen, local = cut_column(moved(runs, near, np.ones(len(near), np.int64), frame), limits)
    return rows_of(runs, near, chosen), local


@kernel
def _gaps_across(cells: Cells, voxels: Runs, positions: np.ndarray) -> np.ndarray:
    """From each position to the nearest voxel that is not in line with its very nearest; inf where none is near."""
    gaps, limits, frame = np.empty(len(positions)), np.empty(3), np.zeros((5, 4), np.float32)
    for i in range(len(positions)):
        for axis in range(3):
            limits[axis], frame[axis, axis], frame[3, axis] = _WIDEST_GAP_MM, 1, positions[i, axis]
        around, a, b, c = _column(cells, voxels, frame, limits)[1], 0.0, 0.0, 0.0
        for _ in range(2):
            gap, line = _WIDEST_GAP_MM, (a, b, c)
            for p in range(len(around)):
                u, v, w = position(around, 3 * p)
                length = np.sqrt(u * u + v * v + w * w)
                if _SAME_PLACE_MM < length < gap and abs(u * line[0] + v * line[1] + w * line[2]) < 0.7 * length:
                    gap, a, b, c = length, u / length, v / length, w / length
            gaps[i] = gap if gap < _WIDEST_GAP_MM else np.inf
    return gaps


@kernel
def _roughness(voxels: Runs) -> np.ndarray:
    roughness = np.empty(len(voxels.starts) - 1)
    for cell in range(len(roughness)):
        start, end = voxels.starts[cell], voxels.starts[cell + 1]
        (a, b, c), n = position(voxels.points, 3 * start), end - start
        sx = sy = sz = xx = yy = zz = xy = xz = yz = 0.0
        for p in range(start, end):
            x, y, z = position(voxels.points, 3 * p)
            x, y, z = x - a, y - b, z - c
            sx, sy, sz, xx, yy, zz = sx + x, sy + y, sz + z, xx + x * x, yy + y * y, zz + z * z
            xy, xz, yz = xy + x * y, xz + x * z, yz + y * z
        xx, yy, zz = xx - sx * sx / n, yy - sy * sy / n, zz - sz * sz / n
        xy, xz, yz = xy - sx * sy / n, xz - sx * sz / n, yz - sy * sz / n
        # The determinant over the minors is near the smallest eigenvalue.
        minors = xx * yy - xy * xy + xx * zz - xz * xz + yy * zz - yz * yz
        determinant = xx * yy * zz + 2 * xy * xz * yz - xx * yz * yz - yy * xz * xz - zz * xy * xy
        roughness[cell] = np.sqrt(n * max(determinant, 0.0) / max(minors, 1.0))
    return roughness
