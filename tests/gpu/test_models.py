"""Whatever searches takes a device, and gives the same result on it."""

from importlib.util import find_spec

import numpy as np
import pytest
from oracles import hard_case

import nearkin
from nearkin.search.gpu import card


@pytest.fixture(autouse=True)
def uses_the_card(monkeypatch):
    calls, screen = [], card.Card.screen
    monkeypatch.setattr(card.Card, "screen", lambda *given: calls.append(1) or screen(*given))
    yield calls
    assert calls


@pytest.mark.parametrize("kind", ["grid", "duplicates"])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("KNeighborsClassifier", {"weights": "triangular"}),
        ("KNeighborsRegressor", {}),
        ("RadiusNeighborsRegressor", {"radius": 3}),
        ("KNeighborsClassifierCV", {"n_neighbors": [1, 4], "cv": 2}),
    ],
)
def test_votes(name, options, kind, scale):
    X, Q = hard_case(kind, 90 * scale, 8, 5)
    y = np.arange(len(X)) % 3
    ours, theirs = (
        getattr(nearkin, name)(**options, device=device).fit(X, y) for device in ("cuda", "cpu")
    )
    for queries in (Q, Q[:1]):
        np.testing.assert_array_equal(ours.predict(queries), theirs.predict(queries))


def test_graphs_and_maps(scale):
    X, _ = hard_case("gaussian", 40 * scale, 1, 5)
    assert (
        nearkin.kneighbors_graph(X, 3, device="cuda") != nearkin.kneighbors_graph(X, 3)
    ).nnz == 0
    options = {"perplexity": 3, "max_iter": 50, "random_state": 0}
    maps = [nearkin.TSNE(**options, device=device).fit_transform(X) for device in ("cuda", "cpu")]
    np.testing.assert_array_equal(*maps)


def test_a_file_opens_on_either_device(tmp_path):
    model = nearkin.KNeighborsClassifier(1, device="cuda").fit([[0], [9]], ["low", "high"])
    nearkin.save(model, tmp_path / "model.nk")
    for options in ({}, {"device": "cuda"}):
        loaded = nearkin.load(tmp_path / "model.nk", **options)
        assert loaded.device == loaded.index_._store.device == options.get("device", "cpu")
        assert loaded.predict([[8]]) == "high"


@pytest.mark.skipif(not find_spec("clevercsv"), reason="Only what search needs is installed.")
def test_the_command_line(tmp_path, monkeypatch, capfd, uses_the_card):
    from nearkin.cli.app import app

    monkeypatch.chdir(tmp_path)
    X, _ = hard_case("gaussian", 16, 1, 4)
    table = np.column_stack([X, X[:, 0] > 0])
    np.savetxt("rows.csv", table, "%g", ",", header="a,b,c,d,class", comments="")
    fixed = "-k 3 --cv 2 --weights uniform --scaling none --metric euclidean"
    for command in (
        f"fit rows.csv -o model.nk {fixed}",
        "predict model.nk rows.csv",
        "evaluate model.nk rows.csv",
        "explain model.nk rows.csv",
        "neighbors rows.csv",
        "embed rows.csv",
    ):
        outputs = []
        for device, is_used in (("cpu", False), ("cuda", True)):
            uses_the_card.clear()
            app([*command.split(), "--device", device], standalone_mode=False)
            outputs.append(capfd.readouterr().out)
            assert bool(uses_the_card) == is_used
        assert outputs[0] == outputs[1] != ""
