"""`nearkin embed`."""

from pathlib import Path

import numpy as np
import polars as pl

from nearkin._runtime.jit import Array
from nearkin.cli import console
from nearkin.cli.cloud import Cloud
from nearkin.cli.columns import amounts_in, beside, holds_amounts, labels_in
from nearkin.files.atomic import replacing
from nearkin.files.table import Table
from nearkin.files.writing import write_table, writer_for
from nearkin.reduce.axes import naming_bad_values, principal_axes
from nearkin.reduce.products import project
from nearkin.tables.wording import titled

PICTURE_FORMATS = (".png", ".svg", ".pdf", ".jpg", ".jpeg")


def check_formats(output: Path | None, plot: Path | None) -> None:
    if output:
        writer_for(output)
    if plot and plot.suffix.lower() not in PICTURE_FORMATS:
        raise ValueError(f"Cannot tell the format of {plot}: end it in .png, .svg or .pdf.")


def _components(rows: Array, dimensions: int) -> tuple[Array, str]:
    """Do without the `PCA` class, whose scikit-learn takes longer to import than most maps."""
    if min(rows.shape) < dimensions:
        raise ValueError(f"PCA to {dimensions} dimensions needs at least as many rows and columns.")
    with naming_bad_values(rows, None):
        found = principal_axes(rows, dimensions, None)
    points = project(rows, found.mean, found.oriented().T, np.float64, None)
    return points, f"PCA, {found.squares.sum() / (found.total or 1):.0%} of the variance"


def make_map(
    cloud: Cloud, method: str, dimensions: int, perplexity: float | None, seed: int, device: str
) -> tuple[Array, str]:
    """Return the map and its title."""
    if method == "pca":
        points, title = _components(cloud.points, dimensions)
    else:
        from nearkin.reduce.tsne.estimator import TSNE, usual_perplexity

        perplexity = usual_perplexity(len(cloud.points)) if perplexity is None else perplexity
        tsne = TSNE(dimensions, perplexity=perplexity, random_state=seed, device=device)
        with console.progress("Mapping") as advance:
            tsne.set_params(callback=lambda step, *_: advance(step / tsne.max_iter))
            points = tsne.fit_transform(cloud.points)
        title = f"t-SNE, perplexity {perplexity:g}, KL divergence {tsne.kl_divergence_:.3g}"
    console.say(titled([("Map", title)]))
    return points, title


def write_map(table: Table, points: Array, output: Path | None) -> None:
    axes = pl.DataFrame(points, list("xyz"[: points.shape[1]]), orient="row")
    write_table([beside(table.given, axes)], output, table.verbatim)


def draw_map(table: Table, points: Array, title: str, color: str | None, path: Path) -> None:
    from matplotlib.figure import Figure

    from nearkin.plot import embedding
    from nearkin.plot.style import plain

    values = None
    if color is not None:
        name = table.column_name(color)
        read = amounts_in if holds_amounts(table, name) else labels_in
        is_date = table.spelling(name).kind == "date"
        values = (table.typed([name]).to_series() if is_date else read(table, name)).to_numpy()
        title += f"\ncoloured by {plain(name)}"
    figure = Figure((9, 7), layout="constrained")
    ax = figure.add_subplot(projection="3d" if points.shape[1] == 3 else None)
    embedding(points, values, ax, title)
    with replacing(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=150)
    console.say(f"Drew the map in {path}")
