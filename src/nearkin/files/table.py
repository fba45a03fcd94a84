"""A table that has been read: its cells as typed, and its columns as values."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import polars as pl

from nearkin.files.grid import Grid
from nearkin.files.habits import Habits
from nearkin.files.read_options import ReadOptions
from nearkin.tables.cells import CellError, Spelling, detect, parse
from nearkin.tables.names import Names
from nearkin.tables.numerals import Numerals, commas_look_like_thousands, without_unit
from nearkin.tables.spelling import native_kind
from nearkin.tables.wording import counted


class Table:
    """The result of `read_table`.

    Attributes
    ----------
    cells : polars.DataFrame
        The cells as typed, without padding. Empty cells and `ReadOptions.missing` words are null.
    given : polars.DataFrame
        The same with those words still in place, for writing the rows out again.
    description : str
        One line that says how the file was read.
    """

    def __init__(
        self, name: str, grid: Grid, options: ReadOptions, earlier: Habits | None = None
    ) -> None:
        self._name = name
        self._grid = grid
        self._options = options
        self.given = grid.cells
        self.cells = _without_words(grid.cells, options.missing)
        shape = f"{counted(self.cells.height, 'row')}, {counted(self.cells.width, 'column')}"
        self.description = f"{name}: {shape}; {', '.join(grid.notes)}"
        self.has_header, self.notes = grid.has_header, grid.notes
        self._names = Names(self.cells.columns)
        self.verbatim = {self.column_name(column) for column in options.text}
        self._text = grid.text_columns | self.verbatim
        self.habits = Habits(self.cells, self._text, options, earlier)
        self._spellings: dict[str, Spelling] = {}

    def column_name(self, wanted: str) -> str:
        """Resolve a name, in any letter case if that is enough, or a position from 1."""
        if (found := self._names.match(wanted)) is not None:
            return found
        if wanted.isdecimal() and 1 <= int(wanted) <= self.cells.width:
            return self.cells.columns[int(wanted) - 1]
        hint = f"; did you mean {near!r}?" if (near := self._names.nearest(wanted)) else ""
        raise ValueError(f"{self._name} has no column {wanted!r}{hint}")

    def place(self, row: int) -> str:
        """Say where a row of `cells` is in the file, as in "line 12"."""
        lines = self._grid.lines
        return f"{self._grid.unit} {row + 1 if lines is None else lines[row]}"

    def typed(
        self, names: Iterable[str] | None = None, spellings: Mapping[str, Spelling] | None = None
    ) -> pl.DataFrame:
        """Return the named columns, or all, as numbers, booleans, dates, times or text.

        A column in `spellings` is read as that kind. The options, and then the rest of this file,
        take precedence over its stored decimal mark and date order.
        """
        columns = []
        for name in self.cells.columns if names is None else names:
            try:
                columns.append(self._values(name, (spellings or {}).get(name)).alias(name))
            except CellError as error:
                raise self._explained(error, is_kind_fixed=name in (spellings or {})) from None
        return pl.DataFrame(columns)

    def spelling(self, name: str) -> Spelling:
        """Return the spelling with which `typed` reads a column."""
        if name not in self._spellings:
            try:
                self._spellings[name] = self._detect(self._column(name))
            except CellError as error:
                raise self._explained(error) from None
        return self._spellings[name]

    def _column(self, name: str) -> pl.Series:
        cells = self.cells.get_column(self.column_name(name))
        if cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Object):
            raise ValueError(f"{self._name}: column {name!r} holds {cells.dtype}, not plain cells")
        return cells.dt.total_microseconds() / 1e6 if cells.dtype == pl.Duration else cells

    def _values(self, name: str, stored: Spelling | None) -> pl.Series:
        cells, spelling = self._column(name), stored or self.spelling(name)
        if cells.dtype != pl.String:
            if spelling.kind == native_kind(cells.dtype) != "text":
                return _native_values(cells)
            spelling = replace(spelling, decimal=".")
        elif stored is not None:
            spelling = self._adapted(stored, cells)
        values = parse(cells, spelling)
        is_inferred = spelling.decimal == "," and self._options.decimal is None
        if is_inferred and commas_look_like_thousands(cells):
            Numerals(without_unit(cells, spelling.unit)).refuse_two_way()
        return values

    def _adapted(self, stored: Spelling, cells: pl.Series) -> Spelling:
        """Put what this file shows before the spelling that another had."""
        if stored.kind == "date" and self.habits.day_first is not None:
            return replace(stored, day_first=self.habits.day_first)
        if stored.kind != "number":
            return stored
        # A file with the other kind of separator was saved elsewhere, by other rules.
        is_foreign = self._grid.likely_decimal not in (None, stored.decimal)
        usual = None if is_foreign else stored.decimal
        return replace(stored, decimal=self._decimal_for(cells) or usual)

    def _detect(self, cells: pl.Series) -> Spelling:
        if cells.name in self._text:
            return Spelling("text")
        if cells.dtype != pl.String:
            return Spelling(native_kind(cells.dtype))
        decimal = self._decimal_for(cells)
        try:
            spelling = detect(cells, decimal=decimal, day_first=self._options.day_first)
        except CellError as error:
            if error.setting != "day_first" or self.habits.day_first is None:
                raise
            return Spelling("date", day_first=self.habits.day_first)
        if spelling.kind == "number" and not spelling.decimal and self._grid.likely_decimal == ",":
            Numerals(cells).refuse_two_way()
        return spelling

    def _decimal_for(self, cells: pl.Series) -> str | None:
        if not self._grid.plain_numbers_are_exact:
            return self.habits.decimal
        # A sheet's stored numbers say nothing of how its text was typed, nor the reverse.
        has_commas = cells.str.contains(",", literal=True).any()
        return self._options.decimal if has_commas else "."

    def _explained(self, error: CellError, *, is_kind_fixed: bool = False) -> ValueError:
        value = repr(error.value[:60])
        remedy = {
            "decimal": "give --decimal . or --decimal ,",
            "day_first": "give --day-first or --month-first",
            "missing": f"correct it, or give --missing {value} or --text {error.column!r}",
            "text": f"correct it, or give --text {error.column!r}",
        }[error.setting]
        if type(error) is CellError or (is_kind_fixed and error.setting in ("missing", "text")):
            # Reading the column as text is no way out.
            remedy = f"correct it, or give --missing {value}"
        where = f"{self.place(error.row)}, column {error.column!r}"
        return ValueError(f"{self._name}: {where}: {value} {error.reason}; {remedy}")


def _without_words(cells: pl.DataFrame, words: Iterable[str]) -> pl.DataFrame:
    gaps = pl.Series([word.strip().lower() for word in words], dtype=pl.String)
    if gaps.is_empty():
        return cells
    codes = gaps.str.replace(",", ".").cast(pl.Float64, strict=False).drop_nulls().to_list()
    columns = []
    for column in cells:
        if column.dtype == pl.String or column.dtype.is_numeric():
            text = column.cast(pl.String).str.to_lowercase()
            # A code such as -200 is also written -200.0 or -200,0.
            whole = text.str.replace(r"[.,]0{1,2}$", "").cast(pl.Float64, strict=False)
            is_gap = text.is_in(gaps.to_list()) | whole.is_in(codes)
            column = column.set(is_gap.fill_null(False), None)
        columns.append(column)
    return pl.DataFrame(columns)


def _native_values(cells: pl.Series) -> pl.Series:
    if cells.dtype.is_numeric():
        return cells.cast(pl.Float64).fill_nan(None)
    if cells.dtype == pl.Datetime:
        return cells.dt.epoch("us").cast(pl.Datetime("us"))
    return cells.cast(pl.Datetime("us")) if cells.dtype == pl.Date else cells
