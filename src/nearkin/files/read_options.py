"""What a user can say about a file that the reader would otherwise work out."""

import codecs
from dataclasses import dataclass
from typing import Literal

WHITESPACE = " "
NO_SEPARATOR = "\x1f"  # ASCII's unit separator, which no one-column file contains
SEPARATOR_NAMES = {
    "comma": ",",
    "semicolon": ";",
    "tab": "\t",
    "pipe": "|",
    "space": WHITESPACE,
    "none": NO_SEPARATOR,
}
SEPARATOR_ALIASES = SEPARATOR_NAMES | {"\\t": "\t", "whitespace": WHITESPACE}


@dataclass(frozen=True)
class ReadOptions:
    """Each field is the command-line option of the same name; None leaves it to detection."""

    separator: str | None = None
    header: bool | None = None
    decimal: str | None = None
    day_first: bool | None = None
    encoding: str | None = None
    sheet: str | int | None = None
    missing: tuple[str, ...] = ()
    text: tuple[str, ...] = ()
    skip: int | None = None
    ragged: Literal["refuse", "skip", "pad"] = "refuse"
    quote: str | None = None

    def __post_init__(self) -> None:
        mark = self.separator_character
        if mark is not None and (len(mark) != 1 or not mark.isascii() or mark in '"\r\n\0'):
            names = ", ".join(SEPARATOR_NAMES)
            raise ValueError(f"--separator takes one ASCII character or one of {names}")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"--decimal takes '.' or ',', not {self.decimal!r}")
        if self.quote not in (None, '"', "'", "none"):
            raise ValueError(f"--quote takes \", ' or none, not {self.quote!r}")
        if self.ragged not in ("refuse", "skip", "pad"):
            raise ValueError(f"--ragged takes refuse, skip or pad, not {self.ragged!r}")
        if self.skip is not None and self.skip < 0:
            raise ValueError(f"--skip takes a number of lines, not {self.skip}")
        if self.encoding is not None:
            try:
                codecs.lookup(self.encoding)
                "a".encode(self.encoding)
            except LookupError:
                raise ValueError(f"--encoding {self.encoding!r} is no known encoding") from None

    @property
    def separator_character(self) -> str | None:
        """The separator, with a name such as "tab" resolved."""
        if self.separator is None:
            return None
        return SEPARATOR_ALIASES.get(self.separator.lower(), self.separator)
