"""Search over sparse rows, screened through an inverted index of their columns."""

import copy
import math
from typing import Any, NamedTuple

import numpy as np

from nearkin._runtime.jit import Array, helper, kernel, unsigned
from nearkin._runtime.simd import Lanes, bits, load, lowest_bit, peek, smaller, splat, store
from nearkin.metrics.base import Metric
from nearkin.metrics.norms import padding
from nearkin.metrics.sparse import SparseNorm, SparseRows, sparse_measure, sparse_rows
from nearkin.search.engine import WHOLE, Engine
from nearkin.search.ordering import select

LANES = 32
UNTOUCHED = -0.0  # as a saving, it lasts only while a row and the query share no column


class Postings(NamedTuple):
    """For some columns, the rows that store it and their coordinates."""

    columns: Array
    starts: Array
    rows: Array
    coordinates: Array


class Tally(NamedTuple):
    """Two rows' total is the sum of their own, less a saving on each column that they share.

    That subtraction can cancel, so it only screens: both own totals shrink by its worst rounding.
    """

    floors: Array  # each row's own total
    savings: Array
    lows: Array  # room for the least level in each of some buckets, if rows are to be ranked
    buckets: Array  # their numbers


@kernel
def _count_postings(entries: Array, lists: Array, counts: Array) -> None:
    """`entries` are columns, and `lists` numbers each column's list."""
    for column in entries:
        counts[unsigned(peek(lists, column))] += unsigned(1)


@kernel
def _write_postings(rows: SparseRows, entries: Array, lists: Array, postings: Postings) -> None:
    """Each list's start moves on to its end. One more list takes the unwanted, in a single slot."""
    for row in range(len(rows.scales)):
        for entry in range(rows.starts[row], rows.starts[row + 1]):
            number = unsigned(peek(lists, peek(entries, entry)))
            at = postings.starts[number]
            postings.rows[at] = row
            postings.coordinates[at] = peek(rows.values, entry) * rows.scales[row]
            postings.starts[number] = at + unsigned(number < unsigned(len(postings.columns)))


def _invert(rows: SparseRows, entries: Array, lists: Array, columns: Array) -> Postings:
    counts = np.zeros(len(columns) + 1, np.uint64)
    _count_postings(entries, lists, counts)
    starts = counts.cumsum() - counts
    size = int(starts[-1]) + 1
    postings = Postings(columns, starts, np.empty(size, np.uint32), np.empty(size))
    _write_postings(rows, entries, lists, postings._replace(starts=starts.copy()))
    return postings


@helper
def _levels(tally: Tally, block: int, own: float, shrink: float) -> Lanes:
    return (load(tally.floors, block, LANES) + own) * shrink - load(tally.savings, block, LANES)


@helper
def _mark(tally: Tally, own: float, shrink: float, rank: int) -> float:
    """Find a level that `rank` rows reach, and few more."""
    lows = tally.lows
    if not len(lows):
        return -np.inf
    for bucket in range(len(lows)):
        lows[bucket] = np.inf
    for block in range(0, len(tally.floors), LANES):
        at = block % len(lows)
        store(lows, at, smaller(_levels(tally, block, own, shrink), load(lows, at, LANES)))
    select(lows, tally.buckets, len(lows), rank - 1)
    return lows[rank - 1]


@kernel
def _search(
    measure: SparseNorm,
    rows: SparseRows,
    postings: Postings,
    longest: int,
    tally: Tally,
    queries: SparseRows,
    lists: Array,
    roster: Any,
    collector: Any,
) -> None:
    """Go over the rows twice, and take the most promising ones the first time."""
    norm, savings = measure.norm, tally.savings
    for query in range(len(queries.totals)):
        first, stop = queries.starts[query], queries.starts[query + 1]
        for block in range(0, len(savings), LANES):
            store(savings, block, splat(UNTOUCHED, LANES))
        for entry in range(first, stop):
            if lists[entry] < 0:
                continue
            ours = queries.values[entry] * queries.scales[query]
            for posting in range(postings.starts[lists[entry]], postings.starts[lists[entry] + 1]):
                theirs = postings.coordinates[posting]
                savings[postings.rows[posting]] += norm.saving(ours, theirs)
        terms, own = longest + stop - first, queries.totals[query]
        shrink = 2 - padding(2 * terms)
        mark = _mark(tally, own, shrink, collector.room())
        for low, high in ((-np.inf, mark), (mark, np.inf)):
            ceiling = norm.ceiling(measure.radius(collector.bounds[query]), 0.0, terms)
            for block in range(0, len(savings) * (low < min(high, ceiling)), LANES):
                levels = _levels(tally, block, own, shrink)
                mask = bits((levels > low) & (levels <= min(high, ceiling)))
                while mask:
                    row = block + lowest_bit(mask)
                    mask &= mask - 1
                    is_apart = savings[row] == 0 and math.copysign(1, savings[row]) < 0
                    distance = measure.pair_distance(queries, query, rows, row, is_apart)
                    roster.present(collector, query, distance, row)
                    collector.tighten(query)
                    ceiling = norm.ceiling(measure.radius(collector.bounds[query]), 0.0, terms)
            collector.settle(query)


class SparseEngine(Engine):
    """Starts as a draft with no postings."""

    batch_size = 128
    is_draft = True
    postings: Postings

    def __init__(self, matrix: Any, metric: Metric) -> None:
        self.metric, self.matrix, self.count = metric, matrix, matrix.shape[0]
        self.measure = sparse_measure(metric)
        self.stored = sparse_rows(matrix, self.measure)
        self.longest = int(np.diff(matrix.indptr).max())
        # NaN fills the last vector, since it passes no test.
        self.floors = np.append(self.stored.totals, np.full(-self.count % LANES, np.nan))

    def inverted(self, asked: Any = None) -> "SparseEngine":
        """Return an engine for any queries or, where that saves time, a draft for these alone."""
        engine, width, entries = copy.copy(self), self.matrix.shape[1], self.matrix.indices
        engine.is_draft = asked is not None and 2 * asked.nnz < width <= len(entries)
        if width > len(entries):  # hashed features can have billions of empty columns
            columns, places = np.unique(np.append(entries, 0), return_inverse=True)
            entries, lists = places[:-1], np.arange(len(columns), dtype=np.int32)
        else:
            wanted = np.append(asked.indices, 0) if engine.is_draft else None
            columns = np.arange(width) if wanted is None else np.unique(wanted)
            lists = np.full(width, len(columns), np.int32)
            lists[columns] = np.arange(len(columns))
        engine.postings = _invert(self.stored, entries, lists, columns)
        lengths = np.diff(engine.postings.starts).astype(float)
        engine.cost = self.count + float(np.square(lengths).sum()) / self.count
        return engine

    def rows(self) -> Any:
        return self.matrix.copy()

    def search(self, queries: Any, roster: Any, collector: Any, span: slice = WHOLE) -> None:
        columns = self.postings.columns
        lists = np.searchsorted(columns, queries.indices).clip(max=len(columns) - 1)
        lists[columns[lists] != queries.indices] = -1
        buckets = (3 * collector.room() // LANES + 1) * LANES
        buckets *= buckets <= self.count
        tally = Tally(
            self.floors, np.empty_like(self.floors), np.empty(buckets), np.arange(buckets)
        )
        batch, stored = (
            sparse_rows(queries, self.measure),
            (self.stored, self.postings, self.longest),
        )
        _search(self.measure, *stored, tally, batch, lists, roster, collector)
