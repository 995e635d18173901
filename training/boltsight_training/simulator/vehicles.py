"""The underside of a vehicle, as a row of sub-assemblies along y. It faces +z, and lengths are in mm."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.random import Generator

from boltsight_training.simulator.conditions import Conditions
from boltsight_training.simulator.fasteners import Fastener, random_fastener
from boltsight_training.simulator.fittings import lock_tab, locking_wire, split_pin, sunk
from boltsight_training.simulator.joints import Axle, Joint
from boltsight_training.simulator.solids import Solid, box, cylinder, ellipsoid, placed, pose, rod

_SIZES = ("M8", "M10", "M12", "M12", "M16", "M16", "M20")
_KINDS = {
    "hex_head": 0.36,
    "nut": 0.18,
    "socket_cap": 0.14,
    "castle_nut": 0.08,
    "button_head": 0.06,
    "countersunk": 0.04,
    "square_head": 0.035,
    "twelve_point": 0.035,
    "cap_nut": 0.035,
    "square_nut": 0.035,
}
# The beams take this much of each side, and a cross member this much of each unit's start.
_BEAM_MM, _GAP_MM = 22.0, 46.0
# The frame, the locks and the things are a body of their own, so that no bore cuts them.
_UNCUT = 2


@dataclass(frozen=True, eq=False)
class Thing(Solid):
    """A solid that can come or go."""

    #: "cover", "dropped cover", "stone", "cube", "bar", "snow" or "ice".
    what: str = ""

    @classmethod
    def of(cls, solid: Solid, what: str) -> "Thing":
        return cls(**vars(solid), what=what)


@dataclass(frozen=True, eq=False)
class Unit:
    """From y = `start` to `end`. `frame` stays where it is, and all else moves. Its parts are given at rest."""

    start: float
    end: float
    frame: Sequence[Solid]
    body: Sequence[Solid]
    fasteners: Sequence[Fastener]
    #: Wires and split pins, by the places of the fasteners that each holds.
    locks: Mapping[tuple[int, ...], Sequence[Solid]] = field(default_factory=dict)
    #: What can come and go. And where a stone can lie, or zeros where none can.
    things: Sequence[Thing] = ()
    free_spot: np.ndarray = field(default_factory=lambda: np.zeros(3))
    ride: float = 0.0
    #: What it hangs on, from the vehicle's body outward, and where those joints have taken it.
    joints: Sequence[Joint] = ()
    T_moved_rest: np.ndarray = field(default_factory=lambda: np.eye(4))
    #: The axle that it spins with.
    axle: Axle | None = None
    #: Neither it nor its shadow reaches further than this beyond `start` and `end`.
    margin_mm: float = 40.0

    @property
    def T_vehicle_rest(self) -> np.ndarray:
        """From rest to where it is in this pass, but for the spin of its axle."""
        return self.T_moved_rest @ pose(z=self.ride)

    def path(self, point: np.ndarray, laser_ys: np.ndarray) -> np.ndarray:
        """Where its point at rest is when the laser is at each y: (N, 3), or (3,) where it does not spin."""
        spins = self.axle.spins(laser_ys) if self.axle else np.eye(4)
        return spins @ np.append(point, 1.0) @ self.T_vehicle_rest[:3].T

    def shifted(self, y: float, z: float = 0.0) -> "Unit":
        """Built at another place, before it is hung on any joint."""
        shift = pose(0, y, z)
        return Unit(
            self.start + y,
            self.end + y,
            placed(self.frame, shift),
            placed(self.body, shift),
            [replace(each, T_part_seat=shift @ each.T_part_seat) for each in self.fasteners],
            {held: placed(solids, shift) for held, solids in self.locks.items()},
            [replace(each, T_part_solid=shift @ each.T_part_solid) for each in self.things],
            self.free_spot + shift[:3, 3],
            margin_mm=self.margin_mm,
        )

    def with_fastener(self, place: int, fastener: Fastener) -> "Unit":
        return replace(self, fasteners=(*self.fasteners[:place], fastener, *self.fasteners[place + 1 :]))

    def without_lock(self, held: tuple[int, ...]) -> "Unit":
        return replace(self, locks={each: solids for each, solids in self.locks.items() if each != held})

    def with_stone(self, rng: Generator) -> "Unit":
        turn = pose(*self.free_spot) @ pose(z=5, yaw=rng.uniform(0, 360), pitch=rng.uniform(0, 40))
        return self.with_thing(ellipsoid(rng.uniform(24, 34), rng.uniform(9, 14)).at(turn), "stone")

    def with_thing(self, solid: Solid, what: str) -> "Unit":
        return replace(self, things=(*self.things, Thing.of(solid, what)))

    def without_cover(self) -> "Unit":
        return replace(self, things=[each for each in self.things if each.what != "cover"])

    def solids(self) -> list[Solid]:
        fastened = (solid for place, each in enumerate(self.fasteners, 1) for solid in each.solids(place))
        loose = (replace(solid, body=_UNCUT) for each in (*self.locks.values(), self.things) for solid in each)
        return [*self.frame, *placed([*self.body, *fastened, *loose], self.T_vehicle_rest)]


@dataclass(frozen=True, eq=False)
class Vehicle:
    units: Sequence[Unit]
    width: float
    #: Seeds the pattern in which dirt gathers on it.
    dirt_seed: int = 0
    #: Toward the rails: +z where it is seen from below, and +x where it is seen from the side.
    down: tuple[float, float, float] = (0.0, 0.0, 1.0)

    @property
    def length(self) -> float:
        return max(unit.end for unit in self.units)

    @property
    def fasteners(self) -> list[Fastener]:
        return [each for unit in self.units for each in unit.fasteners]

    def with_unit(self, place: int, unit: Unit) -> "Vehicle":
        return replace(self, units=(*self.units[:place], unit, *self.units[place + 1 :]))

    def sprung(self, rng: Generator, most_mm: float = 5.0) -> "Vehicle":
        """With about every fourth unit at another height."""
        rides = rng.uniform(-most_mm, most_mm, len(self.units)) * (rng.random(len(self.units)) < 0.25)
        return replace(self, units=[replace(unit, ride=ride) for unit, ride in zip(self.units, rides, strict=True)])

    def moved(self, rng: Generator, conditions: Conditions) -> "Vehicle":
        """With each joint somewhere in its range, and each axle at some rotation."""
        joints = dict.fromkeys(joint for unit in self.units for joint in unit.joints)
        moves = {joint: joint.random_move(rng, getattr(conditions, joint.condition)) for joint in joints}
        units = []
        for unit in self.units:
            T_moved_rest, axle = np.eye(4), unit.axle
            for joint in unit.joints:
                T_moved_rest = T_moved_rest @ moves[joint]
            if axle:
                axle = replace(axle, start_deg=conditions.spin * rng.uniform(-180, 180), rolling=conditions.spin)
            units.append(replace(unit, T_moved_rest=T_moved_rest, axle=axle))
        return replace(self, units=units)


def random_vehicle(
    rng: Generator,
    length: float,
    width: float = 260.0,
    *,
    designs: int = 8,
    kinds: Mapping[str, float] = _KINDS,
    sizes: Sequence[str] = _SIZES,
    sister: int = 0,
) -> Vehicle:
    """Its units repeat so many designs in any order. A `sister` of another number differs only in its heads' angles."""
    seeds, units = rng.integers(1 << 31, size=designs), list[Unit]()
    angles = np.random.default_rng([int(rng.integers(1 << 31)), sister])
    while not units or units[-1].end < length:
        design = np.random.default_rng(seeds[len(units) if len(units) < designs else rng.integers(designs)])
        kind, size = str(design.choice(list(kinds), p=list(kinds.values()))), str(design.choice(sizes))
        usual = random_fastener(design, kind, size, plain=True)
        units.append(_unit(design, angles, usual, units[-1].end if units else 0.0, width))
    return Vehicle(units, width, dirt_seed=int(angles.integers(1 << 31)))


