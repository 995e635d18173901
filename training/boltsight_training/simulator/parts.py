"""A whole part: a body with fasteners, look-alikes, locking wire and pipes."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from boltsight.result import Kind
from boltsight_training.simulator.bodies import HELD_OUT_FAMILIES, TRAINING_FAMILIES
from boltsight_training.simulator.fasteners import Fastener, random_fastener
from boltsight_training.simulator.lookalikes import random_lookalike
from boltsight_training.simulator.solids import Solid, box, placed, pose, rod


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

    def with_fastener(self, index: int, fastener: Fastener) -> "Part":
        return replace(self, fasteners=(*self.fasteners[:index], fastener, *self.fasteners[index + 1 :]))

    def solids(self) -> list[Solid]:
        return [*self.body, *(solid for i, each in enumerate(self.fasteners, 1) for solid in each.solids(i))]


def random_part(rng: Generator, family: str | None = None, kind: Kind | None = None, size: str | None = None) -> Part:
    """A part of the named family, or of any that training uses."""
    family = family or str(rng.choice([*TRAINING_FAMILIES, "plate", "housing"]))
    usual = random_fastener(rng, kind, size)
    body = (TRAINING_FAMILIES | HELD_OUT_FAMILIES)[family](rng, usual.footprint)
    solids, fasteners, lookalikes = list(body.solids), [], []
    mixed = kind is None and size is None and rng.random() < 0.5
    for seat in body.seats:
        if rng.random() < body.fastened:
            other = random_fastener(rng) if mixed else usual
            fastener = other if 0.6 * usual.footprint < other.footprint <= usual.footprint else usual
            finish = int(rng.integers(1 << 31))
            fasteners.append(replace(fastener, T_part_seat=seat, angle_deg=rng.uniform(0, 60), finish=finish))
        else:
            width = min(usual.width * rng.uniform(0.6, 1.25), usual.footprint / (1.4 if family == "crowd" else 1))
            thing = placed(random_lookalike(rng, width), seat @ pose(yaw=rng.uniform(0, 360)))
            solids += thing
            lookalikes.append(Lookalike(thing[0].T_part_solid @ pose(z=thing[0].top), width))
    extent = 2 * np.abs([seat[:2, 3] for seat in body.seats]).max(axis=0) + 2.6 * usual.footprint
    if body.wired:
        solids += [_wire(rng, *pair) for pair in zip(fasteners[::2], fasteners[1::2], strict=False)]
    elif rng.random() < 0.08:
        solids += [solid for each in fasteners if each.kind != "socket_cap" for solid in _lock_tab(rng, each)]
    solids += [_pipe(rng, extent, usual.width) for _ in range(rng.choice(3, p=[0.7, 0.2, 0.1]))]
    return Part(family, tuple(solids), tuple(fasteners), tuple(lookalikes), tuple(extent), usual.width)


def _wire(rng: Generator, first: Fastener, second: Fastener) -> Solid:
    diameter = rng.uniform(0.8, 2.6)
    # It enters through the flats, below the top face and clear of a cap's recess.
    start, end = (
        (each.T_part_top @ (0, 0, -max(diameter / 2 + 0.3, each.head * rng.uniform(0.2, 0.6)), 1))[:3]
        for each in (first, second)
    )
    along = (end - start) / np.linalg.norm(end - start)
    return rod(start + 0.4 * first.width * along, end - 0.4 * second.width * along, diameter)


def _lock_tab(rng: Generator, fastener: Fastener) -> list[Solid]:
    """A strip of sheet on the seat, bent up against one flat."""
    width, sheet = fastener.width, rng.uniform(0.8, 1.8)
    strip = box(0.6 * width, 0.5 * width, -1, sheet).at(pose(0.8 * width))
    tab = box(sheet, 0.45 * width, 0, fastener.height * rng.uniform(0.6, 0.95)).at(pose(width / 2 + sheet))
    return placed([strip, tab], fastener.T_part_seat @ pose(yaw=fastener.angle_deg + 30 + 60 * rng.integers(6)))


def _pipe(rng: Generator, extent: np.ndarray, width: float) -> Solid:
    """A pipe or cable that runs over the part, and hides some of it."""
    heading = rng.uniform(0, np.pi)
    along = np.array([np.cos(heading), np.sin(heading), 0]) * extent.max()
    through = np.array([*(rng.uniform(-0.5, 0.5, 2) * extent), width * rng.uniform(1.8, 3)])
    return rod(through - along, through + along, width * rng.uniform(0.15, 0.7))
