"""Kernels that find plateaus: small, flat, roundish faces that stand above what is around them.

Every head, nut, stud tip and washer is one. Lengths in here are in units of the radius that is looked for.
"""

import numpy as np

from boltsight.bolts.cells import Cells, gather, position
from boltsight.geometry import blocks, lanes
from boltsight.geometry.blocks import total
from boltsight.jit import inlined, kernel

#: The columns of a find: its centre, its axis, its radius and its merit.
COLUMNS = 8

_SECTORS = 16
_THICKNESS = 0.13
_THICKEST = 0.066
_WINDOW = 1.22
_MOST_NEIGHBOURS = 4096
_LANES = 8
_ROW = _MOST_NEIGHBOURS + _LANES


@kernel
def find_plateaus(cells: Cells, weights: np.ndarray, seeds: np.ndarray, radius: float) -> np.ndarray:
    """Try each seed. `weights` counts the points behind each of the cells' points. Returns (M, COLUMNS), in mm."""
    finds, count = np.empty((2 * len(seeds), COLUMNS)), 0
    rings, levels = np.empty(16, np.int64), np.empty(40)
    found, local = np.empty(_MOST_NEIGHBOURS, np.int32), np.zeros((4, _ROW), np.float32)
    for s in range(len(seeds)):
        x, y, z = np.float64(seeds[s, 0]), np.float64(seeds[s, 1]), np.float64(seeds[s, 2])
        near = _load(cells, weights, x, y, z, radius, 1.5, found, local)
        if near < 8 or _is_featureless(local, near):
            continue
        a, b, c = _best_plane(local, near)
        near = _load(cells, weights, x, y, z, radius, 2.6, found, local)
        u = v = w = variance = 0.0
        for _ in range(4):  # mean shift within the plane, to the middle of the face
            u, v, w, a, b, c, variance = _fit(local, near, u, v, w, a, b, c, _WINDOW)
        if variance > _THICKEST**2:
            continue
        edge, full, beyond = _extent(local, near, u, v, w, a, b, c, rings)
        alone = full - beyond >= 12
        # A face that fills the slab may be only a cut through a slope, unless it is plainly alone in its plane.
        if full - beyond < 7 or (variance > 0.054**2 and not alone):
            continue
        size, stretch = _outline(local, near, u, v, w, a, b, c, edge)
        # What fills the window is a larger radius's to find, and what runs on at both ends is a rib or a ledge.
        if not 0.6 < size < (1.16 if alone else 1.06) or stretch > (0.7 if beyond < 3 else 0.3):
            continue
        x, y, z = x + u * radius, y + v * radius, z + w * radius
        near = _load(cells, weights, x, y, z, radius, 3.6, found, local)
        for side in (1.0, -1.0):
            standing = _standing(local, near, side * a, side * b, side * c, size, beyond, levels)
            if standing > 0:
                finds[count, 0], finds[count, 1], finds[count, 2] = x, y, z
                finds[count, 3], finds[count, 4], finds[count, 5] = side * a, side * b, side * c
                finds[count, 6], finds[count, 7] = size * radius, (full - beyond) / _SECTORS + standing
                count += 1
    return finds[:count]


@kernel
def _load(
    cells: Cells,
    weights: np.ndarray,
    x: float,
    y: float,
    z: float,
    radius: float,
    reach: float,
    found: np.ndarray,
    local: np.ndarray,
) -> int:
    """Fill the rows x, y, z and weight of `local` with a ball about a position, without its stray points."""
    lanes.keep_loops()
    count, held, kept = gather(cells, x, y, z, reach * radius, found), 0.0, 0
    for i in range(count):
        held += lanes.get(weights, lanes.get(found, i))
    a, b, c, scale = np.float32(x), np.float32(y), np.float32(z), np.float32(1 / radius)
    least = np.float32(0.12 * held / count)
    for i in range(count):
        place = lanes.get(found, i)
        (u, v, w), weight = position(cells, place), lanes.get(weights, place)
        lanes.put(local, kept, (u - a) * scale)
        lanes.put(local, _ROW + kept, (v - b) * scale)
        lanes.put(local, 2 * _ROW + kept, (w - c) * scale)
        lanes.put(local, 3 * _ROW + kept, weight)
        kept += weight > least
    lanes.store(local, 3 * _ROW + kept, lanes.splat(0.0, _LANES))  # the last lanes weigh nothing
    return kept


