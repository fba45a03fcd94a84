"""Lists of neighbours whose lengths differ from query to query."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from nearkin._runtime.jit import Array, kernel, unsigned
from nearkin._runtime.pool import run_all

LONG_LIST = 64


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
def _place(places: Array, part: Neighbourhoods, whole: Neighbourhoods) -> None:
    for query in range(len(places)):
        shift = whole.starts[places[query]] - part.starts[query]
        for entry in range(part.starts[query], part.starts[query + 1]):
            whole.distances[unsigned(entry + shift)] = part.distances[unsigned(entry)]
            whole.ids[unsigned(entry + shift)] = part.ids[unsigned(entry)]


def joined(batches: Batches, n_jobs: int | None = 1) -> Neighbourhoods:
    """Put batches in the order of the queries."""
    if len(batches) == 1 and (batches[0][0][1:] > batches[0][0][:-1]).all():
        return batches[0][1]
    whole = Neighbourhoods.empty(
        sum(len(places) for places, _ in batches), sum(len(part.ids) for _, part in batches)
    )
    for places, part in batches:
        whole.starts[places + 1] = part.starts[1:] - part.starts[:-1]
    whole.starts.cumsum(out=whole.starts)
    run_all(lambda batch: _place(*batch, whole), batches, n_jobs)
    return whole


def split_all(batches: Batches, n_jobs: int | None) -> tuple[Array, Array]:
    """Do `split` on what `joined` would give. Long lists are not worth copying for that."""
    count = sum(len(places) for places, _ in batches)
    if sum(len(part.ids) for _, part in batches) < LONG_LIST * count:
        return joined(batches, n_jobs).split()  # objects that were made in order are freed sooner
    distances, ids = np.empty(count, object), np.empty(count, object)
    for places, part in batches:
        distances[places], ids[places] = part.split()
    return distances, ids


def without_own(own_ids: Array, distances: Array, ids: Array) -> tuple[Array, Array]:
    """Turn each row's k + 1 nearest into its k nearest others."""
    others = ids != own_ids[:, None]
    others[others.all(axis=1), -1] = False  # copies with lower ids crowded the row out
    return distances[others].reshape(len(ids), -1), ids[others].reshape(len(ids), -1)
