import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import decomposition
from threadpoolctl import threadpool_info, threadpool_limits

from nearkin import PCA, load, save
from nearkin.reduce import axes, eigen


def spread_rows(shape, seed=0):
    rng, size = np.random.default_rng(seed), min(shape)
    directions = np.linalg.qr(rng.normal(size=(shape[1], size)))[0].T
    return rng.normal(size=(shape[0], size)) * np.geomspace(10, 0.1, size) @ directions + 5


def assert_same_fit(ours, theirs, X, tolerance=1e-8):
    for name in (
        "components_",
        "explained_variance_",
        "explained_variance_ratio_",
        "singular_values_",
        "mean_",
        "noise_variance_",
    ):
        np.testing.assert_allclose(
            getattr(ours, name), getattr(theirs, name), tolerance, tolerance, err_msg=name
        )
    found = ours.transform(X)
    np.testing.assert_allclose(found, theirs.transform(X), atol=100 * tolerance)
    np.testing.assert_allclose(
        ours.inverse_transform(found), theirs.inverse_transform(found), atol=100 * tolerance
    )


@pytest.mark.parametrize("shape", [(500, 7), (40, 1500), (90, 90)])
@pytest.mark.parametrize("options", [{"n_components": 3, "whiten": True}, {"n_components": 0.9}])
@pytest.mark.parametrize("form", [np.array, np.asfortranarray, sparse.csr_array])
def test_every_shape_equals_a_full_svd(shape, options, form):
    X = spread_rows(shape)
    assert_same_fit(
        PCA(**options).fit(form(X)), decomposition.PCA(svd_solver="full", **options).fit(X), X
    )


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_iteration_equals_a_full_svd(form, monkeypatch):
    monkeypatch.setattr(axes, "MOST_FOR_GRAM", 10)
    X = spread_rows((500, 400))
    X[:, 0] += 1e6
    assert_same_fit(PCA(4).fit(form(X)), decomposition.PCA(4, svd_solver="full").fit(X), X, 1e-6)


@pytest.mark.parametrize("spectrum", [[5] * 6 + [4, 3, 2, 1], [5, 4], [5] * 200])
def test_iteration_finds_repeated_and_zero_values(spectrum, monkeypatch):
    monkeypatch.setattr(eigen, "MOST_FOR_DIRECT", 10)
    diagonal = np.pad(np.array(spectrum, float), (0, 200 - len(spectrum)))
    values, vectors = eigen.largest_eigenpairs(np.diag(diagonal), 8)
    np.testing.assert_allclose(values, diagonal[:8], atol=1e-8)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(8), atol=1e-6)


@pytest.mark.parametrize(("dtype", "offset"), [(np.float32, 1e4), (np.float64, 1e12)])
@pytest.mark.parametrize("shape", [(50_000, 3), (3000, 100), (60, 2000)])
def test_a_large_mean_spoils_nothing(dtype, offset, shape):
    X = (spread_rows(shape) + offset).astype(dtype)
    near = X.astype(float) - offset
    model, exact = PCA(3).fit(X), decomposition.PCA(3, svd_solver="full").fit(near)
    np.testing.assert_allclose(model.explained_variance_, exact.explained_variance_, 1e-4)
    np.testing.assert_allclose(model.transform(X), exact.transform(near), atol=0.02)
    assert model.transform(X).dtype == dtype


def test_axes_too_narrow_for_squares():
    rng, spreads = np.random.default_rng(0), np.array([1e6, 1, 1e-5])
    X = rng.normal(size=(5000, 3)) * spreads @ np.linalg.qr(rng.normal(size=(3, 3)))[0]
    np.testing.assert_allclose(PCA().fit(X).explained_variance_, spreads**2, 0.1)


