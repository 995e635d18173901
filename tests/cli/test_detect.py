import csv
import json
from pathlib import Path

import numpy as np
import pytest
from mcap.reader import make_reader
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from boltsight.archive.outputs import Outputs
from boltsight.formats import read_frame
from boltsight.formats.labelled import read_labelled
from boltsight.formats.ply import write_ply
from boltsight.formats.recording import Recorder

BOLTS = "--units mm --task bolts --device cpu --json"
FEW = np.eye(3) + 1


def save(name, points):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    if name.endswith(".ply"):
        write_ply(Path(name), points)
    else:
        {".npz": np.savez, ".npy": np.save}.get(name[-4:], np.savetxt)(name, points)


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in Path(folder).rglob("*") if path.is_file())


def test_one_scan_with_every_output(run, plate, plate_bolts):
    save("plate.npy", np.vstack([[[np.nan] * 3, [0, 0, 0]], plate]).astype(np.float32))
    ran = run(f"detect plate.npy {BOLTS} --labels out --labelled out --picture a.png --csv a.csv --report a.html")
    (result,) = ran.lines
    assert (ran.status, ran.said, result["source"], result["invalid"]) == (0, [], "plate.npy", 2)
    assert len(result["bolts"]) == len(plate_bolts.bolts)
    with np.load("out/plate.npz") as labels:
        assert (labels["bolt"].shape, labels["bolt"][:2].any(), labels["object"].any()) == ((len(plate) + 2,), 0, 0)
        assert np.bincount(labels["bolt"])[1:].tolist() == [bolt["points"] for bolt in result["bolts"]]
        assert_array_equal(np.column_stack(read_labelled(Path("out/plate.ply"))), np.c_[plate, labels["bolt"][2:] > 0])
    assert np.asarray(Image.open("a.png")).std() > 10
    table = csv.DictReader(Path("a.csv").read_text("utf-8-sig").splitlines())
    assert [row["type"] for row in table] == ["frame", *["bolt"] * len(result["bolts"])]
    assert "plate.npy" in Path("a.html").read_text()

    Path("out/plate.ply").write_text("corrected")
    again = run("detect plate.npy --units mm --task bolts --labelled out")
    assert (Path("out/plate.ply").read_text(), "M16" in again.out) == ("corrected", True)
    assert "may hold corrections" in again.said[0]


def test_clusters_are_saved_upright(run, table):
    save("table.ply", table)
    (result,) = run("detect table.ply --units mm --task objects --json --clusters out").lines
    assert files_in("out") == [f"table-0{n}-{found['label']}.ply" for n, found in enumerate(result["objects"], 1)]
    assert len(result["objects"]) == 2
    for name in files_in("out"):
        points = read_frame(Path("out", name)).points
        assert_allclose([points.min(axis=0), points.max(axis=0)], [[-30, -30, -58], [30, 30, 58]], atol=6)


def test_a_bad_file_costs_one_result_and_one_line(run):
    save("a.xyz", FEW)
    save("c.xyz", FEW)
    Path("b.ply").write_bytes(b"ply\nformat")
    ran = run(f"detect a.xyz b.ply gone.pcd c.xyz {BOLTS}")
    assert [(line["source"], line["status"]) for line in ran.lines] == [
        ("a.xyz", "ok"),
        ("b.ply", "error"),
        ("gone.pcd", "error"),
        ("c.xyz", "ok"),
    ]
    assert (ran.status, ran.said) == (2, [f"boltsight: {line['error']}" for line in ran.lines[1:3]])
    assert ran.said[1] == "boltsight: gone.pcd: No such file or directory"
    assert ran.lines[0]["bolts"] is None


def test_units_are_never_guessed(run):
    save("a.xyz", FEW)
    ran = run("detect a.xyz --task bolts")
    assert ran.status == 2
    assert "a.xyz" in ran.said[0] and "--units" in ran.said[0]


