"""The KD-tree as an object to look at: its nodes, and the steps of one search."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nearkin._runtime.jit import Array
from nearkin.metrics.names import ALIASES, POWERS
from nearkin.search.collectors import NO_IDS, Wanted, nearest_collector, sort_slots
from nearkin.search.index import Index
from nearkin.search.mapping import is_mapped
from nearkin.search.subtrees import LEAF
from nearkin.search.textbook import TextbookTree
from nearkin.search.tree import TreeEngine
from nearkin.search.tree_query import DESCEND, PRUNE, SCAN, Log

ACTIONS = {DESCEND: "descend", PRUNE: "prune", SCAN: "measure"}
PRINTED_LEVELS = 5


@dataclass(frozen=True, repr=False)
class Node:
    """A node of a `KDTree`. Its left side is at most `split` on `axis`, its right side at least.

    A textbook node holds one point. In a fast tree only leaves hold points, and they have no axis.
    """

    axis: int | None
    split: float | None
    points: Array = field(compare=False)
    ids: Array = field(compare=False)
    size: int  # of the whole subtree, in distinct points
    _children: Callable[[], tuple["Node | None", "Node | None"]] = field(compare=False)
    _place: object  # in its tree: nodes are made on demand, and equal if they are the same one

    @cached_property
    def children(self) -> tuple["Node | None", "Node | None"]:
        return self._children()

    @property
    def left(self) -> "Node | None":
        return self.children[0]

    @property
    def right(self) -> "Node | None":
        return self.children[1]

    @property
    def point(self) -> tuple[float, ...] | None:
        """The node's point, if it holds exactly one."""
        return tuple(self.points[0].tolist()) if len(self.points) == 1 else None

    def __repr__(self) -> str:
        if self.point is not None:
            return f"({', '.join(f'{value:g}' for value in self.point)})"
        if self.axis is None:
            return f"leaf of {len(self.points)} points"
        return f"x[{self.axis}] at {self.split:g}, {self.size:,} points"


class Step(NamedTuple):
    """One step of a search, and the k-th best distance when it was taken."""

    action: str  # "descend", "measure", "backtrack" or "prune"
    node: Node
    bound: float

    def __str__(self) -> str:
        return f"{self.action:10}{self.node!r:32} bound {self.bound:.6g}"


class Trace(list[Step]):
    """The steps of one search, with the `distances` and `ids` that it found."""

    distances: Array
    ids: Array

    def __str__(self) -> str:
        found = ", ".join(
            f"row {i} at {d:.6g}" for d, i in zip(self.distances, self.ids, strict=True)
        )
        return "\n".join([*map(str, self), f"{'nearest':10}{found}"])


