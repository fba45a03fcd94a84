"""From a table's values to points in a space where distance means something."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import NamedTuple, Self

import numpy as np

from nearkin._runtime.jit import Array
from nearkin._runtime.pool import spans
from nearkin.search.transposing import assign
from nearkin.tables.columns import MISSING, Column, is_constant

SCALINGS = ("minmax", "standard", "robust", "none")
MOST_ONE_HOT = 64  # levels; with more, a category gets a code of CODE_AXES signs
CODE_AXES = 32
CELLS_AT_ONCE = 1 << 17


class Values(NamedTuple):
    """A table's cells, a row for each row: its numbers, and the codes of its categories."""

    numbers: Array
    codes: Array

    def take(self, rows: Array | slice) -> "Values":
        return Values(self.numbers[rows], self.codes[rows])

    @property
    def size(self) -> int:
        return len(self.numbers)


@dataclass(frozen=True)
class Encoder:
    """The statistics of some training rows, and the map to points that they define.

    A number is scaled, and a missing one is the median, with an axis that marks it if training rows
    were missing too. Any two levels of a category are `mismatch` apart, and a level that the
    training rows lack is at the origin, equally far from all of them.
    """

    medians: Array
    scales: Array
    has_gaps: Array
    levels: list[Array]  # for each category, the codes seen, ascending
    mismatch: float
    p: float

    @classmethod
    def learn(cls, values: Values, scaling: str, p: float) -> Self:
        columns = np.empty(values.numbers.shape[::-1])
        assign(columns, values.numbers.T)
        columns.sort(axis=1)  # with NaN last
        counts, has_gaps = np.full(len(columns), values.size), np.isnan(columns[:, -1])
        counts[has_gaps] -= np.count_nonzero(np.isnan(columns[has_gaps]), axis=1)
        medians, scales = np.zeros((2, len(columns)))
        for count in np.unique(counts[counts > 0]):
            alike = np.flatnonzero(counts == count)
            for span in spans(len(alike), CELLS_AT_ONCE // count):
                block = alike[span]
                medians[block], scales[block] = _medians_and_scales(columns[block, :count], scaling)
        levels = [
            np.flatnonzero(np.bincount(codes - MISSING)) + MISSING for codes in values.codes.T
        ]
        # As far as the ends of a range, or as two typical rows of a standardised column.
        mismatch = 2**0.5 if scaling in ("standard", "robust") else 1.0
        return cls(medians, scales, has_gaps, levels, mismatch, p)

    @cached_property
    def owners(self) -> Array:
        """The column of each axis, counting the numbers first and then the categories."""
        numbers = len(self.scales)
        widths = [len(seen) if len(seen) <= MOST_ONE_HOT else CODE_AXES for seen in self.levels]
        categories = np.repeat(numbers + np.arange(len(widths)), widths)
        return np.concatenate([np.arange(numbers), np.flatnonzero(self.has_gaps), categories])

    def axis_names(self, columns: Sequence[Column]) -> list[str]:
        """Name the axes, given the columns in the order of `Values`."""
        numbers, categories = columns[: len(self.scales)], columns[len(self.scales) :]
        names = [column.name for column in numbers]
        names += [f"{name} missing" for name in compress(names, self.has_gaps)]
        for column, seen in zip(categories, self.levels, strict=True):
            levels, is_one_hot = [*column.levels, "missing"], len(seen) <= MOST_ONE_HOT
            parts = [levels[code] for code in seen] if is_one_hot else range(CODE_AXES)
            names += [f"{column.name}: {part}" for part in parts]
        return names

    def points(self, values: Values) -> Array:
        numbers, points = len(self.scales), np.empty((values.size, len(self.owners)))
        scaled = np.subtract(values.numbers, self.medians, out=points[:, :numbers])
        scaled *= self.scales
        if np.isnan(scaled.min(initial=0.0)):
            np.copyto(scaled, 0.0, where=np.isnan(scaled))
        start = numbers + np.count_nonzero(self.has_gaps)
        points[:, numbers:start] = np.isnan(values.numbers[:, self.has_gaps]) * (self.mismatch / 2)
        points[:, start:] = 0
        for seen, codes in zip(self.levels, values.codes.T, strict=True):
            places = np.searchsorted(seen, codes).clip(max=len(seen) - 1)
            rows = np.flatnonzero(seen[places] == codes)
            if len(seen) <= MOST_ONE_HOT:
                points[rows, start + places[rows]] = self.mismatch / 2 ** (1 / self.p)
                start += len(seen)
            else:  # two codes differ on about half of their axes
                size = self.mismatch / 2 / (CODE_AXES / 2) ** (1 / self.p)
                points[rows, start : start + CODE_AXES] = _signs(codes[rows]) * size
                start += CODE_AXES
        return points


def _medians_and_scales(ordered: Array, scaling: str) -> tuple[Array, Array]:
    """Each row of `ordered` holds one column's values, ascending."""

    def quantiles(share: float) -> Array:
        place = share * (ordered.shape[1] - 1)
        low, high = ordered[:, math.floor(place)], ordered[:, math.ceil(place)]
        return low + (high - low) * (place % 1)

    medians, varies = quantiles(0.5), ~is_constant(ordered[:, 0], ordered[:, -1])
    spreads = np.where(varies & (scaling != "none"), ordered[:, -1] - ordered[:, 0], 1.0)
    if scaling == "standard":
        spreads *= ((ordered - medians[:, None]) / spreads[:, None]).std(axis=1)
    elif scaling == "robust":
        low, high = quantiles(0.25), quantiles(0.75)
        # Where one value fills the middle half, the mean deviation from it stands in.
        deviations = abs(ordered - medians[:, None]).mean(axis=1)
        spreads = np.where(is_constant(low, high), deviations, high - low)
    return medians, varies / np.maximum(spreads, 1e-300)


def _signs(codes: Array) -> Array:
    """Give each code its own 32 signs. Each step can be undone, so no two codes share them."""
    mixed = (codes - MISSING + 1).astype("<u4")
    for factor in (0x9E3779B1, 0x85EBCA77, 0xC2B2AE3D):
        mixed *= np.uint32(factor)
        mixed ^= mixed >> 15
    return np.unpackbits(mixed.view(np.uint8)).reshape(-1, CODE_AXES) * 2.0 - 1
