"""How a column of text is spelt, and the errors raised where that cannot be told."""

from dataclasses import dataclass
from typing import Any, Literal, Self, TypeAlias

import polars as pl

Kind: TypeAlias = Literal["number", "boolean", "date", "time", "text"]
Setting: TypeAlias = Literal["decimal", "day_first", "missing", "text"]


@dataclass(frozen=True)
class Spelling:
    """What is needed to read a column again. None means that no cell has shown which it is."""

    kind: Kind
    decimal: str | None = None
    day_first: bool | None = None
    percent: bool = False
    unit: str | None = None


def native_kind(dtype: pl.DataType) -> Kind:
    """Return the kind of a column that has a type of its own."""
    if dtype.is_numeric() or dtype == pl.Duration:
        return "number"
    if dtype.is_temporal():
        return "time" if dtype == pl.Time else "date"
    return "boolean" if dtype == pl.Boolean else "text"


class CellError(ValueError):
    """A cell that cannot be read. `row` counts from 0; `reason` completes "<value> ..."."""

    def __init__(self, column: str, row: int, value: str, reason: str, setting: Setting) -> None:
        super().__init__(f"Column {column!r}, row {row + 1}: {value[:60]!r} {reason}")
        self.column = column
        self.row = row
        self.value = value
        self.reason = reason
        self.setting = setting

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.column, self.row, self.value, self.reason, self.setting)

    @classmethod
    def at_first(cls, cells: pl.Series, faulty: pl.Series, reason: str, setting: Setting) -> Self:
        """Describe the first of `cells` that is `faulty`."""
        row = faulty.arg_true()[0]
        return cls(cells.name, row, cells[row], reason, setting)


class Ambiguous(CellError):
    """A cell with more than one reading, between which `setting` chooses."""


def lone_verdict(for_yes: pl.Series, for_no: pl.Series) -> bool | None:
    """Return the side that some cells prove, or None if they prove neither or both."""
    yes, no = for_yes.any(), for_no.any()
    return None if yes == no else yes