def _unit(design: Generator, angles: Generator, usual: Fastener, start: float, width: float) -> Unit:
    room, level = width - 2 * _BEAM_MM - 24, design.uniform(-20, 16)
    layouts: Sequence[Callable[[Generator, float, float], tuple[Solid, np.ndarray, float]]] = (_rows, _rows, _circle)
    plate, seats, length = layouts[int(design.integers(3))](design, max(24.0, 1.15 * usual.footprint), room)
    middle = pose(0, start + _GAP_MM + length / 2, level + design.uniform(6, 30))
    end = start + _GAP_MM + length + 44
    body, fasteners = [plate.at(middle), box(width, end - start, level - 30, level).at(pose(0, (start + end) / 2))], []
    is_sunk = usual.kind == "countersunk" or (usual.kind == "socket_cap" and design.random() < 0.3)
    for x, y in seats:
        finish, angle = int(angles.integers(1 << 31)), angles.uniform(0, 360)
        fastener = replace(usual, T_part_seat=middle @ pose(x, y), angle_deg=angle, finish=finish)
        fastener, cuts = sunk(np.random.default_rng(0), fastener, 3) if is_sunk else (fastener, [])
        fasteners.append(fastener)
        body += cuts
    locks = dict(_locks(design, angles, fasteners))
    if usual.kind == "hex_head" and not locks and design.random() < 0.2:
        body += [solid for each in fasteners for solid in lock_tab(angles, each)]
    lid = box(design.uniform(30, 60), 26, -1, design.uniform(10, 20)).at(pose(-room / 4, end - 21, level))
    lids = [Thing.of(lid, "cover")]
    frame = [replace(solid, body=_UNCUT) for solid in _frame(design, start, end, width)]
    return Unit(
        start, end, frame, body, fasteners, locks, lids[: design.integers(2)], np.array([room / 4, end - 21, level])
    )


