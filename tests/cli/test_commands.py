import base64
import gzip
import io
import json
import re
import subprocess
import sys
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from oracles import all_distances

import nearkin
from nearkin.files import batches

PENGUINS = Path(__file__).parents[2] / "examples/penguins.csv"
QUICK = ("--scaling", "minmax", "--metric", "euclidean", "--projection", "none")


def as_frame(text):
    return pl.read_csv(io.StringIO(text), infer_schema=False)


@pytest.fixture
def model(run):
    assert run("fit", PENGUINS, "--target", "species", "-o", "model.nk", *QUICK).status == 0
    return "model.nk"


def test_fit_reports_and_saves(run):
    status, report, _ = run("fit", PENGUINS, "--target", "species", "-o", "model.nk")
    assert status == 0
    assert "species (classification, 3 classes" in report
    assert nearkin.load("model.nk").summary() in report


def test_fit_as_json_with_gaps_in_a_numeric_target(run):
    facts = json.loads(
        run("fit", PENGUINS, "--target", "6", "--ignore", "year", "-k", "7", "--json", *QUICK).out
    )
    assert (facts["rows"], facts["rows_without_target"], facts["task"]) == (342, 2, "regression")
    assert (facts["scoring"], facts["params"]["n_neighbors"], len(facts["features"])) == (
        "r2",
        7,
        6,
    )
    assert 0.8 < facts["score"] < 0.9


def test_another_spelling_of_the_file_gives_the_same_results(run, model):
    messy = PENGUINS.read_text().replace(",", ";").replace(".", ",").replace("male", "Male", 9)
    Path("messy.csv").write_text(f"Penguin survey\n\n{messy}", "utf-16", newline="\r\n")
    clean, found = (
        run("fit", path, "--target", "species", *QUICK).out for path in (PENGUINS, "messy.csv")
    )
    assert found.splitlines()[1:] == clean.splitlines()[1:]
    clean, found = (
        as_frame(run("predict", model, path, "--proba").out) for path in (PENGUINS, "messy.csv")
    )
    assert found[:, 8:].equals(clean[:, 8:])


def test_predict_keeps_the_rows_and_adds_columns(run, model):
    found, given = (
        as_frame(run("predict", model, PENGUINS, "--probabilities").out),
        as_frame(PENGUINS.read_text()),
    )
    assert found[:, :8].equals(given)
    assert found.columns[8:10] == ["prediction", "probability_Adelie"]
    assert found["prediction"].to_list() == nearkin.load(model).predict(given).tolist()
    for name, read in (("out.parquet", pl.read_parquet), ("out.xlsx", pl.read_excel)):
        run("predict", model, PENGUINS, "-o", name)
        assert read(name)["prediction"].to_list() == found["prediction"].to_list()
        assert read(name)["year"].sum() == given["year"].cast(int).sum()
    assert as_frame(run("predict", model, "out.parquet").out).columns[-2:] == [
        "prediction_input",
        "prediction",
    ]


def test_intervals(run):
    run("fit", PENGUINS, "--target", "body_mass_g", "-o", "mass.nk", "--weights", "uniform", *QUICK)
    found = pl.read_csv(
        io.StringIO(run("predict", "mass.nk", PENGUINS, "--interval", "0.8").out), null_values="NA"
    )
    assert (
        0.78
        < found["body_mass_g"].is_between(found["prediction_low"], found["prediction_high"]).mean()
        < 0.92
    )


@pytest.mark.parametrize("name", ["big.csv", "big.csv.gz", "big.parquet"])
def test_a_table_in_pieces_gives_the_same_output(run, model, monkeypatch, name):
    notes = [["", 'two\n"lines"', "é" * (row > 200)][row % 3] for row in range(344)]
    frame = as_frame(PENGUINS.read_text()).with_columns(
        note=pl.Series(notes), island=pl.lit("Atlantis")
    )
    text = frame.write_csv().encode()
    frame.write_parquet("big.parquet")
    Path("big.csv").write_bytes(text)
    Path("big.csv.gz").write_bytes(gzip.compress(text))
    run("predict", model, name, "--proba")  # may say that it compiles
    whole = run("predict", model, name, "--proba")
    monkeypatch.setattr(batches, "BLOCK_BYTES", 2000)
    monkeypatch.setattr(batches, "BLOCK_CELLS", 500)
    assert len(list(batches.read_batches(Path(name), batches.ReadOptions()))) > 2
    assert run("predict", model, name, "--proba") == whole
    assert "344 in 'island'" in whole.err


