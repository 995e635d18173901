"""Euclidean clustering whose tolerance follows the density."""

import numpy as np

from boltsight import geometry
from boltsight.objects.graphs import components, groups, joined
from boltsight.objects.scene import ObjectScene
from boltsight.objects.terrain import kerb_height

FEWEST_VOXELS = 24

# The tolerance, in scene radii, grows with the square of the range as a depth camera's steps do, up to a width that
# keeps parked cars apart; from there on, with the range as a lidar's rows do.
_GAP, _WIDEST_GAP_MM, _FAR_GAP = 0.035, 280.0, 0.02
_GAP_STEP, _MOST_GAPS = 1.4, 3
_ROUGHEST_MM, _WAIST_MM = 350.0, 1000
_NEIGHBOURS = 12


def cluster(scene: ObjectScene) -> list[np.ndarray]:
    """The voxels of each thing that rises clear of the support's roughness."""
    widest = np.maximum(_WIDEST_GAP_MM, _FAR_GAP * scene.radius * np.sqrt(scene.coarseness.clip(max=100)))
    gaps = np.minimum(_GAP * scene.radius * scene.coarseness, widest).clip(min=2 * scene.voxel)
    # Kerbs, grass and a far floor's noise would link everything, so the lowest points join in only afterwards.
    rough = np.clip(2 * scene.clearance * scene.coarseness.clip(max=3.5), kerb_height(scene.radius), _ROUGHEST_MM)
    is_high = abs(scene.heights) >= (rough if scene.clearance else 0)
    high, low = np.flatnonzero(is_high), np.flatnonzero(~is_high)
    if len(high) < FEWEST_VOXELS:
        return []
    points, labels = scene.points[high], np.full(len(scene.points), -1)
    linked, reach = _link(points, gaps[high])
    for _ in range(2):
        linked = _attach_fragments(points, scene.heights[high], rough[high], linked, reach)
    labels[high] = np.where(np.bincount(linked)[linked] >= FEWEST_VOXELS, linked, -1)
    nearest = geometry.nearest(points, scene.points[low], 1)[0][:, 0]
    offsets = points[nearest] - scene.points[low]
    overhang = gaps[low] * (0.3 + 0.8 * abs(scene.heights[low]) / rough[low])
    beneath = (np.hypot(offsets[:, 0], offsets[:, 1]) < overhang) & (abs(offsets[:, 2]) < rough[low] + gaps[low])
    labels[low[beneath]] = labels[high[nearest[beneath]]]
    return [group for group in groups(labels) if labels[group[0]] >= 0]


def _link(points: np.ndarray, gaps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Labels of the points that chains of short steps join, and how far a step from each point may go."""
    gap = float(gaps.min())
    labels = geometry.euclidean_clusters(points, gap).astype(np.int64)
    while len(far := np.flatnonzero(gaps >= (gap := _GAP_STEP * gap))):
        wider = geometry.euclidean_clusters(points[far], gap)
        first = np.unique(wider, return_index=True)[1]
        labels = joined(labels, labels[far], labels[far[first[wider]]])
    # Where a surface is sampled more thinly still, neighbours link; but a stray point's long steps count for nothing.
    neighbours, squares = geometry.knn(points, _NEIGHBOURS)
    reach = np.clip(1.3 * np.sqrt(squares[:, 8]), gaps, _MOST_GAPS * gaps)
    return components(neighbours, squares <= np.minimum(reach[:, None], reach[neighbours]) ** 2, labels), reach


def _attach_fragments(
    points: np.ndarray, heights: np.ndarray, rough: np.ndarray, labels: np.ndarray, reach: np.ndarray
) -> np.ndarray:
    """Glass and grazing angles cut pieces off a thing. A small piece joins a much larger one close by.

    What hangs in the air may be larger and still be a piece. What stands as tall as a person is one only if tiny.
    """
    counts = np.bincount(labels)
    raised, tall = (np.bincount(labels[heights > least], minlength=len(counts)) for least in (2 * rough, _WAIST_MM))
    is_fragment = counts < FEWEST_VOXELS * np.select([raised == counts, tall == 0], [12, 3], 1)
    loose, firm = np.flatnonzero(is_fragment[labels]), np.flatnonzero(~is_fragment[labels])
    if not len(loose) or not len(firm):
        return labels
    nearest, squares = geometry.nearest(points[firm], points[loose], 1)
    order = np.argsort(squares[:, 0], kind="stable")
    closest = order[np.unique(labels[loose[order]], return_index=True)[1]]
    pieces, hosts = labels[loose[closest]], firm[nearest[closest, 0]]
    farthest = np.minimum(2.5 * np.maximum(reach[hosts], reach[loose[closest]]), 3 * _WIDEST_GAP_MM)
    farthest = np.minimum(farthest, 0.5 * _widths(points, labels)[labels[hosts]])
    joins = (squares[closest, 0] < farthest**2) & (2 * counts[pieces] < counts[labels[hosts]])
    joins &= raised[pieces] > 0  # a tuft of grass is no piece of the car beside it
    return joined(labels, pieces[joins], labels[hosts[joins]])


def _widths(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each label, the length of the level line that has its points' spread."""
    counts, plan = np.bincount(labels).clip(min=1), points[:, :2].T.astype(np.float64)
    variances = [np.bincount(labels, axis**2) / counts - (np.bincount(labels, axis) / counts) ** 2 for axis in plan]
    return np.sqrt(12 * np.sum(variances, axis=0).clip(min=0))
