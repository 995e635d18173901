"""What goes wrong on a vehicle, and what settles on it. Lengths are in mm."""

from dataclasses import replace
from itertools import combinations

import numpy as np
from numpy.random import Generator

from boltsight_training.simulator.raycast import cast, pack
from boltsight_training.simulator.scanner import log_uniform
from boltsight_training.simulator.solids import box, ellipsoid, frustum, pose, rod
from boltsight_training.simulator.vehicles import Unit, Vehicle

# Above all of a vehicle.
_SKY_MM = 1000.0
# From a turn that is just worth an alarm to more than half a revolution.
_LOOSENED_DEG = (15.0, 200.0)
# Of the faulty fasteners.
_MISSING_SHARE = 0.3
# A cube keeps this far from all that stands up, so that it is a thing by itself.
_CUBE_CLEAR_MM = 1.0
# And this far from the middle of any other thing, or of the spot for one, so that a change is of only one of them.
_THINGS_APART_MM = 30.0
# At a strength of 1.
_CLUMPS_A_METRE = 6
_ICICLES_A_METRE = 4


def with_faults(rng: Generator, vehicle: Vehicle, fasteners: float = 0.1, things: float = 0.15) -> Vehicle:
    """The share `fasteners` of its locks is lost, and as many of the fasteners without a lock are loose or missing.

    The share `things` of its covers is lost, and as many of its free spots get a stone.
    """
    units = []
    for unit in vehicle.units:
        unit = replace(unit, locks={held: lock for held, lock in unit.locks.items() if rng.random() >= fasteners})
        for place, fastener in enumerate(unit.fasteners):
            if rng.random() < fasteners and not any(place in held for held in unit.locks):
                loose = fastener.loosened(log_uniform(rng, *_LOOSENED_DEG))
                unit = unit.with_fastener(place, fastener.removed() if rng.random() < _MISSING_SHARE else loose)
        if rng.random() < things:
            unit = unit.without_cover()
        if rng.random() < things and unit.free_spot.any():
            unit = unit.with_stone(rng)
        units.append(unit)
    return replace(vehicle, units=units)


def with_cube(rng: Generator, vehicle: Vehicle, side_mm: float) -> Vehicle:
    """With a cube on the flat between two fasteners of any unit that has room for it and does not spin."""
    probes = (side_mm / 2 + _CUBE_CLEAR_MM) * np.mgrid[-1:1:15j, -1:1:15j].reshape(2, -1).T
    for place in rng.permutation(len(vehicle.units)):
        unit = vehicle.units[place]
        seats = [each.T_part_seat[:3, 3] for each in unit.fasteners]
        if len(seats) < 2 or unit.axle:
            continue
        middles = rng.permutation([(first + second) / 2 for first, second in combinations(seats, 2)])
        under = middles[:, None, :2] + probes
        levels = _levels(unit, under)
        # Flat all over, lower than a head's top, and under no other unit.
        is_free = np.isclose(levels, levels[:, :1], atol=0.01) & np.isfinite(levels)
        is_free &= levels < max(each.T_part_top[2, 3] for each in unit.fasteners) - _CUBE_CLEAR_MM
        for taken in (unit.free_spot, *(thing.T_part_solid[:3, 3] for thing in unit.things)):
            is_free &= np.linalg.norm(under - taken[:2], axis=2) > _THINGS_APART_MM
        for other in vehicle.units:
            if other is not unit and other.start < unit.end and unit.start < other.end:
                is_free &= _levels(other, under) <= levels
        for at in np.flatnonzero(is_free.all(axis=1))[:1]:
            cube = box(side_mm, side_mm, 0, side_mm).at(pose(middles[at, 0], middles[at, 1], levels[at, 0]))
            return vehicle.with_unit(place, unit.with_thing(cube, "cube"))
    raise ValueError(f"No unit has room for a cube of {side_mm:g} mm between its fasteners.")


