"""Collectors keep, for a batch of queries, what they want of the rows that engines offer.

`bounds[query]` is the distance past which a row is of no use. It only ever falls.
"""

from typing import Any, NamedTuple

import numpy as np

from nearkin._runtime.jit import Array, aligned_empty, helper, kernel, methods, signed, unsigned
from nearkin._runtime.simd import (
    larger,
    load,
    load_first,
    opaque,
    prefetch,
    shift_in,
    smaller,
    splat,
    store,
    store_first,
    where,
)
from nearkin.search.ordering import sort

SLOTS = 8  # in one vector
MOST_SORTED = 24  # with more slots, sorting now and then beats keeping them sorted
NO_ID = np.iinfo(np.int64).max
UNLIMITED = NO_ID  # as a count of rows
NO_IDS = np.empty(0, np.int64)


@helper
def tie_reach(distance: Any, tolerance: float, noise: float) -> Any:
    """Return the largest distance that is tied with this one. A callable's may be negative."""
    return distance + (abs(distance) * tolerance if tolerance else 0.0) + noise


class Wanted(NamedTuple):
    """The k nearest rows and, in the slots after them, the rows tied with the k-th."""

    k: int
    slots: int
    tolerance: float = 0.0
    noise: float = 0.0


@methods
class FewNearest(NamedTuple):
    """Keeps each query's slots sorted, by an insertion without a branch."""

    bounds: Array
    distances: Array
    ids: Array
    filled: Array  # entries in use, for `ManyNearest`
    wanted: Wanted

    def room(self) -> int:
        """Count the rows that a query takes before its bound can fall."""
        return self.wanted.k

    def offer(self, query: int, distance: float, id_: int) -> None:
        at = query * self.distances.shape[1]
        stop, more = at + self.distances.shape[1], True
        before, ids_before = splat(-np.inf, SLOTS), splat(np.int64(id_), SLOTS)
        while more:
            held, held_ids = load(self.distances, at, SLOTS), load(self.ids, at, SLOTS)
            stays = (held < distance) | ((held == distance) & (held_ids < id_))
            passed_on = where(stays, id_, held_ids)
            store(self.distances, at, larger(shift_in(before, held), smaller(held, distance)))
            store(self.ids, at, where(stays, held_ids, shift_in(ids_before, passed_on)))
            before, ids_before, at = held, passed_on, opaque(at + SLOTS)
            more = at < stop

    def tighten(self, query: int) -> None:
        """Bring the bound up to date after some offers."""
        self.lower_bound(query)

    def settle(self, query: int) -> None:
        """Lower the bound as far as the rows so far allow, even where that takes long."""
        self.lower_bound(query)

    def lower_bound(self, query: int) -> None:
        at = unsigned(query)
        kth = self.distances[at, unsigned(self.wanted.k - 1)]
        self.bounds[at] = smaller(
            self.bounds[at], tie_reach(kth, self.wanted.tolerance, self.wanted.noise)
        )


@methods
class ManyNearest(FewNearest):
    """Appends to a buffer, and keeps the best of it whenever it is full."""

    def offer(self, query: int, distance: float, id_: int) -> None:
        at = unsigned(query)
        slot = unsigned(self.filled[at])
        self.distances[at, slot], self.ids[at, slot] = distance, id_
        self.filled[at] += distance <= self.bounds[at]
        if self.filled[at] == self.distances.shape[1]:
            self.trim(query)

    def tighten(self, query: int) -> None:
        pass

    def settle(self, query: int) -> None:
        if self.filled[query] >= self.wanted.k:
            self.trim(query)

    def trim(self, query: int) -> None:
        """Sort the buffer, and keep as much of it as there are slots."""
        distances, ids, filled = self.distances[query], self.ids[query], self.filled[query]
        sort(distances, ids, signed(0), filled)
        for slot in range(filled, self.wanted.slots):
            distances[slot], ids[slot] = np.inf, NO_ID
        self.filled[query] = min(filled, self.wanted.slots)
        self.lower_bound(query)


@kernel
def clear(collector: FewNearest) -> None:
    for query in range(len(collector.bounds)):
        collector.bounds[query], collector.filled[query] = np.inf, 0
        for slot in range(collector.distances.shape[1]):
            collector.distances[query, slot], collector.ids[query, slot] = np.inf, NO_ID


