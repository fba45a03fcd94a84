"""A saved model, and its columns in a new table."""

from dataclasses import replace
from pathlib import Path

import polars as pl

from nearkin.cli.columns import features_for
from nearkin.files.model import load
from nearkin.files.reading import ReadOptions
from nearkin.files.table import Table
from nearkin.tables.model import TableModel


def load_model(path: Path, reading: ReadOptions) -> tuple[TableModel, ReadOptions]:
    """Return the model, and options that expect a header if its training file had one."""
    model = load(path)
    if not isinstance(model, TableModel):
        raise ValueError(f"{path} holds a {type(model).__name__}, not a model from `nearkin fit`.")
    if reading.header is None:
        reading = replace(reading, header=getattr(model, "source_", {}).get("has_header"))
    return model, reading


def model_features(model: TableModel, table: Table) -> pl.DataFrame:
    """Find the model's columns. Without a header, positions shift if the target is left out."""
    source, names = getattr(model, "source_", {}), table.cells.columns
    trained = source.get("columns", [])
    if source.get("has_header", True) or len(names) == len(trained):
        return features_for(model._schema, table)
    features = [name for name in trained if name != source["target"]]
    if len(names) != len(features):
        raise ValueError(
            f"The model knows its columns by position, so the table needs {len(trained)} of them, "
            f"or {len(features)} without the target; it has {len(names)}."
        )
    return features_for(model._schema, table, dict(zip(features, names, strict=True)))
