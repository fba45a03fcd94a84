"""Sorting places by small keys."""

from typing import Any

import numpy as np

from nearkin._runtime.jit import Array, kernel, unsigned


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
