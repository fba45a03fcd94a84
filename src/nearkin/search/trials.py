"""Trying a tree or a grid on a sample of the rows, to learn what it would do on all."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nearkin._runtime.jit import Array, frozen, kernel
from nearkin._runtime.pool import thread_count
from nearkin._runtime.simd import larger, smaller
from nearkin.metrics.base import Metric
from nearkin.search.collectors import Wanted, nearest_collector
from nearkin.search.forms import native
from nearkin.search.rosters import FROM_ZERO
from nearkin.search.sampling import scattered
from nearkin.search.scan import ScanEngine
from nearkin.search.tree import TreeEngine
from nearkin.search.tree_query import SCAN, Log

FEWEST_PROBES, MOST_PROBES = 8, 32
SAMPLE_RATIO = 8  # from one sample to the next, and at least from the last to all the rows
SAMPLE_VALUES = 1 << 21
MOST_IN_FIRST_SAMPLE = 4096  # rows
TRIAL_SHARE = 0.08  # of a job's time
NO_LINES = np.empty((0, 3))


@kernel
def _count_outside(points: Array, probes: Array, box: Array) -> int:
    """Count the probes that lie further from the points' box than an eighth of its size."""
    low, high, size, count = box[0], box[1], 0.0, 0
    for axis in range(len(low)):
        low[axis] = high[axis] = points[0, axis]
    for row in range(len(points)):
        for axis in range(len(low)):
            value = np.float64(points[row, axis])
            low[axis], high[axis] = smaller(low[axis], value), larger(high[axis], value)
    for axis in range(len(low)):
        size += high[axis] - low[axis]
    for probe in probes:
        beyond = 0.0
        for axis in range(len(low)):
            beyond += max(low[axis] - probe[axis], probe[axis] - high[axis], 0.0)
        count += 8 * beyond > size
    return count


class Finding(NamedTuple):
    rows: int
    rank: int
    leaves: float
    fullness: float  # from 0 for one leaf to 1 for all, by their logarithms


class Trial(NamedTuple):
    rows: Array
    metric: Metric
    k: int
    asked: Array | None  # the queries, if they are known and all that there will be
    n_jobs: int | None

    def are_queries_outside(self) -> bool:
        """Tell whether most lie so far beyond the rows that their codes would say little."""
        if self.asked is None:
            return False
        points, probes = (
            self.metric.coordinates(native(each[scattered(len(each), size)]))[0]
            for each, size in ((self.rows, 64), (self.asked, 5))
        )
        box = np.empty((2, points.shape[1]))
        return 2 * _count_outside(frozen(points), frozen(probes), box) > len(probes)

    def budget(self, cost: float) -> float:
        """Return the time that a trial, on one thread, may take from a job of this cost."""
        return cost * TRIAL_SHARE / thread_count(self.n_jobs)

    def largest_sample(self) -> int:
        count, width = self.rows.shape
        return max(min(count // SAMPLE_RATIO, SAMPLE_VALUES // width), 128)

    def leaves_in(self, tree: TreeEngine) -> float:
        """Count the leaves that a query scans in a tree of all the rows."""
        if self.asked is not None:
            return _leaves_scanned(tree, self._some_queries(self.asked), self.k)
        return _leaves_scanned(tree, self._some_queries(self.rows), self.k + 1)

    def leaves(self, size: int, can_afford_many: bool) -> Iterator[float]:
        """Estimate `leaves_in` from a small sample, erring upward, then from one of this size.

        A query that scans all of the small tree will scan many leaves of any.
        """
        first = self._try_tree(min(max(size // SAMPLE_RATIO, 128), MOST_IN_FIRST_SAMPLE))
        yield self._extrapolated(first, 1.0)
        has_hope = first.fullness < 0.97 or (
            can_afford_many and self.rows.shape[1] * first.rows < 1 << 14
        )
        if has_hope and size > 2 * first.rows:
            second = self._try_tree(size)
            growth = math.log(second.leaves / first.leaves) / math.log(second.rows / first.rows)
            yield self._extrapolated(second, min(max(growth, 0), 1))

    def _extrapolated(self, found: Finding, growth: float) -> float:
        """The more of a tree a query scans, the more that grows with the rows, the less with k."""
        by_rows = (len(self.rows) / found.rows) ** ((growth + found.fullness) / 2)
        by_k = max(self.k / found.rank, 1) ** (0.6 * (1 - found.fullness))
        return float(found.leaves * by_rows * by_k)

    def wasted_share(self, size: int) -> float:
        """Estimate the share of the rows that codes would let through in vain."""
        sample, probes, rank = self._sample(size)
        engine = ScanEngine(sample, self.metric, 1, True)
        # Nearer than the sample can look, the waste falls for some data, and stays for other.
        scale = math.sqrt(min(self.k * len(sample) / len(self.rows) / rank, 1))
        collector = nearest_collector(len(probes), Wanted(rank, rank))
        return scale * engine.waste(probes, collector, engine.tolerable_waste / scale)

    def _try_tree(self, size: int) -> Finding:
        sample, probes, rank = self._sample(size)
        tree = TreeEngine(sample, self.metric, self.n_jobs, 0.0)
        leaves = _leaves_scanned(tree, probes, rank)
        return Finding(len(sample), rank, leaves, math.log(leaves) / math.log(tree.leaves + 0.01))

    def _some_queries(self, queries: Array) -> Array:
        count = min(max(len(queries) // 128, FEWEST_PROBES), MOST_PROBES)
        return native(queries[scattered(len(queries), count)])

    def _sample(self, size: int) -> tuple[Array, Array, int]:
        """Return some rows, others to query them with, and the rank among them of the neighbour
        that lies about as far out as the k-th of all rows."""
        if self.asked is None:
            places = scattered(len(self.rows), size + MOST_PROBES)
            apart = scattered(len(places), MOST_PROBES)
            places, probes = np.delete(places, apart), native(self.rows[places[apart]])
        else:
            places, probes = scattered(len(self.rows), size), self._some_queries(self.asked)
        share = max(len(places) / len(self.rows), 1 / SAMPLE_RATIO / 4)
        rank = min(1 + math.ceil(self.k * share - 0.5), len(places))
        return frozen(native(self.rows[places])), probes, rank


def _leaves_scanned(tree: TreeEngine, probes: Array, rank: int) -> float:
    log = Log(np.zeros(3, np.int64), NO_LINES)
    tree.search(probes, FROM_ZERO, nearest_collector(len(probes), Wanted(rank, rank)), log=log)
    return float(log.counts[SCAN] / len(probes))
