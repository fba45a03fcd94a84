"""Lists of neighbours whose lengths differ from query to query."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from nearkin._runtime.jit import Array, kernel, unsigned
from nearkin._runtime.pool import run_all, spans
from nearkin.search.counting_sort import order_by

LONG_LIST = 64
FEWEST_TO_SORT = 1024  # lists
ENTRIES_PER_TASK = 1 << 17


class Neighbourhoods(NamedTuple):
    """Query i has the neighbours `starts[i]` to `starts[i + 1]`, by distance and then by id."""

    starts: Array
    distances: Array
    ids: Array

    @staticmethod
    def of(distances: Array, ids: Array) -> "Neighbourhoods":
        """Flatten arrays that have a row for each query."""
        return Neighbourhoods(
            np.arange(0, ids.size + 1, ids.shape[1]), distances.ravel(), ids.ravel()
        )

    @staticmethod
    def empty(queries: int, entries: int) -> "Neighbourhoods":
        starts = np.zeros(queries + 1, np.int64)
        return Neighbourhoods(starts, np.empty(entries), np.empty(entries, np.int64))

    def without(self, own_ids: Array) -> "Neighbourhoods":
        """Leave each query's own id out."""
        kept = self.ids != np.repeat(own_ids, np.diff(self.starts))
        starts = self.starts - np.searchsorted(np.flatnonzero(~kept), self.starts)
        return Neighbourhoods(starts, self.distances[kept], self.ids[kept])

    def take(self, span: slice) -> "Neighbourhoods":
        starts = self.starts[span.start : span.stop + 1]
        entries = slice(starts[0], starts[-1])
        return Neighbourhoods(starts - starts[0], self.distances[entries], self.ids[entries])

    def split(self) -> tuple[Array, Array]:
        """Return the distances and the ids as object arrays with an array for each query."""
        has_any = self.starts[1:] > self.starts[:-1]
        edges = [0, *self.starts[1:][has_any].tolist()]
        places = has_any.cumsum() * has_any  # those with no neighbour share one empty array

        def lists(flat: Array) -> Array:
            views = map(flat.__getitem__, map(slice, [0, *edges], edges))
            return np.fromiter(views, object, len(edges))[places]

        return lists(self.distances), lists(self.ids)


Batches: TypeAlias = Sequence[tuple[Array, Neighbourhoods]]
"""The places of some queries among all, and their neighbours."""


@kernel
def _place(sources: Array, part: Neighbourhoods, places: Array, whole: Neighbourhoods) -> None:
    for query in range(len(places)):
        start, stop = part.starts[sources[query]], part.starts[sources[query] + 1]
        shift = whole.starts[places[query]] - start
        for entry in range(start, stop):
            whole.distances[unsigned(entry + shift)] = part.distances[unsigned(entry)]
            whole.ids[unsigned(entry + shift)] = part.ids[unsigned(entry)]


def _lengths(batches: Batches) -> Array:
    lengths = np.empty(sum(len(places) for places, _ in batches), np.int64)
    for places, part in batches:
        lengths[places] = part.starts[1:] - part.starts[:-1]
    return lengths


def _room_for(lengths: Array) -> Neighbourhoods:
    whole = Neighbourhoods.empty(len(lengths), int(lengths.sum()))
    lengths.cumsum(out=whole.starts[1:])
    return whole


def joined(batches: Batches, n_jobs: int | None = 1) -> Neighbourhoods:
    """Put batches in the order of the queries."""
    if len(batches) == 1 and (batches[0][0][1:] > batches[0][0][:-1]).all():
        return batches[0][1]
    whole = _room_for(_lengths(batches))

    def place(batch: tuple[Array, Neighbourhoods]) -> None:
        places, part = batch
        _place(np.arange(len(places)), part, places, whole)

    run_all(place, batches, n_jobs)
    return whole


def repeated(batches: Batches, sources: Array, n_jobs: int | None) -> Neighbourhoods:
    """Give each of more queries the neighbours of its source among the batches' queries."""
    distinct = joined(batches, n_jobs)
    whole = _room_for(np.diff(distinct.starts)[sources])

    def place(span: slice) -> None:
        _place(sources[span].astype(np.int64), distinct, np.arange(span.start, span.stop), whole)

    size = ENTRIES_PER_TASK * len(sources) // (len(whole.ids) + len(sources))
    run_all(place, spans(len(sources), size), n_jobs)
    return whole


def split_all(batches: Batches, n_jobs: int | None) -> tuple[Array, Array]:
    """Do `split` on what `joined` would give. Long lists are not worth copying for that."""
    count = sum(len(places) for places, _ in batches)
    if sum(len(part.ids) for _, part in batches) < LONG_LIST * count:
        is_many = count >= FEWEST_TO_SORT
        return _split_by_length(batches, n_jobs) if is_many else joined(batches, n_jobs).split()
    distances, ids = np.empty(count, object), np.empty(count, object)
    for places, part in batches:
        distances[places], ids[places] = part.split()
    return distances, ids


def _split_by_length(batches: Batches, n_jobs: int | None) -> tuple[Array, Array]:
    """Make the lists of each length the rows of a block: NumPy views rows twice as fast."""
    lengths = _lengths(batches)
    edges, order = order_by(lengths, int(lengths.max()) + 1, np.int64)
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order))
    whole = joined([(ranks[places], part) for places, part in batches], n_jobs)
    borders = whole.starts[edges]
    present = (np.flatnonzero(np.diff(edges[1:])) + 1).tolist()
    places = (ranks - edges[1] + 1).clip(0)  # those with no neighbour share one empty array

    def lists(flat: Array) -> Array:
        blocks = (flat[borders[size] : borders[size + 1]].reshape(-1, size) for size in present)
        views = itertools.chain([flat[:0]], *blocks)
        return np.fromiter(views, object, len(ranks) - edges[1] + 1)[places]

    return lists(whole.distances), lists(whole.ids)


def without_own(own_ids: Array, distances: Array, ids: Array) -> tuple[Array, Array]:
    """Turn each row's k + 1 nearest into its k nearest others."""
    others = ids != own_ids[:, None]
    others[others.all(axis=1), -1] = False  # copies with lower ids crowded the row out
    return distances[others].reshape(len(ids), -1), ids[others].reshape(len(ids), -1)
