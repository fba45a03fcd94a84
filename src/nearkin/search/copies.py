"""Finding the rows that are copies of each other, bit for bit."""

import math
from typing import Any, NamedTuple

import numpy as np

from nearkin._runtime.jit import Array, frozen, helper, kernel, signed, unsigned
from nearkin._runtime.pool import run_all, spans, thread_count
from nearkin._runtime.simd import opaque, peek, prefetch, stack_array
from nearkin.search.mapping import is_mapped

MIXER = np.uint64(0x9E3779B97F4A7C15)
HALF = np.uint64(32)
FEW_WORDS = 8  # a loop in vectors would not earn back its set-up
WORDS = {1: np.uint8, 2: np.uint16, 4: np.uint32, 8: np.uint64}
HASHES_AHEAD = 64
FEWEST_TO_GROUP = 64  # rows
COPIES_WORTH_GROUPING = 2  # other copies of the average row
SMALL_SAMPLE = 4096  # rows, for which the stack has room
SMALL_TABLE = 4 * SMALL_SAMPLE
BYTES_PER_TASK = 1 << 19


class Copies(NamedTuple):
    groups: Array  # each row's, numbered in order of appearance
    firsts: Array  # each group's first row


@helper
def _mixed(word: int, column: int) -> Any:
    mixed = (np.uint64(word) + np.uint64(column + 1) * MIXER) * MIXER
    return mixed ^ mixed >> HALF


@helper
def _hash(words: Array, row: int, width: int) -> int:
    """Hash a row's first words. None waits for the one before, so a long loop runs in vectors."""
    total, column = np.uint64(0), signed(0)
    while column < width % FEW_WORDS:
        total += _mixed(words[unsigned(row), unsigned(column)], column)
        column = opaque(column + 1)
    for later in range(column, width):
        total += _mixed(words[unsigned(row), unsigned(later)], later)
    return signed(total * MIXER >> HALF)


@helper
def _differ(words: Array, row: int, other: int, width: int) -> bool:
    first, second = words[unsigned(row)], words[unsigned(other)]
    differences, column = np.uint64(0), signed(0)
    while column < width % FEW_WORDS:
        differences |= peek(first, column) ^ peek(second, column)
        column = opaque(column + 1)
    for later in range(column, width):
        differences |= peek(first, later) ^ peek(second, later)
    return differences != 0


@kernel
def _number_rows(
    words: Array, width: int, rows: Array, table: Array, copies: Copies, done: int, distinct: int
) -> tuple[int, int]:
    """Go on numbering these rows until the table is half full. It holds a hash and a group.

    Return how many rows are done, and how many of them are distinct.
    """
    (groups, firsts), last = copies, len(table) - 1
    hashes = stack_array(HASHES_AHEAD, np.int64)
    while done < len(rows) and 2 * distinct < last:
        count = min(HASHES_AHEAD, len(rows) - done)
        for member in range(count):
            hashes[member] = _hash(words, peek(rows, done + member), width)
            prefetch(table, hashes[member] & last)
        for member in range(count):
            row, slot = peek(rows, done + member), unsigned(hashes[member] & last)
            mark = hashes[member] << 31
            while table[slot] >= 0 and (
                (table[slot] ^ mark) >> 31
                or _differ(words, row, peek(firsts, table[slot] ^ mark), width)
            ):
                slot = unsigned((signed(slot) + 1) & last)
            if table[slot] < 0:
                table[slot], firsts[unsigned(distinct)] = mark | distinct, row
                distinct += 1
            groups[unsigned(done + member)] = table[slot] ^ mark
        done += count
    return done, distinct


@kernel
def _refill(table: Array, larger: Array) -> None:
    for entry in table:
        if entry >= 0:
            slot = entry >> 31
            while larger[slot & (len(larger) - 1)] >= 0:
                slot += 1
            larger[slot & (len(larger) - 1)] = entry


def _group(words: Array, width: int, rows: Array, groups: Array) -> Array:
    """Write the groups of some rows, by their first words, and return each group's first row."""
    copies = Copies(groups, np.empty(len(rows), np.int32))
    table = np.full(4 << max(min(len(rows), 1 << 12), HASHES_AHEAD).bit_length(), -1)
    done, distinct = _number_rows(words, width, rows, table, copies, 0, 0)
    while done < len(rows):
        full, table = table, np.full(4 * len(table), -1)
        _refill(full, table)
        done, distinct = _number_rows(words, width, rows, table, copies, done, distinct)
    return copies.firsts[:distinct]


