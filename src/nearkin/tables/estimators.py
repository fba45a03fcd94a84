"""Models that take a raw table, tune themselves, and say how good they are."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from nearkin._runtime.jit import Array
from nearkin.models.base import keep_params
from nearkin.models.scoring import recalls
from nearkin.models.selection import as_choices
from nearkin.models.targets import as_labels, as_values, number_labels
from nearkin.tables.assessment import error_bound
from nearkin.tables.menu import is_auto
from nearkin.tables.model import TableModel
from nearkin.tables.recipes import Task

RARE = 1 / 5  # of the commonest class's rows: below it, accuracy would hide a class's failure
UNEVEN = 2 / 3  # below it, balancing the classes is worth a try


class TableClassifier(ClassifierMixin, TableModel):  # type: ignore[misc]
    """Classify the rows of a raw table: encoding, scaling and tuning happen inside.

    Each of the first six parameters is "auto", one value to fix the choice, or a list to choose
    from. Among near-equal candidates, those listed first and those with the larger k win.

    Parameters
    ----------
    n_neighbors : default tries 1 to 45
    weights : default tries "uniform", "distance" and "triangular"
    metric : "euclidean", "manhattan" or "chebyshev"; default tries the first two
    scaling : "minmax", "standard", "robust" or "none"; default tries all
    projection : "none", "pca" or "lda"; default tries all if the columns make 20 axes or more
    class_weight : None, "balanced" or a dict; default tries "balanced" if classes are uneven
    scoring : str or callable, optional
        A scikit-learn scorer. By default accuracy or, if the rarest class has under a fifth of the
        commonest's rows, balanced accuracy.
    cv : int, default=5
        The number of shuffled folds.
    ignore, categorical, keep : lists of column names
        Columns to leave out, to read as categories, and to use plainly though they look like ids.
    random_state : int, default=0
    n_jobs, device
        As for `Index`.

    Attributes
    ----------
    score_, score_error_, baseline_ : float
        The score on `n_scored_` rows that had no part in choosing or fitting the model that
        predicted them, its standard error, and the score of always guessing. `scoring_` names it.
    recall_ : dict
        The share of each class's rows that were found; NaN if none was scored.
    scored_ : two arrays
        The true and the predicted targets of those rows.
    best_params_ : dict
    trials_ : list of dict
        Every candidate, with its cross-validated score.
    k_scores_ : dict
        The score of each k, the other choices being as made.
    contrast_ : float
        How many times further a typical row is than the nearest. Below 1.5, `notes_` says so.
    columns_, left_out_ : dict
        The kind of each column in use, and the reason for each of the others.
    grouped_by_, not_grouped_by_ : list
        The columns of ids by which rows were kept in one fold, and those where that could not be.
    classes_ : array
    """

    class_weight: Any
    score = TableModel.score

    def __init__(
        self,
        n_neighbors: Any = "auto",
        *,
        weights: Any = "auto",
        metric: Any = "auto",
        scaling: Any = "auto",
        projection: Any = "auto",
        class_weight: Any = "auto",
        scoring: Any = None,
        cv: int = 5,
        ignore: Collection[str] = (),
        categorical: Collection[str] = (),
        keep: Collection[str] = (),
        random_state: Any = 0,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        keep_params(locals())

    def predict_proba(self, X: Any) -> Array:
        """Return each class's share of the votes, in the order of `classes_`."""
        return self._votes(self._read(X), keep_shares=True).shares

    def _read_targets(self, targets: Array) -> tuple[Array, Array | None]:
        classes, codes = number_labels(as_labels(targets))
        if len(classes) < 2:
            raise ValueError(
                f"y holds only 1 class, {classes.tolist()[0]!r}, so there is nothing to learn."
            )
        if len(classes) > max(20, len(codes) // 2):
            raise ValueError(
                f"y holds {len(classes):,} classes in {len(codes):,} rows, so most have a single "
                "row. Amounts need regression."
            )
        return codes, classes

    def _usual_scoring(self, task: Task) -> str:
        return "balanced_accuracy" if _evenness(task) < RARE else "accuracy"

    def _class_weights(self, task: Task) -> list[Any]:
        rule = self.class_weight
        if is_auto(rule):
            return [None, "balanced"] if _evenness(task) < UNEVEN else [None]
        return [rule] if isinstance(rule, Mapping) else as_choices(rule, "class_weight")

    def _review(self, truth: Array, outcomes: Array) -> None:
        shares = recalls(truth, outcomes, len(self.classes_))
        self.recall_ = dict(zip(self.classes_.tolist(), shares.tolist(), strict=True))


def _evenness(task: Task) -> float:
    """A class of a single row cannot be scored, so it has no say."""
    sizes = np.bincount(task.targets)
    return float(sizes.min(where=sizes > 1, initial=sizes.max()) / sizes.max())


class TableRegressor(RegressorMixin, TableModel):  # type: ignore[misc]
    """Predict a number from a raw table: encoding, scaling and tuning happen inside.

    Its parameters and attributes are those of `TableClassifier`, less the ones about classes. The
    default score is R². `errors_` holds the sorted absolute errors on the scored rows.
    """

    score = TableModel.score

    def __init__(
        self,
        n_neighbors: Any = "auto",
        *,
        weights: Any = "auto",
        metric: Any = "auto",
        scaling: Any = "auto",
        projection: Any = "auto",
        scoring: Any = None,
        cv: int = 5,
        ignore: Collection[str] = (),
        categorical: Collection[str] = (),
        keep: Collection[str] = (),
        random_state: Any = 0,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        keep_params(locals())

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Array:
        """Return a low and a high column that hold the true value for this share of new rows.

        All intervals have one width, a quantile of `errors_`. It is infinite if there are too few
        of those to vouch for the coverage.
        """
        predictions, reach = self.predict(X), error_bound(self.errors_, coverage)
        return np.column_stack([predictions - reach, predictions + reach])

    def _read_targets(self, targets: Array) -> tuple[Array, Array | None]:
        return as_values(targets), None

    def _usual_scoring(self, task: Task) -> str:
        return "r2"

    def _review(self, truth: Array, outcomes: Array) -> None:
        self.errors_ = np.sort(abs(truth - outcomes))
