"""Locking wire and split pins: thin things that stand out from a stored head, and reach away from it."""

from collections import Counter
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from boltsight import geometry
from boltsight.geometry.rings import distances_from_axis
from boltsight.inspection.measurement.height_maps import TopMap, median, shifting_moves, top_map, tops_at
from boltsight.inspection.measurement.readings import Lock
from boltsight.inspection.measurement.template import KEPT_TEMPLATES, SEARCH_STEP_MM, Template, template_of
from boltsight.inspection.measurement.zones import (
    CLEAR_MAJORITY,
    FLANGE_REACH,
    LEAST_POINTS,
    LOCK_REACH,
    MIDDLE,
    SECTORS,
)
from boltsight.reference.caps import turned
from boltsight.reference.heads import MeasuredHead

# In mm: the thinnest lock stands out by this much, even where it lies on metal.
_LEAST_RISE_MM = 1.2
# In mm: a twisted wire is no thicker than this. A pin is thicker on a larger nut, so a step is added.
_THICKEST_MM = 2.8
# In cells: a lock's neighbouring points lie no farther apart than this, with one row lost.
_GAP_CELLS = 2.3
# Along a wire, glare may leave a gap so many times as long.
_GLARE_GAPS = 3.0
# In radii: a head's own top ends here, and so does a glint on it.
_CLEAR_OF_TOP = 1.1
# In radii: a wire runs outward at least this far, which the corner of a neighbour does not.
_WIRE_RUN = 0.35
# In radii: the same for the eye and the legs of a split pin, which lie close to their nut.
_PIN_RUN = 0.15
# In degrees, from the axis: a wire that leads away spans less than this. A neighbour's that runs past spans more.
_WIDEST_DEG = 55.0
# Of a piece, this share has to be seen. With less, the ends of a shadow would decide.
_SEEN_SHARE = 0.1
# In rows: a wider strip without returns has lost a row.
_BLANK_ROWS = 1.6
# Fewer points than this that stand out may have been a glint.
_GLINT_POINTS = 20
# These have no side that a wire could pass through.
_NEVER_LOCKED = ("countersunk", "button_head")


class _Piece(NamedTuple):
    points: np.ndarray
    #: How far it stands out, in mm.
    rise: float


def has_lock(head: MeasuredHead, spacing: float) -> bool:
    """Whether its stored points show one."""
    return bool(_pieces(template_of(head, spacing)))


def lock_of(template: Template, scan: np.ndarray, spacing: float, turn: float) -> Lock | None:
    """None where it never had one. `scan` is laid on the template, but for the `turn` of its head in radians."""
    pieces = _pieces(template)
    if not pieces:
        return None
    state = _state_of_all(template, pieces, scan, spacing)
    if state == "gone" and _has_pin(template):
        # A pin lies in its nut's slots, and turns with it where a lever swings.
        state = _state_of_all(template, pieces, turned(scan, -turn), spacing)
    is_faint = sum(len(each.points) for each in pieces) < _GLINT_POINTS
    return "hidden" if state == "gone" and is_faint else state


def _state_of_all(template: Template, pieces: list[_Piece], scan: np.ndarray, spacing: float) -> Lock:
    tops = top_map(scan, LOCK_REACH * template.radius, template.cell_mm)
    if _has_pin(template):
        # Its eye and its legs come and go together.
        pin = _Piece(np.concatenate([each.points for each in pieces]), min(each.rise for each in pieces))
        return _state(template, pin, tops, rows=[0])
    # Beside a wire that runs up to the head, a piece that lies apart was a glint.
    attached = [each for each in pieces if distances_from_axis(each.points).min() < template.reach + _gap_mm(template)]
    points = Counter[Lock]()
    for wire in attached or pieces:
        points[_state_of_wire(template, wire, tops, scan, spacing)] += len(wire.points)
    if points["gone"] and points["gone"] >= points["there"]:
        return "gone"
    # Beside a larger wire that is there, what is gone may also have been a glint.
    return "there" if points["there"] and points["gone"] < _GLINT_POINTS else "hidden"


def _has_pin(template: Template) -> bool:
    return template.head.kind == "castle_nut"


def _least_rise_mm(template: Template) -> float:
    return max(_LEAST_RISE_MM, template.step_mm, template.outlier_mm)


def _thickest_mm(template: Template) -> float:
    return _THICKEST_MM + template.step_mm


def _gap_mm(template: Template) -> float:
    return _GAP_CELLS * template.cell_mm


def _slack_mm(template: Template, piece: _Piece) -> float:
    """How much lower a scan may show it. The shoulder of a nut lies not far under its pin."""
    return max(template.outlier_mm, min(piece.rise, _THICKEST_MM) / 2)


def _state_of_wire(template: Template, wire: _Piece, tops: TopMap, scan: np.ndarray, spacing: float) -> Lock:
    # A thin wire across the travel is missed by a scan that lies a row or two out.
    state = _state(template, wire, tops, rows=[0, -1, 1, -2, 2])
    if state != "gone":
        return state
    under = scan[scan[:, 2] < wire.points[:, 2].min() - _slack_mm(template, wire)]
    # A faster pass has only its rows farther apart.
    row_mm = spacing**2 / template.spacing
    return "hidden" if _could_hide(template, wire.points, under, row_mm) else "gone"


