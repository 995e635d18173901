"""The directions along which a frame is looked at. One scanner's view mostly needs one, and a merged cloud several."""

from dataclasses import dataclass

import numpy as np

from boltsight import geometry
from boltsight.geometry import blocks, lanes
from boltsight.geometry.blocks import WIDTH
from boltsight.geometry.surface import patch_normals
from boltsight.geometry.survey import Survey
from boltsight.geometry.tiles import LineOfSight
from boltsight.geometry.tree import position
from boltsight.jit import kernel


@dataclass(frozen=True)
class _ViewRules:
    #: How many normals are drawn, and from a grid of how many spacings, or at least mm, so that noise averages out.
    samples: int = 2000
    grid_spacings: float = 3.0
    grid_mm: float = 3.0
    #: A fastener sits on something flat. This is the share of a patch's variance that may lie across it.
    most_curvature: float = 0.02
    #: Normals this close make one direction, and the search finds a fastener that leans this far from its view.
    bundle_deg: float = 20.0
    covered_deg: float = 40.0
    #: The share of the points that earns a further view. Walls that a scanner only grazed have fewer.
    least_share: float = 0.012
    #: A box that was scanned from all sides needs three, and a ball six.
    most_views: int = 6


_RULES = _ViewRules()


def find_views(survey: Survey) -> list[LineOfSight]:
    """At least one; the first faces the most points."""
    places, normals = _flat_places(survey)
    views = list[LineOfSight]()
    while len(normals) and len(views) < _RULES.most_views:
        axis, bundle = _commonest(normals)
        if views and bundle.sum() < _RULES.least_share * _RULES.samples:
            break
        covered = abs(normals @ axis) > np.cos(np.radians(_RULES.covered_deg))
        views.append(LineOfSight(axis, places[covered] if views else None))
        places, normals = places[~covered], normals[~covered]
    return views


def _flat_places(survey: Survey) -> tuple[np.ndarray, np.ndarray]:
    """Places and their normals, drawn by points. Where nothing is flat, the flattest tenth."""
    coarse = geometry.voxel_grid(
        survey.voxels.centroids, max(_RULES.grid_mm, _RULES.grid_spacings * survey.finest_spacing)
    )
    drawn = np.random.default_rng(0).integers(len(survey.points), size=_RULES.samples)
    places = coarse.centroids[coarse.of_point[survey.voxels.of_point[drawn]]]
    patches = coarse.centroids[geometry.nearest(coarse.centroids, places, 10)[0]] - places[:, None]
    normals, curvature = patch_normals(patches)
    flat = curvature <= max(_RULES.most_curvature, float(np.quantile(curvature, 0.1)))
    return places[flat], normals[flat]


def _commonest(normals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The direction that most of the unsigned normals are near, and which those are."""
    bundle = _largest_bundle(normals, 1 + len(normals) // 128, np.cos(np.radians(_RULES.bundle_deg)))
    return np.linalg.eigh((normals[bundle].T @ normals[bundle]).astype(float))[1][:, 2], bundle


@kernel
def _largest_bundle(normals: np.ndarray, step: int, least_cosine: float) -> np.ndarray:
    """About one in every `step` of them. As a matrix product this would wake BLAS, whose threads then spin for long."""
    lanes.keep_loops()
    best, most, limit = 0, 0, lanes.splat(least_cosine**2, WIDTH)
    for i in range(0, len(normals), step):
        (a, b, c), count = position(normals, 3 * i), 0
        for first in range(0, len(normals), WIDTH):
            x, y, z = blocks.rows(normals, first)
            count += lanes.count_bits(limit < (x * a + y * b + z * c) * (x * a + y * b + z * c))
        best, most = (i, count) if count > most else (best, most)
    (a, b, c), bundle = position(normals, 3 * best), np.empty(len(normals), np.bool_)
    for i in range(len(normals)):
        bundle[i] = abs(normals[i, 0] * a + normals[i, 1] * b + normals[i, 2] * c) > least_cosine
    return bundle
