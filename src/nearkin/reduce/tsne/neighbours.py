"""Each row's nearest other rows: exactly or, among very many, from the nearest blocks only."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from nearkin._runtime.jit import Array
from nearkin._runtime.pool import run_all, spans
from nearkin.reduce.tsne.affinities import calibrate
from nearkin.search.index import Index
from nearkin.search.neighbourhoods import without_own
from nearkin.search.sampling import scattered

MOST_FOR_EXACT = 200_000
BLOCK_ROWS = 1000
RECALL = 0.97  # on the probes, which leaves a margin over the promised 0.95
PROBES = 1000
ROWS_AT_ONCE = 32_768
HAVE_MEANS = ("euclidean", "sqeuclidean", "manhattan", "cosine", "correlation", "seuclidean")

Keep: TypeAlias = Callable[[Array, Array, Array], None]
"""Takes some rows' numbers, and the distances and ids of their k + 1 nearest rows."""


def neighbour_shares(
    index: Index, k: int, perplexity: float, is_exact: bool, n_jobs: int | None
) -> tuple[Array, Array]:
    """Return the ids of each row's k neighbours, and their shares of its affinity."""
    rows, count = index.rows, len(index)
    ids, shares = np.empty((count, k), np.int32), np.empty((count, k), np.float32)

    def keep(own: Array, distances: Array, found: Array) -> None:
        distances, ids[own] = without_own(own, distances, found)
        shares[own] = shares_of(distances, perplexity)

    is_large = count > MOST_FOR_EXACT and not is_exact and isinstance(rows, np.ndarray)
    if is_large and index.algorithm == "brute" and index.metric.name in HAVE_MEANS:
        search_near_blocks(index, rows, k + 1, keep, n_jobs)
    elif index.metric.name == "precomputed" and not isinstance(rows, np.ndarray):
        distances, found = index._nearest(None, k)
        return found.astype(np.int32), shares_of(distances, perplexity)
    else:
        search_all(index, rows, k + 1, keep, n_jobs)
    return ids, shares


def shares_of(distances: Array, perplexity: float) -> Array:
    if distances.min() < 0:
        raise ValueError("t-SNE needs distances of 0 or more, and the metric gave a negative one.")
    shares = np.empty(distances.shape, np.float32)
    calibrate(distances, float(perplexity), shares)
    return shares


def search_all(index: Index, rows: Any, k: int, keep: Keep, n_jobs: int | None) -> None:
    def search(span: slice) -> None:
        own, (distances, found) = np.arange(span.start, span.stop), index._nearest(rows[span], k)
        run_all(
            lambda part: keep(own[part], distances[part], found[part]),
            spans(len(own), 1024),
            n_jobs,
        )

    for span in spans(len(index), ROWS_AT_ONCE * 100 // max(k, 100)):
        search(span)


def search_near_blocks(index: Index, rows: Array, k: int, keep: Keep, n_jobs: int | None) -> None:
    """Cluster the rows into blocks, and search for each block's rows among its nearest blocks.

    How many blocks that takes is measured against exact answers, so data without structure gets a
    slower search, not a worse one.
    """

    def indexed(points: Array, n_jobs: int | None) -> Index:
        return Index(
            points,
            index.metric.name,
            metric_params=index.metric.params,
            algorithm="brute",
            n_jobs=n_jobs,
        )

    centres = _cluster(rows, len(rows) // BLOCK_ROWS, lambda points: indexed(points, n_jobs))
    count, centre_index = len(centres), indexed(centres, n_jobs)
    homes, votes = np.empty(len(rows), np.int64), np.zeros((count, count))
    for span in spans(len(rows), ROWS_AT_ONCE):
        near = centre_index.query(rows[span], min(16, count))[1]
        homes[span] = near[:, 0]
        np.add.at(votes, (near[:, :1], near), 1 / np.arange(1, near.shape[1] + 1))
    # A block is near another if that one's rows often have its centre among their nearest.
    by_distance = centre_index.query(centres, count)[1]
    ranking = np.take_along_axis(
        by_distance, np.argsort(-np.take_along_axis(votes, by_distance, 1), 1, kind="stable"), 1
    )
    probes = scattered(len(rows), PROBES)
    ranks = np.argsort(ranking, axis=1)[homes[probes, None], homes[index.query(rows[probes], k)[1]]]
    visited = int(np.quantile(ranks, RECALL, method="higher")) + 1
    sizes = np.bincount(homes, minlength=count)
    members = np.split(np.argsort(homes, kind="stable"), sizes.cumsum()[:-1])

    def search(block: int) -> None:
        enough = np.searchsorted(sizes[ranking[block]].cumsum(), k) + 1
        candidates = np.sort(
            np.concatenate([members[near] for near in ranking[block, : max(visited, int(enough))]])
        )
        distances, found = indexed(rows.take(candidates, axis=0), 1).query(rows[members[block]], k)
        keep(members[block], distances, candidates[found])

    run_all(search, np.flatnonzero(sizes).tolist(), n_jobs)


def _cluster(rows: Array, count: int, indexed: Callable[[Array], Index]) -> Array:
    """Run a few rounds of k-means on a sample."""
    sample = rows[scattered(len(rows), 64 * count)].astype(np.float64)
    centres = sample[scattered(len(sample), count)]
    for _ in range(6):
        homes = np.unique(indexed(centres).query(sample)[1][:, 0], return_inverse=True)[1]
        sizes = np.bincount(homes)
        centres = (
            np.add.reduceat(sample[np.argsort(homes)], sizes.cumsum() - sizes) / sizes[:, None]
        )
    return centres
