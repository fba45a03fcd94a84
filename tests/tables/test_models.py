"""Table models, from raw frames to scores, explanations and intervals."""

import datetime
import re
import tracemalloc
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.model_selection import cross_val_score

from nearkin import TableClassifier, TableRegressor
from nearkin.tables.encoding import Encoder
from nearkin.tables.schema import UnseenCategoryWarning

PENGUINS = Path(__file__).parents[2] / "examples/penguins.csv"
QUICK = {"scaling": "minmax", "metric": "euclidean", "projection": "none"}


@pytest.fixture(scope="module")
def penguins():
    return pd.read_csv(PENGUINS)


@pytest.fixture(scope="module")
def model(penguins):
    return TableClassifier().fit(penguins, "species")


def test_penguins(model, penguins):
    assert model.score_ > 0.97
    assert model.score_error_ == pytest.approx(
        (model.score_ * (1 - model.score_) / 344) ** 0.5, 0.25
    )
    assert (model.scoring_, model.baseline_) == ("accuracy", pytest.approx(152 / 344))
    assert model.columns_["island"] == "category"
    assert model.k_scores_[model.best_params_["n_neighbors"]] > max(model.k_scores_.values()) - 0.01
    assert len(model.predict(penguins)) == 344
    assert len(model.predict(penguins.head(0))) == 0
    assert not model.notes_


def test_every_form_of_a_table_predicts_alike(model, penguins):
    expected = model.predict_proba(penguins)
    as_text = penguins.astype(object).where(penguins.notna(), "?").astype(str)
    forms = [
        pl.read_csv(PENGUINS, null_values="NA"),
        penguins[penguins.columns[::-1]].assign(extra=1),
        penguins.assign(sex=" " + penguins.sex.str.title(), island=penguins.island.str.upper()),
        penguins.rename(columns=str.upper).convert_dtypes(),
        penguins.astype({"island": "category", "sex": object}),
        as_text,
        as_text.apply(lambda cells: cells.str.replace(".", ",")),
        penguins.to_dict("records"),
    ]
    for form in forms:
        np.testing.assert_array_equal(model.predict_proba(form), expected)
    for form in (forms[0], as_text):
        assert TableClassifier().fit(form, "species").score_ == model.score_


def test_bad_tables_are_refused_by_name(model, penguins):
    with pytest.raises(ValueError, match=r"no column 'sex'. Did you mean 'sexx'"):
        model.predict(penguins.rename(columns={"sex": "sexx"}))
    with pytest.raises(ValueError, match="'year', row 1: 'soon' is not a number"):
        model.predict(penguins.assign(year="soon"))
    with pytest.raises(ValueError, match=r"'year'.*infinite"):
        model.predict(penguins.assign(year=np.inf))
    with pytest.raises(ValueError, match="missing label"):
        TableClassifier().fit(penguins, "sex")
    with pytest.raises(ValueError, match="No column is left"):
        TableClassifier().fit(pd.DataFrame({"a": [1] * 6}), [0, 1] * 3)


def test_an_unseen_category_is_equally_far_from_all():
    for levels in (3, 100):
        frame = pd.DataFrame({"kind": [f"k{row % levels}" for row in range(300)]})
        model = TableRegressor(5, weights="uniform", **QUICK).fit(frame, np.arange(300.0))
        with pytest.warns(UnseenCategoryWarning, match="2 in 'kind'"):
            assert model.predict({"kind": ["new", "newer"]}) == pytest.approx(149.5)


