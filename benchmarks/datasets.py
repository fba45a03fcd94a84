"""The benchmarks' inputs: seeded synthetic data, and real sets read from a folder."""

import gzip
import os
from pathlib import Path

import numpy as np
from scipy import sparse

DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")


class Unavailable(Exception):
    """A data set or a peer that is not installed, or a job that a peer cannot do."""


def _folder():
    return Path(os.environ.get("NEARKIN_BENCHMARK_DATA", "data"))


def _split(rows, queries):
    return rows[:-queries], rows[-queries:]


def uniform(rows, queries, width):
    return _split(np.random.default_rng(0).random((rows + queries, width)), queries)


def gaussian(rows, queries, width, dtype=np.float32):
    return _split(np.random.default_rng(0).standard_normal((rows + queries, width), dtype), queries)


def embeddings(rows, queries, width):
    """Topics of unequal spread along directions of decaying variance, as text encoders give."""
    rng = np.random.default_rng(0)
    spectrum = (1 + np.arange(width)) ** -0.5
    topics = rng.standard_normal((200, width)) * spectrum
    points = topics[rng.integers(200, size=rows + queries)] + 0.3 * spectrum
    points += rng.standard_normal(points.shape) * spectrum * rng.uniform(0.5, 1.2, (len(points), 1))
    rotation = np.linalg.qr(rng.standard_normal((width, width)))[0]
    return _split((points @ rotation).astype(np.float32), queries)


def bits(rows, queries, width):
    return _split(
        np.random.default_rng(0).integers(2, size=(rows + queries, width), dtype=bool), queries
    )


def documents(rows, queries):
    """TF-IDF of documents whose words follow Zipf's law."""
    rng, count, vocabulary = np.random.default_rng(0), rows + queries, 50_000
    lengths = rng.lognormal(4.5, 0.6, count).astype(int) + 1
    frequency = 1 / (np.arange(vocabulary) + 3)
    words = rng.choice(vocabulary, lengths.sum(), p=frequency / frequency.sum())
    owners = np.repeat(np.arange(count), lengths)
    counts = sparse.csr_matrix((np.ones(len(words)), (owners, words)), shape=(count, vocabulary))
    counts.data *= 1 + np.log(count / np.bincount(counts.indices)[counts.indices])
    return _split(counts, queries)


def path(name):
    if not (_folder() / name).exists():
        raise Unavailable(f"needs {name} in the --data folder")
    return _folder() / name


def load(name):
    return np.load(path(f"{name}.npz"))


def table(name, share=0.2):
    """A real table in seeded random order, with this share of its rows as queries."""
    rows = load(name)["X"].astype(np.float64)
    return _split(np.random.default_rng(0).permutation(rows), int(len(rows) * share))


def cities():
    return tuple(np.radians(part) for part in table("cities"))


def fashion(queries=10_000):
    """Fashion-MNIST as float32, which every peer takes."""
    for folder in (_folder(), DEBIAN_FASHION):
        paths = [folder / f"{part}-images-idx3-ubyte.gz" for part in ("train", "t10k")]
        if all(each.exists() for each in paths):
            pixels = (
                np.frombuffer(gzip.decompress(p.read_bytes()), np.uint8, offset=16) for p in paths
            )
            train, test = (part.reshape(-1, 784).astype(np.float32) for part in pixels)
            return train, test[:queries]
    raise Unavailable("needs the Fashion-MNIST image files in the --data folder")
