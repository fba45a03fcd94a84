"""Scoring votes that are already counted, with any of scikit-learn's scorers."""

import copy
import inspect
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from sklearn.metrics import get_scorer

from nearkin._runtime.jit import Array
from nearkin.search.collectors import NO_IDS

Quick: TypeAlias = Callable[[Array, Array], float]


def _accuracy(truth: Array, outcomes: Array) -> float:
    return np.count_nonzero(truth == outcomes) / len(truth)


def recalls(truth: Array, outcomes: Array, classes: int = 0) -> Array:
    """Return the share of each class's rows that were found; NaN for a class with none."""
    with np.errstate(invalid="ignore"):
        return np.bincount(truth, truth == outcomes, classes) / np.bincount(
            truth, minlength=classes
        )


def _balanced_accuracy(truth: Array, outcomes: Array) -> float:
    shares = recalls(truth, outcomes)
    return float(shares[shares == shares].mean())


def _r2(truth: Array, outcomes: Array) -> float:
    if len(truth) < 2:
        return np.nan
    error, spread = np.square(truth - outcomes).sum(), np.square(truth - truth.mean()).sum()
    return float(1 - error / spread) if spread else float(error == 0)


# scikit-learn takes longer to check a scorer's input than we take to count the votes.
QUICK: dict[tuple[str, bool], Quick] = {
    ("accuracy", True): _accuracy,
    ("balanced_accuracy", True): _balanced_accuracy,
    ("r2", False): _r2,
    ("neg_mean_squared_error", False): lambda truth, means: -np.square(truth - means).mean(),
    ("neg_mean_absolute_error", False): lambda truth, means: -abs(truth - means).mean(),
}


def find_scorer(scoring: Any, is_classifier: bool) -> tuple[Any, Quick | None]:
    """Return scikit-learn's scorer and, if there is one, our quick function for the same score."""
    if not (isinstance(scoring, str) or callable(scoring)):
        raise ValueError(f"scoring must be the name of a scorer or a callable, got {scoring!r}.")
    return get_scorer(scoring), QUICK.get((scoring, is_classifier)) if isinstance(
        scoring, str
    ) else None


class Judge:
    """Scores outcomes for the queries X against y, as `scoring(model, X, y)` would."""

    def __init__(
        self, scoring: Any, model: Any, X: Any, y: Array, sample_weight: Array | None = None
    ) -> None:
        self.model, self.X, self.y = model, X, y
        is_classifier = hasattr(model, "classes_")
        self.scorer, quick = find_scorer(
            scoring or ("accuracy" if is_classifier else "r2"), is_classifier
        )
        names = inspect.signature(self.scorer).parameters  # a user's scorer may take no weights
        is_weighted = sample_weight is not None and "sample_weight" in names
        self.options = {"sample_weight": sample_weight} if is_weighted else {}
        self.quick = quick if y.ndim == 1 and not self.options else None
        if self.quick:
            self.truth = model._codes_of(y) if is_classifier else y.astype(np.float64)

    def score(self, outcomes: Array, totals: Array, **params: Any) -> float:
        """`params` are the model's parameters that gave these outcomes."""
        if self.quick:
            return float(self.quick(self.truth, outcomes[:, 0]))
        model = copy.copy(self.model)
        vars(model).update(params)
        vote = model._vote
        model._vote = lambda X, **options: (
            (outcomes, totals, NO_IDS) if X is self.X else vote(X, **options)
        )
        return float(self.scorer(model, self.X, self.y, **self.options))
