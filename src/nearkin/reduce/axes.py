"""The principal axes of a set of rows, by a solver that suits its shape."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg
from scipy.sparse.linalg import LinearOperator

from nearkin._runtime.blocks import call_or_delay, chunk_spans, computed, fold, is_lazy
from nearkin._runtime.jit import Array
from nearkin._runtime.pool import spans
from nearkin.reduce.eigen import MOST_FOR_DIRECT, block_width, largest_eigenpairs, try_blocks
from nearkin.reduce.products import Moments
from nearkin.reduce.scatter import dense_scatter, sparse_scatter
from nearkin.search.validation import as_dense_rows

MOST_FOR_GRAM = 12_000  # above this size, the matrix of products is never formed
MOST_FOR_FLOAT64 = 8  # columns, which fit one register either way
FEWEST_PASSES, MOST_PASSES = 8, 20
BLOCK_VALUES = 1 << 22


class Axes(NamedTuple):
    mean: Array
    axes: Array  # a unit row for each, the widest first
    squares: Array  # the sum of the rows' squared deviations along each
    total: float  # the same over all directions
    moments: Moments | None = None  # if the solver formed them


def principal_axes(rows: Any, count: int, n_jobs: int | None, *, is_careful: bool = True) -> Axes:
    """Find the `count` widest axes of dense, CSR or Dask rows.

    Products square the rows' condition. If `is_careful`, axes too narrow to show in them are found
    again in higher precision.
    """
    if is_lazy(rows):
        found = axes_of(moments_of(rows, n_jobs), count)
        return _refined(found, rows, count) if is_careful else found
    is_dense, size = isinstance(rows, np.ndarray), min(rows.shape)
    if is_dense and (quick := _by_few_passes(rows, count, n_jobs)):
        return quick
    if count < size // 4 and size > (MOST_FOR_GRAM if is_dense else MOST_FOR_DIRECT // 4):
        return _by_iteration(rows, count, n_jobs)
    if not is_dense:
        return _of_sparse(rows, count, n_jobs)
    solve = _of_tall if len(rows) >= rows.shape[1] else _of_wide
    if rows.dtype == np.float32 and size > MOST_FOR_FLOAT64:
        found = solve(rows, count, np.float32, n_jobs)
        if not is_careful or _is_resolved(found, len(rows), 1e-4):
            return found
    found = solve(rows, count, np.float64, n_jobs)
    return _refined(found, rows, count) if is_careful else found


def _is_resolved(found: Axes, length: int, resolution: float) -> bool:
    last = min(len(found.squares), max(length - 1, 1)) - 1  # n rows span n - 1 directions
    return bool(found.squares[last] >= resolution * found.squares[0])


def _refined(found: Axes, rows: Any, count: int) -> Axes:
    """If need be, take singular values of the triangular factor, which squares nothing."""
    if _is_resolved(found, len(rows), 1e-11):
        return found
    width = rows.shape[1]
    blocks = _blocks(rows, max(4 * width, BLOCK_VALUES // 16 // width))
    factor = computed(
        fold(_factor, (call_or_delay(_centred_factor, block, found.mean) for block in blocks))
    )
    _, lengths, axes = np.linalg.svd(factor, full_matrices=False)
    squares = lengths**2
    return Axes(found.mean, axes[:count], squares[:count], float(squares.sum()), found.moments)


def _factor(*parts: Array) -> Array:
    rows = np.vstack(parts)
    width = rows.shape[1]
    return linalg.qr(rows, mode="r")[0][:width].copy() if len(rows) > width else rows


def _centred_factor(rows: Array, mean: Array) -> Array:
    return _factor(rows - mean)


def _blocks(rows: Any, size: int) -> Iterator[Any]:
    """Yield a Dask array's own chunks, or blocks of this size."""
    blocks = chunk_spans(rows) if is_lazy(rows) else spans(rows.shape[0], size)
    return (rows[block] for block in blocks)


def axes_of(moments: Moments, count: int, dtype: Any = np.float64) -> Axes:
    squares, vectors = largest_eigenpairs(moments.scatter, count, dtype)
    return Axes(
        moments.mean, vectors.T, squares, max(float(np.trace(moments.scatter)), 0.0), moments
    )


