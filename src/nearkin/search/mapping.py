"""Rows in a read-only memory map, which an index reads in place."""

import mmap
import os
import threading
import weakref
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from nearkin._runtime.jit import Array

WATCHED_ROWS = 8


def root_of(array: Any) -> Any:
    """Return the array of which this one is a view."""
    while isinstance(array, np.ndarray) and isinstance(array.base, np.ndarray):
        array = array.base
    return array


def _memmap_under(array: Any) -> np.memmap[Any, Any] | None:
    root = root_of(array)
    return root if isinstance(root, np.memmap) and root.mode == "r" else None


def is_mapped(rows: Any) -> bool:
    """Tell whether this is a view of a file that the process has opened for reading only."""
    return _memmap_under(rows) is not None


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


class MappedFile:
    """Watches a file whose rows were indexed. Were it rewritten, the codes would lie."""

    def __init__(self, rows: Array, path: str) -> None:
        # A descriptor follows the file, as the map does, when it is moved, deleted or replaced.
        self.path, self.descriptor = path, os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self.descriptor)
        # Writing through a map that was open all along need not change the file's time.
        self.watched = rows[:: -(-len(rows) // WATCHED_ROWS)]
        self.stamp, self.sample = self._stamp(), self.watched.tobytes()

    @staticmethod
    def under(rows: Any) -> "MappedFile | None":
        path = getattr(_memmap_under(rows), "filename", None)
        return MappedFile(rows, path) if path and os.path.exists(path) else None

    def _stamp(self) -> tuple[int, int]:
        status = os.fstat(self.descriptor)
        return status.st_size, status.st_mtime_ns

    def check(self) -> None:
        if self._stamp() != self.stamp or self.watched.tobytes() != self.sample:
            raise ValueError(
                f"{self.path} was changed after it was indexed, and the index reads its rows from "
                "there. Build the index again."
            )