def test_column_kinds_and_columns_left_out():
    rng, rows = np.random.default_rng(0), 60
    frame = pd.DataFrame(
        {
            "customer": rng.permutation(rows) + 1000,
            "order_id": rng.choice(10**9, rows),
            "email": [f"{row}@example.org" for row in range(rows)],
            "constant": np.where(np.arange(rows) % 2, 0.3, 0.1 + 0.2),
            "empty": None,
            "price": rng.choice(10**6, rows),
            "tiny": rng.uniform(1e-7, 9e-7, rows),
            "day": pd.date_range("2026-01-01", periods=rows, tz="Europe/Paris"),
            "typed_day": [f"{13 + row % 9}/02/2026" for row in range(rows)],
            "object_day": [datetime.date(2026, 1, 1 + row % 9) for row in range(rows)],
            "member": rng.random(rows) < 0.5,
            "zone": rng.integers(3, size=rows),
        }
    )
    model = TableRegressor(categorical=["zone"], **QUICK).fit(frame, frame.tiny * 1e7)
    assert model.left_out_ == {
        **dict.fromkeys(["customer", "order_id", "email"], "identifier"),
        "constant": "constant",
        "empty": "empty",
    }
    assert list(model.columns_.values()) == ["number"] * 2 + ["date"] * 3 + ["boolean", "category"]
    assert np.ptp(model._embedding.points(model._task.values)[:, 1]) == pytest.approx(1)
    assert model.explain(frame.head(1))[0].query.typed_day[0] == pd.Timestamp("2026-02-13")
    kept = TableRegressor(keep="customer", ignore=["price"], **QUICK).fit(frame, frame.tiny)
    assert (kept.columns_["customer"], kept.left_out_["price"]) == ("number", "ignored")


def test_statistics_are_learnt_inside_the_folds(penguins, monkeypatch):
    sizes, learn = [], Encoder.learn
    monkeypatch.setattr(
        Encoder, "learn", lambda values, *how: sizes.append(values.size) or learn(values, *how)
    )
    TableClassifier(**QUICK).fit(penguins.head(300), "species")
    assert sorted(sizes) == [192] * 25 + [240] * 10 + [300]


def test_random_labels_score_chance():
    rng = np.random.default_rng(0)
    models = [
        TableClassifier(
            scaling=["minmax", "none"], weights="uniform", projection=["none", "lda"]
        ).fit(rng.normal(size=(60, 8)), rng.permutation(60) % 2)
        for _ in range(25)
    ]
    assert np.mean([model.score_ for model in models]) == pytest.approx(0.5, abs=0.035)
    assert np.mean([max(trial["score"] for trial in model.trials_) for model in models]) > 0.56


def test_groups_keep_near_copies_from_flattering_the_score():
    rng, groups = np.random.default_rng(0), np.arange(300) // 5
    X, y = rng.normal(size=(60, 4))[groups] + rng.normal(size=(300, 4)) * 1e-3, groups % 2
    assert TableClassifier(**QUICK).fit(X, y).score_ > 0.95
    assert TableClassifier(**QUICK).fit(X, y, groups).score_ < 0.7


def test_rare_classes():
    rng = np.random.default_rng(0)
    y = np.repeat(["common", "rare", "pair", "single"], [900, 40, 2, 1])
    X = rng.normal(size=(len(y), 2)) + 2 * (y == "rare")[:, None]
    model = TableClassifier(**QUICK).fit(X, y)
    assert (model.scoring_, model.baseline_) == ("balanced_accuracy", 0.25)
    assert model.best_params_["class_weight"] == "balanced"
    assert model.recall_["rare"] > 0.7
    assert model.score_ == pytest.approx(np.mean(list(model.recall_.values())))


def test_many_noisy_columns_get_a_projection_or_a_note():
    rng, y = np.random.default_rng(0), np.arange(500) % 2
    X = rng.normal(size=(500, 80)) + 3 * y[:, None] * np.eye(80)[0]
    projected = TableClassifier(scaling="standard", metric="euclidean").fit(X, y)
    plain = TableClassifier(**QUICK).fit(X, y)
    assert (projected.best_params_["projection"], projected.notes_) == ("lda", [])
    assert projected.score_ > plain.score_ + 0.05
    assert "neighbours mean little" in plain.summary()


def test_any_scorer_and_scikit_learn_tools(penguins):
    X, y = penguins.drop(columns="species"), penguins.species
    model = TableClassifier([3, 9], scoring="roc_auc_ovr", class_weight={"Gentoo": 2}, **QUICK)
    assert (clone(model).fit(X, y).score_ > 0.98, model.fit(X, y).baseline_) == (True, 0.5)
    assert cross_val_score(TableClassifier(**QUICK), X, y, cv=2).min() > 0.7


