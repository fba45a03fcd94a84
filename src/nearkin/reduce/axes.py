"""The principal axes of a set of rows, by a solver that suits its shape."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse.linalg import LinearOperator

from nearkin._runtime.blocks import call_or_delay, chunk_spans, computed, fold, is_lazy
from nearkin._runtime.jit import Array
from nearkin._runtime.pool import spans
from nearkin.reduce.blas import threads_for
from nearkin.reduce.eigen import (
    MOST_FOR_DIRECT,
    block_width,
    is_few,
    largest_eigenpairs,
    try_blocks,
)
from nearkin.reduce.products import Moments
from nearkin.reduce.scatter import dense_scatter, sparse_scatter
from nearkin.search.copies import group_rows
from nearkin.search.sampling import scattered
from nearkin.search.survey import largest_magnitude
from nearkin.search.validation import as_dense_rows, is_sparse

MOST_FOR_GRAM = 12_000  # above this size, the matrix of products is never formed
MOST_FOR_FLOAT64 = 8  # columns, which fit one register either way
FLOAT32_RESOLUTION = 1e-4  # the least share of the widest axis's variance that shows well
LEAST_FLOAT32_SQUARE = 1e-25  # on average; those of the narrow axes are still far from underflow
FEW_PRODUCTS = 1 << 22  # are done in float64 before float32 has been judged
FEWEST_PASSES, MOST_PASSES = 8, 20
BLOCK_VALUES = 1 << 22


class Axes(NamedTuple):
    mean: Array
    axes: Array  # a unit row for each, the widest first
    squares: Array  # the sum of the rows' squared deviations along each
    total: float  # the same over all directions
    moments: Moments | None = None  # if the solver formed them

    def oriented(self) -> Array:
        """Return the axes with scikit-learn's signs: the largest entry of each is positive."""
        largest = self.axes[np.arange(len(self.axes)), abs(self.axes).argmax(axis=1)]
        return self.axes * np.sign(largest)[:, None]

    def widest(self, count: int) -> "Axes":
        return self._replace(axes=self.axes[:count], squares=self.squares[:count])


@contextmanager
def naming_bad_values(rows: Any, n_jobs: int | None) -> Iterator[None]:
    """A bad value shows in the products, so good rows need no pass of their own."""
    try:
        with np.errstate(over="ignore", invalid="ignore"):
            yield
    except OverflowError:
        peak = largest_magnitude(rows, "X", False, n_jobs)
        raise ValueError(
            f"X holds a value of magnitude {peak:.3g}, whose square overflows."
        ) from None


