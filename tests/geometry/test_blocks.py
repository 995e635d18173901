import numpy as np
import pytest

from boltsight.geometry import blocks, lanes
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
