"""The forms in which rows are held: converted for kernels, copied for safety, or left in a file."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nearkin._runtime.jit import Array, frozen, kernel, methods
from nearkin._runtime.pool import BLOCK_BYTES, row_blocks, run_all, spans
from nearkin._runtime.simd import peek, stretch_of
from nearkin.search.mapping import is_mapped, root_of
from nearkin.search.transposing import assign

NATIVE = frozenset(map(np.dtype, (np.float64, np.float32, np.uint8)))
HUGE_PAGE = 1 << 21


class Private(np.ndarray[Any, Any]):
    """The memory of a read-only copy. No caller can change it, so it is never copied again."""


def private_copy(
    rows: Array,
    dtype: Any,
    n_jobs: int | None = 1,
    picked: Array | None = None,
    write: Callable[[Array, Array], None] = assign,
) -> Array:
    """Copy all rows or those picked, in blocks, so that a change of order stays in the cache."""
    shape = rows.shape if picked is None else (len(picked), rows.shape[1])
    size = shape[0] * shape[1] * np.dtype(dtype).itemsize
    if size < 8 * HUGE_PAGE:
        memory = Private(shape, dtype)
        copy = np.asarray(memory)
    else:  # small pages at both ends would take as long as many huge ones
        memory = Private(size + 2 * HUGE_PAGE, np.uint8)
        copy = np.ndarray(shape, dtype, memory, -memory.ctypes.data % HUGE_PAGE)

    def fill(blocks: list[slice]) -> None:
        for block in blocks:
            write(copy[block], rows[block] if picked is None else rows[picked[block]])

    if picked is None and rows.nbytes <= BLOCK_BYTES:
        write(copy, rows)
    else:  # threads that touch a new page together each clear one
        blocks = row_blocks(rows[: len(copy)])
        size = min(max(len(blocks) // 8, 3), 8)
        run_all(fill, [blocks[span] for span in spans(len(blocks), size)], n_jobs)
    memory.setflags(write=False)
    copy.setflags(write=False)
    return copy


def is_held(rows: Array) -> bool:
    root = root_of(rows)
    if type(root) is Private:
        return bool(4 * rows.nbytes > 3 * root.nbytes) and is_native(rows)
    return type(root) is not np.ndarray and is_mapped(root)


def held(rows: Array, n_jobs: int | None) -> Array:
    """Return rows that their owner cannot change: a mapped file as it is, or else a copy."""
    return frozen(rows) if is_held(rows) else private_copy(rows, rows.dtype, n_jobs)


@kernel
def _write_integers(source: Array, target: Array) -> tuple[int, int]:
    """Convert, and return the least value and the largest."""
    low = high = peek(source, 0)
    flat = stretch_of(target, 0, target.size)
    for place in range(len(flat)):
        value = peek(source, place)
        flat[place], low, high = value, min(low, value), max(high, value)
    return low, high


def _narrowest_type(low: int, high: int) -> Any:
    small = np.uint8 if low >= 0 and high <= 255 else np.float32
    return small if max(-low, high) <= 2**24 else np.float64


def are_wide_integers(rows: Array) -> bool:
    return rows.dtype.kind in "iu" and rows.dtype not in NATIVE


def narrowest_copy(
    rows: Array, n_jobs: int | None, picked: Array | None = None
) -> tuple[Array, float]:
    """Copy integers to the narrowest native type that holds them. Return the largest magnitude too.

    A few rows choose the type, and are seldom wrong, so that one pass is enough.
    """
    sample = np.ascontiguousarray(rows[:: len(rows) // 16 + 1])
    ends = [_write_integers(frozen(sample), np.empty(sample.shape, np.float32))]

    def write(target: Array, source: Array) -> None:
        if not misfits:
            found = _write_integers(frozen(np.ascontiguousarray(source)), target)
            (ends if np.can_cast(_narrowest_type(*found), target.dtype) else misfits).append(found)

    while True:
        misfits: list[tuple[int, int]] = []
        copy = private_copy(rows, _narrowest_type(*ends[-1]), n_jobs, picked, write)
        if not misfits:
            return copy, float(max(max(-low, high) for low, high in ends))
        ends += misfits


def is_native(rows: Array) -> bool:
    flags = rows.flags
    return rows.dtype in NATIVE and flags.c_contiguous and flags.aligned


def native_type(dtype: np.dtype) -> np.dtype:
    if dtype in NATIVE:
        return dtype
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


def native(rows: Array) -> Array:
    """Return rows as kernels take them. Of a mapped array, pass only a block at a time."""
    return rows if is_native(rows) else private_copy(rows, native_type(rows.dtype))


@methods
class Widening(NamedTuple):
    """A measure for rows that are not `native`. It copies each to float64 first."""

    measure: Any
    scratch: Array
    table: Array  # for `Decoding`

    def widened(self, value: Any) -> float:
        return value

    def distance(self, query: Array, row: Array) -> float:
        for axis in range(len(row)):
            self.scratch[axis] = self.widened(row[axis])
        return self.measure.distance(query, self.scratch)

    def radius(self, distance: float) -> float:
        return self.measure.radius(distance)


@methods
class Decoding(Widening):
    """Numba has no float16, so its values come as bits, and are looked up."""

    def widened(self, value: Any) -> float:
        return self.table[value]


@functools.cache
def _halves() -> Array:
    with np.errstate(invalid="ignore"):
        return np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)


def measurable(rows: Array, measure: Any) -> tuple[Array, Any]:
    """Return stored rows and their measure, as a kernel on one thread can use them."""
    if is_native(rows):
        return rows, measure
    is_half = rows.dtype == np.float16
    reader = (Decoding if is_half else Widening)(measure, np.empty(rows.shape[1]), _halves())
    return rows.view(np.uint16) if is_half else rows, reader
