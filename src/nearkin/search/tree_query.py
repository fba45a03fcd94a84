"""Searching a KD-tree."""

from typing import Any, NamedTuple

import numpy as np

from nearkin._runtime.jit import Array, frozen, helper, kernel, methods
from nearkin._runtime.pool import row_blocks, run_all, spans
from nearkin._runtime.simd import (
    Lanes,
    bits,
    convert,
    count_ones,
    larger,
    load,
    lowest_bit,
    peek,
    splat,
    stack_array,
    store,
    where,
)
from nearkin.metrics.base import Metric, Queries
from nearkin.metrics.norms import STRANDS, Norm, strand_values
from nearkin.search.engine import Engine
from nearkin.search.tree_build import LEAF, LEAF_SIZE, MOST_DEPTH, Tree, build_tree

DESCEND, BACKTRACK, PRUNE, SCAN = range(4)
DESCENTS_AT_ONCE = 16


class Log(NamedTuple):
    """Counts each kind of step, and lists steps for as long as there is space."""

    counts: Array
    steps: Array  # rows of event, node and the bound after the step


@helper
def _note(log: Log | None, event: int, node: int, bound: float) -> None:
    if log is not None:
        line = log.counts[DESCEND] + log.counts[BACKTRACK] + log.counts[PRUNE] + log.counts[SCAN]
        log.counts[event] += 1
        if line < len(log.steps):
            log.steps[line, 0], log.steps[line, 1], log.steps[line, 2] = event, node, bound


@helper
def _box_total(norm: Norm, point: Array, boxes: Array, node: int) -> float:
    width = len(point)
    low, high = boxes[node, 0], boxes[node, 1]
    totals = splat(0.0, STRANDS)
    for axis in range(0, width, STRANDS):
        values = strand_values(point, axis, width)
        gaps = larger(strand_values(low, axis, width) - values, values - strand_values(high, axis, width))
        totals = norm.add_quickly(totals, larger(gaps, 0.0))
    return norm.fold(totals)


@helper
def _leaf_totals(norm: Norm, point: Array, values: Array, first: int, size: int) -> Lanes:
    totals = splat(0.0, LEAF_SIZE)
    for axis in range(len(point)):
        column = convert(load(values, first + axis * size, LEAF_SIZE), np.float64)
        totals = norm.add_quickly(totals, column - peek(point, axis))
    return totals


@helper
def _lowest_lanes(totals: Lanes, size: int, count: int, scratch: Array) -> int:
    """Mark the lanes that hold the `count` lowest of the first `size` totals, ties included."""
    store(scratch, 0, totals)
    ranks = splat(np.int64(0), LEAF_SIZE)
    for lane in range(size):
        ranks = where(totals > peek(scratch, lane), ranks + 1, ranks)
    return bits(ranks < count)


@kernel
def _search(
    tree: Tree,
    rows: Array | None,
    norm: Norm,
    measure: Any,
    queries: Queries,
    roster: Any,
    collector: Any,
    log: Log | None,
) -> None:
    """Search depth first, near side first. `rows` is None where the leaves hold the rows."""
    width = queries.coordinates.shape[1]
    waiting, floors = stack_array(MOST_DEPTH, np.uint64), stack_array(MOST_DEPTH, np.float64)
    scratch = stack_array(LEAF_SIZE, np.float64)
    for query in range(len(queries.coordinates)):
        point, operand = queries.coordinates[query], queries.operands[query]
        ceiling = norm.ceiling(measure.radius(collector.bounds[query]), queries.error, width)
        waiting[0], floors[0], depth = 0, 0.0, np.intp(1)
        while depth:
            depth -= 1
            number = peek(waiting, depth)
            if peek(floors, depth) > ceiling or _box_total(norm, point, tree.boxes, number) > ceiling:
                _note(log, PRUNE, number, collector.bounds[query])
                continue
            _note(log, BACKTRACK if number else DESCEND, number, collector.bounds[query])
            node = tree.nodes[number]
            while node.axis != LEAF:
                gap = peek(point, node.axis) - node.split
                left, right = number + np.uint64(1), number + np.uint64(node.skip)
                number, waiting[np.uintp(depth)] = (left, right) if gap < 0 else (right, left)
                floors[np.uintp(depth)] = norm.term(gap)
                depth += 1
                node = tree.nodes[number]
                _note(log, DESCEND, number, collector.bounds[query])

            first, size = node.start * width, np.int64(node.size)
            totals = _leaf_totals(norm, point, tree.values, first, size)
            candidates = bits(totals <= ceiling) & ((1 << size) - 1)
            turn = candidates
            if count_ones(candidates) - 4 > collector.room():  # the best may spare us the rest
                turn &= _lowest_lanes(totals, size, collector.room(), scratch)
            while turn:
                candidates ^= turn
                while turn:
                    slot = lowest_bit(turn)
                    turn &= turn - 1
                    row = peek(tree.order, node.start + slot)
                    if rows is None:
                        values = tree.values[first + slot : first + size * width : size]
                        roster.present(collector, query, measure.distance(operand, values), row)
                    else:
                        roster.present(collector, query, measure.distance(operand, rows[row]), row)
                ceiling = norm.ceiling(measure.radius(collector.bounds[query]), queries.error, width)
                turn = candidates & bits(totals <= ceiling)
            _note(log, SCAN, number, collector.bounds[query])


