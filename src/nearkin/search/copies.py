"""Finding the rows that are copies of each other: bit for bit, but for the sign of zero."""

import math
import sys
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
FLOAT_SIGNS = {8: -(2**63), 4: -(2**63) | 2**31, 2: -(2**63) | 2**47 | 2**31 | 2**15}  # by size
HASHES_AHEAD = 64
FEWEST_TO_GROUP = 64  # rows
COPIES_WORTH_GROUPING = 2  # other copies of the average row
SMALL_SAMPLE = 4096  # rows, for which the stack has room
SMALL_TABLE = 4 * SMALL_SAMPLE
BYTES_PER_TASK = 1 << 19


class Copies(NamedTuple):
    groups: Array  # each row's, numbered in order of appearance
    firsts: Array  # each group's first row


class Words(NamedTuple):
    """Rows as unsigned integers, each of which holds one value or several."""

    cells: Array
    width: int  # of a row's words, those that count
    magnitudes: int  # has every bit but the signs of floats

    @staticmethod
    def of(rows: Array, most: int = sys.maxsize) -> "Words":
        cells = rows.view(WORDS[rows.itemsize])
        if rows.strides[1] == rows.itemsize and rows.shape[1] * rows.itemsize % 8 == 0:
            whole = rows.view(np.uint64)
            cells = whole if whole.flags.aligned else cells
        signs = FLOAT_SIGNS[rows.itemsize] if rows.dtype.kind == "f" else 0
        return Words(frozen(cells), min(cells.shape[1], most), ~signs)


class SparseWords(NamedTuple):
    starts: Array
    columns: Array
    words: Array

    @staticmethod
    def of(rows: Any) -> "SparseWords":
        return SparseWords(rows.indptr, rows.indices, rows.data.view(WORDS[rows.data.itemsize]))


@helper
def _mixed(word: int, column: int) -> Any:
    """Fold before multiplying, which only carries upward: floats often differ in top bits alone."""
    mixed = np.uint64(word) + np.uint64(column + 1) * MIXER
    mixed = (mixed ^ mixed >> HALF) * MIXER
    return mixed ^ mixed >> HALF


@helper
def _word(words: Words, row: int, column: int) -> Any:
    """Read a word, less the sign of any zero. Only other magnitudes carry into their sign's bit."""
    word, low = np.uint64(words.cells[unsigned(row), unsigned(column)]), np.uint64(words.magnitudes)
    return word & ((word & low) + low | low)


@helper
def _hash(words: Words, row: int) -> int:
    """No word waits for the one before, so a long loop runs in vectors."""
    total, column = np.uint64(0), signed(0)
    while column < words.width % FEW_WORDS:
        total += _mixed(_word(words, row, column), column)
        column = opaque(column + 1)
    for later in range(column, words.width):
        total += _mixed(_word(words, row, later), later)
    return signed(total * MIXER >> HALF)


@helper
def _differ(words: Words, row: int, other: int) -> bool:
    differences, column = np.uint64(0), signed(0)
    while column < words.width % FEW_WORDS:
        differences |= _word(words, row, column) ^ _word(words, other, column)
        column = opaque(column + 1)
    for later in range(column, words.width):
        differences |= _word(words, row, later) ^ _word(words, other, later)
    return differences != 0


@kernel
def _number_rows(
    words: Words, rows: Array, table: Array, copies: Copies, done: int, distinct: int
) -> tuple[int, int]:
    """Go on numbering these rows until the table is half full. It holds a hash and a group.

    Return how many rows are done, and how many of them are distinct.
    """
    (groups, firsts), last = copies, len(table) - 1
    hashes = stack_array(HASHES_AHEAD, np.int64)
    while done < len(rows) and 2 * distinct < last:
        count = min(HASHES_AHEAD, len(rows) - done)
        for member in range(count):
            hashes[member] = _hash(words, peek(rows, done + member))
            prefetch(table, hashes[member] & last)
        for member in range(count):
            row, slot = peek(rows, done + member), unsigned(hashes[member] & last)
            mark = hashes[member] << 31
            while table[slot] >= 0 and (
                (table[slot] ^ mark) >> 31 or _differ(words, row, peek(firsts, table[slot] ^ mark))
            ):
                slot = unsigned((signed(slot) + 1) & last)
            if table[slot] < 0:
                table[slot], firsts[unsigned(distinct)] = mark | distinct, row
                distinct += 1
            groups[unsigned(done + member)] = table[slot] ^ mark
        done += count
    return done, distinct


@kernel
def _refill(table: Array, grown: Array) -> None:
    for entry in table:
        if entry >= 0:
            slot = entry >> 31
            while grown[slot & (len(grown) - 1)] >= 0:
                slot += 1
            grown[slot & (len(grown) - 1)] = entry


def _group(words: Words, rows: Array, groups: Array) -> Array:
    """Write the groups of some rows, and return each group's first row."""
    copies = Copies(groups, np.empty(len(rows), np.int32))
    table = np.full(4 << max(min(len(rows), 1 << 12), HASHES_AHEAD).bit_length(), -1)
    done, distinct = _number_rows(words, rows, table, copies, 0, 0)
    while done < len(rows):
        full, table = table, np.full(4 * len(table), -1)
        _refill(full, table)
        done, distinct = _number_rows(words, rows, table, copies, done, distinct)
    return copies.firsts[:distinct]


