"""What all neighbour estimators share: an index of the training rows, and queries on it."""

import warnings
from functools import partial
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array, csr_matrix, issparse
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import validate_data

from nearkin._runtime.blocks import as_dask_rows, has_client, is_lazy
from nearkin.metrics.names import POWERS, MetricName
from nearkin.search.index import Index
from nearkin.search.neighbourhoods import Neighbourhoods
from nearkin.search.searchable import Searchable
from nearkin.search.validation import WrongType, as_loose_rows, check_count

# One tree serves every metric that a ball tree would, where the planner finds it the faster.
ALGORITHMS = {"auto": "auto", "ball_tree": "auto", "kd_tree": "kd_tree", "brute": "brute"}
FRAMES = ("pandas", "polars")
GRAPH_MODES = ("connectivity", "distance")


def check_choice(name: str, value: object, choices: Any) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"The {name!r} parameter must be one of {tuple(choices)}, got {value!r}.")


def keep_params(arguments: dict[str, Any]) -> None:
    """Store a constructor's `locals()` on its estimator as they are, which `clone` relies on."""
    for name, value in arguments.items():
        if name != "self":
            setattr(arguments["self"], name, value)


def _plain_names(X: Any) -> list[str] | None:
    """Return a frame's distinct names, none for an array or numbered columns, or else None."""
    if type(X) is np.ndarray:
        return [] if X.ndim == 2 else None
    if type(X).__name__ != "DataFrame" or type(X).__module__.partition(".")[0] not in FRAMES:
        return None
    names = X.columns if isinstance(X.columns, list) else X.columns.tolist()
    kinds = set(map(type, names))
    if len(set(names)) < len(names) or kinds not in ({str}, {int}):
        return None
    return names if kinds == {str} else []


def check_columns(model: Any, X: Any, **options: Any) -> None:
    """Note the names and the number of the columns or, with `reset=False`, compare them."""
    # scikit-learn's check takes longer than a small search, so it gets only the unusual cases.
    names = _plain_names(X)
    if names is not None and options.get("reset", True):
        vars(model).pop("feature_names_in_", None)
        if names:
            model.feature_names_in_ = np.array(names, object)
        model.n_features_in_ = X.shape[1]
        return
    if names is not None and X.shape[1] == model.n_features_in_:
        known = vars(model).get("feature_names_in_")
        if names == ([] if known is None else known.tolist()):
            return
    is_dask_frame = is_lazy(X) and hasattr(X, "columns")  # whose names scikit-learn misses
    validate_data(model, X._meta if is_dask_frame else X, skip_check_array=True, **options)


def _plain_metric(metric: Any) -> MetricName:
    """Turn one of scikit-learn's `DistanceMetric` objects into a name, or else a function."""
    if not hasattr(metric, "pairwise"):
        return metric
    name = type(metric).__name__.partition("Distance")[0].lower()
    return name if name in (*POWERS, "haversine") else partial(_pair_distance, metric)


def _pair_distance(metric: Any, a: Any, b: Any) -> float:
    return float(metric.pairwise(a.reshape(1, -1), b.reshape(1, -1))[0, 0])


def _make_index(rows: Any, metric: MetricName, n_jobs: int | None, **options: Any) -> Searchable:
    if not is_lazy(rows):
        return Index(rows, metric, n_jobs=n_jobs, **options)
    from nearkin.search.cluster.index import ShardedIndex

    return ShardedIndex(rows, metric, n_jobs=n_jobs or 1, **options)


