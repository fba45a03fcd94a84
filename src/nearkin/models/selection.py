"""Choosing k, the weighting and the metric by cross-validation, with one search for every k."""

from collections.abc import Iterable
from itertools import product
from typing import Any, Self

import numpy as np
from scipy.stats import rankdata
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.model_selection import LeaveOneOut
from sklearn.utils.validation import check_is_fitted

from nearkin._runtime.blocks import computed
from nearkin._runtime.jit import Array
from nearkin._runtime.pool import run_all
from nearkin.models.base import keep_params
from nearkin.models.classifiers import KNeighborsClassifier
from nearkin.models.folds import make_folds
from nearkin.models.regressors import KNeighborsRegressor
from nearkin.models.scoring import Judge
from nearkin.models.targets import as_sample_weights, as_targets
from nearkin.models.weighting import check_weights
from nearkin.search.validation import as_rows, check_count

USUAL_KS = range(1, 31)
SEARCHED = ("metric", "n_neighbors", "weights")
SEARCH_SETTINGS = ("cv", "scoring", "random_state")


def as_choices(value: Any, name: str) -> list[Any]:
    """Read a parameter that is one value or several."""
    choices = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not choices:
        raise ValueError(f"The {name!r} parameter lists no value to try.")
    return choices


class NeighborsCV(BaseEstimator):  # type: ignore[misc]
    _plain: Any  # the estimator whose parameters are chosen

    n_neighbors: Any
    weights: Any
    metric: Any
    cv: Any
    scoring: Any
    random_state: Any
    n_jobs: int | None

    def __sklearn_tags__(self) -> Any:
        return self._estimator(metric=as_choices(self.metric, "metric")[0]).__sklearn_tags__()

    def _estimator(self, **chosen: Any) -> Any:
        left_out = (*SEARCHED, *SEARCH_SETTINGS)
        fixed = {
            name: value
            for name, value in self.get_params(deep=False).items()
            if name not in left_out
        }
        return self._plain(**fixed, **chosen)

    def fit(self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None) -> Self:
        """Score every candidate, then fit the best on all rows.

        `groups` goes to the splitter; with a number of folds, it keeps each group in one fold.
        `sample_weight` scales both votes and scores.
        """
        X = computed(X)  # the folds are cut in memory
        metrics = as_choices(self.metric, "metric")
        ks = USUAL_KS if self.n_neighbors is None else as_choices(self.n_neighbors, "n_neighbors")
        settings = list(
            product(
                [check_count(k, "n_neighbors") for k in ks], as_choices(self.weights, "weights")
            )
        )
        for _, weights in settings:
            check_weights(weights)
        # Fitting on all the rows checks them, and serves for leave-one-out and for the result.
        models = (self._estimator(metric=metric).fit(X, y, sample_weight) for metric in metrics)
        rows = as_rows(X, "X", metrics[0])
        targets = as_targets(y, rows.shape[0], type(self).__name__)
        if is_classifier(self) and targets.shape[1:] == (1,):
            targets = targets[:, 0]
        if len(targets) < 2:
            raise ValueError("Cross-validation needs at least 2 rows, got 1 sample.")
        heft = None if sample_weight is None else as_sample_weights(sample_weight, len(targets))
        folds, blocks, best = None, [], None
        for model in models:
            folds = folds or self._folds(model, targets, groups)
            blocks.append(
                np.column_stack(
                    [self._score_fold(model, rows, targets, heft, fold, settings) for fold in folds]
                )
            )
            means = np.nan_to_num(blocks[-1].mean(axis=1), nan=-np.inf)
            if best is None or means.max() > best[0]:
                best = means.max(), model, settings[means.argmax()]
        assert best is not None
        if best[0] == -np.inf:
            raise ValueError(
                "No candidate could be scored: each k exceeds a training fold, or all are NaN."
            )
        candidates = [
            dict(zip(SEARCHED, (metric, *setting), strict=True))
            for metric in metrics
            for setting in settings
        ]
        self._record(
            candidates,
            np.concatenate(blocks),
            best[1].set_params(n_neighbors=best[2][0], weights=best[2][1]),
        )
        return self

    def _folds(self, model: Any, targets: Array, groups: Any) -> list[Any]:
        if isinstance(self.cv, LeaveOneOut) or (isinstance(self.cv, str) and self.cv == "loo"):
            if groups is not None:
                raise ValueError("cv='loo' cannot keep groups together. Use LeaveOneGroupOut.")
            return [None]
        strata = model._codes_of(targets) if is_classifier(self) and targets.ndim == 1 else None
        return make_folds(
            5 if self.cv is None else self.cv, targets, strata, groups, self.random_state
        )

    def _score_fold(
        self,
        model: Any,
        rows: Any,
        targets: Array,
        heft: Array | None,
        fold: Any,
        settings: list[Any],
    ) -> Array:
        """Score each k and weighting on one fold or, for None, by leaving each row out in turn."""
        queries = None
        if fold is not None:
            train, test = fold
            if model.metric == "precomputed":
                rows = rows[:, train]
            model = self._estimator(metric=model.metric)
            model.fit(rows[train], targets[train], None if heft is None else heft[train])
            queries, targets, heft = (
                model._queries(rows[test]),
                targets[test],
                None if heft is None else heft[test],
            )
        available = model.n_samples_fit_ - (fold is None)
        count = model._count(queries, min(max(k for k, _ in settings), available))
        judge = Judge(self.scoring, model, queries, targets, heft)

        def score(setting: tuple[int, Any]) -> float:
            k, weights = setting
            if k > available:
                return np.nan
            election = count.election(k, weights)
            outcomes, totals = model._decide(election, count.poll.own_ids, not judge.quick)
            return judge.score(outcomes, totals, n_neighbors=k, weights=weights)

        is_worth_threads = judge.quick and len(targets) > 500
        return np.array(run_all(score, settings, self.n_jobs if is_worth_threads else 1))

    def _record(self, candidates: list[dict[str, Any]], scores: Array, best: Any) -> None:
        """Set the fitted attributes from each candidate's score on each fold."""
        means = scores.mean(axis=1)
        ranks = rankdata(-np.nan_to_num(means, nan=-np.inf), method="min").astype(np.int32)
        self.cv_results_ = {
            **{
                f"param_{name}": np.fromiter(
                    (each[name] for each in candidates), int if name == "n_neighbors" else object
                )
                for name in SEARCHED
            },
            "params": candidates,
            **{f"split{fold}_test_score": column for fold, column in enumerate(scores.T)},
            "mean_test_score": means,
            "std_test_score": scores.std(axis=1),
            "rank_test_score": ranks,
        }
        self.best_index_, self.n_splits_ = int(ranks.argmin()), scores.shape[1]
        self.best_params_ = candidates[self.best_index_]
        self.best_score_ = float(means[self.best_index_])
        self.best_estimator_ = best

    @property
    def _best(self) -> Any:
        check_is_fitted(self)
        return self.best_estimator_

    @property
    def n_features_in_(self) -> int:
        return self._best.n_features_in_

    @property
    def feature_names_in_(self) -> Array:
        return self._best.feature_names_in_

    def predict(self, X: Any) -> Array:
        return self._best.predict(X)

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        return self._best.kneighbors(X, n_neighbors, return_distance)


