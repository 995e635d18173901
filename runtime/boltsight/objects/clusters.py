"""Euclidean clustering whose tolerance follows the density."""

import numpy as np

from boltsight import geometry
from boltsight.objects.graphs import components, groups, joined
from boltsight.objects.scene import Scene

FEWEST_VOXELS = 24

# The tolerance where points are dense, in scene radii, and its upper limit.
_GAP, _WIDEST_GAP_MM = 0.035, 280.0
_NEIGHBOURS = 12


def cluster(scene: Scene) -> list[np.ndarray]:
    """The voxels of each thing that rises clear of the support's roughness."""
    if len(scene.points) < FEWEST_VOXELS:
        return []
    gap = max(min(_GAP * scene.radius, _WIDEST_GAP_MM), 2 * scene.voxel)
    neighbours, squares = geometry.knn(scene.points, _NEIGHBOURS)
    # A lone point has far neighbours too, so an edge must be short for both of its ends.
    reach = np.maximum(np.minimum(1.3 * np.sqrt(squares[:, 8]), 4 * gap), gap)
    edges = squares <= np.minimum(reach[:, None], reach[neighbours]) ** 2
    labels = components(neighbours, edges, geometry.euclidean_clusters(scene.points, gap))
    labels = _attach_fragments(scene, labels, reach)
    large = np.flatnonzero(np.bincount(labels)[labels] >= FEWEST_VOXELS)
    found = [large[group] for group in groups(labels[large])]
    return [group for group in found if np.quantile(abs(scene.heights[group]), 0.9) > 2 * scene.clearance]


def _attach_fragments(scene: Scene, labels: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """Glass and grazing angles cut pieces off a thing. A small piece joins a much larger one close by."""
    counts = np.bincount(labels)
    lowest = np.full(len(counts), np.inf, np.float32)
    np.minimum.at(lowest, labels, scene.heights)
    is_fragment = (counts < FEWEST_VOXELS) | ((counts < 12 * FEWEST_VOXELS) & (lowest > 4 * scene.clearance))
    loose, firm = np.flatnonzero(is_fragment[labels]), np.flatnonzero(~is_fragment[labels])
    if not len(loose) or not len(firm):
        return labels
    nearest, squares = geometry.nearest(scene.points[firm], scene.points[loose], 1)
    order = np.argsort(squares[:, 0], kind="stable")
    closest = order[np.unique(labels[loose[order]], return_index=True)[1]]
    pieces, hosts = labels[loose[closest]], firm[nearest[closest, 0]]
    joins = (squares[closest, 0] < (2.5 * reach[hosts]) ** 2) & (2 * counts[pieces] < counts[labels[hosts]])
    return joined(labels, pieces[joins], labels[hosts[joins]])