class NeighborsBase(BaseEstimator):  # type: ignore[misc]
    """Fits an `Index`. Subclasses set the parameters."""

    algorithm: str
    leaf_size: int
    metric: MetricName
    p: float
    metric_params: dict[str, Any] | None
    n_jobs: int | None
    device: str

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.allow_nan = self.metric == "nan_euclidean"
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "index_" in vars(self)

    def _check_params(self) -> None:
        check_choice("algorithm", self.algorithm, ALGORITHMS)
        check_count(self.leaf_size, "The 'leaf_size' parameter")
        if getattr(self, "n_neighbors", None) is not None:
            check_count(self.n_neighbors, "The 'n_neighbors' parameter")
        radius = getattr(self, "radius", None)
        if radius is not None and not (isinstance(radius, Real) and float(radius) >= 0):
            raise ValueError(f"The 'radius' parameter must be a number from 0 up, got {radius!r}.")
        if (
            isinstance(self.metric_params, dict)
            and "p" in self.metric_params
            and self.p is not None
        ):
            warnings.warn(
                "metric_params has a p, so the parameter p is ignored.", SyntaxWarning, stacklevel=4
            )

    def _training_rows(self, X: Any, *, is_first: bool = True) -> Any:
        self._check_params()
        if not is_first:
            return self._queries(() if X is None else X)
        if isinstance(X, NeighborsBase):
            X = X.index_.rows
        elif hasattr(X, "query_radius"):  # a tree, ours or scikit-learn's
            X = X.rows if isinstance(X, Searchable) else X.data
        if is_lazy(X) and has_client() and self.metric != "precomputed":
            return as_dask_rows(X)
        return as_loose_rows(X, "X", self.metric)

    def _store(self, X: Any, rows: Any, *, is_first: bool = True) -> None:
        """Put checked rows in a new index, or in the present one. X gives the column names."""
        if is_first:
            algorithm = "auto" if issparse(rows) else ALGORITHMS[self.algorithm]
            index = _make_index(
                rows,
                _plain_metric(self.metric),
                p=self.p,
                metric_params=self.metric_params,
                algorithm=algorithm,
                device=self.device,
                n_jobs=self.n_jobs,
            )
            check_columns(self, X if hasattr(X, "columns") else rows)
            self.index_ = index
            self.effective_metric_ = self.metric if callable(self.metric) else index.metric.name
            self.effective_metric_params_ = dict(index.metric.params)
        else:
            self.index_.add(rows)
        self.n_samples_fit_ = len(self.index_)

    def _queries(self, X: Any) -> Any:
        """Check queries against the training columns. None, for a self-query, stays None."""
        if "index_" not in self.__dict__:
            raise NotFittedError(
                f"This {type(self).__name__} instance is not fitted yet. Call 'fit' first."
            )
        self.index_._expect(self.n_samples_fit_, self.n_jobs)
        if X is None:
            return None
        if hasattr(X, "columns") or "feature_names_in_" in self.__dict__:
            check_columns(self, X, reset=False, ensure_2d=False)
        return self.index_._accept(X, "X", type(self).__name__)

    def _graph(self, found: Neighbourhoods, mode: str) -> Any:
        values = found.distances if mode == "distance" else np.ones(len(found.ids))
        kind = csr_array if get_config().get("sparse_interface") == "sparray" else csr_matrix
        return kind((values, found.ids, found.starts), (len(found.starts) - 1, self.n_samples_fit_))


class UnsupervisedMixin(NeighborsBase):
    def fit(self, X: Any, y: object = None) -> Self:
        """Store the rows of X. y is ignored."""
        self._store(X, self._training_rows(X))
        return self

    def partial_fit(self, X: Any, y: object = None) -> Self:
        """Store more rows. They are numbered after the earlier ones."""
        is_first = not self.__sklearn_is_fitted__()
        self._store(X, self._training_rows(X, is_first=is_first), is_first=is_first)
        return self


class KNeighborsMixin(NeighborsBase):
    n_neighbors: int

    def _k(self, k: Any, is_self_query: bool) -> int:
        if type(k) is not int or k < 1:
            if not isinstance(k, Integral):
                raise WrongType(f"n_neighbors must be an integer, got {k!r}.")
            k = check_count(k, "n_neighbors")
        if k + is_self_query > self.n_samples_fit_:
            raise ValueError(
                f"Expected n_neighbors {'<' if is_self_query else '<='} n_samples_fit, but "
                f"n_neighbors = {k}, n_samples_fit = {self.n_samples_fit_}."
            )
        return k

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Find the nearest training rows, ordered by distance and then by position.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features), optional
            By default every training row, which is not its own neighbour.
        n_neighbors : int, optional
            By default the estimator's.
        return_distance : bool, default=True

        Returns
        -------
        distances, indices : arrays of shape (n_queries, n_neighbors)
            Only the indices if `return_distance` is false.
        """
        queries = self._queries(X)
        k = self._k(self.n_neighbors if n_neighbors is None else n_neighbors, X is None)
        distances, ids = self.index_._nearest(queries, k)
        return (distances, ids) if return_distance else ids

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """Return `kneighbors` as a CSR matrix of ones or, with `mode="distance"`, of distances."""
        self._queries(None)
        check_choice("mode", mode, GRAPH_MODES)
        return self._graph(Neighbourhoods.of(*self.kneighbors(X, n_neighbors)), mode)


class RadiusNeighborsMixin(NeighborsBase):
    radius: float

    def radius_neighbors(
        self,
        X: Any = None,
        radius: Any = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """Find the training rows within a radius, its edge included.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features), optional
            By default every training row, which is not its own neighbour.
        radius : float or array-like of shape (n_queries,), optional
            By default the estimator's.
        return_distance : bool, default=True
        sort_results : bool, default=False
            Has no effect: results are always ordered by distance and then by position.

        Returns
        -------
        distances, indices : object arrays of shape (n_queries,)
            An array for each query. Only the indices if `return_distance` is false.
        """
        queries = self._queries(X)
        distances, ids = self.index_._lists_within(
            queries, self.radius if radius is None else radius
        )
        return (distances, ids) if return_distance else ids

    def radius_neighbors_graph(
        self,
        X: Any = None,
        radius: Any = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """Return `radius_neighbors` as a CSR matrix of ones or of distances."""
        queries = self._queries(X)
        check_choice("mode", mode, GRAPH_MODES)
        found = self.index_._within(queries, self.radius if radius is None else radius)
        return self._graph(found, mode)
