"""Norms: a term for each axis, a rule that combines the terms into a total, and a final step."""

import math
from typing import Any, NamedTuple

import numpy as np

from nearkin._runtime.jit import Array, helper, methods, signed
from nearkin._runtime.simd import (
    Lanes,
    convert,
    floor,
    fold_max,
    fold_sum,
    larger,
    linear_exp2,
    linear_log2,
    load,
    load_first,
    max_by_row,
    multiply_add,
    opaque,
    peek,
    smaller,
    splat,
    sum_by_row,
    where,
)

STRANDS = 8  # partial totals, the same on every processor, so that results never differ
STRAND_NUMBERS = np.arange(STRANDS)
UNDERFLOW = 1e-300  # more than all that a total can lose to underflow


@helper
def padding(width: int) -> float:
    """Return a factor above the relative rounding error of any distance over `width` axes."""
    return 1.0 + (width + 1024) * 2.0**-51


@helper
def strand_values(row: Array, axis: int, width: int) -> Lanes:
    """Read the next values of a contiguous row as float64, with zeros past `width`."""
    return convert(load_first(row, axis, STRANDS, width - axis), np.float64)


@helper
def _terms(norm: Any, query: Array, row: Array, scales: Array | None, axis: int) -> Lanes:
    gaps = load(query, axis, STRANDS) - convert(load(row, axis, STRANDS), np.float64)
    if scales is not None:
        gaps = gaps * load(scales, axis, STRANDS)
    return norm.term(gaps)


@helper
def add_strands(
    norm: Any, totals: Lanes, query: Array, row: Array, scales: Array | None, start: int, stop: int
) -> Lanes:
    for axis in range(start, stop, STRANDS):
        totals = norm.combine(totals, _terms(norm, query, row, scales, axis))
    return totals


@helper
def total_from(
    norm: Any, totals: Lanes, query: Array, row: Array, scales: Array | None, start: int
) -> float:
    """Go on with the totals of the axes before `start`. The last strands end on the last axis."""
    whole, last = len(query) & -STRANDS, len(query) - STRANDS
    totals = add_strands(norm, totals, query, row, scales, start, whole)
    if whole < len(query):
        is_done = load(STRAND_NUMBERS, 0, STRANDS) < whole - last
        totals = norm.combine(totals, where(is_done, 0.0, _terms(norm, query, row, scales, last)))
    return norm.fold(totals)


@helper
def total_of(norm: Any, query: Array, row: Array, scales: Array | None) -> float:
    """Combine the terms of direct differences in float64. Every dense norm is measured here."""
    if len(query) >= STRANDS:
        return total_from(norm, splat(0.0, STRANDS), query, row, scales, signed(0))
    total, axis = 0.0, signed(0)
    while axis < len(query):
        gap = peek(query, axis) - peek(row, axis)
        if scales is not None:
            gap = gap * peek(scales, axis)
        total = norm.combine(total, norm.term(gap))
        axis = opaque(axis + 1)
    return total


@methods
class Norm(NamedTuple):
    """The Manhattan norm, whose parts the others replace.

    A norm is also the simplest *measure*: an object with `distance` and `radius`.
    """

    p: float = 1.0

    def term(self, gap: Lanes) -> Lanes:
        return abs(gap)

    def combine(self, total: Lanes, term: Lanes) -> Lanes:
        return total + term

    def fold(self, totals: Lanes) -> float:
        return fold_sum(totals)

    def fold_rows(self, totals: Lanes) -> Lanes:
        return sum_by_row(totals)

    def finish(self, total: float, width: int) -> float:
        return total

    def unfinish(self, length: float, width: int) -> float:
        return length

    def length(self, query: Array, row: Array, scales: Array | None) -> float:
        return self.finish(total_of(self, query, row, scales), len(query))

    def add_quickly(self, totals: Lanes, gaps: Lanes) -> Lanes:
        """Add terms for a screen: they may be too small, but too large only by rounding."""
        return self.combine(totals, self.term(gaps))

    def saving(self, a: float, b: float) -> float:
        """Return by how much the term of `a - b` falls short of the terms of `a` and of `b`."""
        return self.term(a) + self.term(b) - self.term(a - b)

    def ceiling(self, radius: float, error: float, width: int) -> float:
        """Bound the total of a row within `radius` whose every gap is off by up to `error`."""
        slack = padding(width)
        return self.unfinish((radius + error * width) * slack, width) * slack + UNDERFLOW

    def distance(self, query: Array, row: Array) -> float:
        return self.length(query, row, None)

    def radius(self, distance: float) -> float:
        """Bound the norm of the coordinates' difference, for rows at most `distance` apart."""
        return distance


