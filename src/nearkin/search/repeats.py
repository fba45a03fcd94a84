"""Answering a query once, however often a batch repeats it."""

from typing import Any

import numpy as np

from nearkin._runtime.jit import Array
from nearkin._runtime.pool import row_blocks, run_all
from nearkin.metrics.base import Metric
from nearkin.search.collectors import write_nearest
from nearkin.search.copies import as_seen_by, group_copies

FEWEST_QUERIES = 256
MOST_DISTINCT = 0.75  # of a sample; of all queries, the share is far smaller


def distinct_queries(queries: Any, metric: Metric, n_jobs: int | None) -> tuple[Any, Array | None]:
    """Return the queries to answer and, if those are fewer, each given one's place among them."""
    if type(queries) is np.ndarray and len(queries) >= FEWEST_QUERIES:
        copies = group_copies(as_seen_by(metric.name, queries), n_jobs, MOST_DISTINCT)
        if copies:
            return queries.take(copies.firsts, axis=0), copies.groups
    return queries, None


def repeat_nearest(
    found: tuple[Array, Array], sources: Array, own_ids: Array, k: int, n_jobs: int | None
) -> tuple[Array, Array]:
    """Give each query the first k neighbours of its source, less any own id."""
    distances, ids = np.empty((len(sources), k)), np.empty((len(sources), k), np.int64)

    def write(block: slice) -> None:
        places = np.arange(block.start, block.stop)
        write_nearest(*found, sources[block], places, own_ids, distances, ids)

    run_all(write, row_blocks(ids), n_jobs)
    return distances, ids
