"""`nearkin predict`."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from nearkin.cli import console
from nearkin.cli.columns import beside
from nearkin.cli.saved import Source, model_features
from nearkin.files.batches import read_batches
from nearkin.files.reading import ReadOptions
from nearkin.files.table import Table
from nearkin.files.writing import write_table, writer_for
from nearkin.tables.assessment import Votes, error_bound
from nearkin.tables.frames import as_columns
from nearkin.tables.model import TableModel
from nearkin.tables.schema import warn_of_unseen
from nearkin.tables.wording import counted


def predict_table(
    model: TableModel,
    reading: ReadOptions,
    path: Path,
    output: Path | None,
    probabilities: bool,
    interval: float | None,
) -> None:
    if output:
        writer_for(output)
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
        votes = model._votes(values, keep_shares=probabilities)
        added = _class_columns(model, votes) if has_classes else _amount_columns(votes, reach)
        return beside(table.given, pl.DataFrame(added))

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

    source = Source.of(model)
    labels = ["prediction", source.target or ""] if has_classes else []
    categories = [name for name, kind in model.columns_.items() if kind == "category"]
    write_table(batches(), output, [*labels, *categories, *source.text, *reading.text])
    warn_of_unseen(unseen)


def _class_columns(model: TableModel, votes: Votes) -> dict[str, Any]:
    labels = pl.Series(model.classes_.tolist(), strict=False)
    columns = {"prediction": labels.gather(votes.outcomes[:, 0])}
    if len(votes.shares):
        names = (f"probability_{label}" for label in labels)
        columns.update(zip(names, votes.shares.T, strict=True))
    return columns


def _amount_columns(votes: Votes, reach: float | None) -> dict[str, Any]:
    amounts = votes.outcomes[:, 0]
    columns = {"prediction": amounts}
    if reach is not None:
        columns |= {"prediction_low": amounts - reach, "prediction_high": amounts + reach}
    return columns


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
