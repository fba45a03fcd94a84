"""A segment: some of an index's rows, with their engine and their ids."""

import math
from typing import Any

import numpy as np

from nearkin._runtime.jit import Array
from nearkin.search.copies import Copies
from nearkin.search.counting_sort import order_by
from nearkin.search.engine import Engine
from nearkin.search.mapping import MappedFile, is_mapped
from nearkin.search.rosters import FROM_ZERO, Listed, Numbered

HOLE_RUN = 32  # rows in a row, which scattered removals never all take


class Segment:
    """Rows with ascending ids, or consecutive ones from a first. Copies are stored once."""

    def __init__(
        self, distinct: Any, engine: Engine, copies: Copies | None, ids: Array | int
    ) -> None:
        self.engine, self.groups = engine, copies.groups if copies else None
        self.size = engine.count if self.groups is None else len(self.groups)
        self.first_id = ids if isinstance(ids, int) else int(ids[0])
        self.ids = None if isinstance(ids, int) else ids
        self.removed = self._unlisted = 0  # ids, and those of them that the listing is rid of
        self._removed_when_whole = 0  # at the latest look for holes
        self.was_asked = False
        self.is_mapped = is_mapped(distinct)
        self.file = MappedFile.under(distinct) if self.is_mapped else None
        self._listing: tuple[Array, Array] | None = None

    def check_file(self) -> None:
        if self.file:
            self.file.check()

    def prune(self, removed: Array, queries: int) -> None:
        """Rid the listing of removed copies, once queries would spend longer on passing them."""
        stale = self.removed - self._unlisted
        if self.groups is not None and stale * max(queries, stale) > self.size:
            starts, ids = self.listing()
            is_kept = ~removed[ids]
            self._listing = np.append(0, is_kept.cumsum())[starts].astype(np.int32), ids[is_kept]
            self._unlisted = self.removed

    @property
    def largest_hole(self) -> int:
        """The removed rows of one region that queries may have to cross. The root of the size
        balances that against rebuilding."""
        return 4 * math.isqrt(self.size) + HOLE_RUN

    def is_worn(self, removed: Array) -> bool:
        """Tell whether a third of the rows are gone, or so many that they leave holes in a tree."""
        if 3 * self.removed > self.size:
            return True
        order = self.engine.spatial_order()
        if order is None or self.removed < self._removed_when_whole + self.largest_hole:
            return False
        self._removed_when_whole = self.removed
        is_alive = ~removed[self.all_ids()]
        if self.groups is not None:
            is_alive = np.bincount(self.groups, is_alive) > 0
        runs = np.logical_or.reduceat(is_alive[order], np.arange(0, len(order), HOLE_RUN))
        return bool(np.count_nonzero(~runs) * HOLE_RUN > self.largest_hole)

    def roster(self, removed: Array, most: int) -> Numbered | Listed:
        """Return the roster that offers up to `most` ids for a row, none of them removed."""
        if self.ids is None and self.groups is None and not self.removed:
            return Numbered(self.first_id) if self.first_id else FROM_ZERO
        return Listed(*self.listing(), removed, most)

    def listing(self) -> tuple[Array, Array]:
        """Return where the ids of each of the engine's rows start, and those ids."""
        if self._listing is None:
            if self.groups is None:
                starts = np.arange(self.size + 1, dtype=np.int32)
                order = starts[:-1]
            else:
                starts, order = order_by(self.groups, self.engine.count, np.int32)
            if self.ids is not None:
                order = self.ids[order]
            elif self.first_id:
                order = order + self.first_id
            self._listing = starts, order
        return self._listing

    def all_ids(self) -> Array:
        return self.first_id + np.arange(self.size) if self.ids is None else self.ids

    def contents(self) -> tuple[Any, Array]:
        """Return all rows, removed ones too, and their ids, ascending."""
        self.check_file()
        rows = self.engine.rows()
        return rows if self.groups is None else rows[self.groups], self.all_ids()
