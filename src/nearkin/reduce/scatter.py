"""The scatter matrix of rows as an operator, which is applied but never formed."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nearkin._runtime.jit import Array
from nearkin._runtime.pool import run_all, spans
from nearkin.reduce.products import rough_centre

TASKS = 16  # for any number of threads, so that sums round alike
BLOCK_VALUES = 1 << 17


class Scatter(NamedTuple):
    mean: Array
    total: float
    apply: Callable[[Array], Array]


def dense_scatter(rows: Array, dtype: Any, n_jobs: int | None) -> Scatter:
    length, origin = len(rows), rough_centre(rows).astype(dtype)

    def add_up(term: Callable[[Array], Any]) -> Any:
        def of_span(span: slice) -> Any:
            part = rows[span]
            blocks = spans(len(part), max(BLOCK_VALUES // rows.shape[1], 32))
            with np.errstate(over="ignore", invalid="ignore"):
                centred = (np.subtract(part[block], origin, dtype=dtype) for block in blocks)
                return sum(term(block).astype(np.float64) for block in centred)

        return sum(run_all(of_span, spans(length, -(-length // TASKS)), n_jobs))

    sums = add_up(lambda block: np.stack([block.sum(0), np.einsum("ij,ij->j", block, block)]))
    rest = sums[0] / length

    def apply(vectors: Array) -> Array:
        given = vectors.astype(dtype)
        products = add_up(lambda block: (block @ given).T @ block).T
        return products - length * np.multiply.outer(rest, rest @ vectors)

    return Scatter(origin + rest, _finite(sums[1].sum() - length * (rest @ rest)), apply)


def sparse_scatter(rows: Any) -> Scatter:
    length, width = rows.shape
    mean = np.bincount(rows.indices, rows.data, width) / length
    centred, rest = centre_full_columns(rows, mean)

    def apply(vector: Array) -> Array:
        return centred.T @ (centred @ vector) - rest * (length * (rest @ vector))

    return Scatter(mean, _finite(centred.data @ centred.data - length * (rest @ rest)), apply)


def _finite(total: float) -> float:
    if not np.isfinite(total):
        raise OverflowError
    return float(total)


def centre_full_columns(rows: Any, mean: Array) -> tuple[Any, Array]:
    """Centre the columns that a CSR matrix stores in full, and return the means still to take off.

    Only such a column can have a mean that dwarfs its spread.
    """
    is_full = np.bincount(rows.indices, minlength=rows.shape[1]) == rows.shape[0]
    centred = rows.astype(np.float64)
    centred.data -= (mean * is_full)[rows.indices]
    return centred, mean * ~is_full
