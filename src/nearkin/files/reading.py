"""Reading a table from a file, whichever format it is in."""

import os
from pathlib import Path

from nearkin.files.arff import is_arff, read_arff
from nearkin.files.arrays import read_npy, read_parquet
from nearkin.files.decoding import GZIP_MAGIC, decode, unpack
from nearkin.files.delimited import read_delimited
from nearkin.files.grid import Grid
from nearkin.files.limits import check_size
from nearkin.files.read_options import ReadOptions
from nearkin.files.table import Table
from nearkin.files.workbook import read_workbook

__all__ = ["ReadOptions", "Table", "read_table"]

DETECT_ALL = ReadOptions()
ZIP_MAGIC = b"PK\x03\x04"
NPY_MAGIC = b"\x93NUMPY"
PARQUET_MAGIC = b"PAR1\x15"  # the fifth byte tells it from a column named PAR1
OLD_OFFICE_MAGIC = b"\xd0\xcf\x11\xe0"


def read_table(path: str | os.PathLike[str], options: ReadOptions = DETECT_ALL) -> Table:
    """Read delimited text, ARFF, xlsx, Parquet or npy; the contents tell which.

    Raises
    ------
    OSError
        If the file cannot be opened.
    ValueError
        If it is no table, is past the limits, or has more than one reading.
    """
    path = Path(path)
    try:
        grid = _read_grid(path, options)
        if grid.cells.is_empty():
            raise ValueError("it has no rows")
    except ValueError as error:
        raise ValueError(f"{path.name}: {error}") from None
    return Table(path.name, grid, options)


def _read_grid(path: Path, options: ReadOptions) -> Grid:
    check_size(path.stat().st_size)
    if not path.is_file() and not path.is_dir():
        raise ValueError("it is not a regular file; save the table to one first")
    with path.open("rb") as stream:
        magic = stream.read(8)
    if magic.startswith(ZIP_MAGIC):
        return read_workbook(path, options)
    if magic.startswith(PARQUET_MAGIC) or path.suffix.lower() == ".parquet":
        return read_parquet(path)
    if magic.startswith(NPY_MAGIC):
        return read_npy(path)
    if magic.startswith(OLD_OFFICE_MAGIC):
        raise ValueError("it is an xls or password-protected workbook; save it as plain xlsx")
    packed = magic.startswith(GZIP_MAGIC)
    data, encoding = decode(unpack(path) if packed else path.read_bytes(), options.encoding)
    grid = (read_arff if is_arff(data) else read_delimited)(data, encoding, options)
    if packed:
        grid.notes.insert(0, "gzip")
    return grid
