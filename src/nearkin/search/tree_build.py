"""Building a KD-tree. Nodes are in preorder, and each leaf holds its points column by column."""

from typing import NamedTuple, TypeAlias

import numpy as np

from nearkin._runtime.jit import (
    Array,
    frozen,
    helper,
    kernel,
    methods,
    signed,
    subroutine,
    unsigned,
)
from nearkin._runtime.pool import row_blocks, run_all
from nearkin._runtime.simd import (
    Lanes,
    bits,
    convert,
    fold_max,
    larger,
    load,
    lowest_bit,
    peek,
    smaller,
    splat,
    stack_array,
    store_first,
)
from nearkin.metrics.base import Metric
from nearkin.metrics.norms import STRANDS, strand_values
from nearkin.search.forms import native

LEAF_SIZE = 32
LEAF = -1  # in place of an axis
MOST_DEPTH = 96
BALANCED_FROM_DEPTH = 32  # from here on each split leaves at most 3/4, so MOST_DEPTH holds
VALUES_PER_TASK = 1 << 17

NODE = np.dtype(
    [
        ("split", np.float64),  # points on the left are at most this, on the right at least
        ("axis", np.int32),
        ("skip", np.int32),  # to the right child; the left one is the next node
        ("start", np.int32),
        ("size", np.int32),
    ]
)


Runs: TypeAlias = list[tuple[Array, Array]]
"""The runs of nodes, each with their boxes, that make up a subtree in preorder."""


@methods
class Tree(NamedTuple):
    nodes: Array
    boxes: Array  # for each node, the lowest and the highest value on each axis
    values: Array  # a leaf's columns follow each other from `start * width`
    order: Array  # the row number of each point

    def leaf_gaps(self, node: int, axis: int, position: int, value: float) -> Lanes:
        """Bound from below the gaps between a value and the leaf's column at this position."""
        return convert(load(self.values, position, LEAF_SIZE), np.float64) - value


class Part(NamedTuple):
    """A stretch of the points' order, which becomes a subtree."""

    start: int
    stop: int
    depth: int

    def halves(self, family: Array) -> tuple["Part", "Part"]:
        middle = int(family["start"][2])
        return Part(self.start, middle, self.depth + 1), Part(middle, self.stop, self.depth + 1)


@subroutine
def _choose_split(points: Array, members: Array) -> tuple[int, float]:
    """Return the axis along which a sample of the members varies most, and its mean there."""
    width = points.shape[1]
    step = max(2, len(members) >> (4 if len(members) < 512 else 6))
    count = (len(members) - 1) // step + 1
    means = stack_array(STRANDS, np.float64)
    best_axis, best_spread, best_mean = 0, -1.0, 0.0
    for axis in range(0, width, STRANDS):
        origin = strand_values(points[members[0]], axis, width)
        sums = squares = splat(0.0, STRANDS)
        for place in range(0, len(members), step):
            gaps = strand_values(points[unsigned(peek(members, place))], axis, width) - origin
            sums, squares = sums + gaps, squares + gaps * gaps
        shifts = sums * (1 / count)
        spreads = larger(squares - sums * shifts, 0.0)
        if fold_max(spreads) > best_spread:
            best_spread = fold_max(spreads)
            lane = lowest_bit(bits(spreads == best_spread))
            store_first(means, 0, origin + shifts, STRANDS)
            best_axis, best_mean = axis + lane, means[lane]
    return best_axis, best_mean


@subroutine
def _partition(points: Array, members: Array, spare: Array, axis: int, split: float) -> int:
    """Move the members below the split to the front. Keeping their order keeps reads in order."""
    left = right = unsigned(0)
    for place in range(len(members)):
        member = members[place]
        below = unsigned(peek(points, member * points.shape[1] + axis) < split)
        members[left] = spare[right] = member
        left, right = left + below, right + unsigned(1) - below
    for place in range(right):
        members[left + unsigned(place)] = spare[place]
    return signed(left)


@subroutine
def _halve(points: Array, members: Array, spare: Array, axis: int) -> float:
    """Split at the exact median, which may cut a run of equal values in two."""
    start, stop, middle = 0, len(members), len(members) // 2
    while True:
        scatter = (start * 7919 + stop * 104729) % (stop - start)
        split = np.float64(points[members[start + scatter], axis])
        below = start + _partition(points, members[start:stop], spare, axis, split)
        above = below + _partition(
            points, members[below:stop], spare, axis, np.nextafter(split, np.inf)
        )
        if below <= middle < above:
            return split
        start, stop = (start, below) if middle < below else (above, stop)


