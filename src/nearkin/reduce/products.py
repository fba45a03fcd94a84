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
    opaque,
    peek,
    splat,
    store,
    store_first,
)
from nearkin.search.forms import native
from nearkin.search.sampling import scattered

BLOCK_ROWS = 32 * TILE_ROWS  # so few products add up in float32 with little loss
DOUBLE_BYTES = 2 * REGISTER_BYTES
MOST_TASKS = 16
TASK_BYTES = 1 << 28  # for all tasks' partial sums


@helper
def _centre(rows: Array, start: int, count: int, origin: Array, block: Array) -> None:
    """Write rows less the origin. A row's last vector takes in values of the next, which is quicker
    than masking it, so the block's further columns mean nothing."""
    width, lanes = rows.shape[1], lanes_in(block, REGISTER_BYTES)
    for row in range(count):
        source, target, axis = (start + row) * width, row * block.shape[1], signed(0)
        while axis < width:
            values = load_first(rows, source + axis, lanes, min(rows.size - source - axis, lanes))
            store(block, target + axis, convert(values, block) - load(origin, axis, lanes))
            axis = opaque(axis + lanes)


class Strides(NamedTuple):
    """Six rows of an array, or six of its columns."""

    first: int
    row_step: int
    step: int
    depth: int


@helper
def _tile(
    left: Array, strides: Strides, right: Array, column: int, lanes: int
) -> tuple[Lanes, ...]:
    """Multiply six rows of `left` with one vector of `right`'s columns."""
    first, row_step, step, depth = strides
    t0 = t1 = t2 = t3 = t4 = t5 = convert(splat(0.0, lanes), right)
    inner = signed(0)
    while inner < depth:
        values, at = load(right, inner * right.shape[1] + column, lanes), first + inner * step
        t0 = multiply_add(values, peek(left, at), t0)
        t1 = multiply_add(values, peek(left, at + row_step), t1)
        t2 = multiply_add(values, peek(left, at + 2 * row_step), t2)
        t3 = multiply_add(values, peek(left, at + 3 * row_step), t3)
        t4 = multiply_add(values, peek(left, at + 4 * row_step), t4)
        t5 = multiply_add(values, peek(left, at + 5 * row_step), t5)
        inner = opaque(inner + 1)
    return t0, t1, t2, t3, t4, t5


@kernel
def _add_scatter(rows: Array, origin: Array, block: Array, scatter: Array, sums: Array) -> None:
    """Add the centred rows to `sums`, and their products to the upper triangle of `scatter`.

    Panels of columns end with the last register, and narrow as they near the diagonal.
    """
    width, wide = rows.shape[1], lanes_in(block, TILE_BYTES)
    double, narrow = lanes_in(block, DOUBLE_BYTES), lanes_in(block, REGISTER_BYTES)
    for start in range(0, len(rows), BLOCK_ROWS):
        count = min(BLOCK_ROWS, len(rows) - start)
        _centre(rows, start, count, origin, block)
        for column in range(0, width, narrow):
            totals = convert(splat(0.0, narrow), block)
            for row in range(count):
                totals = totals + load(block, row * block.shape[1] + column, narrow)
            _add_into(sums, column, totals, narrow)
        for stop in range(width + -width % narrow, 0, -wide):
            for axis in range(0, min(width, stop), TILE_ROWS):
                column = max(stop - wide, axis - axis % narrow)
                if stop - column == wide:
                    _add_products(block, count, axis, column, scatter, wide)
                    continue
                if stop - column >= double:
                    _add_products(block, count, axis, column, scatter, double)
                    column += double
                if column < stop:
                    _add_products(block, count, axis, column, scatter, narrow)


