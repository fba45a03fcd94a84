"""Selecting and sorting neighbours in place, by distance and then by id.

A sort rounds each distance to a 32-bit key that also holds its place, and puts the keys through a
sorting network. Neighbours that the rounding leaves out of order are then sorted among themselves.
"""

import numpy as np

from nearkin._runtime.jit import Array, helper, signed, subroutine, unsigned
from nearkin._runtime.simd import (
    bits,
    convert,
    count_ones,
    fold_max,
    larger,
    load,
    load_first,
    lowest_bit,
    merge_lanes,
    opaque,
    peek,
    reverse_lanes,
    smaller,
    sort_lanes,
    splat,
    stack_array,
    store,
    where,
)
from nearkin.search.sampling import pivot_place

SHORT_RUN = 16
RUN_PLACES = np.arange(SHORT_RUN, dtype=np.int32)
BLOCK = 64  # keys that are sorted in registers
PLACE_BITS = 11
MOST_KEYS = 1 << PLACE_BITS
LAST_KEY = 2**31 - 1
STEPS = (LAST_KEY >> PLACE_BITS) - 1  # from the least value to the largest
MOST_POSTPONED = MOST_KEYS + 128  # two numbers for each stray pair, and for each halving


@helper
def precedes(distance: float, id_: int, other_distance: float, other_id: int) -> bool:
    return (distance < other_distance) | ((distance == other_distance) & (id_ < other_id))


@subroutine
def _partition(distances: Array, ids: Array, start: int, stop: int) -> int:
    """Move one neighbour to its final place, with all that precede it in front."""
    # The median of three scattered places: no natural order of the input makes this quadratic.
    third = (stop - start) // 3
    a = start + pivot_place(start, stop, third)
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


@helper
def _first_descent(distances: Array, ids: Array, start: int, stop: int) -> int:
    """Find the first neighbour after `start` that precedes the one before it, or else `stop`."""
    while start + 1 < stop:
        count = min(stop - start - 1, SHORT_RUN)
        descents = bits(
            precedes(
                load_first(distances, start + 1, SHORT_RUN, count),
                load_first(ids, start + 1, SHORT_RUN, count),
                load_first(distances, start, SHORT_RUN, count),
                load_first(ids, start, SHORT_RUN, count),
            )
        )
        if descents:
            return start + 1 + lowest_bit(descents)
        start += SHORT_RUN
    return stop


@subroutine
def _write_keys(values: Array, count: int, keys: Array) -> bool:
    """Return False if the values span nothing, or too much to divide."""
    highs = depths = splat(-np.inf, SHORT_RUN)
    for at in range(0, count, SHORT_RUN):
        run = convert(load(values, min(at, count - SHORT_RUN), SHORT_RUN), np.float64)
        highs, depths = larger(highs, run), larger(depths, 0.0 - run)
    low = -fold_max(depths)
    scale = STEPS / (fold_max(highs) - low)
    if not 0 < scale < np.inf:
        return False
    for at in range(0, count + -count % BLOCK, SHORT_RUN):
        steps = convert((convert(load(values, at, SHORT_RUN), np.float64) - low) * scale, keys)
        places = load(RUN_PLACES, 0, SHORT_RUN) + at
        store(keys, at, where(places < count, steps << PLACE_BITS | places, LAST_KEY))
    return True


@subroutine
def _sort_keys(keys: Array, blocks: int) -> None:
    """Merge ever longer runs of blocks. Those past the end would hold `LAST_KEY`, and stay put."""
    for block in range(blocks):
        store(keys, block * BLOCK, sort_lanes(load(keys, block * BLOCK, BLOCK)))
    half = 1
    while half < blocks:
        for block in range(half, blocks):
            if block & half:
                at, mirror = block * BLOCK, (block ^ (2 * half - 1)) * BLOCK
                first, second = load(keys, mirror, BLOCK), reverse_lanes(load(keys, at, BLOCK))
                store(keys, mirror, smaller(first, second))
                store(keys, at, larger(first, second))  # reversed, which the merge can take too
        gap = half >> 1
        while gap:
            for block in range(gap, blocks):
                if block & gap:
                    at, partner = block * BLOCK, (block ^ gap) * BLOCK
                    first, second = load(keys, partner, BLOCK), load(keys, at, BLOCK)
                    store(keys, partner, smaller(first, second))
                    store(keys, at, larger(first, second))
            gap >>= 1
        for block in range(blocks):
            store(keys, block * BLOCK, merge_lanes(load(keys, block * BLOCK, BLOCK)))
        half *= 2


@subroutine
def _sort_roughly(distances: Array, ids: Array, start: int, count: int, keys: Array) -> bool:
    """Sort by keys, which are those of the ids if all distances are equal."""
    held, held_ids = stack_array(MOST_KEYS, np.float64), stack_array(MOST_KEYS, np.int64)
    at, differing = signed(0), 0
    while at < count:
        run = load_first(distances, start + at, SHORT_RUN, count - at)
        store(held, at, run)
        store(held_ids, at, load_first(ids, start + at, SHORT_RUN, count - at))
        is_real = load(RUN_PLACES, 0, SHORT_RUN) < count - at
        differing |= bits(is_real) & ~bits(run == peek(distances, start))
        at = opaque(at + SHORT_RUN)
    if not (_write_keys(held, count, keys) if differing else _write_keys(held_ids, count, keys)):
        return False
    _sort_keys(keys, -(-count // BLOCK))
    member = signed(0)
    while member < count:
        place, target = unsigned(peek(keys, member) & (MOST_KEYS - 1)), unsigned(start + member)
        distances[target], ids[target], member = held[place], held_ids[place], opaque(member + 1)
    return True


@subroutine
def sort(distances: Array, ids: Array, start: int, stop: int) -> None:
    keys = stack_array(MOST_KEYS, np.int32)
    postponed = stack_array(MOST_POSTPONED, np.int64)  # pairs of a start and a stop
    postponed[0], postponed[1], depth = start, stop, 2
    while depth:
        depth -= 2
        start, stop = postponed[depth], postponed[depth + 1]
        count = stop - start
        if count <= SHORT_RUN:
            _sort_run(distances, ids, start, stop)
        elif _first_descent(distances, ids, start, stop) == stop:
            continue
        elif count <= MOST_KEYS and _sort_roughly(distances, ids, start, count, keys):
            last = _first_descent(distances, ids, start, stop)
            while last < stop:
                first, step = last - 1, keys[last - start] >> PLACE_BITS
                while first > start and keys[first - 1 - start] >> PLACE_BITS == step:
                    first -= 1
                while last < stop and keys[last - start] >> PLACE_BITS == step:
                    last += 1
                postponed[depth], postponed[depth + 1], depth = first, last, depth + 2
                last = _first_descent(distances, ids, last, stop)
        else:
            border = _partition(distances, ids, start, stop)
            parts = (start, border), (border + 1, stop)
            # The longer part waits, so that few parts ever do.
            for first, last in parts if border - start > stop - border else (parts[1], parts[0]):
                postponed[depth], postponed[depth + 1], depth = first, last, depth + 2
