"""From neighbours' distances to the symmetric graph of affinities."""

import math
from typing import NamedTuple

import numpy as np

from nearkin._runtime.jit import Array, aligned_empty, helper, kernel, unsigned
from nearkin._runtime.pool import run_all, spans
from nearkin._runtime.simd import bits, load_first, lowest_bit, prefetch

EDGE_LANES = 16
ROWS_PER_TASK = 2048


class Graph(NamedTuple):
    """Rows of edges, each padded to whole vectors with edges of weight 0."""

    starts: Array
    targets: Array  # as offsets into the positions: row number times row length
    weights: Array


@kernel
def calibrate(distances: Array, perplexity: float, shares: Array) -> None:
    """Give each row's neighbours Gaussian shares whose perplexity is the one asked for."""
    k, wanted = distances.shape[1], math.log(perplexity)
    for row in range(len(distances)):
        # In units of the furthest finite distance, so that no square overflows or vanishes.
        reach = k
        while reach > 1 and distances[row, reach - 1] == math.inf:
            reach -= 1
        nearest, unit = distances[row, 0], max(distances[row, reach - 1], 1e-300)
        low, high = 0.0, math.inf
        middle = distances[row, min(int(perplexity), reach - 1)]
        precision = min(
            3 / max((middle - nearest) / unit * ((middle + nearest) / unit), 1e-30), 1e30
        )
        for _ in range(100):
            total = mean = square = 0.0
            for slot in range(k):
                excess = (
                    (distances[row, slot] - nearest)
                    / unit
                    * ((distances[row, slot] + nearest) / unit)
                )
                energy = min(precision * excess, 700.0) if excess > 0 else 0.0
                share = shares[row, slot] = math.exp(-energy)
                total, mean, square = (
                    total + share,
                    mean + share * energy,
                    square + share * energy**2,
                )
            mean, square = mean / total, square / total
            miss = math.log(total) + mean - wanted
            if abs(miss) < 1e-5 or (miss > 0 and mean < 1e-12):  # or else too many are tied nearest
                break
            low, high = (precision, high) if miss > 0 else (low, precision)
            # Newton's step on the logarithm, or bisection where that leaves the bracket.
            precision *= math.exp(min(max(miss / max(square - mean**2, 1e-300), -3.0), 3.0))
            if not low < precision < high:
                precision = math.sqrt(low * high)
        for slot in range(k):
            shares[row, slot] /= total


@helper
def _slot_of(ids: Array, row: int, wanted: int) -> int:
    """Find an id among a row's neighbours, or return -1."""
    k = ids.shape[1]
    for slot in range(0, k, 32):
        found = bits(load_first(ids, row * k + slot, 32, k - slot) == wanted)
        if found and slot + lowest_bit(found) < k:
            return slot + lowest_bit(found)
    return -1


@kernel
def _look_back(ids: Array, shares: Array, start: int, stop: int, returned: Array) -> None:
    """For each edge, find the share of the opposite edge, or -1 if there is none."""
    k = ids.shape[1]
    for row in range(start, stop):
        for slot in range(k):
            for line in range(0, min(k, 96), 16):
                prefetch(ids, ids[row, min(slot + 6, k - 1)] * k + line)
            other = unsigned(ids[row, slot])
            back = _slot_of(ids, ids[row, slot], row)
            returned[row, slot] = shares[other, back] if back >= 0 else -1


@kernel
def _count_edges(ids: Array, returned: Array, counts: Array) -> None:
    for row in range(len(ids)):
        for slot in range(ids.shape[1]):
            counts[unsigned(ids[row, slot])] += returned[row, slot] < 0


@kernel
def _write_edges(
    ids: Array, shares: Array, returned: Array, pitch: int, ends: Array, graph: Graph
) -> None:
    scale = 0.5 / len(ids)
    for row in range(len(ids)):
        for slot in range(ids.shape[1]):
            other, edge = unsigned(ids[row, slot]), graph.starts[row] + slot
            weight = (shares[row, slot] + max(returned[row, slot], 0)) * scale
            graph.targets[edge], graph.weights[edge] = ids[row, slot] * pitch, weight
            if returned[row, slot] < 0:
                graph.targets[ends[other]], graph.weights[ends[other]] = row * pitch, weight
                ends[other] += 1


def blank_graph(lengths: Array) -> Graph:
    starts = np.append(0, (lengths + -lengths % EDGE_LANES).cumsum())
    size = (int(starts[-1]),)
    graph = Graph(starts, aligned_empty(size, np.uint32), aligned_empty(size, np.float32))
    graph.targets[:], graph.weights[:] = 0, 0
    return graph


def symmetrise(ids: Array, shares: Array, pitch: int, n_jobs: int | None) -> Graph:
    """Average each share with its opposite. The weights of the result add up to 1."""
    count, k = ids.shape
    returned, lengths = np.empty_like(shares), np.full(count, k)
    run_all(
        lambda span: _look_back(ids, shares, span.start, span.stop, returned),
        spans(count, ROWS_PER_TASK),
        n_jobs,
    )
    _count_edges(ids, returned, lengths)
    graph = blank_graph(lengths)
    _write_edges(ids, shares, returned, pitch, graph.starts[:-1] + k, graph)
    return graph


@kernel
def _move_rows(
    old: Graph, order: Array, new_offsets: Array, pitch: int, start: int, stop: int, new: Graph
) -> None:
    shift = lowest_bit(pitch)
    for row in range(start, stop):
        source, target = old.starts[order[row]], new.starts[row]
        for edge in range(new.starts[row + 1] - target):
            new.targets[target + edge] = new_offsets[old.targets[source + edge] >> shift]
            new.weights[target + edge] = old.weights[source + edge]


def reordered(graph: Graph, order: Array, pitch: int, n_jobs: int | None) -> Graph:
    """Return the graph in which row i is the present row `order[i]`."""
    new, new_offsets = blank_graph(np.diff(graph.starts)[order]), np.empty(len(order), np.uint32)
    new_offsets[order] = np.arange(len(order)) * pitch
    run_all(
        lambda span: _move_rows(graph, order, new_offsets, pitch, span.start, span.stop, new),
        spans(len(order), ROWS_PER_TASK),
        n_jobs,
    )
    return new
