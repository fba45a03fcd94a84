"""Scoring out-of-fold votes, and the figures that put a score in context."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from nearkin._runtime.jit import Array
from nearkin._runtime.pool import spans
from nearkin.models.scoring import find_scorer
from nearkin.search.index import Index
from nearkin.search.sampling import scattered
from nearkin.tables.encoding import Values
from nearkin.tables.recipes import Embedding, Task

CELLS_AT_ONCE = 1 << 22
FEWEST_AT_ONCE, MOST_AT_ONCE = 512, 65_536  # rows
CONTRAST_PROBES = 200


class Votes(NamedTuple):
    """For each row its outcome, in a column, and for classes each one's share."""

    outcomes: Array
    shares: Array

    @staticmethod
    def of(model: Any, embedding: Embedding, values: Values, keep_shares: bool) -> "Votes":
        """Predict in blocks, since points are far wider than values."""
        rows = CELLS_AT_ONCE // len(embedding.encoder.owners)
        parts = []
        for span in spans(values.size, min(max(rows, FEWEST_AT_ONCE), MOST_AT_ONCE)):
            points = embedding.points(values.take(span))
            outcomes, shares, _ = model._vote(points, keep_totals=keep_shares)
            parts.append(Votes(outcomes, shares))
        return Votes.joined(parts)

    @staticmethod
    def joined(parts: list["Votes"]) -> "Votes":
        return Votes(*map(np.concatenate, zip(*parts, strict=True)))


class _CountedRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Shows a scorer votes that are already counted. Its X is their row numbers."""

    def __init__(self, votes: Votes) -> None:
        self.votes = votes

    def predict(self, X: Array) -> Array:
        return self.votes.outcomes[X, 0]


class _CountedClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    def __init__(self, votes: Votes, classes: Array) -> None:
        self.votes, self.classes_ = votes, classes

    def predict(self, X: Array) -> Array:
        return self.classes_[self.votes.outcomes[X, 0]]

    def predict_proba(self, X: Array) -> Array:
        return self.votes.shares[X]


class Examiner:
    """Scores votes on a task's rows all together, so that a fold may lack a rare class."""

    def __init__(self, task: Task, scoring: Any) -> None:
        self.task, self.scoring = task, scoring
        self.scorer, self.quick = find_scorer(scoring, task.classes is not None)
        self.needs_shares = self.quick is None
        self.needs_every_class = scoring != "accuracy"

    def score(self, votes: Votes, rows: Array | None = None) -> float:
        truth, classes = self.task.targets, self.task.classes
        if self.quick:
            chosen = slice(None) if rows is None else rows
            return float(self.quick(truth[chosen], votes.outcomes[chosen, 0]))
        rows = np.arange(len(truth)) if rows is None else rows
        model = _CountedRegressor(votes) if classes is None else _CountedClassifier(votes, classes)
        wanted = truth[rows] if classes is None else classes[truth[rows]]
        try:
            return float(self.scorer(model, rows, wanted))
        except ValueError as error:
            if not isinstance(self.scoring, str):
                raise
            example = "r2" if classes is None else "accuracy or f1_macro"
            raise ValueError(
                f"The scoring {self.scoring!r} cannot judge this target; try {example}. {error}"
            ) from error

    def standard_error(self, votes: Votes, seed: int, resamples: int = 200) -> float:
        """Bootstrap the score: by any groups or records as wholes, else by rows within blocks."""
        rng, task = np.random.default_rng(seed), self.task
        groups = task.records if task.groups is None else task.groups
        labels = task.strata if groups is None and self.needs_every_class else groups
        if labels is None:
            labels = np.zeros(task.size, int)
        blocks = np.unique(labels, return_inverse=True)[1]
        order, sizes = np.argsort(blocks, kind="stable"), np.bincount(blocks)
        starts, lengths = np.repeat(sizes.cumsum() - sizes, sizes), np.repeat(sizes, sizes)

        def resample() -> Array:
            if groups is None:
                return order[starts + (rng.random(task.size) * lengths).astype(int)]
            draws = np.bincount(rng.integers(len(sizes), size=len(sizes)), minlength=len(sizes))
            return np.repeat(np.arange(task.size), draws[blocks])

        with warnings.catch_warnings(action="ignore"):  # the score itself has given them once
            scores = [self.score(votes, resample()) for _ in range(resamples)]
            return float(np.nanstd(scores, ddof=1))

    def baseline(self, whole: Task) -> float:
        """Score always guessing the commonest class, or the mean, of the whole table."""
        if whole.classes is None:
            guess, shares = whole.targets.mean(), np.empty(0)
        else:
            shares = np.bincount(whole.targets) / whole.size
            guess = shares.argmax()
        guesses = np.full((self.task.size, 1), guess)
        return self.score(Votes(guesses, np.broadcast_to(shares, (len(guesses), len(shares)))))


def distance_contrast(index: Index, points: Array) -> float:
    """Return how many times further a typical row is than the nearest different one.

    Near 1, all rows are about equally far apart, and the nearest say little.
    """
    probes = points[scattered(len(points), CONTRAST_PROBES)]
    near = index.query(probes, min(len(points), 32))[0]
    nearest = np.where(near > 0, near, np.inf).min(axis=1)
    among_probes = Index(probes, index.metric.name, algorithm="brute").query(probes, len(probes))[0]
    typical = among_probes.sum(axis=1) / np.count_nonzero(among_probes, axis=1).clip(1)
    # A row with nothing but copies nearby has neighbours as meaningful as can be.
    return float(np.median(np.where(nearest < np.inf, typical / nearest, np.inf)))


def error_bound(errors: Array, coverage: float) -> float:
    """Return the bound that a new error keeps to with this chance, given sorted earlier ones."""
    if not 0 < coverage < 1:
        raise ValueError(f"coverage must lie between 0 and 1, got {coverage!r}.")
    rank = int(np.ceil(coverage * (len(errors) + 1) - 1e-9))
    return float(errors[max(rank, 1) - 1]) if rank <= len(errors) else np.inf
