"""A frame without its supports: thinned, and turned so that z is up."""

from dataclasses import dataclass

import numpy as np

from boltsight import geometry
from boltsight.cloud import Cloud
from boltsight.errors import NotSearched
from boltsight.geometry.cells import count_below
from boltsight.geometry.checks import frozen
from boltsight.jit import kernel
from boltsight.objects.supports import find_supports
from boltsight.objects.terrain import Terrain, follow, level_axes

FEWEST_POINTS = 64

_SAMPLE, _TERRAIN_SAMPLE = 20_000, 140_000
_VOXELS_PER_RADIUS = 70
# Two people 0.1 m apart must keep an empty voxel between them.
_LARGEST_VOXEL_MM = 50.0
_MOST_VOXELS, _MOST_VOXELS_OUTDOORS = 32_000, 150_000


@dataclass(frozen=True, eq=False)
class ObjectScene:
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
    #: For each voxel: how many times wider a sensor's gaps and noise are there than at the frame's median range.
    coarseness: np.ndarray
    _voxels: geometry.Voxels
    _standing: np.ndarray

    def members(self, indices: np.ndarray) -> np.ndarray:
        """The indices in the cloud of the points in these voxels."""
        return self._standing[self._voxels.members(indices)]

    def voxels_of(self, members: np.ndarray) -> np.ndarray:
        """The voxel of each of these points of the cloud, but for those that went with a support."""
        return self._voxels.of_point[places_in(self._standing, members)]


def places_in(rising: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The places in an array of distinct, rising int32 of those of the values that it holds, in rising order."""
    return _places_in(frozen(rising, np.int32), frozen(np.sort(values), np.int32))


@kernel
def _places_in(rising: np.ndarray, values: np.ndarray) -> np.ndarray:
    """A thing's rows come in stretches along scan lines, so the place after the last one mostly spares a search."""
    places = np.empty(len(values), np.int32)
    count = place = 0
    for value in values:
        is_here = (place == 0 or rising[place - 1] < value) and (place == len(rising) or value <= rising[place])
        if not is_here:
            place = count_below(rising, value)
        if place < len(rising) and rising[place] == value:
            places[count] = place
            count += 1
            place += 1
    return places[:count]


def survey(cloud: Cloud, up: np.ndarray | None) -> ObjectScene:
    """`up` is a unit vector, or None to take it from the support, and failing that +z."""
    if len(cloud.points) < FEWEST_POINTS:
        raise NotSearched(f"too few points: {len(cloud.points)}, and objects need {FEWEST_POINTS}")
    sample = cloud.points.take(geometry.monte_carlo(cloud.points, min(_SAMPLE, len(cloud.points))), axis=0)
    radius = float(np.median(np.linalg.norm(sample[:4096] - np.median(sample[:4096], axis=0), axis=1)))
    if radius < 1e-3:
        raise NotSearched("most points lie at one place")
    supports = find_supports(sample, radius, up, cloud.viewpoint)
    dense = cloud.points.take(np.arange(0, len(cloud.points), 1 + len(cloud.points) // _TERRAIN_SAMPLE), axis=0)
    terrains = [follow(s, s.points if i else dense, radius, is_floor=not i) for i, s in enumerate(supports)]
    is_standing = np.ones(len(cloud.points), bool)
    for terrain in terrains:
        terrain.clear(cloud.points, is_standing)
    standing = np.flatnonzero(is_standing).astype(np.int32)
    voxel, voxels = _thin(cloud.points.take(standing, axis=0), radius)
    if up is None:
        up = supports[0].plane.normal if supports else np.array([0.0, 0.0, 1.0])
    axes = level_axes(up)
    points = geometry.transform(voxels.centroids, axes.T)
    heights = _heights(terrains, voxels.centroids) if terrains else points[:, 2] - points[:, 2].min()
    clearance = min((terrain.clearance for terrain in terrains), default=0.0)
    eye, coarseness = _likely_sensor(cloud, terrains, radius), np.ones(len(points), np.float32)
    if eye is not None:
        usual = np.median(np.linalg.norm(sample[:4096] - eye, axis=1))
        eye, coarseness = axes @ eye, np.maximum(np.square(voxels.centroids - eye).sum(1) / max(usual, radius) ** 2, 1)
    return ObjectScene(points, heights, axes, radius, voxel, clearance, eye, coarseness, voxels, standing)


def _heights(terrains: list[Terrain], points: np.ndarray) -> np.ndarray:
    heights = terrains[0].heights(points)
    for table in terrains[1:]:
        above = table.heights(points)
        heights = np.where(table.covers(points) & (above > 0), np.minimum(above, heights), heights)
    return heights


def _likely_sensor(cloud: Cloud, terrains: list[Terrain], radius: float) -> np.ndarray | None:
    """Cameras and lidars write points in their own frame, so an origin well above the support is the sensor."""
    if cloud.viewpoint is not None or not terrains:
        return cloud.viewpoint
    origin = cloud.from_input([0, 0, 0])
    above = np.linalg.norm(origin) < 20 * radius and terrains[0].heights(origin[None])[0] > 0.1 * radius
    return origin if above else None


def _thin(points: np.ndarray, radius: float) -> tuple[float, geometry.Voxels]:
    size = min(radius / _VOXELS_PER_RADIUS, _LARGEST_VOXEL_MM)
    most = _MOST_VOXELS_OUTDOORS if size == _LARGEST_VOXEL_MM else _MOST_VOXELS
    if len(points) > 8 * most:  # judged on a part, so that a huge frame is not hashed into too fine a grid
        size, _ = _coarsened(points[:: len(points) // (4 * most)], size, 3 * most // 4)
    return _coarsened(points, size, most)


def _coarsened(points: np.ndarray, size: float, most: int) -> tuple[float, geometry.Voxels]:
    while len((voxels := geometry.voxel_grid(points, size)).counts) > most:
        size *= 1.1 * (len(voxels.counts) / most) ** 0.5
    return size, voxels
