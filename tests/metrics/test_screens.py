"""Each screen's bound, on hard inputs. These kernels differ from one processor to the next."""

import numpy as np
import pytest
from oracles import HARD, all_distances, assert_nearest, assert_same, hard_case

from nearkin import Index

pytestmark = pytest.mark.usefixtures("always_screened")

FLOAT64 = [kind for kind in HARD if kind not in ("float32", "bytes")]


@pytest.mark.parametrize("kind", FLOAT64)
@pytest.mark.parametrize(
    ("metric", "params"),
    [("manhattan", {}), ("chebyshev", {}), ("minkowski", {"p": 0.5}), ("minkowski", {"p": 2.5})],
)
def test_norms(metric, params, kind):
    for rows, queries, width in ((301, 3, 2), (1501, 70, 13), (401, 3, 70)):
        X, Q = hard_case(kind, rows, queries, width)
        scan = Index(X, metric, algorithm="brute", **params)
        found = scan.query(Q, 6)
        assert_same(scan.build().query(Q, 6), found)  # now by its codes
        assert_nearest(found, all_distances(Q, X, metric, **params))
        assert_same(Index(X, metric, algorithm="kd_tree", **params).query(Q, 6), found)


@pytest.mark.parametrize("p", [0.1, 1.5, 3, 7])
def test_powers_in_single_precision_lanes(p):
    X, Q = hard_case("float32", 900, 40, 11)
    found = Index(X, "minkowski", p=p, algorithm="brute").query(Q, 5)
    assert_nearest(found, all_distances(Q, X, "minkowski", p=p))


@pytest.mark.parametrize("metric", ["hamming", "jaccard"])
@pytest.mark.parametrize("width", [1, 7, 64, 130, 600])
def test_bits(metric, width):
    rng = np.random.default_rng(width)
    X, Q = (rng.random((rows, width)) < rng.random((rows, 1)) for rows in (4501, 70))
    X[0] = Q[0] = False
    truth, index = all_distances(Q, X, metric), Index(X, metric)
    for batch in (2, 70):
        distances, ids = index.query(Q[:batch], 7)
        assert_nearest((distances, ids), truth[:batch])
        np.testing.assert_array_equal(ids, truth[:batch].argsort(kind="stable")[:, :7])
