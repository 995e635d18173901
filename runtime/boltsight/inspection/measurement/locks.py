"""Locking wire and split pins: thin things that stand out from a stored head, and reach away from it."""

from collections import Counter
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from boltsight import geometry
from boltsight.inspection.certainty import CLEAR_MAJORITY, LEAST_POINTS
from boltsight.inspection.measurement.height_maps import TopMap, median, shifting_moves, top_map, tops_at
from boltsight.inspection.measurement.readings import Lock
from boltsight.inspection.measurement.template import KEPT_TEMPLATES, SEARCH_STEP_MM, Template, template_of
from boltsight.inspection.measurement.zones import LOCK_REACH, OWN_SHARE
from boltsight.jit import kernel
from boltsight.reference.caps import turned
from boltsight.reference.heads import MeasuredHead

# In mm: a twisted wire is no thicker than this. A pin is thicker on a larger nut, so a step is added.
_THICKEST_MM = 2.8
# In rows: a wider strip without returns has lost a row.
_BLANK_ROWS = 1.6
# Fewer points than this that stand out may have been a glint.
_GLINT_POINTS = 2 * LEAST_POINTS
# These have no side that a wire could pass through.
_NEVER_LOCKED = ("countersunk", "button_head")


#: A `fragment` is thin and lies beside the head at a lock's height, but is not shown to come out of it.
_PieceKind = Literal["pin", "wire", "fragment"]
#: `mixed`: enough of a piece's place shows, and partly with something at its height, as among stray returns.
_State = Literal["there", "gone", "mixed", "hidden"]


class _Piece(NamedTuple):
    points: np.ndarray
    #: How far it stands out, in mm.
    rise: float
    kind: _PieceKind


def has_lock(head: MeasuredHead, spacing: float) -> bool:
    """Whether its stored points show one."""
    return any(piece.kind != "fragment" for piece in _pieces(template_of(head, spacing)))


def may_have_a_lock(head: MeasuredHead, spacing: float) -> bool:
    """Whether its stored points show one, or something that may be a piece of one."""
    return bool(_pieces(template_of(head, spacing)))


def lock_of(template: Template, scan: np.ndarray, spacing: float, turn: float) -> Lock | None:
    """None where it has none to check. `scan` is laid on the template, but for the `turn` of its head in radians."""
    pieces = _pieces(template)
    if not pieces:
        return None
    points = Counter[_State]()
    for piece in pieces:
        if piece.kind == "pin":
            state = _state_of_pin(template, piece, scan, turn)
        else:
            state = _state_of_wire(template, piece, scan, spacing)
        points[state] += len(piece.points)
    if pieces[0].kind == "fragment":
        return None if set(points) == {"there"} else "doubtful"
    if points["gone"] < _GLINT_POINTS:
        return "there" if points["there"] > points["gone"] else "hidden"
    return "gone" if points["gone"] >= points["there"] else "hidden"


def _thickest_mm(template: Template) -> float:
    return _THICKEST_MM + template.shape.step_mm


def _slack_mm(template: Template, piece: _Piece) -> float:
    """How much lower a scan may show it. The shoulder of a nut lies not far under its pin."""
    return max(template.shape.outlier_mm, min(piece.rise, _THICKEST_MM) / 2)


def _state_of_pin(template: Template, pin: _Piece, scan: np.ndarray, turn: float) -> _State:
    state = _state(template, pin, scan, rows=[0])
    if state != "gone":
        return state
    # It lies in its nut's slots, and turns with it where a lever swings. That may be by whole flats.
    turns = turn + np.linspace(0, 2 * np.pi, template.head.symmetry, endpoint=False)
    with_its_nut, *at_other_flats = (_state(template, pin, turned(scan, -each), rows=[0]) for each in turns)
    return "hidden" if {"there", "mixed"} & set(at_other_flats) else with_its_nut


