"""The one pass over a whole frame: a coarse grid, from which all later steps take what they need."""

import numpy as np

from boltsight import geometry
from boltsight.bolts.cells import Cells, gather, sort_into_cells
from boltsight.bolts.pose import Pose
from boltsight.jit import inlined, kernel

VOXEL_MM = 1.5

_CELL_MM = 16.0
_PITCH_SAMPLES = 256
_RANKS = [_PITCH_SAMPLES // 2, _PITCH_SAMPLES // 8]


class Survey:
    """`points` is (N, 3) float32 in mm, with at least one row."""

    def __init__(self, points: np.ndarray) -> None:
        self.points = points
        self.voxels = geometry.voxel_grid(points, VOXEL_MM)
        self._cells = sort_into_cells(self.voxels.centroids, _CELL_MM)
        # Drawn by points and not by voxels, as a stray point has a voxel to itself.
        chosen = self.voxels.of_point[np.linspace(0, len(points) - 1, _PITCH_SAMPLES).astype(int)]
        gaps = np.sort(_gaps_across(self._cells, self.voxels.centroids[chosen]))
        within = VOXEL_MM / float(np.sqrt(np.mean(self.voxels.counts[chosen])))
        usual, finest = (float(gap) if gap > 1.25 * VOXEL_MM else min(float(gap), within) for gap in gaps[_RANKS])
        #: The usual distance between points, in mm; for lines that lie far apart, that between the lines.
        self.pitch = usual
        #: The same for the densest eighth of the frame.
        self.finest_pitch = finest

    def column(
        self, pose: Pose, reach: float, below: float, above: float, most: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The indices of the points in a cylinder about a pose, and those points in its frame.

        Limits are in radii. With `most`, a dense cloud is thinned to about that many.
        """
        limits = np.array([reach, below, above]) * pose.radius
        center = np.asarray(pose.center, np.float64)
        voxels = _voxels_in_column(self._cells, center, pose.basis, limits)
        among = self.voxels.members(voxels)
        if most and len(among) > 2 * most:
            among = among[(np.arange(most) * (len(among) / most)).astype(int)]
        return _points_in_column(self.points, among, center, pose.basis, limits)


@kernel
def _gaps_across(cells: Cells, positions: np.ndarray) -> np.ndarray:
    """From each position to the nearest voxel that is not in line with its very nearest; inf where none is near."""
    gaps, found = np.full(len(positions), np.inf), np.empty(1 << 14, np.int32)
    for i in range(len(positions)):
        x, y, z = np.float64(positions[i, 0]), np.float64(positions[i, 1]), np.float64(positions[i, 2])
        count, a, b, c = gather(cells, x, y, z, 8.0, found), 0.0, 0.0, 0.0
        for _ in range(2):
            gaps[i], line = np.inf, (a, b, c)
            for p in found[:count]:
                u, v, w = cells.points[p, 0] - x, cells.points[p, 1] - y, cells.points[p, 2] - z
                length = np.sqrt(u * u + v * v + w * w)
                if 0 < length < gaps[i] and abs(u * line[0] + v * line[1] + w * line[2]) < 0.7 * length:
                    gaps[i], a, b, c = length, u / length, v / length, w / length
    return gaps


@kernel
def _voxels_in_column(cells: Cells, center: np.ndarray, basis: np.ndarray, limits: np.ndarray) -> np.ndarray:
    reach, below, above = limits[0] + VOXEL_MM, limits[1] + VOXEL_MM, limits[2] + VOXEL_MM
    up, radius = (above - below) / 2, np.hypot(reach, (above + below) / 2)
    found, kept = np.empty(min(len(cells.points), int((2 * radius / VOXEL_MM) ** 3)), np.int32), 0
    x, y, z = center[0] + up * basis[2, 0], center[1] + up * basis[2, 1], center[2] + up * basis[2, 2]
    for p in found[: gather(cells, x, y, z, radius, found)]:
        u, v, w = _local(cells.points[p, 0], cells.points[p, 1], cells.points[p, 2], center, basis)
        found[kept] = cells.indices[p]
        kept += (u * u + v * v < reach * reach) & (-below < w < above)
    return found[:kept].copy()


@kernel
def _points_in_column(
    points: np.ndarray, among: np.ndarray, center: np.ndarray, basis: np.ndarray, limits: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    indices, local, kept = np.empty(len(among), np.int32), np.empty((len(among), 3), np.float32), 0
    for p in among:
        u, v, w = _local(points[p, 0], points[p, 1], points[p, 2], center, basis)
        indices[kept], local[kept, 0], local[kept, 1], local[kept, 2] = p, u, v, w
        kept += (u * u + v * v < limits[0] ** 2) & (w > -limits[1]) & (w < limits[2])
    return indices[:kept], local[:kept]


@inlined
def _local(x: float, y: float, z: float, center: np.ndarray, basis: np.ndarray) -> tuple[float, float, float]:
    x, y, z = x - center[0], y - center[1], z - center[2]
    return (
        x * basis[0, 0] + y * basis[0, 1] + z * basis[0, 2],
        x * basis[1, 0] + y * basis[1, 1] + z * basis[1, 2],
        x * basis[2, 0] + y * basis[2, 1] + z * basis[2, 2],
    )
