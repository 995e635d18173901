"""The directions along which a frame is looked at. One scanner's view mostly needs one, and a merged cloud several."""

from dataclasses import dataclass

import numpy as np

from boltsight import geometry
from boltsight.bolts.survey import Survey


@dataclass(frozen=True)
class _Rules:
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


_RULES = _Rules()


@dataclass(frozen=True, eq=False)
class LineOfSight:
    """A line of sight, not yet of either sign."""

    axis: np.ndarray
    #: (N, 3) places on the surfaces that only this view faces. None for the first view, which looks everywhere.
    anchors: np.ndarray | None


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
        survey.voxels.centroids, max(_RULES.grid_mm, _RULES.grid_spacings * survey.finest_pitch)
    )
    drawn = np.random.default_rng(0).integers(len(survey.points), size=_RULES.samples)
    places = coarse.centroids[coarse.of_point[survey.voxels.of_point[drawn]]]
    patches = coarse.centroids[geometry.nearest(coarse.centroids, places, 10)[0]].astype(np.float64)
    patches -= patches.mean(axis=1, keepdims=True)
    variances, axes = np.linalg.eigh(patches.transpose(0, 2, 1) @ patches)
    curvature = variances[:, 0] / (variances.sum(axis=1) + 1e-12)
    flat = curvature <= max(_RULES.most_curvature, float(np.quantile(curvature, 0.1)))
    return places[flat], axes[flat, :, 0]


def _commonest(normals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The direction that most of the unsigned normals are near, and which those are."""
    near = abs(normals[:: 1 + len(normals) // 128] @ normals.T) > np.cos(np.radians(_RULES.bundle_deg))
    bundle = near[near.sum(axis=1).argmax()]
    return np.linalg.eigh(normals[bundle].T @ normals[bundle])[1][:, 2], bundle
