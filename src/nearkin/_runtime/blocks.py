"""Work on blocks of rows that is written once for NumPy and Dask arrays.

A call on a block of a Dask array becomes a task, and runs where that block is.
"""

import itertools
import math
import sys
from collections.abc import Callable, Iterable
from typing import Any


def is_lazy(data: Any) -> bool:
    return "dask" in sys.modules and hasattr(data, "__dask_graph__")


def has_client() -> bool:
    """Tell whether there is a current `dask.distributed.Client`."""
    try:
        sys.modules["distributed"].get_client()
    except (KeyError, ValueError):
        return False
    return True


def call_or_delay(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function now or, if an argument is lazy, when `computed` asks for it."""
    if any(map(is_lazy, arguments)):
        return sys.modules["dask"].delayed(function)(*arguments)
    return function(*arguments)


def computed(value: Any) -> Any:
    return value.compute() if is_lazy(value) else value


def fold(merge: Callable[[Any, Any], Any], parts: Iterable[Any]) -> Any:
    """Merge parts pairwise, in a tree. Only one part for each level waits in memory."""
    waiting: list[Any] = []
    for count, part in enumerate(parts, 1):
        for _ in range((count & -count).bit_length() - 1):
            part = call_or_delay(merge, waiting.pop(), part)
        waiting.append(part)
    whole = waiting.pop()
    while waiting:
        whole = call_or_delay(merge, waiting.pop(), whole)
    return whole


def as_dask_rows(data: Any) -> Any:
    """Return a Dask array or frame as an array of known shape, with whole rows in each chunk."""
    array = data.to_dask_array(lengths=True) if hasattr(data, "to_dask_array") else data
    if any(map(math.isnan, array.shape)):
        array = array.copy().compute_chunk_sizes()
    if array.dtype == object:  # as from a frame with a boolean column
        array = array.astype(float)
    return array.rechunk({1: -1}, method="tasks") if array.ndim == 2 else array


def chunk_spans(array: Any) -> list[slice]:
    """Return the rows of each chunk of a Dask array that has any."""
    edges = itertools.accumulate(array.chunks[0], initial=0)
    return [slice(start, stop) for start, stop in itertools.pairwise(edges) if start < stop]
