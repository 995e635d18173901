"""Look-alikes that machines and goods are full of: domes, bosses, shaft ends, and blocks that no spanner could grip.

Each stands on z = 0 and is about `width` across. Its first solid is the one that could be taken for a head.
"""

from dataclasses import replace

from numpy.random import Generator

from boltsight_training.simulator.solids import Solid, box, cylinder, dome, ellipsoid, frustum, pose

# In mm: how far a thing reaches under its seat, so that it meets a curved one too.
_ROOT = -3.0


def random_mimic(rng: Generator, width: float) -> list[Solid]:
    maker = _MAKERS[rng.integers(len(_MAKERS))]
    return maker(rng, width, width * rng.uniform(0.15, 0.8))


def softened(solid: Solid, bevel: float) -> Solid:
    """A prism with the edges of its top broken at 45°."""
    return replace(solid, planes=(*solid.planes, *((x, y, 1, d + solid.top - bevel) for x, y, _, d in solid.planes)))


def link(length: float, width: float, bottom: float, top: float) -> list[Solid]:
    """A bar with round ends, from the origin along x."""
    end = cylinder(width, bottom, top)
    return [end, box(length, width, bottom, top).at(pose(length / 2)), end.at(pose(length))]


def pivot(rng: Generator, width: float, top: float) -> list[Solid]:
    """What the middle of a boss of this width shows: a bore, a pin's end, or a pin in a bush."""
    bore = width * rng.uniform(0.25, 0.65)
    style = rng.random()
    if style < 0.2:
        return [cylinder(bore, -4 * width, top + 1).hollow()]
    pin_top = top + width * (rng.uniform(-0.1, 0.1) if style < 0.6 else rng.uniform(0.1, 0.6))
    pin = cylinder(bore * rng.uniform(0.8, 1), min(_ROOT, pin_top - 1), pin_top).chamfered(0.36 * bore, 40)
    solids = [cylinder(bore, top - 0.3 * width, top + 1).hollow(), replace(pin, body=1)]
    if rng.random() < 0.3:  # a washer or a circlip
        solids.append(replace(cylinder(bore * rng.uniform(1.2, 1.5), top, top + 0.06 * width), body=1))
    return solids


def _lever_boss(rng: Generator, width: float, height: float) -> list[Solid]:
    """The round end of a lever, a crank or a rod end."""
    arm = link(width * rng.uniform(0.6, 1.2), width * rng.uniform(0.4, 1), _ROOT, height * rng.uniform(0.4, 1))
    return [cylinder(width, _ROOT, height), *arm, *pivot(rng, width, height)]


def _ribbed_boss(rng: Generator, width: float, height: float) -> list[Solid]:
    """A cast or moulded boss, with draft and gussets."""
    count = int(rng.integers(0, 5))
    rib = box(width, width * rng.uniform(0.1, 0.25), _ROOT, height * rng.uniform(0.5, 1)).at(pose(0.3 * width))
    ribs = [rib.at(pose(yaw=360 * i / count)) for i in range(count)]
    middle = pivot(rng, width, height) if rng.random() < 0.7 else []
    return [frustum(width * rng.uniform(1, 1.3), width, _ROOT, height), *ribs, *middle]


def _shaft_end(rng: Generator, width: float, height: float) -> list[Solid]:
    """With a centre hole, a keyway or flats, and perhaps in a collar."""
    top = height * rng.uniform(1, 2.5)
    shaft = cylinder(width, _ROOT, top).chamfered(width * rng.uniform(0.4, 0.49), 45)
    flat = width * rng.uniform(0.3, 0.43)
    solids = [replace(shaft, planes=((1, 0, 0, flat), (-1, 0, 0, flat))[: rng.choice(3, p=[0.6, 0.25, 0.15])])]
    if rng.random() < 0.5:
        mouth = width * rng.uniform(0.12, 0.3)
        solids.append(frustum(0.01, mouth, top - 0.87 * mouth, top + 0.01).hollow())
    if rng.random() < 0.35:
        solids.append(box(0.3 * width, 0.28 * width, 0.2 * top, top + 1).at(pose(0.5 * width)).hollow())
    if rng.random() < 0.4:
        solids.append(replace(cylinder(width * rng.uniform(1.2, 1.7), _ROOT, top * rng.uniform(0.2, 0.8)), body=1))
    return solids


def _button(rng: Generator, width: float, height: float) -> list[Solid]:
    """A dome on a round foot or in a dimple: a push button, a lamp, a bumper, a toy's eye."""
    foot = height * rng.uniform(0, 1)
    cap = width * rng.uniform(0.6, 1)
    rise = cap * rng.uniform(0.15, 0.6)
    solids = [dome(cap, cap * rng.uniform(0.01, 0.5), foot, foot + rise, rng.random()), cylinder(width, _ROOT, foot)]
    if rng.random() < 0.3:
        own = [replace(each, body=1) for each in solids]
        return [*own, cylinder(width * rng.uniform(1.05, 1.35), _ROOT, 1).hollow()]
    return solids


def _knob(rng: Generator, width: float, height: float) -> list[Solid]:
    """A leaning, rounded lump, as on a casting or a moulding."""
    lump = ellipsoid(width * rng.uniform(0.9, 1.3), width * rng.uniform(0.3, 1.2))
    return [lump.at(pose(z=rng.uniform(0, height), pitch=rng.uniform(0, 35))), ellipsoid(1.4 * width, 0.4 * height)]


def _inset_block(rng: Generator, width: float, height: float) -> list[Solid]:
    """A square key or insert that lies about flush, with a narrow gap around it."""
    top = width * rng.uniform(-0.1, 0.12)
    block = softened(box(width, width, -width, top), width * rng.uniform(0.005, 0.08))
    pocket = width * rng.uniform(1.03, 1.25)
    return [replace(block, body=1), box(pocket, pocket, -width * rng.uniform(0.1, 0.8), 1).hollow()]


def _wedged_block(rng: Generator, width: float, height: float) -> list[Solid]:
    """A square block in a corner or a channel, whose walls leave no room for a spanner's jaws."""
    wall = box(0.3 * width, 1.5 * width, _ROOT, height * rng.uniform(0.9, 1.4))
    wall = wall.at(pose(width * rng.uniform(0.63, 0.72)))
    turns = (0, 90, 180)[: rng.integers(2, 4)]
    return [box(width, width, _ROOT, height), *(wall.at(pose(yaw=turn)) for turn in turns)]


_MAKERS = (_lever_boss, _lever_boss, _ribbed_boss, _shaft_end, _button, _knob, _inset_block, _wedged_block)
