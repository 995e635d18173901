"""Lays a scan's points on a stored fastener: first on all of its patch, and then on its head alone."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from boltsight import geometry
from boltsight.geometry import blocks
from boltsight.geometry.rings import distances_from_axis, ring
from boltsight.inspection.measurement import surface_fit
from boltsight.inspection.measurement.lifts import FaceLevel, over, ring_level, seat_level, seat_of
from boltsight.inspection.measurement.locks import lock_of
from boltsight.inspection.measurement.marks import flats_turned
from boltsight.inspection.measurement.readings import Lift, Measurement, Presence, Reading
from boltsight.inspection.measurement.seats import head_is_gone, seat_is_empty, shows_hole_or_stud
from boltsight.inspection.measurement.surface_fit import STRETCH, TURN, Relief, X, Y, Z
from boltsight.inspection.measurement.template import Template, reach_of, some, template_of, thinned
from boltsight.inspection.measurement.turns import Turning, likeliest_turn, turning_of
from boltsight.jit import kernel
from boltsight.reference.heads import MeasuredHead, within_a_flat


class _Fitting(NamedTuple):
    """Each tuple has the standard deviations of a pose's entries."""

    patch: tuple[float, ...] = (2.0, 2.0, 1e-6, 0.06, 0.02, 3.0, 0.04, 0.04)
    middle: tuple[float, ...] = (1.0, 1.0, 1e-6, 0.03, 1e-6, 1e-6, 1e-6, 1e-6)
    head: tuple[float, ...] = (0.6, 0.6, 0.3, 0.03, 0.01, 1e-6, 1e-6, 1e-6)
    #: The patch is first tried at so many cells to each side, with so many of its points; and then fitted with these.
    tried_cells: int = 2
    trying_points: int = 260
    patch_points: int = 900
    blunt_points: int = 800
    head_points: int = 1700
    #: The least error of a height, in mm. Under it, noise in a flat image would pass for an edge.
    coarse_floor: float = 0.5
    fine_floor: float = 0.25


@dataclass(frozen=True)
class _Zones:
    """In radii."""

    top: float = 0.95
    outside_stud: float = 0.72
    #: A recess's floor, and what lies under a collar, are deeper than this.
    deepest_top: float = 0.55
    stud: float = 0.44
    #: A height is on a face where the stored ones about it scatter by less than this many mm, beyond their noise.
    flat_mm: float = 0.25


class _Demands(NamedTuple):
    #: The share of the top that has to be seen, or so many flat points of it; and the share of those that lie on it.
    top_seen: float = 0.15
    top_points: int = 18
    top_sectors: int = 5
    on_top: float = 0.7
    #: Of at least so many points that should lie over or under the top, the share that may not.
    shaped_points: int = 15
    misshapen: float = 0.35
    #: No head sinks by this share of its height. A wide lid seems to have, as it is taken for the seat.
    sunk: float = 0.6
    #: The fit's own sigma takes every edge point for a coin's toss, which overstates it; but it leaves out the
    #: stored edges' error, and a grid of points that lines up with a flat.
    model_factor: float = 1.1
    sector_factor: float = 1.2
    least_sigma_deg: float = 0.45
    #: A flat that lines up with the points' grid can turn unseen. That adds this share of one spacing at its rim.
    grid_share: float = 0.18
    #: A stretch is fitted as if it were even. What that leaves is its square times so many degrees.
    stretch_deg: float = 50.0
    #: So many of the twelve sectors about a recess have to be seen.
    rim_sectors: int = 10
    #: A surface that lies farther than this from where the seat is expected is a lid, and not the seat.
    seat_mm: float = 7.0


_FITTING, _ZONES, _DEMANDS = _Fitting(), _Zones(), _Demands()
_STEPS = np.arange(-_FITTING.tried_cells, _FITTING.tried_cells + 1.0)
_LEVEL = np.arange(8) >= Z
_SHIFTS = np.array([(x, y) for x in _STEPS for y in _STEPS])


@dataclass(frozen=True, eq=False)
class Comparison:
    measurement: Measurement
    #: The scan's points, laid on the stored seat, from the stored head's center.
    offsets: np.ndarray = field(repr=False)


