from datetime import date, datetime, time

import numpy as np
import polars as pl
import pytest
import xlsxwriter

from nearkin.files.reading import ReadOptions, read_table
from nearkin.tables.cells import Spelling

ARFF = """% a comment
@RELATION pets
@attribute 'body mass' numeric
@attribute grade {1, 2}
@attribute name string

@data
1.5, 1, 'Rex, Jr'
% another
?,2,'O\\'Hara'
"""


def test_arff_keeps_its_declared_categories(tmp_path):
    path = tmp_path / "pets.arff"
    path.write_text(ARFF)
    typed = read_table(path).typed()
    assert typed.columns == ["body mass", "grade", "name"]
    assert typed.rows() == [(1.5, "1", "Rex, Jr"), (None, "2", "O'Hara")]
    path.write_text(ARFF + "3,1\n")
    with pytest.raises(ValueError, match="line 11 has 2 cells"):
        read_table(path)


@pytest.fixture
def workbook(tmp_path):
    path = tmp_path / "book.xlsx"
    with xlsxwriter.Workbook(path) as book:
        book.add_worksheet("Cover").write(0, 0, "Read me")
        sheet = book.add_worksheet("Data")
        sheet.write(1, 1, "A title")
        sheet.write_row(3, 1, ["x", "stored", "typed", "code", "ok", "day", "hour", "bad"])
        for row, (x, bad) in enumerate([(1e-12, 1), (1 / 3, 2), (7, "oops")], 4):
            sheet.write_row(row, 1, [x, 1.234, "2,5", "007", row == 4])
            sheet.write(row, 6, date(2026, 4, 3), book.add_format({"num_format": "dd/mm/yy"}))
            sheet.write(row, 7, time(18, 30), book.add_format({"num_format": "hh:mm"}))
            sheet.write(row, 8, bad)
        other = book.add_worksheet("Other")
        other.write_column(0, 0, ["z", 5, 6])
    return path


def test_xlsx_cells_keep_their_values_and_row_numbers(workbook):
    table = read_table(workbook)
    typed = table.typed(table.cells.columns[:-1])
    assert typed.row(0) == (1e-12, 1.234, 2.5, "007", True, datetime(2026, 4, 3), time(18, 30))
    assert typed["x"].to_list() == [1e-12, 1 / 3, 7]
    with pytest.raises(ValueError, match="row 7, column 'bad'"):
        table.typed()


def test_sheets_are_chosen_by_name_or_position(workbook):
    for sheet in ("other", "3", 3):
        assert read_table(workbook, ReadOptions(sheet=sheet)).typed()["z"].to_list() == [5, 6]
    with pytest.raises(ValueError, match="'Cover', 'Data', 'Other'"):
        read_table(workbook, ReadOptions(sheet="Nope"))


def test_parquet_keeps_native_types(tmp_path):
    frame = pl.DataFrame(
        {"n": [1, 0], "x": [1.234, np.nan], "day": [date(2026, 4, 3), None], "list": [[1], [2]]}
    )
    frame.write_parquet(tmp_path / "t[1].parquet")
    table = read_table(tmp_path / "t[1].parquet")
    assert table.cells.schema == frame.schema
    assert table.typed(["n", "x", "day"]).rows() == [
        (1, 1.234, datetime(2026, 4, 3)),
        (0, None, None),
    ]
    stored = {"n": Spelling("boolean"), "x": Spelling("number", ",")}
    assert table.typed(["n", "x"], stored).row(0) == (True, 1.234)
    with pytest.raises(ValueError, match="column 'list' holds"):
        table.typed()


@pytest.mark.parametrize(
    ("array", "columns"),
    [
        (np.array([[1, 2], [3, 4]], ">i4", order="F"), {"1": [1, 3], "2": [2, 4]}),
        (np.array([0.5, 2], "f2"), {"1": [0.5, 2]}),
        (np.array([(1, "a")], [("x", "f4"), ("y", "S3")]), {"x": [1], "y": ["a"]}),
    ],
)
def test_npy(tmp_path, array, columns):
    np.save(tmp_path / "t.npy", array)
    assert read_table(tmp_path / "t.npy").typed().to_dict(as_series=False) == columns


@pytest.mark.parametrize(
    "array", [np.zeros((2, 2, 2)), np.zeros((0, 2)), np.array([1j]), np.array([{}], object)]
)
def test_npy_that_is_no_table(tmp_path, array):
    np.save(tmp_path / "t.npy", array)
    with pytest.raises(ValueError, match=r"t\.npy: "):
        read_table(tmp_path / "t.npy")


def test_a_missing_file_is_an_os_error(tmp_path):
    with pytest.raises(FileNotFoundError):
        read_table(tmp_path / "absent.csv")
