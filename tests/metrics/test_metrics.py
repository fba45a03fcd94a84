"""The remaining metrics against SciPy and scikit-learn, and their special cases."""

from fractions import Fraction

import numpy as np
import pytest
from oracles import HARD, all_distances, assert_nearest, assert_same, hard_case
from sklearn.metrics.pairwise import haversine_distances

from nearkin import Index
from nearkin.metrics.general import BOOLEAN_NAMES, SCIPY_NAMES

FLOAT64 = [kind for kind in HARD if kind not in ("float32", "bytes")]


def both_algorithms(X, Q, k, metric, **options):
    found = Index(X, metric, algorithm="brute", **options).query(Q, k)
    assert_same(Index(X, metric, algorithm="kd_tree", **options).query(Q, k), found)
    return found


@pytest.mark.parametrize("kind", FLOAT64)
@pytest.mark.parametrize("name", ["sqeuclidean", "seuclidean", "mahalanobis", "weighted"])
def test_linear_metrics(name, kind):
    X, Q = hard_case(kind, 900, 40, 11)
    rng = np.random.default_rng(0)
    mixing = rng.normal(size=(30, 11))
    metric, params = {
        "sqeuclidean": ("sqeuclidean", {}),
        "seuclidean": ("seuclidean", {"V": rng.uniform(0.01, 100, 11)}),
        "mahalanobis": ("mahalanobis", {"VI": mixing.T @ mixing}),
        "weighted": ("minkowski", {"p": 1, "w": rng.integers(4, size=11)}),
    }[name]
    found = both_algorithms(X, Q, 6, metric, metric_params=params)
    assert_nearest(found, all_distances(Q, X, metric, **params))


def test_variances_default_to_those_of_the_rows():
    X, Q = hard_case("gaussian", 300, 20, 11)
    truth = all_distances(Q, X, "mahalanobis", VI=np.linalg.inv(np.cov(X.T)))
    units = np.logspace(-8, 8, 11)
    assert_nearest(
        Index(X * units, "mahalanobis", algorithm="brute").query(Q * units, 3), truth, 1e-9
    )
    truth = all_distances(Q, X, "seuclidean", V=X.var(axis=0, ddof=1))
    assert_nearest(Index(X, "seuclidean", algorithm="brute").query(Q, 3), truth)


@pytest.mark.parametrize(
    "kind", [kind for kind in FLOAT64 if kind not in ("constant", "grid", "offset")]
)
@pytest.mark.parametrize("metric", ["cosine", "correlation"])
def test_angles(metric, kind):
    X, Q = hard_case(kind, 900, 40, 13)
    found = both_algorithms(X, Q, 6, metric)
    assert_nearest(found, all_distances(Q, X, metric), atol=1e-14)
    assert (found[0][:10, 0] == 0).all()


def test_small_angles_do_not_cancel():
    X, Q = hard_case("offset", 200, 1, 13)
    query = [Fraction(value) for value in Q[0]]

    def half_sine_squared(row):  # equals 1 - cosine, to far more digits than are compared
        row = [Fraction(value) for value in row]
        dot, qq, rr = (
            sum(a * b for a, b in zip(*pair, strict=True))
            for pair in ((query, row), (query, query), (row, row))
        )
        return float(1 - dot * dot / (qq * rr)) / 2

    truth = np.array([[half_sine_squared(row) for row in X]])
    assert_nearest(both_algorithms(X, Q, 5, "cosine"), truth, rtol=1e-5)


@pytest.mark.parametrize(("metric", "flat"), [("cosine", 0.0), ("correlation", 0.1)])
def test_rows_without_a_direction(metric, flat):
    X = np.array([[1.0, 2, 4], [flat] * 3, [-1, -2, -4]])
    distances, ids = both_algorithms(X, X[:2], 3, metric)
    np.testing.assert_allclose(distances, [[0, 1, 2], [0, 1, 1]])
    assert ids.tolist() == [[0, 1, 2], [1, 0, 2]]


@pytest.mark.parametrize("spread", [1.0, 1e-9])
def test_haversine(spread):
    rng = np.random.default_rng(0)
    X, Q = (rng.uniform(-1, 1, (rows, 2)) * (1.5, 3) * spread + 0.05 for rows in (3000, 50))
    for k in (5, 3000):
        assert_nearest(both_algorithms(X, Q, k, "haversine"), haversine_distances(Q, X), 1e-9)


def test_haversine_at_the_poles_and_the_date_line():
    X = np.radians([[90, 0], [90, 120], [0, 179.5], [0, -179.5], [0, 170], [-90, 10]])
    distances, ids = both_algorithms(X, np.radians([[90, -45], [0, 180]]), 6, "haversine")
    assert [set(row) for row in ids[:, :2]] == [{0, 1}, {2, 3}]
    np.testing.assert_allclose(
        np.degrees(distances[:, [0, 1, 5]]), [[0, 0, 180], [0.5, 0.5, 90]], atol=1e-12
    )


def test_haversine_refuses_degrees():
    with pytest.raises(ValueError, match="radians"):
        Index([[48.86, 2.35], [51.51, -0.13]], "haversine")
    with pytest.raises(ValueError, match="radians"):
        Index([[0.8, 0.04]], "haversine").query([[51.51, -0.13]])