def _state(template: Template, piece: _Piece, tops: TopMap, rows: list[int]) -> Lock:
    """It is there if it is at any of these shifts along the travel. The first of them is none."""
    moves = shifting_moves([0], [row * tops.cell_mm for row in rows])
    heights = piece.points[:, 2]
    over = tops_at(tops.own, tops.cell_mm, piece.points, moves) - heights
    nearby_over = tops_at(tops.near, tops.cell_mm, piece.points, moves[:1])[0] - heights
    slack = _slack_mm(template, piece)
    # What lies higher than a lock is thick covers it.
    there = np.count_nonzero((over > -slack) & (over < _thickest_mm(template)), axis=1).max()
    # A point whose own cell is low and a neighbour's high says nothing: that may be the lock, the head or a stray.
    gone = np.count_nonzero((over[0] > -np.inf) & (nearby_over <= -slack))
    if there + gone < max(LEAST_POINTS / 2, _SEEN_SHARE * len(heights)):
        return "hidden"
    return "gone" if gone > CLEAR_MAJORITY * (there + gone) else "there"


def _could_hide(template: Template, wire: np.ndarray, under: np.ndarray, row_mm: float) -> bool:
    """A thin one can lie between two rows. One that gave no return leaves a blank strip in what lies under it."""
    middle = wire[:, :2].mean(axis=0)
    _, axes = np.linalg.eigh(np.cov(wire[:, :2].T))
    wire_across, wire_along = ((wire[:, :2] - middle) @ axes).T
    across, along = ((under[:, :2] - middle) @ axes).T
    row_across_mm = row_mm * abs(axes[1, 0])
    if np.ptp(np.quantile(wire_across, (0.1, 0.9))) < row_across_mm:
        return True
    half_band = _thickest_mm(template)
    is_beside = (wire_along.min() < along) & (along < wire_along.max()) & (abs(across) < half_band)
    edges = np.r_[-half_band, np.sort(across[is_beside]), half_band]
    is_at_the_wire = (edges[1:] > -SEARCH_STEP_MM) & (edges[:-1] < SEARCH_STEP_MM)
    return bool(np.diff(edges)[is_at_the_wire].max() > _BLANK_ROWS * max(row_across_mm, template.cell_mm))


@lru_cache(maxsize=KEPT_TEMPLATES)
def _pieces(template: Template) -> list[_Piece]:
    if template.head.kind in _NEVER_LOCKED or not template.head.may_be_locked:
        return []
    rows = np.flatnonzero(template.rises > _least_rise_mm(template))
    if len(rows) < LEAST_POINTS:
        return []
    rows = rows[_may_be_a_lock(template, template.points[rows])]
    if len(rows) < LEAST_POINTS:
        return []
    labels = geometry.euclidean_clusters(_drawn_in(template.points[rows], template.radius), _gap_mm(template))
    clusters = [rows[labels == label] for label in np.flatnonzero(np.bincount(labels) >= LEAST_POINTS)]
    return [_piece(template, cluster) for cluster in clusters if _is_a_lock(template, cluster)]


def _may_be_a_lock(template: Template, points: np.ndarray) -> np.ndarray:
    """Of points that stand out: which lie on the head or on something thin, and not on a pipe that runs over it."""
    thickest = _thickest_mm(template)
    # A wire lies on the top at most, and a pin under the tip of its stud.
    highest = 0.0
    if template.head.shape.middle == "stud":
        highest = max(highest, median(template.points[template.radial < MIDDLE * template.radius, 2]))
    bearings = 2 * np.pi * np.arange(SECTORS) / SECTORS
    moves = thickest * np.column_stack([np.cos(bearings), np.sin(bearings), np.zeros(SECTORS)])
    # (2, bearings, N): each side, and the one that lies opposite.
    beside = tops_at(template.tops.own, template.cell_mm, points, moves).reshape(2, SECTORS // 2, -1)
    are_both_lower = (beside < points[:, 2] - _least_rise_mm(template)).all(axis=0)
    is_one_seen = (beside > -np.inf).any(axis=0)
    is_thin = (are_both_lower & is_one_seen).any(axis=0)
    is_on_head = distances_from_axis(points) < template.radius
    return np.asarray((is_thin | is_on_head) & (points[:, 2] < highest + _THICKEST_MM))


def _drawn_in(points: np.ndarray, radius: float) -> np.ndarray:
    """Those beyond the head are brought nearer to the axis, which closes the gaps that glare leaves along a wire."""
    radial = np.maximum(distances_from_axis(points), radius)
    shares = (radius + (radial - radius) / _GLARE_GAPS) / radial
    return np.column_stack([points[:, :2] * shares[:, None], points[:, 2]]).astype(np.float32)


def _is_a_lock(template: Template, rows: np.ndarray) -> bool:
    radial = template.radial[rows] / template.radius
    nearest, farthest = radial.min(), radial.max()
    # The farther from the head it begins, as behind a shadow, the longer it has to be.
    gap = max(0.0, nearest - template.reach / template.radius)
    least_run = gap + (_PIN_RUN if _has_pin(template) else _WIRE_RUN)
    if farthest - nearest <= least_run or farthest <= _CLEAR_OF_TOP:
        return False
    if _has_pin(template):
        return bool(farthest < FLANGE_REACH)
    # A wire runs from its head to another. What begins and ends in between is a glint.
    if gap and farthest < LOCK_REACH - _gap_mm(template) / template.radius:
        return False
    plan = template.points[rows, :2] @ (1, 1j)
    leads_away = nearest < _CLEAR_OF_TOP or np.ptp(np.angle(plan / plan.mean(), deg=True)) < _WIDEST_DEG
    # A wire floats, so most of it is nearer to its own top than to the seat. A glint rises from the seat.
    low, high = np.quantile(template.rises[rows][radial > _CLEAR_OF_TOP], (0.25, 0.9))
    return bool(leads_away and low > high / 2)


def _piece(template: Template, rows: np.ndarray) -> _Piece:
    """Only its points that are clear of the head, if there are enough: a turn could change the others."""
    clear = rows[template.radial[rows] > template.reach]
    return _Piece(template.points[clear if len(clear) >= LEAST_POINTS else rows], median(template.rises[rows]))
