"""Exact nearest-neighbour search and learning."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nearkin.search.index import Index

# Names load on first use: scikit-learn alone takes about a second to import.
_HOMES = {
    "Index": "search.index",
}

__all__ = [
    "Index",
]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("nearkin")
    if name not in _HOMES:
        raise AttributeError(f"module 'nearkin' has no attribute {name!r}")
    return getattr(import_module(f"nearkin.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
