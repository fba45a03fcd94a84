import json
import pickle
from dataclasses import asdict
from datetime import datetime, time

import polars as pl
import pytest

from nearkin.tables.cells import Ambiguous, CellError, Spelling, detect, parse, tidy

APRIL_3 = datetime(2026, 4, 3)


def column(*cells):
    return pl.Series("x", cells, dtype=pl.String)


def read(*cells, **settings):
    values = parse(column(*cells), detect(column(*cells), **settings))
    assert values.name == "x"
    return values.to_list()


def test_tidy_keeps_real_categories():
    cells = column(" a ", "", " ? ", "n/A", "NULL", "#N/A", "-", "None", "unknown", None)
    assert tidy(cells).to_list() == ["a", *[None] * 6, "None", "unknown", None]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", "2.5", "NaN", "?", None, "-1e3"], [1, 2.5, None, None, None, -1000]),
        ([" 1 ", "None", "+.5"], [1, None, 0.5]),
        (["1.234", "2.345"], [1.234, 2.345]),
        (["1,5", "1.234", "1,234", None], [1.5, 1234, 1.234, None]),
        (["1,234", "1,234,567", "12,34,567"], [1234, 1234567, 1234567]),
        (["1.234,5", "1\u202f234,5", "0,123"], [1234.5, 1234.5, 0.123]),
        (["1'234.5", "\u22122", "(3.5)"], [1234.5, -2, -3.5]),
        (["$1,200.50", "-$3"], [1200.5, -3]),
        (["12.3%", "5 %", None], [0.123, 0.05, None]),
        (["39.1 mm", "40 mm", "?", "7mm"], [39.1, 40, None, 7]),
        (["1 kg", "2 kg", "3 lb"], ["1 kg", "2 kg", "3 lb"]),
        (["\uff13\uff0e\uff15", "2"], [3.5, 2]),
        (["007", "12"], ["007", "12"]),
        (["2", "3", "4", "5more"] * 2, ["2", "3", "4", "5more"] * 2),
        (["1.2.10", "1.3.11"], ["1.2.10", "1.3.11"]),
        (["Yes", "no", "?"], [True, False, None]),
        (["F", "F"], ["F", "F"]),
        (["None", "Brick"], ["None", "Brick"]),
        (["?", None], [None, None]),
        (["18.00.00", "6:30 PM", "12:05 am", None], [time(18), time(18, 30), time(0, 5), None]),
        (["03/04/2026", "13/04/2026", "NA"], [APRIL_3, datetime(2026, 4, 13), None]),
        (["4/3/26", "4/13/99"], [APRIL_3, datetime(1999, 4, 13)]),
    ],
)
def test_columns_read_as_meant(cells, values):
    assert read(*cells) == values


@pytest.mark.parametrize(
    "cell",
    [
        "2026-04-03",
        "2026/4/3",
        "3 Apr 2026",
        "03-APR-26",
        "Friday, April 3rd, 2026",
        "2026年4月3日",
        "2026-04-03T00:00:00.000Z",
        "2026-04-02 22:30:00-01:30",
        "3 April 2026 12:00 AM",
    ],
)
def test_date_spellings(cell):
    assert read(cell) == [APRIL_3]


@pytest.mark.parametrize(
    ("cells", "row", "setting"),
    [
        (["5", "1,234"], 1, "decimal"),
        (["01/01/2026", "03/04/2026"], 1, "day_first"),
        (["13/01/2026", "01/13/2026", "03/04/2026"], 2, "day_first"),
        (["1.5", None, "oops", "2"], 2, "missing"),
        ([*map(str, range(9)), *["unknown"] * 20], 9, "missing"),
        (["2026-01-01", "2026-01-02", "2026-02-30"], 2, "missing"),
        (["12%", "12"], 1, "text"),
        (["$1", "€2"], 1, "text"),
    ],
)
def test_ambiguity_names_the_cell_and_the_setting(cells, row, setting):
    with pytest.raises(Ambiguous) as caught:
        detect(column(*cells))
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.column, error.row, error.value, error.setting) == ("x", row, cells[row], setting)


def test_settings_settle_ambiguity():
    assert read("1,234", decimal=",") == [1.234]
    assert read("1,234", decimal=".") == [1234]
    assert read("1.234", decimal=",") == [1234]
    assert read("03/04/2026", day_first=True) == read("04/03/2026", day_first=False) == [APRIL_3]


def test_a_stored_spelling_settles_only_what_new_cells_leave_open():
    comma = Spelling(**json.loads(json.dumps(asdict(detect(column("1,5"))))))
    assert parse(column("1,234"), comma).to_list() == [1.234]
    assert parse(column("1.234", "2.5"), comma).to_list() == [1.234, 2.5]
    day_first = detect(column("13/04/2026"))
    assert parse(column("03/04/2026", "20260403"), day_first).to_list() == [APRIL_3] * 2
    assert parse(column("04/03/2026", "04/13/2026"), day_first)[0] == APRIL_3
    with pytest.raises(Ambiguous):
        parse(column("03/04/2026"), detect(column("2026-04-03")))


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [("number", pl.Float64), ("boolean", pl.Boolean), ("date", pl.Datetime), ("time", pl.Time)],
)
def test_unreadable_cells_raise_and_empty_ones_do_not(kind, dtype):
    with pytest.raises(CellError, match="row 2: 'soon' is not"):
        parse(column(None, "soon"), Spelling(kind))
    for cells in (column(), column(None, "?")):
        values = parse(cells, Spelling(kind))
        assert (values.dtype, values.to_list()) == (dtype, [None] * len(cells))