def test_an_error_late_in_a_file_names_its_line_and_writes_nothing(run, model, monkeypatch):
    monkeypatch.setattr(batches, "BLOCK_BYTES", 2000)
    lines = PENGUINS.read_text().splitlines()
    lines[299] = lines[299][:-4] + "soon"
    Path("late.csv").write_text("\n".join(lines))
    assert (
        "line 300, column 'year': 'soon'"
        in run("predict", model, "late.csv", "-o", "out.csv").status
    )
    assert sorted(path.name for path in Path().iterdir()) == ["late.csv", model]


def test_dates_are_read_as_in_training_until_a_file_shows_otherwise(run, monkeypatch):
    days = [(day, month) for month in range(1, 13) for day in (1, 5, 13, 20)]
    Path("train.csv").write_text(
        "day,half\n" + "".join(f"{d:02}/{m:02}/2026,{'ab'[m > 6]}\n" for d, m in days)
    )
    run("fit", "train.csv", "-o", "days.nk", *QUICK)
    Path("new.csv").write_text("day,n\n" + "02/11/2026,1\n" * 600)
    assert set(as_frame(run("predict", "days.nk", "new.csv").out)["prediction"]) == {"b"}
    Path("new.csv").write_text("day,n\n" + "02/11/2026,1\n" * 600 + "02/25/2026,1\n")
    assert set(as_frame(run("predict", "days.nk", "new.csv").out)["prediction"]) == {"a"}
    monkeypatch.setattr(batches, "BLOCK_BYTES", 2000)
    assert "--month-first" in run("predict", "days.nk", "new.csv", "-o", "out.csv").status


def test_without_a_header_the_target_may_be_left_out(run):
    rows = [(f"00{row % 2}", row % 2 * 10 + row / 100, row % 7 + 0.5) for row in range(40)]
    Path("train.txt").write_text("".join(f"{a} {b} {c}\n" for a, b, c in rows))
    Path("new.txt").write_text("".join(f"{b} {c}\n" for _, b, c in rows))
    run("fit", "train.txt", "--target", "1", "-o", "plain.nk", *QUICK)
    for name in ("train.txt", "new.txt"):
        assert as_frame(run("predict", "plain.nk", name).out)["prediction"].to_list() == [
            row[0] for row in rows
        ]


def test_evaluate_counts_an_unknown_class_as_wrong(run, model):
    given = as_frame(PENGUINS.read_text()).head(20)
    given.with_columns(species=pl.Series(["ADELIE"] * 15 + ["Emperor"] * 4 + [None])).write_csv(
        "new.csv"
    )
    facts = json.loads(run("evaluate", model, "new.csv", "--json").out)
    assert (facts["rows"], facts["score"]) == (19, pytest.approx(15 / 19))
    assert facts["recall"] == {"Adelie": 1, "Emperor": 0}


def test_explain_numbers_rows_as_the_file_does(run):
    run("fit", PENGUINS, "--target", "sex", "-o", "sex.nk", "-k", "3", *QUICK)  # some lack a sex
    lines = run("explain", "sex.nk", PENGUINS, "--row", "74").out.splitlines()
    assert lines[0] == "Row 74: male"
    assert re.match(r"74 +male +[0-9.]+% +0 ", lines[4])


def test_neighbors(run):
    X = np.random.default_rng(0).normal(size=(30, 3))
    np.save("rows.npy", X)
    np.save("asked.npy", X[:4] + 0.5)
    found = pl.read_csv(
        io.StringIO(run("neighbors", "rows.npy", "asked.npy", "-k", "2", "--scaling", "none").out)
    )
    truth = all_distances(X[:4] + 0.5, X)
    assert found["row"].to_list() == (truth.argsort()[:, :2].ravel() + 1).tolist()
    np.testing.assert_allclose(found["distance"], np.sort(truth)[:, :2].ravel())
    own = pl.read_csv(io.StringIO(run("neighbors", "rows.npy").out))
    assert (len(own), (own["query"] == own["row"]).any()) == (150, False)


