"""Linear maps onto fewer axes, for tables with many columns."""

import numpy as np
from scipy.linalg import eigh
from scipy.sparse import csr_array
from threadpoolctl import threadpool_limits

from nearkin._runtime.jit import Array
from nearkin.reduce.axes import principal_axes

PROJECTIONS = ("none", "pca", "lda")
VARIANCE_KEPT = 0.9
MOST_AXES = 256
SHRINKAGE = 0.05


def learn_projection(name: str, points: Array, classes: Array, n_jobs: int | None) -> Array | None:
    """Return the matrix that points are multiplied by, or None for no projection."""
    if name == "none":
        return None
    found = principal_axes(points, min(*points.shape, MOST_AXES), n_jobs, is_careful=False)
    if not found.total:
        return None
    if name == "pca":
        kept = np.searchsorted(found.squares.cumsum(), VARIANCE_KEPT * found.total) + 1
        return np.ascontiguousarray(found.axes[:kept].T)
    basis = found.axes[found.squares > 1e-10 * found.total].T
    return basis @ _discriminants((points - found.mean) @ basis, classes)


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
    # On so small a matrix, SciPy's BLAS threads only compete with NumPy's.
    with threadpool_limits(1, "blas"):
        directions = eigh(between, overall - between + np.diag(ridge))[1]
    return directions[:, ::-1][:, : max(len(sizes) - 1, 1)]
