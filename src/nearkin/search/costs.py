"""What each engine would take for a job, in nanoseconds on one core.

A tree is tried on samples of the rows. The constants were fitted to 800 random jobs.
"""

import math
from typing import NamedTuple

import numpy as np

from nearkin._runtime.jit import Array
from nearkin._runtime.simd import REGISTER_BYTES
from nearkin.metrics.base import Metric
from nearkin.search.coded_tree import tree_blocks
from nearkin.search.collectors import Wanted, nearest_collector
from nearkin.search.forms import native, native_type
from nearkin.search.grid import Grid
from nearkin.search.mapping import is_mapped
from nearkin.search.ranking import rows_to_rank
from nearkin.search.rosters import Numbered, scattered
from nearkin.search.scan import ScanEngine, direct_cost, grid_cost, measuring_cost
from nearkin.search.tree import TreeEngine
from nearkin.search.tree_query import SCAN, Log

MANY = 1e12  # queries, beside which building is free
NARROW = 3  # with so few columns a tree cannot visit many leaves
PROBES = 32
CACHE_BYTES = 1 << 20
SAMPLE_RATIO = 8  # from one sample to the next, and from the last to all the rows
SAMPLING = 230_000  # its fixed cost; a job of only a few times that cannot gain enough
SAMPLE_VALUES = 1 << 21


