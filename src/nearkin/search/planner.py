"""Choosing the engine for a set of rows. Where it is a contest, both are tried on a sample."""

import math
import re
from typing import Any

import numpy as np

from nearkin._runtime.extras import needs_extra
from nearkin._runtime.jit import Array
from nearkin._runtime.pool import row_blocks, run_all
from nearkin._runtime.simd import REGISTER_BYTES
from nearkin.metrics.base import Metric
from nearkin.metrics.binary import HammingMetric, JaccardMetric
from nearkin.metrics.general import GeneralMetric, PrecomputedMetric
from nearkin.metrics.norms import Power
from nearkin.search.coded_tree import tree_blocks
from nearkin.search.collectors import Wanted, nearest_collector
from nearkin.search.engine import Engine
from nearkin.search.grid import SCREENS, Grid
from nearkin.search.mapping import is_mapped, native
from nearkin.search.pairwise import PairwiseEngine
from nearkin.search.rosters import Numbered, scattered
from nearkin.search.scan import BitScanEngine, ScanEngine, direct_cost, grid_cost, measuring_cost
from nearkin.search.tree import TreeEngine
from nearkin.search.tree_query import SCAN, Log

ALGORITHMS = ("auto", "kd_tree", "brute")
NARROW = 3  # with so few columns a tree cannot visit many leaves
FEW_ROWS = 1024  # either engine answers in about a microsecond
PROBES = 32
USUALLY_MEASURED = 80  # rows, by a scan, in the time that all its fixed costs take
CACHE_BYTES = 1 << 20
TREE_BONUS = 1.2  # in a near draw the tree wins, since it answers single queries far sooner
GROWTH = 8  # from one sample to the next, and from the last to all the rows
SAMPLE_VALUES = 1 << 21
NEAREST = Wanted(2, 2)  # in an eighth of the rows, as far out as a usual k reaches in all of them


def check_device(device: object) -> None:
    """Refuse, before any work, a device that this machine cannot use."""
    if not isinstance(device, str) or not re.fullmatch(r"cpu|cuda(:\d+)?", device):
        raise ValueError(f"device must be 'cpu', 'cuda' or such as 'cuda:1', got {device!r}.")
    if device != "cpu":
        with needs_extra("gpu", f"device={device!r}"):
            from nearkin.search.gpu.card import Card
        Card(device)


def make_engine(
    rows: Any, metric: Metric, algorithm: str, device: str, n_jobs: int | None
) -> Engine:
    if device != "cpu":
        return _gpu_engine(rows, metric, algorithm, device, n_jobs)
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
    cost = _tree_cost(min(2 ** min(width, 16), count / 16), rows, metric)
    if algorithm == "auto" and width > NARROW:
        if count <= FEW_ROWS:
            return ScanEngine(rows, metric, n_jobs)
        cost, scan_cost = _sampled_costs(rows, metric, n_jobs)
        if scan_cost * TREE_BONUS < cost:
            return ScanEngine(rows, metric, n_jobs)
    return TreeEngine(rows, metric, n_jobs, cost)


def _gpu_engine(
    rows: Any, metric: Metric, algorithm: str, device: str, n_jobs: int | None
) -> Engine:
    if algorithm == "kd_tree":
        raise ValueError(f"device={device!r} only scans. Use algorithm='auto', or device='cpu'.")
    if type(metric.norm) not in SCREENS or not isinstance(rows, np.ndarray):
        what = f"the {metric.name} metric" if isinstance(rows, np.ndarray) else "sparse rows"
        raise ValueError(
            f"device={device!r} cannot search with {what}. It takes dense rows under euclidean, "
            "manhattan, chebyshev, and metrics that rank as one of those, such as cosine."
        )
    check_device(device)  # again, since a pickle may have come from another machine
    from nearkin.search.gpu.engine import GpuEngine

    return GpuEngine(rows, metric, device, n_jobs)


