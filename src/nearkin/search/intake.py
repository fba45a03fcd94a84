"""Taking in an index's first rows: checked, copied and grouped, in as few passes as can be."""

from typing import Any

import numpy as np

from nearkin._runtime.jit import Array, frozen
from nearkin.search.copies import Copies, as_seen_by, group_copies
from nearkin.search.forms import (
    are_wide_integers,
    is_held,
    is_native,
    narrowest_copy,
    native_type,
    private_copy,
)
from nearkin.search.mapping import is_mapped
from nearkin.search.survey import checked_peak, largest_magnitude, survey
from nearkin.search.transposing import assign
from nearkin.search.validation import canonical_copy


def take_in(given: Any, metric: object, n_jobs: int | None) -> tuple[Any, Copies | None, float]:
    """Return the distinct rows, which rows are their copies, and the largest magnitude.

    The rows are `held`, but for bytes: those need no check, so their copy can wait.
    """
    allows_nan, may_group = metric == "nan_euclidean", metric != "precomputed"
    is_dense, peak = type(given) is np.ndarray, None
    if not is_dense:
        given = canonical_copy(given, metric)
    elif not given.flags.c_contiguous and not is_mapped(given):
        given, peak = _checked_copy(given, None, allows_nan, n_jobs)  # rows compare sooner so
    copies = group_copies(as_seen_by(metric, given), n_jobs) if may_group else None
    picked = copies.firsts if copies else None
    if is_dense and (
        copies or not (is_held(given) or (given.dtype == np.uint8 and is_native(given)))
    ):
        given, peak = _checked_copy(given, picked, allows_nan, n_jobs)
    elif peak is None:
        peak = largest_magnitude(given, "X", allows_nan, n_jobs)
        given = given[picked] if copies else given
    return given, copies, peak


def _checked_copy(
    given: Array, picked: Array | None, allows_nan: bool, n_jobs: int | None
) -> tuple[Array, float]:
    if are_wide_integers(given):
        return narrowest_copy(given, n_jobs, picked)
    dtype, parts = native_type(given.dtype), []
    if dtype == np.uint8:
        return private_copy(given, dtype, n_jobs, picked), 255.0

    def write(target: Array, source: Array) -> None:
        if is_native(source):
            parts.append(survey(frozen(source), target))
        else:
            assign(target, source)
            parts.append(survey(frozen(target), None))

    rows = private_copy(given, dtype, n_jobs, picked, write)
    return rows, checked_peak(given, "X", allows_nan, parts, 0)