@pytest.mark.parametrize("shape", [(50, 6), (6, 50)])
@pytest.mark.parametrize("rank", [0, 2])
def test_constant_and_rank_deficient_rows(shape, rank):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(shape[0], rank)) @ rng.normal(size=(rank, shape[1])) + 0.1
    model = PCA(whiten=True).fit(X)
    np.testing.assert_allclose(model.components_ @ model.components_.T, np.eye(6), atol=1e-12)
    np.testing.assert_allclose(
        model.transform(X).var(axis=0, ddof=1), np.arange(6) < rank, atol=1e-9
    )
    np.testing.assert_allclose(model.inverse_transform(model.transform(X)), X, atol=1e-12)
    assert model.explained_variance_ratio_.sum() == pytest.approx(min(rank, 1))


def test_partial_fit_equals_fit():
    X, model = spread_rows((700, 9)) + np.linspace(0, 50, 700)[:, None], PCA(4)
    for batch in (X[:1], X[1:3], sparse.csr_array(X[3:400]), X[400:]):
        model.partial_fit(batch)
    assert_same_fit(model, decomposition.PCA(4, svd_solver="full").fit(X), X)
    assert_same_fit(PCA(4).fit(X[:99]).partial_fit(X[99:]), model, X)
    with pytest.raises(ValueError, match="every batch"):
        PCA().fit(X[:5]).partial_fit(X)


@pytest.mark.parametrize(
    ("shape", "sizes"), [((5000, 9), [7, 300, 1500]), ((90, 400), [1, 20]), ((1400, 1100), [130])]
)
def test_partial_fit_is_right_whenever_it_is_read(shape, sizes, tmp_path):
    X, model, rng, done = spread_rows(shape) + 1e6, PCA(3), np.random.default_rng(0), 0
    while done < len(X):
        batch = X[done : (done := done + rng.choice(sizes))].copy()
        model.partial_fit(batch)
        batch[:] = np.nan
        if done >= len(X) or (done > 5 and rng.random() < 0.2):
            expected = np.linalg.svd(X[:done] - X[:done].mean(axis=0), compute_uv=False)[:3]
            np.testing.assert_allclose(model.singular_values_, expected, 1e-7)
            assert model.n_samples_ == len(X[:done])
        if rng.random() < 0.1:
            save(model, tmp_path / "pca.nk")
            model = load(tmp_path / "pca.nk")


def test_partial_fit_puts_off_neither_errors_nor_parameters():
    X, model = spread_rows((60, 5)), PCA(2)
    twin = pickle.loads(pickle.dumps(model.partial_fit(X[:30])))
    for value, cause in [(np.nan, "NaN"), (1e200, "overflows")]:
        with pytest.raises(ValueError, match=cause):
            model.partial_fit(np.full((2, 5), value))
    model.partial_fit(X[30:]).set_params(n_components=4)
    assert_same_fit(model, PCA(2).fit(X), X)
    assert_same_fit(twin, PCA(2).fit(X[:30]), X)
    with pytest.raises(ValueError, match="overflow float32"):
        PCA(2).partial_fit(X + 1e30).partial_fit(X.astype(np.float32))


def test_partial_fit_multiplies_integers_in_float64():
    X = np.random.default_rng(0).integers(1000, size=(300, 3000))
    assert_same_fit(PCA(5).partial_fit(X[:100]).partial_fit(X[100:]), PCA(5).fit(X), X, 1e-10)


def test_partial_fit_of_few_wide_rows_forms_no_matrix_of_columns(tmp_path):
    X, model = spread_rows((12, 200_000)), PCA(2)
    model.partial_fit(X[:5]).partial_fit(X[5:])
    save(model, tmp_path / "pca.nk")
    assert_same_fit(load(tmp_path / "pca.nk"), PCA(2).fit(X), X)


@pytest.mark.parametrize(("width", "count"), [(1, 1), (7, 7), (7, 1), (130, 9)])
@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-8), (np.float32, 1e-3)])
def test_likelihoods_and_inverses_equal_scikit_learns(width, count, whiten, dtype, tolerance):
    X = spread_rows((1200, width)).astype(dtype)
    ours = PCA(count, whiten=whiten).fit(X)
    theirs = decomposition.PCA(count, whiten=whiten, svd_solver="full").fit(X.astype(float))
    expected, scores = theirs.score_samples(X), theirs.transform(X).astype(dtype)
    for form in (np.array, sparse.csr_array):
        np.testing.assert_allclose(ours.score_samples(form(X)), expected, tolerance, tolerance)
    found = ours.inverse_transform(scores)
    assert found.dtype == dtype
    np.testing.assert_allclose(found, theirs.inverse_transform(scores), atol=tolerance)
    with pytest.raises(ValueError, match=f"PCA has {count} components"):
        ours.inverse_transform(np.ones((2, count + 1)))
    with pytest.raises(ValueError, match="NaN"):
        ours.inverse_transform(scores * np.nan)


