"""A coarse index of a whole frame. It is made once, and all later steps take their points from it."""

from functools import partial

import numpy as np

from boltsight.cached import cached
from boltsight.geometry.cells import (
    Cells,
    Column,
    Runs,
    find_cells,
    frame_at,
    frame_of,
    points_in_column,
    sort_into_runs,
)
from boltsight.geometry.layers import near_rows
from boltsight.geometry.poses import Pose
from boltsight.geometry.tree import position
from boltsight.geometry.voxels import voxel_grid
from boltsight.jit import kernel
from boltsight.threads import parallel_map, spans

#: The side of a voxel. The centroids stand in for the points wherever a coarse picture is enough.
VOXEL_MM = 1.5
#: The search for a neighbouring point ends here. A wider spacing is given as infinite.
WIDEST_SPACING_MM = 8.0

# The side of a cell. It is a whole number of voxels, so that each voxel lies in one cell.
_CELL_MM = 10 * VOXEL_MM
# The spacing is measured at this many points, so its cost does not grow with the frame.
_SPACING_SAMPLES = 256
# In samples: a smaller piece of that work is not worth a thread.
_LEAST_SPAN = 32
# Centroids that are closer than this count as one. Noise splits a scan line that runs along a voxel's wall in two.
_SAME_PLACE_MM = 0.6
# The cosine of about 45°. A neighbour that is nearer to a scan line's direction than this lies on that line.
_ALONG_LINE = 0.7
# Up to this gap, neighbouring voxels are all filled. The gap then shows only the voxels' size, and not the spacing.
_FILLED_GAP_MM = 1.25 * VOXEL_MM
_OWN_AXES = frame_of(np.zeros(3), np.eye(3))


