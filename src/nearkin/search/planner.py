"""Choosing the engine for a set of rows.

Codes and trees take longer to build than a few queries take without them. So rows start out in a
*draft*, a plain scan of their copy, and are planned for once the queries are known.
"""

import math
import re
from typing import Any, NamedTuple

import numpy as np

from nearkin._runtime.extras import needs_extra
from nearkin._runtime.jit import Array
from nearkin._runtime.pool import row_blocks, run_all
from nearkin.metrics.base import Metric
from nearkin.metrics.binary import HammingMetric, JaccardMetric
from nearkin.metrics.general import GeneralMetric, PrecomputedMetric
from nearkin.metrics.ratios import RatioMetric
from nearkin.search.bit_scan import BitScanEngine
from nearkin.search.costs import MANY, Job
from nearkin.search.engine import Engine
from nearkin.search.forms import native
from nearkin.search.grid import SCREENS, Grid
from nearkin.search.line import LineEngine
from nearkin.search.pairwise import PairwiseEngine
from nearkin.search.scan import ScanEngine, measuring_cost
from nearkin.search.sparse import SparseEngine
from nearkin.search.tree import TreeEngine
from nearkin.search.trials import Trial

ALGORITHMS = ("auto", "kd_tree", "brute")
USUAL_K = 10
NO_QUERIES = np.empty((0, 0))
GRID_RISK = 1.2  # codes may prove too coarse, and then were built in vain
# Costs are those of large batches. A lasting choice favours the tree, since a scan is several times
# slower on single queries, and more so unless the latest call was a batch.
TREE_BONUS, SINGLES_BONUS = 1.2, 2.5
FEWEST_IN_BATCH = 16
NARROW = 3  # with so few columns a tree cannot visit many leaves
FEWEST_TO_TRY = 160  # rows
TRIAL_SETUP = 40_000  # nanoseconds


def check_device(device: object) -> None:
    """Refuse, before any work, a device that this machine cannot use."""
    if isinstance(device, str) and device == "cpu":
        return
    if not isinstance(device, str) or not re.fullmatch(r"cuda(:\d+)?", device):
        raise ValueError(f"device must be 'cpu', 'cuda' or such as 'cuda:1', got {device!r}.")
    with needs_extra("gpu", f"device={device!r}"):
        from nearkin.search.gpu.card import Card
    Card(device)


def make_engine(
    rows: Any, metric: Metric, algorithm: str, device: str, n_jobs: int | None
) -> Engine:
    if device != "cpu":
        return _gpu_engine(rows, metric, algorithm, device, n_jobs)
    is_sparse, is_ratio = not isinstance(rows, np.ndarray), isinstance(metric, RatioMetric)
    is_general = isinstance(metric, (GeneralMetric, PrecomputedMetric)) or (
        is_ratio and not is_sparse
    )
    scans_only = is_general or is_sparse or metric.allows_nan or isinstance(metric, JaccardMetric)
    if algorithm == "kd_tree" and scans_only:
        what = "sparse rows" if is_sparse else f"the {metric.name} metric"
        raise ValueError(f"A KD-tree cannot search with {what}. Use algorithm='auto'.")
    if algorithm == "kd_tree":
        job = Job(rows, metric, MANY, USUAL_K)
        return TreeEngine(rows, metric, n_jobs, job.tree_query(job.usual_leaves()))
    if is_general:
        return PairwiseEngine(rows, metric)
    if is_sparse:
        return SparseEngine(rows, metric)
    if _are_bits(rows, metric, n_jobs):
        return BitScanEngine(rows, metric, n_jobs)
    draft = ScanEngine(rows, metric, n_jobs, has_grid=False)
    draft.is_draft = not scans_only
    # A file is read while it is known to be whole, and may still be in the page cache.
    if draft.is_draft and draft.is_mapped:
        return engine_for(draft, algorithm, NO_QUERIES, USUAL_K, n_jobs, is_lasting=True)
    return draft


def engine_for(
    draft: Engine, algorithm: str, asked: Array, k: int, n_jobs: int | None, *, is_lasting: bool
) -> Engine:
    """Return the engine that answers these queries soonest, its building included, or else the
    best for any number of them."""
    if isinstance(draft, SparseEngine):
        return draft.inverted(None if is_lasting else asked)
    assert isinstance(draft, ScanEngine)
    rows, metric = draft.stored if draft.grid is None else draft.rows(), draft.metric
    job = Job(rows, metric, MANY if is_lasting else len(asked), k)
    if job.is_slight():
        return draft
    trial = Trial(rows, metric, k, None if is_lasting else asked, n_jobs)
    direct, coded = job.direct_scan(), job.coded_scan()
    bonus = (TREE_BONUS if len(asked) >= FEWEST_IN_BATCH else SINGLES_BONUS) if is_lasting else 1
    tree = Prospect(math.inf)
    if algorithm == "auto":
        tree = _tree_prospect(job, trial, min(direct, coded) * bonus, direct * bonus)
        if LineEngine.suits(rows, metric) and job.line() < min(direct, tree.total):
            return LineEngine(native(rows), metric, n_jobs)
    if coded < min(direct, tree.total / bonus) and (tree.total < direct * bonus or not is_lasting):
        coded += _coded_waste(job, trial, coded)
    if tree.total < min(direct, coded) * bonus:
        built = tree.built or TreeEngine(rows, metric, n_jobs, tree.each)
        built.cost = tree.each
        return built
    has_grid = coded * GRID_RISK < direct or (is_lasting and Grid.suits(metric, draft.width))
    engine = ScanEngine(rows, metric, n_jobs, True) if has_grid and not draft.grid else draft
    engine.is_draft = not is_lasting
    return engine


def _coded_waste(job: Job, trial: Trial, coded: float) -> float:
    """Price the rows that codes would let through in vain."""
    count, width = job.rows.shape
    size = min(max(4 * count // job.k, 256), trial.largest_sample())
    while 2 * job.encoding(size) > trial.budget(coded) and size >= 512:
        size //= 2
    if count <= FEWEST_TO_TRY or 2 * job.encoding(size) > trial.budget(coded):
        return math.inf if trial.are_queries_outside() else 0.0
    return job.queries * count * trial.wasted_share(size) * measuring_cost(width)


class Prospect(NamedTuple):
    """What a tree would cost."""

    total: float
    each: float = 0.0  # query
    built: TreeEngine | None = None  # if that was the quickest way to find out


def _tree_prospect(job: Job, trial: Trial, best_scan: float, worst_scan: float) -> Prospect:
    """Look no closer than it takes to compare a tree with a scan."""
    count, width = job.rows.shape
    building = job.tree_building(count)

    def prospect(leaves: float, built: TreeEngine | None = None) -> Prospect:
        each = job.tree_query(leaves)
        return Prospect((0 if built else building) + job.queries * each, each, built)

    if width <= NARROW or count <= FEWEST_TO_TRY:
        return prospect(job.usual_leaves())
    if prospect(1.5 + job.k / 16).total + TRIAL_SETUP > 0.85 * min(1.5 * best_scan, worst_scan):
        return Prospect(math.inf)
    if building < 3 * TRIAL_SETUP:
        built = TreeEngine(job.rows, job.metric, trial.n_jobs, 0.0)
        return prospect(trial.leaves_in(built), built)
    size = min(trial.largest_sample(), int(count * trial.budget(best_scan) / building))
    for leaves in trial.leaves(max(size, 512), prospect(12 + 2 * job.k).total < best_scan):
        if (found := prospect(leaves)).total < best_scan / 1.5:
            break
    return found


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
