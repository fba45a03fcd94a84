"""The public search index."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from nearkin._runtime.jit import Array
from nearkin._runtime.pool import check_n_jobs
from nearkin.metrics.general import PrecomputedMetric
from nearkin.metrics.names import MetricName, make_metric
from nearkin.search.batches import Visitor
from nearkin.search.collectors import NO_IDS, Wanted
from nearkin.search.intake import take_in
from nearkin.search.mapping import is_mapped
from nearkin.search.neighbourhoods import Batches, Neighbourhoods, joined, repeated, split_all
from nearkin.search.planner import ALGORITHMS, USUAL_K, check_device
from nearkin.search.repeats import distinct_queries, repeat_nearest
from nearkin.search.searchable import CHANGED_FROM_OUTSIDE, Searchable
from nearkin.search.single import SingleSearch
from nearkin.search.store import Store
from nearkin.search.survey import check_domain, check_scale
from nearkin.search.validation import as_loose_rows, as_radii


class Index(Searchable):
    """Exact nearest-neighbour search.

    Distances are what direct differences give in float64, and neighbours are ordered by distance
    and then by id, whatever the algorithm, the batch or the number of threads. Any number of
    threads may query at once, but not while one adds or removes rows.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_rows, n_columns)
        The rows, which get the ids 0 to n_rows - 1. The index keeps its own copy, unless X is
        a read-only memory map: that stays in its file, which must not change.
    metric : str or callable, default="euclidean"
        A name that scikit-learn or SciPy knows, "precomputed", or a function of two rows.
    p : float, default=2
        The power of the "minkowski" metric.
    metric_params : dict, optional
        `w` for "minkowski", `V` for "seuclidean", `VI` or `V` for "mahalanobis", or the keyword
        arguments of a callable. Variances that are left out are taken from X.
    algorithm : {"auto", "kd_tree", "brute"}, default="auto"
        "auto" weighs both for the queries at hand. The choice affects only speed.
    device : str, default="cpu"
        "cuda", or such as "cuda:1", scans on an NVIDIA GPU, with the same answers.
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
        check_device(device)
        check_n_jobs(n_jobs)
        given = as_loose_rows(X, "X", metric)
        rows, copies, peak = take_in(given, metric, n_jobs)
        self.metric = make_metric(metric, p, metric_params, given if copies else rows)
        check_domain(rows, "X", peak, self.metric)
        self._check_scale(peak)
        if metric == "precomputed" and rows.shape[0] != rows.shape[1]:
            raise ValueError(f"Precomputed matrix must be square, got shape {rows.shape}.")
        self.n_features = rows.shape[1]
        self._is_sparse = not isinstance(rows, np.ndarray)
        self._store = Store(rows, copies, self.metric, algorithm, device, n_jobs)

    def _check_scale(self, peak: float) -> None:
        check_scale(peak, self.metric)

    @classmethod
    def _with_ids(cls, X: Any, ids: Array, next_id: int, **options: Any) -> Self:
        """Rebuild an index from which rows had been removed."""
        index = cls(X, **options)
        index._store.renumber(ids, next_id)
        return index

    def __len__(self) -> int:
        return self._store.count

    @property
    def algorithm(self) -> str:
        self.build()
        return self._store.segments[0].engine.name if len(self) else "brute"

    @property
    def ids(self) -> Array:
        """The ids of the stored rows, ascending. A self-query answers in this order."""
        return self._store.ids()

    @property
    def rows(self) -> Any:
        return self._store.contents()[0]

    def build(self) -> Self:
        """Build now the tree or the codes that would otherwise wait for the first two queries."""
        self._store.plan()
        return self

    def add(self, X: Any) -> Array:
        if isinstance(self.metric, PrecomputedMetric):
            raise ValueError("Rows cannot be added to an index of precomputed distances.")
        rows = self._accept(X, "X")
        return self._store.add(np.array(rows) if is_mapped(rows) else rows)

    def remove(self, ids: ArrayLike) -> None:
        """Remove the rows with these ids. If one is unknown, none is removed."""
        if isinstance(self.metric, PrecomputedMetric):
            raise ValueError("Rows cannot be removed from an index of precomputed distances.")
        self._store.remove(np.asarray(ids))

    @property
    def _threads(self) -> int | None:
        return self._store.n_jobs

    def _expect(self, rows: int, n_jobs: int | None) -> None:
        store = self._store
        if store.count != rows or store.next_id != rows:
            raise ValueError(CHANGED_FROM_OUTSIDE)
        if n_jobs != store.n_jobs:
            check_n_jobs(n_jobs)
            store.n_jobs = n_jobs

    def _nearest(self, queries: Any, k: int) -> tuple[Array, Array]:
        if type(queries) is np.ndarray and len(queries) == 1 and self._store.is_planned:
            search = self._store.shelf.borrow(k, lambda: self._single_search(Wanted(k, k), k))
            search.run(queries)
            found = search.collector.distances[:, :k].copy(), search.collector.ids[:, :k].copy()
            self._store.shelf[k] = search
            return found
        own_ids = self.ids if queries is None else NO_IDS
        slots = k + (queries is None)
        rows, sources = distinct_queries(self._or_rows(queries, slots), self.metric, self._threads)
        searcher = self._store.searcher(rows, k)
        if sources is None:
            return searcher.nearest(rows, k, own_ids)
        found = searcher.nearest(rows, slots, NO_IDS)
        return repeat_nearest(found, sources, own_ids, k, self._threads)

    def _within(self, queries: Any, radius: ArrayLike) -> Neighbourhoods:
        return joined(self._batches_within(queries, radius), self._threads)

    def _lists_within(self, queries: Any, radius: ArrayLike) -> tuple[Array, Array]:
        return split_all(self._batches_within(queries, radius), self._threads)

    def _batches_within(self, queries: Any, radius: ArrayLike) -> Batches:
        rows, radii, sources = self._distinct_balls(self._or_rows(queries), radius)
        batches = self._store.searcher(rows, USUAL_K).within(rows, radii)
        if sources is not None:
            batches = [(np.arange(len(sources)), repeated(batches, sources, self._threads))]
        if queries is not None:
            return batches
        ids = self.ids
        return [(places, found.without(ids[places])) for places, found in batches]

    def _count_within(self, queries: Any, radius: ArrayLike) -> Array:
        rows, radii, sources = self._distinct_balls(queries, radius)
        counts = self._store.searcher(rows, USUAL_K).count_within(rows, radii)
        return counts if sources is None else counts[sources]

    def _distinct_balls(self, queries: Any, radius: ArrayLike) -> tuple[Any, Array, Array | None]:
        """Do `distinct_queries` if all have one radius, and put the radii between its results."""
        radii = as_radii(radius, queries.shape[0])
        if not np.isscalar(radius):
            return queries, radii, None
        rows, sources = distinct_queries(queries, self.metric, self._threads)
        return rows, radii[: rows.shape[0]], sources

    def _visit(self, queries: Any, k: int, with_ties: bool, use: Visitor, most: int) -> None:
        rows = self._or_rows(queries, min(k, len(self)))
        self._store.searcher(rows, k).visit(rows, k, with_ties, use, most)

    @property
    def _can_search_singly(self) -> bool:
        return self._store.is_planned

    def _single_search(self, wanted: Wanted, copies: int) -> SingleSearch:
        """Prepare for one dense query at a time, until rows are added or removed."""
        query = np.zeros((1, self.n_features))
        return SingleSearch(self._store.searcher(query, wanted.k), query, wanted, copies)

    def _groups(self) -> Array | None:
        return self._store.groups()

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
