"""From a first day's recording to a daemon that knows its types, and the way from its alarms back to a train."""

import json
from pathlib import Path

import numpy as np
import pytest
from fleet.site import Site
from stream.conftest import rig, unconfigured_logs  # noqa: F401
from stream.rig import message, until
from trains.line import heights_of, of, roll, scan, vehicle

from boltsight.cli.main import main
from boltsight.commissioning.choices import Choice, pass_of
from boltsight.commissioning.passes import passes_in
from boltsight.commissioning.vehicles import vehicles_of
from boltsight.config import load_config
from boltsight.formats.recording import Recorder
from boltsight.station import Engine

ROWS, BLOCK_NS = 200, 2 * 10**8


class Scanner:
    """Under a roof, whose background has to be learnt."""

    def __init__(self):
        of_any, self.seq = roll(vehicle("coach", 0)), 0
        self._header = {"content": "profiles", "scale": list(of_any.scale), "offset": list(of_any.offset)}

    def train(self, *scans, tag=None):
        """With the idle time before and after it. The tag is read on its second vehicle, and comes after it."""
        clear = np.full((12 * ROWS, scans[0].shape[1]), np.nan, np.float32)
        heights = np.concatenate([clear, *scans, clear])
        heights[:, :20] = -900
        tagged = self.seq + (len(clear) + len(scans[0]) * 3 // 2) // ROWS
        for row in range(0, len(heights) - ROWS + 1, ROWS):
            yield message(self.seq, heights[row : row + ROWS], stamp_ns=self.seq * BLOCK_NS, **self._header)
            self.seq += 1
            if tag and self.seq == tagged + 10:
                yield [b"tag", json.dumps({"vehicle": tag, "stamp_ns": tagged * BLOCK_NS}).encode()]


def send(site, messages):
    before, messages = site.daemon.status()["messages"], list(messages)
    for parts in messages:
        site.daemon.scanner.send_multipart(parts)
    until(lambda: site.daemon.status()["messages"] == before + len(messages))


def test_a_site_goes_from_its_first_day_to_an_alarm_and_its_pass(rig, tmp_path):  # noqa: F811
    (types := tmp_path / "types").mkdir()
    stored = {"record": {"path": str(tmp_path / "scans/run.mcap")}, "history": {"path": str(tmp_path)}}
    inspection = {"folder": str(types), "pass_timeout_s": 1}
    site, scanner = Site(rig(task="inspect", input={"socket": "pull"}, inspection=inspection, **stored)), Scanner()
    send(site, scanner.train(scan("stranger", 1), scan("coach", 1), tag="car 1"))
    (first,) = until(lambda: site.run("passes")[0] == 0 and site.ask("passes", "--report", tmp_path / "page.html"))
    assert of(first["vehicles"], "position", "part", "names") == [(1, None, []), (2, None, ["car 1"])]
    assert (tmp_path / "page.html").read_text().count("data:image/jpeg") == 2

    foreign, ours = of(first["vehicles"], "id")
    (made,) = site.ask("reference", "--vehicle", ours, "--type", "coach")
    assert len(made["bolts"]) == len(vehicle("coach", 1).fasteners)
    # It resembles a coach enough to be cut by that, which leaves out its first unit.
    (made,) = site.ask("reference", "--vehicle", foreign, "--type", "class 185", "--not-ours")
    assert len(made["bolts"]) == len(vehicle("stranger", 1).fasteners)
    assert of(site.ask("passes")[0]["vehicles"], "part") == ["not-ours/class 185", "coach"]
    site.daemon.daemon.reload()
    until(lambda: site.daemon.status()["references"])

    send(site, scanner.train(scan("stranger", 2), scan("coach", 2), scan("coach", 1), tag="car 2"))
    until(lambda: of(site.ask("history"), "part").count("coach") == 2)
    sister = vehicle("coach", 2)
    unit = sister.units[1]
    worn = sister.with_unit(1, unit.with_fastener(0, unit.fasteners[0].loosened(25)))
    send(site, scanner.train(scan("coach", 3), scan("stranger", 1), heights_of(roll(worn, 7))))
    (alarm,) = until(lambda: site.ask("alarms"))
    assert (alarm["vehicle"], alarm["cause"]) == ("car 2", "loose")
    live = [each for each in site.ask("history") if each["pass"] == alarm["first_pass"]]
    assert [(each["part"], each.get("not_ours")) for each in live] == [
        ("coach", None),
        (None, "class 185"),
        ("coach", None),
    ]
    # A reinspection knows only `car 2`, so by itself it would make up the name of the coach that came after that.
    assert live[0]["identity"]["by"] == "enrolment"
    assert site.daemon.status()["outcomes"]["sound"] == 0

    site.act("accept", "--as-is", "--note", "as found")
    site.stop()
    status, lines, complaint = site.run("reinspect", alarm["id"], "--json")
    again = [each for each in map(json.loads, lines) if each.pop("summary", None)]
    for each in again:  # it depends on the rest of the fleet, which a reinspection does not have
        each["identity"]["certainty"] = pytest.approx(each["identity"]["certainty"])
    assert (status, again) == (1, live), complaint


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    """Returns the exit status, the JSON lines and the complaint."""
    monkeypatch.chdir(tmp_path)
    Path("site.yaml").write_text("inspection: {pass_timeout_s: 1}")

    def run(*words):
        status = main([*words, "--config", "site.yaml", "--json"])
        out, complaint = capsys.readouterr()
        return status, list(map(json.loads, out.splitlines())), complaint

    return run


def record(messages):
    with Recorder(Path("run.mcap")) as recorder:
        for number, parts in enumerate(messages):
            recorder.write(parts, number)


def test_a_recording_that_was_not_cut_is_listed_too_and_a_vehicle_with_a_hole_is_refused(run):
    scanner = Scanner()
    day = [*scanner.train(scan("coach", 1), scan("wagon", 1)), *scanner.train(scan("wagon", 1))]
    record(day[:17] + day[18:])
    status, (first, second), _ = run("passes", ".")
    assert (status, len(second["vehicles"])) == (0, 1)
    assert [each["hole_mm"] > 100 for each in first["vehicles"]] == [True, False]
    for choice, cause in (
        (first["vehicles"][0]["id"], "are missing, so choose another"),
        (f"{first['pass']}:3", "have no vehicle"),
        (first["pass"], "PASS:POSITION"),
    ):
        status, _, complaint = run("reference", ".", "--vehicle", choice, "-o", "car.yaml")
        assert (status, cause in complaint) == (2, True), complaint
    assert "no inspection.folder" in run("reference", ".", "--type", "car")[2]
    Path("site.yaml").write_text("inspection: {folder: .}")
    assert "a type's name" in run("reference", ".", "--type", "../car")[2]


def test_a_stretch_is_chosen_where_vehicles_have_no_coupling_between_them(run):
    coach, wagon = (scan(kind, 1, lead_mm=20) for kind in ("coach", "wagon"))
    record(Scanner().train(coach, wagon))
    (both,) = run("passes", ".")[1][0]["vehicles"]
    between_m = (len(coach) + ROWS) * roll(vehicle("coach", 0)).scale[1] / 1000
    (made,) = run("reference", ".", "--vehicle", f"{both['id']}@{between_m:.3f}..9", "-o", "car.yaml")[1]
    assert len(made["bolts"]) == len(vehicle("wagon", 1).fasteners)
    assert "has nothing between" in run("reference", ".", "--vehicle", f"{both['id']}@20..30", "-o", "no.yaml")[2]


def test_a_long_vehicle_that_begins_like_a_known_type_is_chosen_whole(run, engine):
    """Where its pieces are of known types, they are vehicles with no gap between them."""
    pieces = [scan(kind, 1, lead_mm=20) for kind in ("van", "wagon")]
    record(Scanner().train(np.concatenate(pieces)))
    files, config = [Path("run.mcap")], load_config(Path("site.yaml"))
    of_coaches = Engine(engine.pipeline, {"coach": engine.references["coach"]})
    pass_id, count = [(each.id, len(list(vehicles_of(each, of_coaches)))) for each in passes_in(files, config)][-1]

    def rows(known):
        return len({y for frame in pass_of(Choice(pass_id, 1), files, config, known) for y in frame.ys})

    assert count == 2
    assert rows(of_coaches) > sum(map(len, pieces)) - 2 * ROWS
    assert rows(engine) < len(pieces[0]) + 2 * ROWS


def test_frames_that_name_their_part_are_listed_as_they_were_sent(run):
    labels = [("A", "cover", "1"), ("A", None, None), ("A", "lid", "2"), ("B", "cover", "1")]
    record(message(**dict(zip(("pass", "part", "vehicle"), each, strict=True))) for each in labels)
    listed = [of(each["vehicles"], "id", "part", "names") for each in run("passes", "run.mcap")[1]]
    assert listed == [[("A:1", "cover", ["1"]), ("A:2", "lid", ["2"])], [("B:1", "cover", ["1"])]]
    assert len(run("reference", "run.mcap", "--vehicle", "A:2", "-o", "lid.yaml")[1][0]["bolts"]) == 1
    Path("scan.npy").touch()
    assert "no recording" in run("passes", "scan.npy")[2]
