"""Simulates the two scans that `boltsight demo` ships. To make them again: python -m boltsight_training.demo_scans"""

import numpy as np

from boltsight.stream.demo import store_scans
from boltsight_training.simulator import Scanner, pose, random_part, scan


def simulate() -> tuple[np.ndarray, np.ndarray]:
    """An axle cover with seven M16 bolts; and a later pass from another pose, with one loose and one gone."""
    rng = np.random.default_rng(7)
    sound = random_part(rng, "cover", kind="hex_head", size="M16")
    worn = sound.with_fastener(3, sound.fasteners[3].loosened(80)).with_fastener(6, sound.fasteners[6].removed())
    field = (215.0, 205.0)
    before = scan(sound, Scanner(pitch=(0.5, 0.6), tilt_deg=5, triangulation_deg=10, field=field), rng)
    after = scan(worn, Scanner(pitch=(0.5, 0.6), tilt_deg=7, toward_deg=250, triangulation_deg=10, field=field), rng)
    return before.points, after.moved(pose(12, -8, 3, yaw=3)).points


if __name__ == "__main__":
    store_scans(*simulate())
