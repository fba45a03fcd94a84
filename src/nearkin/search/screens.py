"""Screens: quick arithmetic that rules rows out, by a bound that includes its own rounding.

A screen reads a row as `words`. For one row and a vector of queries it starts a total with `begin`,
feeds it each word through `advance`, and asks whether it `passes` the queries' limits, which
`cutoff` derives from a radius. A row within the radius always passes. For a single query the
lanes hold a row's words instead, and `across` merges them row by row. A total's `level` is low for
a near row, and at most the limit if the total passes.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from nearkin._runtime.jit import Array, helper, methods
from nearkin._runtime.simd import (
    SIGNED_BYTE_LIMIT,
    Lanes,
    add_byte_gaps,
    add_byte_products,
    convert,
    count_ones,
    larger,
    largest_byte,
    max_by_row,
    peek,
    sum_by_row,
    where,
    widest_byte_gaps,
)
from nearkin.metrics.norms import Norm

QUERY_SPACING = 128 // SIGNED_BYTE_LIMIT  # of the grid points that a Euclidean query may take
LARGEST_LIMIT = 2.0**31 - 1
LOW_HALF = 2**32 - 1


@methods
class DirectScreen(NamedTuple):
    """Direct differences, in the precision of the queries' lanes. It suits any data."""

    words: Array
    norm: Norm
    error: float
    slack: float  # for the rounding of float32 lanes
    underflow: float
    largest: float  # a limit above this does not fit the lanes

    def begin(self, row: int) -> float:
        return 0.0

    def advance(self, totals: Lanes, queries: Lanes, words: Lanes, limits: Lanes) -> Lanes:
        return self.norm.add_quickly(totals, queries - words)

    def across(self, totals: Lanes) -> Lanes:
        return self.norm.fold_rows(totals)

    def level(self, totals: Lanes) -> Lanes:
        return totals

    def passes(self, totals: Lanes, limits: Lanes) -> Lanes:
        return totals <= limits

    def cutoff(self, query: int, radius: float) -> float:
        ceiling = self.norm.ceiling(radius, self.error, self.words.shape[1])
        return ceiling * self.slack + self.underflow if ceiling < self.largest else math.inf


@methods
class PresentScreen(DirectScreen):
    """For rows with NaN. The mean square over shared axes is within a limit exactly when the
    squares less that limit sum to at most 0."""

    def advance(self, totals: Lanes, queries: Lanes, words: Lanes, limits: Lanes) -> Lanes:
        gaps = queries - words
        excess = gaps * gaps - limits
        return where(excess == excess, totals + excess, totals)

    def passes(self, totals: Lanes, limits: Lanes) -> Lanes:
        return (totals <= 0.0) | (limits == math.inf)

    def cutoff(self, query: int, radius: float) -> float:
        width = self.words.shape[1]
        mean = self.norm.ceiling(radius, 0.0, width) / width
        return mean * self.slack + self.underflow if mean * width < self.largest else math.inf


@methods
class ManhattanGrid(NamedTuple):
    """Exact distances between byte codes. By the triangle inequality, the codes of a row within
    a radius are within that radius plus the errors of both codes."""

    words: Array
    biases: Array
    scale: float  # grid steps in one unit
    shared_error: float  # the largest error of a row's code, in grid steps
    errors: Array  # of each query's code
    squares: Array

    def begin(self, row: int) -> int:
        return 0

    def advance(self, totals: Lanes, queries: Lanes, words: Lanes, limits: Lanes) -> Lanes:
        return add_byte_gaps(totals, queries, words)

    def across(self, totals: Lanes) -> Lanes:
        return sum_by_row(totals)

    def level(self, totals: Lanes) -> Lanes:
        return totals

    def passes(self, totals: Lanes, limits: Lanes) -> Lanes:
        return totals <= limits

    def in_steps(self, query: int, radius: float) -> float:
        return radius * self.scale + self.shared_error + peek(self.errors, query)

    def cutoff(self, query: int, radius: float) -> float:
        return min(self.in_steps(query, radius), LARGEST_LIMIT)


