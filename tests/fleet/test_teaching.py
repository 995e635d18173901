"""A dismissed change is normal on its whole type."""

import json
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from fleet.site import Site
from fleet.test_repairs import with_block
from fleet.yard import Yard, counts_of, cover
from inspection.plates import SCATTERED, plate, points_of

from boltsight import Frame
from boltsight.config import HistorySettings
from boltsight.database import writing
from boltsight.history import actions, clock
from boltsight.history.retention import prune
from boltsight.inspection import load_reference, make_reference
from boltsight.inspection.building.editing import edit_reference
from boltsight.reference.edits import Edits
from boltsight.station import Engine

YEAR_S = 366 * 24 * 3600


@pytest.fixture
def taught(yard):
    yard.roll("A", cover(1, stone=14))
    assert yard.act("dismiss").normal_for == "type"
    return yard


def changes_in(summary):
    return len(summary["changes"])


def test_every_daemon_on_the_history_learns_it_and_reopening_takes_it_back(site, station):
    other = Site(station())
    assert changes_in(other.roll(cover(2, stone=14), "B")) == 1
    status, (line, meaning), _ = site.run("dismiss", 1, "--by", "Kim")
    assert (status, "normal for the type" in line, "ALL vehicles of this type" in meaning) == (0, True, True)
    assert site.roll(cover(1, stone=14))["sound"] and other.roll(cover(2, stone=14), "B")["sound"]
    site.restart()
    assert site.roll(cover(1, stone=14))["sound"]
    assert changes_in(site.roll(cover(9, stone=14), None)) == 0
    assert [(each["id"], each["normal_for"]) for each in site.ask("alarms", "--normal")] == [(1, "type")]

    assert site.act("reopen", alarm=1)["normal_for"] is None
    assert changes_in(site.roll(cover(1, stone=14))) == changes_in(other.roll(cover(2, stone=14), "B")) == 1
    assert site.run("alarms", "--normal")[1] == ["No change was made normal."]


def test_inspect_knows_it_with_and_without_writing_to_the_history(site, tmp_path):
    site.roll(cover(1, stone=14))
    site.act("dismiss")
    np.save(scan := tmp_path / "scan.npy", cover(2, stone=14))
    for flags, count in ((["--vehicle", "B"], 0), (["--vehicle", "B", "--history"], 0), ([], 1)):
        lines = site.run("inspect", scan, "--units", "mm", "--json", *flags)[1]
        assert {len(json.loads(line)["changes"]) for line in lines} == {count}


def test_it_outlasts_passes_without_it_a_rebaseline_and_retention(taught):
    taught.roll("A", cover(1))
    with writing(taught.rows):
        actions.rebaseline(taught.rows, 1, "Kim")
    for _ in range(2):
        prune(taught.rows, HistorySettings(), 2 * YEAR_S, 1 << 62)
    assert (changes_in(taught.roll("A", cover(1, stone=14))), taught.causes) == (0, [])


def test_another_type_learns_nothing(taught, engine):
    with closing(Yard(Engine(engine.pipeline, {"lid": engine.references["cover"]}), taught.folder)) as other:
        (summary,) = other.send(cover(2, stone=14), part="lid", vehicle="B", pass_end=True, **{"pass": "x"})
    assert changes_in(summary) == 1


def test_it_survives_an_edit_and_a_reference_that_is_made_anew(taught, pipeline, own_file):
    edit_reference(own_file, Edits(rename={"B1": "left"}, strike=["B2"]), pipeline)
    points = cover(9)
    anew = make_reference(pipeline, [Frame(points[points[:, 0] > -40], "mm")])
    edited = load_reference(own_file, pipeline)
    assert abs(anew.origin_mm - edited.origin_mm).max() > 15
    for reference in (edited, anew):
        taught.engine = Engine(pipeline, {"cover": reference})
        taught.start()
        assert [changes_in(taught.roll("B", cover(2, stone=side))) for side in (14, 24)] == [0, 1]


def test_a_sisters_other_fault_at_that_place_is_raised(taught):
    assert changes_in(taught.roll("B", with_block(cover(2, stone=14), 7, 7, 12))) == 1
    assert [(each.vehicle, each.cause) for each in taught.alarms()] == [("B", "added")]


def test_an_unexpected_bolt_is_taught_by_its_place_and_its_width(yard):
    def with_bolt(specimen, size):
        part, extra = plate(seed=specimen), plate([(28, -2)], size=size).fasteners
        return points_of(replace(part, fasteners=(*part.fasteners, *extra)), specimen, heading_deg=0)

    assert counts_of(yard.roll("A", with_bolt(1, "M10")))["unexpected"] == 1
    yard.act("dismiss")
    assert counts_of(yard.roll("B", with_bolt(2, "M10"))) == {"unseen": len(SCATTERED)}
    assert counts_of(yard.roll("C", with_bolt(3, "M12")))["unexpected"] == 1


def test_only_the_hours_that_retention_needs_are_kept(yard):
    settings = HistorySettings(keep_days=1)
    for _ in range(60):
        with writing(yard.rows):
            clock.next_tick(yard.rows)
        prune(yard.rows, settings, clock.HOUR_S)
    assert yard.rows.execute("SELECT count(*) FROM hours").fetchone() == (25,)
    assert clock.tick_before(yard.rows, 24 * clock.HOUR_S) == 36
