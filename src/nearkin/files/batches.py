"""Reading a large table in pieces, so that memory does not grow with its rows."""

import gzip
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO, cast

import polars as pl

from nearkin.files.arff import is_arff
from nearkin.files.arrays import parquet_pieces
from nearkin.files.decoding import GZIP_MAGIC, decode
from nearkin.files.delimited import find_layout, read_rows
from nearkin.files.grid import Grid
from nearkin.files.limits import check_size
from nearkin.files.read_options import ReadOptions
from nearkin.files.reading import NPY_MAGIC, OLD_OFFICE_MAGIC, PARQUET_MAGIC, ZIP_MAGIC, read_table
from nearkin.files.table import Table

BLOCK_BYTES = 1 << 23
MOST_LINES_IN_A_CELL = 1000
BLOCK_CELLS = 1 << 21


def read_batches(path: Path, options: ReadOptions) -> Iterator[tuple[Table, float]]:
    """Yield tables of the same columns, each with the share of the file read so far.

    Delimited text and Parquet come in pieces. UTF-16, ARFF, xlsx and npy come whole.
    """
    is_small = not path.is_file() or path.stat().st_size < BLOCK_BYTES // 16
    with path.open("rb") as file:
        magic = b"" if is_small else file.read(8)
    if is_small or magic.startswith((ZIP_MAGIC, NPY_MAGIC, OLD_OFFICE_MAGIC)):
        yield read_table(path, options), 1.0
        return
    grids = (
        parquet_pieces(path, BLOCK_CELLS)
        if magic.startswith(PARQUET_MAGIC)
        else _text_grids(path, options, magic.startswith(GZIP_MAGIC))
    )
    is_empty = True
    while True:
        try:
            grid, share = next(grids)
        except StopIteration:
            break
        except (ValueError, EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ValueError(f"{path.name}: {error}") from None
        table, is_empty = Table(path.name, grid, options), False
        yield table, share
        options = table.settled_options()
    if is_empty:
        yield read_table(path, options), 1.0


def _text_grids(path: Path, options: ReadOptions, is_packed: bool) -> Iterator[tuple[Grid, float]]:
    """Yield nothing if the file is of a kind that has to be read whole."""
    with path.open("rb") as raw:
        stream = cast(BinaryIO, gzip.GzipFile(fileobj=raw)) if is_packed else raw
        block = _first_block(stream)
        if len(block) < BLOCK_BYTES or b"\0" in block or not block.endswith(b"\n"):
            return
        codec = options.encoding
        data, name = decode(block, codec)
        if is_arff(data):
            return
        layout, body, line = find_layout(data, name, options)
        layout.notes[:0], columns = ["gzip"] * is_packed, None
        while block:
            if codec is None and not block.isascii():
                codec = name
            block = stream.read(BLOCK_BYTES) + stream.readline(BLOCK_BYTES)
            data, name = decode(block, codec, line + body.count(b"\n"))
            # A piece must not end inside quotes, and a short last one joins that before it.
            is_open = layout.dialect.quote and body.count(layout.dialect.quote.encode()) % 2
            if block and (is_open or len(block) < BLOCK_BYTES // 2):
                body += data
                check_size(len(body))
                continue
            if body.strip(b" \t\n" + layout.dialect.separator.encode()):
                grid = read_rows(body, line, layout, options, is_last=not block)
                columns = columns or grid.cells.columns
                yield _with_columns(grid, columns), raw.tell() / path.stat().st_size
            body, line = data, line + body.count(b"\n")


def _first_block(stream: BinaryIO) -> bytes:
    """Read whole lines and, since the layout is judged from these, whole quoted cells."""
    lines = [stream.read(BLOCK_BYTES) + stream.readline(BLOCK_BYTES)]
    quotes = lines[0].count(b'"')
    while quotes % 2 and len(lines) < MOST_LINES_IN_A_CELL:
        lines.append(stream.readline(BLOCK_BYTES))
        quotes += lines[-1].count(b'"')
    return b"".join(lines)


def _with_columns(grid: Grid, columns: list[str]) -> Grid:
    """Unnamed columns are dropped where they are empty, which may differ from piece to piece."""
    if grid.cells.columns == columns:
        return grid
    if extra := [name for name in grid.cells.columns if name not in columns]:
        raise ValueError(f"the unnamed column {extra[0]} is empty at first but not later; name it")
    blank = pl.Series([None], dtype=pl.String).new_from_index(0, grid.cells.height)
    cells = [grid.cells.get_column(name, default=blank).alias(name) for name in columns]
    return replace(grid, cells=pl.DataFrame(cells))
