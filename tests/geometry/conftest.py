import numpy as np
import pytest

from boltsight.threads import set_thread_count


def _clouds():
    random = np.random.default_rng(0)
    blob = random.normal(size=(700, 3))
    rays = random.normal(size=(900, 3))
    return {
        "one": blob[:1],
        "two": blob[:2],
        "five": blob[:5],
        "blob": blob,
        "same": np.full((300, 3), 7.0),
        "duplicates": random.permutation(np.repeat(blob[:30], 25, axis=0)),
        "lattice": np.indices((9, 9, 9)).reshape(3, -1).T * 0.25,
        "flat": np.c_[random.random((800, 2)) * 5, np.zeros(800)],
        "line": np.linspace(0, 1, 200)[:, None] * [3, 2, 1],
        "stray": np.r_[blob[:350], [[1e9, -1e9, 1e9]], blob[350:]],
        "lidar": rays * np.exp(random.uniform(-6, 6, (900, 1))),
        "halving": np.diag([1.0, -1.0, 1.0])[np.arange(240) % 3] * 2.0 ** (50 - np.arange(240) // 3)[:, None],
    }


CLOUDS = {name: points.astype(np.float32) for name, points in _clouds().items()}


@pytest.fixture(params=CLOUDS)
def cloud(request):
    """Each of the small clouds that break a spatial index."""
    return CLOUDS[request.param]


@pytest.fixture(scope="session")
def sheet():
    """A noisy sheet with one crease along x = 0, large enough to be split between threads."""
    x, y = np.mgrid[-27:27:0.2, -27:27:0.2].reshape(2, -1)
    return np.c_[x, y, abs(x) + np.random.default_rng(0).normal(0, 0.04, len(x))].astype(np.float32)


@pytest.fixture
def squares():
    """All squared distances between two float32 clouds, rounded step by step as the kernels do."""

    def between(queries, points):
        x, y, z = np.moveaxis((queries[:, None] - points) ** 2, 2, 0)
        return x + y + z

    return between


@pytest.fixture
def use_threads():
    yield set_thread_count
    set_thread_count(None)
