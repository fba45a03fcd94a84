"""Rows that belong together, so that none may help to predict another: repeats, and shared ids."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from nearkin._runtime.jit import Array
from nearkin.search.copies import group_rows
from nearkin.tables.cells import tidy
from nearkin.tables.columns import category_keys
from nearkin.tables.encoding import Values
from nearkin.tables.frames import as_series
from nearkin.tables.objections import FEWEST_IDS, ID_NAME

FEWEST_RECORDS = 10
COINCIDENCE = 0.01  # the chance that a row has a twin, below which twins are one record
LARGEST_SHARE = 0.2  # of the rows in one record, which would be a fold of its own


def _cells(values: Values) -> Array:
    return np.hstack([values.numbers, values.codes])


def count_among(values: Values, others: Values) -> int:
    """Count the rows that equal one of the others."""
    groups, firsts = group_rows(np.vstack([_cells(others), _cells(values)]))
    return int(np.count_nonzero(firsts[groups[others.size :]] < others.size))


class Records(NamedTuple):
    numbers: Array | None = None  # by row, unless each is a record of its own
    grouped_by: Sequence[str] = ()  # the columns of ids that joined rows
    not_grouped_by: Sequence[str] = ()  # those that would have left nothing to test on


def find_records(
    values: Values, labels: Array | None, table: Mapping[str, Any], exempt: Collection[str | None]
) -> Records:
    """`labels` number any classes. Of ids that cannot all be heeded, the finer come first."""
    named = (name for name in sorted(table) if ID_NAME.search(name) and name not in exempt)
    shared = {name: ids for name in named if (ids := _shared_ids(name, table[name])) is not None}
    records, heeded = _find_repeats(values), list[str]()
    for name in sorted(shared, key=lambda name: -len(np.unique(shared[name]))):
        joined = shared[name] if records is None else _joined(records, shared[name])
        if _can_be_folded(joined, labels):
            records, heeded = joined, [*heeded, name]
    return Records(records, sorted(heeded), [name for name in shared if name not in heeded])


def _can_be_folded(records: Array, labels: Array | None) -> bool:
    """A class of one record is never both learnt and tested, as where ids number the classes."""
    if np.bincount(records).max() > LARGEST_SHARE * len(records):
        return False
    if labels is None:
        return True
    pairs = group_rows(np.column_stack([labels, records])).firsts
    return bool(np.mean(np.bincount(labels[pairs])[labels] > 1) >= 0.5)


def _shared_ids(name: str, cells: Any) -> Array | None:
    """Number the ids, if there are many and some repeat. A row without one gets its own."""
    try:
        series = as_series(name, cells)
    except ValueError:  # an ignored column may hold anything
        return None
    if series.dtype.is_nested():
        return None
    if series.dtype.is_float():
        series = series.fill_nan(None)
    elif series.dtype in (pl.String, pl.Categorical, pl.Enum):
        series = category_keys(tidy(series.cast(pl.String)))
    ids = series.rank("dense").fill_null(0).to_numpy().astype(np.int64)
    sizes = np.bincount(ids)
    is_real = sizes <= LARGEST_SHARE * len(ids)  # or else a word or a number for "none"
    is_real[0] = False
    if np.count_nonzero(is_real) < FEWEST_IDS or sizes[is_real].max() == 1:
        return None
    return np.where(is_real[ids], ids, len(sizes) + np.arange(len(ids)))


def _joined(first: Array, second: Array) -> Array:
    """Give one number to rows that either numbering links, by however many steps."""
    border = first.max() + 1
    size = border + second.max() + 1
    links = csr_array((np.ones(len(first)), (first, border + second)), (size, size))
    return connected_components(links, directed=False)[1][first]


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
