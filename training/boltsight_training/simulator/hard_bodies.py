"""The families of parts on which a detector goes wrong: tiles, levers, mouldings, narrow seats and overhangs.

`room` is the diameter that one fastener needs. The scanner looks down on z = 0 from above.
"""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from boltsight_training.simulator.bodies import Body, Family, grid, slab
from boltsight_training.simulator.mimics import link, pivot, softened
from boltsight_training.simulator.solids import Solid, box, cylinder, ellipsoid, frustum, placed, pose, prism

# So many of a body's tiles are marked as look-alikes. The others are much the same.
_MARKED_TILES = 8


def tiles(rng: Generator, room: float) -> Body:
    """A field of square or hexagonal tiles, keys or fins, with grooves between them, beside a few seats."""
    sides = 4 if rng.random() < 0.8 else 6
    step = room * rng.uniform(0.5, 1.1)
    width = step * rng.uniform(0.8 if sides == 4 else 0.9, 0.98)
    height = width * rng.uniform(0.05, 0.8)
    tile = _tile(rng, sides, width, height)
    columns, rows = rng.integers(2, 7, 2).tolist()
    unevenness = 0.04 * width * rng.integers(2)
    tops = []
    for column, row in np.ndindex(columns, rows):
        x = column - columns / 2 + (0.5 * (row % 2) if sides == 6 else 0)
        y = -row * (np.sqrt(0.75) if sides == 6 else 1)
        tops.append(pose(x * step, y * step, height + rng.uniform(-1, 1) * unevenness))
    base = slab(0) if rng.random() < 0.5 else box((columns + 2) * step, 2 * rows * step + 5 * room, -room, 0)
    seats = [seat @ pose(y=step + 1.2 * room) for seat in grid(rng, 2 * room, 3, 1)]
    return Body([base, *(tile.at(top) for top in tops)], seats, 0.5, lookalikes=_some(rng, tops, width))


def stack(rng: Generator, room: float) -> Body:
    """Cubes that are packed into a larger block, with tiled faces on all sides: goods, cells, a puzzle."""
    step = room * rng.uniform(0.5, 1.1)
    width = step * rng.uniform(0.78, 0.99)
    tile = _tile(rng, 4, width, step * rng.uniform(0.3, 0.5))
    counts = rng.integers(2, 6, 3)
    core = (counts - rng.uniform(0.08, 0.6)) * step
    middle = pose(z=-counts[2] * step / 2)
    tops = []
    for turn in (pose(), pose(roll=90), pose(roll=-90), pose(pitch=90), pose(pitch=-90)):
        columns, rows, deep = np.round(abs(turn[:3, :3].T) @ counts).astype(int).tolist()
        tops += [middle @ turn @ pose(z=deep * step / 2) @ cell for cell in grid(rng, step, columns, rows)]
    solids = [box(core[0], core[1], -core[2] / 2, core[2] / 2).at(middle), *(tile.at(top) for top in tops)]
    solids.append(slab(-counts[2] * step))
    return Body(solids, [], lookalikes=_some(rng, tops, width))


def _tile(rng: Generator, sides: int, width: float, height: float) -> Solid:
    """Its top is at z = 0. It may have rounded corners."""
    tile = softened(prism(sides, width, -height - 1, 0), min(height, width * rng.uniform(0.005, 0.14)))
    if rng.random() < 0.6:
        tile = replace(tile, profiles=cylinder(2 * tile.reach * rng.uniform(0.8, 1), 0, 1).profiles)
    return tile.at(pose(yaw=45 if sides == 4 else 30))


def _some(rng: Generator, tops: list[np.ndarray], width: float) -> tuple[tuple[np.ndarray, float], ...]:
    return tuple((tops[place], width) for place in rng.permutation(len(tops))[:_MARKED_TILES])


def linkage(rng: Generator, room: float) -> Body:
    """Chains of levers at several levels, with a pivot or a fastener at each joint."""
    solids = [slab(-room * rng.uniform(2, 5))]
    seats = []
    lookalikes = []
    for row in (-1, 0, 1):
        joint = pose(-3 * room, 3 * room * row, room * rng.uniform(-0.6, 0.3))
        for _ in range(3):
            length = room * rng.uniform(1.9, 3)
            width = room * rng.uniform(0.6, 1.4)
            rise = width * rng.uniform(0, 0.5) * rng.integers(2)
            thickness = room * rng.uniform(0.25, 0.9)
            joint = pose(*joint[:3, 3], yaw=rng.uniform(-25, 25))
            solids += placed(link(length, width * min(1, rng.uniform(0.5, 1.3)), -thickness, 0), joint)
            solids.append(cylinder(width, -thickness, rise).at(joint))
            if width > 0.85 * room and rng.random() < 0.5:
                seats.append(joint @ pose(z=rise))
            else:
                solids += placed(pivot(rng, width, rise), joint)
                lookalikes.append((joint @ pose(z=rise), width))
            joint = joint @ pose(length, 0, room * rng.uniform(0.05, 0.35))
    return Body(solids, seats, 0.9, lookalikes=tuple(lookalikes))


