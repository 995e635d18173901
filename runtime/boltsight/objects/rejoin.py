"""Puts together what belongs to one thing: a cup's inside and outside, a carton's ends on both sides of a can."""

from collections.abc import Sequence

import numpy as np

from boltsight import geometry
from boltsight.cached import cached
from boltsight.objects.boxes import plan_diameter
from boltsight.objects.graphs import groups, joined
from boltsight.objects.patches import Patch
from boltsight.objects.scene import ObjectScene

_JUDGES = 128
_PARTNERS = 6


def rejoin(scene: ObjectScene, pieces: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Groups of places in `pieces`, each of which is one thing."""
    if len(pieces) < 2:
        return [np.arange(len(pieces))] * len(pieces)
    patches = [Patch.sampled(scene, piece, _JUDGES) for piece in pieces]
    centers = np.array([patch.points.mean(0) for patch in patches])
    sizes = np.array([plan_diameter(patch.points) for patch in patches])
    partners, squares = geometry.knn(centers, _PARTNERS + 1)
    close = np.nonzero(squares < (1.5 * (sizes[:, None] + sizes[partners])) ** 2)
    pairs = {(min(i, j), max(i, j)) for i, j in np.c_[close[0], partners[close]].tolist() if i != j}
    view = _View(scene)
    links = [
        (i, j)
        for i, j in sorted(pairs)
        if _one_vessel(patches[i], patches[j]) or view.hides_a_join(patches[i], patches[j], pieces[i], pieces[j])
    ]
    return groups(joined(np.arange(len(pieces)), *np.array(links, np.int64).reshape(-1, 2).T))


def _one_vessel(first: Patch, second: Patch) -> bool:
    """A sensor sees a cup's near wall from outside and its far wall from inside, up to the same rim."""
    if abs(first.points[:, 2].max() - second.points[:, 2].max()) > 3 * first.pitch:
        return False
    widest = max(plan_diameter(first.points), plan_diameter(second.points))
    together = plan_diameter(np.concatenate([first.points, second.points]))
    if together < 1.1 * widest and max(first.hollowness(second), second.hollowness(first)) > 0.8:
        return True
    return together < 1.4 * widest and max(first.hollowness(first), second.hollowness(second)) > 0.3


class _View:
    """The scene as the sensor saw it. Without a viewpoint, from far above."""

    def __init__(self, scene: ObjectScene) -> None:
        self._scene = scene
        self._eye = np.array([0, 0, 20 * scene.radius]) if scene.viewpoint is None else scene.viewpoint

    @cached
    def _rays(self) -> tuple[geometry.Index, np.ndarray]:
        directions, ranges = self._polar(self._scene.points)
        return geometry.Index(directions), ranges

    def _polar(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ranges = np.linalg.norm(points - self._eye, axis=1).clip(1e-6)
        return ((points - self._eye) / ranges[:, None]).astype(np.float32), ranges

    def hides_a_join(self, first: Patch, second: Patch, *members: np.ndarray) -> bool:
        """Do the two continue one face of one convex body, with a third thing in front of the gap?"""
        starts, ends = np.nonzero(first.flush_with(second) & second.flush_with(first).T)
        if len(starts) < 0.002 * len(first.points) * len(second.points) + 1:
            return False
        dents = first.hollowness(second), second.hollowness(first)
        if min(dents) > 0.04 or max(dents) > 0.2:  # a sliver's normals are poor
            return False
        starts, ends = first.points[starts[:: 1 + len(starts) // 32]], second.points[ends[:: 1 + len(ends) // 32]]
        path = (starts + np.linspace(0, 1, 16)[:, None, None] * (ends - starts)).reshape(-1, 3)
        own = self._scene.points[np.concatenate(members)]
        gap = path[geometry.nearest(own, path, 1)[1][:, 0] > (1.5 * first.pitch) ** 2]
        if len(gap) < 0.05 * len(path):
            return False
        (index, seen_ranges), (directions, ranges) = self._rays, self._polar(gap)
        nearest, squares = index.nearest(directions, 4)
        in_line = np.sqrt(squares) * ranges[:, None] < 2 * first.pitch
        hidden = in_line & (seen_ranges[nearest] < ranges[:, None]) & ~np.isin(nearest, np.concatenate(members))
        return bool(hidden.any(1).mean() > 0.7)
