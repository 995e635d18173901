"""Inspection's kernels against plain NumPy."""

import numpy as np
import pytest

from boltsight.geometry.transforms import Transform
from boltsight.inspection.registration.reference_map import slopes_of
from boltsight.inspection.registration.rows import Bands, Unsorted
from boltsight.inspection.registration.tracking import beam_search
from boltsight.reference.packed import STEP_MM, Packed

RNG = np.random.default_rng(0)


def test_packed_points_come_back_to_half_a_step():
    points = RNG.uniform(-300, 300, (5000, 3)).astype(np.float32)
    assert abs(Packed.of(points).unpacked() - points).max() < 0.51 * STEP_MM
    assert Packed.of(points[:0]).unpacked().shape == (0, 3)


@pytest.mark.parametrize("count", [1, 2, 3, 50])
def test_the_smooth_curve_is_the_least_squares_one(count):
    values, weights, stiffness = (
        RNG.normal(size=count),
        RNG.uniform(0.1, 2, count),
        RNG.uniform(0, 50, max(0, count - 2)),
    )
    bends = np.diff(np.eye(count), 2, axis=0)
    wanted = np.linalg.solve(np.diag(weights) + bends.T * stiffness @ bends, weights * values)
    assert beam_search.smooth(values, weights, stiffness) == pytest.approx(wanted)


def test_bands_that_are_parted_anywhere_join_to_the_same():
    points = RNG.uniform(0, 40, (4000, 3)).astype(np.float32)
    points, still = points[np.argsort(points[:, 1])], Transform(np.eye(3), np.zeros(3))
    whole, parted = (
        Bands.of(points, still),
        Bands.of(points[:1234], still).followed_by(Unsorted.of(points[1234:], still)),
    )
    assert (parted.starts.tolist(), parted.numbers.tolist()) == (whole.starts.tolist(), whole.numbers.tolist())
    in_place = parted.places(parted.numbers + 0.5, np.ones(len(parted)), np.zeros(len(parted)))
    assert parted.laid(in_place) == pytest.approx(points, abs=1e-4)


@pytest.mark.parametrize("speed", [0.6, 1.0, 1.5, -1.2])
def test_a_way_through_random_blocks_is_traced(speed):
    rng = np.random.default_rng(1)
    heights = (rng.random((80, 12)) < 0.3).repeat(6, axis=0).repeat(6, axis=1).astype(np.float32) * 4
    rows = (240 + speed * np.arange(130) + 6 * np.sin(np.arange(130) / 25)).round().astype(int)
    own = slopes_of(heights[rows, 3:-3].copy())
    path, _, agreed = beam_search.trace(own, slopes_of(heights), (243, 4), 8, np.sign(speed), False)
    assert abs(path[5:-5, :2] - np.c_[rows, 3 + 0 * rows][5:-5]).max() <= 2
    assert agreed > 110