def _as_words(rows: Array) -> Array:
    if rows.strides[1] == rows.itemsize and rows.shape[1] * rows.itemsize % 8 == 0:
        words = rows.view(np.uint64)
        if words.flags.aligned:
            return frozen(words)
    return frozen(rows.view(WORDS[rows.itemsize]))


@kernel
def _hash_sparse(starts: Array, columns: Array, words: Array, hashes: Array) -> None:
    for row in range(len(hashes)):
        total = np.uint64(0)
        for entry in range(starts[row], starts[row + 1]):
            total += _mixed(words[entry], columns[entry])
        hashes[row] = total


def _fingerprints(rows: Any) -> Array:
    """Return a column in which sparse rows that are copies have the same number."""
    hashes = np.empty(rows.shape[0], np.uint64)
    _hash_sparse(rows.indptr, rows.indices, rows.data.view(WORDS[rows.data.itemsize]), hashes)
    return hashes[:, None]


def group_rows(rows: Any, n_jobs: int | None = 1) -> Copies:
    """Each thread groups a part of the rows, and then the parts' first rows are grouped."""
    if not isinstance(rows, np.ndarray):
        marks = _fingerprints(rows)
        groups, firsts = group_rows(marks)
        differs = np.diff((rows != rows[firsts[groups]]).indptr) > 0  # these then stand alone
        return group_rows(
            np.column_stack([marks, differs * np.arange(len(marks), dtype=np.uint64)])
        )
    words = _as_words(rows)
    count, width = words.shape
    tasks = min((rows.nbytes + 16 * count) // BYTES_PER_TASK, thread_count(n_jobs))
    groups, parts = np.empty(count, np.int32), spans(count, -(-count // max(tasks, 1)))
    found = run_all(
        lambda part: _group(
            words, width, np.arange(part.start, part.stop, dtype=np.int32), groups[part]
        ),
        parts,
        n_jobs,
    )
    if len(parts) == 1:
        return Copies(groups, found[0])
    leaders = np.concatenate(found)
    merged = np.empty_like(leaders)
    copies = Copies(groups, _group(words, width, leaders, merged))
    for part, earlier in zip(parts[1:], found, strict=False):
        merged = merged[len(earlier) :]
        _renumber(groups[part], merged)
    return copies


@kernel
def _renumber(groups: Array, numbers: Array) -> None:
    for row in range(len(groups)):
        groups[row] = peek(numbers, groups[row])


@kernel
def _draw_rows(count: int, rows: Array) -> int:
    """Pick ascending rows, and count them. Gaps are random, since copies often stand together."""
    row, mean_gap = -1, count / len(rows)
    for place in range(len(rows)):
        share = ((_mixed(_mixed(0, place), 0) >> HALF) + 0.5) / 2.0**32
        row += 1 + int(-math.log(share) * (mean_gap - 0.5))
        if row >= count:
            return place
        rows[place] = row
    return len(rows)


@kernel
def _has_twins(words: Array, size: int) -> bool:
    """Tell whether any two of a sample of the rows begin alike."""
    rows, table = stack_array(SMALL_SAMPLE, np.int32), stack_array(SMALL_TABLE, np.int64)
    copies = Copies(stack_array(SMALL_SAMPLE, np.int32), stack_array(SMALL_SAMPLE, np.int32))
    drawn, slots = _draw_rows(len(words), rows[:size]), 2 * HASHES_AHEAD
    while slots < 4 * drawn:
        slots *= 2
    for slot in range(slots):
        table[slot] = -1
    width = min(words.shape[1], FEW_WORDS)
    none = signed(0)
    return _number_rows(words, width, rows[:drawn], table[:slots], copies, none, none)[1] < drawn


def group_copies(rows: Any, n_jobs: int | None) -> Copies | None:
    """Return `group_rows`, if a sample shows many copies."""
    count = rows.shape[0]
    if count < FEWEST_TO_GROUP:
        return None
    size = 4 * math.isqrt(count)
    words = _as_words(rows if isinstance(rows, np.ndarray) else _fingerprints(rows))
    if size <= SMALL_SAMPLE and not _has_twins(words, size):
        return None
    places = np.empty(size, np.int32)
    places = places[: _draw_rows(count, places)]
    groups = np.empty_like(places)
    _group(words, words.shape[1], places, groups)
    sizes = np.bincount(groups)
    if is_mapped(rows) and len(sizes) > len(places) / 8:  # the distinct rows would go into memory
        return None
    chance_of_a_match = (sizes @ (sizes - 1)) / len(places) ** 2
    return group_rows(rows, n_jobs) if chance_of_a_match * count > COPIES_WORTH_GROUPING else None