@pytest.mark.parametrize(("method", "dims"), [("pca", 3), ("tsne", 2)])
def test_embed(run, method, dims):
    options = ("--color", "species", "--plot", "map.png", "-o", "map.csv")
    assert run("embed", PENGUINS, "--method", method, "--dims", dims, *options).status == 0
    found = pl.read_csv("map.csv")
    assert found.columns[8:] == list("xyz"[:dims])
    assert nearkin.KNeighborsClassifierCV([5]).fit(found[:, 8:], found["species"]).best_score_ > 0.8
    assert Path("map.png").read_bytes().startswith(b"\x89PNG")


def test_users_text_stays_text(run):
    labels = ["=1+1", "<script>alert(1)</script>", "好瓜 $x^$"]
    rows = {
        "@name": [labels[row % 3] for row in range(30)],
        "a": np.arange(30) % 3 - 1.5,
        "b": np.arange(30) % 4,
    }
    pl.DataFrame(rows).write_csv("odd.csv")
    assert (
        run(
            "fit", "odd.csv", "--target", "1", "-o", "odd.nk", "--report", "odd.html", *QUICK
        ).status
        == 0
    )
    page = Path("odd.html").read_text("utf-8")
    pictures = [
        ElementTree.fromstring(base64.b64decode(image))
        for image in re.findall('base64,([^"]+)', page)
    ]
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    assert not re.search(r"https?:", page)
    assert set(labels) <= set(pictures[1].itertext())
    assert run("predict", "odd.nk", "odd.csv").out.splitlines()[:2] == [
        "'@name,a,b,prediction",
        "'=1+1,-1.5,0,'=1+1",
    ]
    run("predict", "odd.nk", "odd.csv", "-o", "odd.xlsx")
    assert b"<f>" not in zipfile.ZipFile("odd.xlsx").read("xl/worksheets/sheet1.xml")
    assert pl.read_excel("odd.xlsx")["prediction"].to_list()[:3] == labels


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("fit", PENGUINS, "--target", "specie"), "did you mean 'species'"),
        (("fit", PENGUINS, "--target", "sex", "--task", "regression"), "needs numbers"),
        (("fit", PENGUINS, "--scaling", "unit"), "'scaling' parameter must be one of"),
        (("fit", PENGUINS, "--tagret", "sex"), "--target"),
        (("fit", PENGUINS, "-o", PENGUINS), "overwrite"),
        (("fit", PENGUINS, "-o", "no/folder.nk"), "folder is missing"),
        (("fit", "absent.csv"), "absent.csv: No such file"),
        (("predict", PENGUINS, PENGUINS), "not a nearkin model"),
        (("predict", "model.nk", PENGUINS, "-o", "model.nk"), "overwrite"),
        (("predict", "model.nk", PENGUINS, "-o", "out.doc"), "end it in .csv"),
        (("predict", "model.nk", PENGUINS, "--interval", "0.9"), "--probabilities"),
        (("explain", "model.nk", PENGUINS, "--row", "345"), "344 rows"),
        (("neighbors", PENGUINS, "-k", "344"), "k=344"),
        (("embed", PENGUINS, "--color", "specie"), "did you mean"),
    ],
)
def test_a_mistake_gets_one_line(run, model, arguments, cause):
    message = run(*arguments).status
    assert cause in message
    assert "\n" not in message


def test_help_imports_nothing_heavy():
    code = "import sys, nearkin.cli.app; print({'numpy', 'polars'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def predictions(run, training, asked, *options):
    Path("train.csv").write_text(training)
    Path("new.csv").write_text(asked)
    assert run("fit", "train.csv", "-o", "small.nk", *QUICK, *options).status == 0
    return as_frame(run("predict", "small.nk", "new.csv").out)["prediction"].to_list()


def test_the_training_file_says_whether_there_is_a_header(run):
    years = "2019,2020,2021\n" + "1,5,up\n5,1,down\n" * 9
    assert predictions(run, years, "2020,2019\n5,1\n", "--header") == ["up"]
    words = "red,big,a\nblue,small,b\n" * 9
    assert predictions(run, words, "red,big\nblue,small\nblue,small\n", "--no-header") == list(
        "abb"
    )
    assert "--no-header" in run("fit", "train.csv").status


