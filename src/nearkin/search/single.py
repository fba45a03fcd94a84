"""One query at a time. Its search takes a microsecond or two, so set-up is done once and reused."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, TypeVar

from nearkin._runtime.jit import Array, bind, frozen
from nearkin.search.batches import Searcher
from nearkin.search.collectors import FewNearest, Wanted, clear, nearest_collector, sort_slots

Workspace = TypeVar("Workspace")


class Shelf(dict[Hashable, Any]):
    """Things that can be made again, so they are left out of copies and pickles."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Shelf, ()

    def borrow(self, key: Hashable, make: Callable[[], Workspace]) -> Workspace:
        """Take a workspace that no other thread has. Put it back under its key after use."""
        workspace = self.pop(key, None)
        if workspace is None:
            if len(self) > 8:
                self.clear()
            return make()
        return workspace


class SingleSearch:
    """Buffers for one query, and the calls that fill its collector."""

    def __init__(self, searcher: Searcher, query: Array, wanted: Wanted, copies: int) -> None:
        self.query = query
        self.collector = nearest_collector(1, wanted)
        self.steps, query = [bind(clear, self.collector)], frozen(self.query)
        for segment in searcher.segments:
            roster = segment.roster(searcher.removed, copies)
            self.steps += [segment.file.check] if segment.file else []
            self.steps += segment.engine.steps(query, roster, self.collector) or [
                partial(searcher.search_segment, segment, query, copies, self.collector)
            ]
        if type(self.collector) is not FewNearest:
            self.steps.append(lambda: sort_slots(self.collector))

    def run(self, query: Any) -> None:
        self.query[...] = query
        for step in self.steps:
            step()
