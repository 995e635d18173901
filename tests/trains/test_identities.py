"""Which vehicle it is: by its heads' angles, by a tag, or by what a person says."""

import json
from dataclasses import replace

import numpy as np
import pytest
from trains.line import of, ok_share, roll, scan, vehicle

from boltsight.cli.main import main
from boltsight.database import writing
from boltsight.errors import InputError
from boltsight.formats.wire.decoder import Decoder
from boltsight.formats.wire_options import WireOptions
from boltsight.history import actions, fleet, naming
from boltsight.history.alarms import AlarmFilter, list_alarms
from boltsight.inspection.recognition.matching import SURE, HeadAngle, match_fleet
from boltsight.tags import VehicleTag
from boltsight_training.simulator.trains import heights_of


def names(line):
    return sorted(each.name for each in fleet.list_vehicles(line.rows) if each.name)


def alarmed(line):
    return {each.vehicle for each in list_alarms(line.rows, AlarmFilter())}


def faulty_coach(sister):
    sound = vehicle("coach", sister)
    return heights_of(roll(sound.with_unit(0, sound.units[0].with_fastener(0, sound.fasteners[0].removed()))))


@pytest.fixture
def command(line, tmp_path, capsys):
    (config := tmp_path / "site.yaml").write_text(json.dumps({"history": {"path": str(line.folder)}}))

    def run(*words):
        return main([*words, "--by", "fitter 7", "--config", str(config)]), "".join(capsys.readouterr())

    return run


def test_new_vehicles_get_names_and_are_known_again_without_tags(line, enrolled):
    first = enrolled[1]
    assert [each["identity"]["by"] for each in first] == ["tag", None, "enrolment", "enrolment", "enrolment"]
    assert len(set(of(first, "vehicle"))) == 5
    again = line.train(scan("coach", 2, turned=True, speed=1.2), faulty_coach(1))
    assert of(again, "vehicle", "outcome") == [(first[3]["vehicle"], "sound"), ("car 1", "faults")]
    assert all(each["identity"]["by"] == "angles" and each["identity"]["certainty"] >= SURE for each in again)
    assert alarmed(line) == {"car 1"}


def test_a_tag_that_comes_after_the_summary_replaces_the_made_up_name(line):
    read_ns = line.send(scan("coach", 3))
    line.clear()
    line.feed([line.bridge.tag("car 3", read_ns)])
    first, second = line.summaries
    assert first["vehicle"].startswith("auto-")
    assert (second["vehicle"], second["revision"], second["identity"]["by"]) == ("car 3", 2, "tag")
    assert first["vehicle"] not in names(line)


@pytest.mark.parametrize("sister", [2, 3])
def test_a_tag_that_contradicts_the_angles_is_reported_and_gives_no_baseline(line, sister):
    (summary,) = line.train(scan("coach", sister), tags=["car 1"])
    assert summary["vehicle"].startswith("auto-")
    assert (summary["outcome"], summary["diagnosis"]["cause"]) == ("incomplete", "identity")
    assert "a tag names it car 1" in summary["warning"]
    assert not alarmed(line)


def test_the_tags_of_both_sides_give_one_name(line):
    (summary,) = line.train(scan("coach", 2), tags=["1618020910017", "2618020910017"])
    assert (summary["vehicle"], summary["sound"]) == ("618020910017", True)


def test_after_a_rebaseline_a_tag_names_a_vehicle_whose_angles_are_all_new(line):
    with writing(line.rows):
        actions.rebaseline(line.rows, *fleet.vehicles_named(line.rows, "car 1"), "fitter 7")
    tagged, untagged = line.train(scan("coach", 3), tags=["car 1"]) + line.train(scan("coach", 3, turned=True))
    assert of([tagged, untagged], "vehicle") == ["car 1"] * 2
    assert "warning" not in tagged
    assert ok_share(untagged) > 0.8


def test_two_entries_with_the_same_angles_leave_it_in_doubt_until_they_are_merged(line, command):
    line.send(scan("coach", 1), part="coach", vehicle="twin")
    line.clear()
    (doubted,) = line.train(faulty_coach(1))
    assert (doubted["vehicle"], doubted["counts"]["ok"], doubted["counts"]["missing"]) == (None, 0, 1)
    assert "car 1 and twin" in doubted["warning"]
    assert command("merge", "car 1", "twin")[0] == 0
    assert of(line.train(scan("coach", 1), tags=["twin"]), "vehicle", "sound") == [("car 1", True)]


