"""Excel workbooks."""

import re
import zipfile
import zlib
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from nearkin.files.grid import Grid, stripped, trim
from nearkin.files.header import HEAD_ROWS, Row, find_start
from nearkin.files.limits import check_shape, check_size
from nearkin.files.read_options import ReadOptions
from nearkin.tables.wording import counted

if TYPE_CHECKING:
    from fastexcel import ExcelReader

DIMENSION = re.compile(rb'<dimension ref="[A-Z]+([0-9]+):([A-Z]+)([0-9]+)"')
DAY_ZERO = r"^1899-12-3[01] "  # the date that Excel gives to a time of day
MIDNIGHT = r"^([0-9]{4}-[0-9]{2}-[0-9]{2}) 00:00:00$"


def read_workbook(path: Path, options: ReadOptions) -> Grid:
    """Read the chosen sheet, or else the first visible one that is more than a cover note."""
    import fastexcel

    try:
        _check_archive(path)
        book = fastexcel.read_excel(path.read_bytes())
        name, cells = _choose_sheet(book, options.sheet)
    except (fastexcel.FastExcelError, zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        raise ValueError(f"it is not a readable xlsx workbook ({cause})") from None
    cells = stripped(cells)
    lines = pl.int_range(1, cells.height + 1, eager=True)
    head = cells.head(HEAD_ROWS + (options.skip or 0)).fill_null("").iter_rows()
    rows = [Row(line, list(row)) for line, row in enumerate(head, 1)]
    position, has_header = find_start(rows, options, "row")
    sheets = len(book.sheet_names)
    notes = [f"xlsx sheet {name!r}" + (f" (one of {sheets})" if sheets > 1 else "")]
    notes.append(f"header on row {position + 1}" if has_header else "no header")
    if titles := sum(bool(row.filled) for row in rows[:position]):
        notes.append(f"{counted(titles, 'row')} above the table left out")
    header = rows[position].cells if has_header else None
    first = position + has_header
    grid = trim(cells[first:], lines[first:], header, notes, "row")
    grid.plain_numbers_are_exact = True
    return grid


def _check_archive(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        check_size(sum(member.file_size for member in archive.infolist()))
        for member in archive.namelist():
            if not member.startswith("xl/worksheets/"):
                continue
            # A sheet is loaded as a full rectangle, however few of its cells are used.
            with archive.open(member) as sheet:
                span = DIMENSION.search(sheet.read(4096))
            if span:
                columns = sum((code - 64) * 26**place for place, code in enumerate(span[2][::-1]))
                check_shape(int(span[3]) - int(span[1]) + 1, columns)


def _choose_sheet(book: "ExcelReader", sheet: str | int | None) -> tuple[str, pl.DataFrame]:
    too_small = []
    for name in _candidates(book.sheet_names, sheet):
        cells = _sheet_cells(book, name, hidden_too=sheet is not None)
        if min(cells.shape) > 1:
            return name, cells
        too_small.append((name, cells))
    return max(too_small, key=lambda found: max(found[1].shape), default=("", pl.DataFrame()))


def _candidates(names: list[str], sheet: str | int | None) -> list[str]:
    if sheet is None:
        return names
    if isinstance(sheet, str) and (named := [n for n in names if n.lower() == sheet.lower()]):
        return named
    if str(sheet).isdecimal() and 1 <= int(sheet) <= len(names):
        return [names[int(sheet) - 1]]
    raise ValueError(f"it has no --sheet {sheet!r}; its sheets are {', '.join(map(repr, names))}")


def _sheet_cells(book: "ExcelReader", name: str, *, hidden_too: bool) -> pl.DataFrame:
    sheet = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
    if sheet.visible != "visible" and not hidden_too:
        return pl.DataFrame()
    text = sheet.to_polars()
    if text.is_empty():
        return text
    # fastexcel rounds a number when it makes text of it, so the lost digits are put back.
    floats = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="float").to_polars()
    columns = []
    for cells, numbers in zip(text, floats, strict=True):
        rounded = (cells.cast(pl.Float64, strict=False) != numbers).fill_null(False)
        exact = cells.zip_with(~rounded, numbers.cast(pl.String))
        columns.append(exact.str.replace(DAY_ZERO, "").str.replace(MIDNIGHT, "${1}"))
    return pl.DataFrame(columns).select(pl.all().str.normalize("NFC"))
