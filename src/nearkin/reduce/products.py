"""Matrix products of centred rows, block by block, with no centred copy of the whole.

Centring comes before multiplying, so large means cost no precision. Unlike BLAS, the kernel gives
a row the same result wherever it stands, and runs on our own threads beside the centring.
"""

from typing import Any, NamedTuple

import numpy as np

from nearkin._runtime.jit import Array, aligned_empty, frozen, helper, kernel, signed, subroutine
from nearkin._runtime.pool import run_all, spans
from nearkin._runtime.simd import (
    REGISTER_BYTES,
    TILE_BYTES,
    TILE_ROWS,
    Lanes,
    convert,
    lanes_in,
    load,
    load_first,
    multiply_add,
    peek,
    splat,
    store,
    store_first,
)
from nearkin.search.forms import native
from nearkin.search.rosters import scattered

BLOCK_ROWS = 32 * TILE_ROWS  # so few products add up in float32 with little loss
MOST_TASKS = 16
TASK_BYTES = 1 << 28  # for all tasks' partial sums


@helper
def _centre(rows: Array, origin: Array, block: Array) -> None:
    """Write rows less the origin. The block's further columns are left alone."""
    width, lanes = rows.shape[1], lanes_in(block, 64)
    for row in range(len(rows)):
        for axis in range(0, width, lanes):
            values = convert(load_first(rows, row * width + axis, lanes, width - axis), block)
            store(block, row * block.shape[1] + axis, values - load(origin, axis, lanes))


class Strides(NamedTuple):
    """Six rows of an array, or six of its columns."""

    first: int
    row_step: int
    step: int
    depth: int


@subroutine
def _tile(
    left: Array, strides: Strides, right: Array, column: int, tile: Array, lanes: int
) -> None:
    """Multiply six rows of `left` with one vector of `right`'s columns."""
    first, row_step, step, depth = strides
    t0 = t1 = t2 = t3 = t4 = t5 = convert(splat(0.0, lanes), right)
    for inner in range(depth):
        values, at = load(right, inner * right.shape[1] + column, lanes), first + inner * step
        t0 = multiply_add(values, peek(left, at), t0)
        t1 = multiply_add(values, peek(left, at + row_step), t1)
        t2 = multiply_add(values, peek(left, at + 2 * row_step), t2)
        t3 = multiply_add(values, peek(left, at + 3 * row_step), t3)
        t4 = multiply_add(values, peek(left, at + 4 * row_step), t4)
        t5 = multiply_add(values, peek(left, at + 5 * row_step), t5)
    for row, totals in enumerate((t0, t1, t2, t3, t4, t5)):
        store(tile, row * lanes, totals)


@kernel
def _add_scatter(
    rows: Array, origin: Array, block: Array, tile: Array, scatter: Array, sums: Array
) -> None:
    """Add the centred rows to `sums`, and their products to the upper triangle of `scatter`."""
    width, wide, narrow = (
        rows.shape[1],
        lanes_in(block, TILE_BYTES),
        lanes_in(block, REGISTER_BYTES),
    )
    for start in range(0, len(rows), BLOCK_ROWS):
        count = min(BLOCK_ROWS, len(rows) - start)
        _centre(rows[start : start + count], origin, block)
        for column in range(0, _wide_columns(width, wide), wide):
            _add_columns(block, count, width, column, tile, scatter, sums, wide)
        for column in range(_wide_columns(width, wide), width, narrow):
            _add_columns(block, count, width, column, tile, scatter, sums, narrow)


