"""The scan's loop: screen a strip of rows against some queries, then measure what passed."""

from typing import Any, NamedTuple

import numpy as np

from nearkin._runtime.jit import Array, helper, kernel, signed, subroutine, unsigned
from nearkin._runtime.simd import (
    FOLDED_ROWS,
    TILE_ROWS,
    count_ones,
    lowest_bit,
    prefetch,
    stack_array,
)
from nearkin.search.dense_hits import measure_together
from nearkin.search.screens import limit_for
from nearkin.search.tiles import HIT_SLOTS, STRIP_ROWS, TILE_QUERIES, Hits, Tiles

PANEL_BYTES = 1 << 17  # of rows that stay in cache while all the queries pass over them
TILED_PANEL_ROWS = 8 * TILE_ROWS  # which earn back fetching a group of queries
LANE_BITS = 6
PAIR_SLOTS = STRIP_ROWS * TILE_QUERIES + 4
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
def _list_pairs(rows: Array, hits: Hits, found: int, members: int, pairs: Array) -> int:
    """List each hit with each of its real lanes, and start fetching the rows.

    Writing four pairs at a time, wanted or not, leaves few branches to mispredict.
    """
    count, real, line = signed(0), -1 if members == 64 else (1 << members) - 1, 64 // rows.itemsize
    for hit in range(found):
        row, mask = hits.rows[hit], hits.masks[hit] & real
        at, count, hits.masks[hit] = count, count + count_ones(mask), mask
        for column in range(0, min(rows.shape[1], 8 * line), line):
            prefetch(rows[unsigned(row)], column)
        while at < count:
            for place in range(4):
                pairs[unsigned(at + place)] = hit << LANE_BITS | lowest_bit(mask | -(2**63))
                mask &= mask - 1
            at += 4
    return count


@helper
def _pair(hits: Hits, listed: int) -> tuple[int, int]:
    """Return a pair's row and its lane."""
    hit, lane = unsigned(listed >> LANE_BITS), unsigned(listed & ((1 << LANE_BITS) - 1))
    return unsigned(hits.rows[hit]), lane


@helper
def _panel_rows(words: Array, lanes: int) -> int:
    least, size = (TILED_PANEL_ROWS, PANEL_BYTES) if lanes > 1 else (FOLDED_ROWS, PANEL_BYTES // 8)
    return least * max(1, size // (least * words.shape[1] * words.itemsize))


@helper
def _strip_rows(done: int, lanes: int) -> int:
    """Limits fall fast at first, so a strip grows with the rows that came before it."""
    unit, slowness = (TILE_ROWS, 4) if lanes > 1 else (FOLDED_ROWS, 1)
    return min(unit * (1 + done // (unit * slowness)), STRIP_ROWS)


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
    pairs, distances = stack_array(PAIR_SLOTS, np.int16), stack_array(PAIR_SLOTS, np.float64)
    lanes, limits, is_ranked = groups.limits.shape[1], groups.limits, len(groups.levels.lows) > 0
    for query in range(first_group * lanes, min(stop_group * lanes, len(operands))):
        limits[query // lanes, query % lanes] = limit_for(screen, measure, collector, query)
    panel = len(rows) if is_ranked else stride * _panel_rows(screen.words, lanes)
    turns, in_vain = 2 if is_ranked else 1, 0
    for panel_start in range(0, len(rows), panel):
        panel_stop = min(panel_start + panel, len(rows))
        # Both turns share this loop, so that the measure is compiled into it only once.
        for turn in range(first_group * turns, stop_group * turns):
            group, are_lowest = turn >> is_ranked, is_ranked and turn % 2 == 0
            first, start, promising = group * lanes, panel_start, 0
            queries = operands[first : first + lanes]
            if are_lowest:
                _sift(groups, screen, group, (panel_start, panel_stop, stride), hits)
                groups.mark(collector.room() + 1)  # the one more often spares the second turn
            while start < panel_stop and in_vain <= patience:
                length = (
                    STRIP_ROWS if is_ranked else _strip_rows((first_row + start) // stride, lanes)
                )
                stop = min(start + stride * length, panel_stop)
                strip, start = (start, stop, stride), stop
                if is_ranked:
                    found = groups.sift_levels(group, strip, are_lowest, hits)
                else:
                    found = _sift(groups, screen, group, strip, hits)
                count = _list_pairs(rows, hits, found, len(queries), pairs)
                if totals is not None and are_lowest:
                    measure_together(measure, queries, rows, hits, found, totals, distances)
                else:
                    for pair in range(count):
                        row, lane = _pair(hits, pairs[pair])
                        distances[pair] = measure.distance(queries[lane], rows[row])
                for pair in range(count):
                    row, lane = _pair(hits, pairs[pair])
                    number, query = first_row + signed(row) * spacing, first + signed(lane)
                    if distances[pair] > collector.bounds[unsigned(query)]:
                        in_vain += not are_lowest
                        continue
                    roster.present(collector, query, distances[pair], number)
                    if not are_lowest:
                        collector.tighten(query)
                        limits[group, lane] = limit_for(screen, measure, collector, query)
                if are_lowest:  # levels that tie make many more rows seem promising than should
                    expected = max(2 * len(queries) * (collector.room() + 2), promising)
                    promising += count
                    in_vain += max(promising - expected, 0)
            if are_lowest:
                for query in range(first, first + len(queries)):
                    collector.settle(query)
                    limits[group, query - first] = limit_for(screen, measure, collector, query)
    return in_vain
