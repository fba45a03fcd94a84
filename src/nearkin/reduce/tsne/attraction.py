"""The pull along the graph's edges, and their part of the divergence."""

import math

import numpy as np

from nearkin._runtime.jit import Array, helper, kernel
from nearkin._runtime.simd import (
    fold_sum,
    gather_pairs,
    load,
    multiply_add,
    peek,
    prefetch,
    rough_reciprocal,
    splat,
)
from nearkin.reduce.tsne.affinities import EDGE_LANES, Graph
from nearkin.reduce.tsne.space import Plane

EDGES_AHEAD = 256


@helper
def pull(
    space: Plane, graph: Graph, row: int, point: Array, positions: Array
) -> tuple[float, float, float]:
    """Return the sum over a row's edges of p q (point - neighbour), where q = 1 / (1 + d²)."""
    x = y = z = dz = splat(np.float32(0), EDGE_LANES)
    for edge in range(graph.starts[row], graph.starts[row + 1], EDGE_LANES):
        prefetch(graph.targets, edge + EDGES_AHEAD)
        prefetch(graph.weights, edge + EDGES_AHEAD)
        xs, ys = gather_pairs(positions, 0, graph.targets, edge, EDGE_LANES)
        dx, dy = peek(point, 0) - xs, peek(point, 1) - ys
        spread = multiply_add(dx, dx, multiply_add(dy, dy, 1.0))
        if space.has_depth():
            dz = peek(point, 2) - gather_pairs(positions, 2, graph.targets, edge, EDGE_LANES)[0]
            spread = multiply_add(dz, dz, spread)
        strength = load(graph.weights, edge, EDGE_LANES) * rough_reciprocal(spread)
        x, y = multiply_add(strength, dx, x), multiply_add(strength, dy, y)
        if space.has_depth():
            z = multiply_add(strength, dz, z)
    return fold_sum(x), fold_sum(y), fold_sum(z)


@kernel
def attract(
    space: Plane, graph: Graph, positions: Array, start: int, stop: int, pulls: Array
) -> None:
    for row in range(start, stop):
        x, y, z = pull(space, graph, row, positions[row], positions)
        pulls[row, 0], pulls[row, 1] = x, y
        if space.has_depth():
            pulls[row, 2] = z


@kernel
def edge_divergence(graph: Graph, positions: Array, start: int, stop: int) -> float:
    """Return the sum of p log(p / q) over these rows' edges, with q not yet normalised."""
    total = 0.0
    for row in range(start, stop):
        for edge in range(graph.starts[row], graph.starts[row + 1]):
            weight, spread = np.float64(graph.weights[edge]), 1.0
            for axis in range(positions.shape[1]):
                spread += (
                    np.float64(positions[row, axis]) - peek(positions, graph.targets[edge] + axis)
                ) ** 2
            if weight > 0:
                total += weight * math.log(weight * spread)
    return total
