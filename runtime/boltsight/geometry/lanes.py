"""SIMD values for kernels: a few numbers that each operation handles at once.

They are LLVM's portable vectors, so the same kernel becomes AVX, SSE or NEON code. `+ - * / & ^ << >>`, `min` and
`max` work lane by lane, with a plain number on the right standing for that number in every lane; `min` and `max` must
not meet a NaN. `< <= ==` give an integer with a bit for each lane where the comparison holds. Offsets count elements
from the start of a contiguous array, and are checked only under NUMBA_BOUNDSCHECK=1.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

#: What kernels annotate a SIMD value with.
Lanes = Any

INT32, _INT64 = ir.IntType(32), ir.IntType(64)


class LanesType(types.Type):
    def __init__(self, dtype: types.Type, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"{dtype}x{width}")


@register_model(LanesType)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: LanesType) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), kind.width))


def operation(define: Callable[..., Any]) -> Any:
    """`define` takes the arguments' types, and gives the signature and a function that emits the code."""
    return intrinsic(prefer_literal=True)(define)


def _shuffle(builder: Any, vector: Any, places: Any) -> Any:
    places = list(places)
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(INT32, len(places)), places))


def spread(context: Any, builder: Any, value: Any, given: types.Type, kind: LanesType) -> Any:
    """Emit a number in every lane. Lanes pass through."""
    if isinstance(given, LanesType):
        return value
    blank = ir.Constant(context.get_value_type(kind), ir.Undefined)
    first = builder.insert_element(blank, context.cast(builder, value, given, kind.dtype), INT32(0))
    return _shuffle(builder, first, [0] * kind.width)


def address_of(context: Any, builder: Any, signature: Any, values: Any, vector: ir.Type, reach: Any = None) -> Any:
    """Of the array and offset that are a call's first two arguments.

    `reach` is how many elements will be touched from there, where that is not one `vector`.
    """
    kind = signature.args[0]
    if kind.layout != "C":
        raise TypeError(f"offsets need a contiguous array, not {kind}")
    array = context.make_array(kind)(context, builder, values[0])
    offset = context.cast(builder, values[1], signature.args[1], types.intp)
    if context.enable_boundscheck:
        size = context.get_abi_sizeof(getattr(vector, "element", vector)) * getattr(vector, "count", 1)
        reach = size * 8 // kind.dtype.bitwidth if reach is None else reach
        reach = _INT64(reach) if isinstance(reach, int) else reach
        before = builder.icmp_signed("<", offset, _INT64(0))
        outside = builder.or_(before, builder.icmp_signed(">", builder.add(offset, reach), array.nitems))
        with builder.if_then(builder.and_(outside, builder.icmp_signed(">", reach, _INT64(0))), likely=False):
            context.call_conv.return_user_exc(builder, IndexError, ("lanes reach outside their array",))
    return builder.bitcast(builder.gep(array.data, [offset]), vector.as_pointer())


