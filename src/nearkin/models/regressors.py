"""Regression by the mean of the neighbours' targets."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin

from nearkin._runtime.jit import Array
from nearkin.metrics.names import MetricName
from nearkin.models.base import keep_params
from nearkin.models.counting import Decision
from nearkin.models.growing import appended
from nearkin.models.supervised import KVoting, RadiusVoting, SupervisedBase
from nearkin.models.targets import as_values
from nearkin.models.voting import Ballots, average
from nearkin.models.weighting import Weights
from nearkin.search.collectors import NO_IDS


class Averaging(RegressorMixin, SupervisedBase):  # type: ignore[misc]
    """A ballot holds a row's weighted targets and, in the last column, its weight."""

    _targets: Array
    _sums: Array  # of all ballots

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = self.metric == "precomputed"
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Store the rows of X and their targets y: one column, or one for each output.

        `sample_weight` scales each row's vote. It does not change which rows are the neighbours.
        """
        self._learn(X, y, sample_weight, is_first=True)
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Store more rows."""
        self._learn(X, y, sample_weight, is_first=not self.__sklearn_is_fitted__())
        return self

    def predict(self, X: Any) -> Array:
        """Return each row's target. With `X=None`, that of each training row, by the others."""
        means, _, lonely = self._vote(X)
        if len(lonely):
            message = (
                "One or more samples have no neighbors within specified radius; predicting NaN."
            )
            warnings.warn(message, stacklevel=2)
            means[lonely] = np.nan
        return means if self._targets.ndim == 2 else means.ravel()

    def _deciding(self, totals: Array, spreads: Array, own_ids: Array = NO_IDS) -> Decision:
        return average, (totals, self._sums, np.empty((len(totals), self._columns - 1)))

    def _training_targets(self) -> tuple[Array, Array]:
        """Return each row's targets, and its sample weight."""
        return self._targets, self._ballots.values[:, -1]

    def _read_targets(
        self, targets: Array, weights: Array, is_first: bool, **options: Any
    ) -> dict[str, Any]:
        if not is_first and targets.shape[1:] != self._targets.shape[1:]:
            raise ValueError(
                f"Rows of y must keep shape {self._targets.shape[1:]}, not {targets.shape[1:]}."
            )
        targets = as_values(targets)
        outputs = targets.reshape(len(targets), -1)
        values = np.empty((len(outputs), outputs.shape[1] + 1))
        np.multiply(outputs, weights[:, None], out=values[:, :-1])
        values[:, -1] = weights
        sums = np.array([column.sum() for column in values.T])
        if not is_first:
            targets, values = (
                appended(self._targets, targets),
                appended(self._ballots.values, values),
            )
        return {
            "_targets": targets,
            "_sums": sums if is_first else sums + self._sums,
            "_ballots": Ballots(np.broadcast_to(np.arange(values.shape[1]), values.shape), values),
            "_columns": values.shape[1],
        }


class KNeighborsRegressor(Averaging, KVoting):
    """Predict the weighted mean of the k nearest training rows' targets.

    Parameters
    ----------
    n_neighbors, weights, algorithm, leaf_size, p, metric, metric_params, n_jobs, device
        As for `KNeighborsClassifier`.
    ties : {"share", "first"}, default="share"
        With "share", all rows tied at the k-th distance share the remaining weight. "first" takes
        the first k rows.
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Weights = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float = 2,
        metric: MetricName = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        ties: str = "share",
        device: str = "cpu",
    ) -> None:
        keep_params(locals())


class RadiusNeighborsRegressor(Averaging, RadiusVoting):
    """Predict the weighted mean target of the training rows within a radius, or NaN if none is.

    Parameters
    ----------
    radius, weights, algorithm, leaf_size, p, metric, metric_params, n_jobs, device
        As for `RadiusNeighborsClassifier`.
    """

    def __init__(
        self,
        radius: float = 1.0,
        *,
        weights: Weights = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float = 2,
        metric: MetricName = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        keep_params(locals())
