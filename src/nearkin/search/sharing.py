"""Sharing a search among threads: by batches of queries, by the kernel's groups, or by rows.

Costs are rough, and in nanoseconds.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from nearkin._runtime.jit import Array
from nearkin._runtime.pool import run_all, spans, thread_count
from nearkin.search.collectors import absorb, collector_like
from nearkin.search.engine import Engine

Result = TypeVar("Result")

SHORT_JOB = 250_000  # threads that each run Python would cost more than they save
SHORT_SHARE = 90_000  # the same for threads that only run a kernel
LONGEST_UNBATCHED = 1_500_000  # beyond it, the steps around the kernel are worth sharing too
SHORT_BATCH = 1_200_000  # on less, Python would take a tenth of the time
LONG_BATCH = 40_000_000
SLOTS_PER_BATCH = 1 << 17


def run_batches(
    engine: Engine,
    answer: Callable[[Array, Any], Result],
    queries: Any,
    slots: int,
    most: int,
    n_jobs: int | None,
) -> list[Result]:
    """Call `answer` with the places and the rows of each batch, of at most `most` queries."""
    count = queries.shape[0]
    if count == 1:
        return [answer(np.zeros(1, np.int64), queries)]
    order, hits = engine.arrange(queries, n_jobs), slots * engine.hit_cost
    cost = engine.cost + hits + queries.shape[1]
    is_short = count * cost <= SHORT_JOB or _kernel_threads(engine, count, slots, n_jobs) > 1
    if order is None and is_short and count <= most and engine.cost:
        return [answer(np.arange(count), queries)]
    threads = thread_count(n_jobs) if engine.cost and count * cost > SHORT_JOB else 1
    size = max(engine.batch_size, int(SHORT_BATCH / cost))
    longest = max(int(LONG_BATCH / cost), engine.fewest_in_batch)
    size, step = (
        min(size, SLOTS_PER_BATCH // slots, most, longest),
        min(engine.batch_step, max(1, most)),
    )
    if count <= size and threads > 1 and (whole := engine.pass_cost(count)):
        # Threads that share out the rows each find all the neighbours, but waste no lanes.
        by_rows = whole / threads + count * hits
        by_queries = engine.pass_cost(-(-count // threads)) + count * hits / threads
        if by_rows < 0.9 * by_queries:
            return [answer(np.arange(count), queries)]
        step = 1

    def run(span: slice) -> Result:
        if order is None:
            return answer(np.arange(span.start, span.stop), queries[span])
        return answer(order[span], queries.take(order[span], axis=0))

    return run_all(run, _even_spans(count, size, step, threads), threads)


def search_batch(
    engine: Engine, batch: Any, roster: Any, collector: Any, all_queries: int, n_jobs: int | None
) -> None:
    """Search with the threads that the job's other batches leave idle."""
    count = batch.shape[0]
    threads = (
        _kernel_threads(engine, count, collector.room(), n_jobs) if count == all_queries else 1
    )
    if threads > 1:
        engine.search_on_threads(batch, roster, collector, threads)
        return
    parts = int(1.5 * engine.pass_cost(count) / SHORT_JOB)
    if parts > 1:
        parts = min(parts, thread_count(n_jobs) // -(-all_queries // count))
    if parts < 2:
        engine.search(batch, roster, collector)
        return

    def search(span: slice) -> Any:
        own = collector_like(collector)
        engine.search(batch, roster, own, span)
        return own

    for own in run_all(search, spans(engine.count, -(-engine.count // parts)), n_jobs):
        absorb(collector, own)


def _kernel_threads(engine: Engine, queries: int, k: int, n_jobs: int | None) -> int:
    """Count the threads for a job too short for batches, whose Python would run in turns."""
    cost = queries * (engine.cost + k * engine.hit_cost)
    if queries <= engine.batch_step or cost > LONGEST_UNBATCHED or not engine.is_swept_at_once(k):
        return 1
    return min(1 + int(cost / SHORT_SHARE), thread_count(n_jobs))


def _even_spans(count: int, size: int, step: int, threads: int) -> list[slice]:
    """Cut into batches of about `size`, in multiples of `step`, so that threads finish together."""
    steps, rounds = -(-count // step), -(-count // (max(size // step, 1) * step * threads))
    batches = min(rounds * threads, steps)
    if rounds == 1:  # no batch takes more steps for being as long as the others
        return spans(count, -(-count // batches))
    edges = [min(step * (steps * number // batches), count) for number in range(batches + 1)]
    return list(map(slice, edges, edges[1:]))