def _alignment(array: Any) -> int:
    return int(min(4, array.dtype.bitwidth // 8))


def _call(builder: Any, name: str, result: ir.Type, *values: Any, fastmath: tuple[str, ...] = ()) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values, fastmath=fastmath)


@operation
def load(_: Any, array: Any, offset: Any, width: Any) -> Any:
    """`width` elements from `offset` on."""
    kind = LanesType(array.dtype, width.literal_value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = address_of(context, builder, signature, values, context.get_value_type(kind))
        return builder.load(address, align=_alignment(array))

    return kind(array, offset, width), emit


@operation
def load_each(_: Any, array: Any, offsets: Any, width: Any) -> Any:
    """`width` elements from each of some int32 lanes of offsets, end to end. The offsets' count is a power of two."""
    one = LanesType(array.dtype, width.literal_value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        single, parts = types.void(array, types.int32), []
        for place in range(offsets.width):
            at = values[0], builder.extract_element(values[1], INT32(place))
            parts.append(builder.load(address_of(context, builder, single, at, context.get_value_type(one)), align=4))
        while len(parts) > 1:
            parts = [_joined(builder, *parts[i : i + 2]) for i in range(0, len(parts), 2)]
        return parts[0]

    return LanesType(array.dtype, one.width * offsets.width)(array, offsets, width), emit


def _joined(builder: Any, first: Any, second: Any) -> Any:
    places = list(range(2 * first.type.count))
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(INT32, len(places)), places))


@operation
def interleave(_: Any, x: Any, y: Any, z: Any) -> Any:
    """The first lane of each, then the second of each, and so on."""
    places = [part * x.width + place for place in range(x.width) for part in range(3)]

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        halves = _joined(builder, values[0], values[1]), _joined(builder, values[2], values[2])
        return _shuffle(builder, _joined(builder, *halves), places)

    return LanesType(x.dtype, len(places))(x, y, z), emit


@operation
def get(_: Any, array: Any, offset: Any) -> Any:
    """One element. Indexing would multiply by a row's length and test for a negative index, on the critical path."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(address_of(context, builder, signature, values, context.get_value_type(array.dtype)))

    return array.dtype(array, offset), emit


@operation
def put(_: Any, array: Any, offset: Any, number: Any) -> Any:
    """Write one element."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        value = context.cast(builder, values[2], number, array.dtype)
        builder.store(value, address_of(context, builder, signature, values, value.type))

    return types.void(array, offset, number), emit


@operation
def keep_loops(_: Any) -> Any:
    """Stop LLVM from unrolling this kernel's loops. They are short and SIMD already, so that only costs time."""
    return types.void(), lambda _, builder, __, ___: builder.function.attributes.add("optsize")


@operation
def store(_: Any, array: Any, offset: Any, lanes: Any) -> Any:
    """Write the lanes' bits from `offset` on."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(
            values[2], address_of(context, builder, signature, values, values[2].type), align=_alignment(array)
        )

    return types.void(array, offset, lanes), emit


@operation
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start fetching an element that will be needed soon. Any offset is harmless."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = address_of(context, builder, signature, values, ir.IntType(8), reach=0)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, INT32(0), INT32(3), INT32(1))

    return types.void(array, offset), emit


@operation
def splat(_: Any, number: Any, width: Any) -> Any:
    """A number in each of `width` lanes, as float32 or int32. An int16 stays one."""
    whole = types.int16 if number == types.int16 else types.int32
    kind = LanesType(types.float32 if isinstance(number, types.Float) else whole, width.literal_value)
    return kind(number, width), lambda context, builder, _, values: spread(context, builder, values[0], number, kind)


@operation
def pick(_: Any, lanes: Any, first: Any, step: Any, width: Any) -> Any:
    """`width` lanes, from `first` in strides of `step`, going round at the end."""
    places = [(first.literal_value + i * step.literal_value) % lanes.width for i in range(width.literal_value)]
    kind = LanesType(lanes.dtype, len(places))
    return kind(lanes, first, step, width), lambda _, builder, __, values: _shuffle(builder, values[0], places)


@operation
def lane(_: Any, lanes: Any, place: Any) -> Any:
    """One lane's number."""
    return lanes.dtype(lanes, types.intp), lambda _, builder, __, values: builder.extract_element(*values)


@operation
def convert(_: Any, lanes: Any, dtype: Any) -> Any:
    """The same numbers in another type. Floats are truncated to integers, and integers may only widen."""
    kind = LanesType(dtype.instance_type, lanes.width)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        if isinstance(lanes.dtype, types.Integer):
            change = builder.sext if isinstance(kind.dtype, types.Integer) else builder.sitofp
        elif isinstance(kind.dtype, types.Integer):
            change = builder.fptosi
        else:
            change = builder.fpext if kind.dtype == types.float64 else builder.fptrunc
        return change(values[0], context.get_value_type(kind))

    return kind(lanes, dtype), emit


@operation
def view(_: Any, lanes: Any, dtype: Any) -> Any:
    """The same bits, as lanes of another type."""
    kind = LanesType(dtype.instance_type, lanes.width * lanes.dtype.bitwidth // dtype.instance_type.bitwidth)
    return kind(lanes, dtype), lambda context, builder, _, values: builder.bitcast(
        values[0], context.get_value_type(kind)
    )


@operation
def where_less(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then` in the lanes where a < b, and `otherwise` in the rest."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kinds = a, a, then, then
        x, y, *choices = (spread(context, builder, *each) for each in zip(values, signature.args, kinds, strict=True))
        return builder.select(_compare(builder, "<", x, y), *choices)

    return then(a, b, then, otherwise), emit


def _compare(builder: Any, relation: str, a: Any, b: Any) -> Any:
    return (builder.icmp_signed if isinstance(a.type.element, ir.IntType) else builder.fcmp_ordered)(relation, a, b)


def _extreme(for_floats: str, for_integers: str) -> Callable[..., Any]:
    # As a comparison and a choice, these turn into masked stores, which are very slow on AMD processors.
    def emit(builder: Any, a: Any, b: Any) -> Any:
        if isinstance(a.type.element, ir.IntType):
            return _call(builder, f"llvm.{for_integers}.v{a.type.count}{a.type.element}", a.type, a, b)
        bits = 32 if a.type.element == ir.FloatType() else 64
        return _call(builder, f"llvm.{for_floats}.v{a.type.count}f{bits}", a.type, a, b, fastmath=("nnan", "nsz"))

    return emit


least, greatest = _extreme("minnum", "smin"), _extreme("maxnum", "smax")


def _mask(relation: str) -> Callable[..., Any]:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        return builder.zext(builder.bitcast(_compare(builder, relation, a, b), ir.IntType(a.type.count)), _INT64)

    return emit


def _arithmetic(for_floats: str, for_integers: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(
        builder, for_integers if isinstance(a.type.element, ir.IntType) else for_floats
    )(a, b)


def _define(function: Callable[..., Any], emit: Callable[..., Any], result: types.Type | None = None) -> None:
    """Give a two-argument Python function its meaning for lanes."""

    def typer(a: Any, b: Any) -> Any:
        if isinstance(a, LanesType) and (a == b or isinstance(b, types.Number)):
            return result or a
        return None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, values[0], spread(context, builder, values[1], *signature.args[::-1]))

    type_callable(function)(lambda _: typer)
    for second in (LanesType, types.Number):
        lower_builtin(function, LanesType, second)(lower)


_define(operator.add, _arithmetic("fadd", "add"))
_define(operator.sub, _arithmetic("fsub", "sub"))
_define(operator.mul, _arithmetic("fmul", "mul"))
_define(operator.truediv, ir.IRBuilder.fdiv)
_define(operator.and_, ir.IRBuilder.and_)
_define(operator.xor, ir.IRBuilder.xor)
_define(operator.lshift, ir.IRBuilder.shl)
_define(operator.rshift, ir.IRBuilder.lshr)
_define(operator.lt, _mask("<"), types.int64)
_define(operator.le, _mask("<="), types.int64)
_define(operator.eq, _mask("=="), types.int64)
_define(min, least)
_define(max, greatest)


def _lane_by_lane(name: str) -> Any:
    def define(_: Any, lanes: Any) -> Any:
        full_name = f"llvm.{name}.v{lanes.width}f32"
        return lanes(lanes), lambda _, builder, __, values: _call(builder, full_name, values[0].type, values[0])

    return operation(define)


floor, sqrt = _lane_by_lane("floor"), _lane_by_lane("sqrt")


def _across_lanes(combine: Callable[..., Any]) -> Any:
    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        vector = values[0]
        while half := vector.type.count // 2:
            vector = combine(builder, *(_shuffle(builder, vector, range(at, at + half)) for at in (0, half)))
        return builder.extract_element(vector, INT32(0))

    return operation(lambda _, lanes: (lanes.dtype(lanes), emit))


#: One number from all lanes, whose count is a power of two.
largest, total = _across_lanes(greatest), _across_lanes(_arithmetic("fadd", "add"))


@operation
def count_bits(_: Any, mask: Any) -> Any:
    """How many lanes a comparison held in."""
    return types.int64(types.int64), lambda _, builder, __, values: builder.ctpop(values[0])


@operation
def first_bit(_: Any, mask: Any) -> Any:
    """The first lane that a comparison held in."""
    return types.int64(types.int64), lambda _, builder, __, values: builder.cttz(values[0], cgutils.false_bit)
