"""Operations on the bytes inside each lane, by the best instruction that the target has."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from nearkin._runtime.simd.target import FEATURES, HAS_VNNI, IS_X86, REGISTER_BYTES
from nearkin._runtime.simd.vector import (
    I8,
    I16,
    I32,
    I64,
    call,
    call_generic,
    coerce,
    join,
    operation,
    pick,
    repeat,
)

USES_SATURATING_PAIRS = "avx2" in FEATURES and not HAS_VNNI
SIGNED_BYTE_LIMIT = 64 if USES_SATURATING_PAIRS else 128
"""Signed operands of `add_byte_products` lie in [-limit, limit), or pairs of products saturate."""


def _as(builder: Any, value: Any, lane: Any) -> Any:
    width = value.type.count * value.type.element.width
    return builder.bitcast(value, ir.VectorType(lane, width // lane.width))


def _x86(builder: Any, name: str, lane: Any, *operands: Any) -> Any:
    full_name = {16: f"sse2.{name}", 32: f"avx2.{name}", 64: f"avx512.{name}.512"}[REGISTER_BYTES]
    result = ir.VectorType(lane, REGISTER_BYTES * 8 // lane.width)
    return call(builder, f"llvm.x86.{full_name}", result, operands)


def _add_groups(builder: Any, total: Any, terms: Any) -> Any:
    """Add to each lane of `total` its run of consecutive lanes in `terms`."""
    run = terms.type.count // total.type.count
    for first in range(run):
        total = builder.add(total, pick(builder, terms, range(first, terms.type.count, run)))
    return total


def _gaps(builder: Any, a: Any, b: Any) -> Any:
    a, b = _as(builder, a, I8), _as(builder, b, I8)
    return builder.sub(call_generic(builder, "umax", a, b), call_generic(builder, "umin", a, b))


def _products(builder: Any, total: Any, unsigned: Any, signed: Any) -> Any:
    if HAS_VNNI:
        name = f"llvm.x86.avx512.vpdpbusd.{8 * REGISTER_BYTES}"
        return call(builder, name, total.type, [total, unsigned, signed])
    if USES_SATURATING_PAIRS:
        multiply, add = (
            ("pmaddubs.w", "pmaddw.d") if REGISTER_BYTES == 64 else ("pmadd.ub.sw", "pmadd.wd")
        )
        pairs = _x86(builder, multiply, I16, _as(builder, unsigned, I8), _as(builder, signed, I8))
        ones = repeat(builder, I16(1), pairs.type.count)
        return builder.add(total, _x86(builder, add, I32, pairs, ones))
    if IS_X86:
        eight = repeat(builder, I16(8), REGISTER_BYTES // 2)
        a, b = _as(builder, unsigned, I16), _as(builder, signed, I16)
        for a_high, b_high in ((a, b), (builder.shl(a, eight), builder.shl(b, eight))):
            halves = builder.lshr(a_high, eight), builder.ashr(b_high, eight)
            total = builder.add(total, _x86(builder, "pmadd.wd", I32, *halves))
        return total
    a, b = _as(builder, unsigned, I8), _as(builder, signed, I8)
    if "dotprod" in FEATURES:
        # sdot takes two signed operands: a * b = (a - 128) * b - (-128 * b).
        name, lowest = "llvm.aarch64.neon.sdot.v4i32.v16i8", repeat(builder, I8(-128), 16)
        shifted = call(builder, name, total.type, [total, builder.xor(a, lowest), b])
        return builder.sub(shifted, call(builder, name, total.type, [total.type(None), lowest, b]))
    wide = ir.VectorType(I32, REGISTER_BYTES)
    return _add_groups(builder, total, builder.mul(builder.zext(a, wide), builder.sext(b, wide)))


def _sum_of_gaps(builder: Any, total: Any, a: Any, b: Any) -> Any:
    if IS_X86:
        return builder.add(
            total, _x86(builder, "psad.bw", I64, _as(builder, a, I8), _as(builder, b, I8))
        )
    return _add_groups(
        builder, total, builder.zext(_gaps(builder, a, b), ir.VectorType(I64, REGISTER_BYTES))
    )


def _widest_gaps(builder: Any, widest: Any, a: Any, b: Any) -> Any:
    result = call_generic(builder, "umax", _as(builder, widest, I8), _gaps(builder, a, b))
    return builder.bitcast(result, widest.type)


def _by_register(emit: Callable[..., Any], vector: Any, *others: Any) -> Any:
    def lower(context: Any, builder: Any, shape: Any, args: Any) -> Any:
        operands = [
            coerce(context, builder, *pair, vector) for pair in zip(args, shape.args, strict=True)
        ]
        lanes = REGISTER_BYTES * 8 // vector.dtype.bitwidth
        parts = [
            emit(
                builder, *(pick(builder, whole, range(first, first + lanes)) for whole in operands)
            )
            for first in range(0, vector.lanes, lanes)
        ]
        return join(builder, parts)

    return vector(vector, *others), lower


@operation
def add_byte_products(_: Any, total: Any, unsigned: Any, signed: Any) -> Any:
    """Add to each 32-bit lane the dot product of its four unsigned and four signed bytes."""
    return _by_register(_products, total, unsigned, signed)


@operation
def add_byte_gaps(_: Any, total: Any, a: Any, b: Any) -> Any:
    """Add to each 64-bit lane the absolute differences of its eight pairs of bytes."""
    return _by_register(_sum_of_gaps, total, a, b)


@operation
def widest_byte_gaps(_: Any, widest: Any, a: Any, b: Any) -> Any:
    """Raise each byte of `widest` to the absolute difference of the bytes in its place."""
    return _by_register(_widest_gaps, widest, a, b)


@operation
def largest_byte(_: Any, vector: Any) -> Any:
    """Replace each 32-bit lane by the largest of its bytes."""

    def emit(builder: Any, value: Any) -> Any:
        for shift in (16, 8):
            moved = builder.shl(value, repeat(builder, I32(shift), value.type.count))
            both = _as(builder, value, I8), _as(builder, moved, I8)
            value = _as(builder, call_generic(builder, "umax", *both), I32)
        return builder.lshr(value, repeat(builder, I32(24), value.type.count))

    return _by_register(emit, vector)
