"""The steps that kernels share, against NumPy."""

import numpy as np
import pytest

from boltsight.geometry import blocks, lanes
from boltsight.jit import kernel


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
