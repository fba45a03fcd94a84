"""The largest eigenvalues of a positive semi-definite matrix, and their vectors."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg
from scipy.sparse.linalg import LinearOperator, eigsh

from nearkin._runtime.jit import Array
from nearkin.reduce.blas import ONE_THREAD, threads_for

MOST_FOR_DIRECT = 1_500  # above this size, a few pairs are found by iteration
MOST_FOR_NUMPY = 24  # whose call costs less, and starts no threads at this size


def largest_eigenpairs(matrix: Any, count: int, dtype: Any = np.float64) -> tuple[Array, Array]:
    """Take an array or an operator, of products that were formed in `dtype`.

    Raise OverflowError if an array is not finite.
    """
    size = matrix.shape[0]
    if not isinstance(matrix, np.ndarray):
        return _by_lanczos(matrix, count)
    if not np.isfinite(matrix.diagonal()).all():
        raise OverflowError
    is_large = size > MOST_FOR_DIRECT
    passes = min(size // ((3 if is_large else 5) * block_width(count)), 16)
    if passes >= (4 if is_large else 7) and matrix.diagonal().any():
        tolerance = 1e-6 if dtype == np.float32 else 1e-10
        if found := try_blocks(matrix.dot, size, count, tolerance, passes, is_threaded=False):
            return found
    if is_large and count < size // 40 and matrix.diagonal().any():
        # This product reads half the matrix, and on the threads that ARPACK uses itself.
        product = partial(linalg.blas.dsymv, 1.0, np.asfortranarray(matrix.T))
        return _by_lanczos(LinearOperator(matrix.shape, product, dtype=np.float64), count)
    values, vectors = (
        np.linalg.eigh(matrix) if size <= MOST_FOR_NUMPY else _by_lapack(matrix, count)
    )
    return values[::-1][:count].clip(0), vectors[:, ::-1][:, :count]


def is_few(count: int, size: int) -> bool:
    """Tell whether so many pairs are found sooner than all."""
    return count < size // 7


def _by_lapack(matrix: Array, count: int) -> tuple[Array, Array]:
    """Return the `count` largest pairs or more, in ascending order."""
    size = len(matrix)
    few = (size - count, size - 1) if is_few(count, size) else None
    with threads_for(size):
        values, vectors = linalg.eigh(
            matrix, subset_by_index=few, driver="evr" if few else "evd", check_finite=False
        )
    if len(values) < count:  # the subset driver can lose pairs from a large cluster
        values, vectors = linalg.eigh(matrix, driver="evd")
    return values, vectors


def block_width(count: int) -> int:
    return max(count + count // 4 + 6, 16)


def try_blocks(
    apply: Callable[[Array], Array],
    size: int,
    count: int,
    tolerance: float,
    passes: int,
    *,
    is_threaded: bool,
) -> tuple[Array, Array] | None:
    """Run block Lanczos iteration, which takes few passes if the largest values stand out.

    Return None unless every residual gets within a share of its own value. `is_threaded` says that
    `apply` brings threads of its own.
    """
    # A cluster of leading values shows no progress until the basis spans it.
    width, patience = block_width(count), max(3, passes // 3 + 1 if is_threaded else passes // 2)
    block = np.random.default_rng(0).normal(size=(width, size))
    basis, images = np.empty((2, passes * width, size))  # a row for each vector
    within, known, worst = np.zeros((len(basis), len(basis))), 0, np.inf
    with ONE_THREAD if is_threaded else threads_for(size):
        for done in range(1, passes + 1):
            block = _orthonormal(block, basis[:known])
            new = slice(known, known := known + len(block))
            basis[new], images[new] = block, apply(block.T).T
            within[new, :known] = images[new] @ basis[:known].T
            values, mixes = np.linalg.eigh(within[:known, :known])
            values, mixes = values[::-1][:width], mixes.T[::-1][:width].copy()
            vectors = mixes @ basis[:known]
            block = mixes @ images[:known] - vectors * values[:, None]
            if values[count - 1] <= 0:
                break
            before, worst = (
                worst,
                np.linalg.norm(block[:count] / values[:count, None], axis=1).max(),
            )
            if worst <= tolerance:
                return values[:count], vectors[:count].T
            # The pace quickens as the basis grows, but not without limit.
            if (
                done > patience
                and worst * min(worst / before, 1) ** (2 * (passes - done)) > tolerance
            ):
                break
    return None


def _orthonormal(block: Array, basis: Array) -> Array:
    """Return orthonormal rows for what a block adds to a basis. Products are quicker than QR."""
    block = block / abs(block).max(axis=1, keepdims=True).clip(np.finfo(float).tiny)
    for least in (1e-13, 1e-2):  # the second time mends the rounding of the first
        block -= block @ basis.T @ basis
        squares, mixes = np.linalg.eigh(block @ block.T)
        kept = squares > least * squares.max(initial=1.0)
        block = (mixes[:, kept] / np.sqrt(squares[kept])).T @ block
    return block


def _by_lanczos(matrix: LinearOperator, count: int) -> tuple[Array, Array]:
    """Iteration can miss copies of a repeated value, so look again beside what it has found."""
    size, rng = matrix.shape[0], np.random.default_rng(0)
    unit = abs(matrix @ rng.normal(size=size)).max() or 1.0  # ARPACK cannot resolve tiny values
    matrix = matrix / unit
    values, vectors = eigsh(matrix, count, v0=rng.normal(size=size), tol=1e-10)
    while True:

        def beside(vector: Array, found: Array = vectors, lift: float = values.max()) -> Array:
            # The lift keeps the operator from vanishing where nothing is left.
            vector = vector - found @ (found.T @ vector)
            return matrix @ vector + lift * vector

        rest = LinearOperator((size, size), beside, dtype=np.float64)
        value, vector = eigsh(rest, 1, which="LA", v0=rng.normal(size=size), tol=1e-6)
        least = values.argmin()
        if value[0] - values.max() <= values[least] + 1e-6 * values.max():
            order = np.argsort(-values)
            return unit * values[order].clip(0), vectors[:, order]
        value, vector = eigsh(rest, 1, which="LA", v0=vector[:, 0], tol=1e-12)
        values[least], vectors[:, least] = value[0] - values.max(), vector[:, 0]
