"""Picking places that no natural order of the rows can defeat, with no random state."""

import numpy as np

from nearkin._runtime.jit import Array, helper, kernel

GOLDEN = 0.6180339887498949


@helper
def pivot_place(start: int, stop: int, choices: int) -> int:
    """Pick a number below `choices` for partitioning this range."""
    return (((start << 32) + stop) * 0x1E3779B97F4A7C15 >> 32 & 0x7FFFFFFF) % choices


@kernel
def _scatter(count: int, places: Array) -> None:
    for number in range(len(places)):
        start, stop = number * count // len(places), (number + 1) * count // len(places)
        places[number] = start + int(number * GOLDEN % 1 * (stop - start))


def scattered(count: int, size: int) -> Array:
    """Pick up to `size` different numbers below `count`, evenly but with no period, ascending."""
    places = np.empty(min(size, count), np.int64)
    _scatter(count, places)
    return places
