"""Answering many queries: cutting them into batches, and running those over an index's segments."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from nearkin._runtime.jit import Array
from nearkin._runtime.pool import run_all, spans, thread_count
from nearkin.search.collectors import (
    NO_ID,
    Wanted,
    nearest_collector,
    within_collector,
    write_nearest,
    write_within,
)
from nearkin.search.segment import Segment

Result = TypeVar("Result")

SHORT_JOB = 150_000  # nanoseconds; waking a thread would cost more than it saves
LONG_BATCH = 40_000_000
SLOTS_PER_BATCH = 1 << 17
SAMPLE_STRIDE = 31  # a prime, since rows often repeat a pattern of some round length
FEWEST_TO_SAMPLE = 4096


class Neighbourhoods(NamedTuple):
    """Query i has the neighbours `starts[i]` to `starts[i + 1]`, by distance and then by id."""

    starts: Array
    distances: Array
    ids: Array

    def without(self, own_ids: Array) -> "Neighbourhoods":
        """Leave each query's own id out."""
        kept = self.ids != np.repeat(own_ids, np.diff(self.starts))
        starts = self.starts - np.searchsorted(np.flatnonzero(~kept), self.starts)
        return Neighbourhoods(starts, self.distances[kept], self.ids[kept])

    def split(self) -> tuple[Array, Array]:
        """Return the distances and the ids as object arrays with an array for each query."""
        edges = self.starts.tolist()
        pieces = list(map(slice, edges, edges[1:]))
        distances, ids = (
            np.fromiter(map(flat.__getitem__, pieces), object, len(pieces))
            for flat in (self.distances, self.ids)
        )
        return distances, ids


class Searcher(NamedTuple):
    segments: Sequence[Segment]  # the largest first
    removed: Array
    n_jobs: int | None

    def nearest(self, queries: Any, wanted: Wanted, copies: int) -> tuple[Array, Array]:
        """Fill the wanted slots for each query, with up to `copies` ids for each stored row."""
        shape = (queries.shape[0], wanted.slots)
        distances, ids = np.empty(shape), np.empty(shape, np.int64)

        def answer(places: Array, batch: Any, may_guess: bool = True) -> None:
            collector = nearest_collector(len(places), wanted)
            guessed = may_guess and self._guess_bounds(batch, wanted.k, collector.bounds)
            self._search(batch, copies, collector)
            write_nearest(collector, places, distances, ids)
            if guessed:
                reach = distances[places, wanted.k - 1] * wanted.stretch + wanted.noise
                missed = np.flatnonzero(reach > collector.bounds)
                if len(missed):
                    answer(places[missed], batch[missed], may_guess=False)

        self._run(answer, queries, wanted.slots)
        return distances, ids

    def count_within(self, queries: Any, radii: Array) -> Array:
        counts = np.empty(len(radii), np.int64)

        def answer(places: Array, batch: Any) -> None:
            collector = within_collector(radii[places], 0)
            self._search(batch, NO_ID, collector)
            counts[places] = collector.counts

        self._run(answer, queries, 16)
        return counts

    def within(self, queries: Any, radii: Array, copies: int) -> Neighbourhoods:
        starts = np.zeros(len(radii) + 1, np.int64)
        expected = 256  # neighbours of a query; a batch that finds more runs again

        def find(places: Array, batch: Any) -> tuple[Array, Any]:
            nonlocal expected
            collector = within_collector(radii[places], expected * len(places))
            self._search(batch, copies, collector)
            found = int(collector.found[0])
            expected = max(expected, 2 * found // len(places))
            if found >= len(collector.ids):
                collector = within_collector(radii[places], found)
                self._search(batch, copies, collector)
            starts[places + 1] = collector.counts
            lists = {name: getattr(collector, name)[:found].copy() for name in ("queries", "distances", "ids")}
            return places, collector._replace(**lists)

        batches = self._run(find, queries, 128)
        np.cumsum(starts, out=starts)
        distances, ids = np.empty(starts[-1]), np.empty(starts[-1], np.int64)
        run_all(lambda done: write_within(done[1], starts[done[0]], distances, ids), batches, self.n_jobs)
        return Neighbourhoods(starts, distances, ids)

    def _search(self, batch: Any, copies: int, collector: Any) -> None:
        for segment in self.segments:
            segment.engine.search(batch, segment.roster(self.removed, copies), collector)

    def _guess_bounds(self, batch: Any, k: int, bounds: Array) -> bool:
        """Start from bounds that a sample of the rows suggests, and that hold 998 times in 1000.

        Far fewer rows are then measured, and rows in sorted order lose their sting.
        """
        segment = self.segments[0]
        if not segment.engine.can_sample or segment.engine.count < max(FEWEST_TO_SAMPLE, 4 * k) or len(bounds) < 4:
            return False
        usual = (k - 1) / SAMPLE_STRIDE  # of the nearer neighbours, in the sample
        rank = min(k, math.ceil(usual + 2.9 * math.sqrt(usual) + 1.1))
        pilot = nearest_collector(len(bounds), Wanted(rank, rank))
        segment.engine.search(batch, segment.roster(self.removed, 1), pilot, SAMPLE_STRIDE)
        found = np.empty((len(bounds), rank))
        write_nearest(pilot, np.arange(len(bounds)), found, np.empty(found.shape, np.int64))
        bounds[:] = found[:, -1] * (1 + 1e-9)
        return True

    def _run(self, answer: Callable[[Array, Any], Result], queries: Any, slots: int) -> list[Result]:
        """Call `answer` with the places and the rows of each batch of queries."""
        count, engine = queries.shape[0], self.segments[0].engine
        if count == 1:
            return [answer(np.zeros(1, np.int64), queries)]
        order = engine.arrange(queries, self.n_jobs)
        cost = engine.cost + 25 * slots
        n_jobs = self.n_jobs if engine.cost and count * cost > SHORT_JOB else 1
        size = min(engine.batch_size, SLOTS_PER_BATCH // slots, int(LONG_BATCH / cost))

        def run(span: slice) -> Result:
            if order is None:
                return answer(np.arange(span.start, span.stop), queries[span])
            return answer(order[span], queries.take(order[span], axis=0))

        return run_all(run, _even_spans(count, size, engine.batch_step, thread_count(n_jobs)), n_jobs)


def _even_spans(count: int, size: int, step: int, threads: int) -> list[slice]:
    """Cut into batches of about `size`, in multiples of `step`, so that threads finish together."""
    rounds = -(-count // (max(size, step) * threads))
    return spans(count, step * -(-count // (step * rounds * threads)))
