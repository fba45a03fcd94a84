"""The columns that a model uses: choosing them from a table, and finding them in the next one."""

import warnings
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from nearkin._runtime.jit import Array
from nearkin.tables.cells import Spelling
from nearkin.tables.columns import UNSEEN, Column, survey
from nearkin.tables.encoding import Values
from nearkin.tables.names import Names
from nearkin.tables.objections import TARGET, USELESS, objection
from nearkin.tables.wording import Line, listing


class UnseenCategoryWarning(UserWarning):
    """A table holds categories that the training rows did not."""


class Schema(NamedTuple):
    columns: list[Column]  # in the table's order
    left_out: dict[str, str]  # with the reason

    @staticmethod
    def learn(
        table: Mapping[str, Any],
        ignore: Collection[str],
        categorical: Collection[str],
        keep: Collection[str],
        target: str | None = None,
    ) -> tuple["Schema", Values]:
        """`target` names a column that holds the targets themselves."""
        find = Names(table).find
        ignored, categories, kept = (
            {find(str(name)) for name in names} for names in (ignore, categorical, keep)
        )
        surveys = {
            name: survey(name, cells, name in categories)
            for name, cells in table.items()
            if name not in ignored
        }
        reasons = {
            name: TARGET if name == target else objection(found, name in categories)
            for name, found in surveys.items()
        }
        if all(reasons.values()):  # with nothing else to go by, a counter is the variable
            kept |= {name for name, found in surveys.items() if not found.column.levels} - {target}
        reasons |= {name: None for name in kept if reasons.get(name) not in (*USELESS, None)}
        left_out = {name: reason for name in table if (reason := reasons.get(name, "ignored"))}
        used = [found for name, found in surveys.items() if name not in left_out]
        if not used:
            causes = ", ".join(f"{name} ({reason})" for name, reason in left_out.items())
            raise ValueError(f"No column is left to learn from: {causes}.")
        schema = Schema([found.column for found in used], left_out)
        return schema, schema._stack([found.values for found in used])

    @property
    def stored_order(self) -> list[Column]:
        """The columns in the order of `Values`: the numbers, and then the categories."""
        return sorted(self.columns, key=lambda column: bool(column.levels))

    def respelt(self, spelling_of: Callable[[str], Spelling]) -> "Schema":
        """Record how a file spelt the columns, which were converted before they came here."""
        columns = [replace(column, spelling=spelling_of(column.name)) for column in self.columns]
        return self._replace(columns=columns)

    def lines(self) -> list[Line]:
        """List the columns of each kind, and those left out."""
        kinds: dict[str, list[str]] = {}
        for column in self.columns:
            kinds.setdefault(column.kind.capitalize(), []).append(column.name)
        for name, reason in self.left_out.items():
            kinds.setdefault("Left out", []).append(f"{name} ({reason})")
        return [(kind, listing(names)) for kind, names in kinds.items()]

    def read(self, table: Mapping[str, Any], unseen: Counter[str] | None = None) -> Values:
        """Read another table's columns by name. Its other columns are ignored.

        Cells with an unseen category are counted in `unseen`, or else in a warning.
        """
        counts = Counter[str]() if unseen is None else unseen
        find = Names(table).find
        values = [column.read(table[find(column.name)]) for column in self.columns]
        for column, codes in zip(self.columns, values, strict=True):
            if column.levels:
                counts[column.name] += int(np.count_nonzero(codes == UNSEEN))
        if unseen is None:
            warn_of_unseen(counts)
        return self._stack(values)

    @property
    def stored_places(self) -> Array:
        """For each column of the table, its place in `stored_order`."""
        has_levels = [bool(column.levels) for column in self.columns]
        return np.argsort(has_levels, kind="stable").argsort()

    def show(self, values: Values) -> pl.DataFrame:
        """Undo `read`."""
        stored = [*values.numbers.T, *values.codes.T]
        places = zip(self.columns, self.stored_places, strict=True)
        return pl.DataFrame([column.show(stored[place]) for column, place in places])

    def _stack(self, values: list[Array]) -> Values:
        numbers: list[Array] = []
        codes: list[Array] = []
        for column, cells in zip(self.columns, values, strict=True):
            (codes if column.levels else numbers).append(cells)

        def side_by_side(columns: list[Array], dtype: Any) -> Array:
            return np.array(columns, dtype).reshape(len(columns), len(values[0])).T.copy()

        return Values(side_by_side(numbers, np.float64), side_by_side(codes, np.int32))


def warn_of_unseen(counts: Counter[str]) -> None:
    if places := [f"{count:,} in {name!r}" for name, count in counts.items() if count]:
        message = f"Cells of unseen categories, taken as equally far from all: {listing(places)}."
        warnings.warn(message, UnseenCategoryWarning, stacklevel=5)
