"""Clocks, labels and disks that go wrong, through a real daemon and the commands."""

import functools
import random
import sqlite3
import time
from contextlib import ExitStack, suppress

import numpy as np
import pytest
from fleet.site import Site
from fleet.yard import counts_of, cover, entry, same_cover, turned
from inspection import vehicles
from inspection.plates import rescanned
from stream.rig import COMMAND, until

from boltsight.history import History
from boltsight.inspection import make_reference
from boltsight.reference import save_reference


@pytest.mark.parametrize("days", [(0, -1), (400, 0)], ids=["set back", "enrolled while ahead"])
def test_the_clock_orders_neither_baselines_nor_actions(clock, station, days):
    clock.days = days[0]
    site = Site(station())
    site.roll(cover(1))
    site.roll(cover(1, {4: None}))
    site.act("dismiss")
    clock.days = days[1]
    assert counts_of(site.roll(cover(1, turned(20) | {4: None}))) == {"ok": 4, "loose": 1, "missing": 1}
    assert site.causes == ["missing", "loose"]
    assert [each["pass"] for each in site.ask("history")] == ["p1", "p2", "p3"]


def test_a_clock_that_is_set_back_does_not_carry_an_old_pass_on(clock, station, type_file):
    site = Site(station(inspection={"reference": str(type_file), "pass_timeout_s": 0.2}))
    site.daemon.send(None, cover(9), pass_end=True, **{"pass": 1})
    assert site.next_summary()["sound"]
    clock.days = -1
    time.sleep(0.8)
    site.daemon.send(None, cover(9, hidden=1), pass_end=True, **{"pass": 1})
    assert site.next_summary()["outcome"] == "incomplete"


def test_frames_without_a_pass_enrol_and_raise_alarms(station, type_file):
    site = Site(station(inspection={"reference": str(type_file), "pass_timeout_s": 0.5}))
    for points, counts in ((cover(1), {"unseen": 6}), (cover(1, turned(20)), {"ok": 5, "loose": 1})):
        result, summary = site.daemon.ask(None, points, vehicle="A"), site.next_summary()
        assert (result["header"], len(result["inspection"])) == ({"vehicle": "A"}, 6)
        assert (summary["vehicle"], summary["ended"], counts_of(summary)) == ("A", "timeout", counts)
    assert site.causes == ["loose"]


def test_frames_without_a_pass_go_together_across_scanners_and_need_name_the_vehicle_only_once(site):
    points = cover(1)
    left, right = points[points[:, 0] < 25], points[points[:, 0] > -25]
    for _ in range(2):
        site.daemon.send(None, left, vehicle="A", sensor="left", pass_end=True)
        site.daemon.send(None, right, vehicle="A", sensor="right", pass_end=True)
    told = [site.next_summary() for _ in range(3)]
    assert [(each["revision"], each["sound"]) for each in told] == [(1, False), (2, True), (1, True)]
    site.daemon.send(None, rescanned(left), vehicle="A", sensor="left")
    site.daemon.send(None, right, sensor="left", pass_end=True)
    assert (site.next_summary()["sound"], site.causes) == (True, [])


def test_strays_and_other_things_between_trains_make_no_fastener_overdue(station, type_file):
    site = Site(station(inspection={"reference": str(type_file)}))
    stray, nothing = np.full((50, 300), np.nan, np.float32), np.zeros((5000, 3), np.float32)
    stray[20, 100] = 5
    for _ in range(5):
        site.daemon.send(None, stray, content="profiles", scale=(0.5, 0.5, 1), pass_end=True)
        site.daemon.send(None, nothing, pass_end=True)
        site.daemon.send(None, same_cover(9) * np.float32(1.4), pass_end=True)
        assert "none of its frames" in site.next_summary()["error"]
    assert (site.causes, len(site.ask("history"))) == ([], 5)


def test_a_scanner_that_never_pauses_does_not_hold_its_alarms_back(station, type_file):
    site, points = Site(station(inspection={"reference": str(type_file), "pass_timeout_s": 2})), cover(9, {4: None})
    site.daemon.ask(None, points, vehicle="A")
    until(lambda: site.daemon.ask(None, points) and len(site.ask("history")) >= 2)
    assert [(each["vehicle"], each["cause"]) for each in site.ask("alarms")] == [("A", "missing")]


@pytest.fixture(scope="module")
def car(pipeline, tmp_path_factory):
    rolled = vehicles.roll(vehicles.vehicle())
    path = tmp_path_factory.mktemp("car") / "car.yaml"
    save_reference(make_reference(pipeline, [rolled.frame()], with_sites=False), path)
    return {"parts": {"car": str(path)}, "pass_timeout_s": 1}, vehicles.heights_of(rolled), rolled


