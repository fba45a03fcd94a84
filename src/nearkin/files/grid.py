"""From a rectangle of text cells to a table: padding, empty rows and columns, and names."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import polars as pl

from nearkin.files.header import column_names

TOTAL = r"(?i)^(?:(?:grand )?totals?|sum|summe|gesamt|合计|总计):?$"


@dataclass
class Grid:
    """Named columns, the place in the file of each row, and phrases on how they were read."""

    cells: pl.DataFrame
    notes: list[str]
    lines: pl.Series | None = None
    unit: str = "row"
    text_columns: set[str] = field(default_factory=set)
    has_header: bool = True
    likely_decimal: str | None = None  # the mark that goes with the separator
    plain_numbers_are_exact: bool = False  # the reader itself wrote "1.234", from a stored number


def stripped(body: pl.DataFrame) -> pl.DataFrame:
    """Strip the padding of text cells, and put null for the empty ones."""
    bare = pl.col(pl.String).str.strip_chars()
    return body.lazy().with_columns(pl.when(bare != "").then(bare)).collect()


def trim(
    body: pl.DataFrame,
    lines: pl.Series,
    header: Sequence[str] | None,
    notes: list[str],
    unit: str,
    *,
    may_end_in_total: bool = True,
) -> Grid:
    """Leave out what is not part of the table, and name the columns. `body` is stripped."""
    unwanted = pl.repeat(False, body.height, eager=True)
    if all(column.has_nulls() for column in body):
        unwanted = body.select(pl.all_horizontal(pl.all().is_null())).to_series()
    if header is not None:
        header = [*header, *[""] * (body.width - len(header))]
        repeats = _repeats_of(header, body)
        if repeats.any():
            notes.append(f"header repeated on {unit} {lines.filter(repeats)[0]} left out")
            unwanted |= repeats
    if unwanted.any():
        body, lines = body.filter(~unwanted), lines.filter(~unwanted)
    if body.is_empty():
        raise ValueError("it has a header but no rows; if that is data, give --no-header")
    used = [at for at, column in enumerate(body) if column.count() or (header and header[at])]
    if header is None:
        # Dropping an inner column would move the positions that name the rest.
        used = list(range(used[0], used[-1] + 1))
    body = body[:, used]
    body.columns = column_names([header[at] if header else "" for at in used])
    if may_end_in_total and _ends_with_total(body):
        notes.append(f"total on {unit} {lines[-1]} left out")
        body, lines = body.head(-1), lines.head(-1)
    return Grid(body, notes, lines, unit, has_header=header is not None)


def _repeats_of(header: Sequence[str], body: pl.DataFrame) -> pl.Series:
    same = pl.repeat(len(header) > 1, body.height, eager=True)
    for name, column in zip(header, body, strict=True):
        if not same.any():
            break
        same &= column.eq_missing(name) if name else column.is_null()
    return same


def _ends_with_total(body: pl.DataFrame) -> bool:
    """Whether the last row alone is labelled as a total, and has no other words."""
    last = pl.Series(body.row(-1), dtype=pl.String).drop_nulls()
    if body.height < 3 or len(last) < 2 or not last.str.contains(TOTAL)[0]:
        return False
    labels = next(column for column in body if column[-1] is not None)
    return (labels == last[0]).sum() == 1 and last[1:].str.contains("[0-9]").all()
