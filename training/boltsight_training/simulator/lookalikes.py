"""Things of a bolt's size that are not bolts. Each stands on z = 0, and is about `width` across."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from boltsight_training.simulator.fasteners import lettering, threaded_stud
from boltsight_training.simulator.solids import Solid, box, cylinder, ellipsoid, frustum, pose, prism, rod


def random_lookalike(rng: Generator, width: float) -> list[Solid]:
    """Its first solid is the one that could be taken for a head."""
    makers, weights = zip(*_MAKERS.items(), strict=True)
    maker = makers[rng.choice(len(makers), p=np.divide(weights, sum(weights)))]
    height = width * (rng.uniform(0.3, 0.8) if rng.random() < 0.6 else rng.uniform(0.1, 1.5))
    solids = maker(rng, width, height)
    if rng.random() < 0.2 and maker not in (_hole, _letters):  # on a washer or a collar
        solids.append(cylinder(width * rng.uniform(1.2, 1.45), 0, min(height / 2, 0.11 * width)))
    return solids


def _round(rng: Generator, width: float, height: float) -> Solid:
    solid = cylinder(width, -3, height)
    return solid.chamfered(width * rng.uniform(0.38, 0.49), rng.uniform(20, 45)) if rng.random() < 0.5 else solid


def _disc(rng: Generator, width: float, height: float) -> list[Solid]:
    marks = lettering(rng, 0.4 * width, rng.uniform(0.1, 0.5)) if rng.random() < 0.2 else []
    return [_round(rng, width, height), *(mark.at(pose(z=height)) for mark in marks)]


def _bush(rng: Generator, width: float, height: float) -> list[Solid]:
    """A ring, tube or drilled boss; often in a socket cap's own proportions."""
    bore, floor = width * rng.uniform(0.25, 0.85), height * rng.uniform(-1, 0.7)
    if rng.random() < 0.35:
        height = width * rng.uniform(0.5, 0.75)
        bore, floor = width * rng.uniform(0.48, 0.66), height * rng.choice([0, 0.45, -1])
    hole = cylinder(bore, floor, height + 1) if rng.random() < 0.88 else prism(4, 0.8 * bore, floor, height + 1)
    return [_round(rng, width, height), hole.hollow()]


def _stepped_pin(rng: Generator, width: float, height: float) -> list[Solid]:
    base = _round(rng, width, height) if rng.random() < 0.75 else prism(4, 0.9 * width, -3, height)
    return [base, cylinder(width * rng.uniform(0.3, 0.72), 0, height + width * rng.uniform(0.1, 0.8))]


def _bare_stud(rng: Generator, width: float, height: float) -> list[Solid]:
    diameter = width * rng.uniform(0.5, 0.8)
    return threaded_stud(rng, diameter, 0.13 * diameter, diameter * rng.uniform(1, 3))


def _dome(rng: Generator, width: float, height: float) -> list[Solid]:
    rise = width * rng.uniform(0.15, 0.55)
    if rng.random() < 0.6:
        return [ellipsoid(width, rise)]
    return [ellipsoid(width, rise / 2).at(pose(z=height)), cylinder(width, -3, height)]


def _cone(rng: Generator, width: float, height: float) -> list[Solid]:
    return [frustum(width * rng.uniform(1.0, 1.3), width * rng.uniform(0.1, 0.95), -1, height)]


def _polygon(rng: Generator, width: float, height: float) -> list[Solid]:
    sides = int(rng.choice([3, 4, 4, 4, 5, 5, 7, 8, 8, 10]))
    solid = prism(sides, width * (0.7 if sides == 3 else 1), -3, height)
    solids = [solid.chamfered(0.5 * width) if rng.random() < 0.3 else solid]
    if rng.random() < 0.15:
        solids.append(cylinder(0.5 * width, 0.3 * height, height + 1).hollow())
    return solids


def _hex_plate(rng: Generator, width: float, height: float) -> list[Solid]:
    """A hexagon far too flat for a head, or a hexagonal pocket."""
    if rng.random() < 0.6:
        return [prism(6, width, -3, width * rng.uniform(0.04, 0.2))]
    return [prism(6, width, -width * rng.uniform(0.05, 0.2), 5).hollow()]


def _block(rng: Generator, width: float, height: float) -> list[Solid]:
    solid = box(width * rng.uniform(0.8, 1.4), width * rng.uniform(0.35, 1.0), -3, height)
    if rng.random() < 0.3:  # rounded ends, as on a key or a shaft with two flats
        solid = replace(solid, profiles=((solid.reach**2 * rng.uniform(0.55, 0.9), 0, 0),))
    return [solid.at(pose(pitch=rng.uniform(0, 20) * (rng.random() < 0.3)))]


def _outline(rng: Generator, width: float, height: float) -> list[Solid]:
    """A star, a cross or a crescent."""
    if rng.random() < 0.3:
        return [cylinder(width, -3, height), cylinder(width, 0.01, height + 1).at(pose(0.4 * width)).hollow()]
    arms = int(rng.integers(3, 7))
    arm = box(0.6 * width, width * rng.uniform(0.15, 0.3), -3, height).at(pose(0.3 * width))
    return [cylinder(0.45 * width, -3, height), *(arm.at(pose(yaw=360 * i / arms)) for i in range(arms))]


def _slotted(rng: Generator, width: float, height: float) -> list[Solid]:
    slot = box(1.2 * width, width * rng.uniform(0.1, 0.3), height * rng.uniform(0.3, 0.7), height + 1)
    return [_round(rng, width, height), slot.hollow()]


def _hole(rng: Generator, width: float, height: float) -> list[Solid]:
    hole = (
        cylinder(width, -height, 5) if rng.random() < 0.7 else prism(int(rng.integers(3, 6)), 0.8 * width, -height, 5)
    )
    return [hole.hollow(), cylinder(width * rng.uniform(0.3, 0.65), -4 * width, 0).hollow()][: rng.integers(1, 3)]


def _letters(rng: Generator, width: float, height: float) -> list[Solid]:
    return lettering(rng, width, rng.uniform(0.5, 4))


def _lump(rng: Generator, width: float, height: float) -> list[Solid]:
    """A stone or a blob of weld, cut by planes at random."""
    directions = rng.normal(size=(9, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    planes = tuple((x, y, z, width * rng.uniform(0.3, 0.55)) for x, y, z in directions)
    return [replace(cylinder(1.4 * width, -width, height), planes=planes, crumple=0.1 * width * rng.random())]


def _lying_rod(rng: Generator, width: float, height: float) -> list[Solid]:
    diameter = width * rng.uniform(0.2, 0.7)
    return [rod(np.array([-0.7 * width, 0, diameter / 3]), np.array([0.7 * width, 0, diameter / 3]), diameter)]


_MAKERS: dict[Callable[[Generator, float, float], list[Solid]], float] = {
    _disc: 3,
    _bush: 4,
    _stepped_pin: 2,
    _bare_stud: 1.5,
    _dome: 1.5,
    _cone: 0.7,
    _polygon: 3.5,
    _hex_plate: 0.7,
    _block: 2,
    _outline: 1,
    _slotted: 0.5,
    _hole: 1.5,
    _letters: 0.5,
    _lump: 1.2,
    _lying_rod: 0.5,
}
