"""What comes with a fastener: the bore that it is sunk in, its lock, and dirt. All is in the part's frame."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from boltsight.fasteners import KINDS
from boltsight_training.simulator.fasteners import Fastener
from boltsight_training.simulator.solids import Solid, box, cylinder, ellipsoid, placed, pose, prism, rod

# Locks are a body of their own, so that no bore cuts them.
_LOOSE = 1


def sunk(rng: Generator, fastener: Fastener, clear: float) -> tuple[Fastener, list[Solid]]:
    """In a counterbore, a slot or a pocket of its own shape: half sunk, flush, or deeper.

    The cut runs on for `clear` above the old seat, through whatever stands there.
    """
    if fastener.kind == "countersunk":
        return fastener, [cylinder(1.25 * fastener.width, 0, clear).hollow().at(fastener.T_part_seat)]
    if rng.random() < 0.75:
        stud = fastener.stud and max(0.5, fastener.stud - fastener.washer_thickness)
        fastener = replace(fastener, washer_diameter=0.0, washer_thickness=0.0, stud=stud)
    width, sides = fastener.width, KINDS[fastener.kind].sides
    below = [rng.uniform(-0.9, 0) * fastener.height, rng.normal(0, 0.02) * width, rng.uniform(0, 0.55) * width]
    depth = max(0.1, fastener.height + below[rng.choice(3, p=[0.3, 0.4, 0.3])])
    play, style = rng.uniform(1.02, 1.14) if rng.random() < 0.55 else rng.uniform(1.1, 1.6), rng.random()
    bore = cylinder(fastener.footprint * play, 0, depth + clear)
    if sides in (4, 6) and fastener.footprint == fastener.across_corners and style < 0.65:
        cuts = [prism(sides, width * min(play, rng.uniform(1.03, 1.2)), 0, depth + clear)]
    elif style > 0.85:
        length = width * rng.uniform(0.2, 0.8)
        cuts = [bore.at(pose(-length / 2)), box(length, 2 * bore.reach, 0, depth + clear), bore.at(pose(length / 2))]
    else:
        cuts = [bore]
    seat = fastener.T_part_seat @ pose(z=-depth)
    return replace(fastener, T_part_seat=seat), placed(
        [cut.hollow() for cut in cuts], seat @ pose(yaw=fastener.angle_deg)
    )


def locking_wire(rng: Generator, first: Fastener, second: Fastener, thinnest: float = 0.8) -> Solid:
    diameter = rng.uniform(thinnest, 2.6)
    # It enters through the flats, below the top face and clear of a cap's recess.
    start, end = (
        (each.T_part_top @ (0, 0, -max(diameter / 2 + 0.3, each.head * rng.uniform(0.2, 0.6)), 1))[:3]
        for each in (first, second)
    )
    along = (end - start) / np.linalg.norm(end - start)
    return rod(start + 0.4 * first.width * along, end - 0.4 * second.width * along, diameter)


def lock_tab(rng: Generator, fastener: Fastener) -> list[Solid]:
    """A tongue of sheet that lies on the seat, and mostly another that is bent up against one flat."""
    width, sheet = fastener.width, rng.uniform(0.8, 1.8)
    length = width * rng.uniform(0.5, 0.9)
    tongue = box(length, width * rng.uniform(0.35, 0.6), -1, fastener.washer_thickness or sheet)
    tab = box(sheet, 0.45 * width, 0, fastener.height * rng.uniform(0.6, 0.95)).at(pose(width / 2 + sheet))
    solids = [tongue.at(pose(yaw=90 * int(rng.integers(4))) @ pose(0.45 * width + length / 2)), tab]
    turn = pose(yaw=fastener.angle_deg + 180 / KINDS[fastener.kind].symmetry)
    return placed(solids[: 1 + (rng.random() < 0.75)], fastener.T_part_seat @ turn)


def split_pin(rng: Generator, fastener: Fastener) -> list[Solid]:
    """Through a castle's slots or above a plain nut, with an eye at one end and its legs spread at the other."""
    width, wire = fastener.width, fastener.size.diameter * rng.uniform(0.14, 0.24)
    level = -0.55 * fastener.shoulder if fastener.kind == "castle_nut" else 0.6 * wire
    start, end = np.array([-0.55 * width, 0, level]), np.array([width * rng.uniform(0.5, 0.65), 0, level])
    eye = wire * rng.uniform(1.6, 2.6)
    solids = [rod(start, end, wire), ellipsoid(eye, eye * rng.uniform(0.25, 0.5)).at(pose(*start) @ pose(-0.4 * eye))]
    for side in (-1, 1):
        leg = pose(yaw=side * rng.uniform(20, 110), pitch=rng.uniform(-20, 50))[:3, 0] * width * rng.uniform(0.2, 0.5)
        solids.append(rod(end, end + leg, 0.7 * wire))
    turn = pose(yaw=30 + 60 * int(rng.integers(6)))
    return [replace(solid, body=_LOOSE) for solid in placed(solids, fastener.T_part_top @ turn)]


def dirt(rng: Generator, fastener: Fastener) -> list[Solid]:
    """Lumps that are caked against its sides."""
    lumps = []
    for _ in range(rng.integers(1, 5)):
        lump = ellipsoid(fastener.width * rng.uniform(0.2, 0.7), max(0.4, fastener.height * rng.uniform(0.1, 0.6)))
        place = pose(yaw=rng.uniform(0, 360)) @ pose(fastener.footprint * rng.uniform(0.45, 0.7))
        lumps.append(lump.at(fastener.T_part_seat @ place))
    return lumps
