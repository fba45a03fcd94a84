"""`nearkin evaluate`."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from nearkin.cli import console
from nearkin.cli.columns import amounts_in, labels_in
from nearkin.cli.json_output import print_json
from nearkin.cli.saved import Source, model_features
from nearkin.files.model_states import CUSTOM_SCORE
from nearkin.files.reading import ReadOptions, read_table
from nearkin.files.table import Table
from nearkin.models.scoring import recalls
from nearkin.tables.assessment import Examiner
from nearkin.tables.columns import category_keys
from nearkin.tables.model import TableModel
from nearkin.tables.recipes import Task
from nearkin.tables.records import count_among
from nearkin.tables.wording import listing, recall_line, score_lines, scoring_name, titled


def evaluate_table(
    model: TableModel, reading: ReadOptions, path: Path, target: str | None, as_json: bool
) -> None:
    table, task = read_table(path, reading), model._task
    name = table.column_name(target or _recorded_target(Source.of(model), table))
    known = [] if task.classes is None else [str(label) for label in task.classes]
    truth = labels_in(table, name, known) if known else amounts_in(table, name)
    if not truth.count():
        raise ValueError(f"Column {name!r} is empty, so there is nothing to score.")
    values = model._read(model_features(model, table).filter(truth.is_not_null()))
    scored = _with_truth(task, known, truth.drop_nulls())
    scoring = model._usual_scoring(task) if model.scoring_ == CUSTOM_SCORE else model.scoring_
    examiner = Examiner(scored, scoring)
    votes = model._votes(values, keep_shares=examiner.needs_shares)
    score, error = examiner.score(votes), examiner.standard_error(votes, seed=0)
    baseline = examiner.baseline(task)
    recall = {}
    if scored.classes is not None:
        shares = recalls(scored.targets, votes.outcomes[:, 0], len(scored.classes))
        is_present = ~np.isnan(shares)
        recall = dict(zip(scored.classes[is_present], shares[is_present], strict=True))
    if as_json:
        facts: dict[str, Any] = {
            "rows": scored.size,
            "scoring": scoring,
            "score": score,
            "score_error": error,
            "baseline": baseline,
        }
        print_json(facts | {"recall": recall} if recall else facts)
        return
    unscored = f", and {truth.null_count():,} without a target" if truth.has_nulls() else ""
    expected = f"{scoring_name(scoring)} {model.score_:.4g}, as estimated when the model was made"
    lines = [
        ("File", table.description),
        ("Rows", f"{scored.size:,}{unscored}"),
        *score_lines(scoring, score, error, baseline),
        ("Expected", expected),
        *([recall_line(recall, most=len(recall))] if recall else []),
    ]
    if 2 * (seen := count_among(values, task.values)) > scored.size:
        lines.append(("Note", f"{seen:,} of these rows are also among the training rows."))
    print(titled(lines))


def _recorded_target(source: Source, table: Table) -> str:
    if source.target is None:
        raise ValueError("This model does not record its target column. Give --target.")
    places = source.places_in(table)
    if places and source.target not in places:
        raise ValueError(f"The table needs all {len(source.columns)} columns, the target too.")
    return places.get(source.target, source.target)


def _with_truth(task: Task, known: list[str], truth: pl.Series) -> Task:
    """Swap in the true targets. The classes are then those of the model, and any new ones."""
    if not known:
        return task._replace(targets=truth.to_numpy())
    labels = pl.concat([pl.Series(known), truth.unique(maintain_order=True)])
    keys = category_keys(labels)
    firsts = keys.is_first_distinct()
    codes = keys.replace_strict(keys.filter(firsts), range(int(firsts.sum())))
    classes = labels.filter(firsts).to_numpy()
    if unknown := list(classes[len(known) :]):
        console.say(f"Warning: classes unknown to the model count as wrong: {listing(unknown)}")
    targets = truth.replace_strict(labels[len(known) :], codes[len(known) :])
    return task._replace(targets=targets.to_numpy(), classes=classes)
