"""The faults that training adds to a patch."""

import numpy as np

from boltsight.bolts.classify.patches import RINGS, unroll
from boltsight_training.bolts.degradation import unroll_degraded


def disc(spacing):
    """A head of one radius, one radius over its seat."""
    x, y = np.mgrid[-2.9:2.9:spacing, -2.9:2.9:spacing].reshape(2, -1)
    return np.column_stack([x, y, np.where(np.hypot(x, y) < 1, 0, -1)]).astype(np.float32)


def drawn(points, count=200):
    rng = np.random.default_rng(0)
    return np.array([unroll_degraded(rng, points, 10)[0]["rings"] for _ in range(count)])


def test_a_dense_patch_gets_ripples_and_ragged_edges_but_stays_a_head():
    heights, nearness = drawn(disc(0.05)).swapaxes(0, 1)
    is_rippled = heights[:, RINGS < 0.7].std(axis=(1, 2)) > 0
    assert 0.25 < is_rippled.mean() < 0.55
    assert abs(heights[:, RINGS < 0.7]).max() < 0.3
    assert (heights[:, RINGS < 0.95] < -0.5).any()
    assert not heights[nearness == 0].any()


def test_a_coarse_patch_only_loses_one_side_and_keeps_half_of_its_head():
    points = disc(0.15)
    whole = unroll(points, 10)[0]["rings"]
    images = drawn(points)
    is_seen = images[:, 1] > 0
    assert 0.05 < (~is_seen.all(axis=(1, 2))).mean() < 0.2
    assert is_seen[:, RINGS < 1].mean(axis=2).min() > 0.5
    assert set(np.unique(images[:, 0])) == set(np.unique(whole[0]))