class Job(NamedTuple):
    rows: Array
    metric: Metric
    queries: float
    k: int
    asked: Array | None = None  # the queries, if they are known and all that there will be

    def is_slight(self) -> bool:
        """Tell, sooner than any estimate, that a plain scan ends before anything else is built."""
        count, width = self.rows.shape
        return self.queries * (count * 0.02 + self.k) * (width + 20) < 60_000

    def are_queries_outside(self) -> bool:
        """Tell whether most lie so far beyond the rows that their codes would say little."""
        if self.asked is None:
            return False
        points, probes = (
            self.metric.coordinates(native(each[scattered(len(each), size)]))[0]
            for each, size in ((self.rows, 64), (self.asked, 5))
        )
        low, high = points.min(axis=0).astype(float), points.max(axis=0).astype(float)
        beyond = np.maximum(low - probes, probes - high).clip(0).sum(axis=1)
        return bool(np.sort(beyond)[len(beyond) // 2] > (high - low).sum() / 8)

    def direct_scan(self) -> float:
        dtype = native_type(self.rows.dtype)
        return self._scan(direct_cost(self.queries, self.rows.shape[1], dtype, self.metric))

    def coded_scan(self) -> float:
        count, width = self.rows.shape
        if not Grid.suits(self.metric, width):
            return math.inf
        encoding = (count + self.queries + 128) * (5 + width * (0.4 + self.metric.transforms / 2))
        pace = 1.3 if self.metric.norm.p == 2 else 2.0  # the other screens have no fused product
        return 70_000 + encoding + self._scan(pace * grid_cost(self.queries, width))

    def _scan(self, row_cost: float) -> float:
        (count, width), k = self.rows.shape, self.k
        is_ranked = count <= rows_to_rank(k)
        measuring = 2.8 * k * math.log2(2 + k) + (0 if is_ranked else 80 + 31 * k)
        each = 20 + 0.14 * count * is_ranked + measuring * (1 + width / 70)
        return 1.15 * count * row_cost + self.queries * each

    def tree_building(self) -> float:
        count, width = self.rows.shape
        return 40_000 + count * (math.log2(1 + count / 16) * self._waiting(0.34) + width * 1.2)

    def least_for_tree(self) -> float:
        """Return the cost of a tree at its best, and of finding out whether it is."""
        if not self._needs_samples():
            return 0.0
        best = self.tree_building() + self.queries * self._tree_query(2 + self.k / 16)
        return 1.15 * best + 2 * SAMPLING

    def guessed_tree(self) -> float:
        """Estimate a query in a tree, as if the rows filled all their dimensions."""
        axes = min(self.rows.shape[1], 16)
        return self._tree_query((1 + (self.k / 16) ** (1 / axes)) ** axes)

    def sampled(self, n_jobs: int | None) -> tuple[float, float]:
        """Return the cost of one query in a tree, and what a coarse grid would add to a scan."""
        count, width = self.rows.shape
        if not self._needs_samples():
            return self.guessed_tree(), 0.0
        size = min(count // SAMPLE_RATIO, SAMPLE_VALUES // width)
        sample, probes = self._sample(max(size // SAMPLE_RATIO, 128))
        leaves, all_leaves = self._leaves_scanned(sample, probes, n_jobs)
        exponent = 1.0
        if leaves < 0.9 * all_leaves or len(sample) * width < 1 << 14:  # or there is no hope for it
            fewer_leaves, fewer_rows = leaves, len(sample)
            sample, probes = self._sample(max(size, 512))
            leaves, all_leaves = self._leaves_scanned(sample, probes, n_jobs)
            exponent = math.log(leaves / fewer_leaves) / math.log((len(sample) + 1) / fewer_rows)
        # The more of a tree a query scans, the more that grows with the rows, and the less with k.
        fullness = math.log(leaves) / math.log(all_leaves)
        leaves *= (count / len(sample)) ** ((min(max(exponent, 0), 1) + fullness) / 2)
        leaves *= max(self.k / self._wanted(sample).k, 1) ** (0.6 * (1 - fullness))
        each = self._tree_query(leaves)
        if not self.coded_scan() < self.queries * each < 2 * self.direct_scan():
            return each, 0.0
        engine, wanted = ScanEngine(sample, self.metric, 1, True), self._wanted(sample)
        share = engine.waste(probes, nearest_collector(len(probes), wanted))
        return each, self.queries * count * share * measuring_cost(width)

    def _needs_samples(self) -> bool:
        return self.rows.shape[1] > NARROW and len(self.rows) > 4 * PROBES

    def _waiting(self, power: float) -> float:
        """Unlike a scan, a tree waits for memory once it outgrows the cache."""
        return min(max(self.rows.nbytes / CACHE_BYTES, 1.0) ** power, 4.0)

    def _tree_query(self, leaves: float) -> float:
        (count, width), k = self.rows.shape, self.k
        if is_mapped(self.rows):
            leaves *= len(tree_blocks(self.rows)) ** 0.5
        leaves = min(leaves, count / 20)
        term = self.metric.norm_cost * (0.7 + 44 / REGISTER_BYTES)
        scanning = leaves * (16 + width * term) * self._waiting(0.15)
        # The queries of one call share the leaves that they fetch from memory.
        fetched = min(leaves + 1, count / 20 / min(self.queries, 4096))
        fetching = fetched * (100 + 2.5 * self.rows[0].nbytes) * (self.rows.nbytes > CACHE_BYTES)
        measuring = k * (1.8 * math.log2(2 + k) ** 1.4 + 0.5 * max(width - 16, 0))
        return 40 + measuring + scanning + fetching

    def _sample(self, size: int) -> tuple[Array, Array]:
        """Return some rows, and others to query them with."""
        places = scattered(len(self.rows), size + PROBES)
        probes = scattered(len(places), PROBES)
        sample = native(self.rows[np.delete(places, probes)])
        if self.asked is not None and len(self.asked) >= PROBES:
            return sample, self.asked[scattered(len(self.asked), PROBES)]
        return sample, native(self.rows[places[probes]])

    def _wanted(self, sample: Array) -> Wanted:
        """Want the neighbours in a sample that lie about as far out as the k-th of all rows."""
        rank = 1 + math.ceil(self.k * max(len(sample) / len(self.rows), 1 / SAMPLE_RATIO) - 0.5)
        return Wanted(rank, rank)

    def _leaves_scanned(
        self, sample: Array, probes: Array, n_jobs: int | None
    ) -> tuple[float, int]:
        """Count the leaves that a query scans in a tree of the sample, and all its leaves."""
        engine = TreeEngine(sample, self.metric, n_jobs, 0.0)
        log = Log(np.zeros(3, np.int64), np.empty((0, 3)))
        collector = nearest_collector(len(probes), self._wanted(sample))
        engine.search(probes, Numbered(), collector, log=log)
        return float(log.counts[SCAN] / len(probes)), (len(engine.tree.nodes) + 1) // 2
