"""Formats that store their own types: Parquet and NumPy's npy."""

import math
from collections.abc import Iterator
from pathlib import Path
from tokenize import TokenError

import polars as pl

from nearkin.files.grid import Grid, stripped
from nearkin.files.header import column_names
from nearkin.files.limits import MAX_CELLS, check_shape


def read_parquet(path: Path) -> Grid:
    return next(parquet_pieces(path, MAX_CELLS))[0]


def parquet_pieces(path: Path, most_cells: int) -> Iterator[tuple[Grid, float]]:
    """Read a Parquet file, once its footer shows it to be within the limits."""
    try:
        scan = pl.scan_parquet(path.resolve(), glob=False, hive_partitioning=False)
        rows, width = scan.select(pl.len()).collect().item(), len(scan.collect_schema())
        check_shape(rows, width)
        size = most_cells // max(width, 1)
        for start in range(0, max(rows, 1), size):
            cells = scan.slice(start, size).collect()
            cells.columns = column_names(cells.columns)
            numbers = pl.int_range(start + 1, start + 1 + cells.height, eager=True)
            yield Grid(stripped(cells), ["Parquet"], numbers), min((start + size) / max(rows, 1), 1)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        cause = str(error).partition("\n")[0]
        raise ValueError(f"it is not a readable Parquet file ({cause})") from None


def read_npy(path: Path) -> Grid:
    """Read a 1-D, 2-D or structured array. Pickled objects are never loaded."""
    import numpy as np

    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError, SyntaxError, TokenError) as error:
        raise ValueError(f"it is not a readable npy file ({error})") from None
    fields = array.dtype.names
    if array.ndim not in ((1,) if fields else (1, 2)):
        raise ValueError(f"it holds an array of shape {array.shape}, not rows and columns")
    check_shape(len(array), len(fields) if fields else math.prod(array.shape[1:]))
    parts = [array[name] for name in fields] if fields else list(np.atleast_2d(array.T))
    columns = []
    for name, part in zip(column_names(fields or [""] * len(parts)), parts, strict=True):
        if part.ndim != 1 or part.dtype.kind not in "biufMSU":
            raise ValueError(f"column {name!r} holds {part.dtype}, not numbers, dates or text")
        wanted = {"M": "M8[us]", "S": "U"}.get(part.dtype.kind, part.dtype.newbyteorder("="))
        if part.dtype.kind == "f" and part.itemsize not in (4, 8):
            wanted = "f8"
        columns.append(pl.Series(name, np.array(part, dtype=wanted)))
    return Grid(stripped(pl.DataFrame(columns)), ["npy"], has_header=bool(fields))
