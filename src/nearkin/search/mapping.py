"""Rows in a read-only memory map, which an index reads in place."""

import mmap
import os
import threading
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from nearkin._runtime.jit import Array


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
