"""The client's side of a sharded index. It holds futures, and never a training row."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, NoReturn

import dask.array as da
import numpy as np
from dask import delayed
from distributed import get_client, wait
from numpy.typing import ArrayLike

from nearkin._runtime.blocks import as_dask_rows, chunk_spans, has_client, is_lazy
from nearkin._runtime.jit import Array
from nearkin._runtime.pool import spans
from nearkin.metrics.names import MetricName, make_metric
from nearkin.search.batches import Visitor, voters_wanted
from nearkin.search.cluster.placement import SHARD_BYTES, Chunk, cut, deal
from nearkin.search.cluster.shard import (
    EVERY,
    Shard,
    accept_block,
    add_counts,
    as_table,
    for_kernels,
    merge,
)
from nearkin.search.collectors import Wanted
from nearkin.search.index import Index
from nearkin.search.neighbourhoods import Neighbourhoods, joined
from nearkin.search.searchable import Searchable
from nearkin.search.survey import check_scale, largest_magnitude
from nearkin.search.validation import as_radii, check_shape

FAN_IN = 8
MESSAGE_BYTES = 1 << 23  # of queries or answers in one task; Dask warns of more in a graph
FEWEST_IN_BLOCK = 512  # queries; below that a scan waits for memory
BLOCKS_AT_ONCE = 16  # made from lazy queries; they usually share a chunk of their source
BLOCKS_AHEAD = 4  # for each thread of a worker

Ask = Callable[[slice, Any], Any]
"""Takes the places of a block of queries and its future, and returns the future of its answer."""


class Piece(NamedTuple):
    """The ids of a chunk, the number of its shard, and its place in that."""

    span: slice
    shard: int
    place: int


@contextmanager
def _naming_bad_values(rows: Any, metric: MetricName) -> Iterator[None]:
    """A shard knows only its own row numbers, so a failure gets a pass over all the rows."""
    try:
        yield
    except ValueError:
        largest_magnitude(rows, "X", metric == "nan_euclidean", 1)
        raise


def _stacked(blocks: list[tuple[slice, Any]], width: int, dtype: Any) -> Any:
    return da.concatenate(
        [da.from_delayed(block, (span.stop - span.start, width), dtype) for span, block in blocks]
    )


class ShardedIndex(Searchable):
    """Exact search over a Dask array, on the workers of the current `dask.distributed.Client`.

    Each worker indexes its chunks once. Answers are exactly those of `Index` on the whole array.
    If a worker is lost, Dask computes its chunks again, and they are indexed elsewhere.

    Parameters
    ----------
    X : Dask array of shape (n_rows, n_columns)
        With dense chunks of any sizes. The rows get the ids 0 to n_rows - 1.
    metric, p, metric_params, algorithm, device
        As for `Index`, but for "precomputed".
    n_jobs : int, default=1
        The threads of each task. Dask already runs a task on each of a worker's threads.
    """

    def __init__(
        self,
        X: Any,
        metric: MetricName = "euclidean",
        *,
        p: float = 2,
        metric_params: Mapping[str, Any] | None = None,
        algorithm: str = "auto",
        device: str = "cpu",
        n_jobs: int | None = 1,
    ) -> None:
        if not has_client():
            raise ValueError("ShardedIndex runs on a dask.distributed.Client. Create one first.")
        if not is_lazy(X):
            raise ValueError(f"X must be a Dask array, not {type(X).__name__}. Use Index instead.")
        if metric == "precomputed":
            raise ValueError("A sharded index cannot hold precomputed distances.")
        rows = as_dask_rows(X)
        check_shape(rows.shape, "X", np.inf)
        self._own_client, self.n_features = get_client(), rows.shape[1]
        # Statistics come from all the rows, so that every shard measures alike.
        with _naming_bad_values(rows, metric):
            self.metric = make_metric(metric, p, metric_params, rows)
        self._options: dict[str, Any] = {
            "metric": getattr(self.metric, "function", self.metric.name),
            "metric_params": self.metric.params,
            "algorithm": algorithm,
            "device": device,
            "n_jobs": n_jobs,
        }
        self._dtype = rows.dtype
        self._shards: list[Any] = []
        self._algorithms: list[str] = []
        self._pieces: list[Piece] = []  # in the order of their ids
        check_scale(self._build(rows), self.metric)

    def __len__(self) -> int:
        return int(self._pieces[-1].span.stop) if self._pieces else 0

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "A sharded index lives on its cluster, and cannot be pickled. Pass Dask arrays "
            "straight to `query` or `predict`, or make a local copy with nearkin.save."
        )

    def gathered(self) -> Index:
        """Return an `Index` of all the rows, in this process."""
        return Index(self.rows.compute(), **self._options)

    @property
    def _client(self) -> Any:
        if self._own_client.status != "running":
            raise ValueError("The Dask client that held this index is closed. Build it again.")
        return self._own_client

    @property
    def algorithm(self) -> str:
        return max(self._algorithms, key=self._algorithms.count)

    @property
    def rows(self) -> Any:
        """The stored rows, as a Dask array."""
        chunks = [delayed(Shard.chunks)(shard, self._dtype) for shard in self._shards]
        return _stacked(
            [(span, chunks[shard][place]) for span, shard, place in self._pieces],
            self.n_features,
            self._dtype,
        )

    def query(self, Q: Any = None, k: int = 1) -> tuple[Any, Any]:
        """Find the k nearest rows, as `Index.query` does.

        For a Dask array, or None, the answers are Dask arrays too, and stay on the workers.
        """
        k = self._check_k(k, Q is None)
        queries = None if Q is None else self._accept(Q)
        if isinstance(queries, np.ndarray):
            return self._nearest(queries, k)
        tables = list(self._submit(queries, k, partial(self._ask_nearest, k, Q is None)))
        distances, ids = (
            _stacked([(span, delayed(table)[place]) for span, table in tables], k, dtype)
            for place, dtype in enumerate((np.float64, np.int64))
        )
        return distances, ids

    def add(self, X: Any) -> Array:
        first, rows = len(self), self._accept(X, "X")
        self._build(rows if is_lazy(rows) else da.from_array(rows.copy()))
        return np.arange(first, len(self))

    def _accept(self, data: Any, name: str = "Q", owner: str = "the index") -> Any:
        """The values of a Dask array are checked later, where they are."""
        if not is_lazy(data):
            return super()._accept(data, name, owner)
        rows = as_dask_rows(data)
        check_shape(rows.shape, name, np.inf)
        if rows.shape[1] != self.n_features:
            raise self._wrong_width(rows, name, owner)
        return rows

    def _nearest(self, queries: Any, k: int) -> tuple[Array, Array]:
        shape = (len(self if queries is None else queries), k)
        distances, ids = np.empty(shape), np.empty(shape, np.int64)
        for span, table in self._answers(
            queries, k, partial(self._ask_nearest, k, queries is None)
        ):
            distances[span], ids[span] = table
        return distances, ids

    def _within(self, queries: Any, radius: ArrayLike) -> Neighbourhoods:
        answers = self._by_radius(queries, radius, Shard.within, partial(merge, EVERY))
        found = joined([(np.r_[span], for_kernels(part)) for span, part in answers])
        return found.without(np.arange(len(self))) if queries is None else found

    def _count_within(self, queries: Any, radius: ArrayLike) -> Array:
        answers = self._by_radius(queries, radius, Shard.count_within, add_counts)
        return np.concatenate([counts for _, counts in answers])

    def _visit(self, queries: Any, k: int, with_ties: bool, use: Visitor, most: int) -> None:
        search = Shard.with_ties if with_ties else Shard.nearest
        combine = partial(merge, voters_wanted(k, with_ties, self.metric.noise))
        for span, found in self._answers(
            queries, k, lambda _, block: self._ask_all(search, block, k, combine)
        ):
            for part in spans(span.stop - span.start, most):
                use(np.r_[part] + span.start, for_kernels(found.take(part)))

    def _groups(self) -> Array | None:
        pairs = self._client.gather(self._on_shards(Shard.followers))
        if not any(len(followers) for followers, _ in pairs):
            return None
        leaders = np.arange(len(self))
        for followers, theirs in pairs:
            leaders[followers] = theirs
        return leaders

    def _build(self, rows: Any) -> float:
        """Index more rows, and return their largest magnitude."""
        client, first = self._client, len(self)
        most = max(1, SHARD_BYTES * len(rows) // rows.nbytes)
        share = -(-len(rows) // max(1, len(client.nthreads())))
        pieces = cut(rows, min(most, share))
        chunks = list(map(Chunk, chunk_spans(pieces), self._futures(pieces, pieces.npartitions)))
        wait([chunk.future for chunk in chunks])
        homes = client.who_has([chunk.future for chunk in chunks])
        dealt = deal(chunks, homes, list(client.nthreads()), most)
        shards = [
            client.submit(
                Shard,
                [first + chunk.span.start for chunk in own],
                self._options,
                *(chunk.future for chunk in own),
                workers=worker,
                allow_other_workers=True,
                pure=False,
            )
            for worker, own in dealt
        ]
        added = sorted(
            Piece(slice(first + chunk.span.start, first + chunk.span.stop), number, place)
            for number, (_, own) in enumerate(dealt, len(self._shards))
            for place, chunk in enumerate(own)
        )
        del chunks, dealt  # so that Dask frees each chunk as soon as it is indexed
        with _naming_bad_values(rows, self.metric.name):
            algorithms, peaks = zip(*client.gather(client.map(Shard.describe, shards)), strict=True)
        self._algorithms += algorithms
        self._shards += shards
        self._pieces += added
        self._dtype = np.result_type(self._dtype, rows.dtype)
        return max(peaks)

    def _futures(self, array: Any, at_once: int) -> Iterator[Any]:
        """Start computing the chunks of an array of whole rows, as they are asked for."""
        chunks = array.to_delayed().ravel()
        for window in spans(len(chunks), at_once):
            yield from self._client.compute(list(chunks[window]))

    def _on_shards(self, method: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Call a method of each shard. Left to itself, Dask would send some to idle workers."""
        homes = self._client.who_has(self._shards)
        return [
            self._client.submit(
                method,
                shard,
                *arguments,
                workers=homes.get(shard.key) or None,
                allow_other_workers=bool(homes.get(shard.key)),
                pure=False,
            )
            for shard in self._shards
        ]

    def _ask_all(
        self, search: Callable[..., Any], block: Any, argument: Any, combine: Callable[..., Any]
    ) -> Any:
        """Search every shard, and merge in a tree. The shards of one worker stand side by side."""
        parts = self._on_shards(search, block, argument)
        while len(parts) > 1:
            groups = (parts[group] for group in spans(len(parts), FAN_IN))
            parts = [self._client.submit(combine, *group, pure=False) for group in groups]
        return parts[0]

    def _ask_nearest(self, k: int, is_self_query: bool, span: slice, block: Any) -> Any:
        k += is_self_query
        found = self._ask_all(Shard.nearest, block, k, partial(merge, Wanted(k, k)))
        return self._client.submit(as_table, found, span if is_self_query else None, pure=False)

    def _by_radius(
        self, queries: Any, radius: ArrayLike, search: Any, combine: Any
    ) -> Iterator[tuple[slice, Any]]:
        radii = as_radii(radius, len(self if queries is None else queries))
        return self._answers(
            queries, 64, lambda span, block: self._ask_all(search, block, radii[span], combine)
        )

    def _submit(self, queries: Any, k: int, ask: Ask) -> Iterator[tuple[slice, Any]]:
        """Yield the places of each block of queries, and the future of its answer."""
        client, rows = self._client, self.rows if queries is None else queries
        threads = max(client.nthreads().values(), default=1)
        most = MESSAGE_BYTES // max(16 * k, rows.nbytes // len(rows))
        size = max(1, min(most, max(-(-len(rows) // threads), FEWEST_IN_BLOCK)))
        pieces = spans(len(rows), size)
        blocks = (
            self._futures(rows.rechunk((size, -1), method="tasks"), BLOCKS_AT_ONCE)
            if is_lazy(rows)
            else (rows[span] for span in pieces)
        )
        for span, source in zip(pieces, blocks, strict=True):
            # As a task, a block outlives its worker. Scattered, it would not.
            block = client.submit(accept_block, source, self.metric, span.start, pure=False)
            yield span, ask(span, block)

    def _answers(self, queries: Any, k: int, ask: Ask) -> Iterator[tuple[slice, Any]]:
        """Yield the answers in order, with only so many blocks under way as keep workers busy."""
        ahead = BLOCKS_AHEAD * max(self._client.nthreads().values(), default=1)
        waiting: deque[tuple[slice, Any]] = deque()
        for pair in self._submit(queries, k, ask):
            waiting.append(pair)
            if len(waiting) > ahead:
                span, future = waiting.popleft()
                yield span, future.result()
        for span, future in waiting:
            yield span, future.result()