@methods
class ChebyshevGrid(ManhattanGrid):
    def advance(self, totals: Lanes, queries: Lanes, words: Lanes, limits: Lanes) -> Lanes:
        return widest_byte_gaps(totals, queries, words)

    def across(self, totals: Lanes) -> Lanes:
        return max_by_row(largest_byte(totals))

    def level(self, totals: Lanes) -> Lanes:
        return largest_byte(totals)

    def passes(self, totals: Lanes, limits: Lanes) -> Lanes:
        return largest_byte(totals) <= limits


@methods
class EuclideanGrid(ManhattanGrid):
    """With a query's code written q = 127 - s c, for spacing s and signed bytes c,

    |x - q|² = x.(x - 254) + 2 s x.c + q.q,

    and a row's bias is the first part over 2 s, rounded down.
    """

    def begin(self, row: int) -> int:
        return peek(self.biases, row)

    def advance(self, totals: Lanes, queries: Lanes, words: Lanes, limits: Lanes) -> Lanes:
        return add_byte_products(totals, words, queries)

    def cutoff(self, query: int, radius: float) -> float:
        steps = self.in_steps(query, radius)
        limit = (steps * steps - peek(self.squares, query)) / (2 * QUERY_SPACING)
        return min(np.floor(limit), LARGEST_LIMIT)


@methods
class HammingScreen(NamedTuple):
    words: Array
    width: int

    def begin(self, row: int) -> int:
        return 0

    def advance(self, totals: Lanes, queries: Lanes, words: Lanes, limits: Lanes) -> Lanes:
        return totals + count_ones(queries ^ words)

    def across(self, totals: Lanes) -> Lanes:
        return sum_by_row(totals)

    def level(self, totals: Lanes) -> Lanes:
        return totals

    def passes(self, totals: Lanes, limits: Lanes) -> Lanes:
        return totals <= limits

    def cutoff(self, query: int, radius: float) -> float:
        return min(radius, 1.0) * self.width + 0.001


@methods
class JaccardScreen(HammingScreen):
    """A total counts the differing bits in its high half, and the bits of either row in its low
    half. A limit is a share, in units of 2**-32."""

    def advance(self, totals: Lanes, queries: Lanes, words: Lanes, limits: Lanes) -> Lanes:
        return totals + (count_ones(queries ^ words) << 32) + count_ones(queries | words)

    def level(self, totals: Lanes) -> Lanes:
        differing, either = (
            convert(totals >> 32, np.float64),
            convert(totals & LOW_HALF, np.float64),
        )
        return convert(differing / larger(either, 1.0) * 2.0**32, np.int64)

    def passes(self, totals: Lanes, limits: Lanes) -> Lanes:
        either = totals & LOW_HALF
        return totals - either <= either * limits

    def cutoff(self, query: int, radius: float) -> float:
        return min(radius, 1.0) * 2.0**32 + 2


@helper
def limit_for(screen: Any, measure: Any, collector: Any, query: int) -> float:
    """Return the limit that every row within the query's present bound passes."""
    return screen.cutoff(query, measure.radius(collector.bounds[query]))


@functools.lru_cache(64)
def _margins(p: float, width: int, lanes: np.dtype) -> tuple[float, float, float]:
    facts = np.finfo(lanes)
    # An error in a gap grows p-fold in its term.
    slack = math.exp(min(float(facts.eps) * (width + 512 + 4 * (p if p < math.inf else 1)), 700))
    return slack, float(facts.tiny) * width, float(facts.max) / 4 / slack


def direct_screen(
    rows: Array, norm: Norm, error: float, lanes: np.dtype, allows_nan: bool
) -> DirectScreen:
    margins = _margins(norm.p, rows.shape[1], lanes)
    return (PresentScreen if allows_nan else DirectScreen)(rows, norm, error, *margins)