def test_no_output_overwrites_an_input_or_another_output(run):
    scans = ["a.npz", "b.ply", "b.xyz", "day/b.ply"]
    for name in scans:
        save(f"scans/{name}", FEW)
    before = Path("scans/a.npz").read_bytes()
    for _ in range(2):  # the second run finds the first one's files among the scans
        ran = run(f"detect scans {BOLTS} --labels scans --csv scans/all.csv")
        assert (ran.status, [line["source"] for line in ran.lines]) == (0, [f"scans/{name}" for name in scans])
        assert set(files_in("scans")) - set(scans) == {"a.npz.npz", "b.npz", "b.xyz.npz", "day/b.npz", "all.csv"}
    assert Path("scans/a.npz").read_bytes() == before


def test_a_file_that_is_not_among_the_inputs_is_spared_too(run):
    save("a.ply", FEW)
    save("a.npz", FEW)
    assert run(f"detect a.ply {BOLTS} --labels .").status == 0
    assert_array_equal(read_frame(Path("a.npz")).points, FEW)


@pytest.mark.parametrize("flags", ["--csv in/a.csv", "--report x --resume x", "--report in"])
def test_a_named_output_that_clashes_is_refused_before_any_work(run, flags):
    save("in/a.csv", FEW)
    ran = run(f"detect in {BOLTS} {flags}")
    assert (ran.status, ran.out) == (2, "")
    assert "will not be overwritten" in ran.said[0]


def test_names_differ_also_in_case_and_from_a_recordings_frames():
    scans = ["x/run.mcap", "x/run.000001.ply", "x/RUN.ply", "y/RUN.ply"]
    names = Outputs().names({Path(scan): Path(Path(scan).name) for scan in scans})
    assert list(map(str, names.values())) == ["run", "run.000001.ply", "RUN.ply", "RUN.ply-2"]


def record(plate):
    with Recorder(Path("run.mcap"), settings={"units": "mm"}) as recorder:
        for seq, points in enumerate([plate, plate[:-1], plate]):
            header = {"dtype": "float32", "shape": plate.shape, "seq": seq, "stamp_ns": 10**18 + seq, "pass": "p"}
            recorder.write([b"left", json.dumps(header).encode(), points.tobytes()], seq)


def test_a_recording_gives_a_result_for_each_message(run, plate, plate_bolts):
    record(plate)
    ran = run("detect run.mcap --task bolts --device cpu --json --labels out")
    assert [(line["seq"], line["status"]) for line in ran.lines] == [(0, "ok"), (1, "error"), (2, "ok")]
    assert ran.lines[0]["bolts"] == ran.lines[2]["bolts"] == plate_bolts.to_dict()["bolts"]
    assert ran.lines[0]["header"] == {"topic": "left", "pass": "p"}
    assert files_in("out") == ["run.000000.npz", "run.000002.npz"]


def test_the_export_holds_points_in_metres_and_detections(run, plate, plate_bolts):
    record(plate)
    assert run("foxglove run.mcap --task bolts --device cpu -o view.mcap").status == 2
    with Path("view.mcap").open("rb") as file:
        found = list(make_reader(file, validate_crcs=True).iter_messages())
    topics = {name: [m.data for _, channel, m in found if channel.topic == name] for name in ("/points", "/results")}
    assert {schema.name for schema, *_ in found} >= {"foxglove.PointCloud", "foxglove.SceneUpdate"}
    assert [json.loads(data)["status"] for data in topics["/results"]] == ["ok", "error", "ok"]
    cloud = np.frombuffer(topics["/points"][0][-16 * len(plate) :], [("xyz", "f4", 3), ("rgba", "u1", 4)])
    assert_allclose(cloud["xyz"], plate / 1000, atol=1e-6)
    assert_array_equal(cloud["rgba"][:, 0] == 255, plate_bolts.labels()["bolt"] > 0)
    assert "will not be overwritten" in run("foxglove run.mcap -o run.mcap").said[0]
