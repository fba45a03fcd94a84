"""Cutting rows into folds for cross-validation."""

import warnings
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    StratifiedGroupKFold,
    StratifiedKFold,
    check_cv,
)

from nearkin._runtime.jit import Array

Fold: TypeAlias = tuple[Array, Array]


def make_folds(cv: Any, y: Array, strata: Array | None, groups: Any, seed: Any) -> list[Fold]:
    """Return training and test rows. A number of folds means shuffled, and stratified if it can."""
    rows = np.empty((len(y), 0))
    if not isinstance(cv, Integral):
        splits = check_cv(cv).split(rows, y, groups)
        return [(np.arange(len(y))[train], np.arange(len(y))[test]) for train, test in splits]
    is_stratified = strata is not None and np.bincount(strata).max() >= cv
    if groups is None:
        splitter = StratifiedKFold if is_stratified else KFold
    else:
        splitter = StratifiedGroupKFold if is_stratified else GroupKFold
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")  # some folds do without it
        folds = splitter(cv, shuffle=True, random_state=seed).split(rows, strata, groups)
        return [(train, test) for train, test in folds if len(train) and len(test)]