@subroutine
def _add_products(
    block: Array, count: int, axis: int, column: int, scatter: Array, lanes: int
) -> None:
    pitch = block.shape[1]
    tile = _tile(block, Strides(axis, signed(1), pitch, count), block, column, lanes)
    for row, totals in enumerate(tile):
        _add_into(scatter, (axis + row) * pitch + column, totals, lanes)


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
    rows: Array, origin: Array, matrix: Array, shifts: Array, block: Array, products: Array
) -> None:
    """Whole vectors spill into the next rows' first columns, so those are written later."""
    wide, narrow = lanes_in(block, TILE_BYTES), lanes_in(block, REGISTER_BYTES)
    double, width, outputs = lanes_in(block, DOUBLE_BYTES), rows.shape[1], products.shape[1]
    # Whole tiles come first, then perhaps a double register, and then a single one.
    border = (outputs + wide // 2 - 1) // wide * wide
    last = border + double * (outputs - border > narrow)
    for start in range(0, len(rows), len(block)):
        count = min(len(block), len(rows) - start)
        _centre(rows, start, count, origin, block)
        for first in range(0, count, TILE_ROWS):
            strides = Strides(first * block.shape[1], block.shape[1], signed(1), width)
            if last < outputs:
                tile = _tile(block, strides, matrix, last, narrow)
                _write_tile(tile, shifts, products, start + first, last, narrow)
            if border < last:
                tile = _tile(block, strides, matrix, border, double)
                _write_tile(tile, shifts, products, start + first, border, double)
            for column in range(border - wide, -1, -wide):
                tile = _tile(block, strides, matrix, column, wide)
                _write_tile(tile, shifts, products, start + first, column, wide)


@helper
def _write_tile(
    tile: tuple[Lanes, ...], shifts: Array, products: Array, first: int, column: int, lanes: int
) -> None:
    position = first * products.shape[1] + column
    for totals in tile:
        values = totals + load(shifts, column, lanes)
        store_first(products, position, values, min(products.size - position, lanes))
        position += products.shape[1]


def _zeros(shape: tuple[int, ...], dtype: Any) -> Array:
    """Make rows longer than asked: a tile's reach, in an odd number of cache lines."""
    itemsize = np.dtype(dtype).itemsize
    size = shape[-1] * itemsize
    size += -size % TILE_BYTES if 2 * size > TILE_BYTES else 0
    zeros = aligned_empty((*shape[:-1], (-(-size // 64) + 1 | 1) * 64 // itemsize), dtype)
    zeros.fill(0)
    return zeros


def _padded(array: Array, dtype: Any) -> Array:
    padded = _zeros(array.shape, dtype)
    padded[..., : array.shape[-1]] = array
    return padded


def _chunks(rows: Array, span: slice) -> Any:
    """Yield C-ordered pieces of some rows, each quick enough to notice Ctrl-C after."""
    part = rows[span]
    for piece in spans(len(part), BLOCK_ROWS * max(1, (1 << 10) // rows.shape[1])):
        yield frozen(native(part[piece]))


def rough_centre(rows: Array) -> Array:
    """With this, one pass is enough: what it misses is small, and can be taken off afterwards."""
    sample = rows[scattered(len(rows), 64)].astype(np.float64)
    return sample[0] + (sample - sample[0]).sum(axis=0) / len(sample)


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
            block = _zeros((min(BLOCK_ROWS, count), width), dtype)
            scatter, sums = np.zeros((width + TILE_ROWS, len(origin))), np.zeros(len(origin))
            for chunk in _chunks(rows, span):
                if width == 1:  # a tile would be all but empty
                    with np.errstate(over="ignore", invalid="ignore"):
                        centred = chunk[:, 0] - origin[:1]
                        scatter[0, 0] += np.einsum("i,i", centred, centred)
                        sums[0] += centred.sum()
                else:
                    _add_scatter(chunk, origin, block, scatter, sums)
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
        scatter = np.outer(gap, gap)
        scatter *= self.rows * other.rows / rows
        scatter += self.scatter
        scatter += other.scatter
        return Moments(rows, self.mean + gap * (other.rows / rows), scatter)


def project(
    rows: Array, origin: Array, matrix: Array, dtype: Any, n_jobs: int | None, shift: Any = 0.0
) -> Array:
    """Return `(rows - origin) @ matrix + shift`."""
    if matrix.ndim != 2 or not rows.shape[1] == len(origin) == len(matrix):
        raise ValueError(f"A matrix of shape {matrix.shape} does not fit {rows.shape[1]} columns.")
    products = np.empty((len(rows), matrix.shape[1]), dtype)
    near_origin, padded = _padded(origin, dtype), _padded(matrix, dtype)
    missed = near_origin[: len(origin)] - origin  # by float32
    shifts = _padded(missed @ matrix + shift, dtype)

    def multiply(span: slice) -> None:
        if matrix.size == 1:
            products[span] = (rows[span] - origin) * matrix[0] + shift
            return
        block = _zeros((TILE_ROWS * (1 + 256 // len(origin)), len(origin)), dtype)
        part = frozen(native(rows[span]))
        _project(part, near_origin, padded, shifts, block, products[span])

    run_all(
        multiply,
        spans(
            len(rows),
            TILE_ROWS * max(32, (1 << 18) // (len(origin) + 8) // (4 + matrix.shape[1] // 8)),
        ),
        n_jobs,
    )
    return products
