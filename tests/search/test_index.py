"""Input handling, updates, memory and planning."""

import pickle
import sys
import tracemalloc

import numpy as np
import pytest
from oracles import all_distances, assert_nearest, assert_same, hard_case
from scipy import sparse

from nearkin import Index

GOOD = np.arange(12.0).reshape(4, 3)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ([[0, 1, 2], [3, np.nan, 5]], "NaN, first in row 1, column 1"),
        (np.ma.masked_equal(GOOD, 4), "NaN"),
        (np.array([[0, -np.inf, 2]], np.float32), "infinity"),
        ([], "empty"),
        (np.empty((0, 3)), "empty"),
        ([[1, 2, 3], [4, 5]], "ragged"),
        ([1, 2, 3], "2-D"),
        (np.ones((2, 3, 1)), "2-D"),
        ([["a", "b", "c"]], "numbers"),
        ([[1j, 0, 0]], "Complex"),
        ([[1e160, 0, 0]], "overflow"),
    ],
)
def test_bad_rows_are_refused_by_name(data, cause):
    for call in (
        Index,
        Index(GOOD).query,
        Index(GOOD).add,
        lambda Q: Index(GOOD).query_radius(Q, 1),
    ):
        with pytest.raises(ValueError, match=cause):
            call(data)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda index: index.query([[1, 2]]), "2 features"),
        (lambda index: index.query(GOOD, 5), "k=5 is more than the 4 rows"),
        (lambda index: index.query(None, 4), "besides the query"),
        (lambda index: index.query(GOOD, 0), "positive integer"),
        (lambda index: index.query(GOOD, 1.5), "positive integer"),
        (lambda index: index.query_radius(GOOD, -1), "negative"),
        (lambda index: index.query_radius(GOOD, np.nan), "NaN"),
        (lambda index: index.query_radius(GOOD, [1, 2]), "each of the 4 queries"),
        (lambda index: index.remove([0, 4]), "no row with id 4"),
        (lambda index: index.remove([0.5]), "integers"),
        (lambda index: Index(GOOD * 1e-200), "underflow"),
        (lambda index: Index(GOOD, algorithm="fast"), "algorithm"),
        (lambda index: Index(GOOD, n_jobs=0), "n_jobs"),
        (lambda index: Index(GOOD, device="tpu"), "device"),
    ],
)
def test_bad_requests_change_nothing(call, cause):
    index = Index(GOOD)
    with pytest.raises(ValueError, match=cause):
        call(index)
    assert index.query(GOOD)[1].ravel().tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i4", "i8", "f2", ">f8", "O"])
def test_any_dtype_and_layout(dtype):
    X, Q = hard_case("grid", 200, 9, 10)
    X, Q = np.asfortranarray(X.astype(dtype))[::-1, ::2], Q.astype(dtype)[:, ::2]
    assert_nearest(Index(X).query(Q, 4), all_distances(Q, X))


@pytest.mark.parametrize("algorithm", ["kd_tree", "brute"])
@pytest.mark.parametrize("kind", ["gaussian", "bytes"])
def test_the_index_owns_its_rows(kind, algorithm):
    X, Q = hard_case(kind, 300, 9, 8)
    index, original = Index(X, algorithm=algorithm), X.copy()
    X[:] = 0
    assert_nearest(index.query(Q, 3), all_distances(Q, original))
    np.testing.assert_array_equal(index.rows, original)


