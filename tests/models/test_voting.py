"""Votes, weights and ties, against a slow count."""

import datetime
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from oracles import all_distances, assert_same, fair_votes, hard_case
from scipy import sparse
from sklearn import neighbors as theirs
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

from nearkin import (
    KNeighborsClassifier,
    KNeighborsClassifierCV,
    KNeighborsRegressor,
    RadiusNeighborsClassifier,
    RadiusNeighborsRegressor,
)
from nearkin.models.growing import appended

WEIGHTINGS = ["uniform", "distance", "gaussian", "triangular", "epanechnikov"]


def labelled(kind, width=4, rows=600):
    X, Q = hard_case(kind, rows, 150, width)
    return X, np.random.default_rng(0).integers(4, size=rows), Q


def inverse(distances):
    return 1.0 * (distances == 0) if distances[0] == 0 else 1 / distances


def by_rank(distances):
    return np.ones_like(distances) / np.arange(1, distances.shape[-1] + 1)


def test_heights_and_shoe_sizes():
    X = [(179, 42), (178, 43), (165, 36), (177, 42), (160, 35)]
    y = ["male", "male", "female", "male", "female"]
    assert KNeighborsClassifier(3).fit(X, y).predict([(167, 43)]) == ["female"]
    assert make_pipeline(MinMaxScaler(), KNeighborsClassifier(3)).fit(X, y).predict(
        [(167, 43)]
    ) == ["male"]


@pytest.mark.parametrize(
    ("kind", "width"),
    [("gaussian", 4), ("grid", 2), ("grid", 7), ("duplicates", 4), ("constant", 4)],
)
@pytest.mark.parametrize(
    ("weights", "weigh"), [("uniform", np.ones_like), ("distance", inverse), (by_rank, by_rank)]
)
@pytest.mark.parametrize("k", [1, 6, 100])
def test_tied_rows_share_their_seats(kind, width, weights, weigh, k):
    X, y, Q = labelled(kind, width)
    heft = np.random.default_rng(1).uniform(0.5, 2, len(X))
    to_others = all_distances(X, X) + np.diag(np.full(len(X), np.inf))
    classifier = KNeighborsClassifier(k, weights=weights, class_weight={0: 3}).fit(X, y, heft)
    regressor = KNeighborsRegressor(k, weights=weights).fit(X, y, heft)
    for queries, distances in (
        (Q, all_distances(Q, X)),
        (Q[-1:], all_distances(Q[-1:], X)),
        (None, to_others),
    ):
        votes = np.array([fair_votes(row, k, weigh) for row in distances]) * heft
        totals = votes @ np.eye(4)[y] * [3, 1, 1, 1]
        shares = classifier.predict_proba(queries)
        np.testing.assert_allclose(shares, totals / totals.sum(axis=1, keepdims=True), atol=1e-12)
        np.testing.assert_array_equal(classifier.predict(queries), shares.argmax(axis=1))
        np.testing.assert_allclose(
            regressor.predict(queries), votes @ y / votes.sum(axis=1), atol=1e-12
        )


def test_thousands_of_different_rows_can_tie():
    y = np.arange(700) % 7 == 0
    model = KNeighborsClassifier(3).fit(np.eye(700), y)
    for queries in (1, 9):
        np.testing.assert_allclose(model.predict_proba(np.zeros((queries, 700)))[:, 1], 1 / 7)


@pytest.mark.parametrize("weights", WEIGHTINGS)
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_order_and_names_move_no_prediction(weights, metric):
    X, y, Q = labelled("decimal grid", width=4, rows=603)
    assert len(set(np.bincount(y))) == 4  # or the first label would have to decide
    rng, names = np.random.default_rng(2), np.array(["z", "y", "a", "m"])
    rows, columns = rng.permutation(len(X)), [2, 0, 3, 1]
    model = KNeighborsClassifier(4, weights=weights, metric=metric, algorithm="brute")
    expected = names[model.fit(X, y).predict(Q)]
    np.testing.assert_array_equal(
        model.fit(X[rows][:, columns], names[y[rows]]).predict(Q[:, columns]), expected
    )


def test_a_tied_vote_goes_to_the_nearer_then_the_commoner_then_the_first():
    def winner(positions, labels, **options):
        model = KNeighborsClassifier(2, **options).fit(np.c_[positions], list(labels))
        assert model.predict([[0]]) == model.classes_[model.predict_proba([[0]]).argmax(axis=1)]
        return model.predict([[0]])[0]

    assert winner([2, -1, 9], "aba") == "b"
    assert winner([1, -1, 9], "abb") == "b"
    assert winner([1, -1], "ba") == "a"
    assert winner([2, -1, 9], "aba", ties="first") == "a"


