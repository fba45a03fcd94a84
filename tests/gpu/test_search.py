"""The card gives the answers of the processor, bit for bit."""

import pickle

import numpy as np
import pytest
from oracles import HARD, all_distances, assert_nearest, assert_same, hard_case
from scipy import sparse

from nearkin import Index
from nearkin.search.gpu import card, engine


@pytest.fixture
def launches(monkeypatch):
    """List whether each launch used the codes, how many rows it took, and what it returned."""
    seen, screen = [], card.Card.screen

    def noting(self, queries, rows, p, limits, code_limits):
        pairs = screen(self, queries, rows, p, limits, code_limits)
        seen.append((code_limits is not None, len(rows.coordinates), pairs))
        return pairs

    monkeypatch.setattr(card.Card, "screen", noting)
    return seen


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev"])
@pytest.mark.parametrize("kind", HARD)
def test_hard_rows(kind, metric, scale):
    X, Q = hard_case(kind, 301 * scale, 7 * scale, 19)
    found = Index(X, metric, device="cuda").query(Q, 5)
    assert_nearest(found, all_distances(Q, X, metric))
    assert_same(found, Index(X, metric).query(Q, 5))


@pytest.mark.parametrize(
    ("rows", "queries", "width", "k"),
    [(1, 1, 1, 1), (33, 2, 3, 33), (200, 131, 64, 1), (150, 3, 300, 70), (4999, 5, 40, 9)],
)
def test_shapes_that_fit_no_tile(rows, queries, width, k, scale):
    X, Q = hard_case("float32", rows * scale, queries, width)
    assert_nearest(Index(X, device="cuda").query(Q, k), all_distances(Q, X))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "metric", ["sqeuclidean", "cosine", "correlation", "seuclidean", "mahalanobis", "haversine"]
)
def test_metrics_that_rank_as_euclidean(metric, dtype, scale):
    width = 2 if metric == "haversine" else 6
    X, Q = (part.astype(dtype) for part in hard_case("decimal grid", 200 * scale, 9, width))
    assert_same(Index(X, metric, device="cuda").query(Q, 6), Index(X, metric).query(Q, 6))


@pytest.mark.parametrize("kind", ["gaussian", "float32", "bytes"])
def test_queries_unlike_the_rows(kind, scale):
    X, Q = hard_case(kind, 200 * scale, 5, 20)
    index = Index(X, device="cuda")
    for queries in (Q + 0.123456789, Q * 1e3 - 5e4, Q + np.float64(1e60), Q * np.float64(1e30)):
        assert_same(index.query(queries, 4), Index(X).query(queries, 4))


@pytest.mark.parametrize("kind", ["decimal grid", "duplicates", "float32"])
def test_radius_self_queries_and_changes(kind, scale):
    X, Q = hard_case(kind, 130 * scale, 9, 6)
    index, twin = Index(X, device="cuda"), Index(X)
    for each in (index, twin):
        each.add(Q)
        each.remove([0, 7, len(X)])
    assert_same(index.query(None, 3), twin.query(None, 3))
    assert_same(pickle.loads(pickle.dumps(index)).query(Q[:1], 3), twin.query(Q[:1], 3))
    for radius in (twin.query(Q, 8)[0][:, -1], 0, np.inf):
        found, expected = (each.query_radius(Q, radius) for each in (index, twin))
        assert_same(map(np.concatenate, found), map(np.concatenate, expected))


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_a_full_buffer_loses_nothing(metric, launches, monkeypatch):
    monkeypatch.setattr(card, "CAPACITY", 50)
    X = np.linspace(1, 0, 150)[:, None] * np.ones(5)  # each row beats all before it
    Q = -np.random.default_rng(0).random((6, 5))
    assert_nearest(Index(X, metric, device="cuda").query(Q, 4), all_distances(Q, X, metric))
    assert any(pairs is None for *_, pairs in launches)


def test_too_many_hits_lose_nothing(launches, monkeypatch):
    monkeypatch.setattr(card, "CAPACITY", 40)
    X, Q = hard_case("gaussian", 600, 6, 5)
    counts = Index(X, device="cuda").query_radius(Q, 1.2, count_only=True)
    assert_same([counts], [(all_distances(Q, X) <= 1.2).sum(axis=1)])
    assert launches[0][2] is None


@pytest.mark.parametrize("resident", [0, 2])
def test_rows_that_do_not_fit_are_streamed(resident, monkeypatch, tmp_path):
    monkeypatch.setattr(engine, "UPLOAD_BYTES", 200_000)
    free = engine.SPARE_BYTES + resident * engine.UPLOAD_BYTES
    monkeypatch.setattr(card.Card, "free_bytes", lambda _: free)
    X, Q = hard_case("gaussian", 5000, 6, 8)
    np.save(tmp_path / "rows.npy", X.astype(np.float16))
    rows = np.load(tmp_path / "rows.npy", mmap_mode="r")
    index = Index(rows, device="cuda")
    kept = [block is not None for _, block in index._store.segments[0].engine.blocks]
    assert kept == [True] * resident + [False] * (5 - resident)
    assert_nearest(index.query(Q, 3), all_distances(Q, rows))


@pytest.mark.parametrize(("kind", "suits_codes"), [("gaussian", True), ("far clusters", False)])
def test_the_screens_rule_out_nearly_all(kind, suits_codes, launches, monkeypatch):
    monkeypatch.setattr(
        engine.GpuEngine, "guess", lambda *_: None
    )  # so that it takes many launches
    X, Q = hard_case(kind, 12_000, 2, 16)
    assert_nearest(Index(X, device="cuda").query(Q, 2), all_distances(Q, X))
    with_codes, count, pairs = launches[-1]
    assert with_codes == suits_codes
    assert len(pairs.rows) + pairs.in_vain < count * len(Q) / 100


def test_what_the_card_lacks_is_named():
    X = np.eye(4)
    for message, options in {
        "the hamming metric": {"metric": "hamming"},
        "the minkowski metric": {"metric": "minkowski", "p": 3},
        "the nan_euclidean metric": {"metric": "nan_euclidean"},
        "the callable metric": {"metric": np.dot},
        "only scans": {"algorithm": "kd_tree"},
    }.items():
        with pytest.raises(ValueError, match=message):
            Index(X, device="cuda", **options)
    with pytest.raises(ValueError, match="sparse rows"):
        Index(sparse.csr_array(X), device="cuda")
