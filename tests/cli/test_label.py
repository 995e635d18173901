"""From a reference that was edited as the console does it, to labels that the trainer reads."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from inspection import vehicles
from inspection.plates import SCATTERED, changed, moved, plate

from boltsight import Frame, Pipeline, geometry
from boltsight.formats.labelled import read_labelled
from boltsight.inspection import make_reference
from boltsight.inspection.building.editing import edit_reference
from boltsight.reference import save_reference
from boltsight.reference.edits import Edits
from boltsight_training.bolts.labelled import labelled_scans
from boltsight_training.simulator import Scanner, pose, scan
from boltsight_training.simulator.solids import cylinder, ellipsoid, placed

WING_NUT = (30, 0)
STRUCK = 0


def seen(part, seed):
    return scan(part, Scanner(pitch=(0.5, 0.6), glare=0.0), np.random.default_rng(seed))


@pytest.fixture(scope="module")
def pipeline():
    return Pipeline("bolts", device="cpu")


@pytest.fixture(scope="module")
def part():
    """Six bolts, and a wing nut that the model does not know."""
    wings = [ellipsoid(11, 1.6).at(pose(side * 8, 0, 9, roll=90)) for side in (-1, 1)]
    nut = [replace(each, instance=7) for each in placed([cylinder(12, 0, 8), *wings], pose(*WING_NUT))]
    return replace(plate(), body=(*plate().body, *nut))


@pytest.fixture(scope="module")
def reference(pipeline, part, tmp_path_factory):
    """With one bolt struck out, and the wing nut added by a click beside its middle."""
    path = tmp_path_factory.mktemp("label") / "plate.yaml"
    made = make_reference(pipeline, [Frame(seen(part, 0).points, "mm")])
    assert len(made.bolts) == 6
    save_reference(made, path)
    gaps = np.linalg.norm(np.array(made.centers())[:, :2] - SCATTERED[STRUCK], axis=1)
    edits = Edits(strike=[made.bolts[gaps.argmin()].id], add={"wing": (WING_NUT[0] + 1, WING_NUT[1] + 1, 8)})
    edit_reference(path, edits, pipeline)
    return path


def shares_labelled(path, truth, mm_per_unit=1):
    """Of the points in the file, by the fastener that they are on. The first is of those on none."""
    points, is_bolt = read_labelled(Path(path))
    nearest, squares = geometry.nearest(truth.points, points * mm_per_unit, 1)
    assert squares.max() < 1
    on = truth.instance[nearest[:, 0]]
    return [is_bolt[on == number].mean() if np.any(on == number) else None for number in range(8)]


def test_added_bolts_are_labelled_and_struck_ones_are_not(run, part, reference):
    first, later = seen(part, 0), seen(changed(part, {1: (40, None), 2: None}), 1)
    np.save("first.npy", first.points / 1000)
    np.save("later.npy", moved(later.points) / 1000)
    ran = run(f"label first.npy later.npy --units m --reference {reference} --out labelled --json")
    assert (ran.status, ran.said) == (0, [])
    assert [(each["bolts"], each["struck_out"], each["left_out"]) for each in ran.lines] == [(6, 1, 0), (5, 1, 0)]
    assert ran.lines[0]["file"] == "labelled/first.000000.model-labelled.ply"
    for line, truth in zip(ran.lines, (first, later), strict=True):
        background, struck, *listed = shares_labelled(line["file"], truth, 1000)
        assert (background < 0.002, struck) == (True, 0)
        assert min(share for share in listed if share is not None) > 0.9
    scans = [each for split in labelled_scans(Path("labelled"), "m", {}, 0.2, 0) for each in split]
    assert sorted(each.marks["clear"].sum() for each in scans) == [5, 6]


def test_a_bolt_that_nobody_listed_is_left_out(run, part, reference):
    extra = replace(part.fasteners[0], T_part_seat=pose(-30, 0))
    np.save("later.npy", seen(replace(part, fasteners=(*part.fasteners, extra)), 1).points)
    (line,) = run(f"label later.npy --units mm --reference {reference} --out labelled --json").lines
    points, _ = read_labelled(Path(line["file"]))
    assert (line["bolts"], line["left_out"]) == (6, 1)
    assert np.linalg.norm(points[:, :2] - (-30, 0), axis=1).min() > 15


def test_corrections_are_kept_and_another_part_is_refused(run, part, reference):
    Path("scans").mkdir()
    np.save("scans/own.npy", seen(part, 0).points)
    np.save("scans/other.npy", seen(plate([(-50, 0), (0, 20), (40, -30)], "nut", "M20", (150, 150)), 1).points)
    line = f"label scans --units mm --reference {reference} --out scans/labelled"
    ran = run(line)
    assert (ran.status, [text.split(": ")[1] for text in ran.said]) == (2, ["scans/other.npy"])
    assert ran.out == "scans/labelled/own.000000.model-labelled.ply: 6 bolts, 1 struck out, 0 left out\n"
    (written,) = Path("scans/labelled").iterdir()
    written.write_text("corrected")
    again = run(line)
    assert (again.out, len(again.said), written.read_text()) == ("", 2, "corrected")


def test_a_vehicles_recording_is_labelled_at_any_speed(run, pipeline):
    sound = vehicles.vehicle()
    made = make_reference(pipeline, [vehicles.roll(sound).frame()])
    save_reference(made, Path("vehicle.yaml"))
    edit_reference(Path("vehicle.yaml"), Edits(strike=[made.bolts[3].id]), pipeline)
    rolled = vehicles.roll(sound, 1, speed=1.15, bounce_mm=2.0)
    vehicles.record(Path("run.mcap"), vehicles.messages(vehicles.heights_of(rolled), rolled))
    ran = run("label run.mcap --reference vehicle.yaml --out labelled --json")
    assert (ran.status, ran.said) == (0, [])
    on_bolts = np.concatenate([points[is_bolt] for points, is_bolt in map(read_labelled, Path("labelled").iterdir())])
    gaps = np.linalg.norm(on_bolts[:, None, :2] - np.array(made.centers())[:, :2], axis=2)
    assert gaps.min(axis=1).max() < 20
    assert np.flatnonzero((gaps < 8).sum(axis=0) < 100).tolist() == [3]
