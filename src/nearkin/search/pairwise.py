"""The engine of last resort: it measures every pair, or reads distances that others computed."""

from typing import Any

import numpy as np

from nearkin._runtime.jit import Array, frozen, kernel
from nearkin._runtime.pool import row_blocks, spans
from nearkin.metrics.base import Metric
from nearkin.metrics.general import GeneralMetric
from nearkin.metrics.ratios import RatioMetric
from nearkin.search.engine import WHOLE, Engine
from nearkin.search.forms import held, native
from nearkin.search.plain import offer_all

ROWS_PER_BLOCK = 1024


@kernel
def _offer_block(distances: Array, first_row: int, roster: Any, collector: Any) -> None:
    for query in range(len(distances)):
        for row in range(distances.shape[1]):
            if distances[query, row] <= collector.bounds[query]:
                roster.present(collector, query, distances[query, row], first_row + row)
                collector.tighten(query)


@kernel
def _offer_graph(starts: Array, rows: Array, distances: Array, roster: Any, collector: Any) -> None:
    for query in range(len(starts) - 1):
        for entry in range(starts[query], starts[query + 1]):
            if distances[entry] <= collector.bounds[query]:
                roster.present(collector, query, np.float64(distances[entry]), rows[entry])
                collector.tighten(query)


class PairwiseEngine(Engine):
    batch_size = 64

    def __init__(self, rows: Any, metric: Metric) -> None:
        self.metric, self.count = metric, rows.shape[0]
        self.stored = held(rows, 1) if isinstance(rows, np.ndarray) else rows.copy()
        # Python functions hold the GIL, and may not be safe on threads: they count as free.
        self.cost = {"callable": 0, "precomputed": 1}.get(metric.name, rows.shape[1]) * self.count

    def rows(self) -> Any:
        return self.stored if isinstance(self.stored, np.ndarray) else self.stored.copy()

    def search(self, queries: Any, roster: Any, collector: Any, span: slice = WHOLE) -> None:
        if isinstance(self.metric, RatioMetric):
            operands = self.metric.queries(queries).operands
            for block in row_blocks(self.stored):
                rows = frozen(native(self.stored[block]))
                offer_all(self.metric.measure, operands, rows, block.start, roster, collector)
        elif isinstance(self.metric, GeneralMetric):
            for block in spans(self.count, ROWS_PER_BLOCK):
                distances = self.metric.between(queries, self.stored[block])
                if np.isnan(distances).any():
                    raise ValueError(f"The {self.metric.name} metric gave NaN for a pair of rows.")
                _offer_block(frozen(distances), block.start, roster, collector)
        elif isinstance(queries, np.ndarray):
            _offer_block(frozen(queries.astype(np.float64, copy=False)), 0, roster, collector)
        else:
            _offer_graph(queries.indptr, queries.indices, queries.data, roster, collector)
