"""The commands that use a saved model: `predict`, `evaluate` and `explain`."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from nearkin.cli import console
from nearkin.cli.columns import amounts_in, beside, features_for, labels_in
from nearkin.cli.fitting import as_json_text
from nearkin.files.batches import read_batches
from nearkin.files.grid import counted
from nearkin.files.model import load
from nearkin.files.reading import ReadOptions, read_table
from nearkin.files.table import Table
from nearkin.files.writing import write_table, writer_for
from nearkin.models.scoring import recalls
from nearkin.tables.assessment import Examiner, error_bound
from nearkin.tables.columns import category_keys
from nearkin.tables.frames import as_columns
from nearkin.tables.model import TableModel
from nearkin.tables.schema import listing, warn_of_unseen

MOST_COLUMNS_SHOWN = 6


def _load(path: Path, reading: ReadOptions) -> tuple[TableModel, ReadOptions]:
    """Return the model, and options that expect a header if its training file had one."""
    model = load(path)
    if not isinstance(model, TableModel):
        raise ValueError(f"{path} holds a {type(model).__name__}, not a model from `nearkin fit`.")
    if reading.header is None:
        reading = replace(reading, header=getattr(model, "source_", {}).get("has_header"))
    return model, reading


def _features(model: TableModel, table: Table) -> pl.DataFrame:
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


def _check_spelling(
    model: TableModel, table: Table, used: dict[str, set[Any]] | None
) -> dict[str, set[Any]]:
    """Stop if a piece of a file shows that the model's spelling has misread earlier ones.

    Return the decimal marks and date orders in use so far.
    """
    settled, found = table.settled_options(), {}
    for name, option in (("decimal", "--decimal"), ("day_first", "--day-first or --month-first")):
        stored = {getattr(column.spelling, name) for column in model._schema.columns} - {None}
        proven = getattr(settled, name)
        found[name] = stored if proven is None or not stored else {proven}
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
    model, reading = _load(model_path, reading)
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
        values = model._schema.read(as_columns(_features(model, table)), unseen)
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


def evaluate_table(
    model_path: Path, path: Path, reading: ReadOptions, target: str | None, as_json: bool
) -> None:
    model, reading = _load(model_path, reading)
    table = read_table(path, reading)
    source = getattr(model, "source_", {})
    if target is None and "target" not in source:
        raise ValueError("This model does not record its target column. Give --target.")
    if target is None and not source["has_header"] and table.cells.width != len(source["columns"]):
        raise ValueError(f"The table needs all {len(source['columns'])} columns, the target too.")
    name, task = table.column_name(target or source["target"]), model._task
    known = [] if task.classes is None else [str(label) for label in task.classes]
    truth = labels_in(table, name, known) if known else amounts_in(table, name)
    if not truth.count():
        raise ValueError(f"Column {name!r} is empty, so there is nothing to score.")
    votes = model._votes(
        model._read(_features(model, table).filter(truth.is_not_null())), keep_shares=True
    )
    scored, facts = task._replace(targets=truth.drop_nulls().to_numpy()), {}
    if task.classes is not None:
        labels = pl.concat([pl.Series(known), truth.drop_nulls()])
        keys = category_keys(labels)
        firsts = keys.is_first_distinct()
        codes = keys.replace_strict(keys.filter(firsts), range(int(firsts.sum()))).to_numpy()
        classes = labels.filter(firsts).to_numpy()  # those of the model, then any new ones
        if unknown := list(classes[len(known) :]):
            console.say(f"Warning: classes unknown to the model count as wrong: {listing(unknown)}")
        scored = task._replace(targets=codes[len(known) :], classes=classes)
        shares = recalls(scored.targets, votes.outcomes[:, 0], len(classes))
        facts = {
            "recall": {
                label: share for label, share in zip(classes, shares, strict=True) if share == share
            }
        }
    scoring = model.scoring_ if " " not in model.scoring_ else None
    examiner = Examiner(scored, scoring or model._usual_scoring(task))
    score, error, baseline = (
        examiner.score(votes),
        examiner.standard_error(votes, 0),
        examiner.baseline(task),
    )
    title = scoring or model._usual_scoring(task)
    if as_json:
        print(
            as_json_text(
                {
                    "rows": scored.size,
                    "scoring": title,
                    "score": score,
                    "score_error": error,
                    "baseline": baseline,
                    **facts,
                }
            )
        )
        return
    title = title.replace("_", " ")
    lines = [
        ("File", table.description),
        (
            "Rows",
            f"{scored.size:,}"
            + (f", and {truth.null_count():,} without a target" if truth.null_count() else ""),
        ),
        ("Score", f"{title} {score:.4g} ± {error:.2g}"),
        ("Guessing", f"{title} {round(baseline, 4) + 0:.4g}"),
        ("Expected", f"{title} {model.score_:.4g}, as estimated when the model was made"),
        *(
            ("Recall", ", ".join(f"{label} {share:.3f}" for label, share in recall.items()))
            for recall in facts.values()
        ),
    ]
    print(console.titled(lines))


def explain_row(model_path: Path, path: Path, reading: ReadOptions, row: int) -> None:
    (model, reading), before = _load(model_path, reading), 0
    for table, _ in read_batches(path, reading):
        if row <= before + table.cells.height:
            (explanation,) = model.explain(_features(model, table).slice(row - before - 1, 1))
            break
        before += table.cells.height
    else:
        raise ValueError(f"--row {row} is past the table's {before:,} rows.")
    # Number the training rows as their file does, those without a target included.
    skipped = getattr(model, "source_", {}).get("skipped", np.empty(0, int))
    rows = explanation.voters["row"].to_numpy()
    numbers = rows + np.searchsorted(skipped - np.arange(len(skipped)), rows, "right") + 1
    parts = explanation.parts.to_numpy()
    widest = np.sort(np.argsort(-parts.sum(axis=0), kind="stable")[:MOST_COLUMNS_SHOWN])
    names = [explanation.parts.columns[place] for place in widest]
    grid = Grid(box=None, pad_edge=False)
    for name in ("row", "target", "vote", "distance", *names):
        grid.add_column(Text(name), no_wrap=True)
    grid.add_row("query", "", "", "", *(Text(_cell(explanation.query[name][0])) for name in names))
    for place, (_, distance, share, target, is_tied) in enumerate(explanation.voters.iter_rows()):
        cells = (
            _cell(explanation.values[name][place])
            + (f" ({part / distance:.0%})" if abs(part) > distance / 200 else "")
            for name, part in zip(names, parts[place, widest], strict=True)
        )
        grid.add_row(
            f"{numbers[place]}{'=' * is_tied}",
            Text(_cell(target)),
            f"{share:.1%}",
            f"{distance:.3g}",
            *map(Text, cells),
        )
    print(f"Row {row}: {explanation.headline()}\n")
    Console(width=250, highlight=False).print(grid)
    print("\nIn brackets: the column's part of the distance.", end=" ")
    print("= marks rows tied for the last seats." if explanation.voters["tied"].any() else "")
    if explanation.unlisted:
        print(f"{explanation.unlisted:,} more tied rows are not listed.")


def _cell(value: Any) -> str:
    return (
        "(missing)" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)
    )
