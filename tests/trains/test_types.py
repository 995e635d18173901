"""A new vehicle's type, where types differ in one unit. Damage and snow make no other type."""

from dataclasses import replace

import numpy as np
import pytest
from trains.line import new_bridge, of, roll, scan, vehicle

from boltsight.config import load_config
from boltsight.inspection.certainty import DECISIVE
from boltsight.inspection.recognition.layouts import FASTENER, Layout, match_layout
from boltsight.inspection.recognition.recognise import NO_KNOWN_TYPE, recognise
from boltsight.station import Engine
from boltsight.station.train import vehicles_in
from boltsight_training.simulator.solids import ellipsoid
from boltsight_training.simulator.trains import heights_of


def only(engine, *parts):
    return Engine(engine.pipeline, {part: engine.references[part] for part in parts})


def cut(engine, heights):
    ((own,),) = vehicles_in(new_bridge().send(heights), engine.atlas_for)
    return own


def recognised(engine, own):
    return recognise([own], (), engine.types, engine.pipeline, {}, None)


def under_snow(sound, place):
    unit = sound.units[place]
    for each in unit.fasteners:
        unit = unit.with_thing(ellipsoid(70, 30).at(each.T_part_top), "snow")
    return heights_of(roll(sound.with_unit(place, unit)))


@pytest.mark.parametrize(("known", "other", "sister"), [("coach", "van", 4), ("van", "coach", 3)])
def test_an_unknown_type_that_is_one_unit_from_a_known_one_raises_no_alarm(line, known, other, sister):
    line.station.reload(only(line.engine, known), load_config(None, {"inspection": {"pass_timeout_s": 0.5}}))
    assert of(line.train(scan(other, sister, turned=True)), "part", "error") == [(None, NO_KNOWN_TYPE)]
    assert not line.rows.execute("SELECT * FROM alarms").fetchall()


def test_the_fasteners_find_the_type_that_the_shapes_did_not_propose(engine):
    own = cut(engine, scan("van", 4, turned=True))
    of_a_coach = [each for each in own.outlines if (each.part, each.turned) == ("coach", True)]
    assert recognised(engine, replace(own, fit=replace(own.fit, outlines=of_a_coach))).part == "van"


def test_a_new_vehicle_that_has_lost_its_covers_and_several_bolts_keeps_its_type_and_alarms(line):
    sound = vehicle("coach", 3)
    worn, unit = replace(sound, units=[each.without_cover() for each in sound.units]), sound.units[2]
    for place, fastener in enumerate(unit.fasteners[:4]):
        worn = worn.with_unit(2, replace(worn.units[2], locks={}).with_fastener(place, fastener.removed()))
    (summary,) = line.train(heights_of(roll(worn)))
    assert (summary["part"], summary["outcome"], summary["counts"]["missing"]) == ("coach", "faults", 4)
    assert "removed" in of(summary["changes"], "change")


def test_snow_leaves_a_new_vehicle_its_type_unless_it_hides_the_unit_that_tells(engine):
    assert recognised(engine, cut(engine, under_snow(vehicle("coach", 3), 1))).part == "coach"
    hidden, without_vans = under_snow(vehicle("coach", 3), 2), only(engine, "coach", "wagon")
    assert recognised(without_vans, cut(without_vans, hidden)).part == "coach"
    assert recognised(engine, cut(engine, hidden)).error == "the vehicle fits several types alike: coach, van"


def plates(lanes):
    """A plate of three rows for each set of lanes. All heads are of one make."""
    places = [(x, 250 * at + 40 * row + 60) for at, xs in enumerate(lanes) for row in range(3) for x in xs]
    return Layout(
        np.array([(x, y, 0, 8, "nut") for x, y in places], FASTENER), np.array([(-120, 0), (120, 250 * len(lanes))])
    )


def passing(layout, travels, aside_mm=30):
    """The scanner goes over these places of the layout, one for each mm of the scan."""
    rows = np.flatnonzero(np.diff(np.floor(travels)))
    met = [(row, each) for row in rows for each in layout.fasteners if each["y"] == np.floor(travels[row])]
    fasteners = [(each["x"] + aside_mm, row, 0, 8, "nut") for row, each in met]
    return Layout(np.array(fasteners, FASTENER), np.array([(-np.inf, 0), (np.inf, len(travels))]))


LANES = [(-60, 0, 60), (-75, -25, 25, 75), (-40, 40), (-60, -20, 20, 60)]


@pytest.mark.parametrize(
    "way",
    [[(0, 0), (1000, 1000)], [(0, 1000), (1800, 0)], [(0, 0), (400, 400), (700, 400), (850, 250), (1600, 1000)]],
    ids=["steady", "slow and from the other side", "halts and rolls back"],
)
def test_a_layout_of_one_make_is_told_by_its_lanes_however_it_moves(way):
    times, places = np.transpose(way)
    travels, own = np.interp(np.arange(times[-1]), times, places), plates(LANES)
    match = match_layout(passing(own, travels), own)
    assert (match.is_shown.all(), match.foreign_evidence < DECISIVE) == (True, True)
    other = plates([*LANES[:2], (-90, -55, -10, 30, 90), LANES[3]])
    assert match_layout(passing(other, travels), own).foreign_evidence > 2 * DECISIVE


def test_parts_that_swing_and_fasteners_beyond_the_reference_are_no_other_unit():
    own = plates([*[(0,)] * 4, *LANES])
    seen = plates([*[(0,)] * 4, *LANES[:3], (*LANES[3], 200, 240, 280), (-90, -50, -10, 30)])
    seen.fasteners["x"][:12] += 10 * (-1) ** np.arange(12)
    assert match_layout(seen, own).foreign_evidence < DECISIVE


def test_a_scan_or_a_type_may_have_no_fasteners():
    some, none = plates(LANES), plates([(), ()])
    assert (match_layout(none, some).cost, match_layout(none, some).is_shown.any()) == (0, False)
    assert match_layout(some, none).foreign_evidence > 2 * DECISIVE
