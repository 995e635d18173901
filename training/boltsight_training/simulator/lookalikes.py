"""Things of a bolt's size that are not bolts. Each stands on z = 0, and is about `width` across."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from boltsight_training.simulator.heads import lettering, threaded_stud
from boltsight_training.simulator.solids import Solid, box, cylinder, dome, ellipsoid, frustum, pose, prism, rod


def random_lookalike(rng: Generator, width: float) -> list[Solid]:
    """Its first solid is the one that could be taken for a head."""
    makers, weights = zip(*_MAKERS.items(), strict=True)
    maker = makers[rng.choice(len(makers), p=np.divide(weights, sum(weights)))]
    height = width * (rng.uniform(0.3, 0.8) if rng.random() < 0.6 else rng.uniform(0.1, 1.5))
    solids = maker(rng, width, height)
    if rng.random() < 0.2 and maker not in (
        _hole,
        _drilling,
        _letters,
        _seat,
        _plug,
        _bearing,
    ):  # on a washer or a collar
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
    cavities = [cylinder(bore, floor, height + 1)]
    if rng.random() < 0.25:
        cavities.append(frustum(bore, 1.2 * bore, height - 0.1 * bore, height + 0.01))
    return [_round(rng, width, height), *(each.hollow() for each in cavities)]


def _stepped_pin(rng: Generator, width: float, height: float) -> list[Solid]:
    base = _round(rng, width, height) if rng.random() < 0.85 else box(1.3 * width, 0.85 * width, -3, height)
    return [base, cylinder(width * rng.uniform(0.3, 0.72), 0, height + width * rng.uniform(0.1, 0.8))]


def _bare_stud(rng: Generator, width: float, height: float) -> list[Solid]:
    diameter = width * rng.uniform(0.5, 0.8)
    return threaded_stud(rng, diameter, 0.13 * diameter, diameter * rng.uniform(1, 3))


def _dome(rng: Generator, width: float, height: float) -> list[Solid]:
    rise = width * rng.uniform(0.15, 0.55)
    if rng.random() < 0.25:  # a blind rivet, or a grease cup
        hole = cylinder(width * rng.uniform(0.15, 0.4), -rise * rng.random(), rise + 1).hollow()
        return [dome(width, width * rng.uniform(0.2, 0.6), 0, rise, rng.random()), hole][: rng.integers(1, 3)]
    if rng.random() < 0.6:
        return [ellipsoid(width, rise)]
    return [ellipsoid(width, rise / 2).at(pose(z=height)), cylinder(width, -3, height)]


def _cone(rng: Generator, width: float, height: float) -> list[Solid]:
    return [frustum(width * rng.uniform(1.0, 1.3), width * rng.uniform(0.1, 0.95), -1, height)]


def _polygon(rng: Generator, width: float, height: float) -> list[Solid]:
    sides = int(rng.choice([3, 3, 4, 4, 4, 5, 5, 7, 8]))
    if sides == 4:  # in a head's proportions it would be a square head
        height = width * (rng.uniform(0.04, 0.24) if rng.random() < 0.7 else rng.uniform(0.9, 1.6))
    solid = prism(sides, width * (0.7 if sides == 3 else 1), -3, height)
    solids = [solid.chamfered(0.5 * width) if rng.random() < 0.3 else solid]
    if rng.random() < 0.15 and sides != 4:
        solids.append(cylinder(0.5 * width, 0.3 * height, height + 1).hollow())
    return solids


def _hex_plate(rng: Generator, width: float, height: float) -> list[Solid]:
    """A hexagon far too flat for a head, or a hexagonal pocket."""
    if rng.random() < 0.35:
        return [prism(6, width, -3, width * rng.uniform(0.04, 0.18))]
    depth, bore = width * rng.uniform(0.05, 0.7), cylinder(width * rng.uniform(0.5, 0.68), -4 * width, 0)
    return [prism(6, width, -depth, 5).hollow(), bore.hollow()][: rng.integers(1, 3)]


def _block(rng: Generator, width: float, height: float) -> list[Solid]:
    length = width * rng.uniform(0.8, 1.4)
    solid = box(length, length * rng.uniform(0.35, 0.88), -3, height)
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


def _seat(rng: Generator, width: float, height: float) -> list[Solid]:
    """An empty countersink or counterbore, perhaps with the end of a stud in it."""
    bore, depth = width * rng.uniform(0.3, 0.7), width * rng.uniform(0.05, 0.9)
    mouth = cylinder(width, -depth, 5) if rng.random() < 0.6 else frustum(bore, width, (bore - width) / 2, 0.01)
    solids = [mouth.hollow(), cylinder(bore, -depth - width * rng.uniform(0.2, 4), 0).hollow()]
    stud = replace(cylinder(bore * rng.uniform(0.8, 0.97), -5 * width, width * rng.uniform(-0.8, 0.4)), body=1)
    return [*solids, stud] if rng.random() < 0.3 else solids


def _plug(rng: Generator, width: float, height: float) -> list[Solid]:
    """A dowel, shaft end or bush that lies about flush, with a gap around it."""
    top, body = width * rng.uniform(-0.3, 0.15) * rng.integers(2), int(rng.integers(2, 1 << 30))
    bore = cylinder(width * rng.uniform(0.15, 0.7), -width * rng.uniform(0.3, 3), width).hollow()
    own = [replace(_round(rng, width, top), bottom=-width), bore][: 1 + (rng.random() < 0.6)]
    return [*(replace(each, body=body) for each in own), cylinder(width * rng.uniform(1.02, 1.3), -width, 5).hollow()]


def _bearing(rng: Generator, width: float, height: float) -> list[Solid]:
    """Rings about a shaft: races and a shield, or a pulley with its hub."""
    body, top = int(rng.integers(2, 1 << 30)), height * rng.uniform(0.05, 1)
    groove, race = width * rng.uniform(0.75, 0.92), width * rng.uniform(0.45, 0.65)
    outer = [cylinder(width, -3, top), cylinder(groove, top - width * rng.uniform(0.02, 0.2), top + 1).hollow()]
    inner = [cylinder(race, -3, top), cylinder(0.7 * race, top - width * rng.uniform(0.02, 0.6), top + 1).hollow()]
    shaft = cylinder(0.66 * race, -3, top + width * rng.uniform(-0.1, 0.8))
    if rng.random() < 0.3:  # with a flat for a set screw
        shaft = replace(shaft, planes=((1, 0, 0, 0.24 * race),))
    return [*outer, *(replace(each, body=body) for each in inner), replace(shaft, body=1)][: 4 + (rng.random() < 0.6)]


def _pinion(rng: Generator, width: float, height: float) -> list[Solid]:
    """A small gear or a knurled knob, about a bore or a shaft."""
    teeth = int(rng.choice([7, 8, 9, 10, 15, 16, 18, 20]))
    tooth = box(0.2 * width, 1.4 * width / teeth, -3, height).at(pose(0.4 * width))
    hub = width * rng.uniform(0.2, 0.5)
    middle = cylinder(hub, 0.01, height + 1).hollow() if rng.random() < 0.5 else cylinder(hub, 0, 1.5 * height)
    ring = (tooth.at(pose(yaw=360 * i / teeth)) for i in range(teeth))
    return [cylinder(width * rng.uniform(0.68, 0.85), -3, height), *ring, middle]


def _hole(rng: Generator, width: float, height: float) -> list[Solid]:
    hole = (
        cylinder(width, -height, 5) if rng.random() < 0.7 else prism(int(rng.integers(3, 6)), 0.8 * width, -height, 5)
    )
    return [hole.hollow(), cylinder(width * rng.uniform(0.3, 0.65), -4 * width, 0).hollow()][: rng.integers(1, 3)]


def _drilling(rng: Generator, width: float, height: float) -> list[Solid]:
    """A round hole of a drive recess's size: through or blind, and perhaps chamfered."""
    bore, depth = width * rng.uniform(0.25, 0.6), width * rng.choice([rng.uniform(0.1, 0.5), 4])
    cuts = [cylinder(bore, -depth, 5), frustum(0.01, bore, -depth - 0.3 * bore, 0.01 - depth)][: rng.integers(1, 3)]
    if rng.random() < 0.3:
        cuts.append(frustum(bore, 1.3 * bore, -0.15 * bore, 0.01))
    return [cut.hollow() for cut in cuts]


def _ball(rng: Generator, width: float, height: float) -> list[Solid]:
    """A bearing's ball, or a knob on a round foot."""
    ball = ellipsoid(width, width / 2).at(pose(z=width * rng.uniform(0, 0.7)))
    return [ball, cylinder(width * rng.uniform(0.7, 1.2), -3, 0.5 * height)][: rng.integers(1, 3)]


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
    _dome: 2,
    _cone: 0.7,
    _polygon: 2.8,
    _hex_plate: 1.5,
    _block: 2.8,
    _outline: 1,
    _seat: 2.5,
    _plug: 2.5,
    _bearing: 1.2,
    _pinion: 0.6,
    _hole: 1.5,
    _drilling: 2,
    _ball: 0.8,
    _letters: 0.5,
    _lump: 1.2,
    _lying_rod: 0.5,
}
