import io
import struct
import sys
import tracemalloc

import numpy as np
import pytest
from formats import samples
from formats.samples import HEIGHTS, POINTS, image, pcd, ply, saved
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from boltsight import InputError
from boltsight.formats import ReadOptions, find_scans, read_frame, read_frames
from boltsight.formats.folders import list_scans
from boltsight.formats.labelled import read_labelled, write_labelled
from boltsight.formats.options import xyz
from boltsight.formats.pcd import read_pcd
from boltsight.formats.ply import read_ply

FILES = samples.counted_files()
XYZ = (("x", "F4", 1), ("y", "F4", 1), ("z", "F4", 1))


@pytest.mark.parametrize("name", FILES)
def test_each_format_gives_its_points(read, name):
    frame = read(name.upper(), FILES[name], units="mm")
    assert_allclose(frame.points, POINTS, atol=1e-9)
    assert frame.source.endswith(name.upper())
    assert frame.units == ("m" if name.endswith("e57") else "mm")


@pytest.mark.parametrize("name", FILES)
def test_a_cut_file_is_an_error_and_never_a_smaller_cloud(read, name):
    content = FILES[name]
    for size in {*range(0, len(content), 1 + len(content) // 150), *range(len(content) - 12, len(content))}:
        try:
            points = read(name, content[:size]).points
        except InputError as error:
            assert name in str(error)
        else:  # only what follows the last coordinate was lost
            assert_allclose(points, POINTS, atol=1e-9, err_msg=f"cut at {size}")


@pytest.mark.parametrize("name", FILES)
def test_the_limit_on_points_holds(read, name):
    assert len(read(name, FILES[name], max_points=12).points) == 12
    with pytest.raises(InputError, match="12 points are more than the limit of 11"):
        read(name, FILES[name], max_points=11)


def huge_files(count):
    npy = saved(np.lib.format.write_array_header_1_0, {"descr": "<f8", "fortran_order": False, "shape": (count, 3)})
    las = bytearray(FILES["scan.las"])
    las[107:111] = struct.pack("<I", count)
    return {
        "a.ply": ply().replace(b"vertex 12", b"vertex %d" % count),
        "a.pcd": pcd("binary_compressed").replace(b" 12\n", b" %d\n" % count),
        "a.pts": b"%d\n1 2 3\n" % count,
        "a.npy": npy,
        "a.las": bytes(las),
        "a.csv": samples.GOCATOR.replace("1,3,3", f"1,{count // 3},3").encode(),
    }


@pytest.mark.parametrize("name", huge_files(0))
@pytest.mark.parametrize(("count", "cause"), [(50_000_001, "limit of 50,000,000"), (49_999_998, "truncated|hold|Row")])
def test_a_header_alone_makes_nothing_large(read, name, count, cause):
    content = huge_files(count)[name]
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=cause):
            read(name, content)
        assert tracemalloc.get_traced_memory()[1] < 5e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("encoding", ["ascii", "binary", "binary_compressed"])
@pytest.mark.parametrize(
    "fields",
    [
        (("_", "U1", 3), XYZ[0], ("_", "U1", 12), *XYZ[1:], ("_", "U1", 4)),
        (("none", "F4", 0), *XYZ),
        tuple((name, kind.lower(), count) for name, kind, count in XYZ),
        (("ring", "U2", 1), ("x", "F8", 1), ("flag", "I1", 1), XYZ[1], ("histogram", "F4", 5), ("z", "F8", 1)),
    ],
    ids=["repeated padding", "count 0", "lower-case types", "mixed sizes"],
)
def test_odd_pcd_fields(read, encoding, fields):
    assert_array_equal(read("a.pcd", pcd(encoding, fields)).points, POINTS)


@pytest.mark.parametrize("encoding", ["ascii", "binary", "binary_compressed"])
def test_an_organised_cloud_keeps_a_row_for_each_hole(read, encoding):
    holed = np.where(np.arange(12)[:, None] % 5 == 0, np.nan, POINTS)
    assert_array_equal(read("a.pcd", pcd(encoding, points=holed, height=3)).points, holed)


@pytest.mark.parametrize("name", ["ascii.ply", "ascii.pcd"])
def test_text_keeps_survey_coordinates_that_it_calls_float32(read, name):
    far = POINTS + np.array([500_000, 5_400_000, 0])
    text = FILES[name].decode().replace(samples.rows(), samples.rows(points=far))
    assert_array_equal(read(name, "\ufeff" + text.replace("\n", "\r\n")).points, far)


def test_a_binary_ply_with_windows_line_ends_in_its_header(read):
    header, body = ply().split(b"end_header\n")
    assert_array_equal(read("a.ply", header.replace(b"\n", b"\r\n") + b"end_header\r\n" + body).points, POINTS)


def test_a_ply_with_faces_first_and_lists_in_its_vertices(read):
    header = "ply\nformat {} 1.0\nelement face 1\nproperty list uchar int v\nelement vertex 2\nproperty float x\n"
    header += "property list uchar short views\nproperty float y\nproperty float z\nend_header\n"
    body = struct.pack("<B3i", 3, 0, 1, 0) + struct.pack("<fBh2f", 1, 1, 9, 2, 3) + struct.pack("<fB2f", 4, 0, 5, 6)
    binary = header.format("binary_little_endian").encode() + body
    for content in (binary, header.format("ascii") + "3 0 1 0\n1 1 9 2 3\n4 0 5 6\n"):
        assert_array_equal(read("a.ply", content).points, [[1, 2, 3], [4, 5, 6]])


@given(
    arrays.arrays(np.float32, st.tuples(st.integers(1, 40), st.just(3)), elements=st.floats(width=32)),
    st.sampled_from(["binary", "binary_compressed", "binary_little_endian", "binary_big_endian"]),
)
def test_binary_files_give_back_any_floats(points, encoding):
    reader, writer = (read_ply, ply) if "endian" in encoding else (read_pcd, pcd)
    assert_array_equal(xyz(reader(io.BytesIO(writer(encoding, points=points)))), points)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.pcd", pcd(fields=[("scale", "F4", 1)]), "no x, y and z fields, only: scale"),
        ("a.pcd", pcd().replace(b"POINTS 12", b"POINTS 6"), "not WIDTH x HEIGHT"),
        ("a.pcd", pcd("ascii") + b"1 2 3\n", "more than the 12"),
        ("a.pcd", pcd().replace(b" 12\n", b" 0\n"), "more than"),
        ("a.ply", ply().replace(b"vertex 12", b"vertex 6"), "72 bytes more"),
        ("a.ply", ply("ascii", faces=[(0, 1, 2)] * 2)[:-8], "truncated within its face"),
        ("a.ply", pcd(), "not PLY"),
        ("a.npy", saved(np.save, np.array([{}])), "pickled"),
        ("a.npy", saved(np.save, np.zeros((3, 100))), r"shape is \(3, 100\)"),
        ("a.npy", saved(np.save, POINTS.astype(complex)), "not real"),
        ("a.npz", saved(np.savez, a=POINTS, b=POINTS), "--topic among: a, b"),
        ("a.las", FILES["scan.las"][:103] + b"\x7f" + FILES["scan.las"][104:], "header does not fit"),
        ("a.laz", FILES["scan.laz"][:333] + b"\x7f" + FILES["scan.laz"][334:], "table of chunks"),
        ("a.bin", bytes(48), "need --layout"),
        ("a.png", image("PNG"), "needs --scale"),
        ("a.png", image("PNG", HEIGHTS.astype(np.uint8)), "a picture"),
        ("a.step", b"solid", "ending is not one of"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_errors_name_the_file_and_the_cause(read, name, content, cause):
    with pytest.raises(InputError, match=f"{name}: .*({cause})"):
        read(name, content)


@pytest.mark.parametrize(
    "content",
    [
        saved(np.save, np.asfortranarray(POINTS.astype(">f4"))),
        saved(np.save, np.c_[POINTS, POINTS[:, 0]].reshape(3, 4, 4)),
        saved(np.save, np.rec.fromarrays([POINTS[:, 0], *POINTS.T], names="i,X,Y,Z")),
        saved(np.savez, POINTS),
        saved(np.savez, x=POINTS[:, 0], y=POINTS[:, 1], z=POINTS[:, 2]),
        saved(np.savez, other=POINTS + 1, chosen=POINTS),
    ],
    ids=["fortran", "organised", "records", "lone array", "three arrays", "by name"],
)
def test_numpy_layouts(read, content):
    assert_array_equal(read("a.npz" if content.startswith(b"PK") else "a.npy", content, topic="chosen").points, POINTS)


@pytest.mark.parametrize(
    ("layout", "content"),
    [
        ("xyz", POINTS.astype("<f4").tobytes()),
        ("512+xyzi", bytes(512) + np.c_[POINTS, POINTS[:, 0]].astype("<f4").tobytes()),
        ("float64bex5", np.c_[POINTS, POINTS[:, :2]].astype(">f8").tobytes()),
        ("pointcloud2", samples.pointcloud2()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_raw_layouts(read, layout, content):
    assert_array_equal(read("a.bin", content, layout=layout).points, POINTS)
    with pytest.raises(InputError, match="truncated"):
        read("a.bin", content[:-4], layout=layout)


@pytest.mark.parametrize("name", ["a.png", "a.tiff", "a.npy", "a.csv"])
def test_height_maps(read, name):
    heights = np.where(HEIGHTS == 2000, 0, HEIGHTS)
    text = "".join(";".join(str(value or "") for value in row) + "\n" for row in heights)
    content = {"a.png": image("PNG", heights), "a.tiff": image("TIFF", heights), "a.npy": saved(np.save, heights)}
    options = {"scale": (0.5, 2, 0.01), "offset": (1, 10, 100), "invalid": (12000, 110), "layout": "grid"}
    points = read(name, content.get(name, text), **options).points
    assert_array_equal(points[[0, 2, 6]], [[1, 10, 110], [2, 10, 130], [2, 12, 170]])
    assert np.flatnonzero(np.isnan(points[:, 2])).tolist() == [1, 11]


@pytest.mark.parametrize("marker", [-32768, -999.9999, -99999.9999])
def test_a_vendors_marker_is_known_before_it_is_scaled(read, marker):
    points = read("a.csv", f"1,{marker},3\n", layout="grid", scale=(1, 1, 0.5), offset=(0, 0, 7)).points
    assert_array_equal(points[:, 2], [7.5, np.nan, 8.5])


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_a_cut_image_is_an_error(read, kind):
    content = image(kind)
    for size in range(len(content) - 4):
        with pytest.raises(InputError):
            read(f"a.{kind}", content[:size], scale=(1, 1, 1))


def test_each_page_of_a_tiff_is_a_frame(write):
    first, second = Image.fromarray(HEIGHTS), Image.fromarray(HEIGHTS + 1)
    path = write("a.tif", saved(first.save, "TIFF", save_all=True, append_images=[second]))
    assert [frame.points[0, 2] for frame in read_frames(path, ReadOptions(scale=(1, 1, 1)))] == [1000, 1001]
    with pytest.raises(InputError, match="several frames"):
        read_frame(path, ReadOptions(scale=(1, 1, 1)))


def test_a_declared_marker_and_forced_units(read):
    frame = read("a.e57", FILES["scan.e57"], invalid=(POINTS[3, 2],), units="mm", force_units=True)
    assert np.flatnonzero(np.isnan(frame.points[:, 2])).tolist() == [3]
    assert frame.units == "mm"


@pytest.mark.parametrize(
    ("name", "module", "extra"), [("a.laz", "lazrs", "las"), ("a.e57", "pye57", "e57"), ("a.bag", "rosbags", "ros")]
)
def test_a_missing_reader_is_named_with_its_install_command(read, monkeypatch, name, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=rf"needs {module}.*pip install '\.\[{extra}\]'"):
        read(name, b"")


def test_folders_are_listed_in_natural_order(write, tmp_path):
    scans = ["run.mcap", "run.0001.mcap", "scan-2.ply", "scan-10.PLY", "sub/a.xyz"]
    for name in [*scans, ".hidden/a.ply", "._scan-2.ply", "notes.md", "photo.png"]:
        write(name, b"")
    (tmp_path / "sub" / "loop").symlink_to(tmp_path)
    listing = list_scans([tmp_path], ReadOptions())
    assert list(map(str, listing.scans.values())) == scans
    assert [path.name for path in listing.passed_over] == ["notes.md", "photo.png"]
    assert tmp_path / "photo.png" in find_scans([tmp_path], ReadOptions(scale=(1, 1, 1)))


def test_an_empty_folder_and_a_missing_file_are_errors(tmp_path):
    for path, cause in zip(find_scans([tmp_path, tmp_path / "a.ply"]), ["no scan was found", "No such"], strict=True):
        with pytest.raises(InputError, match=cause):
            read_frame(path)


IS_BOLT = np.arange(12) % 3 == 0
LABELLED = np.c_[POINTS, ~IS_BOLT]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("paper.txt", samples.rows("{} {} {} 0 0 1 {:.6f}", LABELLED)),
        ("plain.xyz", samples.rows("{} {} {} {:.0f}", LABELLED)),
        ("cloudcompare.asc", "//X Y Z label Nx Ny Nz\n12\n" + samples.rows("{} {} {} {} 0 0 1", LABELLED)),
        ("cloudcompare.txt", samples.rows("{} {} {} {} 0.6 0 -0.8", LABELLED)),
        ("sheet.csv", "Label;x;y;z\n" + samples.rows("{3};{0};{1};{2}", LABELLED).replace(".", ",")),
    ],
)
def test_labelled_text(write, name, content):
    points, is_bolt = read_labelled(write(name, content))
    assert_array_equal(np.c_[points, is_bolt], np.c_[POINTS, IS_BOLT])


def test_labelled_ply_and_pcd(write, tmp_path):
    far = POINTS + 5_400_000
    write_labelled(tmp_path / "a.ply", far, IS_BOLT)
    assert_array_equal(np.column_stack(read_labelled(tmp_path / "a.ply")), np.c_[far, IS_BOLT])
    as_cloudcompare_saves = pcd(fields=(("label", "F4", 1), ("_", "U1", 12), *XYZ, ("_", "U1", 4)))
    assert not read_labelled(write("a.pcd", as_cloudcompare_saves))[1].any()


@pytest.mark.parametrize(
    ("content", "cause"),
    [("1 2 3 0 0 1\n", "named label"), ("1 2 3 0\n1 2 3 0.37\n", "point 2 has the label 0.37"), ("1 2 3 nan\n", "nan")],
)
def test_what_is_no_label_is_refused(write, content, cause):
    with pytest.raises(InputError, match=f"a.txt: .*{cause}"):
        read_labelled(write("a.txt", content))
