import polars as pl
import pytest

from nearkin.files import batches
from nearkin.files.reading import ReadOptions, read_table
from nearkin.tables.cells import Spelling


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "BLOCK_BYTES", 2000)
    monkeypatch.setattr(batches, "MOST_LINES_IN_A_CELL", 10)
    return tmp_path / "t.csv"


def pieces(path):
    return (table for table, _ in batches.read_batches(path, ReadOptions()))


@pytest.mark.parametrize("separator", [",", "\t", " "])
@pytest.mark.parametrize("usual", ["tall", '"a ""b""\n\nc,d"'])
def test_a_lone_quote_does_not_join_the_pieces(path, separator, usual):
    notes = [usual] * 3000
    notes[400] = "5'10\""
    rows = [("x", "note", "y"), *((str(at), note, "7") for at, note in enumerate(notes))]
    path.write_text("".join(separator.join(row) + "\n" for row in rows))
    options = ReadOptions(separator=separator)
    found = [table.cells for table, _ in batches.read_batches(path, options)]
    assert max(map(len, found)) < 500
    assert pl.concat(found).equals(read_table(path, options).cells)
    assert pl.concat(found)["note"][400] == "5'10\""


def test_a_quote_that_never_closes_is_named_before_the_rest_is_read(path, monkeypatch):
    monkeypatch.setattr(batches, "MOST_OPEN_BYTES", 3000)
    path.write_text("x,y\n" + "1,a\n" * 900 + '2,"b\n' + "1,a\n" * 9000 + "\0")
    with pytest.raises(ValueError, match="line 902 has a quote"):
        list(pieces(path))


def test_thousands_commas_are_doubted_in_a_later_piece(path):
    path.write_text("a;b\n" + "1,5;950\n" * 900 + "1,5;1,360\n")
    with pytest.raises(ValueError, match=r"line 902.*--decimal"):
        [table.typed(["b"], {"b": Spelling("number", ",")}) for table in pieces(path)]
