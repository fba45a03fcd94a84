"""Answering each kind of query, a batch at a time, over all of an index's segments."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nearkin._runtime.jit import Array
from nearkin._runtime.pool import spans
from nearkin.search.collectors import (
    SLOTS,
    UNLIMITED,
    FewNearest,
    Wanted,
    count_overflows,
    nearest_collector,
    sort_slots,
    tie_reach,
    within_collector,
    write_nearest,
    write_within,
)
from nearkin.search.neighbourhoods import Batches, Neighbourhoods, joined
from nearkin.search.sampling import scattered
from nearkin.search.segment import Segment
from nearkin.search.sharing import SLOTS_PER_BATCH, Result, run_batches, search_batch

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
            found = self._collect(batch, Wanted(slots, slots), slots)
            write_nearest(found.distances, found.ids, None, places, own_ids, distances, ids)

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
            self._search(batch, UNLIMITED, collector)
            counts[places] = collector.counts

        self._run(answer, queries, 8)
        return counts

    def within(
        self, queries: Any, radii: Array, copies: int = UNLIMITED, expected: int = 256
    ) -> Batches:
        """Find the ids within the radii. A batch with more than `expected` a query runs twice."""
        usual = expected // 8
        if len(radii) >= FEWEST_TO_PROBE and copies == UNLIMITED:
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
        roster = segment.roster(self.removed, copies)
        search_batch(segment.engine, batch, roster, collector, self.queries, self.n_jobs)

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
        self,
        answer: Callable[[Array, Any], Result],
        queries: Any,
        slots: int,
        most: int = UNLIMITED,
    ) -> list[Result]:
        return run_batches(self.segments[0].engine, answer, queries, slots, most, self.n_jobs)


def tie_slots(k: int) -> int:
    """Count slots for k rows and the ties that usually follow them, in whole vectors."""
    return (k + k // 8 + 2 * SLOTS - 2) // SLOTS * SLOTS


def voters_wanted(k: int, with_ties: bool, noise: float) -> Wanted:
    return Wanted(k, tie_slots(k), TIE_TOLERANCE, noise) if with_ties else Wanted(k, k)
