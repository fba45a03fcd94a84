"""Each picture shows the numbers that it stands for."""

import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

import nearkin
from nearkin import plot

RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 3))
Y = np.where(X[:, 2] > 0, "up", "down")


@pytest.fixture
def ax():
    """Axes that must be drawable when the test is over."""
    figure = Figure()
    yield figure.add_subplot()
    figure.savefig(io.BytesIO(), format="png")


def legend_of(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_k_scores(ax):
    model = nearkin.KNeighborsClassifierCV([1, 5, 9]).fit(X, Y)
    assert plot.k_scores(model, ax) is ax
    np.testing.assert_array_equal(
        ax.lines[1].get_ydata(), model.cv_results_["mean_test_score"][1::2]
    )
    assert ax.lines[-1].get_xydata().tolist() == [
        [model.best_params_["n_neighbors"], model.best_score_]
    ]


def test_confusion(ax):
    plot.confusion(list("aab"), list("abb"), ax)
    assert ax.images[0].get_array().tolist() == [[0.5, 0.5], [0, 1]]


def test_confusion_of_very_many_classes(ax):
    plot.confusion(np.arange(500), np.arange(500), ax)
    assert (ax.get_xticklabels()[-1].get_text(), ax.texts[-1].get_text()) == ("(others)", "475")


def test_residuals(ax):
    plot.residuals([3.0], [1.0], ax)
    assert ax.collections[0].get_offsets().tolist() == [[1, 2]]


@pytest.mark.parametrize("kind", [nearkin.KNeighborsClassifier, nearkin.TableClassifier])
def test_decision_regions_choose_the_telling_column(ax, kind):
    plot.decision_regions(kind().fit(pd.DataFrame(X, columns=list("abc")), Y), ax=ax)
    image, handles = ax.images[0].get_array(), ax.get_legend().legend_handles
    assert (ax.get_xlabel(), legend_of(ax)) == ("c", ["down", "up"])
    np.testing.assert_array_equal(image[120, [0, -1]], [handle.get_color() for handle in handles])


def test_neighbors(ax):
    model = nearkin.NearestNeighbors(n_neighbors=4).fit(X)
    plot.neighbors(model, [0, 0, 0], (0, 2), ax)
    nearest = np.linalg.norm(X, axis=1).argsort()[:4]
    np.testing.assert_array_equal(
        [line.get_xydata()[1] for line in ax.lines], X[nearest][:, [0, 2]]
    )


def test_kd_tree(ax):
    tree = nearkin.KDTree([(2, 3), (5, 4), (9, 6), (4, 7), (8, 1), (7, 2)], "textbook")
    plot.kd_tree(tree, (2, 4.5), ax=ax)
    (pruned,) = ax.patches
    assert (len(ax.collections[0].get_segments()), pruned.get_x()) == (6, 7)


def test_scree_and_loadings(ax):
    pca = nearkin.PCA().fit(X)
    plot.scree(pca, ax)
    assert [bar.get_height() for bar in ax.patches] == pca.explained_variance_ratio_.tolist()
    other = plot.loadings(pca, list("abc"), ax.figure.add_subplot())
    np.testing.assert_array_equal(other.images[0].get_array(), pca.components_.T)


def test_a_map_names_the_commonest_classes_safely(ax):
    labels = np.array([None] * 20 + ["_$x^$"] * 20 + [f"c{row % 40}" for row in range(160)], object)
    plot.embedding(X[:, :2], labels, ax)
    assert legend_of(ax)[:2] + legend_of(ax)[-1:] == ["(missing)", r"_\$x^\$", "32 others"]
    with pytest.raises(ValueError, match="3d"):
        plot.embedding(X, ax=ax)


def shading(model):
    return np.asarray(plot.decision_regions(model).images[0].get_array())


def test_regions_follow_sample_weights_and_a_radius():
    X = np.random.default_rng(0).normal(size=(60, 2))
    y = X[:, 0] > 0
    plain = shading(nearkin.KNeighborsClassifier(15).fit(X, y))
    heavy = shading(nearkin.KNeighborsClassifier(15).fit(X, y, 1 + 99 * y))
    of_true = [(image == plain[120, -1]).all(axis=2).mean() for image in (plain, heavy)]
    assert of_true[1] > of_true[0] + 0.1
    lonely = (shading(nearkin.RadiusNeighborsClassifier(0.3).fit(X, y)) == 1).all(axis=2)
    assert 0.2 < lonely.mean() < 0.9


def test_a_pipeline_is_drawn_as_its_last_step_sees_it():
    X = np.random.default_rng(0).normal(size=(60, 2)) * (1, 1000)
    model = make_pipeline(MinMaxScaler(), nearkin.RadiusNeighborsClassifier(0.2)).fit(
        X, X[:, 0] > 0
    )
    ax = plot.neighbors(model, X[0])
    scaled = MinMaxScaler().fit_transform(X)
    assert len(ax.lines) == (np.linalg.norm(scaled - scaled[0], axis=1) <= 0.2).sum()
    assert ax.get_xlabel() == "x0, transformed"
    for message, call in {
        "not fitted": lambda: plot.decision_regions(nearkin.KNeighborsClassifier()),
        "2 numeric columns": lambda: plot.decision_regions(model, [0, 5]),
        "not MinMaxScaler": lambda: plot.neighbors(model[0], X[0]),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()
