"""Steps for kernels that go through an (N, 3) float32 array eight rows at a time."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types

from boltsight.geometry import lanes
from boltsight.geometry.lanes import (
    INT32,
    Lanes,
    LanesType,
    address_of,
    count_bits,
    get,
    keep_loops,
    lane,
    load,
    operation,
    pick,
    put,
    splat,
    spread,
    store,
    view,
    where_less,
)
from boltsight.jit import inlined, kernel

WIDTH = 8
_FLOATS = 3 * WIDTH

_PLACES = np.arange(WIDTH, dtype=np.int32)
#: For each mask, the lanes that it has set come first.
_SET_LANES = np.argsort(~np.arange(1 << WIDTH)[:, None] >> _PLACES & 1, kind="stable").astype(np.int32)
#: atan(t) / t as a polynomial in t squared, from the highest power down.
_ATAN = (
    0.0028662257,
    -0.0161657367,
    0.0429096138,
    -0.07528964,
    0.1065626393,
    -0.1420889944,
    0.1999355085,
    -0.3333314528,
    1.0,
)


@operation
def load_up_to(_: Any, array: Any, offset: Any, count: Any, width: Any) -> Any:
    """`width` elements, of which only the first `count` are read. The others are zero."""
    kind, integers = LanesType(array.dtype, width.literal_value), LanesType(types.int32, width.literal_value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector, limit = context.get_value_type(kind), spread(context, builder, values[2], count, integers)
        mask = builder.icmp_signed("<", ir.Constant(limit.type, list(range(kind.width))), limit)
        reach = builder.ctpop(builder.zext(builder.bitcast(mask, ir.IntType(kind.width)), ir.IntType(64)))
        address = address_of(context, builder, signature, values, vector, reach)
        arguments = address, INT32(1), mask, ir.Constant(vector, None)
        declared = ir.FunctionType(vector, [each.type for each in arguments])
        name = f"llvm.masked.load.v{kind.width}{vector.element.intrinsic_name}.p0"
        return builder.call(cgutils.get_or_insert_function(builder.module, declared, name), arguments)

    return kind(array, offset, count, width), emit


@inlined
def rows(points: np.ndarray, first: int) -> tuple[Lanes, Lanes, Lanes]:
    """The x, y and z of eight rows of a contiguous array. Past its end they are zero."""
    left = len(points) - first
    block = load(points, 3 * first, _FLOATS) if left >= WIDTH else load_up_to(points, 3 * first, 3 * left, _FLOATS)
    return pick(block, 0, 3, WIDTH), pick(block, 1, 3, WIDTH), pick(block, 2, 3, WIDTH)


@kernel
def room_for(count: int) -> np.ndarray:
    """Float32 rows of three: so many, and eight more for the last `store_rows` to spill into."""
    return np.empty((count + WIDTH, 3), np.float32)


@inlined
def store_rows(points: np.ndarray, first: int, x: Lanes, y: Lanes, z: Lanes) -> None:
    store(points, 3 * first, lanes.interleave(x, y, z))


@inlined
def append_rows(points: np.ndarray, count: int, mask: int, x: Lanes, y: Lanes, z: Lanes) -> int:
    """Add the lanes in the mask as rows, and give the new count. Nothing past them is written."""
    if mask == present(WIDTH):
        store_rows(points, count, x, y, z)
        return count + WIDTH
    while mask:
        i, mask = lanes.first_bit(mask), mask & mask - 1
        put(points, 3 * count, lane(x, i))
        put(points, 3 * count + 1, lane(y, i))
        put(points, 3 * count + 2, lane(z, i))
        count += 1
    return count


@inlined
def entries(values: np.ndarray, first: int) -> Lanes:
    """Eight of an (N,) array. Past its end they are zero."""
    return load_up_to(values, first, min(len(values) - first, WIDTH), WIDTH)


@inlined
def lane_numbers() -> Lanes:
    """From 0, as int32."""
    return load(_PLACES, 0, WIDTH)


@inlined
def present(left: int) -> int:
    """A bit for each of the first `left` lanes."""
    return (1 << min(left, WIDTH)) - 1


@inlined
def only_present(values: Lanes, left: int) -> Lanes:
    """Zero in all but the first `left` lanes."""
    return where_less(lane_numbers(), left, values, 0)


@inlined
def where_set(mask: int, values: Lanes, otherwise: float) -> Lanes:
    """`values` in the lanes that a comparison held in."""
    return where_less((splat(mask, WIDTH) >> lane_numbers()) & 1, 1, splat(otherwise, WIDTH), values)


@inlined
def if_known(height: Lanes, values: Lanes, otherwise: Lanes | float) -> Lanes:
    """`values` in the lanes where `height` is not NaN."""
    return where_less(height, np.inf, values, otherwise)


@inlined
def total(values: Lanes) -> float:
    return np.float64(lanes.total(values))


@inlined
def append_where(found: np.ndarray, count: int, mask: int, first: int) -> int:
    """Add `first` + each lane in the mask to an int32 list with room for eight more, and give its new count."""
    store(found, count, load(_SET_LANES, WIDTH * mask, WIDTH) + first)
    return count + count_bits(mask)


@inlined
def store_up_to(array: np.ndarray, offset: int, values: Lanes, left: int) -> None:
    """Write only the first `left` lanes."""
    if left >= WIDTH:
        store(array, offset, values)
    else:
        for i in range(left):
            put(array, offset + i, lane(values, i))


@kernel
def filled(count: int, value: float) -> np.ndarray:
    """`np.full` in float32, for kernels that keep their loops and so would fill it one by one."""
    values = np.empty(count + 4 * WIDTH, np.float32)
    for first in range(0, count, 4 * WIDTH):
        store(values, first, splat(value, 32))
    return values[:count]


@kernel
def taken(points: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Some rows of (N, 3) float32 points."""
    keep_loops()
    kept = np.empty((len(chosen), 3), np.float32)
    for i in range(len(chosen)):
        store(kept, 3 * i, load(points, 3 * get(chosen, i), 3))
    return kept


