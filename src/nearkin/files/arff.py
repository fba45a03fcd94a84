"""Weka's ARFF format."""

import re

from nearkin.files.grid import Grid
from nearkin.files.header import column_names
from nearkin.files.read_options import ReadOptions
from nearkin.files.records import Dialect, read_body

OPENING = re.compile(rb"(?:\s*+%[^\n]*+)*+\s*+@relation\b", re.IGNORECASE)
DATA_LINE = re.compile(rb"^[ \t]*@data[ \t]*$\n?", re.IGNORECASE | re.MULTILINE)
ATTRIBUTE = re.compile(
    r"""\s*@attribute\s+(?:'((?:\\.|[^'\\])*)'|"([^"]*)"|([^\s{]+))\s*(\S.*)""", re.IGNORECASE
)


def is_arff(data: bytes) -> bool:
    """Whether the text opens as an ARFF file does."""
    return OPENING.match(data) is not None


def read_arff(data: bytes, encoding: str, options: ReadOptions) -> Grid:
    """Read dense ARFF. Nominal and string attributes are text, whatever they look like."""
    marker = DATA_LINE.search(data)
    if marker is None:
        raise ValueError("it is an ARFF file without a @data line")
    declarations = data[: marker.end()].decode().split("\n")
    attributes = [
        _attribute(text, line)
        for line, text in enumerate(declarations, 1)
        if text.lstrip().lower().startswith("@attribute")
    ]
    if not attributes:
        raise ValueError("it is an ARFF file without @attribute lines")
    rows = data[marker.end() :]
    if b"%" in rows:
        rows = re.sub(rb"(?m)^[ \t]*%.*", b"", rows)
    if rows.lstrip().startswith(b"{"):
        raise ValueError("sparse ARFF is not supported; save it in the dense form")
    opening_quote = re.search(rb"['\"]", rows)
    quote = opening_quote[0].decode() if opening_quote else "'"
    dialect = Dialect(options.separator_character or ",", quote, escape="\\")
    names = column_names([name for name, _ in attributes])
    widths = range(len(names), len(names) + 1)
    body = read_body(rows, dialect, len(declarations), widths, options.ragged)
    body.cells.columns = names
    text = {name for name, (_, is_text) in zip(names, attributes, strict=True) if is_text}
    return Grid(body.cells, ["ARFF", encoding, *body.notes], body.lines, "line", text)


def _attribute(declaration: str, line: int) -> tuple[str, bool]:
    """Return an attribute's name, and whether it is text."""
    match = ATTRIBUTE.match(declaration)
    if match is None or match[4].lower().startswith("relational"):
        raise ValueError(f"line {line} is not a numeric, nominal, string or date attribute")
    name = (match[1] or match[2] or match[3] or "").replace("\\'", "'")
    return name, match[4].lower().startswith(("{", "string"))
