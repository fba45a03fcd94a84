"""Selecting and sorting neighbours in place, by distance and then by id."""

import numpy as np

from nearkin._runtime.jit import Array, helper, signed, subroutine, unsigned
from nearkin._runtime.simd import (
    bits,
    count_ones,
    larger,
    load_first,
    peek,
    smaller,
    stack_array,
    store,
)

SHORT_RUN = 32
FEWEST_DEALT, MOST_DEALT = 64, 2048
MOST_BUCKETS = 2 * MOST_DEALT
MOST_CROWDING = 12  # neighbours in the bucket of the average one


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
def _sort_by_buckets(distances: Array, ids: Array, start: int, stop: int) -> bool:
    """Deal the neighbours into even steps of distance, and then set the few strays right.

    Return False, and change nothing, if they crowd into a step.
    """
    count, buckets = stop - start, 2 * (stop - start)
    low = high = distances[start]
    for place in range(unsigned(start), unsigned(stop)):
        low, high = smaller(distances[place], low), larger(distances[place], high)
    scale = (buckets - 1) / (high - low)
    if not 0 < scale < np.inf:
        return False
    ends, homes = stack_array(MOST_BUCKETS, np.uint16), stack_array(MOST_DEALT, np.uint16)
    for bucket in range(buckets):
        ends[bucket] = 0
    for member in range(count):
        homes[member] = unsigned((peek(distances, start + member) - low) * scale)
    for member in range(count):
        ends[homes[member]] += 1
    dealt = crowding = signed(0)
    for bucket in range(buckets):
        size = signed(ends[bucket])
        ends[bucket], dealt, crowding = dealt, dealt + size, crowding + size * size
    if crowding > MOST_CROWDING * count:
        return False
    held, held_ids = stack_array(MOST_DEALT, np.float64), stack_array(MOST_DEALT, np.int64)
    for member in range(count):
        slot = ends[homes[member]]
        held[slot], held_ids[slot] = peek(distances, start + member), peek(ids, start + member)
        ends[homes[member]] = slot + 1
    for member in range(count):
        distance, id_, place = held[member], held_ids[member], start + member
        while place > start and precedes(
            distance, id_, peek(distances, place - 1), peek(ids, place - 1)
        ):
            at = unsigned(place)
            distances[at], ids[at], place = (
                peek(distances, place - 1),
                peek(ids, place - 1),
                place - 1,
            )
        distances[unsigned(place)], ids[unsigned(place)] = distance, id_
    return True


@subroutine
def sort(distances: Array, ids: Array, start: int, stop: int) -> None:
    postponed = stack_array(128, np.int64)  # the longer part waits, so 64 pairs are enough
    postponed[0], postponed[1], depth = start, stop, 2
    tries = 2  # of buckets; where they fail, distances are mostly tied
    while depth:
        depth -= 2
        start, stop = postponed[depth], postponed[depth + 1]
        while stop - start > SHORT_RUN:
            if tries and FEWEST_DEALT <= stop - start <= MOST_DEALT:
                if _sort_by_buckets(distances, ids, start, stop):
                    stop = start
                    break
                tries -= 1
            border = _partition(distances, ids, start, stop)
            if border - start < stop - border:
                postponed[depth], postponed[depth + 1], stop = border + 1, stop, border
            else:
                postponed[depth], postponed[depth + 1], start = start, border, border + 1
            depth += 2
        _sort_run(distances, ids, start, stop)
