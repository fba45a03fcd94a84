"""Finding a query's most promising rows by their screen totals, before any is measured.

Taken as they come, about k ln(n / k) of n rows are the best so far, and all of them if they are
sorted. Taken after the lowest totals, hardly any is. Every step here works on a vector of queries.
"""

import functools
import itertools
import math
import threading
from typing import NamedTuple

import numpy as np

from nearkin._runtime.jit import Array, aligned_empty, helper, subroutine
from nearkin._runtime.simd import (
    Lanes,
    convert,
    fold_sum,
    larger,
    load,
    smaller,
    splat,
    store,
    where,
)

MOST_ROUNDS = 14
EXCESS_COST = 100  # of measuring a row too many, in rounds over one level

_scratch = threading.local()  # kept since fresh pages cost more than a small search


def rows_to_rank(rank: int) -> int:
    """Beyond so many rows, keeping their totals costs more than it saves."""
    return 384 * min(max(rank, 4), 64)


def forget_room() -> None:
    """Make new room for levels next time."""
    vars(_scratch).clear()


@functools.cache
def _odd_count(least: int) -> int:
    """Rows take the buckets in turn, and often repeat a pattern of some round length."""
    return next(count for count in itertools.count(least) if math.gcd(count, 2 * 3 * 5 * 7) == 1)


class Levels(NamedTuple):
    by_row: Array  # by row and lane
    lows: Array  # by bucket and lane; the first bucket ends up with the marks

    @staticmethod
    @functools.cache
    def none(dtype: np.dtype) -> "Levels":
        return Levels(*np.empty((2, 0, 0), dtype))

    @staticmethod
    def of(rows: int, rank: int, lanes: int, dtype: np.dtype, threads: int) -> list["Levels"]:
        """Make room for each thread to find the lowest `rank` rows, unless that is most of them.

        The room is good until this thread asks again.
        """
        if 4 * rows < 5 * (rank + 1):
            return [Levels.none(dtype)] * threads
        buckets = min(rows, _odd_count(5 * rank))
        size = threads * (buckets + rows) * lanes * dtype.itemsize
        if len(getattr(_scratch, "memory", ())) < size:
            _scratch.memory = aligned_empty((size,), np.uint8)
        space = np.ndarray((threads, buckets + rows, lanes), dtype, _scratch.memory)
        return [Levels(space[part, buckets:], space[part, :buckets]) for part in range(threads)]


@helper
def keep_level(levels: Levels, row: int, bucket: int, values: Lanes, lanes: int) -> int:
    """Take the next row's levels into a bucket, and return the bucket for the row after it."""
    lows, at = levels.lows, bucket * lanes
    store(levels.by_row, row * lanes, values)
    store(lows, at, values if row == bucket else smaller(values, load(lows, at, lanes)))
    return bucket + 1 if bucket + 1 < len(lows) else 0


@subroutine
def mark_lowest(lows: Array, rank: int, lanes: int) -> None:
    """Find for each lane a level that `rank` buckets reach, and few more.

    Pivots from among the levels suit any distribution, but interpolated ones close in sooner.
    """
    low = high = load(lows, 0, lanes)
    for bucket in range(len(lows)):
        values = load(lows, bucket * lanes, lanes)
        low, high = smaller(low, values), larger(high, values)
    pivot, none = load(lows, 0, lanes), convert(splat(0, lanes), lows)
    at_low, at_high = none, none + len(lows)
    for turn in range(MOST_ROUNDS):
        reached, below, above = none, pivot, pivot
        for bucket in range(len(lows)):
            values = load(lows, bucket * lanes, lanes)
            reached = where(values <= pivot, reached + 1, reached)
            if turn % 3 == 0:
                below = where((low < values) & (values < pivot), values, below)
                above = where((pivot < values) & (values < high), values, above)
        is_short = reached < rank
        low, at_low = where(is_short, pivot, low), where(is_short, reached, at_low)
        high, at_high = where(is_short, high, pivot), where(is_short, at_high, reached)
        if fold_sum(at_high - rank) * EXCESS_COST <= lanes * len(lows):
            break
        pivot = where(is_short, above, below)
        if turn % 3:
            pivot = convert(_between(low, high, rank - at_low, at_high - at_low), lows)
    store(lows, 0, high)


@helper
def _between(low: Lanes, high: Lanes, part: Lanes, whole: Lanes) -> Lanes:
    start, stop = convert(low, np.float64), convert(high, np.float64)
    share = (convert(part, np.float64) + 0.5) / (convert(whole, np.float64) + 1.0)
    return smaller(start + (stop - start) * share, stop)