def _rows(design: Generator, footprint: float, room: float) -> tuple[Solid, np.ndarray, float]:
    step = footprint * design.uniform(1.25, 1.7)
    columns, rows = max(1, int(room / step - design.integers(2))), int(design.integers(2, 5))
    seats = (np.mgrid[:rows, :columns].reshape(2, -1).T[:, ::-1] - (np.array([columns, rows]) - 1) / 2) * step
    return box(min(room, columns * step + 10), rows * step + 10, -40, 0), seats, rows * step + 10


def _circle(design: Generator, footprint: float, room: float) -> tuple[Solid, np.ndarray, float]:
    diameter = room * design.uniform(0.85, 1)
    radius = diameter / 2 - 0.7 * footprint
    count = max(2, 2 * int(np.pi * radius / (footprint * design.uniform(1.3, 1.8))))
    turns = 2 * np.pi * (np.arange(count) + design.random()) / count
    return cylinder(diameter, -40, 0), radius * np.column_stack([np.cos(turns), np.sin(turns)]), diameter


def _locks(
    design: Generator, angles: Generator, fasteners: Sequence[Fastener]
) -> Iterator[tuple[tuple[int, ...], list[Solid]]]:
    if fasteners[0].kind == "castle_nut":
        yield from (((place,), split_pin(angles, each)) for place, each in enumerate(fasteners))
    elif fasteners[0].kind == "hex_head" and design.random() < 0.4:
        for place in range(0, len(fasteners) - 1, 2):
            first, second = fasteners[place : place + 2]
            if np.linalg.norm((first.T_part_seat - second.T_part_seat)[:3, 3]) < 4 * first.footprint:
                yield (place, place + 1), [locking_wire(angles, first, second, thinnest=1.2)]


def _frame(design: Generator, start: float, end: float, width: float) -> Iterator[Solid]:
    along, side = pose(0, (start + end) / 2), (width - _BEAM_MM) / 2
    yield box(_BEAM_MM, end - start, -30, 34).at(along @ pose(-side))
    yield rod(np.array([side, start, 28]), np.array([side, end, 28]), 0.8 * _BEAM_MM)
    yield box(width, design.uniform(10, 22), -30, design.uniform(10, 26)).at(pose(0, start + 14))
