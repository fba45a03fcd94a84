"""Classification by the votes of neighbours."""

import copy
import itertools
import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin

from nearkin._runtime.jit import Array
from nearkin.metrics.names import MetricName
from nearkin.models.base import keep_params
from nearkin.models.counting import Decision
from nearkin.models.electing import Candidates, Shortlist, elect, elect_from_many
from nearkin.models.growing import appended
from nearkin.models.supervised import KVoting, RadiusVoting, SupervisedBase
from nearkin.models.targets import as_labels, class_weights, number_labels
from nearkin.models.voting import Ballots, Election, weigh_columns
from nearkin.models.weighting import Weights
from nearkin.search.collectors import NO_IDS
from nearkin.search.single import Shelf
from nearkin.search.validation import WrongType

MANY_CLASSES = 40


class Classifying(ClassifierMixin, SupervisedBase):  # type: ignore[misc]
    class_weight: Any
    classes_: Any
    outputs_2d_: bool
    _classes: list[Array]  # for each output
    _candidates: Candidates
    _masses: Array  # each class's sum of sample weights
    _is_balanced: Array  # for each output

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        tags.classifier_tags.poor_score = self.metric == "precomputed"
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Store the rows of X and their labels y: one column of labels, or one for each output.

        `sample_weight` scales each row's vote. It does not change which rows are the neighbours.
        """
        self._learn(X, y, sample_weight, is_first=True)
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Store more rows. Labels may be new; `classes` adds some that no row has yet."""
        self._learn(X, y, sample_weight, is_first=not self.__sklearn_is_fitted__(), classes=classes)
        return self

    def predict(self, X: Any) -> Array:
        """Return each row's class. With `X=None`, that of each training row, by the others."""
        winners, _, lonely = self._vote(X)
        if self.outputs_2d_:
            labels = np.column_stack(
                [classes[column] for classes, column in zip(self._classes, winners.T, strict=True)]
            )
        else:
            labels = self.classes_[winners.ravel()]
        if len(lonely):
            outliers = np.array(
                self._outlier_labels(lonely), object if labels.dtype == object else None
            )
            labels = labels.astype(np.result_type(labels, outliers))  # a longer string must fit
            labels.reshape(len(labels), -1)[lonely] = outliers
        return labels

    def predict_proba(self, X: Any) -> Any:
        """Return each class's share of the votes: an array, or a list with one for each output."""
        _, shares, lonely = self._vote(X, keep_totals=True)
        outputs = np.split(shares, self._candidates.edges[1:-1], axis=1)
        if len(lonely):
            for output, classes, label in zip(
                outputs, self._classes, self._outlier_labels(lonely), strict=True
            ):
                output[lonely] = classes == label
        return outputs if self.outputs_2d_ else outputs[0]

    def _outlier_labels(self, lonely: Array) -> list[Any]:
        """Return each output's label for queries that have no neighbour."""
        raise NotImplementedError

    def _scales(self) -> Array:
        return self._candidates.weights

    def _columns_held(self, keep_totals: bool) -> int:
        is_lean = self._columns >= MANY_CLASSES and not (keep_totals or self.outputs_2d_)
        return 1 if is_lean else self._columns

    def _decide(self, election: Election, own_ids: Array, keep_totals: bool) -> tuple[Array, Array]:
        if self._columns_held(keep_totals) == self._columns:
            return super()._decide(election, own_ids, keep_totals)
        winners = np.empty((len(election.poll.voters.starts) - 1, 1), np.int64)
        own = self._ballots.columns[own_ids], self._gains(own_ids)
        room = Shortlist.of(self._columns)
        elect_from_many(election, self._candidates, self.ties != "first", *own, room, winners)
        return winners, np.empty(0)

    def _deciding(self, totals: Array, spreads: Array, own_ids: Array = NO_IDS) -> Decision:
        own_columns = self._ballots.columns[own_ids]
        if len(own_ids) and self._is_balanced.any():
            gains = self._gains(own_ids)
            for sums in (totals, spreads):
                sums[np.arange(len(sums))[:, None], own_columns] *= gains
        winners = np.empty((len(totals), len(self._classes)), np.int64)
        is_fair = self.ties != "first"
        return elect, (self._candidates, is_fair, own_columns, totals, spreads, winners)

    def _gains(self, own_ids: Array) -> Array:
        """Return how much more a balanced class weighs without the training row that is asked."""
        masses = self._masses[self._ballots.columns[own_ids]]
        others = masses - self._ballots.values[own_ids]
        is_lighter = self._is_balanced & (others > 0)
        return np.divide(masses, others, np.ones_like(masses), where=is_lighter)

    def _reweighted(self, class_weight: Any) -> Self:
        """Return a copy of a model of one output that decides by other class weights."""
        model, scales = copy.copy(self), class_weights(class_weight, self.classes_, self._masses)
        model._candidates = self._candidates._replace(
            weights=scales, fallback=scales * self._masses
        )
        model._is_balanced, model._shelf = np.array([class_weight == "balanced"]), Shelf()
        return model

    def _codes_of(self, labels: Array) -> Array:
        """Number labels by their places in `classes_`, and unknown ones after those."""
        _, known, codes = _join_labels(self.classes_, self.classes_[:0], labels)
        places = np.arange(max(known.max(), codes.max()) + 1) + len(known)
        places[known] = np.arange(len(known))
        return places[codes]

    def _training_targets(self) -> tuple[Array, Array]:
        """Return each row's places among the classes of each output, and its sample weight."""
        return self._ballots.columns - self._candidates.edges[:-1], self._ballots.values[:, 0]

    def _read_targets(
        self, targets: Array, weights: Array, is_first: bool, **options: Any
    ) -> dict[str, Any]:
        labels = as_labels(targets)
        is_2d, outputs = labels.ndim == 2, labels.reshape(len(labels), -1).T
        if not is_first and len(outputs) != len(self._classes):
            raise ValueError(
                f"y has {len(outputs)} outputs, but the model has {len(self._classes)}."
            )
        earlier = [output[:0] for output in outputs] if is_first else self._classes
        named = options.get("classes")
        declared = earlier if named is None else map(np.asarray, named if is_2d else [named])
        classes, moves, codes = zip(*map(_join_labels, earlier, declared, outputs), strict=True)
        edges = np.array([0, *itertools.accumulate(map(len, classes))])
        columns = np.empty((len(labels), len(outputs)), np.int32)
        for output, own in enumerate(codes):
            np.add(own, edges[output], out=columns[:, output], casting="unsafe")
        ballots = Ballots(columns, np.broadcast_to(weights[:, None], columns.shape))
        sizes, masses = np.zeros(edges[-1], np.int64), np.zeros(edges[-1])
        weigh_columns(ballots, sizes, masses)
        if not is_first:
            moved = np.concatenate(
                [move + edge for move, edge in zip(moves, edges[:-1], strict=True)]
            )
            sizes[moved] += self._candidates.sizes
            masses[moved] += self._masses
            old = self._ballots
            if len(moved) < edges[-1]:
                old = old._replace(columns=moved.astype(np.int32)[old.columns])
            ballots = Ballots(*map(appended, old, ballots))
        rules = (
            self.class_weight
            if isinstance(self.class_weight, list)
            else [self.class_weight] * len(outputs)
        )
        if len(rules) != len(outputs):
            raise ValueError(f"class_weight has {len(rules)} entries for {len(outputs)} outputs.")
        parts = (masses[start:stop] for start, stop in itertools.pairwise(edges))
        scales = np.concatenate(list(map(class_weights, rules, classes, parts)))
        return {
            "classes_": list(classes) if is_2d else classes[0],
            "outputs_2d_": is_2d,
            "_classes": list(classes),
            "_candidates": Candidates(edges, scales, sizes, scales * masses),
            "_masses": masses,
            "_is_balanced": np.array([rule == "balanced" for rule in rules]),
            "_ballots": ballots,
            "_columns": int(edges[-1]),
        }


