"""Rows in a read-only memory map, which an index reads in place."""

import functools
import mmap
import os
import threading
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from nearkin._runtime.jit import Array, frozen, methods

NATIVE = frozenset(map(np.dtype, (np.float64, np.float32, np.uint8)))


def _memmap_under(array: Any) -> np.memmap[Any, Any] | None:
    while isinstance(array, np.ndarray) and isinstance(array.base, np.ndarray):
        array = array.base
    return array if isinstance(array, np.memmap) and array.mode == "r" else None


def is_mapped(rows: Any) -> bool:
    """Tell whether this is a view of a file that the process has opened for reading only."""
    return _memmap_under(rows) is not None


def is_native(rows: Array) -> bool:
    flags = rows.flags
    return rows.dtype in NATIVE and flags.c_contiguous and flags.aligned


def native(rows: Array) -> Array:
    """Return rows as kernels take them. A mapped array may have any type or order, so only a
    block of it at a time should come here."""
    if is_native(rows):
        return rows
    is_exact = np.can_cast(rows.dtype, np.float32)
    dtype = rows.dtype if rows.dtype in NATIVE else np.float32 if is_exact else np.float64
    return rows.astype(dtype, order="C")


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


def held(rows: Array) -> Array:
    """Return rows that their owner cannot change: a mapped file as it is, or else a copy."""
    return frozen(rows if is_mapped(rows) else rows.copy())


class _RandomAdvice:
    def __init__(self, mapping: mmap.mmap) -> None:
        self.mapping, self.readers, self.lock = mapping, 0, threading.Lock()

    def __enter__(self) -> None:
        self._count(1)

    def __exit__(self, *_: object) -> None:
        self._count(-1)

    def _count(self, change: int) -> None:
        with self.lock:
            self.readers += change
            self.mapping.madvise(mmap.MADV_RANDOM if self.readers else mmap.MADV_NORMAL)


def scattered_reads(rows: Array | None) -> AbstractContextManager[None]:
    """Return a context in which reading a mapped row does not fetch a hundred pages around it."""
    mapping: Any = getattr(_memmap_under(rows), "base", None)
    return _RandomAdvice(mapping) if hasattr(mapping, "madvise") else nullcontext()


class MappedFile(NamedTuple):
    """A file as it was when its rows were indexed. Were it rewritten, the codes would lie."""

    path: str
    status: os.stat_result

    @staticmethod
    def under(rows: Any) -> "MappedFile | None":
        path = getattr(_memmap_under(rows), "filename", None)
        return MappedFile(path, os.stat(path)) if path and os.path.exists(path) else None

    def check(self) -> None:
        try:
            now, then = os.stat(self.path), self.status
        except FileNotFoundError:
            return  # a map keeps the contents of a file that is deleted or replaced
        is_altered = (now.st_size, now.st_mtime_ns) != (then.st_size, then.st_mtime_ns)
        if is_altered and os.path.samestat(now, then):
            raise ValueError(
                f"{self.path} was changed after it was indexed, and the index reads its rows from "
                "there. Build the index again."
            )
