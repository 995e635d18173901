"""Inspection's kernels against plain NumPy."""

from itertools import product

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from boltsight.geometry.transforms import Transform
from boltsight.inspection.changes.steps import MOVING, HeightRanges, new_steps
from boltsight.inspection.registration import filters
from boltsight.inspection.registration.moved_parts import shift_of
from boltsight.inspection.registration.reference_map import ACROSS, FULL_SLOPE, MIXED, NO_SLOPE, ReferenceMap, slopes_of
from boltsight.inspection.registration.residual_map import SHAPE_ROWS, ResidualMap
from boltsight.inspection.registration.sorting import in_rows
from boltsight.inspection.registration.tracking import beam_search, fitting, gains, paths, smoother
from boltsight.inspection.registration.tracking.window import Anchor, Window
from boltsight.reference.packed import STEP_MM, Packed

RNG = np.random.default_rng(0)


def test_packed_points_come_back_to_half_a_step():
    points = RNG.uniform(-300, 300, (5000, 3)).astype(np.float32)
    assert abs(Packed.of(points).unpacked() - points).max() < 0.51 * STEP_MM
    assert Packed.of(points[:0]).unpacked().shape == (0, 3)


@pytest.mark.parametrize("count", [1, 2, 3, 50])
def test_the_smooth_curve_and_its_variances_are_those_of_least_squares(count):
    values = RNG.normal(size=count)
    weights = RNG.uniform(0.1, 2, count)
    stiffness = RNG.uniform(0, 50, max(0, count - 2))
    steps, bends = np.diff(np.eye(count), axis=0), np.diff(np.eye(count), 2, axis=0)
    covariance = np.linalg.inv(np.diag(weights) + bends.T * stiffness @ bends)
    curve = smoother.smooth(values, weights, stiffness)
    assert curve.values == pytest.approx(covariance @ (weights * values))
    assert curve.variances == pytest.approx(np.diag(covariance))
    assert curve.slope_variances[:-1] == pytest.approx(np.diag(steps @ covariance @ steps.T))


def test_a_curve_is_less_sure_where_it_bends_unseen():
    rows = np.arange(120.0)
    weights = np.where(abs(rows - 60) > 15, 10.0, 0.0)
    steady, halting = (smoother.robust_curve(ys, ys, weights, np.ones(120)) for ys in (rows, np.minimum(rows, 60)))
    assert halting.variances[60] > 10 * steady.variances[60] > 10 * steady.variances[20]


def test_a_cruising_curve_does_not_follow_an_excursion_but_follows_a_lasting_change_of_speed():
    rows = np.arange(200.0)
    excursion, braking = rows + np.interp(rows, [85, 100, 115], [0, 4, 0]), np.minimum(rows, 60 + 0.4 * rows)
    cruising, braked = (
        smoother.robust_curve(ys, ys, np.full(200, 10.0), smoother.freedom_of(ys, np.gradient(ys))).values
        for ys in (excursion, braking)
    )
    assert abs(np.diff(cruising) - 1).max() < 0.15 < abs(np.diff(excursion) - 1).max()
    assert abs(braked - braking).max() < 0.5


def _heads(*places):
    rows, columns = np.mgrid[:60, :60]
    return slopes_of(sum(4 * (np.hypot(rows - row, columns - column) < 4) for row, column in places).astype(np.float32))


@pytest.mark.parametrize(
    ("stored", "scanned", "shift"),
    [
        ([(30, 30)], [(30, 30)], (0, 0)),
        ([(30, 30)], [(36, 27)], (6, -3)),
        ([(30, 30)], [(5, 5)], (0, 0)),
        ([(30, 30), (30, 44)], [(30, 27), (30, 41)], (0, -3)),
        # Its own head is lost, and its neighbour has come nearer.
        ([(30, 30), (30, 42)], [(30, 37)], (0, 0)),
    ],
)
def test_a_head_is_followed_to_where_its_part_has_moved_but_not_onto_a_neighbour(stored, scanned, shift):
    assert shift_of(_heads(*scanned), _heads(*stored), 30, 30, 6) == shift


@pytest.mark.parametrize(("down", "across"), [(0, 0), (1, 1), (4, 0), (2, 30)])
@pytest.mark.parametrize("columns", [3, 16, 21])
def test_the_extremes_near_a_cell_leave_out_holes(down, across, columns):
    image = np.where(RNG.random((12, columns)) < 0.6, np.nan, RNG.normal(size=(12, columns))).astype(np.float32)
    padded = np.pad(image, ((down, down), (across, across)), constant_values=np.nan)
    windows = sliding_window_view(padded, (2 * down + 1, 2 * across + 1))
    np.testing.assert_array_equal(filters.lowest_near(image, down, across), np.fmin.reduce(windows, axis=(2, 3)))
    np.testing.assert_array_equal(filters.highest_near(image, down, across), np.fmax.reduce(windows, axis=(2, 3)))


