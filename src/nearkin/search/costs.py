"""What each engine would take for a job, in nanoseconds on one core, beyond what all take.

The constants were fitted to 3,000 random jobs.
"""

import math
from typing import NamedTuple

from nearkin._runtime.jit import Array
from nearkin._runtime.simd import REGISTER_BYTES
from nearkin.metrics.base import Metric
from nearkin.search.coded_tree import tree_blocks
from nearkin.search.collectors import MOST_SORTED
from nearkin.search.forms import native_type
from nearkin.search.grid import Grid
from nearkin.search.mapping import is_mapped
from nearkin.search.ranking import rows_to_rank
from nearkin.search.scan import direct_cost, grid_cost

MANY = 1e12  # queries, beside which building is free
CACHE_BYTES = 1 << 20


class Job(NamedTuple):
    rows: Array
    metric: Metric
    queries: float
    k: int

    def is_slight(self) -> bool:
        """Tell, sooner than any estimate, that a plain scan ends before anything else is built."""
        count, width = self.rows.shape
        return self.queries * (count * (0.08 + 0.012 * width) + self.k * 8) < 20_000

    def direct_scan(self) -> float:
        count, width = self.rows.shape
        row_cost = direct_cost(self.queries, width, native_type(self.rows.dtype), self.metric)
        return 45_000 + 1.4 * count * row_cost + self.queries * self._neighbours(1.0)

    def encoding(self, count: float) -> float:
        return 110_000 + (count + 700) * (
            8 + self.rows.shape[1] * (0.45 + self.metric.transforms / 2)
        )

    def coded_scan(self) -> float:
        count, width = self.rows.shape
        if not Grid.suits(self.metric, width):
            return math.inf
        pace = 1.3 if self.metric.norm.p == 2 else 2.0  # the other screens have no fused product
        screening = pace * count * grid_cost(self.queries, width)
        return (
            self.encoding(count + self.queries) + screening + self.queries * self._neighbours(1.7)
        )

    def _neighbours(self, measured: float) -> float:
        """Price a query's neighbours in a scan that measures so many rows for each."""
        (count, width), k = self.rows.shape, self.k
        finding = 0.05 * count if count <= rows_to_rank(k) else 12 + 70 * k**0.7
        return 3 + 0.15 * width + measured * (finding + k * (8.5 + 0.06 * width))

    def tree_building(self, count: int) -> float:
        width, row_bytes = self.rows.shape[1], self.rows.shape[1] * self.rows.itemsize
        dealing = (1.2 + 0.19 * row_bytes) * (count * row_bytes > CACHE_BYTES)
        return 30_000 + count * (1.2 * math.log2(1 + count / 16) + 0.67 * width + dealing)

    def line(self) -> float:
        count = len(self.rows)
        each = 5 + 1.3 * math.log2(count + 1) + 5 * self.k
        return self.tree_building(count) + 4.5 * count + self.queries * each

    def usual_leaves(self) -> float:
        """Count the leaves that a query scans, if the rows fill all their dimensions."""
        axes = min(self.rows.shape[1], 16)
        return float((0.82 + (self.k / 13) ** (1 / axes)) ** axes)

    def tree_query(self, leaves: float) -> float:
        (count, width), k, size = self.rows.shape, self.k, self.rows.nbytes / CACHE_BYTES
        if is_mapped(self.rows):
            leaves *= len(tree_blocks(self.rows)) ** 0.5
        leaves = min(leaves, count / 20)
        term = self.metric.norm_cost * (0.4 + 42 / REGISTER_BYTES)
        # Unlike a scan, a tree waits for memory once it outgrows the cache.
        scanning = leaves * (24 + width * term) * min(max(size, 1.0) ** 0.18, 4.0)
        # The queries of one call share the leaves that they fetch from memory.
        fetched = min(leaves + 1, count / 20 / min(self.queries, 4096)) * (size > 1)
        fetching = fetched * (83 + 0.36 * width * self.rows.itemsize)
        keeping = (
            k
            * (0.75 + 0.46 * k if k <= MOST_SORTED else 11.4)
            * min(0.7 + 0.2 * width, 1 + 0.077 * width)
        )
        return 34 + 2.7 * width + keeping + scanning + fetching