def _state_of_wire(template: Template, wire: _Piece, scan: np.ndarray, spacing: float) -> _State:
    # A thin wire across the travel is missed by a scan that lies a row or two out.
    state = _state(template, wire, scan, rows=[0, -1, 1, -2, 2])
    if state != "gone":
        return state
    under = scan[scan[:, 2] < wire.points[:, 2].min() - _slack_mm(template, wire)]
    # A faster pass has only its rows farther apart.
    row_mm = spacing**2 / template.shape.spacing
    return "hidden" if _could_hide(template, wire.points, under, row_mm) else "gone"


def _state(template: Template, piece: _Piece, scan: np.ndarray, rows: list[int]) -> _State:
    """It is there if it is at any of these shifts along the travel. The first of them is none."""
    tops = top_map(scan, LOCK_REACH * template.shape.radius, template.shape.cell_mm)
    moves = shifting_moves([0], [row * tops.cell_mm for row in rows])
    there, gone, gone_in_place = _counts(tops, piece.points, moves, _slack_mm(template, piece), _thickest_mm(template))
    if there + gone_in_place < LEAST_POINTS / 2:
        return "hidden"
    if gone_in_place > CLEAR_MAJORITY * (there + gone_in_place):
        return "gone"
    return "there" if there > CLEAR_MAJORITY * (there + gone) else "mixed"


@kernel
def _counts(tops: TopMap, points: np.ndarray, moves: np.ndarray, slack: float, thickest: float) -> tuple[int, int, int]:
    """A piece's points that are there and that are gone, at the move that shows most; and those gone at the first."""
    own = tops_at(tops.own, tops.cell_mm, points, moves)
    near = tops_at(tops.near, tops.cell_mm, points, moves)
    there, gone = np.zeros(len(moves), np.int64), np.zeros(len(moves), np.int64)
    best = 0
    for m in range(len(moves)):
        for p in range(len(points)):
            # What lies higher than a lock is thick covers it.
            there[m] += -slack < own[m, p] - points[p, 2] < thickest
            # A point whose own cell is low and a neighbour's high says nothing: that may be the lock or a stray.
            gone[m] += own[m, p] > -np.inf and near[m, p] - points[p, 2] <= -slack
        best = m if there[m] > there[best] else best
    return there[best], gone[best], gone[0]


def _could_hide(template: Template, wire: np.ndarray, under: np.ndarray, row_mm: float) -> bool:
    """A thin one can lie between two rows. One that gave no return leaves a blank strip in what lies under it."""
    middle, axes = _line_through(wire)
    wire_across, wire_along = ((wire[:, :2] - middle) @ axes).T
    across, along = ((under[:, :2] - middle) @ axes).T
    row_across_mm = row_mm * abs(axes[1, 0])
    if np.ptp(np.quantile(wire_across, (0.1, 0.9))) < row_across_mm:
        return True
    half_band = _thickest_mm(template)
    is_beside = (wire_along.min() < along) & (along < wire_along.max()) & (abs(across) < half_band)
    edges = np.r_[-half_band, np.sort(across[is_beside]), half_band]
    is_at_the_wire = (edges[1:] > -SEARCH_STEP_MM) & (edges[:-1] < SEARCH_STEP_MM)
    return bool(np.diff(edges)[is_at_the_wire].max() > _BLANK_ROWS * max(row_across_mm, template.shape.cell_mm))


