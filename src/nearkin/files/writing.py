"""Writing a table, batch by batch, in the format that its name asks for. Text stays text."""

import sys
import tempfile
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import BinaryIO

import polars as pl
import polars.selectors as cs

from nearkin.files.atomic import replacing

FORMULA = r"^[=+\-@\t\r]"
SIGNED_NUMBER = r"^[+-]\p{Sc}?[0-9., ]*(?:[eE][+-]?[0-9]+)?[%\p{Sc}]?$"
# Those that float64 gives back digit for digit, so not codes such as 007 or a card's number.
PLAIN_NUMBER = r"^-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?(?:[eE][+-]?[0-9]{1,2})?$"
MOST_SHEET_ROWS, MOST_SHEET_COLUMNS, MOST_CELL_CHARACTERS = 1_048_575, 16_384, 32_767

Batches = Iterable[pl.DataFrame]


def write_table(batches: Batches, path: Path | None, labels: Collection[str] = ()) -> None:
    """Write to a file, whole or not at all, or as CSV to standard output.

    In Parquet and xlsx, text that spells plain numbers is stored as numbers, except in the
    columns that `labels` names, in any letter case.
    """
    if path is None:
        sys.stdout.flush()
        _write_text(batches, sys.stdout.buffer, ",")
        return
    write = writer_for(path)
    with replacing(path) as file:
        write(batches, file, {label.casefold() for label in labels})


def writer_for(path: Path) -> Callable[[Batches, BinaryIO, Collection[str]], None]:
    match path.suffix.lower():
        case ".csv" | ".txt":
            return lambda batches, file, _: _write_text(batches, file, ",")
        case ".tsv":
            return lambda batches, file, _: _write_text(batches, file, "\t")
        case ".parquet":
            return _write_parquet
        case ".xlsx":
            return _write_sheet
    raise ValueError(f"Cannot tell the format of {path}: end it in .csv, .tsv, .parquet or .xlsx.")


def _defused(cells: pl.DataFrame) -> pl.DataFrame:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    cells = cells.cast({cs.categorical() | cs.enum(): pl.String})
    text = pl.col(pl.String)
    is_formula = text.str.contains(FORMULA) & ~text.str.contains(SIGNED_NUMBER)
    for found in cells.select(is_formula):
        if found.any():
            column = cells.get_column(found.name)
            safe = ("'" + column).zip_with(found.fill_null(False), column)
            cells = cells.with_columns(safe.alias(found.name))
    return cells


def _write_text(batches: Batches, file: BinaryIO, separator: str) -> None:
    for number, batch in enumerate(batches):
        safe = _defused(pl.DataFrame([_flat(column) for column in batch]))
        safe.columns = _defused(pl.DataFrame({"name": batch.columns}))["name"].to_list()
        file.write(safe.write_csv(separator=separator, include_header=not number).encode())


def _flat(cells: pl.Series) -> pl.Series:
    """Spell out the types that only Parquet has."""
    if cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Duration):
        texts = [None if cell is None else str(cell) for cell in cells.to_list()]
        return pl.Series(cells.name, texts, pl.String)
    return cells


def _write_parquet(batches: Batches, file: BinaryIO, labels: Collection[str]) -> None:
    """Polars cannot append, so batches wait on disk until the columns' types are known."""
    words, fractions = set(), set()
    with tempfile.TemporaryDirectory() as folder:
        parts = []
        for number, batch in enumerate(batches):
            for column in batch:
                may_convert = column.dtype == pl.String and column.name.casefold() not in labels
                if not (may_convert and column.str.contains(PLAIN_NUMBER).all()):
                    words.add(column.name)
                elif column.str.contains("[.eE]").any():
                    fractions.add(column.name)
            parts.append(Path(folder, f"{number}.arrow"))
            batch.write_ipc(parts[-1])
        types = {
            name: pl.Float64 if name in fractions else pl.Int64
            for name in batch.columns
            if name not in words
        }
        pl.scan_ipc(parts, glob=False).cast(types).sink_parquet(file)  # type: ignore[arg-type]


def _write_sheet(batches: Batches, file: BinaryIO, labels: Collection[str]) -> None:
    from xlsxwriter import Workbook

    options = {
        "constant_memory": True,
        "nan_inf_to_errors": True,
        "remove_timezone": True,
        "default_date_format": "yyyy-mm-dd hh:mm:ss",
    }
    with Workbook(file, options) as book:
        sheet, row = book.add_worksheet(), 0
        sheet.add_write_handler(str, lambda sheet, *cell: sheet.write_string(*cell))
        for batch in batches:
            if row + batch.height > MOST_SHEET_ROWS or batch.width > MOST_SHEET_COLUMNS:
                raise ValueError("The table is larger than a sheet. Write .csv or .parquet.")
            if not row:
                sheet.write_row(0, 0, batch.columns)
            columns = [
                _sheet_cells(_flat(column), column.name.casefold() in labels) for column in batch
            ]
            for cells in zip(*columns, strict=True):
                row += 1
                sheet.write_row(row, 0, cells)


def _sheet_cells(cells: pl.Series, is_label: bool) -> list[object]:
    if cells.dtype.is_integer() and (cells.cast(pl.Float64).abs() >= 1e15).any():
        cells = cells.cast(pl.String)  # a sheet keeps only 15 digits
    if cells.dtype != pl.String:
        return cells.to_list()
    if (cells.str.len_chars() > MOST_CELL_CHARACTERS).any():
        raise ValueError(
            f"Column {cells.name!r} has text too long for a sheet. Write .csv or .parquet."
        )
    are_numbers = cells.str.contains(PLAIN_NUMBER) & (not is_label)
    return [
        float(cell) if is_number else cell
        for cell, is_number in zip(cells, are_numbers, strict=True)
    ]
