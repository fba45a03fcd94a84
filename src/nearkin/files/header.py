"""Finding where a table starts, and whether its first row holds names."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from nearkin.files.read_options import ReadOptions
from nearkin.tables.cells import MISSING, MISSING_UNLESS_TEXT, TRUTHS
from nearkin.tables.names import usable

HEAD_ROWS = 200
PREAMBLE_ROWS = 50
MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
# Deliberately loose: it only has to tell a number, date or time from a name.
VALUE = re.compile(
    rf"[-+\u2212($€£¥.,\s]*(?:{MONTH}\W+)?\d(?:[-+\d\s.,:/'\u2019%)$€£¥年月日etz]|{MONTH}|[ap]m)*"
    r"|[-+]?inf",
    re.IGNORECASE,
)
YEARS = range(1900, 2100)


class Row(NamedTuple):
    """A row's cells, stripped, and the line of the file on which it starts."""

    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        """The number of cells that are not empty."""
        return len(self.cells) - self.cells.count("")


class Start(NamedTuple):
    """The position of the table's first row, and whether that row is a header."""

    position: int
    has_header: bool


def find_start(rows: Sequence[Row], options: ReadOptions, unit: str = "line") -> Start:
    """Judge the first rows of a file."""
    filled = [row for row in rows if row.filled and row.line > (options.skip or 0)]
    if not filled:
        raise ValueError("it has no rows")
    columns = _Columns(filled, options.missing)
    first = 0 if options.skip is not None else _preamble_length(filled, columns)
    has_header = options.header
    if has_header is None:
        columns = _Columns(filled[first:], options.missing)
        has_header = columns.is_header(filled[first], filled[first + 1 :])
    if has_header is None:
        raise ValueError(
            f"{unit} {filled[first].line} may hold column names or data; "
            "give --header or --no-header"
        )
    return Start(rows.index(filled[first]), has_header)


def column_names(header: Sequence[str]) -> list[str]:
    """Name an unnamed column by its position, and number the repeats of a name."""
    wanted = [usable(" ".join(name.split()) or str(place)) for place, name in enumerate(header, 1)]
    taken = set(wanted)
    repeats: dict[str, int] = {}
    names = []
    for name in wanted:
        unique = name
        if name in repeats:
            while unique in taken:
                repeats[name] += 1
                unique = f"{name}_{repeats[name]}"
            taken.add(unique)
        repeats.setdefault(name, 1)
        names.append(unique)
    return names


class _Columns:
    """Which columns hold values (numbers, dates, yes or no) and which hold words."""

    def __init__(self, rows: Sequence[Row], missing: Sequence[str]) -> None:
        self._gaps = {*MISSING, *MISSING_UNLESS_TEXT, *(word.lower() for word in missing)}
        # The later rows are the ones least likely to be titles.
        body = rows[max(len(rows) // 2, len(rows) - 25) :]
        self.usual_fill = sorted(row.filled for row in body)[len(body) // 2]
        votes: dict[int, int] = {}
        for row in body:
            for place, cell in self._present(row):
                votes[place] = votes.get(place, 0) + (1 if _is_value(cell) else -1)
        self.of_values = {place for place, vote in votes.items() if vote > 0}

    def _present(self, row: Row) -> list[tuple[int, str]]:
        return [(at, cell) for at, cell in enumerate(row.cells) if cell.lower() not in self._gaps]

    def over_values(self, row: Row) -> tuple[int, dict[int, str]]:
        """Among the row's cells in columns of values, count the words and return the values."""
        cells = {at: cell for at, cell in self._present(row) if at in self.of_values}
        values = {at: cell for at, cell in cells.items() if _is_value(cell)}
        return len(cells) - len(values), values

    def is_header(self, row: Row, below: Sequence[Row]) -> bool | None:
        """Return None where the row could as well be either."""
        words, values = self.over_values(row)
        if not words and not values and sum(other.cells == row.cells for other in below) > 1:
            return None  # among nothing but words, a common row looks like a repeated header
        below = [other for other in below if other.cells != row.cells] or below
        labels = [(at, cell) for at, cell in self._present(row) if at not in self.of_values]
        recurring = sum(cell in _column(below, at) for at, cell in labels)
        if not values:
            if words > 1 or not recurring:
                return True
            return False if not words and 2 * recurring > len(labels) else None
        if not below:
            return words > 0
        if not recurring and words >= len(values):
            return True
        numbered = not recurring and _numbered_names(values, below)
        if numbered is not False:
            return numbered
        new_categories = len(below) >= 10 and any(
            4 * len(set(_column(below, at))) <= len(below) for at, _ in labels
        )
        if words or (new_categories and not recurring and _ascending(list(values.values()))):
            return None
        return False


def _is_value(cell: str) -> bool:
    # Single letters such as "y" and "t" are too common as names to count.
    return bool(VALUE.fullmatch(cell)) or (len(cell) > 1 and cell.lower() in TRUTHS)


def _column(rows: Sequence[Row], place: int) -> list[str]:
    return [row.cells[place] for row in rows if place < len(row.cells)]


def _ascending(cells: Sequence[str]) -> bool:
    """Whether the cells rise as wavelengths or dates do when they name columns."""
    return len(cells) >= 4 and all((len(a), a) < (len(b), b) for a, b in pairwise(cells))


def _numbered_names(values: dict[int, str], below: Sequence[Row]) -> bool | None:
    """Whether the values are names that count up, as 0, 1, 2 or 2019, 2020 do."""
    if len(values) < 2 or not all(cell.isdecimal() and len(cell) < 7 for cell in values.values()):
        return False
    numbers = [int(cell) for cell in values.values()]
    years = numbers[0] in YEARS
    if any(b != a + 1 for a, b in pairwise(numbers)) or not (years or numbers[0] <= 1):
        return False
    under = [cell for at in values for cell in _column(below, at) if cell]
    if years:
        return None if any(cell.isdecimal() and int(cell) in YEARS for cell in under) else True
    if all(not cell.lstrip("-").isdecimal() for cell in under):
        return True
    return None if len(numbers) >= 5 or (numbers[0] == 0 and len(numbers) >= 3) else False


def _preamble_length(rows: Sequence[Row], columns: _Columns) -> int:
    """Count the titles, comments and "key, value" lines above the table."""
    header = None
    for position, row in enumerate(rows[:PREAMBLE_ROWS]):
        words, values = columns.over_values(row)
        if words > len(values):
            if header is None or row.filled > rows[header].filled:
                header = position
        elif row.filled >= columns.usual_fill and not _is_comment(row):
            break
    if header is not None and rows[header].filled >= max(columns.usual_fill - 1, 2):
        return header
    length = 0
    for position, (row, following) in enumerate(pairwise(rows[:PREAMBLE_ROWS])):
        words, values = columns.over_values(row)
        if row.filled >= columns.usual_fill or (words and not row.cells[0] and row.filled == 1):
            break
        lone_word = row.filled == 1 and not values and row.cells != following.cells
        set_apart = row.filled <= 2 and following.line > row.line + 1
        if set_apart or (position == length and (lone_word or _is_comment(row))):
            length = position + 1
    return length


def _is_comment(row: Row) -> bool:
    return row.cells[0].startswith("# ")
