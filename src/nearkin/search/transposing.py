"""Turning columns into rows, a square of values at a time."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from nearkin._runtime.jit import Array, helper, kernel
from nearkin._runtime.simd import (
    convert,
    load,
    load_first,
    stack_array,
    store,
    store_first,
    transposed,
)

SIDE = 8
SQUARE = SIDE * SIDE
FEWEST_VALUES = 1 << 14  # NumPy is done with fewer before a kernel has started


@helper
def transpose(source: Array, pitch: int, rows: int, columns: int, target: Array) -> None:
    """Fill the target with the transpose of rows that start `pitch` apart, and zeros around it."""
    square, (height, width) = stack_array(SQUARE, target), target.shape
    for first in range(0, width, SIDE):
        for column in range(0, height, SIDE):
            for member in range(SIDE):
                real = min(columns - column, SIDE) if first + member < rows else 0
                values = load_first(source, (first + member) * pitch + column, SIDE, real)
                store(square, member * SIDE, convert(values, target))
            store(square, 0, transposed(load(square, 0, SQUARE), SIDE))
            for member in range(min(SIDE, height - column)):
                values = load(square, member * SIDE, SIDE)
                store_first(target, (column + member) * width + first, values, width - first)


@kernel
def _from_columns(columns: Array, pitch: int, target: Array) -> None:
    transpose(columns, pitch, target.shape[1], target.shape[0], target)


def assign(target: Array, source: Array) -> None:
    """Do `target[...] = source`, several times as fast for the columns of a data frame."""
    (count, width), (step, pitch) = source.shape, source.strides
    is_by_column = step == source.itemsize and pitch > step and source.flags.aligned
    if is_by_column and source.size >= FEWEST_VALUES and source.dtype in (np.float32, np.float64):
        size = (width - 1) * (pitch // step) + count
        _from_columns(as_strided(source, (size,), (step,), writeable=False), pitch // step, target)
    else:
        target[...] = source
