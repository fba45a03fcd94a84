"""Moving vectors to and from arrays. Positions count elements from an array's first, unchecked."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.np.arrayobj import populate_array

from nearkin._runtime.simd.vector import (
    I8,
    I32,
    I64,
    Vector,
    call,
    constant,
    operation,
    pick,
    repeat,
    suffix,
)


def _address(context: Any, builder: Any, kind: Any, array: Any, position: Any) -> Any:
    if kind.layout != "C" and kind.ndim > 1:
        raise TypeError(f"Flat positions need a C-ordered array, not {kind}.")
    fields = context.make_array(kind)(context, builder, array)
    if kind.layout == "C":
        return builder.gep(fields.data, [position])
    stride = builder.extract_value(fields.strides, 0)
    return cgutils.pointer_add(builder, fields.data, builder.mul(position, stride))


def _first_lanes(builder: Any, count: Any, kind: Any) -> Any:
    numbers = ir.Constant(ir.VectorType(I32, kind.count), list(range(kind.count)))
    return builder.icmp_signed("<", numbers, repeat(builder, count, kind.count))


def _is_whole(builder: Any, count: Any, kind: Any) -> Any:
    """Worth a branch: masked moves are slow before AVX-512, and AMD's prefetcher ignores them."""
    return builder.icmp_signed(">=", count, I32(kind.count))


@operation
def lanes_in(_: Any, array: Any, size: Any) -> Any:
    """Count, as a constant, the elements of `array` that fill `size` bytes."""
    lanes = constant(size) * 8 // array.dtype.bitwidth

    def emit(context: Any, *_: Any) -> Any:
        return context.get_constant(types.intp, lanes)

    return types.literal(lanes)(array, size), emit


