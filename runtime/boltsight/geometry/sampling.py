"""The papers' two ways to thin a cloud to a fixed number of points."""

import numpy as np

from boltsight.errors import InputError
from boltsight.geometry import blocks
from boltsight.geometry.checks import finite, frozen
from boltsight.geometry.farthest import sample_groups, sample_source
from boltsight.geometry.lanes import keep_loops, load, pick, put, store
from boltsight.geometry.neighbours import find_nearest
from boltsight.geometry.surface import normals
from boltsight.jit import inlined, kernel

_KEY_SHARE = 8
#: Key points are spread over the most curved points: this many for each, or a fiftieth of the cloud if that is more.
_CANDIDATES_PER_KEY = 2
#: A candidate is a stray where its third fellow is this many times farther away than is usual.
_STRAY = 3.0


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
    curvature = frozen(normals(local)[1] if curvature is None else curvature, np.float32)
    return sample_with_keys(local, n, curvature)


@kernel
def sample_with_keys(points: np.ndarray, n: int, curvature: np.ndarray) -> np.ndarray:
    """`ffps_kp` without its checks, of more than n points. Both arrays are read-only float32."""
    keys = _key_points(points, n // _KEY_SHARE, curvature)
    rows, grouped, ends, shares = _octants(points, keys, n - len(keys))
    others = sample_groups(grouped, ends, shares)
    sample = np.empty(n, np.int32)
    for i in range(n):
        sample[i] = keys[i] if i < len(keys) else rows[others[i - len(keys)]]
    return sample


@kernel
def _key_points(points: np.ndarray, n: int, curvature: np.ndarray) -> np.ndarray:
    if not n:
        return np.empty(0, np.int32)
    count = max(_CANDIDATES_PER_KEY * n, len(points) // 50)
    candidates = _most_curved(curvature, count)
    # Curved points on an edge have others beside them. A stray, however curved, is alone.
    places = blocks.taken(points, candidates)
    _, squares = find_nearest(places, places, 4)
    reach = squares[:, -1]
    most_reach = np.float32(_STRAY**2 * blocks.median(reach.copy()))
    kept = 0
    for i in range(count):
        candidates[kept] = candidates[i]
        kept += reach[i] <= most_reach
    keys = sample_groups(blocks.taken(points, candidates[:kept]), np.array([0, kept]), np.array([n]))
    for i in range(n):
        keys[i] = candidates[keys[i]]
    return keys


@kernel
def _most_curved(given: np.ndarray, count: int) -> np.ndarray:
    """`count` rows. Of those that are as curved as the least curved one, even steps are taken."""
    curvature = np.empty(len(given), np.float32)
    for i in range(len(given)):
        curvature[i] = given[i] if given[i] > 0 else 0  # which a NaN is not
    least = blocks.mean_of_ranks(curvature.copy(), len(given) - count, len(given) - count + 1)
    rows, tied, above, equal = np.empty(count + 1, np.int32), np.empty(len(curvature), np.int32), 0, 0
    for i in range(len(curvature)):
        put(rows, above, i)
        put(tied, equal, i)
        above, equal = above + (curvature[i] > least), equal + (curvature[i] == least)
    for i in range(count - above):
        rows[above + i] = tied[i * equal // (count - above)]
    return rows[:count]


@inlined
def _largest_remainders(ends: np.ndarray, n: int, shares: np.ndarray) -> None:
    """Share out n by the groups' sizes. The largest remainders round up, and the earlier of equal ones."""
    left = n
    for i in range(8):
        left -= (ends[i + 1] - ends[i]) * n // ends[8]
    for i in range(8):
        share, remainder = divmod((ends[i + 1] - ends[i]) * n, ends[8])
        rank = 0
        for j in range(8):
            rank += (ends[j + 1] - ends[j]) * n % ends[8] + (j < i) > remainder
        shares[i] = share + (rank < left)


@kernel
def _octants(points: np.ndarray, keys: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The rows and points other than `keys` by octant about their box's middle; the octants' bounds and shares of n."""
    keep_loops()
    low = high = load(points, 0, 3)
    for i in range(len(points)):
        low, high = min(low, load(points, 3 * i, 3)), max(high, load(points, 3 * i, 3))
    octants, ends = np.empty(len(points), np.uint8), np.zeros(11, np.int64)
    for i in range(len(points)):
        octants[i] = (pick((low + high) * 0.5, 0, 1, 4) < pick(load(points, 3 * i, 3), 0, 1, 4)) & 7
    for key in keys:
        octants[key] = 8
    for octant in octants:
        ends[octant + 2] += 1
    for i in range(2, 11):
        ends[i] += ends[i - 1]
    rows, grouped = np.empty(len(points), np.int32), np.empty((len(points), 3), np.float32)
    for i in range(len(points)):
        place = ends[octants[i] + 1]
        rows[place], ends[octants[i] + 1] = i, place + 1
        store(grouped, 3 * place, load(points, 3 * i, 3))
    shares = np.empty(8, np.int64)
    _largest_remainders(ends, n, shares)
    return rows, grouped, ends[:9], shares
