"""What scanners and their software save: each is read rightly, or refused with advice that leads to that."""

import json

import numpy as np
import pytest
from formats.samples import image, saved, sick, tiff, tiff_pages
from numpy.testing import assert_allclose, assert_array_equal

from boltsight import InputError
from boltsight.cli.main import main
from boltsight.formats import ReadOptions, find_scans, read_frames
from boltsight.formats.folders import list_scans

ROW, COLUMN = np.mgrid[:30, :48]
HEAD = np.hypot(ROW - 15, COLUMN - 24) < 8
HOLES = (COLUMN >= 45) | ((ROW * 48 + COLUMN) % 37 == 0)
SCALE = {"scale": (0.5, 2, 0.01)}
UNIT_SCALE = {"scale": (1, 1, 1)}


def plate(level=100.0, seed=0):
    """In mm, with noise and a bolt's head."""
    return level + 8 * HEAD + np.random.default_rng(seed).normal(0, 0.03, HEAD.shape)


def counts(level=100.0, hole=0, kind="u2"):
    return np.where(HOLES, hole, np.round(plate(level) * 100)).astype(kind)


def assert_plate(frame, level=100.0, offset=(0, 0, 0)):
    expected = np.dstack([COLUMN * 0.5, ROW * 2, plate(level)]) + offset
    assert_array_equal(np.isnan(frame.points).any(axis=1), HOLES.ravel())
    assert_allclose(frame.points[~HOLES.ravel()], expected[~HOLES], atol=0.006)


ABC = np.dstack([COLUMN, ROW, counts()]).astype("u2")
ABCY = np.dstack([ABC, counts(7)])


@pytest.mark.parametrize(
    ("name", "content", "layout"),
    [
        ("a.npy", saved(np.save, ABC.reshape(-1, 3)), None),
        ("a.npy", saved(np.save, ABCY), None),
        ("a.npy", saved(np.save, np.dstack([COLUMN, ROW, counts(hole=-32768, kind="i2")]).astype("i2")), None),
        ("a.npy", saved(np.save, np.rec.fromarrays(ABC.reshape(-1, 3).T, names="x,y,z")), None),
        ("a.npz", saved(np.savez, x=ABC[..., 0], y=ABC[..., 1], z=ABC[..., 2]), None),
        ("a.raw", ABCY.tobytes(), "uint16x4"),
        ("a.raw", counts().tobytes(), "uint16x48"),
        ("a.raw", bytes(8) + counts(kind=">u2").tobytes(), "8+uint16bex48"),
        ("a.tif", tiff(ABC, photometric="rgb"), "xyz"),
        ("a.tif", tiff_pages(*np.moveaxis(ABCY, 2, 0)), "xyz"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_counts_take_the_scale_and_the_offset(read, name, content, layout):
    assert_plate(read(name, content, layout=layout, offset=(1, 2, 3), **SCALE), offset=(1, 2, 3))


def test_floats_and_counts_without_a_scale_stay_as_they_are(read):
    points = ABC.reshape(-1, 3)
    assert_array_equal(read("a.npy", saved(np.save, points)).points, points)
    assert_array_equal(read("a.npy", saved(np.save, points.astype("f4")), **SCALE).points, points)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"layout": "uint16x48"}, "needs --scale"),
        ({"layout": "grid", **SCALE}, "type and width"),
        ({"layout": "uint16x24", **SCALE}, "points or heights"),
        ({"layout": "uint16x48", "max_points": 100, **SCALE}, "1,440 points are more"),
    ],
)
def test_bare_heights_are_never_read_as_points(read, options, cause):
    with pytest.raises(InputError, match=cause):
        read("a.raw", counts().tobytes(), **options)


@pytest.mark.parametrize("level", [-4, 0, 100, -100])
def test_a_signed_png_is_refused_until_it_is_declared(read, level):
    content = image("PNG", counts(level, -32768, "i2").view("u2"))
    with pytest.raises(InputError, match="--signed"):
        read("a.png", content, **SCALE)
    assert_plate(read("a.png", content, signed=True, **SCALE), level)


def test_the_sign_is_a_flag_and_shows_without_holes_too(write, capsys, monkeypatch):
    path = write("a.png", image("PNG", np.where(HEAD, 400, -400).astype("i2").view("u2")))
    for flags, lowest in (([], None), (["--signed"], [0, 0, -400]), (["--unsigned"], [0, 0, 400])):
        monkeypatch.setattr("sys.argv", ["boltsight", "info", str(path), "--json", "--scale", "1,1,1", *flags])
        main()
        assert json.loads(capsys.readouterr().out).get("min") == lowest


@pytest.mark.parametrize(
    "heights",
    [counts(327.68), counts(323), 1 + (plate() - plate().min()) / np.ptp(plate()) * 65533 * COLUMN / 47],
    ids=["plate at 32768", "head above 32768", "whole range"],
)
def test_an_unsigned_png_needs_no_flag(read, heights):
    heights = heights.astype("u2")
    assert_array_equal(np.nan_to_num(read("a.png", image("PNG", heights), **UNIT_SCALE).points[:, 2]), heights.ravel())


@pytest.mark.parametrize("level", [100, -100, 10])
@pytest.mark.parametrize("name", ["a.tif", "a.npy", "a.csv"])
def test_zeros_that_fill_holes_are_refused_until_they_are_declared(read, name, level):
    heights = np.where(HOLES, 0, plate(level))
    content = tiff(heights) if name == "a.tif" else saved(np.save if name == "a.npy" else np.savetxt, heights)
    with pytest.raises(InputError, match="--invalid 0 if they are holes, or --zero-is-height"):
        read(name, content, **UNIT_SCALE)
    assert_plate(read(name, content, scale=(0.5, 2, 1), invalid=(0,)), level)
    assert_array_equal(read(name, content, zero_is_height=True, **UNIT_SCALE).points[:, 2], heights.ravel())


