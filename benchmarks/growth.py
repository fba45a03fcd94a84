"""Time and peak memory of each call at a usual size and at ten times that, and of a first run.

python benchmarks/growth.py [JOB_PATTERN ...]    (Linux only)
"""

import argparse
import fnmatch
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import datasets as data

import nearkin

PENGUINS = Path(__file__).parents[1] / "examples" / "penguins.csv"
SEARCH = (
    "import numpy as np, nearkin; X = np.random.rand(100_000, {}); nearkin.Index(X).query(X[:3000])"
)
FIRST_RUNS = {
    "first-search-3": [sys.executable, "-c", SEARCH.format(3)],
    "first-search-64": [sys.executable, "-c", SEARCH.format(64)],
    **{
        f"first-{line.split()[0]}": [
            Path(sys.executable).with_name("nearkin"),
            *line.split(),
            PENGUINS,
        ]
        for line in (
            "fit --target species -o model.nk",
            "predict model.nk",
            "evaluate model.nk",
            "explain model.nk",
            "neighbors",
            "embed",
        )
    },
}


def labels(X):
    return X[:, 0] > X[:, 1]


# The usual rows, the columns, and the work on rows X and 2,000 queries Q.
JOBS = {
    "graph-3": (1_000_000, 3, lambda X, _: nearkin.Index(X).query(None, 5)),
    "query-128": (500_000, 128, lambda X, Q: nearkin.Index(X).query(Q, 10)),
    "cosine-128": (500_000, 128, lambda X, Q: nearkin.Index(X, "cosine").query(Q, 10)),
    "radius-8": (1_000_000, 8, lambda X, Q: nearkin.Index(X).query_radius(Q, 0.4)),
    "classify-4": (
        500_000,
        4,
        lambda X, _: nearkin.KNeighborsClassifier().fit(X, labels(X)).predict(X),
    ),
    "choose-k-4": (50_000, 4, lambda X, _: nearkin.KNeighborsClassifierCV().fit(X, labels(X))),
    "table-6": (200_000, 6, lambda X, _: nearkin.TableClassifier().fit(X, labels(X))),
    "pca-100": (500_000, 100, lambda X, _: nearkin.PCA(10).fit_transform(X)),
    "tsne-10": (15_000, 10, lambda X, _: nearkin.TSNE().fit(X)),
}


def resident(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure(title, factor):
    """Return the seconds of a second run, and the MiB of the input and of the peak above it."""
    rows, width, work = JOBS[title]
    X, Q = data.gaussian(rows * factor, 2000, width)
    work(X[: rows // 4], Q)  # compiles
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak
    before = resident("VmRSS")
    work(X, Q)
    peak, start = resident("VmHWM") - before, time.perf_counter()
    work(X, Q)
    return time.perf_counter() - start, X.nbytes / 2**20, peak


def first_run(line, folder):
    """Return the seconds of a whole process with no kernel on disk, and of the next."""
    with tempfile.TemporaryDirectory() as cache:
        for _ in range(2):
            start, environment = time.perf_counter(), {**os.environ, "NUMBA_CACHE_DIR": cache}
            subprocess.run(line, cwd=folder, env=environment, check=True, capture_output=True)
            yield time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help=f"of {[*JOBS, *FIRST_RUNS]}")
    patterns = parser.parse_args().patterns

    def chosen(titles):
        return [title for title in titles if any(fnmatch.fnmatch(title, each) for each in patterns)]

    for title in chosen(JOBS):
        for factor in (1, 10):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                seconds, given, peak = process.submit(measure, title, factor).result()
            rows = JOBS[title][0] * factor
            print(f"{title:12}{rows:>11,} rows {seconds:7.2f} s, {peak:5.0f} MiB above {given:.0f}")
    with tempfile.TemporaryDirectory() as folder:
        for title in chosen(FIRST_RUNS):
            print(
                "{:18}{:5.1f} s, then {:.1f} s".format(title, *first_run(FIRST_RUNS[title], folder))
            )


if __name__ == "__main__":
    main()
