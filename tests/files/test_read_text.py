import gzip
import subprocess
import sys
from datetime import datetime

import pytest

from nearkin.files import limits
from nearkin.files.reading import ReadOptions, read_table
from nearkin.tables.cells import Spelling

CLEAN = "size,mass,kind\n1.5,1200,ant\n2.25,30,bee\n3.5,,ant\n4.5,7,bee\n"
ROWS = [(1.5, 1200, "ant"), (2.25, 30, "bee"), (3.5, None, "ant"), (4.5, 7, "bee")]
BODY = CLEAN.partition("\n")[2]


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "t.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, ReadOptions(**options))

    return read


SAME_TABLE = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",,", ",?,").replace(",", "   "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "thousands commas": CLEAN.replace("1200", '"1,200"'),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "gzip": gzip.compress(CLEAN.encode()),
    "title": "Insects, by size\nExported,2026-01-01\n\n" + CLEAN,
    "padded title": "Insects,,\n" + CLEAN,
    "excel hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "numpy header": "# " + CLEAN,
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n"),
    "empty rows and columns": CLEAN.replace("\n", ",,\n") + ",,,,\n",
    "trailing separators": "size,mass,kind\n" + BODY.replace("\n", ",\n"),
    "padding": CLEAN.replace(",", " , "),
    "padded quotes": CLEAN.replace("ant", ' "ant" '),
    "missing word": CLEAN.replace(",,", ",n/a,"),
    "total": CLEAN + "Total,1237,\n",
    "repeated header": CLEAN.replace("3.5", "size,mass,kind\n3.5"),
}


@pytest.mark.parametrize("form", SAME_TABLE)
def test_every_form_gives_the_clean_table(read, form):
    typed = read(SAME_TABLE[form]).typed()
    assert (typed.columns, typed.rows()) == (["size", "mass", "kind"], ROWS)


@pytest.mark.parametrize(
    ("encoding", "word"),
    [
        ("utf-8", "Doë Mâfé-Vuçtôsô"),
        ("gbk", "青绿"),
        ("cp1252", "Genève"),
        ("cp1252", "São Paulo"),
        ("cp1252", "20 °C"),
        ("utf-16", "北京"),
    ],
)
def test_encodings_are_told_from_late_lines(read, encoding, word):
    text = "x,name\n" + "1,a\n" * 3000 + f"2,{word}\n" * 3
    assert read(text.encode(encoding)).cells["name"][-1] == word


@pytest.mark.parametrize(
    ("text", "names", "first"),
    [
        (BODY, ["1", "2", "3"], ("1.5", "1200", "ant")),
        ("Insects\n" + BODY, ["1", "2", "3"], ("1.5", "1200", "ant")),
        ("1,2,3\n4,5,6\n7,8,9\n", ["1", "2", "3"], ("1", "2", "3")),
        ("1,5;2,5\n3,5;4,5\n", ["1", "2"], ("1,5", "2,5")),
        ("a,x\nb,y\na,y\nb,x\n", ["1", "2"], ("a", "x")),
        ("hue,form\nred,x\nred,y\n", ["hue", "form"], ("red", "x")),
        ("0,1,2\n.5,.1,.2\n.3,.4,.6\n", ["0", "1", "2"], (".5", ".1", ".2")),
        ("land,2019,2020\nFiji,5,6\nMali,7,9\n", ["land", "2019", "2020"], ("Fiji", "5", "6")),
        (",a\n0,5\n1,7\n", ["1", "a"], ("0", "5")),
        ('"a" "b"\n"1" 5 6\n"2" 7 8\n', ["1", "a", "b"], ("1", "5", "6")),
        ("a,a,a_2\n1,2,3\n", ["a", "a_3", "a_2"], ("1", "2", "3")),
        ("term,n\nx^2,1\ny,2\n", ["term", "n"], ("x^2", "1")),
        ("x\n1\n2\n", ["x"], ("1",)),
        ("5.5,3,ant\n", ["1", "2", "3"], ("5.5", "3", "ant")),
        ("a,b\n1,\n2,\n", ["a", "b"], ("1", None)),
        ('1.0   8\t"a b"\n2.0   6\t"c  d"\n', ["1", "2", "3"], ("1.0", "8", "a b")),
        ('a,b\n1,5" nail\n2,6" nail\n3,x\n', ["a", "b"], ("1", '5" nail')),
    ],
)
def test_names_and_first_row(read, text, names, first):
    cells = read(text).cells
    assert (cells.columns, cells.row(0)) == (names, first)


