"""Principal component analysis, with scikit-learn's interface."""

from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn import decomposition
from sklearn.utils.validation import check_is_fitted

from nearkin._runtime.blocks import as_dask_rows, is_lazy
from nearkin._runtime.jit import Array
from nearkin._runtime.pool import check_n_jobs
from nearkin.models.base import check_columns, keep_params
from nearkin.reduce.axes import MOST_FOR_GRAM, check_underflow, naming_bad_values, principal_axes
from nearkin.reduce.likelihood import log_densities
from nearkin.reduce.products import project
from nearkin.reduce.results import Request, Results
from nearkin.reduce.scatter import centre_full_columns
from nearkin.reduce.stream import Stream
from nearkin.search.survey import largest_magnitude
from nearkin.search.validation import (
    as_dense_rows,
    as_loose_rows,
    as_rows,
    check_shape,
    is_sparse,
    unframed,
)

MOST_COLUMNS_KEPT = 1024  # whose products `fit` keeps, in case `partial_fit` follows


def _project_chunk(chunk: Any, mean: Array, matrix: Array, kind: Any, block_info: Any) -> Array:
    if not chunk.shape[0]:
        return np.empty((0, matrix.shape[1]), kind)
    rows = as_dense_rows(chunk, "X")
    largest_magnitude(rows, "X", False, 1, block_info[0]["array-location"][0][0])
    return project(rows, mean, matrix, kind, 1)