def moulding(rng: Generator, room: float) -> Body:
    """Rounded lumps that run into each other, as on a casting, a tank or a toy. It has no fastener."""
    trunk = room * rng.uniform(3, 7)
    solids = [slab(-trunk), ellipsoid(trunk, trunk / 2).at(pose(z=-trunk / 2))]
    lookalikes = []
    for _ in range(rng.integers(4, 14)):
        width = room * rng.uniform(0.4, 1.8)
        rise = width * rng.uniform(0.15, 1)
        place = pose(z=-trunk / 2, yaw=rng.uniform(0, 360), pitch=rng.uniform(0, 80)) @ pose(z=0.48 * trunk)
        solids.append(ellipsoid(width, rise).at(place))
        lookalikes.append((place @ pose(z=rise), width))
    return Body(solids, [], lookalikes=tuple(lookalikes))


def bars(rng: Generator, room: float) -> Body:
    """Straps, ribs and tubes that are about as wide as what they carry, or narrower."""
    solids = [slab(-room * rng.uniform(1.5, 6))]
    seats = []
    step = room * rng.uniform(1.3, 2.4)
    for column in (-1, 0, 1):
        place = pose(2.4 * room * column, 0, room * rng.uniform(-0.8, 0.8), pitch=rng.uniform(-20, 20))
        if rng.random() < 0.55:
            bar = link(2 * step, room * rng.uniform(0.65, 1.25), -room * rng.uniform(0.1, 1.2), 0)
            solids += placed(bar, place @ pose(y=-step, yaw=90))
        else:
            diameter = room * rng.uniform(1, 4)
            tube = cylinder(diameter, -1.6 * step, 1.6 * step)
            solids.append(tube.at(place @ pose(z=-diameter / 2, roll=90)))
        seats += [place @ seat for seat in grid(rng, step, 1, 3)]
    return Body(solids, seats, 0.8)


def block(rng: Generator, room: float) -> Body:
    """A small housing or clamp, with seats near the edges of its top and of its sides."""
    columns, rows = rng.integers(1, 4, 2).tolist()
    step = room * rng.uniform(1.15, 2.2)
    margin = room * rng.uniform(1.1, 2.2)
    length = (columns - 1) * step + margin
    width = (rows - 1) * step + margin
    height = room * rng.uniform(1.5, 4)
    solids = [softened(box(length, width, -height, 0), room * rng.uniform(0.01, 0.12)), slab(-height - 2 * room)]
    solids.append(cylinder(min(length, width) * rng.uniform(0.5, 1.6), -height - 2 * room, -height))
    seats = grid(rng, step, columns, rows)
    for turn in (0, 180):
        side = pose(yaw=turn) @ pose(0, width / 2, -height / 2, roll=-90)
        seats += [side @ seat for seat in grid(rng, step, columns, 1)]
    return Body(solids, seats, 0.75)


def spool(rng: Generator, room: float) -> Body:
    """A turned housing with a waist, as of a valve or a coupling. Its seats lie close to the waist, under its top.

    They are on a flange, or in notches that are milled into the cone between the flange and the waist.
    """
    radius = room * rng.uniform(1.5, 3.5)
    flange = 2 * radius + room * rng.uniform(1, 1.8)
    waist = 2 * radius - room * rng.uniform(1.05, 1.8)
    top = flange * rng.uniform(0.75, 1.15)
    throat = room * rng.uniform(1.3, 2.5)
    shoulder = throat + room * rng.uniform(0.05, 2)
    foot = -room * rng.uniform(0.5, 4)
    solids = [
        cylinder(flange, foot, 0),
        cylinder(waist, 0, throat),
        frustum(waist, top, throat, shoulder),
        cylinder(top, shoulder, shoulder + room * rng.uniform(0.3, 2.5)),
        slab(foot - room * rng.uniform(0, 3)),
    ]
    count = int(rng.integers(4, 7))
    seats = [pose(yaw=360 * i / count) @ pose(radius) for i in range(count)]
    if rng.random() < 0.6:
        solids.append(frustum(flange, waist, 0, throat * rng.uniform(0.5, 1)))
        width = room * rng.uniform(1.15, 2.2)
        notch = cylinder(width, 0, throat).hollow().at(pose(width / 2 - room * rng.uniform(0.53, 0.57)))
        solids += [notch.at(seat) for seat in seats]
    return Body(solids, seats, 0.8)


def channel(rng: Generator, room: float) -> Body:
    """A beam or a frame with seats on its lower flange, on both sides of its web, and an upper flange over them."""
    step = room * rng.uniform(1.3, 2.4)
    length = 4.5 * step
    web = room * rng.uniform(0.2, 1.5)
    offset = web / 2 + room * rng.uniform(0.55, 1)
    width = 2 * offset + room * rng.uniform(1, 2.5)
    height = room * rng.uniform(1.8, 4.5)
    sheet = room * rng.uniform(0.15, 0.7)
    solids = [
        box(length, width, -sheet, 0),
        box(length, web, 0, height),
        box(length, width * rng.uniform(0.55, 1), height, height + sheet),
        slab(-sheet - room * rng.uniform(0, 3)),
    ]
    seats = [pose(y=side * offset) @ seat for side in (-1, 1) for seat in grid(rng, step, 4, 1)]
    return Body(solids, seats, 0.8)


HARD_FAMILIES: dict[str, Family] = {
    family.__name__: family for family in (tiles, stack, linkage, moulding, bars, block, spool, channel)
}