@pytest.mark.parametrize(
    ("text", "message", "options", "last"),
    [
        ('a,b\n"1,234",x\n', "line 2, column 'a'.*--decimal", {"decimal": ","}, (1.234, "x")),
        ("a;b\n1,5;950\n2,5;1,360\n", "line 3.*thousands", {"decimal": "."}, (2.5, 1360)),
        ("a;b\n1,5;950\n2,5;1,361\n", "line 3.*--decimal", {"decimal": ","}, (2.5, 1.361)),
        ("a;b\n1,5;$5\n2,5;$1,360\n", "line 3.*--decimal", {"decimal": "."}, (2.5, 1360)),
        ("a;b\n1.234;x\n", "line 2.*--decimal", {"decimal": ","}, (1234, "x")),
        (
            "a,b\n03/04/2026,1\n",
            "line 2.*--day-first",
            {"day_first": True},
            (datetime(2026, 4, 3), 1),
        ),
        (
            'Title\n\na,b\n1,"x\ny"\n\n2,y\nlow,z\n',
            "line 8, column 'a': 'low'.*--missing",
            {"missing": ("LOW",)},
            (None, "z"),
        ),
        ("a,b\n1,x\n2,y\nlow,z\n", "line 4.*--text", {"text": ("a",)}, ("low", "z")),
        ("a,b,c\n1,2,3\n4,5,6\n7,8\n", "line 4 has 2 cells", {"ragged": "pad"}, (7, 8, None)),
        ('a,b,c\n"1,5",2,3\n7,8\n', "line 3 has 2 cells", {"ragged": "skip"}, (1.5, 2, 3)),
        ("a,b\n1,2\n3,4\n5,6,7\n", "line 4 has 3 cells", {"ragged": "skip"}, (3, 4)),
        ("a,b\n1,2\n1,2\n3,4,5\n6\n", "line 4 has 3.*line 5", {"ragged": "skip"}, (1, 2)),
        ('a,b\n1,x\n2,"y\n3,z\n', "line 3.*--quote", {"quote": "none"}, (3, "z")),
        ("x\n1,5\n2,5\n", "--separator none", {"separator": "none"}, (2.5,)),
        ("low,a\n1,a\n2,b\n3,b\n", "line 1.*--no-header", {"header": True}, (3, "b")),
    ],
)
def test_doubts_name_the_line_and_the_option_that_settles_them(read, text, message, options, last):
    with pytest.raises(ValueError, match=message):
        read(text).typed()
    assert read(text, **options).typed().row(-1) == last


@pytest.mark.parametrize("line", ['7,"a"b"c"', "7", "7,8,9", '7,"8', '"7,8"'])
def test_a_bad_line_is_found_far_down(read, line):
    with pytest.raises(ValueError, match="line 1002 has"):
        read("a,b\n" + "1,2\n" * 1000 + line + "\n3,4\n")


def test_labels_stay_as_typed_and_other_columns_never_block(read):
    table = read("code,ok,x,bad\n007, yes ,1,1\n012,no,2,2\n100,no,3,oops\n")
    assert table.cells.row(0) == ("007", "yes", "1", "1")
    assert table.typed(["code", "ok", "x"]).row(0) == ("007", True, 1)
    assert table.description == (
        "t.csv: 3 rows, 4 columns; comma-separated text, UTF-8, header on line 1"
    )
    with pytest.raises(ValueError, match="did you mean 'code'"):
        table.typed(["cdoe"])


def test_other_columns_settle_a_doubt_before_a_stored_spelling_does(read):
    table = read("a;b;c;d\n1,234;0,5;03/04/2026;13/04/2026\n")
    expected = (1.234, datetime(2026, 4, 3))
    assert table.typed(["a", "c"]).row(0) == expected
    stored = {"a": Spelling("number", "."), "c": Spelling("date", day_first=False)}
    assert table.typed(["a", "c"], stored).row(0) == expected
    assert read("a\tb\n1,234\tx\n").typed(["a"], stored).item() == 1234
    with pytest.raises(ValueError, match="--decimal"):  # semicolons speak against the stored mark
        read("a;b\n1,234;x\n").typed(["a"], stored)


@pytest.mark.parametrize(
    "cells",
    [
        ["1,360", "2,100"],
        ["1,360", "0", "-200"],
        ["1,360", "950", "0,125"],
        ["1,360", "950", "2,5"],
        ["1,360", "950", "1200"],
        ["123,456", "120"],
    ],
)
def test_three_decimals_after_a_comma_are_not_taken_for_thousands(read, cells):
    table = read("a;b\n" + "".join(f"1,5;{cell}\n" for cell in cells))
    assert table.typed()["b"].to_list() == [float(cell.replace(",", ".")) for cell in cells]


def test_names_are_never_taken_for_patterns(read):
    assert read("^a$,*\n1,2.5\n").typed().to_dicts() == [{"^a$_": 1, "*_": 2.5}]


def test_a_missing_code_matches_its_other_spellings(read):
    table = read("a;b\n-200;1\n-200,0;2\n2,5;3\n", missing=("-200",))
    assert table.typed()["a"].to_list() == [None, None, 2.5]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no rows"),
        (b" \n\n", "no rows"),
        (b"a,b\n", "no rows"),
        (b"a,b\n1,\0\n", "line 2 has a NUL"),
        (b'[{"a": 1}]', "JSON"),
        (gzip.compress(CLEAN.encode())[:-9], "damaged"),
        (b"PK\x03\x04junk", "not a readable xlsx"),
        (b"PAR1\x15junk", "not a readable Parquet"),
        (b"\x93NUMPYjunk", "not a readable npy"),
    ],
)
def test_files_without_a_table_get_one_line(read, content, message):
    with pytest.raises(ValueError, match=rf"^t\.csv: .*{message}.*\Z"):
        read(content)


@pytest.mark.parametrize(
    "options", [{"separator": "ab"}, {"decimal": ";"}, {"encoding": "hex"}, {"skip": -1}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError, match=f"--{next(iter(options))}"):
        ReadOptions(**options)


@pytest.mark.parametrize(
    ("limit", "value"), [("MAX_ROWS", 3), ("MAX_COLUMNS", 2), ("MAX_CELLS", 9), ("MAX_BYTES", 200)]
)
def test_limits(read, monkeypatch, limit, value):
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(ValueError, match="limit"):
        read(gzip.compress((CLEAN + BODY * 20).encode()))


def test_importing_the_reader_loads_no_heavy_library():
    heavy = "{'fastexcel', 'clevercsv', 'charset_normalizer', 'scipy', 'sklearn', 'numba'}"
    code = f"import sys, nearkin.files.reading; assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
