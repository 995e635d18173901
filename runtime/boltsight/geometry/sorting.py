"""Sorting networks for kernels: fixed sequences of exchanges, which sort a list in each SIMD lane."""

from collections.abc import Iterator
from typing import Any

from llvmlite import ir
from numba.core import types

from boltsight.geometry.lanes import INT32, LanesType, address_of, greatest, least, operation, spread

KEY_BIAS = 1 << 20


def _batcher_pairs(count: int) -> Iterator[tuple[int, int]]:
    """The exchanges of Batcher's odd-even merge sort, depth first, which keeps few values alive at once."""

    def merge(places: range) -> Iterator[tuple[int, int]]:
        if len(places) == 2:
            yield places[0], places[1]
        else:
            yield from merge(places[::2])
            yield from merge(places[1::2])
            yield from zip(places[1:-1:2], places[2::2], strict=True)

    def sort(places: range) -> Iterator[tuple[int, int]]:
        if half := len(places) // 2:
            yield from sort(places[:half])
            yield from sort(places[half:])
            yield from merge(places)

    return sort(range(count))


def _bitonic_pairs(places: range) -> Iterator[tuple[int, int]]:
    """The exchanges that sort a sequence which rises and then falls."""
    if half := len(places) // 2:
        yield from zip(places[:half], places[half:], strict=True)
        yield from _bitonic_pairs(places[:half])
        yield from _bitonic_pairs(places[half:])


@operation
def merge_rows(_: Any, kept: Any, offset: Any, fresh: Any, column: Any, spill: Any) -> Any:
    """In four columns of two (16, 8) float64 tables, leave the 16 least of each column in `kept`, ascending.

    `kept` starts at `offset` and is ascending already; `fresh` starts at `column`, in any order. With `spill`, the
    other 16 are left in `fresh`. There is no branch, so the four columns cost as much as one.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector, reach = ir.VectorType(ir.DoubleType(), 4), 15 * 8 + 4
        old = address_of(context, builder, signature, values, vector, reach)
        new = address_of(context, builder, signature.replace(args=signature.args[2:]), values[2:], vector, reach)
        old, new = ([builder.gep(table, [INT32(2 * row)]) for row in range(16)] for table in (old, new))

        def exchange(rows: list[Any], pairs: Iterator[tuple[int, int]]) -> list[Any]:
            for i, j in pairs:
                rows[i], rows[j] = least(builder, rows[i], rows[j]), greatest(builder, rows[i], rows[j])
            return rows

        rows = exchange([builder.load(address, align=8) for address in new], _batcher_pairs(16))[::-1]
        for i in range(16):
            other = builder.load(old[i], align=8)
            if spill.literal_value:
                builder.store(greatest(builder, rows[i], other), new[i], align=8)
            rows[i] = least(builder, rows[i], other)
        for row, address in zip(exchange(rows, _bitonic_pairs(range(16))), old, strict=True):
            builder.store(row, address, align=8)

    return types.void(kept, offset, fresh, column, spill), emit


@operation
def sort_keys(_: Any, squares: Any, index: Any) -> Any:
    """Each squared distance and the index as one float64, which orders by distance first, then by index.

    Non-negative floats order as their bits do. The bias keeps a key from being subnormal, which a processor that
    is set to flush would take for zero.
    """
    kind = LanesType(types.float64, squares.width)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        integers = LanesType(types.int32, squares.width)
        high = builder.bitcast(values[0], context.get_value_type(integers))
        high = builder.add(high, ir.Constant(high.type, [KEY_BIAS] * squares.width))
        low = spread(context, builder, values[1], index, integers)
        places = [place for i in range(squares.width) for place in (i, i + squares.width)]
        pairs = builder.shuffle_vector(low, high, ir.Constant(ir.VectorType(INT32, len(places)), places))
        return builder.bitcast(pairs, context.get_value_type(kind))

    return kind(squares, index), emit
