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
NO_ADVICE = nullcontext()


def root_of(array: Any) -> Any:
    """Return the array of which this one is a view."""
    while isinstance(getattr(array, "base", None), np.ndarray):
        array = array.base
    return array


def is_mapped(rows: Any) -> bool:
    """Tell whether this is a view of a file that the process has opened for reading only."""
    root = root_of(rows)
    return isinstance(root, np.memmap) and root.mode == "r"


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
    mapping = root_of(rows).base if is_mapped(rows) else None
    return (
        _RandomAdvice(mapping) if mapping is not None and hasattr(mapping, "madvise") else NO_ADVICE
    )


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
        path = root_of(rows).filename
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
