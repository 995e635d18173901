"""What holds for every function of `geometry`."""

import numpy as np
import pytest

from boltsight import geometry
from boltsight.errors import InputError
from boltsight.jit import watch_compiles
from boltsight.threads import parallel_map

CALLS = {
    "knn": lambda points: geometry.knn(points, 9),
    "nearest": lambda points: geometry.nearest(points, points[::3], 3),
    "ball_query": lambda points: geometry.ball_query(points, points[::9], 1.0, 8),
    "normals": geometry.normals,
    "awgf": lambda points: geometry.awgf(points) - points,
    "guided_filter": lambda points: geometry.guided_filter(points) - points,
    "farthest_points": lambda points: geometry.farthest_points(points, min(len(points), 300)),
    "ffps_kp": lambda points: geometry.ffps_kp(points, min(len(points), 300)),
    "euclidean_clusters": lambda points: geometry.euclidean_clusters(points, 0.26),
    "voxel_grid": lambda points: geometry.voxel_grid(points, 0.5).of_point,
    "centroids": lambda points: geometry.voxel_grid(points, 0.5).centroids - points[:1],
    "spacing": geometry.spacing,
    "remove_plane": lambda points: geometry.remove_plane(points, 0.1),
}
each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


def flat(outcome):
    return np.concatenate([np.ravel(part) for part in (outcome if isinstance(outcome, tuple) else [outcome])])


@pytest.fixture(scope="module")
def ties(sheet):
    """Coordinates that float32 holds exactly, with many equal distances."""
    return np.round(sheet * 8) / 8


@each_call
def test_the_thread_count_changes_nothing(call, ties, use_threads):
    use_threads(1)
    alone = flat(call(ties))
    for count in (2, 5):
        use_threads(count)
        assert np.array_equal(flat(call(ties)), alone)
    assert all(np.array_equal(flat(outcome), alone) for outcome in parallel_map(call, [ties, ties]))


@each_call
def test_any_layout_gives_the_same_and_compiles_nothing(call, ties):
    points = ties[:2000].copy()
    expected = flat(call(points))
    received = np.frombuffer(b"." + points.tobytes(), np.float32, offset=1).reshape(-1, 3)
    layouts = received, np.asfortranarray(points), np.c_[points, points][:, :3], points.astype(">f4"), points.tolist()
    compiled = []
    with watch_compiles(compiled.append):
        for layout in layouts:
            assert np.allclose(flat(call(np.asarray(layout))), expected, atol=1e-5)
    assert not compiled


@each_call
def test_far_float64_keeps_its_precision(call, ties):
    points = ties[:2000].astype(np.float64)
    assert np.allclose(flat(call(points + np.array([500_000, 5_400_000, 0]))), flat(call(points)), atol=1e-5)


@pytest.mark.parametrize("shift", [np.float32(0), np.float64(5_400_000)])
def test_transform_matches_a_matrix_product(cloud, shift):
    matrix = np.random.default_rng(0).normal(size=(3, 3)).T
    points, offset = cloud + shift, 1 - np.full(3, shift) @ matrix
    assert np.allclose(geometry.transform(points, matrix, offset), points @ matrix + offset, rtol=1e-5, atol=1e-4)


@each_call
def test_no_points_give_nothing(call):
    assert not flat(call(np.empty((0, 3), np.float32))).any()


@each_call
@pytest.mark.parametrize("value", [np.nan, np.inf, -1e300])
@pytest.mark.parametrize("count", [200, 20_000])
def test_points_that_are_not_finite_are_refused(call, ties, value, count):
    points = ties[:count].astype(np.float64)
    points[-1, 1] = value
    with pytest.raises(InputError, match="finite"):
        call(points)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: geometry.knn(np.ones((4, 2)), 1), r"\(N, 3\)"),
        (lambda: geometry.knn(np.full((4, 3), "a"), 1), "numbers"),
        (lambda: geometry.knn(np.eye(3), 0), "k must"),
        (lambda: geometry.farthest_points(np.eye(3), -1), "n must"),
        (lambda: geometry.ffps_kp(np.eye(3), 2, np.ones(2)), "curvature"),
        (lambda: geometry.euclidean_clusters(np.eye(3), np.nan), "radius"),
        (lambda: geometry.transform(np.eye(3), np.eye(4), np.zeros(3)), "matrix"),
        (lambda: geometry.voxel_grid(np.eye(3), 0), "size"),
        (lambda: geometry.awgf(np.eye(3), strength=-1), "strength"),
    ],
)
def test_bad_arguments_are_named(call, cause):
    with pytest.raises(InputError, match=cause):
        call()
