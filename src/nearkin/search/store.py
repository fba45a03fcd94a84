"""An index's rows, in segments of falling size, so that adding or removing rebuilds little.

A new segment absorbs those before it that are less than `SIZE_RATIO` times its size. Each row is
thus rebuilt a logarithmic number of times, and a query visits a logarithmic number of segments.
"""

import os
import threading
from typing import Any

import numpy as np

from nearkin._runtime.jit import Array
from nearkin.metrics.base import Metric
from nearkin.search.batches import Searcher
from nearkin.search.copies import Copies
from nearkin.search.engine import Engine
from nearkin.search.forms import native
from nearkin.search.intake import take_in
from nearkin.search.planner import NO_QUERIES, USUAL_K, engine_for, make_engine
from nearkin.search.segment import Segment
from nearkin.search.single import Shelf
from nearkin.search.validation import MOST_ROWS

SIZE_RATIO = 4


def _stack(parts: list[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)
    from scipy.sparse import vstack

    return vstack(parts, format="csr")


class Store:
    def __init__(
        self,
        distinct: Any,
        copies: Copies | None,
        metric: Metric,
        algorithm: str,
        device: str,
        n_jobs: int | None,
    ) -> None:
        self.metric, self.algorithm, self.device, self.n_jobs = metric, algorithm, device, n_jobs
        self.shelf = Shelf()  # of what is bound to the present segments
        self.is_planned = True  # whether no engine is a draft
        self.locks = Shelf()  # by process
        self.segments = [Segment(distinct, self._engine(distinct), copies, 0)]
        self.count = self.next_id = self.segments[0].size
        self.removed = np.zeros(self.count, bool)  # by id; longer than needed once rows are added

    def __getstate__(self) -> dict[str, Any]:
        """Keep what defines the index, and nothing that depends on the processor."""
        return {**vars(self), "segments": [segment.contents() for segment in self.segments]}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.removed = self.removed.copy()  # it may have been loaded read-only
        self.segments = [self._segment(*self._alive([part])) for part in state["segments"]]

    def searcher(self, queries: Any, k: int) -> Searcher:
        self._check_not_empty()
        if not self.is_planned:
            self.plan(queries, k)
        for segment in self.segments:
            segment.check_file()
            if segment.removed:
                segment.prune(self.removed, queries.shape[0])
        return Searcher(self.segments, self.removed, self.n_jobs, queries.shape[0])

    def plan(self, queries: Array = NO_QUERIES, k: int = USUAL_K) -> None:
        """Improve the drafts: for a first call by its queries, and for any other for good."""
        # A lock that was held at a fork would never open in the child.
        with self.locks.setdefault(os.getpid(), threading.Lock()):
            has_drafts, segments = False, list(self.segments)
            for place, segment in enumerate(segments):
                if segment.engine.is_draft:
                    if segment.removed > segment.largest_hole:
                        segment = segments[place] = self._renewed(segment)
                    job = segment.engine, self.algorithm, queries, k, self.n_jobs
                    is_lasting = segment.was_asked or not queries.shape[0]
                    segment.engine = engine_for(*job, is_lasting=is_lasting)
                    segment.was_asked = True
                    has_drafts |= segment.engine.is_draft
            self.segments, self.is_planned = segments, not has_drafts

    def ids(self) -> Array:
        return np.flatnonzero(~self.removed[: self.next_id])

    def contents(self) -> tuple[Any, Array]:
        self._check_not_empty()
        return self._alive([segment.contents() for segment in self.segments])

    def groups(self) -> Array | None:
        """Number the ids so that the copies that are stored as one row share a number."""
        if all(segment.groups is None for segment in self.segments):
            return None
        if self.segments[0].size == self.next_id:
            return self.segments[0].groups
        groups, taken = np.zeros(self.next_id, np.int32), 1  # the first is for ids that are gone
        for segment in self.segments:
            own = np.arange(segment.size) if segment.groups is None else segment.groups
            groups[segment.all_ids()], taken = taken + own, taken + segment.engine.count
        return groups

    def add(self, rows: Any) -> Array:
        added = rows.shape[0]
        if self.next_id + added > MOST_ROWS:
            raise ValueError(f"An index can give out at most {MOST_ROWS:,} ids.")
        ids = np.arange(self.next_id, self.next_id + added)
        if ids[-1] >= len(self.removed):
            self.removed = np.pad(self.removed, (0, added + len(self.removed) // 4))
        kept, size = len(self.segments), added
        while kept and self.segments[kept - 1].size < SIZE_RATIO * size:
            if self.segments[kept - 1].is_mapped:  # merging would pull it into memory
                break
            kept -= 1
            size += self.segments[kept].size
        parts = [*(segment.contents() for segment in self.segments[kept:]), (rows, ids)]
        self.segments = [*self.segments[:kept], self._segment(*self._alive(parts))]
        self.shelf.clear()
        self.count, self.next_id = self.count + added, self.next_id + added
        return ids

    def renumber(self, ids: Array, next_id: int) -> None:
        """Give the rows of a new store these ids, as if all others had been removed."""
        is_valid = ids.shape == (self.count,) and ids.dtype.kind == "i" and (np.diff(ids) > 0).all()
        if not (is_valid and ids[0] >= 0 and ids[-1] < next_id <= MOST_ROWS):
            raise ValueError("The ids must ascend, one for each row.")
        if next_id > self.count:
            self.segments = [self._segment(self.contents()[0], ids)]
            self.next_id, self.removed = next_id, np.ones(next_id, bool)
            self.removed[ids] = False

    def remove(self, ids: Array) -> None:
        if not ids.size:
            return
        if ids.dtype.kind not in "iu":
            raise ValueError(f"ids must be integers, not {ids.dtype}.")
        ids = np.unique(ids)
        unknown = (ids < 0) | (ids >= self.next_id)
        unknown[~unknown] = self.removed[ids[~unknown]]
        if unknown.any():
            raise ValueError(f"The index has no row with id {ids[unknown][0]}.")
        borders = np.searchsorted(
            ids, [*(segment.first_id for segment in self.segments), self.next_id]
        )
        self.removed[ids] = True
        self.shelf.clear()
        self.count -= len(ids)
        for segment, removed in zip(self.segments, np.diff(borders), strict=True):
            segment.removed += int(removed)
        self.segments = [
            self._renewed(segment) if segment.is_worn(self.removed) else segment
            for segment in self.segments
            if segment.removed < segment.size
        ]

    def _renewed(self, segment: Segment) -> Segment:
        """Leave out the removed rows, unless that would pull a file into memory."""
        return segment if segment.is_mapped else self._segment(*self._alive([segment.contents()]))

    def _check_not_empty(self) -> None:
        if not self.count:
            raise ValueError("The index is empty: all its rows were removed.")

    def _alive(self, parts: list[tuple[Any, Array]]) -> tuple[Any, Array]:
        rows, ids = _stack([rows for rows, _ in parts]), _stack([ids for _, ids in parts])
        gone = self.removed[ids]
        if gone.any():
            rows, ids = rows[~gone], ids[~gone]
        return (native(np.asarray(rows)) if isinstance(rows, np.ndarray) else rows), ids

    def _segment(self, rows: Any, ids: Array) -> Segment:
        numbering = int(ids[0]) if ids[-1] - ids[0] == len(ids) - 1 else ids.astype(np.int32)
        rows, copies, _ = take_in(rows, self.metric.name, self.n_jobs)
        return Segment(rows, self._engine(rows), copies, numbering)

    def _engine(self, rows: Any) -> Engine:
        engine = make_engine(rows, self.metric, self.algorithm, self.device, self.n_jobs)
        self.is_planned &= not engine.is_draft
        return engine
