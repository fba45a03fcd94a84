"""Race the GPU scan against a chunked float32 matrix product with topk, on the same card.

python benchmarks/gpu.py [--rows N] [--queries N] [--widths W ...] [--ks K ...] [--peak TOPS]

Both sides start with their rows on the card and their queries on the host, and end with their
answers on the host. With TRITON_INTERPRET=1 it runs without a card, and its times mean nothing.
"""

import argparse
import itertools
import time
from functools import partial

import datasets as data
import numpy as np
import torch
from jobs import Job
from race import best_time, checked_places, count_wrong, true_distances

from nearkin import Index

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CHUNKS = [(1024, 1 << 20), (4096, 1 << 18), (16_384, 1 << 16)]  # queries and rows; 4 GiB each


def finished(work):
    result = work()
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return result


def timed_once(work):
    start = time.perf_counter()
    return finished(work), time.perf_counter() - start


def product_and_topk(rows, squares, queries, k, chunk):
    answers = []
    for batch in torch.from_numpy(queries).to(DEVICE).split(chunk[0]):
        scores, ids = [], []
        for first in range(0, len(rows), chunk[1]):
            part = slice(first, first + chunk[1])
            block = torch.addmm(squares[part], batch, rows[part].T, alpha=-2)
            best = block.topk(min(k, block.shape[1]), largest=False, sorted=False)
            scores.append(best.values)
            ids.append(best.indices + first)
        answers.append(torch.cat(ids, 1).gather(1, torch.cat(scores, 1).topk(k, largest=False)[1]))
    return torch.cat(answers).cpu().numpy()


def measured_peak():
    """Return the 8-bit operations a second of PyTorch's own product of large matrices."""
    size = 8192 if DEVICE == "cuda" else 64
    matrix = torch.randint(-128, 128, (size, size), dtype=torch.int8, device=DEVICE)
    return 2 * size**3 / best_time(lambda: finished(lambda: torch._int_mm(matrix, matrix.T)))


def race(rows, queries, ks, peak):
    Index(rows[:64], device="cuda")  # compiles
    _, on_host = timed_once(lambda: Index(rows, algorithm="brute"))
    index, build = timed_once(lambda: Index(rows, device="cuda"))
    stored, transfer = timed_once(lambda: torch.from_numpy(rows).to(DEVICE))
    squares = stored.square().sum(1)
    print(
        f"  build: nearkin {on_host:.3f} s on the host and {build - on_host:.3f} s to transfer; "
        f"PyTorch {transfer:.3f} s to transfer"
    )
    places, job = checked_places(queries), partial(Job, None, 2)
    truth = true_distances(job(), rows, queries[places])
    for k in ks:
        ours = best_time(partial(index.query, queries, k))
        if count_wrong(job(k=k), truth, places, index.query(queries, k)[1][places]):
            raise SystemExit("nearkin's answers are wrong.")
        peers = [partial(product_and_topk, stored, squares, queries, k, each) for each in CHUNKS]
        theirs = min(map(best_time, peers))
        wrong = count_wrong(job(k=k), truth, places, peers[0]()[places])
        share = 2 * rows.size * len(queries) / ours / peak
        print(
            f"  k={k}: nearkin {ours:.4f} s, {share:.0%} of the peak; PyTorch {theirs:.4f} s, "
            f"{wrong} of {len(places)} wrong; {theirs / ours:.1f}x (goal 2x)"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--queries", type=int, default=10_000)
    parser.add_argument("--widths", type=int, nargs="+", default=[128, 768])
    parser.add_argument("--ks", type=int, nargs="+", default=[10, 100])
    parser.add_argument("--peak", type=float, help="the card's dense INT8 TOPS; else measured")
    options = parser.parse_args()
    torch.set_float32_matmul_precision("highest")
    peak = options.peak * 1e12 if options.peak else measured_peak()
    name = torch.cuda.get_device_name() if DEVICE == "cuda" else "No card"
    print(f"{name}, with a matrix peak of {peak / 1e12:.0f} INT8 TOPS")
    for make, width in itertools.product((data.gaussian, data.embeddings), options.widths):
        print(f"{make.__name__}, {options.rows:,} x {width}, {options.queries:,} queries")
        rows, queries = make(options.rows, options.queries, width)
        race(np.ascontiguousarray(rows), queries, options.ks, peak)


if __name__ == "__main__":
    main()
