"""One-pass selection gives the scores of a grid search over the plain estimators."""

import numpy as np
import pytest
from oracles import all_distances, hard_case
from sklearn.metrics import f1_score, make_scorer
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    LeaveOneOut,
    StratifiedKFold,
    TimeSeriesSplit,
)

from nearkin import (
    KNeighborsClassifier,
    KNeighborsClassifierCV,
    KNeighborsRegressor,
    KNeighborsRegressorCV,
)

GRID = {
    "n_neighbors": [1, 2, 7, 20],
    "weights": ["uniform", "distance", "gaussian", "triangular", "epanechnikov"],
    "metric": ["euclidean", "manhattan"],
}


def table(kind, rows=120):
    X, _ = hard_case(kind, rows, 1, 4)
    return X, np.random.default_rng(0).permutation(rows) % 3


def assert_same_search(ours, theirs):
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    np.testing.assert_allclose(
        ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"], atol=1e-12
    )
    assert ours.best_score_ == pytest.approx(theirs.best_score_)


@pytest.mark.parametrize("kind", ["gaussian", "grid", "duplicates"])
@pytest.mark.parametrize(
    ("cv", "scoring", "ties"),
    [
        (KFold(3, shuffle=True, random_state=1), None, "share"),
        (GroupKFold(3), "balanced_accuracy", "first"),
        (TimeSeriesSplit(2), "neg_log_loss", "share"),
        (KFold(2), make_scorer(f1_score, average="macro", pos_label=None), "share"),
    ],
)
def test_classifier_scores_equal_a_grid_search(kind, cv, scoring, ties):
    X, codes = table(kind)
    y, groups = (
        np.array(["b", "c", "a"])[codes],
        np.arange(len(X)) // 7 if isinstance(cv, GroupKFold) else None,
    )
    ours = KNeighborsClassifierCV(**GRID, cv=cv, scoring=scoring, ties=ties).fit(X, y, groups)
    theirs = GridSearchCV(KNeighborsClassifier(ties=ties), GRID, cv=cv, scoring=scoring).fit(
        X, y, groups=groups
    )
    assert_same_search(ours, theirs)
    assert ours.best_params_ == theirs.best_params_
    np.testing.assert_array_equal(ours.predict_proba(X), theirs.predict_proba(X))


@pytest.mark.parametrize(
    "scoring", [None, "neg_mean_squared_error", "neg_mean_absolute_error", "explained_variance"]
)
@pytest.mark.parametrize("outputs", [(), (2,)])
def test_regressor_scores_equal_a_grid_search(scoring, outputs):
    X, _ = table("grid")
    y, cv = np.random.default_rng(0).normal(size=(len(X), *outputs)), KFold(2)
    theirs = GridSearchCV(KNeighborsRegressor(), GRID, cv=cv, scoring=scoring).fit(X, y)
    assert_same_search(KNeighborsRegressorCV(**GRID, cv=cv, scoring=scoring).fit(X, y), theirs)


@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.parametrize("kind", ["grid", "duplicates"])
def test_one_self_query_equals_leaving_each_row_out(kind, class_weight):
    X, y = table(kind, 66)
    grid = {"n_neighbors": [1, 4, 9], "weights": ["uniform", "triangular"], "metric": ["euclidean"]}
    theirs = GridSearchCV(
        KNeighborsClassifier(class_weight=class_weight), grid, cv=LeaveOneOut()
    ).fit(X, y)
    assert_same_search(
        KNeighborsClassifierCV(**grid, cv="loo", class_weight=class_weight).fit(X, y), theirs
    )


def test_a_number_of_folds_shuffles_and_stratifies():
    X = np.arange(200.0)[:, None]
    y = X[:, 0] // 20  # ten classes in order: unshuffled folds would test only their edges
    grid = {"n_neighbors": [1, 9], "weights": ["uniform"], "metric": ["euclidean"]}
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    assert_same_search(
        KNeighborsClassifierCV(**grid).fit(X, y),
        GridSearchCV(KNeighborsClassifier(), grid, cv=folds).fit(X, y),
    )
    assert KNeighborsRegressorCV().fit(X, y).best_score_ > 0.99


def test_precomputed_distances_are_cut_both_ways():
    X, y = table("gaussian")
    found = KNeighborsClassifierCV(metric="precomputed").fit(all_distances(X, X), y).cv_results_
    np.testing.assert_array_equal(
        found["mean_test_score"], KNeighborsClassifierCV().fit(X, y).cv_results_["mean_test_score"]
    )


def test_a_k_beyond_the_folds_scores_nan():
    X, y = table("gaussian", 15)
    model = KNeighborsClassifierCV([3, 13], weights="uniform").fit(X, y)
    assert np.isnan(model.cv_results_["mean_test_score"]).tolist() == [False, True]
    with pytest.raises(ValueError, match="exceeds a training fold"):
        KNeighborsClassifierCV([13]).fit(X, y)


@pytest.mark.filterwarnings("ignore:The scoring")
@pytest.mark.parametrize("scoring", [None, lambda model, X, y: model.score(X, y)])
def test_sample_weights_reach_votes_and_scorers_that_take_them(scoring):
    X, y = table("grid")
    heft, options = (
        np.random.default_rng(0).uniform(0.1, 3, len(X)),
        {"cv": KFold(2), "scoring": scoring},
    )
    theirs = GridSearchCV(KNeighborsClassifier(), GRID, **options).fit(X, y, sample_weight=heft)
    assert_same_search(
        KNeighborsClassifierCV(**GRID, **options).fit(X, y, sample_weight=heft), theirs
    )
