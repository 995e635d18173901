"""A top face made level: the frame in which outlines are fitted."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from boltsight.bolts.fit.outlines import Outline, Rim, fit_outline
from boltsight.bolts.fit.recess import refine_recess
from boltsight.fasteners import nearest_size
from boltsight.geometry.faces import SECTORS, Face, commonest_height, fit_face
from boltsight.geometry.poses import Pose
from boltsight.geometry.rings import distances_from_axis, ring

# Depths in radii: how far a chamfer falls, and where there is nothing but wall.
_CHAMFER, _WALL = 0.17, (0.22, 0.55)
# Half the width of a button or countersunk head's recess, in radii.
_SMALL_RECESS = 0.35
# How well the network knows an axis, in radians, and a dome's crest, in radii.
_AXIS_SIGMA, _CREST_SIGMA = 0.03, 0.012


@dataclass(frozen=True, eq=False)
class Top:
    frame: Pose
    #: (N, 3) in mm in that frame, and each one's distance from its axis.
    points: np.ndarray
    out: np.ndarray
    face: Face
    #: The side of the square that each point has to itself on the face, where that is not in shadow.
    pitch: float

    def tilted(self, slope: np.ndarray) -> Self:
        """In the frame whose z = 0 is the plane with this slope through the face's middle."""
        old, axis = self.frame, np.append(-slope, 1) @ self.frame.basis
        new = Pose(old.center + self.face.height(slope) * old.axis, axis / np.linalg.norm(axis), old.radius)
        return replace(self, frame=new, points=old.reframe(self.points, new), face=self.face.reframed(old, new))

    def pose_of(self, outline: Outline) -> Pose:
        x, y, apothem, _ = outline.shape
        return Pose(self.frame.from_local(np.array([x, y, 0])), self.frame.axis, float(apothem))

    def ring(self, inner: float, outer: float, low: float, high: float) -> np.ndarray:
        return ring(self.points, self.out, inner, outer, low, high)

    def rim(self, side: float = 1.0, shoulder: float = 0.0) -> Rim:
        """The points about the outer edge, which begins `shoulder` mm down; or with a `side` of -1 about a recess."""
        radius, slack = self.frame.radius, 2 * self.face.noise
        near = (0.62 * radius, 1.7 * radius) if side > 0 else (0.0, 0.85 * radius)
        fall = (_CHAMFER if side > 0 else 0.1) * radius + slack
        top = -shoulder - fall, 0.05 * radius + 1.5 * slack
        wall = -shoulder - _WALL[1] * radius, -shoulder - _WALL[0] * radius - slack
        top_points, wall_points = (self.ring(*near, *heights) for heights in (top, wall))
        return Rim(top_points, wall_points, side, self.pitch, self.face.noise)

    def fit_recess(self, head: Outline | None, kind: str) -> Outline | None:
        """As a hexagon, whose corners a Torx recess's lobes take too."""
        center, radius = (head.shape[:2], head.shape[2]) if head else (np.zeros(2), self.frame.radius)
        is_cap, rim = kind == "socket_cap", self.rim(-1.0)
        apothem = nearest_size(kind, 2 * radius).socket_flats / 2 if is_cap else _SMALL_RECESS * radius
        recess = fit_outline(rim, 6, center, apothem)
        if not (recess and head and is_cap) or apothem > 14 * self.pitch:
            return recess
        if abs(recess.shape[2] - apothem) > 0.08 * apothem + 0.4 * self.pitch:
            return recess
        deep = self.ring(0, 0.8 * radius, -np.inf, -_WALL[0] * radius - 2 * self.face.noise)
        return refine_recess(recess, rim, deep, center, apothem)


def level_top(pose: Pose, points: np.ndarray, zone: tuple[float, float] | None) -> Top | None:
    """Fit the top face to (N, 3) points in the frame of a nearly right pose. `zone` is its flat ring, in radii."""
    if zone is None:
        return None
    radius, out, (inner, outer) = pose.radius, distances_from_axis(points), zone
    flat = ring(points, out, inner * radius, outer * radius, -0.25 * radius, 0.25 * radius)
    heights = flat[:: 1 + len(flat) // 400, 2]
    face = len(flat) and fit_face(flat, commonest_height(heights, 0.1 * radius), 0.1 * radius)
    if not face:
        return None
    filled = face.counts[face.counts > 0.5 * face.counts.max()].mean() / 0.87  # 0.87 is the mean robust weight
    pitch = float(np.sqrt(np.pi * (outer**2 - inner**2) * radius**2 / SECTORS / filled))
    return Top(pose, points, out, face, pitch).tilted(face.slope)


def crest_top(pose: Pose, points: np.ndarray) -> Top:
    """For a head without a flat face: the pose's own plane, moved to the highest of the points near it."""
    radius, out = pose.radius, distances_from_axis(points)
    heights = ring(points, out, 0, 0.9 * radius, -0.2 * radius, 0.12 * radius)[:, 2]
    crest, sigma = float(np.quantile(heights, 0.92)) if len(heights) else 0.0, _CREST_SIGMA * radius
    face = Face(np.array([0, 0, crest]), np.zeros(2), np.eye(2) / _AXIS_SIGMA**2, sigma, sigma, np.ones(SECTORS))
    pitch = radius * np.sqrt(np.pi / max(1, int(np.sum(out < radius))))
    return Top(pose, points, out, face, float(pitch)).tilted(face.slope)
