"""The weight of a neighbour's vote, from its distance."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from nearkin._runtime.jit import Array, helper, kernel
from nearkin.search.neighbourhoods import Neighbourhoods

Weights: TypeAlias = str | Callable[[Array], Any] | None

WEIGHTINGS = ("uniform", "distance", "triangular", "epanechnikov", "gaussian")
UNIFORM, INVERSE, TRIANGULAR, EPANECHNIKOV, GAUSSIAN = range(len(WEIGHTINGS))
KERNELS = WEIGHTINGS[TRIANGULAR:]
EQUAL = np.empty(0)


def check_weights(weights: object) -> None:
    is_named = isinstance(weights, str) and weights in WEIGHTINGS
    if not (weights is None or callable(weights) or is_named):
        raise ValueError(
            f"The 'weights' parameter must be a callable or one of {WEIGHTINGS}, got {weights!r}."
        )


def is_uniform(weights: Weights) -> bool:
    return weights is None or weights == "uniform"


def seats_needed(k: int, weights: Weights) -> int:
    """Count the seats whose distances matter: a kernel's bandwidth is that of the next one."""
    return k + (isinstance(weights, str) and weights in KERNELS)


@helper
def _weight(rule: int, distance: float, nearest: float, bandwidth: float, noise: float) -> float:
    if nearest == math.inf:
        return 1.0
    if rule == INVERSE:  # rows that match the query exactly take the whole vote
        return 1.0 * (distance <= noise) if nearest <= noise else nearest / distance
    # A row tied with the edge lies on it, so that rounding decides no weight.
    edge = bandwidth * (1 - 1e-9) - noise
    if nearest >= edge:
        return 1.0
    share = 1.0 if distance >= edge else distance / bandwidth
    if rule == GAUSSIAN:
        return math.exp(-2 * share * share)
    return 1 - share if rule == TRIANGULAR else 1 - share * share


@kernel
def _weigh_seats(rule: int, seats: Array, noise: float, weights: Array) -> None:
    k = weights.shape[1]
    for query in range(len(seats)):
        bandwidth = seats[query, k] if seats[query, k] < math.inf else 2 * seats[query, k - 1]
        for seat in range(k):
            weights[query, seat] = _weight(
                rule, seats[query, seat], seats[query, 0], bandwidth, noise
            )


@kernel
def _weigh_within(
    rule: int, voters: Neighbourhoods, radius: float, noise: float, weights: Array
) -> None:
    for query in range(len(voters.starts) - 1):
        first = voters.starts[query]
        for entry in range(first, voters.starts[query + 1]):
            weights[entry] = _weight(
                rule, voters.distances[entry], voters.distances[first], radius, noise
            )


def _checked(weights: Any, shape: tuple[int, ...]) -> Array:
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
    """Weigh the first k seats of each query, given the distances of at least k + 1."""
    if callable(weights):
        shares = _checked(weights(seats[:, :k].copy()), (len(seats), k))
        if not shares.any(axis=1).all():
            raise ValueError("The weights function gave every neighbour of some row zero weight.")
    else:
        shares = np.empty((len(seats), k))
        _weigh_seats(WEIGHTINGS.index(weights), seats, noise, shares)
    return shares.ravel()


def radius_weights(weights: Weights, voters: Neighbourhoods, radius: float, noise: float) -> Array:
    if is_uniform(weights):
        return EQUAL
    if callable(weights):
        distances = voters.split()[0]
        pairs = zip(weights(distances), distances, strict=True)
        return np.concatenate([_checked(shares, own.shape) for shares, own in pairs])
    shares = np.empty(len(voters.ids))
    _weigh_within(WEIGHTINGS.index(weights), voters, float(radius), noise, shares)
    return shares
