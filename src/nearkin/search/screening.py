"""What the scans share: guessing bounds, and leaving a coarse screen for a finer one."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from nearkin._runtime.jit import Array
from nearkin._runtime.pool import BLOCK_BYTES
from nearkin._runtime.simd import TILE_ROWS
from nearkin.metrics.norms import PLAIN_NORMS
from nearkin.search.collectors import NO_ID
from nearkin.search.dense_hits import room_for_pairs
from nearkin.search.engine import WHOLE, Engine, Pilot
from nearkin.search.ranking import Levels, rows_to_rank
from nearkin.search.sweep import ENDLESS, Stretch, sweep
from nearkin.search.tiles import TILE_QUERIES, Singles, Tiles

BYTES_PER_CALL = 1 << 22  # of rows: enough to hide Python, few enough to notice Ctrl-C
RANKED_VALUES = 1 << 24
SAMPLE_STRIDE = 31  # a prime, since rows often repeat a pattern of some round length


class Screening(NamedTuple):
    """One way to screen a batch of queries."""

    groups: Tiles
    measure: Any
    operands: Array
    part: Callable[[slice], tuple[Any, Array]]  # gives some rows' screen, and those rows
    row_bytes: int  # that the screen reads
    is_in_place: bool = True  # or `part` converts the rows
    tolerable_waste: float = math.inf  # the share of pairs measured in vain at which to give up
    reading: AbstractContextManager[None] = nullcontext()


class ScreeningEngine(Engine):
    batch_step = TILE_QUERIES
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
        if self.count <= (self._most_ranked(k) if len(queries) > 2 else 16 * k):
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
        # Converted rows should still be in the cache when they are screened.
        most = max(
            TILE_ROWS * 8, (BYTES_PER_CALL if is_in_place else BLOCK_BYTES // 2) // row_bytes
        )
        spacing = 1 if is_in_place else stride
        size = min(most, max(1024, 65536 // len(operands)))
        totals = None
        is_new = room != NO_ID and collector.bounds[0] == np.inf and not self.metric.allows_nan
        if is_new and type(groups) is not Singles:
            size = min(self._most_ranked(room) + 1, len(rows))
            levels = Levels.of(size, room, groups.limits.shape[1], groups.words.dtype)
            groups = type(groups)(groups.words, groups.limits, levels)
            if type(measure) in PLAIN_NORMS:
                totals = room_for_pairs(
                    room / size * min(len(operands) / TILE_QUERIES, 1), self.width
                )
        # While the bounds are new, many rows pass that later would not.
        allowance = 128 + 2 * min(room, self.count)
        while start < rows.stop:
            stop = min(start + size * stride, rows.stop)
            screen, stored = part(slice(start, stop, spacing))
            pairs = operands, Stretch(stored, start, stride // spacing, spacing)
            in_vain += sweep(screen, groups, measure, *pairs, roster, collector, patience, totals)
            totals = None
            done = -(-(stop - rows.start) // stride)
            groups, start, size = screening.groups, rows.start + done * stride, min(3 * done, most)
            if in_vain > min(patience, len(operands) * (allowance + tolerable_waste * done)):
                break
        return start, in_vain
