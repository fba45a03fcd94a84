"""Metrics that rank as Euclidean on a sphere: cosine, correlation and haversine."""

import math
from typing import NamedTuple

import numpy as np

from nearkin._runtime.jit import Array, frozen, helper, kernel, methods, signed, unsigned
from nearkin._runtime.simd import (
    Lanes,
    convert,
    fold_sum,
    load,
    opaque,
    prefetch,
    splat,
    stack_array,
    store,
    store_first,
    where,
)
from nearkin.metrics.base import Metric, Queries
from nearkin.metrics.norms import EUCLIDEAN, STRAND_NUMBERS, STRANDS, strand_values

ROWS_AHEAD = 2
AT_ONCE, VALUES_AT_ONCE = 16, 512
SHORTEST_SQUARED = 1e-290  # a shorter vector has no direction that float64 could give


@helper
def unit_scale(squared_length: float) -> float:
    """Return the factor that gives a vector length 1, or 0 for a zero vector."""
    return 1.0 / math.sqrt(squared_length) if squared_length > SHORTEST_SQUARED else 0.0


@methods
class Cosine(NamedTuple):
    """One minus the cosine. A zero vector is at 0 from other zero vectors and at 1 from the rest.

    The query has been through `write_directions`.
    """

    small_angle: float = 0.75  # a cosine; above it 1 - cosine cancels, and the chord does not

    def origin(self, row: Array) -> tuple[float, float]:
        return 0.0, 0.0

    def components(self, row: Array, axis: int, origin: tuple[float, float]) -> Lanes:
        return strand_values(row, axis, len(row))

    def distance(self, query: Array, row: Array) -> float:
        width, origin = len(query), self.origin(row)
        squares = products = splat(0.0, STRANDS)
        for axis in range(0, width, STRANDS):
            values = self.components(row, axis, origin)
            squares = squares + values * values
            products = products + values * strand_values(query, axis, width)
        scale = unit_scale(fold_sum(squares))
        cosine = fold_sum(products) * scale
        if scale and cosine < self.small_angle:
            return min(1.0 - cosine, 2.0)
        squares = splat(0.0, STRANDS)
        for axis in range(0, width, STRANDS):
            gaps = strand_values(query, axis, width) - self.components(row, axis, origin) * scale
            squares = squares + gaps * gaps
        return fold_sum(squares) / 2 if scale else 1.0 * (fold_sum(squares) > 0)

    def radius(self, distance: float) -> float:
        return math.sqrt(2 * distance)


@methods
class Correlation(Cosine):
    """The cosine distance of rows less their means. A constant row is a zero vector."""

    def origin(self, row: Array) -> tuple[float, float]:
        # Taking the first value off before the mean keeps a constant row exactly zero.
        first, totals = np.float64(row[0]), splat(0.0, STRANDS)
        for axis in range(0, len(row), STRANDS):
            totals = totals + self.components(row, axis, (first, 0.0))
        return first, fold_sum(totals) / len(row)

    def components(self, row: Array, axis: int, origin: tuple[float, float]) -> Lanes:
        values = strand_values(row, axis, len(row)) - origin[0] - origin[1]
        return where(load(STRAND_NUMBERS, 0, STRANDS) < len(row) - axis, values, 0.0)


