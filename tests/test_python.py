"""The Python interface, against the command line."""

import json
import re
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
from inspection.plates import changed, moved, plate, points_of, verdicts
from PIL import Image

import boltsight
from boltsight.cli.main import main
from boltsight.formats.ply import write_ply

PAGE = Path(__file__).parents[1] / "docs/reference/python.md"
CAMERA = (600, 600, 159.5, 119.5, 0.05)


def bolt_height(x, y):
    """An M16 hex head at the origin, with its chamfer and its washer."""
    reach = np.max([abs(x * np.cos(normal) + y * np.sin(normal)) for normal in np.radians([10, 70, 130])], axis=0)
    radius = np.hypot(x, y)
    top = 13 - 0.58 * np.maximum(radius - 11.5, 0)
    return np.select([reach < 12, radius < 15], [top, 3]) + np.random.default_rng(0).normal(0, 0.03, x.shape)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The files that the manual's examples name."""
    folder = tmp_path_factory.mktemp("python")
    write_ply(folder / "cover.ply", points_of(plate(), 0))
    write_ply(folder / "today.ply", moved(points_of(changed(plate(), {1: (20, None), 2: None}), 2)))
    rows, columns = np.mgrid[-119.5:120, -159.5:160]
    depths = (300 - bolt_height(columns * 290 / 600, rows * 290 / 600)) / 0.05
    Image.fromarray(depths.round().astype(np.uint16)).save(folder / "depth.png")
    np.save(folder / "heights.npy", (100 * (5 + bolt_height(columns / 2, rows / 2))).round().astype(np.int16))
    return folder


@pytest.fixture(scope="module")
def examples(folder):
    """The names that they leave."""
    names = {}
    with chdir(folder):
        for example in re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL):
            exec(example, names)
    return names


def test_the_manuals_examples_find_the_bolts_and_the_faults(examples):
    found = [examples["pipeline"].detect_frame(examples[name]).bolts for name in ("scan", "view", "surface")]
    assert [[bolt.size for bolt in bolts] for bolts in found] == [["M12"] * 6, ["M16"], ["M16"]]
    assert examples["on_the_part"].bolts[0].center[0] == pytest.approx(400 - found[0][0].center[1])
    (summary,) = examples["inspected"].summaries
    assert verdicts(summary.findings) == ["ok", "loose", "missing", "ok", "ok", "ok"]
    assert (summary.outcome, examples["inspected"].sound) == ("faults", False)


def test_the_summary_is_that_of_the_command(folder, capsys):
    scans = [str(folder / "today.ply"), str(folder / "absent.ply")]
    main(["inspect", *scans, "--reference", str(folder / "cover.ply"), "--units", "mm", "--json"])
    *results, printed = map(json.loads, capsys.readouterr().out.splitlines())
    inspected = boltsight.inspect(scans, folder / "cover.ply", units="mm")
    assert [{"schema": 1, "summary": True, **each.to_dict()} for each in inspected.summaries] == [printed]
    assert [result.error for result in inspected.results] == [None, results[1]["error"]]


def test_frames_are_inspected_as_files_are(folder):
    points = points_of(plate(), 1)
    with_intensity = boltsight.Frame(np.column_stack([points, np.ones(len(points))]))
    (folder / "site.yaml").write_text("units: mm\ninspection: {reference: cover.ply}\n")
    inspected = boltsight.inspect(iter([with_intensity]), config=folder / "site.yaml")
    assert verdicts(inspected.summaries[0].findings) == ["ok"] * 6
    assert inspected.sound
    assert not boltsight.inspect([], config=folder / "site.yaml").sound
    with pytest.raises(boltsight.InputError, match=r"boltsight\.Frame"):
        boltsight.inspect(points, config=folder / "site.yaml")
    with pytest.raises(boltsight.InputError, match="from_grid"):
        boltsight.inspect(boltsight.Frame(np.ones((150, 200))), config=folder / "site.yaml")


def test_an_array_of_depths_gives_the_frame_of_its_file(folder):
    (read,) = boltsight.read(folder / "depth.png", units="mm", intrinsics=CAMERA)
    made = boltsight.from_grid(np.array(Image.open(folder / "depth.png")), units="mm", intrinsics=CAMERA)
    np.testing.assert_array_equal(made.points, read.points)
    assert (made.units, made.viewpoint) == (read.units, read.viewpoint) == ("mm", (0, 0, 0))


def test_a_folder_is_read_in_natural_order(tmp_path):
    for number in (10, 2):
        np.save(tmp_path / f"{number}.npy", np.full((3, 3), number + 0.5))
    assert [frame.points[0, 0] for frame in boltsight.read(tmp_path)] == [2.5, 10.5]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: list(boltsight.read("absent.ply")), "absent.ply: No such file"),
        (lambda: boltsight.read("a.ply", unit="mm"), "did you mean units"),
        (lambda: boltsight.read("a.png", scale=(1, 2)), "scale"),
        (lambda: boltsight.from_grid(np.ones((40, 40)), units="mm"), "intrinsics="),
        (lambda: boltsight.from_grid(np.ones((40, 40, 3)), scale=(1, 1, 1)), "rows, columns"),
        (lambda: boltsight.inspect("a.ply"), "reference"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises(boltsight.InputError, match=cause):
        call()


def test_every_public_name_loads_but_only_when_it_is_used():
    script = "import sys, boltsight; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert [name for name in loaded if name.startswith(("boltsight", "numpy"))] == ["boltsight"]
    assert all(getattr(boltsight, name) for name in boltsight.__all__)


def test_a_frame_from_a_grid_keeps_its_heights_when_the_callers_buffer_is_used_again():
    buffer = np.full((40, 40), 7, np.uint16)
    frame = boltsight.from_grid(buffer, units="mm", scale=(1, 1, 1))
    buffer[:] = 9
    assert set(frame.points[:, 2]) == {7}
