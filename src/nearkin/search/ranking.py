"""Finding a query's most promising rows by their screen totals, before any is measured.

Taken as they come, about k ln(n / k) of n rows are the best so far, and all of them if they are
sorted. Taken after the lowest totals, hardly any is. Every step here works on a vector of queries.
"""

import functools
import threading
from typing import NamedTuple

import numpy as np

from nearkin._runtime.jit import Array, aligned_empty, subroutine
from nearkin._runtime.simd import (
    TILE_ROWS,
    bits,
    convert,
    larger,
    load,
    smaller,
    splat,
    store,
    where,
)

MOST_ROUNDS = 16

_scratch = threading.local()  # up to 16 MiB, kept since fresh pages cost more than a small search


def rows_to_rank(rank: int) -> int:
    """Beyond so many rows, keeping their totals costs more than it saves."""
    return 384 * min(max(rank, 4), 64)


class Levels(NamedTuple):
    by_row: Array  # by row and lane
    lows: Array  # by bucket and lane; the first bucket ends up with the marks

    @staticmethod
    @functools.cache
    def none(dtype: np.dtype) -> "Levels":
        return Levels(*np.empty((2, 0, 0), dtype))

    @staticmethod
    def of(rows: int, rank: int, lanes: int, dtype: np.dtype) -> "Levels":
        """Make room to find the lowest `rank` of some rows, unless that is most of them.

        The room is good until this thread asks again.
        """
        buckets = 1 << min(rows, 6 * rank).bit_length() - 1
        if 2 * buckets < 3 * rank:
            return Levels.none(dtype)
        shape = buckets + rows + TILE_ROWS, lanes
        size = shape[0] * lanes * dtype.itemsize
        if len(getattr(_scratch, "memory", ())) < size:
            _scratch.memory = aligned_empty((size,), np.uint8)
        space = np.ndarray(shape, dtype, _scratch.memory)
        return Levels(space[buckets:], space[:buckets])


@subroutine
def mark_lowest(levels: Levels, count: int, rank: int, lanes: int) -> None:
    """Find for each lane a level that `rank` of its `count` rows reach, and few more.

    That is the level of this rank among the lowest of each bucket, by selection on random pivots.
    """
    by_row, lows, last = levels.by_row, levels.lows, len(levels.lows) - 1
    low = high = load(by_row, 0, lanes)
    for row in range(count):
        # An odd step visits every bucket, and shuffles sorted rows.
        at, lowest = (row * 40_503 & last) * lanes, load(by_row, row * lanes, lanes)
        store(lows, at, smaller(lowest, load(lows, at, lanes)) if row > last else lowest)
    for bucket in range(len(lows)):
        values = load(lows, bucket * lanes, lanes)
        low, high = smaller(low, values), larger(high, values)
    pivot = low
    for _ in range(MOST_ROUNDS):
        reached, below, above = convert(splat(0, lanes), lows), pivot, pivot
        for bucket in range(len(lows)):
            values = load(lows, bucket * lanes, lanes)
            reached = where(values <= pivot, reached + 1, reached)
            below = where((low < values) & (values < pivot), values, below)
            above = where((pivot < values) & (values < high), values, above)
        is_short = reached < rank
        low, high = where(is_short, pivot, low), where(is_short, high, pivot)
        pivot, tried = where(is_short, above, below), pivot
        if not bits((pivot < tried) | (pivot > tried)):
            break
    store(lows, 0, high)
