"""Choosing the engine for a set of rows.

Codes and trees take longer to build than a few queries take without them. So rows start out in a
*draft*, a plain scan of their copy, and are planned for once the queries are known.
"""

import math
import re
from typing import Any

import numpy as np

from nearkin._runtime.extras import needs_extra
from nearkin._runtime.jit import Array
from nearkin._runtime.pool import row_blocks, run_all
from nearkin.metrics.base import Metric
from nearkin.metrics.binary import HammingMetric, JaccardMetric
from nearkin.metrics.general import GeneralMetric, PrecomputedMetric
from nearkin.search.bit_scan import BitScanEngine
from nearkin.search.costs import MANY, Job
from nearkin.search.engine import Engine
from nearkin.search.grid import SCREENS, Grid
from nearkin.search.pairwise import PairwiseEngine
from nearkin.search.scan import ScanEngine, measuring_cost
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
TREE_SETUP, TRIAL_SETUP = 10_000, 40_000  # nanoseconds
TRIAL_SHARE = 0.08  # of a job's time, that finding out may take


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
    is_general = isinstance(metric, (GeneralMetric, PrecomputedMetric))
    is_sparse = not isinstance(rows, np.ndarray)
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
        from nearkin.search.sparse import SparseEngine  # SciPy's sparse module is slow to import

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
    assert isinstance(draft, ScanEngine)
    rows, metric = draft.stored if draft.grid is None else draft.rows(), draft.metric
    job = Job(rows, metric, MANY if is_lasting else len(asked), k)
    if job.is_slight():
        return draft
    trial = Trial(rows, metric, k, None if is_lasting else asked, n_jobs)
    direct, coded = job.direct_scan(), job.coded_scan()
    if coded < direct:
        coded += _coded_waste(job, trial, coded, needs_no_trial=is_lasting and algorithm != "auto")
    if algorithm == "auto":
        bonus = (
            (TREE_BONUS if len(asked) >= FEWEST_IN_BATCH else SINGLES_BONUS) if is_lasting else 1
        )
        if tree := _quicker_tree(job, trial, min(direct, coded) * bonus):
            return tree
    has_grid = coded * GRID_RISK < direct or (is_lasting and Grid.suits(metric, draft.width))
    engine = ScanEngine(rows, metric, n_jobs, True) if has_grid and not draft.grid else draft
    engine.is_draft = not is_lasting
    return engine


def _coded_waste(job: Job, trial: Trial, coded: float, *, needs_no_trial: bool) -> float:
    """Price the rows that codes would let through in vain."""
    count, width = job.rows.shape
    size = min(max(4 * count // job.k, 256), trial.largest_sample())
    if needs_no_trial or count <= FEWEST_TO_TRY:
        return 0.0
    if 3 * job.encoding(size) > TRIAL_SHARE * coded:
        return math.inf if coded > TRIAL_SETUP and trial.are_queries_outside() else 0.0
    return job.queries * count * trial.wasted_share(size) * measuring_cost(width)


def _quicker_tree(job: Job, trial: Trial, rival: float) -> TreeEngine | None:
    """Build a tree if it would take less than a rival's time."""
    (count, width), tree = job.rows.shape, None
    building = job.tree_building(count)
    if width <= NARROW or count <= FEWEST_TO_TRY:
        leaves = job.usual_leaves()
    elif building + job.queries * job.tree_query(1.5 + job.k / 16) + TRIAL_SETUP > 0.85 * rival:
        return None  # not even at its best
    elif building < 3 * TRIAL_SETUP:
        tree, building = TreeEngine(job.rows, job.metric, trial.n_jobs, 0.0), 0.0
        leaves = trial.leaves_in(tree)
    else:
        affordable = int(count * TRIAL_SHARE * rival / building / 2)
        leaves = trial.leaves(max(min(trial.largest_sample(), affordable), 512))
    each = job.tree_query(leaves)
    if building + TREE_SETUP + job.queries * each >= rival:
        return None
    tree = tree or TreeEngine(job.rows, job.metric, trial.n_jobs, each)
    tree.cost = each
    return tree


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
