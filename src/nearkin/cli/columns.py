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
    spellings = {
        (moved or {}).get(column.name, column.name): column.spelling for column in schema.columns
    }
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
    kept = [*known, *["-"] * (cells == "+").any()]
    labels = (
        cells
        if name in table.verbatim
        else cells.zip_with(cells.is_in(kept).fill_null(False), tidy(cells))
    )
    frame = pl.DataFrame({"label": labels, "key": category_keys(labels)})
    return frame.select(pl.col("label").first().over("key")).to_series()


def beside(cells: pl.DataFrame, added: pl.DataFrame) -> pl.DataFrame:
    """Add columns to a table. One of its own that has such a name gives way, and is kept."""
    names = cells.columns
    for place, name in enumerate(names):
        while name in added.columns or name in names[:place] + names[place + 1 :]:
            names[place] = name = f"{name}_input"
    return pl.DataFrame(
        [*(column.alias(name) for column, name in zip(cells, names, strict=True)), *added]
    )
