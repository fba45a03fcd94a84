"""The tree over one column. With its leaves sorted too, a query's neighbours stand side by side."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nearkin._runtime.jit import Array, bind, helper, kernel, signed, unsigned
from nearkin._runtime.pool import run_all, spans
from nearkin._runtime.simd import opaque, peek, stack_array, stretch_of
from nearkin.metrics.base import Metric
from nearkin.metrics.norms import PLAIN_NORMS, Norm
from nearkin.search.collectors import UNLIMITED
from nearkin.search.engine import WHOLE, Engine
from nearkin.search.mapping import is_mapped
from nearkin.search.ordering import sort
from nearkin.search.rosters import Numbered
from nearkin.search.subtrees import LEAF, LEAF_SIZE
from nearkin.search.tree_build import build_tree

SEARCHES_AT_ONCE = 16
NODES_PER_TASK = 1 << 13


@kernel
def _sort_leaves(nodes: Array, values: Array, order: Array) -> None:
    held, rows = stack_array(LEAF_SIZE, np.float64), stack_array(LEAF_SIZE, np.int64)
    for number in range(len(nodes)):
        start, size = nodes[number].start, signed(nodes[number].size) * (nodes[number].axis == LEAF)
        for slot in range(size):
            held[slot], rows[slot] = peek(values, start + slot), peek(order, start + slot)
        sort(held, rows, signed(0), size)
        for slot in range(size):
            values[unsigned(start + slot)], order[unsigned(start + slot)] = held[slot], rows[slot]


@helper
def _find_windows(values: Array, queries: Array, size: int, starts: Array) -> None:
    """Find where each query's nearest run of so many values starts, bisecting for all in step.

    However gaps round, no value before the run is above the query, and none after it is below.
    """
    for member in range(len(queries)):
        starts[member] = 0
    choices = len(values) - size + 1
    while choices > 1:
        half, member = choices >> 1, signed(0)
        while member < len(queries):
            query, last = peek(queries, member), peek(starts, member) + half - 1
            moves_on = query - peek(values, last) > peek(values, last + size) - query
            starts[unsigned(member)] += half & opaque(-moves_on)
            member = opaque(member + 1)
        choices -= half


@kernel
def _search_line(
    values: Array, order: Array, norm: Norm, queries: Array, size: int, roster: Any, collector: Any
) -> None:
    """Offer a query's nearest run of this size, then go on outward both ways to its bound."""
    starts = stack_array(SEARCHES_AT_ONCE, np.int64)
    for query in range(len(queries)):
        if query % SEARCHES_AT_ONCE == 0:
            _find_windows(values, queries[query : query + SEARCHES_AT_ONCE], size, starts)
        point, start = stretch_of(queries, query, 1), starts[query % SEARCHES_AT_ONCE]
        for place in range(start, start + size):
            distance = norm.distance(point, stretch_of(values, place, 1))
            roster.present(collector, query, distance, peek(order, place))
        collector.settle(query)
        for place, step in ((start - 1, -1), (start + size, 1)):
            while 0 <= place < len(values):
                distance = norm.distance(point, stretch_of(values, place, 1))
                if distance > collector.bounds[query]:
                    break
                roster.present(collector, query, distance, peek(order, place))
                collector.tighten(query)
                place += step


class LineEngine(Engine):
    name = "kd_tree"
    batch_size = 4096
    cost = 40.0
    hit_cost = 7.0

    def __init__(self, rows: Array, metric: Metric, n_jobs: int | None) -> None:
        self.metric, self.count = metric, len(rows)
        nodes, _, values, self.order = build_tree(rows, n_jobs)
        self.values = values[: self.count]
        run_all(
            lambda span: _sort_leaves(nodes[span], self.values, self.order),
            spans(len(nodes), NODES_PER_TASK),
            n_jobs,
        )

    @staticmethod
    def suits(rows: Array, metric: Metric) -> bool:
        """These distances never fall as a gap grows, not even by rounding."""
        return rows.shape[1] == 1 and type(metric.measure) in PLAIN_NORMS and not is_mapped(rows)

    def search(self, queries: Array, roster: Any, collector: Any, span: slice = WHOLE) -> None:
        _search_line(*self._arguments(queries, roster, collector))

    def steps(self, query: Array, roster: Any, collector: Any) -> list[Callable[[], Any]]:
        return [bind(_search_line, *self._arguments(query, roster, collector))]

    def _arguments(self, queries: Array, roster: Any, collector: Any) -> tuple[Any, ...]:
        # Where rows have copies, k of them could hold k times as many ids as are wanted.
        is_known = type(roster) is Numbered and collector.room() != UNLIMITED
        size = min(collector.room(), self.count) if is_known else 0
        operands = self.metric.queries(queries).operands
        return self.values, self.order, self.metric.measure, operands, size, roster, collector

    def spatial_order(self) -> Array:
        return self.order

    def rows(self) -> Array:
        rows = np.empty((self.count, 1), self.values.dtype)
        rows[self.order, 0] = self.values
        return rows
