"""Passes open and end by what a line scanner has in view."""

from dataclasses import replace

import numpy as np
import pytest
from station.depot import Depot

from boltsight.formats.wire.profiles import ProfileBlock
from boltsight.station.views import ScannerView

ROWS, COLUMNS, BLOCK_NS = 50, 200, 10**8


def block(seq, *, roof=False, thing=None, rain=False):
    """A tenth of a second. A `thing` is a bar at that height."""
    rng = np.random.default_rng(seq)
    heights = np.full((ROWS, COLUMNS), np.nan, np.float32)
    if roof:
        heights[:, :150] = -400 + 30 * (np.arange(150) > 70) + rng.normal(0, 0.3, (ROWS, 150))
    if thing is not None:
        heights[:, 80:120] = thing
    if rain:
        for row, column in rng.integers(0, (ROWS - 5, COLUMNS - 5), (12, 2)):
            heights[row : row + 5, column : column + 5] = rng.uniform(-300, 0)
    return ProfileBlock(heights[..., None], "mm", "scan", seq, seq * BLOCK_NS, header={"part": "cover"})


def idle(view, first, count, **shown):
    return [view.is_idle(block(seq, **shown), 0) for seq in range(first, first + count)]


def test_an_empty_view_is_idle_in_rain_too():
    assert idle(ScannerView(), 0, 3, rain=True) == [True] * 3
    assert idle(ScannerView(), 0, 3, thing=-50) == [False] * 3


def test_the_first_view_becomes_the_background_and_a_standing_vehicle_does_not():
    view = ScannerView()
    assert idle(view, 0, 12, roof=True) == [False] * 10 + [True] * 2
    assert not any(idle(view, 12, 3, roof=True, thing=-50) + idle(view, 3000, 3, roof=True, thing=-50))
    assert all(idle(view, 3003, 3, roof=True, rain=True))


@pytest.mark.parametrize("may_learn", [True, False])
def test_a_later_view_becomes_a_background_after_ten_minutes_unless_it_is_a_vehicle(may_learn):
    view = ScannerView()
    assert idle(view, 0, 1) + idle(view, 1, 1, roof=True) + idle(view, 5000, 1, roof=True) == [True, False, False]
    assert view.is_idle(block(6100, roof=True), 0, may_learn=may_learn) is may_learn


def test_passes_follow_the_scanners_clock_however_fast_it_is_sent(engine):
    depot, heard = Depot(engine, inspection={"pass_timeout_s": 1}), []
    for seq in range(70):
        depot.arrive(block(seq, roof=True, thing=-50 if 30 <= seq < 45 or seq == 60 else None))
        heard.append(depot.station.last_heard)
    passes = [each.own for each in heard]
    assert passes[25] is passes[58] is None
    assert passes[30] is passes[44] is passes[50] is not passes[60]
    assert (passes[30].ended, passes[60].ended) == ("timeout", None)
    assert [each.is_idle for each in heard[43:47]] == [False, False, True, True]
    assert {each.status for each in depot.results} == {"ok"}


def test_single_profiles_are_never_idle_in_error_though_few_are_looked_at():
    view, shown = ScannerView(), [False] * 20 + [True] * 20 + [False] * 20
    lines = (block(seq, thing=-50 if is_shown else None) for seq, is_shown in enumerate(shown))
    said = [view.is_idle(replace(each, points=each.points[:1]), 0) for each in lines]
    assert said == [True] * 20 + [False] * 32 + [True] * 8
