"""Scans of what `random_scan` seldom shows within the few rays that training can afford."""

from dataclasses import replace

from numpy.random import Generator

from boltsight_training.simulator.heads import Form
from boltsight_training.simulator.parts import Part, random_part
from boltsight_training.simulator.scanner import NARROWEST_STEREO_MM, Scanner, log_uniform, random_scanner
from boltsight_training.simulator.scans import Scan, scan, windowed
from boltsight_training.simulator.solids import random_pose

# The share of the scans that show bare heads. The others are a stereo camera's.
_BARE_SHARE = 0.1
# The share of those scans that are seen straight on and without a shadow, as a rendered height map is.
_RENDERED_SHARE = 0.4
# The points across a head under a stereo camera. A real one has more, but the networks average those down to about 40.
_STEREO_POINTS_ACROSS = (34, 56)
# The points across a bare head.
_BARE_POINTS_ACROSS = (11, 45)


def rare_scan(rng: Generator, most_rays: int = 250_000) -> tuple[Part, Scanner, Scan]:
    """A part of the training families, in any frame."""
    part, scanner = _with_bare_heads(rng) if rng.random() < _BARE_SHARE else _under_stereo_camera(rng)
    scanner = windowed(rng, part, scanner, most_rays)
    return part, scanner, scan(part, scanner, rng).moved(random_pose(rng))


def _under_stereo_camera(rng: Generator) -> tuple[Part, Scanner]:
    """At its own fine pitch, a stereo camera's window holds hardly one fastener."""
    part = random_part(rng, plain=False)
    while part.width <= NARROWEST_STEREO_MM:
        part = random_part(rng, plain=False)
    scanner = random_scanner(rng, part.width)
    while not scanner.ragged:
        scanner = random_scanner(rng, part.width)
    pitch = part.width / log_uniform(rng, *_STEREO_POINTS_ACROSS)
    return part, replace(scanner, pitch=(pitch, pitch))


def _with_bare_heads(rng: Generator) -> tuple[Part, Scanner]:
    """Most other heads have a chamfer, and most hexagonal look-alikes have none. That must not be what decides."""
    part = random_part(rng, kind="hex_head", plain=False)
    part = replace(part, fasteners=tuple(replace(each, form=Form(bare=True)) for each in part.fasteners))
    scanner = random_scanner(rng, part.width, pitch=part.width / log_uniform(rng, *_BARE_POINTS_ACROSS))
    if rng.random() < _RENDERED_SHARE:
        scanner = replace(scanner, tilt_deg=0.0, triangulation_deg=0.0, smear=0.0, glare=0.0, strays=0.0)
    return part, scanner