def _are_bits(rows: Array, metric: Metric, n_jobs: int | None) -> bool:
    if not isinstance(metric, HammingMetric):
        return isinstance(metric, JaccardMetric)

    def check(block: slice) -> bool:
        values = rows[block]
        return bool(
            values.max() <= 1 if rows.dtype == np.uint8 else ((values != 0) == values).all()
        )

    return check(slice(8)) and all(run_all(check, row_blocks(rows), n_jobs))


def _term_factor(metric: Metric) -> int:
    return 8 if isinstance(metric.norm, Power) else 1


def _tree_cost(leaves: float, rows: Array, metric: Metric) -> float:
    """Estimate the nanoseconds of a query that scans this many leaves."""
    leaf = 15 + rows.shape[1] * _term_factor(metric) * (0.5 + 32 / REGISTER_BYTES)
    # Unlike a scan, a tree waits for memory once it outgrows the cache.
    waiting = min(max(rows.nbytes / CACHE_BYTES, 1.0) ** 0.4, 4.0)
    return 250 + leaves * leaf * waiting


def _sampled_costs(rows: Array, metric: Metric, n_jobs: int | None) -> tuple[float, float]:
    """Estimate the nanoseconds that a query takes in a tree and in a scan."""
    count, width = rows.shape
    measuring = USUALLY_MEASURED * measuring_cost(width)
    direct = measuring + count * direct_cost(width, rows.dtype) * _term_factor(metric)
    scan = measuring + count * grid_cost(width) if Grid.suits(metric, width) else direct

    size = min(count // GROWTH, SAMPLE_VALUES // width)
    sample, probes = _sample(rows, max(size // GROWTH, 128))
    leaves, all_leaves = _leaves_scanned(sample, probes, metric, n_jobs)
    exponent = 1.0
    if leaves < 0.9 * all_leaves or len(sample) * width < 1 << 14:  # or there is no hope for it
        fewer_leaves, fewer_rows = leaves, len(sample)
        sample, probes = _sample(rows, max(size, 512))
        leaves, _ = _leaves_scanned(sample, probes, metric, n_jobs)
        exponent = math.log(leaves / fewer_leaves) / math.log(len(sample) / fewer_rows)
    # The growth slows as a tree gets deeper.
    tree = _tree_cost(
        leaves * (count / len(sample)) ** (0.8 * min(max(exponent, 0.1), 1.0)), rows, metric
    )
    if is_mapped(rows):
        tree *= len(tree_blocks(rows)) ** 0.5
    if scan < direct and scan < tree < 2 * direct:
        scan += _waste(sample, probes, metric) * count * measuring_cost(width)
    return tree, min(scan, direct)


def _sample(rows: Array, size: int) -> tuple[Array, Array]:
    """Return some rows, and others to query them with."""
    places = scattered(len(rows), size + PROBES)
    probes = scattered(len(places), PROBES)
    return native(rows[np.delete(places, probes)]), native(rows[places[probes]])


def _leaves_scanned(
    sample: Array, probes: Array, metric: Metric, n_jobs: int | None
) -> tuple[float, int]:
    """Count the leaves that a query scans in a tree of the sample, and all its leaves."""
    engine, log = (
        TreeEngine(sample, metric, n_jobs, 0.0),
        Log(np.zeros(3, np.int64), np.empty((0, 3))),
    )
    engine.search(probes, Numbered(), nearest_collector(len(probes), NEAREST), log=log)
    return float(log.counts[SCAN] / len(probes)), (len(engine.tree.nodes) + 1) // 2


def _waste(sample: Array, probes: Array, metric: Metric) -> float:
    """Estimate the share of rows that the grid is too coarse to rule out."""
    engine, batch = ScanEngine(sample, metric, 1), metric.queries(probes)
    first, second = (nearest_collector(len(probes), NEAREST) for _ in range(2))
    engine.search(probes, Numbered(), first)
    second.bounds[:] = first.bounds
    done, in_vain = engine.search_codes(batch, Numbered(), second, 1)
    return in_vain / (done * len(probes))
