"""Inspection's kernels against plain NumPy."""

import numpy as np
import pytest

from boltsight.geometry.transforms import Transform
from boltsight.inspection.registration.reference_map import slopes_of
from boltsight.inspection.registration.rows import CountedPoints, Rows
from boltsight.inspection.registration.tracking import beam_search, smoother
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


def test_rows_that_are_parted_anywhere_join_to_the_same():
    points = RNG.uniform(0, 40, (4000, 3)).astype(np.float32)
    points = points[np.argsort(points[:, 1])]
    still = Transform(np.eye(3), np.zeros(3))
    whole = Rows.of(points, still)
    parted = Rows.of(points[:1234], still).followed_by(CountedPoints.of(points[1234:], still))
    assert (parted.starts.tolist(), parted.numbers.tolist()) == (whole.starts.tolist(), whole.numbers.tolist())
    assert parted.laid(parted.as_they_come()) == pytest.approx(points, abs=1e-4)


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