@pytest.mark.parametrize(
    "options",
    [
        {"metric": "manhattan", "weights": "triangular", "class_weight": "balanced"},
        {"metric": "chebyshev", "ignore": ["island", "sex", "year"], "weights": "uniform"},
        {"projection": "pca", "weights": "distance"},
    ],
)
def test_an_explanation_adds_up(penguins, options):
    train, test = penguins.iloc[::2], penguins.iloc[1::20]
    model = TableClassifier(7, **QUICK | options).fit(train, "species")
    for shares, explanation in zip(model.predict_proba(test), model.explain(test), strict=True):
        voters = explanation.voters
        by_class = voters.groupby("target").share.sum().reindex(model.classes_, fill_value=0)
        np.testing.assert_allclose(by_class, shares, atol=1e-12)
        np.testing.assert_allclose(explanation.parts.sum(axis=1), voters.distance, atol=1e-12)
        np.testing.assert_array_equal(
            explanation.values.body_mass_g, train.body_mass_g.iloc[voters.row]
        )
        assert voters.tied.any() == (len(voters) > 7)
        assert f"Prediction: {explanation.prediction}" in str(explanation)


def test_an_explanation_lists_the_tied_rows():
    frame = pl.DataFrame({"x": [0.0] + [1.0] * 300 + [9.0] * 9})
    (explanation,) = (
        TableRegressor(2, weights="uniform", **QUICK)
        .fit(frame, np.arange(310.0))
        .explain(frame.head(1))
    )
    assert explanation.voters["tied"].to_list() == [False] + [True] * 101
    assert explanation.voters["share"][:2].to_list() == pytest.approx([1 / 2, 1 / 600])
    assert explanation.unlisted == 199


@pytest.mark.parametrize("rows", [800, 8000])
def test_intervals_cover_what_they_promise(rows):
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, size=(rows + 5000, 2))
    y = np.sin(X[:, 0]) + rng.standard_t(3, len(X)) * 0.2
    model = TableRegressor(**QUICK).fit(X[:rows], y[:rows])
    for coverage in (0.5, 0.9):
        low, high = model.predict_interval(X[rows:], coverage).T
        assert np.mean((low <= y[rows:]) & (y[rows:] <= high)) == pytest.approx(coverage, abs=0.035)
    assert np.isinf(model.predict_interval(X[:1], 0.99999)).all()


def test_ten_thousand_levels_take_little_memory():
    rng = np.random.default_rng(0)
    codes = rng.permutation(40_000) % 10_000
    frame, y = pl.DataFrame({"shop": [f"shop {code}" for code in codes]}), codes % 2
    model = TableClassifier([1, 3], weights="distance", **QUICK)
    tracemalloc.start()
    model.fit(frame, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500e6  # one-hot columns alone would take 3,200 MB
    assert model.score_ > 0.95


def test_a_repeated_record_does_not_predict_itself():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(100, 4)), rng.integers(2, size=100)
    assert TableClassifier(**QUICK).fit(np.tile(X, (3, 1)), np.tile(y, 3)).score_ < 0.65
    coarse = rng.integers(4, size=(600, 2))  # here equal rows are all that there is to learn from
    model = TableClassifier(**QUICK).fit(coarse, coarse.sum(axis=1) % 2)
    assert (model.score_, model.notes_) == (1, [])


@pytest.mark.parametrize(
    ("trained", "asked"),
    [
        (pd.Categorical([0.5, 1.125]), [0.5, 1.125]),
        (
            pd.Categorical(pd.to_datetime(["2026-01-01", "2026-01-02"])),
            pd.to_datetime(["2026-01-01", "2026-01-02"]),
        ),
        (["3,12", "4,37"], [Decimal("3.125"), Decimal("4.375")]),
        ([0, 1], [False, True]),
    ],
)
@pytest.mark.parametrize("name", ["x", "", "^x.*$"])
def test_a_column_may_change_its_type(trained, asked, name):
    frame = pd.DataFrame({name: trained}).iloc[[0, 1] * 10]
    model = TableClassifier(1, **QUICK).fit(frame, ["a", "b"] * 10)
    assert model.predict(pd.DataFrame({name: asked})).tolist() == ["a", "b"]


