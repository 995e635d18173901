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
    load,
    operation,
    pick,
    splat,
    spread,
    store,
    where_less,
)
from boltsight.jit import inlined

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
def _load_up_to(_: Any, array: Any, offset: Any, count: Any, width: Any) -> Any:
    """`width` float32 elements, of which only the first `count` are read. The others are zero."""
    kind, integers = LanesType(array.dtype, width.literal_value), LanesType(types.int32, width.literal_value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector, limit = context.get_value_type(kind), spread(context, builder, values[2], count, integers)
        mask = builder.icmp_signed("<", ir.Constant(limit.type, list(range(kind.width))), limit)
        reach = builder.ctpop(builder.zext(builder.bitcast(mask, ir.IntType(kind.width)), ir.IntType(64)))
        address = address_of(context, builder, signature, values, vector, reach)
        arguments = address, INT32(4), mask, ir.Constant(vector, None)
        declared = ir.FunctionType(vector, [each.type for each in arguments])
        name = f"llvm.masked.load.v{kind.width}f32.p0"
        return builder.call(cgutils.get_or_insert_function(builder.module, declared, name), arguments)

    return kind(array, offset, count, width), emit


@inlined
def rows(points: np.ndarray, first: int) -> tuple[Lanes, Lanes, Lanes]:
    """The x, y and z of eight rows of a contiguous array. Past its end they are zero."""
    left = len(points) - first
    block = load(points, 3 * first, _FLOATS) if left >= WIDTH else _load_up_to(points, 3 * first, 3 * left, _FLOATS)
    return pick(block, 0, 3, WIDTH), pick(block, 1, 3, WIDTH), pick(block, 2, 3, WIDTH)


@inlined
def entries(values: np.ndarray, first: int) -> Lanes:
    """Eight of an (N,) float32 array. Past its end they are zero."""
    return _load_up_to(values, first, min(len(values) - first, WIDTH), WIDTH)


@inlined
def present(left: int) -> int:
    """A bit for each of the first `left` lanes."""
    return (1 << min(left, WIDTH)) - 1


@inlined
def only_present(values: Lanes, left: int) -> Lanes:
    """Zero in all but the first `left` lanes."""
    return where_less(load(_PLACES, 0, WIDTH), left, values, 0)


@inlined
def total(values: Lanes) -> float:
    return np.float64(lanes.total(values))


@inlined
def append_where(found: np.ndarray, count: int, mask: int, first: int) -> int:
    """Add `first` + each lane in the mask to an int32 list with room for eight more, and give its new count."""
    store(found, count, load(_SET_LANES, WIDTH * mask, WIDTH) + first)
    return count + count_bits(mask)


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
