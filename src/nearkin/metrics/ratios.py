"""Metrics that divide gaps by sizes. They give search no bound, so every pair is measured."""

from typing import NamedTuple

from nearkin._runtime.jit import Array, methods
from nearkin._runtime.simd import fold_sum, splat, where
from nearkin.metrics.base import Metric
from nearkin.metrics.norms import STRANDS, Norm, strand_values


@methods
class Canberra(NamedTuple):
    of_zeros: float = 0.0  # the value of 0 / 0

    def distance(self, query: Array, row: Array) -> float:
        width, totals = len(query), splat(0.0, STRANDS)
        for axis in range(0, width, STRANDS):
            ours, theirs = strand_values(query, axis, width), strand_values(row, axis, width)
            sizes = abs(ours) + abs(theirs)
            totals = totals + where(sizes == 0.0, self.of_zeros, abs(ours - theirs) / sizes)
        return fold_sum(totals)


@methods
class BrayCurtis(Canberra):
    def distance(self, query: Array, row: Array) -> float:
        width = len(query)
        gaps = sizes = splat(0.0, STRANDS)
        for axis in range(0, width, STRANDS):
            ours, theirs = strand_values(query, axis, width), strand_values(row, axis, width)
            gaps, sizes = gaps + abs(ours - theirs), sizes + abs(ours + theirs)
        gap = fold_sum(gaps)
        return gap / fold_sum(sizes) if gap else self.of_zeros


MEASURES = {"canberra": Canberra, "braycurtis": BrayCurtis}


class RatioMetric(Metric):
    def __init__(self, name: str) -> None:
        super().__init__(name, Norm(), MEASURES[name]())