def compare(head: MeasuredHead, stored_spacing: float, offsets: np.ndarray, spacing: float) -> Comparison:
    """`offsets` is (N, 3) float32 points from where the head's center is expected, to within 3 mm."""
    offsets, scan = thinned(offsets, head, spacing)
    if not len(ring(scan, distances_from_axis(scan), 0, reach_of(head) * head.radius, -np.inf, np.inf)):
        return Comparison(Measurement("blank"), offsets)
    if not len(head.patch):
        return Comparison(Measurement("hole" if seat_is_empty(head, scan, spacing) else "obscured"), offsets)
    template = template_of(head, stored_spacing)
    pose = _place(scan, template.coarse, template.reach, max(_FITTING.coarse_floor, 3 * template.noise))
    # Without its head, the patch may have been fitted askew.
    levelled, found = surface_fit.posed(scan, pose * _LEVEL), _Head(template, surface_fit.posed(scan, pose), spacing)
    if abs(pose[Z]) < _DEMANDS.seat_mm and head_is_gone(template, levelled, spacing):
        presence: Presence = "hole" if shows_hole_or_stud(levelled, head.radius) else "bare"
        return Comparison(Measurement(presence), geometry.transform(levelled, template.to_offsets))
    measured = found.measure(float(pose[STRETCH])) or Measurement("obscured")
    return Comparison(measured, geometry.transform(found.scan, template.to_offsets))


@kernel
def _place(scan: np.ndarray, relief: Relief, reach: float, floor: float) -> np.ndarray:
    """The pose that lays the scan on the whole patch, which a turn of the head hardly changes."""
    pose, few, count = np.zeros(8), some(scan, _FITTING.patch_points), 0
    errors, out = surface_fit.residuals(few, relief, 0.0)[0], distances_from_axis(few)
    for p in range(len(few)):
        errors[count], count = errors[p], count + (np.isfinite(errors[p]) & (out[p] > reach))
    pose[Z], trials, least = blocks.median(errors[:count]), np.zeros((len(_SHIFTS), 3)), np.inf
    for t in range(len(trials)):
        trials[t, X], trials[t, Y] = _SHIFTS[t, X] * relief.cell_mm, _SHIFTS[t, Y] * relief.cell_mm
    losses = surface_fit.losses(surface_fit.posed(some(few, _FITTING.trying_points), pose), relief, trials, 2 * floor)
    for t in range(len(trials)):
        cost = 0.3 * np.hypot(trials[t, X], trials[t, Y])
        for loss in losses[t]:
            cost += loss
        if cost < least:
            least, pose[X], pose[Y] = cost, trials[t, X], trials[t, Y]
    surface_fit.fit(few, relief, pose, _FITTING.patch, floor, 4)
    return pose


@kernel
def _fit_head(
    on_head: np.ndarray, blunt: Relief, turning: Turning, has_sides: bool, lift: float, floor: float
) -> tuple[np.ndarray, float]:
    """The pose, and its turn's standard deviation, which is NaN where it shows none.

    It is first fitted on a blunt image, which reaches a head that the shadows have put a little out of place.
    """
    pose, points = np.zeros(8), some(on_head, _FITTING.head_points)
    pose[Z], few = lift, some(points, _FITTING.blunt_points)
    surface_fit.fit(few, blunt, pose, _FITTING.middle, 2 * floor, 3)
    pose[TURN] = likeliest_turn(turning, surface_fit.posed(few if has_sides else points, pose), 0.0, floor)[0]
    surface_fit.fit(few, blunt, pose, _FITTING.head, 2 * floor, 2)
    covariance, pulls = surface_fit.fit(points, turning.relief, pose, _FITTING.head, floor, 4)
    pose[TURN], spread = likeliest_turn(turning, surface_fit.posed(points, pose), pose[TURN], floor)
    squares = 0.0
    for pull in pulls:
        moved = 0.0
        for a in range(8):
            moved += pull[a] * covariance[TURN, a]
        squares += moved * moved
    by_model, by_sectors = (
        _DEMANDS.model_factor * np.sqrt(covariance[TURN, TURN]),
        _DEMANDS.sector_factor * np.sqrt(squares),
    )
    return pose, spread if np.isnan(spread) else max(by_model, by_sectors, spread)


@kernel
def _misshapen(
    on_head: np.ndarray, relief: Relief, turn: float, lift: float, floor: float, least: float
) -> tuple[int, int]:
    """How many points should lie `least` over or under the top, and how many of those are not where they should."""
    (errors, variances), shaped, off = surface_fit.residuals(on_head, relief, turn), 0, 0
    for p in range(len(on_head)):
        limit = 9 * (variances[p] + floor * floor)
        is_shaped = (on_head[p, 2] - errors[p]) ** 2 > max(limit, least * least)
        shaped, off = shaped + is_shaped, off + (is_shaped & (min(errors[p] ** 2, (errors[p] - lift) ** 2) > limit))
    return shaped, off


