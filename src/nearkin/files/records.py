"""Splitting delimited text into cells, and knowing the line of each row."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import polars as pl

from nearkin.files.grid import stripped
from nearkin.files.header import Row
from nearkin.files.limits import check_shape
from nearkin.files.quoting import is_strictly_quoted
from nearkin.tables.wording import counted

BATCH_ROWS = 50_000
LINES_NAMED = 5


class Dialect(NamedTuple):
    """How cells are set apart."""

    separator: str
    quote: str | None
    escape: str | None = None


class Body(NamedTuple):
    """Stripped cells, the line of each row, and a note on any rows skipped or padded."""

    cells: pl.DataFrame
    lines: pl.Series
    notes: list[str]


def split_rows(data: bytes, dialect: Dialect, first_line: int = 1) -> Iterator[Row]:
    """Yield every row, blank ones included."""
    lines: Iterator[str] = map(bytes.decode, io.BytesIO(data))
    if dialect.quote and dialect.separator != " ":
        # The strict reader takes padding before a quoted cell, but not after it.
        padding = re.compile(rf"(?<={dialect.quote}) +(?={re.escape(dialect.separator)}|$)")
        closing = dialect.quote + " "
        lines = (padding.sub("", line) if closing in line else line for line in lines)
    reader = csv.reader(
        lines,
        delimiter=dialect.separator,
        quotechar=dialect.quote,
        quoting=csv.QUOTE_MINIMAL if dialect.quote else csv.QUOTE_NONE,
        escapechar=dialect.escape,
        skipinitialspace=True,
        strict=True,
    )
    line = first_line
    try:
        for cells in reader:
            yield Row(line, list(map(str.strip, cells)))
            line = first_line + reader.line_num
    except csv.Error as error:
        if "field limit" in str(error):
            problem = f"a cell of over {csv.field_size_limit():,} characters, or an unclosed quote"
        else:
            problem = "a quote that is not closed at the end of its cell"
        raise ValueError(
            f"line {line} has {problem}; if quotes are plain text here, give --quote none"
        ) from None


def read_body(data: bytes, dialect: Dialect, first_line: int, widths: range, ragged: str) -> Body:
    """Read rows whose number of cells, apart from empty ones at the end, is among `widths`."""
    end = len(data)
    while end and data[end - 1] == ord("\n"):
        end -= 1
    line_count = data.count(b"\n", 0, end) + 1
    check_shape(line_count, widths[-1])
    cells = _read_regular(data, dialect, line_count, widths[-1])
    if cells is None:
        return _read_row_by_row(data, dialect, first_line, widths, ragged)
    return Body(stripped(cells), pl.int_range(first_line, first_line + line_count, eager=True), [])


def _schema(width: int) -> pl.Schema:
    return pl.Schema({f"column_{place}": pl.String() for place in range(1, width + 1)})


def _read_regular(data: bytes, dialect: Dialect, lines: int, width: int) -> pl.DataFrame | None:
    """The fast path: return the cells if each line is one row of exactly `width` cells."""
    separator, quote, escape = dialect
    if escape and escape.encode() in data:
        return None
    quoted = quote is not None and quote.encode() in data
    # polars leaves all but strict CSV undefined: it reads "a"b"c" as abc, for one.
    if quoted and not is_strictly_quoted(data, separator, str(quote)):
        return None
    # It also unpacks any bytes that start as zlib's do, which "x^2" does.
    is_mistakable = data.startswith((b"x^", b"x\x01"))
    try:
        cells = pl.read_csv(
            b"\n" + data if is_mistakable else data,
            skip_lines=int(is_mistakable),
            has_header=False,
            separator=separator,
            quote_char=quote,
            schema=_schema(width),
        ).head(lines)
    except pl.exceptions.PolarsError:
        return None
    # And it pads a short row without a word, so the separators have to add up.
    surplus = data.count(separator.encode()) - lines * (width - 1)
    if quoted and (surplus or cells[:, -1].has_nulls()):
        inside = pl.all().str.count_matches(separator, literal=True).sum()
        surplus -= sum(cells.select(inside).row(0))
    return None if surplus or cells.height != lines else cells


def _read_row_by_row(
    data: bytes, dialect: Dialect, first_line: int, widths: range, ragged: str
) -> Body:
    width = widths[-1]
    schema = _schema(width)
    frames = [pl.DataFrame(schema=schema)]
    lines: list[int] = []
    misfits: list[tuple[int, int]] = []
    padded: list[int] = []
    rows = split_rows(data, dialect, first_line)
    while batch := list(islice(rows, BATCH_ROWS)):
        kept = []
        for line, cells in batch:
            if not any(cells):
                continue
            if len(cells) != width:
                short = len(cells) < widths[0]
                if any(cells[width:]) or (short and ragged != "pad"):
                    misfits.append((line, len(cells)))
                    continue
                if short:
                    padded.append(line)
                cells = cells[:width] + [""] * (width - len(cells))
            kept.append(cells)
            lines.append(line)
        if misfits and ragged != "skip":
            raise ValueError(_misfit_message(misfits, widths[0]))
        frames.append(pl.DataFrame(kept, schema=schema, orient="row"))
    notes = [
        f"{counted(len(found), 'ragged row')} {fate} ({_listed(found)})"
        for fate, found in (("left out", [line for line, _ in misfits]), ("padded", padded))
        if found
    ]
    return Body(stripped(pl.concat(frames)), pl.Series(lines, dtype=pl.Int64), notes)


def _listed(lines: list[int]) -> str:
    shown = ", ".join(f"line {line}" for line in lines[:LINES_NAMED])
    return shown + (" and more" if len(lines) > LINES_NAMED else "")


def _misfit_message(misfits: list[tuple[int, int]], width: int) -> str:
    (line, count), *others = misfits
    also = f" (see also {_listed([line for line, _ in others])})" if others else ""
    pad = " or --ragged pad" if count < width else ""
    return (
        f"line {line} has {counted(count, 'cell')} where the table has {width}{also}; "
        f"correct it, check the --separator, or give --ragged skip{pad}"
    )
