import sys
from pathlib import Path

import polars as pl
import pytest

import nearkin
from nearkin.cli.app import main

PENGUINS = Path(__file__).parents[2] / "examples/penguins.csv"


@pytest.fixture
def run(monkeypatch, capsys):
    """Run the command, and return its exit status or error line, and what it printed."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["nearkin", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, capsys.readouterr().out

    return run


def test_fit_reports_and_saves(run, tmp_path):
    status, report = run("fit", PENGUINS, "--target", "species", "-o", tmp_path / "model.nk")
    model = nearkin.load(tmp_path / "model.nk")
    assert status == 0
    assert "species (classification, 3 classes" in report
    assert model.summary() in report
    assert model.predict(pl.read_csv(PENGUINS, null_values="NA").head(1)).tolist() == ["Adelie"]


def test_a_numeric_target_with_gaps(run):
    _, report = run("fit", PENGUINS, "--target", "6", "--ignore", "year", "--scaling", "minmax")
    assert "body_mass_g (regression" in report
    assert "2 rows without a target" in report
    assert "year" not in report


def test_another_spelling_of_the_file_gives_the_same_model(run, tmp_path):
    messy = PENGUINS.read_text().replace(",", ";").replace(".", ",").replace("male", "Male", 9)
    (tmp_path / "messy.csv").write_text(f"Penguin survey\n\n{messy}", "utf-16", newline="\r\n")
    clean, found = (
        run("fit", path, "--target", "species")[1] for path in (PENGUINS, tmp_path / "messy.csv")
    )
    assert found.splitlines()[1:] == clean.splitlines()[1:]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((PENGUINS, "--target", "specie"), "did you mean 'species'"),
        ((PENGUINS, "--target", "sex", "--task", "regression"), "needs numbers"),
        ((PENGUINS, "-o", PENGUINS), "overwrite"),
        (("absent.csv",), "absent.csv: No such file"),
    ],
)
def test_a_mistake_gets_one_line(run, arguments, cause):
    message, _ = run("fit", *arguments)
    assert cause in message
    assert "\n" not in message
