"""A scan's rows, made from a grid and from a list of points, against NumPy."""

import numpy as np
import pytest

from boltsight.geometry.grids import Grid
from boltsight.geometry.height_maps import height_image
from boltsight.geometry.transforms import Transform, rotation_by
from boltsight.inspection.registration import registered_scan
from boltsight.inspection.registration.sorting import in_rows

STILL = Transform(np.eye(3), np.zeros(3))
FORMS = pytest.mark.parametrize("form", ["grid", "scan lines", "shuffled"])


def grid_of(xs, ys, heights, holes=0.0):
    xs, ys = np.float32(xs), np.float32(ys)
    zs = np.float32(heights(*np.meshgrid(xs, ys)))
    zs[np.random.default_rng(0).random(zs.shape) < holes] = np.nan
    return Grid(xs, ys, zs, np.isfinite(zs).sum(axis=1))


def given_as(form, grid):
    points = grid.listed().points
    return {"grid": grid, "scan lines": points, "shuffled": np.random.default_rng(1).permutation(points)}[form]


def rough(x, _):
    return np.random.default_rng(2).uniform(-9, 9, x.shape)


def in_order(points):
    """Of points that lie on a grid, whatever float32 has rounded."""
    return points[np.lexsort(np.round(points[:, :2].T * 20))]


def all_points(rows):
    return in_order(rows.laid(rows.as_they_come()) + np.array([0, rows.numbers[0], 0]))


@FORMS
@pytest.mark.parametrize("linear", [np.eye(3), np.diag([-2.0, -1, 3]), rotation_by(np.array([0, 0, np.pi / 2]))])
def test_rows_hold_each_point_once(form, linear):
    grid = grid_of(np.arange(0.1, 9, 0.2), np.arange(0.1, 30, 0.2), rough, holes=0.3)
    to_cells = Transform(linear, np.array([5.0, -700, 2]))
    rows = in_rows(given_as(form, grid), to_cells)
    assert all_points(rows) == pytest.approx(in_order(to_cells(grid.listed().points)), abs=1e-3)
    assert rows.count == grid.counts.sum()


@pytest.mark.parametrize("forms", [("grid", "grid"), ("grid", "shuffled"), ("scan lines", "grid")])
@pytest.mark.parametrize(("end", "start"), [(52, 52), (50, 50), (52, 83)], ids=["within a row", "between two", "gap"])
def test_rows_that_are_parted_anywhere_join_to_the_same(forms, end, start):
    grid = grid_of(np.arange(0.1, 9, 0.2), np.arange(0.1, 30, 0.2), rough, holes=0.3)
    first = Grid(grid.xs, grid.ys[:end], grid.zs[:end], grid.counts[:end])
    parts = first, grid.from_line(start)
    joined = in_rows(given_as(forms[0], parts[0]), STILL).followed_by(in_rows(given_as(forms[1], parts[1]), STILL))
    assert joined.numbers.tolist() == list(range(30))
    expected = np.concatenate([each.listed().points for each in parts])
    assert all_points(joined) == pytest.approx(in_order(expected), abs=1e-4)


@pytest.mark.parametrize("form", ["grid", "scan lines"])
def test_the_same_points_are_sampled_wherever_a_row_was_parted(form):
    grid = grid_of(np.arange(0.1, 31, 0.2), np.arange(0.1, 30, 0.2), rough, holes=0.3)
    first = Grid(grid.xs, grid.ys[:52], grid.zs[:52], grid.counts[:52])
    parted = in_rows(given_as(form, first), STILL).followed_by(in_rows(given_as(form, grid.from_line(52)), STILL))
    assert parted.sample() == pytest.approx(in_rows(given_as(form, grid), STILL).sample(), abs=1e-4)


def test_rows_that_were_left_out_take_no_room_once_more_follow():
    grid = grid_of(np.arange(0.1, 9, 0.2), np.arange(0.1, 300, 0.2), rough)
    rows = in_rows(grid, STILL).only(np.array([3, 4, 299]))
    joined = rows.followed_by(in_rows(grid.from_line(1495), Transform(np.eye(3), np.array([0.0, 1, 0]))))
    assert joined.numbers.tolist() == [3, 4, 299, 300]
    assert joined.count == 20 * 45 > len(joined.coordinates.zs) - 45


@FORMS
def test_rows_of_strays_before_and_after_the_rest_are_left_out(form):
    grid = grid_of(np.arange(0.1, 9, 0.2), [-3e6, -40.5, *np.arange(0.1, 30, 0.2), 77.5], rough)
    grid.zs[[1, -1], 2:] = np.nan
    grid.counts[[1, -1]] = 2
    assert in_rows(given_as(form, grid), STILL).numbers.tolist() == list(range(30))


@FORMS
@pytest.mark.parametrize("step", [1, 2, 5])
def test_the_height_map_of_rows_is_that_of_their_points(form, step):
    places = np.arange(0.1, 30, 0.125)
    grid = grid_of(places[:160], places, lambda x, y: 0.1 * x + 0.2 * y + 5 * (x > 10), holes=0.1)
    rows = in_rows(given_as(form, grid), STILL)
    heights = rows.heights(rows.as_they_come(), (9 * step + 1) ** -0.5, 31, 18)
    expected = height_image(grid.listed().points, 31, 18)
    np.testing.assert_allclose(heights, expected, atol=0.001 if step == 1 else 0.1)


@pytest.mark.parametrize("form", ["grid", "scan lines"])
def test_a_sample_spans_the_width_where_its_step_divides_the_columns(form):
    rows = in_rows(given_as(form, grid_of(np.arange(400), np.arange(0, 74.9, 0.1), rough)), STILL)
    assert np.ptp(rows.sample()[:, 0]) > 390


@FORMS
@pytest.mark.parametrize("center", [(70.0, 14.0, 1.0), (6.0, 3.0, -8.0), (149.0, 28.0, 8.0)])
def test_the_points_in_a_cylinder_are_those_that_numpy_finds(form, center):
    grid = grid_of(np.arange(0.01, 150, 0.2), np.arange(0.01, 30, 0.2), rough, holes=0.1)
    rows = in_rows(given_as(form, grid), STILL)
    places = rows.as_they_come(shift=3.0)
    places["cos"], places["sin"], places["slide"], places["rise"] = np.cos(0.07), np.sin(0.07), 0.5, 0.07 * center[0]
    axis = (0.6, 0.0, 0.8)
    cylinder = registered_scan._Cylinder(center, axis, reach_mm=20.0, height_mm=12.0)
    found = registered_scan._in_cylinder(rows.at(places), np.arange(30) + 0.5, cylinder, np.eye(3) / 3, 3 * np.eye(3))
    offsets = 3 * (rows.laid(places) - center)
    is_inside = (np.linalg.norm(np.cross(offsets, axis), axis=1) < 20) & (abs(offsets @ axis) < 12)
    assert len(found) > 100
    assert found == pytest.approx(offsets[is_inside], abs=1e-3)
