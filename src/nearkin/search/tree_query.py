"""Searching a KD-tree.

Nearby queries walk the tree together as a packet, one to a lane, so that they share each box test
and each mispredicted branch. At a leaf, the lanes hold its points instead.
"""

from typing import Any, NamedTuple

import numpy as np

from nearkin._runtime.jit import Array, helper, kernel, signed, unsigned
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
from nearkin.metrics.base import Queries
from nearkin.metrics.norms import STRANDS, Norm, strand_values
from nearkin.search.subtrees import LEAF, LEAF_SIZE, MOST_DEPTH, Tree

DESCEND, PRUNE, SCAN = range(3)
PACKET = 32
ALL_LANES = 2**PACKET - 1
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
    totals, axis = splat(0.0, PACKET), signed(0)
    while axis < width:
        values = load(packet, axis * PACKET, PACKET)
        low, high = peek(boxes, 2 * node * width + axis), peek(boxes, (2 * node + 1) * width + axis)
        totals = norm.add_quickly(totals, values - smaller(larger(values, low), high))
        axis = opaque(axis + 1)
    return totals


@helper
def _box_total(norm: Norm, point: Array, boxes: Array, node: int) -> float:
    """Do `_box_totals` for one query, with its axes across the lanes."""
    width, low, high = len(point), boxes[unsigned(node), 0], boxes[unsigned(node), 1]
    totals, axis = splat(0.0, STRANDS), signed(0)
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
        lane = unsigned(lowest_bit(waiting))
        waiting &= waiting - 1
        lanes ^= (_box_total(norm, points[lane], boxes, node) > ceilings[lane]) << signed(lane)
    return lanes


@helper
def _leaf_totals(norm: Norm, point: Array, tree: Tree, node: int, first: int, size: int) -> Lanes:
    totals, axis = splat(0.0, LEAF_SIZE), signed(0)
    while axis < len(point):
        gaps = tree.leaf_gaps(node, axis, first + axis * size, peek(point, axis))
        totals = norm.add_quickly(totals, gaps)
        axis = opaque(axis + 1)
    return totals


@helper
def _lowest_lanes(totals: Lanes, size: int, count: int, scratch: Array) -> int:
    """Mark the lanes that hold the `count` lowest of the first `size` totals, ties included."""
    rough, ranks = convert(totals, np.float32), splat(np.float32(0), LEAF_SIZE)
    store(scratch, 0, rough)
    lane = signed(0)
    while lane < size:
        ranks = where(rough > peek(scratch, lane), ranks + 1, ranks)
        lane = opaque(lane + 1)
    return bits(ranks < count)


@helper
def _offer(
    tree: Tree,
    rows: Array | None,
    start: int,
    size: int,
    slots: int,
    measure: Any,
    queries: Queries,
    query: int,
    roster: Any,
    collector: Any,
) -> None:
    """Measure the marked points of a leaf exactly, and hand them to the collector."""
    operand, width = queries.operands[unsigned(query)], queries.coordinates.shape[1]
    while slots:
        slot = lowest_bit(slots)
        slots &= slots - 1
        row = peek(tree.order, start + slot)
        if rows is None:
            distance = measure.distance(
                operand, every(tree.values, start * width + slot, size, width)
            )
        else:
            distance = measure.distance(operand, rows[row])
        roster.present(collector, query, distance, row)
    collector.tighten(query)


@helper
def _push(stack: Array, depth: int, node: int, lanes: int) -> int:
    stack[unsigned(depth)] = node << PACKET | lanes
    return depth + (lanes != 0)


@kernel
def search_tree(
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
        fresh = (1 << members) - 1  # the lanes that have not met a leaf yet
        depth = _push(stack, signed(0), 0, fresh)
        while depth:
            depth -= 1
            number = peek(stack, depth) >> PACKET
            lanes = _reaching(
                norm, points, packet, ceilings, tree.boxes, number, peek(stack, depth) & ALL_LANES
            )
            if not lanes:
                _note(log, PRUNE, number, collector.bounds[leader])
                continue
            node = tree.nodes[unsigned(number)]
            if node.axis != LEAF:
                _note(log, DESCEND, number, collector.bounds[leader])
                on_left = lanes & bits(load(packet, node.axis * PACKET, PACKET) < node.split)
                near, far, crossing = number + 1, number + node.skip, lanes ^ on_left
                if count_ones(crossing) > count_ones(on_left):
                    near, far, crossing = far, near, on_left
                # The packet follows its majority, but each query starts in its own leaf.
                crossing &= fresh
                depth = _push(stack, depth, near, crossing)
                depth = _push(stack, depth, far, lanes)
                depth = _push(stack, depth, near, lanes ^ crossing)
                continue

            fresh &= ~lanes
            start, size = signed(node.start), signed(node.size)
            waiting = lanes
            while waiting:  # all tests come first, so that none waits for an insertion
                lane = unsigned(lowest_bit(waiting))
                waiting &= waiting - 1
                _note(log, SCAN, number, collector.bounds[leader])
                totals = _leaf_totals(norm, points[lane], tree, number, start * width, size)
                inside[lane] = best[lane] = bits(totals <= ceilings[lane]) & ((1 << size) - 1)
                if count_ones(inside[lane]) - 4 > collector.room():  # the best may spare the rest
                    best[lane] &= _lowest_lanes(totals, size, collector.room(), scratch)
                lanes ^= (inside[lane] == 0) << lane
            while lanes:
                lane = unsigned(lowest_bit(lanes))
                lanes &= lanes - 1
                query, slots, later = leader + signed(lane), best[lane], inside[lane] ^ best[lane]
                while slots:
                    _offer(
                        tree, rows, start, size, slots, measure, queries, query, roster, collector
                    )
                    radius = measure.radius(collector.bounds[unsigned(query)])
                    ceilings[lane] = norm.ceiling(radius, queries.error, width)
                    if later:
                        totals = _leaf_totals(norm, points[lane], tree, number, start * width, size)
                        later &= bits(totals <= ceilings[lane])
                    slots, later = later, 0
