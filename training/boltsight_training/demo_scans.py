"""Simulates the scans that `boltsight demo` ships. To make them again: python -m boltsight_training.demo_scans"""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from boltsight.stream.demo import COACH, SCALE, VAN, DemoVehicle, store_scans
from boltsight_training.simulator import Scanner
from boltsight_training.simulator.bogies import random_underside
from boltsight_training.simulator.conditions import EVERYDAY
from boltsight_training.simulator.passes import simulate_pass
from boltsight_training.simulator.rolling import Motion, Roll
from boltsight_training.simulator.trains import heights_of
from boltsight_training.simulator.vehicles import Vehicle, random_vehicle

_SCANNER = Scanner(SCALE[:2], triangulation_deg=14, noise=0.025, dropout=0.002)
_WIDTH_MM = 220
# Over a metre, or it would not count as a vehicle until its type is known.
_VAN_MM = 1100
_LATER = Motion(1.2, wobble=0.2, lead_mm=120, backward=True, aside_mm=3, sway_mm=2, bounce_mm=1, lean_deg=0.4)
# More would teach its reference better how its parts move, but make the package larger.
_SOUND_PASSES = 2


def simulate_van() -> DemoVehicle:
    rng = np.random.default_rng(3)
    kinds = {"hex_head": 0.6, "nut": 0.2, "socket_cap": 0.2}
    sound = random_vehicle(rng, _VAN_MM, _WIDTH_MM, kinds=kinds, sizes=("M12", "M16"))
    worn = _worn(rng, sound, stone_at=-2)
    before, after = (
        _steps(each, 50) for each in (Roll(sound, Motion(), _SCANNER, rng), Roll(worn, _LATER, _SCANNER, rng))
    )
    return DemoVehicle([before], after)


def simulate_coach() -> DemoVehicle:
    """Its later pass is turned round."""
    rng = np.random.default_rng(102)
    sound, everyday = random_underside(rng, 900, _WIDTH_MM, axles=1), replace(EVERYDAY, dirt=0.3, speed=0)
    passes = [simulate_pass(rng, sound, _SCANNER, everyday) for _ in range(_SOUND_PASSES)]
    worn = _worn(rng, sound, stone_at=0, wire_at=1)
    passes.append(simulate_pass(rng, sound, _SCANNER, everyday, worn=worn, motion=replace(_LATER, turned=True)))
    *before, after = (_steps(each.roll, 400) for each in passes)
    return DemoVehicle(before, after)


def _worn(rng: Generator, sound: Vehicle, stone_at: int, wire_at: int = 0) -> Vehicle:
    units = list(sound.units)
    wired = next(at for at, unit in enumerate(units) if unit.locks)
    plain = next(at for at, unit in enumerate(units) if unit.fasteners and not unit.locks)
    units[wired] = units[wired].without_lock(list(units[wired].locks)[wire_at])
    units[plain] = units[plain].with_fastener(1, units[plain].fasteners[1].loosened(80))
    units[stone_at] = units[stone_at].with_stone(rng)
    return replace(sound, units=units)


def _steps(roll: Roll, lowest_mm: float) -> np.ndarray:
    """No height is under minus `lowest_mm`, and a value of 0 stands for none."""
    return np.rint(np.nan_to_num((heights_of(roll) + lowest_mm) / SCALE[2]).clip(0)).astype(np.uint16)


if __name__ == "__main__":
    store_scans({VAN: simulate_van(), COACH: simulate_coach()})
