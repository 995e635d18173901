"""The points about a pose, prepared for the segmentation network. Training calls this too."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from boltsight import geometry
from boltsight.bolts.segment.levels import Levels
from boltsight.geometry import blocks
from boltsight.geometry.balls import find_balls
from boltsight.geometry.checks import frozen, squared_radius
from boltsight.geometry.neighbours import find_nearest
from boltsight.geometry.poses import Pose
from boltsight.geometry.sampling import sample_with_keys
from boltsight.geometry.surface import STRENGTH, normals_at, smoothed
from boltsight.geometry.survey import Survey
from boltsight.jit import kernel

#: The bolt paper's network sees so many points.
PAPERS_POINTS = 2048

# In radii: a crop's radius. It has room for a wide washer.
_REACH = 2.4
# In radii: a crop's depth below the pose. It has room for a tall cap.
_BELOW = 4.0
# In radii: a crop's height above the pose. It has room for a long stud.
_ABOVE = 5.0
# In radii: the side of a voxel, for a network that sees `PAPERS_POINTS`.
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
    points: int = PAPERS_POINTS
    #: For each level of the network, how many centres it has.
    centers: tuple[int, ...] = (512, 128, 32)
    #: For each level, the radius of the ball about a centre, in radii of the pose.
    radii: tuple[float, ...] = (0.26, 0.55, 1.1)
    #: How many points are taken from each ball.
    group: int = 16
    filter: Literal["awgf", "guided", "none"] = "awgf"
    sampler: Literal["ffps_kp", "fps"] = "ffps_kp"

    @property
    def voxel(self) -> float:
        """In radii. A crop is thinned to voxels of this side, so that the network sees about two thirds of them."""
        return _VOXEL * math.sqrt(PAPERS_POINTS / self.points)


class NetworkPoints(NamedTuple):
    """What the network is shown of some points."""

    #: The indices of those that it sees.
    sampled: np.ndarray
    #: For each of them all, the nearest one that it sees, as a place in `sampled`.
    sources: np.ndarray
    inputs: dict[str, np.ndarray]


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
    #: For each voxel, the point of the network whose value it takes.
    sources: np.ndarray
    inputs: dict[str, np.ndarray]

    def spread(self, values: np.ndarray) -> np.ndarray:
        """From a value for each of the network's points, make one for each point at full resolution."""
        return values.take(self.sources).take(self.thinned.of_point)


def cut_crop(survey: Survey, pose: Pose, settings: Preprocessing) -> Crop | None:
    """Crop, thin, smooth and sample. None where there are too few points."""
    indices, local = survey.facing(pose, _REACH, _BELOW, _ABOVE)
    thinned = geometry.voxel_grid(local * np.float32(1 / pose.radius), settings.voxel)
    if len(thinned.centroids) < _FEWEST_POINTS:
        return None
    sampled, sources, inputs = prepare(thinned.centroids, settings)
    inputs["evidence"] = Levels(thinned.centroids, settings.voxel).heights
    return Crop(pose, indices, local, thinned, sampled, sources, inputs)


def prepare(points: np.ndarray, settings: Preprocessing) -> NetworkPoints:
    """Smooth and sample (N, 3) float32 points."""
    neighbours = geometry.knn(points, _NEIGHBOURS)
    points = smooth = frozen(points, np.float32)
    indices, squares = frozen(neighbours[0], np.int32), frozen(neighbours[1], np.float32)
    if settings.filter != "none":
        smooth = frozen(smoothed(points, (indices, squares), STRENGTH, settings.filter == "awgf"), np.float32)
    normals, curvature = normals_at(smooth, indices)
    sampled = _sample(smooth, settings.points, curvature, settings)
    seen, seen_normals, seen_curvature, sources = _seen(indices, smooth, normals, curvature, sampled)
    # Nearly all points have a sampled one among their neighbours. Only the others need a search.
    if len(others := np.flatnonzero(sources < 0)):
        sources[others] = geometry.nearest(points.take(sampled, 0), points.take(others, 0), 1)[0][:, 0]
    distinct = len(points)
    inputs = {"points": seen, "normals": seen_normals}
    inputs |= _neighbourhoods(seen[:distinct], seen_curvature[:distinct], settings)
    return NetworkPoints(sampled, sources, inputs)


@kernel
def _seen(
    neighbours: np.ndarray,
    smooth: np.ndarray,
    normals: np.ndarray,
    curvature: np.ndarray,
    sampled: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The sample's smoothed points, normals and curvature; and the `sources` of all points."""
    sources = _nearest_sampled(neighbours, sampled)
    return blocks.taken(smooth, sampled), blocks.taken(normals, sampled), _values_at(curvature, sampled), sources


@kernel
def _nearest_sampled(neighbours: np.ndarray, sampled: np.ndarray) -> np.ndarray:
    """For each point, a place in `sampled`. -1 where none of its `neighbours` is sampled."""
    places = np.full(len(neighbours), -1, np.int32)
    for place in range(len(sampled)):
        places[sampled[place]] = place
    sources = np.empty_like(places)
    for p in range(len(neighbours)):
        for neighbour in neighbours[p]:
            sources[p] = places[neighbour]
            if sources[p] >= 0:
                break
    return sources


@kernel
def _values_at(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    taken = np.empty(len(rows), np.float32)
    for i in range(len(rows)):
        taken[i] = values[rows[i]]
    return taken


def _sample(points: np.ndarray, count: int, curvature: np.ndarray, settings: Preprocessing) -> np.ndarray:
    """`count` indices. Where the points are fewer, all of them come, and then come again in the same order."""
    if len(points) <= count:
        return np.resize(np.arange(len(points), dtype=np.int32), count)
    if settings.sampler == "fps":
        return geometry.farthest_points(points, count)
    return sample_with_keys(frozen(points, np.float32), count, frozen(curvature, np.float32))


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
        points, curvature, balls, nearest = _level(points, curvature, distinct, squared_radius(radius), settings.group)
        inputs[f"centers{level}"] = centers
        inputs[f"balls{level}"] = _repeated(balls, center_count)
        inputs[f"nearest{level}"] = _repeated(nearest, point_count)
        point_count = center_count
    return inputs


@kernel
def _level(
    points: np.ndarray, curvature: np.ndarray, centers: np.ndarray, limit: np.float32, group: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The centres' points, curvature and balls, and the centres nearest to each point. `limit` is a squared radius."""
    center_points = blocks.taken(points, centers)
    balls = find_balls(points, center_points, limit, group)
    nearest, _ = find_nearest(center_points, points, _INTERPOLATED_CENTERS)
    return center_points, _values_at(curvature, centers), balls, nearest


def _repeated(rows: np.ndarray, count: int) -> np.ndarray:
    return rows if len(rows) == count else np.resize(rows, (count, rows.shape[1]))
