"""Work waits until it pays, is shared among threads, and changes no answer."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from oracles import all_distances, assert_nearest, assert_same, hard_case

from nearkin import Index, KNeighborsClassifier
from nearkin.search import sharing, store


def engine_of(index):
    return index._store.segments[0].engine


@pytest.mark.parametrize(("width", "name"), [(3, "kd_tree"), (60, "brute")])
def test_a_few_queries_build_nothing_and_a_second_call_builds_all(width, name):
    X, Q = hard_case("gaussian", 30_000, 3, width)
    index = Index(X)
    first = index.query(Q, 4)
    assert (engine_of(index).name, engine_of(index).grid) == ("brute", None)
    assert_nearest(first, all_distances(Q, X))
    assert_same(index.query(Q, 4), first)
    assert engine_of(index).name == name
    assert name == "kd_tree" or engine_of(index).grid
    assert not engine_of(Index(X).build()).is_draft


def test_many_queries_get_a_tree_at_once():
    X, Q = hard_case("gaussian", 30_000, 5000, 3)
    index = Index(X)
    index.query(Q)
    assert engine_of(index).name == "kd_tree"


def test_threads_that_arrive_together_build_once(monkeypatch):
    plans, engine_for = [], store.engine_for

    def counting(*given, **options):
        plans.append(1)
        return engine_for(*given, **options)

    monkeypatch.setattr(store, "engine_for", counting)
    X, Q = hard_case("grid", 20_000, 32, 3)
    y = np.arange(len(X)) % 3
    model = KNeighborsClassifier().fit(X, y)
    with ThreadPoolExecutor(8) as pool:
        shares = np.vstack(list(pool.map(model.predict_proba, Q[:, None])))
    assert len(plans) <= 2
    np.testing.assert_array_equal(shares, KNeighborsClassifier().fit(X, y).predict_proba(Q))


@pytest.mark.parametrize("kind", ["gaussian", "sorted", "grid", "duplicates"])
def test_threads_share_the_rows_of_a_few_queries(kind, monkeypatch):
    monkeypatch.setattr(sharing, "SHORT_JOB", 10)
    X, Q = hard_case(kind, 9001, 5, 12)
    y = np.arange(len(X)) % 3
    shared, alone = (Index(X, algorithm="brute", n_jobs=n_jobs) for n_jobs in (5, 1))
    for index in (shared, alone):
        index.remove(np.arange(0, 900, 3))
    for k in (1, 9, 200):
        for queries in (Q, Q[:1]):
            assert_same(shared.query(queries, k), alone.query(queries, k))
    models = (KNeighborsClassifier(algorithm="brute", n_jobs=n).fit(X, y) for n in (5, 1))
    np.testing.assert_array_equal(*(model.predict_proba(Q) for model in models))


@pytest.mark.parametrize("given", [np.asfortranarray, lambda X: X.astype(np.int32), np.array])
def test_waiting_rows_are_the_indexs_own(given):
    X = given(np.arange(600.0).reshape(100, 6))
    index = Index(X)
    twin = Index(index.rows)
    X[:] = 0
    with pytest.raises(ValueError, match=r"read-only|WRITEABLE"):
        index.rows[0] = 0
    for each in (index, twin):
        assert each.query([np.arange(6.0, 12)], 1) == (0, 1)


def test_no_codes_are_built_for_queries_far_outside_them():
    X, Q = hard_case("gaussian", 20_000, 600, 60)
    for shift, has_codes in ((0, True), (30, False)):
        index = Index(X, algorithm="brute")
        assert_nearest(index.query(Q + shift, 3), all_distances(Q + shift, X))
        assert bool(engine_of(index).grid) == has_codes


@pytest.mark.parametrize("radius", [2.0, 4.5, np.inf])
def test_threads_share_the_rows_of_a_radius_query(radius, monkeypatch):
    """The larger radii overflow the lists of the whole, and then those of each thread too."""
    monkeypatch.setattr(sharing, "SHORT_JOB", 10)
    X, Q = hard_case("gaussian", 9001, 5, 12)
    truth = all_distances(Q, X)
    distances, ids = Index(X, algorithm="brute", n_jobs=3).query_radius(Q, radius)
    for own, own_distances, own_ids in zip(truth, distances, ids, strict=True):
        np.testing.assert_array_equal(own_ids, own.argsort()[: (own <= radius).sum()])
        np.testing.assert_allclose(own_distances, own[own_ids], 1e-12)


@pytest.mark.parametrize(("width", "k"), [(5, 3), (20, 90), (140, 40)])
def test_threads_share_the_kernel_of_a_short_job(width, k, monkeypatch):
    monkeypatch.setattr(sharing, "SHORT_SHARE", 10)
    X, Q = hard_case("gaussian", 300, 301, width)
    assert_nearest(Index(X, algorithm="brute", n_jobs=3).query(Q, k), all_distances(Q, X))


@pytest.mark.parametrize("radius", [0.002, 0.2])
def test_many_radius_queries_keep_their_order(radius):
    X, Q = hard_case("gaussian", 3000, 6000, 1)
    inside = all_distances(Q, X) <= radius
    found = np.zeros_like(inside)
    for row, ids in zip(found, Index(X).query_radius(Q, radius)[1], strict=True):
        row[ids] = True
    np.testing.assert_array_equal(found, inside)


def test_no_codes_are_built_where_a_sample_finds_them_too_coarse():
    X, Q = hard_case("far clusters", 30_000, 2000, 60)
    index = Index(X, algorithm="brute")
    index.query(Q, 20)
    assert not engine_of(index).grid