class Survey:
    """`points` is (N, 3) float32 in mm, with at least one row."""

    def __init__(self, points: np.ndarray) -> None:
        self.points = points
        self.voxels = voxel_grid(points, VOXEL_MM)
        self.cells, cell_of_voxel = find_cells(self.voxels.centroids, _CELL_MM)
        cell_count = len(self.cells.middles)
        each_voxel = np.arange(len(cell_of_voxel), dtype=np.int32)
        #: The voxels' centroids, cell by cell.
        self.coarse = sort_into_runs(self.voxels.centroids, each_voxel, cell_of_voxel, cell_count)
        #: The points, cell by cell.
        self.fine = sort_into_runs(points, self.voxels.of_point, cell_of_voxel, cell_count)
        #: For each cell, how many of its points lie along a millimetre.
        self.density = np.sqrt(np.diff(self.fine.starts) / np.diff(self.coarse.starts)) / VOXEL_MM
        spacing, finest_spacing = self._measure_spacing()
        #: The usual distance between points, in mm. Where scan lines lie far apart, it is that between the lines.
        self.spacing = spacing
        #: The same for the densest eighth of the frame.
        self.finest_spacing = finest_spacing

    @cached
    def roughness(self) -> np.ndarray:
        """For each cell, about the sum of its voxels' distances from one plane, in mm."""
        return _roughness(self.coarse)

    def column(self, pose: Pose, reach: float, below: float, above: float) -> tuple[np.ndarray, np.ndarray]:
        """The indices of the points in a cylinder about a pose, and those points in its frame. Limits are in radii."""
        radius = float(pose.radius)
        column = Column(float(reach) * radius, float(below) * radius, float(above) * radius)
        return points_in_column(self.cells, self.fine, frame_of(pose.center, pose.basis), column)

    def facing(self, pose: Pose, reach: float, below: float, above: float) -> tuple[np.ndarray, np.ndarray]:
        """Like `column`, but without the far face of a part that was scanned from all sides."""
        indices, local = self.column(pose, reach, below, above)
        kept = near_rows(local, float(pose.radius), self.spacing)
        if len(kept) == len(local):
            return indices, local
        return indices[kept], local[kept]

    def _measure_spacing(self) -> tuple[float, float]:
        """The usual spacing, and the finest."""
        # Points are drawn and not voxels, because each outlier has a voxel of its own.
        rows = np.linspace(0, len(self.points) - 1, _SPACING_SAMPLES).astype(int)
        drawn = self.voxels.of_point[rows]
        pieces = [self.voxels.centroids[drawn[start:end]] for start, end in spans(len(drawn), _LEAST_SPAN, 1)]
        gaps = np.sort(np.concatenate(parallel_map(partial(_gaps_across_lines, self.cells, self.coarse), pieces)))
        within_voxels = VOXEL_MM / float(np.sqrt(np.mean(self.voxels.counts[drawn])))

        def spacing_from(gap: float) -> float:
            return gap if gap > _FILLED_GAP_MM else min(gap, within_voxels)

        median_gap = float(gaps[_SPACING_SAMPLES // 2])
        fine_gap = float(gaps[_SPACING_SAMPLES // 8])
        return spacing_from(median_gap), spacing_from(fine_gap)


@kernel
def thinning_steps(density: np.ndarray, cells: np.ndarray, spacing_mm: float) -> np.ndarray:
    """For each of some cells, the step that thins it to one point in `spacing_mm` of scan line, or 1."""
    steps = np.empty(len(cells), np.int64)
    for i in range(len(cells)):
        steps[i] = max(1, int(spacing_mm * density[cells[i]]))
    return steps


@kernel
def _gaps_across_lines(cells: Cells, voxels: Runs, positions: np.ndarray) -> np.ndarray:
    """For each of (N, 3) positions, the distance to the nearest voxel that is not on its scan line, or infinity."""
    column = Column(WIDEST_SPACING_MM, WIDEST_SPACING_MM, WIDEST_SPACING_MM)
    gaps = np.empty(len(positions))
    for i in range(len(positions)):
        _, around = points_in_column(cells, voxels, frame_at(positions[i], _OWN_AXES), column)
        # The first round finds the nearest voxel, which gives the line's direction. The second looks across that.
        direction = (0.0, 0.0, 0.0)
        for _round in range(2):
            line_x, line_y, line_z = direction
            gap = WIDEST_SPACING_MM
            for p in range(len(around)):
                x, y, z = position(around, 3 * p)
                length = np.sqrt(x * x + y * y + z * z)
                if _SAME_PLACE_MM < length < gap and abs(x * line_x + y * line_y + z * line_z) < _ALONG_LINE * length:
                    gap = length
                    direction = (np.float64(x / length), np.float64(y / length), np.float64(z / length))
            gaps[i] = gap if gap < WIDEST_SPACING_MM else np.inf
    return gaps


@kernel
def _roughness(voxels: Runs) -> np.ndarray:
    roughness = np.empty(len(voxels.starts) - 1)
    for cell in range(len(roughness)):
        start, end = voxels.starts[cell], voxels.starts[cell + 1]
        count = end - start
        # Sums are taken about the cell's first voxel, which keeps float32 precise.
        x0, y0, z0 = position(voxels.points, 3 * start)
        sum_x = sum_y = sum_z = xx = yy = zz = xy = xz = yz = 0.0
        for p in range(start, end):
            x, y, z = position(voxels.points, 3 * p)
            x, y, z = x - x0, y - y0, z - z0
            sum_x, sum_y, sum_z = sum_x + x, sum_y + y, sum_z + z
            xx, yy, zz = xx + x * x, yy + y * y, zz + z * z
            xy, xz, yz = xy + x * y, xz + x * z, yz + y * z
        # These make the scatter matrix about the mean.
        xx -= sum_x * sum_x / count
        yy -= sum_y * sum_y / count
        zz -= sum_z * sum_z / count
        xy -= sum_x * sum_y / count
        xz -= sum_x * sum_z / count
        yz -= sum_y * sum_z / count
        # Its determinant, divided by the sum of its minors, is near its smallest eigenvalue.
        minors = xx * yy - xy * xy + xx * zz - xz * xz + yy * zz - yz * yz
        determinant = xx * yy * zz + 2 * xy * xz * yz - xx * yz * yz - yy * xz * xz - zz * xy * xy
        roughness[cell] = np.sqrt(count * max(determinant, 0.0) / max(minors, 1.0))
    return roughness
