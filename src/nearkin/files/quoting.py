"""Judging the quotes of delimited text, without splitting it into cells."""

import re

from nearkin.files.read_options import WHITESPACE


def is_strictly_quoted(data: bytes, separator: str, quote: str) -> bool:
    """Whether every quote belongs to a quoted cell that has no padding and no line end."""
    inner = rf"[^{re.escape(separator)}\n]"
    quoted = rf"(?<!{inner})(?:{quote}[^{quote}\n]*+{quote})++(?!{inner})"
    return re.fullmatch(f"[^{quote}]*+(?:{quoted}[^{quote}]*+)*+".encode(), data) is not None


def end_of_whole_rows(data: bytes, separator: str, quote: str | None) -> int:
    """Return where the last row starts if it stops inside a quoted cell, or else the length.

    Only a quote at the start of a cell opens one: that in 5'10" is text.
    """
    if quote is None or quote.encode() not in data:
        return len(data)
    marks = r" \t" if separator == WHITESPACE else re.escape(separator)
    cell = rf" *+(?:{quote}[^{quote}]*+{quote})*+(?!{quote})[^{marks}\n]*+"
    rows = re.match(rf"(?:(?:{cell}[{marks}])*+{cell}\n)*+".encode(), data)
    return rows.end() if rows else 0
