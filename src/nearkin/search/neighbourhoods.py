"""Lists of neighbours whose lengths differ from query to query."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nearkin._runtime.jit import Array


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
    def joined(batches: Sequence[tuple[Array, "Neighbourhoods"]]) -> "Neighbourhoods":
        """Put the batches of `Searcher.visit`, given with their places, in the queries' order."""
        starts = np.zeros(sum(len(places) for places, _ in batches) + 1, np.int64)
        for places, found in batches:
            starts[places + 1] = np.diff(found.starts)
        np.cumsum(starts, out=starts)
        distances, ids = np.empty(starts[-1]), np.empty(starts[-1], np.int64)
        for places, found in batches:
            shifts = np.repeat(starts[places] - found.starts[:-1], np.diff(found.starts))
            entries = shifts + np.arange(len(shifts))
            distances[entries], ids[entries] = found.distances, found.ids
        return Neighbourhoods(starts, distances, ids)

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
        edges = self.starts.tolist()
        distances, ids = (
            np.fromiter(map(flat.__getitem__, map(slice, edges, edges[1:])), object, len(edges) - 1)
            for flat in (self.distances, self.ids)
        )
        return distances, ids


def without_own(own_ids: Array, distances: Array, ids: Array) -> tuple[Array, Array]:
    """Turn each row's k + 1 nearest into its k nearest others."""
    others = ids != own_ids[:, None]
    others[others.all(axis=1), -1] = False  # copies with lower ids crowded the row out
    return distances[others].reshape(len(ids), -1), ids[others].reshape(len(ids), -1)