def nearest_collector(queries: int, wanted: Wanted) -> FewNearest:
    few = wanted.slots <= MOST_SORTED
    shape = (queries, wanted.slots + -wanted.slots % SLOTS if few else wanted.slots * 3 // 2)
    collector = (FewNearest if few else ManyNearest)(
        np.empty(queries),
        aligned_empty(shape, np.float64),
        aligned_empty(shape, np.int64),
        np.empty(queries, np.int64),
        wanted,
    )
    clear(collector)
    return collector


@kernel
def _absorb_nearest(collector: FewNearest, other: FewNearest) -> None:
    for query in range(len(collector.bounds)):
        for slot in range(other.filled[query] or other.wanted.slots):
            distance, id_ = other.distances[query, slot], other.ids[query, slot]
            if id_ != NO_ID and distance <= collector.bounds[query]:
                collector.offer(query, distance, id_)
        collector.tighten(query)


@kernel
def _sort_buffers(collector: ManyNearest) -> None:
    for query in range(len(collector.bounds)):
        collector.trim(query)


def sort_slots(collector: FewNearest) -> None:
    if isinstance(collector, ManyNearest):
        _sort_buffers(collector)


@kernel
def count_overflows(collector: FewNearest) -> int:
    """Count the queries whose last slot is tied with the k-th, so that more ties may be missing."""
    count = 0
    for query in range(len(collector.bounds)):
        count += collector.distances[query, collector.wanted.slots - 1] <= collector.bounds[query]
    return count


@kernel
def write_nearest(
    held: Array,
    held_ids: Array,
    sources: Array | None,
    places: Array,
    own_ids: Array,
    distances: Array,
    ids: Array,
) -> None:
    """Copy each query's sorted slots, or its source's, to its place. Leave out any own id."""
    k = distances.shape[1]
    for query in range(len(places)):
        ahead = places[min(query + 8, len(places) - 1)] * k
        for slot in (0, min(k // 2, SLOTS), min(k - 1, 2 * SLOTS)):
            prefetch(distances, ahead + slot)
            prefetch(ids, ahead + slot)
        source = query if sources is None else signed(sources[query])
        first, target, own = source * held.shape[1], places[query] * k, k
        if len(own_ids):  # copies with lower ids may have crowded the row itself out
            own = 0
            while own < k and held_ids[source, own] != own_ids[places[query]]:
                own += 1
        _copy_slots(held, held_ids, first, distances, ids, target, own)
        _copy_slots(held, held_ids, first + own + 1, distances, ids, target + own, k - own)


@helper
def _copy_slots(
    held: Array, held_ids: Array, source: int, distances: Array, ids: Array, target: int, count: int
) -> None:
    while count > 0:
        store_first(distances, target, load_first(held, source, SLOTS, count), count)
        store_first(ids, target, load_first(held_ids, source, SLOTS, count), count)
        source, target, count = source + SLOTS, target + SLOTS, opaque(count - SLOTS)


@methods
class Within(NamedTuple):
    """Counts every row inside the bound, and lists them for as long as there is space."""

    bounds: Array
    counts: Array
    queries: Array
    distances: Array
    ids: Array
    found: Array  # one number: the sum of the counts

    def room(self) -> int:
        return UNLIMITED

    def offer(self, query: int, distance: float, id_: int) -> None:
        inside = distance <= self.bounds[unsigned(query)]
        entry = unsigned(min(self.found[0], len(self.ids) - 1))
        self.queries[entry], self.distances[entry], self.ids[entry] = query, distance, id_
        self.counts[unsigned(query)] += inside
        self.found[0] += inside

    def tighten(self, query: int) -> None:
        pass

    def settle(self, query: int) -> None:
        pass


def within_collector(radii: Array, space: int) -> Within:
    entries = space + 1  # the last entry takes whatever does not fit
    return Within(
        radii,
        np.zeros(len(radii), np.int64),
        np.empty(entries, np.int32),
        np.empty(entries),
        np.empty(entries, np.int64),
        np.zeros(1, np.int64),
    )


def collector_like(collector: Any) -> Any:
    """Make an empty collector with the same bounds."""
    if type(collector) is Within:
        return within_collector(collector.bounds, len(collector.ids) - 1)
    empty = nearest_collector(len(collector.bounds), collector.wanted)
    empty.bounds[:] = collector.bounds
    return empty


def absorb(collector: Any, other: Any) -> None:
    """Take in what a `collector_like` this one has found among other rows."""
    if type(collector) is not Within:
        _absorb_nearest(collector, other)
        return
    start, stop = collector.found[0], collector.found[0] + other.found[0]
    collector.found[0] = stop
    collector.counts[:] += other.counts
    for name in ("queries", "distances", "ids") if stop < len(collector.ids) else ():
        getattr(collector, name)[start:stop] = getattr(other, name)[: stop - start]


@kernel
def write_within(collector: Within, starts: Array, distances: Array, ids: Array) -> None:
    """Write each query's rows, sorted, and where they start."""
    ends, starts[0], total = starts[1:], 0, 0
    for query in range(len(ends)):
        ends[query], total = total, total + collector.counts[query]
    for entry in range(total):
        query = unsigned(collector.queries[entry])
        place = unsigned(ends[query])
        distances[place], ids[place] = collector.distances[entry], collector.ids[entry]
        ends[query] += 1
    for query in range(len(ends)):
        sort(distances, ids, starts[query], ends[query])
