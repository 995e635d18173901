"""Vehicles on bogies, seen from below or from the side. They face +z, and lengths are in mm."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle, pairwise

import numpy as np
from numpy.random import Generator

from boltsight_training.simulator.fasteners import Fastener, random_fastener
from boltsight_training.simulator.fittings import locking_wire, split_pin
from boltsight_training.simulator.joints import Axle, Joint
from boltsight_training.simulator.solids import Solid, box, cylinder, ellipsoid, frustum, placed, pose, rod
from boltsight_training.simulator.vehicles import Thing, Unit, Vehicle, random_vehicle

_WHEEL_RADIUS_MM = 380.0
# What an axle takes of the vehicle's length. From the side, that is its wheel and a brake.
_BELOW_BAY_MM = 520.0
_SIDE_BAY_MM = 880.0
# Between the body's units and a bogie, so that it can yaw.
_CLEARANCE_MM = 30.0
# The least length of body between two bogies.
_BETWEEN_BOGIES_MM = 1500.0
# The vehicle's floor, behind all that moves.
_FLOOR_Z = -90.0
# A bogie's parts stand up to 250 mm off the floor, and their shadows are long.
_MARGIN_MM = 150.0
# A wheel lies close to the floor, and is costly to cast.
_WHEEL_MARGIN_MM = 40.0
# The wheel is a body of its own, so that its dish does not cut the hub.
_WHEEL_BODY = 3
# An end cap: its diameter, that of its ring of screws, and the level of its face.
_CAP_MM = 150.0
_SCREW_CIRCLE_MM = 96.0
_CAP_Z = 60.0


@dataclass(frozen=True)
class _Bay:
    """The place of one axle in its bogie."""

    #: Draws what sisters share, and what they do not.
    design: Generator
    angles: Generator
    start: float
    width: float
    bogie: Joint

    def unit(self, low: float, high: float, body: Sequence[Solid], *joints: Joint) -> Unit:
        """A part that hangs on the bogie, from `low` to `high` along the bay."""
        start, end = self.start + low, self.start + high
        return Unit(start, end, (), body, (), joints=(self.bogie, *joints), margin_mm=_MARGIN_MM)

    def fasteners(self, kind: str, size: str, seats: Sequence[np.ndarray]) -> list[Fastener]:
        usual = random_fastener(self.design, kind, size, plain=True)
        return [
            replace(usual, T_part_seat=seat, angle_deg=self.angles.uniform(0, 360), finish=int(finish))
            for seat, finish in zip(seats, self.angles.integers(1 << 31, size=len(seats)), strict=True)
        ]


def random_underside(
    rng: Generator, length: float, width: float = 260.0, *, axles: int = 2, sister: int = 0
) -> Vehicle:
    """Seen from below: axles with a vented brake disc and a gearbox, brake levers, hoses, and bolted plates.

    It is at least `length` long, and has at least one bogie. A `sister` differs only in its heads' angles and its dirt.
    """
    return _on_bogies(rng, length, width, axles, sister, _bay_from_below, _BELOW_BAY_MM, pose())


def random_flank(
    rng: Generator, length: float, width: float = 260.0, *, axles: int = 2, sister: int = 0, guarded: float = 0.0
) -> Vehicle:
    """Seen from the side, with the rails toward +x: wheels with end caps, axle boxes on springs, levers and hoses.

    A guard hides the share `guarded` of each end cap's height, so that only some of its screws are seen in a pass.
    """
    bay = partial(_bay_from_the_side, guarded=guarded)
    return _on_bogies(rng, length, width, axles, sister, bay, _SIDE_BAY_MM, pose(pitch=90))


def _on_bogies(
    rng: Generator,
    length: float,
    width: float,
    axles: int,
    sister: int,
    bay_units: Callable[[_Bay], list[Unit]],
    bay_mm: float,
    upright: np.ndarray,
) -> Vehicle:
    """A unit of the body, a bogie, and more body, for as long as it takes. The z axis of `upright` points down."""
    body = random_vehicle(rng, length + 2000, width, sister=sister)
    plates = cycle(replace(unit, margin_mm=_MARGIN_MM) for unit in body.units)
    design_seed = int(rng.integers(1 << 31))
    angles = np.random.default_rng([design_seed, sister])
    units = [next(plates)]
    end, bogie_due = units[0].end, 0.0
    while end < length or not bogie_due:
        plate = next(plates)
        bogie_mm = axles * bay_mm + plate.end - plate.start + 2 * _CLEARANCE_MM
        if bogie_due and (end < bogie_due or end + bogie_mm > length):
            units.append(plate.shifted(end - plate.start))
            end = units[-1].end
            continue
        start = end + _CLEARANCE_MM
        bogie = Joint("bogies", pose(0, end + bogie_mm / 2) @ upright, ride_mm=20, shift_mm=6, turn_deg=1)
        bolster = plate.shifted(start + bay_mm - plate.start, 25)
        units.append(_floor(end, end + bogie_mm, width))
        units.append(replace(bolster, frame=(), body=[*bolster.frame, *bolster.body], joints=(bogie,)))
        for bay_start in [start, *(bolster.end + bay_mm * np.arange(axles - 1))]:
            units += bay_units(_Bay(np.random.default_rng(design_seed), angles, bay_start, width, bogie))
        end += bogie_mm
        bogie_due = end + _BETWEEN_BOGIES_MM
    return replace(body, units=units, down=tuple(upright[:3, 2].round()))


def _floor(start: float, end: float, width: float) -> Unit:
    sheet = box(2 * width, end - start, _FLOOR_Z - 10, _FLOOR_Z).at(pose(0, (start + end) / 2))
    ribs = [box(2 * width, 24, _FLOOR_Z, _FLOOR_Z + 12).at(pose(0, y)) for y in np.arange(start + 70, end - 12, 310)]
    return Unit(start, end, [sheet, *ribs], (), ())


def _bay_from_below(bay: _Bay) -> list[Unit]:
    side = bay.width / 2 - 14
    middle = pose(0, bay.start + _BELOW_BAY_MM / 2)
    beams = [box(24, _BELOW_BAY_MM, -40, 10).at(middle @ pose(x)) for x in (-side, side)]
    transom = box(2 * side, 60, -40, 30).at(pose(0, bay.start + 30))
    centre = pose(0, bay.start + 330, 50)
    springs = Joint("axles", centre, ride_mm=12)
    return [
        bay.unit(0, _BELOW_BAY_MM, [*beams, transom]),
        _wheelset(bay, centre @ pose(pitch=-90), springs),
        _gearbox(bay, centre @ pose(0.2 * bay.width), springs),
        _lever(bay, pose(-0.25 * bay.width, bay.start + 36, 30, yaw=bay.design.uniform(-8, 8))),
        _hose(bay, pose(0.3 * bay.width, bay.start + 30, 42, yaw=bay.design.uniform(15, 30))),
    ]


def _wheelset(bay: _Bay, T_vehicle_axle: np.ndarray, springs: Joint) -> Unit:
    """The shaft, and a brake disc of two rings with vanes between them."""
    radius = bay.design.uniform(90, 110)
    turns = np.linspace(0, 360, bay.design.integers(14, 22), endpoint=False)
    vanes = [box(40, 9, -12, 12).at(pose(yaw=turn) @ pose(radius - 22)) for turn in turns]
    disc = [cylinder(2 * radius, -24, -12), cylinder(2 * radius, 12, 24), cylinder(120, -40, 40), *vanes]
    solids = [cylinder(84, -bay.width, bay.width), *placed(disc, pose(z=0.22 * bay.width))]
    middle = T_vehicle_axle[1, 3] - bay.start
    unit = bay.unit(middle - radius, middle + radius, placed(solids, T_vehicle_axle), springs)
    return replace(unit, axle=Axle(T_vehicle_axle, _WHEEL_RADIUS_MM))


def _gearbox(bay: _Bay, centre: np.ndarray, springs: Joint) -> Unit:
    """A drum about the axle, with a bolted sump that has a round cover."""
    length = bay.design.uniform(150, 190)
    sump = centre @ pose(z=78)
    body = [cylinder(140, -42, 42).at(centre @ pose(pitch=90)), box(96, length, -40, 0).at(sump)]
    seats = [sump @ pose(x, y) for y in np.array([-1, 1]) * (length / 2 - 22) for x in (-26, 26)]
    middle = centre[1, 3] - bay.start
    return replace(
        bay.unit(middle - length / 2, middle + length / 2, body, springs),
        fasteners=bay.fasteners("hex_head", "M12", seats),
        things=[Thing.of(cylinder(40, 0, 12).chamfered(17).at(sump @ pose(-20)), "cover")],
        free_spot=(sump @ pose(24))[:3, 3],
    )


def _lever(bay: _Bay, pivot: np.ndarray) -> Unit:
    """A flat bar along the pivot's y axis, with a pinned castle nut at each end and a brake pad under the far one."""
    length = bay.design.uniform(120, 150)
    ends = [pivot @ pose(0, y, 16) for y in (0, length)]
    body = [box(30, length, -12, 0).at(ends[0] @ pose(0, length / 2)), box(64, 40, -50, -12).at(ends[1])]
    body += [cylinder(46, -16, 0).at(end) for end in ends]
    nuts = bay.fasteners("castle_nut", "M16", ends)
    low, high = sorted(end[1, 3] - bay.start for end in ends)
    return replace(
        bay.unit(low, high, body, Joint("swing", pivot, turn_deg=6)),
        fasteners=nuts,
        locks={(place,): split_pin(bay.angles, nut) for place, nut in enumerate(nuts)},
    )


