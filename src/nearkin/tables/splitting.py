"""Folds and samples of a table's rows."""

import numpy as np

from nearkin._runtime.jit import Array
from nearkin.models.folds import Fold, make_folds
from nearkin.tables.recipes import Task

FEWEST_OF_A_CLASS = 50  # that a sample keeps


def cut_folds(task: Task, count: int, seed: int) -> list[Fold]:
    if task.records is not None:
        _, firsts, records = np.unique(task.records, return_index=True, return_inverse=True)
        folds = cut_folds(task._replace(records=None).take(firsts), count, seed)
        are_tested = (np.isin(records, test) for _, test in folds)
        return [(np.flatnonzero(~is_tested), np.flatnonzero(is_tested)) for is_tested in are_tested]
    units = task.size if task.groups is None else len(np.unique(task.groups))
    return make_folds(min(count, units), task.targets, task.strata, task.groups, seed)


def sample_of(task: Task, most: int, seed: int) -> Task:
    return task if task.size <= most else task.take(sample_rows(task, most, seed))


def sample_rows(task: Task, most: int, seed: int) -> Array:
    """Pick about `most` rows, each class in proportion, but with enough of a rare one to judge."""
    strata = np.zeros(task.size, int) if task.strata is None else task.strata
    shuffled = np.random.default_rng(seed).permutation(task.size)
    by_class = shuffled[np.argsort(strata[shuffled], kind="stable")]
    sizes = np.bincount(strata)
    fewest = min(FEWEST_OF_A_CLASS, most // 4 // len(sizes))
    quotas = np.maximum(np.ceil(sizes * most / task.size), fewest)
    ranks = np.arange(task.size) - np.repeat(sizes.cumsum() - sizes, sizes)
    return np.sort(by_class[ranks < np.repeat(quotas, sizes)])
