"""What each fault does to the points that a scan has of its place.

Points are (N, 3) in mm, in the frame of a head or of a stone's spot. They keep their noise, and become NaN where the
scanner would get no return. None is added or hidden, so a fault casts no shadow.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from boltsight.fasteners import KINDS, SIZES, nearest_size
from boltsight.geometry.height_maps import highest_points
from boltsight.geometry.poses import Pose
from boltsight.inspection.measurement.zones import FLANGE_REACH, LOCK_REACH
from boltsight.reference.caps import turned
from boltsight.reference.heads import PATCH_REACH, MeasuredHead

FaultKind = Literal["turn", "lift", "missing", "unlocked", "stone"]

#: A stone's height, in its widths.
STONE_HEIGHT = 2 / 3

# In radii: what is added to a head's outline, as its place and its width are known only so well.
_SLACK = 0.06
# The share of a head's depth down to which a point beyond its flats is on a corner, and not on a washer or a flange.
_CORNER_DEPTH = 0.55
# In thread diameters: the radius of a hole with the usual clearance.
_HOLE_RADIUS = 0.54
# In mm: a twisted wire is narrower than this.
_WIDEST_WIRE_MM = 6.0
# In radii: what is added to that for a split pin, which grows with its nut.
_PIN_WIDTH = 0.2
# In mm: a lock stands out by more than this, and noise does not.
_LEAST_RISE_MM = 0.6
# In mm: the cell of the image in which thin things are found. Each needs a point, also in a coarse scan.
_CELL_MM = 1.0
# In its widths: points that lie farther over or under a stone's spot are on something else.
_SPOT_DEPTH = 0.25


@dataclass(frozen=True)
class PlantedFault:
    kind: FaultKind
    #: In degrees for a turn. In mm for a lift, and for a stone's width.
    size: float | None = None

    def __str__(self) -> str:
        forms = {"turn": "turned by {:.1f}°", "lift": "lifted by {:.2f} mm", "stone": "a stone of {:.0f} mm"}
        return forms.get(self.kind, self.kind).format(self.size)

    def planted(self, points: np.ndarray, place: Pose) -> np.ndarray:
        size = self.size or 0.0
        if not isinstance(place, MeasuredHead):
            return _with_stone(points, size)
        if self.kind == "turn":
            return _turned(_lifted(points, place, (place.thread_pitch or 0.0) * size / 360), place, size)
        if self.kind == "lift":
            return _lifted(points, place, size)
        return _removed(points, place) if self.kind == "missing" else _unlocked(points, place)


def _lifted(points: np.ndarray, head: MeasuredHead, lift_mm: float) -> np.ndarray:
    return points + np.outer(_is_on(head, points), (0, 0, lift_mm))


def _turned(points: np.ndarray, head: MeasuredHead, turn_deg: float) -> np.ndarray:
    """The seat between its corners goes with it, so that the points stay evenly spread."""
    return np.where(_is_within_corners(head, points)[:, None], turned(points, math.radians(turn_deg)), points)


def _removed(points: np.ndarray, head: MeasuredHead) -> np.ndarray:
    """A bolt leaves a hole, and a nut its stud. A washer stays."""
    radial = _radial(points)
    countersink = radial - head.radius
    levels = countersink if head.kind == "countersunk" else np.full(len(points), -_own_height(head))
    # A twelve-point head is no wider than its hole, and bears on a flange.
    is_on = radial < FLANGE_REACH * head.radius if head.kind == "twelve_point" else _is_on(head, points)
    after = _lowered(points, is_on & (points[:, 2] > levels), levels)
    if head.shape.middle != "stud":
        after[radial < _HOLE_RADIUS * _thread_diameter(head)] = np.nan
    return after


def _unlocked(points: np.ndarray, head: MeasuredHead) -> np.ndarray:
    """All thin things beside it give way to what lies under them, and in their shadows."""
    reach_mm = PATCH_REACH * head.radius
    count = math.ceil(2 * reach_mm / _CELL_MM)
    half = math.ceil((_WIDEST_WIRE_MM + _PIN_WIDTH * head.radius) / _CELL_MM / 2)
    is_beside = ~_is_within_flats(head, points)
    # The head is lowered to its washer, as a wire would be part of something wide where it joins the head.
    heights = np.where(is_beside, points[:, 2], -_own_height(head))
    cells = np.column_stack([points[:, :2] + reach_mm, heights]) / _CELL_MM
    image = highest_points(cells.astype(np.float32), count, count)
    # A grey-scale opening: the highest surface that a square can reach from below.
    opened = _CELL_MM * _filtered(_filtered(image, half, np.fmin), half, np.fmax)
    columns, rows = np.clip(cells[:, :2], 0, count - 1).astype(int).T
    levels = opened[rows, columns]
    is_thin = is_beside & (_radial(points) < LOCK_REACH * head.radius) & (points[:, 2] > levels + _LEAST_RISE_MM)
    after = _lowered(points, is_thin, levels)

    under_thin = np.full(image.shape, np.nan)
    under_thin[rows[is_thin], columns[is_thin]] = levels[is_thin]
    shadow_levels = np.where(np.isnan(image), _filtered(under_thin, half, np.fmin), np.nan)
    shadow = np.argwhere(np.isfinite(shadow_levels))
    # No point can be added, so every second one goes into the shadow.
    if len(shadow):
        rng, spare = np.random.default_rng(0), np.flatnonzero(is_thin)[::2]
        targets = rng.choice(shadow, len(spare))
        after[spare, :2] = _CELL_MM * (targets[:, ::-1] + rng.random(targets.shape)) - reach_mm
        after[spare, 2] += shadow_levels[tuple(targets.T)] - levels[spare]
    return after


def _with_stone(points: np.ndarray, width_mm: float) -> np.ndarray:
    """The upper half of an ellipsoid that lies on the surface."""
    squares = (2 * _radial(points) / width_mm) ** 2
    is_under = (squares < 1) & (abs(points[:, 2]) < _SPOT_DEPTH * width_mm + _CELL_MM)
    tops = STONE_HEIGHT * width_mm * (1 + np.sqrt(np.maximum(1 - squares, 0))) / 2
    return points + np.outer(is_under * tops, (0, 0, 1))


def _lowered(points: np.ndarray, which: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """They get the noise of the other points, which shows in the steps from each of those to the next."""
    noise = np.diff(points[~which, 2]) / math.sqrt(2)
    after = points.copy()
    after[which, 2] = levels[which] + np.resize(noise[abs(noise) < _LEAST_RISE_MM], np.count_nonzero(which))
    return after


def _filtered(image: np.ndarray, half: int, choose: np.ufunc) -> np.ndarray:
    """The least or the greatest value within so many cells."""
    image = np.pad(image, half, constant_values=np.nan)
    for axis in (0, 1):
        image = choose.reduce(sliding_window_view(image, 2 * half + 1, axis), axis=2)
    return image


def _is_on(head: MeasuredHead, points: np.ndarray) -> np.ndarray:
    return np.asarray(_is_within_corners(head, points) & ((_radial(points) < head.radius) | _is_high(head, points)))


def _is_within_flats(head: MeasuredHead, points: np.ndarray) -> np.ndarray:
    """Seen from above. The outline is turned to cover the most high points, as a reference may not know its angle."""
    if head.shape.sides not in (4, 6):
        return _radial(points) < _corners_mm(head)
    flat = 2 * math.pi / head.shape.sides
    corners = np.arange(0, flat, _SLACK / 2)[:, None]
    from_middle = (np.arctan2(points[:, 1], points[:, 0]) - corners) % flat - flat / 2
    are_within = _radial(points) * np.cos(from_middle) < (1 + _SLACK) * head.radius
    return np.asarray(are_within[np.count_nonzero(are_within & _is_high(head, points), axis=1).argmax()])


def _is_high(head: MeasuredHead, points: np.ndarray) -> np.ndarray:
    return points[:, 2] > -_CORNER_DEPTH * _own_height(head)


def _is_within_corners(head: MeasuredHead, points: np.ndarray) -> np.ndarray:
    """A nut's stud is left out, as it stays where it is."""
    stud_mm = _thread_diameter(head) / 2 + _SLACK * head.radius / 2 if head.shape.middle == "stud" else 0.0
    radial = _radial(points)
    return (stud_mm <= radial) & (radial < _corners_mm(head))


def _corners_mm(head: MeasuredHead) -> float:
    """From its axis. A twelve-point head is made of two hexagons."""
    sides = min(head.shape.sides, 6)
    return head.radius * (_SLACK + (1 / math.cos(math.pi / sides) if sides else 1))


def _own_height(head: MeasuredHead) -> float:
    """Its measured depth is too small where it is sunk, and too great where it has a washer."""
    return SIZES[head.size].height(head.kind) if head.size and head.kind and head.kind in KINDS else head.depth


def _thread_diameter(head: MeasuredHead) -> float:
    kind = head.kind if head.kind and head.kind in KINDS else "hex_head"
    return (SIZES[head.size] if head.size else nearest_size(kind, head.width)).diameter


def _radial(points: np.ndarray) -> np.ndarray:
    return np.asarray(np.hypot(points[:, 0], points[:, 1]))