def _hose(bay: _Bay, anchor: np.ndarray) -> Unit:
    """It hangs in a bow along the anchor's y axis, and its free end has a coupling."""
    length, bow, diameter = bay.design.uniform((150, 25, 16), (190, 45, 24))
    along = np.linspace(0, 1, 9)
    path = np.column_stack([bow * np.sin(np.pi * along), length * along, 50 * np.sin(0.6 * np.pi * along)])
    coupling = rod(path[-2], path[-1], 1.5 * diameter)
    body = placed([*_tube(path, diameter), coupling, cylinder(1.7 * diameter, -14, 14)], anchor)
    joints = Joint("swing", anchor, turn_deg=10), Joint("swing", anchor @ pose(roll=90), turn_deg=25)
    low, high = sorted((anchor @ (0, y, 0, 1))[1] - bay.start for y in (0, length))
    return bay.unit(low, high, body, *joints)


def _tube(path: np.ndarray, diameter: float) -> Iterator[Solid]:
    for start, end in pairwise(path):
        yield rod(start, end, diameter)
        yield ellipsoid(diameter, diameter / 2).at(pose(*end))


def _bay_from_the_side(bay: _Bay, guarded: float) -> list[Unit]:
    top = -bay.width / 2
    centre = pose(25, bay.start + _WHEEL_RADIUS_MM + 20)
    springs = Joint("axles", centre @ pose(pitch=90), ride_mm=12)
    beam = box(70, _SIDE_BAY_MM, -15, 45).at(pose(top + 5, bay.start + _SIDE_BAY_MM / 2))
    pots = [cylinder(86, top + 30, top + 70).at(pose(0, centre[1, 3] + y, 20, pitch=90)) for y in (-150, 150)]
    return [
        bay.unit(0, _SIDE_BAY_MM, [beam, *pots]),
        _wheel(bay, centre, springs),
        _axle_box(bay, centre, springs, guarded),
        _lever(bay, pose(top + 45, bay.start + _SIDE_BAY_MM - 60, 45, yaw=bay.design.uniform(-98, -82))),
        _hose(bay, pose(top + 35, bay.start + 40, 57, yaw=bay.design.uniform(-75, -55))),
    ]


