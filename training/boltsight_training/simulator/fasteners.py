"""One fastener on its seat, and drawing one at random."""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.random import Generator

from boltsight.fasteners import KINDS, SIZES, Size
from boltsight_training.simulator.heads import Form, head_solids, threaded_stud
from boltsight_training.simulator.solids import Solid, cylinder, frustum, placed, pose

#: How often each kind is drawn.
SHARES = {
    "hex_head": 0.15,
    "nut": 0.2,
    "socket_cap": 0.2,
    "button_head": 0.09,
    "countersunk": 0.08,
    "square_head": 0.055,
    "twelve_point": 0.055,
    "castle_nut": 0.06,
    "cap_nut": 0.055,
    "square_nut": 0.055,
}

_NARROWEST_MM, _WIDEST_MM = 9.4, 58.0


@dataclass(frozen=True, eq=False)
class Fastener:
    """Its seat's frame has the origin on the surface that it sits on, and z along its axis."""

    kind: str
    size: Size
    width: float
    #: From the face that it bears on to its top. A countersunk head has only what stands over the surface.
    head: float
    washer_diameter: float = 0.0
    washer_thickness: float = 0.0
    #: For a nut: from the seat to the stud's tip.
    stud: float = 0.0
    T_part_seat: np.ndarray = field(default_factory=lambda: np.eye(4))
    angle_deg: float = 0.0
    lift: float = 0.0
    present: bool = True
    #: Seeds the details: chamfers, lettering, dishes and slots.
    finish: int = 0
    form: Form = field(default_factory=Form)
    #: False where its width is of no size in the catalogue.
    nominal: bool = True

    @property
    def height(self) -> float:
        return self.washer_thickness + self.head + self.lift

    @property
    def across_corners(self) -> float:
        sides = KINDS[self.kind].sides
        return self.width / np.cos(np.pi / min(sides, 6)) if sides else self.width

    @property
    def footprint(self) -> float:
        """The diameter that it needs on the part."""
        return max(self.washer_diameter, self.across_corners, self.form.flange * self.width)

    @property
    def shoulder(self) -> float:
        """How far below its top the outline begins that gives its width."""
        return self.form.crown * self.head

    @property
    def T_part_top(self) -> np.ndarray:
        """The middle of the top face, with a corner on the x axis."""
        return self.T_part_seat @ pose(z=self.height, yaw=self.angle_deg)

    def loosened(self, turn_deg: float, lift_mm: float | None = None) -> "Fastener":
        """Turned right-handed about its axis, and lifted: by default as far as its thread takes it."""
        lift = self.size.thread_pitch * turn_deg / 360 if lift_mm is None else lift_mm
        return replace(self, angle_deg=self.angle_deg + turn_deg, lift=self.lift + lift)

    def removed(self) -> "Fastener":
        """A bolt leaves an empty hole, and a nut a bare stud."""
        return replace(self, present=False)

    def solids(self, place: int) -> list[Solid]:
        """Its solids in the part's frame, as instance `place`."""
        rng, diameter = np.random.default_rng(self.finish), self.size.diameter
        fixed = threaded_stud(rng, diameter, self.size.thread_pitch, self.stud) if self.stud else []
        hole = self._countersink(rng) if self.kind == "countersunk" else []
        if not self.present:
            hole += fixed or [cylinder(1.08 * diameter, -3 * diameter, 0.3).hollow()]
            return placed(hole, self.T_part_seat)
        if self.washer_thickness:
            fixed.append(cylinder(self.washer_diameter, 0, self.washer_thickness))
        turning = head_solids(rng, self.kind, self.size, self.width, self.head, self.form)
        if not hole:
            turning.append(cylinder(diameter, -self.height - 1e-3, -0.9 * self.head))
        # The head is a body of its own, so that its recess or bore leaves the stud whole.
        solids = [replace(solid, body=-place) for solid in placed(turning, self.T_part_top)]
        solids += [replace(solid, body=-place - 1000) for solid in placed(fixed, self.T_part_seat)]
        return [*(replace(solid, instance=place) for solid in solids), *placed(hole, self.T_part_seat)]

    def _countersink(self, rng: Generator) -> list[Solid]:
        mouth = self.width * rng.uniform(1.015, 1.16) + 2 * max(0.0, -self.head)
        return [frustum(0.01, mouth + 0.02, -mouth / 2, 0.01).hollow(), cylinder(mouth, 0, 3).hollow()]


