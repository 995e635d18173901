import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.spatial import KDTree

from boltsight.errors import InputError
from boltsight.geometry import Index, ball_query, knn, nearest


@pytest.mark.parametrize("k", [1, 3, 5, 16, 17, 50])
def test_knn_matches_brute_force(cloud, squares, k):
    indices, found = knn(cloud, k)
    table = squares(cloud, cloud)
    assert np.array_equal(found, np.sort(table)[:, :k])
    assert np.array_equal(found, np.take_along_axis(table, indices, 1))
    assert np.array_equal(indices[:, 0], np.arange(len(cloud)))
    assert np.diff(np.sort(indices)).all()


@pytest.mark.parametrize("k", [1, 4, 16, 33])
def test_nearest_matches_brute_force(cloud, squares, k):
    queries = np.r_[cloud[::7], np.random.default_rng(1).normal(0, 3, (90, 3)), [[-1e9, 0, 0]]].astype(np.float32)
    indices, found = nearest(cloud, queries, k)
    table = squares(queries, cloud)
    assert np.array_equal(found, np.sort(table)[:, :k])
    assert np.array_equal(found, np.take_along_axis(table, indices, 1))
    assert np.diff(np.sort(indices)).all()


@given(
    arrays(np.float32, st.tuples(st.integers(1, 90), st.just(3)), elements=st.floats(-(2**40), 2**40, width=32)),
    st.integers(1, 40),
)
def test_knn_of_any_cloud(points, k):
    exact = ((points[:, None].astype(float) - points) ** 2).sum(axis=2)
    assert np.allclose(knn(points, k)[1], np.sort(exact)[:, :k], rtol=1e-5, atol=1e-37)


def test_a_threaded_search_is_exact(sheet, use_threads):
    use_threads(3)
    points, peer = np.r_[sheet, np.float32([[1e9, 0, 0]])], KDTree(np.r_[sheet, [[1e9, 0, 0]]])
    assert np.allclose(np.sqrt(knn(points, 16)[1]), peer.query(points, 16)[0], rtol=1e-5)
    assert np.allclose(np.sqrt(nearest(points, points + 0.3, 2)[1]), peer.query(points + 0.3, 2)[0], rtol=1e-5)


@pytest.mark.parametrize("max_distance", [0.0, 0.25, 1.0])
@pytest.mark.parametrize("k", [1, 6])
def test_an_index_leaves_out_what_is_too_far(cloud, squares, k, max_distance):
    queries = np.r_[cloud[::5], cloud[::9] + np.float32(0.25)]
    indices, found = Index(cloud).nearest(queries, k, max_distance)
    expected = np.sort(squares(queries, cloud))[:, :k]
    assert np.array_equal(found, np.where(expected <= max_distance**2, expected, np.inf))
    assert np.array_equal(indices < 0, np.isinf(found))


@pytest.mark.parametrize("radius", [0.0, 0.25, 2.0])
def test_balls_match_brute_force(cloud, squares, radius):
    centers = np.r_[cloud[::11], np.float32([[0.1, 0.2, 40]])]
    for chosen, row in zip(ball_query(cloud, centers, radius, 12), squares(centers, cloud), strict=True):
        inside = set(np.flatnonzero(row <= radius**2))
        if inside:
            assert set(chosen) <= inside
            assert len(set(chosen)) == min(12, len(inside))
        else:
            assert (row[chosen] == row.min()).all()


def test_a_full_ball_is_covered_evenly(sheet):
    centers = sheet[(abs(sheet[:, 0] - 13) < 5) & (abs(sheet[:, 1]) < 20)][::20]
    offsets = sheet[ball_query(sheet, centers, 4.0, 16)] - centers[:, None]
    assert np.linalg.norm(offsets.mean(axis=1), axis=1).max() < 1.2
    assert np.linalg.norm(offsets, axis=2).mean() == pytest.approx(2 / 3 * 4, rel=0.05)


def test_empty_searches():
    none, some = np.empty((0, 3)), np.eye(3)
    assert knn(none, 4)[0].shape == (0, 0)
    assert nearest(some, none, 2)[0].shape == (0, 2)
    assert nearest(none, some, 2)[1].shape == (3, 0)
    assert ball_query(some, none, 1.0, 4).shape == (0, 4)
    with pytest.raises(InputError, match="at least one point"):
        ball_query(none, some, 1.0, 4)
