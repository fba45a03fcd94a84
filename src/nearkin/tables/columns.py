"""What each column of a table is, and its cells as numbers or as codes of categories."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from nearkin._runtime.jit import Array
from nearkin.tables.cells import CellError, Spelling, detect, parse, tidy
from nearkin.tables.frames import as_series
from nearkin.tables.spelling import native_kind

MISSING, UNSEEN = -1, -2  # in place of a category's code
FEW_CELLS = 2000  # up to here, a dict is quicker than polars' overhead
MICROSECONDS_A_DAY = 86_400e6
IDLE_PARTS = (
    r"^(-?\d+)(?:\.0+|,00?)$",  # 3.0 is 3
    r"^(-?\d+\.\d+)e0$",
    r"(\d:\d\d)\.0+$",  # nor does a time need its fraction, or a date its midnight
    r"^(\d{4}-\d\d-\d\d)[ t]00:00:00$",
    r"^'([=+\-@])",  # the apostrophe that keeps a spreadsheet from running a cell
)
REMEDIES = {
    "decimal": "Convert the column to numbers first.",
    "day_first": "Convert the column to dates first.",
    "missing": "Correct or empty the cell, or list the column in `categorical`.",
    "text": "Correct the column, or list it in `categorical`.",
}


@dataclass(frozen=True)
class Column:
    """A column in use. A category has `levels`; all others are read as a number."""

    name: str
    spelling: Spelling
    levels: list[str] = field(default_factory=list)  # as first typed, in the order of their keys

    @property
    def kind(self) -> str:
        return "category" if self.spelling.kind == "text" else self.spelling.kind

    @cached_property
    def _keys(self) -> pl.Series:
        return category_keys(pl.Series(self.levels, dtype=pl.String))

    @cached_property
    def _known(self) -> dict[str | None, int]:
        return {None: MISSING, **{level: code for code, level in enumerate(self.levels)}}

    def read(self, cells: Any) -> Array:
        """Return floats with NaN for missing cells or, for a category, codes."""
        series = _typed(as_series(self.name, cells), self.spelling)
        return self.codes(series) if self.levels else _as_floats(series)

    def codes(self, names: pl.Series) -> Array:
        """Return each name's place among the levels, or MISSING or UNSEEN."""
        if len(names) <= FEW_CELLS:
            known = list(map(self._known.get, names.to_list()))
            if None not in known:
                return np.array(known, np.int32)
        distinct = names.unique()
        distinct = distinct.filter(tidy(distinct).is_not_null())
        codes = category_keys(distinct).replace_strict(
            self._keys, range(len(self.levels)), default=UNSEEN, return_dtype=pl.Int32
        )
        by_cell = names.replace_strict(distinct, codes, default=MISSING, return_dtype=pl.Int32)
        return by_cell.to_numpy()

    def show(self, values: Array) -> pl.Series:
        """Undo `read`."""
        if self.levels:
            names = pl.Series(self.name, [*self.levels, None], pl.String)
            return names.gather(np.where(values < 0, len(self.levels), values).astype(np.int64))
        series = pl.Series(self.name, values, nan_to_null=True)
        if self.kind == "date":
            moments = (series * MICROSECONDS_A_DAY).cast(pl.Int64).cast(pl.Datetime("us"))
            return moments.dt.round("1ms")
        if self.kind == "time":
            return (series * 1e9).round().cast(pl.Int64).cast(pl.Time)
        return series


class Survey(NamedTuple):
    """A column and its values."""

    column: Column
    values: Array


def survey(name: str, cells: Any, is_category: bool) -> Survey:
    series = as_series(name, cells)
    spelling = Spelling("text") if is_category else _spelling(series)
    series = _typed(series, spelling)
    if spelling.kind in ("text", "boolean"):
        column = Column(name, spelling, _levels(series))
        values = column.codes(series) if column.levels else np.full(len(series), np.nan)
    else:
        column, values = Column(name, spelling), _as_floats(series)
    return Survey(column, values)


def _levels(names: pl.Series) -> list[str]:
    distinct = tidy(names.unique(maintain_order=True)).drop_nulls()
    firsts: dict[str, str] = {}
    for key, name in zip(category_keys(distinct).to_list(), distinct.to_list(), strict=True):
        firsts.setdefault(key, name)
    return [firsts[key] for key in sorted(firsts)]


def is_constant(low: Any, high: Any) -> Any:
    """Tell whether a range is no more than rounding."""
    return high - low <= 2.0**-50 * np.maximum(abs(low), abs(high))


def _spelling(series: pl.Series) -> Spelling:
    dtype = series.dtype
    if dtype.is_nested():
        raise ValueError(f"Column {series.name!r} must hold one value in each cell, not {dtype}.")
    try:
        return detect(series) if dtype == pl.String else Spelling(native_kind(dtype))
    except CellError as error:
        raise ValueError(f"{error}. {REMEDIES[error.setting]}") from error


def _typed(series: pl.Series, spelling: Spelling) -> pl.Series:
    """Bring cells of any type to the kind of the column. Those with levels become text."""
    dtype, kind = series.dtype, spelling.kind
    own_kind = "text" if dtype == pl.String else _spelling(series).kind
    if kind not in (own_kind, "text") and (own_kind, kind) != ("boolean", "number"):
        series = parse(series, spelling)
    return series.cast(pl.String) if kind in ("text", "boolean") else series


def category_keys(names: pl.Series) -> pl.Series:
    """Drop what does not tell categories apart: case, padding, Unicode form, and empty tails."""
    key = pl.first().str.normalize("NFKC").str.to_uppercase().str.to_lowercase()
    key = key.str.replace_all(r"\s+", " ").str.strip_chars()
    for pattern in IDLE_PARTS:
        key = key.str.replace(pattern, "${1}")
    return names.to_frame().select(key).to_series()


def _as_floats(series: pl.Series) -> Array:
    """Dates count in days, times and durations in seconds."""
    if series.dtype == pl.Time:
        series = series.cast(pl.Int64) / 1e9
    elif series.dtype == pl.Duration:
        series = series.dt.total_microseconds() / 1e6
    elif series.dtype.is_temporal():
        series = series.dt.epoch("us") / MICROSECONDS_A_DAY
    values = (series if series.dtype == pl.Float64 else series.cast(pl.Float64)).to_numpy()
    if (is_huge := abs(values) > 1e150).any():
        row = int(is_huge.argmax())
        raise CellError(series.name, row, str(values[row]), "is infinite or too large", "missing")
    return values
