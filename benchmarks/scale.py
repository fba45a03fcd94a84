"""Past one machine's memory: a mapped file under a cap, and Dask workers against threads.

python benchmarks/scale.py mapped [--gib SIZE] [--folder FOLDER]    (Linux only)
python benchmarks/scale.py dask [--rows N]
"""

import argparse
import mmap
import os
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
from race import best_time
from scipy.spatial.distance import cdist

from nearkin import PCA, Index

WIDTH = 128
BLOCK = 1 << 16


def timed(title, work):
    start = time.perf_counter()
    result = work()
    print(f"{title:44}{time.perf_counter() - start:8.3f} s", flush=True)
    return result


def write_rows(path, count):
    rng = np.random.default_rng(0)
    with open(path, "wb") as file:
        for _ in range(count // BLOCK):
            rng.standard_normal((BLOCK, WIDTH), np.float32).tofile(file)
        os.fsync(file.fileno())


def forget(path, mapping):
    """Drop the file from the page cache, so that the next reads go to the disk."""
    mapping.madvise(mmap.MADV_DONTNEED)
    with open(path, "rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def mapped(options):
    """The cap is RLIMIT_DATA, which counts all the process's own memory but not the page cache."""
    queries = np.random.default_rng(1).standard_normal((1000, WIDTH), np.float32)
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        path = Path(folder, "rows")
        write_rows(path, int(options.gib * 2**30) // 4 // WIDTH)
        values = np.memmap(path, np.float32, "r")
        rows = values.reshape(-1, WIDTH)
        Index(rows[:BLOCK]).query(queries, 10)  # compiles
        PCA(10).fit(rows[:BLOCK])
        resource.setrlimit(resource.RLIMIT_DATA, (rows.nbytes // 3,) * 2)
        print(f"{len(rows):,} rows, {rows.nbytes / 2**30:.1f} GiB, under a third of that")
        timed("PCA.fit", lambda: PCA(10).fit(rows))
        index = timed("Index", lambda: Index(rows))
        found = timed("1,000 queries, the file in the page cache", lambda: index.query(queries, 10))
        forget(path, values.base)
        timed("1,000 queries, the file on disk", lambda: index.query(queries, 10))
        forget(path, values.base)
        timed("1 query, the file on disk", lambda: index.query(queries[:1], 10))
        truth = np.hstack(
            [
                np.sort(cdist(queries[:4], rows[start : start + BLOCK]))[:, :10].copy()
                for start in range(0, len(rows), BLOCK)
            ]
        )
        np.testing.assert_allclose(found[0][:4], np.sort(truth)[:, :10], 1e-12)


def sharded(options):
    import dask.array as da
    from distributed import Client, wait

    from nearkin.distributed import ShardedIndex

    queries = np.random.default_rng(1).standard_normal((10_000, WIDTH), np.float32)
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        X = da.random.default_rng(0).standard_normal((options.rows, WIDTH), dtype=np.float32)
        X = X.rechunk(("auto", -1)).persist()
        wait(X)
        rows = X.compute()
        builds = {"local": lambda: Index(rows, n_jobs=2), "sharded": lambda: ShardedIndex(X)}
        times, answers = {}, []
        for name, build in builds.items():
            times[name] = [best_time(build)]
            index = build()
            for count in (len(queries), 1):
                times[name].append(best_time(lambda: index.query(queries[:count], 10)))  # noqa: B023
            answers.append(index.query(queries, 10))
        np.testing.assert_array_equal(*answers)
    for step, local, spread in zip(
        ("build", "10,000 queries", "1 query"), *times.values(), strict=True
    ):
        print(f"{step:16}2 threads {local:.3f} s, 2 workers {spread:.3f} s: {spread / local:.2f}x")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["mapped", "dask"])
    parser.add_argument("--gib", type=float, default=12)
    parser.add_argument("--folder", help="for the file; by default the temporary one")
    parser.add_argument("--rows", type=int, default=2_000_000)
    options = parser.parse_args()
    (mapped if options.job == "mapped" else sharded)(options)


if __name__ == "__main__":
    main()
