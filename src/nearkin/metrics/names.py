"""From a metric's name and parameters to the metric."""

import copy
import math
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from nearkin._runtime.jit import Array
from nearkin.metrics.angular import AngularMetric, HaversineMetric
from nearkin.metrics.base import Metric
from nearkin.metrics.binary import HammingMetric, JaccardMetric
from nearkin.metrics.general import SCIPY_NAMES, GeneralMetric, PrecomputedMetric
from nearkin.metrics.linear import MahalanobisMetric, WeightedMetric, unit_diagonal
from nearkin.metrics.norms import EUCLIDEAN, PresentEuclidean, SquaredEuclidean, minkowski_norm
from nearkin.metrics.ratios import RatioMetric
from nearkin.metrics.spread import centre_of, covariance_of

MetricName: TypeAlias = str | Callable[..., float]

ALIASES = {
    "l2": "euclidean",
    "l1": "manhattan",
    "cityblock": "manhattan",
    "infinity": "chebyshev",
    "p": "minkowski",
    "matching": "hamming",
}
POWERS = {"manhattan": 1.0, "euclidean": 2.0, "chebyshev": math.inf}


class NanEuclideanMetric(Metric):
    allows_nan = True
    is_zero_to_itself = False  # a row of NaN alone is at no distance from any

    def __init__(self) -> None:
        super().__init__("nan_euclidean", PresentEuclidean(2.0))


WITHOUT_PARAMETERS: dict[str, Callable[[], Metric]] = {
    "sqeuclidean": lambda: Metric("sqeuclidean", EUCLIDEAN, SquaredEuclidean(2.0)),
    "cosine": lambda: AngularMetric("cosine"),
    "correlation": lambda: AngularMetric("correlation"),
    "haversine": HaversineMetric,
    "hamming": HammingMetric,
    "jaccard": JaccardMetric,
    "canberra": lambda: RatioMetric("canberra"),
    "braycurtis": lambda: RatioMetric("braycurtis"),
    "nan_euclidean": NanEuclideanMetric,
    "precomputed": PrecomputedMetric,
}
WEIGHTED_BY_SCIPY = ("cosine", "correlation", "hamming", "jaccard", "canberra", "braycurtis")
PLAIN: dict[object, Metric] = {  # by name and by power
    key: Metric(name, minkowski_norm(power))
    for name, power in POWERS.items()
    for key in (name, power)
}
NAMES = sorted(
    {*ALIASES, *POWERS, *WITHOUT_PARAMETERS, *SCIPY_NAMES, "minkowski", "seuclidean", "mahalanobis"}
)


def make_metric(name: MetricName, p: Any, params: Mapping[str, Any] | None, rows: Any) -> Metric:
    """Build a metric for finite `rows`, which supply the statistics that `params` leaves out."""
    if params is None and type(name) is str:
        plain = PLAIN.get(p if name == "minkowski" and type(p) in (int, float) else name)
        if plain:
            return plain
    if not isinstance(params, Mapping | None):
        raise ValueError(f"metric_params must be a dict, got {params!r}.")
    # Arrays are copied, so that the caller's later changes leave the metric alone.
    own: dict[str, Any] = {
        key: copy.copy(value) if isinstance(value, np.ndarray | list) else value
        for key, value in (params or {}).items()
    }
    if name == "pyfunc" and "func" in own:
        name = own.pop("func")
    if callable(name):
        return GeneralMetric(name, own)
    given = {key: value for key, value in own.items() if value is not None}
    if name not in NAMES:
        raise ValueError(f"Unknown metric {name!r}. Use a callable or one of {', '.join(NAMES)}.")
    name = ALIASES.get(name, name)
    if name in SCIPY_NAMES or (name in WEIGHTED_BY_SCIPY and given):
        return _from_scipy(name, given, rows)
    if name in WITHOUT_PARAMETERS:
        metric = WITHOUT_PARAMETERS[name]()
    elif name == "seuclidean":
        metric = _standardised(given.pop("V", None), rows)
    elif name == "mahalanobis":
        metric = _mahalanobis(given.pop("VI", None), given.pop("V", None), rows)
    else:
        power = given.pop("p", p) if name == "minkowski" else POWERS[name]
        metric = _minkowski(power, given.pop("w", None), rows)
    if given:
        raise ValueError(f"The {name} metric has no parameter {next(iter(given))!r}.")
    return metric


def _from_scipy(name: str, params: dict[str, Any], rows: Any) -> Metric:
    if hasattr(rows, "nnz"):
        raise ValueError(f"Metric {name!r} is not valid for sparse input. Make the rows dense.")
    metric = GeneralMetric(name, params)
    try:
        metric.between(*np.ones((2, 1, rows.shape[1])))
    except TypeError as error:
        raise ValueError(
            f"The {name} metric does not take the parameters {list(params)}."
        ) from error
    return metric


def _parameter(name: str, value: Any, shape: tuple[int, ...]) -> Array:
    array = np.array(value, np.float64)
    if array.shape != shape or not np.isfinite(array).all():
        raise ValueError(
            f"The metric's parameter {name} must be finite numbers of shape {shape}, to match the "
            f"columns; got shape {array.shape}."
        )
    return array


def _minkowski(p: Any, w: Any, rows: Any) -> Metric:
    if not isinstance(p, Real) or not float(p) > 0:
        raise ValueError(f"Minkowski's p must be a number greater than 0, got {p!r}.")
    norm = minkowski_norm(float(p))
    if w is None:
        return PLAIN.get(norm.p) or Metric("minkowski", norm, p=norm.p)
    weights = _parameter("w", w, (rows.shape[1],))
    if weights.min() < 0:
        raise ValueError("The metric's weights w cannot be negative.")
    scales = np.where(weights > 0, weights ** (1 / norm.p), 0.0)
    return WeightedMetric("minkowski", norm, scales, centre_of(rows), p=norm.p, w=weights)


def _standardised(variances: Any, rows: Any) -> Metric:
    if variances is None:
        variances = covariance_of(rows, "seuclidean", is_full=False)
        variances[variances <= 0] = 1  # a constant column orders no rows
    variances = _parameter("V", variances, (rows.shape[1],))
    if variances.min() <= 0:
        raise ValueError("The variances V of the seuclidean metric must be positive.")
    return WeightedMetric("seuclidean", EUCLIDEAN, variances**-0.5, centre_of(rows), V=variances)


def _mahalanobis(precision: Any, covariance: Any, rows: Any) -> Metric:
    square = (rows.shape[1],) * 2
    if precision is None:
        if covariance is None:
            covariance = covariance_of(rows, "mahalanobis", is_full=True)
        balanced, scales = unit_diagonal(_parameter("V", covariance, square))
        precision = np.linalg.pinv(balanced, 1e-12, hermitian=True) / scales / scales[:, None]
    return MahalanobisMetric(_parameter("VI", precision, square), centre_of(rows))
