"""A KD-tree for rows that stay in their file. Its leaves hold a byte for each value.

Each leaf cuts its own box into steps on every axis, and a code names the step that holds the
value. A point is then no nearer than its cell, just as a leaf is no nearer than its box.
"""

import numpy as np

from nearkin._runtime.jit import Array, helper, kernel, methods
from nearkin._runtime.pool import spans
from nearkin._runtime.simd import Lanes, convert, larger, load, peek, smaller
from nearkin.metrics.base import Metric
from nearkin.search.subtrees import LEAF, LEAF_SIZE, NODE, Tree
from nearkin.search.tree_build import Runs, build_tree, coordinates_of, hung_under

VALUES_PER_TREE = 1 << 23  # a build reads its rows in no order, so they must fit in memory


@helper
def _steps(boxes: Array, node: int, axis: int) -> tuple[float, float]:
    """Return where a leaf's steps start, and their size. 256 of them overshoot its box."""
    width = boxes.shape[2]
    low = np.float64(peek(boxes, 2 * node * width + axis))
    return low, larger((peek(boxes, (2 * node + 1) * width + axis) - low) * (1 / 255), 1e-290)


@methods
class CodedTree(Tree):
    def leaf_gaps(self, node: int, axis: int, position: int, value: float) -> Lanes:
        low, step = _steps(self.boxes, node, axis)
        codes = convert(load(self.values, position, LEAF_SIZE), np.float64)
        return smaller(larger(codes * step + low, value), (codes + 1.0) * step + low) - value


@kernel
def _encode_leaves(tree: Tree, codes: Array) -> None:
    width = tree.boxes.shape[2]
    for number in range(len(tree.nodes)):
        node = tree.nodes[number]
        for axis in range(width if node.axis == LEAF else 0):
            low, step = _steps(tree.boxes, number, axis)
            first = node.start * width + axis * node.size
            for position in range(first, first + node.size):
                value = tree.values[position]
                code = np.floor((value - low) / step)
                # The search's own arithmetic decides, so rounding leaves no value outside its cell.
                while code * step + low > value:
                    code -= 1.0
                while (code + 1.0) * step + low < value:
                    code += 1.0
                codes[position] = code


def tree_blocks(rows: Array) -> list[slice]:
    return spans(len(rows), VALUES_PER_TREE // rows.shape[1])


def build_coded_tree(rows: Array, metric: Metric, n_jobs: int | None) -> tuple[Tree, float]:
    """Build a tree for each stretch of the file, and join them. Return the coordinates' error."""
    width = coordinates_of(rows[:1], metric, 1)[0].shape[1]
    codes, order = np.zeros(len(rows) * width + LEAF_SIZE, np.uint8), np.empty(len(rows), np.int32)

    def build(block: slice) -> tuple[Runs, float]:
        points, error = coordinates_of(rows[block], metric, n_jobs)
        tree = build_tree(points, n_jobs)
        _encode_leaves(tree, codes[block.start * width :])
        order[block] = tree.order + block.start
        tree.nodes["start"] += block.start
        return [(tree.nodes, tree.boxes)], error

    trees, errors = zip(*map(build, tree_blocks(rows)), strict=True)
    nodes, boxes = zip(*_join_all(list(trees)), strict=True)
    tree = CodedTree(np.concatenate(nodes, dtype=NODE), np.concatenate(boxes), codes, order)
    return tree, max(errors)


def _join_all(trees: list[Runs]) -> Runs:
    """Split by the centres of the trees' boxes. These may overlap: a split only guides a search."""
    if len(trees) == 1:
        return trees[0]
    centres = np.array([runs[0][1][0].mean(axis=0, dtype=np.float64) for runs in trees])
    axis, half = np.ptp(centres, axis=0).argmax(), len(trees) // 2
    ranked = centres[:, axis].argsort()
    top = np.zeros(1, NODE)
    top["axis"], top["split"] = axis, centres[ranked[half - 1 : half + 1], axis].mean()
    left, right = (_join_all([trees[each] for each in side]) for side in np.split(ranked, [half]))
    return hung_under(top, left, right)
