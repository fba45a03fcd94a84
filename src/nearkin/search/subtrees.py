"""A KD-tree's form, and growing one on one thread.

Nodes are in preorder, and each leaf holds its points column by column.
"""

from typing import NamedTuple

import numpy as np

from nearkin._runtime.jit import (
    Array,
    helper,
    kernel,
    methods,
    signed,
    subroutine,
    unsigned,
)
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
from nearkin.metrics.norms import STRANDS, strand_values
from nearkin.search.sampling import pivot_place

LEAST_NORMAL = 2.0**-1022
LEAF_SIZE = 32
LEAF = -1  # in place of an axis
FREE_LEVELS = 20  # below them each split leaves at most 3/4
MOST_DEPTH = 160  # of a tree of 2**31 points that hangs under one of 2**21 leaves

NODE = np.dtype(
    [
        ("split", np.float64),  # points on the left are at most this, on the right at least
        ("axis", np.int32),
        ("skip", np.int32),  # to the right child; the left one is the next node
        ("start", np.int32),
        ("size", np.int32),
    ]
)


@methods
class Tree(NamedTuple):
    nodes: Array
    boxes: Array  # for each node, the lowest and the highest value on each axis
    values: Array  # a leaf's columns follow each other from `start * width`
    order: Array  # the row number of each point

    def leaf_gaps(self, node: int, axis: int, position: int, value: float) -> Lanes:
        """Bound from below the gaps between a value and the leaf's column at this position."""
        return convert(load(self.values, position, LEAF_SIZE), np.float64) - value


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
def partition(points: Array, members: Array, spare: Array, axis: int, split: float) -> int:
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
        split = np.float64(points[members[start + pivot_place(start, stop, stop - start)], axis])
        beyond = np.nextafter(split, np.inf)
        beyond = beyond if beyond > split else LEAST_NORMAL  # some libraries switch denormals off
        below = start + partition(points, members[start:stop], spare, axis, split)
        above = below + partition(points, members[below:stop], spare, axis, beyond)
        if below <= middle < above:
            return split
        start, stop = (start, below) if middle < below else (above, stop)


@subroutine
def _split(points: Array, members: Array, spare: Array, depth: int) -> tuple[int, float, int]:
    """Rearrange the members, and return the axis, the split and the size of the left part."""
    axis, split = _choose_split(points, members)
    left = partition(points, members, spare, axis, split)
    # Lopsided splits suit skewed data, but must not go on for long.
    least = len(members) >> 2 if depth >= FREE_LEVELS else 0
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
def _grow(points: Array, order: Array, spare: Array, most: int, nodes: Array) -> int:
    waiting = stack_array(MOST_DEPTH, np.int64)  # nodes whose right child is still to come
    depths = stack_array(MOST_DEPTH, np.int64)
    pending = count = start = depth = signed(0)
    stop = len(order)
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
    """Copy a tree's points into its leaves, and find its boxes from the bottom up."""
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


def split_points(points: Array, most: int) -> tuple[Array, Array]:
    """Return the nodes of a tree with at most so many points in a leaf, and the points' order."""
    order, nodes = np.arange(len(points), dtype=np.int32), np.empty(2 * len(points), NODE)
    return nodes[: _grow(points, order, np.empty_like(order), most, nodes)].copy(), order


def grow_tree(points: Array, values: Array) -> Tree:
    nodes, order = split_points(points, LEAF_SIZE)
    boxes = np.empty((len(nodes), 2, points.shape[1]), points.dtype)
    _fill(points, order, nodes, values, boxes)
    return Tree(nodes, boxes, values, order)
