"""Neighbours without targets: lists of them, and graphs."""

from typing import Any

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from nearkin.metrics.names import MetricName
from nearkin.models.base import (
    GRAPH_MODES,
    KNeighborsMixin,
    NeighborsBase,
    RadiusNeighborsMixin,
    UnsupervisedMixin,
    check_choice,
    keep_params,
)


class NearestNeighbors(KNeighborsMixin, RadiusNeighborsMixin, UnsupervisedMixin):
    """Find the nearest training rows, or those within a radius.

    Parameters
    ----------
    n_neighbors : int, default=5
    radius : float, default=1.0
    algorithm, leaf_size, metric, p, metric_params, n_jobs, device
        As for `KNeighborsClassifier`.
    """

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: MetricName = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        keep_params(locals())


class GraphTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, UnsupervisedMixin):  # type: ignore[misc]
    mode: str

    @property
    def _n_features_out(self) -> int:
        return self.n_samples_fit_

    def _check_params(self) -> None:
        super()._check_params()
        check_choice("mode", self.mode, GRAPH_MODES)


class KNeighborsTransformer(GraphTransformer, KNeighborsMixin):
    """Turn rows into a sparse graph of their nearest training rows.

    Parameters
    ----------
    mode : {"distance", "connectivity"}, default="distance"
        "distance" stores one neighbour more, since a training row counts as its own.
    n_neighbors, algorithm, leaf_size, metric, p, metric_params, n_jobs, device
        As for `KNeighborsClassifier`.
    """

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int = 5,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: MetricName = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        keep_params(locals())

    def transform(self, X: Any) -> Any:
        """Return a CSR matrix with a row for each row of X and a column for each training row."""
        return self.kneighbors_graph(X, self.n_neighbors + (self.mode == "distance"), self.mode)


class RadiusNeighborsTransformer(GraphTransformer, RadiusNeighborsMixin):
    """Turn rows into a sparse graph of the training rows within a radius.

    Parameters
    ----------
    mode : {"distance", "connectivity"}, default="distance"
    radius, algorithm, leaf_size, metric, p, metric_params, n_jobs, device
        As for `NearestNeighbors`.
    """

    def __init__(
        self,
        *,
        mode: str = "distance",
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: MetricName = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        keep_params(locals())

    def transform(self, X: Any) -> Any:
        """Return a CSR matrix with a row for each row of X and a column for each training row."""
        return self.radius_neighbors_graph(X, mode=self.mode)


def kneighbors_graph(
    X: Any,
    n_neighbors: int,
    *,
    mode: str = "connectivity",
    metric: MetricName = "minkowski",
    p: float = 2,
    metric_params: dict[str, Any] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
    device: str = "cpu",
) -> Any:
    """Return the CSR graph of each row's nearest rows. X may be a fitted estimator.

    `include_self="auto"` includes each row itself only in the "connectivity" mode.
    """
    model, queries = _graph_source(
        X, mode, include_self, n_jobs, device, metric=metric, p=p, metric_params=metric_params
    )
    return model.kneighbors_graph(queries, n_neighbors, mode)


def radius_neighbors_graph(
    X: Any,
    radius: float,
    *,
    mode: str = "connectivity",
    metric: MetricName = "minkowski",
    p: float = 2,
    metric_params: dict[str, Any] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
    device: str = "cpu",
) -> Any:
    """Return the CSR graph of the rows within a radius of each row; see `kneighbors_graph`."""
    model, queries = _graph_source(
        X, mode, include_self, n_jobs, device, metric=metric, p=p, metric_params=metric_params
    )
    return model.radius_neighbors_graph(queries, radius, mode)


def _is_same(a: Any, b: Any) -> bool:
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(np.array_equal(a[key], b[key]) for key in a)
    return bool(a == b)


def _graph_source(
    X: Any, mode: str, include_self: bool | str, n_jobs: int | None, device: str, **metric: Any
) -> tuple[Any, Any]:
    """Return a fitted estimator, and the queries that give the graph."""
    if include_self not in (True, False, "auto"):
        raise ValueError(f"include_self must be True, False or 'auto', got {include_self!r}.")
    is_fitted = isinstance(X, NeighborsBase)
    model = X if is_fitted else NearestNeighbors(n_jobs=n_jobs, device=device, **metric).fit(X)
    for name, value in metric.items():
        if is_fitted and not _is_same(value, getattr(model, name)):
            raise ValueError(
                f"Got {value!r} for {name}, but the estimator has {getattr(model, name)!r}."
            )
    has_self = mode == "connectivity" if include_self == "auto" else include_self
    return model, model.index_.rows if has_self else None
