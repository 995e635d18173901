"""Locking wire and split pins: thin things that stand out from a stored head, and reach away from it."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from boltsight import geometry
from boltsight.geometry.rings import distances_from_axis
from boltsight.inspection.measurement import surface_fit
from boltsight.inspection.measurement.readings import Lock
from boltsight.inspection.measurement.surface_fit import median
from boltsight.inspection.measurement.template import KEPT_TEMPLATES, Template, template_of
from boltsight.reference.heads import MeasuredHead


@dataclass(frozen=True)
class _Rules:
    #: It stands over the head's counterparts by this many mm, radii and standard deviations of the noise.
    rise_mm: float = 1.2
    rise: float = 0.12
    rise_sigmas: float = 6.0
    #: Both its sides are lower at this many mm from a point of it, and this many radii more.
    half_width_mm: float = 2.6
    half_width: float = 0.12
    #: Its points are this many cells apart at most, and so many times that along it, where glare breaks it.
    gap_cells: float = 2.2
    gap_along: float = 3.0
    #: It ends beyond so many radii, which a glint on the top does not. It runs outward for so many, and so many times
    #: the gap more that a shadow leaves between it and the head. The corner of a neighbour does not.
    ends: float = 1.05
    runs: float = 0.35
    runs_a_gap: float = 1.0
    #: A split pin's eye and legs lie close to their nut. A neighbour's end beyond so many radii.
    pin_runs: float = 0.15
    pin_ends: float = 2.05
    #: A wire floats: most of it is higher than this share of its top. A glint rises from the seat.
    floats: float = 0.5
    #: One that does not reach to within so many radii of the axis spans less than this, seen from there.
    #: A neighbour's wire that runs past spans more.
    touches: float = 1.15
    widest_deg: float = 55.0
    least_points: int = 10
    #: Of a piece, this share has to be seen; and it is gone where this share of that is.
    seen_share: float = 0.1
    gone_share: float = 0.7
    #: What lies this many mm over it hides it.
    covered_mm: float = 4.0
    most_slack_mm: float = 1.5
    #: A wire that begins within this of the head is its own.
    attached_mm: float = 1.5
    #: A strip is blank where it lies this near to a wire's place, and is wider than so many rows and mm.
    strip_mm: float = 1.5
    blank_rows: float = 1.6
    blank_mm: float = 1.1


_RULES = _Rules()
# These have no side that a wire could pass through.
_NEVER_LOCKED = ("countersunk", "button_head")
# In cells. A thin wire across the travel is missed by a scan that lies a row or two out.
_ALONG = np.array([(0, y, 0) for y in (0, -1, 1, -2, 2)], float)
_UNMOVED = _ALONG[:1]
_AROUND = np.array([(np.cos(turn), np.sin(turn), 0) for turn in np.arange(12) * np.pi / 6])


def has_lock(head: MeasuredHead, spacing: float) -> bool:
    """Whether its stored points show one."""
    return bool(_pieces(template_of(head, spacing)))


def lock_of(template: Template, scan: np.ndarray, spacing: float) -> Lock | None:
    """None where it never had one. `scan` is laid on the template."""
    if not (pieces := _pieces(template)):
        return None
    least_rise = _least_rise(template)
    tops = surface_fit.tops_of(scan, template.lock_reach, template.top_cell)
    if template.head.kind == "castle_nut":  # its eye and its legs come and go together
        return _state(np.concatenate([piece for piece, _ in pieces]), tops, _slack(pieces, least_rise), _UNMOVED)
    states, attached = list[Lock](), list[Lock]()
    for piece, rise in pieces:
        state = _state(piece, tops, slack := _slack([(piece, rise)], least_rise), _ALONG * tops.cell_mm)
        # A faster pass has only its rows farther apart.
        if state == "gone" and _could_hide(
            piece, scan[scan[:, 2] < piece[:, 2].min() - slack], spacing**2 / template.spacing
        ):
            state = "hidden"
        states.append(state)
        attached += [state] * bool(distances_from_axis(piece).min() < template.reach + _RULES.attached_mm)
    # Beside a wire that runs up to the head, a piece that lies apart was a glint.
    states = attached or states
    return "gone" if "gone" in states else "there" if "there" in states else "hidden"


def _least_rise(template: Template) -> float:
    return max(_RULES.rise_mm, _RULES.rise * template.radius, _RULES.rise_sigmas * template.noise)


def _slack(pieces: list[tuple[np.ndarray, float]], least_rise: float) -> float:
    """How much lower a scan may show it. The shoulder of a nut lies not far under its pin."""
    return max(0.7 * least_rise, min(_RULES.most_slack_mm, *(rise / 2 for _, rise in pieces)))


def _state(piece: np.ndarray, tops: surface_fit.Tops, slack: float, moves: np.ndarray) -> Lock:
    """It is there if it is at any of the `moves`. The first of them is none."""
    over, near = (surface_fit.heights_at(each, tops.cell_mm, piece, moves) - piece[:, 2] for each in tops[:2])
    # A point whose own cell is low and a neighbour's high says nothing: that may be the lock, the head or a stray.
    there = np.count_nonzero((over > -slack) & (over < _RULES.covered_mm), axis=1).max()
    gone = np.count_nonzero((over[0] > -np.inf) & (near[0] <= -slack))
    if there + gone < max(_RULES.least_points / 2, _RULES.seen_share * len(piece)):
        return "hidden"
    return "there" if gone <= _RULES.gone_share * (there + gone) else "gone"


def _could_hide(wire: np.ndarray, under: np.ndarray, row_mm: float) -> bool:
    """A thin one can lie between two rows. One that gave no return leaves a blank strip in what lies under it."""
    middle = wire[:, :2].mean(axis=0)
    across, along = np.linalg.eigh(np.cov(wire[:, :2].T))[1].T
    (own_across, own_along), (aside, on) = (
        ((each[:, :2] - middle) @ np.array([across, along]).T).T for each in (wire, under)
    )
    row_mm *= abs(across[1])
    if np.ptp(np.quantile(own_across, (0.1, 0.9))) < row_mm:
        return True
    reach = _RULES.strip_mm
    places = np.sort(aside[(own_along.min() < on) & (on < own_along.max()) & (abs(aside) < 3 * reach)])
    gaps = np.diff(edges := np.r_[-3 * reach, places, 3 * reach])[(edges[1:] > -reach) & (edges[:-1] < reach)]
    return bool(gaps.max() > max(_RULES.blank_rows * row_mm, _RULES.blank_mm))


@lru_cache(maxsize=KEPT_TEMPLATES)
def _pieces(template: Template) -> list[tuple[np.ndarray, float]]:
    """The points of each, and how far they stand out."""
    if template.head.kind in _NEVER_LOCKED:
        return []
    least_rise = _least_rise(template)
    may_be_a_lock = (template.rises > least_rise) & (template.points[:, 2] < _highest_lock(template))
    points, rises = (each[may_be_a_lock] for each in (template.points, template.rises))
    if len(points) < _RULES.least_points:
        return []
    moves = _AROUND * (_RULES.half_width_mm + _RULES.half_width * template.radius)
    beside = surface_fit.heights_at(template.tops.own, template.top_cell, points, moves)
    is_lower, is_seen = beside < points[:, 2] - least_rise, beside > -np.inf
    is_thin = (is_lower[:6] & is_lower[6:] & (is_seen[:6] | is_seen[6:])).any(axis=0)
    points, rises = (each[is_thin | (distances_from_axis(points) < template.radius)] for each in (points, rises))
    if len(points) < _RULES.least_points:
        return []
    labels = geometry.euclidean_clusters(_drawn_in(points, template.radius), _RULES.gap_cells * template.top_cell)
    pieces = (labels == label for label in np.flatnonzero(np.bincount(labels) >= _RULES.least_points))
    is_clear = distances_from_axis(points) > template.reach
    return [
        (points[piece & is_clear if (piece & is_clear).sum() >= _RULES.least_points else piece], median(rises[piece]))
        for piece in pieces
        if _is_a_lock(template, points[piece], rises[piece])
    ]


def _highest_lock(template: Template) -> float:
    """A wire lies on the top at most, and a pin under the tip of its stud. A pipe that runs over the head is higher."""
    middle = template.points[template.out < template.radius / 2, 2]
    tip = median(middle) if template.head.shape.middle == "stud" else 0.0
    return max(tip, 0.0) + _RULES.half_width_mm


def _drawn_in(points: np.ndarray, radius: float) -> np.ndarray:
    """Beyond the head, nearer to the axis."""
    out = np.maximum(distances_from_axis(points), radius)
    shares = (radius + (out - radius) / _RULES.gap_along) / out
    return np.column_stack([points[:, :2] * shares[:, None], points[:, 2]]).astype(np.float32)


def _is_a_lock(template: Template, points: np.ndarray, rises: np.ndarray) -> bool:
    out, plan = distances_from_axis(points) / template.radius, points[:, :2] @ (1, 1j)
    gap, is_pin = max(0.0, out.min() - template.reach / template.radius), template.head.kind == "castle_nut"
    runs_out = np.ptp(out) > (_RULES.pin_runs if is_pin else _RULES.runs) + _RULES.runs_a_gap * gap
    if not runs_out or out.max() <= _RULES.ends:
        return False
    if is_pin:
        return bool(out.max() < _RULES.pin_ends)
    low, high = np.quantile(rises[out > _RULES.ends], (0.25, 0.9))
    leads_away = out.min() < _RULES.touches or np.ptp(np.angle(plan / plan.mean(), deg=True)) < _RULES.widest_deg
    return bool(leads_away and low > _RULES.floats * high)