@inlined
def _row(local: np.ndarray, row: int, start: int) -> lanes.Lanes:
    return lanes.load(local, row * _ROW + start, _LANES)


@inlined
def _is_featureless(local: np.ndarray, count: int) -> bool:
    """Whether the ball holds one smooth sheet, with the seed in the middle of it."""
    u, v, w, _, _, _, variance = _fit(local, count, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 2.0)
    return variance < 0.085**2 and u * u + v * v + w * w < 0.17**2


@kernel
def _best_plane(local: np.ndarray, count: int) -> tuple[float, float, float]:
    """The normal of the plane, through the seed and two of its neighbours, that holds the most weight."""
    best, normal, state = -1.0, (0.0, 0.0, 1.0), 12345
    for _ in range(24):
        state = (state * 1103515245 + 12345) & 0x7FFFFFFF
        i, j = ((state >> 4) & 0x1FFF) * count >> 13, (state >> 17 & 0x1FFF) * count >> 13
        a = local[1, i] * local[2, j] - local[2, i] * local[1, j]
        b = local[2, i] * local[0, j] - local[0, i] * local[2, j]
        c = local[0, i] * local[1, j] - local[1, i] * local[0, j]
        length = np.sqrt(a * a + b * b + c * c)
        if length < 0.1:
            continue
        a, b, c, held = a / length, b / length, c / length, lanes.splat(0.0, _LANES)
        for p in range(0, count, _LANES):
            height = _row(local, 0, p) * a + _row(local, 1, p) * b + _row(local, 2, p) * c
            held = held + lanes.where_less(height * height, (0.6 * _THICKNESS) ** 2, _row(local, 3, p), 0.0)
        if lanes.total(held) > best:
            best, normal = lanes.total(held), (np.float64(a), np.float64(b), np.float64(c))
    return normal


@kernel
def _fit(
    local: np.ndarray, count: int, u: float, v: float, w: float, a: float, b: float, c: float, window: float
) -> tuple[float, ...]:
    """Of the points in a disc (a ball, for a zero normal): the mean, the normal, and the variance along it."""
    n, sx, sy, sz, xx, xy, xz, yy, yz, zz = _moments(local, count, u, v, w, a, b, c, window)
    if n == 0:
        return u, v, w, a, b, c, np.inf
    sx, sy, sz = sx / n, sy / n, sz / n
    xx, xy, xz = xx / n - sx * sx, xy / n - sx * sy, xz / n - sx * sz
    yy, yz, zz = yy / n - sy * sy, yz / n - sy * sz, zz / n - sz * sz
    # The adjugate of a flat cloud's covariance is nearly the outer product of its normal: take its longest row.
    dx, dy, dz = yy * zz - yz * yz, xx * zz - xz * xz, xx * yy - xy * xy
    dxy, dxz, dyz = xz * yz - xy * zz, xy * yz - xz * yy, xy * xz - yz * xx
    d, e, f = (dx, dxy, dxz) if dx >= max(dy, dz) else (dxy, dy, dyz) if dy >= dz else (dxz, dyz, dz)
    length = np.sqrt(d * d + e * e + f * f)
    if length < 1e-9:
        return u + sx, v + sy, w + sz, a, b, c, np.inf
    d, e, f = d / length, e / length, f / length
    variance = d * d * xx + e * e * yy + f * f * zz + 2 * (d * e * xy + d * f * xz + e * f * yz)
    return u + sx, v + sy, w + sz, d, e, f, variance


