"""Column names: making them safe for polars, and finding the one that a user means."""

import re
from collections import defaultdict
from collections.abc import Iterable
from difflib import get_close_matches
from functools import cached_property

POLARS_PATTERN = re.compile(r"|\*|\^.*\$")


def usable(name: str) -> str:
    """Mark the names that polars takes for patterns, or for no name."""
    return f"{name}_" if POLARS_PATTERN.fullmatch(name) else name


class Names:
    """The names of a table's columns."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = dict.fromkeys(names)

    @cached_property
    def _by_folded(self) -> dict[str, list[str]]:
        alike = defaultdict(list)
        for name in self._names:
            alike[name.strip().casefold()].append(name)
        return alike

    def match(self, name: str) -> str | None:
        """Return this very name, or else the only one that differs in case and padding alone."""
        if name in self._names:
            return name
        alike = self._by_folded.get(name.strip().casefold(), [])
        return alike[0] if len(alike) == 1 else None

    def nearest(self, name: str) -> str | None:
        return next(iter(get_close_matches(name, self._names, 1)), None)

    def find(self, name: str) -> str:
        """Match a name, or raise with the nearest one."""
        name = usable(name)
        if (found := self.match(name)) is not None:
            return found
        hint = f" Did you mean {nearest!r}?" if (nearest := self.nearest(name)) else ""
        raise ValueError(f"The table has no column {name!r}.{hint}")