@inlined
def raise_tops(tops: np.ndarray, cells: np.ndarray, points: np.ndarray) -> None:
    """Bring each point's cell up to its z."""
    for p in range(len(points)):
        store(tops, get(cells, p), max(load(tops, get(cells, p), 1), load(points, 3 * p + 2, 1)))


@kernel
def median(values: np.ndarray) -> float:
    """The upper one of float32 values without NaN, and 0 of none. It reorders them."""
    _partition(values, len(values) // 2)
    return np.float64(values[len(values) // 2]) if len(values) else 0.0


@kernel
def mean_of_ranks(values: np.ndarray, first: int, end: int) -> float:
    """The mean of `np.sort(values)[first:end]`, for float32 without NaN. It reorders them."""
    keep_loops()
    _partition(values, first)
    _partition(values[first:], end - 1 - first)
    whole = 0.0
    for i in range(first, end):
        whole += get(values, i)
    return whole / (end - first)


@kernel
def _partition(values: np.ndarray, rank: int) -> None:
    """As `np.partition`, in place. No branch depends on a single value."""
    keep_loops()
    low, high = 0, len(values)
    while high - low > 1:
        pivot = get(values, (low + high) // 2)
        less = _to_the_front(values, low, high, pivot, False)
        if rank < less:
            high = less
        elif less > low:
            low = less
        else:  # the pivot is the least, and many may equal it
            low = max(less + 1, _to_the_front(values, less, high, pivot, True))
            high = low if rank < low else high


@inlined
def _to_the_front(values: np.ndarray, low: int, high: int, pivot: np.float32, or_equal: bool) -> int:
    for i in range(low, high):
        value = get(values, i)
        put(values, i, get(values, low))
        put(values, low, value)
        low += (value < pivot) | (or_equal & (value == pivot))
    return low


@inlined
def log(values: Lanes) -> Lanes:
    """Of positive numbers, to 1e-5."""
    bits = view(values, np.int32)
    power, fraction = lanes.convert((bits >> 23) - 127, np.float32), view((bits & 0x7FFFFF) ^ 0x3F800000, np.float32)
    t = (fraction - 2**0.5) / (fraction + 2**0.5)
    return (power + 0.5) * np.log(2) + t * (t * t * (t * t * 0.4 + 2 / 3) + 2)


@inlined
def bearings(x: Lanes, y: Lanes) -> Lanes:
    """arctan2(y, x), to float32's precision."""
    zero = splat(0.0, WIDTH)
    across, up = max(x, zero - x), max(y, zero - y)
    ratio, series = min(across, up) / max(max(across, up), 1e-30), zero
    for term in _ATAN:
        series = series * (ratio * ratio) + term
    angle = series * ratio
    angle = where_less(across, up, zero + np.pi / 2 - angle, angle)
    angle = where_less(x, 0, zero + np.pi - angle, angle)
    return where_less(y, 0, zero - angle, angle)
