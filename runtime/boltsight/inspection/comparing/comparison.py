"""Lays a scan's points on a stored fastener: first on all of its patch, and then on its head alone."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from boltsight import geometry
from boltsight.bolts.tops import distances_from_axis
from boltsight.inspection.comparing import reliefs
from boltsight.inspection.comparing.lifts import FaceLevel, Reading, level_of, over, seat_of
from boltsight.inspection.comparing.locks import Lock, lock_of
from boltsight.inspection.comparing.marks import flats_turned
from boltsight.inspection.comparing.reliefs import STRETCH, TURN, X, Y, Z, median
from boltsight.inspection.comparing.seats import head_is_gone, seat_is_empty, shows_hole_or_stud
from boltsight.inspection.comparing.template import Template, frame_of, in_frame, reach_of, some, template_of, thinned
from boltsight.inspection.comparing.turns import likeliest_turn
from boltsight.reference.heads import NO_POINTS, MeasuredHead, within_a_flat


@dataclass(frozen=True)
class _Fitting:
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
    #: A flange turns and lifts with its head, and reaches up to here.
    flange: float = 2.0
    over_seat_mm: float = 0.5
    #: A height is on a face where the stored ones about it scatter by less than this many mm, beyond their noise.
    flat_mm: float = 0.25


@dataclass(frozen=True)
class _Demands:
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
    least_sigma_deg: float = 0.25
    #: A surface that lies farther than this from where the seat is expected is a lid, and not the seat.
    seat_mm: float = 7.0


_FITTING, _ZONES, _DEMANDS = _Fitting(), _Zones(), _Demands()
_STEPS = np.arange(-_FITTING.tried_cells, _FITTING.tried_cells + 1.0)
_LEVEL = np.arange(8) >= Z
_SHIFTS = np.array([(x, y, 0) for x in _STEPS for y in _STEPS])


@dataclass(frozen=True)
class Lift:
    """How far the top face rose against the part, and for a nut also against the tip of its stud."""

    over_seat: Reading | None = None
    over_stud: Reading | None = None


@dataclass(frozen=True, eq=False)
class Comparison:
    #: `blank`: no points. `empty`: its hole or stud shows, and `bare`: only metal does.
    #: `obscured`: too little of it does, or something else is there.
    state: Literal["blank", "empty", "bare", "obscured", "there"]
    #: The scan's points, laid on the stored seat, from the stored head's center.
    offsets: np.ndarray = field(default_factory=lambda: NO_POINTS, repr=False)
    #: In degrees, the smallest turn that looks the same; and the whole flats that marks add to it, if any tell.
    turn: Reading | None = None
    flats: int | None = None
    lift: Lift = Lift()
    lock: Lock | None = None
    #: By what share the scan had to be drawn out along y, to fit.
    stretch: float = 0.0


def compare(head: MeasuredHead, stored_spacing: float, offsets: np.ndarray, spacing: float) -> Comparison:
    """`offsets` is (N, 3) float32 points from where the head's center is expected, to within 3 mm."""
    offsets = thinned(offsets, head, spacing)
    scan = in_frame(offsets, head)
    if not (distances_from_axis(scan) < reach_of(head) * head.radius).any():
        return Comparison("blank", offsets)
    if not len(head.patch):
        return Comparison("empty" if seat_is_empty(head, scan, spacing) else "obscured", offsets)
    template, back = template_of(head, stored_spacing), np.linalg.inv(frame_of(head))
    pose = _place(template, scan)
    # Without its head, the patch may have been fitted askew.
    levelled, found = reliefs.posed(scan, pose * _LEVEL), _Head(template, reliefs.posed(scan, pose), spacing)
    if abs(pose[Z]) < _DEMANDS.seat_mm and head_is_gone(template, levelled, spacing):
        return Comparison(
            "empty" if shows_hole_or_stud(levelled, head.radius) else "bare", geometry.transform(levelled, back)
        )
    measured = found.measure() or Comparison("obscured")
    stretch = (1 + pose[STRETCH]) * (1 + measured.stretch) - 1
    return replace(measured, offsets=geometry.transform(found.scan, back), stretch=float(stretch))


