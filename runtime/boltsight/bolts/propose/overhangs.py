"""A scanner that stands aslant sees heads that another part covers along their axis. This finds a view of them.

A height map shows only the top layer. But along the scanner's own line of sight, no point lies under another.
"""

from collections.abc import Sequence

import numpy as np

from boltsight import geometry
from boltsight.geometry.layers import count_hidden, top_rows
from boltsight.geometry.poses import GOLDEN_ANGLE, basis_about
from boltsight.geometry.survey import VOXEL_MM, Survey
from boltsight.geometry.tiles import LineOfSight

# A frame is thinned to about this many voxels, so the cost does not grow with it.
_MOST_VOXELS = 12_000
# In spacings of the thinned frame. What lies farther from its middle is left out, which bounds the grids' size.
_FARTHEST = 400
# Fewer of a view's anchors than this lie under strays and in narrow gaps, where there is no overhang.
_LEAST_OVERHUNG = 30
# The search network finds no fastener that leans farther than this from a view.
_STEEPEST_DEG = 62.0
# So many lines of sight are tried. They are about 15° apart.
_TRIALS = 48
# A line of sight must hide less than this share of what the view hides. A closed part has no such line.
_MOST_LEFT_HIDDEN = 0.5
# As a share of what the view hides: lines of sight that differ by less than this are equally good.
_TIE_SHARE = 0.05


class _ThinnedFrame:
    """Enough of a frame to tell what lies under what."""

    def __init__(self, survey: Survey) -> None:
        step = 1 + len(survey.voxels.centroids) // _MOST_VOXELS
        voxels = survey.voxels.centroids[::step]
        self._spacing = max(VOXEL_MM, survey.finest_spacing) * float(np.sqrt(step))
        self._middle = np.median(voxels[:: 1 + len(voxels) // 100], axis=0)
        self._points = self._about_middle(voxels)

    def count_hidden(self, axis: np.ndarray) -> int:
        return count_hidden(geometry.transform(self._points, basis_about(axis).T), self._spacing)

    def overhung(self, axis: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Those of (N, 3) places that are hidden from one end of the axis. The scanner's end is not yet known."""
        places = self._about_middle(places)
        points = geometry.transform(np.vstack([places, self._points]), basis_about(axis).T)
        clear_ends = np.zeros(len(points), np.int8)
        for seen in (points, -points):
            clear_ends[top_rows(seen, self._spacing)] += 1
        return places[clear_ends[: len(places)] < 2] + self._middle

    def _about_middle(self, points: np.ndarray) -> np.ndarray:
        offsets = points - self._middle
        return offsets[np.einsum("ij,ij->i", offsets, offsets) < (_FARTHEST * self._spacing) ** 2]


def view_under_overhangs(survey: Survey, views: Sequence[LineOfSight]) -> LineOfSight | None:
    """The scanner's line of sight, if one of these views has anchors that it hides."""
    frame = _ThinnedFrame(survey)
    overhung = [frame.overhung(view.axis, view.anchors) for view in views if view.anchors is not None]
    worst = int(np.argmax([len(places) for places in overhung]))
    if len(overhung[worst]) < _LEAST_OVERHUNG:
        return None
    axis = _clearest_axis(frame, views[worst].axis)
    return None if axis is None else LineOfSight(axis, np.vstack(overhung))


def _clearest_axis(frame: _ThinnedFrame, blocked: np.ndarray) -> np.ndarray | None:
    """The middle of the lines of sight about `blocked` that hide least. None where all hide nearly as much as it."""
    hidden_before = frame.count_hidden(blocked)
    axes = _axes_about(blocked)
    hidden = np.array([frame.count_hidden(axis) for axis in axes])
    if hidden.min() >= _MOST_LEFT_HIDDEN * hidden_before:
        return None
    middle = axes[hidden <= hidden.min() + _TIE_SHARE * hidden_before].mean(axis=0)
    return middle / np.linalg.norm(middle)


def _axes_about(axis: np.ndarray) -> np.ndarray:
    """(_TRIALS, 3) unit vectors, spread evenly up to the steepest angle from an axis."""
    z = np.linspace(1, np.cos(np.radians(_STEEPEST_DEG)), _TRIALS)
    bearings = GOLDEN_ANGLE * np.arange(_TRIALS)
    radial = np.sqrt(1 - z * z)
    return np.column_stack([radial * np.cos(bearings), radial * np.sin(bearings), z]) @ basis_about(axis)
