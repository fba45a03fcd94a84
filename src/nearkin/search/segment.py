"""A segment: some of an index's rows, with their engine and their ids."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nearkin._runtime.jit import Array
from nearkin.metrics.base import Metric
from nearkin.metrics.general import PrecomputedMetric
from nearkin.search.engine import Engine
from nearkin.search.forms import native
from nearkin.search.mapping import MappedFile, is_mapped
from nearkin.search.rosters import Listed, Numbered, counting_order, group_copies


class Segment:
    """Rows with ascending ids, or consecutive ones from a first. Copies are stored once."""

    def __init__(
        self, rows: Any, ids: Array | int, metric: Metric, make_engine: Callable[[Any], Engine]
    ) -> None:
        self.size: int = rows.shape[0]
        self.first_id = ids if isinstance(ids, int) else int(ids[0])
        self.removed = 0
        self.was_asked = False
        self.ids = None if isinstance(ids, int) else ids  # grouped by the engine's rows
        self.starts: Array | None = None
        comparable = not isinstance(metric, PrecomputedMetric)
        copies = group_copies(rows) if comparable else None
        self.has_copies = copies is not None
        if copies:
            groups, firsts = copies
            order, edges = np.empty(self.size, np.int32), np.zeros(len(firsts) + 2, np.int32)
            counting_order(groups, edges[1:], order)
            self.ids = order + self.first_id if self.ids is None else self.ids[order]
            self.starts = edges[:-1]
            rows = native(rows[firsts]) if isinstance(rows, np.ndarray) else rows[firsts]
        self.is_mapped, self.file = is_mapped(rows), MappedFile.under(rows)
        self.engine = make_engine(rows)

    def check_file(self) -> None:
        if self.file:
            self.file.check()

    def roster(self, removed: Array, most: int) -> Numbered | Listed:
        """Return the roster that offers up to `most` ids for a row, none of them removed."""
        if self.ids is None and not self.removed:
            return Numbered(self.first_id)
        return Listed(*self.listing(), removed, most)

    def listing(self) -> tuple[Array, Array]:
        """Return where the ids of each of the engine's rows start, and those ids."""
        if self.starts is None:
            self.starts = np.arange(self.size + 1, dtype=np.int32)
        if self.ids is None:
            self.ids = self.starts[:-1] + self.first_id
        return self.starts, self.ids

    def contents(self) -> tuple[Any, Array]:
        """Return all rows, removed ones too, and their ids, ascending."""
        self.check_file()
        rows = self.engine.rows()
        if not self.has_copies:
            return rows, self.first_id + np.arange(self.size) if self.ids is None else self.ids
        starts, ids = self.listing()
        order = np.argsort(ids)
        return rows[np.repeat(np.arange(rows.shape[0]), np.diff(starts))[order]], ids[order]
