"""`nearkin fit`."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nearkin.cli import console
from nearkin.cli.columns import amounts_in, features_of, holds_amounts, labels_in
from nearkin.cli.json_output import print_json
from nearkin.cli.saved import Source
from nearkin.files.model import save
from nearkin.files.reading import ReadOptions, read_table
from nearkin.files.table import Table
from nearkin.tables.estimators import TableClassifier, TableRegressor
from nearkin.tables.model import TableModel
from nearkin.tables.objections import ID_NAME
from nearkin.tables.wording import Line, counted, titled


class Request(NamedTuple):
    target: str | None
    task: str | None
    ignore: list[str]
    keep: list[str]
    group: str | None
    params: dict[str, Any]


def fit_table(
    path: Path,
    reading: ReadOptions,
    request: Request,
    output: Path | None,
    report: Path | None,
    as_json: bool,
) -> None:
    table = read_table(path, reading)
    model = _fit(table, request, reading)
    lines = _source_lines(model, table, is_task_given=request.task is not None)
    if not as_json:
        print(titled(lines), model.summary(), sep="\n", flush=True)
    if output:
        save(model, output)
        console.say(f"Saved the model to {output}")
    if report:
        from nearkin.cli.report import write_report

        write_report(model, lines, report)
        console.say(f"Wrote the report to {report}")
    if as_json:
        print_json(_facts(model, table))


def _fit(table: Table, request: Request, reading: ReadOptions) -> TableModel:
    columns = table.cells.columns
    target = columns[-1] if request.target is None else table.column_name(request.target)
    rows = features_of(table, [target, request.group, *request.ignore])
    is_regression = request.task == "regression" if request.task else holds_amounts(table, target)
    targets = (amounts_in if is_regression else labels_in)(table, target)
    # An ignored id still tells which rows belong together.
    ignored = {table.column_name(name) for name in request.ignore} - {target}
    ids = sorted(filter(ID_NAME.search, ignored))
    rows = rows.hstack(table.cells[:, ids]) if ids else rows
    has_target, groups = targets.is_not_null(), None
    if request.group is not None:
        groups = labels_in(table, table.column_name(request.group)).fill_null("").filter(has_target)
    rows = rows.filter(has_target)
    if is_regression and "class_weight" in request.params:
        raise ValueError(
            f"--class-weight needs classes, and {target!r} is read as amounts; see --task."
        )
    kind = TableRegressor if is_regression else TableClassifier
    model = kind(
        **request.params, ignore=ids, keep=[table.column_name(name) for name in request.keep]
    )
    with console.progress("Choosing a model") as advance:
        model.fit(rows, np.asarray(targets.drop_nulls()), groups, progress=advance)
    # The file's decimal mark and date order settle what a later file leaves open.
    model._schema = model._schema.respelt(table.spelling)
    skipped = np.flatnonzero(~has_target.to_numpy())
    declared = list(reading.missing), sorted(table.verbatim)
    model.source_ = Source(target, columns, table.has_header, skipped, *declared)._asdict()
    return model


def _source_lines(model: TableModel, table: Table, is_task_given: bool) -> list[Line]:
    source, is_regression = model.source_, isinstance(model, TableRegressor)
    target, skipped = source["target"], source["skipped"]
    kind = "regression" if is_regression else f"classification, {len(model.classes_)} classes"
    kind += "" if is_task_given else "; --task changes this"
    lines = [("File", table.description), ("Target", f"{target} ({kind})")]
    if len(skipped):
        text = f"{counted(len(skipped), 'row')} without a target"
        words = table.cells.get_column(target).gather(skipped).drop_nulls().unique().sort()
        if len(words) and not is_regression:
            text += f" ({', '.join(map(str, words))}; --text makes that a class)"
        lines.append(("Skipped", text))
    return lines


def _facts(model: TableModel, table: Table) -> dict[str, Any]:
    return {
        "rows": model.estimator_.n_samples_fit_,
        "features": list(model.columns_),
        "task": "regression" if isinstance(model, TableRegressor) else "classification",
        "params": model.best_params_,
        "scoring": model.scoring_,
        "score": model.score_,
        "score_error": model.score_error_,
        "baseline": model.baseline_,
        "target": model.source_["target"],
        "rows_without_target": len(model.source_["skipped"]),
        "kinds": model.columns_,
        "left_out": model.left_out_,
        "recall": getattr(model, "recall_", None),
        "notes": model.notes_,
        "file": table.description,
    }
