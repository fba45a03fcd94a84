"""The scan's loop: screen a strip of rows against some queries, then measure what passed."""

from typing import Any, NamedTuple

import numpy as np

from nearkin._runtime.jit import Array, helper, kernel, signed, subroutine, unsigned
from nearkin._runtime.simd import FOLDED_ROWS, TILE_ROWS, lowest_bit, prefetch, stack_array
from nearkin.search.dense_hits import measure_together
from nearkin.search.screens import limit_for
from nearkin.search.tiles import HIT_SLOTS, STRIP_ROWS, Hits, Tiles

PANEL_BYTES = 1 << 17  # of rows that stay in cache while all the queries pass over them
TILED_PANEL_ROWS = 8 * TILE_ROWS  # which earn back fetching a group of queries
ENDLESS = 2**62


class Stretch(NamedTuple):
    """Every `stride`-th of some rows, which the engine numbers from `first`, `spacing` apart."""

    rows: Array
    first: int = 0
    stride: int = 1
    spacing: int = 1


@subroutine
def _sift(groups: Tiles, screen: Any, group: int, strip: tuple[int, int, int], hits: Hits) -> int:
    """Kept out of line, so that the tile has the registers to itself."""
    return groups.sift(screen, group, strip, hits)


@helper
def _fetch(rows: Array, hits: Hits, found: int) -> None:
    line = 64 // rows.itemsize
    for hit in range(found):
        for column in range(0, min(rows.shape[1], 8 * line), line):
            prefetch(rows[unsigned(hits.rows[hit])], column)


@kernel
def sweep(
    screen: Any,
    measure: Any,
    operands: Array,
    stretch: Stretch,
    roster: Any,
    collector: Any,
    patience: int,
    groups: Tiles,
    first_group: int,
    stop_group: int,
    totals: Array | None,
) -> int:
    """Offer some groups the rows that pass, and return how many were measured in vain.

    Once that is over `patience`, give up and leave the collector incomplete. Groups with room for
    levels go over the rows twice, and take each query's most promising ones the first time. Given
    room for their `totals`, those are measured together.
    """
    rows, first_row, stride, spacing = stretch
    hits = Hits(stack_array(HIT_SLOTS, np.int64), stack_array(HIT_SLOTS, np.int64))
    lanes, limits, is_ranked = groups.limits.shape[1], groups.limits, len(groups.levels.lows) > 0
    for query in range(first_group * lanes, min(stop_group * lanes, len(operands))):
        limits[query // lanes, query % lanes] = limit_for(screen, measure, collector, query)
    row_bytes = screen.words.shape[1] * screen.words.itemsize
    least, size = (TILED_PANEL_ROWS, PANEL_BYTES) if lanes > 1 else (FOLDED_ROWS, PANEL_BYTES // 8)
    panel = stride * least * max(1, size // (least * row_bytes))
    # Limits fall fast at first, so early strips are short.
    unit, pace = (TILE_ROWS, 4) if lanes > 1 else (FOLDED_ROWS, 1)
    in_vain = 0
    for panel_start in range(0, len(rows), len(rows) if is_ranked else panel):
        panel_stop = len(rows) if is_ranked else min(panel_start + panel, len(rows))
        for turn in range(first_group << is_ranked, stop_group << is_ranked):
            group, are_lowest = turn >> is_ranked, is_ranked and turn % 2 == 0
            members = min(lanes, len(operands) - group * lanes)
            real = -1 if members == 64 else (1 << members) - 1
            if are_lowest:
                _sift(groups, screen, group, (panel_start, panel_stop, stride), hits)
                groups.mark(collector.room() + 1)  # the one more often spares the second time
            start = panel_start
            while start < panel_stop and in_vain <= patience:
                length = unit * (1 + (first_row + start) // (unit * pace * stride))
                stop = start + stride * (STRIP_ROWS if is_ranked else min(length, STRIP_ROWS))
                strip = (start, min(stop, panel_stop), stride)
                if is_ranked:
                    found = groups.sift_levels(group, strip, are_lowest, hits)
                else:
                    found = _sift(groups, screen, group, strip, hits)
                for hit in range(found):
                    hits.masks[hit] &= real
                if totals is not None and are_lowest:
                    queries = operands[group * lanes : group * lanes + members]
                    measure_together(measure, queries, rows, hits, found, totals)
                _fetch(rows, hits, found)
                pair = unsigned(0)
                for hit in range(found):
                    row, mask = hits.rows[hit], hits.masks[hit]
                    while mask:
                        lane = unsigned(lowest_bit(mask))
                        mask &= mask - 1
                        query = unsigned(group * lanes) + lane
                        if totals is not None and are_lowest:
                            distance, pair = totals[pair, 0], pair + unsigned(1)
                        else:
                            distance = measure.distance(operands[query], rows[unsigned(row)])
                        if distance > collector.bounds[query]:
                            in_vain += 1
                            continue
                        roster.present(
                            collector, signed(query), distance, first_row + row * spacing
                        )
                        if not are_lowest:
                            collector.tighten(query)
                            limits[group, lane] = limit_for(screen, measure, collector, query)
                start = stop
            for member in range(members if are_lowest else 0):
                collector.settle(group * lanes + member)
                limits[group, member] = limit_for(
                    screen, measure, collector, group * lanes + member
                )
    return in_vain
