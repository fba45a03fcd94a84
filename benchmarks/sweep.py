"""Race every call on cells drawn at random, and list them by their ratio to the fastest peer.

python benchmarks/sweep.py [--cells N] [--seed S] [--rare] [--one-thread] [--avx2] [--record FILE]

A new seed gives cells that nothing was tuned to. A time covers building and querying together.
"""

import argparse
import fnmatch
import json
import multiprocessing
import os
import tempfile
import warnings
from importlib import import_module
from pathlib import Path

import numpy as np
import rare
from cells import MOST_ANSWERS, SEARCHES, draw
from contenders import CONTENDERS
from datasets import Unavailable
from duels import find
from jobs import Job
from race import best_time, checked_places, count_wrong, true_distances

ALGORITHMS = ("kd_tree", "brute")
LONGEST = 40  # seconds for one run
FIRST_CALL = 1  # more in a new process, which may load more of its library then
AVX2 = {
    "NUMBA_CPU_NAME": "x86-64-v3",
    "NUMBA_CPU_FEATURES": "+avx2,+fma",
    "FAISS_OPT_LEVEL": "avx2",
    "FAISS_SIMD_LEVEL": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
}


def peers_of(cell):
    if cell.call in rare.CALLS:
        return ["sklearn"]
    if cell.call in SEARCHES:
        return ["sklearn", *(name for name in CONTENDERS if name not in ("nearkin", "sklearn"))]
    return {"tsne": ["sklearn", "openTSNE"], "choose_k": ["sklearn"]}.get(
        cell.call, ["sklearn", "sklearnex"]
    )


