"""What other tools write, and would be easy to misread without a word."""

import io
import json
import struct
import subprocess
import sys
import zipfile

import lzf
import numpy as np
import pye57
import pytest
from formats import samples
from formats.samples import HEIGHTS, POINTS, rows, saved, tiff
from numpy.testing import assert_allclose, assert_array_equal

from boltsight import InputError
from boltsight.config import load_config
from boltsight.formats import ReadOptions, read_entries, read_frame
from boltsight.formats.wire.decoder import Decoder
from boltsight.formats.wire_options import WireOptions

NUMBERED = np.c_[np.arange(1, 13), POINTS]
GRID = np.random.default_rng(3).integers(100, 900, (6, 9)) / 8
UNIT_SCALE = {"scale": (1, 1, 1)}


def table(values, delimiter=","):
    return "".join(delimiter.join(map(str, row)) + "\n" for row in values)


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.txt", rows("{:.0f} {} {} {}", NUMBERED), {"layout": "nxyz"}),
        ("a.npy", saved(np.save, NUMBERED), {"layout": "nxyz"}),
        ("a.txt", "Point ID X Y Z\n" + rows("{:.0f} {} {} {}", NUMBERED), {}),
        ("a.txt", "Nr Xw Yw Zw\n" + rows("{:.0f} {} {} {}", NUMBERED), {"layout": "nxyz"}),
        ("a.csv", "East,North,Up\n" + rows("{},{},{}"), {"layout": "xyz"}),
        ("a.csv", rows("P{:.0f},{},{},{}", NUMBERED), {}),
        ("a.asc", "G08\n" + rows(points=POINTS[:5]) + "G09\nG08\n" + rows(points=POINTS[5:]) + "G09\n", {}),
        ("a.dat", rows(), {"layout": "xyz"}),
        ("a.tif", tiff(POINTS.astype("f4").reshape(3, 4, 3), photometric="rgb"), {}),
        ("a.tif", tiff(POINTS.T.reshape(3, 3, 4), photometric="rgb", planarconfig="separate"), {}),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_x_y_and_z_are_found(read, name, content, options):
    assert_array_equal(read(name, content, **options).points, POINTS)


