"""An action is done on what a person saw, on each alarm that it can be, and can be undone."""

import csv
import io
from dataclasses import replace
from datetime import date, timedelta

import pytest
from fleet.yard import cover, entry, same_cover, turned

from boltsight.errors import InputError
from boltsight.history.actions import Shown
from boltsight.history.alarms import Changed
from boltsight.history.baselines import baselines_of
from boltsight.history.fleet import list_vehicles
from boltsight.report.csv import alarms_csv


@pytest.fixture
def loose(yard):
    yard.roll("A", same_cover(1))
    yard.roll("A", cover(1, turned(20)))
    return yard.alarms()[0]


def shown(alarm):
    return Shown(alarm.id, alarm.version)


def test_a_worse_fault_refuses_an_action_that_did_not_know_of_it_and_dates_the_notes(yard, loose):
    yard.roll("A", cover(1, turned(22)))
    seen = yard.act("acknowledge", shown(loose))
    yard.roll("A", cover(1, {1: None}))
    with pytest.raises(Changed, match="it is now missing"):
        yard.act("dismiss", shown(seen))
    with pytest.raises(InputError, match="no action to undo"):
        yard.act("undo")
    (alarm,) = yard.alarms()
    assert (alarm.state, alarm.action, alarm.by, alarm.note) == ("open", "worsened", None, "as found")
    (row,) = csv.DictReader(io.StringIO(alarms_csv([vars(alarm)]).decode("utf-8-sig")))
    assert row["note"].endswith(", fitter 7, when it was loose: as found")


def test_another_thing_in_a_changes_place_is_not_dismissed_unseen(yard):
    yard.roll("A", cover(1, stone=10))
    small = yard.alarms()[0]
    yard.roll("A", cover(1, stone=10))
    assert yard.alarms()[0].version == small.version
    yard.roll("A", cover(1, stone=20))
    with pytest.raises(Changed):
        yard.act("dismiss", shown(small))


def test_each_action_is_undone_and_so_is_each_undo(yard, loose):
    def state():
        (alarm,) = [*yard.alarms(), *yard.alarms(closed=True)]
        baseline = replace(baselines_of(yard.rows, loose.vehicle_id)[loose.seat_id], since_tick=0)
        return replace(alarm, version=0, note=None, notes=()), baseline

    for action in ("acknowledge", "accept", "reopen", "accept-as-is", "reopen", "dismiss"):
        before = state()
        yard.act(action, loose.id)
        after = state()
        assert after != before
        for wanted in (before, after):
            yard.act("undo", loose.id)
            assert state() == wanted, action


def test_undoing_a_reopening_makes_a_change_normal_again(yard):
    yard.roll("A", cover(1, stone=14))
    alarm = yard.act("dismiss")
    yard.act("reopen", alarm.id)
    assert yard.act("undo", alarm.id).normal_for == "type"
    assert not yard.roll("B", cover(2, stone=14))["changes"]


def test_an_alarm_says_since_when_it_is_ok_and_a_pass_that_it_measured_a_repair(yard, loose):
    first, _ = (yard.roll("A", same_cover(1)) for _ in range(2))
    assert yard.alarms()[0].ok_since_ns == first["start_ns"]
    yard.roll("A", cover(1, turned(20)))
    assert yard.alarms()[0].ok_since_ns is None
    yard.act("accept")
    assert entry(yard.roll("A", same_cover(1)), 1)["cause"] == "no_baseline"
    last = list_vehicles(yard.rows)[0].last
    assert (last.enrolled, last.repairs) == (1, 1)


def test_the_commands_take_several_alarms_and_say_which_they_skipped(site):
    site.roll(cover(1, turned(20) | turned(20, 2) | turned(20, 3) | {0: None}))
    missing, first, second, third = (each["id"] for each in site.ask("alarms"))
    assert [
        len(site.ask("alarms", *words)) for words in (("--cause", "loose"), ("--pass", "p2"), ("--pass", "p1"))
    ] == [3, 4, 0]
    assert [len(site.ask("alarms", "--day", date.today() + timedelta(days))) for days in (-2, 0, 2)] == [0, 4, 0]
    site.act("acknowledge", "--note", "fit to run", alarm=first)
    site.act("accept", alarm=second)
    status, lines, complaint = site.run("dismiss", missing, first, second, 99, third, "--cause", "loose", "--by", "Lee")
    assert (status, len(lines), site.causes) == (2, 2, ["missing"])
    for words in ("skipped 3 of 5", "it is now missing", "already closed: accepted by Kim", "no alarm 99"):
        assert words in complaint
    undone = site.ask("undo", first, third, "--by", "Lee")
    assert [(each["state"], each["note"]) for each in undone] == [("acknowledged", "fit to run"), ("open", "")]
    assert "must be one of" in site.run("alarms", "--cause", "lose")[2]
