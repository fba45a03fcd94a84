"""Byte codes for rows: the nearest point of a regular grid, with 256 places on each axis.

Values outside the grid move to its edge first. That brings no two points further apart, so it
costs the bound nothing, and a few outliers cannot coarsen the grid for all other rows.
"""

from typing import Any

import numpy as np

from nearkin._runtime.jit import Array, frozen, helper, kernel, signed
from nearkin._runtime.pool import row_blocks, run_all
from nearkin._runtime.simd import (
    Lanes,
    bits,
    convert,
    floor,
    fold_sum,
    larger,
    load,
    load_first,
    smaller,
    splat,
    stack_array,
    store,
    store_first,
    where,
)
from nearkin.metrics.base import Metric, Queries
from nearkin.metrics.norms import (
    STRANDS,
    Chebyshev,
    Euclidean,
    Manhattan,
    Norm,
    padding,
    strand_values,
)
from nearkin.search.forms import native
from nearkin.search.mapping import is_mapped
from nearkin.search.sampling import scattered
from nearkin.search.screens import QUERY_SPACING, ChebyshevGrid, EuclideanGrid, ManhattanGrid

SCREENS: dict[type, tuple[Any, Any]] = {
    Euclidean: (EuclideanGrid, np.int32),
    Manhattan: (ManhattanGrid, np.int64),
    Chebyshev: (ChebyshevGrid, np.int32),
}
WIDTHS = range(4, 1 << 15)  # narrower codes save nothing; wider ones overflow 32-bit totals
LANES = 16
LANE_NUMBERS = np.arange(LANES, dtype=np.int32)
MOST_PARTS = 7
PART_SLOTS = MOST_PARTS * STRANDS
SAMPLE_ROWS = MOST_PARTS * 36


@kernel
def _encode(
    norm: Norm,
    points: Array,
    origin: Array,
    scale: float,
    spacing: int,
    pivot: int,
    may_be_exact: bool,
    codes: Array,
    errors: Array,
    moments: Array,
) -> bool:
    """Round to every `spacing`-th place, down from 255. A code x has the moment x.(x - pivot).

    Return whether that changed nothing, if it `may_be_exact`.
    """
    width, is_exact = points.shape[1], may_be_exact
    # In float32 a place moves by under 2**-16 steps, and a sum loses a small share.
    slip, loss = 2.0**-16 * width ** (1 / norm.p), 1 + (width + 64) * 2.0**-26
    for row in range(len(points)):
        misses, products = splat(np.float32(0), LANES), splat(np.int32(0), LANES)
        for axis in range(0, width, LANES):
            at, is_real = row * width + axis, load(LANE_NUMBERS, 0, LANES) < width - axis
            values = convert(
                load_first(points, at, LANES, min(points.size - at, LANES)), np.float64
            )
            exact = (values - load(origin, axis, LANES)) * scale
            places = where(is_real, smaller(larger(convert(exact, np.float32), 0.0), 255.0), 0.0)
            nearest = 255.0 - floor((255.0 - places) * (1 / spacing) + 0.49) * spacing
            nearest = where(is_real, nearest, 0.0)
            numbers = convert(nearest, np.int32)
            store_first(codes[row], axis, convert(numbers, np.uint8), codes.shape[1] - axis)
            misses = norm.combine(misses, norm.term(places - nearest))
            products = products + numbers * (numbers - pivot)
            if may_be_exact:
                is_exact &= not bits(is_real) & ~bits(exact == convert(nearest, np.float64))
        errors[row] = norm.finish(norm.fold(misses) * loss, width) + slip
        moments[row] = fold_sum(convert(products, np.float64))
    return is_exact


@kernel
def encode_queries(
    norm: Norm,
    points: Array,
    origin: Array,
    scale: float,
    is_signed: bool,
    codes: Array,
    errors: Array,
    squares: Array,
) -> None:
    spacing = QUERY_SPACING if is_signed else 1
    _encode(norm, points, origin, scale, spacing, signed(0), False, codes, errors, squares)
    for query in range(len(points)):
        errors[query] *= padding(points.shape[1])
        for axis in range(points.shape[1] * is_signed):
            codes[query, axis] = (127 - np.int64(codes[query, axis])) // QUERY_SPACING & 255


@kernel
def _find_extremes(sample: Array, parts: int, extremes: Array) -> None:
    """Write each column's least value, the middling one of its parts' least, and so for the
    largest. The middling ones leave out about a fiftieth of each tail."""
    width = sample.shape[1]
    lows, highs = stack_array(PART_SLOTS, np.float64), stack_array(PART_SLOTS, np.float64)
    for axis in range(0, width, STRANDS):
        for part in range(parts):
            low = high = strand_values(sample[part], axis, width)
            for row in range(part + parts, len(sample), parts):
                values = strand_values(sample[row], axis, width)
                low, high = smaller(low, values), larger(high, values)
            _insert(lows, part, low)
            _insert(highs, part, high)
        middle, last, room = parts // 2 * STRANDS, (parts - 1) * STRANDS, width - axis
        store_first(extremes[0], axis, load(lows, 0, STRANDS), room)
        store_first(extremes[1], axis, load(lows, middle, STRANDS), room)
        store_first(extremes[2], axis, load(highs, middle, STRANDS), room)
        store_first(extremes[3], axis, load(highs, last, STRANDS), room)


