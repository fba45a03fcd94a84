"""Each library's quickest way to do a job on all cores. Each returns the ids for every query.

A contender is called once, untimed, with the job and its data, and returns the function to time.
Conversions that a library needs, such as to float32 or packed bits, are made before the clock
starts. For a self-query, peers are asked for k + 1 neighbours of the rows.
"""

from functools import partial

import numpy as np
from datasets import Unavailable
from joblib import cpu_count
from scipy import sparse

CORES = cpu_count()
POWERS = {"manhattan": 1, "euclidean": 2, "chebyshev": np.inf}


def _require(condition):
    if not condition:
        raise Unavailable("cannot do this job")


def _is_narrow(rows):
    """Past this width these trees visit every leaf, and only lengthen the race."""
    return not sparse.issparse(rows) and rows.shape[1] <= 64


def _is_short(rows, queries):
    """With very few columns and many queries, a scan only lengthens the race."""
    return rows.shape[1] > 3 or len(queries) < 1000


def nearkin(job, rows, queries, k, algorithm="auto"):
    from nearkin import Index

    build = partial(Index, rows, job.metric, algorithm=algorithm)
    asked = None if job.self_query else queries
    if job.radius:
        return lambda: build().query_radius(asked, job.radius)[1]
    return lambda: build().query(asked, job.k)[1]


def quitefastmst(job, rows, queries, k):
    from quitefastmst import knn_euclid

    _require(job.metric == "euclidean" and not job.radius and _is_narrow(rows))
    _require(rows.shape[1] > 1)
    return lambda: knn_euclid(rows, job.k, None if job.self_query else queries)[1]


def scipy(job, rows, queries, k):
    from scipy.spatial import KDTree

    _require(job.metric in POWERS and _is_narrow(rows))
    options = {"p": POWERS[job.metric], "workers": -1}
    if job.radius:
        return lambda: KDTree(rows).query_ball_point(queries, job.radius, **options)
    return lambda: KDTree(rows).query(queries, k, **options)[1]


def pykdtree(job, rows, queries, k):
    from pykdtree.kdtree import KDTree

    _require(job.metric == "euclidean" and not job.radius and _is_narrow(rows))
    return lambda: KDTree(rows).query(queries, k)[1]


def flannrust(job, rows, queries, k):
    from flannrust import KDTree

    metric = {"euclidean": "l2", "manhattan": "l1"}.get(job.metric)
    _require(metric and _is_narrow(rows))

    def run():
        tree = KDTree(rows, metric=metric, threads=CORES)
        if job.radius:
            return tree.query_radius(queries, job.radius ** POWERS[job.metric], workers=-1)[0]
        return tree.query(queries, k, workers=-1)[1]

    return run


def pynear(job, rows, queries, k):
    import pynear

    name = {"euclidean": "L2", "manhattan": "L1", "chebyshev": "Chebyshev"}.get(job.metric)
    _require(name and not job.radius and not sparse.issparse(rows))
    rows, queries = (part.astype(np.float32, copy=False) for part in (rows, queries))

    def run():
        tree = getattr(pynear, f"VPTree{name}Index")()
        tree.set(rows)
        return tree.searchKNN_arrays(queries, k)[0]

    return run


def faiss(job, rows, queries, k):
    import faiss

    _require(job.metric != "haversine" and not sparse.issparse(rows) and _is_short(rows, queries))
    width = rows.shape[1]
    if job.metric == "hamming":
        rows, queries = np.packbits(rows, axis=1), np.packbits(queries, axis=1)
    else:
        rows, queries = (
            part.astype(np.float32, copy=job.metric == "cosine") for part in (rows, queries)
        )
    if job.metric == "cosine":
        faiss.normalize_L2(rows)
        faiss.normalize_L2(queries)
    kinds = {
        "euclidean": faiss.METRIC_L2,
        "manhattan": faiss.METRIC_L1,
        "chebyshev": faiss.METRIC_Linf,
        "cosine": faiss.METRIC_INNER_PRODUCT,
    }

    def run():
        is_binary = job.metric == "hamming"
        index = (
            faiss.IndexBinaryFlat(width) if is_binary else faiss.IndexFlat(width, kinds[job.metric])
        )
        index.add(rows)
        if job.radius:
            limits = {"euclidean": job.radius**2, "cosine": 1 - job.radius}
            edges, _, ids = index.range_search(queries, limits.get(job.metric, job.radius))
            return np.split(ids, edges[1:-1].astype(int))
        return index.search(queries, k)[1]

    return run


def _estimator(cls, job, rows, queries, k):
    def run():
        model = cls(n_neighbors=k, metric=job.metric, n_jobs=-1).fit(rows)
        if job.radius:
            return model.radius_neighbors(queries, job.radius)[1]
        return model.kneighbors(queries)[1]

    return run


def sklearn(job, rows, queries, k):
    from sklearn.neighbors import NearestNeighbors

    return _estimator(NearestNeighbors, job, rows, queries, k)


def sklearnex(job, rows, queries, k):
    from sklearnex.neighbors import NearestNeighbors

    _require(not sparse.issparse(rows))
    return _estimator(NearestNeighbors, job, rows, queries, k)


PEERS = (quitefastmst, pykdtree, flannrust, faiss, sklearnex, pynear, scipy, sklearn)
CONTENDERS = {contender.__name__: contender for contender in (nearkin, *PEERS)}