def _of_tall(rows: Array, count: int, dtype: Any, n_jobs: int | None) -> Axes:
    return axes_of(Moments.of(rows, dtype, n_jobs), count, dtype)


def _of_wide(rows: Array, count: int, dtype: Any, n_jobs: int | None) -> Axes:
    """Decompose the rows' products with each other, which are fewer than those of the columns."""
    blocks = spans(rows.shape[1], max(BLOCK_VALUES // 4 // len(rows), 1024))
    mean, gram = np.empty(rows.shape[1]), np.zeros((len(rows), len(rows)))
    for block in blocks:
        # Taking a row off first leaves small values, whose mean loses nothing.
        centred = np.subtract(rows[:, block], rows[0, block], dtype=dtype)
        shift = np.ones(len(rows), dtype) @ centred / len(rows)
        centred -= shift
        mean[block] = rows[0, block] + shift.astype(np.float64)
        gram += centred @ centred.T
    squares, weights = largest_eigenpairs(gram, count, dtype)
    weights = np.ascontiguousarray((weights - weights.mean(axis=0)).T, dtype)
    axes = np.hstack(
        [
            weights @ np.subtract(rows[:, block], mean[block].astype(dtype), dtype=dtype)
            for block in blocks
        ]
    )
    return Axes(mean, _unit_rows(axes.astype(np.float64), squares), squares, float(np.trace(gram)))


def _unit_rows(axes: Array, squares: Array) -> Array:
    """Scale axes to length 1. Those along which nothing varies become any that are orthogonal."""
    if squares[-1] > 1e-6 * squares[0]:
        return axes / np.linalg.norm(axes, axis=1, keepdims=True)
    return np.linalg.qr(axes.T)[0].T


def _of_sparse(rows: Any, count: int, n_jobs: int | None) -> Axes:
    """Go dense: a block of rows at a time or, with few rows, just the columns in use."""
    if rows.shape[0] < rows.shape[1]:
        used = np.union1d(rows.indices, np.arange(rows.shape[0]))
        found = principal_axes(rows[:, used].toarray(), count, n_jobs)
        mean, axes = np.zeros(rows.shape[1]), np.zeros((count, rows.shape[1]))
        mean[used], axes[:, used] = found.mean, found.axes
        return Axes(mean, axes, found.squares, found.total)
    return axes_of(moments_of(rows, n_jobs), count)


def moments_of(rows: Any, n_jobs: int | None) -> Moments:
    if isinstance(rows, np.ndarray):
        return Moments.of(rows, np.float64, n_jobs)
    blocks = _blocks(rows, max(BLOCK_VALUES // rows.shape[1], 1024))
    threads = (n_jobs or 1) if is_lazy(rows) else n_jobs  # Dask brings threads of its own
    return computed(
        fold(Moments.merged, (call_or_delay(_block_moments, each, threads) for each in blocks))
    )


def _block_moments(block: Any, n_jobs: int | None) -> Moments:
    return moments_of(as_dense_rows(block, "X"), n_jobs)


def _by_few_passes(rows: Array, count: int, n_jobs: int | None) -> Axes | None:
    """Try to do without the matrix of products, for at most about the time that it takes."""
    passes = min(min(rows.shape) // (10 * block_width(count)), MOST_PASSES)
    if passes < FEWEST_PASSES:
        return None
    dtype, tolerance = (np.float32, 1e-5) if rows.dtype == np.float32 else (np.float64, 1e-10)
    mean, total, apply = dense_scatter(rows, dtype, n_jobs)
    found = try_blocks(apply, rows.shape[1], count, tolerance, passes, is_threaded=True)
    return None if found is None else Axes(mean, found[1].T, found[0], total)


def _by_iteration(rows: Any, count: int, n_jobs: int | None) -> Axes:
    is_dense, width = isinstance(rows, np.ndarray), rows.shape[1]
    mean, total, apply = (
        dense_scatter(rows, np.float64, n_jobs) if is_dense else sparse_scatter(rows)
    )
    if total <= 0:
        return Axes(mean, np.eye(count, width), np.zeros(count), 0.0)
    operator = LinearOperator((width, width), apply, dtype=np.float64)
    squares, vectors = largest_eigenpairs(operator, count)
    return Axes(mean, vectors.T, squares, total)
