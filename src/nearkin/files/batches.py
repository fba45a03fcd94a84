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
from nearkin.files.quoting import end_of_whole_rows
from nearkin.files.read_options import ReadOptions
from nearkin.files.reading import NPY_MAGIC, OLD_OFFICE_MAGIC, PARQUET_MAGIC, ZIP_MAGIC, read_table
from nearkin.files.table import Table

BLOCK_BYTES = 1 << 23
MOST_LINES_IN_A_CELL = 1000
BLOCK_CELLS = 1 << 21
MOST_OPEN_BYTES = 1 << 23  # of a row that stops inside quotes; beyond, they will never close

Pieces = Iterator[tuple[Grid, float]]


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
    table = None
    for grid, share in _naming_errors(grids, path):
        table = Table(path.name, grid, options, table.habits if table else None)
        yield table, share
    if table is None:
        yield read_table(path, options), 1.0


def _naming_errors(pieces: Pieces, path: Path) -> Pieces:
    try:
        yield from pieces
    except (ValueError, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"{path.name}: {error}") from None


def _text_grids(path: Path, options: ReadOptions, is_packed: bool) -> Pieces:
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
        if is_packed:
            layout.notes.insert(0, "gzip")
        separator, quote, _ = layout.dialect
        columns = None
        while block:
            if codec is None and not block.isascii():
                codec = name
            block = stream.read(BLOCK_BYTES) + stream.readline(BLOCK_BYTES)
            data, name = decode(block, codec, line + body.count(b"\n"))
            if 0 < len(block) < BLOCK_BYTES // 2:  # a short last piece joins that before it
                body += data
                continue
            end = end_of_whole_rows(body, separator, quote) if block else len(body)
            if len(body) - end > MOST_OPEN_BYTES:
                end = len(body)  # for the reader to name the line
            piece, body = body[:end], body[end:] + data
            if piece.strip(b" \t\n" + separator.encode()):
                grid = read_rows(piece, line, layout, options, is_last=not block)
                columns = columns or grid.cells.columns
                yield _with_columns(grid, columns), raw.tell() / path.stat().st_size
            line += piece.count(b"\n")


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
    blank = pl.repeat(None, grid.cells.height, dtype=pl.String, eager=True)
    cells = [grid.cells.get_column(name, default=blank).alias(name) for name in columns]
    return replace(grid, cells=pl.DataFrame(cells))
