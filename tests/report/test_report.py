import csv

import numpy as np
import pytest
from rich.console import Console

from boltsight.cloud import admit
from boltsight.errors import InputError
from boltsight.report.csv import write_detections
from boltsight.report.picture import check_picture_path, scan_picture
from boltsight.report.render import BACKGROUND, Backdrop, View, render
from boltsight.report.tables import result_line, result_view
from boltsight.result import Bolt, DetectedObject, Result

GRID = np.mgrid[-60:60:0.6, -40:40:0.6].reshape(2, -1).T
ON_HEAD = np.hypot(GRID[:, 0] - 30, GRID[:, 1]) < 10
PLATE = np.column_stack([GRID, 1 + 8.0 * ON_HEAD])
BOLT = Bolt((30, 0, 9), 0.98, 1, (0, 0, 1), "hex_head", "M12", 18, 8, 12.5, rows=np.flatnonzero(ON_HEAD))
CUP = DetectedObject("cup", 0.7, (30, 0, 5), (20, 20, 8), ((1, 0, 0), (0, 1, 0), (0, 0, 1)), 1, rows=BOLT.rows)


def pixels(points, **found):
    return np.asarray(scan_picture(admit(points, "mm"), Result(**found))).astype(int)


def shown(result):
    console = Console(width=120)
    with console.capture() as capture:
        console.print(result_view(result))
    return capture.get()


def test_a_surface_is_drawn_without_gaps_and_the_nearer_one_hides_the_farther():
    points = np.concatenate([PLATE * (1, 1, 0), PLATE[ON_HEAD]])
    colours = np.repeat([(0, 0, 255), (255, 0, 0)], [len(PLATE), ON_HEAD.sum()], axis=0)
    image = np.asarray(render(points, View(np.zeros(3), np.eye(3), 5.0, (500, 300)), colours))
    assert not (image == BACKGROUND).all(axis=2).any()
    rows, columns = np.nonzero(image[..., 0] > image[..., 2])
    # A disc at the rim reaches out by about one spacing, which is 3 pixels.
    assert (columns.mean(), rows.mean(), np.sqrt(len(rows) / np.pi)) == pytest.approx((400, 150, 51), abs=3)


@pytest.mark.parametrize("pixels_per_mm", [1, 15])
def test_a_backdrop_has_no_gaps_up_to_the_edge(pixels_per_mm):
    points = np.mgrid[-90:90:3, -90:90:3, 0:1].reshape(3, -1).T.astype(np.float32)
    backdrop = Backdrop(points, np.tile([0.0, 0, -1], (len(points), 1)))
    image = np.asarray(render(points[:0], View(np.zeros(3), np.eye(3), pixels_per_mm, (157, 61)), backdrop=backdrop))
    assert image.min() > max(BACKGROUND) and np.ptp(image, axis=(0, 1)).max() <= 1


def test_detections_are_painted_and_a_far_stray_does_not_shrink_the_part():
    padded = np.concatenate([PLATE, [[1e9, 0, 0], [np.nan] * 3]])
    with_bolt, with_cup, plain = pixels(padded, bolts=[BOLT]), pixels(padded, objects=[CUP]), pixels(padded, bolts=[])
    assert np.mean((plain != BACKGROUND).any(axis=2)) > 0.5
    assert (
        np.mean(with_bolt[..., 0] > with_bolt[..., 2] + 80) > 0.015 > 10 * np.mean(plain[..., 0] > plain[..., 2] + 80)
    )
    assert np.mean(with_cup[..., 2] > with_cup[..., 0] + 80) > 0.015


@pytest.mark.parametrize(
    "points", [np.empty((0, 3)), np.ones((1, 3)), np.ones((500, 3)), np.outer(np.arange(1, 500), (1, 1, 1))]
)
def test_degenerate_clouds_still_give_a_picture(points):
    assert pixels(points, skipped={"bolts": "too few points"}).shape[1] == 1400


def test_a_bolt_without_measurements_is_drawn_and_listed(tmp_path):
    result = Result(units="mm", points=len(PLATE), bolts=[Bolt((30, 0, 9), 0.6, 1)])
    assert np.ptp((drawn := pixels(PLATE, bolts=result.bolts))[:-60, :, 0] - drawn[:-60, :, 2]) > 150
    assert shown(result).split()[-9:] == ["1", "bolt", "30.0", "0.0", "9.0", "-", "-", "-", "0.60"]
    with pytest.raises(InputError, match="must end in"):
        check_picture_path(tmp_path / "scan.ply")


def test_not_searched_never_reads_as_none_found():
    assert result_line(Result("a.ply", points=9, bolts=[], smallest_bolt="M6")) == "a.ply: 9 points, 0 bolts"
    skipped = {"bolts": "too coarse", "objects": "not requested"}
    assert result_line(Result("a.ply", points=9, skipped=skipped)) == "a.ply: 9 points, bolts skipped (too coarse)"
    assert result_line(Result(seq=4, status="dropped", frames=3)) == "#4: dropped 3 frames"


def test_names_stay_text_on_a_terminal():
    text = shown(Result("[red]\x1b[2J\udcff.ply", units="mm", bolts=[BOLT], objects=[CUP]))
    assert r"[red]\x1b[2J\udcff.ply" in text
    assert "M12 hex head" in text
    assert "20.0 20.0 8.0" in text


def test_csv_has_every_frame_and_no_formula(tmp_path):
    results = [
        Result('=cmd|"a,b"', units="mm", bolts=[BOLT], objects=[CUP]),
        Result("ü.ply", status="error", error="cut"),
    ]
    write_detections(tmp_path / "rows.csv", results)
    frame, bolt, cup, failed = csv.DictReader((tmp_path / "rows.csv").read_text("utf-8-sig").splitlines())
    assert frame["source"] == bolt["source"] == '\'=cmd|"a,b"'
    assert [bolt[name] for name in ("type", "label", "size", "x", "angle_deg")] == [
        "bolt",
        "hex_head",
        "M12",
        "30",
        "12.5",
    ]
    assert (cup["label"], cup["extent_z"]) == ("cup", "8")
    assert (failed["source"], failed["label"], failed["note"]) == ("ü.ply", "error", "error: cut")


def test_a_coarse_scan_says_what_it_could_not_show():
    def line(pitch_mm, smallest):
        return result_line(Result(points=9, bolts=[], pitch_mm=pitch_mm, smallest_bolt=smallest))

    assert line(0.5, "M6").endswith("0 bolts")
    assert line(4.58, "M30").endswith("0 bolts (points 4.6 mm apart: too coarse to show any under M30)")
    assert "most of the scan is too coarse" in line(7.0, None)
