"""Metrics that give search no bound, only blocks of distances: callables, SciPy's, precomputed."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nearkin._runtime.jit import Array
from nearkin.metrics.base import Metric
from nearkin.metrics.norms import Norm

BOOLEAN_NAMES = ("dice", "rogerstanimoto", "russellrao", "sokalsneath", "yule")
SCIPY_NAMES = ("jensenshannon", *BOOLEAN_NAMES)


class GeneralMetric(Metric):
    """A name that `scipy.spatial.distance.cdist` knows, or a function of two rows."""

    is_zero_to_itself = False

    def __init__(self, function: str | Callable[..., float], params: dict[str, Any]) -> None:
        super().__init__(function if isinstance(function, str) else "callable", Norm())
        self.function, self.params = function, params

    def between(self, queries: Any, rows: Any) -> Array:
        """Return the distance from each query to each row."""
        from scipy.sparse import csr_matrix
        from scipy.spatial.distance import cdist  # slow to import

        if not isinstance(rows, np.ndarray):
            assert callable(self.function)
            queries, rows = csr_matrix(queries), list(csr_matrix(rows))  # whose rows stay 2-D
            pairs = [[self.function(q, row, **self.params) for row in rows] for q in queries]
            return np.array(pairs, np.float64).reshape(len(pairs), -1)
        dtype = np.bool_ if self.name in BOOLEAN_NAMES else np.float64
        queries, rows = queries.astype(dtype), rows.astype(dtype)
        distances = cdist(queries, rows, self.function, **self.params)
        if self.name != "callable" and (gaps := np.isnan(distances)).any():
            is_zero = ~queries.any(axis=1)[:, None], ~rows.any(axis=1)
            if self.name == "cosine":
                distances[gaps] = 1
            elif self.name == "jensenshannon" and min(queries.min(), rows.min()) >= 0:
                distances[gaps & ~(is_zero[0] | is_zero[1])] = 0  # the root of a rounded -0
            distances[gaps & is_zero[0] & is_zero[1]] = 0  # several formulas give 0 / 0
        return distances


class PrecomputedMetric(Metric):
    """A row holds its distances to the stored rows. Those that a sparse row lacks are unknown."""

    is_zero_to_itself = False

    def __init__(self) -> None:
        super().__init__("precomputed", Norm())

    def largest_value(self, width: int) -> float:
        return float(np.finfo(np.float64).max)

    def check(self, rows: Any) -> None:
        if rows.min() < 0:
            raise ValueError("Negative values in data passed to precomputed distance matrix.")
