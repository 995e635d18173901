"""Hex heads, nuts on studs and socket caps, as they are really made and fitted."""

from dataclasses import dataclass, field, replace

import numpy as np

from boltsight.bolts.sizes import KINDS, SIZES, Size
from boltsight.result import Kind
from boltsight_training.simulator.solids import Solid, box, cylinder, frustum, placed, pose, prism


@dataclass(frozen=True, eq=False)
class Fastener:
    """One fastener. Its seat's frame has the origin on the surface that it sits on, and z along its axis."""

    kind: Kind
    size: Size
    width: float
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

    @property
    def height(self) -> float:
        return self.washer_thickness + self.head + self.lift

    @property
    def footprint(self) -> float:
        """The diameter that it needs on the part."""
        return max(self.washer_diameter, self.width * (1 if self.kind == "socket_cap" else 2 / np.sqrt(3)))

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
        fixed = threaded_stud(rng, diameter, self.size.thread_pitch, self.stud) if self.kind == "nut" else []
        if not self.present:
            return placed(fixed or [cylinder(1.08 * diameter, -3 * diameter, 0.3).hollow()], self.T_part_seat)
        if self.washer_thickness:
            fixed.append(cylinder(self.washer_diameter, 0, self.washer_thickness))
        turning = {"hex_head": _hex_head, "nut": _nut, "socket_cap": _socket_cap}[self.kind](rng, self)
        shank = cylinder(diameter, -self.height, -0.9 * self.head)
        # The head is a body of its own, so that its recess or bore leaves the stud whole.
        solids = [replace(solid, body=-place) for solid in placed([*turning, shank], self.T_part_top)]
        solids += [replace(solid, body=-place - 1000) for solid in placed(fixed, self.T_part_seat)]
        return [replace(solid, instance=place) for solid in solids]


def random_fastener(rng: np.random.Generator, kind: Kind | None = None, size: str | None = None) -> Fastener:
    kind = kind or KINDS[rng.choice(3, p=[0.4, 0.3, 0.3])]
    nominal = SIZES[size or rng.choice([*SIZES, "M8", "M10", "M12", "M16", "M20"])]
    width = rng.choice(nominal.widths(kind)) * rng.uniform(0.99, 1.0)
    head = nominal.height(kind) * rng.uniform(0.95, 1.04)
    if rng.random() < 0.12:  # thin and tall nuts, low caps, heavy heads
        head *= rng.uniform(*{"hex_head": (0.85, 1.3), "nut": (0.6, 1.3), "socket_cap": (0.65, 1.0)}[kind])
    washer = [
        (0.0, 0.0),
        (nominal.washer_diameter, nominal.washer_thickness),
        (nominal.diameter * rng.uniform(1.7, 2.2), nominal.washer_thickness * rng.uniform(0.7, 1.6)),
        (nominal.diameter * rng.uniform(2.9, 3.2), max(1.6, nominal.diameter * rng.uniform(0.18, 0.25))),
    ][rng.choice(4, p=[0.5, 0.38, 0.12, 0] if kind == "socket_cap" else [0.3, 0.5, 0.1, 0.1])]
    stud = washer[1] + head + nominal.diameter * rng.uniform(0.12, 1.0 if rng.random() < 0.8 else 2.0)
    return Fastener(kind, nominal, width, head, *washer, stud=stud * (kind == "nut"))


def threaded_stud(rng: np.random.Generator, diameter: float, pitch: float, length: float) -> list[Solid]:
    """A stud that stands on z = 0, smooth or with rings for the thread near its tip."""
    core = diameter - 1.1 * pitch
    if rng.random() < 0.4:
        return [cylinder(diameter, 0, length).chamfered(core / 2 * rng.uniform(0.95, 1.15), 45)]
    crests = np.arange(length - pitch, max(0.0, length - 12 * pitch), -pitch)
    solids = [cylinder(core, 0, length), cylinder(diameter - pitch / 2, 0, max(0.01, length - 12 * pitch))]
    return solids + [frustum(diameter, core, crest, crest + 0.6 * pitch) for crest in crests]


def lettering(rng: np.random.Generator, reach: float, height: float) -> list[Solid]:
    """Strokes that stand on z = 0, within `reach` of the axis."""
    return [
        box(reach * rng.uniform(0.25, 0.6), reach * rng.uniform(0.08, 0.16), -0.1, height).at(
            pose(*rng.uniform(-0.55, 0.55, 2) * reach, yaw=rng.uniform(0, 180))
        )
        for _ in range(rng.integers(3, 9))
    ]


def _hexagon(rng: np.random.Generator, fastener: Fastener) -> Solid:
    solid = prism(6, fastener.width, -fastener.head, 0)
    if rng.random() < 0.25:  # worn corners
        solid = replace(solid, profiles=cylinder(fastener.width * rng.uniform(1.11, 1.155), 0, 1).profiles)
    if rng.random() < 0.85:
        solid = solid.chamfered(fastener.width * rng.uniform(0.45, 0.5), rng.uniform(15, 32))
    return solid


def _hex_head(rng: np.random.Generator, fastener: Fastener) -> list[Solid]:
    solids, style = [_hexagon(rng, fastener)], rng.random()
    if style < 0.55:
        solids += lettering(rng, 0.4 * fastener.width, rng.uniform(0.1, 0.45))
    elif style < 0.62:  # a forged dish
        solids.append(cylinder(fastener.width * rng.uniform(0.4, 0.6), -rng.uniform(0.2, 0.6), 1).hollow())
    return solids


def _nut(rng: np.random.Generator, fastener: Fastener) -> list[Solid]:
    diameter = fastener.size.diameter
    solids = [_hexagon(rng, fastener)]
    if rng.random() < 0.5:
        solids.append(frustum(0.85 * diameter, 1.1 * diameter, -0.12 * diameter, 0.01).hollow())
    return solids


def _socket_cap(rng: np.random.Generator, fastener: Fastener) -> list[Solid]:
    flats, depth = fastener.size.socket_flats * rng.uniform(1.0, 1.03), fastener.head * rng.uniform(0.48, 0.68)
    head = cylinder(fastener.width, -fastener.head, 0)
    if rng.random() < 0.6:
        head = head.chamfered(fastener.width * rng.uniform(0.45, 0.49), rng.uniform(30, 45))
    solids = [head, prism(6, flats, -depth, 1).hollow()]
    if rng.random() < 0.4:  # the drill's point
        solids.append(frustum(0.01, flats, -depth - 0.2 * flats, -depth + 0.01).hollow())
    if rng.random() < 0.25:
        solids.append(frustum(flats, 1.16 * flats, -0.06 * flats, 0.01).hollow())
    return solids
