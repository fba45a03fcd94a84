"""One thread pool for all kernels, safe under concurrent callers, fork and Ctrl-C."""

import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from numbers import Integral
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

MOST_THREADS = 1024  # threads start on demand, so this is only a ceiling
BLOCK_BYTES = 1 << 20  # of input in one streaming task: its copies fit the L2 cache

_pool: ThreadPoolExecutor


def _start_pool() -> None:
    global _pool
    _pool = ThreadPoolExecutor(MOST_THREADS, thread_name_prefix="nearkin")


_start_pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_pool)


@functools.cache
def _usable_cores(_process: int) -> int:
    from joblib import cpu_count  # knows affinity and container limits; slow to import

    return int(cpu_count())


def check_n_jobs(n_jobs: object) -> None:
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or a non-zero integer, got {n_jobs!r}.")


def thread_count(n_jobs: int | None) -> int:
    """Resolve `n_jobs`: None and -1 mean all usable cores, -2 all but one, and so on."""
    if n_jobs is not None and n_jobs > 0:
        return n_jobs
    cores = _usable_cores(os.getpid())
    requested = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if requested.isdecimal() and int(requested) > 0:
        cores = min(cores, int(requested))
    return max(1, cores + 1 + (n_jobs or -1))


def run_all(
    task: Callable[[Item], Result], items: Sequence[Item], n_jobs: int | None
) -> list[Result]:
    """Return `[task(item) for item in items]`, computed on several threads.

    The caller works too, so nested and concurrent calls cannot starve, and it notices Ctrl-C
    between two of its items. After an error, no thread starts another item.
    """
    if len(items) < 2:
        return [task(item) for item in items]
    results: list[Any] = [None] * len(items)
    waiting = list(range(len(items) - 1, -1, -1))

    def work() -> None:
        try:
            while True:
                try:
                    position = waiting.pop()
                except IndexError:
                    return
                results[position] = task(items[position])
        finally:
            waiting.clear()

    helpers = [_pool.submit(work) for _ in range(min(thread_count(n_jobs), len(items)) - 1)]
    work()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    return results


def spans(count: int, size: int) -> list[slice]:
    """Cut `range(count)` into slices of `size` items and a rest."""
    size = max(1, size)
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def row_blocks(array: Any) -> list[slice]:
    """Cut the rows of an array into slices for a streaming pass."""
    return spans(len(array), BLOCK_BYTES * len(array) // max(1, array.nbytes))
