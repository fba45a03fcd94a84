"""`nearkin evaluate`."""

from pathlib import Path

import polars as pl

from nearkin.cli import console
from nearkin.cli.columns import amounts_in, labels_in
from nearkin.cli.fitting import as_json_text
from nearkin.cli.saved import load_model, model_features
from nearkin.files.model_states import CUSTOM_SCORE
from nearkin.files.reading import ReadOptions, read_table
from nearkin.models.scoring import recalls
from nearkin.tables.assessment import Examiner
from nearkin.tables.columns import category_keys
from nearkin.tables.wording import listing, titled


def evaluate_table(
    model_path: Path, path: Path, reading: ReadOptions, target: str | None, as_json: bool
) -> None:
    model, reading = load_model(model_path, reading)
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
        model._read(model_features(model, table).filter(truth.is_not_null())), keep_shares=True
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
    scoring = model._usual_scoring(task) if model.scoring_ == CUSTOM_SCORE else model.scoring_
    examiner = Examiner(scored, scoring)
    score, error, baseline = (
        examiner.score(votes),
        examiner.standard_error(votes, 0),
        examiner.baseline(task),
    )
    if as_json:
        print(
            as_json_text(
                {
                    "rows": scored.size,
                    "scoring": scoring,
                    "score": score,
                    "score_error": error,
                    "baseline": baseline,
                    **facts,
                }
            )
        )
        return
    title = scoring.replace("_", " ")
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
    print(titled(lines))
