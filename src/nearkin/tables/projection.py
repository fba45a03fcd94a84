"""Linear maps onto fewer axes, for tables with many columns."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import eigh
from scipy.sparse import csr_array

from nearkin._runtime.jit import Array
from nearkin.reduce.axes import principal_axes
from nearkin.reduce.blas import threads_for

PROJECTIONS = ("none", "pca", "lda")
VARIANCE_KEPT = 0.9
MOST_AXES = 256
SHRINKAGE = 0.05


def learn_projections(
    names: Sequence[str], points: Array, classes: Array, n_jobs: int | None
) -> list[Array | None]:
    """Return for each name the matrix that points are multiplied by, or None for no projection."""
    matrices = {}
    if {*names} != {"none"}:
        found = principal_axes(points, min(*points.shape, MOST_AXES), n_jobs, is_careful=False)
        if found.total and "pca" in names:
            kept = np.searchsorted(found.squares.cumsum(), VARIANCE_KEPT * found.total) + 1
            matrices["pca"] = np.ascontiguousarray(found.axes[:kept].T)
        if found.total and "lda" in names:
            basis = found.axes[found.squares > 1e-10 * found.total].T
            matrices["lda"] = basis @ _discriminants((points - found.mean) @ basis, classes)
    return [matrices.get(name) for name in names]


def _discriminants(centred: Array, classes: Array) -> Array:
    """Find the directions that part the class means most, in units of the spread within classes."""
    count, width = centred.shape
    _, classes, sizes = np.unique(classes, return_inverse=True, return_counts=True)
    means = csr_array((1 / sizes[classes], (classes, np.arange(count)))) @ centred
    between = (means.T * sizes) @ means / count
    overall = centred.T @ centred / count
    # Shrinking keeps the spread invertible, the more so the fewer rows there are for each axis.
    shrinkage = max(SHRINKAGE, min(width / count, 1.0))
    ridge = np.diag(overall) * SHRINKAGE + np.trace(overall) / width * (shrinkage - SHRINKAGE)
    with threads_for(width):
        directions = eigh(between, overall - between + np.diag(ridge))[1]
    return directions[:, ::-1][:, : max(len(sizes) - 1, 1)]