class KNeighborsClassifierCV(ClassifierMixin, NeighborsCV):  # type: ignore[misc]
    """A `KNeighborsClassifier` that chooses its k, weighting and metric.

    One search for each fold and metric scores every k and weighting. The scores are those that
    `GridSearchCV` gives over `KNeighborsClassifier`, and of equal candidates the first wins.

    Parameters
    ----------
    n_neighbors : int or list, default=1 to 30
        A k above the rows of a training fold scores NaN.
    weights : one weighting or a list, default=("uniform", "distance")
    metric : one metric or a list, default="minkowski"
    cv : int, "loo", a scikit-learn splitter, or a list of (train, test), default=5
        A number means shuffled folds, stratified for classes. "loo" predicts each row from all the
        others, and scores these predictions together.
    scoring : str or callable, optional
        Any scikit-learn scorer. By default accuracy, and R² for a regressor.
    random_state : int, default=0
        Seeds the folds.
    algorithm, p, metric_params, n_jobs, device, ties, class_weight
        As for `KNeighborsClassifier`.

    Attributes
    ----------
    best_params_, best_score_, best_index_, best_estimator_, cv_results_, n_splits_
        As in `GridSearchCV`. `best_score_` is the best of many, so it flatters the model a little;
        `TableClassifier.score_` does not.
    """

    _plain = KNeighborsClassifier

    def __init__(
        self,
        n_neighbors: Any = None,
        *,
        weights: Any = ("uniform", "distance"),
        metric: Any = "minkowski",
        cv: Any = 5,
        scoring: Any = None,
        random_state: Any = 0,
        algorithm: str = "auto",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        ties: str = "share",
        class_weight: Any = None,
        device: str = "cpu",
    ) -> None:
        keep_params(locals())

    @property
    def classes_(self) -> Any:
        return self._best.classes_

    def predict_proba(self, X: Any) -> Any:
        return self._best.predict_proba(X)


class KNeighborsRegressorCV(RegressorMixin, NeighborsCV):  # type: ignore[misc]
    """A `KNeighborsRegressor` that chooses its k, weighting and metric.

    Its parameters and attributes are those of `KNeighborsClassifierCV`, less `class_weight`.
    """

    _plain = KNeighborsRegressor

    def __init__(
        self,
        n_neighbors: Any = None,
        *,
        weights: Any = ("uniform", "distance"),
        metric: Any = "minkowski",
        cv: Any = 5,
        scoring: Any = None,
        random_state: Any = 0,
        algorithm: str = "auto",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        ties: str = "share",
        device: str = "cpu",
    ) -> None:
        keep_params(locals())
