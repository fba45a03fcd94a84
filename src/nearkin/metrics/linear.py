"""Metrics that are a norm after a linear map: weighted Minkowski and Mahalanobis."""

import math
from typing import Any, NamedTuple

import numpy as np

from nearkin._runtime.jit import Array, frozen, kernel, methods
from nearkin._runtime.simd import fold_max, fold_sum, larger, splat, store_first
from nearkin.metrics.base import Metric
from nearkin.metrics.norms import EUCLIDEAN, STRANDS, Norm, strand_values

EPSILON = 2.0**-52


@methods
class ScaledAxes(NamedTuple):
    norm: Norm
    scales: Array

    def distance(self, query: Array, row: Array) -> float:
        return self.norm.length(query, row, self.scales)

    def radius(self, distance: float) -> float:
        return distance


@methods
class MixedAxes(NamedTuple):
    directions: Array

    def distance(self, query: Array, row: Array) -> float:
        width, total = len(query), 0.0
        for number in range(len(self.directions)):
            products = splat(0.0, STRANDS)
            for axis in range(0, width, STRANDS):
                gaps = strand_values(query, axis, width) - strand_values(row, axis, width)
                products = products + gaps * strand_values(self.directions[number], axis, width)
            total += fold_sum(products) ** 2
        return math.sqrt(total)

    def radius(self, distance: float) -> float:
        return distance


@kernel
def _write_scaled(rows: Array, centre: Array, scales: Array, scaled: Array) -> float:
    """Return the largest magnitude written."""
    width, peaks = len(scales), splat(0.0, STRANDS)
    for row in range(len(rows)):
        for axis in range(0, width, STRANDS):
            gaps = strand_values(rows[row], axis, width) - strand_values(centre, axis, width)
            values = gaps * strand_values(scales, axis, width)
            store_first(scaled[row], axis, values, width - axis)
            peaks = larger(peaks, abs(values))
    return fold_max(peaks)


class WeightedMetric(Metric):
    """A norm of differences that are scaled axis by axis."""

    transforms = True

    def __init__(self, name: str, norm: Norm, scales: Array, centre: Array, **params: Any) -> None:
        super().__init__(name, norm, ScaledAxes(norm, scales), **params)
        self.scales, self.centre = scales, centre

    def largest_value(self, width: int) -> float:
        return super().largest_value(width) / max(1.0, self.scales.max())

    def coordinates(self, rows: Array) -> tuple[Array, float]:
        scaled = np.empty(rows.shape)
        peak = _write_scaled(frozen(rows), self.centre, self.scales, scaled)
        return frozen(scaled), 2 * EPSILON * peak


class MahalanobisMetric(Metric):
    transforms = True

    def __init__(self, precision: Array, centre: Array) -> None:
        self.directions, self.centre = _square_root(precision), centre
        super().__init__("mahalanobis", EUCLIDEAN, MixedAxes(self.directions), VI=precision)

    def largest_value(self, width: int) -> float:
        return super().largest_value(width) / max(1.0, abs(self.directions).sum(axis=1).max())

    def coordinates(self, rows: Array) -> tuple[Array, float]:
        centred = rows - self.centre
        # Products can cancel, here and in the measure, so the error follows their magnitudes.
        magnitude = (abs(self.directions) @ abs(centred).max(axis=0)).max()
        error = 2 * (len(self.centre) + 4) * EPSILON * float(magnitude)
        return frozen(centred @ self.directions.T), error


def unit_diagonal(matrix: Array) -> tuple[Array, Array]:
    """Scale a symmetric matrix to a unit diagonal, so that no column's unit spoils its factors."""
    scales = np.sqrt(abs(np.diag(matrix)))
    scales[scales == 0] = 1
    return (matrix + matrix.T) / 2 / scales / scales[:, None], scales


def _square_root(precision: Array) -> Array:
    """Find directions D for which D.T @ D is the given matrix."""
    balanced, scales = unit_diagonal(precision)
    values, vectors = np.linalg.eigh(balanced)
    if values[0] < -1e-8 * values[-1]:
        raise ValueError("The Mahalanobis matrix must be positive semi-definite.")
    return np.ascontiguousarray(np.sqrt(values.clip(0))[:, None] * vectors.T * scales)
