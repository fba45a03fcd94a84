"""The engine that screens on a card, and measures the few survivors as every other engine does."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nearkin._runtime.jit import Array, kernel, signed
from nearkin._runtime.pool import row_blocks, run_all, spans
from nearkin.metrics.base import Metric, Queries
from nearkin.search.engine import WHOLE
from nearkin.search.forms import measurable, native, native_type
from nearkin.search.gpu.card import Card, Pairs, Points
from nearkin.search.grid import encode_queries
from nearkin.search.scan import ScanEngine
from nearkin.search.screens import direct_screen, limit_for

UPLOAD_BYTES = 1 << 29
SPARE_BYTES = 4 * UPLOAD_BYTES  # for a streamed block, its transpose, the queries and the pairs
CODE_EXTRA = 132  # bytes beside a row's codes, at most: their padding and the bias
GROWTH = 8  # of the rows in a launch, while the bounds are new
TOLERABLE_WASTE = 1 / 20  # of all pairs; beyond it, a direct tile beats fetching them one by one


@kernel
def _write_limits(screen: Any, measure: Any, collector: Any, limits: Array) -> None:
    for query in range(len(limits)):
        limits[query] = limit_for(screen, measure, collector, query)


@kernel
def _offer_pairs(
    pairs: Pairs,
    screen: Any,
    measure: Any,
    operands: Array,
    rows: Array,
    first_row: int,
    stride: int,
    roster: Any,
    collector: Any,
) -> None:
    """A query's nearest pairs come first, and its falling limit then spares most of the others."""
    for pair in range(len(pairs.rows)):
        query, row = signed(pairs.queries[pair]), first_row + stride * pairs.rows[pair]
        if pairs.totals[pair] <= limit_for(screen, measure, collector, query):
            distance = measure.distance(operands[query], rows[row])
            if distance <= collector.bounds[query]:
                roster.present(collector, query, distance, row)
                collector.tighten(query)


def _rounded(coordinates: Array, dtype: Any) -> tuple[Array, float]:
    """Convert, and return the most by which that has moved a value."""
    if np.can_cast(coordinates.dtype, dtype):
        return coordinates.astype(dtype, copy=False), 0.0
    largest = float(np.finfo(dtype).max)
    rounded = coordinates.clip(-largest, largest).astype(dtype)
    return rounded, float(abs(rounded - coordinates).max())


class GpuEngine(ScanEngine):
    """The leading blocks of rows stay on the card. Any that do not fit go there for each batch."""

    def __init__(self, rows: Array, metric: Metric, device: str, n_jobs: int | None) -> None:
        self.card = Card(device)
        super().__init__(rows, metric, n_jobs, has_grid=metric.norm.p == 2)
        self.n_jobs = n_jobs
        stored = native_type(self.stored.dtype)
        self.lanes = np.promote_types(stored, np.float32)
        self.kind = self.lanes if metric.transforms else stored
        self.axes = metric.coordinates(native(rows[:1]))[0].shape[1]
        row_bytes = self.axes * self.kind.itemsize + (self.axes + CODE_EXTRA if self.grid else 0)
        room = (self.card.free_bytes() - SPARE_BYTES) / row_bytes
        self.blocks = [
            (span, self._upload(span) if span.stop <= room else None)
            for span in spans(self.count, UPLOAD_BYTES // row_bytes)
        ]
        # Enough queries to hide the launches or, when streaming, the transfers.
        batch = 1024 if self.count <= room else 16_384
        self.batch_size = self.batch_step = min(batch, UPLOAD_BYTES // 8 // self.axes)

    def is_swept_at_once(self, k: int) -> bool:
        return False

    def pass_cost(self, queries: int) -> float:
        return 0.0

    def steps(self, query: Array, roster: Any, collector: Any) -> list[Callable[[], Any]]:
        return []

    def search(self, queries: Array, roster: Any, collector: Any, span: slice = WHOLE) -> None:
        stride = span.step or 1
        batch = self.metric.queries(queries)
        stored, measure = measurable(self.stored, self.metric.measure)
        coordinates, rounding = _rounded(batch.coordinates, self.lanes)
        asked = Points(self.card.upload(coordinates), batch.error + rounding)
        code_limits = None
        if self.grid:
            codes, code_limits = self._encode(batch, measure, collector)
            asked = asked._replace(codes=self.card.upload_codes(codes))
        limits = np.empty(len(queries), self.lanes)
        is_new = np.isinf(collector.bounds).any()
        size = min(2 * collector.room() + 32, self.count) if is_new else self.count
        growth = GROWTH
        for rows, resident in self.blocks:
            sample = slice(rows.start, rows.stop, stride)
            block = resident.part(np.s_[::stride]) if resident else self._upload(sample)
            error, start = block.error + asked.error, 0
            screen = direct_screen(coordinates, self.metric.norm, error, self.lanes, False)
            while start < len(block.coordinates):
                part = block.part(slice(start, start + size))
                count = len(part.coordinates)
                _write_limits(screen, measure, collector, limits)
                pairs = self.card.screen(
                    asked, part, screen.norm.p, limits, code_limits() if code_limits else None
                )
                if pairs is None:  # a single row always fits
                    size, growth = max(1, count // 4), 2
                    continue
                place = stored, rows.start + start * stride, stride
                with self.scattered_reads:
                    _offer_pairs(pairs, screen, measure, batch.operands, *place, roster, collector)
                if pairs.in_vain > TOLERABLE_WASTE * count * len(queries) and count >= 1024:
                    code_limits = None
                start, size = start + count, min(size * growth, self.count)

    def _encode(
        self, batch: Queries, measure: Any, collector: Any
    ) -> tuple[Array, Callable[[], Array]]:
        """Return the queries' codes, and a function that gives their present limits."""
        assert self.grid
        screen, words, encoding = self.grid.prepare(batch)
        encode_queries(*encoding)
        codes, limits = words.view(np.int8), np.empty(len(words))
        # Tensor cores take two signed operands, so the rows' codes are 128 less on the card.
        shifts, extremes = 128 * codes.sum(axis=1, dtype=np.int64), np.iinfo(np.int32)

        def present_limits() -> Array:
            _write_limits(screen, measure, collector, limits)
            return (limits - shifts).clip(extremes.min, extremes.max).astype(np.int32)

        return codes, present_limits

    def _upload(self, span: slice) -> Points:
        rows = self.stored[span, : self.width]
        coordinates = np.empty((len(rows), self.axes), self.kind)

        def convert(block: slice) -> float:
            exact, error = self.metric.coordinates(native(rows[block]))
            coordinates[block], rounding = _rounded(exact, self.kind)
            return error + rounding

        error = max(run_all(convert, row_blocks(rows), self.n_jobs))
        points = Points(self.card.upload(coordinates), error)
        if self.grid is None:
            return points
        codes = self.card.upload_codes(self.grid.codes[span] ^ 128)
        return points._replace(codes=codes, biases=self.card.upload(self.grid.biases[span]))
