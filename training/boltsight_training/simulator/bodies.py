"""The families of parts: each gives a body, and the seats on it where a fastener or a look-alike may stand.

`room` is the diameter that one fastener needs. The scanner looks down on z = 0 from above.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from boltsight_training.simulator.solids import Solid, box, cylinder, ellipsoid, frustum, placed, pose, prism, rod


@dataclass(frozen=True, eq=False)
class Body:
    solids: list[Solid]
    seats: list[np.ndarray]
    #: The share of the seats that hold a fastener.
    fastened: float = 0.7
    #: Whether neighbouring heads may be tied with locking wire.
    wired: bool = False
    #: Whether each seat is only a place on the surface, which need not be level there, so that it must be drilled.
    rough: bool = False
    #: The top and the width of each feature of its own that could be taken for a head.
    lookalikes: tuple[tuple[np.ndarray, float], ...] = ()


def slab(top: float) -> Solid:
    return box(4000, 4000, top - 150, top)


def grid(rng: Generator, step: float, columns: int, rows: int, jitter: float = 0) -> list[np.ndarray]:
    cells = np.mgrid[:columns, :rows].reshape(2, -1).T - [(columns - 1) / 2, (rows - 1) / 2]
    return [pose(*(cell * step + rng.uniform(-jitter, jitter, 2))) for cell in cells]


def _circle(radius: float, count: int) -> list[np.ndarray]:
    return [pose(yaw=360 * i / count) @ pose(radius) for i in range(count)]


def plate(rng: Generator, room: float) -> Body:
    """A plate that fills the view, ends above another level, or ends in nothing."""
    step = room * rng.uniform(1.5, 2.6)
    solids = [[slab(0)], [box(4.1 * step, 3.1 * step, -20, 0)]][rng.integers(2)]
    if rng.random() < 0.7:
        solids.append(slab(-rng.uniform(5, 100)))
    rib = box(8 * step, room * rng.uniform(0.2, 1.2), -5, room * rng.uniform(0.2, 2))
    solids.append(rib.at(pose(y=1.5 * step + room)))
    return Body(solids, grid(rng, step, 4, 3, 0.15 * step), wired=rng.random() < 0.15)


def bare(rng: Generator, room: float) -> Body:
    return replace(plate(rng, room), fastened=0)


def crowd(rng: Generator, room: float) -> Body:
    """Neighbours that nearly touch."""
    step, columns, rows = room * rng.uniform(1.02, 1.3), int(rng.integers(2, 5)), int(rng.integers(1, 4))
    return Body([slab(0)], grid(rng, step, columns, rows), 0.9)


def cover(rng: Generator, room: float) -> Body:
    """An axle cover, with a dome or a boss in the middle and locking wire."""
    count = int(rng.integers(3, 9))
    radius = room * max(1.6, count / 4) * rng.uniform(1, 1.6)
    middle = 2 * (radius - 0.8 * room) * rng.uniform(0.4, 1)
    rise = room * rng.uniform(0.2, 0.8)
    hub = ellipsoid(middle, rise) if rng.random() < 0.6 else cylinder(middle, -1, rise)
    disc = cylinder(2 * radius + room * rng.uniform(1.1, 3), -80, 0)
    return Body([disc, hub, slab(-rng.uniform(8, 60))], _circle(radius, count), 0.95, wired=rng.random() < 0.8)


def flange(rng: Generator, room: float) -> Body:
    count = int(rng.integers(4, 11))
    radius = room * max(1.5, count / 5) * rng.uniform(1, 1.5)
    pipe = 2 * (radius - room * rng.uniform(0.55, 1))
    solids = [
        cylinder(2 * radius + room * rng.uniform(1.05, 2), -80, 0),
        cylinder(pipe, -1, room * rng.uniform(0.3, 2)),
    ]
    solids += [cylinder(pipe * rng.uniform(0.55, 0.9), -60, 500).hollow(), slab(-rng.uniform(8, 60))]
    return Body(solids, _circle(radius, count), 0.92)


def bracket(rng: Generator, room: float) -> Body:
    """Pads at several levels and slopes, some with an upright web, and some with nothing between them."""
    solids, seats, step = [slab(-1.5 * room)] if rng.random() < 0.7 else [], [], room * rng.uniform(1.3, 2.2)
    for column in (-1, 0, 1):
        width = room * rng.uniform(1.1, 2.2)
        place = pose(2.6 * room * column, 0, room * rng.uniform(-1, 1), pitch=rng.uniform(-25, 25) * rng.integers(2))
        web = box(0.25 * room, 3.2 * step, -room, room * rng.uniform(0.3, 1.8)).at(pose(width / 2 + 0.12 * room))
        solids += placed([box(width, 3.2 * step, -3 * room, 0), web][: rng.integers(1, 3)], place)
        seats += [place @ seat for seat in grid(rng, step, 1, 3)]
    return Body(solids, seats, 0.8)


def housing(rng: Generator, room: float) -> Body:
    """A curved casting, with a boss or a spot face under each fastener."""
    radius, step, spot = room * rng.uniform(3.5, 14), room * rng.uniform(1.7, 2.5), room * rng.uniform(1.2, 1.7)
    rise, ball = rng.choice([rng.uniform(1.5, 8), room * rng.uniform(0.1, 0.8), -1.5]), rng.random() < 0.3
    shell = ellipsoid(2 * radius, radius) if ball else cylinder(2 * radius, -900, 900).at(pose(roll=90))
    seats = []
    for x, y in (seat[:2, 3] for seat in grid(rng, step, 3, 3)):
        turn = pose(z=-radius, pitch=np.degrees(x / radius), roll=-np.degrees(y / radius) * ball)
        seats.append(turn @ pose(0, y * (not ball), radius + rise))
    pad = cylinder(spot, -rise - room, 0) if rise > 0 else cylinder(spot, 0, 10).hollow()
    return Body([shell.at(pose(z=-radius)), *(pad.at(seat) for seat in seats)], seats, 0.75)


def pockets(rng: Generator, room: float) -> Body:
    """Fasteners sunk in wide counterbores."""
    step, depth = room * rng.uniform(2.1, 3), room * rng.uniform(0.1, 0.7)
    seats = [seat @ pose(z=-depth) for seat in grid(rng, step, 3, 3)]
    pocket = cylinder(room * rng.uniform(1.4, 2), 0, depth + 1).hollow()
    return Body([slab(0), *(pocket.at(seat) for seat in seats)], seats)


def heap(rng: Generator, room: float) -> Body:
    """Crumpled goods and loose blocks, without a fastener."""
    solids = [replace(slab(-room), crumple=room * rng.uniform(0.1, 1))]
    for _ in range(rng.integers(5, 40)):
        x, y, z = room * rng.uniform(0.4, 2.5, 3)
        thing = [box(x, y, -z, z / 3), ellipsoid(x, z / 2), cylinder(x, -z, z / 3)][rng.integers(3)]
        yaw, pitch = rng.uniform(0, 360), rng.uniform(0, 60)
        thing = thing.at(pose(*rng.uniform(-4, 4, 2) * room, yaw=yaw, pitch=pitch))
        solids.append(replace(thing, crumple=room * rng.uniform(0, 0.6) * rng.integers(2)))
    return Body(solids, grid(rng, 4 * room, 2, 2), 0)


def machine(rng: Generator, room: float) -> Body:
    """Blocks, barrels, gears and plates with cut-outs, at many levels, with fasteners wherever there is room."""
    solids = [slab(-room * rng.uniform(1, 8))] if rng.random() < 0.4 else []
    for _ in range(rng.integers(3, 10)):
        place = pose(*rng.uniform(-3.5, 3.5, 2) * room) @ pose(z=room * rng.uniform(-1.5, 0.5), yaw=rng.uniform(0, 360))
        solids += placed(_component(rng, room), place)
    for _ in range(rng.integers(0, 7)):
        length, width = room * rng.uniform(0.25, 2.5, 2)
        cut = [box(length, width, 0, 9 * room), cylinder(width, 0, 9 * room)][rng.integers(2)].hollow()
        place = pose(*rng.uniform(-4, 4, 2) * room) @ pose(z=-room * rng.uniform(0, 6), yaw=rng.uniform(0, 360))
        solids.append(cut.at(place))
    step = room * rng.uniform(1.6, 2.2)
    return Body(solids, grid(rng, step, 4, 4, 0.2 * step), 0.65, rough=True)


def _component(rng: Generator, room: float) -> list[Solid]:
    length, width, style = room * rng.uniform(2, 9), room * rng.uniform(1, 6), rng.random()
    if style < 0.4:
        return [box(length, width, -4 * room, 0).at(pose(pitch=rng.uniform(0, 35) * (rng.random() < 0.3)))]
    if style < 0.62:
        return [cylinder(1.6 * length, -width, width).at(pose(z=-0.75 * length, roll=90))]
    if style < 0.72:
        return [frustum(length, length * rng.uniform(0.2, 0.9), -room, 0)]
    disc = cylinder(length, -3 * room, 0)
    if style < 0.8:
        return [disc]
    if style < 0.88:  # a ball bearing's open race
        ball = room * rng.uniform(0.4, 0.9)
        groove = [cylinder(0.8 * length + rng.uniform(0.5, 1.2) * ball, -ball, 1).hollow()]
        inner = replace(cylinder(max(1, 0.8 * length - rng.uniform(0.5, 1.2) * ball), -ball, 0), body=1)
        seats = _circle(0.4 * length, max(3, int(2.5 * length / ball / rng.uniform(1, 2))))
        balls = (replace(ellipsoid(ball, ball / 2), body=1).at(seat @ pose(z=-0.55 * ball)) for seat in seats)
        return [disc, *groove, inner, *balls]
    count = int(rng.integers(10, 30))
    size = 2.8 * length / count
    tooth = [box(size, 0.55 * size, -room, 0), ellipsoid(size, size / 2), prism(3, 0.6 * size, -room, 0)][
        rng.integers(3)
    ]
    return [disc, *(tooth.at(seat) for seat in _circle(length / 2, count))]


def posts(rng: Generator, room: float) -> Body:
    """Bosses, lugs and tabs that are hardly wider than what they carry."""
    seats, solids = [], [slab(0)] if rng.random() < 0.75 else []
    for seat in grid(rng, room * rng.uniform(1.9, 2.6), 4, 3, 0.2 * room):
        rise, width = room * rng.uniform(0.3, 1.5), room * rng.uniform(1.02, 1.6)
        lug = box(width * rng.uniform(1, 1.5), width, -1, rise).at(pose(yaw=rng.uniform(0, 180)))
        solids.append([cylinder(width, -1, rise), frustum(1.2 * width, width, -1, rise), lug][rng.integers(3)].at(seat))
        seats.append(seat @ pose(z=rise))
    return Body(solids, seats)


def mesh(rng: Generator, room: float) -> Body:
    """A sheet that is punched with hexagons, squares or circles, beside a bolted frame."""
    sides, step, sheet = rng.choice([6, 6, 4, 0]), room * rng.uniform(0.55, 1.4), rng.uniform(1, 0.4 * room)
    opening, bottom = step * rng.uniform(0.5, 0.92), -sheet - 0.01
    hole = prism(sides, opening, bottom, 1).at(pose(yaw=180 / sides)) if sides else cylinder(opening, bottom, 1)
    rows = step * (1 if sides == 4 else np.sqrt(0.75))
    places = [(step * (i + j % 2 / 2 * (sides != 4)), rows * j) for i in range(-6, 6) for j in range(-6, 7)]
    solids = [box(4000, 4000, -sheet, 0), *(hole.hollow().at(pose(*place)) for place in places)]
    if rng.random() < 0.75:
        solids.append(slab(-sheet - room * rng.uniform(0, 0.8) * rng.choice([0.01, 1, 3])))
    frame = replace(box(4000, 1.6 * room, -sheet, 0.2 * room), body=1).at(pose(y=3 * room))
    seats = [seat @ pose(y=3 * room, z=0.2 * room) for seat in grid(rng, 2 * room, 4, 1)]
    return Body([*solids, frame], seats, 0.6)


def tread(rng: Generator, room: float) -> Body:
    """A floor plate with raised lentils, bars or studs."""
    step, rise = room * rng.uniform(0.9, 1.6), rng.uniform(0.8, 3)
    bar = box(0.8 * step, step * rng.uniform(0.15, 0.3), -1, rise)
    lentil = replace(bar, profiles=ellipsoid(0.8 * step, rise).profiles)
    bump = [bar, lentil, ellipsoid(0.5 * step, rise), frustum(0.6 * step, 0.45 * step, 0, rise)][rng.integers(4)]
    cells = [(i, j) for i in range(-4, 5) for j in range(-4, 5)]
    solids = [bump.at(pose(i * step, j * step, yaw=45 + 90 * (i + j))) for i, j in cells if i % 3 or j % 3]
    return Body([slab(0), *solids], [pose(i * step, j * step) for i, j in cells if not (i % 3 or j % 3)], 0.6)


def rail(rng: Generator, room: float) -> Body:
    """A rail on a sleeper in ballast, held by sloping clips."""
    step = room * rng.uniform(1.8, 2.6)
    solids = [replace(slab(-1.5 * room), crumple=0.5 * room), box(8 * room, 3.4 * step, -3 * room, -0.5 * room)]
    solids += [box(2.2 * room, 900, -room, -0.2 * room), box(room, 900, 0, room * rng.uniform(1, 2))]
    seats = [
        pose(side * 2.2 * room, row * step, pitch=side * rng.uniform(0, 10)) for side in (-1, 1) for row in (-1, 0, 1)
    ]
    return Body([*solids, *(box(2.4 * room, 1.25 * room, -room, 0).at(seat) for seat in seats)], seats, 0.9)


def wheel(rng: Generator, room: float) -> Body:
    """A conical wheel centre with spokes, and its fasteners on lugs between them."""
    count, slope = int(rng.integers(5, 10)), rng.uniform(5, 18)
    radius = room * count / 3 * rng.uniform(1, 1.3)
    rise = radius * np.tan(np.radians(slope))
    seats = [seat @ pose(pitch=slope) @ pose(z=0.15 * room) for seat in _circle(radius, count)]
    solids = [frustum(4 * radius, 0.01, -rise, rise), cylinder(0.8 * radius, 0, rise + 0.6 * room)]
    solids += [box(1.5 * room, 1.2 * room, -room, 0).at(seat) for seat in seats]
    spoke = rod(np.array([0, 0, rise]), np.array([2 * radius, 0, -rise]), 0.5 * room)
    return Body([*solids, *(spoke.at(pose(yaw=360 * (i + 0.5) / count)) for i in range(count))], seats, 0.9)


def gearbox(rng: Generator, room: float) -> Body:
    """A split casing: a barrel with cooling fins, between two narrow bolted lips."""
    step, barrel = room * rng.uniform(1.5, 2.2), room * rng.uniform(2, 3.5)
    solids = [box(barrel + 2.8 * room, 4.2 * step, -room, 0), cylinder(barrel, -2 * step, 2 * step).at(pose(roll=90))]
    fin = cylinder(barrel + room * rng.uniform(0.5, 2), -0.08 * room, 0.08 * room).at(pose(roll=90))
    solids += [fin.at(pose(y=row * step)) for row in range(-2, 3)]
    seats = [pose(side * (barrel / 2 + 0.75 * room), (row - 1.5) * step) for side in (-1, 1) for row in range(4)]
    return Body(solids, seats, 0.85)


Family = Callable[[Generator, float], Body]
TRAINING_FAMILIES: dict[str, Family] = {
    family.__name__: family
    for family in (plate, bare, crowd, cover, flange, bracket, housing, pockets, heap, machine, posts, mesh, tread)
}
#: Kept out of all training, to measure the detector on parts that it never saw.
HELD_OUT_FAMILIES: dict[str, Family] = {family.__name__: family for family in (rail, wheel, gearbox)}
