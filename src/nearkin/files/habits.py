"""What some columns of a file show about the spelling of the others."""

from collections.abc import Collection
from functools import cached_property
from typing import TypeVar

import polars as pl

from nearkin.files.read_options import ReadOptions
from nearkin.tables.cells import tidy
from nearkin.tables.dates import Dates
from nearkin.tables.numerals import Numerals

WITNESS_COLUMNS = 100
WITNESS_ROWS = 2000

Verdict = TypeVar("Verdict")


class Habits:
    """A file's decimal mark and date order, or None where nothing shows them.

    Each comes from the options, or else the file's `earlier` rows, or else these cells.
    """

    def __init__(
        self,
        cells: pl.DataFrame,
        text_columns: Collection[str],
        options: ReadOptions,
        earlier: "Habits | None",
    ) -> None:
        self._cells, self._text_columns = cells, text_columns
        self._decimal = earlier.decimal if earlier else options.decimal
        self._day_first = earlier.day_first if earlier else options.day_first

    @cached_property
    def decimal(self) -> str | None:
        if self._decimal is not None:
            return self._decimal
        readings = map(Numerals, self._witnesses)
        return _agreed({numerals.decimal() for numerals in readings if numerals.readable.all()})

    @cached_property
    def day_first(self) -> bool | None:
        if self._day_first is not None:
            return self._day_first
        # Most witnesses are numbers, which their first cell gives away.
        readings = (Dates(cells) for cells in self._witnesses if not _starts_with_number(cells))
        return _agreed({dates.day_first() for dates in readings if dates.readable.all()})

    @cached_property
    def _witnesses(self) -> list[pl.Series]:
        """A sample of the columns that have a mark between digits."""
        step = 1 + self._cells.height // WITNESS_ROWS
        sample = self._cells[::step, :WITNESS_COLUMNS]
        return [
            tidy(cells).drop_nulls()
            for cells in sample
            if cells.dtype == pl.String
            and cells.name not in self._text_columns
            and cells.str.contains("[0-9][-/.,][0-9]").any()
        ]


def _starts_with_number(cells: pl.Series) -> bool:
    return cells.head(1).str.contains(r"^[+-]?[0-9]*[.,][0-9]+$").any()


def _agreed(verdicts: set[Verdict | None]) -> Verdict | None:
    verdicts.discard(None)
    return verdicts.pop() if len(verdicts) == 1 else None
