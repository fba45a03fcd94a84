"""The principal axes of a set of rows."""

from typing import NamedTuple

import numpy as np

from nearkin._runtime.jit import Array


class Axes(NamedTuple):
    mean: Array
    axes: Array  # a unit row for each, the widest first
    squares: Array  # the sum of the rows' squared deviations along each
    total: float  # the same over all directions


def principal_axes(rows: Array, count: int, n_jobs: int | None) -> Axes:
    mean = rows.mean(axis=0)
    centred = rows - mean
    if len(rows) < rows.shape[1]:
        _, lengths, axes = np.linalg.svd(centred, full_matrices=False)
        squares = lengths**2
    else:
        squares, vectors = np.linalg.eigh(centred.T @ centred)
        squares, axes = squares[::-1].clip(0), vectors.T[::-1]
    return Axes(mean, axes[:count], squares[:count], float(squares.sum()))
