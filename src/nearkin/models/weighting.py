"""The weight of a neighbour's vote, from its distance."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from nearkin._runtime.jit import Array

Weights: TypeAlias = str | Callable[[Array], Any] | None

# Each takes the distance as a share of the bandwidth.
KERNELS: dict[str, Callable[[Array], Array]] = {
    "gaussian": lambda share: np.exp(-2 * share**2),
    "triangular": lambda share: 1 - share,
    "epanechnikov": lambda share: 1 - share**2,
}
WEIGHTINGS = ("uniform", "distance", *KERNELS)
EQUAL = np.empty(0)


def check_weights(weights: object) -> None:
    if not (
        weights is None or callable(weights) or (isinstance(weights, str) and weights in WEIGHTINGS)
    ):
        raise ValueError(
            f"The 'weights' parameter must be a callable or one of {WEIGHTINGS}, got {weights!r}."
        )


def is_uniform(weights: Weights) -> bool:
    return weights is None or weights == "uniform"


def named_weights(
    name: str, distances: Array, nearest: Array, bandwidth: Any, noise: float
) -> Array:
    """Weigh distances, given beside each one the nearest of its query, and the bandwidth."""
    with np.errstate(divide="ignore", invalid="ignore"):
        if name == "distance":
            # Rows that match the query exactly take the whole vote.
            weights = np.where(nearest <= noise, distances <= noise, nearest / distances)
        else:
            # A row tied with the edge lies on it, so that rounding decides no weight.
            edge = bandwidth * (1 - 1e-9) - noise
            weights = KERNELS[name](np.where(distances >= edge, 1.0, distances / bandwidth))
            weights = np.where(nearest >= edge, 1.0, weights)
    return np.where(nearest == np.inf, 1.0, weights)


def checked_weights(weights: Any, shape: tuple[int, ...]) -> Array:
    """Check what a callable has returned for distances of this shape, one query to a row."""
    array = np.array(weights, np.float64, order="C")
    if array.shape != shape:
        raise ValueError(
            f"The weights function must return the shape of its input, {shape}; got {array.shape}."
        )
    if not (array >= 0).all():
        raise ValueError("The weights function returned a negative weight or NaN.")
    infinite = np.isinf(array)  # as from 1 / 0: those rows take the whole vote
    return np.where(infinite.any(axis=-1, keepdims=True), infinite, array)


def seat_weights(weights: Weights, seats: Array, k: int, noise: float) -> Array:
    """Weigh the first k seats of each query. The seat after them sets a kernel's bandwidth."""
    if callable(weights):
        shares = checked_weights(weights(seats[:, :k].copy()), (len(seats), k))
        if not shares.any(axis=1).all():
            raise ValueError("The weights function gave every neighbour of some row zero weight.")
        return shares.ravel()
    bandwidth = np.where(np.isinf(seats[:, k]), 2 * seats[:, k - 1], seats[:, k])
    return named_weights(
        str(weights), seats[:, :k], seats[:, :1], bandwidth[:, None], noise
    ).ravel()