@pytest.mark.parametrize(
    ("name", "content", "options", "cause"),
    [
        ("a.txt", rows("{:.0f} {} {} {}", NUMBERED), {}, "first column seems to number"),
        ("a.txt", rows("{:.0f} {} {} {}", NUMBERED * (7, 1, 1, 1) + (1000, 0, 0, 0)), {}, "first column"),
        ("a.npy", saved(np.save, NUMBERED), {}, "first column"),
        ("a.txt", "Nr Xw Yw Zw\n" + rows("{:.0f} {} {} {}", NUMBERED), {}, "names no x, y and z"),
        ("a.csv", table(GRID), {}, "9 columns have no names"),
        ("a.csv", table(GRID[:, :5]), UNIT_SCALE, "5 columns have no names"),
        ("a.png", samples.image("PNG"), {"intrinsics": (9, 9, 1, 1), **UNIT_SCALE}, "not both"),
        ("a.png", samples.image("PNG"), {"intrinsics": (0, 9, 1, 1)}, "above 0"),
        ("a.tif", tiff(np.ones((4, 4, 3), np.uint16), photometric="rgb"), UNIT_SCALE, "a picture"),
        ("a.asc", samples.ESRI.replace("nrows 2", "nrows 3"), {}, "2 rows where its header states 3"),
        ("a.csv", samples.KEYENCE.replace('"Height"', '"Optical"'), {}, "not heights"),
        ("a.csv", samples.KEYENCE.replace("Calibration", "Kalibrierung"), {}, "no number for xy calibration"),
        ("a.las", samples.las(system="EPSG:4326"), {}, "angles"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_what_could_be_read_two_ways_is_refused(read, name, content, options, cause):
    with pytest.raises(InputError, match=cause):
        read(name, content, **options)


@pytest.mark.parametrize(
    "content",
    [
        tiff(GRID.astype(">f4"), byteorder=">", compression="zlib"),
        tiff(GRID),
        tiff(GRID.astype("f4"), compression="lzw", predictor=True, tile=(16, 16)),
        "," + table([range(9)]) + table(np.c_[np.arange(6), GRID]),
        table([range(9)]) + table(GRID),
        "," + table([np.arange(9) / 4]) + table(np.c_[np.arange(6) / 2, GRID]),
    ],
    ids=["big-endian", "float64", "tiled", "data frame", "numbered columns", "axes in mm"],
)
def test_a_grid_gives_its_heights_and_nothing_else(read, content):
    points = read("a.tif" if isinstance(content, bytes) else "a.csv", content, **UNIT_SCALE).points
    assert_array_equal(points, np.c_[np.argwhere(GRID)[:, ::-1], GRID.ravel()])


@pytest.mark.parametrize(
    ("kind", "marker"), [("u4", 0), ("i4", -(2**31)), ("i4", -(2**31) + 3), ("i4", -524288), ("i4", -524285)]
)
def test_whole_numbers_of_32_bits_and_their_markers(read, kind, marker):
    large = np.iinfo(kind).max - 7
    points = read("a.tif", tiff(np.array([[large, marker]], kind)), **UNIT_SCALE).points
    assert_array_equal(points[:, 2], [large, np.nan])


def test_grids_that_state_their_scale(read):
    assert_array_equal(read("a.asc", samples.ESRI).points[[0, 5, 7]], [[11, 23, 1], [13, 21, np.nan], [17, 21, 8]])
    frame = read("a.csv", samples.KEYENCE.replace(" ", "\xa0"))
    assert_allclose(frame.points[[1, 2, 5]], [[0.047, 0, 2.5], [0.094, 0, np.nan], [0.094, 0.047, 6.5]])
    assert frame.units == "mm"


@pytest.mark.parametrize("code_page", ["utf-8", "cp932", "gbk", "cp950", "cp949"])
def test_keyence_micrometres_in_any_code_page(read, code_page):
    content = samples.KEYENCE.replace('"um"', '"μm"').replace('"mm"', '"μm"').replace("VR-5200", "表面")
    assert_allclose(read("a.csv", content.encode(code_page)).points[5], [0.094, 0.047, 0.0065])


@pytest.mark.parametrize("spare", [",,\n,,\n", '"","",""\n', "\n,\n,,,,,\n"])
def test_keyence_spare_rows_are_left_out_but_not_stated_rows_of_holes(read, spare):
    content = samples.KEYENCE.replace('"Vertical","2"', '"Vertical","3"') + ",,\n" + spare
    assert_array_equal(read("a.csv", content).points[3:, 2], [4.5, 5.5, 6.5, np.nan, np.nan, np.nan])
    with pytest.raises(InputError, match=r"4 rows where its header states 3$"):
        read("a.csv", content + "1,2,3\n")


def test_a_keyence_grid_may_begin_with_a_missing_number(read):
    assert_array_equal(read("a.csv", samples.KEYENCE.replace('"1.5"', "#N/A")).points[:2, 2], [np.nan, 2.5])


def decoded(array, data=None, options=WireOptions(), **header):  # noqa: B008
    header |= {"dtype": array.dtype.name, "shape": array.shape}
    return Decoder(options, "mm").read([b"scan", json.dumps(header).encode(), data or array.tobytes()])


def test_a_depth_image_is_unprojected_from_a_file_and_from_the_wire(read):
    depths, intrinsics = np.where(HEIGHTS == 2000, 0, HEIGHTS), (100, 50, 1, 0.5, 0.1)
    for frame in (
        read("a.png", samples.image("PNG", depths), intrinsics=intrinsics),
        decoded(depths, content="height_map", intrinsics=intrinsics),
        decoded(depths, options=WireOptions(content="height_map", intrinsics=intrinsics)),
    ):
        assert_allclose(frame.points[[0, 1, 11]], [[-1, -1, 100], [np.nan] * 3, [24, 36, 1200]])
        assert frame.viewpoint == (0, 0, 0)


@pytest.mark.parametrize("header", [{"order": "F"}, {"fortran_order": True}])
def test_a_buffer_may_be_column_major(header):
    assert_array_equal(decoded(POINTS, POINTS.tobytes("F"), **header).points, POINTS)
    assert_array_equal(decoded(POINTS, order="4711").points, POINTS)


def test_a_ptx_scan_is_moved_by_its_matrix_and_keeps_its_holes(read):
    turned = np.array([[0, 1, 0, 0], [-1, 0, 0, 0], [0, 0, 1, 0], [10, 20, 30, 1.0]])
    scan = samples.ptx(np.array([[1, 2, 3], [0, 0, 0]]), turned)
    frame = read("a.ptx", scan)
    assert_array_equal(frame.points, [[8, 21, 33], [np.nan] * 3])
    assert frame.viewpoint == (10, 20, 30)
    both = read("a.ptx", scan + samples.ptx())
    assert (len(both.points), both.viewpoint) == (14, None)


@pytest.mark.parametrize("point_format", [3, 6])
def test_las_units_come_from_the_coordinate_system_and_withheld_points_keep_only_their_row(read, point_format):
    frame = read("a.las", samples.las(system="EPSG:2263", point_format=point_format, withheld=[4]), units="mm")
    assert_allclose(frame.points, np.where(np.arange(12)[:, None] == 4, np.nan, POINTS * 1200 / 3937), atol=1e-9)
    assert frame.units == "m"


def test_e57_keeps_the_place_of_invalid_records_and_gives_its_pose(tmp_path):
    data = {f"cartesian{axis}": column for axis, column in zip("XYZ", POINTS.T, strict=True)}
    data["cartesianInvalidState"] = np.where(np.arange(12) == 2, 2, 0).astype(np.int8)
    with pye57.E57(str(tmp_path / "a.e57"), "w") as file:
        file.write_scan_raw(data, rotation=np.array([0, 0, 0, 1.0]), translation=np.array([1, 2, 3.0]))
    frame, expected = read_frame(tmp_path / "a.e57"), POINTS * (-1, -1, 1) + (1, 2, 3)
    expected[2] = np.nan
    assert_allclose(frame.points, expected, atol=1e-9)
    assert frame.viewpoint == (1, 2, 3)


def test_a_files_viewpoint_counts_unless_it_is_the_default_or_one_is_given(read):
    def posed(position):
        return samples.pcd().replace(b"POINTS", b"VIEWPOINT %s 1 0 0 0\nPOINTS" % position)

    assert read("a.pcd", posed(b"1 2 3.5")).viewpoint == (1, 2, 3.5)
    assert read("a.pcd", posed(b"0 0 0")).viewpoint is None
    assert read("a.pcd", posed(b"1 2 3.5"), viewpoint=(0, 0, 9)).viewpoint == (0, 0, 9)


def test_a_decimal_comma_in_a_config_is_named(write):
    with pytest.raises(InputError, match="if 0,5 is one number, write it with a decimal point"):
        load_config(write("a.yaml", "wire:\n  scale: [0,5, 1, 1]\n"))


def test_a_comma_that_may_part_thousands_is_given_both_readings(write):
    with pytest.raises(InputError, match=r"write it as 1200 or as 1\.200"):
        load_config(write("a.yaml", "max_points: 1,200\n"))


def npz_claiming(descr, shape, size=1000):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive, archive.open("points.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": descr, "fortran_order": False, "shape": shape})
        member.write(bytes(size))
    return file.getvalue()


def pcd_claiming(count):
    packed, size = lzf.compress(bytes(100_000)), 10_000 * (12 + 4 * count)
    header = samples.pcd("binary_compressed", [*((axis, "F4", 1) for axis in "xyz"), ("h", "F4", 7)]).split(b"DATA")[0]
    header = header.replace(b" 7\n", b" %d\n" % count).replace(b" 12\n", b" 10000\n")
    return header + b"DATA binary_compressed\n" + struct.pack("<II", size // 80, size) + packed.ljust(size // 80, b"\0")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.pcd", pcd_claiming(60_000), "would unpack to 2,400,120,000 bytes"),
        ("a.npz", npz_claiming("<f8", (10, 10, 5_000_000)), "shape is"),
        ("a.npz", npz_claiming("<U1000000", (1000, 3)), "not real numbers"),
        (
            "a.npz",
            npz_claiming([*((axis, "<f4") for axis in "xyz"), ("h", "<f8", 10**4)], (100,), 8_001_200),
            "would unpack",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_small_file_that_would_unpack_to_gigabytes_is_refused_first(read, name, content, cause):
    with pytest.raises(InputError, match=cause):
        read(name, content)


def test_running_out_of_memory_is_one_line_and_the_next_file_is_read(write):
    large = write("a.tif", tiff(np.ones((7000, 7000), np.uint16), compression="zlib"))
    capped = (
        "import resource, psutil; from boltsight.cli.main import main; import boltsight.cloud, tifffile;"
        "resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (700 << 20),) * 2); exit(main())"
    )
    command = [sys.executable, "-c", capped, "info", large, write("b.xyz", rows()), "--scale", "1,1,1"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1), done.stderr
    assert "a.tif" in done.stderr and "memory" in done.stderr and "b.xyz" in done.stdout


def test_a_thumbnail_is_not_a_frame(write):
    import tifffile

    with tifffile.TiffWriter(path := write("a.tif", b"")) as file:
        file.write(GRID)
        file.write(GRID[::2, ::2], subfiletype=1)
    assert [len(frame.points) for frame in read_entries(path, ReadOptions(**UNIT_SCALE))] == [GRID.size]