@inlined
def _moments(
    local: np.ndarray, count: int, u: float, v: float, w: float, a: float, b: float, c: float, window: float
) -> tuple[float, ...]:
    n = sx = sy = sz = xx = xy = xz = yy = yz = zz = lanes.splat(0.0, _LANES)
    for p in range(0, count, _LANES):
        x, y, z = _row(local, 0, p) - u, _row(local, 1, p) - v, _row(local, 2, p) - w
        height = x * a + y * b + z * c
        k = lanes.where_less(height * height, _THICKNESS**2, _row(local, 3, p), 0.0)
        k = lanes.where_less(x * x + y * y + z * z, window * window, k, 0.0)
        n, sx, sy, sz = n + k, sx + k * x, sy + k * y, sz + k * z
        xx, xy, xz = xx + k * x * x, xy + k * x * y, xz + k * x * z
        yy, yz, zz = yy + k * y * y, yz + k * y * z, zz + k * z * z
    sums = total(n), total(sx), total(sy), total(sz)
    return (*sums, total(xx), total(xy), total(xz), total(yy), total(yz), total(zz))


@kernel
def _extent(
    local: np.ndarray, count: int, u: float, v: float, w: float, a: float, b: float, c: float, rings: np.ndarray
) -> tuple[float, int, int]:
    """The radius at which the face most clearly ends, and in how many sectors the plane is filled within and beyond."""
    lanes.keep_loops()
    rings[:] = 0
    for p in range(0, count, _LANES):
        x, y, z = _row(local, 0, p) - u, _row(local, 1, p) - v, _row(local, 2, p) - w
        squared, height = x * x + y * y + z * z, x * a + y * b + z * c
        on_face = (height * height < _THICKNESS**2) & (squared < (len(rings) / 10) ** 2 - 0.01)
        on_face &= blocks.present(count - p)
        ring_of, sectors = lanes.convert(lanes.sqrt(squared) * 10, np.int32), _sector_bits(x, y, z, a, b, c)
        while on_face:
            i, on_face = lanes.first_bit(on_face), on_face & (on_face - 1)
            rings[lanes.lane(ring_of, i)] |= lanes.lane(sectors, i)
    edge, full, beyond = 0, 0, _SECTORS
    for ring in range(7, len(rings) - 2):
        within = lanes.count_bits(
            rings[ring - 1] | rings[ring - 2] | rings[ring - 3] | rings[ring - 4] | rings[ring - 5]
        )
        outside = lanes.count_bits(rings[ring] | rings[ring + 1] | rings[ring + 2])
        if within - outside > full - beyond:
            edge, full, beyond = ring, within, outside
    return edge / 10, full, beyond


@kernel
def _outline(
    local: np.ndarray, count: int, u: float, v: float, w: float, a: float, b: float, c: float, edge: float
) -> tuple[float, float]:
    """The radius of the face within `edge`, and how drawn out it is: 0 for a disc or a ring, 1 for a line."""
    lanes.keep_loops()
    squares = fourths = alongs = acrosses = zero = lanes.splat(0.0, _LANES)
    for p in range(0, count, _LANES):
        x, y, z = _row(local, 0, p) - u, _row(local, 1, p) - v, _row(local, 2, p) - w
        squared, (s, t) = x * x + y * y + z * z, _in_plane(x, y, z, a, b, c)
        k = _within(x * a + y * b + z * c, -_THICKNESS, _THICKNESS, blocks.only_present(zero + 1, count - p))
        k = lanes.where_less(squared, edge * edge, k, 0)
        squares, fourths = squares + k * squared, fourths + k * squared * squared
        alongs, acrosses = alongs + k * (s * s - t * t), acrosses + k * s * t * 2
    square, fourth, along, across = total(squares), total(fourths), total(alongs), total(acrosses)
    scale = 1 - (a * a if abs(a) < 0.7 else b * b)
    # For a disc this is about its radius, and for a ring little more than its outer one.
    return np.sqrt(1.35 * fourth / square), np.hypot(along, across) / scale / square


