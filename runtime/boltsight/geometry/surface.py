"""What a point's neighbourhood says of the surface: normals, curvature, and the guided filters."""

import numpy as np

from boltsight.geometry import blocks
from boltsight.geometry.checks import finite, frozen, length, localise, restore
from boltsight.geometry.lanes import Lanes, lane, load, pick, splat, sqrt, store, total, where_less
from boltsight.geometry.neighbours import Neighbours, given_or_found
from boltsight.jit import inlined, kernel
from boltsight.threads import parallel_map, spans

#: The filters' usual strength.
STRENGTH = 2.0

_WIDTH = 16
_ROTATIONS = 10
_LEAST_SPAN = 4096
#: The weights' floor, in median variances. It keeps a perfectly regular neighbourhood from dividing by zero.
_FLOOR = 0.001
_TINY = np.float32(1e-30)


def normals(points: np.ndarray, k: int = 16, neighbours: Neighbours | None = None) -> tuple[np.ndarray, np.ndarray]:
    """(N, 3) unit normals of arbitrary sign and (N,) curvatures, both float32, from each point's k nearest.

    Curvature is the least eigenvalue of their covariance over the sum of all three: 0 on a plane, at most 1/3.
    `neighbours` is the result of `knn`, and replaces the search.
    """
    local = finite(localise(points)[0])
    return _normals(local, given_or_found(local, k, neighbours)[0])