def test_renaming_merging_and_retiring_can_each_be_undone(line, enrolled, command):
    other, before = enrolled[1][3]["vehicle"], names(line)
    line.train(faulty_coach(1), faulty_coach(2))
    assert command("rename", "car 1", "car 9")[0] == command("merge", "car 9", other)[0] == 0
    assert [each.vehicle for each in list_alarms(line.rows, AlarmFilter())] == ["car 9"]
    (own,) = fleet.vehicles_named(line.rows, "car 9")
    assert len(fleet.list_visits(line.rows, [own], 9)) == 4
    assert "Closed 1 alarm" in command("retire", "car 9")[1]
    assert set(before) - set(names(line)) == {"car 1", other}
    assert not {"car 9", other} & (alarmed(line) | set(names(line)))
    assert [command(each, "car 9", "--undo")[0] for each in ("retire", "merge", "rename")] == [0, 0, 0]
    assert (names(line), alarmed(line)) == (before, {"car 1", other})
    assert len(fleet.list_visits(line.rows, [own], 9)) == 2
    assert not any(each.stands for each in naming.namings_of(line.rows, own))


def test_an_old_name_still_leads_to_a_vehicle_and_a_pass_ends_its_retirement(line, command):
    assert command("rename", "car 1", "car 9")[0] == command("retire", "car 9")[0] == 0
    line.send(scan("coach", 1), part="coach", vehicle="car 1")
    line.clear()
    assert (line.summaries[0]["vehicle"], ok_share(line.summaries[0]) > 0.8) == ("car 9", True)
    assert "car 9" in names(line)


def test_a_retired_vehicle_is_typed_like_a_new_one_and_then_comes_back_under_its_name(line, command):
    assert command("retire", "car 1")[0] == 0
    (summary,) = line.train(scan("coach", 1))
    assert (summary["vehicle"], summary["counts"]["ok"]) == ("car 1", 0)
    assert "car 1" in names(line)


def test_each_vehicle_of_a_labelled_pass_has_its_own_name_in_its_header(line):
    for name, sister in (("car 1", 1), ("car 2", 2)):
        line.send(scan("coach", sister), part="coach", vehicle=name, **{"pass": 7})
    line.bridge.now_ns += 10**9
    line.clear()
    assert [each["header"]["vehicle"] for each in line.summaries] == ["car 1", "car 2"]


def test_what_cannot_be_done_is_refused_with_its_cause(line, enrolled, command):
    coach, wagon = of(enrolled[1][3:], "vehicle")
    for words, cause in [
        (("rename", coach, "car 1"), "there is already a vehicle car 1"),
        (("rename", coach, " "), "1 to"),
        (("rename", coach), "either"),
        (("merge", coach, coach), "two different vehicles"),
        (("merge", coach, wagon), "has a part"),
        (("retire", coach, "--undo"), "nothing to undo"),
        (("retire", "nobody"), "no vehicle 'nobody'"),
    ]:
        status, said = command(*words)
        assert (status, cause in said) == (2, True), said


@pytest.mark.parametrize("body", [b"[]", b"{", b'{"vehicle": "a"}', b'{"vehicle": [], "stamp_ns": 1}'])
def test_a_bad_tag_is_an_error_and_no_lost_frame(line, body):
    line.send(scan("coach", 1)[:1400])
    line.feed([replace(Decoder(WireOptions()).arrival([b"tag", body], 0), received_ns=line.bridge.now_ns)])
    assert of(line.train(scan("coach", 1)[1400:]), "sound") == [True]
    assert [each.source for each in line.results if each.error] == ["tag"]


@pytest.mark.parametrize(
    ("read", "name"),
    [("2 61 80 2091 001-7", "61 80 2091 001-7"), ("TTX 123456 L", "TTX 123456"), (" car 1", "car 1"), (12, "12")],
)
def test_only_a_side_is_taken_off_a_tag(read, name):
    assert VehicleTag.of({"vehicle": read}, 0).vehicle == name
    with pytest.raises(InputError, match="stamp_ns"):
        VehicleTag.of({"vehicle": read}, None)


def probabilities(own_deg, fleet_deg):
    def corners(degrees):
        return np.stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees)), 0 * degrees], axis=-1)

    angles = [HeadAngle(str(at), each, np.eye(3)[2], 1.0, 6) for at, each in enumerate(corners(own_deg))]
    return match_fleet(angles, corners(fleet_deg)).probabilities


def test_a_vehicle_with_a_fifth_of_its_heads_turned_is_known_among_thousands_and_a_new_one_is_not():
    rng = np.random.default_rng(0)
    known = rng.uniform(0, 360, (3000, 50))
    for number in range(10):
        own = known[number] + rng.normal(0, 1, 50) + 25 * (np.arange(50) < 10)
        assert probabilities(own, known)[number] >= SURE
        assert probabilities(rng.uniform(0, 360, 50), known)[-1] >= SURE


@pytest.mark.parametrize(("vehicles", "set_alike"), [(1, 25), (30, 45), (30, 50)])
def test_heads_that_a_jig_has_set_alike_name_no_sister(vehicles, set_alike):
    degrees = np.random.default_rng(1).uniform(0, 360, (vehicles + 20, 50))
    degrees[:, :set_alike] = 10
    assert max(probabilities(own, degrees[:vehicles])[:-1].max() for own in degrees[vehicles:]) < SURE