def test_frames_in_and_out():
    frame = pd.DataFrame(spread_rows((20, 3)), range(5, 25), list("abc"))
    found = PCA(2).set_output(transform="pandas").fit_transform(frame)
    assert (list(found.columns), found.index[0]) == (["pca0", "pca1"], 5)


@pytest.mark.parametrize("shape", [(9, 4), (4, 9)])
@pytest.mark.parametrize(
    ("value", "cause"), [(np.nan, "NaN"), (np.inf, "infinity"), (1e200, "overflows")]
)
def test_bad_values_are_named(shape, value, cause):
    X = spread_rows(shape)
    X[2, 1] = value
    with pytest.raises(ValueError, match=cause):
        PCA().fit(X)


@pytest.mark.parametrize("shape", [(400_000, 30), (100, 120_000)])
def test_no_full_copy_is_made(shape):
    X = np.random.default_rng(0).random(shape)
    PCA(2).fit(X[:200, :50])
    tracemalloc.start()
    PCA(2, n_jobs=2).fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 3


def test_strided_views():
    X = spread_rows((5000, 30))
    for view in (X[:, :3], X[::2], X[:, ::-1]):
        np.testing.assert_array_equal(
            PCA(2).fit(view).transform(view), PCA(2).fit_transform(view.copy())
        )


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 1e-4), (np.float64, 1e-9)])
@pytest.mark.parametrize("strengths", [(90, 90, 90, 40, 9), (0,), (90,)])
def test_few_components_of_data_large_both_ways(strengths, dtype, rtol):
    """Repeated values, a flat spectrum on which blocks give up, and one that is flat after one."""
    rng = np.random.default_rng(0)
    sides = [np.linalg.qr(rng.normal(size=(n, len(strengths))))[0] for n in (1400, 1300)]
    X = (sides[0] * strengths @ sides[1].T + rng.normal(size=(1400, 1300)) / 100 + 100).astype(
        dtype
    )
    centred = X - X.mean(axis=0, dtype=float)
    pca = PCA(4).fit(X)
    truth = np.linalg.eigvalsh(centred.T @ centred)[::-1] / (len(X) - 1)
    np.testing.assert_allclose(pca.explained_variance_, truth[:4], rtol)
    np.testing.assert_allclose(pca.explained_variance_ratio_, truth[:4] / truth.sum(), rtol)
    np.testing.assert_allclose(pca.transform(X).var(axis=0, ddof=1, dtype=float), truth[:4], rtol)


def test_iteration_does_not_depend_on_the_unit():
    X = np.random.default_rng(0).normal(size=(1400, 1300)) * np.r_[30, 20, np.ones(1298)]
    np.testing.assert_allclose(
        *(PCA(2).fit(X * unit).components_ for unit in (1, 1e-90)), atol=1e-8
    )


