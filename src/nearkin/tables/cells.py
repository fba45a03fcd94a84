"""Typing one column of text: finding how it is spelt, and reading it."""

from dataclasses import replace

import polars as pl

from nearkin.tables.dates import Dates, read_times
from nearkin.tables.numerals import CURRENCY, Numerals, common_unit, without_unit
from nearkin.tables.spelling import Ambiguous, CellError, Spelling

__all__ = ["Ambiguous", "CellError", "Spelling", "detect", "parse", "tidy"]

MISSING = [
    "", "?", "-", "--", "---", "\u2013", "\u2014", "na", "n/a", "n.a.", "n.a", "<na>", "nan",
    "-nan", "nat", "null", "(null)", "\\n", "#n/a", "#na", "#null!", "#div/0!", "#value!",
    "#ref!", "#num!", "#name?",
]  # fmt: skip
# Real categories in a column of text ("Garage: None"), but gaps among numbers or dates.
MISSING_UNLESS_TEXT = ["none", "nil", "missing", "."]
TRUTH_PAIRS = [
    ("true", "false"), ("yes", "no"), ("t", "f"), ("y", "n"), ("wahr", "falsch"), ("vrai", "faux"),
]  # fmt: skip
TRUTHS = {word: word == pair[0] for pair in TRUTH_PAIRS for word in pair}
TRUTH_DIGITS = {"1": True, "0": False, "1.0": True, "0.0": False}
CODE = r"^\s*0[0-9]+\s*$"
MAY_BE_NUMERIC = r"\d|(?i:inf)"
SAMPLE_CELLS = 1000
MOSTLY = 0.8
FEW_WORDS = 3


def tidy(cells: pl.Series) -> pl.Series:
    """Strip the padding, and put null for every usual spelling of a missing cell."""
    return _without(cells, MISSING)


