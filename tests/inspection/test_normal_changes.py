"""What a person has called normal is known again on a vehicle, and nothing else is taken for it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest
from inspection.test_changes import changes_of
from inspection.vehicles import roll, vehicle

from boltsight.frame import Frame
from boltsight.inspection import make_reference
from boltsight.inspection.changes.boxes import unpacked_cells
from boltsight.reference.normal import NormalChange


class Block(NamedTuple):
    """In mm, on a plain floor beside the vehicle's own shapes."""

    width: float
    length: float
    height: float
    x: float = 226
    y: float = 440
    turn_deg: float = 0


HOSE, BOX, LONG_PIPE = Block(16, 150, 60), Block(30, 48, 20), Block(16, 700, 30)
# The reference has it.
COVER = Block(90, 60, 15, x=270, y=1000)


def floor(blocks, ride_mm=0.0):
    points = np.mgrid[140:340:1.0, 0:1250:1.0, 0:1].reshape(3, -1).T + np.array([0, 0, ride_mm])
    for block in blocks:
        local = (points[:, :2] - (block.x, block.y)) @ (1, 1j) * np.exp(-1j * np.radians(block.turn_deg))
        points[(abs(local.real) < block.width / 2) & (abs(local.imag) < block.length / 2), 2] += block.height
    return points


@pytest.fixture(scope="module")
def changes(pipeline):
    """Those of a pass with some blocks, after a pass with the `normal` one was dismissed."""
    first, later = (roll(vehicle(1250), seed).frame().points.reshape(-1, 3) for seed in (0, 1))
    car = make_reference(pipeline, [Frame(np.concatenate([first, floor([COVER])]), "mm")], with_sites=False)
    assert car.is_long

    def of(blocks, normal=None, ride_mm=0.0):
        dismissed = of([normal]) if normal else []
        taught = [NormalChange(1, each, False, unpacked_cells(each.cells)) for each in dismissed]
        points = np.concatenate([later, floor([COVER, *blocks], ride_mm)])
        return changes_of(pipeline, replace(car, normal_changes=taught), points)

    return of


LOST = COVER._replace(height=-15)


@pytest.mark.parametrize(
    ("normal", "later", "ride_mm"),
    [
        (BOX, BOX._replace(x=250, y=420), 12),
        (HOSE, HOSE._replace(x=210, height=74, turn_deg=14), 0),
        (LONG_PIPE, LONG_PIPE._replace(x=240, y=460), 0),
        (LOST, LOST, -10),
    ],
    ids=["shifted on its springs", "swung", "in several windows", "gone"],
)
def test_it_stays_quiet_where_it_has_moved_as_parts_do(changes, normal, later, ride_mm):
    assert len(changes([later], ride_mm=ride_mm)) == 1
    assert changes([later], normal, ride_mm) == changes([], normal) == []


@pytest.mark.parametrize(
    ("normal", "later"),
    [
        (HOSE, [Block(16, 16, 14)]),
        (HOSE._replace(height=14), [Block(16, 16, 14)]),
        (HOSE, [HOSE, Block(14, 14, 14, x=260)]),
        (HOSE, [HOSE, Block(16, 20, 20)]),
        (BOX, [Block(48, 72, 20)]),
        (BOX, [Block(30, 48, 45)]),
        (BOX, [Block(16, 26, 20)]),
        (BOX, [BOX._replace(y=510)]),
        (Block(15, 15, 14), [Block(15, 15, 14), Block(15, 15, 14, x=259)]),
        (LOST, [LOST._replace(width=36, length=24)]),
    ],
    ids=[
        *("a stone for a hose", "a stone as high", "a stone beside it", "a lump on it"),
        *("wider", "taller", "smaller", "too far", "a second one", "only a piece gone"),
    ],
)
def test_another_thing_at_its_place_is_reported(changes, normal, later):
    assert len(changes(later, normal)) == 1
