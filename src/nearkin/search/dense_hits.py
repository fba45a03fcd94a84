"""Measuring wide rows that many queries of a group want.

One pair after another, each query would come from a far cache every time. So all the pairs advance
together, a few columns at a time. The terms add up in the usual order, to the same bits.
"""

import numpy as np

from nearkin._runtime.jit import Array, aligned_empty, signed, subroutine, unsigned
from nearkin._runtime.simd import (
    REGISTER_BYTES,
    convert,
    load,
    lowest_bit,
    prefetch,
    splat,
    stack_array,
    store,
    stretch_of,
)
from nearkin.metrics.norms import STRANDS, Norm, add_strands, total_from
from nearkin.search.tiles import STRIP_ROWS, TILE_QUERIES, Hits

COLUMNS = REGISTER_BYTES  # of a row, which fill eight registers
GROUP_VALUES = TILE_QUERIES * COLUMNS
FEWEST_COLUMNS = 128
LEAST_SHARE = 0.03  # of all pairs


def room_for_pairs(share: float, width: int) -> Array | None:
    """Make room for the totals of a strip, if such a share of the pairs is worth it."""
    if share < LEAST_SHARE or width < FEWEST_COLUMNS:
        return None
    return aligned_empty((STRIP_ROWS * TILE_QUERIES, STRANDS), np.float64)


@subroutine
def measure_together(
    norm: Norm, queries: Array, rows: Array, hits: Hits, found: int, totals: Array, distances: Array
) -> None:
    """Write each pair's distance, in the order of the hits."""
    group, values = stack_array(GROUP_VALUES, np.float64), stack_array(COLUMNS, np.float64)
    width, zeros = queries.shape[1], splat(0.0, STRANDS)
    whole = width - width % COLUMNS
    for column in range(0, whole, COLUMNS):
        for lane in range(len(queries)):
            store(group, lane * COLUMNS, load(queries, lane * width + column, COLUMNS))
        at = signed(0)
        for hit in range(found):
            row, mask = rows[unsigned(hits.rows[hit])], hits.masks[hit]
            store(values, 0, convert(load(row, column, COLUMNS), np.float64))
            for ahead in range(0, COLUMNS + 1, 64 // rows.itemsize):
                prefetch(rows[unsigned(hits.rows[min(hit + 3, found - 1)])], column + ahead)
            while mask:
                query = stretch_of(group, lowest_bit(mask) * COLUMNS, COLUMNS)
                earlier = load(totals, at, STRANDS) if column else zeros
                store(totals, at, add_strands(norm, earlier, query, values, None, 0, COLUMNS))
                at, mask = at + STRANDS, mask & (mask - 1)
    pair = unsigned(0)
    for hit in range(found):
        row, mask = rows[unsigned(hits.rows[hit])], hits.masks[hit]
        while mask:
            query, earlier = queries[unsigned(lowest_bit(mask))], load(totals[pair], 0, STRANDS)
            distances[pair] = norm.finish(total_from(norm, earlier, query, row, None, whole), width)
            pair, mask = pair + unsigned(1), mask & (mask - 1)