class PCA(decomposition.PCA):  # type: ignore[misc]
    """Project rows onto the directions in which they vary most.

    Rows are centred before they are multiplied, in blocks, so large means cost no precision and
    no full copy is made. The solver follows the shape of the data, and is never randomised.

    Parameters
    ----------
    n_components : int, float or "mle", optional
        A number of components, or the share of the variance to exceed. By default, all.
    whiten : bool, default=False
        Scale each component to variance 1. One without variance stays 0.
    n_jobs : int, optional
    copy, svd_solver, tol, iterated_power, n_oversamples, power_iteration_normalizer, random_state
        Accepted, and have no effect. The input is never changed.

    Attributes
    ----------
    components_, explained_variance_, explained_variance_ratio_, singular_values_, mean_, \
n_components_, n_samples_, noise_variance_, n_features_in_, feature_names_in_
        As in scikit-learn, with its signs. `mean_` is always float64.
    """

    _stream: Stream | None = None

    def __init__(
        self,
        n_components: Any = None,
        *,
        copy: bool = True,
        whiten: bool = False,
        svd_solver: str = "auto",
        tol: float = 0.0,
        iterated_power: Any = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        keep_params(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.array_api_support = True, False
        return tags

    def fit(self, X: Any, y: object = None) -> Self:
        """Find the components of X, an array, a sparse matrix or a Dask array."""
        rows, dtype = self._rows(X)
        if is_lazy(rows) and rows.shape[1] > min(len(rows), MOST_FOR_GRAM):
            rows = self._rows(rows.compute())[0]
        request = Request(self.n_components, self._count_to_find(*rows.shape), dtype)
        is_careful = not request.share  # a share of the variance never needs the narrowest axes
        with naming_bad_values(rows, self.n_jobs):
            found = principal_axes(rows, request.axes, self.n_jobs, is_careful=is_careful)
        check_underflow(found, rows, self.n_jobs)
        results = request.results(found, rows.shape[0])
        check_columns(self, X)
        is_kept = found.moments and rows.shape[1] <= MOST_COLUMNS_KEPT
        self.__dict__.update(results._asdict(), _stream=Stream(found.moments) if is_kept else None)
        return self

    def partial_fit(self, X: Any, y: object = None) -> Self:
        """Add a batch of rows. The result is that of `fit` on all batches so far.

        It is worked out when it is first used. This method can follow `fit` only on tall data of
        up to 1,024 columns.
        """
        rows, dtype = self._rows(X)
        if self._stream is not None:
            check_columns(self, X, reset=False)
        elif hasattr(self, "components_"):
            raise ValueError(
                "partial_fit cannot follow a fit on wide data. Use it for every batch."
            )
        wanted = int(self.n_components) if isinstance(self.n_components, Integral) else 0
        with naming_bad_values(rows, self.n_jobs):
            stream = (self._stream or Stream()).extended(rows, self.n_jobs)
            count = self._count_to_find(max(stream.rows, wanted), rows.shape[1])
            request = Request(self.n_components, count, dtype)
            if not stream.is_ordinary():  # an error belongs to the call that caused it
                stream = stream.merged(self.n_jobs)
                found = stream.axes(count, self.n_jobs)
                check_underflow(found, rows, self.n_jobs)
                request.results(found, stream.rows)
        check_columns(self, X)
        for name in Results._fields:
            self.__dict__.pop(name, None)
        self._stream, self._request = stream, request
        return self

    def __getattr__(self, name: str) -> Any:
        """Work out the results that `partial_fit` has put off."""
        if name in Results._fields and self._stream:
            found = self._stream.axes(self._request.axes, self.n_jobs)
            self.__dict__.update(self._request.results(found, self._stream.rows)._asdict())
        return object.__getattribute__(self, name)

    def fit_transform(self, X: Any, y: object = None) -> Array:
        """Fit, and return the components of the same rows."""
        return self.fit(X)._project(*self._rows(X))

    def transform(self, X: Any) -> Array:
        """Return the components of each row. A row's result does not depend on the others."""
        return self._project(*self._later_rows(X))

    def inverse_transform(self, X: Any) -> Array:
        """Return the rows that these components stand for."""
        check_is_fitted(self)
        scores, dtype = self._rows(X.toarray() if is_sparse(X) else np.asarray(unframed(X)))
        if scores.shape[1] != self.n_components_:
            raise ValueError(
                f"X has {scores.shape[1]} columns, but PCA has {self.n_components_} components."
            )
        largest_magnitude(scores, "X", False, self.n_jobs)
        matrix = self.components_ * self._spreads()[:, None] if self.whiten else self.components_
        origin, dtype = np.zeros(len(matrix)), np.result_type(dtype, self.components_)
        return project(scores, origin, matrix, dtype, self.n_jobs, self.mean_)

    def score_samples(self, X: Any) -> Array:
        """Return each row's log-likelihood under probabilistic PCA."""
        rows, noise = self._later_rows(X)[0], self.noise_variance_
        own = np.square(self._spreads())
        # As in scikit-learn's `get_covariance`, whitening scales the axes.
        variances = (own - noise).clip(0) * (own if self.whiten else 1) + noise
        if is_lazy(rows) or not (noise or (len(own) == rows.shape[1] and variances.all())):
            return super().score_samples(X)
        axes = self.components_.astype(np.float64)
        return log_densities(rows, self.mean_, axes, variances, noise)

    def _later_rows(self, X: Any) -> tuple[Any, Any]:
        """Do `_rows`, and check them against the fit."""
        check_is_fitted(self)
        rows, dtype = self._rows(X)
        check_columns(self, X if hasattr(X, "columns") else rows, reset=False)
        if not is_lazy(rows):
            largest_magnitude(rows, "X", False, self.n_jobs)
        return rows, dtype

    def _rows(self, X: Any) -> tuple[Any, Any]:
        """Return the rows and the type of the result. No array of numbers is copied."""
        given = unframed(X)
        given = given.to_numpy() if hasattr(given, "to_numpy") else given
        if is_lazy(given):
            given = as_dask_rows(given)
            check_shape(given.shape, "X", np.inf)
            rows = given
        else:
            rows = (as_rows if is_sparse(given) else as_loose_rows)(given, "X")
        return rows, np.float32 if getattr(given, "dtype", None) == np.float32 else np.float64

    def _has_usual_params(self) -> bool:
        """scikit-learn's check of them takes longer than a small fit."""
        is_count = type(self.n_components) is int and self.n_components > 0
        defaults = PCA.__init__.__kwdefaults__ or {}
        return is_count and all(getattr(self, name) is value for name, value in defaults.items())

    def _count_to_find(self, length: int, width: int) -> int:
        if not self._has_usual_params():
            self._validate_params()
        check_n_jobs(self.n_jobs)
        wanted, most = self.n_components, min(length, width)
        if wanted == "mle" and length < width:
            raise ValueError("n_components='mle' is only supported if n_samples >= n_features.")
        if isinstance(wanted, Integral) and int(wanted) > most:
            raise ValueError(
                f"n_components={wanted} must be between 0 and min(n_samples, n_features)={most}."
            )
        return max(int(wanted), 1) if isinstance(wanted, Integral) else most

    def _spreads(self) -> Array:
        """In float32, variances leave the range long before these, their roots."""
        return self.singular_values_.astype(np.float64) / max(self.n_samples_ - 1, 1) ** 0.5

    def _project(self, rows: Any, dtype: Any) -> Array:
        matrix = self.components_.T.astype(np.float64)
        if self.whiten:
            spreads = self._spreads()
            # Rounding alone must not be blown up to variance 1.
            floor = spreads.max(initial=0) * len(matrix) * np.finfo(np.float64).eps
            matrix /= np.where(spreads > floor, spreads, np.inf)
        if is_lazy(rows):
            multiply = partial(_project_chunk, mean=self.mean_, matrix=matrix, kind=dtype)
            shape = rows.chunks[0], matrix.shape[1:]
            return rows.map_blocks(multiply, chunks=shape, meta=np.empty((0, 0), dtype))
        if isinstance(rows, np.ndarray):
            return project(rows, self.mean_, matrix, dtype, self.n_jobs)
        centred, rest = centre_full_columns(rows, self.mean_)
        return (centred @ matrix - rest @ matrix).astype(dtype, copy=False)
