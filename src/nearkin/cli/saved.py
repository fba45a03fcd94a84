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
    missing: Sequence[str] = ()  # the words given to --missing
    text: Sequence[str] = ()  # the columns given to --text

    @staticmethod
    def of(model: TableModel) -> "Source":
        return Source(**getattr(model, "source_", {}))

    def places_in(self, table: Table) -> dict[str, str]:
        """Without a header, columns go by position. Return the name that each one has there."""
        names = table.cells.columns
        if not self.columns or (self.has_header and table.has_header):
            return {}
        if len(names) == len(self.columns):
            return {} if table.has_header else dict(zip(self.columns, names, strict=True))
        features = [name for name in self.columns if name != self.target]
        if len(names) != len(features):
            raise ValueError(
                f"Columns go by position here, so the table needs {len(self.columns)} of them, "
                f"or {len(features)} without the target; it has {len(names)}."
            )
        return dict(zip(features, names, strict=True))


def load_model(path: Path, reading: ReadOptions, device: str) -> tuple[TableModel, ReadOptions]:
    """Return the model, and options that expect the header and missing words of its own file."""
    model = load(path, device=device)
    if not isinstance(model, TableModel):
        raise ValueError(f"{path} holds a {type(model).__name__}, not a model from `nearkin fit`.")
    source = Source.of(model)
    header = source.has_header if reading.header is None else reading.header
    return model, replace(reading, header=header, missing=(*source.missing, *reading.missing))


def model_features(model: TableModel, table: Table) -> pl.DataFrame:
    source = Source.of(model)
    places = source.places_in(table)
    has_unused = len(model.columns_) + 1 < len(source.columns)
    if places and source.target not in places and source.has_header and has_unused:
        raise ValueError(  # the missing column may as well be an unused one as the target
            f"Without a header, the table needs all {len(source.columns)} columns of the model's."
        )
    return features_for(model._schema, table, places)
