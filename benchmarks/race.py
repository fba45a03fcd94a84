"""Race nearkin's search against the installed peers, each in its own process, and check answers.

python benchmarks/race.py [JOB_PATTERN ...] [--data FOLDER] [--peers NAME ...]
"""

import argparse
import fnmatch
import multiprocessing
import os
import time

import numpy as np
from contenders import CONTENDERS
from datasets import Unavailable
from jobs import JOBS
from scipy import sparse
from scipy.spatial.distance import cdist

CHECKED_QUERIES = 40
PATIENCE = 3  # a peer is stopped once it is this many times slower than the fastest peer so far


def best_time(run, report=lambda seconds, result: None, share=1.0):
    """Return the least time of repeated runs: at least two, so that one is warm."""
    best, runs, end = np.inf, 0, np.inf
    seconds = float(os.environ.get("NEARKIN_BENCHMARK_SECONDS", 2)) * share
    while runs < 2 or time.perf_counter() < end:
        start = time.perf_counter()
        result = run()
        best, runs = min(best, time.perf_counter() - start), runs + 1
        end = min(end, time.perf_counter() + seconds)  # from the first run, which may compile
        report(best, result)
        del result
    return best


def checked_places(queries):
    return np.linspace(0, queries.shape[0] - 1, CHECKED_QUERIES).astype(int)


def compete(name, job, rows, queries, pipe):
    try:
        run = CONTENDERS[name](job, rows, queries, job.k + job.self_query)
    except (ImportError, Unavailable):
        return
    places = checked_places(queries)
    pipe.send("slow")  # until a time arrives
    best_time(run, lambda seconds, ids: pipe.send((seconds, [np.array(ids[i]) for i in places])))


def time_in_process(name, job, rows, queries, limit):
    """Return the best time and some answers; "slow" if stopped; None if it cannot do the job."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe(duplex=False)
    process = context.Process(target=compete, args=(name, job, rows, queries, theirs))
    process.start()
    theirs.close()
    outcome = None
    try:
        outcome = ours.recv()
        while ours.poll(limit):
            outcome = ours.recv()
    except EOFError:
        process.join()
        return outcome if process.exitcode == 0 else None
    process.kill()
    return outcome


def true_distances(job, rows, queries):
    if sparse.issparse(rows):
        lengths = [np.sqrt(np.asarray(part.power(2).sum(axis=1))) for part in (queries, rows)]
        return 1 - (queries @ rows.T).toarray() / lengths[0] / lengths[1].T
    if job.metric == "haversine":
        halves = np.sin((queries[:, None] - rows) / 2) ** 2
        rings = np.cos(queries[:, :1]) * np.cos(rows[:, 0])
        return 2 * np.arcsin(np.sqrt(halves[..., 0] + rings * halves[..., 1]))
    return cdist(queries, rows, job.metric.replace("manhattan", "cityblock"))


def count_wrong(job, truth, places, answers):
    """Count the queries whose ids are not the nearest, ties aside."""
    wrong = 0
    for place, distances, ids in zip(places, truth, answers, strict=True):
        ids = ids.astype(int)
        if job.radius:
            wrong += set(ids) != set(np.flatnonzero(distances <= job.radius))
            continue
        nearest = np.sort(np.partition(distances, job.k)[: job.k + 1])
        if job.self_query:
            ids, nearest = ids[ids != place][: job.k], nearest[1:]
        found = np.sort(distances[ids])
        wrong += len(set(ids)) < job.k or not np.allclose(found, nearest[: job.k], 1e-9, 1e-15)
    return wrong


def race(title, job, peers):
    rows, queries = job.load()
    queries = rows if job.self_query else queries
    places = checked_places(queries)
    truth = true_distances(job, rows, queries[places])
    times, notes = {}, []
    for name in ["nearkin", *(peer for peer in peers if job.peers is None or peer in job.peers)]:
        fastest = min(
            (seconds for peer, seconds in times.items() if peer != "nearkin"), default=None
        )
        outcome = time_in_process(name, job, rows, queries, fastest and 1 + PATIENCE * fastest)
        if outcome == "slow":
            notes.append(f"{name} stopped")
        elif outcome:
            times[name], wrong = outcome[0], count_wrong(job, truth, places, outcome[1])
            notes.append(
                f"{name} {times[name]:.3g}"
                + (f" ({wrong} of {len(places)} wrong)" if wrong else "")
            )
            if wrong and name == "nearkin":
                raise SystemExit(f"{title}: {notes[-1]}")
    ours = times.pop("nearkin")
    verdict = "no peer"
    if times:
        peer = min(times, key=times.get)
        verdict = f"{times[peer] / ours:.1f}x {peer} (goal {job.goal}x)"
    print(f"{title:22}{ours:8.4f} s  {verdict}\n{'':6}seconds: {', '.join(notes)}", flush=True)


def main():
    peers = list(CONTENDERS)[1:]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help=f"of {', '.join(JOBS)}")
    parser.add_argument("--data", help="the folder of real data sets")
    parser.add_argument("--peers", nargs="*", choices=peers, default=peers)
    parser.add_argument("--seconds", default="2", help="how long each contender repeats a job")
    options = parser.parse_args()
    os.environ["NEARKIN_BENCHMARK_SECONDS"] = options.seconds
    if options.data:
        os.environ["NEARKIN_BENCHMARK_DATA"] = options.data
    for title, job in JOBS.items():
        if any(fnmatch.fnmatch(title, pattern) for pattern in options.patterns):
            try:
                race(title, job, options.peers)
            except Unavailable as reason:
                print(f"{title:22}skipped: {reason}")


if __name__ == "__main__":
    main()