def with_bar(rng: Generator, vehicle: Vehicle, length_mm: float = 250.0, diameter_mm: float = 12.0) -> Vehicle:
    """With a round bar that lies across any unit that has a free spot, on the highest thing under it."""
    place = int(rng.choice([at for at, unit in enumerate(vehicle.units) if unit.free_spot.any()]))
    unit = vehicle.units[place]
    middle = np.mean([each.T_part_seat[:2, 3] for each in unit.fasteners], axis=0)
    # At any heading at which it stays within the vehicle's width.
    most_across = min(1.0, (vehicle.width - 2 * abs(middle[0])) / length_mm)
    heading = np.arcsin(most_across) * rng.uniform(-0.8, 0.8)
    line = middle + np.outer(np.linspace(-0.5, 0.5, 200), (np.sin(heading), np.cos(heading))) * length_mm
    level = _levels(unit, line).max() + diameter_mm / 2
    bar = rod(np.append(line[0], level), np.append(line[-1], level), diameter_mm)
    return vehicle.with_unit(place, replace(unit.with_thing(bar, "bar"), margin_mm=unit.margin_mm + length_mm / 2))


def with_dropped_cover(rng: Generator, vehicle: Vehicle, drop_mm: float) -> Vehicle:
    """With any one cover that has come straight toward the scanner, and hides the place where it was."""
    covers = [(at, each) for at, unit in enumerate(vehicle.units) for each in unit.things if each.what == "cover"]
    if not covers:
        return vehicle
    place, cover = covers[rng.integers(len(covers))]
    dropped = replace(cover, T_part_solid=pose(z=drop_mm) @ cover.T_part_solid, what="dropped cover")
    unit = vehicle.units[place]
    return vehicle.with_unit(place, replace(unit, things=(*unit.things, dropped)))


def with_snow(rng: Generator, vehicle: Vehicle, strength: float) -> Vehicle:
    """With clumps of a few lumps each."""
    for place, spot in _spots(rng, vehicle, strength * _CLUMPS_A_METRE):
        unit, size = vehicle.units[place], log_uniform(rng, 25, 70)
        for _ in range(rng.integers(3, 7)):
            lump = ellipsoid(size * rng.uniform(0.6, 1.1), size * rng.uniform(0.2, 0.4))
            aside = pose(*rng.normal(0, size / 4, 2), yaw=rng.uniform(0, 360), pitch=rng.uniform(0, 20))
            unit = unit.with_thing(lump.at(pose(*spot) @ aside), "snow")
        vehicle = vehicle.with_unit(place, replace(unit, margin_mm=unit.margin_mm + size))
    return vehicle


def with_icicles(rng: Generator, vehicle: Vehicle, strength: float) -> Vehicle:
    for place, spot in _spots(rng, vehicle, strength * _ICICLES_A_METRE):
        length = log_uniform(rng, 20, 70)
        hanging = rod(spot, spot + np.array(vehicle.down), 1).T_part_solid
        icicle = frustum(length * rng.uniform(0.25, 0.4), 2, 0, length).at(hanging)
        vehicle = vehicle.with_unit(place, vehicle.units[place].with_thing(icicle, "ice"))
    return vehicle


def _spots(rng: Generator, vehicle: Vehicle, per_metre: float) -> list[tuple[int, np.ndarray]]:
    """Points at rest anywhere on the surface, with the places of their units. What spins throws all off."""
    count = rng.poisson(per_metre * vehicle.length / 1000)
    if not count:
        return []
    xys = rng.uniform((-vehicle.width / 2, 0), (vehicle.width / 2, vehicle.length), (count, 2))
    levels = np.array([_levels(unit, xys) for unit in vehicle.units])
    spots = zip(levels.argmax(axis=0), np.column_stack([xys, levels.max(axis=0)]), strict=True)
    return [(int(place), spot) for place, spot in spots if np.isfinite(spot[2]) and not vehicle.units[place].axle]


def _levels(unit: Unit, xys: np.ndarray) -> np.ndarray:
    """The z of a unit's surface at rest, over (..., 2) places. It is -inf beside the unit."""
    solids = replace(unit, ride=0.0, T_moved_rest=np.eye(4)).solids()
    origins = np.insert(xys.reshape(-1, 2), 2, _SKY_MM, axis=1)
    return _SKY_MM - cast(pack(solids), origins, np.array([0.0, 0.0, -1.0]))[0].reshape(xys.shape[:-1])
