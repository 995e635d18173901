import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from boltsight.errors import InputError
from boltsight.geometry import euclidean_clusters, fit_plane, remove_plane, spacing, voxel_grid


def by_first_appearance(keys):
    _, firsts, inverse = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[inverse.ravel()]


@pytest.mark.parametrize("radius", [0.0, 0.1, 0.25, 0.5, 3.0, 1e12])
def test_clusters_are_the_connected_components(cloud, squares, radius):
    components = connected_components(squares(cloud, cloud) <= np.float32(radius**2))[1]
    assert np.array_equal(euclidean_clusters(cloud, radius), by_first_appearance(components))


@pytest.mark.parametrize("radius", [0.75, 0.875, 1.25])
def test_threaded_clusters_around_the_percolation_threshold(use_threads, radius):
    use_threads(3)
    points = np.random.default_rng(0).integers(0, 27 * 64, (20_000, 3)).astype(np.float32) / 64  # exact distances
    tree = KDTree(points)
    pairs = tree.sparse_distance_matrix(tree, radius, output_type="coo_matrix")
    pairs.data[:] = 1
    assert np.array_equal(euclidean_clusters(points, radius), by_first_appearance(connected_components(pairs)[1]))


def assert_voxels(points, size):
    voxels = voxel_grid(points, size)
    expected = by_first_appearance(np.floor(points / size) + 0.0)
    assert np.array_equal(voxels.of_point, expected)
    assert np.array_equal(voxels.counts, np.bincount(expected))
    means = np.stack([np.bincount(expected, column) for column in points.T], axis=1) / voxels.counts[:, None]
    assert np.allclose(voxels.centroids, means, rtol=2e-7, atol=2e-7 * size)
    chosen = np.arange(len(voxels.counts))[:: -(1 + len(voxels.counts) // 20)]
    assert np.array_equal(voxels.members(chosen), np.concatenate([np.flatnonzero(expected == v) for v in chosen]))


@pytest.mark.parametrize("size", [2.0**-6, 0.5, 64.0])
def test_voxels_match_a_sort(cloud, size):
    assert_voxels(cloud, size)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("size", [0.125, 2.0])
def test_voxels_of_a_large_shuffled_cloud(sheet, use_threads, threads, size):
    use_threads(threads)
    assert_voxels(np.random.default_rng(0).permutation(sheet), size)


def test_far_voxels_keep_their_corner_at_zero():
    points = np.array([500_000, 5_400_000, 0]) + np.array([[0.1, 0.1, 0.1], [0.4, 0.4, 0.4], [0.6, 0.4, 0.4]])
    voxels = voxel_grid(points, 0.5)
    assert voxels.of_point.tolist() == [0, 0, 1]
    assert np.allclose(voxels.centroids, [points[:2].mean(axis=0), points[2]], rtol=0, atol=1e-6)


def test_members_takes_a_mask_and_refuses_other_voxels(sheet):
    voxels = voxel_grid(sheet[:500], 1.0)
    mask = voxels.counts > 5
    assert np.array_equal(np.sort(voxels.members(mask)), np.flatnonzero(mask[voxels.of_point]))
    assert len(voxels.members([])) == 0
    for wrong in ([-1], [len(mask)]):
        with pytest.raises(InputError, match="voxel indices"):
            voxels.members(wrong)


def test_spacing_is_the_median_gap_between_distinct_points(cloud, squares):
    table = squares(cloud, cloud)
    gaps = np.sqrt(np.where(table > 0, table, np.inf).min(axis=1))
    low, high = np.quantile(np.where(np.isinf(gaps), 0, gaps), [0.38, 0.62], method="nearest")
    assert low <= spacing(cloud) <= high


@pytest.mark.parametrize(
    "change",
    [
        lambda points: points,
        np.random.default_rng(0).permutation,
        lambda points: np.r_[points, [[1e9, 0, 0]]],
        lambda points: np.repeat(points[:40_000], 4, axis=0),
        lambda points: np.repeat(points[:100], 500, axis=0),
        lambda points: points * [1, 5, 1],
    ],
)
def test_spacing_of_a_large_grid(change):
    grid = np.indices((400, 400, 1)).reshape(3, -1).T * 0.3
    assert spacing(change(grid).astype(np.float32)) == pytest.approx(0.3, rel=1e-3)


@pytest.mark.parametrize("shift", [0, 5_400_000])
def test_a_plane_is_found_among_clutter(shift):
    random = np.random.default_rng(0)
    axes = np.linalg.qr(random.normal(size=(3, 3)))[0]
    floor = np.c_[random.uniform(-50, 50, (3000, 2)), random.normal(0, 0.05, 3000)]
    clutter = np.r_[random.uniform([-50, -50, 1], [50, 50, 40], (6000, 3)), [[0, 0, 1e9]]]
    points = np.r_[floor, clutter] @ axes + shift
    plane = fit_plane(points, 0.3)
    assert np.linalg.norm(np.cross(plane.normal, axes[2])) < 2e-4
    assert np.allclose(plane.distances(points[:3000]), floor[:, 2] * np.sign(plane.normal @ axes[2]), atol=0.02)
    assert np.array_equal(remove_plane(points, 0.3), np.arange(3000, len(points)))


def test_a_plane_needs_three_points_that_span_one(cloud):
    plane, kept = fit_plane(cloud, 1e-3), remove_plane(cloud, 1e-3)
    if np.linalg.matrix_rank(np.clip(cloud, -9, 9) - cloud[-1], rtol=1e-5) < 2:
        assert plane is None and len(kept) == len(cloud)
    else:
        assert np.array_equal(kept, np.flatnonzero(abs(cloud @ plane.normal - plane.offset) > 1e-3))
        assert len(kept) <= len(cloud) - 3
