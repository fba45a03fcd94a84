"""Checking targets and sample weights, and numbering class labels."""

import math
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.exceptions import DataConversionWarning

from nearkin._runtime.jit import Array, frozen, kernel, unsigned
from nearkin.search.copies import group_rows
from nearkin.search.validation import unframed

FEWEST_TO_HASH = 4096  # labels
SMALL_LABELS = 1024
LARGEST = 1e100  # target or weight: sums of their products stay finite


def as_targets(y: Any, count: int, owner: str) -> Array:
    """Return y as a 1-D or 2-D array with `count` rows."""
    if y is None:
        raise ValueError(
            f"This {owner} estimator requires y to be passed, but the target y is None."
        )
    targets = np.asarray(y.toarray() if issparse(y) else unframed(y))
    if targets.ndim not in (1, 2) or 0 in targets.shape[1:]:
        raise ValueError(
            f"y must have one value or one row for each sample, got shape {targets.shape}."
        )
    if len(targets) != count:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: "
            f"X has {count}, y has {len(targets)}."
        )
    if targets.dtype.kind == "c":
        raise ValueError("Complex data not supported in y.")
    return targets


def as_values(targets: Array) -> Array:
    try:
        values = targets.astype(np.float64)
    except (ValueError, TypeError) as error:
        raise ValueError(f"A regressor needs numbers in y: {error}") from error
    if not (abs(values) <= LARGEST).all():
        raise ValueError(f"Input y contains NaN, infinity or a magnitude above {LARGEST:g}.")
    return values


def as_labels(targets: Array) -> Array:
    if targets.ndim == 2 and targets.shape[1] == 1:
        message = "A column-vector y was passed when a 1d array was expected; it is read as one."
        warnings.warn(message, DataConversionWarning, stacklevel=4)
        targets = targets[:, 0]
    if targets.dtype.kind == "f" and (as_values(targets) % 1).any():
        raise ValueError(
            "Unknown label type: continuous. y holds fractions, which suit a regressor; if they "
            "are classes, pass them as strings."
        )
    return targets


def as_sample_weights(sample_weight: Any, count: int) -> Array:
    if sample_weight is None:
        return np.broadcast_to(1.0, count)
    weights = np.array(sample_weight, np.float64)
    if weights.ndim == 0:
        weights = np.full(count, weights)
    if weights.shape != (count,):
        raise ValueError(f"sample_weight must have shape ({count},), got {weights.shape}.")
    if not ((weights >= 0) & (weights <= LARGEST)).all():
        raise ValueError(f"sample_weight cannot be negative, NaN or above {LARGEST:g}.")
    return weights


def _is_missing(label: Any) -> bool:
    return label is None or str(label == label) != "True"  # pandas' NA is neither equal nor unequal


@kernel
def _mark_small(labels: Array, is_present: Array) -> bool:
    """Note the labels that occur, and tell whether there was room for them all."""
    for label in labels:
        if unsigned(label) >= unsigned(len(is_present)):
            return False
        is_present[unsigned(label)] = True
    return True


def _unique(labels: Array) -> tuple[Array, Array]:
    """Look small whole numbers up in a table. Of many other labels, sort only one of each."""
    if labels.dtype == np.int64:
        is_present = np.zeros(SMALL_LABELS, bool)
        if _mark_small(frozen(np.ascontiguousarray(labels)), is_present):
            classes = np.flatnonzero(is_present)
            is_gapless = is_present[: len(classes)].all()
            return classes, labels.copy() if is_gapless else (is_present.cumsum() - 1).take(labels)
    if len(labels) < FEWEST_TO_HASH or labels.dtype.kind not in "biufSU" or not labels.itemsize:
        return np.unique(labels, return_inverse=True)
    cells = np.ascontiguousarray(labels)[:, None]
    groups, firsts = group_rows(cells.view(f"u{math.gcd(labels.itemsize, 8)}"), None)
    classes, places = np.unique(labels[firsts], return_inverse=True)
    return classes, places.take(groups)


def number_labels(labels: Array, name: str = "y") -> tuple[Array, Array]:
    """Return the sorted classes, and each label's place among them."""
    if labels.dtype != object:
        classes, codes = _unique(labels)
        has_gaps = bool((classes != classes).any())
    else:
        distinct = set(labels)
        has_gaps = any(map(_is_missing, distinct))
        try:
            ordered = sorted(distinct)
        except TypeError:  # labels of mixed or unordered types
            ordered = sorted(distinct, key=lambda label: (type(label).__name__, repr(label)))
        places = {label: place for place, label in enumerate(ordered)}
        classes = np.fromiter(ordered, object, len(ordered))
        codes = np.fromiter(map(places.__getitem__, labels), np.intp, len(labels))
    if has_gaps:
        raise ValueError(f"Input {name} contains NaN or another missing label.")
    return classes, codes


def class_weights(rule: Any, classes: Array, masses: Array) -> Array:
    """Weigh each class, given the sum of its rows' sample weights."""
    if rule is None:
        return np.ones(len(classes))
    if isinstance(rule, str) and rule == "balanced":
        return masses.sum() / np.count_nonzero(masses) / np.where(masses > 0, masses, np.inf)
    if not isinstance(rule, Mapping):
        raise ValueError(
            f"The 'class_weight' parameter must be None, 'balanced' or a dict, got {rule!r}."
        )
    known = set(classes)
    # A fold may lack a class, so a spare key is an error only beside a class without one.
    if not known >= rule.keys() and not known <= rule.keys():
        raise ValueError(f"class_weight names {list(rule.keys() - known)}, which y does not hold.")
    weights = np.array([rule.get(label, 1.0) for label in classes], np.float64)
    if not ((weights >= 0) & (weights <= LARGEST)).all() or not weights @ masses:
        raise ValueError("class_weight must be finite, not negative, and not zero for every class.")
    return weights
