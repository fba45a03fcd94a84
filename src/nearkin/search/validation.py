"""Turning what users pass into the few forms that kernels take, or refusing it by name."""

import sys
from numbers import Integral
from typing import Any

import numpy as np

from nearkin._runtime.jit import Array, frozen, kernel
from nearkin._runtime.pool import BLOCK_BYTES, row_blocks, run_all
from nearkin._runtime.simd import bits, fold_max, larger, load_first
from nearkin.metrics.base import Metric
from nearkin.search.forms import NATIVE, native, private_copy
from nearkin.search.mapping import is_mapped

MOST_ROWS = 2**31 - 2
CODE_METRICS = ("hamming", "matching")


def is_sparse(data: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")  # if it is not loaded, nothing can be sparse
    return sparse is not None and bool(sparse.issparse(data))


def as_rows(data: Any, name: str, metric_name: object = None) -> Any:
    """Return a C-ordered 2-D array of float64, float32 or uint8, or a canonical CSR array."""
    if type(data) is np.ndarray and data.ndim == 2 and data.dtype in NATIVE and data.size:
        return native(data)
    if is_sparse(data):
        check_shape(data.shape, name)
        if metric_name == "precomputed" and data.format in ("bsr", "dia", "dok"):
            raise WrongType(
                f"The {data.format} format is not supported due to its handling of explicit zeros."
            )
        rows = _as_csr(data, name)
        if metric_name != "precomputed":  # there a stored zero is a known distance
            rows.eliminate_zeros()
        return rows
    if np.ma.is_masked(data):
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
    return native(_as_numbers(array, name))


def as_stored_rows(data: Any, name: str, metric_name: object = None) -> Any:
    """Do `as_rows`, but leave mapped numbers in their file, whatever their type and order."""
    is_plain = is_mapped(data) and not np.ma.isMaskedArray(data) and data.flags.aligned
    if not (is_plain and data.dtype.isnative and np.can_cast(data.dtype, np.float64)):
        return as_rows(data, name, metric_name)
    check_shape(data.shape, name)
    if metric_name in CODE_METRICS:
        _check_codes(data, name)
    return np.asarray(data).view(np.uint8 if data.dtype == bool else data.dtype)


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
    """Choose the narrowest native type that holds the values."""
    kind = array.dtype.kind
    if array.dtype in NATIVE:
        return array
    if kind == "b":
        return array.view(np.uint8)
    if kind in "iu":
        low, high = int(array.min()), int(array.max())
        small = np.uint8 if low >= 0 and high <= 255 else np.float32
        return private_copy(array, small if max(-low, high) <= 2**24 else np.float64)
    if kind == "c":
        raise ValueError(f"Complex data not supported in {name}.")
    if kind not in "fO":
        raise ValueError(
            f"{name} must hold numbers, not {'strings' if kind in 'SUT' else array.dtype}."
        )
    try:
        with np.errstate(over="ignore"):
            return private_copy(array, np.float32 if array.itemsize <= 4 else np.float64)
    except (ValueError, TypeError, OverflowError) as error:
        raise WrongType(f"{name} must hold numbers only: {error}") from error


class WrongType(ValueError, TypeError):
    """Bad input of a kind for which scikit-learn raises a TypeError."""


def _as_csr(matrix: Any, name: str) -> Any:
    from scipy.sparse import csr_array

    if matrix.dtype.kind == "c":
        raise ValueError(f"Complex data not supported in {name}.")
    rows = csr_array(
        matrix, dtype=np.float32 if matrix.dtype == np.float32 else np.float64, copy=True
    )
    rows.check_format()
    rows.sum_duplicates()
    return rows


@kernel
def _survey(values: Array) -> tuple[float, bool]:
    """Return the largest magnitude other than NaN, and whether there is a NaN."""
    peaks, numbers = abs(load_first(values, 0, 32, 0)), 2**32 - 1
    for start in range(0, values.size, 32):
        lanes = abs(load_first(values, start, 32, min(values.size - start, 32)))
        peaks, numbers = larger(lanes, peaks), numbers & bits(lanes == lanes)
    return fold_max(peaks), numbers != 2**32 - 1


def largest_magnitude(
    rows: Any, name: str, allows_nan: bool, n_jobs: int | None, first_row: int = 0
) -> float:
    """Return the largest magnitude in the rows, having checked that all are finite."""
    values = rows if type(rows) is np.ndarray else rows.data[:, None]
    if values.dtype == np.uint8:
        return 255.0
    if values.nbytes <= BLOCK_BYTES:
        peak, has_nan = _survey(frozen(native(values)))
    else:
        parts = run_all(
            lambda block: _survey(frozen(native(values[block]))),
            row_blocks(values),
            n_jobs,
        )
        peak, has_nan = max(peak for peak, _ in parts), any(nan for _, nan in parts)
    if has_nan and not allows_nan:
        raise ValueError(
            f"Input {name} contains NaN{_where(rows, np.isnan, first_row)}. Fill in the missing "
            "values, or use metric='nan_euclidean'."
        )
    if peak == np.inf:
        raise ValueError(f"Input {name} contains infinity{_where(rows, np.isinf, first_row)}.")
    return peak


def _where(rows: Any, is_bad: Any, first_row: int) -> str:
    if type(rows) is not np.ndarray:
        return ""
    block = next(block for block in row_blocks(rows) if is_bad(rows[block]).any())
    row, column = np.argwhere(is_bad(rows[block]))[0]
    return f", first in row {first_row + block.start + row}, column {column}"


def check_domain(rows: Any, name: str, peak: float, metric: Metric) -> None:
    limit = metric.largest_value(rows.shape[1])
    if peak > limit:
        raise ValueError(
            f"{name} holds a value of magnitude {peak:.3g}; beyond {limit:.3g} a distance could "
            "overflow. Rescale the data."
        )
    metric.check(rows)


def check_count(value: Any, name: str) -> int:
    if (
        type(value) is not int and (not isinstance(value, Integral) or isinstance(value, bool))
    ) or value < 1:
        raise ValueError(f"{name} must be a positive integer, got {value!r}.")
    return int(value)


def as_radii(radius: Any, count: int) -> Array:
    try:
        radii = np.broadcast_to(np.asarray(radius, np.float64), count)
    except (ValueError, TypeError) as error:
        raise ValueError(
            f"The radius must be one number, or one for each of the {count} queries."
        ) from error
    if not (radii >= 0).all():
        raise ValueError("A radius cannot be negative or NaN.")
    return radii
