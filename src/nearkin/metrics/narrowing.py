"""Moving points to an origin among them, so that float32 holds their gaps well."""

import numpy as np

from nearkin._runtime.jit import Array, frozen, kernel
from nearkin._runtime.simd import convert, fold_sum, load_first, splat, store_first
from nearkin.metrics.norms import STRANDS, strand_values


@kernel
def _write_shifted(points: Array, origin: Array, shifted: Array) -> None:
    """A row's last vector spills into the next row, which is quicker than masking it."""
    width = len(origin)
    for row in range(len(points)):
        for axis in range(0, width, STRANDS):
            source, target = row * points.shape[1] + axis, row * width + axis
            values = load_first(points, source, STRANDS, min(points.size - source, STRANDS))
            gaps = convert(values, np.float64) - strand_values(origin, axis, width)
            room = min(shifted.size - target, STRANDS)
            store_first(shifted, target, convert(gaps, np.float32), room)


def narrowed(points: Array, origin: Array) -> Array:
    shifted = np.empty((len(points), len(origin)), np.float32)
    _write_shifted(points, origin, shifted)
    return frozen(shifted)


@kernel
def reach_of(points: Array, origin: Array) -> float:
    """Return the largest Manhattan distance of a point from the origin."""
    width, reach = len(origin), 0.0
    for row in range(len(points)):
        totals = splat(0.0, STRANDS)
        for axis in range(0, width, STRANDS):
            gaps = strand_values(points[row], axis, width) - strand_values(origin, axis, width)
            totals = totals + abs(gaps)
        reach = max(reach, fold_sum(totals))
    return reach
