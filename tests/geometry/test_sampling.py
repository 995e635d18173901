import numpy as np
import pytest

from boltsight.errors import InputError
from boltsight.geometry import awgf, farthest_points, ffps_kp, monte_carlo, nearest

SAMPLERS = [farthest_points, ffps_kp, monte_carlo]


def assert_farthest_first(points, order, squares):
    assert order[0] == 0
    reach = squares(points[:1], points)[0]
    for index in order[1:]:
        assert reach[index] == reach.max()
        reach = np.minimum(reach, squares(points[index, None], points)[0])


def test_each_sample_is_the_farthest(cloud, squares):
    assert_farthest_first(cloud, farthest_points(cloud, len(cloud)), squares)


def test_each_sample_of_a_large_cloud_is_the_farthest(sheet, squares):
    order = farthest_points(sheet, 150)
    assert_farthest_first(sheet, order, squares)
    assert np.array_equal(farthest_points(sheet, 40), order[:40])


@pytest.mark.parametrize("sample", SAMPLERS)
@pytest.mark.parametrize("n", [0, 1, 4, 100, 199, 2000])
def test_no_index_repeats_until_all_have_come(cloud, sample, n):
    chosen = sample(cloud, n)
    assert chosen.shape == (n,) and chosen.dtype == np.int32
    assert len(set(chosen) & set(range(len(cloud)))) == min(n, len(cloud))
    assert np.array_equal(chosen, np.resize(chosen[: len(cloud)], n))


@pytest.mark.parametrize("sample", SAMPLERS)
def test_nothing_cannot_be_sampled(sample):
    assert len(sample(np.empty((0, 3)), 0)) == 0
    with pytest.raises(InputError, match="no points"):
        sample(np.empty((0, 3)), 1)


def test_ffps_kp_samples_each_octant_by_its_share(sheet):
    points = sheet[::13] ** 3
    curvature = np.random.default_rng(0).random(len(points))
    keys, others = np.split(ffps_kp(points, 256, curvature), [32])
    assert (curvature[keys] >= np.quantile(curvature, 0.97)).all()
    rest = np.setdiff1d(np.arange(len(points)), keys)
    octants = (points > (points.min(axis=0) + points.max(axis=0)) / 2) @ [1, 2, 4]
    for octant in np.unique(octants):
        members, chosen = rest[octants[rest] == octant], others[octants[others] == octant]
        assert abs(len(chosen) - 224 * len(members) / len(rest)) < 1
        assert np.array_equal(chosen, members[farthest_points(points[members], len(chosen))])


def test_key_points_spread_along_the_crease_and_leave_strays_out(sheet):
    strays = np.random.default_rng(0).uniform([-27, -27, 35], [27, 27, 60], (150, 3))
    points = np.r_[awgf(sheet), strays.astype(np.float32)]
    chosen = ffps_kp(points, 2048)
    keys = points[chosen[:256]]
    assert (chosen[:256] < len(sheet)).all()
    on_crease = keys[abs(keys[:, 0]) < 0.5]
    assert len(on_crease) > 40
    assert np.diff(np.sort(np.r_[-27, on_crease[:, 1], 27])).max() < 2.5
    assert nearest(points[chosen], sheet, 1)[1].max() < 2.5**2


def test_monte_carlo_is_seeded_and_even(sheet):
    chosen = monte_carlo(sheet, 5000, seed=3)
    assert np.array_equal(chosen, monte_carlo(sheet, 5000, seed=3))
    assert not np.array_equal(chosen, monte_carlo(sheet, 5000, seed=4))
    assert np.histogram(chosen, 10, (0, len(sheet)))[0] == pytest.approx([500] * 10, abs=90)