@helper
def _insert(ordered: Array, count: int, values: Lanes) -> None:
    """Add a vector to so many, which ascend in each lane."""
    for at in range(0, count * STRANDS, STRANDS):
        held = load(ordered, at, STRANDS)
        store(ordered, at, smaller(held, values))
        values = larger(held, values)
    store(ordered, count * STRANDS, values)


def _are_whole(sample: Array) -> bool:
    return sample.dtype == np.uint8 or all(
        (part == np.rint(part)).all() for part in (sample[0], sample)
    )


def _lay_out(sample: Array) -> tuple[Array, float]:
    """Choose the grid's origin and its steps per unit."""
    lowest, low, high, highest = extremes = np.empty((4, sample.shape[1]))
    _find_extremes(frozen(sample), min(max(len(sample) // 32, 1), MOST_PARTS), extremes)
    span = float((highest - lowest).max())
    if span <= 255 and _are_whole(sample):
        scale = 1.0  # small integers lose nothing
    else:
        span = min(span, 3 * float((high - low).max())) or span
        scale = 255 / max(span, 1e-140)
    # Centre each column, but keep its least value, often a common one, on a grid point.
    anchor = np.where((highest - lowest) * scale <= 255.001, lowest, low)
    top = np.where(anchor == lowest, np.minimum(highest, high + (high - low)), high)
    return anchor - np.floor((255 - (top - anchor) * scale).clip(0) / 2) / scale, scale


def _can_serve_as_codes(rows: Array) -> bool:
    is_in_words = rows.flags.c_contiguous and rows.ctypes.data % 8 == rows.shape[1] % STRANDS == 0
    return rows.dtype == np.uint8 and is_mapped(rows) and is_in_words


class Grid:
    """The codes of a set of rows. Rows of whole numbers from 0 to 255 are their own codes."""

    def __init__(self, rows: Array, metric: Metric, n_jobs: int | None) -> None:
        self.norm, self.width = metric.norm, rows.shape[1]
        self.screen_class, self.word = SCREENS[type(self.norm)]
        self.origin, self.scale = np.zeros(self.width + -self.width % LANES), 1.0
        self.pitch = self.width + -self.width % STRANDS  # whole words
        sample, _ = metric.coordinates(native(rows[scattered(len(rows), SAMPLE_ROWS)]))
        is_whole = not metric.transforms and _are_whole(sample)
        self.is_copy = is_whole and bool(sample.min() >= 0 and sample.max() <= 255)
        if not self.is_copy:
            self.origin[: self.width], self.scale = _lay_out(sample)
        shape = (len(rows), self.pitch)
        is_in_place = self.is_copy and _can_serve_as_codes(rows)
        self.codes = rows if is_in_place else np.empty(shape, np.uint8)
        self.biases = np.empty(len(rows), np.int32)

        def encode(block: slice) -> float:
            points, rounding = metric.coordinates(native(rows[block]))
            errors, moments = np.empty((2, len(points)))
            if not _encode(
                self.norm,
                frozen(points),
                self.origin,
                self.scale,
                1,
                254,
                self.is_copy,
                np.empty_like(rows[block]) if is_in_place else self.codes[block],
                errors,
                moments,
            ):
                self.is_copy = False
            self.biases[block] = np.floor(moments / (2 * QUERY_SPACING))
            return float(errors.max()) + self._rounding_in_steps(rounding)

        self.error = max(run_all(encode, row_blocks(rows), n_jobs))
        self.codes = frozen(self.codes)

    @staticmethod
    def suits(metric: Metric, width: int) -> bool:
        return type(metric.norm) in SCREENS and width in WIDTHS

    def _rounding_in_steps(self, rounding: float) -> float:
        # A place on the grid is itself rounded, by less than 1e-12 steps on each axis.
        return (rounding * self.scale + 1e-9) * self.width

    def prepare(self, queries: Queries) -> tuple[Any, Array, tuple[Any, ...]]:
        """Return a screen, the queries' words, and the arguments with which `encode_queries`
        fills in both."""
        count, slack = len(queries.coordinates), padding(self.width)
        codes = np.empty((count, self.pitch), np.uint8)
        shared_error = self.error + self._rounding_in_steps(queries.error)
        screen = self.screen_class(
            self.codes.view(self.word),
            self.biases,
            self.scale * slack,
            shared_error * slack,
            np.empty(count),
            np.empty(count),
        )
        is_signed = self.screen_class is EuclideanGrid
        arguments = (
            self.norm,
            queries.coordinates,
            self.origin,
            self.scale,
            is_signed,
            codes,
            screen.errors,
            screen.squares,
        )
        return screen, codes.view(self.word), arguments