def detect(
    cells: pl.Series, *, decimal: str | None = None, day_first: bool | None = None
) -> Spelling:
    """Find a column's kind and spelling, or raise `Ambiguous`.

    `decimal` and `day_first` settle only what the column's own cells leave open.
    """
    cells = cells.cast(pl.String)
    plain = _plain_numbers(cells)
    if plain is not None and plain.count():
        if cells.str.contains(CODE).any():
            return Spelling("text")
        return Spelling(
            "number", decimal="." if decimal == "." else _plain_decimal(cells) or decimal
        )
    if not cells.str.contains(MAY_BE_NUMERIC).any():
        distinct = _without(cells.unique(), MISSING + MISSING_UNLESS_TEXT).drop_nulls()
        return Spelling("boolean" if _is_boolean(distinct) else "text")
    if decimal == "," and (plain := _plain_comma_numbers(cells)) is not None and plain.count():
        return Spelling("text") if cells.str.contains(CODE).any() else Spelling("number", ",")
    cells = _without(cells, MISSING + MISSING_UNLESS_TEXT)
    distinct = cells.drop_nulls().unique(maintain_order=True)
    if distinct.is_empty() or distinct.str.contains(CODE).any():
        return Spelling("text")
    if (unit := common_unit(distinct)) and not read_times(distinct).count():
        numerals = Numerals(without_unit(cells, unit))
        if numerals.readable.all():
            return replace(_number_spelling(numerals, decimal), unit=unit)
    # Most columns of words can be told at a glance, without trying every reading of every cell.
    sample = distinct.gather_every(1 + len(distinct) // SAMPLE_CELLS)
    readable = {}
    if Numerals(sample).readable.any():
        numerals = Numerals(cells)
        if numerals.readable.all():
            return _number_spelling(numerals, decimal)
        readable["numbers"] = numerals.readable
    if Dates(sample).readable.any():
        dates = Dates(cells)
        if dates.readable.sum() == cells.count():
            return Spelling("date", day_first=_date_order(dates, day_first))
        readable["dates"] = dates.readable
    if read_times(sample).count():
        readable["times"] = read_times(cells).is_not_null()
        if readable["times"].sum() == cells.count():
            return Spelling("time")
    for things, fits in readable.items():
        _refuse_strays(cells, fits, things)
    return Spelling("text")


def parse(cells: pl.Series, spelling: Spelling) -> pl.Series:
    """Read a column as `spelling.kind`, or raise `CellError`.

    The column may be spelt otherwise than the one that `spelling` came from: the stored decimal
    mark and date order settle only what its own cells leave open.
    """
    cells = cells.cast(pl.String)
    if spelling.kind == "text":
        return tidy(cells)
    if spelling.kind == "number" and not spelling.percent:
        plain = _plain_numbers(cells)
        if plain is not None and (spelling.decimal != "," or _plain_decimal(cells)):
            return plain
        if spelling.decimal == "," and (plain := _plain_comma_numbers(cells)) is not None:
            return plain
    cells = _without(cells, MISSING + MISSING_UNLESS_TEXT)
    if spelling.kind == "number":
        return _parse_numbers(cells, spelling)
    if spelling.kind == "date":
        dates = Dates(cells)
        _require_all(cells, dates.readable, "a date")
        return dates.values(_date_order(dates, spelling.day_first))
    if spelling.kind == "time":
        values, thing = read_times(cells), "a time of day"
    else:
        values = cells.str.to_lowercase().replace_strict(
            TRUTHS | TRUTH_DIGITS, default=None, return_dtype=pl.Boolean
        )
        thing = "yes or no"
    _require_all(cells, values.is_not_null(), thing)
    return values


def _without(cells: pl.Series, words: list[str]) -> pl.Series:
    bare = pl.first().cast(pl.String).str.strip_chars()
    present = pl.when(~bare.str.to_lowercase().is_in(words)).then(bare)
    return cells.to_frame().select(present).to_series()


def _head_then_all(cells: pl.Series) -> list[pl.Series]:
    """The first cells usually decide, and spare a pass over the rest."""
    return [cells.head(SAMPLE_CELLS), cells] if len(cells) > SAMPLE_CELLS else [cells]


def _plain_numbers(cells: pl.Series) -> pl.Series | None:
    """The fast path: return the column's values if a bare cast reads all but the missing cells."""
    for part in _head_then_all(cells):
        values = part.cast(pl.Float64, strict=False)
        failed = values.null_count() > part.null_count()
        if failed and tidy(part.filter(values.is_null()).unique()).count():
            return None
    return values.fill_nan(None) if values.is_nan().any() else values


def _plain_comma_numbers(cells: pl.Series) -> pl.Series | None:
    if cells.str.contains(".", literal=True).any():
        return None
    return _plain_numbers(cells.str.replace(",", ".", literal=True))


def _plain_decimal(cells: pl.Series) -> str | None:
    """Return "." if a cell has a point that cannot be a thousands mark."""
    proof = r"^[+-]?(?:0?\.[0-9]|[0-9]{4,}\.|[0-9]+\.(?:[0-9]{0,2}$|[0-9]{4}|[0-9]*[eE]))"
    found = any(part.str.contains(proof).any() for part in _head_then_all(cells))
    return "." if found else None


def _is_boolean(distinct: pl.Series) -> bool:
    if not 0 < len(distinct) <= SAMPLE_CELLS:
        return False
    words = set(distinct.str.to_lowercase())
    # A column of nothing but "F" or "N" is as likely a sex or a direction.
    return words <= TRUTHS.keys() and (
        any(len(word) > 1 for word in words) or any(words == set(pair) for pair in TRUTH_PAIRS)
    )


def _decimal_mark(numerals: Numerals, given: str | None) -> str | None:
    decimal = numerals.decimal() or given
    if decimal is None:
        numerals.require_settled()
    return decimal


def _date_order(dates: Dates, given: bool | None) -> bool | None:
    proven = dates.day_first()
    if proven is None and given is None:
        dates.require_settled()
    return given if proven is None else proven


def _number_spelling(numerals: Numerals, decimal: str | None) -> Spelling:
    signs = numerals.cells.str.extract(f"({CURRENCY})")
    if signs.drop_nulls().n_unique() > 1:
        others = signs != signs.drop_nulls()[0]
        raise Ambiguous.at_first(numerals.cells, others, "is in another currency", "text")
    spelling = Spelling(
        "number", decimal=_decimal_mark(numerals, decimal), percent=numerals.percent.any()
    )
    if spelling.percent:
        _require_one_scale(numerals, numerals.values(spelling.decimal), percent=True)
    return spelling


def _parse_numbers(cells: pl.Series, spelling: Spelling) -> pl.Series:
    numerals = Numerals(without_unit(cells, spelling.unit))
    _require_all(cells, numerals.readable, "a number")
    values = numerals.values(_decimal_mark(numerals, spelling.decimal))
    _require_one_scale(numerals, values, percent=spelling.percent)
    return values


def _require_one_scale(numerals: Numerals, values: pl.Series, *, percent: bool) -> None:
    """Refuse to guess whether 12 and 12% are the same value."""
    if percent:
        odd, reason = ~numerals.percent & (values.abs() > 1), "lacks the column's percent sign"
    else:
        odd, reason = numerals.percent, "has a percent sign, which the column did not have"
    if odd.any():
        raise Ambiguous.at_first(numerals.cells, odd, reason, "text")


def _require_all(cells: pl.Series, readable: pl.Series, thing: str) -> None:
    unreadable = cells.is_not_null() & ~readable
    if unreadable.any():
        raise CellError.at_first(cells, unreadable, f"is not {thing}", "missing")


def _refuse_strays(cells: pl.Series, readable: pl.Series, things: str) -> None:
    """Raise if the unreadable cells look like slips, rather than like categories among others."""
    stray = cells.is_not_null() & ~readable
    words, values = cells.filter(stray), cells.filter(readable)
    if (
        len(values) >= MOSTLY * cells.count()
        or len(words) == 1 < len(values)
        or (words.n_unique() <= FEW_WORDS and values.n_unique() > 5 * words.n_unique())
    ):
        raise Ambiguous.at_first(cells, stray, f"stands in a column of {things}", "missing")
