"""The KD-tree engine: it owns a tree, and puts queries in the order that suits it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nearkin._runtime.jit import Array, aligned_empty, bind, kernel, unsigned
from nearkin._runtime.pool import run_all, spans
from nearkin._runtime.simd import opaque, peek
from nearkin.metrics.base import Metric, Queries
from nearkin.metrics.norms import Norm
from nearkin.search.coded_tree import build_coded_tree
from nearkin.search.counting_sort import order_by
from nearkin.search.engine import WHOLE, Engine, Pilot
from nearkin.search.forms import held, measurable
from nearkin.search.mapping import is_mapped, scattered_reads
from nearkin.search.subtrees import LEAF, Tree
from nearkin.search.tree_build import build_tree, coordinates_of
from nearkin.search.tree_query import PACKET, Log, search_tree

DESCENTS_AT_ONCE = 16
FEWEST_TO_GUESS = 20  # neighbours
PILOT_SPACING = 16


@kernel
def _find_homes(nodes: Array, points: Array, homes: Array) -> None:
    """Find the leaf of each point. Several descend in step, which hides each one's waiting."""
    for start in range(0, len(points), DESCENTS_AT_ONCE):
        group = homes[start : start + DESCENTS_AT_ONCE]
        moved = -1
        while moved:
            moved = 0
            for member in range(len(group)):
                node = nodes[unsigned(group[member])]
                inner = opaque(-(node.axis != LEAF))
                value = peek(points, (start + member) * points.shape[1] + (node.axis & inner))
                group[member] += inner & (1 + (opaque(-(value >= node.split)) & (node.skip - 1)))
                moved |= inner


@kernel
def _read_leaves(tree: Tree, rows: Array) -> None:
    width = rows.shape[1]
    for number in range(len(tree.nodes)):
        node = tree.nodes[number]
        for slot in range(node.size if node.axis == LEAF else 0):
            for axis in range(width):
                value = tree.values[node.start * width + axis * node.size + slot]
                rows[tree.order[node.start + slot], axis] = value


class TreeEngine(Engine):
    name = "kd_tree"
    batch_size = 4096

    def __init__(self, rows: Array, metric: Metric, n_jobs: int | None, cost: float) -> None:
        self.metric, self.count, self.cost = metric, len(rows), cost
        # Unless the leaves hold the rows themselves, these are kept beside them.
        self.originals = held(rows, n_jobs) if metric.transforms or is_mapped(rows) else None
        self.scattered_reads = scattered_reads(self.originals)
        if is_mapped(rows):
            self.tree, self.error = build_coded_tree(rows, metric, n_jobs)
        else:
            points, self.error = coordinates_of(rows, metric, n_jobs)
            self.tree = build_tree(points, n_jobs)

    @property
    def leaves(self) -> int:
        return (len(self.tree.nodes) + 1) // 2

    def search(
        self,
        queries: Array,
        roster: Any,
        collector: Any,
        span: slice = WHOLE,
        log: Log | None = None,
    ) -> None:
        with self.scattered_reads:
            search_tree(*self._arguments(queries), roster, collector, log)

    def steps(self, query: Array, roster: Any, collector: Any) -> list[Callable[[], Any]]:
        if self.originals is not None:
            return []
        return [bind(search_tree, *self._arguments(query), roster, collector, None)]

    def _arguments(self, queries: Array) -> tuple[Tree, Array | None, Norm, Any, Queries, Array]:
        metric = self.metric
        batch = metric.queries(queries, self.error)
        packet = aligned_empty((batch.coordinates.shape[1], PACKET), np.float64)
        packet.fill(0)  # idle lanes compute too, and stray denormals would slow them
        rows, measure = self.originals, metric.measure
        if rows is not None:
            rows, measure = measurable(rows, measure)
        return self.tree, rows, metric.norm, measure, batch, packet

    def rows(self) -> Array:
        if self.originals is not None:
            return self.originals
        rows = np.empty((self.count, self.tree.boxes.shape[2]), self.tree.values.dtype)
        _read_leaves(self.tree, rows)
        return rows

    def spatial_order(self) -> Array:
        return self.tree.order

    def guess(self, queries: Array, k: int, pilot: Pilot) -> Array | None:
        """Queries in the order of `arrange` have about the k-th distances of those around them."""
        if k < FEWEST_TO_GUESS or len(queries) < 4 * PILOT_SPACING:
            return None
        found = pilot(np.ascontiguousarray(queries[::PILOT_SPACING]), k, 1)
        around = np.maximum(found, np.append(found[1:], found[-1]))
        # The volume that holds k rows varies by about 1 / sqrt(k).
        return np.repeat(around, PILOT_SPACING)[: len(queries)] * (
            1 + 2 / k**0.5 / min(queries.shape[1], 4)
        )

    def arrange(self, queries: Array, n_jobs: int | None) -> Array | None:
        """Sort by home leaf: then each query finds its leaves in cache and its branches learnt."""
        nodes = self.tree.nodes
        if len(queries) < max(256, len(nodes) // 64):
            return None
        homes = np.zeros(len(queries), np.int32)

        def find(block: slice) -> None:
            _find_homes(nodes, self.metric.queries(queries[block]).coordinates, homes[block])

        run_all(find, spans(len(queries), 4 * self.batch_size), n_jobs)
        return order_by(homes, len(nodes), np.int64)[1]