def _line_through(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """In plan: their middle, and as columns the directions across and along them."""
    return points[:, :2].mean(axis=0), np.linalg.eigh(np.cov(points[:, :2].T))[1]


@lru_cache(maxsize=KEPT_TEMPLATES)
def _pieces(template: Template) -> list[_Piece]:
    """All are of one kind: its pin, else its wires, else any fragments."""
    if template.head.kind in _NEVER_LOCKED or not template.head.may_be_locked:
        return []
    rows = _thin_rows(template)
    if len(rows) < LEAST_POINTS:
        return []
    # Drawn in to the head's side, a wire is one cluster, whatever gaps glare has left along it.
    drawn_in = template.points[rows]
    drawn_in[:, :2] *= template.shape.radius / np.maximum(template.radial[rows, None], template.shape.radius)
    labels = geometry.euclidean_clusters(drawn_in, _THICKEST_MM / 2)
    clusters = [rows[labels == label] for label in np.flatnonzero(np.bincount(labels) >= LEAST_POINTS)]
    of_pin = [each for each in clusters if _is_of_a_pin(template, each)]
    if of_pin:
        # Its eye and its legs come and go together.
        return [_piece(template, np.concatenate(of_pin), "pin")]
    if wires := [_piece(template, each, "wire") for each in clusters if _is_a_wire(template, each)]:
        return wires
    # Every lock reaches away from its head. Dirt on the top does not.
    beside = (each[template.radial[each] > template.shape.reach] for each in clusters)
    return [_piece(template, each, "fragment") for each in beside if len(each) >= LEAST_POINTS]


def _thin_rows(template: Template) -> np.ndarray:
    """The points that stand out at a lock's height, on the head or with lower ones to their left and their right."""
    least_rise = max(template.shape.step_mm, template.shape.outlier_mm)
    thickest = _thickest_mm(template)
    # A wire lies on the top at most. A pin's eye stands over its nut.
    highest = 2 * thickest if template.shape.top_from else _THICKEST_MM
    rows = np.flatnonzero(template.rises > least_rise)
    z = template.points[rows, 2]
    rows = rows[(-OWN_SHARE * template.head.depth < z) & (z < highest)]
    # A pin's eye is wide.
    if len(rows) < LEAST_POINTS or template.head.kind == "castle_nut":
        return rows
    points, radial = template.points[rows], template.radial[rows]
    angles = (thickest + template.shape.cell_mm) / np.maximum(radial, template.shape.radius)
    sides = turned(points, -angles), turned(points, angles)
    beside = np.concatenate(
        [tops_at(template.tops.near, template.shape.cell_mm, each, np.zeros((1, 3))) for each in sides]
    )
    is_thin = (beside < points[:, 2] - least_rise).all(axis=0)
    return rows[is_thin | (radial < template.shape.radius)]


def _is_of_a_pin(template: Template, rows: np.ndarray) -> bool:
    """Its eye and its legs begin at the side of a castle nut, and end before a lock's reach does. A pipe runs on."""
    radial = template.radial[rows]
    sticks_out = radial.min() < template.shape.reach and radial.max() > template.shape.radius + template.shape.step_mm
    return bool(
        template.head.kind == "castle_nut"
        and sticks_out
        and radial.max() < LOCK_REACH * template.shape.radius - template.shape.cell_mm
    )


def _is_a_wire(template: Template, rows: np.ndarray) -> bool:
    """It comes out of the head. A pipe, an edge or a neighbour's wire runs past it."""
    rows = rows[template.radial[rows] > template.shape.radius]
    if len(rows) < LEAST_POINTS:
        return False
    points, radial = template.points[rows], template.radial[rows]
    middle, axes = _line_through(points)
    across, along = ((points[:, :2] - middle) @ axes).T
    aims_at_the_head = abs(middle @ axes[:, 0]) < template.shape.radius
    # The farther from the head it begins, as behind a shadow, the longer it has to be.
    is_long = np.ptp(radial) > max(_thickest_mm(template), radial.min() - template.shape.reach)
    is_slender = along.std() > 2 * across.std()
    # A wire floats, so most of it is nearer to its own top than to the seat. A glint rises from the seat.
    low, high = np.quantile(template.rises[rows], (0.25, 0.9))
    return bool(aims_at_the_head and is_long and is_slender and low > high / 2)


def _piece(template: Template, rows: np.ndarray, kind: _PieceKind) -> _Piece:
    """Only its points that are clear of the head, if there are enough: a turn could change the others."""
    clear = rows[template.radial[rows] > template.shape.reach]
    points = template.points[clear if len(clear) >= _GLINT_POINTS else rows]
    return _Piece(points, median(template.rises[rows]), kind)
