"""What an index offers, wherever its rows are."""

from abc import ABC, abstractmethod
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import ArrayLike

from nearkin._runtime.jit import Array
from nearkin.metrics.base import Metric
from nearkin.search.batches import Visitor
from nearkin.search.neighbourhoods import Neighbourhoods, joined
from nearkin.search.survey import check_domain, largest_magnitude
from nearkin.search.validation import MOST_ROWS, as_rows, check_count

CHANGED_FROM_OUTSIDE = "The estimator's index_ was changed from outside. Fit it again."


class Searchable(ABC):
    """The public queries, and the steps that they and the estimators are made of.

    Those steps take queries that `_accept` has returned, or None for the stored rows.
    """

    metric: Metric
    n_features: int
    _is_sparse = False

    @abstractmethod
    def __len__(self) -> int: ...

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__} of {len(self):,} rows x {self.n_features:,} columns, "
            f"metric={self.metric.name!r}, algorithm={self.algorithm!r}>"
        )

    @property
    @abstractmethod
    def algorithm(self) -> str:
        """The algorithm that searches most of the rows: "kd_tree" or "brute"."""

    @property
    @abstractmethod
    def rows(self) -> Any:
        """The stored rows, by ascending id. Changing them does not change the index."""

    def query(self, Q: Any = None, k: int = 1) -> tuple[Array, Array]:
        """Find the k nearest rows.

        Parameters
        ----------
        Q : array-like of shape (n_queries, n_columns), or None
            None asks for every stored row's neighbours, the row itself left out.
        k : int, default=1

        Returns
        -------
        distances : float64 array of shape (n_queries, k)
        ids : int64 array of shape (n_queries, k)
        """
        k = self._check_k(k, Q is None)
        return self._nearest(None if Q is None else self._accept(Q), k)

    @overload
    def query_radius(self, Q: Any, r: ArrayLike, *, count_only: Literal[True]) -> Array: ...
    @overload
    def query_radius(
        self, Q: Any, r: ArrayLike, *, count_only: Literal[False] = False
    ) -> tuple[Array, Array]: ...
    def query_radius(self, Q: Any, r: ArrayLike, *, count_only: bool = False) -> Any:
        """Find the rows at distance `r` or less.

        Parameters
        ----------
        Q : array-like of shape (n_queries, n_columns), or None
            None asks for every stored row's neighbours, the row itself left out.
        r : float or array-like of shape (n_queries,)
        count_only : bool, default=False
            Return only the number of rows for each query, as an int64 array.

        Returns
        -------
        distances, ids : object arrays of shape (n_queries,)
            Each holds one array for each query, ordered by distance and then by id.
        """
        queries = None if Q is None else self._accept(Q)
        if count_only and (Q is not None or self.metric.is_zero_to_itself):
            return self._count_within(self.rows if Q is None else queries, r) - (Q is None)
        return (
            np.diff(self._within(None, r).starts) if count_only else self._lists_within(queries, r)
        )

    @abstractmethod
    def add(self, X: Any) -> Array:
        """Store more rows, and return their ids. Ids count up, and are never used twice."""

    def _check_k(self, k: Any, is_self_query: bool = False) -> int:
        k, available = check_count(k, "k"), max(len(self) - is_self_query, 0)
        if k > available:
            others = " besides the query itself" if is_self_query else ""
            raise ValueError(f"k={k} is more than the {available} rows in the index{others}.")
        return int(k)

    def _accept(self, data: Any, name: str = "Q", owner: str = "the index") -> Any:
        """Check rows, and convert them to the form of the stored ones."""
        metric = self.metric
        rows = as_rows(data, name, metric.name)
        if rows.shape[1] != self.n_features:
            raise self._wrong_width(rows, name, owner)
        peak = largest_magnitude(rows, name, metric.allows_nan, self._threads)
        check_domain(rows, name, peak, metric)
        if self._is_sparse == isinstance(rows, np.ndarray) and metric.name != "precomputed":
            return _sparse_copy(rows) if self._is_sparse else rows.toarray()
        return rows

    def _wrong_width(self, rows: Any, name: str, owner: str) -> ValueError:
        return ValueError(
            f"{name} has {rows.shape[1]} features, but {owner} is expecting "
            f"{self.n_features} features as input."
        )

    @property
    def _can_search_singly(self) -> bool:
        """Whether `Index._single_search` is on offer."""
        return False

    @property
    def _threads(self) -> int | None:
        return None

    def _expect(self, rows: int, n_jobs: int | None) -> None:
        """Make sure that the ids still are 0 to `rows` - 1, and take on a new thread count."""
        if len(self) != rows:
            raise ValueError(CHANGED_FROM_OUTSIDE)

    @abstractmethod
    def _nearest(self, queries: Any, k: int) -> tuple[Array, Array]: ...

    @abstractmethod
    def _within(self, queries: Any, radius: ArrayLike) -> Neighbourhoods: ...

    def _lists_within(self, queries: Any, radius: ArrayLike) -> tuple[Array, Array]:
        return self._within(queries, radius).split()

    @abstractmethod
    def _count_within(self, queries: Any, radius: ArrayLike) -> Array: ...

    @abstractmethod
    def _visit(self, queries: Any, k: int, with_ties: bool, use: Visitor, most: int) -> None:
        """See `Searcher.visit`. A self-query's rows find themselves too."""

    def _gather(self, queries: Any, k: int, with_ties: bool) -> Neighbourhoods:
        """Return all that `_visit` hands over, in the order of the queries."""
        batches: list[tuple[Array, Neighbourhoods]] = []
        self._visit(queries, k, with_ties, lambda *batch: batches.append(batch), MOST_ROWS)
        return joined(batches, self._threads)

    @abstractmethod
    def _groups(self) -> Array | None:
        """Number the ids so that those for which `_visit` lists only the first share a number.

        Return None if it lists every id.
        """


def _sparse_copy(rows: Array) -> Any:
    from scipy.sparse import csr_array  # slow to import

    return as_rows(csr_array(rows), "Q")
