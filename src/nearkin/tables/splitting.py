"""Folds and samples of a table's rows."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from nearkin._runtime.jit import Array
from nearkin.models.folds import Fold, make_folds
from nearkin.search.copies import group_rows
from nearkin.tables.encoding import Values
from nearkin.tables.recipes import Task

FEWEST_OF_A_CLASS = 50  # that a sample keeps
FEWEST_RECORDS = 10
COINCIDENCE = 0.01  # the chance that a row has a twin, below which twins are one record


def _cells(values: Values) -> Array:
    return np.hstack([values.numbers, values.codes])


def count_among(values: Values, others: Values) -> int:
    """Count the rows that equal one of the others."""
    groups, firsts = group_rows(np.vstack([_cells(others), _cells(values)]))
    return int(np.count_nonzero(firsts[groups[others.size :]] < others.size))


def find_records(values: Values, ids: Array | None) -> Array | None:
    """Give one number to rows that repeat each other or share an id, if there are any."""
    repeats = _find_repeats(values)
    if ids is None:
        return repeats
    records = np.unique(ids, return_inverse=True, equal_nan=False)[1]
    if repeats is not None:
        size = 2 * values.size
        links = csr_array((np.ones(values.size), (records, values.size + repeats)), (size, size))
        records = connected_components(links, directed=False)[1][records]
    return records if len(np.unique(records)) >= FEWEST_RECORDS else repeats


def _find_repeats(values: Values) -> Array | None:
    """Number the distinct rows, if there are equal ones that are too detailed to be so by chance.

    A record that is in a table twice would predict itself from another fold, which no new row can.
    In a table of a few coarse columns, equal rows are different cases, and new rows have twins too.
    """
    cells = _cells(values)
    records, firsts = group_rows(cells)
    if not FEWEST_RECORDS <= len(firsts) < len(cells):
        return None
    chance = float(len(firsts))
    for column in cells.T:
        chance *= np.square(np.unique(column[firsts], return_counts=True)[1] / len(firsts)).sum()
        if chance < COINCIDENCE:
            return records
    return None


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
