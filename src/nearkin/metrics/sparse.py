"""Distances between sparse rows, by direct differences over the columns that either one stores."""

import math
from typing import Any, NamedTuple

import numpy as np

from nearkin._runtime.jit import Array, helper, kernel, methods
from nearkin._runtime.simd import opaque, peek
from nearkin.metrics.angular import unit_scale
from nearkin.metrics.base import Metric
from nearkin.metrics.norms import Norm


class SparseRows(NamedTuple):
    starts: Array
    columns: Array  # ascending within a row
    values: Array
    scales: Array  # a row's coordinates are its values times its scale
    totals: Array  # of a row's coordinates, under the norm


@helper
def merged_total(
    norm: Norm, a: SparseRows, row_a: int, b: SparseRows, row_b: int
) -> tuple[float, int]:
    """Return the total of two rows' differences, and the number of columns that both store."""
    at_a, stop_a, scale_a = np.int64(a.starts[row_a]), a.starts[row_a + 1], a.scales[row_a]
    at_b, stop_b, scale_b = np.int64(b.starts[row_b]), b.starts[row_b + 1], b.scales[row_b]
    total, shared = 0.0, 0
    while at_a < stop_a and at_b < stop_b:
        in_a = opaque(peek(a.columns, at_a) <= peek(b.columns, at_b))
        in_b = opaque(peek(b.columns, at_b) <= peek(a.columns, at_a))
        total += norm.term(
            peek(a.values, at_a) * scale_a * in_a - peek(b.values, at_b) * scale_b * in_b
        )
        at_a, at_b, shared = at_a + in_a, at_b + in_b, shared + (in_a & in_b)
    for entry in range(at_a, stop_a):
        total += norm.term(a.values[entry] * scale_a)
    for entry in range(at_b, stop_b):
        total += norm.term(b.values[entry] * scale_b)
    return total, shared


@methods
class SparseNorm(NamedTuple):
    norm: Norm

    def scale_for(self, total: float) -> float:
        return 1.0

    def from_total(self, total: float, shared: int) -> float:
        return self.norm.finish(total, 0)

    def pair_distance(
        self, a: SparseRows, row_a: int, b: SparseRows, row_b: int, is_apart: bool
    ) -> float:
        """Measure two rows. `is_apart` says that they are known to share no column."""
        if not self.needs_entries(a.scales[row_a], b.scales[row_b], is_apart):
            return self.from_total(a.totals[row_a] + b.totals[row_b], 0)
        total, shared = merged_total(self.norm, a, row_a, b, row_b)
        return self.from_total(total, shared)

    def needs_entries(self, scale_a: float, scale_b: float, is_apart: bool) -> bool:
        return True

    def radius(self, distance: float) -> float:
        return distance


@methods
class SparseSquared(SparseNorm):
    def from_total(self, total: float, shared: int) -> float:
        return total

    def radius(self, distance: float) -> float:
        return math.sqrt(distance)


@methods
class SparseCosine(SparseNorm):
    def scale_for(self, total: float) -> float:
        return unit_scale(total)

    def from_total(self, total: float, shared: int) -> float:
        return min(total / 2, 2.0) if shared else 1.0 * (total > 0)

    def needs_entries(self, scale_a: float, scale_b: float, is_apart: bool) -> bool:
        """Most rows are apart from a rare word, and all of those tie. So do zero vectors."""
        return not is_apart and scale_a != 0 and scale_b != 0

    def radius(self, distance: float) -> float:
        return math.sqrt(2 * distance)


MEASURES = {
    "euclidean": SparseNorm,
    "manhattan": SparseNorm,
    "sqeuclidean": SparseSquared,
    "cosine": SparseCosine,
}


def sparse_measure(metric: Metric) -> SparseNorm:
    if metric.name not in MEASURES or metric.params:
        raise ValueError(
            f"Metric {metric.name!r} is not valid for sparse input. Use a callable or one of "
            f"{', '.join(MEASURES)}, or make the rows dense."
        )
    return MEASURES[metric.name](metric.norm)


@kernel
def _size_up(measure: SparseNorm, rows: SparseRows) -> None:
    for row in range(len(rows.scales)):
        total = 0.0
        for entry in range(rows.starts[row], rows.starts[row + 1]):
            total += measure.norm.term(np.float64(rows.values[entry]))
        rows.scales[row] = measure.scale_for(total)
        rows.totals[row] = total * measure.norm.term(rows.scales[row])


def sparse_rows(matrix: Any, measure: SparseNorm) -> SparseRows:
    count = matrix.shape[0]
    rows = SparseRows(matrix.indptr, matrix.indices, matrix.data, np.empty(count), np.empty(count))
    _size_up(measure, rows)
    return rows
