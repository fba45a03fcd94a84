"""Answering many queries: cutting them into batches, and running those over an index's segments."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from nearkin._runtime.jit import Array
from nearkin._runtime.pool import run_all, spans, thread_count
from nearkin.search.collectors import (
    NO_ID,
    SLOTS,
    FewNearest,
    Wanted,
    absorb,
    collector_like,
    count_overflows,
    nearest_collector,
    sort_slots,
    tie_reach,
    within_collector,
    write_nearest,
    write_within,
)
from nearkin.search.engine import Engine
from nearkin.search.neighbourhoods import Batches, Neighbourhoods, joined
from nearkin.search.rosters import scattered
from nearkin.search.segment import Segment

Result = TypeVar("Result")

SHORT_JOB = 250_000  # nanoseconds; waking a thread would cost more than it saves
SHORT_SHARE, LONGEST_UNBATCHED = 90_000, 1_500_000
SHORT_BATCH = 500_000  # on less, Python would take a tenth of the time
LONG_BATCH = 40_000_000
SLOTS_PER_BATCH = 1 << 17
TIE_TOLERANCE = 2.0**-40  # relative
TIE_GROWTH = 8
FEWEST_TO_PROBE, RADIUS_PROBES = 1024, 16  # queries
LEAST_SPACE = 1 << 13  # entries, which cost nothing until they are used
FEWEST_PAIRS_TO_GUESS = 1 << 14
ENTRIES_PER_BATCH = 1 << 20


Visitor: TypeAlias = Callable[[Array, Neighbourhoods], None]


class Searcher(NamedTuple):
    segments: Sequence[Segment]  # the largest first
    removed: Array
    n_jobs: int | None
    queries: int  # in all batches together

    def nearest(self, queries: Any, k: int, own_ids: Array) -> tuple[Array, Array]:
        """Find each query's k nearest ids, other than its own if `own_ids` is not empty."""
        shape, slots = (queries.shape[0], k), k + bool(len(own_ids))
        distances, ids = np.empty(shape), np.empty(shape, np.int64)

        def answer(places: Array, batch: Any) -> None:
            collector = self._collect(batch, Wanted(slots, slots), slots)
            write_nearest(collector, places, own_ids, distances, ids)

        self._run(answer, queries, slots)
        return distances, ids

    def visit(self, queries: Any, k: int, with_ties: bool, use: Visitor, most: int) -> None:
        """Hand `use` batches of at most `most` queries, with their k nearest ids or more.

        With ties these include all that are tied with the k-th, and only the first of a row's
        copies. Where the ties overflow the spare slots, the query runs again with more, and
        failing that as a radius query.
        """
        wanted = voters_wanted(k, with_ties, self.segments[0].engine.metric.noise)
        self._run(
            lambda places, batch: self._visit(places, batch, wanted, use),
            queries,
            wanted.slots,
            most,
        )

    def _visit(self, places: Array, batch: Any, wanted: Wanted, use: Visitor) -> None:
        k, slots, tolerance, noise = wanted
        is_retry = slots > tie_slots(k)
        collector = self._collect(batch, wanted, 1 if tolerance else k)
        distances, ids = collector.distances[:, :slots], collector.ids[:, :slots]
        if tolerance and slots <= self._distinct_rows() and count_overflows(collector):
            is_full = distances[:, -1] <= collector.bounds
            again, more = np.flatnonzero(is_full), wanted._replace(slots=TIE_GROWTH * slots)
            if is_retry:
                self._visit_within(places[again], batch[again], collector.bounds[again], use)
            else:
                for span in spans(len(again), SLOTS_PER_BATCH // more.slots):
                    self._visit(places[again[span]], batch[again[span]], more, use)
            places, distances, ids = places[~is_full], distances[~is_full], ids[~is_full]
        if len(places) and is_retry:  # most of so many slots hold nothing of use
            is_tied = distances <= tie_reach(distances[:, [k - 1]], tolerance, noise)
            starts = np.append(0, is_tied.sum(axis=1).cumsum())
            use(places, Neighbourhoods(starts, distances[is_tied], ids[is_tied]))
        elif len(places):
            use(places, Neighbourhoods.of(distances, ids))

    def _distinct_rows(self) -> int:
        return sum(segment.engine.count for segment in self.segments)

    def _visit_within(self, places: Array, queries: Any, radii: Array, use: Visitor) -> None:
        """Hand over all ties, however many, for as many queries at a time as memory allows."""
        alone, start, size = self._replace(n_jobs=1), 0, 1
        rows = self._distinct_rows()
        while start < len(places):
            span = slice(start, start + max(size, ENTRIES_PER_BATCH // rows))
            found = joined(alone.within(queries[span], radii[span], 1, min(rows, 1 << 14)))
            use(places[span], found)
            start, size = (
                span.stop,
                min(2 * size, 1 + ENTRIES_PER_BATCH * len(radii[span]) // len(found.ids)),
            )

    def count_within(self, queries: Any, radii: Array) -> Array:
        counts = np.empty(len(radii), np.int64)

        def answer(places: Array, batch: Any) -> None:
            collector = within_collector(radii[places], 0)
            self._search(batch, NO_ID, collector)
            counts[places] = collector.counts

        self._run(answer, queries, 8)
        return counts

    def within(
        self, queries: Any, radii: Array, copies: int = NO_ID, expected: int = 256
    ) -> Batches:
        """Find the ids within the radii. A batch with more than `expected` a query runs twice."""
        usual = expected // 8
        if len(radii) >= FEWEST_TO_PROBE and copies == NO_ID:
            probes = scattered(len(radii), RADIUS_PROBES)
            counts = self._replace(queries=len(probes)).count_within(queries[probes], radii[probes])
            usual = 1 + int(counts.mean())
            expected = 16 + 3 * usual

        def find(places: Array, batch: Any) -> tuple[Array, Neighbourhoods]:
            nonlocal expected
            collector = within_collector(radii[places], max(len(places) * expected, LEAST_SPACE))
            self._search(batch, copies, collector)
            total = int(collector.found[0])
            expected = max(expected, 2 * total // len(places))
            if total >= len(collector.ids):
                collector = within_collector(radii[places], total)
                self._search(batch, copies, collector)
            found = Neighbourhoods.empty(len(places), total)
            write_within(collector, *found)
            return places, found

        return self._run(find, queries, 8 + usual // 2)

    def _search(self, batch: Any, copies: int, collector: Any) -> None:
        for segment in self.segments:
            self.search_segment(segment, batch, copies, collector)

    def search_segment(self, segment: Segment, batch: Any, copies: int, collector: Any) -> None:
        """Where the queries are too few to share among the threads, share the rows."""
        engine, roster = segment.engine, segment.roster(self.removed, copies)
        count = batch.shape[0]
        if (
            count == self.queries
            and (threads := self._kernel_threads(engine, collector.room())) > 1
        ):
            engine.search_on_threads(batch, roster, collector, threads)
            return
        parts = int(engine.pass_cost(count) / SHORT_JOB * 1.5)
        if parts > 1:
            parts = min(parts, thread_count(self.n_jobs) // -(-self.queries // count))
        if parts < 2:
            engine.search(batch, roster, collector)
            return

        def search(span: slice) -> Any:
            own = collector_like(collector)
            engine.search(batch, roster, own, span)
            return own

        for own in run_all(search, spans(engine.count, -(-engine.count // parts)), self.n_jobs):
            absorb(collector, own)

    def _kernel_threads(self, engine: Engine, k: int) -> int:
        """Count the threads for a job too short for batches, whose Python would run in turns."""
        cost = self.queries * (engine.cost + k * engine.hit_cost)
        if (
            self.queries <= engine.batch_step
            or cost > LONGEST_UNBATCHED
            or not engine.is_swept_at_once(k)
        ):
            return 1
        return min(1 + int(cost / SHORT_SHARE), thread_count(self.n_jobs))

    def _collect(
        self, batch: Any, wanted: Wanted, copies: int, may_guess: bool = True
    ) -> FewNearest:
        """Return a collector with full, sorted slots, and at most `copies` ids of any row."""
        collector = nearest_collector(batch.shape[0], wanted)
        guessed = may_guess and self._guess_bounds(batch, wanted.k, collector.bounds)
        self._search(batch, copies, collector)
        sort_slots(collector)
        if guessed:
            reach = tie_reach(collector.distances[:, wanted.k - 1], wanted.tolerance, wanted.noise)
            missed = np.flatnonzero(reach > collector.bounds)
            if len(missed):
                # Repeating a lone one spares a first large search the compiling of one more kernel.
                missed = np.resize(missed, max(len(missed), min(len(reach), 8)))
                again = self._collect(batch[missed], wanted, copies, may_guess=False)
                collector.bounds[missed] = again.bounds
                collector.distances[missed], collector.ids[missed] = again.distances, again.ids
        return collector

    def _guess_bounds(self, batch: Any, k: int, bounds: Array) -> bool:
        """Start from bounds that nearly always hold, so that far fewer rows are measured."""
        segment = self.segments[0]
        if segment.engine.count * len(bounds) < FEWEST_PAIRS_TO_GUESS:
            return False

        def kth_distances(queries: Any, rank: int, stride: int) -> Array:
            pilot = nearest_collector(len(queries), Wanted(rank, rank))
            segment.engine.search(queries, segment.roster(self.removed, 1), pilot, np.s_[::stride])
            sort_slots(pilot)
            return pilot.distances[:, rank - 1]

        guesses = segment.engine.guess(batch, k, kth_distances)
        if guesses is not None:
            bounds[:] = guesses * (1 + 1e-9) + segment.engine.metric.noise  # room for ties
        return guesses is not None

    def _run(
        self, answer: Callable[[Array, Any], Result], queries: Any, slots: int, most: int = NO_ID
    ) -> list[Result]:
        """Call `answer` with the places and the rows of each batch of queries."""
        count, engine = queries.shape[0], self.segments[0].engine
        if count == 1:
            return [answer(np.zeros(1, np.int64), queries)]
        order = engine.arrange(queries, self.n_jobs)
        hits = slots * engine.hit_cost
        cost = engine.cost + hits + queries.shape[1]
        is_short = count * cost <= SHORT_JOB or self._kernel_threads(engine, slots) > 1
        if order is None and is_short and count <= most and engine.cost:
            return [answer(np.arange(count), queries)]
        threads = thread_count(self.n_jobs) if engine.cost and count * cost > SHORT_JOB else 1
        size = max(engine.batch_size, int(SHORT_BATCH / cost))
        longest = max(int(LONG_BATCH / cost), engine.fewest_in_batch)
        size = min(size, SLOTS_PER_BATCH // slots, most, longest)
        step = min(engine.batch_step, max(1, most))
        if count <= size and threads > 1 and (whole := engine.pass_cost(count)):
            # Threads that share out the rows each find all the neighbours, but waste no lanes.
            by_rows = whole / threads + count * hits
            by_queries = engine.pass_cost(-(-count // threads)) + count * hits / threads
            if by_rows < 0.9 * by_queries:
                return [answer(np.arange(count), queries)]
            step = 1

        def run(span: slice) -> Result:
            if order is None:
                return answer(np.arange(span.start, span.stop), queries[span])
            return answer(order[span], queries.take(order[span], axis=0))

        return run_all(run, _even_spans(count, size, step, threads), threads)


def tie_slots(k: int) -> int:
    """Count slots for k rows and the ties that usually follow them, in whole vectors."""
    return (k + k // 8 + 2 * SLOTS - 2) // SLOTS * SLOTS


def voters_wanted(k: int, with_ties: bool, noise: float) -> Wanted:
    return Wanted(k, tie_slots(k), TIE_TOLERANCE, noise) if with_ties else Wanted(k, k)


def _even_spans(count: int, size: int, step: int, threads: int) -> list[slice]:
    """Cut into batches of about `size`, in multiples of `step`, so that threads finish together."""
    steps, rounds = -(-count // step), -(-count // (max(size // step, 1) * step * threads))
    batches = min(rounds * threads, steps)
    if rounds == 1:  # no batch takes more steps for being as long as the others
        return spans(count, -(-count // batches))
    edges = [min(step * (steps * number // batches), count) for number in range(batches + 1)]
    return list(map(slice, edges, edges[1:]))
