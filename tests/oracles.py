"""Hard inputs, and slow answers that share no code with the package."""

import numpy as np
from scipy.spatial.distance import cdist


def _far_clusters(rng, shape):
    centres = rng.normal(size=(5, shape[1])) * 1e6
    return centres[rng.integers(5, size=shape[0])] + rng.normal(size=shape) * 1e-3


def _one_offset_column(rng, shape):
    return rng.normal(size=shape) + np.eye(shape[1])[0] * 1.7e9


def _rare_outliers(rng, shape):
    """Bytes, but for a few values that a sample of the rows would miss."""
    rows = rng.integers(256, size=shape).astype(float)
    rows[rng.integers(shape[0], size=3), 0] = (-40, 0.5, 300)
    return rows


HARD = {
    "gaussian": lambda rng, shape: rng.normal(size=shape),
    "offset": lambda rng, shape: rng.normal(size=shape) + 1e9,
    "one offset column": _one_offset_column,
    "far clusters": _far_clusters,
    "scaled columns": lambda rng, shape: rng.normal(size=shape) * np.logspace(-8, 8, shape[1]),
    "heavy tails": lambda rng, shape: rng.standard_cauchy(shape) ** 3,
    "tiny": lambda rng, shape: rng.normal(size=shape) * 1e-100,
    "huge": lambda rng, shape: rng.normal(size=shape) * 1e100,
    "all magnitudes": lambda rng, shape: (
        rng.normal(size=shape) * 10.0 ** rng.integers(-100, 100, (shape[0], 1))
    ),
    "grid": lambda rng, shape: rng.integers(3, size=shape).astype(float),
    "decimal grid": lambda rng, shape: rng.integers(-4, 4, size=shape) * 0.1,
    "duplicates": lambda rng, shape: rng.normal(size=(11, shape[1]))[
        rng.integers(11, size=shape[0])
    ],
    "constant": lambda rng, shape: np.full(shape, 0.3),
    "sorted": lambda rng, shape: np.cumsum(rng.random(shape), axis=0),
    "rare outliers": _rare_outliers,
    "float32": lambda rng, shape: rng.normal(size=shape).astype(np.float32) + 1000,
    "bytes": lambda rng, shape: rng.integers(256, size=shape, dtype=np.uint8),
}


def hard_case(kind, rows, queries, width, seed=0):
    """Return rows and queries. The first queries are stored rows too."""
    rng = np.random.default_rng([seed, rows, width])
    points = HARD[kind](rng, (rows + queries, width))
    is_query = rng.permutation(len(points)) < queries
    stored, asked = points[~is_query], points[is_query]
    shared = min(queries // 4, rows)
    asked[:shared] = stored[:shared]
    return stored, asked


def all_distances(queries, rows, metric="euclidean", **params):
    name = metric.replace("manhattan", "cityblock")
    return cdist(np.asarray(queries, float), np.asarray(rows, float), name, **params)


def assert_nearest(found, truth, rtol=1e-12, atol=0.0):
    """Check an answer against a matrix of all distances, which may round differently."""
    distances, ids = found
    assert (distances.dtype, ids.dtype) == (np.float64, np.int64)
    k = ids.shape[1]
    np.testing.assert_allclose(distances, np.sort(truth)[:, :k], rtol, atol)
    np.testing.assert_allclose(distances, np.take_along_axis(truth, ids, 1), rtol, atol)
    ascends = (distances[:, 1:] > distances[:, :-1]) | (
        (distances[:, 1:] == distances[:, :-1]) & (ids[:, 1:] > ids[:, :-1])
    )
    assert ascends.all()


def assert_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)


def fair_votes(distances, k, weigh=np.ones_like):
    """Give each row its vote: the rows at one distance share the seats that they reach."""
    ordered = np.sort(distances)
    seats = weigh(ordered[:k])
    votes = np.zeros(len(distances))
    for distance in np.unique(ordered[:k]):
        tied = distances == distance
        votes[tied] = seats[ordered[:k] == distance].sum() / tied.sum()
    return votes