@pytest.mark.parametrize("first", [0, 2**16 - 7, 2**32 - 7])
@pytest.mark.parametrize("name", ["A", None])
def test_empty_profiles_and_a_counter_that_wraps_spoil_no_pass(station, car, first, name):
    inspection, heights, rolled = car
    site, size = Site(station(inspection=inspection)), first + 7 if first else 2**64
    blocks = [(np.nan * heights[:200], {})] * 4
    blocks += [(heights[row : row + 200], {"part": "car", "pass": name}) for row in range(0, len(heights), 200)]
    for seq, (block, names) in enumerate([*blocks, *blocks[:2]], first):
        site.daemon.send(seq % size, block, content="profiles", scale=rolled.scale, offset=rolled.offset, **names)
    summary, status = site.next_summary(), site.daemon.status()
    assert (summary["outcome"], summary["counts"]["ok"], status["error"], status["missed"]) == ("sound", 30, 0, 0)
    assert (site.stop(), site.daemon.inbox["pass"]) == (0, [])


def test_a_frame_that_no_reference_applies_to_is_an_error_that_shows(station, type_file):
    site = Site(station(inspection={"parts": {"cover": str(type_file)}, "pass_timeout_s": 0.5}))
    result, summary, status = site.daemon.ask(None, cover(1)), site.next_summary(), site.daemon.status()
    assert (result["status"], summary["outcome"], status["ok"]) == ("error", "incomplete", 0)
    assert result["error"] == summary["error"] == status["last_error"]["error"]


def test_a_summary_that_goes_out_unstored_is_not_sound_and_is_revised(impatient, site):
    for degrees in (22, 42):
        site.roll(cover(1, {1: (degrees, 0)}))
    with site.locked():
        early = site.roll(cover(1, {1: (58, 0)}))
    assert (early["pending"], early["outcome"], early["revision"]) == (True, "incomplete", 1)
    revised = site.next_summary()
    assert (revised["revision"], entry(revised, 1)["verdict"], "pending" in revised) == (2, "loose", False)
    assert site.ask("history")[-1].items() <= revised.items()
    site.daemon.send(None, cover(1, {4: None}), pass_end=True, **{"pass": early["pass"]})
    assert site.next_summary()["revision"] == 3


def test_a_stop_on_a_disk_that_takes_nothing_keeps_the_alarms_for_the_next_start(impatient, site, caplog):
    with site.locked():
        site.roll(cover(1, turned(20)))
        assert site.restart() == 0
        until(lambda: site.daemon.status()["verdicts"]["loose"])
        assert site.stop() == 0
    assert any("the next start raises its alarms" in each.msg and each.fields["bolts"] for each in caplog.records)
    site.daemon.start()
    until(lambda: site.causes == ["loose"])
    assert [(each["pass"], each["revision"]) for each in site.ask("history")] == [("p1", 1), ("p2", 3)]
    site.stop()
    assert not [*site.file.parent.glob("*.reserve"), *site.file.parent.glob(".*.partial")]


def test_a_summary_that_is_stored_in_the_last_moment_is_revised_by_the_next_start(impatient, site, monkeypatch):
    with ExitStack() as lock:
        lock.enter_context(site.locked())
        monkeypatch.setattr(History, "close", lambda self, close=History.close: lock.close() or close(self))
        site.roll(cover(1, turned(20)))
        site.restart()
    until(lambda: site.ask("history")[-1]["revision"] == 2)


def test_so_does_a_kill(station):
    site = Site(daemon := station(), command=COMMAND)
    with site.locked():
        site.roll(cover(1, {4: None}))
        daemon.process.kill()
        daemon.process.wait()
    daemon.start(scanner=False, subscriber=False, command=COMMAND)
    until(lambda: site.causes == ["missing"])


def test_a_stop_that_does_lose_alarms_names_them_and_fails(impatient, station, monkeypatch, caplog):
    monkeypatch.setattr("boltsight.history.reserve._BYTES", 100)
    site = Site(station())
    with site.locked():
        lost = entry(site.roll(cover(1, {4: None})), 4)["id"]
        assert site.stop() == 3
    assert [each.fields["bolts"] for each in caplog.records if "given up" in each.msg] == [{lost: "missing"}]


@pytest.mark.parametrize("damage", ["x'00'", "'text'", "7", "randomblob(150)", "zeroblob(150)"])
def test_a_damaged_row_of_readings_silences_nothing(site, damage):
    site.roll(cover(1))
    with site.connect() as rows:
        rows.execute(f"UPDATE visits SET readings = {damage}")
    assert (counts_of(site.roll(cover(1, turned(20)))), site.causes) == ({"ok": 5, "loose": 1}, ["loose"])


@pytest.mark.parametrize("column", ["cells", "extent"])
def test_nor_does_a_damaged_row_of_a_dismissed_change(site, column):
    site.roll(cover(1, stone=14))
    site.act("dismiss")
    with site.connect() as rows:
        rows.execute(f"UPDATE alarms SET {column} = 'AAAA'")
    site.roll(cover(1, {4: None}, stone=14))
    assert site.causes == ["missing", "added"]


def test_changes_past_the_limit_are_counted_and_raise_an_alarm(site, monkeypatch):
    monkeypatch.setattr("boltsight.inspection.changes.boxes.MOST_CHANGES", 1)
    stony = cover(1)
    for place in ((28, 0), (-30, 0), (30, 40)):
        stony[(abs(stony[:, :2] - place) < (7, 14)).all(axis=1), 2] += 12
    assert [each.get("count") for each in site.roll(stony)["changes"]] == [None, 2]
    assert "2 more changes" in site.ask("alarms")[1]["reason"]
    for alarm in (1, 2):
        site.act("dismiss", alarm=alarm)
    assert site.roll(stony)["outcome"] == "faults"