def principal_axes(rows: Any, count: int, n_jobs: int | None, *, is_careful: bool = True) -> Axes:
    """Find the `count` widest axes of dense, CSR or Dask rows.

    Products square the rows' condition. If `is_careful`, axes too narrow to show in them are found
    again in higher precision.
    """
    is_dense, size = isinstance(rows, np.ndarray), min(rows.shape)
    if is_dense and (quick := _if_in_range(partial(_by_few_passes, rows, count, n_jobs), rows)):
        return quick
    is_large = size > (MOST_FOR_GRAM if is_dense else MOST_FOR_DIRECT // 4)
    if is_large and count < size // 4 and not is_lazy(rows):
        return _by_iteration(rows, count, n_jobs)
    if is_sparse(rows) and size < rows.shape[1]:
        return _of_wide_sparse(rows, count, n_jobs)
    if not is_dense:
        found = axes_of(moments_of(rows, n_jobs), count)
        return _refined(found, rows, count) if is_careful else found
    solve = _of_tall if len(rows) >= rows.shape[1] else _of_wide
    if rows.dtype == np.float32 and _suits_float32(rows, count if is_careful else 1):
        quick = _if_in_range(partial(solve, rows, count, np.float32, n_jobs), rows)
        if quick and (not is_careful or _is_resolved(quick, len(rows), FLOAT32_RESOLUTION)):
            return quick
    # Refining needs all pairs, so keep them where they come at no cost.
    found = solve(
        rows, size if solve is _of_tall and not is_few(count, size) else count, np.float64, n_jobs
    )
    return _refined(found, rows, count) if is_careful else found.widest(count)


def _if_in_range(solve: Callable[[], Axes | None], rows: Array) -> Axes | None:
    """Return None if float32 rows have products that only float64 can hold."""
    if rows.dtype != np.float32:
        return solve()
    with suppress(OverflowError):
        if (found := solve()) and found.total > rows.size * LEAST_FLOAT32_SQUARE:
            return found
    return None


def check_underflow(found: Axes, rows: Any, n_jobs: int | None) -> None:
    if found.total < 1e-250 and 0 < (peak := largest_magnitude(rows, "X", False, n_jobs)) < 1e-140:
        raise ValueError(
            f"X holds no magnitude above {peak:.3g}, so variances underflow. Rescale the data."
        )


def _suits_float32(rows: Array, count: int) -> bool:
    """Tell whether it would save much time, and a sample's axes are wide enough to show in it."""
    size = min(rows.shape)
    if size <= MOST_FOR_FLOAT64 or max(rows.shape) < 1000 + size or rows.size * size < FEW_PRODUCTS:
        return False
    if count == 1:
        return True
    sample = rows[scattered(len(rows), min(count, 48) + 16)].astype(np.float64)
    sample = sample[group_rows(sample).firsts]  # copies would hide the later axes
    rank = min(count, size - 1, 1 + 3 * (len(sample) - 1) // 4)
    sample -= sample.mean(axis=0)
    gram = sample @ sample.T if len(sample) < rows.shape[1] else sample.T @ sample
    if not np.isfinite(gram).all():
        raise OverflowError
    squares = np.linalg.eigvalsh(gram)
    # Few rows overstate the narrow axes of many columns.
    margin = max(size / len(sample), 1) ** 0.5
    return bool(squares[-rank] > squares[-1] * FLOAT32_RESOLUTION * margin)


def _is_resolved(found: Axes, length: int, resolution: float) -> bool:
    last = min(len(found.squares), max(length - 1, 1)) - 1  # n rows span n - 1 directions
    return bool(found.squares[last] >= resolution * found.squares[0])


def _refined(found: Axes, rows: Any, count: int) -> Axes:
    """If need be, find the narrow axes again, from the rows' coordinates along those alone."""
    width = rows.shape[1]
    if _is_resolved(found.widest(count), rows.shape[0], 1e-11):
        return found.widest(count)
    if found.moments is None:
        return _refined_wide(found.widest(count), rows - found.mean)
    _, axes, squares, *_ = found if len(found.axes) == width else axes_of(found.moments, width)
    axes, squares, start = axes.copy(), squares.copy(), 0
    rounding = squares[0] * width * 1e-32
    while squares[-1] < 1e-11 * squares[start] and squares[start] > rounding:
        start = int(np.count_nonzero(squares > 1e-7 * squares[start]))
        wide, narrow = axes[:start].copy(), axes[start:].copy()
        along = partial(_products_along, mean=found.mean, axes=narrow)
        products = _folded(along, np.add, rows, BLOCK_VALUES // 16)
        # Rounding has tilted the narrow axes toward the wide ones, by these slopes.
        crossed = wide @ products[:width]
        slopes = crossed / squares[:start, None]
        scatter = products[width:] - crossed.T @ slopes
        axes[:start], axes[start:] = wide + slopes @ narrow, narrow - slopes.T @ wide
        if abs(scatter).max() <= rounding:  # as for constant or repeated columns
            squares[start:] = 0
            break
        squares[start:], mixes = largest_eigenpairs(scatter, len(narrow))
        axes[start:] = mixes.T @ axes[start:]
    return found._replace(axes=axes, squares=squares).widest(count)


def _refined_wide(found: Axes, centred: Array) -> Axes:
    """Use singular values, which square nothing, unless the wide axes leave only rounding."""
    is_wide, count = found.squares > 1e-7 * found.squares[0], len(found.squares)
    rest = centred - centred @ found.axes[is_wide].T @ found.axes[is_wide]
    if np.vdot(rest, rest) <= 1e-29 * found.total:  # as where rows repeat
        return found._replace(squares=found.squares * is_wide)
    _, lengths, axes = np.linalg.svd(centred, full_matrices=False)
    return Axes(found.mean, axes[:count], lengths[:count] ** 2, float(lengths @ lengths))


def _products_along(block: Array, mean: Array, axes: Array) -> Array:
    """Multiply the rows' coordinates along some axes with the columns, and then with each other."""
    centred = as_dense_rows(block, "X") - mean
    along = centred @ axes.T
    return np.vstack([centred.T @ along, along.T @ along])


def _folded(of_block: Callable[[Any], Any], merge: Any, rows: Any, values: int) -> Any:
    """Merge the results for a Dask array's own chunks, or for blocks of so many values."""
    size = max(values // rows.shape[1], 1024)
    blocks = chunk_spans(rows) if is_lazy(rows) else spans(rows.shape[0], size)
    return computed(fold(merge, (call_or_delay(of_block, rows[block]) for block in blocks)))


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
    axes[squares <= 1e-14 * squares[0]] = 0  # their rounding would sink into slow denormals
    with threads_for(len(axes)):
        return np.linalg.qr(axes.T)[0].T


def _of_wide_sparse(rows: Any, count: int, n_jobs: int | None) -> Axes:
    """Make just the columns in use dense."""
    used = np.union1d(rows.indices, np.arange(rows.shape[0]))
    found = principal_axes(rows[:, used].toarray(), count, n_jobs)
    mean, axes = np.zeros(rows.shape[1]), np.zeros((count, rows.shape[1]))
    mean[used], axes[:, used] = found.mean, found.axes
    return Axes(mean, axes, found.squares, found.total)


def moments_of(rows: Any, n_jobs: int | None) -> Moments:
    if isinstance(rows, np.ndarray):
        return Moments.of(rows, np.float64, n_jobs)
    threads = (n_jobs or 1) if is_lazy(rows) else n_jobs  # Dask brings threads of its own
    return _folded(partial(_block_moments, n_jobs=threads), Moments.merged, rows, BLOCK_VALUES)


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
