"""The scan over rows of numbers."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from nearkin._runtime.jit import Array, bind, frozen, kernel
from nearkin._runtime.simd import HAS_BYTE_DOT, REGISTER_BYTES, convert, load_first, store_first
from nearkin.metrics.base import Metric, Queries
from nearkin.metrics.norms import STRANDS, strand_values
from nearkin.search.collectors import NO_ID, Wanted, nearest_collector, within_collector
from nearkin.search.forms import held, is_native, measurable, native, native_type
from nearkin.search.grid import SCREENS, Grid, encode_queries
from nearkin.search.mapping import is_mapped, scattered_reads
from nearkin.search.ranking import rows_to_rank
from nearkin.search.rosters import Numbered, scattered
from nearkin.search.screening import BYTES_PER_CALL, Screening, ScreeningEngine
from nearkin.search.screens import direct_screen
from nearkin.search.sweep import ENDLESS, Stretch, sweep
from nearkin.search.tiles import group_queries, row_cost, singly

BATCH = ScreeningEngine.batch_size
FEWEST_TO_NARROW = 33  # queries, which earn back converting the rows to float32
PROBES = REGISTER_BYTES // 4  # queries
WORTH_PROBING = 500_000  # nanoseconds that a screen would waste if it ruled out nothing


def measuring_cost(width: int) -> float:
    """Estimate the nanoseconds that measuring a pair of rows takes."""
    return 6 + width * 0.1


def grid_cost(queries: float, width: int) -> float:
    """Estimate the nanoseconds that a row takes to meet some queries, by its codes."""
    return row_cost(queries, -(-width // 4), 4) * (1 if HAS_BYTE_DOT else 2)


def direct_cost(queries: float, width: int, dtype: np.dtype, metric: Metric) -> float:
    """Do `grid_cost` for direct differences."""
    is_wide = dtype == np.float64 or metric.transforms
    is_narrowed = is_wide and _may_narrow(queries, metric)
    screening = row_cost(queries, width, 8 if is_wide and not is_narrowed else 4)
    converting = is_narrowed * (width * 0.25 + 1) + metric.transforms * (width * 0.5 + 8)
    return screening * metric.norm_cost + converting * math.ceil(queries / BATCH)


def _may_narrow(queries: float, metric: Metric) -> bool:
    return queries >= FEWEST_TO_NARROW and type(metric.norm) in SCREENS


def _float32_if_exact(values: Array) -> Array:
    with np.errstate(over="ignore"):
        narrow = values.astype(np.float32)
    return narrow if ((narrow == values) | (narrow != narrow)).all() else values


class ScanEngine(ScreeningEngine):
    """Screens by byte codes, if it has them, then in float32, and then in the rows' own type."""

    def __init__(self, rows: Array, metric: Metric, n_jobs: int | None, has_grid: bool) -> None:
        self.metric, (self.count, self.width) = metric, rows.shape
        self.dtype = native_type(rows.dtype)
        has_grid = has_grid and Grid.suits(metric, self.width)
        self.grid = Grid(rows, metric, n_jobs) if has_grid else None
        is_coded = self.grid is not None and self.grid.is_copy
        self.stored = self.grid.codes if self.grid and is_coded else held(rows, n_jobs)
        # Rows that are their own codes are read from end to end.
        self.scattered_reads = scattered_reads(None if is_coded else rows)
        self.has_served_well = False  # the grid, for the latest batch
        direct = direct_cost(BATCH, self.width, self.dtype, metric) / BATCH
        self.tolerable_waste = direct / measuring_cost(self.width)
        self.cost = self.count * (grid_cost(BATCH, self.width) / BATCH if has_grid else direct)

    def rows(self) -> Array:
        return self.stored[:, : self.width].astype(self.dtype, copy=False)

    def steps(self, query: Array, roster: Any, collector: Any) -> list[Callable[[], Any]]:
        is_long = self.count * self.width > BYTES_PER_CALL
        if self.grid is None or self.metric.transforms or is_mapped(self.stored) or is_long:
            return []
        batch = self.metric.queries(query)
        screen, words, encoding = self.grid.prepare(batch)
        scanning = singly(words), self.metric.measure, batch.operands, Stretch(self.stored, 0, 1)
        return [
            bind(encode_queries, *encoding),
            bind(sweep, screen, *scanning, roster, collector, ENDLESS, None),
        ]

    def waste(self, queries: Array, collector: Any) -> float:
        """Try the grid on a few queries, and return the share of the pairs that pass in vain.

        The try stops early at a share that is not tolerable.
        """
        probes = scattered(len(queries), PROBES)
        bounds, room = collector.bounds[probes], collector.room()
        if room == NO_ID:
            scratch: Any = within_collector(bounds, 0)
        else:
            scratch = nearest_collector(len(bounds), Wanted(room, room))._replace(bounds=bounds)
        screening = self._by_codes(self.metric.queries(queries[probes]))
        rows = range(0, self.count, 1 + self.count // rows_to_rank(room))
        pairs = len(rows) * len(bounds)
        patience = int(screening.tolerable_waste * pairs)
        with screening.reading:
            return self._sweep(screening, rows, Numbered(), scratch, patience)[1] / pairs

    def _screenings(self, queries: Array, collector: Any) -> Iterator[Screening]:
        batch = self.metric.queries(queries)
        if self.grid and self._trusts_grid(queries, collector):
            self.has_served_well = True
            yield self._by_codes(batch)
            self.has_served_well = False
        words = batch.coordinates
        if native_type(self.stored.dtype) != np.float64 and not self.metric.transforms:
            words = _float32_if_exact(words)
        if words.dtype == np.float64 and _may_narrow(len(words), self.metric):
            shifted = words - words[0]
            # A row within the radius lies within that and `reach` of the origin. Rounding moves
            # it by a share of both, and the screen's slack covers the share of the radius.
            reach = abs(shifted).sum(axis=1).max()
            if reach < 1e30:
                rounding = 2.0**-22 * reach / words.shape[1] + 1e-44
                narrowed = self._directly(batch, shifted.astype(np.float32), words[0], rounding)
                yield narrowed._replace(tolerable_waste=self.tolerable_waste)
        yield self._directly(batch, words)

    def _trusts_grid(self, queries: Array, collector: Any) -> bool:
        pairs = len(queries) * min(self.count, rows_to_rank(collector.room()))
        is_small = len(queries) < 2 * PROBES or pairs * measuring_cost(self.width) < WORTH_PROBING
        is_trusted = self.has_served_well or is_small
        return is_trusted or self.waste(queries, collector) < self.tolerable_waste

    def _by_codes(self, batch: Queries) -> Screening:
        assert self.grid
        screen, words, encoding = self.grid.prepare(batch)
        encode_queries(*encoding)
        stored, measure = measurable(self.stored, self.metric.measure)

        def part(span: slice) -> tuple[Any, Array]:
            own = screen._replace(words=screen.words[span], biases=screen.biases[span])
            return own, stored[span]

        return Screening(
            group_queries(words, -(-self.width // words.itemsize)),
            measure,
            batch.operands,
            part,
            self.width,
            tolerable_waste=self.tolerable_waste,
            reading=self.scattered_reads,
        )

    def _directly(
        self, batch: Queries, words: Array, origin: Array | None = None, rounding: float = 0.0
    ) -> Screening:
        """Given an origin, the words are relative to it, and the rows are made so in float32."""
        metric = self.metric
        if origin is None and self.stored.shape[1] > self.width:
            words = np.pad(words, ((0, 0), (0, self.stored.shape[1] - self.width)))

        def part(span: slice) -> tuple[Any, Array]:
            rows = frozen(native(self.stored[span]))
            points, error = metric.coordinates(rows)
            if origin is not None:
                narrow = np.empty((len(rows), len(origin)), np.float32)
                _write_shifted(points, origin, narrow)
                points = frozen(narrow)
            error += batch.error + rounding
            return direct_screen(points, metric.norm, error, words.dtype, metric.allows_nan), rows

        is_in_place = origin is None and is_native(self.stored) and not metric.transforms
        groups = group_queries(words)
        return Screening(groups, metric.measure, batch.operands, part, 8 * self.width, is_in_place)


@kernel
def _write_shifted(points: Array, origin: Array, shifted: Array) -> None:
    """A row's last vector spills into the next row, which is quicker than masking it."""
    width = len(origin)
    for row in range(len(points)):
        for axis in range(0, width, STRANDS):
            source, target = row * points.shape[1] + axis, row * width + axis
            values = load_first(points, source, STRANDS, min(points.size - source, STRANDS))
            gaps = convert(values, np.float64) - strand_values(origin, axis, width)
            room = min(shifted.size - target, STRANDS)
            store_first(shifted, target, convert(gaps, np.float32), room)
