"""Measuring every pair, for searches that end before a screen is ready."""

from typing import Any

import numpy as np

from nearkin._runtime.jit import Array, kernel, unsigned
from nearkin._runtime.simd import bits, load, lowest_bit, stack_array

ROWS_AT_ONCE = 32


@kernel
def offer_all(
    measure: Any, operands: Array, rows: Array, first_row: int, roster: Any, collector: Any
) -> None:
    """No distance of a block waits for the test of the one before."""
    distances = stack_array(ROWS_AT_ONCE, np.float64)
    for start in range(0, len(rows), ROWS_AT_ONCE):
        count = min(ROWS_AT_ONCE, len(rows) - start)
        for query in range(len(operands)):
            for member in range(count):
                distances[member] = measure.distance(
                    operands[query], rows[unsigned(start + member)]
                )
            mask = bits(load(distances, 0, ROWS_AT_ONCE) <= collector.bounds[query])
            mask &= (1 << count) - 1
            while mask:
                member = lowest_bit(mask)
                roster.present(collector, query, distances[member], first_row + start + member)
                mask &= mask - 1
            collector.tighten(query)
