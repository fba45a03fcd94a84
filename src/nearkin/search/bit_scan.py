"""The scan over rows of bits."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from nearkin._runtime.jit import Array, frozen
from nearkin._runtime.pool import row_blocks, run_all
from nearkin.metrics.base import Metric
from nearkin.metrics.binary import BitHamming, BitJaccard, pack, unpack
from nearkin.search.scan import grid_cost
from nearkin.search.screening import Screening, ScreeningEngine
from nearkin.search.screens import HammingScreen, JaccardScreen
from nearkin.search.tiles import group_queries


class BitScanEngine(ScreeningEngine):
    """For Jaccard, and for Hamming over rows of 0 and 1."""

    def __init__(self, rows: Array, metric: Metric, n_jobs: int | None) -> None:
        self.metric, (self.count, self.width) = metric, rows.shape
        is_bytes = rows.dtype == np.uint8
        parts = run_all(
            lambda block: pack(rows[block] if is_bytes else rows[block] != 0),
            row_blocks(rows),
            n_jobs,
        )
        self.words = frozen(np.concatenate(parts))
        self.cost = self.pass_cost(self.batch_size) / self.batch_size

    def pass_cost(self, queries: int) -> float:
        return self.count * grid_cost(queries, self.width // 5)

    def rows(self) -> Array:
        return unpack(self.words, self.width).view(np.uint8)

    def _screenings(self, queries: Array, collector: Any) -> Iterator[Screening]:
        ones, is_hamming = queries != 0, self.metric.name == "hamming"
        words, word = pack(ones), np.int32 if is_hamming else np.int64
        screen, measure = (HammingScreen, BitHamming) if is_hamming else (JaccardScreen, BitJaccard)
        lanes = words.view(word)
        yield Screening(
            group_queries(lanes, lanes.shape[1], lanes.shape[1], lanes.dtype),
            measure(self.width),
            np.hstack([words, pack(ones != queries)]),
            lambda span: (screen(self.words[span].view(word), self.width), self.words[span]),
            self.words[0].nbytes,
        )
