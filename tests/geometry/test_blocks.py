import numpy as np
import pytest

from boltsight.geometry import blocks, lanes, rings
from boltsight.jit import kernel


@kernel
def bearings_above(points, heights, least):
    """Each row's bearing, and the rows whose z plus height is above `least`."""
    bearings, found, count = np.empty(len(points) + 8, np.float32), np.empty(len(points) + 8, np.int32), 0
    for first in range(0, len(points), 8):
        x, y, z = blocks.rows(points, first)
        lanes.store(bearings, first, blocks.bearings(x, y))
        above = ~(z + blocks.entries(heights, first) <= least) & blocks.present(len(points) - first)
        count = blocks.append_where(found, count, above, first)
    return bearings[: len(points)], found[:count]


@pytest.mark.parametrize("count", [0, 1, 7, 8, 9, 1003])
def test_blocks_cover_each_row_once(count):
    random = np.random.default_rng(count)
    points, heights = random.normal(size=(count, 3)).astype(np.float32), random.random(count, np.float32)
    points[::5, 0], points[::7, 1] = 0, 0
    bearings, rows = bearings_above(points, heights, -0.25)
    assert np.allclose(bearings, np.arctan2(points[:, 1], points[:, 0]), rtol=0, atol=1e-6)
    assert np.array_equal(rows, np.flatnonzero(points[:, 2] + heights > -0.25))


def test_a_strided_array_does_not_compile():
    with pytest.raises(TypeError, match="contiguous"):
        bearings_above(np.ones((9, 4), np.float32)[:, :3], np.ones(9, np.float32), 0.0)


@pytest.mark.parametrize("levels", [1, 3, 1000])
def test_a_mean_of_ranks_is_that_of_the_sorted_values(levels):
    rng = np.random.default_rng(levels)
    for count in (1, 2, 7, 100, 1001):
        values = rng.integers(levels, size=count).astype(np.float32)
        first = int(rng.integers(count))
        end = int(rng.integers(first, count)) + 1
        assert blocks.mean_of_ranks(values.copy(), first, end) == pytest.approx(np.sort(values)[first:end].mean())
        assert blocks.median(values.copy()) == np.sort(values)[count // 2]


@kernel
def logs_of_chosen(values, places, mask):
    rows, chosen = np.zeros((8, 3), np.float32), lanes.load_each(values, lanes.load(places, 0, 8), 1)
    return rows[: blocks.append_rows(rows, 0, mask, chosen, blocks.log(chosen), chosen * 2)]


@pytest.mark.parametrize("mask", [0, 0b10010110, 255])
def test_lanes_are_gathered_and_appended_as_rows(mask):
    rng = np.random.default_rng(0)
    values, places = np.exp(rng.uniform(-9, 9, 50)).astype(np.float32), rng.integers(50, size=8, dtype=np.int32)
    chosen = values[places][mask >> np.arange(8) & 1 > 0]
    want = np.column_stack([chosen, np.log(chosen), 2 * chosen])
    np.testing.assert_allclose(logs_of_chosen(values, places, mask), want, atol=1e-5)


@pytest.mark.parametrize("count", [0, 5, 8, 1001])
def test_the_points_in_a_ring_are_counted(count):
    points = np.random.default_rng(count).uniform(-4, 4, (count, 3)).astype(np.float32)
    radial = np.hypot(points[:, 0], points[:, 1])
    assert rings.count_in_ring(points, 0.0, 3.0) == np.count_nonzero(radial < 3)
    assert rings.count_in_ring(points, 1.0, 3.0) == np.count_nonzero((radial >= 1) & (radial < 3))
