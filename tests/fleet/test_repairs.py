"""Accepting, dismissing and undoing, through a real daemon and the commands."""

import shutil

import numpy as np
import pytest
from fleet.site import Site
from fleet.yard import counts_of, cover, entry, same_cover, turned
from inspection import vehicles
from inspection.plates import SCATTERED, without

from boltsight.inspection import make_reference
from boltsight.reference import save_reference


def with_block(points, half_x, half_y, high, at=(28, 0)):
    return points + np.outer((abs(points[:, :2] - at) < (half_x, half_y)).all(axis=1), (0, 0, high)).astype(np.float32)


@pytest.mark.parametrize(
    ("fault", "later", "cause"),
    [
        (turned(20), turned(20), "loose"),
        (turned(20), turned(38), "loose"),
        ({1: (0, 0.6)}, {1: (0, 0.6)}, "loose"),
        ({1: (0, 0.6)}, {1: (0, 1.25)}, "loose"),
        (turned(200), turned(185), "loose"),
        ({1: None}, {1: None}, "missing"),
        (turned(20), {1: None}, "missing"),
    ],
    ids=["as it was", "looser still", "lifted", "higher still", "barely tightened", "missing", "gone since"],
)
def test_a_repair_that_was_not_made_opens_its_alarm_again(site, fault, later, cause):
    site.roll(cover(1, fault))
    accepted = site.act("accept")
    assert (accepted["state"], accepted["repair"]) == ("closed", "awaited")
    assert [counts_of(site.roll(cover(1, later))) for _ in range(2)] == [{"ok": 5, cause: 1}] * 2
    (alarm,) = site.ask("alarms")
    assert (alarm["uid"], alarm["cause"], alarm["action"]) == (accepted["uid"], cause, "not repaired")
    assert [site.daemon.next("alarm")["event"] for _ in range(3)] == ["opened", "closed", "reopened"]


def test_a_repair_waits_for_a_pass_that_sees_it_and_then_is_the_baseline(site):
    site.roll(cover(1, turned(20)))
    site.act("accept")
    site.roll(cover(1, hidden=1))
    assert site.ask("alarms", "--closed")[0]["repair"] == "awaited"
    assert [site.roll(cover(1, turned(-14)))["outcome"] for _ in range(2)] == ["incomplete", "sound"]
    assert (site.causes, site.ask("alarms", "--closed")[0]["repair"]) == ([], "measured")


@pytest.mark.parametrize(
    ("turns", "cause"), [((0, 0, 1.5, 3, 4.5, 6), "creeping"), ((22, 42, 58), "loose")], ids=["creep", "a whole flat"]
)
def test_a_head_that_one_pass_alone_would_call_ok_is_checked_too(site, turns, cause):
    for degrees in turns:
        site.roll(cover(1, {1: (degrees, 0)}))
    site.act("accept")
    site.roll(cover(1, {1: (turns[-1], 0)}))
    assert [(each["id"], each["cause"]) for each in site.ask("alarms")] == [(1, cause)]


def test_a_bolt_that_was_put_back_loose_is_checked_against_that(site):
    site.roll(cover(1, {1: None}))
    site.roll(loose := cover(1, turned(25)))
    site.act("accept")
    assert (site.roll(loose)["outcome"], site.causes) == ("faults", ["loose"])


def test_a_creeping_bolt_that_is_most_of_the_way_back_is_repaired(site):
    for degrees in (0, 0, 1.5, 3, 4.5, 5.5):
        site.roll(cover(1, turned(degrees)))
    assert site.act("accept")["cause"] == "creeping"
    site.roll(cover(1, turned(1.7)))
    assert site.causes == []


def test_reopening_a_dismissal_brings_its_baseline_back_past_later_actions(site):
    site.roll(loose := cover(1, turned(20)))
    site.act("dismiss")
    site.roll(loose)
    site.act("accept", "--as-is", "--note", "in error")
    site.roll(loose)
    site.act("reopen", alarm=1)
    assert entry(site.roll(loose), 1)["verdict"] == "loose"


