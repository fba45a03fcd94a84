"""From a table that has been read to a fitted model and its report."""

import numpy as np
import polars as pl

from nearkin._runtime.jit import Array
from nearkin.files.table import Table
from nearkin.tables.cells import tidy
from nearkin.tables.columns import category_keys
from nearkin.tables.estimators import TableClassifier, TableRegressor
from nearkin.tables.model import TableModel

MOST_NUMBERED_CLASSES = 10


def fit_table(
    table: Table,
    target: str | None,
    task: str | None,
    ignore: list[str],
    group: str | None,
    scaling: str,
) -> tuple[TableModel, str]:
    target = table.cells.columns[-1] if target is None else table.column_name(target)
    group = None if group is None else table.column_name(group)
    ignored = [table.column_name(name) for name in ignore]
    features = [name for name in table.cells.columns if name not in (target, group, *ignored)]
    if not features:
        raise ValueError(f"No column is left to predict {target!r} from.")
    is_regression = _holds_amounts(table, target) if task is None else task == "regression"
    targets = _amounts(table, target) if is_regression else _labels(table, target)
    has_target = targets.is_not_null()
    # The reader has settled which columns are text, so the model must not read them again.
    rows = table.typed(features).cast({pl.String: pl.Categorical}).filter(has_target)
    groups: Array | None = None
    if group is not None:
        groups = _labels(table, group).fill_null("").filter(has_target).to_numpy()
    model = (TableRegressor if is_regression else TableClassifier)(scaling=scaling)
    model.fit(rows, np.asarray(targets.filter(has_target)), groups)

    kind = "regression" if is_regression else f"classification, {len(model.classes_)} classes"
    lacking = targets.null_count()
    lines = [
        ("File", table.description),
        ("Target", f"{target} ({kind}{'; --task changes this' if task is None else ''})"),
        *([("Skipped", f"{lacking:,} rows without a target")] if lacking else []),
    ]
    return model, "\n".join([*(f"{title:10}{text}" for title, text in lines), model.summary()])


def _holds_amounts(table: Table, name: str) -> bool:
    """A few whole numbers are classes; other numbers are amounts."""
    if table.spelling(name).kind != "number":
        return False
    values = _amounts(table, name).drop_nulls()
    return values.n_unique() > MOST_NUMBERED_CLASSES or bool((values % 1 != 0).any())


def _amounts(table: Table, name: str) -> pl.Series:
    values = table.typed([name]).to_series()
    if not values.dtype.is_numeric():
        raise ValueError(f"Regression needs numbers, and column {name!r} does not hold them.")
    return values


def _labels(table: Table, name: str) -> pl.Series:
    """Return the labels as typed. Those that differ only in case take the first one's spelling."""
    labels = tidy(table.cells.get_column(name))
    frame = pl.DataFrame({"label": labels, "key": category_keys(labels)})
    return frame.select(pl.col("label").first().over("key")).to_series()
