"""Choosing the engine for a set of rows. Where it is a contest, both are tried on a sample."""

import math
from typing import Any

import numpy as np

from nearkin._runtime.jit import Array
from nearkin._runtime.pool import row_blocks, run_all
from nearkin._runtime.simd import REGISTER_BYTES
from nearkin.metrics.base import Metric
from nearkin.metrics.binary import HammingMetric, JaccardMetric
from nearkin.metrics.general import GeneralMetric, PrecomputedMetric
from nearkin.metrics.norms import Power
from nearkin.search.collectors import Wanted, nearest_collector
from nearkin.search.engine import Engine
from nearkin.search.grid import Grid
from nearkin.search.pairwise import PairwiseEngine
from nearkin.search.rosters import Numbered, scattered
from nearkin.search.scan import BitScanEngine, ScanEngine, direct_cost, grid_cost, measuring_cost
from nearkin.search.tree_query import SCAN, Log, TreeEngine

ALGORITHMS = ("auto", "kd_tree", "brute")
NARROW = 3  # with so few columns a tree cannot visit many leaves
FEW_ROWS = 1024  # either engine answers in about a microsecond
PROBES = 24
GROWTH = 8  # from one sample to the next, and from the last to all the rows
NEAREST = Wanted(2, 2)  # in an eighth of the rows, as far out as a usual k reaches in all of them


def make_engine(rows: Any, metric: Metric, algorithm: str, n_jobs: int | None) -> Engine:
    is_general = isinstance(metric, GeneralMetric | PrecomputedMetric)
    is_sparse = not isinstance(rows, np.ndarray)
    scans_only = is_general or is_sparse or metric.allows_nan or isinstance(metric, JaccardMetric)
    if algorithm == "kd_tree" and scans_only:
        what = "sparse rows" if is_sparse else f"the {metric.name} metric"
        raise ValueError(f"A KD-tree cannot search with {what}. Use algorithm='auto'.")
    if is_general:
        return PairwiseEngine(rows, metric)
    if is_sparse:
        from nearkin.search.sparse import SparseEngine  # SciPy's sparse module is slow to import

        return SparseEngine(rows, metric)
    if algorithm != "kd_tree" and _are_bits(rows, metric, n_jobs):
        return BitScanEngine(rows, metric, n_jobs)
    if algorithm == "brute" or scans_only:
        return ScanEngine(rows, metric, n_jobs)
    count, width = rows.shape
    cost = _leaf_cost(width, metric) * min(2 ** min(width, 16), count / 16)
    if algorithm == "auto" and width > NARROW:
        if count <= FEW_ROWS:
            return ScanEngine(rows, metric, n_jobs)
        cost, scan_cost = _sampled_costs(rows, metric, n_jobs)
        if scan_cost < cost:
            return ScanEngine(rows, metric, n_jobs)
    return TreeEngine(rows, metric, n_jobs, cost)


def _are_bits(rows: Array, metric: Metric, n_jobs: int | None) -> bool:
    if not isinstance(metric, HammingMetric):
        return isinstance(metric, JaccardMetric)

    def check(block: slice) -> bool:
        values = rows[block]
        return bool(values.max() <= 1 if rows.dtype == np.uint8 else ((values != 0) == values).all())

    return check(slice(8)) and all(run_all(check, row_blocks(rows), n_jobs))


def _term_factor(metric: Metric) -> int:
    return 8 if isinstance(metric.norm, Power) else 1


def _leaf_cost(width: int, metric: Metric) -> float:
    return 25 + width * _term_factor(metric) * (1.0 + 32 / REGISTER_BYTES)


def _sampled_costs(rows: Array, metric: Metric, n_jobs: int | None) -> tuple[float, float]:
    """Estimate the nanoseconds that a query takes in a tree and in a scan."""
    count, width = rows.shape
    direct = count * direct_cost(width, rows.dtype) * _term_factor(metric)
    scan = count * grid_cost(width) if Grid.suits(metric, width) else direct

    def split(size: int) -> tuple[Array, Array]:
        places = scattered(count, size + PROBES)
        is_probe = np.zeros(len(places), bool)
        is_probe[scattered(len(places), PROBES)] = True
        return rows[places[~is_probe]], rows[places[is_probe]]

    sample, probes = split(max(count // GROWTH**2, 64))
    smaller_cost, share = _tree_cost(sample, probes, metric, n_jobs)
    smaller_size = len(sample)
    if share < 0.9 or len(sample) < 512 or width < 32:
        sample, probes = split(max(count // GROWTH, 256))
        cost, _ = _tree_cost(sample, probes, metric, n_jobs)
        exponent = math.log(cost / smaller_cost) / math.log(len(sample) / smaller_size)
        # The growth slows as a tree gets deeper.
        exponent = min(max(exponent, 0.0), 1.0) ** 1.5
        tree = cost * (count / len(sample)) ** exponent
    else:
        tree = smaller_cost * count / smaller_size
    if scan < tree < direct:
        scan += _waste(sample, probes, metric) * count * measuring_cost(width)
    return tree, min(scan, direct)


def _tree_cost(sample: Array, probes: Array, metric: Metric, n_jobs: int | None) -> tuple[float, float]:
    """Return the cost of a query in a tree of the sample, and the share of leaves that it scans."""
    engine, log = TreeEngine(sample, metric, n_jobs, 0.0), Log(np.zeros(3, np.int64), np.empty((0, 3)))
    engine.search(probes, Numbered(), nearest_collector(len(probes), NEAREST), log=log)
    steps = log.counts / len(probes)
    width = sample.shape[1]
    cost = steps[SCAN] * _leaf_cost(width, metric)
    return float(cost), float(steps[SCAN] * 2 / (len(engine.tree.nodes) + 1))


def _waste(sample: Array, probes: Array, metric: Metric) -> float:
    """Estimate the share of rows that the grid is too coarse to rule out."""
    engine, batch = ScanEngine(sample, metric, 1), metric.queries(probes)
    first, second = (nearest_collector(len(probes), NEAREST) for _ in range(2))
    engine.search(probes, Numbered(), first)
    second.bounds[:] = first.bounds
    done, in_vain = engine.search_codes(batch, Numbered(), second, 1)
    return in_vain / (done * len(probes))
