"""Rearranging the lanes of a vector: transposing them, and bitonic networks that sort integers."""

from collections.abc import Iterable
from typing import Any

from nearkin._runtime.simd.vector import call_generic, constant, operation, pick


def _exchanges(vector: Any, flips: Iterable[int]) -> Any:
    """For each flip in turn, put the values of lanes i and i ^ flip in order."""
    lanes = range(vector.lanes)

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        value = args[0]
        for flip in flips:
            partner = pick(builder, value, (lane ^ flip for lane in lanes))
            low, high = (call_generic(builder, name, value, partner) for name in ("smin", "smax"))
            choices = (lane + len(lanes) * (lane > lane ^ flip) for lane in lanes)
            value = pick(builder, low, choices, high)
        return value

    return vector(vector), emit


def _halvings(size: int) -> list[int]:
    return [size >> shift for shift in range(1, size.bit_length())]


@operation
def sort_lanes(_: Any, vector: Any) -> Any:
    halves = reversed(_halvings(vector.lanes))
    return _exchanges(
        vector, [flip for half in halves for flip in (2 * half - 1, *_halvings(half))]
    )


@operation
def merge_lanes(_: Any, vector: Any) -> Any:
    """Sort lanes that first rise and then fall, or are a rotation of such."""
    return _exchanges(vector, _halvings(vector.lanes))


@operation
def reverse_lanes(_: Any, vector: Any) -> Any:
    backwards = range(vector.lanes - 1, -1, -1)
    return vector(vector), lambda _, builder, __, args: pick(builder, args[0], backwards)


@operation
def transposed(_: Any, vector: Any, columns: Any) -> Any:
    """Read the lanes as rows of so many columns, a power of two, and list them column by column."""
    evens_first = [*range(0, vector.lanes, 2), *range(1, vector.lanes, 2)]
    rounds = _halvings(constant(columns))

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        value = args[0]
        for _ in rounds:
            value = pick(builder, value, evens_first)
        return value

    return vector(vector, columns), emit
