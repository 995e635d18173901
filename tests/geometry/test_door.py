import numpy as np
import pytest

from boltsight.cloud import admit


@pytest.mark.parametrize("threads", [1, 3])
def test_threads_close_the_gaps_that_invalid_rows_leave(use_threads, threads):
    use_threads(threads)
    random = np.random.default_rng(0)
    points, markers = random.uniform(20, 90, (250_000, 3)), np.arange(1.0, 11)
    faults = random.integers(6, size=len(points))
    faults[80_000:170_000] = 0
    points[faults == 0], points[faults == 1] = np.nan, 0
    points[faults == 2, 2] = random.choice(markers, (faults == 2).sum())
    cloud = admit(points, "mm", markers=markers)
    assert np.array_equal(cloud.rows, np.flatnonzero(faults > 2))
    assert np.allclose(cloud.points + cloud.origin, points[faults > 2], rtol=0, atol=1e-5)