@helper
def _wide_columns(width: int, lanes: int) -> int:
    """Count the columns for whole tiles. Up to half a tile more go a register at a time."""
    return (width + lanes // 2 - 1) // lanes * lanes


@helper
def _add_columns(
    block: Array,
    count: int,
    width: int,
    column: int,
    tile: Array,
    scatter: Array,
    sums: Array,
    lanes: int,
) -> None:
    pitch, totals = block.shape[1], convert(splat(0.0, lanes), block)
    for row in range(count):
        totals = totals + load(block, row * pitch + column, lanes)
    _add_into(sums, column, totals, lanes)
    for axis in range(0, min(width, column + lanes), TILE_ROWS):
        _tile(block, Strides(axis, signed(1), pitch, count), block, column, tile, lanes)
        for row in range(TILE_ROWS):
            _add_into(scatter, (axis + row) * pitch + column, load(tile, row * lanes, lanes), lanes)


@kernel
def _recentre(upper: Array, shift: Array, count: int, scatter: Array) -> None:
    """Move the products' origin to the mean, and mirror them, eight rows at a time."""
    for first in range(0, len(shift), 8):
        for column in range(first, len(shift)):
            for row in range(first, min(first + 8, column + 1)):
                value = upper[row, column] - count * (shift[row] * shift[column])
                scatter[row, column] = scatter[column, row] = value


@helper
def _add_into(array: Array, position: int, values: Lanes, lanes: int) -> None:
    store(array, position, load(array, position, lanes) + convert(values, array))


@kernel
def _project(
    rows: Array,
    origin: Array,
    matrix: Array,
    shifts: Array,
    block: Array,
    tile: Array,
    products: Array,
) -> None:
    wide, narrow = lanes_in(block, TILE_BYTES), lanes_in(block, REGISTER_BYTES)
    strides = Strides(signed(0), block.shape[1], signed(1), rows.shape[1])
    outputs = products.shape[1]
    border = _wide_columns(outputs, wide)
    for start in range(0, len(rows), TILE_ROWS):
        _centre(rows[start : start + TILE_ROWS], origin, block)
        for column in range((outputs - 1) // narrow * narrow, border - 1, -narrow):
            _tile(block, strides, matrix, column, tile, narrow)
            _write_tile(tile, shifts, products[start:], column, narrow)
        for column in range(border - wide, -1, -wide):
            _tile(block, strides, matrix, column, tile, wide)
            _write_tile(tile, shifts, products[start:], column, wide)


@helper
def _write_tile(tile: Array, shifts: Array, products: Array, column: int, lanes: int) -> None:
    """Whole vectors spill into the next rows' first columns, so those must be written later."""
    for row in range(min(len(products), TILE_ROWS)):
        values = load(tile, row * lanes, lanes) + load(shifts, column, lanes)
        position = row * products.shape[1] + column
        store_first(products, position, values, min(products.size - position, lanes))


def _padded(array: Array, dtype: Any) -> Array:
    """Copy with zeros after each row: whole vectors, and an odd number of cache lines."""
    lanes = TILE_BYTES // np.dtype(dtype).itemsize
    pitch = -(-array.shape[-1] // lanes) * lanes + 64 // np.dtype(dtype).itemsize
    padded = aligned_empty((*array.shape[:-1], pitch), dtype)
    padded[..., array.shape[-1] :] = 0
    padded[..., : array.shape[-1]] = array
    return padded


def _scratch(rows: int, width: int, dtype: Any) -> tuple[Array, Array]:
    tile = aligned_empty((TILE_ROWS, TILE_BYTES // np.dtype(dtype).itemsize), dtype)
    return _padded(np.zeros((rows, width), dtype), dtype), tile


def _chunks(rows: Array, span: slice) -> Any:
    """Yield C-ordered pieces of some rows, each quick enough to notice Ctrl-C after."""
    part = rows[span]
    for piece in spans(len(part), BLOCK_ROWS * max(1, (1 << 10) // rows.shape[1])):
        yield frozen(native(part[piece]))


def rough_centre(rows: Array) -> Array:
    """With this, one pass is enough: what it misses is small, and can be taken off afterwards."""
    sample = rows[scattered(len(rows), 256)].astype(np.float64)
    return sample[0] + (sample - sample[0]).mean(axis=0)


class Moments(NamedTuple):
    rows: int
    mean: Array
    scatter: Array  # the sum of the outer products of the centred rows

    @staticmethod
    def of(rows: Array, dtype: Any, n_jobs: int | None) -> "Moments":
        """Multiply in `dtype`, and add up in float64. The thread count changes no result."""
        count, width = rows.shape
        origin = _padded(rough_centre(rows), dtype)

        def add_up(span: slice) -> tuple[Array, Array]:
            block, tile = _scratch(BLOCK_ROWS, width, dtype)
            scatter, sums = np.zeros((width + TILE_ROWS, len(origin))), np.zeros(len(origin))
            for chunk in _chunks(rows, span):
                if width == 1:  # a tile would be all but empty
                    with np.errstate(over="ignore", invalid="ignore"):
                        centred = chunk[:, 0] - origin[:1]
                        scatter[0, 0] += np.einsum("i,i", centred, centred)
                        sums[0] += centred.sum()
                else:
                    _add_scatter(chunk, origin, block, tile, scatter, sums)
            return scatter, sums

        tasks = min(
            MOST_TASKS, TASK_BYTES // (8 * width**2), count // (16 * width), rows.size >> 15
        )
        tasks = max(tasks // 2 * 2, 2) if rows.size * (width + 64) > 1 << 22 else 1
        parts = run_all(add_up, spans(count, -(-count // tasks)), n_jobs)
        upper, sums = parts.pop(0)
        for other, other_sums in parts:
            upper += other
            sums += other_sums
        shift, scatter = sums[:width] / count, np.empty((width, width))
        _recentre(upper, shift, count, scatter)
        return Moments(count, origin[:width] + shift, scatter)

    def merged(self, other: "Moments") -> "Moments":
        rows, gap = self.rows + other.rows, other.mean - self.mean
        between = np.outer(gap, gap) * (self.rows * other.rows / rows)
        return Moments(
            rows, self.mean + gap * (other.rows / rows), self.scatter + other.scatter + between
        )


def project(rows: Array, origin: Array, matrix: Array, dtype: Any, n_jobs: int | None) -> Array:
    """Return `(rows - origin) @ matrix`."""
    if matrix.ndim != 2 or not rows.shape[1] == len(origin) == len(matrix):
        raise ValueError(f"A matrix of shape {matrix.shape} does not fit {rows.shape[1]} columns.")
    products = np.empty((len(rows), matrix.shape[1]), dtype)
    near_origin, padded = _padded(origin, dtype), _padded(matrix, dtype)
    correction = _padded((near_origin[: len(origin)] - origin) @ matrix, dtype)  # for float32

    def multiply(span: slice) -> None:
        if matrix.size == 1:
            np.multiply(rows[span] - origin, matrix[0], out=products[span], casting="same_kind")
            return
        block, tile = _scratch(TILE_ROWS, len(origin), dtype)
        part = frozen(native(rows[span]))
        _project(part, near_origin, padded, correction, block, tile, products[span])

    run_all(multiply, spans(len(rows), TILE_ROWS * max(32, (1 << 15) // len(origin))), n_jobs)
    return products
