"""The batches of `partial_fit`.

Merging costs a pass over a matrix of columns by columns, however small the batch. So small batches
wait, until together they are as large as that matrix.
"""

from typing import Any, NamedTuple

import numpy as np

from nearkin._runtime.blocks import is_lazy
from nearkin._runtime.jit import Array
from nearkin.reduce.axes import MOST_FOR_GRAM, Axes, axes_of, moments_of, principal_axes
from nearkin.reduce.products import Moments
from nearkin.search.survey import largest_magnitude
from nearkin.search.validation import is_sparse

FEWEST_TO_MERGE = 1024  # rows
SMALL, LARGE = 1e-100, 1e15  # between these, no variance underflows, or overflows float32


class Stream(NamedTuple):
    moments: Moments | None = None
    waiting: tuple[Array, ...] = ()
    rows_waiting: int = 0

    @property
    def rows(self) -> int:
        return self.rows_waiting + (self.moments.rows if self.moments else 0)

    def extended(self, batch: Any, n_jobs: int | None) -> "Stream":
        length, most = batch.shape[0], max(batch.shape[1], FEWEST_TO_MERGE)
        if is_lazy(batch) or length >= most:
            return self._replace(moments=self._with(batch, n_jobs))
        copy = batch.toarray() if is_sparse(batch) else np.array(batch)
        peak = largest_magnitude(copy, "X", False, n_jobs)
        longer = Stream(self.moments, (*self.waiting, copy), self.rows_waiting + length)
        is_ordinary = peak == 0 or SMALL < peak < LARGE
        return longer if is_ordinary and longer.rows_waiting < most else longer.merged(n_jobs)

    def merged(self, n_jobs: int | None) -> "Stream":
        return Stream(self._with(np.concatenate(self.waiting), n_jobs)) if self.waiting else self

    def _with(self, rows: Any, n_jobs: int | None) -> Moments:
        moments = moments_of(rows, n_jobs)
        return self.moments.merged(moments) if self.moments else moments

    def is_ordinary(self) -> bool:
        """Tell that finding the axes cannot end in an error."""
        if self.moments is None:
            return True
        spread = np.sqrt(abs(self.moments.scatter.trace()) / self.moments.rows)
        return bool(spread > SMALL and spread + abs(self.moments.mean).max() < LARGE)

    def axes(self, count: int, n_jobs: int | None) -> Axes:
        if self.moments is None and count <= self.rows_waiting:
            return principal_axes(np.concatenate(self.waiting), count, n_jobs)
        moments = self.merged(n_jobs).moments
        assert moments
        return axes_of(moments, count)

    def moments_to_save(self, n_jobs: int | None) -> Moments | None:
        """A model file holds none of the rows, and no matrix too large for `fit` to form."""
        is_too_wide = self.moments is None and self.waiting[0].shape[1] > MOST_FOR_GRAM
        return None if is_too_wide else self.merged(n_jobs).moments