def _wheel(bay: _Bay, centre: np.ndarray, springs: Joint) -> Unit:
    """A dished wheel with two holes in its web, and an end cap with three to six screws, which may be wired."""
    diameter = 2 * _WHEEL_RADIUS_MM
    holes = [cylinder(50, -80, 0).at(pose(yaw=turn) @ pose(265)).hollow() for turn in (40, 220)]
    dish = frustum(diameter - 130, diameter - 90, -55, -29.9).hollow()
    wheel = [replace(solid, body=_WHEEL_BODY) for solid in (cylinder(diameter, -70, -30), dish, *holes)]
    cap = [cylinder(_CAP_MM, 40, _CAP_Z).chamfered(_CAP_MM / 2 - 3), frustum(44, 36, _CAP_Z, _CAP_Z + 6)]
    count = int(bay.design.choice([3, 4, 6]))
    seats = [centre @ pose(z=_CAP_Z, yaw=360 * place / count) @ pose(_SCREW_CIRCLE_MM / 2) for place in range(count)]
    screws = bay.fasteners("hex_head", "M12" if count == 6 else "M16", seats)
    pairs = [(0, 1), (2, 3)] if count % 2 == 0 and bay.design.random() < 0.5 else []
    middle = centre[1, 3] - bay.start
    return replace(
        bay.unit(middle - _WHEEL_RADIUS_MM, middle + _WHEEL_RADIUS_MM, placed([*wheel, *cap], centre), springs),
        fasteners=screws,
        locks={pair: [locking_wire(bay.angles, screws[pair[0]], screws[pair[1]], thinnest=1.2)] for pair in pairs},
        axle=Axle(centre, _WHEEL_RADIUS_MM),
        margin_mm=_WHEEL_MARGIN_MM,
    )


def _axle_box(bay: _Bay, centre: np.ndarray, springs: Joint, guarded: float) -> Unit:
    """The bearing's housing, with a bolted wing to each side that carries a coil spring."""
    wings = centre @ pose(62, 0, 45)
    body = [cylinder(_CAP_MM + 30, -55, 40).at(centre), box(50, 400, -60, 0).at(wings)]
    turns = np.linspace(0, 8 * np.pi, 41)
    reach = 37 + 25 + bay.width / 2 - 45
    coil = np.column_stack([37 - reach * turns / turns[-1], 30 * np.sin(turns), 20 - 30 * np.cos(turns)])
    for y in (-150, 150):
        body += placed(_tube(coil, 14), centre @ pose(0, y))
    if guarded:
        height = guarded * _CAP_MM + 15
        guard = centre @ pose(_CAP_MM / 2 + 15 - height / 2, 0, _CAP_Z + 26)
        body += [box(height, _CAP_MM + 20, 0, 4).at(guard), box(8, 60, -50, 0).at(guard @ pose(height / 2 - 4))]
    middle = centre[1, 3] - bay.start
    return replace(
        bay.unit(middle - 200, middle + 200, body, springs),
        fasteners=bay.fasteners("nut", "M12", [wings @ pose(0, y) for y in (-176, -132, 132, 176)]),
    )