@kernel
def write_directions(measure: Cosine, rows: Array, shift: Array | None, directions: Array) -> None:
    """A few rows take each step together, so that their roots and divisions fill a vector."""
    width = rows.shape[1]
    firsts, means = stack_array(AT_ONCE, np.float64), stack_array(AT_ONCE, np.float64)
    scales = stack_array(AT_ONCE, np.float64)
    store(scales, 0, splat(1.0, AT_ONCE))
    together = max(min(AT_ONCE, VALUES_AT_ONCE // width), 1)
    for start in range(0, len(rows), together):
        count = min(together, len(rows) - start)
        for member in range(count):
            row = rows[unsigned(start + member)]
            origin = firsts[member], means[member] = measure.origin(row)
            squares, axis = splat(0.0, STRANDS), signed(0)
            while axis < width:
                values = measure.components(row, axis, origin)
                squares, axis = squares + values * values, opaque(axis + STRANDS)
            scales[member] = fold_sum(squares)
        for member in range(AT_ONCE if count > 1 else 1):
            scales[member] = unit_scale(scales[member])
        for member in range(count):
            number, axis = start + member, signed(0)
            row, origin = rows[unsigned(number)], (firsts[member], means[member])
            while axis < width:
                values = measure.components(row, axis, origin) * scales[member]
                prefetch(rows, (number + together + ROWS_AHEAD) * width + axis)
                if shift is not None:
                    values = values - strand_values(shift, axis, width)
                at = number * width + axis  # a last vector spills into the next row
                room = min(directions.size - at, STRANDS)
                store_first(directions, at, convert(values, directions), room)
                axis = opaque(axis + STRANDS)


class AngularMetric(Metric):
    transforms = True
    noise = 1e-28  # of rows that differ in length alone

    def __init__(self, name: str) -> None:
        super().__init__(name, EUCLIDEAN, Cosine() if name == "cosine" else Correlation())

    def coordinates(self, rows: Array) -> tuple[Array, float]:
        directions = np.empty(rows.shape)
        write_directions(self.measure, frozen(rows), None, directions)
        return frozen(directions), 0.0  # the measure works from these very values

    def narrowed(self, rows: Array, origin: Array) -> tuple[Array, float]:
        directions = np.empty(rows.shape, np.float32)
        write_directions(self.measure, frozen(rows), origin, directions)
        return frozen(directions), 0.0

    def queries(self, rows: Array, stored_error: float = 0.0) -> Queries:
        directions, error = self.coordinates(rows)
        return Queries(directions, directions, error)


@methods
class GreatCircle(NamedTuple):
    """The angle between two places. The query also carries the cosine of its latitude."""

    diameter: float = 2.0

    def distance(self, query: Array, row: Array) -> float:
        latitude, longitude = np.float64(row[0]), np.float64(row[1])
        north, east = math.sin((query[0] - latitude) / 2), math.sin((query[1] - longitude) / 2)
        half_chord_squared = north * north + query[2] * math.cos(latitude) * east * east
        return 2 * math.asin(math.sqrt(min(max(half_chord_squared, 0.0), 1.0)))

    def radius(self, distance: float) -> float:
        # The sine's series, cut off where it errs upward, bounds the chord 2 sin(distance / 2).
        square = distance * distance
        return (
            distance * (1 - square / 24 + square * square / 1920) if distance < 3 else self.diameter
        )


@kernel
def write_places(rows: Array, points: Array, operands: Array) -> None:
    for number in range(len(rows)):
        latitude, longitude = np.float64(rows[number, 0]), np.float64(rows[number, 1])
        ring = math.cos(latitude)
        points[number, 0] = ring * math.cos(longitude)
        points[number, 1] = ring * math.sin(longitude)
        points[number, 2] = math.sin(latitude)
        operands[number, 0], operands[number, 1], operands[number, 2] = latitude, longitude, ring


class HaversineMetric(Metric):
    transforms = True
    noise = 1e-15  # of one place written two ways, at a pole or on the date line

    def __init__(self) -> None:
        super().__init__("haversine", EUCLIDEAN, GreatCircle())

    def check(self, rows: Array) -> None:
        if rows.shape[1] != 2:
            raise ValueError(
                "Haversine distance is only valid in 2 dimensions, latitude and longitude; "
                f"got {rows.shape[1]} columns."
            )
        for column, name, limit in ((0, "latitude", math.pi / 2), (1, "longitude", 2 * math.pi)):
            found = max(float(rows[:, column].max()), -float(rows[:, column].min()))
            if found > limit * (1 + 2.0**-23):  # float32 rounds pi upward
                raise ValueError(
                    f"Haversine takes radians, latitude first, but a {name} of magnitude "
                    f"{found:g} is beyond {limit:.4f}. Convert degrees with numpy.radians."
                )

    def coordinates(self, rows: Array) -> tuple[Array, float]:
        return self.queries(rows)[1:]

    def queries(self, rows: Array, stored_error: float = 0.0) -> Queries:
        points, operands = np.empty((len(rows), 3)), np.empty((len(rows), 3))
        write_places(frozen(rows), points, operands)
        return Queries(frozen(operands), frozen(points), 2e-15 + stored_error)
