"""Rosters turn an engine's row numbers into ids. One row may stand for many copies of itself."""

from typing import Any, NamedTuple

import numpy as np

from nearkin._runtime.jit import Array, kernel, methods, unsigned

GOLDEN = 0.6180339887498949


@methods
class Numbered(NamedTuple):
    """The rows' ids are consecutive."""

    first_id: int = 0

    def present(self, collector: Any, query: int, distance: float, row: int) -> None:
        collector.offer(query, distance, self.first_id + row)


FROM_ZERO = Numbered()


@methods
class Listed(NamedTuple):
    """Row r stands for `ids[starts[r] : starts[r + 1]]`, which ascend."""

    starts: Array
    ids: Array
    removed: Array  # by id
    most: int  # of a row's ids that one query can use

    def present(self, collector: Any, query: int, distance: float, row: int) -> None:
        left = self.most
        for entry in range(self.starts[row], self.starts[row + 1]):
            if left == 0 or distance > collector.bounds[query]:
                break
            if not self.removed[self.ids[entry]]:
                collector.offer(query, distance, self.ids[entry])
                left -= 1


@kernel
def _counting_sort(keys: Array, starts: Array, order: Array) -> None:
    """`starts` comes as zeros, and leaves as the keys' ends."""
    for key in keys:
        starts[unsigned(key + 1)] += 1
    for key in range(1, len(starts)):
        starts[key] += starts[key - 1]
    for place in range(len(keys)):
        key = unsigned(keys[place])
        order[unsigned(starts[key])] = place
        starts[key] += 1


def order_by(keys: Array, count: int, dtype: Any) -> tuple[Array, Array]:
    """Sort places stably by keys below `count`. Return where each key starts, and the places."""
    edges, order = np.zeros(count + 2, dtype), np.empty(len(keys), dtype)
    _counting_sort(keys, edges[1:], order)
    return edges[:-1], order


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
