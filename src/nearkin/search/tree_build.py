"""Building a large KD-tree.

A sample decides the top of the tree, which deals the points into parts that fit the cache. Those
then grow on all threads.
"""

from typing import TypeAlias

import numpy as np

from nearkin._runtime.jit import Array, frozen, kernel, signed, unsigned
from nearkin._runtime.pool import row_blocks, run_all, spans
from nearkin._runtime.simd import load, opaque, peek, store
from nearkin.metrics.base import Metric
from nearkin.search.forms import native
from nearkin.search.sampling import scattered
from nearkin.search.subtrees import LEAF, LEAF_SIZE, NODE, Tree, grow_tree, partition, split_points

BYTES_PER_PART = 1 << 19
SAMPLED_PER_PART = 64
VECTOR = 8
MOST_BLOCKS = 256  # of points, each of which counts its members of every part

Runs: TypeAlias = list[tuple[Array, Array]]
"""The runs of nodes, each with their boxes, that make up a subtree in preorder."""


@kernel
def _route(top: Array, points: Array, members: Array, spare: Array, counts: Array) -> None:
    """Sort the members by their leaf, and count those of each. Nodes come after their parents."""
    counts[0], start = len(members), 0
    for number in range(len(top)):
        node, size = top[number], counts[number]
        if node.axis == LEAF:
            start += size
        else:
            left = partition(points, members[start : start + size], spare, node.axis, node.split)
            counts[number], counts[number + 1], counts[number + node.skip] = 0, left, size - left


@kernel
def _deal(
    points: Array, members: Array, counts: Array, places: Array, values: Array, order: Array
) -> None:
    """Move each leaf's run of members, and their points, to its place."""
    width, taken = points.shape[1], 0
    for number in range(len(counts)):
        for place in range(places[number], places[number] + counts[number]):
            member, axis = peek(members, taken), signed(0)
            order[unsigned(place)], taken = member, taken + 1
            while axis + VECTOR <= width:
                store(values, place * width + axis, load(points, member * width + axis, VECTOR))
                axis = opaque(axis + VECTOR)
            while axis < width:
                values[unsigned(place * width + axis)] = peek(points, member * width + axis)
                axis = opaque(axis + 1)


def coordinates_of(rows: Array, metric: Metric, n_jobs: int | None) -> tuple[Array, float]:
    """Do `Metric.coordinates` on several threads."""
    rows = native(rows)
    if not metric.transforms:
        return rows, 0.0
    parts = run_all(lambda block: metric.coordinates(rows[block]), row_blocks(rows), n_jobs)
    return np.concatenate([points for points, _ in parts]), max(error for _, error in parts)


def build_tree(points: Array, n_jobs: int | None) -> Tree:
    count, width = points.shape
    points = frozen(points)
    values = np.empty(count * width + LEAF_SIZE, points.dtype)
    values[-LEAF_SIZE:] = 0  # a search reads whole vectors
    parts = count // max(BYTES_PER_PART // (points[0].nbytes + 8), 1024)
    if parts < 2:
        return grow_tree(points, values)
    sample = frozen(points[scattered(count, parts * SAMPLED_PER_PART)])
    top, order = split_points(sample, SAMPLED_PER_PART)[0], np.empty(count, np.int32)
    edges = _deal_all(points, top, values, order, n_jobs)

    def grow(number: int) -> Runs:
        start, stop = edges[number : number + 2]
        if start == stop:
            return []
        own = values[start * width : stop * width]
        tree = grow_tree(frozen(own.reshape(-1, width).copy()), own)
        order[start:stop] = order[start:stop].take(tree.order)
        tree.nodes["start"] += start
        return [(tree.nodes, tree.boxes)]

    grown = run_all(grow, range(len(top)), n_jobs)
    for number in np.flatnonzero(top["axis"] != LEAF)[::-1]:
        left, right = grown[number + 1], grown[number + top["skip"][number]]
        # Values that equal the split all went right, and may have left nothing on the left.
        grown[number] = hung_under(top[[number]], left, right) if left and right else left or right
    nodes, boxes = zip(*grown[0], strict=True)
    return Tree(np.concatenate(nodes, dtype=NODE), np.concatenate(boxes), values, order)


def _deal_all(points: Array, top: Array, values: Array, order: Array, n_jobs: int | None) -> Array:
    """Sort the points by their leaf of the top, and return where each node's own points start."""
    blocks = spans(len(points), max(len(points) // MOST_BLOCKS, BYTES_PER_PART // points[0].nbytes))
    members, counts = np.empty_like(order), np.empty((len(blocks), len(top)), np.int64)

    def route(number: int) -> None:
        block, own = blocks[number], members[blocks[number]]
        own[:] = np.arange(block.start, block.stop, dtype=np.int32)
        _route(top, points, own, np.empty_like(own), counts[number])

    run_all(route, range(len(blocks)), n_jobs)
    edges = np.append(0, counts.sum(axis=0).cumsum())
    places = edges[:-1] + counts.cumsum(axis=0) - counts

    def deal(number: int) -> None:
        _deal(points, members[blocks[number]], counts[number], places[number], values, order)

    run_all(deal, range(len(blocks)), n_jobs)
    return edges


def hung_under(top: Array, left: Runs, right: Runs) -> Runs:
    """Hang two subtrees under a node."""
    (first, first_boxes), (second, second_boxes) = left[0], right[0]
    top["skip"] = 1 + sum(len(nodes) for nodes, _ in left)
    top["start"], top["size"] = first["start"][0], first["size"][0] + second["size"][0]
    corners = np.concatenate([first_boxes[0], second_boxes[0]])
    return [(top, np.array([[corners.min(axis=0), corners.max(axis=0)]])), *left, *right]