@kernel
def _hash_sparse(matrix: SparseWords, rows: Array, hashes: Array) -> None:
    for place, row in enumerate(rows):
        total = np.uint64(0)
        for entry in range(matrix.starts[row], matrix.starts[row + 1]):
            total += _mixed(peek(matrix.words, entry), peek(matrix.columns, entry))
        hashes[place] = total


@kernel
def _part_strays(matrix: SparseWords, copies: Copies, labels: Array) -> None:
    """Label each row with its group's first row or, if the two only hash alike, with itself."""
    starts, columns, words = matrix
    for row in range(len(labels)):
        first = peek(copies.firsts, copies.groups[row])
        start, length = starts[row], starts[row + 1] - starts[row]
        shift, differs = starts[first] - start, starts[first + 1] - starts[first] != length
        for entry in range(start, start + length * (not differs)):
            differs |= peek(words, entry) != peek(words, entry + shift)
            differs |= peek(columns, entry) != peek(columns, entry + shift)
        labels[row] = row if differs else first


def _fingerprints(matrix: SparseWords, rows: Array) -> Array:
    """Return a column in which those of these rows that are copies have the same number."""
    hashes = np.empty(len(rows), np.uint64)
    _hash_sparse(matrix, rows, hashes)
    return hashes[:, None]


def _group_sparse(matrix: SparseWords) -> Copies:
    count = len(matrix.starts) - 1
    by_hash = group_rows(_fingerprints(matrix, np.arange(count, dtype=np.int32)))
    labels = np.empty(count, np.int64)
    _part_strays(matrix, by_hash, labels)
    return group_rows(labels[:, None])


def group_rows(rows: Any, n_jobs: int | None = 1) -> Copies:
    """Each thread groups a part of the rows, and then the parts' first rows are grouped."""
    if not isinstance(rows, np.ndarray):
        return _group_sparse(SparseWords.of(rows))
    words, count = Words.of(rows), len(rows)
    tasks = min((rows.nbytes + 16 * count) // BYTES_PER_TASK, thread_count(n_jobs))
    groups, parts = np.empty(count, np.int32), spans(count, -(-count // max(tasks, 1)))
    found = run_all(
        lambda part: _group(words, np.arange(part.start, part.stop, dtype=np.int32), groups[part]),
        parts,
        n_jobs,
    )
    if len(parts) == 1:
        return Copies(groups, found[0])
    leaders = np.concatenate(found)
    merged = np.empty_like(leaders)
    copies = Copies(groups, _group(words, leaders, merged))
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
    row = -1
    for place in range(len(rows)):
        mean_gap = max((count - row) / (len(rows) - place + 1), 1.0)  # so as to reach the end
        share = ((_mixed(_mixed(0, place), 0) >> HALF) + 0.5) / 2.0**32
        row += 1 + int(-math.log(share) * (mean_gap - 0.5))
        if row >= count:
            return place
        rows[place] = row
    return len(rows)


@kernel
def _has_twins(words: Words, size: int) -> bool:
    """Tell whether any two of a sample of the rows are alike."""
    rows, table = stack_array(SMALL_SAMPLE, np.int32), stack_array(SMALL_TABLE, np.int64)
    copies = Copies(stack_array(SMALL_SAMPLE, np.int32), stack_array(SMALL_SAMPLE, np.int32))
    drawn, slots = _draw_rows(len(words.cells), rows[:size]), 2 * HASHES_AHEAD
    while slots < 4 * drawn:
        slots *= 2
    for slot in range(slots):
        table[slot] = -1
    none = signed(0)
    return _number_rows(words, rows[:drawn], table[:slots], copies, none, none)[1] < drawn


def as_seen_by(metric: object, rows: Any) -> Any:
    """Return rows to group. A user's function may tell the two zeros apart, so it sees bits."""
    is_function = callable(metric) or metric in ("callable", "pyfunc")
    return rows.view(WORDS[rows.itemsize]) if is_function and type(rows) is np.ndarray else rows


def group_copies(rows: Any, n_jobs: int | None, most_distinct: float = 1.0) -> Copies | None:
    """Return `group_rows`, if a sample shows many copies, and at most this share of other rows."""
    count = rows.shape[0]
    if count < FEWEST_TO_GROUP:
        return None
    size, is_dense = 4 * math.isqrt(count), isinstance(rows, np.ndarray)
    if is_dense and size <= SMALL_SAMPLE and not _has_twins(Words.of(rows, FEW_WORDS), size):
        return None
    places = np.empty(size, np.int32)
    places = places[: _draw_rows(count, places)]
    groups = np.empty_like(places)
    if is_dense:
        _group(Words.of(rows), places, groups)
    else:
        groups = group_rows(_fingerprints(SparseWords.of(rows), places)).groups
    sizes = np.bincount(groups)
    # The distinct rows of a mapped file would go into memory.
    if len(sizes) > len(places) * (1 / 8 if is_mapped(rows) else most_distinct):
        return None
    chance_of_a_match = (sizes @ (sizes - 1)) / len(places) ** 2
    return group_rows(rows, n_jobs) if chance_of_a_match * count > COPIES_WORTH_GROUPING else None
