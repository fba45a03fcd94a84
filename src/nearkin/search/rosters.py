"""Rosters turn an engine's row numbers into ids. One row may stand for many copies of itself."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from nearkin._runtime.jit import Array, frozen, helper, kernel, methods, signed
from nearkin.search.mapping import is_mapped

GOLDEN = 0.6180339887498949
MIXER = np.uint64(0x9E3779B97F4A7C15)
FEWEST_TO_GROUP = 256  # rows
COPIES_WORTH_GROUPING = 2  # other copies of the average row


@methods
class Numbered(NamedTuple):
    """The rows' ids are consecutive."""

    first_id: int = 0

    def present(self, collector: Any, query: int, distance: float, row: int) -> None:
        collector.offer(query, distance, self.first_id + row)


@methods
class Listed(NamedTuple):
    """Row r stands for `ids[starts[r] : starts[r + 1]]`, which ascend."""

    starts: Array
    ids: Array
    removed: Array  # by id
    most: int  # of a row's ids that one query can use

    def present(self, collector: Any, query: int, distance: float, row: int) -> None:
        left = self.most
        for entry in range(self.starts[row], self.starts[row + 1]):
            if left == 0 or distance > collector.bounds[query]:
                break
            if not self.removed[self.ids[entry]]:
                collector.offer(query, distance, self.ids[entry])
                left -= 1


@helper
def _hash(row: Array) -> int:
    """No word waits for the one before, so the loop runs in vectors."""
    total = np.uint64(0)
    for column in range(len(row)):
        mixed = (np.uint64(row[column]) + np.uint64(column + 1) * MIXER) * MIXER
        total += (mixed ^ mixed >> np.uint64(32)) * MIXER
    return signed((total ^ total >> np.uint64(32)) * MIXER >> np.uint64(24))


@helper
def _differ(row: Array, other: Array) -> bool:
    if row[0] != other[0]:
        return True
    differences = 0
    for column in range(len(row)):
        differences += row[column] != other[column]
    return differences > 0


@kernel
def _number_rows(words: Array, table: Array, groups: Array, firsts: Array) -> int:
    """Number the distinct rows in order of appearance, through a hash table of those numbers."""
    distinct = 0
    for row in range(len(words)):
        slot = _hash(words[row]) & (len(table) - 1)
        while table[slot] >= 0 and _differ(words[row], words[firsts[table[slot]]]):
            slot = (slot + 1) & (len(table) - 1)
        if table[slot] < 0:
            table[slot], firsts[distinct] = distinct, row
            distinct += 1
        groups[row] = table[slot]
    return distinct


@kernel
def counting_order(keys: Array, starts: Array, order: Array) -> None:
    """Sort places by their keys, stably. `starts` comes as zeros, and leaves as the keys' ends."""
    for key in keys:
        starts[key + 1] += 1
    for key in range(1, len(starts)):
        starts[key] += starts[key - 1]
    for place in range(len(keys)):
        order[starts[keys[place]]] = place
        starts[keys[place]] += 1


def _fingerprints(rows: Any) -> Array:
    """Sum each sparse row with a factor for each column: copies get the same number."""
    factors = 1 + rows.indices * GOLDEN % 1
    owners = np.repeat(np.arange(rows.shape[0]), np.diff(rows.indptr))
    return np.bincount(owners, rows.data * np.sqrt(factors), rows.shape[0])


def group_rows(rows: Any) -> tuple[Array, Array]:
    """Return each row's group of equal rows, and each group's first row."""
    if not isinstance(rows, np.ndarray):
        marks = _fingerprints(rows)
        groups, firsts = group_rows(marks[:, None])
        differs = np.diff((rows != rows[firsts[groups]]).indptr) > 0  # these then stand alone
        return group_rows(np.column_stack([marks, differs * np.arange(len(marks))]))
    table = np.full(2 << len(rows).bit_length(), -1, np.int32)
    groups, firsts = np.empty(len(rows), np.int32), np.empty(len(rows), np.int32)
    distinct = _number_rows(frozen(rows.view(f"u{rows.itemsize}")), table, groups, firsts)
    return groups, firsts[:distinct]


def scattered(count: int, size: int) -> Array:
    """Pick up to `size` different numbers below `count`, evenly but with no period, ascending."""
    if size >= count:
        return np.arange(count)
    edges = np.arange(size + 1) * count // size
    golden_fractions = np.arange(size) * GOLDEN % 1
    return edges[:-1] + (golden_fractions * np.diff(edges)).astype(np.int64)


@functools.cache
def _fractions() -> Array:
    return np.random.default_rng(0).random(1 << 15)


def group_copies(rows: Any) -> tuple[Array, Array] | None:
    """Return `group_rows`, if a sample shows many copies."""
    count = rows.shape[0]
    if count < FEWEST_TO_GROUP:
        return None
    # Truly random places, since copies often stand side by side.
    places = np.sort((_fractions()[: 4 * math.isqrt(count)] * count).astype(np.int64))
    places = places[1:][places[1:] > places[:-1]]
    if isinstance(rows, np.ndarray) and len(group_rows(rows[places, :16])[1]) == len(places):
        return None  # a few columns tell most rows apart
    sizes = np.bincount(group_rows(rows[places])[0])
    if is_mapped(rows) and len(sizes) > len(places) / 8:  # the distinct rows would go into memory
        return None
    chance_of_a_match = (sizes @ (sizes - 1)) / len(places) ** 2
    return group_rows(rows) if chance_of_a_match * count > COPIES_WORTH_GROUPING else None
