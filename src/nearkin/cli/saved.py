"""A saved model, and its columns in a new table."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from nearkin._runtime.jit import Array
from nearkin.cli.columns import features_for
from nearkin.files.model import load
from nearkin.files.reading import ReadOptions
from nearkin.files.table import Table
from nearkin.tables.model import TableModel


class Source(NamedTuple):
    """What `nearkin fit` notes of its file. A model made in Python has the defaults."""

    target: str | None = None
    columns: Sequence[str] = ()
    has_header: bool | None = None
    skipped: Array = np.empty(0, int)  # the rows without a target

    @staticmethod
    def of(model: TableModel) -> "Source":
        return Source(**getattr(model, "source_", {}))

    def are_columns_moved(self, table: Table) -> bool:
        """Without a header, positions shift if the target is left out."""
        return self.has_header is False and table.cells.width != len(self.columns)


def load_model(path: Path, reading: ReadOptions, device: str) -> tuple[TableModel, ReadOptions]:
    """Return the model, and options that expect a header if its training file had one."""
    model = load(path, device=device)
    if not isinstance(model, TableModel):
        raise ValueError(f"{path} holds a {type(model).__name__}, not a model from `nearkin fit`.")
    if reading.header is None:
        reading = replace(reading, header=Source.of(model).has_header)
    return model, reading


def model_features(model: TableModel, table: Table) -> pl.DataFrame:
    source, names = Source.of(model), table.cells.columns
    if not source.are_columns_moved(table):
        return features_for(model._schema, table)
    trained = source.columns
    features = [name for name in trained if name != source.target]
    if len(names) != len(features):
        raise ValueError(
            f"The model knows its columns by position, so the table needs {len(trained)} of them, "
            f"or {len(features)} without the target; it has {len(names)}."
        )
    return features_for(model._schema, table, dict(zip(features, names, strict=True)))
