"""Taking a model's features and targets from a table that has been read."""

from collections.abc import Iterable, Mapping

import polars as pl

from nearkin.files.table import Table
from nearkin.tables.cells import tidy
from nearkin.tables.columns import category_keys
from nearkin.tables.schema import Schema

MOST_NUMBERED_CLASSES = 10


def features_of(table: Table, left_out: Iterable[str | None]) -> pl.DataFrame:
    unwanted = {table.column_name(name) for name in left_out if name is not None}
    names = [name for name in table.cells.columns if name not in unwanted]
    if not names:
        raise ValueError("No column is left to learn from.")
    # The reader has settled which columns are text, so the model must not read them again.
    return table.typed(names).cast({pl.String: pl.Categorical})


def features_for(
    schema: Schema, table: Table, moved: Mapping[str, str] | None = None
) -> pl.DataFrame:
    """Read a schema's columns as they were read before. `moved` gives their names in this table."""
    moved = moved or {}
    spellings = {moved.get(column.name, column.name): column.spelling for column in schema.columns}
    typed = table.typed(spellings, spellings)
    typed.columns = [column.name for column in schema.columns]
    return typed


def holds_amounts(table: Table, name: str) -> bool:
    """A few whole numbers are classes; other numbers are amounts."""
    if table.spelling(name).kind != "number":
        return False
    values = amounts_in(table, name).drop_nulls()
    return values.n_unique() > MOST_NUMBERED_CLASSES or bool((values % 1 != 0).any())


def amounts_in(table: Table, name: str) -> pl.Series:
    values = table.typed([name]).to_series()
    if not values.dtype.is_numeric():
        raise ValueError(f"Regression needs numbers, and column {name!r} does not hold them.")
    return values


def labels_in(table: Table, name: str, known: Iterable[str] = ()) -> pl.Series:
    """Return the labels as typed. Those that differ only in case take the first one's spelling.

    A word for a missing cell is a label if it is `known`, a minus beside a plus, or in --text.
    """
    cells = table.cells.get_column(name).cast(pl.String)
    distinct = labels = cells.unique(maintain_order=True)
    if name not in table.verbatim:
        kept = [*known, "-"] if "+" in distinct else list(known)
        labels = distinct.zip_with(distinct.is_in(kept).fill_null(False), tidy(distinct))
    frame = pl.DataFrame({"label": labels, "key": category_keys(labels)})
    spelt = frame.select(pl.col("label").first().over("key")).to_series()
    return cells.replace_strict(distinct, spelt, return_dtype=pl.String)


def beside(cells: pl.DataFrame, added: pl.DataFrame) -> pl.DataFrame:
    """Add columns to a table. One of its own that has such a name gives way, and is kept."""
    taken, renamed = {*cells.columns, *added.columns}, {}
    for name in sorted(set(added.columns).intersection(cells.columns)):
        free = name
        while free in taken:
            free += "_input"
        renamed[name] = free
        taken.add(free)
    return cells.rename(renamed).hstack(added)
