"""The points about a pose, prepared for the network. Training calls this too."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from boltsight import geometry
from boltsight.bolts.segment.levels import Levels
from boltsight.geometry.poses import Pose
from boltsight.geometry.survey import Survey

# A crop's cylinder, in radii: room for a wide washer, a tall cap below the pose and a long stud above it.
_REACH, _BELOW, _ABOVE = 2.4, 4.0, 5.0
_VOXELS_A_RADIUS = 13
_NEIGHBOURS = 12
_FEWEST_POINTS = 48


@dataclass(frozen=True)
class Preprocessing:
    """What a model's weights depend on. Lengths are in radii of the pose."""

    points: int = 2048
    centers: tuple[int, ...] = (512, 128, 32)
    radii: tuple[float, ...] = (0.26, 0.55, 1.1)
    group: int = 16
    filter: Literal["awgf", "guided", "none"] = "awgf"
    sampler: Literal["ffps_kp", "fps"] = "ffps_kp"


@dataclass(frozen=True, eq=False)
class Crop:
    pose: Pose
    #: Its points at full resolution: their indices in the cloud, and (N, 3) in mm in the pose's frame.
    indices: np.ndarray
    local: np.ndarray
    #: Those points thinned, in radii, and which of the thinned ones the network sees.
    thinned: geometry.Voxels
    sampled: np.ndarray
    inputs: dict[str, np.ndarray]

    def spread(self, values: np.ndarray) -> np.ndarray:
        """From a value for each of the network's points to one for each full-resolution point."""
        centroids, sources = self.thinned.centroids, np.full(len(self.thinned.counts), -1)
        sources[self.sampled] = np.arange(len(self.sampled))
        if len(left := np.flatnonzero(sources < 0)):
            sources[left] = geometry.nearest(centroids.take(self.sampled, 0), centroids.take(left, 0), 1)[0][:, 0]
        return values[sources].take(self.thinned.of_point)


def cut_crop(survey: Survey, pose: Pose, settings: Preprocessing) -> Crop | None:
    """Crop, thin, smooth and sample. None where there are too few points to judge."""
    indices, local = survey.facing(pose, _REACH, _BELOW, _ABOVE)
    thinned = geometry.voxel_grid(local * np.float32(1 / pose.radius), 1 / _VOXELS_A_RADIUS)
    points = thinned.centroids
    if len(points) < _FEWEST_POINTS:
        return None
    neighbours = geometry.knn(points, _NEIGHBOURS)
    if settings.filter != "none":
        points = (geometry.awgf if settings.filter == "awgf" else geometry.guided_filter)(points, neighbours=neighbours)
    normals, curvature = geometry.normals(points, neighbours=neighbours)
    sampled = _sample(points, settings.points, curvature, settings)
    inputs = {
        "points": points[sampled],
        "normals": normals[sampled],
        "evidence": Levels(thinned.centroids, 1 / _VOXELS_A_RADIUS).heights,
        **_levels(points[sampled[: len(points)]], curvature[sampled[: len(points)]], settings),
    }
    return Crop(pose, indices, local, thinned, sampled, inputs)


def _sample(points: np.ndarray, count: int, curvature: np.ndarray, settings: Preprocessing) -> np.ndarray:
    if len(points) <= count:
        return np.resize(np.arange(len(points), dtype=np.int32), count)
    if settings.sampler == "fps":
        return geometry.farthest_points(points, count)
    return geometry.ffps_kp(points, count, curvature)


def _levels(points: np.ndarray, curvature: np.ndarray, settings: Preprocessing) -> dict[str, np.ndarray]:
    """For each level: its centres and their balls among the level before, and that level's three nearest centres.

    `points` holds no repeats. Where a level has fewer than its size, they repeat in turn, and so do their rows.
    """
    inputs, size = {}, settings.points
    for level, (count, radius) in enumerate(zip(settings.centers, settings.radii, strict=True), 1):
        centers = _sample(points, count, curvature, settings)
        distinct = centers[: len(points)]
        inputs[f"centers{level}"] = centers
        balls = geometry.ball_query(points, points[distinct], radius, settings.group)
        inputs[f"balls{level}"] = np.resize(balls, (count, settings.group))
        inputs[f"nearest{level}"] = np.resize(geometry.nearest(points[distinct], points, 3)[0], (size, 3))
        points, curvature, size = points[distinct], curvature[distinct], count
    return inputs
