"""Rosters turn an engine's row numbers into ids. One row may stand for many copies of itself."""

from typing import Any, NamedTuple

from nearkin._runtime.jit import Array, methods


@methods
class Numbered(NamedTuple):
    """The rows' ids are consecutive."""

    first_id: int = 0

    def present(self, collector: Any, query: int, distance: float, row: int) -> None:
        collector.offer(query, distance, self.first_id + row)


FROM_ZERO = Numbered()


@methods
class Listed(NamedTuple):
    """Row r stands for `ids[starts[r] : starts[r + 1]]`, which ascend."""

    starts: Array
    ids: Array
    removed: Array  # by id
    most: int  # of a row's ids that one query can use

    def present(self, collector: Any, query: int, distance: float, row: int) -> None:
        left = self.most
        for entry in range(self.starts[row], self.starts[row + 1]):
            if left == 0 or distance > collector.bounds[query]:
                break
            if not self.removed[self.ids[entry]]:
                collector.offer(query, distance, self.ids[entry])
                left -= 1