def random_fastener(rng: Generator, kind: str | None = None, size: str | None = None, plain: bool = False) -> Fastener:
    """Any make, in free proportions. A `plain` one is of the commonest make, and of a nominal size."""
    kind = kind or str(rng.choice(list(SHARES), p=list(SHARES.values())))
    names = [name for name, each in SIZES.items() if _NARROWEST_MM < each.widths(kind)[0] < _WIDEST_MM]
    common = [name for name in ("M8", "M10", "M12", "M16", "M20") if name in names]
    nominal = SIZES[size or rng.choice([*names, *(name for name in names if SIZES[name].is_metric), *common * 4])]
    width = rng.choice(nominal.widths(kind)[:2]) * rng.uniform(0.99, 1.0)
    head = nominal.height(kind) * rng.uniform(0.95, 1.04)
    fastener = Fastener(kind, nominal, width, head, *_washer(rng, kind, nominal, width), form=Form.usual(kind))
    if not plain:
        fastener = _varied(rng, fastener, resized=size is None and rng.random() < 0.25)
    if KINDS[kind].middle != "stud":
        return fastener
    beyond = rng.uniform(*[(0.12, 1.0), (1.0, 2.0), (-0.6, 0.12), (2.0, 4.5)][_pick(rng, plain, 0.62, 0.12, 0.2, 0.06)])
    return replace(fastener, stud=max(0.5, fastener.height + nominal.diameter * beyond))


def _pick(rng: Generator, first: bool, *shares: float) -> int:
    return 0 if first else int(rng.choice(len(shares), p=shares))


def _washer(rng: Generator, kind: str, size: Size, width: float) -> tuple[float, float]:
    """None, a standard one, one of another standard, or a wide one."""
    if kind in ("countersunk", "twelve_point"):
        return 0.0, 0.0
    diameter, thickness = [
        (0.0, 0.0),
        (size.washer_diameter, size.washer_thickness),
        (size.diameter * rng.uniform(1.7, 2.2), size.washer_thickness * rng.uniform(0.7, 1.6)),
        (size.diameter * rng.uniform(2.9, 3.2), max(1.6, size.diameter * rng.uniform(0.18, 0.25))),
    ][_pick(rng, False, *([0.55, 0.35, 0.08, 0.02] if KINDS[kind].middle == "recess" else [0.35, 0.48, 0.1, 0.07]))]
    return (diameter, thickness) if diameter > 1.05 * width else (0.0, 0.0)


def _varied(rng: Generator, fastener: Fastener, resized: bool) -> Fastener:
    kind, head, form = fastener.kind, fastener.head, Form.random(rng, fastener.kind)
    if kind == "countersunk":
        head = fastener.width * rng.choice([0, 0, rng.uniform(-0.06, 0.03)])
    elif form.style in ("nylon", "double"):
        head *= rng.uniform(1.1, 1.6) if form.style == "nylon" else rng.uniform(1.3, 2.1)
    elif rng.random() < 0.35:
        ranges = {"hex_head": (0.75, 1.5), "nut": (0.5, 1.4), "socket_cap": (0.55, 1.15), "square_nut": (0.5, 1.25)}
        head *= rng.uniform(*ranges.get(kind, (0.75, 1.35)))
    fastener = replace(fastener, head=head, form=form)
    if form.flange and rng.random() < 0.85:
        fastener = replace(fastener, washer_diameter=0.0, washer_thickness=0.0)
    if resized:
        width = np.clip(fastener.width * rng.uniform(0.93, 1.2), _NARROWEST_MM, _WIDEST_MM)
        washer = fastener.washer_diameter * width / fastener.width
        fastener = replace(fastener, width=width, washer_diameter=washer, nominal=False)
    return fastener
