"""The reasons to leave a column out of a model."""

import re

import numpy as np

from nearkin._runtime.jit import Array
from nearkin.tables.columns import Survey, is_constant

USELESS = EMPTY, CONSTANT = "empty", "constant"  # `keep` overrules all other reasons
IDENTIFIER, SHARED_ID, TARGET = "identifier", "identifier of groups", "copy of the target"
ID_NAME = re.compile(r"(?i:(^|[^a-z])(id|uuid))\W*$|[a-z]I[dD]$")
COUNTER_NAME = re.compile(r"(?i)(^|[^a-z])(idx|index|key|no|nr|row)\W*$")
MOSTLY_DISTINCT = 0.9
FEWEST_GROUPS, MOST_IN_A_GROUP = 20, 20  # rows; ids of larger groups are much like categories
FEWEST_TO_BE_A_COPY = 30  # rows, which do not all equal their targets by chance


def objection(found: Survey, is_category: bool, truth: Array | None) -> str | None:
    """`is_category` says that the user has declared it one. `truth` holds the targets."""
    column, values = found.column, found.floats()
    present = values[~np.isnan(values)]
    if not len(present):
        return EMPTY
    if len(present) == len(values) and is_constant(present.min(), present.max()):
        return CONSTANT
    if truth is not None and len(truth) >= FEWEST_TO_BE_A_COPY and _equals(found, truth):
        return TARGET
    are_whole = column.kind == "number" and present[0] % 1 == 0 and not (present % 1).any()
    if is_category or not (are_whole or column.levels):
        return None
    count, distinct = len(present), len(column.levels or np.unique(present))
    is_id = bool(ID_NAME.search(column.name))
    if is_id and max(FEWEST_GROUPS, count / MOST_IN_A_GROUP) <= distinct < count:
        return SHARED_ID
    if distinct <= MOSTLY_DISTINCT * count or count < (10 if column.levels else 5):
        return None
    is_named = is_id or COUNTER_NAME.search(column.name)
    return IDENTIFIER if column.levels or is_named or _is_counted_off(present, distinct) else None


def _is_counted_off(numbers: Array, distinct: int) -> bool:
    """Measurements in so narrow a range would have repeated their values five times as often."""
    low, high, count = numbers.min(), numbers.max(), len(numbers)
    are_years = 1500 <= low <= high <= 2200
    return not are_years and count * count / 2 > 5 * (1 + count - distinct) * (high - low + 1)


def _equals(found: Survey, truth: Array) -> bool:
    if not found.column.levels:
        return truth.dtype.kind in "biuf" and np.array_equal(found.values, truth)
    names = np.strings.lower([*found.column.levels, ""])
    return all(  # the first rows usually decide
        (names[found.values[:rows]] == np.strings.lower(truth[:rows].astype(str))).all()
        for rows in (FEWEST_TO_BE_A_COPY, None)
    )