def test_a_comma_separated_file_has_decimal_points(run):
    assert predictions(run, "v;y\n" + "3,13;low\n9,13;high\n" * 9, "v,n\n3.125,1\n") == ["low"]


def test_labels_that_look_like_missing_cells(run):
    assert predictions(run, "v,y\n" + "1,+\n2,-\n" * 9, "v,n\n2,0\n") == ["-"]
    regions = "v,y\n" + "1,EU\n2,NA\n3,AS\n" * 9
    assert predictions(run, regions, "v,n\n2,0\n", "--text", "y") == ["NA"]
    assert json.loads(run("evaluate", "small.nk", "train.csv", "--json").out)["rows"] == 27
    assert "9 rows without a target (NA; --text" in run("fit", "train.csv", *QUICK).out


def test_a_model_remembers_its_missing_words_and_text_columns(run):
    frame = as_frame(PENGUINS.read_text()).with_columns(
        pl.col("bill_depth_mm").replace({"NA": "-200", "18.7": "-200"}),
        version=pl.Series(["1.1", "1.10"] * 172),
    )
    frame.write_csv("coded.csv")
    declared = "--missing", "-200", "--text", "version"
    run("fit", "coded.csv", "--target", "body_mass_g", "-o", "model.nk", *declared, *QUICK)
    assert run("predict", "model.nk", "coded.csv", "-o", "out.parquet").status == 0
    written = pl.read_parquet("out.parquet")
    told = as_frame(run("predict", "model.nk", "coded.csv", *declared).out)
    np.testing.assert_allclose(written["prediction"], told["prediction"].cast(pl.Float64))
    assert written["version"].to_list() == frame["version"].to_list()
    assert written["bill_depth_mm"][0] == -200


def test_written_amounts_read_back(run):
    rows = [f"-${row}.50,{row - 20} °C,-$A$1,{'ab'[row % 2]}" for row in range(40)]
    Path("in.csv").write_text("\n".join(["debt,heat,cell,y", *rows]), "utf-8")
    run("fit", "in.csv", "-o", "model.nk", *QUICK)
    run("predict", "model.nk", "in.csv", "-o", "out.csv")
    first = Path("out.csv").read_text("utf-8").splitlines()[1]
    assert first.startswith("-$0.50,'-20 °C,'-$A$1,a,")
    scores = [run("evaluate", "model.nk", name, "--json").out for name in ("in.csv", "out.csv")]
    assert json.loads(scores[0]) == json.loads(scores[1])


def test_rows_without_their_header_go_by_position(run, model):
    Path("bare.csv").write_text(PENGUINS.read_text().partition("\n")[2])
    bare = run("evaluate", model, "bare.csv", "--no-header").out
    assert bare.splitlines()[1:] == run("evaluate", model, PENGUINS).out.splitlines()[1:]
    assert "344 of these rows are also among the training rows" in bare


def test_a_scoring_that_cannot_judge_the_target(run):
    outcome = run("fit", PENGUINS, "--target", "sex", "--scoring", "f1", *QUICK)
    assert "'f1' cannot judge this target; try accuracy or f1_macro" in outcome.status


def test_dates_colour_a_map_on_a_scale(run):
    days = np.datetime64("2026-01-01") + np.arange(344)
    as_frame(PENGUINS.read_text()).with_columns(day=days).write_csv("days.csv")
    run("embed", "days.csv", "--method", "pca", "--color", "day", "--plot", "map.svg")
    picture = Path("map.svg").read_text()
    assert "2026-05" in picture
    assert "others" not in picture


def test_an_ignored_id_groups_the_folds_and_keeps_its_place(run):
    frame = as_frame(PENGUINS.read_text()).insert_column(
        0, pl.Series("nest_id", np.arange(344) // 2)
    )
    frame.write_csv("nests.csv")
    arguments = "--target", "species", "--ignore", "nest_id", "-o", "model.nk", *QUICK
    assert "Rows with one nest_id stayed in one fold" in run("fit", "nests.csv", *arguments).out
    assert nearkin.load("model.nk").grouped_by_ == ["nest_id"]
    frame.drop("nest_id").write_csv("bare.csv", include_header=False)
    assert "needs all 9 columns" in run("predict", "model.nk", "bare.csv", "--no-header").status
