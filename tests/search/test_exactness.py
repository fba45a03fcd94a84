"""Distances are direct differences, and there is one answer however it is found."""

from functools import partial

import numpy as np
import pytest
from oracles import HARD, all_distances, assert_nearest, assert_same, hard_case

from nearkin import Index
from nearkin.search import scan, tree_build
from nearkin.search.line import LineEngine

pytestmark = pytest.mark.usefixtures("always_screened")

ALGORITHMS = ("kd_tree", "brute", "auto")
# Rows, queries, columns and k that fit no leaf, tile or vector.
SHAPES = [(1, 1, 1, 1), (33, 2, 2, 33), (701, 67, 3, 9), (4999, 131, 13, 5), (1303, 37, 67, 70)]


@pytest.mark.parametrize("kind", HARD)
def test_every_algorithm_gives_direct_differences(kind):
    for rows, queries, width, k in SHAPES:
        X, Q = hard_case(kind, rows, queries, width)
        indexes = [Index(X, algorithm=algorithm) for algorithm in ALGORITHMS]
        answers = [index.query(Q, k) for index in indexes * 2]  # a second call builds all
        assert_nearest(answers[0], all_distances(Q, X))
        assert (answers[0][0][: min(queries // 4, rows), 0] == 0).all()
        for other in answers[1:]:
            assert_same(other, answers[0])


@pytest.mark.parametrize("algorithm", ALGORITHMS[:2])
@pytest.mark.parametrize("kind", ["grid", "duplicates", "constant", "bytes"])
def test_ties_are_ordered_by_id(kind, algorithm):
    X, Q = hard_case(kind, 5003, 70, 5)
    truth, index = all_distances(Q, X), Index(X, algorithm=algorithm)
    for k in (1, 17, 300, len(X)):
        np.testing.assert_array_equal(index.query(Q, k)[1], truth.argsort(kind="stable")[:, :k])


@pytest.mark.parametrize("algorithm", ALGORITHMS[:2])
@pytest.mark.parametrize("kind", ["decimal grid", "float32", "sorted"])
def test_batch_threads_and_k_change_nothing(kind, algorithm):
    X, Q = hard_case(kind, 6007, 1201, 9)
    index = Index(X, algorithm=algorithm, n_jobs=1)
    distances, ids = index.query(Q, 80)
    assert_same(Index(X, algorithm=algorithm, n_jobs=5).query(Q, 80), (distances, ids))
    for batch in (1, 2, 5, 65, 1201):
        for k in (1, 8, 9, 40, 79):
            assert_same(index.query(Q[-batch:], k), (distances[-batch:, :k], ids[-batch:, :k]))


@pytest.mark.parametrize("algorithm", ALGORITHMS[:2])
@pytest.mark.parametrize("kind", ["gaussian", "float32", "bytes"])
def test_queries_unlike_the_rows(kind, algorithm):
    X, Q = hard_case(kind, 5000, 40, 20)
    index = Index(X, algorithm=algorithm)
    for queries in (
        Q + 0.123456789,
        Q * 1e3 - 5e4,
        Q + np.float64(1e60),
        Q.astype(np.float32) * 1e30,
    ):
        assert_nearest(index.query(queries, 4), all_distances(queries, X))


@pytest.mark.parametrize("algorithm", ALGORITHMS[:2])
@pytest.mark.parametrize("kind", ["gaussian", "grid", "duplicates"])
def test_a_self_query_leaves_the_row_out_by_id(kind, algorithm):
    X, _ = hard_case(kind, 400, 1, 4)
    truth = all_distances(X, X)
    np.fill_diagonal(truth, np.inf)
    for k in (1, 8, 399):
        ids = Index(X, algorithm=algorithm).query(None, k)[1]
        np.testing.assert_array_equal(ids, truth.argsort(kind="stable")[:, :k])


@pytest.mark.parametrize("algorithm", ALGORITHMS[:2])
@pytest.mark.parametrize(
    "kind", ["gaussian", "offset", "far clusters", "decimal grid", "duplicates"]
)
def test_a_radius_includes_its_edge(kind, algorithm):
    X, Q = hard_case(kind, 2003, 77, 6)
    index = Index(X, algorithm=algorithm)
    distances, ids = index.query(Q, len(X))
    assert_nearest((distances, ids), all_distances(Q, X))
    for radius in (distances[:, 5], distances[:, 900], 0.0, np.inf):
        inside = distances <= np.reshape(radius, (-1, 1))
        found = index.query_radius(Q, radius)
        assert_same(map(np.concatenate, found), (distances[inside], ids[inside]))
        assert_same([index.query_radius(Q, radius, count_only=True)], [inside.sum(axis=1)])
        assert list(map(len, found[1])) == list(inside.sum(axis=1))


def test_a_radius_self_query_keeps_copies_but_not_the_row():
    index = Index([[0.0], [0.0], [1.0], [5.0]])
    assert [ids.tolist() for ids in index.query_radius(None, 1)[1]] == [[1, 2], [0, 2], [0, 1], []]
    assert index.query_radius(None, 1, count_only=True).tolist() == [2, 2, 2, 0]


def test_a_tree_built_in_several_tasks():
    X, Q = hard_case("heavy tails", 150_000, 300, 2)
    assert_nearest(Index(X).query(Q, 3), all_distances(Q, X))


def test_a_tree_stays_shallow_on_geometric_values():
    X = np.repeat(1.3 ** np.arange(-1000.0, 1000), 2)[:, None]
    assert_nearest(Index(X).query(X[::40], 3), all_distances(X[::40], X))


@pytest.mark.parametrize("kind", HARD)
@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_each_screen_of_a_scan_keeps_a_row_at_the_very_edge(kind, metric):
    """A first call screens directly, float64 in float32 too, and a built index by its codes."""
    X, Q = hard_case(kind, 600, 70, 21)
    tree, brute = (
        Index(X, metric, algorithm="kd_tree"),
        partial(Index, X, metric, algorithm="brute"),
    )
    distances, ids = tree.query(Q, 30)
    for count in (2, 13, 70):
        queries, radii = Q[:count], distances[:count, 4]
        counts = tree.query_radius(queries, radii, count_only=True)
        for make in (brute, lambda: brute().build()):
            assert_same(make().query(queries, 30), (distances[:count], ids[:count]))
            assert_same([make().query_radius(queries, radii, count_only=True)], [counts])


@pytest.mark.parametrize("kind", ["gaussian", "float32", "bytes", "heavy tails", "sorted"])
@pytest.mark.parametrize("width", [128, 203])
def test_wide_rows_measured_together_give_the_same_bits(kind, width):
    X, Q = hard_case(kind, 450, 150, width)
    found = Index(X, algorithm="brute").query(Q, 60)
    assert_nearest(found, all_distances(Q, X))
    assert_same(found, Index(X, algorithm="kd_tree").query(Q, 60))


@pytest.mark.parametrize("kind", HARD)
def test_measuring_every_pair_gives_the_same_answers(kind, monkeypatch):
    X, Q = hard_case(kind, 333, 9, 11)
    answers = []
    for setup in (-np.inf, np.inf):
        monkeypatch.setattr(scan, "SCREEN_SETUP", setup)
        nearest = [part for k in (3, 70) for part in Index(X).query(Q, k)]
        within = Index(X).query_radius(Q, nearest[0][:, -1])
        answers.append([*nearest, *map(np.concatenate, within)])
    assert_same(*answers)


@pytest.mark.parametrize("levels", [2, 3, 40])
def test_a_large_tree_of_few_distinct_values_on_each_axis(levels, monkeypatch):
    """Splits then fall on runs of equal values, and leave some parts empty."""
    monkeypatch.setattr(tree_build, "BYTES_PER_PART", 1 << 15)
    rng = np.random.default_rng(0)
    X = rng.integers(levels, size=(40_000, 2)) * 1.0
    X = np.column_stack([X, 1 + np.arange(len(X)) * 2.0**-52])
    index, Q = Index(X, algorithm="kd_tree"), rng.random((40, 3)) * levels
    np.testing.assert_array_equal(index.rows, X)
    assert_nearest(index.query(Q, 5), all_distances(Q, X))


@pytest.mark.parametrize("kind", HARD)
def test_one_sorted_column_gives_the_scans_answers(kind):
    X, Q = hard_case(kind, 3001, 75, 1)
    Q = np.vstack([Q, [[X.min() - 1.0], [X.max() + 1.0]]])
    line, brute = Index(X).build(), Index(X, algorithm="brute")
    assert type(line._store.segments[0].engine) is LineEngine
    for _ in range(2):
        for k in (1, 7, 40, len(line)):
            nearest = brute.query(Q, k)
            assert_same(line.query(Q, k), nearest)
            assert_same(line.query(Q[:1], k), (part[:1] for part in nearest))
            within = (index.query_radius(Q, nearest[0][:, -1])[1] for index in (line, brute))
            np.testing.assert_array_equal(*map(np.concatenate, within))
        np.testing.assert_array_equal(line.rows, brute.rows)
        for index in (line, brute):
            index.remove(index.ids[::5])
            index.add(X[:20])
