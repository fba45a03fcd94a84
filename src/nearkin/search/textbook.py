"""The KD-tree that courses teach, and its search, in plain Python that can be followed."""

from bisect import insort
from typing import Any, TypeAlias

import numpy as np

from nearkin._runtime.jit import Array, frozen, kernel
from nearkin.metrics.base import Metric
from nearkin.metrics.norms import padding

Part: TypeAlias = tuple[int, int, int]
"""A subtree: its start and stop in the tree's order, and its depth. Its root is in the middle."""


@kernel
def _distance(measure: Any, query: Array, rows: Array, row: int) -> float:
    return measure.distance(query, rows[row])


class TextbookTree:
    def __init__(self, rows: Array, metric: Metric) -> None:
        self.rows, self.metric = frozen(rows), metric
        count = len(rows)
        scaled = rows / np.float64(abs(rows).max() or 1)  # so that no variance overflows
        self.first_axis = int(scaled.var(axis=0).argmax())
        self.order = np.arange(count)
        edges = np.array([0, count])
        for depth in range(count.bit_length() - 1):  # sorts all the subtrees of a level at once
            subtrees = np.repeat(np.arange(len(edges) - 1), np.diff(edges))
            self.order = self.order[np.lexsort((rows[self.order, self._axis(depth)], subtrees))]
            middles = (edges[:-1] + edges[1:]) // 2
            edges = np.unique(np.concatenate([edges, middles, middles + 1]))

    def _axis(self, depth: int) -> int:
        return (self.first_axis + depth) % int(self.rows.shape[1])

    def open(self, part: Part) -> tuple[int, int, Part, Part]:
        """Return a subtree's own row, its axis, and its left and right subtrees."""
        start, stop, depth = part
        middle = (start + stop) // 2
        sides = (start, middle, depth + 1), (middle + 1, stop, depth + 1)
        return int(self.order[middle]), self._axis(depth), *sides

    def search(self, point: Array, k: int) -> tuple[Array, Array, list[tuple[str, Part, float]]]:
        """Return the k nearest rows' distances and ids, and the steps that found them."""
        query = point.astype(np.float64)
        best = [(np.inf, -1)] * k
        steps: list[tuple[str, Part, float]] = []

        def explore(part: Part) -> None:
            row, axis, left, right = self.open(part)
            gap = query[axis] - self.rows[row, axis]
            near, far = (left, right) if gap < 0 else (right, left)
            steps.append(("descend", part, best[-1][0]))
            if near[0] < near[1]:
                explore(near)
                steps.append(("backtrack", part, best[-1][0]))
            steps.append(("measure", part, best[-1][0]))
            insort(best, (_distance(self.metric.measure, query, self.rows, row), row))
            best.pop()
            if far[0] == far[1]:
                return
            if abs(gap) <= best[-1][0] * padding(len(query)) + 1e-150:
                explore(far)
            else:
                steps.append(("prune", far, best[-1][0]))

        explore((0, len(self.rows), 0))
        distances, ids = zip(*best, strict=True)
        return np.array(distances), np.array(ids), steps
