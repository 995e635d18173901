"""Simulated scans of bolted parts, with the truth about each point. Needs no torch.

rng = np.random.default_rng(0)
part = random_part(rng, "cover")
first = scan(part, random_scanner(rng, part.width), rng)
"""

from boltsight_training.simulator.bodies import HELD_OUT_FAMILIES, TRAINING_FAMILIES
from boltsight_training.simulator.camera import Camera
from boltsight_training.simulator.fasteners import Fastener
from boltsight_training.simulator.hard import hard_scan
from boltsight_training.simulator.parts import Part, random_part
from boltsight_training.simulator.scanner import Scanner, random_scanner
from boltsight_training.simulator.scans import Scan, TrueBolt, random_scan, scan
from boltsight_training.simulator.solids import pose, random_pose

__all__ = [
    "HELD_OUT_FAMILIES",
    "TRAINING_FAMILIES",
    "Camera",
    "Fastener",
    "Part",
    "Scan",
    "Scanner",
    "TrueBolt",
    "hard_scan",
    "pose",
    "random_part",
    "random_pose",
    "random_scan",
    "random_scanner",
    "scan",
]
