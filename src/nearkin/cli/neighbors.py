"""`nearkin neighbors`."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from nearkin._runtime.pool import spans
from nearkin.cli import console
from nearkin.cli.cloud import Cloud
from nearkin.cli.columns import features_for
from nearkin.files.reading import ReadOptions, read_table
from nearkin.files.writing import write_table
from nearkin.search.index import Index
from nearkin.tables.frames import as_columns

PAIRS_AT_ONCE = 1 << 20


def list_neighbors(
    cloud: Cloud,
    queries: Path | None,
    reading: ReadOptions,
    k: int,
    device: str,
    output: Path | None,
) -> None:
    index, points = Index(cloud.points, cloud.metric, device=device), None
    if queries is not None:
        asked = features_for(cloud.schema, read_table(queries, reading))
        points = cloud.encoder.points(cloud.schema.read(as_columns(asked)))
    with console.progress("Searching"):
        distances, ids = index.query(points, k)

    def batches() -> Iterator[pl.DataFrame]:
        for span in spans(len(ids), PAIRS_AT_ONCE // k):
            query, rank = np.mgrid[span, :k].reshape(2, -1) + 1
            row, distance = ids[span].ravel() + 1, distances[span].ravel()
            yield pl.DataFrame({"query": query, "rank": rank, "row": row, "distance": distance})

    write_table(batches(), output)
