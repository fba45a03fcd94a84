"""What the index asks of a search algorithm."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, TypeAlias

from nearkin._runtime.jit import Array
from nearkin.metrics.base import Metric

WHOLE = slice(None)

Pilot: TypeAlias = Callable[[Any, int, int], Array]
"""Takes queries, a rank and a stride, and finds the distance of that rank in every such row."""


class Engine(ABC):
    """Holds its own copy of some rows, and offers a collector every one that it may want."""

    name = "brute"
    is_draft = False  # whether the planner may yet replace it
    batch_size = 512  # the most queries in one call
    fewest_in_batch = 1  # however long they take
    batch_step = 1  # a batch of fewer queries takes just as long

    metric: Metric
    count: int
    cost: float  # of one query, very roughly, in nanoseconds
    hit_cost = 15.0  # of each neighbour, on top of that

    @abstractmethod
    def search(self, queries: Any, roster: Any, collector: Any, span: slice = WHOLE) -> None:
        """Search for a batch of valid queries. A scan searches only this span of its rows."""

    @abstractmethod
    def rows(self) -> Any:
        """Return the rows in their given order, maybe as a read-only view."""

    def pass_cost(self, queries: int) -> float:
        """Estimate the part of one batch's time that threads can share by sharing out the rows."""
        return 0.0

    def is_swept_at_once(self, k: int) -> bool:
        """Tell whether `search_on_threads` would use its threads."""
        return False

    def search_on_threads(self, queries: Any, roster: Any, collector: Any, threads: int) -> None:
        """Do `search` for the nearest rows. Threads share its kernel alone, and so start sooner."""
        self.search(queries, roster, collector)

    def steps(self, query: Array, roster: Any, collector: Any) -> list[Callable[[], Any]]:
        """Return calls that search for whatever single query this buffer then holds, if there are
        any quicker than `search`."""
        return []

    def guess(self, queries: Any, k: int, pilot: Pilot) -> Array | None:
        """Estimate from above each query's k-th distance, if that is worth its cost."""
        return None

    def spatial_order(self) -> Array | None:
        """Return the rows in an order that keeps near ones together, if a search relies on one."""
        return None

    def arrange(self, queries: Any, n_jobs: int | None) -> Array | None:
        """Return an order in which these queries are quicker to answer, if there is one."""
        return None