@pytest.mark.parametrize(
    ("weights", "near", "far"),
    [
        ("triangular", 3 / 4, 1 / 2),
        ("epanechnikov", 15 / 16, 3 / 4),
        ("gaussian", np.exp(-1 / 8), np.exp(-1 / 2)),
    ],
)
def test_a_kernel_reaches_to_the_next_neighbour_or_the_radius(weights, near, far):
    X, y = [[1], [2], [4.0001]], [1, 0, 0]
    for model in (
        KNeighborsRegressor(2, weights=weights),
        RadiusNeighborsRegressor(4, weights=weights),
    ):
        assert model.fit(X, y).predict([[0]])[0] == pytest.approx(near / (near + far), 1e-4)


@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize("outputs", [(), (3,)])
def test_without_ties_we_agree_with_scikit_learn(weights, outputs):
    X, _, Q = labelled("gaussian")
    y = np.random.default_rng(0).integers(3, size=(len(X), *outputs))
    for ours, options in ((KNeighborsClassifier, {}), (RadiusNeighborsClassifier, {"radius": 2.5})):
        expected = getattr(theirs, ours.__name__)(weights=weights, **options).fit(X, y)
        model = ours(weights=weights, ties="first", **options).fit(X, y)
        np.testing.assert_allclose(model.predict_proba(Q), expected.predict_proba(Q), atol=1e-12)
        np.testing.assert_array_equal(model.predict(Q), expected.predict(Q))
    for ours, options in ((KNeighborsRegressor, {}), (RadiusNeighborsRegressor, {"radius": 2.5})):
        expected = getattr(theirs, ours.__name__)(weights=weights, **options).fit(X, y * 1.0)
        np.testing.assert_allclose(
            ours(weights=weights, **options).fit(X, y).predict(Q), expected.predict(Q)
        )


def test_balanced_classes_and_weightless_neighbours():
    X, y = [[0], [1], [2], [3], [9]], list("aaaab")
    np.testing.assert_allclose(
        KNeighborsClassifier(5, class_weight="balanced").fit(X, y).predict_proba([[0]]), 0.5
    )
    model = KNeighborsClassifier(1).fit(X, y, sample_weight=[0, 1, 0, 0, 3])
    np.testing.assert_allclose(model.predict_proba([[0]]), [[0.25, 0.75]])


@pytest.mark.parametrize(
    "labels",
    [
        np.array([True, False]),
        np.array([b"x", b"y"]),
        np.array([2**62 + 1, 2**62]),
        np.array(["2026-01-01", "2025-01-01"], "M8[D]"),
        np.array([datetime.date(2026, 1, 1), "other"], object),
        pd.Series(["é", "007"], dtype="category"),
    ],
)
def test_any_label_type(labels):
    assert list(KNeighborsClassifier(1).fit([[0], [1]], labels).predict([[0], [1]])) == list(labels)


@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize("kind", ["gaussian", "duplicates"])
def test_partial_fit_equals_fit(kind, weights):
    X, y, Q = labelled(kind)
    order = np.argsort(-y, kind="stable")  # so that new classes keep arriving, in front
    X, y = X[order], y[order]
    for model in (
        KNeighborsClassifier(class_weight="balanced", weights=weights),
        KNeighborsRegressor(weights=weights),
    ):
        grown = clone(model)
        for stop, start in zip((200, 201, 330, 600), (0, 200, 201, 330), strict=True):
            grown.partial_fit(X[start:stop], y[start:stop])
            model.fit(X[:stop], y[:stop])
            for queries in (Q, Q[:1]):
                np.testing.assert_allclose(grown.predict(queries), model.predict(queries))


@pytest.mark.parametrize(
    ("options", "y", "sample_weight", "cause"),
    [
        ({}, [0, 1], None, "inconsistent numbers"),
        ({}, [0, np.nan, 1], None, "NaN"),
        ({}, np.array(["a", None, "b"]), None, "missing label"),
        ({}, [0.5, 1, 2], None, "continuous"),
        ({}, [0, 1, 1], [1, -1, 1], "negative"),
        ({"class_weight": {"x": 2}}, [0, 1, 1], None, "class_weight names"),
        ({"weights": "inverse"}, [0, 1, 1], None, "weights"),
        ({"ties": "last"}, [0, 1, 1], None, "ties"),
    ],
)
def test_a_refused_fit_leaves_the_model_whole(options, y, sample_weight, cause):
    model = KNeighborsClassifier(1).fit([[5], [6]], [7, 8])
    defaults = model.get_params()
    for learn in (model.fit, model.partial_fit):
        model.set_params(**options)
        with pytest.raises(ValueError, match=cause):
            learn([[0], [1], [2]], y, sample_weight=sample_weight)
        assert model.set_params(**defaults).predict([[0], [9]]).tolist() == [7, 8]


