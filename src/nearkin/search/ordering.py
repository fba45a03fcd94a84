"""Selecting and sorting neighbours in place, by distance and then by id."""

import numpy as np

from nearkin._runtime.jit import Array, helper, signed, subroutine, unsigned
from nearkin._runtime.simd import bits, count_ones, load_first, stack_array, store

SHORT_RUN = 32


@helper
def precedes(distance: float, id_: int, other_distance: float, other_id: int) -> bool:
    return (distance < other_distance) | ((distance == other_distance) & (id_ < other_id))


@subroutine
def _partition(distances: Array, ids: Array, start: int, stop: int) -> int:
    """Move one neighbour to its final place, with all that precede it in front."""
    # The median of three scattered places: no natural order of the input makes this quadratic.
    third = (stop - start) // 3
    a = start + (start * 7919 + stop * 104729) % third
    b, c = a + third, a + 2 * third
    a_b = precedes(distances[a], ids[a], distances[b], ids[b])
    b_c = precedes(distances[b], ids[b], distances[c], ids[c])
    a_c = precedes(distances[a], ids[a], distances[c], ids[c])
    middle = b if a_b == b_c else c if a_b == a_c else a
    pivot, pivot_id, last = distances[middle], ids[middle], stop - 1
    distances[middle], ids[middle] = distances[last], ids[last]
    border = unsigned(start)
    for place in range(unsigned(start), unsigned(last)):  # swaps always, so it never mispredicts
        distance, id_ = distances[place], ids[place]
        distances[place], ids[place] = distances[border], ids[border]
        distances[border], ids[border] = distance, id_
        border += unsigned(precedes(distance, id_, pivot, pivot_id))
    distances[last], ids[last] = distances[border], ids[border]
    distances[border], ids[border] = pivot, pivot_id
    return signed(border)


@subroutine
def _sort_run(distances: Array, ids: Array, start: int, stop: int) -> None:
    """Sort a short run without a branch: a neighbour's place is the number that precede it."""
    count = stop - start
    run, run_ids = (
        load_first(distances, start, SHORT_RUN, count),
        load_first(ids, start, SHORT_RUN, count),
    )
    held, held_ids = stack_array(SHORT_RUN, np.float64), stack_array(SHORT_RUN, np.int64)
    store(held, 0, run)
    store(held_ids, 0, run_ids)
    for member in range(count):
        distance, id_ = held[member], held_ids[member]
        before = bits(run < distance) | (bits(run == distance) & bits(run_ids < id_))
        place = unsigned(start + count_ones(before & ((1 << count) - 1)))
        distances[place], ids[place] = distance, id_


@subroutine
def select(distances: Array, ids: Array, stop: int, rank: int) -> None:
    """Put the neighbour of this rank in its place, after all that precede it."""
    start = signed(0)
    while stop - start > SHORT_RUN:
        border = _partition(distances, ids, start, stop)
        if border == rank:
            return
        start, stop = (border + 1, stop) if border < rank else (start, border)
    _sort_run(distances, ids, start, stop)


@subroutine
def sort(distances: Array, ids: Array, start: int, stop: int) -> None:
    postponed = stack_array(128, np.int64)  # the longer part waits, so 64 pairs are enough
    postponed[0], postponed[1], depth = start, stop, 2
    while depth:
        depth -= 2
        start, stop = postponed[depth], postponed[depth + 1]
        while stop - start > SHORT_RUN:
            border = _partition(distances, ids, start, stop)
            if border - start < stop - border:
                postponed[depth], postponed[depth + 1], stop = border + 1, stop, border
            else:
                postponed[depth], postponed[depth + 1], start = start, border, border + 1
            depth += 2
        _sort_run(distances, ids, start, stop)