def patch_normals(patches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`normals`, for (M, k, 3) float32 neighbourhoods that each lie about the origin."""
    indices = np.arange(patches.size // 3).reshape(patches.shape[:2])
    return _normals(frozen(patches.reshape(-1, 3), np.float32), frozen(indices, np.int32))


def _normals(points: np.ndarray, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    directions, curvature = np.empty((len(indices), 3), np.float32), np.empty(len(indices), np.float32)
    parallel_map(lambda span: _fit(points, indices, directions, curvature, *span), spans(len(indices), _LEAST_SPAN))
    return directions, curvature


def awgf(
    points: np.ndarray, k: int = 16, strength: float = STRENGTH, neighbours: Neighbours | None = None
) -> np.ndarray:
    """The adaptively weighted guided filter: `guided_filter`, but gentler at edges.

    An edge is where the distances to a point's neighbours vary more than they do for those neighbours.
    """
    return _filter(points, k, strength, neighbours, adaptive=True)


def guided_filter(
    points: np.ndarray, k: int = 16, strength: float = STRENGTH, neighbours: Neighbours | None = None
) -> np.ndarray:
    """Move each of (N, 3) points toward the mean of its k nearest, by the share eps / (their variance + eps).

    eps is `strength` times the cloud's median variance, so units do not matter. The order is kept. float32 stays
    float32, and other types come back as float64. `neighbours` is the result of `knn`, and replaces the search.
    """
    return _filter(points, k, strength, neighbours, adaptive=False)


def _filter(points: np.ndarray, k: int, strength: float, neighbours: Neighbours | None, adaptive: bool) -> np.ndarray:
    (local, origin), strength = localise(points), length("strength", strength)
    indices, squares = given_or_found(finite(local), k, neighbours)
    moved, pieces = np.empty(local.shape, np.float32), spans(len(local), _LEAST_SPAN, 2)
    if len(local):
        variance, unevenness = np.empty((2, len(local)), np.float32)
        parallel_map(lambda span: _describe(local, indices, squares, moved, variance, unevenness, *span), pieces)
        inverse, eps = _weights(variance, unevenness, strength)
        parallel_map(
            lambda span: _move(local, indices, variance, inverse, np.float32(eps), adaptive, moved, *span), pieces
        )
    return restore(moved, origin, points)


@kernel
def smoothed(points: np.ndarray, neighbours: Neighbours, strength: float, adaptive: bool) -> np.ndarray:
    """`awgf` or `guided_filter` in one call and one thread, of one or more finite float32 points."""
    indices, squares = neighbours
    moved = np.empty(points.shape, np.float32)
    variance, unevenness = np.empty(len(points), np.float32), np.empty(len(points), np.float32)
    _describe(points, indices, squares, moved, variance, unevenness, 0, len(points))
    inverse, eps = _weights(variance, unevenness, strength)
    _move(points, indices, variance, inverse, eps, adaptive, moved, 0, len(points))
    return moved


@kernel
def normals_at(points: np.ndarray, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`normals` in one call and one thread, of finite float32 points with the indices of their neighbours."""
    directions, curvature = np.empty((len(points), 3), np.float32), np.empty(len(points), np.float32)
    _fit(points, indices, directions, curvature, 0, len(points))
    return directions, curvature


@kernel
def _weights(variance: np.ndarray, unevenness: np.ndarray, strength: float) -> tuple[np.ndarray, np.float32]:
    """The inverse of each neighbourhood's unevenness, and eps."""
    median = np.float32(blocks.median(variance.copy()))
    floor = max(np.float32(_FLOOR) * median, _TINY)
    inverse = np.empty_like(unevenness)
    for i in range(len(inverse)):
        inverse[i] = np.float32(1) / (unevenness[i] + floor)
    return inverse, np.float32(strength) * median


@kernel
def _describe(
    points: np.ndarray,
    indices: np.ndarray,
    squares: np.ndarray,
    to_mean: np.ndarray,
    variance: np.ndarray,
    unevenness: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Each neighbourhood's mean, from its point; its variance; and the variance of its distances."""
    k = indices.shape[1]
    share = np.float32(1 / k)
    for i in range(start, stop):
        own, offsets = load(points, 3 * i, 3), splat(0.0, 3)
        for j in range(k):
            offsets = offsets + (load(points, 3 * indices[np.uint64(i), j], 3) - own)
        square_sum = distance_sum = np.float32(0)
        for j in range(0, k - 7, 8):
            some = load(squares, i * k + j, 8)
            square_sum, distance_sum = square_sum + total(some), distance_sum + total(sqrt(some))
        for j in range(k & -8, k):
            square_sum, distance_sum = square_sum + squares[i, j], distance_sum + np.sqrt(squares[i, j])
        mean, distance = offsets * share, distance_sum * share
        store(to_mean, 3 * i, mean)
        shift = lane(mean * mean, 0) + lane(mean * mean, 1) + lane(mean * mean, 2)
        variance[i] = max(square_sum * share - shift, np.float32(0))
        unevenness[i] = max(square_sum * share - distance * distance, np.float32(0))


@kernel
def _move(
    points: np.ndarray,
    indices: np.ndarray,
    variance: np.ndarray,
    inverse: np.ndarray,
    eps: np.float32,
    adaptive: bool,
    moved: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """`moved` comes holding the way to each mean, and leaves holding the smoothed points."""
    k = indices.shape[1]
    for i in range(start, stop):
        softness = eps
        if adaptive:
            others = np.float32(0)
            for j in range(k):
                others += inverse[np.uint32(indices[np.uint64(i), j])]
            softness *= np.float32(k) * (inverse[i] / others)
        share = softness / (variance[i] + softness) if softness > 0 else np.float32(0)
        store(moved, 3 * i, load(points, 3 * i, 3) + load(moved, 3 * i, 3) * share)


@inlined
def _covariance(points: np.ndarray, indices: np.ndarray, i: int) -> tuple[Lanes, Lanes]:
    """(xx, yy, zz) and (xy, yz, zx), times k."""
    own, k = load(points, 3 * i, 3), indices.shape[1]
    first = straight = mixed = splat(0.0, 3)
    for j in range(k):
        offset = load(points, 3 * indices[np.uint64(i), j], 3) - own
        first, straight, mixed = first + offset, straight + offset * offset, mixed + offset * pick(offset, 1, 1, 3)
    mean = first * (1 / k)
    return straight - first * mean, mixed - first * pick(mean, 1, 1, 3)


@inlined
def _flush(small: Lanes) -> Lanes:
    """Round the negligible to zero before it turns subnormal, which is slow."""
    return small + 1e-9 - 1e-9


@inlined
def _least_axis(table: np.ndarray) -> None:
    """Jacobi rotations on the covariance in each column. Rows 0 to 2 become the normal, and row 3 the curvature.

    Unlike the closed form, they stay accurate in float32 and give a unit vector for a line or a single point too.
    """
    a, b, c = load(table, 0, _WIDTH), load(table, _WIDTH, _WIDTH), load(table, 2 * _WIDTH, _WIDTH)
    zero, one = splat(0.0, _WIDTH), splat(1.0, _WIDTH)
    scale = one / max(a + b + c, _TINY)
    a, b, c, ab = a * scale, b * scale, c * scale, load(table, 3 * _WIDTH, _WIDTH) * scale
    bc, ca = load(table, 4 * _WIDTH, _WIDTH) * scale, load(table, 5 * _WIDTH, _WIDTH) * scale
    u, v, w = (one, zero, zero), (zero, one, zero), (zero, zero, one)
    for _ in range(_ROTATIONS):
        half = (b - a) * 0.5
        root = sqrt(half * half + ab * ab + _TINY)
        tan = _flush(ab / where_less(half, 0, half - root, half + root))
        cos = one / sqrt(tan * tan + 1)
        sin = tan * cos
        # Clear ab, and pass the roles on, so that the next turn clears the next pair.
        a, b, c = b + tan * ab, c, a - tan * ab
        ab, bc, ca = _flush(sin * ca + cos * bc), _flush(cos * ca - sin * bc), zero
        turned = (cos * u[0] - sin * v[0], cos * u[1] - sin * v[1], cos * u[2] - sin * v[2])
        u, v, w = (sin * u[0] + cos * v[0], sin * u[1] + cos * v[1], sin * u[2] + cos * v[2]), w, turned
    for axis in range(3):
        store(table, axis * _WIDTH, where_less(c, min(a, b), w[axis], where_less(a, b, u[axis], v[axis])))
    store(table, 3 * _WIDTH, max(min(min(a, b), c), 0))


@kernel
def _fit(
    points: np.ndarray, indices: np.ndarray, directions: np.ndarray, curvature: np.ndarray, start: int, stop: int
) -> None:
    table = np.empty((6, _WIDTH), np.float32)
    for first in range(start, stop, _WIDTH):
        for column in range(_WIDTH):
            straight, mixed = _covariance(points, indices, min(first + column, stop - 1))
            for axis in range(3):
                table[axis, column], table[3 + axis, column] = lane(straight, axis), lane(mixed, axis)
        _least_axis(table)
        for column in range(min(_WIDTH, stop - first)):
            for axis in range(3):
                directions[first + column, axis] = table[axis, column]
            curvature[first + column] = table[3, column]
