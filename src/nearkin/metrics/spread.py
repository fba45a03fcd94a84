"""The statistics that some metrics take from the rows, a block of them at a time."""

from typing import Any

import numpy as np

from nearkin._runtime.blocks import call_or_delay, computed, fold
from nearkin._runtime.jit import Array
from nearkin._runtime.pool import spans

BLOCK_VALUES = 1 << 21


def _median(rows: Array) -> Array:
    return np.sort(rows, axis=0)[len(rows) // 2].astype(np.float64)


def centre_of(rows: Any) -> Array:
    """Find a point amid the rows, so that their offset costs coordinates no precision."""
    if hasattr(rows, "nnz"):
        return np.zeros(rows.shape[1])
    return computed(call_or_delay(_median, rows[:: len(rows) // 64 + 1]))


def _sums(rows: Array, centre: Array, is_full: bool) -> Array:
    """Stack the sums of the deviations on those of their products."""
    deviations = np.subtract(rows, centre, order="C", dtype=np.float64)
    products = deviations.T @ deviations if is_full else (deviations * deviations).sum(axis=0)
    return np.vstack([deviations.sum(axis=0), products])


def covariance_of(rows: Any, metric: str, *, is_full: bool) -> Array:
    """Return the covariance matrix, or its diagonal. How the rows are stored changes no bit."""
    if hasattr(rows, "nnz") or len(rows) < 2:
        raise ValueError(f"The {metric} metric needs its parameter V, or 2 or more dense rows.")
    centre, (count, width) = centre_of(rows), rows.shape
    blocks = spans(count, max(BLOCK_VALUES // width, 4 * width * is_full))
    sums = computed(
        fold(np.add, (call_or_delay(_sums, rows[block], centre, is_full) for block in blocks))
    )
    scatter = (
        sums[1:] - np.outer(sums[0], sums[0]) / count if is_full else sums[1] - sums[0] ** 2 / count
    )
    return scatter / (count - 1)