@operation
def peek(_: Any, array: Any, position: Any) -> Any:
    """Read one element."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, array, *args))

    return array.dtype(array, types.intp), emit


@operation
def load(_: Any, array: Any, position: Any, lanes: Any) -> Any:
    """Read `lanes` consecutive elements of a C-ordered array or of a strided 1-D view."""
    vector = Vector(array.dtype, constant(lanes))

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        kind = context.get_value_type(vector)
        if array.layout == "C":
            first = _address(context, builder, array, args[0], args[1])
            return builder.load(builder.bitcast(first, kind.as_pointer()), align=1)
        value = ir.Constant(kind, ir.Undefined)
        for lane in range(vector.lanes):
            place = builder.add(args[1], args[1].type(lane))
            element = builder.load(_address(context, builder, array, args[0], place))
            value = builder.insert_element(value, element, I32(lane))
        return value

    return vector(array, types.intp, lanes), emit


@operation
def load_first(_: Any, array: Any, position: Any, lanes: Any, count: Any) -> Any:
    """Read at most `count` elements into `lanes` lanes; the other lanes are zero."""
    vector = Vector(array.dtype, constant(lanes))

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        kind = context.get_value_type(vector)
        first = builder.bitcast(_address(context, builder, array, *args[:2]), kind.as_pointer())
        operands = [first, I32(1), _first_lanes(builder, args[3], kind), ir.Constant(kind, None)]
        value = cgutils.alloca_once(builder, kind)
        with builder.if_else(_is_whole(builder, args[3], kind)) as (whole, partial):
            with whole:
                builder.store(builder.load(first, align=1), value)
            with partial:
                name = f"llvm.masked.load.{suffix(kind)}.p0"
                builder.store(call(builder, name, kind, operands), value)
        return builder.load(value)

    return vector(array, types.intp, lanes, types.int32), emit


@operation
def gather_pairs(_: Any, array: Any, position: Any, offsets: Any, start: Any, lanes: Any) -> Any:
    """Read the pairs of float32 at `position + offsets[start : start + lanes]` as two vectors."""
    vector = Vector(array.dtype, constant(lanes))
    result = types.UniTuple(vector, 2)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        first = _address(context, builder, array, *args[:2])
        places = _address(context, builder, offsets, *args[2:4])
        pairs = ir.Constant(ir.VectorType(ir.DoubleType(), vector.lanes), ir.Undefined)
        for lane in range(vector.lanes):  # plain loads beat the gather instructions of most chips
            offset = builder.zext(builder.load(builder.gep(places, [I32(lane)])), I64)
            address = builder.bitcast(builder.gep(first, [offset]), ir.DoubleType().as_pointer())
            pairs = builder.insert_element(pairs, builder.load(address, align=4), I32(lane))
        both = builder.bitcast(pairs, ir.VectorType(ir.FloatType(), 2 * vector.lanes))
        halves = [pick(builder, both, range(at, 2 * vector.lanes, 2)) for at in (0, 1)]
        return context.make_tuple(builder, result, halves)

    return result(array, types.intp, offsets, types.intp, lanes), emit


@operation
def store(_: Any, array: Any, position: Any, vector: Any) -> Any:
    """Write a vector over consecutive elements."""
    if vector.dtype != array.dtype:
        return None

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        first = _address(context, builder, array, *args[:2])
        builder.store(args[2], builder.bitcast(first, args[2].type.as_pointer()), align=1)

    return types.none(array, types.intp, vector), emit


@operation
def store_first(_: Any, array: Any, position: Any, vector: Any, count: Any) -> Any:
    """Write at most `count` lanes of a vector."""
    if vector.dtype != array.dtype:
        return None

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        kind = args[2].type
        first = builder.bitcast(_address(context, builder, array, *args[:2]), kind.as_pointer())
        operands = [args[2], first, I32(1), _first_lanes(builder, args[3], kind)]
        with builder.if_else(_is_whole(builder, args[3], kind)) as (whole, partial):
            with whole:
                builder.store(args[2], first, align=1)
            with partial:
                call(builder, f"llvm.masked.store.{suffix(kind)}.p0", ir.VoidType(), operands)

    return types.none(array, types.intp, vector, types.int32), emit


@operation
def prefetch(_: Any, array: Any, position: Any) -> Any:
    """Start fetching the cache line of an element. Any position is safe."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        line = builder.bitcast(_address(context, builder, array, *args), I8.as_pointer())
        call(builder, "llvm.prefetch.p0", ir.VoidType(), [line, I32(0), I32(3), I32(1)])

    return types.none(array, types.intp), emit


def _view(context: Any, builder: Any, kind: Any, first: Any, step: Any, count: Any) -> Any:
    view = context.make_array(kind)(context, builder)
    itemsize = I64(kind.dtype.bitwidth // 8)
    populate_array(view, first, [count], [builder.mul(step, itemsize)], itemsize, meminfo=None)
    return view._getvalue()


@operation
def stretch_of(_: Any, array: Any, position: Any, count: Any) -> Any:
    """View `count` consecutive elements: a slice, less the checks that dwarf a short one."""
    kind = array.copy(ndim=1)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        first = _address(context, builder, array, *args[:2])
        return _view(context, builder, kind, first, I64(1), args[2])

    return kind(array, types.intp, types.intp), emit


@operation
def every(_: Any, array: Any, position: Any, step: Any, count: Any) -> Any:
    """Do `stretch_of` for elements that are `step` apart."""
    kind = array.copy(ndim=1, layout="A")

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return _view(
            context, builder, kind, _address(context, builder, array, *args[:2]), *args[2:]
        )

    return kind(array, types.intp, types.intp, types.intp), emit


@operation
def stack_array(_: Any, size: Any, dtype: Any) -> Any:
    """Make an uninitialised 1-D array of constant size that lives until its function returns."""
    kind, count = types.Array(dtype.dtype, 1, "C"), constant(size)

    def emit(context: Any, builder: Any, *_: Any) -> Any:
        element = context.get_data_type(kind.dtype)
        with builder.goto_entry_block():
            data = builder.alloca(element, count)
        data.align = 64
        return _view(context, builder, kind, data, I64(1), I64(count))

    return kind(size, dtype), emit