FAULTS = {"loose": (1, (20, None)), "missing": (4, None), "added": None}


@functools.cache
def scan_of(specimen, faults):
    changes = dict(FAULTS[each] for each in faults if FAULTS[each])
    return cover(specimen, changes, stone=14 * ("added" in faults), seed=1 + len(faults))


class Day:
    """A depot's random day. It keeps its own account of the faults that were shown, and of what people did."""

    def __init__(self, site, clock, connections, rng):
        self.site, self.clock, self.connections, self.rng = site, clock, connections, rng
        self.state, self.disk_fault = {"A": frozenset(), "B": frozenset()}, ExitStack()
        # Each is a vehicle and a cause. The excused ones were taken as normal, so a later pass need not show them.
        self.unanswered, self.excused = set(), set()
        for vehicle in self.state:
            self.roll(vehicle)

    def roll(self, vehicle=None):
        vehicle = vehicle or self.rng.choice("AB")
        summary = self.site.roll(scan_of(ord(vehicle), self.state[vehicle]), vehicle)
        shown = {each["verdict"] for each in summary["inspection"]} | {each["change"] for each in summary["changes"]}
        assert all(each in shown or (vehicle, each) in self.excused for each in self.state[vehicle])
        self.unanswered |= {(vehicle, each) for each in shown & FAULTS.keys() if (vehicle, each) not in self.excused}
        self.unanswered |= {(vehicle, each) for each in shown & FAULTS.keys() if "pending" not in summary}

    def break_or_mend(self):
        vehicle, fault = self.rng.choice("AB"), self.rng.choice(list(FAULTS))
        self.state[vehicle] ^= {fault}
        self.roll(vehicle)

    def act(self):
        self.heal()
        action = self.rng.choice(["acknowledge", "accept", "accept", "accept --as-is", "dismiss", "reopen"])
        alarms = self.site.ask("alarms", *["--closed"] * (action == "reopen"))
        if alarms := [each for each in alarms if each["cause"] in FAULTS]:
            alarm = self.rng.choice(alarms)
            status = self.site.run(*action.split(), alarm["uid"], "--by", "Kim", "--note", "as found")[0]
            fault = alarm["vehicle"], alarm["cause"]
            assert status == 0 or action == "reopen"
            if action not in ("acknowledge", "reopen"):
                self.unanswered.discard(fault)
                # A bolt that is put back, or turned back, gets a new baseline and is `unseen` for a pass.
                is_mended = fault[1] not in self.state[fault[0]]
                self.excused |= {fault} if action != "accept" or is_mended else set()
                self.roll(fault[0])

    def restart(self):
        assert self.site.stop() == 0
        if self.rng.random() < 0.5:
            self.disk_fault.close()
        self.site.daemon.start()

    def set_the_clock(self):
        self.clock.days = self.rng.choice([-3000, -1, 0, 1, 3000])

    def spoil_the_disk(self):
        self.heal()
        if self.rng.random() < 0.5:
            self.disk_fault.enter_context(self.site.locked())
        else:
            self.limit_pages(1)
            self.disk_fault.callback(self.limit_pages, 1 << 30)
        self.break_or_mend()
        if self.rng.random() < 0.5:
            self.restart()

    def limit_pages(self, most):
        """SQLite then answers as it does on a full disk."""
        for rows in self.connections:
            with suppress(sqlite3.ProgrammingError):  # it is closed
                rows.execute(f"PRAGMA max_page_count = {most}")

    def heal(self):
        self.disk_fault.close()
        published = {each["pass"] for each in self.site.summaries}
        until(lambda: published <= {each["pass"] for each in self.site.ask("history")})
        assert self.unanswered <= {(each["vehicle"], each["cause"]) for each in self.site.ask("alarms")}


@pytest.mark.parametrize("seed", range(4))
def test_every_fault_that_a_pass_showed_has_an_open_alarm_or_a_persons_action(
    impatient, clock, station, monkeypatch, seed
):
    connections, connect = [], sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", lambda *a, **k: connections.append(connect(*a, **k)) or connections[-1])
    day = Day(site := Site(station(output={"socket": "push"})), clock, connections, rng := random.Random(seed))
    steps = {day.roll: 3, day.break_or_mend: 5, day.act: 6, day.restart: 1, day.set_the_clock: 2, day.spoil_the_disk: 2}
    for step in rng.choices(list(steps), list(steps.values()), k=30):
        step()
    day.heal()
    assert any(each["outcome"] == "faults" for each in site.summaries)

    def is_published_as_stored():
        while site.daemon.subscriber.poll(20):
            site.daemon.receive()
        last = {each["pass"]: each for each in (*site.summaries, *site.daemon.inbox["pass"])}
        return all(each.items() <= last[each["pass"]].items() for each in site.ask("history"))

    until(is_published_as_stored)
