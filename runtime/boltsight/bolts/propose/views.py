"""The directions along which a frame is searched. One scanner's view mostly needs one, and a merged cloud several."""

from typing import NamedTuple

import numpy as np

from boltsight import geometry
from boltsight.geometry import blocks, lanes
from boltsight.geometry.blocks import WIDTH
from boltsight.geometry.surface import patch_normals
from boltsight.geometry.survey import VOXEL_MM, Survey
from boltsight.geometry.tree import position
from boltsight.jit import kernel

#: A part was scanned from all sides if this share of its surface is hidden by the rest. Nearly half of it then is.
CLOSED_PART_SHARE = 0.38

# Normals are estimated at this many points, so the cost does not grow with the frame.
_SAMPLES = 2000
# In spacings: the side of the voxels from which normals are estimated. Noise averages out in each.
_GRID_SPACINGS = 3.0
# The least side of those voxels, for a dense scan.
_FINEST_GRID_MM = 3.0
# In voxels: the patch that gives one normal, which is a voxel and about one ring of neighbours.
_PATCH_VOXELS = 10
# A fastener sits on something flat. At most this share of a flat patch's variance lies along its normal.
_MOST_CURVATURE = 0.02
# At least this share of the patches counts as flat, so that a rough or noisy frame gets a view too.
_LEAST_FLAT_SHARE = 0.1
# Normals within this angle of each other make one direction.
_BUNDLE_DEG = 20.0
# About this many normals are tried as the middle of a bundle, which bounds the time.
_BUNDLE_TRIALS = 128
# The search network finds a fastener that leans this far from the view.
_COVERED_DEG = 40.0
# A further view needs this share of the samples. A wall that the scanner only grazed has fewer.
_LEAST_VIEW_SHARE = 0.012
# A box that was scanned from all sides needs three views, and a ball six.
_MOST_VIEWS = 6


class LineOfSight(NamedTuple):
    """A direction to look along. Which of its two ends the scanner is at need not be known."""

    axis: np.ndarray
    #: (N, 3) places on the surfaces that it is needed for.
    anchors: np.ndarray
    #: Whether all of the frame is searched along it, and not only the surroundings of those.
    is_first: bool = False

    def facing(self, toward: np.ndarray) -> "LineOfSight":
        return self._replace(axis=-self.axis) if self.axis @ toward < 0 else self


def find_views(survey: Survey) -> list[LineOfSight]:
    """Along the commonest normals, at least one. Each has as anchors the flat places that it is the first to face."""
    places, normals = _flat_places(survey)
    views = list[LineOfSight]()
    while len(normals) and len(views) < _MOST_VIEWS:
        axis, bundle_size = _commonest_direction(normals)
        if views and bundle_size < _LEAST_VIEW_SHARE * _SAMPLES:
            break
        is_covered = abs(normals @ axis) > np.cos(np.radians(_COVERED_DEG))
        views.append(LineOfSight(axis, places[is_covered], is_first=not views))
        places = places[~is_covered]
        normals = normals[~is_covered]
    return views


def cells_about(survey: Survey, anchors: np.ndarray, reach_mm: float) -> np.ndarray:
    """The survey's cells that lie within reach of the surfaces which some anchors stand for."""
    anchor_gap_mm = max(VOXEL_MM, survey.spacing) * np.sqrt(len(survey.voxels.centroids) / _SAMPLES)
    _, squares = geometry.nearest(anchors, survey.cells.middles, 1)
    return np.flatnonzero(squares[:, 0] < (reach_mm + anchor_gap_mm) ** 2)


def _flat_places(survey: Survey) -> tuple[np.ndarray, np.ndarray]:
    """(N, 3) places on flat surfaces, and their normals. A surface gets places in proportion to its points."""
    voxel_mm = max(_FINEST_GRID_MM, _GRID_SPACINGS * survey.finest_spacing)
    grid = geometry.voxel_grid(survey.voxels.centroids, voxel_mm)
    drawn = np.random.default_rng(0).integers(len(survey.points), size=_SAMPLES)
    places = grid.centroids[grid.of_point[survey.voxels.of_point[drawn]]]
    neighbours, _ = geometry.nearest(grid.centroids, places, _PATCH_VOXELS)
    normals, curvature = patch_normals(grid.centroids[neighbours] - places[:, None])
    is_flat = curvature <= max(_MOST_CURVATURE, float(np.quantile(curvature, _LEAST_FLAT_SHARE)))
    return places[is_flat], normals[is_flat]


def _commonest_direction(normals: np.ndarray) -> tuple[np.ndarray, int]:
    """The direction that most normals are near, whatever their sign, and how many those are."""
    step = 1 + len(normals) // _BUNDLE_TRIALS
    bundle = _largest_bundle(normals, step, np.cos(np.radians(_BUNDLE_DEG)))
    scatter = normals[bundle].T @ normals[bundle]
    _, directions = np.linalg.eigh(scatter.astype(float))
    return directions[:, 2], int(bundle.sum())


@kernel
def _largest_bundle(normals: np.ndarray, step: int, least_cosine: float) -> np.ndarray:
    """Which of (N, 3) normals are in the largest bundle. Every `step`-th one is tried as its middle. N is not 0.

    As a matrix product this would wake BLAS, whose threads then spin for a long time.
    """
    lanes.keep_loops()
    least_square = lanes.splat(least_cosine**2, WIDTH)
    best = 0
    best_count = 0
    for i in range(0, len(normals), step):
        a, b, c = position(normals, 3 * i)
        count = 0
        for first in range(0, len(normals), WIDTH):
            x, y, z = blocks.rows(normals, first)
            cosine = x * a + y * b + z * c
            count += lanes.count_bits(least_square < cosine * cosine)
        if count > best_count:
            best = i
            best_count = count
    a, b, c = position(normals, 3 * best)
    bundle = np.empty(len(normals), np.bool_)
    for i in range(len(normals)):
        bundle[i] = abs(normals[i, 0] * a + normals[i, 1] * b + normals[i, 2] * c) > least_cosine
    return bundle
