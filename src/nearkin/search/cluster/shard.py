"""What runs on a worker: the index of some chunks, and the merging of answers."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nearkin._runtime.jit import Array, kernel
from nearkin.metrics.base import Metric
from nearkin.search.collectors import NO_ID, NO_IDS, Wanted, tie_reach
from nearkin.search.forms import native
from nearkin.search.index import Index
from nearkin.search.neighbourhoods import Neighbourhoods, without_own
from nearkin.search.ordering import precedes
from nearkin.search.survey import check_domain, largest_magnitude
from nearkin.search.validation import as_dense_rows, as_rows, is_sparse

EVERY = Wanted(NO_ID, NO_ID)


class PartialIndex(Index):
    def _check_scale(self, peak: float) -> None:
        self.peak = peak  # only that of all the shards together can be too small


class Shard:
    """An index of chunks, in ascending order, that answers with the ids of the whole array."""

    def __init__(
        self, first_ids: Sequence[int], options: Mapping[str, Any], *chunks: Array
    ) -> None:
        if any(map(is_sparse, chunks)):
            raise ValueError("A Dask array must have dense chunks.")
        rows = [as_rows(chunk, "X", options["metric"]) for chunk in chunks]
        self.index = PartialIndex(np.concatenate(rows) if len(rows) > 1 else rows[0], **options)
        self.index.build()
        self.starts = np.cumsum([0, *map(len, rows)])
        self.shifts = np.subtract(first_ids, self.starts[:-1])
        self.nbytes = sum(part.nbytes for part in rows) * 5 // 4

    def __sizeof__(self) -> int:
        """Dask reads this, and then brings queries to the shard rather than the reverse."""
        return self.nbytes

    def describe(self) -> tuple[str, float]:
        return self.index.algorithm, self.index.peak

    def chunks(self, dtype: np.dtype) -> list[Array]:
        return np.split(self.index.rows.astype(dtype, copy=False), self.starts[1:-1])

    def _true_ids(self, ids: Array) -> Array:
        shifts = self.shifts[np.searchsorted(self.starts[1:-1], ids, "right")]
        return ids + np.where(ids == NO_ID, 0, shifts)

    def nearest(self, queries: Array, k: int) -> Neighbourhoods:
        distances, ids = self.index._nearest(native(queries), min(k, len(self.index)))
        return Neighbourhoods.of(distances, self._true_ids(ids))

    def with_ties(self, queries: Array, k: int) -> Neighbourhoods:
        """Any row tied with the k-th of all is, in its own shard, at worst tied with the k-th."""
        found = self.index._gather(native(queries), min(k, len(self.index)), True)
        return found._replace(ids=self._true_ids(found.ids))

    def within(self, queries: Array, radii: Array) -> Neighbourhoods:
        found = self.index._within(native(queries), radii)
        return found._replace(ids=self._true_ids(found.ids))

    def count_within(self, queries: Array, radii: Array) -> Array:
        return self.index._count_within(native(queries), radii)

    def followers(self) -> tuple[Array, Array]:
        """Return the ids for which another speaks in `with_ties`, and those others."""
        groups = self.index._groups()
        leaders = NO_IDS if groups is None else np.unique(groups, return_index=True)[1][groups]
        followers = np.flatnonzero(leaders != np.arange(len(leaders)))
        return self._true_ids(followers), self._true_ids(leaders[followers])


def accept_block(block: Any, metric: Metric, first_row: int) -> Array:
    queries = as_dense_rows(block, "Q", metric.name)
    peak = largest_magnitude(queries, "Q", metric.allows_nan, 1, first_row)
    check_domain(queries, "Q", peak, metric)
    return queries


@kernel
def _merge(a: Neighbourhoods, b: Neighbourhoods, wanted: Wanted, both: Neighbourhoods) -> None:
    end = 0
    for query in range(len(a.starts) - 1):
        i, j, reach = a.starts[query], b.starts[query], np.inf
        while True:
            in_a = i < a.starts[query + 1] and a.ids[i] != NO_ID
            in_b = j < b.starts[query + 1] and b.ids[j] != NO_ID
            if in_a and (not in_b or precedes(a.distances[i], a.ids[i], b.distances[j], b.ids[j])):
                distance, id_, i = a.distances[i], a.ids[i], i + 1
            elif in_b:
                distance, id_, j = b.distances[j], b.ids[j], j + 1
            else:
                break
            taken = end - both.starts[query]
            if taken >= wanted.k and (not wanted.tolerance or distance > reach):
                break
            if taken == wanted.k - 1:
                reach = tie_reach(distance, wanted.tolerance, wanted.noise)
            both.distances[end], both.ids[end] = distance, id_
            end += 1
        both.starts[query + 1] = end


def for_kernels(found: Neighbourhoods) -> Neighbourhoods:
    """Arrays off the network may be read-only or misaligned, and kernels take neither."""
    return Neighbourhoods(*(np.require(array, requirements=["A", "W"]) for array in found))


def merge(wanted: Wanted, *parts: Neighbourhoods) -> Neighbourhoods:
    """Keep each query's k nearest of all the parts and, given a tolerance, every tie."""
    whole = parts[0]
    for part in parts[1:]:
        size = len(whole.ids) + len(part.ids)
        both = Neighbourhoods(np.zeros_like(part.starts), np.empty(size), np.empty(size, np.int64))
        _merge(for_kernels(whole), for_kernels(part), wanted, both)
        end = both.starts[-1]
        whole = Neighbourhoods(both.starts, both.distances[:end].copy(), both.ids[:end].copy())
    return whole


def add_counts(*parts: Array) -> Array:
    return np.sum(parts, axis=0)


def as_table(found: Neighbourhoods, own: slice | None) -> tuple[Array, Array]:
    """Give lists of one length a row each. `own` spans the queries' ids, if they are stored."""
    shape = (len(found.starts) - 1, -1)
    table = found.distances.reshape(shape), found.ids.reshape(shape)
    return without_own(np.arange(own.start, own.stop), *table) if own else table
