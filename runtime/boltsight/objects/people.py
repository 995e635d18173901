"""Parts people from each other and from what they stand beside, by the gaps and the heads seen from above."""

import numpy as np

from boltsight import geometry
from boltsight.objects.boxes import plan_diameter
from boltsight.objects.clusters import FEWEST_VOXELS
from boltsight.objects.graphs import groups
from boltsight.objects.scene import ObjectScene

# All in mm. Feet are left out of the plan, since they stride across the gaps.
_KNEE, _SHORTEST, _TALLEST = 500, 1100, 2150
_GAP, _BETWEEN_HEADS = 90.0, 300
_HEAD, _NARROWEST, _WIDEST, _WIDEST_GROUP = 380, 220, 1100, 4000
_BAND = 200
_PLAN = np.array([1, 1, 0], np.float32)


def split_people(scene: ObjectScene, indices: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """The voxels of each figure in a cluster that is built like a standing person, and all the others."""
    points = np.c_[scene.points[indices, :2], scene.heights[indices]]
    body = np.flatnonzero((points[:, 2] > _KNEE) & (points[:, 2] < _TALLEST + _BAND))
    if len(body) < FEWEST_VOXELS or points[body, 2].max() < _SHORTEST:
        return [], indices
    plan = points[body] * _PLAN
    columns = [body[g] for g in groups(geometry.euclidean_clusters(plan, _GAP)) if len(g) >= FEWEST_VOXELS]
    parts = [column[part] for column in columns for part in _by_heads(points[column])]
    figures = [part for part in parts if _is_figure(points[part])]
    if not figures:
        return [], indices
    # Hands, feet and bags go with the nearest figure; what is farther from every figure's axis is something else.
    labels, axes = np.full(len(points), -1), np.array([np.median(points[figure, :2], axis=0) for figure in figures])
    off_axis = np.linalg.norm(points[:, None, :2] - axes, axis=2).min(1)
    labels[(off_axis > 0.7 * _WIDEST) | (points[:, 2] > _TALLEST)] = len(figures)
    for part in parts:
        if len(part) > 0.4 * min(map(len, figures)) and np.ptp(points[part, 2]) > 2 * _BAND:
            labels[part] = len(figures)
    for place, figure in enumerate(figures):
        labels[figure] = place
    known = labels >= 0
    labels[~known] = labels[known][geometry.nearest(points[known], points[~known], 1)[0][:, 0]]
    return [indices[labels == place] for place in range(len(figures))], indices[labels == len(figures)]


def _by_heads(points: np.ndarray) -> list[np.ndarray]:
    """Each point goes to the nearest head, which is a highest point of its surroundings with a figure under it."""
    if plan_diameter(points) > _WIDEST_GROUP:
        return [np.arange(len(points))]
    order = np.argsort(-points[:, 2], kind="stable")
    cells = geometry.voxel_grid(points[order] * _PLAN, _GAP).of_point
    tops = points[order[np.sort(np.unique(cells, return_index=True)[1])]]
    tops = tops[tops[:, 2] > _SHORTEST]
    overlooked = np.tril(np.linalg.norm(tops[:, None, :2] - tops[:, :2], axis=2) < _BETWEEN_HEADS, -1).any(1)
    heads = tops[~overlooked]
    while len(heads) > 1:
        nearest = np.linalg.norm(points[:, None, :2] - heads[:, :2], axis=2).argmin(1)
        parts = [np.flatnonzero(nearest == head) for head in range(len(heads))]
        # A raised hand or a rucksack is a peak too, but of much less than a body.
        solid = np.array([len(part) >= max(FEWEST_VOXELS, 0.25 * max(map(len, parts))) for part in parts])
        if solid.all():
            return parts
        heads = heads[solid]
    return [np.arange(len(points))]


def _is_figure(points: np.ndarray) -> bool:
    heights, top = points[:, 2], points[:, 2].max()
    head, trunk = plan_diameter(points[heights > 0.92 * top]), plan_diameter(points[heights < 0.85 * top])
    filled = len(np.unique(heights // _BAND)) >= 0.7 * (top - _KNEE) / _BAND
    return bool(
        _SHORTEST < top < _TALLEST and filled and head < min(_HEAD, 0.8 * trunk) and _NARROWEST < trunk < _WIDEST
    )