@pytest.mark.parametrize("kind", ["gaussian", "duplicates", "grid"])
@pytest.mark.parametrize(
    ("algorithm", "form"), [("kd_tree", np.array), ("brute", np.array), ("auto", sparse.csr_array)]
)
def test_adding_and_removing_keeps_ids(kind, algorithm, form):
    rng = np.random.default_rng(1)
    X, Q = hard_case(kind, 3000, 12, 5)
    index, alive, used = Index(form(X[:500]), algorithm=algorithm), np.arange(500), 500
    for step in range(40):
        if step % 3:
            count = rng.choice([1, 2, 150])
            assert index.add(X[used : used + count]).tolist() == list(range(used, used + count))
            alive, used = np.append(alive, range(used, used + count)), used + count
        else:
            gone = rng.choice(alive, rng.choice([1, len(alive) // 4]), replace=False)
            index.remove(gone)
            alive = np.setdiff1d(alive, gone)
        if step % 10 == 9:
            index = pickle.loads(pickle.dumps(index))
        truth = all_distances(Q, X[alive])
        expected = alive[truth.argsort(kind="stable")[:, :7]]
        assert_same(
            [index.query(Q, 7)[1], index.query(Q[:1], 7)[1], index.ids],
            [expected, expected[:1], alive],
        )
        assert_same([index.query_radius(Q, 1.5, count_only=True)], [(truth <= 1.5).sum(axis=1)])
    assert_same(
        [index.query(None, 2)[1]], [alive[Index(X[alive], algorithm="brute").query(None, 2)[1]]]
    )


def test_an_emptied_index_fills_again():
    index = Index(GOOD)
    index.remove(index.ids)
    with pytest.raises(ValueError, match="empty"):
        index.query_radius(GOOD, 1)
    assert index.add(GOOD[:1]).tolist() == [4]
    assert index.query(GOOD[:1])[1].tolist() == [[4]]


def test_single_updates_leave_the_bulk_alone():
    X, Q = hard_case("gaussian", 5000, 200, 3)
    index = Index(X)
    bulk = index._store.segments[0]
    for row, old in zip(Q, range(200), strict=True):
        index.add([row])
        index.remove([old])
    assert index._store.segments[0] is bulk
    assert len(index._store.segments) <= 6


def traced(call):
    """Return the bytes that a call's result holds, and the most that the call used."""
    call()  # compile first
    tracemalloc.start()
    result = call()
    sizes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    del result
    return sizes


@pytest.mark.parametrize("algorithm", ["kd_tree", "brute"])
@pytest.mark.parametrize("width", [1, 3, 5, 50])
@pytest.mark.parametrize("kind", ["gaussian", "float32", "bytes"])
def test_an_index_is_little_larger_than_its_rows(kind, width, algorithm):
    X, _ = hard_case(kind, 60_000, 1, width)
    held, _ = traced(lambda: Index(X, algorithm=algorithm, n_jobs=1))
    assert held <= 1.5 * X.nbytes + 8 * len(X)


def test_scratch_memory_ignores_queries_times_rows():
    X, Q = hard_case("gaussian", 30_000, 10_000, 20)
    index = Index(X, n_jobs=2)
    held, peak = traced(lambda: index.query(Q, 5))
    assert peak - held < 2e6


def test_the_planner_looks_at_the_data_not_the_width():
    rng = np.random.default_rng(0)
    plane = rng.normal(size=(100_000, 2)) @ rng.normal(size=(2, 24))
    assert Index(plane).algorithm == "kd_tree"
    assert Index(rng.normal(size=plane.shape)).algorithm == "brute"


def test_copies_are_stored_once():
    X = np.zeros((200_000, 3))
    X[::1000] = np.arange(600).reshape(200, 3) + 1
    index = Index(X)
    assert index._store.segments[0].engine.count == 201
    assert index.query([[0, 0, 0]], 3)[1].tolist() == [[1, 2, 3]]


def test_a_missing_gpu_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.delitem(sys.modules, "nearkin.search.gpu.card", raising=False)
    with pytest.raises(ValueError, match=r"needs torch.*pip install 'nearkin\[gpu\]'"):
        Index(GOOD, device="cuda")


@pytest.mark.parametrize("algorithm", ["brute", "kd_tree"])
def test_repeated_queries_are_searched_once(algorithm, monkeypatch):
    rng = np.random.default_rng(0)
    X, Q = (rng.integers(6, size=(rows, 3)) / 1.0 for rows in (600, 20_000))
    index, truth = Index(X, algorithm=algorithm), all_distances(Q, X)
    index.remove([0, 5])
    truth[:, [0, 5]] = np.inf
    asked, searcher = [], index._store.searcher
    monkeypatch.setattr(
        index._store, "searcher", lambda rows, k: asked.append(len(rows)) or searcher(rows, k)
    )
    order = np.argsort(truth, kind="stable")
    assert_same(index.query(Q, 9), (np.sort(truth)[:, :9], order[:, :9]))
    for radius in (0, 1.5, 9.0):
        counts = (truth <= radius).sum(axis=1)
        np.testing.assert_array_equal(index.query_radius(Q, radius, count_only=True), counts)
        distances, ids = index.query_radius(Q[:3000], radius)
        assert [each.tolist() for each in ids] == [
            row[:count].tolist() for row, count in zip(order[:3000], counts, strict=False)
        ]
        np.testing.assert_array_equal(distances[7], truth[7, ids[7]])
    assert max(asked) <= 6**3
    radii = np.arange(len(Q)) % 3
    counts = (truth <= radii[:, None]).sum(axis=1)
    np.testing.assert_array_equal(index.query_radius(Q, radii, count_only=True), counts)


def test_a_self_query_on_repeated_rows_leaves_each_own_id_out():
    X = np.random.default_rng(0).integers(9, size=(700, 2))
    truth = all_distances(X, X) + np.diag(np.full(len(X), np.inf))
    order, index = np.argsort(truth, kind="stable"), Index(X)
    assert_same(index.query(None, 6), (np.sort(truth)[:, :6], order[:, :6]))
    for row, ids in enumerate(index.query_radius(None, 1)[1]):
        np.testing.assert_array_equal(ids, order[row, : (truth[row] <= 1).sum()])


def test_a_callable_tells_the_two_zeros_apart_in_any_batch():
    def turn(a, b):
        return abs(np.arctan2(a[1], a[0]) - np.arctan2(b[1], b[0]))

    sides, zeros = [[-1, 0.1], [-1, -0.1]], np.tile([[-1, 0.0], [-1, -0.0]], (200, 1))
    assert Index(sides, turn).query(zeros)[1].ravel().tolist() == [0, 1] * 200
    assert Index(zeros, turn).query(sides)[1].ravel().tolist() == [0, 1]


@pytest.mark.parametrize("is_built", [False, True])
@pytest.mark.parametrize("copies", [1, 4])
def test_a_removed_region_leaves_no_hole_in_a_tree(is_built, copies):
    X = np.random.default_rng(0).normal(size=(20_000, 2)).repeat(copies, axis=0)
    index, Q = Index(X), X[X[:, 0] > 1][:20]
    if is_built:
        index.build().remove(np.arange(0, len(X), 9))
        assert index._store.segments[0].removed  # scattered ones are not worth a new tree
    index.remove(index.ids[X[index.ids, 0] > 1])
    truth = np.where(np.isin(np.arange(len(X)), index.ids), all_distances(Q, X), np.inf)
    assert_nearest(index.query(Q, 3), truth)
    assert not index._store.segments[0].removed
