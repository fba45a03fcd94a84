"""The largest eigenvalues of a positive semi-definite matrix, and their vectors."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import linalg
from scipy.sparse.linalg import LinearOperator, eigsh
from threadpoolctl import ThreadpoolController

from nearkin._runtime.jit import Array

MOST_FOR_DIRECT = 1_500  # above this size, a few pairs are found by iteration
MOST_FOR_ONE_THREAD = 1_000


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def largest_eigenpairs(matrix: Any, count: int) -> tuple[Array, Array]:
    """Take an array or an operator. Raise OverflowError if an array is not finite."""
    size = matrix.shape[0]
    if not isinstance(matrix, np.ndarray):
        return _by_lanczos(matrix, count)
    if not np.isfinite(matrix.diagonal()).all():
        raise OverflowError
    if size > MOST_FOR_DIRECT and count < size // 16 and matrix.diagonal().any():
        passes = min(size // (3 * block_width(count)), 12)
        if found := try_blocks(matrix.dot, size, count, 1e-10, passes, is_threaded=False):
            return found
        if count < size // 40:
            return _by_lanczos(matrix, count)
    few = (size - count, size - 1) if count < size // 4 else None
    # BLAS gains little from threads here, and they would spin through the work that follows.
    with _blas().limit(limits=1 if size <= MOST_FOR_ONE_THREAD else None):
        values, vectors = linalg.eigh(
            matrix, subset_by_index=few, driver="evr" if few else "evd", check_finite=False
        )
    if len(values) < count:  # the subset driver can lose pairs from a large cluster
        values, vectors = linalg.eigh(matrix, driver="evd")
    return values[::-1][:count].clip(0), vectors[:, ::-1][:, :count]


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
    width = block_width(count)
    block = np.random.default_rng(0).normal(size=(size, width))
    basis = images = np.empty((size, 0))
    with _blas().limit(limits=1 if is_threaded else None):
        for done in range(1, passes + 1):
            for _ in range(2):  # once is not enough where nothing new is left
                block = linalg.qr(block - basis @ (basis.T @ block), mode="economic")[0]
            basis, images = np.hstack([basis, block]), np.hstack([images, apply(block)])
            values, mixes = np.linalg.eigh(basis.T @ images)
            values, mixes = values[::-1][:width], mixes[:, ::-1][:, :width]
            vectors = basis @ mixes
            block = images @ mixes - vectors * values
            if values[count - 1] <= 0:
                break
            worst = np.linalg.norm(block[:, :count] / values[:count], axis=0).max()
            if worst <= tolerance:
                return values[:count], vectors[:, :count]
            if (
                done > 4 and worst > tolerance ** ((done - 4) / passes) / 10
            ):  # it will not get there
                break
    return None


def _by_lanczos(matrix: Any, count: int) -> tuple[Array, Array]:
    """Iteration can miss copies of a repeated value, so look again beside what it has found."""
    size, rng = matrix.shape[0], np.random.default_rng(0)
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
            return values[order].clip(0), vectors[:, order]
        value, vector = eigsh(rest, 1, which="LA", v0=vector[:, 0], tol=1e-12)
        values[least], vectors[:, least] = value[0] - values.max(), vector[:, 0]