def _place(template: Template, scan: np.ndarray) -> np.ndarray:
    """The pose that lays the scan on the whole patch, which a turn of the head hardly changes."""
    pose, few, relief = np.zeros(8), some(scan, _FITTING.patch_points), template.coarse
    errors = reliefs.residuals(few, relief, 0.0)[0]
    around = np.isfinite(errors) & (distances_from_axis(few) > template.reach)
    pose[Z], floor = median(errors[around]), max(_FITTING.coarse_floor, 3 * template.noise)
    trials = _SHIFTS * relief.cell_mm
    losses = reliefs.losses(reliefs.posed(some(few, _FITTING.trying_points), pose), relief, trials, 2 * floor).sum(
        axis=1
    )
    pose[[X, Y]] = trials[(losses + 0.3 * np.hypot(trials[:, X], trials[:, Y])).argmin(), :2]
    reliefs.fit(few, relief, pose, np.array(_FITTING.patch), floor, 4)
    return pose


class _Head:
    """`scan` is moved on as the fits improve. Its heights stay those over the seat."""

    def __init__(self, template: Template, scan: np.ndarray, spacing: float) -> None:
        self._template, self.scan, self._spacing = template, scan, max(spacing, template.spacing)
        self._floor = max(_FITTING.fine_floor, 3 * template.noise)
        self._flat = _ZONES.flat_mm**2 + 4 * template.noise**2

    def measure(self) -> Comparison | None:
        """None where the head is not there to be seen."""
        template = self._template
        on_head = self.scan[template.turns_with_it(self.scan)]
        if (top := self._top(on_head, 0.0)) is None:
            return None
        pose, turn = self._fit(some(on_head, _FITTING.head_points), top.level)
        pose[Z] = 0
        self.scan, on_head = reliefs.posed(self.scan, pose), reliefs.posed(on_head, pose)
        top = self._top(on_head, pose[TURN])
        if top is None or not self._is_seen(top) or not self._is_shaped(on_head, pose[TURN], top.level, bool(turn)):
            return None
        seat, stud = seat_of(self._seat()), self._stud(on_head, pose[TURN])
        ripple = seat.ripple if seat else top.noise**2 / 4
        lift = Lift(seat.lift_of(top) if seat else None, over(top, stud, ripple) if stud else None)
        flats = flats_turned(template, on_head - np.array([0, 0, top.level], np.float32), pose[TURN]) if turn else None
        lock = lock_of(template, self.scan, self._spacing)
        return Comparison("there", turn=turn, flats=flats, lift=lift, lock=lock, stretch=float(pose[STRETCH]))

    def _fit(self, points: np.ndarray, lift: float) -> tuple[np.ndarray, Reading | None]:
        """First on a blunt image, which reaches a head that the shadows have put a little out of place."""
        template, pose, few = self._template, np.zeros(8), some(points, _FITTING.blunt_points)
        pose[Z], rough = lift, few if template.head.shape.sides else points
        reliefs.fit(few, template.blunt, pose, np.array(_FITTING.middle), 2 * self._floor, 3)
        pose[TURN] = likeliest_turn(template, reliefs.posed(rough, pose), 0.0, self._floor, self._spacing)[0]
        reliefs.fit(few, template.blunt, pose, np.array(_FITTING.head), 2 * self._floor, 2)
        covariance, pulls = reliefs.fit(points, template.folded, pose, np.array(_FITTING.head), self._floor, 4)
        pose[TURN], spread = likeliest_turn(
            template, reliefs.posed(points, pose), pose[TURN], self._floor, self._spacing
        )
        if spread is None:
            return pose, None
        by_model = _DEMANDS.model_factor * covariance[TURN, TURN] ** 0.5
        by_sectors = _DEMANDS.sector_factor * float(np.linalg.norm(pulls @ covariance[TURN]))
        sigma = np.hypot(np.degrees(max(by_model, by_sectors, spread)), _DEMANDS.least_sigma_deg)
        degrees = float(within_a_flat(np.degrees(pose[TURN]), template.head.symmetry))
        pose[TURN] = np.radians(degrees)
        return pose, Reading(degrees, float(sigma))

    def _top(self, on_head: np.ndarray, turn: float) -> FaceLevel | None:
        (errors, variances), radius = reliefs.residuals(on_head, self._template.folded, turn), self._template.radius
        out, stored = distances_from_axis(on_head), on_head[:, 2] - errors
        on_top = (self._inner * radius <= out) & (out < _ZONES.top * radius) & (variances < self._flat)
        on_top &= abs(stored) < _ZONES.deepest_top * radius
        return level_of(on_head[on_top], errors[on_top], variances[on_top])

    @property
    def _inner(self) -> float:
        return _ZONES.outside_stud * (self._template.head.shape.middle == "stud")

    def _is_seen(self, top: FaceLevel) -> bool:
        template = self._template
        stored = np.count_nonzero((self._inner * template.radius <= template.out) & (template.out < template.radius))
        points = (2 * top.noise**2 / top.variances).sum() * (self._spacing / template.spacing) ** 2
        is_flat = top.noise < 4 * template.noise + 0.04 * template.radius and top.share > _DEMANDS.on_top
        return bool(
            is_flat
            and len(top.errors) >= _DEMANDS.top_sectors
            and points > min(_DEMANDS.top_points, _DEMANDS.top_seen * stored / 2)
        )

    def _is_shaped(self, on_head: np.ndarray, turn: float, lift: float, has_turn: bool) -> bool:
        """Whether what lies beside and within the top is as it was. A lid, or a bare seat, has a top too."""
        errors, variances = reliefs.residuals(on_head, self._template.folded, turn)
        spread = np.sqrt(variances + self._floor**2)
        shaped = abs(on_head[:, 2] - errors) > np.maximum(3 * spread, 0.1 * self._template.radius)
        if np.count_nonzero(shaped) < _DEMANDS.shaped_points:
            return has_turn
        off = np.minimum(abs(errors), abs(errors - lift))[shaped] > 3 * spread[shaped]
        lowest = _DEMANDS.sunk * self._template.head.depth if has_turn else 2 * self._floor
        return bool(off.mean() < _DEMANDS.misshapen and lift > -lowest)

    def _seat(self) -> FaceLevel | None:
        template, scan = self._template, self.scan
        (errors, variances), out = reliefs.residuals(scan, template.coarse, 0.0), distances_from_axis(scan)
        stored, far = scan[:, 2] - errors, out > _ZONES.flange * template.radius
        around = (out > template.reach + template.coarse.cell_mm) & (variances < 2 * self._flat) & np.isfinite(errors)
        base = -template.head.height if template.head.height else median(stored[around & far])
        clear = around & (far | (stored < base + _ZONES.over_seat_mm))
        # On a narrow boss with nothing beyond it, all that is about the head has to do.
        taken = clear if np.count_nonzero(clear) > 0.25 * np.count_nonzero(around) else around
        return level_of(scan[taken], errors[taken], variances[taken], (_ZONES.flange + 0.2) * template.radius)

    def _stud(self, on_head: np.ndarray, turn: float) -> FaceLevel | None:
        if not self._inner:
            return None
        tip = on_head[distances_from_axis(on_head) < _ZONES.stud * self._template.radius]
        errors, variances = reliefs.residuals(tip, self._template.folded, turn)
        is_flat = (variances < self._flat) & np.isfinite(errors)
        return level_of(tip[is_flat], errors[is_flat], variances[is_flat])
