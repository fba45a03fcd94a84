"""The public search index."""

from collections.abc import Mapping
from typing import Any, Literal, Self, overload

import numpy as np
from numpy.typing import ArrayLike

from nearkin._runtime.jit import Array
from nearkin._runtime.pool import check_n_jobs
from nearkin.metrics.general import PrecomputedMetric
from nearkin.metrics.names import MetricName, make_metric
from nearkin.search.batches import Visitor
from nearkin.search.collectors import NO_IDS, Wanted
from nearkin.search.neighbourhoods import Neighbourhoods
from nearkin.search.planner import ALGORITHMS
from nearkin.search.single import SingleSearch
from nearkin.search.store import Store
from nearkin.search.validation import (
    as_radii,
    as_rows,
    check_count,
    check_domain,
    largest_magnitude,
)

SMALLEST_SCALE = 1e-140  # below it, squared gaps underflow


class Index:
    """Exact nearest-neighbour search.

    Distances are what direct differences give in float64, and neighbours are ordered by distance
    and then by id, whatever the algorithm, the batch or the number of threads. Any number of
    threads may query at once, but not while one adds or removes rows.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_rows, n_columns)
        The rows, which get the ids 0 to n_rows - 1. The index keeps its own copy.
    metric : str or callable, default="euclidean"
        A name that scikit-learn or SciPy knows, "precomputed", or a function of two rows.
    p : float, default=2
        The power of the "minkowski" metric.
    metric_params : dict, optional
        `w` for "minkowski", `V` for "seuclidean", `VI` or `V` for "mahalanobis", or the keyword
        arguments of a callable. Variances that are left out are taken from X.
    algorithm : {"auto", "kd_tree", "brute"}, default="auto"
        "auto" tries both on a sample of X. The choice affects only speed.
    device : {"cpu"}, default="cpu"
    n_jobs : int, optional
        The number of threads; by default, all usable cores.

    Examples
    --------
    >>> Index([[0, 0], [3, 4], [6, 8]]).query([[0, 0]], k=2)
    (array([[0., 5.]]), array([[0, 1]]))
    """

    def __init__(
        self,
        X: Any,
        metric: MetricName = "euclidean",
        *,
        p: float = 2,
        metric_params: Mapping[str, Any] | None = None,
        algorithm: str = "auto",
        device: str = "cpu",
        n_jobs: int | None = None,
    ) -> None:
        if algorithm not in ALGORITHMS:
            raise ValueError(f"algorithm must be one of {ALGORITHMS}, got {algorithm!r}.")
        if device != "cpu":
            raise ValueError(f"device must be 'cpu', got {device!r}.")
        check_n_jobs(n_jobs)
        rows = as_rows(X, "X", metric)
        peak = largest_magnitude(rows, "X", metric == "nan_euclidean", n_jobs)
        self.metric = make_metric(metric, p, metric_params, rows)
        check_domain(rows, "X", peak, self.metric)
        if 0 < peak < SMALLEST_SCALE and self.metric.norm.p == 2:
            raise ValueError(
                f"X holds no magnitude above {peak:.3g}, so distances would underflow. "
                "Rescale the data."
            )
        if metric == "precomputed" and rows.shape[0] != rows.shape[1]:
            raise ValueError(f"Precomputed matrix must be square, got shape {rows.shape}.")
        self.n_features: int = rows.shape[1]
        self._is_sparse = not isinstance(rows, np.ndarray)
        self._store = Store(rows, self.metric, algorithm, n_jobs)

    @classmethod
    def with_ids(cls, X: Any, ids: Array, next_id: int, **options: Any) -> Self:
        """Rebuild an index from which rows had been removed."""
        index = cls(X, **options)
        index._store.renumber(ids, next_id)
        return index

    def __len__(self) -> int:
        return self._store.count

    def __repr__(self) -> str:
        return (
            f"<Index of {len(self):,} rows x {self.n_features:,} columns, "
            f"metric={self.metric.name!r}, algorithm={self.algorithm!r}>"
        )

    @property
    def algorithm(self) -> str:
        """The algorithm that searches most of the rows: "kd_tree" or "brute"."""
        return self._store.segments[0].engine.name if len(self) else "brute"

    @property
    def ids(self) -> Array:
        """The ids of the stored rows, ascending. A self-query answers in this order."""
        return self._store.ids()

    @property
    def rows(self) -> Any:
        """The stored rows, in the order of `ids`. Changing them does not change the index."""
        return self._store.contents()[0]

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
        k = self.check_k(k, Q is None)
        return self.nearest(None if Q is None else self.accept(Q), k)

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
        queries = None if Q is None else self.accept(Q)
        if count_only and (Q is not None or self.metric.is_zero_to_itself):
            queries = self._or_rows(queries)
            counts = self._store.searcher().count_within(queries, as_radii(r, queries.shape[0]))
            return counts - (Q is None)
        found = self.within(queries, r)
        return np.diff(found.starts) if count_only else found.split()

    def add(self, X: Any) -> Array:
        """Store more rows, and return their ids. Ids count up, and are never used twice."""
        if isinstance(self.metric, PrecomputedMetric):
            raise ValueError("Rows cannot be added to an index of precomputed distances.")
        return self._store.add(self.accept(X, "X"))

    def remove(self, ids: ArrayLike) -> None:
        """Remove the rows with these ids. If one is unknown, none is removed."""
        if isinstance(self.metric, PrecomputedMetric):
            raise ValueError("Rows cannot be removed from an index of precomputed distances.")
        self._store.remove(np.asarray(ids))

    # The estimators build on the methods below, which take queries that `accept` has returned.

    def expect(self, rows: int, n_jobs: int | None) -> None:
        """Make sure that the ids still are 0 to `rows` - 1, and take on a new thread count."""
        store = self._store
        if store.count != rows or store.next_id != rows:
            raise ValueError("The estimator's index_ was changed from outside. Fit it again.")
        if n_jobs != store.n_jobs:
            check_n_jobs(n_jobs)
            store.n_jobs = n_jobs

    def check_k(self, k: Any, is_self_query: bool = False) -> int:
        k, available = check_count(k, "k"), max(len(self) - is_self_query, 0)
        if k > available:
            others = " besides the query itself" if is_self_query else ""
            raise ValueError(f"k={k} is more than the {available} rows in the index{others}.")
        return int(k)

    def accept(self, data: Any, name: str = "Q", owner: str = "the index") -> Any:
        """Check rows, and convert them to the form of the stored ones."""
        metric = self.metric
        rows = as_rows(data, name, metric.name)
        if rows.shape[1] != self.n_features:
            raise ValueError(
                f"{name} has {rows.shape[1]} features, but {owner} is expecting "
                f"{self.n_features} features as input."
            )
        check_domain(
            rows, name, largest_magnitude(rows, name, metric.allows_nan, self._store.n_jobs), metric
        )
        if self._is_sparse == isinstance(rows, np.ndarray) and metric.name != "precomputed":
            return _sparse_copy(rows) if self._is_sparse else rows.toarray()
        return rows

    def nearest(self, queries: Any, k: int) -> tuple[Array, Array]:
        if type(queries) is np.ndarray and len(queries) == 1:
            search = self._store.shelf.borrow(k, lambda: self.single_search(Wanted(k, k), k))
            search.run(queries)
            found = search.collector.distances[:, :k].copy(), search.collector.ids[:, :k].copy()
            self._store.shelf[k] = search
            return found
        own_ids = self.ids if queries is None else NO_IDS
        return self._store.searcher().nearest(
            self._or_rows(queries, k + (queries is None)), k, own_ids
        )

    def within(self, queries: Any, radius: ArrayLike) -> Neighbourhoods:
        rows = self._or_rows(queries)
        found = self._store.searcher().within(rows, as_radii(radius, rows.shape[0]))
        return found.without(self.ids) if queries is None else found

    def visit(self, queries: Any, k: int, with_ties: bool, use: Visitor, most: int) -> None:
        """See `Searcher.visit`. A self-query's rows find themselves too."""
        self._store.searcher().visit(
            self._or_rows(queries, min(k, len(self))), k, with_ties, use, most
        )

    def single_search(self, wanted: Wanted, copies: int) -> SingleSearch:
        """Prepare for one dense query at a time, until rows are added or removed."""
        return SingleSearch(self._store.searcher(), self.n_features, wanted, copies)

    def leaders(self) -> Array | None:
        """Map each id to the id that `visit` lists for it; None if that is always its own."""
        return self._store.leaders()

    def _or_rows(self, queries: Any, needed: int = 0) -> Any:
        """Return the queries, or for None the stored rows, if each can have `needed` neighbours."""
        rows = self.rows if queries is None else queries
        if self.metric.name == "precomputed" and not isinstance(rows, np.ndarray):
            fewest = np.diff(rows.indptr).min()
            if fewest < needed:
                raise ValueError(
                    f"{needed} neighbors per samples are required, but some samples have "
                    f"only {fewest} in the precomputed graph."
                )
        return rows


def _sparse_copy(rows: Array) -> Any:
    from scipy.sparse import csr_array  # slow to import

    return as_rows(csr_array(rows), "Q")
