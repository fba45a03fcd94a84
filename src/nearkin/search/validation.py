"""Turning what users pass into the few forms that kernels take, or refusing it by name."""

import sys
from numbers import Integral
from typing import Any

import numpy as np

from nearkin._runtime.jit import Array
from nearkin.search.forms import NATIVE, are_wide_integers, narrowest_copy, native

MOST_ROWS = 2**31 - 2
FEW_CELLS = 1 << 16  # looking up the columns' types would be felt
CODE_METRICS = ("hamming", "matching")


def is_sparse(data: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")  # if it is not loaded, nothing can be sparse
    return sparse is not None and bool(sparse.issparse(data))


def _are_native_numbers(data: Any) -> bool:
    is_table = type(data) is np.ndarray and data.ndim == 2 and data.dtype in NATIVE
    return is_table and data.size > 0 and len(data) <= MOST_ROWS and data.flags.aligned


def as_rows(data: Any, name: str, metric_name: object = None) -> Any:
    """Return a C-ordered 2-D array of float64, float32 or uint8, or a canonical CSR array."""
    if _are_native_numbers(data):
        return native(data)
    rows = as_loose_rows(data, name, metric_name)
    if is_sparse(rows):
        return canonical_copy(rows, metric_name)
    return narrowest_copy(rows, 1)[0] if are_wide_integers(rows) else native(rows)


def as_dense_rows(chunk: Any, name: str, metric_name: object = None) -> Array:
    return as_rows(chunk.toarray() if is_sparse(chunk) else chunk, name, metric_name)


def unframed(data: Any) -> Any:
    """Return a pandas frame's values, twenty times as fast as NumPy asks for them, or else `data`.

    pandas would make Python objects of nullable numbers, and of booleans beside numbers.
    """
    if type(data) is not getattr(sys.modules.get("pandas"), "DataFrame", None):
        return data
    if data.size <= FEW_CELLS and (values := data.to_numpy()).dtype != object:
        return values
    dtypes = set(data.dtypes)
    if not dtypes or any(dtype.kind not in "biuf" for dtype in dtypes):
        return data.to_numpy()
    if all(isinstance(dtype, np.dtype) for dtype in dtypes):
        return data.to_numpy(np.result_type(*dtypes))
    if all(dtype.kind in "bi" for dtype in dtypes) and not data.isna().any(axis=None):
        return data.to_numpy(np.int64)  # floats would merge long labels
    return data.to_numpy(np.float64, na_value=np.nan)


def as_loose_rows(data: Any, name: str, metric_name: object = None) -> Any:
    """Do `as_rows`, but copy no array of numbers or sparse matrix, whatever its type and order."""
    if _are_native_numbers(data):
        return data
    if is_sparse(data):
        _check_sparse(data, name, metric_name)
        return data
    data = unframed(data)
    if type(data) is not np.ndarray and np.ma.is_masked(data):
        data = data.astype(np.float64).filled(np.nan)
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError(f"{name} is ragged: its rows differ in length.") from error
    compares_codes = metric_name in CODE_METRICS
    if compares_codes and array.ndim == 1 and array.size and isinstance(array[0], str | bytes):
        array = _characters(array, name)
    check_shape(array.shape, name)
    if compares_codes:
        _check_codes(array, name)
    return _as_numbers(array, name)


def _check_codes(array: Array, name: str) -> None:
    if array.dtype.kind in "iu" and max(-int(array.min()), int(array.max())) > 2**53:
        raise ValueError(f"{name} holds codes beyond 2**53, which float64 cannot tell apart.")


def check_shape(shape: tuple[int, ...], name: str, most: float = MOST_ROWS) -> None:
    if len(shape) == 2 and 0 in shape:
        what = "sample(s)" if shape[0] == 0 else "feature(s)"
        raise ValueError(
            f"{name} is empty: it has 0 {what} (shape={shape}) while a minimum of 1 is required."
        )
    if 0 in shape:
        raise ValueError(f"{name} is empty.")
    if len(shape) != 2:
        raise ValueError(
            f"{name} must be a 2-D array of rows, got shape {shape}. Reshape your data with "
            "reshape(1, -1) if it is one row, or reshape(-1, 1) if it is one column."
        )
    if shape[0] > most:
        raise ValueError(f"{name} has {shape[0]:,} rows; the limit is {most:,}.")


def _characters(strings: Array, name: str) -> Array:
    strings = np.array(strings.tolist())
    lengths = np.strings.str_len(strings)
    if lengths.min() != lengths.max():
        raise ValueError(
            f"The strings in {name} must be of equal length, but have {lengths.min()} to "
            f"{lengths.max()} characters."
        )
    codes = strings.view(np.uint8 if strings.dtype.kind == "S" else np.uint32)
    return codes.reshape(len(strings), -1)[:, : lengths[0]]


def _as_numbers(array: Array, name: str) -> Array:
    dtype = array.dtype
    if dtype.kind == "b":
        return array.view(np.uint8)
    if dtype.kind in "iuf" and dtype.itemsize <= 8:
        is_readable = dtype.isnative and array.flags.aligned
        return array if is_readable else array.astype(dtype.newbyteorder("="))
    if dtype.kind == "c":
        raise ValueError(f"Complex data not supported in {name}.")
    if dtype.kind not in "fO":
        raise ValueError(
            f"{name} must hold numbers, not {'strings' if dtype.kind in 'SUT' else dtype}."
        )
    try:
        with np.errstate(over="ignore"):
            return array.astype(np.float64)
    except (ValueError, TypeError, OverflowError) as error:
        raise WrongType(f"{name} must hold numbers only: {error}") from error


class WrongType(ValueError, TypeError):
    """Bad input of a kind for which scikit-learn raises a TypeError."""


def _check_sparse(matrix: Any, name: str, metric_name: object) -> None:
    check_shape(matrix.shape, name)
    if metric_name == "precomputed" and matrix.format in ("bsr", "dia", "dok"):
        raise WrongType(
            f"The {matrix.format} format is not supported due to its handling of explicit zeros."
        )
    if matrix.dtype.kind == "c":
        raise ValueError(f"Complex data not supported in {name}.")


def canonical_copy(matrix: Any, metric_name: object) -> Any:
    """Return a CSR array with sorted columns and no zeros, unless those are known distances."""
    from scipy.sparse import csr_array

    rows = csr_array(
        matrix, dtype=np.float32 if matrix.dtype == np.float32 else np.float64, copy=True
    )
    rows.check_format()
    rows.sum_duplicates()
    if metric_name != "precomputed" and not rows.data.all():
        rows.eliminate_zeros()
    return rows


def check_count(value: Any, name: str) -> int:
    if (
        type(value) is not int and (not isinstance(value, Integral) or isinstance(value, bool))
    ) or value < 1:
        raise ValueError(f"{name} must be a positive integer, got {value!r}.")
    return int(value)


def as_radii(radius: Any, count: int) -> Array:
    if type(radius) is float and radius >= 0:
        return np.full(count, radius)
    try:
        radii = np.broadcast_to(np.asarray(radius, np.float64), count)
    except (ValueError, TypeError) as error:
        raise ValueError(
            f"The radius must be one number, or one for each of the {count} queries."
        ) from error
    if not (radii >= 0).all():
        raise ValueError("A radius cannot be negative or NaN.")
    return radii
