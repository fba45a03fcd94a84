"""From principal axes to the attributes of a fitted `PCA`."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.decomposition._pca import _infer_dimension

from nearkin._runtime.jit import Array
from nearkin.reduce.axes import Axes


class Results(NamedTuple):
    components_: Array
    explained_variance_: Array
    explained_variance_ratio_: Array
    singular_values_: Array
    mean_: Array
    n_components_: int
    n_samples_: int
    noise_variance_: float


class Request(NamedTuple):
    """What was asked at the time of a fit."""

    n_components: Any
    axes: int  # to find
    dtype: Any

    @property
    def share(self) -> float:
        """The share of the variance to exceed, or 0."""
        wanted = self.n_components
        return float(wanted) if isinstance(wanted, float | np.floating) else 0.0

    def results(self, found: Axes, length: int) -> Results:
        variances, total = found.squares / max(length - 1, 1), found.total / max(length - 1, 1)
        if variances[0] > np.finfo(self.dtype).max:
            raise ValueError("The variances of X overflow float32. Convert it to float64.")
        ratios = variances / total if total else variances
        count, most = len(variances), min(length, len(found.mean))
        if self.n_components == "mle":
            count = int(_infer_dimension(variances, length))
        elif self.share:
            count = min(int(np.searchsorted(ratios.cumsum(), self.share, "right")) + 1, count)
        elif self.n_components is not None:
            count = int(self.n_components)
        rest = (
            variances[count:].sum() if len(variances) >= most else total - variances[:count].sum()
        )
        return Results(
            np.ascontiguousarray(found.widest(count).oriented(), self.dtype),
            variances[:count].astype(self.dtype),
            ratios[:count].astype(self.dtype),
            np.sqrt(found.squares[:count]).astype(self.dtype),
            found.mean,
            count,
            length,
            max(float(rest), 0.0) / (most - count) if count < most else 0.0,
        )
