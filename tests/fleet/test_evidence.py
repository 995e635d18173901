"""From an alarm to its recorded pass, and what the size limit keeps."""

import json

import pytest
from fleet.site import Site
from fleet.yard import cover, same_cover, turned
from stream.rig import message, until

from boltsight.formats.recording import Recorder, describe, numbered_files

OWN_TO_A_RUN = ("kind", "run", "number", "summary")


@pytest.fixture(autouse=True)
def tidied_at_once(monkeypatch):
    monkeypatch.setattr("boltsight.stream.evidence._TIDY_S", 0.05)
    monkeypatch.setattr("boltsight.stream.evidence._TIDY_SHARE", 1)


def recorded(path):
    """The ids of each file's passes."""
    try:
        sections = [describe(file).section for file in numbered_files(path).values()]
    except (OSError, ValueError):  # one is being made or deleted
        return None
    return [[each.id for each in section.passes] if section else None for section in sections]


def again(site, *words):
    status, lines, complaint = site.run("reinspect", *words, "--json")
    assert lines, complaint
    return status, comparable(json.loads(lines[-1]))


def comparable(summary):
    return {key: value for key, value in summary.items() if key not in OWN_TO_A_RUN}


def test_an_alarms_pass_is_inspected_again_against_the_baseline_and_the_reference_of_its_day(
    station, own_file, tmp_path
):
    path = tmp_path / "scans/run.mcap"
    site = Site(station(record={"path": str(path)}, inspection={"reference": str(own_file)}))
    site.roll(same_cover(1))
    first, last = site.roll(cover(1, turned(25))), site.roll(cover(1, turned(50)))
    (alarm,) = site.ask("alarms")
    site.act("accept", "--as-is", "--note", "as found")
    site.roll(cover(1, turned(50)))
    assert site.roll(cover(1, turned(50)))["sound"]
    until(lambda: recorded(path) == [["p1"], ["p2"], ["p3"], ["p4"], ["p5"]])
    site.stop()
    own_file.unlink()
    stored = site.file.read_bytes()

    assert first["counts"]["loose"] == 1
    assert again(site, alarm["uid"]) == (1, comparable(first))
    assert again(site, alarm["id"], "--last") == (1, comparable(last))
    assert again(site, "--pass", "p1")[1] == comparable(site.summaries[0])
    assert site.file.read_bytes() == stored
    assert "no recording holds a pass 'p9'" in site.run("reinspect", "--pass", "p9")[2]
    assert "either an ALARM" in site.run("reinspect")[2]


def test_the_size_limit_keeps_the_passes_of_open_alarms_and_what_the_daemon_did_not_write(station, tmp_path):
    path = tmp_path / "scans/run.mcap"
    with Recorder(path) as by_hand:
        by_hand.write(message(), 0)
    site = Site(station(record={"path": str(path), "max_gb": 1e-6}))
    for points in (same_cover(1), *[cover(1, turned(25))] * 3):
        site.roll(points)
    for _ in range(2):
        site.roll(same_cover(2), "B")
    until(lambda: recorded(path) == [None, ["p2"], ["p4"], ["p6"]])
    (alarm,) = site.ask("alarms")
    assert again(site, alarm["id"])[1]["counts"]["loose"] == 1

    site.act("accept")
    until(lambda: recorded(path) == [None, ["p6"]])
    until(lambda: len(list(path.parent.glob(".run.basis/*.history"))) == 1)
    assert f"no recording holds the first pass of alarm {alarm['id']}" in site.run("reinspect", alarm["id"])[2]
    assert not any(each["unwritten"] for each in site.daemon.status()["disk"].values())


def test_without_a_limit_files_go_only_to_leave_room_on_the_disk(station, tmp_path):
    path = tmp_path / "scans/run.mcap"
    site = Site(station(record={"path": str(path)}))
    for _ in range(3):
        site.roll(same_cover(1))
    site.stop()
    assert recorded(path) == [["p1"], ["p2"], ["p3"]]
    site.daemon.configure(record={"path": str(path), "max_mb": 1e12})
    site.daemon.start()
    until(lambda: recorded(path) == [["p3"]])
