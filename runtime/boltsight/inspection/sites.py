"""Finds where a bolt could be but none was found: holes, bare studs, and gaps that may hide one.

Each of them interrupts a smooth surface, and so leaves a small closed border in it.
"""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from boltsight import geometry
from boltsight.bolts.pose import Pose
from boltsight.bolts.survey import VOXEL_MM
from boltsight.inspection.heads import NO_POINTS, Head
from boltsight.inspection.scene import Scene, common_normal

SiteKind = Literal["empty hole", "bare stud", "gap in the scan", "other"]

_NEIGHBOURS = 14
_WIDEST_MM = 160.0


@dataclass(frozen=True, eq=False)
class Site:
    """`center` is on the surrounding surface. `other` is anything else that stands there, perhaps a missed bolt."""

    kind: SiteKind
    center: np.ndarray
    axis: np.ndarray
    width: float
    patch: np.ndarray = field(default_factory=lambda: NO_POINTS, repr=False)

    def is_under(self, head: Head) -> bool:
        x, y, z = head.to_local(self.center)
        return bool(np.hypot(x, y) < max(1.2 * head.radius, self.width / 2) and abs(z) < 4 * head.radius)


def find_sites(scene: Scene) -> list[Site]:
    """Of sizes that suit the bolts that the scan does show."""
    widths = [head.width for head in scene.heads]
    if not widths:
        return []
    step = max(VOXEL_MM, 1.5 * scene.survey.pitch, min(widths) / 12)
    sites = []
    for border, normal in _closed_borders(geometry.voxel_grid(scene.solid_points, step).centroids, step):
        middle = border.mean(axis=0)
        outward = min(scene.heads, key=lambda head: np.linalg.norm(head.center - middle)).axis
        radius = float(np.linalg.norm(border - middle, axis=1).mean())
        opening = Pose(middle, normal if normal @ outward > 0 else -normal, radius)
        site = _classify(scene, opening, border, min(widths), max(widths))
        if site and not any(site.is_under(head) for head in scene.heads):
            top = Pose(site.center + site.axis * site.width / 2, site.axis, 0.6 * max(site.width, min(widths)))
            sites.append(replace(site, patch=scene.patch(top)))
    return sites


def _closed_borders(points: np.ndarray, step: float) -> list[tuple[np.ndarray, np.ndarray]]:
    """The points and the normal of each loop that has smooth surface all around it."""
    normals, curvature = geometry.normals(points, _NEIGHBOURS)
    smooth = curvature < 0.012 + 3 * np.median(curvature)
    points, normals = points[smooth], normals[smooth]
    if len(points) <= _NEIGHBOURS:
        return []
    neighbours, squared = geometry.knn(points, _NEIGHBOURS)
    # At a border, a point's neighbours lie to one side of it.
    lean = (points[neighbours].mean(axis=1) - points) / np.sqrt(squared[:, -1:] + 1e-12)
    at_border = np.linalg.norm(lean, axis=1) > 0.24
    points, normals, lean = points[at_border], normals[at_border], lean[at_border]
    labels, loops = geometry.euclidean_clusters(points, 2.6 * step), []
    for label in np.flatnonzero(np.bincount(labels) >= 8):
        own = labels == label
        arms = points[own] - points[own].mean(axis=0)
        away = np.einsum("ij,ij->i", arms, lean[own]) / np.linalg.norm(arms, axis=1) / np.linalg.norm(lean[own], axis=1)
        if np.mean(away) > 0.6 and np.ptp(arms, axis=0).max() < _WIDEST_MM:
            loops.append((points[own], common_normal(normals[own])))
    return loops


def _classify(scene: Scene, opening: Pose, border: np.ndarray, least_width: float, most_width: float) -> Site | None:
    """By what is inside a border. The widths are those of the scan's bolts; a shank is about 0.65 of one."""
    local = scene.survey.column(opening, 1.2, 3.0, 6.0)[1]
    area_each = scene.survey.pitch**2
    raised = local[local[:, 2] > 0.2 * least_width]
    if len(raised) * area_each > 0.08 * least_width**2:
        top = raised[raised[:, 2] > np.quantile(raised[:, 2], 0.9) - 0.1 * least_width]
        low, high = np.quantile(top[:, :2], [0.02, 0.98], axis=0)
        middle, width = (low + high) / 2, float(np.mean(high - low))
        round_and_tall = np.ptp(high - low) < 0.25 * width and np.median(top[:, 2]) > 0.9 * width
        is_stud = round_and_tall and 0.4 * least_width < width < 0.8 * most_width
        center = opening.from_local(np.array([*middle, 0]))
        return Site("bare stud" if is_stud else "other", center, opening.axis, width) if width < 70 else None
    level = local[np.abs(local[:, 2]) < max(1.0, 0.06 * least_width)]
    reaches = np.hypot(*opening.to_local(border)[:, :2].T)
    if not len(level):
        return None
    # The hole's own edge lies a little inside the border of the smooth surface.
    width = 2 * float(np.sort(np.hypot(level[:, 0], level[:, 1]))[min(4, len(level) - 1)])
    if 0.45 * least_width < width < 0.95 * most_width and reaches.std() < 0.2 * reaches.mean():
        return Site("empty hole", opening.center, opening.axis, width)
    if width > 0.8 * least_width and not (local[:, 2] < -0.2 * least_width).sum() * area_each > 0.1 * width**2:
        return Site("gap in the scan", opening.center, opening.axis, width) if width < 4 * most_width else None
    return None
