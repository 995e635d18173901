"""A frame without its supports: thinned, and turned so that z is up."""

from dataclasses import dataclass

import numpy as np

from boltsight import geometry
from boltsight.cloud import Cloud
from boltsight.errors import NotSearched
from boltsight.objects.supports import find_supports
from boltsight.objects.terrain import follow, level_axes

FEWEST_POINTS = 64

_SAMPLE = 40_000
_VOXELS_PER_RADIUS = 70
# Two people 0.1 m apart must keep an empty voxel between them.
_LARGEST_VOXEL_MM = 50.0
_MOST_VOXELS = 150_000


@dataclass(frozen=True, eq=False)
class Scene:
    """Lengths are in mm. `points` are the (M, 3) means of the voxels, along the rows of `axes`."""

    points: np.ndarray
    #: Each one's height above the support under it. Without a support, above the lowest point.
    heights: np.ndarray
    axes: np.ndarray
    #: The median distance of the frame's points from their middle.
    radius: float
    voxel: float
    #: What was lower than this went with the support.
    clearance: float
    #: Where the sensor stood, if that is known or likely.
    viewpoint: np.ndarray | None
    _voxels: geometry.Voxels
    _standing: np.ndarray

    def members(self, indices: np.ndarray) -> np.ndarray:
        """The indices in the cloud of the points in these voxels."""
        return self._standing[self._voxels.members(indices)]


def survey(cloud: Cloud, up: np.ndarray | None) -> Scene:
    """`up` is a unit vector, or None to take it from the support, and failing that +z."""
    if len(cloud.points) < FEWEST_POINTS:
        raise NotSearched(f"too few points: {len(cloud.points)}, and objects need {FEWEST_POINTS}")
    sample = cloud.points[geometry.monte_carlo(cloud.points, min(_SAMPLE, len(cloud.points)))]
    radius = float(np.median(np.linalg.norm(sample[:4096] - np.median(sample[:4096], axis=0), axis=1)))
    if radius < 1e-3:
        raise NotSearched("most points lie at one place")
    supports = find_supports(sample, radius, up, cloud.viewpoint)
    terrains = [follow(s, s.points if i else sample, radius, is_floor=not i) for i, s in enumerate(supports)]
    is_standing = np.ones(len(cloud.points), bool)
    for terrain in terrains:
        terrain.clear(cloud.points, is_standing)
    standing = np.flatnonzero(is_standing)
    voxel, voxels = _thin(cloud.points.take(standing, axis=0), radius)
    if up is None:
        up = supports[0].plane.normal if supports else np.array([0.0, 0.0, 1.0])
    axes = level_axes(up)
    points = voxels.centroids @ axes.T.astype(np.float32)
    if not terrains:
        viewpoint = None if cloud.viewpoint is None else axes @ cloud.viewpoint
        return Scene(points, points[:, 2] - points[:, 2].min(), axes, radius, voxel, 0, viewpoint, voxels, standing)
    heights = terrains[0].heights(voxels.centroids)
    for table in terrains[1:]:
        above = table.heights(voxels.centroids)
        heights = np.where((above > 0) & (above < heights), above, heights)
    # Cameras and lidars write points in their own frame, so an origin well above the support is the sensor.
    eye = cloud.from_input([0, 0, 0]) if cloud.viewpoint is None else cloud.viewpoint
    likely = cloud.viewpoint is not None or 0.1 * radius < terrains[0].heights(eye[None])[0] < 20 * radius
    clearance = min(terrain.clearance for terrain in terrains)
    return Scene(points, heights, axes, radius, voxel, clearance, axes @ eye if likely else None, voxels, standing)


def _thin(points: np.ndarray, radius: float) -> tuple[float, geometry.Voxels]:
    size = min(radius / _VOXELS_PER_RADIUS, _LARGEST_VOXEL_MM)
    if len(points) > 4 * _MOST_VOXELS:  # judged on a part, so that a huge frame is not hashed into too fine a grid
        size, _ = _coarsened(points[:: len(points) // (2 * _MOST_VOXELS)], size, _MOST_VOXELS // 2)
    return _coarsened(points, size, _MOST_VOXELS)


def _coarsened(points: np.ndarray, size: float, most: int) -> tuple[float, geometry.Voxels]:
    while len((voxels := geometry.voxel_grid(points, size)).counts) > most:
        size *= 1.2 * (len(voxels.counts) / most) ** 0.5
    return size, voxels