@pytest.mark.parametrize(("own_columns", "stored_columns"), [(5, 9), (32, 32), (70, 45)])
def test_a_rows_gain_is_what_the_map_explains_of_its_slopes(own_columns, stored_columns):
    scan, stored = (
        np.where(RNG.random(shape) < 0.2, NO_SLOPE, RNG.integers(-FULL_SLOPE, FULL_SLOPE + 1, shape)).astype(np.int8)
        for shape in ((2, 3, own_columns), (4, 3, stored_columns))
    )
    rows, shifts = np.arange(-1, 5), np.arange(-80, 60, 3)
    wanted = np.zeros((len(rows), len(shifts)))
    for row, (at, shift) in product(range(4), enumerate(shifts)):
        columns = np.arange(max(0, -shift), min(own_columns, stored_columns - shift))
        pair = np.array([scan[1][:, columns], stored[row][:, columns + shift]], int)
        own, theirs = pair * (pair != NO_SLOPE).all(axis=0)
        forward, backward = ((abs(own) - abs(own - sign * theirs)).sum(axis=1) for sign in (1, -1))
        wanted[row + 1, at] = forward[ACROSS] + max(forward[MIXED], backward[MIXED])
    assert gains.gains_anywhere(scan, 1, stored, rows, shifts).tolist() == wanted.tolist()


def _random_blocks():
    return (np.random.default_rng(1).random((80, 12)) < 0.3).repeat(6, axis=0).repeat(6, axis=1).astype(np.float32) * 4


@pytest.mark.parametrize("speed", [0.6, 1.0, 1.5, -1.2])
def test_a_path_through_random_blocks_is_traced(speed):
    heights = _random_blocks()
    rows = (240 + speed * np.arange(130) + 6 * np.sin(np.arange(130) / 25)).round().astype(int)
    scan = slopes_of(heights[rows, 3:-3].copy())
    steps, _, settled = beam_search.trace(scan, slopes_of(heights), 243, 4, 8, np.sign(speed), beam_search.Speeds())
    assert abs(steps["row"] - rows)[5:-5].max() <= 2
    assert abs(steps["shift"] - 3)[5:-5].max() <= 2
    assert settled > 110


def test_a_path_that_fits_badly_keeps_no_anchor_from_being_tried():
    heights, still = _random_blocks(), Transform(np.eye(3), np.zeros(3))
    y, x = np.mgrid[240.25:360:0.5, 0.25:72:0.5].reshape(2, -1)
    points = np.column_stack([x, y, heights[y.astype(int), x.astype(int)]]).astype(np.float32)
    window, reference_map = Window(in_rows(points, still), 72, is_last=True), ReferenceMap(still, heights)
    anchor = Anchor(0, reference_map, 240, window.first_column, 1)
    too_slow = window.through(anchor, len(window), beam_search.Speeds(0.5, 0.5, 0.02), 0.5)
    (found,) = paths.search(window, [anchor], [paths.Path(window, reference_map, too_slow, fitting.NO_START)])
    assert found.ys[10:-10] == pytest.approx(np.arange(250.5, 350), abs=0.5)


def test_a_path_has_a_rival_where_the_shapes_repeat_and_only_there():
    heights = _random_blocks()
    repeating = np.tile(heights[:12], (40, 1))
    odds = [
        beam_search.trace(slopes_of(each[240:340]), slopes_of(each), 240, 0, 14, 1.0, beam_search.Speeds()).steps[
            "rival_odds"
        ]
        for each in (heights, repeating)
    ]
    assert odds[0][10:].max() < 0.001
    assert odds[1][10:].min() > 0.5


@pytest.mark.parametrize("count", [2, 3, 50])
def test_the_gradient_and_the_median_are_numpys(count):
    values = np.random.default_rng(count).normal(size=count)
    assert smoother.gradient(values) == pytest.approx(np.gradient(values))
    assert filters.median(np.r_[np.nan, values, np.nan]) == pytest.approx(np.median(values), abs=1e-6)
    assert np.isnan(filters.median(values[:0]))


@pytest.mark.parametrize("rows", [1, 2, 30, 200])
def test_an_excursion_gives_way_to_the_running_median_of_the_shifts(rows):
    steps = np.zeros(rows, beam_search.STEP)
    steps["shift"] = shifts = np.random.default_rng(rows).integers(-1, 2, rows).cumsum()
    usual = np.median(sliding_window_view(np.pad(shifts, SHAPE_ROWS, "reflect"), 2 * SHAPE_ROWS + 1), axis=1)
    fitting._drop_excursions(steps)
    assert steps["shift"].tolist() == np.where(abs(shifts - usual) > 1, usual, shifts).tolist()


def test_a_few_cells_get_the_steps_that_they_get_among_all():
    rng = np.random.default_rng(1)
    before = rng.normal(0, 0.3, (60, 70))
    now = np.where(rng.random(before.shape) < 0.05, np.nan, before)
    now[10:16, 20:27] += 8
    now[55:, :5] += 8
    own, other = HeightRanges.of(now), HeightRanges.of(before)
    among_all = new_steps(own, other, np.ones(now.shape, bool), MOVING)
    row_by_row = [new_steps(own, other, np.indices(now.shape)[0] == row, MOVING) for row in range(len(now))]
    assert len(among_all) > 20
    assert np.concatenate(row_by_row).tolist() == among_all.tolist()


def test_a_residual_map_finds_its_plane_and_a_block_that_rides_over_it():
    rows, columns = np.indices((75, 90)) + 0.5
    stored = np.zeros(rows.shape, np.float32)
    heights = (3 + 0.02 * columns - 0.01 * rows).astype(np.float32)
    heights[14:28, 28:42] += 1.5
    heights[56:] = np.nan
    residuals = ResidualMap(heights, stored, slopes_of(stored), slopes_of(stored))
    assert residuals.plane.at(columns, rows)[:56] == pytest.approx((3 + 0.02 * columns - 0.01 * rows)[:56], abs=0.1)
    assert residuals.springs_at(np.array([[35, 21], [7, 7], [7, 70]])) == pytest.approx([1.5, 0, 0], abs=0.1)
