"""Engines that screen every row, each by the quickest screen that rules enough of them out."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from nearkin._runtime.jit import Array, bind, frozen, kernel
from nearkin._runtime.pool import row_blocks, run_all
from nearkin._runtime.simd import HAS_BYTE_DOT, REGISTER_BYTES, convert, load_first, store_first
from nearkin.metrics.base import Metric, Queries
from nearkin.metrics.binary import BitHamming, BitJaccard, pack, unpack
from nearkin.metrics.norms import STRANDS, Power, strand_values
from nearkin.search.collectors import NO_ID, Wanted, nearest_collector, within_collector
from nearkin.search.engine import WHOLE, Engine, Pilot
from nearkin.search.forms import held, is_native, measurable, native, native_type
from nearkin.search.grid import SCREENS, Grid, encode_queries
from nearkin.search.mapping import is_mapped, scattered_reads
from nearkin.search.ranking import Levels, rows_to_rank
from nearkin.search.rosters import Numbered
from nearkin.search.screens import HammingScreen, JaccardScreen, direct_screen
from nearkin.search.sweep import ENDLESS, Stretch, sweep
from nearkin.search.tiles import TILE_QUERIES, Singles, Tiles, group_queries, row_cost, singly

BYTES_PER_CALL = 1 << 22  # of rows: enough to hide Python, few enough to notice Ctrl-C
RANKED_VALUES = 1 << 24
SAMPLE_STRIDE = 31  # a prime, since rows often repeat a pattern of some round length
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
    is_narrowed = is_wide and queries >= FEWEST_TO_NARROW and type(metric.norm) in SCREENS
    screening = row_cost(queries, width, 8 if is_wide and not is_narrowed else 4)
    converting = (
        is_narrowed * (width * 0.25 + 1) + metric.transforms * (width * 0.5 + 8)
    ) * math.ceil(queries / 512)
    return screening * (8 if isinstance(metric.norm, Power) else 1) + converting


class Screening(NamedTuple):
    """One way to screen a batch of queries."""

    groups: Tiles
    measure: Any
    operands: Array
    part: Callable[[slice], tuple[Any, Array]]  # gives some rows' screen, and those rows
    row_bytes: int  # that the screen reads
    is_in_place: bool = True  # or `part` converts the rows, those between the strides too
    tolerable_waste: float = math.inf  # the share of pairs measured in vain at which to give up
    reading: AbstractContextManager[None] = nullcontext()


class SamplingEngine(Engine):
    batch_step = TILE_QUERIES
    is_divisible = True
    width: int

    @abstractmethod
    def _screenings(self, queries: Array, collector: Any) -> Iterator[Screening]:
        """Yield ever finer screenings. The last tolerates any waste."""

    def _most_ranked(self, rank: int) -> int:
        return min(rows_to_rank(rank), 1 + RANKED_VALUES // self.width)

    def guess(self, queries: Array, k: int, pilot: Pilot) -> Array | None:
        """Take the distance in a sample that holds k of all rows about 998 times in 1000.

        This also takes the sting out of sorted rows, each of which would beat the one before.
        """
        is_short = self.count * len(queries) < 1 << 14
        if is_short or self.count <= (self._most_ranked(k) if len(queries) > 2 else 16 * k):
            return None
        usual = (k - 1) / SAMPLE_STRIDE  # of the nearer neighbours, in the sample
        rank = min(k, math.ceil(usual + 2.9 * math.sqrt(usual) + 1.1))
        return pilot(queries, rank, SAMPLE_STRIDE) if self.count > SAMPLE_STRIDE * rank else None

    def search(self, queries: Array, roster: Any, collector: Any, span: slice = WHOLE) -> None:
        start, stop, stride = span.indices(self.count)
        for screening in self._screenings(queries, collector):
            with screening.reading:
                start = self._sweep(screening, range(start, stop, stride), roster, collector)[0]
            if start >= stop:
                return

    def _sweep(
        self,
        screening: Screening,
        rows: range,
        roster: Any,
        collector: Any,
        patience: int = ENDLESS,
    ) -> tuple[int, int]:
        """Go on until the screen proves too coarse. Return the next row, and the pairs wasted."""
        groups, measure, operands, part, row_bytes, is_in_place, tolerable_waste, _ = screening
        start, stride, room, in_vain = rows.start, rows.step, collector.room(), 0
        most = max(1, BYTES_PER_CALL // row_bytes // (1 if is_in_place else stride))
        size = min(most, max(1024, 65536 // len(operands)))
        is_new = room != NO_ID and collector.bounds[0] == np.inf and not self.metric.allows_nan
        if is_new and type(groups) is not Singles:
            size = min(self._most_ranked(room) // (1 if is_in_place else stride) + 1, len(rows))
            groups = groups._replace(
                levels=Levels.of(size, room, groups.limits.shape[1], groups.words.dtype)
            )
        # While the bounds are new, many rows pass that later would not.
        allowance = 128 + 2 * min(room, self.count)
        while start < rows.stop:
            stop = min(start + size * stride, rows.stop)
            screen, stored = part(slice(start, stop))
            stretch = Stretch(stored, start, stride)
            in_vain += sweep(
                screen, groups, measure, operands, stretch, roster, collector, patience
            )
            done = -(-(stop - rows.start) // stride)
            groups, start, size = screening.groups, rows.start + done * stride, min(3 * done, most)
            if in_vain > min(patience, len(operands) * (allowance + tolerable_waste * done)):
                break
        return start, in_vain


class ScanEngine(SamplingEngine):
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
        self.direct_cost = direct_cost(512, self.width, self.dtype, metric) / 512
        self.cost = self.count * (
            grid_cost(512, self.width) / 512 if has_grid else self.direct_cost
        )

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
            bind(sweep, screen, *scanning, roster, collector, ENDLESS),
        ]

    def waste(self, queries: Array, collector: Any) -> float:
        """Try the grid on a few queries, and return the share of the pairs that pass in vain.

        The try stops early at a share that is not tolerable.
        """
        probes = slice(0, PROBES * max(1, len(queries) // PROBES), max(1, len(queries) // PROBES))
        bounds, room = collector.bounds[probes].copy(), collector.room()
        if room == NO_ID:
            scratch: Any = within_collector(bounds, 0)
        else:
            scratch = nearest_collector(len(bounds), Wanted(room, room))._replace(bounds=bounds)
        screening = self._by_codes(self.metric.queries(queries[probes].copy()))
        rows = range(0, self.count, 1 + self.count // rows_to_rank(room))
        pairs = len(rows) * len(bounds)
        patience = int(screening.tolerable_waste * pairs)
        return self._sweep(screening, rows, Numbered(), scratch, patience)[1] / pairs

    def _screenings(self, queries: Array, collector: Any) -> Iterator[Screening]:
        batch, measuring = self.metric.queries(queries), measuring_cost(self.width)
        if self.grid:
            at_stake = len(queries) * min(self.count, rows_to_rank(collector.room())) * measuring
            is_trusted = self.has_served_well or at_stake < WORTH_PROBING or len(queries) < 32
            if is_trusted or self.waste(queries, collector) < self.direct_cost / measuring:
                self.has_served_well = True
                yield self._by_codes(batch)
                self.has_served_well = False
        words = batch.coordinates
        with np.errstate(over="ignore", invalid="ignore"):
            if self.stored.dtype.itemsize < 8 and not self.metric.transforms:
                narrow = words.astype(np.float32)
                is_exact = native_type(self.stored.dtype) != np.float64
                if is_exact and ((narrow == words) | (narrow != narrow)).all():
                    words = narrow
            may_narrow = words.dtype != np.float32 and type(self.metric.norm) in SCREENS
            shifted = words - words[0] if may_narrow and len(words) >= FEWEST_TO_NARROW else None
        if shifted is not None and (reach := abs(shifted).sum(axis=1).max()) < 1e30:
            # A row within the radius lies within that and `reach` of the origin. Rounding moves
            # it by a share of both, and the screen's slack covers the share of the radius.
            rounding = 2.0**-22 * reach / words.shape[1] + 1e-44
            narrowed = self._directly(batch, shifted.astype(np.float32), words[0], rounding)
            yield narrowed._replace(tolerable_waste=self.direct_cost / measuring)
        yield self._directly(batch, words)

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
            tolerable_waste=self.direct_cost / measuring_cost(self.width),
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
        self.cost = self.count * grid_cost(512, self.width // 5) / 512

    def rows(self) -> Array:
        return unpack(self.words, self.width).view(np.uint8)

    def _screenings(self, queries: Array, collector: Any) -> Iterator[Screening]:
        ones, is_hamming = queries != 0, self.metric.name == "hamming"
        words, word = pack(ones), np.int32 if is_hamming else np.int64
        screen, measure = (HammingScreen, BitHamming) if is_hamming else (JaccardScreen, BitJaccard)
        yield Screening(
            group_queries(words.view(word)),
            measure(self.width),
            np.hstack([words, pack(ones != queries)]),
            lambda span: (screen(self.words[span].view(word), self.width), self.words[span]),
            self.words[0].nbytes,
        )