class _Head:
    """`scan` is moved on as the fits improve. Its heights stay those over the seat."""

    def __init__(self, template: Template, scan: np.ndarray, spacing: float) -> None:
        self._template, self.scan, self._spacing = template, scan, max(spacing, template.spacing)
        self._floor = max(_FITTING.fine_floor, 3 * template.noise)
        self._flat = _ZONES.flat_mm**2 + 4 * template.noise**2

    def measure(self, stretch: float) -> Measurement | None:
        """None where the head is not there to be seen. The scan has been drawn out along y by a share already."""
        template, radius = self._template, self._template.radius
        on_head = template.turning_with_it(self.scan)
        if not len((top := self._top(on_head, 0.0)).errors):
            return None
        pose, turn = self._fit(on_head, top.level)
        self.scan, on_head = surface_fit.posed(self.scan, pose), surface_fit.posed(on_head, pose)
        top = self._top(on_head, pose[TURN])
        if not self._is_seen(top) or not self._is_shaped(on_head, pose[TURN], top.level, bool(turn)):
            return None
        inner, height = template.reach + template.coarse.cell_mm, float(template.head.height or 0)
        seat = seat_of(seat_level(self.scan, template.coarse, inner, radius, height, 2 * self._flat))
        ripple = seat.ripple if seat else top.noise**2 / 4
        lift = seat.lift_of(top) if seat else None
        stud_lift = self._over_stud(on_head, pose[TURN], top, ripple)
        turn = turn and self._with_unseen_errors(turn, (1 + stretch) * (1 + pose[STRETCH]) - 1, on_head)
        flats = flats_turned(template, on_head, top.level, pose[TURN]) if turn else None
        return Measurement("there", turn, flats, lift, stud_lift, lock_of(template, self.scan, self._spacing))

    def _with_unseen_errors(self, turn: Reading, stretch: float, on_head: np.ndarray) -> Reading | None:
        """None where a part of a recess's rim is hidden, as the edge of that shadow would pass for the recess's."""
        template = self._template
        if template.head.shape.middle == "recess" and not all(map(self._shows_its_rim, (template.own, on_head))):
            return None
        by_grid = _DEMANDS.grid_share * math.degrees(self._spacing / template.radius)
        by_stretch = _DEMANDS.stretch_deg * stretch**2
        return Reading(turn.value, math.hypot(turn.sigma, _DEMANDS.least_sigma_deg, by_grid, by_stretch))

    def _shows_its_rim(self, points: np.ndarray) -> bool:
        radius = self._template.radius
        rim = ring(points, distances_from_axis(points), self._template.shaped_reach, radius, -radius, radius / 4)
        bearings = np.arctan2(rim[:, 1], rim[:, 0]) // (2 * np.pi / surface_fit.SECTORS)
        return len(np.unique(bearings)) >= _DEMANDS.rim_sectors

    def _fit(self, on_head: np.ndarray, lift: float) -> tuple[np.ndarray, Reading | None]:
        head, turning = self._template.head, turning_of(self._template, self._spacing)
        pose, sigma = _fit_head(on_head, self._template.blunt, turning, bool(head.shape.sides), lift, self._floor)
        pose[Z] = 0
        if math.isnan(sigma):
            return pose, None
        degrees = float(within_a_flat(math.degrees(pose[TURN]), head.symmetry))
        pose[TURN] = math.radians(degrees)
        return pose, Reading(degrees, math.degrees(sigma))

    def _top(self, on_head: np.ndarray, turn: float) -> FaceLevel:
        radius = self._template.radius
        zone = self._inner * radius, _ZONES.top * radius
        return ring_level(on_head, self._template.folded, turn, zone, _ZONES.deepest_top * radius, self._flat)

    @property
    def _inner(self) -> float:
        return _ZONES.outside_stud * (self._template.head.shape.middle == "stud")

    def _is_seen(self, top: FaceLevel) -> bool:
        template = self._template
        stored = template.count_between(self._inner * template.radius, template.radius)
        points = 2 * top.noise**2 / top.variance * (self._spacing / template.spacing) ** 2
        is_flat = top.noise < 4 * template.noise + 0.04 * template.radius and top.share > _DEMANDS.on_top
        is_enough = points > min(_DEMANDS.top_points, _DEMANDS.top_seen * stored / 2)
        return is_flat and len(top.errors) >= _DEMANDS.top_sectors and is_enough

    def _is_shaped(self, on_head: np.ndarray, turn: float, lift: float, has_turn: bool) -> bool:
        """Whether what lies beside and within the top is as it was. A lid, or a bare seat, has a top too."""
        template = self._template
        shaped, off = _misshapen(on_head, template.folded, turn, lift, self._floor, 0.1 * template.radius)
        if shaped < _DEMANDS.shaped_points:
            return has_turn
        lowest = _DEMANDS.sunk * template.head.depth if has_turn else 2 * self._floor
        return bool(off < _DEMANDS.misshapen * shaped and lift > -lowest)

    def _over_stud(self, on_head: np.ndarray, turn: float, top: FaceLevel, ripple: float) -> Lift | None:
        if not self._inner:
            return None
        zone = 0.0, _ZONES.stud * self._template.radius
        stud = ring_level(on_head, self._template.folded, turn, zone, np.inf, self._flat)
        return over(top, stud, ripple) if len(stud.errors) else None
