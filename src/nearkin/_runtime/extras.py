"""Importing what only an optional extra installs."""

from collections.abc import Iterator
from contextlib import contextmanager


class MissingExtra(ModuleNotFoundError, ValueError):
    """A failed import to one caller, and a parameter that cannot be honoured to another."""


@contextmanager
def needs_extra(extra: str, feature: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f"{feature} needs {error.name}, from nearkin's {extra!r} extra. Install it with "
            f"pip install 'nearkin[{extra}]' or, in a clone, pip install '.[{extra}]'."
        ) from error
