"""What the scans share: guessing bounds, and leaving a coarse screen for a finer one."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nearkin._runtime.jit import Array
from nearkin._runtime.pool import BLOCK_BYTES, run_all
from nearkin._runtime.simd import TILE_ROWS
from nearkin.metrics.norms import PLAIN_NORMS
from nearkin.search.collectors import UNLIMITED
from nearkin.search.dense_hits import room_for_pairs
from nearkin.search.engine import WHOLE, Engine, Pilot
from nearkin.search.ranking import Levels, forget_room, rows_to_rank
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


def _sweep_share(job: tuple[Any, ...], share: tuple[Any, ...]) -> int:
    return sweep(*job, *share)


class ScreeningEngine(Engine):
    batch_step = TILE_QUERIES
    fewest_in_batch = 4 * TILE_QUERIES  # which share the reading of the rows
    width: int

    @abstractmethod
    def _screenings(self, queries: Array, collector: Any) -> Iterator[Screening]:
        """Yield ever finer screenings. The last tolerates any waste."""

    def _most_ranked(self, rank: int) -> int:
        return min(rows_to_rank(rank), 1 + RANKED_VALUES // self.width)

    def guess(self, queries: Array, k: int, pilot: Pilot) -> Array | None:
        """Take the distance in a sample that holds k of all rows about 9,995 times in 10,000.

        This also takes the sting out of sorted rows, each of which would beat the one before.
        """
        if self.count <= (self._most_ranked(k) if len(queries) > 2 else 16 * k):
            return None
        usual = (k - 1) / SAMPLE_STRIDE  # of the nearer neighbours, in the sample
        rank = min(k, math.ceil(usual + 3.3 * math.sqrt(usual) + 1.1))
        return pilot(queries, rank, SAMPLE_STRIDE) if self.count > SAMPLE_STRIDE * rank else None

    def is_swept_at_once(self, k: int) -> bool:
        return self.count <= self._most_ranked(k) and not self.metric.allows_nan

    def search_on_threads(self, queries: Array, roster: Any, collector: Any, threads: int) -> None:
        try:
            self._search(queries, roster, collector, range(self.count), threads)
        except BaseException:  # after Ctrl-C, other threads may still be writing levels
            forget_room()
            raise

    def search(self, queries: Array, roster: Any, collector: Any, span: slice = WHOLE) -> None:
        self._search(queries, roster, collector, range(self.count)[span], 1)

    def _search(
        self, queries: Array, roster: Any, collector: Any, rows: range, threads: int
    ) -> None:
        for screening in self._screenings(queries, collector):
            with screening.reading:
                rows = self._sweep(screening, rows, roster, collector, ENDLESS, threads)[0]
            if not rows:
                return

    def _sweep(
        self,
        screening: Screening,
        rows: range,
        roster: Any,
        collector: Any,
        patience: int,
        threads: int = 1,
    ) -> tuple[range, int]:
        """Go on until the screen proves too coarse. Return the rows left, and the pairs wasted."""
        groups, measure, operands, part, row_bytes, is_in_place, tolerable_waste, _ = screening
        room, stride, done, in_vain = collector.room(), rows.step, 0, 0
        # Converted rows should still be in the cache when they are screened.
        most = max(
            TILE_ROWS * 8, (BYTES_PER_CALL if is_in_place else BLOCK_BYTES // 2) // row_bytes
        )
        size, spacing = min(most, max(1024, 65536 // len(operands))), 1 if is_in_place else stride
        is_new = room != UNLIMITED and collector.bounds[0] == np.inf and not self.metric.allows_nan
        shares = [(groups, 0, len(groups.limits), None)]
        if is_new and type(groups) is not Singles:
            size = min(self._most_ranked(room) + 1, len(rows))
            shares = self._ranked_shares(screening, size, room, threads)
        # While the bounds are new, many rows pass that later would not.
        allowance = 128 + 2 * min(room, self.count)
        while rows:
            screen, stored = part(slice(rows.start, rows[:size].stop, spacing))
            stretch = Stretch(stored, rows.start, stride // spacing, spacing)
            job = screen, measure, operands, stretch, roster, collector, patience
            in_vain += sum(run_all(partial(_sweep_share, job), shares, threads))
            rows, done = rows[size:], done + size
            shares, size = [(groups, 0, len(groups.limits), None)], min(3 * done, most)
            if in_vain > min(patience, len(operands) * (allowance + tolerable_waste * done)):
                break
        return rows, in_vain

    def _ranked_shares(self, screening: Screening, rows: int, rank: int, threads: int) -> list[Any]:
        """Give each thread some of the groups, and its own room for levels and totals."""
        groups, (count, lanes) = screening.groups, screening.groups.limits.shape
        parts, is_plain = min(threads, count), type(screening.measure) in PLAIN_NORMS
        pairs = is_plain * rank / rows * min(len(screening.operands) / TILE_QUERIES, 1)
        return [
            (
                type(groups)(groups.words, groups.limits, levels),
                count * part // parts,
                count * (part + 1) // parts,
                room_for_pairs(pairs, self.width),
            )
            for part, levels in enumerate(Levels.of(rows, rank, lanes, groups.words.dtype, parts))
        ]
