"""Checking that every value is finite, and small enough for the metric."""

import math
from typing import Any

import numpy as np

from nearkin._runtime.blocks import call_or_delay, chunk_spans, computed, fold, is_lazy
from nearkin._runtime.jit import Array, frozen, kernel
from nearkin._runtime.pool import BLOCK_BYTES, row_blocks, run_all
from nearkin._runtime.simd import bits, fold_max, larger, load_first, store_first
from nearkin.metrics.base import Metric
from nearkin.search.forms import native
from nearkin.search.validation import as_dense_rows

SMALLEST_SCALE = 1e-140  # below it, squared gaps underflow


@kernel
def survey(values: Array, copy: Array | None) -> tuple[float, bool]:
    """Return the largest magnitude other than NaN, and whether there is a NaN. Copy on the way."""
    peaks, numbers = abs(load_first(values, 0, 32, 0)), 2**32 - 1
    for start in range(0, values.size, 32):
        lanes = load_first(values, start, 32, min(values.size - start, 32))
        if copy is not None:
            store_first(copy, start, lanes, min(values.size - start, 32))
        peaks, numbers = larger(abs(lanes), peaks), numbers & bits(lanes == lanes)
    return fold_max(peaks), numbers != 2**32 - 1


def largest_magnitude(
    rows: Any, name: str, allows_nan: bool, n_jobs: int | None, first_row: int = 0
) -> float:
    """Return the largest magnitude in the rows, having checked that all are finite."""
    if type(rows) is not np.ndarray and is_lazy(rows):
        peaks = (
            call_or_delay(_largest_in_chunk, rows[span], name, allows_nan, span.start)
            for span in chunk_spans(rows)
        )
        return computed(fold(max, peaks))
    values = rows if type(rows) is np.ndarray else rows.data[:, None]
    if values.dtype == np.uint8:
        return 255.0
    if values.nbytes <= BLOCK_BYTES:
        peak, has_nan = found = survey(frozen(native(values)), None)
        is_fine = peak < math.inf and not has_nan  # one row's whole search takes microseconds
        return peak if is_fine else checked_peak(rows, name, allows_nan, [found], first_row)
    parts = run_all(
        lambda block: survey(frozen(native(values[block])), None), row_blocks(values), n_jobs
    )
    return checked_peak(rows, name, allows_nan, parts, first_row)


def _largest_in_chunk(chunk: Any, name: str, allows_nan: bool, first_row: int) -> float:
    return largest_magnitude(as_dense_rows(chunk, name), name, allows_nan, 1, first_row)


def checked_peak(
    rows: Any, name: str, allows_nan: bool, parts: list[tuple[float, bool]], first_row: int
) -> float:
    peak, has_nan = parts[0]
    for other_peak, other_has_nan in parts[1:]:
        peak, has_nan = max(peak, other_peak), has_nan or other_has_nan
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


def check_scale(peak: float, metric: Metric) -> None:
    if 0 < peak < SMALLEST_SCALE and metric.norm.p == 2:
        raise ValueError(
            f"X holds no magnitude above {peak:.3g}, so distances would underflow. "
            "Rescale the data."
        )


def check_domain(rows: Any, name: str, peak: float, metric: Metric) -> None:
    limit = metric.largest_value(rows.shape[1])
    if peak > limit:
        raise ValueError(
            f"{name} holds a value of magnitude {peak:.3g}; beyond {limit:.3g} a distance could "
            "overflow. Rescale the data."
        )
    metric.check(rows)
