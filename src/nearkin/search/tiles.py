"""Groups of queries, laid out so that a screen's totals stay in registers."""

from typing import Any, NamedTuple

import numpy as np

from nearkin._runtime.jit import (
    Array,
    aligned_empty,
    frozen,
    helper,
    kernel,
    methods,
    signed,
    unsigned,
)
from nearkin._runtime.simd import (
    FOLDED_ROWS,
    REGISTER_BYTES,
    TILE_BYTES,
    TILE_ROWS,
    Lanes,
    bits,
    convert,
    lanes_in,
    load,
    load_first,
    lowest_bit,
    peek,
    prefetch,
    smaller,
    splat,
    stack_array,
    store,
)
from nearkin.search.ranking import Levels, keep_level, mark_lowest
from nearkin.search.transposing import transpose

TILE_QUERIES = TILE_BYTES // 4
STRIP_ROWS = 32 * TILE_ROWS
HIT_SLOTS = STRIP_ROWS + 1  # a miss is written too, past the last hit
FOLDED_BYTES = FOLDED_ROWS * REGISTER_BYTES


class Hits(NamedTuple):
    """Rows that passed, each with a bit for every query of the group that it passed for."""

    rows: Array
    masks: Array


@helper
def _note(hits: Hits, found: int, row: int, mask: int) -> int:
    hits.rows[unsigned(found)], hits.masks[unsigned(found)] = row, mask
    return found + (mask != 0)


@helper
def _begin(screen: Any, row: int, words: Array, lanes: int) -> Lanes:
    return convert(splat(screen.begin(row), lanes), words)


@methods
class Tiles(NamedTuple):
    """Groups of queries, one query to a lane. Six rows at a time meet a group in registers."""

    words: Array  # by group, word and lane
    limits: Array  # by group and lane
    levels: Levels  # if it has room, `sift` leaves the totals there instead of testing them

    def vector_bytes(self) -> int:
        return TILE_BYTES

    def sift(self, screen: Any, group: int, strip: tuple[int, int, int], hits: Hits) -> int:
        words, lanes = self.words[group], lanes_in(self.words, self.vector_bytes())
        limits = load(self.limits, group * lanes, lanes)
        start, stop, stride = strip
        rows, pitch, last = screen.words, screen.words.shape[1], stop - 1
        found = done = bucket = signed(0)
        for r0 in range(start, stop, TILE_ROWS * stride):
            r1, r2 = min(r0 + stride, last), min(r0 + 2 * stride, last)
            r3, r4 = min(r0 + 3 * stride, last), min(r0 + 4 * stride, last)
            r5 = min(r0 + 5 * stride, last)
            t0, t1 = _begin(screen, r0, words, lanes), _begin(screen, r1, words, lanes)
            t2, t3 = _begin(screen, r2, words, lanes), _begin(screen, r3, words, lanes)
            t4, t5 = _begin(screen, r4, words, lanes), _begin(screen, r5, words, lanes)
            for word in range(len(words)):
                queries = load(words, word * lanes, lanes)
                t0 = screen.advance(t0, queries, peek(rows, r0 * pitch + word), limits)
                t1 = screen.advance(t1, queries, peek(rows, r1 * pitch + word), limits)
                t2 = screen.advance(t2, queries, peek(rows, r2 * pitch + word), limits)
                t3 = screen.advance(t3, queries, peek(rows, r3 * pitch + word), limits)
                t4 = screen.advance(t4, queries, peek(rows, r4 * pitch + word), limits)
                t5 = screen.advance(t5, queries, peek(rows, r5 * pitch + word), limits)
            if len(self.levels.by_row):
                for totals in (t0, t1, t2, t3, t4, t5):
                    if done < len(self.levels.by_row):
                        bucket = keep_level(self.levels, done, bucket, screen.level(totals), lanes)
                        done += 1
                continue
            found = _note(hits, found, r0, bits(screen.passes(t0, limits)))
            found = _note(hits, found, r0 + stride, bits(screen.passes(t1, limits)))
            found = _note(hits, found, r0 + 2 * stride, bits(screen.passes(t2, limits)))
            found = _note(hits, found, r0 + 3 * stride, bits(screen.passes(t3, limits)))
            found = _note(hits, found, r0 + 4 * stride, bits(screen.passes(t4, limits)))
            found = _note(hits, found, r0 + 5 * stride, bits(screen.passes(t5, limits)))
        while found and peek(hits.rows, found - 1) > last:  # the last tile repeated a row
            found -= 1
        return found

    def mark(self, rank: int) -> None:
        mark_lowest(self.levels.lows, rank, lanes_in(self.words, self.vector_bytes()))

    def sift_levels(
        self, group: int, strip: tuple[int, int, int], are_lowest: bool, hits: Hits
    ) -> int:
        """Test the levels that `sift` has left: those up to the marks, or else all others."""
        lanes, (start, stop, stride) = lanes_in(self.words, self.vector_bytes()), strip
        limits, marks = load(self.limits, group * lanes, lanes), load(self.levels.lows, 0, lanes)
        if are_lowest:
            limits = smaller(limits, marks)
        elif not bits(marks < limits):
            return 0
        found, at = 0, start // stride * lanes
        for row in range(start, stop, stride):
            levels = load(self.levels.by_row, at, lanes)
            mask = bits(levels <= limits)
            if not are_lowest:
                mask &= bits(marks < levels)
            found, at = _note(hits, found, row, mask), at + lanes
        return found