def test_as_is_needs_a_note_and_reopening_brings_the_old_baseline_back(site):
    site.roll(loose := cover(1, turned(20)))
    status, _, complaint = site.run("accept", 1, "--as-is", "--by", "Kim")
    assert (status, "give a note" in complaint, site.causes) == (2, True, ["loose"])
    site.act("accept", "--as-is", "--note", "glued there")
    assert [site.roll(loose)["sound"] for _ in range(2)] == [False, True]
    assert site.act("reopen", alarm=1)["state"] == "open"
    assert (counts_of(site.roll(loose)), site.roll(cover(1))["sound"]) == ({"ok": 5, "loose": 1}, True)
    assert "is not closed" in site.run("reopen", 1, "--by", "Kim")[2]


def test_a_reopened_head_is_still_known_to_have_spun_by_a_flat(site):
    for degrees in (22, 42, 58):
        site.roll(spun := cover(1, {1: (degrees, 0)}))
    site.act("dismiss")
    assert entry(site.roll(spun), 1)["total_turn_deg"] == pytest.approx(-2, abs=2)
    site.act("reopen", alarm=1)
    assert entry(site.roll(spun), 1)["total_turn_deg"] == pytest.approx(58, abs=2)


def test_one_fastener_never_has_two_open_alarms(site):
    site.roll(loose := cover(1, turned(20)))
    site.act("dismiss")
    site.roll(loose)
    assert ("has alarm 2" in site.run("reopen", 1, "--by", "Kim")[2], site.causes) == (True, ["loose"])


def test_accepting_an_overdue_alarm_keeps_the_baseline(site):
    for _ in range(5):
        site.roll(without(same_cover(1), SCATTERED[1]))
    assert site.act("accept")["cause"] == "overdue"
    assert entry(site.roll(cover(1, turned(20))), 1)["verdict"] == "loose"


def test_a_lost_wire_is_not_accepted_away(station, pipeline, tmp_path):
    sound = vehicles.vehicle()
    save_reference(make_reference(pipeline, [vehicles.roll(sound).frame()], with_sites=False), tmp_path / "car.yaml")
    bare = sound.with_unit(2, sound.units[2].without_lock((2, 3)))
    wired, unwired = (vehicles.roll(each, 1).frame().points for each in (sound, bare))
    site = Site(station(inspection={"reference": str(tmp_path / "car.yaml")}))
    site.roll(wired)
    site.roll(unwired)
    for alarm in (1, 2):
        site.act("accept", alarm=alarm)
    assert (site.roll(unwired)["counts"]["unlocked"], site.causes) == (2, ["unlocked"] * 2)
    site.act("accept", alarm=1)
    site.act("accept", "--as-is", "--note", "no wire from now on", alarm=2)
    assert [counts_of(site.roll(wired)) for _ in range(2)] == [{"ok": 28, "unseen": 2}, {"ok": 30}]


@pytest.mark.parametrize("lift_mm", [1.75, 5.0])
def test_a_head_that_stands_a_thread_above_its_types_is_enrolled_only_as_it_is(site, lift_mm):
    high = cover(2, {1: (0, lift_mm), 3: (0, 0.5)})
    assert [counts_of(site.roll(high, "B")) for _ in range(2)] == [{"loose": 1, "unseen": 5}, {"loose": 1, "ok": 5}]
    site.act("accept")
    assert (entry(site.roll(high, "B"), 1)["verdict"], site.causes) == ("loose", ["loose"])
    site.act("accept", "--as-is", "--note", "a second washer")
    enrolling = site.roll(high, "B")
    site.daemon.send(None, high, sensor="a later one", pass_end=True, **{"pass": enrolling["pass"]})
    assert (site.next_summary()["revision"], site.causes, site.roll(high, "B")["sound"]) == (2, [], True)


