"""The points about a pose, prepared for the segmentation network. Training calls this too."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from boltsight import geometry
from boltsight.bolts.segment.levels import Levels
from boltsight.geometry.poses import Pose
from boltsight.geometry.survey import Survey

# In radii: a crop's radius. It has room for a wide washer.
_REACH = 2.4
# In radii: a crop's depth below the pose. It has room for a tall cap.
_BELOW = 4.0
# In radii: a crop's height above the pose. It has room for a long stud.
_ABOVE = 5.0
# In radii: the side of the voxels to which a crop is thinned. Heads of all sizes then have the same density.
_VOXEL = 1 / 13
# Each point is smoothed, and gets its normal, from this many neighbours.
_NEIGHBOURS = 12
# A crop with fewer voxels cannot show a head.
_FEWEST_POINTS = 48
# The network brings features back to a point from this many of the nearest centres.
_INTERPOLATED_CENTERS = 3


@dataclass(frozen=True)
class Preprocessing:
    """What the network's weights depend on. The fields' names are keys in a model's metadata."""

    #: How many points the network sees.
    points: int = 2048
    #: For each level of the network, how many centres it has.
    centers: tuple[int, ...] = (512, 128, 32)
    #: For each level, the radius of the ball about a centre, in radii of the pose.
    radii: tuple[float, ...] = (0.26, 0.55, 1.1)
    #: How many points are taken from each ball.
    group: int = 16
    filter: Literal["awgf", "guided", "none"] = "awgf"
    sampler: Literal["ffps_kp", "fps"] = "ffps_kp"


@dataclass(frozen=True, eq=False)
class Crop:
    pose: Pose
    #: The indices in the cloud of its points at full resolution.
    indices: np.ndarray
    #: Those points: (N, 3) in mm, in the pose's frame.
    local: np.ndarray
    #: Their voxels, in radii.
    thinned: geometry.Voxels
    #: The indices of the voxels that the network sees.
    sampled: np.ndarray
    inputs: dict[str, np.ndarray]

    def spread(self, values: np.ndarray) -> np.ndarray:
        """From a value for each of the network's points, make one for each point at full resolution."""
        centroids = self.thinned.centroids
        # For each voxel, the point of the network whose value it takes.
        sources = np.full(len(centroids), -1)
        sources[self.sampled] = np.arange(len(self.sampled))
        unsampled = np.flatnonzero(sources < 0)
        if len(unsampled):
            nearest, _ = geometry.nearest(centroids.take(self.sampled, 0), centroids.take(unsampled, 0), 1)
            sources[unsampled] = nearest[:, 0]
        return values[sources].take(self.thinned.of_point)


def cut_crop(survey: Survey, pose: Pose, settings: Preprocessing) -> Crop | None:
    """Crop, thin, smooth and sample. None where there are too few points."""
    indices, local = survey.facing(pose, _REACH, _BELOW, _ABOVE)
    thinned = geometry.voxel_grid(local * np.float32(1 / pose.radius), _VOXEL)
    if len(thinned.centroids) < _FEWEST_POINTS:
        return None
    sampled, inputs = prepare(thinned.centroids, settings)
    inputs["evidence"] = Levels(thinned.centroids, _VOXEL).heights
    return Crop(pose, indices, local, thinned, sampled, inputs)


def prepare(points: np.ndarray, settings: Preprocessing) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Smooth and sample (N, 3) points. Gives the indices of those that the network sees, and its inputs."""
    neighbours = geometry.knn(points, _NEIGHBOURS)
    if settings.filter != "none":
        smooth = geometry.awgf if settings.filter == "awgf" else geometry.guided_filter
        points = smooth(points, neighbours=neighbours)
    normals, curvature = geometry.normals(points, neighbours=neighbours)
    sampled = _sample(points, settings.points, curvature, settings)
    distinct = sampled[: len(points)]
    inputs = {
        "points": points[sampled],
        "normals": normals[sampled],
        **_neighbourhoods(points[distinct], curvature[distinct], settings),
    }
    return sampled, inputs


def _sample(points: np.ndarray, count: int, curvature: np.ndarray, settings: Preprocessing) -> np.ndarray:
    """`count` indices. Where the points are fewer, all of them come, and then come again in the same order."""
    if len(points) <= count:
        return np.resize(np.arange(len(points), dtype=np.int32), count)
    if settings.sampler == "fps":
        return geometry.farthest_points(points, count)
    return geometry.ffps_kp(points, count, curvature)


def _neighbourhoods(points: np.ndarray, curvature: np.ndarray, settings: Preprocessing) -> dict[str, np.ndarray]:
    """The indices that each level of the network needs. The points of a level are the centres of the one before.

    They are its centres, the points in the ball about each centre, and the centres nearest to each point.
    `points` holds no repeats. Where a level has too few points, they repeat in order, and so do their rows.
    """
    inputs = {}
    point_count = settings.points
    for level, (center_count, radius) in enumerate(zip(settings.centers, settings.radii, strict=True), 1):
        centers = _sample(points, center_count, curvature, settings)
        distinct = centers[: len(points)]
        center_points = points[distinct]
        balls = geometry.ball_query(points, center_points, radius, settings.group)
        nearest, _ = geometry.nearest(center_points, points, _INTERPOLATED_CENTERS)
        inputs[f"centers{level}"] = centers
        inputs[f"balls{level}"] = np.resize(balls, (center_count, settings.group))
        inputs[f"nearest{level}"] = np.resize(nearest, (point_count, _INTERPOLATED_CENTERS))
        points = center_points
        curvature = curvature[distinct]
        point_count = center_count
    return inputs