@pytest.mark.parametrize("holes", [ROW < 3, ROW > 27, ~HEAD, (ROW == 7) & (COLUMN % 30 == 3)], ids=range(4))
def test_zeros_are_noticed_wherever_the_holes_lie(read, holes):
    with pytest.raises(InputError, match="--invalid 0"):
        read("a.tif", tiff(np.where(holes, 0, plate())), **UNIT_SCALE)


@pytest.mark.parametrize(
    "heights",
    [
        plate(0).round(2),
        plate(0).round(1),
        8.0 * HEAD,
        np.clip(COLUMN - 20.0, -1, 1) * 4,
        ROW / 8,
        COLUMN // 20 / 8,
        0.0 * ROW,
    ],
    ids=["noisy", "coarse", "drawn", "wall", "ramp", "terraces", "flat"],
)
def test_a_surface_may_lie_at_zero(read, heights):
    assert_array_equal(read("a.tif", tiff(heights), **UNIT_SCALE).points[:, 2], heights.ravel())


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (np.where(HOLES, 0, plate()), {"scale": (0.5, 2, 1)}),
        (counts(hole=77), SCALE),
        (counts(hole=77, kind="i2"), SCALE),
        (np.dstack([COLUMN * 0.5, ROW * 2, plate()]), {}),
    ],
    ids=["floats", "unsigned", "signed", "point map"],
)
def test_a_transparency_mask_makes_holes(read, values, options):
    assert_plate(read("a.tif", tiff_pages(values, ~HOLES), **options))


NOISE = np.random.default_rng(1).random(HEAD.shape)


@pytest.mark.parametrize(
    "other",
    [(NOISE * 255).astype("u1"), (9000 + NOISE * 2000).astype("u2"), (~HOLES).astype("u2"), ~HOLES * NOISE],
    ids=["8 bits", "16 bits", "mask", "floats"],
)
@pytest.mark.parametrize("place", [1, 2])
def test_a_page_of_intensities_is_never_a_frame(write, read, other, place):
    content = tiff_pages(counts(), other) if place == 1 else tiff_pages(other, counts())
    with pytest.raises(InputError, match="--topic N"):
        next(read_frames(write("a.tif", content), ReadOptions(**SCALE)))
    assert_plate(read("a.tif", content, topic=str(place), **SCALE))


@pytest.mark.parametrize("options", [{}, UNIT_SCALE])
def test_x_y_and_z_pages_are_one_frame(read, options):
    content = tiff_pages(*(np.where(HOLES, np.nan, plane) for plane in (COLUMN * 0.5, ROW * 2, plate())))
    with pytest.raises(InputError, match="--layout xyz if they are X, Y and Z"):
        read("a.tif", content, **options)
    assert_plate(read("a.tif", content, layout="xyz", **options))


def test_pages_that_are_scans_stay_frames(write):
    path = write("a.tif", tiff_pages(plate(), plate(120, seed=1) - 8 * HEAD, plate(seed=2)[:20]))
    assert [len(frame.points) for frame in read_frames(path, ReadOptions(**SCALE))] == [1440, 1440, 960]
    path = write("a.tif", tiff_pages(counts(), plate()))
    assert len(list(read_frames(path, ReadOptions(layout="grid", **SCALE)))) == 2
    with pytest.raises(InputError, match="no page 3"):
        next(read_frames(path, ReadOptions(topic="3", **SCALE)))


INTENSITY, MARKS = (NOISE * 255).astype("u1"), np.ones((30, 5), "i4")
DAT, XML = sick({"Range": counts(20), "Intensity": INTENSITY})


@pytest.mark.parametrize(
    "parts",
    [
        {"Range": counts(20)},
        {"Intensity": INTENSITY, "Range": counts(20), "Mark": MARKS},
        {"Range": np.where(HOLES, 0, plate()).astype("f4"), "Mark": MARKS},
    ],
    ids=["alone", "among others", "floats"],
)
@pytest.mark.parametrize("layout", [None, "xyz"])
def test_a_sick_buffer_is_read_as_its_xml_says(write, read, parts, layout):
    numbers, xml = sick(parts)
    write("a.xml", xml)
    frame = read("a.dat", numbers, layout=layout)
    assert_plate(frame, offset=(200, 0, 0))
    assert frame.units == "mm"


@pytest.mark.parametrize(
    ("numbers", "xml", "cause"),
    [
        (DAT[:-1], XML, "truncated"),
        (DAT[:-144], XML, "not 30 rows"),
        (DAT, XML[:-9], "whole .xml"),
        (DAT, XML.replace("rectified c", "uncalibrated c"), "calibrated and rectified"),
        (DAT, XML.replace("millimeter", "inch"), "'inch'"),
        (DAT, XML.replace("SUBCOMPONENT", "SCAN"), "'SCAN'"),
        (DAT, XML.replace('"Range"', '"Image"'), "0 range images"),
        (DAT, "<other/>", "put its .xml beside it"),
    ],
    ids=lambda value: value if len(value) < 30 else "",
)
def test_a_sick_buffer_that_gives_no_heights_is_refused(write, read, numbers, xml, cause):
    write("a.xml", xml)
    with pytest.raises(InputError, match=cause):
        read("a.dat", numbers)


def test_a_sick_pair_is_one_scan(write, tmp_path):
    scan, description, other = write("a.dat", DAT), write("a.xml", XML), write("b.dat", DAT)
    listing = list_scans([tmp_path], ReadOptions())
    assert (list(listing.scans), listing.passed_over) == ([scan], [other])
    assert find_scans([scan, description]) == [scan]