def test_a_model_owns_its_targets_and_pickles():
    X, y, Q = labelled("grid")
    search = GridSearchCV(KNeighborsRegressor(), {"n_neighbors": [1, 50]}).fit(X, y)
    expected = [search.predict(Q), search.predict(Q[:1])]
    X[:], y[:] = 0, 0
    copy = pickle.loads(pickle.dumps(search))
    assert search.best_params_ == {"n_neighbors": 50}
    assert_same([copy.predict(Q), copy.predict(Q[:1])], expected)


def test_columns_in_another_order_are_refused():
    frame = pd.DataFrame({"a": [0.0, 1], "b": [5.0, 3]})
    with pytest.raises(ValueError, match="same order"):
        KNeighborsClassifier(1).fit(frame, [0, 1]).predict(frame[["b", "a"]])


def test_an_index_changed_from_outside_is_noticed():
    model = KNeighborsClassifier(1).fit([[0], [1]], [0, 1])
    model.index_.add([[5]])
    with pytest.raises(ValueError, match="changed from outside"):
        model.predict([[5]])


def test_sparse_copies_vote_as_one():
    X = sparse.csr_array(np.repeat([[1.0, 0, 2], [0, 3, 0], [0, 0, 0]], 400, axis=0))
    model = KNeighborsRegressor(3, metric="cosine").fit(X, np.arange(1200))
    assert model.index_._store.segments[0].engine.count == 3
    np.testing.assert_allclose(model.predict(X[[0, 400, 800]]), [199.5, 599.5, 999.5])


def test_negative_distances_tie_too():
    model = KNeighborsRegressor(3, metric=lambda a, b: -a @ b).fit(np.ones((10, 1)), np.arange(10))
    assert model.predict([[1]]) == pytest.approx(4.5)


def test_repeated_queries_get_the_votes_of_single_ones():
    rng = np.random.default_rng(0)
    X, y = rng.integers(4, size=(60, 2)), rng.integers(3, size=60)
    distinct = rng.integers(7, size=(30, 2))
    sources = rng.integers(30, size=2000)
    for model in (KNeighborsClassifier(4), RadiusNeighborsClassifier(1.0, outlier_label=2)):
        for method in (model.fit(X, y).predict, model.predict_proba):
            np.testing.assert_array_equal(method(distinct[sources]), method(distinct)[sources])


@pytest.mark.parametrize("ties", ["share", "first"])
@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.parametrize("levels", [3, 40])
def test_many_classes_elect_the_likeliest(ties, class_weight, levels):
    rng = np.random.default_rng(levels)
    X, y = rng.integers(levels, size=(900, 3)), rng.integers(300, size=900)
    Q, heft = rng.integers(levels, size=(200, 3)), rng.integers(3, size=900) * (X[:, 0] > 0)
    model = KNeighborsClassifier(4, ties=ties, class_weight=class_weight).fit(X, y, heft)
    for queries in (Q, None):
        likeliest = model.classes_[model.predict_proba(queries).argmax(axis=1)]
        np.testing.assert_array_equal(model.predict(queries), likeliest)


def test_choosing_k_among_many_classes_holds_no_total_for_each():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(5000, 3)), rng.integers(2000, size=5000)
    search = KNeighborsClassifierCV([1, 3], cv="loo").fit(X, y)
    tracemalloc.start()
    search.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5000 * 2000


def test_a_stream_of_rows_reuses_its_memory_and_spares_shallow_copies():
    first = appended(np.arange(100.0), np.array([100.0]))
    second, rival = appended(first, np.array([101.0])), appended(first, np.array([-1.0]))
    assert np.shares_memory(first, second)
    assert (second.tolist(), rival.tolist()) == ([*range(102)], [*range(101), -1])


def test_long_nullable_labels_stay_apart():
    X, labels = np.arange(3)[:, None], pd.DataFrame(10**17 + np.eye(3, dtype=int), dtype="Int64")
    assert KNeighborsClassifier(1).fit(X, labels).predict(X).tolist() == labels.values.tolist()


def test_neighbours_of_a_weightless_class_count_as_none():
    model = RadiusNeighborsClassifier(1, outlier_label=2, class_weight={0: 0, 1: 1, 2: 1})
    assert model.fit([[0], [9], [9], [20]], [0, 1, 1, 2]).predict([[0], [9]]).tolist() == [2, 1]


def test_nullable_and_mixed_frames():
    frame = pd.DataFrame({"a": [1, None, 3], "b": [1, 2, 3]}, dtype="Int64")
    labels = pd.DataFrame({"one": [True, False, True], "two": [0, 1, 2]})
    model = KNeighborsClassifier(1, metric="nan_euclidean").fit(frame, labels)
    assert model.predict(frame).dtype == np.int64
    np.testing.assert_array_equal(model.predict(frame), labels.astype(int))
    with pytest.raises(ValueError, match="NaN, first in row 1, column 0"):
        KNeighborsClassifier(1).fit(frame, labels)
