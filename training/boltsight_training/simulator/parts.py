"""A whole part: a body with fasteners, look-alikes, locking wire and pipes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from boltsight_training.simulator.bodies import HELD_OUT_FAMILIES, TRAINING_FAMILIES, Body
from boltsight_training.simulator.fasteners import Fastener, random_fastener
from boltsight_training.simulator.fittings import dirt, lock_tab, locking_wire, split_pin, sunk
from boltsight_training.simulator.lookalikes import random_lookalike
from boltsight_training.simulator.raycast import cast, pack
from boltsight_training.simulator.solids import Solid, placed, pose, rod

# The families that are thick enough to sink a head in, and on such a part the share of a kind that is sunk.
_THICK = ("plate", "cover", "flange", "bracket", "housing", "machine", "wheel", "gearbox", "block")
_SUNK = {"socket_cap": 0.95, "nut": 0.7, "hex_head": 0.5, "button_head": 0.5, "square_nut": 0.4}
# In footprints: where a rough body is probed about a seat.
_AROUND = ((0.4, 0), (-0.4, 0), (0, 0.4), (0, -0.4))


@dataclass(frozen=True, eq=False)
class Lookalike:
    T_part_top: np.ndarray
    width: float


@dataclass(frozen=True, eq=False)
class Part:
    """In mm, about the origin, facing +z. What there is to see lies within `extent` / 2 of it, along x and y."""

    family: str
    body: tuple[Solid, ...]
    fasteners: tuple[Fastener, ...]
    lookalikes: tuple[Lookalike, ...]
    extent: tuple[float, float]
    #: The width of its usual fastener.
    width: float
    #: The height of the rust on it.
    rust: float = 0.0

    def with_fastener(self, index: int, fastener: Fastener) -> "Part":
        return replace(self, fasteners=(*self.fasteners[:index], fastener, *self.fasteners[index + 1 :]))

    def solids(self) -> list[Solid]:
        return [*self.body, *(solid for i, each in enumerate(self.fasteners, 1) for solid in each.solids(i))]


def random_part(
    rng: Generator, family: str | None = None, kind: str | None = None, size: str | None = None, plain: bool = True
) -> Part:
    """A part of the named family, or of any that training uses.

    On a `plain` part the fasteners are of the commonest make, clean, and stand on the surface. Otherwise anything goes.
    """
    family = family or str(rng.choice([*TRAINING_FAMILIES, "plate", "housing", "machine", "machine", "machine"]))
    usual = random_fastener(rng, kind, size, plain)
    body = (TRAINING_FAMILIES | HELD_OUT_FAMILIES)[family](rng, usual.footprint)
    makes = [usual, *(alike(rng, usual, plain) if kind is None and size is None and body.fastened else ())]
    return furnished(rng, family, body, makes, plain)


def furnished(
    rng: Generator,
    family: str,
    body: Body,
    makes: list[Fastener],
    plain: bool,
    lookalike: Callable[[Generator, float], list[Solid]] = random_lookalike,
    piped: bool = True,
) -> Part:
    """The body with one of `makes` or a look-alike on each seat. The first make is the usual one."""
    usual = makes[0]
    solids = list(body.solids)
    fasteners = []
    lookalikes = [Lookalike(T_part_top, width) for T_part_top, width in body.lookalikes]
    sinks = not plain and family in _THICK and rng.random() < 0.4
    for seat, is_level in _on_surface(body, usual.footprint) if body.rough else ((seat, True) for seat in body.seats):
        if rng.random() < body.fastened:
            fastener = makes[rng.integers(len(makes))]
            finish, angle_deg = int(rng.integers(1 << 31)), rng.uniform(0, 360)
            fastener = replace(fastener, T_part_seat=seat, angle_deg=angle_deg, finish=finish)
            if not is_level or (sinks and rng.random() < _SUNK.get(fastener.kind, 0.3)):
                fastener, cuts = sunk(rng, fastener, 6 * usual.footprint if body.rough else 3)
                solids += cuts
            fasteners.append(fastener)
        else:
            width = min(usual.width * rng.uniform(0.6, 1.25), usual.footprint / (1.4 if family == "crowd" else 1))
            thing = placed(lookalike(rng, width), seat @ pose(yaw=rng.uniform(0, 360)))
            solids += thing
            lookalikes.append(Lookalike(seat @ pose(z=0 if thing[0].cavity else _top(thing[0], seat)), width))
    extent = 2 * np.abs([np.zeros(2), *(seat[:2, 3] for seat in body.seats)]).max(axis=0) + 2.6 * usual.footprint
    solids += _fittings(rng, fasteners, body.wired, plain)
    if piped:
        solids += [_pipe(rng, extent, usual.width) for _ in range(rng.choice(3, p=[0.7, 0.2, 0.1]))]
    rust = 0.0 if plain or rng.random() < 0.8 else usual.width * rng.uniform(0.003, 0.015)
    return Part(family, tuple(solids), tuple(fasteners), tuple(lookalikes), tuple(extent), usual.width, rust)


def alike(rng: Generator, usual: Fastener, plain: bool) -> list[Fastener]:
    """Other fasteners that fit in the room of the usual one."""
    others = (random_fastener(rng, plain=plain) for _ in range(10))
    return [each for each in others if 0.6 * usual.footprint < each.footprint <= usual.footprint]


def _top(solid: Solid, seat: np.ndarray) -> float:
    return float((np.linalg.inv(seat) @ solid.T_part_solid @ (0, 0, solid.top, 1))[2])


def _on_surface(body: Body, room: float) -> Iterator[tuple[np.ndarray, bool]]:
    """The seats that have something beneath them, lowered onto it, and whether it is level there."""
    scene, probes = pack(body.solids), room * np.array([(0, 0, 20), *((x, y, 20) for x, y in _AROUND)])
    for seat in body.seats:
        depths, _ = cast(scene, seat[:3, 3] + probes, np.array([0.0, 0, -1]))
        near = depths[abs(depths - depths[0]) < 0.8 * room] if np.isfinite(depths[0]) else []
        if len(near) >= 4:
            level = depths.min() > depths[0] - 1e-3 and np.ptp(near) < 1e-3
            yield seat @ pose(z=20 * room - np.median(near)), bool(level)


def _fittings(rng: Generator, fasteners: list[Fastener], wired: bool, plain: bool) -> list[Solid]:
    solids, proud = [], [each for each in fasteners if each.kind not in ("countersunk", "button_head")]
    if wired:
        solids += [locking_wire(rng, *pair) for pair in zip(proud[::2], proud[1::2], strict=False)]
    elif rng.random() < 0.1:
        solids += [solid for each in proud if each.kind in ("hex_head", "nut") for solid in lock_tab(rng, each)]
    dirty = not plain and rng.random() < 0.12
    for each in () if plain else fasteners:
        has_room = each.kind == "castle_nut" or each.stud > each.height + 0.4 * each.size.diameter
        if has_room and rng.random() < (0.7 if each.kind == "castle_nut" else 0.05):
            solids += split_pin(rng, each)
        if dirty:
            solids += dirt(rng, each)
    return solids


def _pipe(rng: Generator, extent: np.ndarray, width: float) -> Solid:
    """A pipe or cable that runs over the part, and hides some of it."""
    heading = rng.uniform(0, np.pi)
    along = np.array([np.cos(heading), np.sin(heading), 0]) * extent.max()
    through = np.array([*(rng.uniform(-0.5, 0.5, 2) * extent), width * rng.uniform(1.8, 3)])
    return rod(through - along, through + along, width * rng.uniform(0.15, 0.7))
