"""The commands that need no target: `neighbors` and `embed`."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from nearkin._runtime.jit import Array
from nearkin._runtime.pool import spans
from nearkin.cli import console
from nearkin.cli.columns import (
    amounts_in,
    beside,
    features_for,
    features_of,
    holds_amounts,
    labels_in,
)
from nearkin.files.atomic import replacing
from nearkin.files.reading import ReadOptions, read_table
from nearkin.files.table import Table
from nearkin.files.writing import write_table, writer_for
from nearkin.metrics.names import POWERS
from nearkin.search.index import Index
from nearkin.tables.encoding import Encoder
from nearkin.tables.frames import as_columns
from nearkin.tables.schema import Schema
from nearkin.tables.wording import titled

PAIRS_AT_ONCE = 1 << 20
PICTURE_FORMATS = (".png", ".svg", ".pdf", ".jpg", ".jpeg")


class Cloud(NamedTuple):
    """A table, and its rows as points."""

    table: Table
    schema: Schema
    encoder: Encoder
    points: Array
    metric: str

    @staticmethod
    def read(
        path: Path,
        reading: ReadOptions,
        ignore: list[str],
        keep: list[str],
        scaling: str,
        metric: str,
    ) -> "Cloud":
        table = read_table(path, reading)
        schema, values = Schema.learn(
            as_columns(features_of(table, ignore)), (), (), [*map(table.column_name, keep)]
        )
        encoder = Encoder.learn(values, scaling, POWERS[metric])
        console.say(titled([("File", table.description), *schema.lines(), ("Scaling", scaling)]))
        return Cloud(table, schema.respelt(table.spelling), encoder, encoder.points(values), metric)


def list_neighbors(
    cloud: Cloud, queries: Path | None, reading: ReadOptions, k: int, output: Path | None
) -> None:
    index, points = Index(cloud.points, cloud.metric), None
    if queries is not None:
        asked = features_for(cloud.schema, read_table(queries, reading))
        points = cloud.encoder.points(cloud.schema.read(as_columns(asked)))
    with console.progress("Searching"):
        distances, ids = index.query(points, k)

    def batches() -> Iterator[pl.DataFrame]:
        for span in spans(len(ids), PAIRS_AT_ONCE // k):
            query, rank = np.mgrid[span, :k].reshape(2, -1) + 1
            yield pl.DataFrame(
                {
                    "query": query,
                    "rank": rank,
                    "row": ids[span].ravel() + 1,
                    "distance": distances[span].ravel(),
                }
            )

    write_table(batches(), output)


def check_formats(output: Path | None, plot: Path | None) -> None:
    if output:
        writer_for(output)
    if plot and plot.suffix.lower() not in PICTURE_FORMATS:
        raise ValueError(f"Cannot tell the format of {plot}: end it in .png, .svg or .pdf.")


def make_map(
    cloud: Cloud, method: str, dimensions: int, perplexity: float | None, seed: int
) -> tuple[Array, str]:
    """Return the map and its title."""
    from nearkin.reduce.pca import PCA
    from nearkin.reduce.tsne.estimator import TSNE, usual_perplexity

    if method == "pca":
        if min(cloud.points.shape) < dimensions:
            raise ValueError(
                f"PCA to {dimensions} dimensions needs at least as many rows and columns."
            )
        pca = PCA(dimensions)
        points, title = (
            pca.fit_transform(cloud.points),
            f"PCA, {pca.explained_variance_ratio_.sum():.0%} of the variance",
        )
    else:
        perplexity = usual_perplexity(len(cloud.points)) if perplexity is None else perplexity
        tsne = TSNE(dimensions, perplexity=perplexity, random_state=seed)
        with console.progress("Mapping") as advance:
            tsne.set_params(callback=lambda step, *_: advance(step / tsne.max_iter))
            points = tsne.fit_transform(cloud.points)
        title = f"t-SNE, perplexity {perplexity:g}, KL divergence {tsne.kl_divergence_:.3g}"
    console.say(titled([("Map", title)]))
    return points, title


def write_map(
    cloud: Cloud,
    points: Array,
    title: str,
    color: str | None,
    plot: Path | None,
    output: Path | None,
) -> None:
    table = cloud.table
    if output or not plot:
        write_table(
            [
                beside(
                    table.cells, pl.DataFrame(points, list("xyz"[: points.shape[1]]), orient="row")
                )
            ],
            output,
        )
    if plot:
        from matplotlib.figure import Figure

        from nearkin.plot import embedding
        from nearkin.plot.style import plain

        values = None
        if color is not None:
            name = table.column_name(color)
            values = (amounts_in if holds_amounts(table, name) else labels_in)(
                table, name
            ).to_numpy()
            title += f"\ncoloured by {plain(name)}"
        figure = Figure((9, 7), layout="constrained")
        embedding(
            points,
            values,
            figure.add_subplot(projection="3d" if points.shape[1] == 3 else None),
            title,
        )
        with replacing(plot) as file:
            figure.savefig(file, format=plot.suffix[1:].lower(), dpi=150)
        console.say(f"Drew the map in {plot}")
