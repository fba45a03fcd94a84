"""One self-contained HTML page about a fitted model."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import numpy as np
from matplotlib.figure import Figure

from nearkin import plot
from nearkin.files.atomic import replacing
from nearkin.reduce.pca import PCA
from nearkin.reduce.tsne.estimator import TSNE, usual_perplexity
from nearkin.search.sampling import scattered
from nearkin.tables.model import TableModel
from nearkin.tables.wording import Line, listing

MOST_MAPPED = 10_000
MOST_LISTED = 200
MOST_COMPONENTS = 12


def write_report(model: TableModel, lines: list[Line], path: Path) -> None:
    source = files("nearkin.cli").joinpath("report.html").read_text("utf-8")
    page = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined).from_string(source)
    columns = list(_column_facts(model))
    text = page.render(
        model=model,
        lines=[*lines, *model.summary_lines(with_columns=False)],
        pictures=[(_as_image(draw), caption) for draw, caption in _pictures(model)],
        columns=columns[:MOST_LISTED],
        unlisted=max(len(columns) - MOST_LISTED, 0),
    )
    with replacing(path) as file:
        file.write(text.encode())


def _column_facts(model: TableModel) -> Iterator[tuple[str, str, str, str]]:
    """Yield each column's name, kind, missing cells and range."""
    cells = model._schema.show(model._task.values)
    for name, kind in model.columns_.items():
        column = cells.get_column(name)
        if kind in ("category", "boolean"):
            counts = column.drop_nulls().alias("level").value_counts()
            commonest = counts.sort(["count", "level"], descending=[True, False]).iter_rows()
            values = listing([f"{level} ({count:,})" for level, count in commonest], most=4)
        else:
            ends = column.min(), column.max()
            values = " to ".join(f"{end:g}" if isinstance(end, float) else str(end) for end in ends)
        yield name, kind, f"{column.null_count():,}", values
    for name, reason in model.left_out_.items():
        yield name, f"left out: {reason}", "", ""


def _pictures(model: TableModel) -> Iterator[tuple[Callable[[Any], Any], str]]:
    task, encoder = model._task, model._embedding.encoder
    yield (
        lambda ax: plot.k_scores(model, ax),
        "A small k follows noise, and a large one blurs. Of near-equal scores, the larger k wins.",
    )
    judge = plot.residuals if task.classes is None else plot.confusion
    yield lambda ax: judge(*model.scored_, ax), "On rows that had no say in the choice or the fit."
    numbers = task.values.numbers
    if task.classes is not None and np.count_nonzero(np.isnan(numbers).mean(axis=0) < 0.5) >= 2:
        yield (
            lambda ax: plot.decision_regions(model, ax=ax),
            "The same vote on the two most telling numeric columns alone.",
        )
    rows = scattered(task.size, MOST_MAPPED)
    values, targets = task.values.take(rows), model._as_targets(task.targets[rows])
    tsne = TSNE(perplexity=usual_perplexity(len(rows)), metric=model._space.metric, random_state=0)
    points, seen = encoder.points(values), model._embedding.points(values)
    is_flat = seen.shape[1] == 1 < points.shape[1]  # a map of one axis would be a bent line
    mapped = tsne.fit_transform(points if is_flat else seen)
    title = "The rows before their projection" if is_flat else "The rows as the model sees them"
    yield (
        lambda ax: plot.embedding(mapped, targets, ax, title),
        f"A t-SNE map of {len(rows):,} training rows, coloured by the target. "
        "Near points are similar rows; gaps and sizes mean little.",
    )
    if points.shape[1] > 2:
        pca = PCA(min(*points.shape, MOST_COMPONENTS)).fit(points)
        names = encoder.axis_names(model._schema.stored_order)
        yield (
            lambda ax: plot.scree(pca, ax),
            "How many directions the scaled columns really vary in.",
        )
        yield lambda ax: plot.loadings(pca, names, ax), "The columns that make up each direction."


def _as_image(draw: Callable[[Any], Any]) -> str:
    """Draw as SVG whose text stays text, so that the browser's fonts show any script."""
    figure, svg = Figure((6.4, 4.4), layout="constrained"), io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        draw(figure.add_subplot())
        figure.savefig(svg, format="svg", dpi=150, metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
