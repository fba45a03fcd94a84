"""The density of rows under probabilistic PCA, with no matrix of columns by columns."""

import math
from typing import Any

import numpy as np

from nearkin._runtime.jit import Array
from nearkin._runtime.pool import spans
from nearkin.search.validation import as_dense_rows

BLOCK_VALUES = 1 << 16
FEWEST_IN_BLOCK = 64  # rows


def log_densities(rows: Any, mean: Array, axes: Array, variances: Array, noise: float) -> Array:
    """The normal distribution has these variances along the axes, and `noise` across them."""
    (length, width), others = rows.shape, rows.shape[1] - len(axes)
    squares = np.empty(length)
    for block in spans(length, max(BLOCK_VALUES // width, FEWEST_IN_BLOCK)):
        centred = as_dense_rows(rows[block], "X") - mean
        along = centred @ axes.T
        squares[block] = np.square(along) @ (1 / variances)
        if others:  # subtracting the squares along the axes would cancel
            centred -= along @ axes
            squares[block] += np.einsum("ij,ij->i", centred, centred) / noise
    volume = np.log(variances).sum() + (others and others * math.log(noise))
    return -(squares + volume + width * math.log(2 * math.pi)) / 2
