"""Enrolment, trends and alarms, through a real station and history."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from fleet.yard import Yard, counts_of, cover, entry, same_cover, turned
from inspection import vehicles
from inspection.plates import rescanned

from boltsight.database import writing
from boltsight.errors import InputError
from boltsight.history import actions, alarms, fleet, outbox
from boltsight.inspection import make_reference
from boltsight.inspection.building.editing import edit_reference
from boltsight.inspection.verdicts import trends
from boltsight.reference.edits import Edits
from boltsight.station import Engine


def events(yard):
    return [(each["event"], each["alarm"]["cause"]) for _, each in outbox.events_after(yard.rows, 0, 100)]


def test_a_new_vehicle_shows_what_is_missing_and_is_then_held_against_itself(yard):
    first = yard.roll("A", cover(1, {4: None}))
    assert (counts_of(first), first["vehicle"], entry(first, 0)["cause"]) == (
        {"missing": 1, "unseen": 5},
        "A",
        "no_baseline",
    )
    assert counts_of(yard.roll(7, cover(2))) == {"unseen": 6}
    yard.start()
    assert counts_of(yard.roll("A", cover(1, {4: None} | turned(20)))) == {"missing": 1, "loose": 1, "ok": 4}
    assert yard.roll("7", cover(2))["sound"]
    assert [(each.vehicle, each.cause, each.first_pass, each.last_pass) for each in yard.alarms()] == [
        ("A", "missing", 1, 3),
        ("A", "loose", 3, 3),
    ]


def test_a_pass_that_is_carried_on_is_not_held_against_itself(yard):
    names = {"pass": "p", "vehicle": "A", "pass_end": True}
    yard.send(same_cover(1), **names)
    assert [(each["revision"], counts_of(each)) for each in yard.send(same_cover(1), **names)] == [(2, {"unseen": 6})]
    assert len(list(fleet.summaries(yard.rows))) == 1


def test_a_train_gives_each_car_its_own_summary_and_a_late_name_takes_over(yard):
    for vehicle, specimen in (("A", 1), ("B", 2)):
        yard.roll(vehicle, cover(specimen))
    yard.send(cover(1), **{"pass": "train"})
    yard.send(cover(1), vehicle="A", **{"pass": "train"})
    yard.send(cover(2, hidden=0), vehicle="B", **{"pass": "train"})
    told = yard.send(cover(2), pass_end=True, **{"pass": "train"})
    assert [(each["vehicle"], counts_of(each)) for each in told] == [
        ("A", {"ok": 6, "frames_lost": 1}),
        ("B", {"ok": 6}),
    ]
    assert yard.causes == []


def test_creep_grows_into_one_alarm_that_is_followed_past_a_flat_without_a_lift(yard):
    for degrees in (0, 0, 0, 1.5, 3, 4.5, 6):
        last = yard.roll("A", cover(1, {1: (degrees, 0)}))
    assert (last["sound"], yard.causes) == (True, ["creeping"])
    assert yard.act("acknowledge").state == "acknowledged"
    for degrees in (22, 42, 58):
        last = yard.roll("A", cover(1, {1: (degrees, 0)}))
    found = entry(last, 1)
    assert (found["verdict"], last["sound"]) == ("loose", False)
    assert (found["turn_deg"], found["total_turn_deg"]) == pytest.approx((-2, 58), abs=2)
    assert [(each.cause, each.state) for each in yard.alarms()] == [("loose", "open")]
    assert events(yard) == [("opened", "creeping"), ("acknowledged", "creeping"), ("worsened", "loose")]
    alarm = yard.alarms()[0]
    assert [each.verdict for each in fleet.trend_of(yard.rows, alarm.vehicle_id, alarm.seat_id)][-4:] == [
        "ok",
        *["loose"] * 3,
    ]


def test_a_bolt_that_its_lift_shows_tightened_again_is_ok_and_its_alarm_stays(yard):
    totals = [entry(yard.roll("A", cover(1, turned(degrees))), 1) for degrees in (0, 45, 0)]
    assert [each["verdict"] for each in totals] == ["unseen", "loose", "ok"]
    assert [each["total_turn_deg"] for each in totals] == [None, pytest.approx(45, abs=2), pytest.approx(0, abs=2)]
    assert yard.causes == ["loose"]


@pytest.mark.parametrize(("vehicle", "specimen"), [("A", 1), (None, 9)], ids=["of a fleet", "a single specimen"])
def test_accepting_renews_one_baseline_and_dismissing_none(yard, vehicle, specimen):
    yard.roll(vehicle, cover(specimen))
    yard.roll(vehicle, cover(specimen, turned(20) | turned(20, 3)))
    accepted, dismissed = sorted(yard.alarms(), key=lambda each: each.center)
    assert (yard.act("accept", accepted.id).by, yard.act("dismiss", dismissed.id).action) == ("fitter 7", "dismissed")
    repaired = turned(-14) | turned(20, 3)
    assert entry(yard.roll(vehicle, cover(specimen, repaired)), 1)["cause"] == "no_baseline"
    assert counts_of(yard.roll(vehicle, cover(specimen, repaired))) == {"ok": 5, "loose": 1}
    assert [(each.bolt, each.id) for each in yard.alarms()] == [(dismissed.bolt, 3)]
    with pytest.raises(InputError, match="already closed: accepted by fitter 7"):
        yard.act("accept", accepted.id)


def test_a_head_without_its_types_wire_is_enrolled_only_once_it_is_accepted_as_it_is(pipeline, tmp_path):
    engine = Engine(
        pipeline, {"cover": make_reference(pipeline, [vehicles.roll(vehicles.vehicle()).frame()], with_sites=False)}
    )
    sister = vehicles.vehicle(sister=1)
    points = vehicles.roll(sister.with_unit(2, sister.units[2].without_lock((2, 3))), 1).frame().points
    with closing(Yard(engine, tmp_path)) as yard:
        assert [counts_of(yard.roll("A", rescanned(points))) for _ in range(5)][1:] == [{"ok": 28, "unseen": 2}] * 4
        assert [(each.cause, "locking wire" in each.reason) for each in yard.alarms()] == [("overdue", True)] * 2
        yard.act("accept")
        yard.act("accept-as-is")
        assert [counts_of(yard.roll("A", rescanned(points)))["unseen"] for _ in range(2)] == [2, 1]


def test_a_missing_bolt_cannot_be_accepted_away(yard):
    yard.roll("A", cover(1, {2: None}))
    yard.act("accept")
    assert (entry(yard.roll("A", cover(1, {2: None})), 2)["verdict"], yard.causes) == ("missing", ["missing"])


def test_a_pass_from_before_a_repair_neither_opens_its_alarm_again_nor_is_its_baseline(yard):
    yard.roll("A", cover(1))
    yard.roll("A", cover(1, turned(20)))
    yard.send(cover(1, turned(20)), vehicle="A", **{"pass": "under way"})
    yard.act("accept")
    yard.start()
    yard.send(cover(1, turned(20)), pass_end=True, **{"pass": "under way"})
    assert (len(list(fleet.summaries(yard.rows))), yard.causes) == (3, [])
    assert entry(yard.roll("A", cover(1)), 1)["cause"] == "no_baseline"


def test_a_hidden_bolt_is_overdue_at_its_fifth_pass_until_it_is_seen(yard):
    yard.roll("A", cover(1))
    hidden, causes = cover(1, hidden=3), []
    for _ in range(5):
        yard.roll("A", hidden)
        causes.append(yard.causes)
    assert causes == [[]] * 4 + [["overdue"]]
    yard.roll("A", cover(1))
    assert (yard.causes, [each.action for each in yard.alarms(closed=True)]) == ([], ["seen again"])


def test_a_change_is_one_alarm_and_normal_only_once_accepted_as_it_is_and_while_it_stays(yard):
    for stone in (None, 14, 14):
        yard.roll("A", cover(1, stone=stone))
    assert (yard.causes, list(alarms.snapshots_of(yard.rows, 1))) == (["added"], ["before", "after"])
    yard.act("accept")
    assert (yard.roll("A", cover(1, stone=14))["sound"], yard.causes) == (False, ["added"])
    assert yard.act("accept-as-is").normal_for == "vehicle"
    for _ in range(2):
        assert (yard.roll("A", cover(1, stone=14))["sound"], yard.causes) == (True, [])
    assert counts_of(yard.roll("B", cover(2, stone=14)))["changes"] == 1
    yard.roll("A", cover(1))
    yard.roll("A", cover(1, stone=14))
    assert [each.cause for each in yard.alarms(vehicle="A")] == ["added"]


def test_an_overhaul_closes_its_alarms_and_its_next_pass_is_its_baseline(yard):
    for vehicle in "AB":
        yard.roll(vehicle, cover(1))
        yard.roll(vehicle, cover(1, turned(20)))
    with writing(yard.rows):
        assert actions.rebaseline(yard.rows, *fleet.vehicles_named(yard.rows, "A"), "the works") == 1
    assert [counts_of(yard.roll("A", cover(3))) for _ in range(2)] == [{"unseen": 6}, {"ok": 6}]
    assert [each.vehicle for each in yard.alarms()] == ["B"]


def test_a_renamed_bolt_keeps_its_baseline_and_its_alarm(yard, own_file, pipeline):
    yard.roll("A", cover(1))
    name, other = (entry(yard.roll("A", cover(1, turned(20))), at)["id"] for at in (1, 2))
    yard.engine = Engine(
        pipeline, {"cover": edit_reference(own_file, Edits(rename={name: other, other: name}), pipeline)}
    )
    yard.start()
    assert counts_of(yard.roll("A", cover(1, turned(20)))) == {"ok": 5, "loose": 1}
    assert [(each.id, each.bolt) for each in yard.alarms()] == [(1, other)]


def test_any_text_names_a_vehicle_and_any_other_value_is_refused(yard):
    name = "'; DROP TABLE alarms; \udcff\0"
    yard.roll(name, cover(1, {0: None}))
    assert (yard.roll(name, cover(1))["counts"]["ok"], len(yard.alarms(vehicle=name))) == (5, 1)
    refused = yard.roll(["A"], same_cover(9))
    assert (refused["sound"], refused["counts"]["frames_lost"]) == (False, 1)


def test_a_pass_that_cannot_be_worked_in_is_still_stored_and_not_sound(yard):
    yard.roll("A", cover(1))
    yard.rows.execute("UPDATE seats SET x = 'damaged'")
    with pytest.raises(AssertionError):
        yard.roll("A", cover(1))
    *_, last = fleet.summaries(yard.rows)
    assert (len(yard.history.crashes), last["pass"], last["sound"]) == (1, 2, False)


def test_noise_and_a_baselines_own_error_are_no_creep_and_a_slow_drift_is():
    rng, sigmas, limits = np.random.default_rng(0), np.full((30, 5000), 1.5), np.full(5000, 8.0)
    still = rng.normal(0, 2, 5000) + rng.normal(0, sigmas)
    assert sum(trends.creeping(still[:count], sigmas[:count], limits).sum() for count in range(1, 31)) <= 2
    assert trends.creeping(rng.normal(0, sigmas / 3) + np.linspace(0, 6, 30)[:, None], sigmas / 3, limits).mean() > 0.99


def test_a_creep_is_found_however_long_its_bolt_held_before():
    rng, limits = np.random.default_rng(0), np.full(500, 8.0)
    for held in (4, 12, 26):
        turns = np.r_[np.zeros(held), 1.5, 3, 4.5, 6][:, None] + rng.normal(0, 0.4, (held + 4, 500))
        assert trends.creeping(turns, np.ones_like(turns), limits).all()
        assert not trends.creeping(turns[:-3], np.ones_like(turns[:-3]), limits).any()


def test_limits_are_the_references_also_for_a_vehicles_own_head(yard, engine):
    reference = engine.references["cover"]
    lax = [replace(bolt, limits=bolt.limits.model_copy(update={"turn_deg": 25})) for bolt in reference.bolts]
    yard.engine = Engine(engine.pipeline, {"cover": replace(reference, bolts=lax)})
    yard.start()
    assert [yard.roll("A", cover(1, turned(degrees)))["sound"] for degrees in (0, 15)] == [False, True]
