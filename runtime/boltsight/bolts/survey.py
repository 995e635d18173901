"""The one pass over a whole frame: a coarse grid, from which all later steps take what they need."""

import numpy as np

from boltsight import geometry
from boltsight.bolts.cells import Cells, gather, position, sort_into_cells
from boltsight.bolts.layers import near_layer
from boltsight.bolts.pose import Pose
from boltsight.geometry import lanes
from boltsight.jit import inlined, kernel

VOXEL_MM = 1.5

_CELL_MM = 16.0
#: How many points ahead memory is fetched.
_AHEAD = 48
_PITCH_SAMPLES = 256
# Noise parts a line that runs along a voxel's wall into two, side by side. They are no second line.
_SAME_PLACE_MM = 0.6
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
        center = np.array(pose.center, np.float64)
        voxels = _voxels_in_column(self._cells, center, pose.basis, limits)
        among = self.voxels.members(voxels)
        count = most if most and len(among) > 2 * most else len(among)
        return _points_in_column(self.points, among, count, center, pose.basis, limits)

    def facing(
        self, pose: Pose, reach: float, below: float, above: float, most: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """`column`, without the far face of a part that was scanned from all sides."""
        indices, local = self.column(pose, reach, below, above, most)
        kept = near_layer(local, pose.radius, self.pitch)
        return indices[kept], local[kept]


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
                other = position(cells, p)
                u, v, w = other[0] - x, other[1] - y, other[2] - z
                length = np.sqrt(u * u + v * v + w * w)
                if _SAME_PLACE_MM < length < gaps[i] and abs(u * line[0] + v * line[1] + w * line[2]) < 0.7 * length:
                    gaps[i], a, b, c = length, u / length, v / length, w / length
    return gaps


@kernel
def _voxels_in_column(cells: Cells, center: np.ndarray, basis: np.ndarray, limits: np.ndarray) -> np.ndarray:
    reach, below, above = limits[0] + VOXEL_MM, limits[1] + VOXEL_MM, limits[2] + VOXEL_MM
    up, radius = (above - below) / 2, np.hypot(reach, (above + below) / 2)
    found, kept = np.empty(min(len(cells.indices), int((2 * radius / VOXEL_MM) ** 3)) + 8, np.int32), 0
    x, y, z = center[0] + up * basis[2, 0], center[1] + up * basis[2, 1], center[2] + up * basis[2, 2]
    frame = _unpacked(center, basis)
    for p in found[: gather(cells, x, y, z, radius, found)]:
        u, v, w = _local(position(cells, p), frame)
        lanes.put(found, kept, lanes.get(cells.indices, p))
        kept += (u * u + v * v < reach * reach) & (-below < w) & (w < above)
    return found[:kept].copy()


@kernel
def _points_in_column(
    points: np.ndarray, among: np.ndarray, count: int, center: np.ndarray, basis: np.ndarray, limits: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Of `count` points, taken in even steps through `among`."""
    indices, local, kept = np.empty(count, np.int32), np.empty((count, 3), np.float32), 0
    frame, step, reach, below, above = _unpacked(center, basis), len(among) / count, limits[0], limits[1], limits[2]
    for i in range(count):
        lanes.prefetch(points, 3 * lanes.get(among, int(min(i + _AHEAD, count - 1) * step)))
        p = lanes.get(among, int(i * step))
        u, v, w = _local((lanes.get(points, 3 * p), lanes.get(points, 3 * p + 1), lanes.get(points, 3 * p + 2)), frame)
        lanes.put(indices, kept, p)
        lanes.put(local, 3 * kept, u)
        lanes.put(local, 3 * kept + 1, v)
        lanes.put(local, 3 * kept + 2, w)
        kept += (u * u + v * v < reach * reach) & (w > -below) & (w < above)
    return indices[:kept], local[:kept]


@inlined
def _unpacked(center: np.ndarray, basis: np.ndarray) -> tuple[lanes.Lanes, ...]:
    """The origin, and what a step along each of the cloud's axes is in the frame."""
    rows = lanes.load(basis, 0, 9)
    return lanes.load(center, 0, 3), lanes.pick(rows, 0, 3, 3), lanes.pick(rows, 1, 3, 3), lanes.pick(rows, 2, 3, 3)


@inlined
def _local(point: tuple[float, float, float], frame: tuple[lanes.Lanes, ...]) -> tuple[float, float, float]:
    x, y, z = point[0] - lanes.lane(frame[0], 0), point[1] - lanes.lane(frame[0], 1), point[2] - lanes.lane(frame[0], 2)
    local = frame[1] * x + frame[2] * y + frame[3] * z
    return lanes.lane(local, 0), lanes.lane(local, 1), lanes.lane(local, 2)