def model_run(name, cell, X, Q):
    """Return the function to time, for a call that is not a plain search."""
    values = np.asarray(X)[:, 0].astype(float)
    y = values if cell.call == "regress" else (values.argsort().argsort() * 5 // len(values))
    if cell.call == "pca":
        pca = find(name, "PCA")
        return lambda: pca(cell.k).fit_transform(X)
    if cell.call == "tsne":
        start = {"initialization" if name == "openTSNE" else "init": "random"}
        tsne = find(name, "TSNE")
        return lambda: tsne(perplexity=cell.k, n_jobs=-1, **start).fit(X)
    kind = "KNeighborsRegressor" if cell.call == "regress" else "KNeighborsClassifier"
    model = find(name, kind)(cell.k, metric=cell.metric, n_jobs=-1)
    if cell.call != "choose_k":
        return lambda: model.fit(X, y).predict(Q)
    grid = {"n_neighbors": range(1, cell.k + 1, 3), "weights": ["uniform"]}
    if name == "nearkin":
        return lambda: find(name, f"{kind}CV")(**grid, metric=cell.metric).fit(X, y)
    search = import_module("sklearn.model_selection").GridSearchCV
    return lambda: search(model, grid).fit(X, y)


def prepare(name, cell, job, X, Q):
    if cell.call in rare.CALLS:
        return rare.prepare(name, cell, X, Q)
    takes_anything = name in ("nearkin", "sklearn", "sklearnex", *ALGORITHMS)
    if cell.dtype == "frame" and takes_anything:
        X, Q = map(import_module("pandas").DataFrame, (X, Q))
    if cell.call not in SEARCHES:
        return model_run(name, cell, X, Q)
    if name in ("nearkin", *ALGORITHMS):
        return CONTENDERS["nearkin"](job, X, Q, job.k, name.replace("nearkin", "auto"))
    # All start from the same arrays, so a peer's conversions are on the clock, as ours are.
    dtype = (
        None if takes_anything or X.dtype.kind == "f" else np.float32 if name == "faiss" else float
    )

    def converted():
        rows, queries = (X, Q) if dtype is None else (X.astype(dtype), Q.astype(dtype))
        return CONTENDERS[name](job, rows, queries, job.k + job.self_query)

    converted()  # imports the peer, which would otherwise be stopped for slowness
    return lambda: converted()()


def planner_loss(planned, forced):
    """Time both in turns in one process, since processes differ by more than the loss allowed."""
    rounds = [[best_time(run, share=0.25) for run in (planned, forced)] for _ in range(2)]
    return np.divide(*np.min(rounds, axis=0))


def serve(name, pipe):
    warnings.simplefilter("ignore")
    for cell, job, path, *rival in iter(pipe.recv, None):
        X, Q = np.load(path).values()
        if rival:
            pipe.send(
                (planner_loss(*(prepare(each, cell, job, X, Q) for each in (name, *rival))), None)
            )
            pipe.send("done")
            continue
        places = checked_places(Q)

        def report(seconds, ids, places=places, cell=cell):
            is_checked = name == "nearkin" and cell.call in SEARCHES
            pipe.send((seconds, [np.array(ids[i]) for i in places] if is_checked else None))

        try:
            run = prepare(name, cell, job, X, Q)
            if name in ("nearkin", *ALGORITHMS):
                report(np.inf, run())  # compiles
            pipe.send("ready")
            best_time(run, report)
        except (ImportError, Unavailable):
            pass
        pipe.send("done")


class Runner:
    """A contender in a process of its own, which starts again if it had to be stopped."""

    def __init__(self, name):
        self.name, self.process = name, None

    def time(self, task, limit):
        """Return the best time and some answers. The time is None if it cannot do the task."""
        grace = FIRST_CALL * (self.process is None)
        if self.process is None:
            context = multiprocessing.get_context("spawn")
            self.pipe, theirs = context.Pipe()
            self.process = context.Process(target=serve, args=(self.name, theirs), daemon=True)
            self.process.start()
            theirs.close()
        self.pipe.send(task)
        best, patience = (None, None), 2 * LONGEST if self.name == "nearkin" else limit + 8
        try:
            while self.pipe.poll(patience):
                message = self.pipe.recv()
                if message == "done":
                    return best
                if message == "ready":
                    patience = limit + grace
                else:
                    best = message
            best = min(best[0] or limit, limit), best[1]
        except EOFError:  # it crashed
            best = None, None
        self.process.kill()
        self.process = None
        return best


def race(cell, runners, times, path):
    """Time nearkin, and whichever others `times` lacks. A stopped one's time is a lower bound.

    Return False if ties make the answer too large for memory.
    """
    X, Q = cell.load()
    Q = X if cell.call == "graph" else Q
    np.savez(path, X, Q)
    job, places = (
        Job(None, 1, cell.k, cell.metric, self_query=cell.call == "graph"),
        checked_places(Q)[::8],
    )
    if cell.call in SEARCHES:
        truth = true_distances(job, X, Q[places])
    if cell.call == "radius":
        edges = np.partition(truth, cell.k)[:, cell.k]
        job = Job(None, 1, cell.k, cell.metric, float(edges.min()) * 1.001 + 1e-6)
        if (truth <= job.radius).sum(axis=1).mean() * len(Q) > 10 * MOST_ANSWERS:
            return False

    def time(name, limit, *rival):
        return runners.setdefault(name, Runner(name)).time((cell, job, path, *rival), limit)

    times["nearkin"], answers = time("nearkin", LONGEST)
    if times["nearkin"] is None or (answers and count_wrong(job, truth, places, answers[::8])):
        raise SystemExit(f"nearkin failed, or was wrong, on {cell}")
    for name in ALGORITHMS if cell.call in SEARCHES else ():
        times[name] = time(name, 0.2 + 2 * times["nearkin"])[0]
    if forced := [name for name in ALGORITHMS if times.get(name)]:
        times["planner"] = time("nearkin", LONGEST, min(forced, key=times.get))[0]
    for name in peers_of(cell):
        if name not in times:
            limit = min(0.3 + 2 * fastest_peer(times)[0], 1 + 30 * times["nearkin"], LONGEST)
            times[name] = time(name, limit)[0]
    for name in {"nearkin", fastest_peer(times)[1]} & set(runners):  # the machine has slow spells
        times[name] = min(times[name], time(name, 0.3 + 2 * times[name])[0] or np.inf)
    return True


def fastest_peer(times):
    ours = ("nearkin", "planner", *ALGORITHMS)
    others = [(seconds, name) for name, seconds in times.items() if seconds and name not in ours]
    return min(others, default=(np.inf, "none"))


def ratios(times):
    """Return the leads over the fastest peer and scikit-learn, and the planner's loss."""
    ours = times["nearkin"]
    return (
        fastest_peer(times)[0] / ours,
        (times["sklearn"] or np.nan) / ours,
        times.get("planner") or np.nan,
    )


def line(title, times):
    lead, over_sklearn, planner = ratios(times)
    return (
        f"{title:62}{times['nearkin'] * 1e3:9.2f} ms {lead:6.2f}x {fastest_peer(times)[1]:13}"
        f"{over_sklearn:6.1f}x sklearn, planner {planner:.2f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="of the cells' titles")
    parser.add_argument("--cells", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rare", action="store_true", help="the other calls, and the commands")
    parser.add_argument("--one-thread", action="store_true")
    parser.add_argument("--avx2", action="store_true", help="hold all that allow it to AVX2")
    parser.add_argument("--record", type=Path, help="keep the times, and reuse the peers' if there")
    options = parser.parse_args()
    os.environ.update(AVX2 if options.avx2 else {}, NEARKIN_BENCHMARK_SECONDS="0.15")
    if options.one_thread:
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        os.environ["OMP_NUM_THREADS"] = "1"
    is_recorded = options.record and options.record.exists()
    record, runners, raced = json.loads(options.record.read_text()) if is_recorded else {}, {}, {}
    with tempfile.TemporaryDirectory() as folder:
        for cell in draw(options.cells, options.seed, are_rare=options.rare):
            if any(fnmatch.fnmatch(str(cell), pattern) for pattern in options.patterns):
                times = record.get(str(cell), {})
                if not race(cell, runners, times, Path(folder, "cell.npz")):
                    print(f"{cell}: skipped, since no contender could hold the answer")
                    continue
                raced[str(cell)] = record[str(cell)] = times
                print(line(str(cell), times), flush=True)
                if options.record:
                    options.record.write_text(json.dumps(record))
    for process in multiprocessing.active_children():
        process.kill()
    print("\nBy ratio:")
    for title in sorted(raced, key=lambda title: ratios(raced[title])[0]):
        print(line(title, raced[title]))
    leads, over_sklearn, planner = np.array([ratios(times) for times in raced.values()]).T
    print(
        f"\nGeometric mean: {np.exp(np.log(leads).mean()):.2f}x over the fastest peer, "
        f"{np.exp(np.nanmean(np.log(over_sklearn))):.1f}x over scikit-learn.\n"
        f"Of {len(leads)} cells, {(leads < 1).sum()} are slower than some peer and "
        f"{(over_sklearn < 1).sum()} than scikit-learn. The planner is over 1.3x the better "
        f"algorithm in {(planner > 1.3).sum()} of {np.isfinite(planner).sum()}."
    )


if __name__ == "__main__":
    main()
