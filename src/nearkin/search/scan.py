"""The scan over rows of numbers."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from nearkin._runtime.jit import Array, bind, frozen
from nearkin._runtime.simd import HAS_BYTE_DOT, REGISTER_BYTES
from nearkin.metrics.base import Metric, Queries
from nearkin.metrics.narrowing import narrowed, reach_of
from nearkin.search.collectors import UNLIMITED, Wanted, nearest_collector, within_collector
from nearkin.search.engine import WHOLE
from nearkin.search.forms import held, is_native, measurable, native, native_type
from nearkin.search.grid import SCREENS, Grid, encode_queries
from nearkin.search.mapping import NO_ADVICE, is_mapped, scattered_reads
from nearkin.search.plain import offer_all
from nearkin.search.ranking import rows_to_rank
from nearkin.search.rosters import FROM_ZERO
from nearkin.search.sampling import scattered
from nearkin.search.screening import BYTES_PER_CALL, Screening, ScreeningEngine
from nearkin.search.screens import direct_screen
from nearkin.search.sweep import ENDLESS, Stretch, sweep
from nearkin.search.tiles import group_queries, row_cost, singly

BATCH = ScreeningEngine.batch_size
FEWEST_TO_NARROW = 33  # queries, which earn back converting the rows to float32
LARGEST_NARROW = 1e30
FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
SCREEN_SETUP = 22_000  # nanoseconds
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
    if dtype != FLOAT64 and not metric.transforms:
        return row_cost(queries, width, 4) * metric.norm_cost
    is_narrowed = _may_narrow(queries, metric)
    converting = (width * 0.45 + 8) if metric.transforms else is_narrowed * (width * 0.25 + 1)
    screening = row_cost(queries, width, 4 if is_narrowed else 8) * metric.norm_cost
    return screening + converting * -(-queries // BATCH)


def _may_narrow(queries: float, metric: Metric) -> bool:
    """Coordinates that must be written anyway may as well be narrow."""
    return (queries >= FEWEST_TO_NARROW or metric.transforms) and type(metric.norm) in SCREENS


class ScanEngine(ScreeningEngine):
    """Screens by byte codes, if it has them, then in float32, and then in the rows' own type."""

    def __init__(self, rows: Array, metric: Metric, n_jobs: int | None, has_grid: bool) -> None:
        self.metric, (self.count, self.width) = metric, rows.shape
        self.dtype = native_type(rows.dtype)
        has_grid = has_grid and Grid.suits(metric, self.width)
        self.grid = Grid(rows, metric, n_jobs) if has_grid else None
        is_coded = self.grid is not None and self.grid.is_copy
        self.stored = self.grid.codes if self.grid and is_coded else held(rows, n_jobs)
        self.is_mapped, self.is_native = is_mapped(self.stored), is_native(self.stored)
        # Rows that are their own codes are read from end to end.
        self.scattered_reads = (
            scattered_reads(rows) if self.is_mapped and not is_coded else NO_ADVICE
        )
        self.has_served_well = False  # the grid, for the latest batch
        direct = direct_cost(BATCH, self.width, self.dtype, metric) / BATCH
        self.tolerable_waste = direct / measuring_cost(self.width)
        self.hit_cost = 9 + measuring_cost(self.width) * metric.norm_cost
        self.cost = self.count * (grid_cost(BATCH, self.width) / BATCH if has_grid else direct)

    def rows(self) -> Array:
        return self.stored[:, : self.width].astype(self.dtype, copy=False)

    def steps(self, query: Array, roster: Any, collector: Any) -> list[Callable[[], Any]]:
        is_long = self.count * self.width > BYTES_PER_CALL
        if self.grid is None or self.metric.transforms or self.is_mapped or is_long:
            return []
        batch = self.metric.queries(query)
        screen, words, encoding = self.grid.prepare(batch)
        scanning = self.metric.measure, batch.operands, Stretch(self.stored)
        return [
            bind(encode_queries, *encoding),
            bind(sweep, screen, *scanning, roster, collector, ENDLESS, singly(words), 0, 1, None),
        ]

    def is_swept_at_once(self, k: int) -> bool:
        return self.is_native and super().is_swept_at_once(k)  # other rows share a buffer

    def pass_cost(self, queries: int) -> float:
        if self.grid:
            return self.count * grid_cost(queries, self.width)
        return self.count * direct_cost(queries, self.width, self.dtype, self.metric)

    def search(self, queries: Array, roster: Any, collector: Any, span: slice = WHOLE) -> None:
        start, stop, stride = span.indices(self.count)
        if stride == 1 and self._is_plain_quicker(len(queries), stop - start, collector.room()):
            operands, rows = self.metric.queries(queries).operands, self.stored[span]
            offer_all(self.metric.measure, operands, rows, start, roster, collector)
        else:
            super().search(queries, roster, collector, span)

    def _is_plain_quicker(self, queries: int, rows: int, room: int) -> bool:
        # A screen would leave about these to be measured too.
        spared = rows if room == UNLIMITED else rows - (1.2 * room if queries > 2 else 3 * room)
        pair_cost = measuring_cost(self.width) * self.metric.norm_cost - 4
        return self.is_native and queries * spared * pair_cost < SCREEN_SETUP

    def waste(self, queries: Array, collector: Any, enough: float) -> float:
        """Try the grid on a few queries, and return the share of the pairs that pass in vain.

        The try stops early at a share that is `enough`.
        """
        probes = scattered(len(queries), PROBES)
        bounds, room = collector.bounds[probes], collector.room()
        if room == UNLIMITED:
            scratch: Any = within_collector(bounds, 0)
        else:
            scratch = nearest_collector(len(bounds), Wanted(room, room))._replace(bounds=bounds)
        screening = self._by_codes(self.metric.queries(queries[probes]))
        rows = range(0, self.count, 1 + self.count // rows_to_rank(room))
        pairs = len(rows) * len(bounds)
        patience = int(enough * pairs)
        with screening.reading:
            return self._sweep(screening, rows, FROM_ZERO, scratch, patience)[1] / pairs

    def _screenings(self, queries: Array, collector: Any) -> Iterator[Screening]:
        batch = self.metric.queries(queries)
        if self.grid and self._trusts_grid(queries, collector):
            self.has_served_well = True
            yield self._by_codes(batch)
            self.has_served_well = False
        points, metric = batch.coordinates, self.metric
        if native_type(self.stored.dtype) != FLOAT64 and not metric.transforms:
            if queries.dtype != FLOAT64:
                yield self._directly(batch, points, FLOAT32)
                return
            reach = reach_of(points, frozen(np.zeros(self.width)))  # only the queries are rounded
            if reach < LARGEST_NARROW and type(metric.norm) in SCREENS:
                yield self._directly(batch, points, FLOAT32, reach)
        elif _may_narrow(len(points), metric):
            # A row within the radius lies within that and `reach` of the origin. Rounding moves
            # it by a share of both, and the screen's slack covers the share of the radius.
            origin = points[0]
            reach = reach_of(points, origin)
            if reach < LARGEST_NARROW:
                yield self._directly(batch, narrowed(points, origin), FLOAT32, reach, origin)
        yield self._directly(batch, points, FLOAT64)

    def _trusts_grid(self, queries: Array, collector: Any) -> bool:
        pairs = len(queries) * min(self.count, rows_to_rank(collector.room()))
        is_small = len(queries) < 2 * PROBES or pairs * measuring_cost(self.width) < WORTH_PROBING
        is_trusted = self.has_served_well or is_small
        return (
            is_trusted
            or self.waste(queries, collector, self.tolerable_waste) < self.tolerable_waste
        )

    def _by_codes(self, batch: Queries) -> Screening:
        assert self.grid
        screen, words, encoding = self.grid.prepare(batch)
        encode_queries(*encoding)
        stored, measure = measurable(self.stored, self.metric.measure)

        def part(span: slice) -> tuple[Any, Array]:
            own = screen._replace(words=screen.words[span], biases=screen.biases[span])
            return own, stored[span]

        return Screening(
            group_queries(words, -(-self.width // words.itemsize), words.shape[1], words.dtype),
            measure,
            batch.operands,
            part,
            self.width,
            tolerable_waste=self.tolerable_waste,
            reading=self.scattered_reads,
        )

    def _directly(
        self,
        batch: Queries,
        words: Array,
        lanes: np.dtype,
        reach: float | None = None,
        origin: Array | None = None,
    ) -> Screening:
        """`reach` bounds the words if the lanes round them. Given an origin, the words are relative
        to it, and the rows are made so."""
        metric, stored, width = self.metric, self.stored, words.shape[1]
        slip = batch.error + (0.0 if reach is None else 2.0**-22 * reach / width + 1e-44)

        def part(span: slice) -> tuple[Any, Array]:
            rows = native(stored[span])
            points, error = (
                metric.coordinates(rows) if origin is None else metric.narrowed(rows, origin)
            )
            return direct_screen(points, metric.norm, error + slip, lanes, metric.allows_nan), rows

        is_as_stored = origin is None and not metric.transforms
        return Screening(
            group_queries(words, width, stored.shape[1] if is_as_stored else width, lanes),
            metric.measure,
            batch.operands,
            part,
            width * lanes.itemsize,
            is_as_stored and self.is_native,
            math.inf if reach is None else self.tolerable_waste,
        )
