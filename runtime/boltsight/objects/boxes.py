"""Oriented boxes round upright things."""

from dataclasses import dataclass

import numpy as np

from boltsight import geometry

_ANGLES = np.radians(np.arange(0, 90, 1.5))
_DIRECTIONS = np.array([[np.cos(_ANGLES), np.sin(_ANGLES)], [-np.sin(_ANGLES), np.cos(_ANGLES)]]).transpose(0, 2, 1)
_JUDGES = 256


@dataclass(frozen=True, eq=False)
class Box:
    """The rows of `axes` are right-handed unit vectors: along the longer level side, along the shorter, and up."""

    center: np.ndarray
    extent: np.ndarray
    axes: np.ndarray


def upright_box(points: np.ndarray) -> Box:
    """The box round (n, 3) points with z up, turned so that they lie nearest to its sides.

    The smallest box would not do: round the two faces that a sensor sees, a diagonal one is just as small.
    """
    along = _DIRECTIONS @ points[:: 1 + len(points) // _JUDGES, :2].T
    ordered, trim = np.sort(along), along.shape[2] // 25  # a mirror or an open door is no side
    gaps = np.minimum(abs(along - ordered[..., [trim]]), abs(along - ordered[..., [-1 - trim]])).min(0)
    cos, sin = _DIRECTIONS[0, gaps.sum(1).argmin()]
    return box_along(points, np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]]))


def box_along(points: np.ndarray, axes: np.ndarray) -> Box:
    """The box round (n, 3) points along these axes, the first two swapped if that puts the longer side first."""
    local = geometry.transform(points, axes.T).T
    low, high = np.array([(values.min(), values.max()) for values in local], np.float64).T
    center, extent = (low + high) / 2 @ axes, high - low
    if extent[0] < extent[1]:
        return Box(center, extent[[1, 0, 2]], np.array([axes[1], -axes[0], axes[2]]))
    return Box(center, extent, axes)


def plan_diameter(points: np.ndarray) -> float:
    """About the greatest width of (n, 3) points seen from above; 0 for none."""
    plan = points[:: 1 + len(points) // (8 * _JUDGES), :2]
    return float(np.ptp(_DIRECTIONS[:, ::10] @ plan.T, axis=2).max()) if len(plan) else 0.0
