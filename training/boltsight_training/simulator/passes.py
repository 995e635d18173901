"""A pass of a vehicle under any conditions, with the truth about it. Lengths are in mm.

rng = np.random.default_rng(0)
sound = random_underside(rng, 3000)
later = simulate_pass(rng, sound, Scanner((0.5, 0.5)), EVERYDAY, worn=with_faults(rng, sound))
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.random import Generator

from boltsight_training.simulator.conditions import CALM, Conditions
from boltsight_training.simulator.fasteners import Fastener
from boltsight_training.simulator.faults import with_icicles, with_snow
from boltsight_training.simulator.rolling import Motion, Roll
from boltsight_training.simulator.scanner import Scanner, log_uniform
from boltsight_training.simulator.vehicles import Thing, Unit, Vehicle

#: At about the nominal speed, with a little sway and bounce.
STEADY = Motion(wobble=0.03, lead_mm=30, sway_mm=2, bounce_mm=1)

# Against the motion's speed, at a strength of 1.
_SPEEDS = (0.4, 2.0)
# Sight is tested this far over a thing, so that the thing does not hide itself.
_OVER_MM = 0.6
# In widths: where sight of a head is tested. Its middle, and six points near its rim.
_ABOUT_A_HEAD = np.array([(0.0, 0.0), *(0.4 * np.array([np.cos(at), np.sin(at)]) for at in np.arange(6) * np.pi / 3)])


@dataclass(frozen=True, eq=False)
class TrueFastener:
    verdict: Literal["ok", "loose", "missing", "unlocked"]
    #: The place of its unit in the vehicle, and its own place in that unit.
    unit: int
    place: int
    #: The middle of its top in this pass's scan. For a missing one, where that would be.
    center: np.ndarray
    #: Against the sound vehicle.
    turn_deg: float
    lift_mm: float
    #: Whether it spins with an axle.
    spins: bool
    #: The share of its top that is in sight of the laser and the camera.
    in_view: float


@dataclass(frozen=True, eq=False)
class TrueChange:
    change: Literal["added", "removed"]
    #: As a `Thing` has it. Snow and ice are listed too, one lump at a time.
    what: str
    #: The place of its unit, and its middle at rest. `roll.where(point, unit)` finds that in any other pass.
    unit: int
    point: np.ndarray
    #: Its middle in this pass's scan, and how far it reaches from there.
    center: np.ndarray
    reach_mm: float
    #: Whether nothing hangs over its middle.
    in_view: bool


@dataclass(frozen=True, eq=False)
class SimulatedPass:
    """The truth is what differs between `sound` and `vehicle`, which is the vehicle as it was scanned."""

    roll: Roll
    sound: Vehicle
    vehicle: Vehicle
    motion: Motion

    @cached_property
    def fasteners(self) -> list[TrueFastener]:
        """In the order of `sound.fasteners`."""
        return [
            self._true_fastener(unit, place)
            for unit, each in enumerate(self.sound.units)
            for place in range(len(each.fasteners))
        ]

    @cached_property
    def changes(self) -> list[TrueChange]:
        return [change for unit in range(len(self.sound.units)) for change in self._true_changes(unit)]

    def _true_fastener(self, unit: int, place: int) -> TrueFastener:
        before, now = self.sound.units[unit], self.vehicle.units[unit]
        fastener = now.fasteners[place]
        return TrueFastener(
            _verdict(before, now, place),
            unit,
            place,
            center=self.roll.where(fastener.T_part_top[:3, 3], unit),
            turn_deg=fastener.angle_deg - before.fasteners[place].angle_deg,
            lift_mm=fastener.lift - before.fasteners[place].lift,
            spins=now.axle is not None,
            in_view=float(self.roll.sees(_over(fastener), unit).mean()),
        )

    def _true_changes(self, unit: int) -> Iterator[TrueChange]:
        before, now = self.sound.units[unit].things, self.vehicle.units[unit].things
        yield from (self._true_change("removed", thing, unit) for thing in before if thing not in now)
        yield from (self._true_change("added", thing, unit) for thing in now if thing not in before)

    def _true_change(self, change: Literal["added", "removed"], thing: Thing, unit: int) -> TrueChange:
        half_height = (thing.top - thing.bottom) / 2
        point = (thing.T_part_solid @ (0, 0, thing.bottom + half_height, 1))[:3]
        upright = abs(thing.T_part_solid[2, 2])
        rise = upright * half_height + np.sqrt(max(0.0, 1 - upright**2)) * thing.reach
        is_seen = self.roll.sees(point[None] + (0, 0, rise + _OVER_MM), unit)[0]
        reach = float(np.hypot(thing.reach, half_height))
        return TrueChange(change, thing.what, unit, point, self.roll.where(point, unit), reach, bool(is_seen))


def simulate_pass(
    rng: Generator,
    sound: Vehicle,
    scanner: Scanner,
    conditions: Conditions = CALM,
    *,
    worn: Vehicle | None = None,
    motion: Motion = STEADY,
) -> SimulatedPass:
    """A pass of `sound`, or of `worn`, which is that vehicle with faults. Nothing is rendered until the roll is read.

    With the same seed, a condition that is switched on leaves what the others do as it was.
    """
    of_joints, of_snow, of_ice, of_speed, of_roll = map(np.random.default_rng, rng.integers(1 << 31, size=5))
    vehicle = with_snow(of_snow, worn or sound, conditions.snow)
    vehicle = with_icicles(of_ice, vehicle, conditions.ice).moved(of_joints, conditions)
    motion = replace(motion, speed=motion.speed * log_uniform(of_speed, *_SPEEDS) ** conditions.speed)
    return SimulatedPass(Roll(vehicle, motion, scanner, of_roll, conditions), sound, vehicle, motion)


def _verdict(before: Unit, now: Unit, place: int) -> Literal["ok", "loose", "missing", "unlocked"]:
    sound, fastener = before.fasteners[place], now.fasteners[place]
    if not fastener.present:
        return "missing"
    if (fastener.angle_deg, fastener.lift) != (sound.angle_deg, sound.lift):
        return "loose"
    return "unlocked" if any(place in held for held in before.locks.keys() - now.locks.keys()) else "ok"


def _over(fastener: Fastener) -> np.ndarray:
    """Points at rest just over a fastener, and over its stud."""
    level = max(fastener.height, fastener.stud, 0) + _OVER_MM
    local = np.insert(fastener.width * _ABOUT_A_HEAD, 2, level, axis=1)
    return local @ fastener.T_part_seat[:3, :3].T + fastener.T_part_seat[:3, 3]