@kernel
def _standing(
    local: np.ndarray, count: int, a: float, b: float, c: float, size: float, beyond: int, levels: np.ndarray
) -> float:
    """From 0 to 1: how clearly the face ends in a cliff, above ground that is parallel to it."""
    lanes.keep_loops()
    levels[:] = 0
    faces = rims = on_rims = slopes = aboves = lanes.splat(0.0, _LANES)
    around = 0
    for p in range(0, count, _LANES):
        x, y, z, weight = _row(local, 0, p), _row(local, 1, p), _row(local, 2, p), _row(local, 3, p)
        height = x * a + y * b + z * c
        out = (x * x + y * y + z * z - height * height) * (1 / (size * size))
        level, outside = _within(height, -_THICKNESS, _THICKNESS, weight), _within(out, 1.15**2, 2.3**2, weight)
        faces = faces + lanes.where_less(out, 1.2**2, level, 0)
        rims, on_rims = rims + _within(out, 0.7**2, 0.92**2, weight), on_rims + _within(out, 0.7**2, 0.92**2, level)
        aboves = aboves + _within(height, _THICKNESS, np.inf, outside)
        slopes = slopes + _within(height, -0.35, _THICKNESS, _within(out, 1.3**2, 1.8**2, weight))
        low, sectors = (height < -0.35) & ~(outside == 0), _sector_bits(x, y, z, a, b, c)
        while low:
            i, low = lanes.first_bit(low), low & (low - 1)
            levels[int(-10 * lanes.lane(height, i))] += lanes.lane(weight, i)
            around |= lanes.lane(sectors, i)
    face, rim, off_rim, slope, above = total(faces), total(rims), total(rims - on_rims), total(slopes), total(aboves)
    below = ground = 0.0
    for level in range(len(levels) - 2):
        below, ground = below + levels[level], max(ground, levels[level] + levels[level + 1] + levels[level + 2])
    if ground < max(0.25 * face, 0.35 * below) or lanes.count_bits(around) < 4 + beyond:
        return 0.0
    if above > 2 * face or slope > 0.5 * face + 0.6 * below * (beyond < 3) or off_rim >= 0.7 * rim:
        return 0.0
    return 1 - 0.8 * min(0.5, slope / face) - 0.4 * off_rim / rim - 0.3 * above / (above + below)


@inlined
def _within(value: lanes.Lanes, low: float, high: float, weight: lanes.Lanes) -> lanes.Lanes:
    """The weight where the value lies between two bounds, and zero elsewhere."""
    return lanes.where_less(value, high, lanes.where_less(value * -1, -low, weight, 0), 0)


@inlined
def _sector_bits(x: lanes.Lanes, y: lanes.Lanes, z: lanes.Lanes, a: float, b: float, c: float) -> lanes.Lanes:
    """One of 16 bits, for the sixteenth of the turn about the axis (a, b, c) that each offset points into."""
    (s, t), one = _in_plane(x, y, z, a, b, c), lanes.splat(1, _LANES)
    ss, tt = s * s, t * t
    sector = (
        lanes.where_less(s, 0, one * 8, 0) + lanes.where_less(t, 0, one * 4, 0) + lanes.where_less(ss, tt, one * 2, 0)
    )
    return one << sector + lanes.where_less(max(ss, tt) * 0.4142**2, min(ss, tt), one, 0)


@inlined
def _in_plane(x: lanes.Lanes, y: lanes.Lanes, z: lanes.Lanes, a: float, b: float, c: float) -> tuple[lanes.Lanes, ...]:
    """Offsets along two axes that are square to (a, b, c) and to each other, and of one length: 0.7 to 1."""
    along = x * a + y * b + z * c
    return (x - along * a, y * c - z * b) if abs(a) < 0.7 else (y - along * b, z * a - x * c)