@methods
class SlimTiles(Tiles):
    """Groups of one register, for queries that would leave most of a tile empty."""

    def vector_bytes(self) -> int:
        return REGISTER_BYTES


@methods
class Singles(Tiles):
    """Groups of one query, its words across the lanes: for too few queries to fill a tile."""

    def sift(self, screen: Any, group: int, strip: tuple[int, int, int], hits: Hits) -> int:
        start, stop, stride = strip
        words, limit, found = self.words[group], self.limits[group, 0], 0
        step = FOLDED_ROWS * stride
        for first in range(start, stop, step):
            if stride == 1 and first + step <= stop:  # with constants, this is far tighter code
                mask = _passing_rows(screen, words, limit, first, 1, FOLDED_ROWS)
            else:
                count = min(FOLDED_ROWS, (stop - first + stride - 1) // stride)
                mask = _passing_rows(screen, words, limit, first, stride, count)
            while mask:
                found = _note(hits, found, first + lowest_bit(mask) * stride, 1)
                mask &= mask - 1
        return found

    def mark(self, rank: int) -> None:
        """Single queries are never ranked."""

    def sift_levels(
        self, group: int, strip: tuple[int, int, int], are_lowest: bool, hits: Hits
    ) -> int:
        return 0


@helper
def _passing_rows(
    screen: Any, words: Array, limit: float, first: int, stride: int, count: int
) -> int:
    """Screen up to `FOLDED_ROWS` rows against one query, and return a bit for each that passes."""
    lanes, pitch = lanes_in(words, REGISTER_BYTES), screen.words.shape[1]
    limits, zeros = splat(limit, lanes), convert(splat(0, lanes), words)
    totals = stack_array(lanes_in(words, FOLDED_BYTES), words)
    begins = stack_array(FOLDED_ROWS, words)
    for member in range(FOLDED_ROWS):
        store(totals, member * lanes, zeros)
        begins[member] = screen.begin(first + min(member, count - 1) * stride)
    for word in range(0, pitch, lanes):
        query = load_first(words, word, lanes, pitch - word)
        for member in range(FOLDED_ROWS):
            at = (first + min(member, count - 1) * stride) * pitch + word
            values = convert(load_first(screen.words, at, lanes, pitch - word), words)
            earlier = load(totals, member * lanes, lanes)
            store(totals, member * lanes, screen.advance(earlier, query, values, limits))
            prefetch(screen.words, at + FOLDED_ROWS * pitch)
    merged = screen.across(load(totals, 0, lanes_in(words, FOLDED_BYTES)))
    passes = screen.passes(merged + load(begins, 0, FOLDED_ROWS), splat(limit, FOLDED_ROWS))
    return bits(passes) & ((1 << count) - 1)


def singly(words: Array) -> Singles:
    """Group the queries one by one, without copying their words."""
    limits = np.empty((len(words), 1), words.dtype)
    return Singles(words[:, :, None], limits, Levels.none(words.dtype))


def _cheapest(queries: float, words: int, word_bytes: int) -> tuple[float, type[Tiles]]:
    """Estimate the nanoseconds that a row takes to meet the queries, in the best kind of group."""
    size = queries * word_bytes
    whole = -(-size // TILE_BYTES) * (words * TILE_BYTES / REGISTER_BYTES * 0.125 + 1.3)
    slim = -(-size // REGISTER_BYTES) * (words * 0.21 + 0.9)
    single = queries * (-(-words * word_bytes // REGISTER_BYTES) * 0.75 + 0.25)
    if size > TILE_BYTES or (whole <= slim and whole <= single):
        return whole, Tiles
    return (slim, SlimTiles) if slim <= single and queries > 1 else (single, Singles)


def row_cost(queries: float, words: int, word_bytes: int) -> float:
    return _cheapest(queries, words, word_bytes)[0]


@kernel
def _lay_out(words: Array, tiles: Array, limits: Array) -> None:
    """Fill the groups, with zeros for spare words and spare lanes. No spare lane can pass."""
    lanes, given = tiles.shape[2], words.shape[1]
    for group in range(len(tiles)):
        transpose(words[group * lanes :], given, len(words) - group * lanes, given, tiles[group])
    for lane in range(lanes):
        limits[-1, lane] = -(2**31)


def group_queries(words: Array, width: int, pitch: int, dtype: np.dtype) -> Tiles:
    """Lay out queries for `sweep`, over rows of `pitch` words of which `width` are not padding."""
    count, kind = len(words), _cheapest(len(words), pitch, dtype.itemsize)[1]
    if kind is Singles:
        lanes, width = 1, pitch
    else:
        lanes = (TILE_BYTES if kind is Tiles else REGISTER_BYTES) // dtype.itemsize
    groups = -(-count // lanes)
    tiles, limits = aligned_empty((groups, width, lanes), dtype), np.empty((groups, lanes), dtype)
    _lay_out(frozen(words), tiles, limits)
    return kind(tiles, limits, Levels.none(dtype))