def _join_labels(earlier: Array, declared: Array, labels: Array) -> tuple[Array, Array, Array]:
    """Return all the classes, and the places among them of the earlier ones and of the labels."""
    if not len(earlier) and not len(declared):
        classes, codes = number_labels(labels)
        return classes, codes[:0], codes
    parts = [earlier, declared, labels]
    kinds = {part.dtype.kind in "SUT" for part in parts if len(part) and part.dtype != object}
    if len(kinds) > 1:
        raise ValueError("Labels mix strings and numbers; give them one type.")
    if {part.dtype.kind for part in parts} == {"i", "u"} and np.result_type(*parts).kind == "f":
        parts = [part.astype(object) for part in parts]  # floats would merge large labels
    classes, codes = number_labels(np.concatenate(parts))
    return classes, codes[: len(earlier)], codes[len(codes) - len(labels) :]


class KNeighborsClassifier(Classifying, KVoting):
    """Classify by a vote of the k nearest training rows.

    Parameters
    ----------
    n_neighbors : int, default=5
    weights : str or callable, default="uniform"
        "uniform", "distance" (its inverse), or a kernel whose bandwidth is the distance of the next
        neighbour: "gaussian", "triangular" or "epanechnikov". A callable gets the distances of a
        batch of queries, one query to a row, and returns weights of the same shape.
    algorithm : {"auto", "kd_tree", "ball_tree", "brute"}, default="auto"
        Affects only speed. "ball_tree" means "auto".
    leaf_size : int, default=30
        Has no effect: leaves are sized for vector instructions.
    p, metric, metric_params, n_jobs, device
        As for `Index`.
    ties : {"share", "first"}, default="share"
        With "share", all rows tied at the k-th distance share the remaining votes, and a tied vote
        goes to the class with the nearer voters, then to the commoner class. "first" takes the
        first k rows and the first label.
    class_weight : "balanced", dict, or a list of them for several outputs, optional
        Scales the votes of each class. "balanced" gives all classes the same total weight.

    Attributes
    ----------
    classes_ : array of shape (n_classes,), or a list of them for several outputs
    index_ : Index
    n_features_in_, feature_names_in_, n_samples_fit_, effective_metric_, effective_metric_params_
        As in scikit-learn.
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
        class_weight: Any = None,
        device: str = "cpu",
    ) -> None:
        keep_params(locals())


class RadiusNeighborsClassifier(Classifying, RadiusVoting):
    """Classify by a vote of the training rows within a radius.

    Parameters
    ----------
    radius : float, default=1.0
        Also the bandwidth of kernel weights.
    outlier_label : a label, one for each output, or "most_frequent", optional
        For queries with no neighbour. By default these raise a ValueError.
    weights, algorithm, leaf_size, p, metric, metric_params, n_jobs, device, ties, class_weight
        As for `KNeighborsClassifier`. A callable `weights` gets an object array that holds an array
        of distances for each query.
    """

    outlier_label: Any
    outlier_label_: list[Any] | None

    def __init__(
        self,
        radius: float = 1.0,
        *,
        weights: Weights = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float = 2,
        metric: MetricName = "minkowski",
        outlier_label: Any = None,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        ties: str = "share",
        class_weight: Any = None,
        device: str = "cpu",
    ) -> None:
        keep_params(locals())

    def _read_targets(
        self, targets: Array, weights: Array, is_first: bool, **options: Any
    ) -> dict[str, Any]:
        learnt = super()._read_targets(targets, weights, is_first, **options)
        return {
            **learnt,
            "outlier_label_": self._resolve_outliers(learnt["_classes"], learnt["_candidates"]),
        }

    def _resolve_outliers(self, outputs: list[Array], candidates: Candidates) -> list[Any] | None:
        rule = self.outlier_label
        if rule is None:
            return None
        if isinstance(rule, str) and rule == "most_frequent":
            votes = np.split(candidates.fallback, candidates.edges[1:-1])
            return [classes[own.argmax()] for classes, own in zip(outputs, votes, strict=True)]
        labels = (
            list(rule) if isinstance(rule, list | tuple | np.ndarray) else [rule] * len(outputs)
        )
        if len(labels) != len(outputs):
            raise ValueError(f"outlier_label has {len(labels)} entries for {len(outputs)} outputs.")
        for classes, label in zip(outputs, labels, strict=True):
            is_text = classes.dtype.kind in "SU"
            if np.ndim(label) or (
                classes.dtype != object and isinstance(label, str | bytes) != is_text
            ):
                raise WrongType(
                    f"outlier_label {label!r} must be a single label like {classes[0]!r}."
                )
        return labels

    def _outlier_labels(self, lonely: Array) -> list[Any]:
        if self.outlier_label_ is None:
            raise ValueError(
                f"No neighbors found for {len(lonely)} rows, first for row {lonely[0]}. Use a "
                "larger radius, or set outlier_label."
            )
        for classes, label in zip(self._classes, self.outlier_label_, strict=True):
            if not (classes == label).any():
                message = f"Outlier label {label} is not in training classes: it gets no share."
                warnings.warn(message, stacklevel=3)
        return self.outlier_label_