@pytest.mark.parametrize("kind", FLOAT64)
def test_nan_euclidean(kind):
    X, Q = hard_case(kind, 500, 40, 10)
    rng = np.random.default_rng(0)
    for rows in (X, Q):
        rows[rng.random(rows.shape) < 0.5] = np.nan
    squares = (Q[:, None] - X) ** 2
    shared = (~np.isnan(squares)).sum(axis=2)
    truth = np.where(shared, np.sqrt(np.nansum(squares, axis=2) * 10 / shared.clip(1)), np.inf)
    index = Index(X, "nan_euclidean")
    assert_nearest(index.query(Q, 5), truth)
    assert_nearest(index.query(Q[:2], 500), truth[:2])


def test_a_large_power_neither_overflows_nor_vanishes():
    for unit in (1e-100, 1e100):
        distances, ids = Index(
            np.array([[0, 5], [3, 3]]) * unit, "minkowski", p=50, algorithm="brute"
        ).query([[0, 0]], 2)
        np.testing.assert_allclose(distances / unit, [[3 * 2 ** (1 / 50), 5]])
        assert ids.tolist() == [[1, 0]]


def test_hamming_over_codes():
    rng = np.random.default_rng(0)
    X, Q = rng.integers(3, size=(800, 21)), rng.integers(4, size=(40, 21))
    assert_nearest(both_algorithms(X, Q, 5, "hamming"), all_distances(Q, X, "hamming"))
    assert_nearest(Index(X % 2, "hamming").query(Q, 5), all_distances(Q, X % 2, "hamming"))


def test_hamming_over_strings():
    index = Index(["karolin", "kathrin", "kerstin", "käröliñ"], "hamming")
    assert_same(index.query(["karolin"], 4), ([[0, 3 / 7, 3 / 7, 3 / 7]], [[0, 1, 2, 3]]))
    with pytest.raises(ValueError, match="equal length"):
        Index(["one", "three"], "hamming")


@pytest.mark.parametrize("metric", SCIPY_NAMES)
def test_scipy_names(metric):
    rng = np.random.default_rng(0)
    X, Q = rng.random((1500, 30)), rng.random((9, 30))
    if metric in BOOLEAN_NAMES:
        X, Q = X < 0.5, Q < 0.5
    assert_nearest(Index(X, metric).query(Q, 4), all_distances(Q, X, metric))


def test_callable_and_precomputed():
    X, Q = hard_case("gaussian", 60, 9, 3)
    truth = all_distances(Q, X, "manhattan")
    index = Index(X, lambda a, b, scale: scale * abs(a - b).sum(), metric_params={"scale": 2})
    assert_nearest(index.query(Q, 4), 2 * truth)
    assert_nearest(Index(all_distances(X, X), "precomputed").query(truth, 4), truth)
    with pytest.raises(ValueError, match="NaN"):
        Index(X, lambda a, b: np.nan).query(Q)


@pytest.mark.parametrize(
    ("metric", "options", "cause"),
    [
        ("euclidian", {}, "Unknown metric"),
        ("minkowski", {"p": 0}, "greater than 0"),
        ("minkowski", {"metric_params": {"w": [1, -1]}}, "negative"),
        ("minkowski", {"metric_params": {"w": [1]}}, "shape"),
        ("euclidean", {"metric_params": {"V": [1, 1]}}, "no parameter"),
        ("seuclidean", {"metric_params": {"V": [1, 0]}}, "positive"),
        ("mahalanobis", {"metric_params": {"VI": [[1, 2], [2, 1]]}}, "semi-definite"),
        ("canberra", {"algorithm": "kd_tree"}, "KD-tree cannot"),
        ("precomputed", {}, "square"),
    ],
)
def test_bad_metrics_are_refused(metric, options, cause):
    with pytest.raises(ValueError, match=cause):
        Index(np.ones((3, 2)), metric, **options)


def test_scipy_metrics_where_their_formulas_break_down():
    X = np.random.default_rng(0).random((200, 3))
    assert Index(X, "jensenshannon").query(X * 3)[1].ravel().tolist() == list(range(200))
    assert Index([[0, 0], [1, 1]], "braycurtis").query([[0, 0]], 2)[0].tolist() == [[0, 1]]
    assert Index([[0, 0], [1, 1]], "russellrao").query([[0, 0]], 2)[0].tolist() == [[1, 1]]


def test_a_metric_owns_its_parameters():
    weights = np.ones(2)
    index = Index([[1, 1]], "canberra", metric_params={"w": weights})
    weights[:] = 100
    assert index.query([[3, 1]])[0] == 0.5


@pytest.mark.parametrize("kind", ["gaussian", "grid", "heavy tails", "float32", "bytes"])
@pytest.mark.parametrize("metric", ["canberra", "braycurtis"])
def test_ratios(metric, kind):
    X, Q = hard_case(kind, 700, 20, 13)
    assert_nearest(Index(X, metric).query(Q, 6), all_distances(Q, X, metric))
    weights = np.arange(13.0)
    found = Index(X, metric, metric_params={"w": weights}).query(Q, 6)
    assert_nearest(found, all_distances(Q, X, metric, w=weights))
