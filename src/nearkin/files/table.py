"""A table that has been read: its cells as typed, and its columns as values."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property

import polars as pl

from nearkin.files.grid import Grid
from nearkin.files.read_options import ReadOptions
from nearkin.tables.cells import CellError, Spelling, detect, parse, tidy
from nearkin.tables.dates import Dates
from nearkin.tables.names import Names
from nearkin.tables.numerals import Numerals
from nearkin.tables.spelling import Kind
from nearkin.tables.wording import counted

WITNESS_COLUMNS = 100
WITNESS_ROWS = 2000


class Table:
    """The result of `read_table`.

    Attributes
    ----------
    cells : polars.DataFrame
        The cells as typed, without padding. Empty cells and `ReadOptions.missing` words are null.
    description : str
        One line that says how the file was read.
    """

    def __init__(self, name: str, grid: Grid, options: ReadOptions) -> None:
        self._name = name
        self._grid = grid
        self._options = options
        self.cells = _without_words(grid.cells, options.missing)
        shape = f"{counted(self.cells.height, 'row')}, {counted(self.cells.width, 'column')}"
        self.description = f"{name}: {shape}; {', '.join(grid.notes)}"
        self.has_header, self.notes = grid.has_header, grid.notes
        self._names = Names(self.cells.columns)
        self.verbatim = {self.column_name(column) for column in options.text}
        self._text = grid.text_columns | self.verbatim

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
            cells = self._column(name)
            spelling = (spellings or {}).get(name)
            try:
                columns.append(self._values(cells, spelling).alias(name))
            except CellError as error:
                raise self._explained(error) from None
        return pl.DataFrame(columns)

    def spelling(self, name: str) -> Spelling:
        """Return the spelling with which `typed` reads a column."""
        try:
            return self._detect(self._column(name))
        except CellError as error:
            raise self._explained(error) from None

    def settled_options(self) -> ReadOptions:
        """Return the options, with what these rows prove of the file, for its further rows."""
        decimal = self._options.decimal or self._proven_decimal
        return replace(self._options, decimal=decimal, day_first=self._day_first)

    def _column(self, name: str) -> pl.Series:
        cells = self.cells.get_column(self.column_name(name))
        if cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Object):
            raise ValueError(f"{self._name}: column {name!r} holds {cells.dtype}, not plain cells")
        return cells.dt.total_microseconds() / 1e6 if cells.dtype == pl.Duration else cells

    def _values(self, cells: pl.Series, stored: Spelling | None) -> pl.Series:
        spelling = stored or self._detect(cells)
        if cells.dtype != pl.String:
            if spelling.kind == _native_kind(cells.dtype) != "text":
                return _native_values(cells)
            spelling = replace(spelling, decimal=".")
        elif stored is not None and stored.kind == "number":
            # A file with the other kind of separator was saved elsewhere, by other rules.
            is_foreign = (
                self._grid.points_likely if stored.decimal == "," else self._grid.commas_likely
            )
            usual = None if is_foreign else stored.decimal
            spelling = replace(stored, decimal=self._decimal_for(cells) or usual)
        elif stored is not None and stored.kind == "date" and self._day_first is not None:
            spelling = replace(stored, day_first=self._day_first)
        return parse(cells, spelling)

    def _detect(self, cells: pl.Series) -> Spelling:
        if cells.name in self._text:
            return Spelling("text")
        if cells.dtype != pl.String:
            return Spelling(_native_kind(cells.dtype))
        decimal = self._decimal_for(cells)
        try:
            spelling = detect(cells, decimal=decimal, day_first=self._options.day_first)
        except CellError as error:
            if error.setting != "day_first" or self._day_first is None:
                raise
            return Spelling("date", day_first=self._day_first)
        if spelling.kind == "number" and spelling.decimal is None and self._grid.commas_likely:
            numerals = Numerals(cells)
            if numerals.two_way().any():
                raise numerals.doubt(numerals.two_way())
        return spelling

    def _decimal_for(self, cells: pl.Series) -> str | None:
        if not self._grid.plain_numbers_are_exact:
            return self._options.decimal or self._proven_decimal
        # A sheet's stored numbers say nothing of how its text was typed, nor the reverse.
        has_commas = cells.str.contains(",", literal=True).any()
        return self._options.decimal if has_commas else "."

    @cached_property
    def _witnesses(self) -> list[pl.Series]:
        """A sample of the columns with digits in them, which may show how the file is spelt."""
        step = 1 + self.cells.height // WITNESS_ROWS
        sample = (cells.gather_every(step) for cells in self.cells.get_columns()[:WITNESS_COLUMNS])
        return [
            tidy(cells).drop_nulls()
            for cells in sample
            if cells.dtype == pl.String
            and cells.name not in self._text
            and cells.str.contains("[0-9][-/.,][0-9]").any()
        ]

    @cached_property
    def _proven_decimal(self) -> str | None:
        readings = map(Numerals, self._witnesses)
        marks = {numerals.decimal() for numerals in readings if numerals.readable.all()} - {None}
        return marks.pop() if len(marks) == 1 else None

    @cached_property
    def _day_first(self) -> bool | None:
        if self._options.day_first is not None:
            return self._options.day_first
        readings = map(Dates, self._witnesses)
        orders = {dates.day_first() for dates in readings if dates.readable.all()} - {None}
        return orders.pop() if len(orders) == 1 else None

    def _explained(self, error: CellError) -> ValueError:
        value = repr(error.value[:60])
        remedy = {
            "decimal": "give --decimal . or --decimal ,",
            "day_first": "give --day-first or --month-first",
            "missing": f"correct it, or give --missing {value} or --text {error.column!r}",
            "text": f"correct it, or give --text {error.column!r}",
        }[error.setting]
        if type(error) is CellError:
            # The kind was fixed beforehand, so reading the column as text is no way out.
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


def _native_kind(dtype: pl.DataType) -> Kind:
    if dtype.is_numeric():
        return "number"
    if dtype in (pl.Date, pl.Datetime):
        return "date"
    return "boolean" if dtype == pl.Boolean else "time" if dtype == pl.Time else "text"


def _native_values(cells: pl.Series) -> pl.Series:
    if cells.dtype.is_numeric():
        return cells.cast(pl.Float64).fill_nan(None)
    if cells.dtype == pl.Datetime:
        return cells.dt.epoch("us").cast(pl.Datetime("us"))
    return cells.cast(pl.Datetime("us")) if cells.dtype == pl.Date else cells
