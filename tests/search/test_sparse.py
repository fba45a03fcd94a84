import numpy as np
import pytest
from oracles import all_distances, assert_nearest, assert_same, hard_case
from scipy import sparse

from nearkin import Index


@pytest.mark.parametrize("kind", ["gaussian", "offset", "heavy tails", "tiny", "huge", "grid"])
@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "manhattan", "cosine"])
def test_sparse_rows_give_the_dense_distances(metric, kind):
    X, Q = hard_case(kind, 701, 33, 12)
    rng = np.random.default_rng(0)
    for rows in (X, Q):
        rows[:, 4:] *= rng.random((len(rows), 8)) < 0.2
    X, Q = X[X.any(axis=1)], Q[Q.any(axis=1)]
    found = Index(sparse.csr_matrix(X), metric).query(sparse.coo_array(Q), 6)
    assert_nearest(found, all_distances(Q, X, metric), atol=1e-14 * (metric == "cosine"))


def test_sparse_and_dense_mix():
    X, Q = hard_case("grid", 90, 9, 6)
    expected = Index(X).query(Q, 4)
    assert_same(Index(sparse.csr_array(X)).query(Q, 4), expected)
    assert_same(Index(X).query(sparse.csr_array(Q), 4), expected)
    assert_same(Index(sparse.csr_array(X)).query(None, 4), Index(X).query(None, 4))


def test_a_billion_columns_and_empty_rows():
    entries = ([3.0, 4.0, 1.0], ([0, 0, 1], [5, 10**9 - 1, 7]))
    X = sparse.csr_array(entries, shape=(3, 10**9))
    assert_same(Index(X, "cosine").query(X, 2), ([[0, 1]] * 3, [[0, 1], [1, 0], [2, 0]]))
    assert Index(X).query_radius(X, 1, count_only=True).tolist() == [1, 2, 2]


def test_bad_sparse_input():
    with pytest.raises(ValueError, match="not valid for sparse"):
        Index(sparse.eye_array(3), "chebyshev")
    with pytest.raises(ValueError, match="NaN"):
        Index(sparse.csr_array([[np.nan, 0]]))


@pytest.mark.parametrize("metric", ["cosine", "euclidean", "manhattan"])
def test_rare_words_leave_most_rows_tied(metric):
    """Signs let savings cancel, so a row that shares columns can look as if it shared none."""
    rng = np.random.default_rng(0)
    X, Q = (rng.choice([0, 1, -1], (rows, 400), p=[0.99, 0.005, 0.005]) for rows in (3000, 30))
    X[:, 0] = Q[:, 1] = 1
    index, truth = Index(sparse.csr_array(X), metric), all_distances(Q, X, metric)
    everything = index.query(Q, len(X))
    assert_nearest(everything, truth, atol=1e-14)
    for k in (1, 30, 400):
        assert_same(index.query(Q, k), (part[:, :k] for part in everything))


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_a_first_call_inverts_only_its_own_columns(metric):
    X = sparse.random_array((400, 300), density=0.05, rng=0, format="csr")
    index, truth = Index(X, metric), all_distances(X.toarray(), X.toarray(), metric)
    assert_nearest(index.query(X[:2], 5), truth[:2], atol=1e-14)
    assert len(index._store.segments[0].engine.postings.rows) < X.nnz / 5
    assert_nearest(index.query(X[2:9], 5), truth[2:9], atol=1e-14)


def test_a_row_too_short_for_a_direction():
    X, Q = np.array([[1e-150, 0], [1, 0], [0, 1]]), [[1, 0], [1e-150, 0]]
    assert_same(Index(sparse.csr_array(X), "cosine").query(Q, 3), Index(X, "cosine").query(Q, 3))
