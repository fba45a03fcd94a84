"""CSV, TSV and whitespace-separated text."""

import io
import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import polars as pl

from nearkin.files.grid import Grid, trim
from nearkin.files.header import HEAD_ROWS, VALUE, Row, find_start
from nearkin.files.limits import check_shape
from nearkin.files.read_options import NO_SEPARATOR, SEPARATOR_NAMES, WHITESPACE, ReadOptions
from nearkin.files.records import Dialect, read_body, split_rows
from nearkin.tables.wording import counted

SEPARATORS = [",", ";", "\t", "|", WHITESPACE]
LIKELY_DECIMALS = {",": ".", ";": ","}  # by separator
SAMPLE_LINES = 60
SAMPLE_BYTES = 30_000
ALIGNED_NUMBERS = re.compile(r"[0-9.] {2,}-?[0-9]")
EXCEL_HINT = re.compile(rb'"?sep=([,;\t|])"?\n')
NOT_A_TABLE = re.compile(rb'\s*(?:<[?!a-zA-Z][^,\n]*>|[\[{]\s*["\[{]|%PDF-)')


class Layout(NamedTuple):
    """What the top of a file says about all its rows."""

    dialect: Dialect
    header: list[str] | None
    widths: range
    notes: list[str]


def read_delimited(data: bytes, encoding: str, options: ReadOptions) -> Grid:
    """Read UTF-8 text with Unix line ends."""
    layout, body, line = find_layout(data, encoding, options)
    return read_rows(body, line, layout, options)


def read_rows(
    data: bytes, line: int, layout: Layout, options: ReadOptions, *, is_last: bool = True
) -> Grid:
    """Read rows that start on this line. Only the file's last row can be a total."""
    if layout.dialect.separator == WHITESPACE:
        data = _single_spaced(data, layout.dialect.quote)
    body = read_body(data, layout.dialect, line, layout.widths, options.ragged)
    notes = layout.notes + body.notes
    grid = trim(body.cells, body.lines, layout.header, notes, "line", may_end_in_total=is_last)
    grid.likely_decimal = LIKELY_DECIMALS.get(layout.dialect.separator)
    return grid


def find_layout(data: bytes, encoding: str, options: ReadOptions) -> tuple[Layout, bytes, int]:
    """Return the layout, the text below the header, and the number of that text's first line."""
    if options.separator is None and NOT_A_TABLE.match(data[:1000]):
        raise ValueError("it looks like JSON, HTML, XML or PDF; save the table as CSV")
    skipped = options.skip or 0
    separator = options.separator_character
    if hint := EXCEL_HINT.match(data):
        separator, skipped = separator or hint[1].decode(), max(skipped, 1)
    data = _after_lines(data, skipped)
    dialect = _dialect(data, separator, options.quote)
    is_spaced = dialect.separator == WHITESPACE
    rows = _head(_single_spaced(data, dialect.quote) if is_spaced else data, dialect, skipped + 1)
    position, has_header = find_start(rows, options)
    first, below = rows[position], [row for row in rows[position + 1 :] if row.filled]
    titles = [row for row in rows[:position] if row.filled]
    if titles and options.separator is None and options.skip is None:
        _refuse_split_column(titles[-1], first, below, dialect)
    header = _header_cells(first, below) if has_header else None
    body_line = first.line
    if has_header:
        if not below:
            raise ValueError("it has a header but no rows; if that is data, give --no-header")
        body_line = below[0].line
    widths = _widths(header, below if has_header else [first, *below])
    notes = [_format_name(dialect.separator), encoding]
    notes.append(f"header on line {first.line}" if has_header else "no header")
    if titles:
        notes.append(f"{counted(len(titles), 'line')} above the table left out")
    body = _after_lines(data, body_line - skipped - 1)
    return Layout(dialect, header, widths, notes), body, body_line


def _after_lines(data: bytes, count: int) -> bytes:
    stream = io.BytesIO(data)
    return data[sum(map(len, islice(stream, count))) :]