class Manhattan(Norm):
    pass


@methods
class Euclidean(Norm):
    def term(self, gap: Lanes) -> Lanes:
        return gap * gap

    def finish(self, total: float, width: int) -> float:
        return math.sqrt(total)

    def unfinish(self, length: float, width: int) -> float:
        return length * length

    def add_quickly(self, totals: Lanes, gaps: Lanes) -> Lanes:
        return multiply_add(gaps, gaps, totals)

    def saving(self, a: float, b: float) -> float:
        return 2 * a * b


@methods
class SquaredEuclidean(Euclidean):
    """A measure over the Euclidean norm."""

    def distance(self, query: Array, row: Array) -> float:
        return total_of(self, query, row, None)

    def radius(self, distance: float) -> float:
        return math.sqrt(distance)


@methods
class Chebyshev(Norm):
    def combine(self, total: Lanes, term: Lanes) -> Lanes:
        return larger(total, term)

    def fold(self, totals: Lanes) -> float:
        return fold_max(totals)

    def fold_rows(self, totals: Lanes) -> Lanes:
        return max_by_row(totals)


@methods
class Mismatch(Norm):
    """The share of axes that differ."""

    def term(self, gap: Lanes) -> Lanes:
        return where(gap == 0.0, gap, 1.0)

    def finish(self, total: float, width: int) -> float:
        return total / width

    def unfinish(self, length: float, width: int) -> float:
        return length * width


@methods
class RelativePower(NamedTuple):
    """The terms of `Power` in a unit in which they neither overflow nor vanish."""

    p: float
    unit: float

    def term(self, gap: Lanes) -> Lanes:
        return (abs(gap) / self.unit) ** self.p

    def combine(self, total: Lanes, term: Lanes) -> Lanes:
        return total + term

    def fold(self, totals: Lanes) -> float:
        return fold_sum(totals)


@methods
class Power(Norm):
    """Minkowski's norm for any other p."""

    def term(self, gap: Lanes) -> Lanes:
        return abs(gap) ** self.p

    def finish(self, total: float, width: int) -> float:
        return total ** (1.0 / self.p)

    def unfinish(self, length: float, width: int) -> float:
        return length**self.p

    def length(self, query: Array, row: Array, scales: Array | None) -> float:
        total = total_of(self, query, row, scales)
        if 1e-280 < total < math.inf:
            return self.finish(total, len(query))
        unit = total_of(Chebyshev(math.inf), query, row, scales)
        if unit == 0.0:
            return 0.0
        total = total_of(RelativePower(self.p, unit), query, row, scales)
        return unit * self.finish(total, len(query))

    def add_quickly(self, totals: Lanes, gaps: Lanes) -> Lanes:
        # Bending the straight-line logarithm and exponential leaves errors in the exponent of
        # under 0.008 and 0.005. Taking both off keeps the term below the true power.
        exponent = linear_log2(abs(gaps))
        exponent = (exponent + 0.346 * _arch(exponent) - 0.008) * self.p - 0.005
        return totals + linear_exp2(exponent - 0.34 * _arch(exponent))

    def ceiling(self, radius: float, error: float, width: int) -> float:
        slack = padding(width)
        if self.p < 1.0:  # then the triangle inequality holds for totals, not for lengths
            return ((radius * slack) ** self.p + width * error**self.p) * slack + UNDERFLOW
        return ((radius + error * width) * slack) ** self.p * slack + UNDERFLOW


@helper
def _arch(values: Lanes) -> Lanes:
    """Return f (1 - f) for the fractional part f, and 0 for infinities."""
    fraction = smaller(values - floor(values), 1.0)
    return fraction - fraction * fraction


@methods
class PresentEuclidean(Euclidean):
    """Euclidean over the axes that both rows have, scaled up to all; infinite if there is none."""

    def term(self, gap: Lanes) -> Lanes:
        return larger(gap * gap, 0.0)

    def distance(self, query: Array, row: Array) -> float:
        shared = total_of(Presence(1.0), query, row, None)
        if shared == 0.0:
            return math.inf
        return math.sqrt(total_of(self, query, row, None) * (len(query) / shared))


@methods
class Presence(Norm):
    """The number of axes on which neither value is NaN."""

    def term(self, gap: Lanes) -> Lanes:
        return larger(gap - gap + 1.0, 0.0)


EUCLIDEAN = Euclidean(2.0)
PLAIN_NORMS = (Euclidean, Manhattan, Chebyshev)


def minkowski_norm(p: float) -> Norm:
    return {1.0: Manhattan, 2.0: Euclidean, math.inf: Chebyshev}.get(p, Power)(p)