@pytest.mark.parametrize("library", ["polars", "pandas"])
def test_rows_are_explained_together_as_they_are_alone(library):
    frame = pl.DataFrame(
        {"hue": ["red", "blue", None] * 10, "size": np.arange(30) % 7 / 2, "y": np.arange(30) % 4}
    )
    if library == "pandas":
        frame = pd.DataFrame(frame.to_dict(as_series=False))
    model = TableRegressor(3, **QUICK).fit(frame, "y")
    assert model.explain(frame[:0]) == []
    for number, together in enumerate(model.explain(frame[:5])):
        (alone,) = model.explain(frame[number : number + 1])
        assert repr(together) == repr(alone)
        assert list(together.parts.columns) == ["hue", "size"]
        assert together.query["size"][0] == number / 2


def test_categories_read_alike_in_short_and_long_tables():
    frame = pl.DataFrame({"hue": ["Red", "blue ", None, "RED", "n/a"] * 4, "y": range(20)})
    model = TableRegressor(1, **QUICK).fit(frame, "y")
    for cells, codes in ((["blue", "Red", None], [0, 1, -1]), ([" BLUE", "red", "?"], [0, 1, -1])):
        for copies in (1, 1000):
            assert model._read({"hue": cells * copies}).codes[:, 0].tolist() == codes * copies


def noise(rows, seed=0):
    return pd.DataFrame(np.random.default_rng(seed).normal(size=(rows, 3)), columns=list("abc"))


@pytest.mark.parametrize("name", ["id", "customer"])
def test_a_row_pasted_twice_leaves_an_identifier_one(name):
    frame = noise(300).assign(**{name: range(300)}, y=np.repeat(list("xyz"), 100))
    model = TableClassifier(**QUICK).fit(pd.concat([frame, frame.tail(1)]), "y")
    assert model.left_out_[name] == "identifier"
    assert model.score_ < 0.45


@pytest.fixture(scope="module")
def visits():
    """Five visits of each patient are alike, and nothing else tells their common label."""
    patients = np.repeat(np.arange(80), 5)
    frame = noise(80).iloc[patients].reset_index(drop=True) + noise(400, 1) / 100
    return frame.assign(patient_id=patients), np.random.default_rng(2).integers(2, size=80)[
        patients
    ]


