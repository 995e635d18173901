"""The papers' two ways to thin a cloud to a fixed number of points."""

import numpy as np

from boltsight.errors import InputError
from boltsight.geometry.checks import finite
from boltsight.geometry.farthest import farthest_points, sample_source
from boltsight.geometry.lanes import load, store
from boltsight.geometry.neighbours import knn
from boltsight.geometry.surface import normals
from boltsight.jit import kernel
from boltsight.threads import parallel_map

_KEY_SHARE = 8
#: Key points are spread over the most curved points: this many for each, or a fiftieth of the cloud if that is more.
_CANDIDATES_PER_KEY = 2
#: A candidate is a stray where its third fellow is this many times farther away than is usual.
_STRAY = 3.0
_LEAST_THREADED = 16384


def monte_carlo(points: np.ndarray, n: int, seed: int = 0) -> np.ndarray:
    """n random int32 indices into (N, 3) points. No index repeats until all have come."""
    local, n = sample_source(points, n)
    order = np.random.default_rng(seed).choice(len(local), min(n, len(local)), replace=False)
    return np.resize(order.astype(np.int32), n)


def ffps_kp(points: np.ndarray, n: int, curvature: np.ndarray | None = None) -> np.ndarray:
    """Fast farthest point sampling with key points: n int32 indices into (N, 3) points.

    First come n / 8 key points of high curvature. The other points are parted into octants, and each octant gives a
    farthest point sample in proportion to its count. So a prefix is not a fair sample. No index repeats until all
    have come. `curvature` is that of `normals`, and is computed where it is not given.
    """
    local, n = sample_source(points, n)
    if curvature is not None and np.shape(curvature) != (len(local),):
        raise InputError(f"curvature must have the shape ({len(local)},), not {np.shape(curvature)}")
    if len(finite(local)) <= n or not n:
        return np.resize(np.arange(len(local), dtype=np.int32), n)
    keys = _key_points(local, n // _KEY_SHARE, curvature)
    rows, grouped, ends = _octants(local, keys)
    counts = np.diff(ends)
    shares = _largest_remainders(counts, n - len(keys))

    def sample(octant: int) -> np.ndarray:
        part = slice(ends[octant], ends[octant + 1])
        return rows[part][farthest_points(grouped[part], shares[octant])]

    octants = np.flatnonzero(shares).tolist()
    return np.concatenate([keys, *(parallel_map if len(local) >= _LEAST_THREADED else map)(sample, octants)])


def _key_points(points: np.ndarray, n: int, curvature: np.ndarray | None) -> np.ndarray:
    if not n:
        return np.empty(0, np.int32)
    curvature = normals(points)[1] if curvature is None else np.nan_to_num(curvature)
    count = max(_CANDIDATES_PER_KEY * n, len(points) // 50)
    least = np.partition(curvature, -count)[-count]
    above, tied = np.flatnonzero(curvature > least), np.flatnonzero(curvature == least)
    candidates = np.concatenate([above, tied[np.linspace(0, len(tied) - 1, count - len(above), dtype=int)]])
    # Curved points on an edge have others beside them. A stray, however curved, is alone.
    reach = knn(points[candidates], 4)[1][:, -1]
    candidates = candidates[reach <= _STRAY**2 * np.partition(reach, count // 2)[count // 2]]
    return candidates[farthest_points(points[candidates], n)].astype(np.int32)


def _largest_remainders(counts: np.ndarray, n: int) -> np.ndarray:
    shares, remainders = np.divmod(counts * n, counts.sum())
    shares[np.argsort(-remainders, kind="stable")[: n - shares.sum()]] += 1
    return shares


@kernel
def _octants(points: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows and points other than `keys`, grouped by octant about their box's middle, and the groups' bounds."""
    low = high = load(points, 0, 3)
    for i in range(len(points)):
        low, high = min(low, load(points, 3 * i, 3)), max(high, load(points, 3 * i, 3))
    octants, ends = np.empty(len(points), np.uint8), np.zeros(11, np.int64)
    for i in range(len(points)):
        octants[i] = (low + high) * 0.5 < load(points, 3 * i, 3)
    for key in keys:
        octants[key] = 8
    for octant in octants:
        ends[octant + 2] += 1
    for octant in range(2, 11):
        ends[octant] += ends[octant - 1]
    rows, grouped = np.empty(len(points), np.int32), np.empty((len(points), 3), np.float32)
    for i in range(len(points)):
        place = ends[octants[i] + 1]
        rows[place], ends[octants[i] + 1] = i, place + 1
        store(grouped, 3 * place, load(points, 3 * i, 3))
    return rows, grouped, ends[:9]
