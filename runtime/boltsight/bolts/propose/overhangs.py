"""A scanner that stands aslant sees heads that another part covers along their axis. This finds a view of them.

A height map shows only the top layer. But along the scanner's own line of sight, no point lies under another.
"""

from collections.abc import Sequence

import numpy as np

from boltsight import geometry
from boltsight.bolts.propose.views import CLOSED_PART_SHARE, LineOfSight
from boltsight.geometry.cells import Cells, Column, Runs, frame_at, frame_of, points_in_column
from boltsight.geometry.layers import count_hidden
from boltsight.geometry.poses import GOLDEN_ANGLE, basis_about
from boltsight.geometry.survey import VOXEL_MM, Survey
from boltsight.jit import kernel

# A frame is thinned to about this many voxels, so the cost does not grow with it.
_MOST_VOXELS = 12_000
# In spacings of the thinned frame. What lies farther from its middle is left out, which bounds the grids' size.
_FARTHEST = 400
# In spacings: the radius of the column over a place in which a cover is sought. A cover has 3 voxels in a quadrant.
_COVER_SPACINGS = 2.0
# In spacings. What lies nearer to a place along the axis is of its own surface.
_APART_SPACINGS = 3.0
# Fewer of a view's anchors than this lie in narrow gaps or behind a few heads, where there is no overhang.
_LEAST_OVERHUNG = 15
# The search network finds no fastener that leans farther than this from a view.
_STEEPEST_DEG = 62.0
# So many lines of sight are tried. They are about 15° apart.
_TRIALS = 48
# A line of sight must hide less than this share of what the view hides.
_MOST_LEFT_HIDDEN = 0.5
# As a share of what the view hides: lines of sight that differ by less than this are equally good.
_TIE_SHARE = 0.05


class _ThinnedFrame:
    """Enough of a frame to tell how much of it a line of sight hides."""

    def __init__(self, survey: Survey) -> None:
        step = 1 + len(survey.voxels.centroids) // _MOST_VOXELS
        voxels = survey.voxels.centroids[::step]
        self._spacing = max(VOXEL_MM, survey.finest_spacing) * float(np.sqrt(step))
        offsets = voxels - np.median(voxels[:: 1 + len(voxels) // 100], axis=0)
        self._points = offsets[np.einsum("ij,ij->i", offsets, offsets) < (_FARTHEST * self._spacing) ** 2]

    def count_hidden(self, axis: np.ndarray) -> int:
        return count_hidden(geometry.transform(self._points, basis_about(axis).T), self._spacing)


def view_under_overhangs(survey: Survey, views: Sequence[LineOfSight]) -> LineOfSight | None:
    """A view of the anchors that these views hide, if there are such. All axes point to the scanner."""
    # A scanner that looks under something stands aslant. It then sees walls too, which have a view of their own.
    if len(views) < 2:
        return None
    overhung = [_overhung(survey, view) for view in views]
    worst = int(np.argmax([len(places) for places in overhung]))
    blocked, hidden = views[worst], len(overhung[worst])
    if hidden < _LEAST_OVERHUNG:
        return None
    anchors = np.vstack(overhung)
    if (axis := _clearest_axis(_ThinnedFrame(survey), blocked.axis)) is not None:
        return LineOfSight(axis, anchors)
    # The same axis still helps, as a later view shows only the surroundings of its anchors, and so no high roof.
    is_closed = hidden > CLOSED_PART_SHARE * len(blocked.anchors)
    return None if is_closed else LineOfSight(blocked.axis, anchors)


def _overhung(survey: Survey, view: LineOfSight) -> np.ndarray:
    """Those of its anchors that lie under another surface."""
    spacing = max(VOXEL_MM, survey.finest_spacing)
    highest_mm = float(np.ptp(np.vecdot(survey.cells.middles, view.axis))) + 2 * survey.cells.radius
    column = Column(_COVER_SPACINGS * spacing, -_APART_SPACINGS * spacing, highest_mm)
    frame = frame_of(np.zeros(3), basis_about(view.axis))
    return view.anchors[_are_covered(survey.cells, survey.coarse, view.anchors, frame, column)]


@kernel
def _are_covered(cells: Cells, voxels: Runs, places: np.ndarray, frame: np.ndarray, column: Column) -> np.ndarray:
    """Whether each place's column has voxels in all four quadrants. A wall beside it has not, nor has a stray."""
    are_covered = np.empty(len(places), np.bool_)
    for i in range(len(places)):
        _, over = points_in_column(cells, voxels, frame_at(places[i], frame), column)
        quadrants = 0
        for p in range(len(over)):
            quadrants |= 1 << (2 * (over[p, 0] < 0) + (over[p, 1] < 0))
        are_covered[i] = quadrants == 0b1111
    return are_covered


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
