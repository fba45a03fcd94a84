"""Search over sparse rows, screened through an inverted index of their columns."""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from nearkin._runtime.jit import Array, kernel
from nearkin._runtime.simd import bits, load, lowest_bit, splat, store
from nearkin.metrics.base import Metric
from nearkin.metrics.norms import padding
from nearkin.metrics.sparse import SparseNorm, SparseRows, merged_total, sparse_measure, sparse_rows
from nearkin.search.engine import WHOLE, Engine

LANES = 32


class Postings(NamedTuple):
    """For each column in use, the rows that store it and their coordinates."""

    columns: Array
    starts: Array
    rows: Array
    coordinates: Array


@kernel
def _search(
    measure: SparseNorm,
    rows: SparseRows,
    postings: Postings,
    longest: int,
    floors: Array,
    savings: Array,
    queries: SparseRows,
    lists: Array,
    roster: Any,
    collector: Any,
) -> None:
    """Two rows' total is the sum of their own, less a saving on each column that they share.

    That subtraction can cancel, so it only screens: both own totals shrink by its worst rounding.
    """
    norm = measure.norm
    for query in range(len(queries.totals)):
        first, stop = queries.starts[query], queries.starts[query + 1]
        for entry in range(first, stop):
            if lists[entry] < 0:
                continue
            ours = queries.values[entry] * queries.scales[query]
            for posting in range(postings.starts[lists[entry]], postings.starts[lists[entry] + 1]):
                theirs = postings.coordinates[posting]
                savings[postings.rows[posting]] += norm.saving(ours, theirs)
        terms = longest + stop - first
        shrink = 2 - padding(2 * terms)
        own = queries.totals[query] * shrink
        ceiling = norm.ceiling(measure.radius(collector.bounds[query]), 0.0, terms)
        for block in range(0, len(floors), LANES):
            totals = load(floors, block, LANES) * shrink + own - load(savings, block, LANES)
            store(savings, block, splat(0.0, LANES))
            mask = bits(totals <= ceiling)
            while mask:
                row = block + lowest_bit(mask)
                mask &= mask - 1
                total, shared = merged_total(norm, queries, query, rows, row)
                roster.present(collector, query, measure.from_total(total, shared), row)
                collector.tighten(query)
                ceiling = norm.ceiling(measure.radius(collector.bounds[query]), 0.0, terms)


class SparseEngine(Engine):
    batch_size = 128

    def __init__(self, matrix: Any, metric: Metric) -> None:
        self.metric, self.matrix, self.count = metric, matrix, matrix.shape[0]
        self.measure = sparse_measure(metric)
        self.stored = sparse_rows(matrix, self.measure)
        lengths = np.diff(matrix.indptr)
        self.longest = int(lengths.max())
        # NaN fills the last vector, since it passes no test.
        self.floors = np.pad(self.stored.totals, (0, -self.count % LANES), constant_values=np.nan)
        if matrix.shape[1] > matrix.nnz:  # hashed features can have billions of empty columns
            columns, places = np.unique(np.append(matrix.indices, 0), return_inverse=True)
        else:
            columns, places = np.arange(matrix.shape[1]), matrix.indices
        coordinates = matrix.data * np.repeat(self.stored.scales, lengths)
        shape = (self.count, len(columns))
        by_column = csr_array((coordinates, places[: matrix.nnz], matrix.indptr), shape).tocsc()
        starts, rows = by_column.indptr.astype(np.uint64), by_column.indices.astype(np.uint32)
        self.postings = Postings(columns, starts, rows, by_column.data)
        self.cost = self.count + float((np.diff(starts).astype(float) ** 2).sum()) / self.count

    def rows(self) -> Any:
        return self.matrix.copy()

    def search(self, queries: Any, roster: Any, collector: Any, span: slice = WHOLE) -> None:
        columns = self.postings.columns
        lists = np.searchsorted(columns, queries.indices).clip(max=len(columns) - 1)
        lists[columns[lists] != queries.indices] = -1
        batch, savings = sparse_rows(queries, self.measure), np.zeros(len(self.floors))
        _search(
            self.measure,
            self.stored,
            self.postings,
            self.longest,
            self.floors,
            savings,
            batch,
            lists,
            roster,
            collector,
        )