@pytest.mark.parametrize("width", [1, 2, 7, 17, 33, 70])
def test_every_width_of_tile(width):
    X = np.random.default_rng(width).normal(size=(1001, width)) * np.arange(1, width + 1) + 1e6
    centred = X - X.mean(axis=0)
    for count in {1, (width + 1) // 2, width}:
        pca = PCA(count).fit(X)
        truth = np.linalg.svd(centred, compute_uv=False)[:count]
        np.testing.assert_allclose(pca.singular_values_, truth, 1e-9)
        np.testing.assert_allclose(pca.transform(X), centred @ pca.components_.T, atol=1e-7)


@pytest.mark.parametrize("count", [None, 5])
def test_narrow_axes_beside_constant_and_repeated_columns(count):
    rng, spreads = np.random.default_rng(0), [1e3, 1, 1e-3, 1e-6, 1e-8]
    X = rng.normal(size=(3000, 5)) * spreads @ np.linalg.qr(rng.normal(size=(5, 5)))[0]
    X = np.column_stack([X, X[:, 0], np.full(len(X), 0.1)])
    model, exact = PCA(count).fit(X), np.linalg.svd(X - X.mean(axis=0), compute_uv=False)
    np.testing.assert_allclose(model.singular_values_[:5], exact[:5], 1e-4)
    assert (model.singular_values_[5:] < 1e-10).all()
    np.testing.assert_allclose(
        model.components_ @ model.components_.T, np.eye(count or 7), atol=1e-12
    )


@pytest.mark.parametrize("noise", [1e-3, 1])
def test_tall_float32_rows_keep_their_narrow_axes(noise):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(9000, 3)) @ rng.normal(size=(3, 40)) + rng.normal(size=(9000, 40)) * noise
    X = X.astype(np.float32)
    exact = decomposition.PCA(9, svd_solver="full").fit(X.astype(float))
    np.testing.assert_allclose(PCA(9).fit(X).explained_variance_, exact.explained_variance_, 1e-5)


@pytest.mark.parametrize("scale", [1e-25, 1e-23, 1e18])
@pytest.mark.parametrize("shape", [(40_000, 12), (1400, 1400)])
def test_float32_whose_products_leave_its_range(scale, shape):
    rng = np.random.default_rng(0)
    X = rng.normal(size=shape) * np.append([3, 2], np.full(shape[1] - 2, 0.1))
    ours = PCA(2, whiten=True).fit((X * scale).astype(np.float32))
    theirs = decomposition.PCA(2, svd_solver="arpack", random_state=0).fit(X)
    np.testing.assert_allclose(ours.components_, theirs.components_, atol=1e-5)
    np.testing.assert_allclose(ours.singular_values_, theirs.singular_values_ * scale, 1e-5)
    assert ours.transform((X * scale).astype(np.float32)).std(axis=0) == pytest.approx(1, 1e-3)


def test_variances_out_of_range_are_refused():
    for fit in (PCA(2).fit, PCA(2).partial_fit):
        with pytest.raises(ValueError, match="underflow"):
            fit(spread_rows((50, 4)) * 1e-165)
        with pytest.raises(ValueError, match="overflow float32"):
            fit((spread_rows((50, 4)) * 1e30).astype(np.float32))


def test_sparse_rows_of_small_values_and_with_narrow_axes():
    X = sparse.random_array((1500, 500), density=0.02, rng=0, format="csr")
    expected = decomposition.PCA(5, svd_solver="full").fit(X.toarray()).components_
    np.testing.assert_allclose(PCA(5).fit(X * 1e-12).components_, expected, atol=1e-7)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 3)) * [1, 1e-4, 1e-9] @ np.linalg.qr(rng.normal(size=(3, 3)))[0]
    expected = np.linalg.svd(X - X.mean(axis=0), compute_uv=False)
    np.testing.assert_allclose(PCA().fit(sparse.csr_array(X)).singular_values_, expected, 1e-5)


def test_concurrent_fits_give_blas_its_threads_back():
    X = spread_rows((300, 60))
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(3) as pool:
        before = threadpool_info()
        list(pool.map(lambda _: PCA(30).fit(X), range(90)))
        assert threadpool_info() == before


@pytest.mark.parametrize("nudge", [0, 1e-9])
def test_wide_rows_that_repeat(nudge):
    X = spread_rows((6, 300))[np.arange(40) % 6]
    X[0, 0] += nudge
    found, lengths = PCA(20).fit(X), np.linalg.svd(X - X.mean(axis=0), compute_uv=False)
    np.testing.assert_allclose(found.singular_values_, lengths[:20], atol=1e-12)
    np.testing.assert_allclose(found.components_ @ found.components_.T, np.eye(20), atol=1e-12)
