"""Scans of the cases that real sensors and real machines add, to train on beside those of `random_scan`."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from boltsight_training.simulator.bodies import TRAINING_FAMILIES
from boltsight_training.simulator.camera import Camera, random_camera
from boltsight_training.simulator.fasteners import Fastener, random_fastener
from boltsight_training.simulator.hard_bodies import HARD_FAMILIES
from boltsight_training.simulator.lookalikes import random_lookalike
from boltsight_training.simulator.mimics import random_mimic
from boltsight_training.simulator.parts import Part, alike, furnished
from boltsight_training.simulator.scanner import Scanner, log_uniform, random_scanner
from boltsight_training.simulator.scans import Scan, scan
from boltsight_training.simulator.solids import Solid, random_pose

# How often each family is drawn, against the others.
_FAMILY_WEIGHTS = {
    "tiles": 2,
    "stack": 2,
    "linkage": 4,
    "moulding": 1,
    "bars": 4,
    "block": 5,
    "spool": 4,
    "channel": 2,
    "machine": 6,
    "plate": 2,
    "posts": 1,
    "bracket": 1,
    "housing": 1,
    "flange": 1,
    "crowd": 1,
}
# Machines are held together by socket caps and nuts above all. None draws any kind.
_KINDS = ("socket_cap", "socket_cap", "nut", None, None, None)
_LONG_STUD_SHARE = 0.35
_CAMERA_SHARE = 0.62
_STEEP_SHARE = 0.5
# The share of a camera's scans whose heads are too small for it, as the lesser screws of a real machine are.
_TOO_COARSE_SHARE = 0.12
# In mm: the detector refuses a frame whose points lie much farther apart.
_WIDEST_SPACING = 6.2
# The families whose seats show only from aslant, and only on the scanner's side.
_OVERHUNG = ("spool", "channel")
# The share of the parts that are cut out of their surroundings.
_SEGMENTED_SHARE = 0.55
# The share of the parts that a pipe may cross.
_PIPED_SHARE = 0.4
# In widths of the usual fastener: a view need be no wider.
_WIDEST_VIEW = 14
# In mm: a solid that reaches farther is the ground.
_GROUND_REACH = 1000
# A camera measures so many points along a voxel, which leaves none of a steep wall's voxels empty.
_RAYS_A_VOXEL = 2.2


def hard_scan(
    rng: Generator, family: str | None = None, most_rays: int = 250_000
) -> tuple[Part, Scanner, Camera | None, Scan]:
    """A hard part in any frame: often at a steep view, and mostly under a smoothing camera."""
    part = hard_part(rng, family)
    if rng.random() < _CAMERA_SHARE:
        camera = random_camera(rng, min(part.width / _points_across(rng), _WIDEST_SPACING))
        scanner = camera_scanner(rng, camera)
    else:
        camera = None
        scanner = random_scanner(rng, part.width)
    if part.family in _OVERHUNG:
        scanner = replace(scanner, tilt_deg=rng.uniform(30, 62))
    elif rng.random() < _STEEP_SHARE:
        scanner = replace(scanner, tilt_deg=rng.uniform(25, 65))
    scanner = _aimed(rng, part, scanner, most_rays)
    return part, scanner, camera, scan(part, scanner, rng, camera).moved(random_pose(rng))


def hard_part(rng: Generator, family: str | None = None) -> Part:
    weights = np.array(list(_FAMILY_WEIGHTS.values()))
    family = family or str(rng.choice(list(_FAMILY_WEIGHTS), p=weights / weights.sum()))
    usual = hard_fastener(rng)
    body = (TRAINING_FAMILIES | HARD_FAMILIES)[family](rng, usual.footprint)
    if family in HARD_FAMILIES and family != "tiles" and rng.random() < _SEGMENTED_SHARE:
        body = replace(body, solids=[solid for solid in body.solids if solid.reach < _GROUND_REACH])
    makes = [usual, usual, *alike(rng, usual, False)[:2]]
    return furnished(rng, family, body, makes, False, any_lookalike, piped=rng.random() < _PIPED_SHARE)


def hard_fastener(rng: Generator) -> Fastener:
    fastener = random_fastener(rng, _KINDS[rng.integers(len(_KINDS))], plain=rng.random() < 0.3)
    if fastener.stud and rng.random() < _LONG_STUD_SHARE:
        return replace(fastener, stud=fastener.height + fastener.size.diameter * rng.uniform(1.5, 7))
    return fastener


def any_lookalike(rng: Generator, width: float) -> list[Solid]:
    return random_mimic(rng, width) if rng.random() < 0.5 else random_lookalike(rng, width)


def camera_scanner(rng: Generator, camera: Camera) -> Scanner:
    """The snapshot sensor whose measurements this camera smooths. Shiny parts give it the most noise."""
    pitch = camera.voxel / _RAYS_A_VOXEL
    noise = camera.voxel * log_uniform(rng, 0.02, 0.3)
    return Scanner(
        pitch=(pitch, pitch),
        tilt_deg=rng.uniform(0, 35),
        toward_deg=rng.uniform(0, 360),
        heading_deg=rng.uniform(0, 360),
        distance=camera.voxel * rng.uniform(250, 700),
        snapshot=True,
        triangulation_deg=rng.uniform(3, 22) * rng.choice([-1, 1]),
        noise=noise,
        ripple=noise * rng.uniform(0.2, 1),
        ragged=camera.voxel * rng.uniform(0.05, 0.35) * rng.integers(2),
        dropout=log_uniform(rng, 0.001, 0.03),
        glare=log_uniform(rng, 0.0005, 0.03),
        strays=log_uniform(rng, 0.00002, 0.001),
        grazing_deg=rng.uniform(62, 86),
    )


def aimed_at(scanner: Scanner, place: np.ndarray) -> Scanner:
    # The scanner aims at z = 0, so the place slides there along the line of sight.
    toward = scanner.T_part_scanner[:3, 2]
    return replace(scanner, aim=tuple((place - toward * place[2] / toward[2])[:2]))


def _points_across(rng: Generator) -> float:
    """Of a part's usual fastener, under a camera."""
    draw = rng.random()
    if draw < _TOO_COARSE_SHARE:
        return rng.uniform(5.5, 8)
    if draw < 0.5:
        return rng.uniform(9.5, 14)
    return log_uniform(rng, 14, 36)


def _aimed(rng: Generator, part: Part, scanner: Scanner, most_rays: int) -> Scanner:
    """At one of the part's fasteners or look-alikes; or nearer to its middle, the more of it is in view."""
    side = min(float(np.sqrt(most_rays * np.prod(scanner.pitch))), _WIDEST_VIEW * part.width)
    tops = [each.T_part_top for each in part.fasteners] + [each.T_part_top for each in part.lookalikes]
    toward = scanner.T_part_scanner[:3, 2]
    if part.family in _OVERHUNG:
        tops = sorted(tops, key=lambda top: -top[:3, 3] @ toward)[:2]
    place = tops[rng.integers(len(tops))][:3, 3] if tops else np.zeros(3)
    aim = np.array(aimed_at(scanner, place).aim)
    aim = aim - np.clip(aim, -0.3 * side, 0.3 * side) * rng.uniform(0.3, 1)
    return replace(scanner, field=(side, side), aim=tuple(aim))