@pytest.mark.parametrize("spell", [int, "P{}".format, lambda number: 10**17 + number])
@pytest.mark.parametrize("ignore", [[], ["patient_id"]])
def test_rows_that_share_an_id_stay_in_one_fold(visits, spell, ignore):
    frame, y = visits
    frame = frame.assign(
        referral_id=np.where(np.arange(400) < 50, np.arange(400) // 2, np.nan),
        shop_id=frame.patient_id % 3,
        patient_id=list(map(spell, frame.patient_id)),
    )
    model = TableClassifier(ignore=ignore, **QUICK).fit(frame, y)
    assert model.grouped_by_ == ["patient_id", "referral_id"]
    assert model.score_ < 0.65
    assert "shop_id" in model.columns_


def test_ids_that_later_rows_share(visits):
    frame, y = visits
    assert TableClassifier(keep="patient_id", **QUICK).fit(frame, y).score_ > 0.95
    stores = frame[["patient_id"]].astype(str).radd("S")
    model = TableClassifier(3, **QUICK).fit(stores, y)
    assert model.score(stores, y) == 1
    assert any("for new ids" in note for note in model.notes_)


@pytest.mark.parametrize("step", [1, -1])
def test_of_crossed_ids_the_finer_is_heeded_and_the_other_named(visits, step):
    frame, y = visits
    frame = frame.assign(doctor_id=np.arange(len(frame)) % 23).iloc[:, ::step]
    model = TableClassifier(ignore="doctor_id", **QUICK).fit(frame, y)
    assert (model.grouped_by_, model.not_grouped_by_) == (["patient_id"], ["doctor_id"])
    assert model.score_ < 0.65
    assert any("doctor_id could not" in note for note in model.notes_)


@pytest.mark.parametrize(
    "respelt",
    [
        lambda ids: [["p{}", "P{}", " p{} "][row % 3].format(id_) for row, id_ in enumerate(ids)],
        lambda ids: pd.array([None, *(ids[1:] + 10**18)], "Int64"),
    ],
)
def test_ids_are_alike_where_categories_would_be(visits, respelt):
    frame, y = visits
    frame = frame.assign(patient_id=respelt(frame.patient_id.factorize()[0]))
    assert TableClassifier(ignore="patient_id", **QUICK).fit(frame, y).score_ < 0.65


def test_ids_of_the_classes_themselves_join_no_rows():
    labels = np.arange(300) % 30
    frame = pd.DataFrame({"a": labels + noise(300).a / 100, "class_id": labels})
    for y, ignore in [(frame.class_id, []), (labels, ["class_id"])]:
        assert TableClassifier(ignore=ignore, **QUICK).fit(frame, y).score_ == 1
    assert not TableRegressor(**QUICK).fit(frame, frame.class_id).grouped_by_


@pytest.mark.parametrize("cell", [b"\xff", [1, 2], {"key": 1}, datetime.timedelta(1)])
@pytest.mark.parametrize("library", [pd, pl])
def test_an_ignored_id_may_hold_anything(cell, library):
    frame = library.DataFrame({"a": np.arange(40) / 7, "tag_id": [cell] * 40})
    assert TableClassifier(ignore="tag_id", **QUICK).fit(frame, np.arange(40) // 20).score_ > 0.9


def test_a_number_for_no_id_joins_no_rows():
    frame = noise(500).assign(coupon_id=np.maximum(np.arange(500) - 450, 0))
    assert not TableRegressor(**QUICK).fit(frame, frame.a.to_numpy()).grouped_by_


def test_a_target_left_among_the_columns(penguins):
    model = TableClassifier(**QUICK).fit(penguins, penguins.species)
    assert model.left_out_ == {"species": "the target"}
    assert model.score(penguins, "species") == (model.predict(penguins) == penguins.species).mean()
    weighed = pl.read_csv(PENGUINS, null_values="NA").drop_nulls()
    masses = TableRegressor(**QUICK).fit(weighed, weighed["body_mass_g"])
    assert masses.left_out_ == {"body_mass_g": "the target"}
    assert not masses.fit(weighed, weighed["body_mass_g"].shift(-1, fill_value=0)).left_out_


def test_copies_of_records_do_not_shrink_the_error():
    frame = noise(60).assign(y=np.arange(60) % 2)
    once, tenfold = (TableClassifier(1, **QUICK).fit(pd.concat([frame] * n), "y") for n in (1, 10))
    assert tenfold.score_error_ == pytest.approx(once.score_error_, rel=0.3)


def test_a_mistyped_label_is_named_and_changes_no_scoring(penguins):
    labels = penguins.species.to_numpy(object, copy=True)
    labels[7] = "Adelei"
    model = TableClassifier(**QUICK).fit(penguins.drop(columns="species"), labels)
    assert model.scoring_ == "accuracy"
    assert "Adelei" in model.notes_[0]


def test_parts_that_offset_each_other_show_as_shares(penguins):
    known = penguins.dropna()
    model = TableClassifier(**QUICK | {"projection": "lda"}).fit(known, "sex")
    explanation = model.explain(known.head(1).assign(body_mass_g=3800))[0]
    assert (explanation.parts.max(axis=1) > 2 * explanation.voters.distance).any()
    assert max(map(int, re.findall(r"(\d+)% from", repr(explanation)))) <= 100
