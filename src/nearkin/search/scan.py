"""Engines that screen every row: by byte codes, by direct differences, or by packed bits."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nearkin._runtime.jit import Array, bind, frozen
from nearkin._runtime.pool import row_blocks, run_all, spans
from nearkin._runtime.simd import HAS_BYTE_DOT, REGISTER_BYTES, TILE_BYTES
from nearkin.metrics.base import Metric, Queries
from nearkin.metrics.binary import BitHamming, BitJaccard, pack, unpack
from nearkin.search.engine import Engine, Pilot
from nearkin.search.grid import Grid, encode_queries
from nearkin.search.mapping import is_mapped, is_native, measurable, native, scattered_reads
from nearkin.search.screens import HammingScreen, JaccardScreen, direct_screen
from nearkin.search.sweep import group_queries, singly, sweep

BYTES_PER_CALL = 1 << 22  # of rows: enough to hide Python, few enough to notice Ctrl-C
SAMPLE_STRIDE = 31  # a prime, since rows often repeat a pattern of some round length
FEWEST_TO_SAMPLE = 4096


def grid_cost(width: int) -> float:
    """Estimate the nanoseconds that the byte screen takes for a pair of rows."""
    return (width * (1 if HAS_BYTE_DOT else 2) + 16) * 0.14 / REGISTER_BYTES


def direct_cost(width: int, dtype: np.dtype) -> float:
    return (width + 2) * (1.2 if dtype == np.float64 else 0.6) / REGISTER_BYTES


def measuring_cost(width: int) -> float:
    return 6 + width * 0.1


def _held(rows: Array, n_jobs: int | None) -> Array:
    if is_mapped(rows):
        return rows
    copy = np.empty_like(rows)
    run_all(lambda block: np.copyto(copy[block], rows[block]), row_blocks(rows), n_jobs)
    return frozen(copy)


class SamplingEngine(Engine):
    batch_step = TILE_BYTES // 4

    def guess(self, queries: Array, k: int, pilot: Pilot) -> Array | None:
        """Take the distance in a sample that holds k of all rows about 998 times in 1000.

        This also takes the sting out of sorted rows, each of which would beat the one before.
        """
        if self.count < max(FEWEST_TO_SAMPLE, 4 * k):
            return None
        usual = (k - 1) / SAMPLE_STRIDE  # of the nearer neighbours, in the sample
        return pilot(
            queries, min(k, math.ceil(usual + 2.9 * math.sqrt(usual) + 1.1)), SAMPLE_STRIDE
        )


class ScanEngine(SamplingEngine):
    def __init__(self, rows: Array, metric: Metric, n_jobs: int | None) -> None:
        self.metric, (self.count, self.width) = metric, rows.shape
        self.dtype = native(rows[:1]).dtype
        self.grid = Grid(rows, metric, n_jobs) if Grid.suits(metric, self.width) else None
        self.stored = self.grid.codes if self.grid and self.grid.is_copy else _held(rows, n_jobs)
        # Rows that are their own codes are read from end to end.
        self.scattered_reads = scattered_reads(None if self.grid and self.grid.is_copy else rows)
        direct = direct_cost(self.width, self.dtype)
        self.cost = self.count * (grid_cost(self.width) if self.grid else direct)
        self.tolerable_waste = direct / measuring_cost(self.width)

    def rows(self) -> Array:
        return self.stored[:, : self.width].astype(self.dtype, copy=False)

    def search(self, queries: Array, roster: Any, collector: Any, stride: int = 1) -> None:
        batch = self.metric.queries(queries)
        with self.scattered_reads:
            done = self.search_codes(batch, roster, collector, stride)[0] if self.grid else 0
        if done < self.count:
            self._search_directly(batch, done, roster, collector, stride)

    def steps(self, query: Array, roster: Any, collector: Any) -> list[Callable[[], Any]]:
        if self.grid is None or self.metric.transforms or is_mapped(self.stored):
            return super().steps(query, roster, collector)
        batch = self.metric.queries(query)
        screen, words, encoding = self.grid.prepare(batch)
        rows, measure = self.stored, self.metric.measure
        scanning = screen, singly(words), measure, batch.operands, rows, 0, 1, roster, collector
        return [bind(encode_queries, *encoding), bind(sweep, *scanning)]

    def search_codes(
        self, batch: Queries, roster: Any, collector: Any, stride: int
    ) -> tuple[int, int]:
        """Go on until the grid proves too coarse. Return the rows done and the pairs wasted."""
        assert self.grid
        screen, words, encoding = self.grid.prepare(batch)
        encode_queries(*encoding)
        groups = group_queries(words, -(-self.width // words.itemsize))
        stored, measure = measurable(self.stored, self.metric.measure)
        start = in_vain = 0
        # While the bounds are new, many rows pass that later would not.
        allowance = 128 + 2 * min(collector.room(), self.count)
        most = max(1, BYTES_PER_CALL // self.width) * stride
        while start < self.count:
            stop = start + min(max(3 * start, stride * max(1024, 65536 // len(words))), most)
            part = screen._replace(words=screen.words[start:stop], biases=screen.biases[start:stop])
            rows = stored[start:stop]
            in_vain += sweep(
                part, groups, measure, batch.operands, rows, start, stride, roster, collector
            )
            start += len(rows)
            if in_vain > len(words) * (allowance + self.tolerable_waste * start / stride):
                break
        return start, in_vain

    def _search_directly(
        self, batch: Queries, start: int, roster: Any, collector: Any, stride: int
    ) -> None:
        metric, words = self.metric, batch.coordinates
        if native(self.stored[:1]).dtype != np.float64 and not metric.transforms:
            with np.errstate(over="ignore"):
                narrow = words.astype(np.float32)
            if np.array_equal(narrow, words, equal_nan=True):
                words = narrow
        if self.stored.shape[1] > self.width:
            words = np.pad(words, ((0, 0), (0, self.stored.shape[1] - self.width)))
        groups = group_queries(words)
        is_in_place = is_native(self.stored) and not metric.transforms
        size = max(1, BYTES_PER_CALL // 8 // self.width) * (stride if is_in_place else 1)
        for first in range(start, self.count, size):
            rows = frozen(native(self.stored[first : first + size]))
            points, error = metric.coordinates(rows)
            screen = direct_screen(
                points, metric.norm, error + batch.error, words.dtype, metric.allows_nan
            )
            sweep(
                screen,
                groups,
                metric.measure,
                batch.operands,
                rows,
                first,
                stride,
                roster,
                collector,
            )


class BitScanEngine(SamplingEngine):
    """For Jaccard, and for Hamming over rows of 0 and 1."""

    def __init__(self, rows: Array, metric: Metric, n_jobs: int | None) -> None:
        self.metric, (self.count, self.width) = metric, rows.shape
        is_bytes = rows.dtype == np.uint8
        parts = run_all(
            lambda block: pack(rows[block] if is_bytes else rows[block] != 0),
            row_blocks(rows),
            n_jobs,
        )
        self.words = frozen(np.concatenate(parts))
        self.cost = self.count * grid_cost(self.width // 5)

    def rows(self) -> Array:
        return unpack(self.words, self.width).view(np.uint8)

    def search(self, queries: Array, roster: Any, collector: Any, stride: int = 1) -> None:
        ones = queries != 0
        words = pack(ones)
        is_hamming = self.metric.name == "hamming"
        word = np.int32 if is_hamming else np.int64
        operands, groups = (
            np.hstack([words, pack(ones != queries)]),
            group_queries(words.view(word)),
        )
        measure = (BitHamming if is_hamming else BitJaccard)(self.width)
        for block in spans(self.count, max(1, BYTES_PER_CALL // self.words[0].nbytes) * stride):
            rows = self.words[block]
            screen = (HammingScreen if is_hamming else JaccardScreen)(rows.view(word), self.width)
            sweep(screen, groups, measure, operands, rows, block.start, stride, roster, collector)
