"""Placing new rows on a finished map, each one alone."""

import numpy as np

from nearkin._runtime.jit import Array, kernel
from nearkin._runtime.pool import run_all, spans
from nearkin._runtime.simd import fold_max, splat, stack_array
from nearkin.reduce.tsne.affinities import Graph, blank_graph
from nearkin.reduce.tsne.attraction import pull
from nearkin.reduce.tsne.cells import list_bodies
from nearkin.reduce.tsne.repulsion import Field, push
from nearkin.reduce.tsne.space import Plane, to_positions

STEPS = 100
STEPS_PER_LIST = 10
RATE = 0.2
MOMENTUM = 0.7
LONGEST_STEP = 0.25
ANGLE = 0.25


@kernel
def _settle(
    space: Plane,
    graph: Graph,
    positions: Array,
    bodies: Array,
    levels: Array,
    listed: Array,
    factors: Array,
    first: int,
    points: Array,
) -> None:
    """Move each point down the divergence between its shares and its own normalised kernels."""
    box, velocity = stack_array(8, np.float32), stack_array(4, np.float32)
    for row in range(len(points)):
        point, count = points[row], 0
        velocity[:] = 0
        for step in range(STEPS):
            if step % STEPS_PER_LIST == 0:
                for axis in range(4):
                    value = point[axis] if axis < len(point) else 0
                    box[axis], box[4 + axis] = value - 1, value + 1
                count = list_bodies(bodies, levels, space.dimensions, box, ANGLE, listed, factors)
            x, y, z = splat(point[0], 16), splat(point[1], 16), splat(point[len(point) - 2], 16)
            pushes = push(space, bodies, listed[:count], factors[:count], x, y, z)
            pulls = pull(space, graph, first + row, point, positions)
            for axis in range(space.dimensions):
                gradient = pulls[axis] - fold_max(pushes[axis]) / fold_max(pushes[3])
                move = velocity[axis] * MOMENTUM - RATE * gradient
                velocity[axis] = min(max(move, -LONGEST_STEP), LONGEST_STEP)
                point[axis] += velocity[axis]


def place(embedding: Array, ids: Array, shares: Array, n_jobs: int | None) -> Array:
    """Return positions for rows that have these shares of affinity to the map's rows."""
    space, positions = to_positions(embedding)
    field = Field(space, len(positions), ANGLE, n_jobs)
    field.rebuild(positions)
    count, k = ids.shape
    graph = blank_graph(np.full(count, k))
    graph.targets.reshape(count, -1)[:, :k] = ids * positions.shape[1]
    graph.weights.reshape(count, -1)[:, :k] = shares
    # The median of the very nearest starts a row inside a cluster, not between two.
    points = np.median(positions[ids[:, : min(k, 5)]], axis=1)

    def settle(span: slice) -> None:
        lists = np.empty(len(positions), np.uint32), np.empty(len(positions), np.float32)
        _settle(
            space, graph, positions, field.bodies, field.levels, *lists, span.start, points[span]
        )

    run_all(settle, spans(count, 128), n_jobs)
    return np.ascontiguousarray(points[:, : space.dimensions])
