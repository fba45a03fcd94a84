"""How a KD-tree divides the plane, and what one search does with it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.patches import Patch, Rectangle

from nearkin._runtime.jit import Array
from nearkin.plot.style import (
    ACCENT,
    FAINT,
    INK,
    PALETTE,
    axes_or_new,
    dots,
    finish,
    legend,
    marker,
)
from nearkin.search.kd_tree import KDTree, Node, Trace

DRAWN_LEVELS = 9


def kd_tree(tree: KDTree, query: Any = None, k: int = 1, ax: Any = None) -> Any:
    """Draw the cuts of a tree of two columns and, for a query, the cells that its search prunes."""
    rows = np.asarray(tree.data, float)
    if rows.shape[1] != 2:
        raise ValueError(f"This picture needs a tree of 2 columns, not {rows.shape[1]}.")
    ax = axes_or_new(ax)
    seen, trace = rows, None if query is None else tree.trace(query, k)
    if trace is not None:
        query = np.ravel(query)
        seen = np.vstack([rows, query - trace.distances[-1], query + trace.distances[-1]])
    margin = np.ptp(seen, axis=0).max() / 12 or 1
    whole = np.array([seen.min(axis=0) - margin, seen.max(axis=0) + margin])
    cuts = list(_cuts(tree.root, whole, 0))
    widths = [2.2 * 0.75**depth for _, depth in cuts]
    ax.add_collection(LineCollection([ends for ends, _ in cuts], colors=INK, linewidths=widths))
    dots(ax, rows)
    if trace is not None:
        _draw_search(ax, tree, rows, whole, query, trace)
    ax.set(xlim=whole[:, 0], ylim=whole[:, 1], aspect="equal")
    return finish(ax, f"KD-tree of {len(rows):,} points", "x[0]", "x[1]")


def _sides(node: Node, box: Array) -> Iterator[tuple[Node, Array]]:
    for corner, child in zip((1, 0), node.children, strict=True):
        if child is not None:
            part = box.copy()
            part[corner, node.axis] = node.split
            yield child, part


def _cuts(node: Node, box: Array, depth: int) -> Iterator[tuple[Array, int]]:
    if node.axis is not None and depth < DRAWN_LEVELS:
        ends = box.copy()
        ends[:, node.axis] = node.split
        yield ends, depth
        for child, part in _sides(node, box):
            yield from _cuts(child, part, depth + 1)


def _draw_search(
    ax: Any, tree: KDTree, rows: Array, whole: Array, query: Array, trace: Trace
) -> None:
    boxes = {tree.root: whole}
    for action, node, _ in trace:
        boxes.update(_sides(node, boxes[node]))
        if action == "prune":
            low, high = boxes[node]
            ax.add_patch(
                Rectangle(low, *(high - low), color=FAINT, alpha=0.45, linewidth=0, zorder=0)
            )
        elif action == "measure":
            ax.scatter(*node.points.T, s=26, color=PALETTE[1], zorder=2)
    # The ball of the k-th distance, in the tree's own norm.
    turns = np.linspace(0, 2 * np.pi, 361)
    rim = np.column_stack([np.cos(turns), np.sin(turns)])
    rim *= trace.distances[-1] / np.linalg.norm(rim, tree.p, axis=1, keepdims=True)
    (ball,) = ax.plot(*(query + rim).T, "--", color=ACCENT, linewidth=1.2)
    ax.scatter(*rows[trace.ids].T, s=80, facecolors="none", edgecolors=ACCENT, zorder=3)
    ax.scatter(*query, s=170, marker="*", color=ACCENT, edgecolors="white", zorder=4)
    entries = [
        (marker(ACCENT, "*", markersize=11), "query"),
        (marker(ACCENT, mfc="none"), "nearest"),
        (ball, "k-th distance"),
        (marker(PALETTE[1]), "measured"),
        (Patch(color=FAINT, alpha=0.45), "pruned"),
    ]
    legend(ax, entries)
