"""Dates and times of day as people write them."""

import polars as pl

from nearkin.tables.spelling import Ambiguous, lone_verdict

MONTHS = (
    "january", "february", "march", "april", "may", "june",
    "july", "august", "september", "october", "november", "december",
)  # fmt: skip
MONTH_NUMBERS = {
    name[:length]: number for number, name in enumerate(MONTHS, 1) for length in (3, 4, 9)
}
WEEKDAY = r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+"
DAY = r"(?P<day>[0-9]{1,2})(?:st|nd|rd|th)?"
MONTH = r"(?P<month>[0-9]{1,2})"
NAME = r"(?P<month>[a-z]{3,9})\.?"
YEAR = r"(?P<year>[0-9]{4}|[0-9]{2})"
FULL_YEAR = r"(?P<year>[12][0-9]{3})"
REST = r"(?:(?:t|,?\s+(?:at\s+)?)(?P<clock>[0-9].*))?$"
YEAR_LAST = rf"^{DAY}(?:[-/]|\.\s?){MONTH}(?:[-/]|\.\s?){YEAR}{REST}"
ONE_WAY = (
    rf"^(?P<year>[0-9]{{4}})[-/.年]{MONTH}[-/.月]{DAY}日?{REST}",
    rf"^{DAY}\.?[-/ ]?{NAME},?[-/ ]?{YEAR}{REST}",
    rf"^{NAME}[-/ ]{DAY}(?:,\s*|[-/ ]){YEAR}{REST}",
    rf"^{FULL_YEAR}[-/ ]{NAME}[-/ ]{DAY}{REST}",
    rf"^{FULL_YEAR}(?P<month>[0-9]{{2}})(?P<day>[0-9]{{2}}){REST}",
    rf"^{FULL_YEAR}-(?P<month>[0-9]{{2}})(?P<day>)(?P<clock>)$",
    rf"^{NAME}[- ]{FULL_YEAR}(?P<day>)(?P<clock>)$",
)
VERSION_NUMBER = r"^(?:[0-9]\.[0-9]+|[0-9]+\.[0-9])\.[0-9]{2}$"
CLOCK = (
    r"^(?P<hour>[0-9]{1,2})(?:[:.](?P<minute>[0-5][0-9])"
    r"(?:[:.](?P<second>[0-5][0-9](?:[.,][0-9]+)?))?)?\s*(?:(?P<half>[ap])\.?m\.?)?$"
)
LOOKS_LIKE_CLOCK = r":|m\.?$|^[0-9]+\.[0-9]{2}\.[0-9]{2}$"
ZONE = r"\s*(?:z|utc|gmt|(?:utc|gmt)?(?P<sign>[+-])(?P<hours>[0-9]{2}):?(?P<minutes>[0-9]{2})?)$"
CENTURY_PIVOT = 69  # as in POSIX: 68 is 2068 and 69 is 1969


def _whole(text: pl.Series) -> pl.Series:
    return text.cast(pl.Int64, strict=False)


def _microseconds(clocks: pl.Series) -> pl.Series:
    """Return the time since midnight, or null for a cell that is no time of day."""
    hour, half = pl.col("hour").cast(pl.Int64), pl.col("half")
    hours = (
        pl.when(half.is_null() & (hour < 24))
        .then(hour)
        .when(hour.is_between(1, 12))
        .then(hour % 12 + 12 * (half == "p").cast(pl.Int64))
    )
    minutes = hours * 60 + pl.col("minute").cast(pl.Int64).fill_null(0)
    seconds = pl.col("second").str.replace(",", ".").cast(pl.Float64).fill_null(0)
    fraction = (seconds * 1e6).round().clip(0, 59_999_999).cast(pl.Int64)
    parts = clocks.str.extract_groups(CLOCK).struct.unnest()
    return parts.select(minutes * 60_000_000 + fraction).to_series()


def read_times(cells: pl.Series) -> pl.Series:
    """Read a tidied column as times of day, with null for a cell that is none."""
    clocks = cells.str.to_lowercase()
    clocks = clocks.set(~clocks.str.contains(LOOKS_LIKE_CLOCK).fill_null(False), None)
    return (_microseconds(clocks) * 1000).cast(pl.Time).alias(cells.name)


def _since_midnight_utc(clocks: pl.Series) -> pl.Series:
    clocks = clocks.fill_null("0").replace("", "0")
    zone = clocks.str.extract_groups(ZONE).struct.unnest()
    minutes = _whole(zone["hours"]) * 60 + _whole(zone["minutes"]).fill_null(0)
    offset = (minutes * _whole(zone["sign"] + "1")).fill_null(0) * 60_000_000
    return _microseconds(clocks.str.replace(ZONE, "")) - offset


def _moments(parts: pl.DataFrame, day: str = "day", month: str = "month") -> pl.Series:
    """Assemble matched parts, with null where they name no real moment."""
    year = pl.col("year").cast(pl.Int64)
    century = pl.when(year < CENTURY_PIVOT).then(2000).otherwise(1900)
    numbered = pl.col(month).replace_strict(MONTH_NUMBERS, default=None, return_dtype=pl.Int64)
    text = pl.format(
        "{}-{}-{}",
        pl.when(pl.col("year").str.len_bytes() == 2).then(year + century).otherwise(year),
        pl.col(month).cast(pl.Int64, strict=False).fill_null(numbered),
        pl.col(day).replace("", "1"),
    )
    days = parts.select(text.str.to_date("%Y-%m-%d", strict=False)).to_series()
    moments = days.cast(pl.Datetime("us"))
    if parts["clock"].is_not_null().any():
        moments += _since_midnight_utc(parts["clock"]).cast(pl.Duration("us"))
    return moments


class Dates:
    """The readings of a tidied column as dates, each with or without a time."""

    def __init__(self, cells: pl.Series) -> None:
        self.cells = cells
        distinct = cells.drop_nulls().unique()
        text = distinct.str.to_lowercase().str.replace(WEEKDAY, "")
        text = text.set(text.str.contains(VERSION_NUMBER), None)
        day_first = month_first = pl.Series([None] * len(text), dtype=pl.Datetime("us"))
        for pattern in (*ONE_WAY, YEAR_LAST):
            if not day_first.has_nulls():
                break
            if text.str.contains(pattern).any():
                parts = text.str.extract_groups(pattern).struct.unnest()
                found = _moments(parts)
                swapped = _moments(parts, "month", "day") if pattern == YEAR_LAST else found
                day_first, month_first = day_first.fill_null(found), month_first.fill_null(swapped)
        places = cells.replace_strict(
            distinct, pl.int_range(len(distinct), eager=True), default=None
        )
        places = places.cast(pl.Int64)
        self._day_first = day_first.gather(places).alias(cells.name)
        self._month_first = month_first.gather(places).alias(cells.name)
        self.readable = self._day_first.is_not_null() | self._month_first.is_not_null()

    def day_first(self) -> bool | None:
        """Return the order that the cells themselves prove, if they prove just one."""
        return lone_verdict(
            self.readable & self._month_first.is_null(), self.readable & self._day_first.is_null()
        )

    def require_settled(self) -> None:
        """Raise unless the column can be read without being told the order."""
        two_way = self._day_first != self._month_first
        if two_way.any():
            reason = "may have the day or the month first"
            raise Ambiguous.at_first(self.cells, two_way, reason, "day_first")

    def values(self, day_first: bool | None) -> pl.Series:
        """Read each cell the only way it can be read, or else in the given order."""
        if day_first:
            return self._day_first.fill_null(self._month_first)
        return self._month_first.fill_null(self._day_first)
