"""`nearkin predict`."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from nearkin.cli import console
from nearkin.cli.columns import beside
from nearkin.cli.saved import load_model, model_features
from nearkin.files.batches import read_batches
from nearkin.files.reading import ReadOptions
from nearkin.files.table import Table
from nearkin.files.writing import write_table, writer_for
from nearkin.tables.assessment import error_bound
from nearkin.tables.frames import as_columns
from nearkin.tables.model import TableModel
from nearkin.tables.schema import warn_of_unseen
from nearkin.tables.wording import counted


def _check_spelling(
    model: TableModel, table: Table, used: dict[str, set[Any]] | None
) -> dict[str, set[Any]]:
    """Stop if a piece of a file shows that the model's spelling has misread earlier ones.

    Return the decimal marks and date orders in use so far.
    """
    found = {}
    for name, option in (("decimal", "--decimal"), ("day_first", "--day-first or --month-first")):
        stored = {getattr(column.spelling, name) for column in model._schema.columns} - {None}
        shown = getattr(table.habits, name) if stored else None
        found[name] = stored if shown is None else {shown}
        if used and used[name] != found[name]:
            raise ValueError(
                f"From {table.place(0)} on, the table is spelt unlike the model's. Give {option}."
            )
    return found


def predict_table(
    model_path: Path,
    path: Path,
    reading: ReadOptions,
    output: Path | None,
    probabilities: bool,
    interval: float | None,
) -> None:
    if output:
        writer_for(output)
    model, reading = load_model(model_path, reading)
    has_classes = hasattr(model, "classes_")
    if (probabilities and not has_classes) or (interval is not None and has_classes):
        fitting = "--probabilities" if has_classes else "--interval"
        raise ValueError(
            f"This model is for {'classes' if has_classes else 'amounts'}; use {fitting}."
        )
    reach = None if interval is None else error_bound(model.errors_, interval)
    unseen: Counter[str] = Counter()
    notes: dict[str, None] = {}  # on how the pieces were read, each once

    def predicted(table: Table) -> pl.DataFrame:
        values = model._schema.read(as_columns(model_features(model, table)), unseen)
        outcomes, shares = model._votes(values, keep_shares=probabilities)
        if has_classes:
            labels = pl.Series(model.classes_.tolist(), strict=False)
            added = {"prediction": labels.gather(outcomes[:, 0])}
            added |= {
                f"probability_{label}": pl.Series(column)
                for label, column in zip(labels, shares.T, strict=True)
                if probabilities
            }
        else:
            added = {"prediction": pl.Series(outcomes[:, 0])}
            if reach is not None:
                added |= {
                    "prediction_low": added["prediction"] - reach,
                    "prediction_high": added["prediction"] + reach,
                }
        return beside(table.cells, pl.DataFrame(added))

    def batches() -> Iterator[pl.DataFrame]:
        with console.progress("Predicting", is_shown=output is not None) as advance:
            used, rows = None, 0
            for table, share in read_batches(path, reading):
                used = _check_spelling(model, table, used)
                notes.update(dict.fromkeys(table.notes))
                rows += table.cells.height
                yield predicted(table)
                advance(share)
        console.say(f"Predicted {counted(rows, 'row')} of {path.name}: {', '.join(notes)}")

    write_table(
        batches(),
        output,
        labels=["prediction", getattr(model, "source_", {}).get("target", "")][: 2 * has_classes],
    )
    warn_of_unseen(unseen)
