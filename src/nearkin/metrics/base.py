"""What search needs to know of a metric."""

import math
from typing import Any, NamedTuple

import numpy as np

from nearkin._runtime.jit import Array, frozen
from nearkin.metrics.narrowing import narrowed
from nearkin.metrics.norms import Norm, Power


class Queries(NamedTuple):
    """Query rows in the forms that kernels take."""

    operands: Array  # what the measure compares with a stored row
    coordinates: Array  # what the norm bounds
    error: float  # the most by which rounding has moved a gap between coordinates


class Metric:
    """A distance whose coordinates are the rows themselves.

    `measure.distance` defines the distance. Trees and screens see only *coordinates*, in which
    rows at distance d are at most `measure.radius(d)` apart under `norm`.
    """

    transforms = False  # whether coordinates differ from rows
    allows_nan = False
    is_zero_to_itself = True
    noise = 0.0  # distances this close count as tied, however small they are

    def __init__(self, name: str, norm: Norm, measure: Any = None, **params: Any) -> None:
        self.name, self.norm, self.params = name, norm, params
        self.norm_cost = 8 if isinstance(norm, Power) else 1  # of a term, roughly
        self.measure: Any = norm if measure is None else measure

    def largest_value(self, width: int) -> float:
        """Return the magnitude up to which no distance between rows can overflow."""
        if self.norm.p == 2:
            return 1e153 / width**0.5
        return 10.0 ** (306 - math.log10(width) / min(self.norm.p, 1))

    def check(self, rows: Array) -> None:
        """Refuse rows of finite numbers that lie outside the metric's domain."""

    def coordinates(self, rows: Array) -> tuple[Array, float]:
        """Return the rows' coordinates, and the most by which rounding has moved one."""
        return rows, 0.0

    def narrowed(self, rows: Array, origin: Array) -> tuple[Array, float]:
        """Do `coordinates`, less an origin, in float32. The error leaves out that last rounding."""
        points, error = self.coordinates(rows)
        return narrowed(points, origin), error

    def queries(self, rows: Array, stored_error: float = 0.0) -> Queries:
        """Prepare queries for rows whose own coordinates are off by up to `stored_error`."""
        operands = frozen(rows.astype(np.float64, copy=False))
        coordinates, error = self.coordinates(operands)
        return Queries(operands, coordinates, error + stored_error)
