import numpy as np
import pytest
from oracles import all_distances, hard_case
from scipy import sparse
from scipy.stats import entropy
from sklearn.datasets import load_digits
from sklearn.manifold import trustworthiness

from nearkin import TSNE, Index, KNeighborsClassifier
from nearkin.reduce.tsne import descent, neighbours

DIGITS, LABELS = load_digits(return_X_y=True)


@pytest.fixture(scope="module")
def model():
    return TSNE(random_state=0).fit(DIGITS[:1600])


@pytest.mark.parametrize("kind", ["gaussian", "tiny", "huge", "heavy tails", "far clusters"])
@pytest.mark.parametrize("perplexity", [2, 30])
def test_shares_are_gaussian_with_the_asked_perplexity(kind, perplexity):
    X, _ = hard_case(kind, 300, 1, 6)
    distances = Index(X).query(None, 3 * perplexity)[0]
    shares = neighbours.shares_of(distances, perplexity).astype(float)
    np.testing.assert_allclose(np.exp(entropy(shares, axis=1)), perplexity, 1e-3)
    if kind == "gaussian":
        slopes = np.log(shares[:, 1:3] / shares[:, :1]) / (
            distances[:, 1:3] ** 2 - distances[:, :1] ** 2
        )
        is_clear = (shares[:, 2] > 1e-30) & (shares[:, 1] < 0.99 * shares[:, 0])
        np.testing.assert_allclose(*slopes[is_clear].T, 1e-3)


@pytest.mark.parametrize(("dimensions", "least"), [(1, 0.975), (2, 0.99), (3, 0.994)])
def test_digits_keep_their_neighbours(dimensions, least):
    points = TSNE(dimensions, random_state=0).fit_transform(DIGITS)
    assert (points.shape, points.dtype) == ((len(DIGITS), dimensions), np.float32)
    assert trustworthiness(DIGITS, points) > least


@pytest.mark.parametrize(
    ("rows", "reached_by_peers"),
    [(DIGITS[:50], 0.14), (np.random.default_rng(0).normal(size=(500, 30)), 2.01)],
)
def test_a_map_recovers_from_collapsing_under_exaggeration(rows, reached_by_peers):
    assert TSNE(random_state=0, n_init=3).fit(rows).kl_divergence_ < 1.05 * reached_by_peers


def test_threads_change_nothing(model):
    for n_jobs in (1, 3):
        np.testing.assert_array_equal(
            TSNE(random_state=0, n_jobs=n_jobs).fit_transform(DIGITS[:1600]), model.embedding_
        )


def test_renumbering_rows_keeps_the_map(model, monkeypatch):
    monkeypatch.setattr(descent, "FEWEST_TO_REORDER", 10)
    other = TSNE(random_state=0).fit(DIGITS[:1600])
    assert other.kl_divergence_ == pytest.approx(model.kl_divergence_, 0.03)
    assert trustworthiness(DIGITS[:1600], other.embedding_) > 0.99


def test_new_rows_land_among_their_own(model):
    before, points = model.embedding_.copy(), model.transform(DIGITS[1600:])
    assert KNeighborsClassifier().fit(before, LABELS[:1600]).score(points, LABELS[1600:]) > 0.93
    np.testing.assert_array_equal(model.transform(DIGITS[-1:]), points[-1:])
    np.testing.assert_array_equal(model.transform(DIGITS[:1600]), before)


def test_restarts_keep_the_lowest_divergence():
    finals = []
    options = {"init": "random", "random_state": 0, "max_iter": 300}
    best = TSNE(
        n_init=4, callback=lambda step, kl, _: step == 300 and finals.append(kl), **options
    ).fit(DIGITS[:200])
    assert len(set(finals)) == 4
    assert best.kl_divergence_ == min(finals)
    assert TSNE(**options).fit(DIGITS[:200]).kl_divergence_ == finals[0]


def test_the_divergence_falls_along_a_run():
    X, seen = np.random.default_rng(0).normal(size=(300, 5)), {}
    TSNE(random_state=0, callback=lambda step, value, _: seen.update({step: value})).fit(X)
    assert seen[250] > seen[300] > seen[500] > seen[750]


def test_a_callback_can_stop_the_run():
    assert TSNE(callback=lambda step, kl, points: step >= 100).fit(DIGITS[:100]).n_iter_ == 100


def test_precomputed_and_sparse_input_give_the_same_map():
    X, options = DIGITS[:150], {"init": "random", "random_state": 0, "perplexity": 10}
    expected = TSNE(**options).fit_transform(X)
    np.testing.assert_array_equal(
        TSNE(metric="precomputed", **options).fit_transform(all_distances(X, X)), expected
    )
    np.testing.assert_array_equal(TSNE(**options).fit_transform(sparse.csr_array(X)), expected)


@pytest.mark.parametrize("kind", ["constant", "duplicates", "huge", "tiny", "heavy tails"])
@pytest.mark.parametrize("rows", [2, 33, 500])
def test_hard_rows_give_a_finite_map(kind, rows):
    X, Q = hard_case(kind, rows, 3, 4)
    model = TSNE(perplexity=min(rows - 1, 30), random_state=0).fit(X)
    assert np.isfinite(
        [*model.embedding_.ravel(), model.kl_divergence_, *model.transform(Q).ravel()]
    ).all()


@pytest.mark.parametrize(
    ("options", "rows", "cause"),
    [
        ({}, DIGITS[:30], r"perplexity \(30.0\) must be less than n_samples \(30\)"),
        ({"n_components": 50}, DIGITS[:99], "1, 2 or 3"),
        ({}, DIGITS[:99] * np.nan, "NaN"),
        ({"init": np.zeros((98, 2))}, DIGITS[:99], "init must be"),
        ({"learning_rate": 0}, DIGITS[:99], "learning_rate"),
    ],
)
def test_bad_requests(options, rows, cause):
    with pytest.raises(ValueError, match=cause):
        TSNE(**options).fit(rows)


@pytest.mark.parametrize("separation", [0, 3])
def test_near_blocks_find_most_neighbours(separation, monkeypatch):
    monkeypatch.setattr(neighbours, "MOST_FOR_EXACT", 1000)
    monkeypatch.setattr(neighbours, "BLOCK_ROWS", 100)
    rng = np.random.default_rng(0)
    X = (
        rng.normal(size=(8000, 12))
        + rng.normal(size=(20, 12))[rng.integers(20, size=8000)] * separation
    )
    index = Index(X, algorithm="brute")
    exact, rough = (
        neighbours.neighbour_shares(index, 30, 10, is_exact, None)[0] for is_exact in (True, False)
    )
    np.testing.assert_array_equal(exact, index.query(None, 30)[1])
    assert 0.95 <= (rough[:, :, None] == exact[:, None]).sum() / exact.size < 1