@subroutine
def _split(points: Array, members: Array, spare: Array, depth: int) -> tuple[int, float, int]:
    """Rearrange the members, and return the axis, the split and the size of the left part."""
    axis, split = _choose_split(points, members)
    left = _partition(points, members, spare, axis, split)
    # Lopsided splits suit skewed data, but must not go on for long.
    least = len(members) >> 2 if depth >= BALANCED_FROM_DEPTH else 0
    if min(left, len(members) - left) <= least:
        return axis, _halve(points, members, spare, axis), len(members) // 2
    return axis, split, left


@helper
def _fill_leaf(points: Array, members: Array, values: Array, box: Array) -> None:
    size, width = len(members), points.shape[1]
    for axis in range(width):
        low = high = points[members[0], axis]
        for slot in range(size):
            value = peek(points, members[slot] * width + axis)
            values[unsigned(axis * size + slot)] = value
            low, high = smaller(low, value), larger(high, value)
        box[0, axis], box[1, axis] = low, high


@kernel
def _grow(
    points: Array,
    order: Array,
    spare: Array,
    start: int,
    stop: int,
    depth: int,
    most: int,
    nodes: Array,
) -> int:
    """Split `order[start:stop]` into leaves of at most `most` points, and count the nodes."""
    waiting = stack_array(MOST_DEPTH, np.int64)  # nodes whose right child is still to come
    depths = stack_array(MOST_DEPTH, np.int64)
    pending = count = 0
    while True:
        node = nodes[count]
        node.start, node.size, node.axis = start, stop - start, LEAF
        count += 1
        if stop - start > most:
            node.axis, node.split, left = _split(
                points, order[start:stop], spare[start:stop], depth
            )
            stop, depth = start + left, depth + 1
            waiting[pending], depths[pending] = count - 1, depth
            pending += 1
        elif pending:
            pending -= 1
            parent = nodes[waiting[pending]]
            parent.skip = count - waiting[pending]
            start, stop, depth = stop, parent.start + parent.size, depths[pending]
        else:
            return count


@kernel
def _fill(points: Array, order: Array, nodes: Array, values: Array, boxes: Array) -> None:
    """Copy a subtree's points into its leaves, and find its boxes from the bottom up."""
    width = points.shape[1]
    for number in range(len(nodes) - 1, -1, -1):
        node, box = nodes[number], boxes[number]
        if node.axis == LEAF:
            members = order[node.start : node.start + node.size]
            _fill_leaf(points, members, values[node.start * width :], box)
            continue
        left, right = boxes[number + 1], boxes[number + node.skip]
        for axis in range(width):
            box[0, axis] = smaller(left[0, axis], right[0, axis])
            box[1, axis] = larger(left[1, axis], right[1, axis])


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
    order, spare = np.arange(count, dtype=np.int32), np.empty(count, np.int32)
    values = np.empty(count * width + LEAF_SIZE, points.dtype)
    values[-LEAF_SIZE:] = 0  # a search reads whole vectors
    task_size = max(VALUES_PER_TASK // width, 1024)

    def split_once(part: Part) -> Array:
        family = np.empty(3, NODE)
        _grow(points, order, spare, *part, part.stop - part.start - 1, family)
        return family

    def grow_fully(part: Part) -> tuple[Array, Array]:
        nodes = np.empty(2 * (part.stop - part.start), NODE)
        nodes = nodes[: _grow(points, order, spare, *part, LEAF_SIZE, nodes)].copy()
        boxes = np.empty((len(nodes), 2, width), points.dtype)
        _fill(points, order, nodes, values, boxes)
        return nodes, boxes

    root = Part(0, count, 0)
    families: dict[Part, Array] = {}
    small: list[Part] = []
    level = [root]
    while level:
        small += [part for part in level if part.stop - part.start <= task_size]
        large = [part for part in level if part.stop - part.start > task_size]
        families.update(zip(large, run_all(split_once, large, n_jobs), strict=True))
        level = [half for part in large for half in part.halves(families[part])]
    subtrees = dict(zip(small, run_all(grow_fully, small, n_jobs), strict=True))
    nodes, boxes = zip(*_in_preorder(root, families, subtrees), strict=True)
    return Tree(np.concatenate(nodes, dtype=NODE), np.concatenate(boxes), values, order)


def _in_preorder(
    part: Part, families: dict[Part, Array], subtrees: dict[Part, tuple[Array, Array]]
) -> Runs:
    if part in subtrees:
        return [subtrees[part]]
    left, right = (_in_preorder(half, families, subtrees) for half in part.halves(families[part]))
    return joined(families[part][:1], left, right)


def joined(top: Array, left: Runs, right: Runs) -> Runs:
    """Hang two subtrees under a node."""
    top["skip"] = 1 + sum(len(nodes) for nodes, _ in left)
    corners = np.concatenate([left[0][1][0], right[0][1][0]])
    return [(top, np.array([[corners.min(axis=0), corners.max(axis=0)]])), *left, *right]
