"""Simulates the two scans that `boltsight demo` ships. To make them again: python -m boltsight_training.demo_scans"""

from dataclasses import replace

import numpy as np

from boltsight.stream.demo import SCALE, store_scans
from boltsight_training.simulator import Scanner
from boltsight_training.simulator.rolling import Motion, Roll
from boltsight_training.simulator.vehicles import random_vehicle

# No height is under minus this many mm, and a value of 0 stands for none.
_UNDER_MM = 50.0


def simulate() -> tuple[np.ndarray, np.ndarray]:
    rng, scanner = np.random.default_rng(3), Scanner(SCALE[:2], triangulation_deg=14, noise=0.025, dropout=0.002)
    sound = random_vehicle(rng, 800, 220, kinds={"hex_head": 0.6, "nut": 0.2, "socket_cap": 0.2}, sizes=("M12", "M16"))
    units = list(sound.units)
    wired, plain = (next(at for at, unit in enumerate(units) if bool(unit.locks) == has) for has in (True, False))
    units[wired] = units[wired].without_lock(next(iter(units[wired].locks)))
    units[plain] = units[plain].with_fastener(1, units[plain].fasteners[1].loosened(80))
    units[-2] = units[-2].with_stone(rng)
    later = Motion(1.2, wobble=0.2, lead_mm=120, backward=True, aside_mm=3, sway_mm=2, bounce_mm=1, lean_deg=0.4)
    rolls = Roll(sound, Motion(), scanner, rng), Roll(replace(sound, units=units), later, scanner, rng)
    before, after = (np.nan_to_num((np.concatenate(list(each.blocks())) + _UNDER_MM) / SCALE[2]) for each in rolls)
    return np.rint(before.clip(0)).astype(np.uint16), np.rint(after.clip(0)).astype(np.uint16)


if __name__ == "__main__":
    store_scans(*simulate())
