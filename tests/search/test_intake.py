"""Rows come in whole, whatever their type, their order and their copies."""

import numpy as np
import pytest
from oracles import all_distances, assert_nearest, hard_case
from scipy import sparse

from nearkin import Index
from nearkin._runtime.jit import kernel
from nearkin.search import copies
from nearkin.search.copies import group_rows


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int16, np.uint8])
@pytest.mark.parametrize("width", [1, 3, 8, 21])
@pytest.mark.parametrize("n_jobs", [1, 3])
def test_groups_are_numbered_in_order_of_appearance(dtype, width, n_jobs):
    rng = np.random.default_rng(width)
    distinct = rng.integers(200, size=(40_000, width)).astype(dtype)
    distinct[::2, :-1] = 7  # these differ in their last column alone
    rows = distinct[rng.integers(len(distinct), size=100_003)]
    _, firsts, places = np.unique(rows, axis=0, return_index=True, return_inverse=True)
    for given in (rows, np.asfortranarray(rows)):
        found = group_rows(given, n_jobs)
        np.testing.assert_array_equal(found.firsts, np.sort(firsts))
        np.testing.assert_array_equal(found.firsts[found.groups], firsts[places])


@pytest.mark.parametrize("order", "CF")
def test_a_bad_value_among_copies_is_placed_by_the_given_rows(order):
    X = np.ones((5000, 3), order=order)
    X[4321, 2] = np.nan
    with pytest.raises(ValueError, match="row 4321, column 2"):
        Index(X)


def test_a_metrics_variances_count_every_copy():
    X, Q = hard_case("duplicates", 3000, 9, 4)
    X[:2000] = X[0]
    assert_nearest(
        Index(X, "seuclidean").query(Q, 3), all_distances(Q, X, "seuclidean", V=X.var(0, ddof=1))
    )


@pytest.mark.parametrize("odd", [255, 256, -1, 2**24 + 1, -(2**52) - 1])
@pytest.mark.parametrize("order", "CF")
def test_one_late_integer_decides_the_type(odd, order):
    X = np.random.default_rng(0).integers(200, size=(90_001, 9)).copy(order)
    X[-2, 4] = odd
    rows = Index(X).rows
    assert rows.itemsize == (1 if odd == 255 else 4 if abs(odd) < 2**24 else 8)
    np.testing.assert_array_equal(rows.astype(np.int64), X)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("shape", [(20_001, 2), (3001, 13), (9, 2003), (70_003, 33)])
def test_columns_become_rows(dtype, shape):
    whole = np.asfortranarray(np.random.default_rng(0).random(shape, dtype))
    for X in (whole, whole[3:-1], whole[:, ::2], whole[:, ::-1], whole[::2]):
        np.testing.assert_array_equal(Index(X).rows, X)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.uint8])
@pytest.mark.parametrize("values", [(-1, 1), (0, 1)])
def test_rows_of_two_values_hash_apart(dtype, values):
    X = np.unique(np.random.default_rng(0).choice(values, (3000, 32)), axis=0).astype(dtype)
    hash_of = kernel(lambda words, row: copies._hash(words, row))
    words = copies.Words.of(X)
    assert len({hash_of(words, row) % 2**20 for row in range(len(X))}) > 0.99 * len(X)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16])
@pytest.mark.parametrize("width", [3, 20])
def test_only_zeros_lose_their_sign(dtype, width):
    least = np.finfo(dtype).smallest_subnormal
    X = np.random.default_rng(0).choice([0.0, -0.0], (500, width)).astype(dtype)
    X[1:5, 1] = [1, -1, least, -least]
    assert group_rows(X).firsts.tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("count", [10_000, 1_000_000])
def test_copies_in_the_last_rows_are_found(count):
    X = np.random.default_rng(0).random((count, 1))
    X[-6 * int(count**0.5) :] = 0
    assert copies.group_copies(X, 1)


def test_queries_do_not_pass_over_removed_copies():
    X = np.arange(3000)[:, None] % 3.0
    index = Index(X)
    index.remove(np.arange(900))
    assert index.query(X[:30], 2)[1][:3].tolist() == [[900, 903], [901, 904], [902, 905]]
    assert len(index._store.segments[0].listing()[1]) == 2100
    index.remove([900])
    assert index.query(X[:1], 2)[1].tolist() == [[903, 906]]


def test_sparse_rows_that_only_hash_alike_stay_apart(monkeypatch):
    X = sparse.csr_array([[1.0, 0], [0, 1], [1, 0], [2, 0], [1, 1]])
    monkeypatch.setattr(copies, "_fingerprints", lambda _, rows: np.zeros((len(rows), 1)))
    assert group_rows(X).groups.tolist() == [0, 1, 0, 2, 3]
