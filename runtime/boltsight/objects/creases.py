"""Parts things that touch. Most single things are convex, so a concave crease is where two of them meet."""

import numpy as np

from boltsight import geometry
from boltsight.objects.graphs import components, groups, spread
from boltsight.objects.patches import FEWEST_VOXELS, Patch
from boltsight.objects.scene import ObjectScene

#: How fast the surface may turn inward, in radians for each pitch, and still be one face.
_CREASE = 0.14
_MOST_CUTS = 3
_NEAR = 12
_LEAST_LID = 25
# A part that is smaller beside the largest is its cap or handle.
_LEAST_SHARE = 0.1


def split_at_creases(scene: ObjectScene, indices: np.ndarray) -> list[np.ndarray]:
    """A cluster's voxels, in convex parts."""
    if len(indices) < 3 * FEWEST_VOXELS:
        return [indices]
    patch, (neighbours, squares) = Patch.of(scene, indices)
    near = neighbours[:, :_NEAR]
    edges = _smooth_edges(patch, near, squares[:, :_NEAR])
    labels = _faces(near, edges)
    for _ in range(_MOST_CUTS):
        above = np.zeros(len(indices), bool)
        for part in groups(labels):
            above[part] = labels[part[0]] >= 0 and _above_lid(patch.select(part))
        if not above.any():
            break
        edges &= above[:, None] == above[near]
        labels = _faces(near, edges)
    if len(np.unique(labels[labels >= 0])) < 2:
        return [indices]
    labels = spread(labels, neighbours, squares < (3 * patch.pitch) ** 2)
    if (left := labels < 0).any():
        labels[left] = labels[~left][geometry.nearest(patch.points[~left], patch.points[left], 1)[0][:, 0]]
    return [indices[group] for group in groups(labels)]


def _smooth_edges(patch: Patch, near: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """Which edges cross neither a concave crease, a step nor a gap."""
    offsets, pitch = patch.points[near] - patch.points[:, None], patch.pitch
    theirs, own = (
        np.einsum("nkd,nkd->nk", offsets, patch.normals[near]),
        np.einsum("nkd,nd->nk", offsets, patch.normals),
    )
    bends = (own - theirs) * pitch / np.maximum(squares, pitch**2)
    smooth = np.sort(bends, axis=1)[:, -3:].mean(1) < _CREASE
    edges = smooth[:, None] & smooth[near] & (squares < (1.9 * pitch) ** 2) & (abs(own + theirs) < 1.4 * pitch)
    inner = edges.sum(1) > _NEAR // 2  # a thread of a few voxels must not tie two things together
    return edges & inner[:, None] & inner[near]


def _faces(near: np.ndarray, edges: np.ndarray) -> np.ndarray:
    labels = components(near, edges)
    counts = np.bincount(labels)
    fewest = np.clip(_LEAST_SHARE * counts.max(), FEWEST_VOXELS, 3 * FEWEST_VOXELS)
    return np.where(counts[labels] < fewest, -1, labels)


def _above_lid(patch: Patch) -> np.ndarray:
    """Which points stand above a level face of the same patch, and so are another thing.

    Stacked cartons with flush sides are joined round the end of their crease, so the crease alone does not part them.
    """
    heights = patch.points[:, 2]
    lids = np.sort(heights[patch.normals[:, 2] > 0.95])
    counts = np.searchsorted(lids, lids + patch.pitch) - np.searchsorted(lids, lids - patch.pitch)
    beyond = len(heights) - np.searchsorted(np.sort(heights), lids + 4 * patch.pitch)
    counts *= beyond >= 1.5 * FEWEST_VOXELS
    if counts.max(initial=0) >= _LEAST_LID:
        above = heights > lids[counts.argmax()] + patch.pitch
        other = patch.select(above).thinned(128)
        # A bowl's wall is above its bottom too, and a tilted lid is above its own lower end.
        if other.hollowness(other) < 0.12 and np.mean(other.normals[:, 2] < 0.7) > 0.2:
            return above
    return np.zeros(len(heights), bool)
