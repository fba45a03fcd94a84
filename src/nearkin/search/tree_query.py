"""Searching a KD-tree."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nearkin._runtime.jit import Array, aligned_empty, bind, frozen, helper, kernel
from nearkin._runtime.pool import row_blocks, run_all, spans
from nearkin._runtime.simd import (
    Lanes,
    bits,
    convert,
    count_ones,
    every,
    larger,
    load,
    lowest_bit,
    opaque,
    peek,
    smaller,
    splat,
    stack_array,
    store,
    where,
)
from nearkin.metrics.base import Metric, Queries
from nearkin.metrics.norms import STRANDS, Norm, strand_values
from nearkin.search.engine import Engine, Pilot
from nearkin.search.tree_build import LEAF, LEAF_SIZE, MOST_DEPTH, Tree, build_tree

DESCEND, PRUNE, SCAN = range(3)
DESCENTS_AT_ONCE = 16
PACKET = 32
ALL_LANES = 2**PACKET - 1
FEWEST_TO_GUESS = 32
PILOT_SPACING = 16
STACK_SLOTS = 2 * MOST_DEPTH + 2


class Log(NamedTuple):
    """Counts each kind of step, and lists steps for as long as there is space."""

    counts: Array
    lines: Array  # rows of event, node and the bound at that step


@helper
def _note(log: Log | None, event: int, node: int, bound: float) -> None:
    if log is not None:
        line = log.counts[DESCEND] + log.counts[PRUNE] + log.counts[SCAN]
        log.counts[event] += 1
        if line < len(log.lines):
            log.lines[line, 0], log.lines[line, 1], log.lines[line, 2] = event, node, bound


@helper
def _box_totals(norm: Norm, packet: Array, boxes: Array, node: int) -> Lanes:
    """Bound from below, for each query of the packet, the total of any point under the node."""
    width = len(packet)
    totals, axis = splat(0.0, PACKET), np.intp(0)
    while axis < width:
        values = load(packet, axis * PACKET, PACKET)
        low, high = peek(boxes, 2 * node * width + axis), peek(boxes, (2 * node + 1) * width + axis)
        totals = norm.add_quickly(totals, values - smaller(larger(values, low), high))
        axis = opaque(axis + 1)
    return totals


@helper
def _box_total(norm: Norm, point: Array, boxes: Array, node: int) -> float:
    """Do `_box_totals` for one query, with its axes across the lanes."""
    width, low, high = len(point), boxes[np.uintp(node), 0], boxes[np.uintp(node), 1]
    totals, axis = splat(0.0, STRANDS), np.intp(0)
    while axis < width:
        values = strand_values(point, axis, width)
        inside = smaller(
            larger(values, strand_values(low, axis, width)), strand_values(high, axis, width)
        )
        totals = norm.add_quickly(totals, values - inside)
        axis = opaque(axis + STRANDS)
    return norm.fold(totals)


@helper
def _reaching(
    norm: Norm, points: Array, packet: Array, ceilings: Array, boxes: Array, node: int, lanes: int
) -> int:
    """Keep those of the lanes whose query may have a neighbour under the node."""
    if count_ones(lanes) * (len(packet) + 32) > len(packet) * PACKET // 2:
        return lanes & bits(_box_totals(norm, packet, boxes, node) <= load(ceilings, 0, PACKET))
    waiting = lanes
    while waiting:
        lane = np.uintp(lowest_bit(waiting))
        waiting &= waiting - 1
        lanes ^= (_box_total(norm, points[lane], boxes, node) > ceilings[lane]) << np.intp(lane)
    return lanes


@helper
def _leaf_totals(norm: Norm, point: Array, values: Array, first: int, size: int) -> Lanes:
    totals, axis = splat(0.0, LEAF_SIZE), np.intp(0)
    while axis < len(point):
        column = convert(load(values, first + axis * size, LEAF_SIZE), np.float64)
        totals = norm.add_quickly(totals, column - peek(point, axis))
        axis = opaque(axis + 1)
    return totals


@helper
def _lowest_lanes(totals: Lanes, size: int, count: int, scratch: Array) -> int:
    """Mark the lanes that hold the `count` lowest of the first `size` totals, ties included."""
    rough, ranks = convert(totals, np.float32), splat(np.float32(0), LEAF_SIZE)
    store(scratch, 0, rough)
    lane = np.intp(0)
    while lane < size:
        ranks = where(rough > peek(scratch, lane), ranks + 1, ranks)
        lane = opaque(lane + 1)
    return bits(ranks < count)


@helper
def _push(stack: Array, depth: int, node: int, lanes: int) -> int:
    stack[np.uintp(depth)] = node << PACKET | lanes
    return depth + (lanes != 0)


@kernel
def _search(
    tree: Tree,
    rows: Array | None,
    norm: Norm,
    measure: Any,
    queries: Queries,
    packet: Array,
    roster: Any,
    collector: Any,
    log: Log | None,
) -> None:
    """Search depth first. `rows` is None where the leaves hold the rows themselves."""
    count, width = queries.coordinates.shape
    stack, ceilings = stack_array(STACK_SLOTS, np.int64), stack_array(PACKET, np.float64)
    scratch = stack_array(LEAF_SIZE, np.float32)
    inside, best = stack_array(PACKET, np.int64), stack_array(PACKET, np.int64)
    for leader in range(0, count, PACKET):
        members = min(PACKET, count - leader)
        points = queries.coordinates[leader:]
        for lane in range(members):
            radius = measure.radius(collector.bounds[leader + lane])
            ceilings[lane] = norm.ceiling(radius, queries.error, width)
            for axis in range(width):
                packet[axis, lane] = points[lane, axis]
        fresh = (1 << members) - 1
        depth = _push(stack, np.intp(0), 0, fresh)
        while depth:
            depth -= 1
            number = peek(stack, depth) >> PACKET
            lanes = _reaching(
                norm, points, packet, ceilings, tree.boxes, number, peek(stack, depth) & ALL_LANES
            )
            if not lanes:
                _note(log, PRUNE, number, collector.bounds[leader])
                continue
            node = tree.nodes[np.uintp(number)]
            if node.axis != LEAF:
                _note(log, DESCEND, number, collector.bounds[leader])
                on_left = lanes & bits(load(packet, node.axis * PACKET, PACKET) < node.split)
                near, far, crossing = number + 1, number + node.skip, lanes ^ on_left
                if count_ones(crossing) > count_ones(on_left):
                    near, far, crossing = far, near, on_left
                crossing &= fresh
                depth = _push(stack, depth, near, crossing)
                depth = _push(stack, depth, far, lanes)
                depth = _push(stack, depth, near, lanes ^ crossing)
                continue

            fresh &= ~lanes
            start, size = np.int64(node.start), np.int64(node.size)
            first = start * width
            waiting = lanes
            while waiting:
                lane = np.uintp(lowest_bit(waiting))
                waiting &= waiting - 1
                _note(log, SCAN, number, collector.bounds[leader])
                totals = _leaf_totals(norm, points[lane], tree.values, first, size)
                inside[lane] = best[lane] = bits(totals <= ceilings[lane]) & ((2 << (size - 1)) - 1)
                if (
                    count_ones(inside[lane]) - 4 > collector.room()
                ):  # the best may spare us the rest
                    best[lane] &= _lowest_lanes(totals, size, collector.room(), scratch)
                lanes ^= (inside[lane] == 0) << lane
            while lanes:
                lane = np.uintp(lowest_bit(lanes))
                lanes &= lanes - 1
                query = np.uintp(leader) + lane
                operand, turn, candidates = queries.operands[query], best[lane], inside[lane]
                while turn:
                    candidates ^= turn
                    while turn:
                        slot = lowest_bit(turn)
                        turn &= turn - 1
                        row = peek(tree.order, start + slot)
                        if rows is None:
                            distance = measure.distance(
                                operand, every(tree.values, first + slot, size, width)
                            )
                        else:
                            distance = measure.distance(operand, rows[row])
                        roster.present(collector, np.intp(query), distance, row)
                    collector.tighten(query)
                    ceilings[lane] = norm.ceiling(
                        measure.radius(collector.bounds[query]), queries.error, width
                    )
                    if candidates:
                        totals = _leaf_totals(norm, points[lane], tree.values, first, size)
                        turn = candidates & bits(totals <= ceilings[lane])


@kernel
def _find_homes(nodes: Array, points: Array, homes: Array) -> None:
    """Find the leaf of each point. Several descend in step, which hides each one's waiting."""
    for start in range(0, len(points), DESCENTS_AT_ONCE):
        group = homes[start : start + DESCENTS_AT_ONCE]
        moved = -1
        while moved:
            moved = 0
            for member in range(len(group)):
                node = nodes[np.uintp(group[member])]
                inner = opaque(-(node.axis != LEAF))
                value = peek(points, (start + member) * points.shape[1] + (node.axis & inner))
                group[member] += inner & (1 + (opaque(-(value >= node.split)) & (node.skip - 1)))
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
        _search(*self._arguments(queries), roster, collector, log)

    def steps(self, query: Array, roster: Any, collector: Any) -> list[Callable[[], Any]]:
        if self.metric.transforms:
            return super().steps(query, roster, collector)
        return [bind(_search, *self._arguments(query), roster, collector, None)]

    def _arguments(self, queries: Array) -> tuple[Tree, Array | None, Norm, Any, Queries, Array]:
        metric = self.metric
        batch = metric.queries(queries, self.error)
        packet = aligned_empty((batch.coordinates.shape[1], PACKET), np.float64)
        packet.fill(0)  # idle lanes compute too, and stray denormals would slow them
        return self.tree, self.originals, metric.norm, metric.measure, batch, packet

    def rows(self) -> Array:
        if self.originals is not None:
            return self.originals
        rows = np.empty((self.count, self.tree.boxes.shape[2]), self.tree.values.dtype)
        _read_leaves(self.tree, rows)
        return rows

    def guess(self, queries: Array, k: int, pilot: Pilot) -> Array | None:
        """Queries in the order of `arrange` have about the k-th distances of those around them."""
        if k < FEWEST_TO_GUESS or len(queries) < 4 * PILOT_SPACING:
            return None
        found = pilot(np.ascontiguousarray(queries[::PILOT_SPACING]), k, 1)
        around = np.maximum(found, np.append(found[1:], found[-1]))
        # The volume that holds k rows varies by about 1 / sqrt(k).
        return np.repeat(around, PILOT_SPACING)[: len(queries)] * (
            1 + 2 / k**0.5 / min(queries.shape[1], 4)
        )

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
