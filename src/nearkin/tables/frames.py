"""Taking a user's table, of whichever library, as named polars columns."""

import re
from collections import Counter
from collections.abc import Mapping
from decimal import Decimal
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import polars as pl

from nearkin.tables.names import usable


def is_pandas(table: Any) -> bool:
    return hasattr(table, "iloc")


def as_columns(table: Any) -> dict[str, Any]:
    """Return the columns by name, unconverted. Those of an array are called x0, x1 and so on."""
    if isinstance(table, pl.LazyFrame):
        table = table.collect()
    if isinstance(table, pl.DataFrame):
        pairs: list[tuple[Any, Any]] = [(column.name, column) for column in table]
    elif is_pandas(table):
        pairs = list((table if table.ndim == 2 else table.to_frame().T).items())
    elif isinstance(table, Mapping):
        pairs = [(name, cells if np.ndim(cells) else [cells]) for name, cells in table.items()]
    elif isinstance(table, list) and table and isinstance(table[0], Mapping):
        names = dict.fromkeys(name for row in table for name in row)
        pairs = [(name, [row.get(name) for row in table]) for name in names]
    else:
        array = table if isinstance(table, np.ndarray) else np.array(table, object)
        if array.ndim != 2:  # a sparse matrix becomes a single object
            raise ValueError(
                "The table must be a data frame or a dense 2-D array with rows of equal length."
            )
        pairs = [(f"x{place}", cells) for place, cells in enumerate(array.T)]
    columns = {usable(str(name)): cells for name, cells in pairs}
    if len(columns) < len(pairs):
        repeated, _ = Counter(usable(str(name)) for name, _ in pairs).most_common(1)[0]
        raise ValueError(f"The table has two columns named {repeated!r}.")
    if len({len(cells) for cells in columns.values()}) != 1:
        raise ValueError("The table has no columns, or columns of different lengths.")
    return columns


def as_series(name: str, cells: Any) -> pl.Series:
    """Convert one column. Cells of mixed or unknown types become text, to be read as in a file."""
    try:
        return _as_series(name, cells)
    except TypeError as error:
        raise ValueError(f"Column {name!r} must hold one real value in each cell.") from error


def _as_series(name: str, cells: Any) -> pl.Series:
    if isinstance(cells, pl.Series):
        return as_series(name, cells.to_list()) if cells.dtype == pl.Object else cells.rename(name)
    if is_pandas(cells):
        if cells.dtype.kind == "M":
            cells = cells.to_numpy("M8[us]")  # in UTC, if it has a zone
        elif not isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "iu":
            whole = pl.Series(name, cells.to_numpy(f"{cells.dtype.kind}8", na_value=0))
            return whole.scatter(np.flatnonzero(cells.isna()), None)  # floats would merge long ids
        elif not isinstance(cells.dtype, np.dtype) and cells.dtype.kind == "f":
            cells = cells.to_numpy(np.float64, na_value=np.nan)
        elif cells.dtype.kind == "O" or not isinstance(cells.dtype, np.dtype):
            codes, distinct = cells.factorize()  # missing cells get -1, and so the last text
            texts = np.array([*map(_as_text, distinct.tolist()), None], object)[codes].tolist()
            dtype = pl.Categorical if cells.dtype.name == "category" else pl.String
            return pl.Series(name, texts, dtype)
    array = np.asarray(cells, None if hasattr(cells, "dtype") else object)
    if array.ndim != 1 or array.dtype.kind == "c":
        raise TypeError
    if array.dtype.kind in "Mm":
        return pl.Series(name, array.astype(f"{array.dtype.kind}8[us]"))
    if array.dtype.kind in "biuf":
        return pl.Series(name, array.astype(np.float64) if array.dtype.kind == "f" else array)
    return pl.Series(name, list(map(_as_text, array.tolist())), pl.String)


def _as_text(cell: Any) -> str | None:
    if isinstance(cell, float | np.floating | Decimal):
        text = f"{cell:.0f}" if float(cell).is_integer() else str(cell)
        # With an exponent, the point cannot be taken for a thousands mark.
        return f"{text}e0" if re.fullmatch(r"-?\d{1,3}\.\d{3}", text) else text
    if isinstance(cell, list | tuple | dict | set | np.ndarray):
        raise TypeError
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return None if cell is None else str(cell)


def cut(frame: pl.DataFrame, sizes: list[int], as_pandas: bool) -> list[Any]:
    """Cut a frame into runs of rows, in the library that the user brought."""
    spans = list(pairwise(accumulate(sizes, initial=0)))
    if not as_pandas:
        return [frame.slice(start, stop - start) for start, stop in spans]
    import pandas as pd

    # polars' own conversion would need pyarrow.
    whole = pd.DataFrame({column.name: column.to_numpy() for column in frame})
    return [whole.iloc[start:stop].reset_index(drop=True) for start, stop in spans]