def test_a_dismissed_change_hides_no_other_in_its_box(site):
    site.roll(plank := with_block(cover(1), 18, 10, 14))
    site.act("dismiss")
    assert site.roll(with_block(cover(1), 18, 10, 14))["sound"]
    for other in (with_block(cover(1), 14, 8, 7), with_block(plank, 12, 6, 9)):
        assert (site.roll(other)["outcome"], site.causes) == ("faults", ["added"])
        site.act("accept")
        site.roll(plank)


def test_a_change_is_checked_and_can_be_reopened(site):
    site.roll(stony := cover(1, stone=14))
    site.act("accept")
    site.roll(stony)
    assert [(each["id"], each["action"]) for each in site.ask("alarms")] == [(1, "not repaired")]
    site.act("dismiss")
    assert site.roll(stony)["sound"]
    site.act("reopen", alarm=1)
    assert (site.roll(stony)["sound"], site.causes) == (False, ["added"])
    site.act("accept")
    site.roll(cover(1))
    assert site.ask("alarms", "--closed")[0]["repair"] == "measured"


@pytest.mark.parametrize("words", [("dismiss", 1), ("rebaseline", "A")])
def test_a_pass_under_way_raises_what_an_action_did_not_know_of(site, words):
    site.roll(cover(1, turned(20)))
    site.daemon.ask(None, cover(1, {1: None}), vehicle="A", **{"pass": "under way"})
    assert site.run(*words, "--by", "Kim")[0] == 0
    site.daemon.send(None, np.empty((0, 3), np.float32), pass_end=True, **{"pass": "under way"})
    assert (site.next_summary()["pass"], site.causes) == ("under way", ["missing"])


def test_a_rebaseline_is_recorded_and_can_be_undone(site):
    site.roll(cover(1, stone=14))
    site.act("dismiss")
    site.roll(worn := cover(1, turned(20), stone=14))
    assert site.run("rebaseline", "A", "--by", "Kim", "--note", "overhaul")[0] == 0
    assert [counts_of(site.roll(cover(3))) for _ in range(2)] == [{"unseen": 6}, {"ok": 6}]
    assert site.run("history", "--vehicle", "A")[1][-1].endswith("rebaselined by Kim: overhaul")
    assert site.run("rebaseline", "A", "--by", "Kim")[0] == site.run("rebaseline", "A", "--undo", "--by", "Kim")[0] == 0
    assert "Reopened 1 alarm" in site.run("rebaseline", "A", "--undo", "--by", "Lee")[1][0]
    assert (counts_of(site.roll(worn)), site.causes) == ({"ok": 5, "loose": 1}, ["loose"])
    assert "no rebaseline to undo" in site.run("rebaseline", "A", "--undo", "--by", "Lee")[2]


def test_undoing_a_rebaseline_passes_over_the_parts_that_had_none(site):
    site.roll(same_cover(1), part="front")
    site.roll(cover(1, turned(20)), part="front")
    assert site.run("rebaseline", "A", "--part", "front", "--by", "Kim")[0] == 0
    assert site.causes == []
    status, lines, complaint = site.run("rebaseline", "A", "--undo", "--by", "Lee")
    assert status == 0, complaint
    assert "Reopened 1 alarm" in lines[0]
    assert site.causes == ["loose"]
    assert "no rebaseline to undo" in site.run("rebaseline", "A", "--undo", "--by", "Lee")[2]


def test_a_restored_backup_uses_an_id_again_but_no_uid(site, tmp_path):
    assert site.run("backup", tmp_path / "copy")[0] == 0
    site.roll(cover(1, turned(20)))
    (lost,) = site.ask("alarms")
    site.stop()
    for path in tmp_path.glob("history.sqlite*"):
        path.unlink()
    shutil.copy(tmp_path / "copy", site.file)
    site.daemon.start()
    site.roll(cover(1, {4: None}))
    (new,) = site.ask("alarms")
    assert (new["id"], new["uid"] != lost["uid"]) == (lost["id"], True)
    assert "there is no alarm" in site.run("accept", lost["uid"], "--by", "Kim")[2]
