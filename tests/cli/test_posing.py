"""Detections in the part's frame: in Python, from `detect` and from the daemon."""

import json
from pathlib import Path

import numpy as np
import pytest
import yaml
from inspection.plates import moved
from PIL import Image
from stream.rig import Rig

from boltsight import Frame, InputError, Pipeline
from boltsight.formats import read_frame
from boltsight.formats.recording import Recorder
from boltsight_training.simulator import pose

POSE = pose(400, -70, 25, yaw=100, pitch=20, roll=-15)
# It lays the bolts' axes along x, where `angle_deg` counts from y.
ON_ITS_SIDE = pose(1, 2, 3, yaw=10, pitch=85)
SHIFT = pose(0, 0, 1000)


@pytest.fixture(scope="module")
def pipeline():
    return Pipeline("bolts", device="cpu", apply_pose=True, poses={"left": POSE})


def centers(detections):
    return np.array([each["center"] if isinstance(each, dict) else each.center for each in detections])


def write_config(**settings):
    Path("site.yaml").write_text(yaml.safe_dump({"units": "mm", "sensors": {"": {"pose": POSE.tolist()}}, **settings}))


@pytest.mark.parametrize("matrix", [POSE, ON_ITS_SIDE])
def test_posed_bolts_are_those_that_are_found_in_posed_points(pipeline, plate, matrix):
    result = pipeline.detect(plate, "mm", pose=matrix)
    expected = pipeline.detect(moved(plate, matrix), "mm").bolts
    assert len(result.bolts) == len(expected) > 0
    assert result.to_dict()["pose"] == matrix.tolist()
    for bolt in result.bolts:
        twin = expected[np.linalg.norm(centers(expected) - bolt.center, axis=1).argmin()]
        np.testing.assert_allclose(bolt.center, twin.center, atol=0.3)
        np.testing.assert_allclose(bolt.axis, twin.axis, atol=0.01)
        assert 0 <= bolt.angle_deg < 60
        assert abs((bolt.angle_deg - twin.angle_deg + 30) % 60 - 30) < 1.5


def test_an_objects_box_holds_its_posed_points(table):
    objects = Pipeline("objects", device="cpu").detect(table, "mm", pose=POSE).objects
    assert len(objects) == 2
    for found in objects:
        inside = (moved(table[found.rows], POSE) - found.center) @ np.transpose(found.axes)
        np.testing.assert_allclose(abs(inside).max(axis=0), np.array(found.extent) / 2, atol=8)
        np.testing.assert_allclose(found.axes[2], POSE[:3, 1], atol=0.01)


def test_the_header_wins_over_the_sensor_and_nothing_moves_unasked(pipeline, plate, plate_bolts):
    both = {"sensor": "left", "pose": SHIFT.tolist()}
    unasked = Pipeline("bolts", device="cpu", poses={"left": POSE}).detect_frame(Frame(plate, "mm", header=both))
    assert (unasked.bolts, "pose" in unasked.to_dict()) == (plate_bolts.bolts, False)
    for header, matrix in [({"sensor": "left"}, POSE), (both, SHIFT)]:
        result = pipeline.detect_frame(Frame(plate, "mm", header=header))
        np.testing.assert_allclose(centers(result.bolts), moved(centers(plate_bolts.bolts), matrix))
    without = pipeline.detect_frame(Frame(plate, "mm", header={"sensor": "right"}))
    assert (without.bolts, without.pose) == (plate_bolts.bolts, None)
    with pytest.raises(InputError, match="scales"):
        pipeline.detect(plate, "mm", pose=np.diag([2, 2, 2, 1]))


def test_detect_moves_what_it_prints_and_not_what_it_draws_or_cuts_out(run, table):
    np.save("table.npy", table)
    write_config(task="objects")
    (plain,) = run("detect table.npy --config site.yaml --json --picture plain.png --clusters plain").lines
    line = "detect table.npy --config site.yaml --apply-pose --picture posed.png --clusters posed --resume done"
    (result,) = run(f"{line} --json").lines
    assert ("pose" in plain, result["pose"]) == (False, POSE.tolist())
    np.testing.assert_allclose(centers(result["objects"]), moved(centers(plain["objects"]), POSE))
    # Rounding on the way there and back moves a few pixels.
    assert np.mean(np.array(Image.open("plain.png")) != np.array(Image.open("posed.png"))) < 1e-3
    cut_out = [read_frame(min(Path(folder).iterdir())).points for folder in ("plain", "posed")]
    np.testing.assert_allclose(*cut_out, atol=1e-3)
    assert run(f"{line} --json").lines == [result]
    assert "pose applied" in run(line).out


def test_a_bolt_in_two_stacked_frames_is_posed_once(run):
    x, y = np.mgrid[-40:40:0.5, 0:900:0.5].transpose(0, 2, 1)
    across = (y + 55) % 110 - 55
    reach = np.max([abs(x * np.cos(normal) + across * np.sin(normal)) for normal in np.radians([10, 70, 130])], axis=0)
    radius = np.hypot(x, across)
    heights = np.select([reach < 12, radius < 15], [13 - 0.58 * np.maximum(radius - 11.5, 0), 3]) * (y > 55)
    heights += np.random.default_rng(0).normal(5, 0.03, x.shape)
    header = {"dtype": "float64", "shape": x.shape, "units": "mm", "content": "profiles", "scale": [0.5, 0.5, 1]}
    with Recorder(Path("run.mcap")) as recorder:
        recorder.write([b"scan", json.dumps(header).encode(), heights.tobytes()], 10**18)
    write_config(task="bolts")
    plain, posed = (run(f"detect run.mcap --config site.yaml --json {flag}").lines for flag in ("", "--apply-pose"))
    assert len(plain) > 1
    before, after = (centers([bolt for each in lines for bolt in each["bolts"]]) for lines in (plain, posed))
    assert len(before) == 8
    np.testing.assert_allclose(after, moved(before, POSE))


def test_the_daemon_poses_bolts_beside_an_inspection(tmp_path, plate, plate_bolts):
    np.save(tmp_path / "reference.npy", moved(plate, POSE))
    settings = {"sensors": {"left": {"pose": POSE.tolist()}}, "inspection": {"reference": "reference.npy"}}
    rig = Rig(tmp_path, task="bolts", units="mm", apply_pose=True, **settings)
    try:
        result = rig.start().ask(0, plate, sensor="left")
        refused = rig.ask(1, plate, pose=[1, 2, 3])
    finally:
        rig.close()
    assert result["pose"] == POSE.tolist()
    np.testing.assert_allclose(centers(result["bolts"]), moved(centers(plate_bolts.bolts), POSE))
    assert [finding["verdict"] for finding in result["inspection"]] == ["ok"] * len(plate_bolts.bolts)
    assert (refused["status"], refused["error"][:20]) == ("error", "pose must be a 4 x 4")
