"""Arithmetic on vectors. Python's operators work too, and a scalar operand fills every lane.

The named functions also take plain scalars, so that a formula is written once for both.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.typing import signature
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

from nearkin._runtime.simd.target import IS_X86, REGISTER_BYTES
from nearkin._runtime.simd.vector import (
    I1,
    I16,
    I32,
    I64,
    Vector,
    call,
    call_generic,
    coerce,
    common_type,
    constant,
    join,
    lane_type,
    operation,
    pick,
    repeat,
    with_lane_type,
)

FOLDED_ROWS = 16

Emitter = Callable[..., Any]  # takes a builder, the lane type and the operands


def _is_float(dtype: Any) -> bool:
    return isinstance(dtype, types.Float)


def _lowering(emit: Emitter) -> Callable[..., Any]:
    def lower(context: Any, builder: Any, shape: Any, args: Any) -> Any:
        kind = common_type(*shape.args)
        operands = [
            coerce(context, builder, *pair, kind) for pair in zip(args, shape.args, strict=True)
        ]
        return emit(builder, lane_type(kind), *operands)

    return lower


def _lanewise(emit: Emitter, *kinds: Any) -> Any:
    return common_type(*kinds)(*kinds), _lowering(emit)


def _define(function: Any, emit: Emitter, *, arity: int = 2, gives_mask: bool = False) -> None:
    @infer_global(function)
    class Template(AbstractTemplate):  # type: ignore[misc]
        def generic(self, args: Any, _: Any) -> Any:
            kind = common_type(*args)
            if not isinstance(kind, Vector):
                return None
            result = with_lane_type(kind, types.boolean) if gives_mask else kind
            return signature(result, *map(types.unliteral, args))

    pairs = [(Vector, Vector), (Vector, types.Number), (types.Number, Vector)]
    for kinds in pairs if arity == 2 else [(Vector,)]:
        lower_builtin(function, *kinds)(_lowering(emit))


def _instruction(for_integers: str, for_floats: str = "") -> Emitter:
    def emit(builder: Any, dtype: Any, a: Any, b: Any) -> Any:
        return getattr(builder, for_floats if _is_float(dtype) else for_integers)(a, b)

    return emit


def _comparison(symbol: str) -> Emitter:
    def emit(builder: Any, dtype: Any, a: Any, b: Any) -> Any:
        if _is_float(dtype):
            return builder.fcmp_ordered(symbol, a, b)
        return (builder.icmp_signed if dtype.signed else builder.icmp_unsigned)(symbol, a, b)

    return emit


def _choice(symbol: str) -> Emitter:
    def emit(builder: Any, dtype: Any, a: Any, b: Any) -> Any:
        return builder.select(_comparison(symbol)(builder, dtype, a, b), a, b)

    return emit


_add = _instruction("add", "fadd")
_define(operator.add, _add)
_define(operator.sub, _instruction("sub", "fsub"))
_define(operator.mul, _instruction("mul", "fmul"))
_define(operator.truediv, _instruction("sdiv", "fdiv"))
_define(operator.and_, _instruction("and_"))
_define(operator.or_, _instruction("or_"))
_define(operator.xor, _instruction("xor"))
_define(operator.lshift, _instruction("shl"))
_define(operator.rshift, _instruction("lshr"))
_define(operator.pow, lambda builder, _, a, b: call_generic(builder, "pow", a, b))
_define(abs, lambda builder, _, a: call_generic(builder, "fabs", a), arity=1)
_define(operator.lt, _comparison("<"), gives_mask=True)
_define(operator.le, _comparison("<="), gives_mask=True)
_define(operator.gt, _comparison(">"), gives_mask=True)
_define(operator.eq, _comparison("=="), gives_mask=True)


@operation
def larger(_: Any, a: Any, b: Any) -> Any:
    """Take the larger value, or `b` if one is NaN."""
    return _lanewise(_choice(">"), a, b)


@operation
def smaller(_: Any, a: Any, b: Any) -> Any:
    """Take the smaller value, or `b` if one is NaN."""
    return _lanewise(_choice("<"), a, b)


@operation
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Compute `a * b + c`, fused where that is faster: its rounding depends on the processor."""
    return _lanewise(lambda builder, _, *abc: call_generic(builder, "fmuladd", *abc), a, b, c)


@operation
def floor(_: Any, a: Any) -> Any:
    return _lanewise(lambda builder, _, value: call_generic(builder, "floor", value), a)


@operation
def rough_reciprocal(_: Any, vector: Any) -> Any:
    """Return 1 / x for float32 lanes, to within 1 part in 2,000."""

    def emit(builder: Any, _: Any, value: Any) -> Any:
        if not IS_X86:
            return builder.fdiv(repeat(builder, value.type.element(1), vector.lanes), value)
        name = {16: "sse.rcp.ps", 32: "avx.rcp.ps.256", 64: "avx512.rcp14.ps.512"}[REGISTER_BYTES]
        step = REGISTER_BYTES // 4
        parts = [pick(builder, value, range(at, at + step)) for at in range(0, vector.lanes, step)]
        kind = parts[0].type
        unmasked = [kind(None), I16(-1)] if REGISTER_BYTES == 64 else []
        return join(
            builder, [call(builder, f"llvm.x86.{name}", kind, [part, *unmasked]) for part in parts]
        )

    return _lanewise(emit, vector)


@operation
def count_ones(_: Any, a: Any) -> Any:
    return _lanewise(lambda builder, _, value: call_generic(builder, "ctpop", value), a)