def _dialect(data: bytes, separator: str | None, quote: str | None) -> Dialect:
    if separator is None:
        from clevercsv import Detector

        found = Detector().detect(_sample(data), delimiters=SEPARATORS)
        if found is None:
            raise ValueError("its separator cannot be told; give --separator")
        separator = found.delimiter or NO_SEPARATOR
        quote = quote or ("'" if found.quotechar == "'" else '"')
    return Dialect(separator, None if quote == "none" else quote or '"')


def _sample(data: bytes) -> str:
    """Return the first lines without their padding, which would pass for separators."""
    head = data[:SAMPLE_BYTES].lstrip(b"\n")
    if len(data) > SAMPLE_BYTES and b"\n" in head:
        head = head[: head.rindex(b"\n")]
    lines = [line for line in head.decode(errors="ignore").split("\n") if line.strip()]
    if not lines:
        raise ValueError("it has no rows")
    lines = lines[:SAMPLE_LINES]
    # Among numbers lined up with spaces, a tab is only more padding.
    aligned = 2 * sum(bool(ALIGNED_NUMBERS.search(line)) for line in lines) > len(lines)
    text = re.sub("[ \t]+" if aligned else " +", " ", "\n".join(lines))
    return re.sub(r" ?([,;|\t\n]) ?", r"\1", text).strip(" ")


def _single_spaced(data: bytes, quote: str | None) -> bytes:
    quoted = f"{quote}[^{quote}]*{quote}|" if quote else ""
    lines = pl.Series([data.decode()]).str.split("\n")[0].str.strip_chars()
    if b"  " in data or b"\t" in data:
        lines = lines.str.replace_all(rf"({quoted}[^ \t]+)(?:[ \t]+|$)", "${1} ").str.strip_chars()
    return lines.str.join("\n").item().encode()


def _head(data: bytes, dialect: Dialect, first_line: int) -> list[Row]:
    check_shape(1, io.BytesIO(data).readline().count(dialect.separator.encode()) + 1)
    rows = (row for row in split_rows(data, dialect, first_line) if row.filled)
    return list(islice(rows, HEAD_ROWS))


def _refuse_split_column(title: Row, first: Row, below: Sequence[Row], dialect: Dialect) -> None:
    """Raise where a title over a table could be the name of one column of "1,5" or "Ann Lee"."""
    if len(title.cells) > 1 or title.line + 1 < first.line:
        return
    numeric = [any(map(VALUE.fullmatch, row.cells)) for row in (first, *below[:1])]
    decimals = dialect.separator == "," and len(first.cells) == 2 and numeric[0]
    if decimals or (dialect.separator == WHITESPACE and len(set(numeric)) == 1):
        raise ValueError(
            f"line {title.line} may be a title or the name of the only column; "
            f"give --skip {title.line} or --separator none"
        )


def _header_cells(header: Row, below: Sequence[Row]) -> list[str]:
    names = list(header.cells)
    one_more = bool(below) and all(len(row.cells) == len(names) - 1 for row in below)
    if names[0] == "#" and one_more:
        return names[1:]
    names[0] = names[0].removeprefix("# ")  # as numpy.savetxt writes it
    # R writes no name over its row numbers.
    if len(below) > 1 and all(
        len(row.cells) == len(names) + 1 and row.cells[-1] and row.cells[0] == str(number)
        for number, row in enumerate(below, 1)
    ):
        return ["", *names]
    return names


def _widths(header: list[str] | None, rows: Sequence[Row]) -> range:
    """Return the numbers of cells that a row may have: empty ones at the end are optional."""
    if header is None:
        usual = Counter(len(row.cells) for row in rows).most_common(1)[0][0]
        return range(usual, usual + 1)
    named = max((place for place, name in enumerate(header, 1) if name), default=1)
    return range(named, len(header) + 1)


def _format_name(separator: str) -> str:
    if separator == NO_SEPARATOR:
        return "one-column text"
    names = {mark: name for name, mark in SEPARATOR_NAMES.items()}
    return f"{names.get(separator, repr(separator))}-separated text"
