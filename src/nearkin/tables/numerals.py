"""Numbers as people write them: decimal commas, thousands marks, currency and percent signs."""

import polars as pl

from nearkin.tables.spelling import Ambiguous, lone_verdict

CURRENCY = r"\p{Sc}"
TWO_WAY = r"^[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}$"
SETTLES_COMMAS = "|".join([
    r"[0-9]{4}", r",[0-9]{1,2}(?:[^0-9]|$)", r"(?:^|[^0-9])0*,[0-9]",  # 1200, 1,5 and 0,125
    r"[0-9][.\s][0-9]", r",[0-9]+,",  # 1.200,125 and 1,200,000
])  # fmt: skip
FULL_WIDTH_OFFSET = 0xFEE0
LOOKALIKES = {chr(ord(c) + FULL_WIDTH_OFFSET): c for c in "0123456789.,+-"} | {"\u2212": "-"}
WITH_UNIT = r"^'?[-+]?[0-9][0-9.,]*(?:\s+([\p{L}°℃][\p{L}/²³]{0,7})|([a-zµ°℃][\p{L}/²³]{0,3}))$"
EXPONENT = r"(?:[eE][+-]?[0-9]+)?"


def _grammar(decimal: str, thousands: str) -> str:
    western = rf"[1-9][0-9]{{0,2}}(?:[{thousands}'\u2019\s][0-9]{{3}})+"
    indian = "[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}"
    whole = f"(?:[0-9]+|{western}|{indian})" if decimal == "." else f"(?:[0-9]+|{western})"
    return rf"^[+-]?(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+){EXPONENT}$"


WITH_POINT = _grammar(".", ",")
WITH_COMMA = _grammar(",", ".")


def common_unit(distinct: pl.Series) -> str | None:
    """Return the unit, as in "39.1 mm", if every cell is a number followed by the same one."""
    if len(distinct) < 3 or not distinct.str.contains(WITH_UNIT).all():
        return None
    units = distinct.str.replace(WITH_UNIT, "${1}${2}").unique()
    return units.item() if len(units) == 1 else None


def without_unit(cells: pl.Series, unit: str | None) -> pl.Series:
    """Remove `unit` from the cells that end with it."""
    return cells.str.strip_suffix(unit).str.strip_chars_end() if unit else cells


def commas_look_like_thousands(cells: pl.Series) -> bool:
    """Whether a column such as 950, 1,360 and 2,100 is hard to believe as decimals.

    A program writes decimals to a fixed length (950,000) or without their last zeros (1,36).
    """
    if cells.str.contains(SETTLES_COMMAS).any():
        return False
    grouped = cells.filter(cells.str.contains(",[0-9]"))
    wholes = cells.filter(cells.str.contains(r"^[^0-9,-]*[1-9][^,]*$"))
    if grouped.is_empty() or wholes.is_empty():
        return False
    most_whole, most_grouped = (
        max(part.unique().str.extract("([0-9]+)").cast(pl.Int64)) for part in (wholes, grouped)
    )
    return grouped.str.contains(",[0-9]{2}0").any() or most_whole > 10 * (most_grouped + 1)


class Numerals:
    """The readings of a tidied column as numbers."""

    def __init__(self, cells: pl.Series) -> None:
        self.cells = cells
        self.percent = cells.str.ends_with("%")
        bare = cells
        if cells.str.contains(r"[^0-9.,+eE-]").any():
            bare = (
                cells.str.replace_many(LOOKALIKES)
                .str.replace(
                    r"^'([+-])", "${1}"
                )  # as written to keep a spreadsheet from running it
                .str.replace(r"^\((.+)\)$", "-${1}")
                .str.replace(rf"^([+-]?){CURRENCY}\s*", "${1}")
                .str.replace(rf"\s*(?:%|{CURRENCY})$", "")
                .str.replace(r"^(?i)([+-]?)inf(?:inity)?$", "${1}1e999")
            )
        self._bare = bare
        self._fits_point = bare.str.contains(WITH_POINT)
        self._fits_comma = bare.str.contains(WITH_COMMA)
        self.readable = self._fits_point | self._fits_comma

    def decimal(self) -> str | None:
        """Return the decimal mark that the cells themselves prove, if they prove just one."""
        point = lone_verdict(
            self._fits_point & ~self._fits_comma, self._fits_comma & ~self._fits_point
        )
        return None if point is None else "." if point else ","

    def refuse_two_way(self) -> None:
        """Raise at the first cell whose value depends on the decimal mark."""
        if (two_way := self._bare.str.contains(TWO_WAY)).any():
            reason = "may have a decimal mark or a thousands mark"
            raise Ambiguous.at_first(self.cells, two_way, reason, "decimal")

    def require_settled(self) -> None:
        """Raise unless the column can be read without being told its decimal mark."""
        # "1.234" is taken as every program writes it, unless commas are in play too.
        if self._bare.str.contains(",", literal=True).any():
            self.refuse_two_way()

    def values(self, decimal: str | None) -> pl.Series:
        """Read each cell the only way it can be read, or else with `decimal`."""
        as_point = ~self._fits_comma if decimal == "," else self._fits_point
        digits = self._bare.str.replace_all(r"['\u2019\s]", "")
        pointed = digits.str.replace_all(",", "", literal=True)
        if not as_point.all():
            swapped = digits.str.replace_all(".", "", literal=True).str.replace(",", ".")
            pointed = pointed.zip_with(as_point.fill_null(True), swapped)
        values = pointed.cast(pl.Float64, strict=False)
        if self.percent.any():
            # Shifting the exponent gives the same float as the fraction written out.
            shifted = (pointed + "e-2").cast(pl.Float64, strict=False).fill_null(values / 100)
            values = shifted.zip_with(self.percent.fill_null(False), values)
        return values
