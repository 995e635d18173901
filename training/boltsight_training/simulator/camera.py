"""A 3D camera that smooths what it measures, and whose points are averaged in voxels.

The ranges are set about nine real views of a cylinder, from the data of Shiyu-Xing/RegHEC. Those have one point in
each voxel of 1 mm, edges that are rounded to a radius of 1.0 to 1.3 mm, and 0.016 to 0.026 mm of noise on a flat.
Surfaces return points up to a slope of 81° to 86°. The cylinder has no inner corner and no recess, so filled corners,
dark recesses, frayed edges and dim patches are modelled without a measurement, over wide ranges.
"""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from boltsight import geometry
from boltsight_training.simulator.scanner import log_uniform, smooth_field

#: On a surface at any slope, the centroids of voxels lie about this share of a voxel apart.
SPACING_IN_VOXELS = 0.8

# A Gaussian is cut off at so many of its standard deviations.
_REACH_SIGMAS = 2.0
# In voxels: no surface that the camera can see falls this far from one ray to the next, so it is an edge.
_EDGE_VOXELS = 2.5


@dataclass(frozen=True)
class Camera:
    """What a camera does beyond a scanner's faults. Lengths are in mm."""

    #: The side of the voxels in which points are averaged. Walls thus get as many points as tops do.
    voxel: float = 1.0
    #: The standard deviation of the blur that rounds edges.
    rounding: float = 0.45
    #: A step in depth up to this is blurred into a slope. A deeper one stays a step.
    bridged: float = 3.0
    #: From 0 to 1: how far inner corners and narrow recesses are filled in.
    filling: float = 0.0
    #: The standard deviation of the blur that fills them.
    fill_reach: float = 1.3
    #: The share of the rays beside a step that return nothing.
    frayed: float = 0.0
    #: The share of the view that is lost in speckled patches, as on dark or shiny paint.
    dim: float = 0.0
    #: Rays that lie this far behind their surroundings get too little light, and return nothing.
    lightless: float = np.inf

    @property
    def spacing(self) -> float:
        return SPACING_IN_VOXELS * self.voxel


def random_camera(rng: Generator, spacing: float) -> Camera:
    voxel = spacing / SPACING_IN_VOXELS
    return Camera(
        voxel=voxel,
        rounding=voxel * rng.uniform(0.15, 0.85),
        bridged=voxel * log_uniform(rng, 1, 10),
        filling=rng.uniform(0.2, 1) if rng.random() < 0.65 else 0.0,
        fill_reach=voxel * rng.uniform(0.8, 2),
        frayed=rng.uniform(0, 1) if rng.random() < 0.6 else 0.0,
        dim=rng.uniform(0, 0.25) if rng.random() < 0.35 else 0.0,
        lightless=voxel * rng.uniform(0.3, 1.5) if rng.random() < 0.35 else np.inf,
    )


def smoothed(rng: Generator, ranges: np.ndarray, camera: Camera, pixels: np.ndarray) -> np.ndarray:
    """A range image, NaN where nothing returns, as the camera gives it. It has `pixels` a mm along each axis."""
    ranges = np.where(_is_lost(rng, ranges, camera, pixels), np.nan, ranges)
    if camera.filling:
        wide = _blurred(ranges, camera.fill_reach * pixels, 2 * camera.bridged)
        ranges = ranges + camera.filling * np.minimum(wide - ranges, 0)
    return _blurred(ranges, camera.rounding * pixels, camera.bridged)


def averaged(points: np.ndarray, instance: np.ndarray, voxel: float, axes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centroids of (N, 3) points in a grid along the columns of `axes`, each with one of its points' instances."""
    if not len(points):
        return points, instance
    voxels = geometry.voxel_grid((points @ axes).astype(np.float32), voxel)
    of_voxel = np.zeros(len(voxels.centroids), instance.dtype)
    of_voxel[voxels.of_point] = instance
    return (voxels.centroids @ axes.T).astype(np.float32), of_voxel


def _is_lost(rng: Generator, ranges: np.ndarray, camera: Camera, pixels: np.ndarray) -> np.ndarray:
    lost = np.zeros(ranges.shape, bool)
    voxel = camera.voxel * pixels
    # Its values are spread evenly from 0 to 1, near enough, and vary from voxel to voxel.
    speckle = 0.5 + 0.5 * np.tanh(0.85 * smooth_field(rng, ranges.shape, 1.5 * voxel))
    if camera.frayed:
        lost |= _beside_step(ranges, _EDGE_VOXELS * camera.voxel) & (speckle < camera.frayed)
    if camera.dim:
        patches = 0.5 + 0.5 * np.tanh(0.85 * smooth_field(rng, ranges.shape, rng.uniform(5, 25) * voxel))
        lost |= patches < 2 * camera.dim * speckle
    if np.isfinite(camera.lightless):
        behind = ranges - _blurred(ranges, 2 * voxel, 4 * _EDGE_VOXELS * camera.voxel)
        lost |= behind > camera.lightless * (0.5 + speckle)
    return lost


def _beside_step(ranges: np.ndarray, step: float) -> np.ndarray:
    """Whether one of a ray's four neighbours is over `step` away in depth, or returned nothing."""
    padded = np.pad(ranges, 1, mode="edge")
    neighbours = padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]
    return ~np.all([abs(each - ranges) <= step for each in neighbours], axis=0)


def _blurred(ranges: np.ndarray, sigmas: np.ndarray, bridged: float) -> np.ndarray:
    """A Gaussian blur along each axis in turn, which leaves out what is over `bridged` away in depth."""
    ranges = ranges.astype(np.float32)
    for sigma in sigmas:
        total = np.zeros_like(ranges)
        weights = np.ones_like(ranges)
        for offset in range(1, min(len(ranges), round(_REACH_SIGMAS * sigma) + 1)):
            step = ranges[offset:] - ranges[:-offset]
            is_near = abs(step) < bridged
            weight = np.float32(np.exp(-0.5 * (offset / sigma) ** 2))
            pull = np.where(is_near, weight * step, 0)
            total[:-offset] += pull
            total[offset:] -= pull
            weights[:-offset] += weight * is_near
            weights[offset:] += weight * is_near
        ranges = (ranges + total / weights).T
    return ranges
