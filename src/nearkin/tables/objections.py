"""The reasons to leave a column out of a model."""

import re

import numpy as np

from nearkin._runtime.jit import Array
from nearkin.tables.columns import Survey, is_constant

USELESS = EMPTY, CONSTANT = "empty", "constant"  # `keep` overrules only the other reasons
IDENTIFIER, TARGET = "identifier", "the target"
ID_NAME = re.compile(r"(?i:(^|[^a-z])(id|uuid))\W*$|[a-z]I[dD]$")
COUNTER_NAME = re.compile(r"(?i)(^|[^a-z])(idx|index|key|no|nr|row)\W*$")
MOSTLY_DISTINCT = 0.9
FEWEST_IDS = 20  # fewer are more like the levels of a category
SMALL_GROUP = 20  # rows


def objection(found: Survey, is_category: bool) -> str | None:
    """`is_category` says that the user has declared it one."""
    column, values = found
    present = values[values >= 0] if column.levels else values[~np.isnan(values)]
    if not len(present):
        return EMPTY
    count = len(present)
    if count == len(values) and is_constant(present.min(), present.max()):
        return CONSTANT
    if column.levels:
        is_unique = len(column.levels) > MOSTLY_DISTINCT * count and count >= 10
        return IDENTIFIER if is_unique and not is_category else None
    if column.kind != "number" or count < 5 or present[0] % 1 or (present % 1).any():
        return None
    distinct = len(np.unique(present))
    if ID_NAME.search(column.name):
        is_identifier = distinct >= min(max(FEWEST_IDS, count / SMALL_GROUP), count)
    else:
        is_identifier = distinct == count and bool(COUNTER_NAME.search(column.name))
    is_identifier |= distinct > MOSTLY_DISTINCT * count and _is_counted_off(present, distinct)
    return IDENTIFIER if is_identifier else None


def _is_counted_off(numbers: Array, distinct: int) -> bool:
    """Measurements in so narrow a range would have repeated their values five times as often."""
    low, high, count = numbers.min(), numbers.max(), len(numbers)
    are_years = 1500 <= low <= high <= 2200
    return not are_years and count * count / 2 > 5 * (1 + count - distinct) * (high - low + 1)