@kernel
def _find_homes(nodes: Array, points: Array, homes: Array) -> None:
    """Find the leaf of each point. Several descend in step, which hides each one's waiting."""
    for start in range(0, len(points), DESCENTS_AT_ONCE):
        group = homes[start : start + DESCENTS_AT_ONCE]
        moved = True
        while moved:
            moved = False
            for member in range(len(group)):
                node = nodes[np.uintp(group[member])]
                inner = node.axis != LEAF
                value = peek(points, (start + member) * points.shape[1] + node.axis * inner)
                group[member] += inner * (1 + (value >= node.split) * (node.skip - 1))
                moved |= inner


@kernel
def _counting_order(keys: Array, starts: Array, order: Array) -> None:
    for key in keys:
        starts[key + 1] += 1
    for key in range(1, len(starts)):
        starts[key] += starts[key - 1]
    for place in range(len(keys)):
        order[starts[keys[place]]] = place
        starts[keys[place]] += 1


@kernel
def _read_leaves(tree: Tree, rows: Array) -> None:
    width = rows.shape[1]
    for number in range(len(tree.nodes)):
        node = tree.nodes[number]
        for slot in range(node.size if node.axis == LEAF else 0):
            for axis in range(width):
                value = tree.values[node.start * width + axis * node.size + slot]
                rows[tree.order[node.start + slot], axis] = value


class TreeEngine(Engine):
    name = "kd_tree"
    batch_size = 4096

    def __init__(self, rows: Array, metric: Metric, n_jobs: int | None, cost: float) -> None:
        self.metric, self.count, self.cost = metric, len(rows), cost
        self.originals: Array | None = None
        self.error = 0.0
        if metric.transforms:
            self.originals = frozen(rows.copy())
            parts = run_all(lambda block: metric.coordinates(rows[block]), row_blocks(rows), n_jobs)
            rows = np.concatenate([points for points, _ in parts])
            self.error = max(error for _, error in parts)
        self.tree = build_tree(rows, n_jobs)

    def search(
        self, queries: Array, roster: Any, collector: Any, stride: int = 1, log: Log | None = None
    ) -> None:
        metric = self.metric
        batch = metric.queries(queries, self.error)
        _search(self.tree, self.originals, metric.norm, metric.measure, batch, roster, collector, log)

    def rows(self) -> Array:
        if self.originals is not None:
            return self.originals
        rows = np.empty((self.count, self.tree.boxes.shape[2]), self.tree.values.dtype)
        _read_leaves(self.tree, rows)
        return rows

    def arrange(self, queries: Array, n_jobs: int | None) -> Array | None:
        """Sort by home leaf: then each query finds its leaves in cache and its branches learnt."""
        nodes = self.tree.nodes
        if len(queries) < max(256, len(nodes) // 64):
            return None
        homes = np.zeros(len(queries), np.int32)

        def find(block: slice) -> None:
            _find_homes(nodes, self.metric.queries(queries[block]).coordinates, homes[block])

        run_all(find, spans(len(queries), 4 * self.batch_size), n_jobs)
        order = np.empty(len(queries), np.int64)
        _counting_order(homes, np.zeros(len(nodes) + 1, np.int64), order)
        return order
