import numpy as np
import pytest

from boltsight import InputError
from boltsight.cloud import admit
from boltsight.formats.heightmap import HeightGrid, HeightMapFrame

POINTS = np.random.default_rng(0).uniform(1, 90, (500, 3))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_what_is_no_measurement_is_left_out_and_counted(dtype):
    junk = [[np.nan, 1, 1], [1, np.inf, 1], [0, 0, 0], [5, 5, -32.768], [5, 5, -999.9999], [5, 5, -99999.9999]]
    cloud = admit(np.vstack([junk, POINTS]).astype(dtype), "mm")
    assert cloud.invalid == 6
    assert cloud.rows.tolist() == list(range(6, 506))
    np.testing.assert_allclose(cloud.points + cloud.origin, POINTS, atol=1e-4)


def test_map_coordinates_keep_their_detail_beside_a_far_stray():
    far = np.vstack([[[1e9, 1e9, 1e9]], POINTS / 1000 + (500_000, 5_400_000, 0)])
    cloud = admit(far, "m")
    np.testing.assert_allclose(cloud.points[1:] - cloud.points[1], POINTS - POINTS[0], atol=1e-4)
    np.testing.assert_allclose(cloud.to_input(cloud.points[7]), far[7], rtol=0, atol=1e-7)


def test_the_origin_is_found_where_nearly_all_rows_are_empty():
    rows = np.zeros((200_000, 3))
    rows[1:501] = POINTS + 1e6
    assert abs(admit(rows, "mm").points).max() < 60


@pytest.mark.parametrize("columns", [4, 6, 32])
def test_points_may_have_further_columns(columns):
    wide = np.column_stack([POINTS, np.ones((500, columns - 3))])
    np.testing.assert_array_equal(admit(wide, "mm").points, admit(POINTS, "mm").points)


def test_any_layout_gives_the_same_cloud():
    grid = np.dstack([POINTS.reshape(20, 25, 3), np.ones((20, 25))]).astype(">f8")
    grid.flags.writeable = False
    np.testing.assert_array_equal(admit(grid, "mm").points, admit(POINTS, "mm").points)


@pytest.mark.parametrize(
    ("points", "units", "cause"),
    [
        (POINTS[:, :2], "mm", "shape"),
        (POINTS.ravel(), "mm", "shape"),
        (np.full((150, 200), 400, np.uint16), "mm", "from_grid with its intrinsics or its scale"),
        (np.full((1, 150, 200), 400.0), "mm", "from_grid"),
        (POINTS.T, "mm", r"not \(3, 500\)"),
        (POINTS.astype(str), "mm", "numbers"),
        (POINTS, "inch", "inch"),
        (np.broadcast_to(POINTS[0], (60_000_000, 3)), "mm", "limit"),
    ],
)
def test_bad_input_names_its_cause(points, units, cause):
    with pytest.raises(InputError, match=cause):
        admit(points, units)


@pytest.mark.parametrize("shape", [(0, 5), (5, 0), (1, 1), (37, 11), (300, 701)])
def test_a_height_map_gives_the_cloud_of_its_points_without_making_them(shape):
    heights = np.random.default_rng(0).integers(0, 20, shape).astype(np.uint16)
    rows, columns = np.indices(shape).reshape(2, -1)
    points = np.column_stack([columns * 0.4 - 9, rows * 0.5, np.where(heights, heights * 0.01, np.nan).ravel()])
    frame = HeightMapFrame.of(HeightGrid(heights, (0.4, 0.5, 0.01), (-9, 0, 0)))
    for cells in (slice(3, 30), slice(13, 13), slice(None, None, 7)):
        np.testing.assert_array_equal(frame.table[cells], points[cells])
    _assert_same_cloud(admit(frame.table, "mm"), admit(points, "mm"))
    assert (frame.count, frame.without_points.count, "points" in vars(frame)) == (heights.size, 0, False)
    np.testing.assert_array_equal(frame.points, points)


@pytest.mark.parametrize("markers", [(), (-32.768, 2.0)])
def test_a_grid_leaves_out_what_a_list_of_its_points_does(markers):
    heights = np.random.default_rng(0).choice([0, 1, 2, np.nan, np.inf, 1e30, -32.768], (9, 13))
    heights[2, 3] = 0  # which lies at (0, 0, 0)
    grid = HeightGrid(heights, (1, 1, 1), (-3, -2, 0))
    cloud = admit(grid, "m", markers=markers)
    _assert_same_cloud(cloud, admit(grid[:], "m", markers=markers))
    assert cloud.count == np.isin(heights, [0, 1] if markers else [0, 1, 2]).sum() - 1


def _assert_same_cloud(cloud, other):
    for name in ("points", "rows", "count", "invalid", "origin", "mm_per_unit"):
        np.testing.assert_array_equal(getattr(cloud, name), getattr(other, name), name)