@operation
def lowest_bit(_: Any, mask: Any) -> Any:
    """Find the position of the lowest set bit of a non-zero integer."""
    return _lanewise(lambda builder, _, value: builder.cttz(value, I1(1)), mask)


@operation
def opaque(_: Any, value: Any) -> Any:
    """Return an integer unchanged, in a way that the optimiser cannot see through.

    On a loop's counter this stops unrolling and vectorising, whose set-up a short loop never
    earns back. On a condition it keeps arithmetic from turning into a branch.
    """

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.asm(ir.FunctionType(I64, [I64]), "", "=r,0", args, side_effect=False)

    return types.int64(types.int64), emit


@operation
def where(_: Any, mask: Any, a: Any, b: Any) -> Any:
    kind = common_type(a, b)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        chosen, other = (
            coerce(context, builder, *pair, kind) for pair in ((args[1], a), (args[2], b))
        )
        return builder.select(args[0], chosen, other)

    return kind(mask, a, b), emit


@operation
def splat(_: Any, value: Any, lanes: Any) -> Any:
    vector = Vector(value, constant(lanes))
    return vector(vector.dtype, lanes), lambda _, builder, __, args: repeat(
        builder, args[0], vector.lanes
    )


@operation
def convert(_: Any, vector: Any, dtype: Any) -> Any:
    """Convert each lane to a NumPy type, or to the element type of an array."""
    source, target = vector.dtype, dtype.dtype
    result = Vector(target, vector.lanes)
    widens = target.bitwidth > source.bitwidth
    if _is_float(source):
        name = ("fpext" if widens else "fptrunc") if _is_float(target) else "fptosi"
    elif _is_float(target):
        name = "sitofp" if source.signed else "uitofp"
    else:
        name = ("sext" if source.signed else "zext") if widens else "trunc"

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return getattr(builder, name)(args[0], context.get_value_type(result))

    return result(vector, dtype), emit


@operation
def bits(_: Any, mask: Any) -> Any:
    """Pack a mask of up to 64 lanes into an integer, the first lane lowest."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(mask.lanes)), I64)

    return types.int64(mask), emit


@operation
def shift_in(_: Any, before: Any, vector: Any) -> Any:
    """Move each lane up by one, and fill the first from the last lane of `before`."""
    lanes = range(vector.lanes - 1, 2 * vector.lanes - 1)
    return _lanewise(lambda builder, _, a, b: pick(builder, a, lanes, b), before, vector)


def _fold(combine: Emitter) -> Callable[..., Any]:
    """Reduce by halves: the order, and so the rounding, is the same on every processor."""

    def fold(_: Any, vector: Any) -> Any:
        def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
            value = args[0]
            while (half := value.type.count // 2) >= 1:
                low, high = (pick(builder, value, range(at, at + half)) for at in (0, half))
                value = combine(builder, vector.dtype, low, high)
            return builder.extract_element(value, I32(0))

        return vector.dtype(vector), emit

    return operation(fold)


fold_sum, fold_max = _fold(_add), _fold(_choice(">"))


def _fold_rows(combine: Emitter) -> Callable[..., Any]:
    """Read a vector as `FOLDED_ROWS` rows of equal length, and reduce each to one lane."""

    def fold(_: Any, vector: Any) -> Any:
        def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
            value = args[0]
            while (count := value.type.count) > FOLDED_ROWS:
                even, odd = (pick(builder, value, range(at, count, 2)) for at in (0, 1))
                value = combine(builder, vector.dtype, even, odd)
            return value

        return Vector(vector.dtype, FOLDED_ROWS)(vector), emit

    return operation(fold)


sum_by_row, max_by_row = _fold_rows(_add), _fold_rows(_choice(">"))


def _float_layout(builder: Any, dtype: Any, value: Any) -> tuple[Any, Any, Any]:
    """Return the integer type of the same size, the weight of an exponent step, and the bias."""
    facts = np.finfo(str(dtype))
    lanes, lane = value.type.count, value.type.element
    step, bias = (
        repeat(builder, lane(float(x)), lanes) for x in (2**facts.nmant, facts.maxexp - 1)
    )
    return ir.VectorType(ir.IntType(facts.bits), lanes), step, bias


@operation
def linear_log2(_: Any, vector: Any) -> Any:
    """Approximate log2 by straight lines between the powers of two. Below them, return -inf."""

    def emit(builder: Any, dtype: Any, value: Any) -> Any:
        integers, step, bias = _float_layout(builder, dtype, value)
        biased = builder.fdiv(builder.sitofp(builder.bitcast(value, integers), value.type), step)
        one, lowest = (repeat(builder, value.type.element(x), vector.lanes) for x in (1.0, -np.inf))
        is_normal = builder.fcmp_ordered(">", biased, one)
        return builder.select(is_normal, builder.fsub(biased, bias), lowest)

    return _lanewise(emit, vector)


@operation
def linear_exp2(_: Any, vector: Any) -> Any:
    """Invert `linear_log2`. Underflow and NaN give 0, overflow the largest power of two."""

    def emit(builder: Any, dtype: Any, value: Any) -> Any:
        integers, step, bias = _float_layout(builder, dtype, value)
        zero, one = (repeat(builder, value.type.element(x), vector.lanes) for x in (0.0, 1.0))
        biased = builder.fadd(_choice("<")(builder, dtype, bias, value), bias)
        biased = builder.select(builder.fcmp_ordered(">", biased, one), biased, zero)
        return builder.bitcast(builder.fptosi(builder.fmul(biased, step), integers), value.type)

    return _lanewise(emit, vector)