class KDTree:
    """A KD-tree to query, print and trace.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_columns)
    split : {"fast", "textbook"}, default="fast"
        "fast" is the tree inside `Index`. "textbook" starts on the axis of greatest variance,
        rotates the axes by depth, and keeps the median point (the upper one of two) in each node.
        Its `query` runs in plain Python. Both give the same answers.
    metric : {"euclidean", "manhattan", "chebyshev", "minkowski"}, default="euclidean"
    p, n_jobs
        As for `Index`.
    leaf_size : int, optional
        Has no effect.

    Attributes
    ----------
    root : Node
    data : array of shape (n_rows, n_columns)
    """

    def __init__(
        self,
        X: ArrayLike,
        split: Literal["fast", "textbook"] = "fast",
        *,
        metric: str = "euclidean",
        p: float = 2,
        leaf_size: int | None = None,
        n_jobs: int | None = None,
    ) -> None:
        if split not in ("fast", "textbook"):
            raise ValueError(f"split must be 'fast' or 'textbook', got {split!r}.")
        if ALIASES.get(metric, metric) not in (*POWERS, "minkowski"):
            raise ValueError(f"KDTree takes only Minkowski metrics; use Index for {metric!r}.")
        self.split = split
        rows = np.array(X) if is_mapped(X) else X  # so that the leaves hold points, not codes
        self._index = Index(rows, metric, p=p, algorithm="kd_tree", n_jobs=n_jobs)
        self.p = self._index.metric.norm.p
        self._textbook = (
            TextbookTree(self._index.rows, self._index.metric) if split == "textbook" else None
        )

    def __len__(self) -> int:
        return len(self._index)

    def __repr__(self) -> str:
        shape = f"{len(self):,} rows x {self._index.n_features} columns"
        return f"<KDTree of {shape}, split={self.split!r}>"

    def __str__(self) -> str:
        return self.format()

    @property
    def data(self) -> Array:
        return self._index.rows

    @property
    def root(self) -> Node:
        node = self._textbook_node((0, len(self), 0)) if self._textbook else self._fast_node(0)
        assert node is not None
        return node

    def format(self, levels: int = PRINTED_LEVELS) -> str:
        """Draw the top levels of the tree, each left child above the right one."""
        return "\n".join(_lines(self.root, "", "", levels))

    def query(self, Q: Any = None, k: int = 1) -> tuple[Array, Array]:
        """Find the k nearest rows, as `Index.query` does."""
        if self._textbook is None or Q is None:
            return self._index.query(Q, k)
        k = self._index._check_k(k)
        distances, ids = zip(
            *(self._textbook.search(q, k)[:2] for q in self._index._accept(Q)), strict=True
        )
        return np.array(distances), np.array(ids)

    def query_radius(self, Q: Any, r: ArrayLike, *, count_only: bool = False) -> Any:
        """Find the rows at distance `r` or less, as `Index.query_radius` does."""
        return self._index.query_radius(Q, r, count_only=count_only)  # type: ignore[call-overload]

    def trace(self, q: ArrayLike, k: int = 1) -> Trace:
        """Search for one point, and list the steps taken. Print the result to read them."""
        query, k = self._index._accept(np.atleast_2d(q), "q"), self._index._check_k(k)
        if len(query) != 1:
            raise ValueError(f"trace follows one point, but got {len(query)}.")
        if self._textbook is None:
            return self._trace_fast(query, k)
        trace = Trace()
        trace.distances, trace.ids, steps = self._textbook.search(query[0], k)
        trace += [
            Step(action, node, bound)
            for action, part, bound in steps
            if (node := self._textbook_node(part))
        ]
        return trace

    @property
    def _engine(self) -> TreeEngine:
        engine = self._index._store.segments[0].engine
        assert isinstance(engine, TreeEngine)
        return engine

    def _trace_fast(self, query: Array, k: int) -> Trace:
        store, nodes = self._index._store, self._engine.tree.nodes
        log = Log(np.zeros(len(ACTIONS), np.int64), np.empty((len(nodes), 3)))
        collector = nearest_collector(1, Wanted(k, k))
        self._engine.search(query, store.segments[0].roster(store.removed, k), collector, log=log)
        sort_slots(collector)
        trace = Trace()
        path: list[int] = []
        trace.distances, trace.ids = collector.distances[0, :k], collector.ids[0, :k]
        for event, place, bound in log.lines[: log.counts.sum()].tolist():
            number = int(place)
            # The kernel jumps to a waiting side; a reader wants to see the way back to it.
            while path and not _is_child(nodes, number, path[-1]):
                path.pop()
                trace.append(Step("backtrack", self._fast_node(path[-1]), bound))
            trace.append(Step(ACTIONS[event], self._fast_node(number), bound))
            path += [number] * (event != PRUNE)
        return trace

    def _fast_node(self, number: int) -> Node:
        tree, width = self._engine.tree, self._index.n_features
        split, axis, skip, start, size = tree.nodes[number].tolist()
        if axis != LEAF:
            sides = (number + 1, number + skip)
            return Node(
                axis,
                split,
                np.empty((0, width)),
                NO_IDS,
                size,
                lambda: (self._fast_node(sides[0]), self._fast_node(sides[1])),
                number,
            )
        points = tree.values[start * width : (start + size) * width].reshape(width, size).T
        starts, ids = self._index._store.segments[0].listing()
        first_copies = ids[starts[tree.order[start : start + size]]]
        return Node(
            None, None, points.astype(float), first_copies, size, lambda: (None, None), number
        )

    def _textbook_node(self, part: tuple[int, int, int]) -> Node | None:
        assert self._textbook
        if part[0] == part[1]:
            return None
        row, axis, left, right = self._textbook.open(part)
        point = self._textbook.rows[[row]].astype(float)
        return Node(
            axis,
            float(point[0, axis]),
            point,
            np.array([row]),
            part[1] - part[0],
            lambda: (self._textbook_node(left), self._textbook_node(right)),
            part,
        )


def _is_child(nodes: Array, number: int, parent: int) -> bool:
    return nodes["axis"][parent] != LEAF and number - parent in (1, nodes["skip"][parent])


def _lines(node: Node, first_indent: str, indent: str, levels: int) -> Iterator[str]:
    children = [(side, child) for side, child in zip("<>", node.children, strict=True) if child]
    note = f"  splits x[{node.axis}]" if node.point is not None and children else ""
    yield f"{first_indent}{node!r}{note}{' …' if children and levels <= 1 else ''}"
    for place, (side, child) in enumerate(children if levels > 1 else [], 1):
        branch, rest = ("└─", "   ") if place == len(children) else ("├─", "│  ")
        yield from _lines(child, f"{indent}{branch}{side} ", f"{indent}{rest} ", levels - 1)
