"""Gradient descent on the Kullback-Leibler divergence, with momentum and per-coordinate gains."""

import itertools
import math
import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from nearkin._runtime.jit import Array, kernel
from nearkin._runtime.pool import run_all, spans
from nearkin._runtime.simd import larger, load_first, smaller, store_first, where
from nearkin.reduce.tsne.affinities import Graph, reordered
from nearkin.reduce.tsne.attraction import attract, edge_divergence
from nearkin.reduce.tsne.cells import sort_into_cells
from nearkin.reduce.tsne.repulsion import Field
from nearkin.reduce.tsne.space import to_positions

MOMENTUM = 0.8
STEP_LIMIT = 0.01  # times the root of the rows, as a finished map's width is
SMALLEST_SPREAD = 1e-4
CENTRE_EVERY = 25
EXAGGERATED_STEPS = 250
REPORT_EVERY = 50
FEWEST_FOR_THREADS = 1500
FEWEST_TO_REORDER = 30_000  # below this, all positions stay in cache
FEWEST_TO_APPROXIMATE = 2_000
FINE_ANGLE = 0.1


class Schedule(NamedTuple):
    steps: int
    exaggeration: float
    rate: float | None  # for the gradient without its factor 4; None is rows / exaggeration
    angle: float
    least_gradient: float
    patience: int


@kernel
def _step(
    pulls: Array,
    pushes: Array,
    pull: float,
    push: float,
    rate: float,
    longest: float,
    gains: Array,
    steps: Array,
    positions: Array,
) -> None:
    for at in range(0, positions.size, 16):
        left = positions.size - at
        gradient = load_first(pulls, at, 16, left) * pull - load_first(pushes, at, 16, left) * push
        gain, step = load_first(gains, at, 16, left), load_first(steps, at, 16, left)
        # A coordinate that keeps its direction gains speed, and one that turns loses it.
        gain = larger(where(gradient * rate * step < 0.0, gain + 0.2, gain * 0.8), 0.01)
        step = smaller(larger(step * MOMENTUM - gradient * gain * rate, -longest), longest)
        store_first(gains, at, gain, left)
        store_first(steps, at, step, left)
        store_first(positions, at, load_first(positions, at, 16, left) + step, left)


class Descent:
    """One run from one start. The work is cut the same way for any number of threads."""

    def __init__(self, graph: Graph, start: Array, n_jobs: int | None) -> None:
        self.graph, self.count = graph, len(start)
        self.space, self.positions = to_positions(start)
        self.n_jobs = n_jobs if self.count >= FEWEST_FOR_THREADS else 1
        self.rows = np.arange(self.count)  # the given row at each present place
        self.pulls, self.pushes = np.zeros((2, *self.positions.shape), np.float32)
        self.spans = spans(self.count, min(max(self.count // 8, 512), 8192))

    def embedding(self) -> Array:
        embedding = np.empty((self.count, self.space.dimensions), np.float32)
        embedding[self.rows] = self.positions[:, : self.space.dimensions]
        return embedding

    def forces(self, field: Field) -> float:
        """Fill `pulls` and `pushes`, and return the sum of the kernel over all pairs."""
        field.follow(self.positions)
        tasks: list[Callable[[], float | None]] = [
            *(
                partial(
                    attract,
                    self.space,
                    self.graph,
                    self.positions,
                    span.start,
                    span.stop,
                    self.pulls,
                )
                for span in self.spans
            ),
            *(partial(field.repel, lists, self.pushes) for lists in field.lists),
        ]
        return max(sum(total or 0.0 for total in run_all(operator.call, tasks, self.n_jobs)), 1e-30)

    def divergence(self) -> float:
        field = Field(
            self.space, self.count, FINE_ANGLE * (self.count >= FEWEST_TO_APPROXIMATE), self.n_jobs
        )
        field.rebuild(self.positions)
        unused = np.empty_like(self.pushes)
        totals = run_all(
            lambda run: field.repel(field.list_for(self.positions, run), unused),
            field.runs,
            self.n_jobs,
        )
        edges = run_all(
            lambda span: edge_divergence(self.graph, self.positions, span.start, span.stop),
            self.spans,
            self.n_jobs,
        )
        return max(sum(edges) + math.log(max(sum(totals), 1e-30)), 0.0)

    def run(self, schedule: Schedule, report: Callable[[int, "Descent"], object] | None) -> int:
        """Descend, and return the number of steps taken. A report that is true stops it."""
        early = min(EXAGGERATED_STEPS, schedule.steps // 3)
        patience = (max(schedule.patience, 0) // REPORT_EVERY + 1) * REPORT_EVERY
        phases = (
            self._phase(early, schedule.exaggeration, schedule),
            self._phase(schedule.steps - early, 1.0, schedule),
        )
        best = math.inf
        for done, total in enumerate(itertools.chain(*phases), 1):
            if done % REPORT_EVERY:
                continue
            if report and report(done, self):
                break
            if done > early + REPORT_EVERY:
                if (
                    4 * np.square(self.pulls - self.pushes / total).sum() ** 0.5
                    < schedule.least_gradient
                ):
                    break
                if (done - early) % patience < REPORT_EVERY:
                    previous, best = best, self.divergence()
                    if best >= previous:
                        break
        return done

    def _phase(self, count: int, exaggeration: float, schedule: Schedule) -> Iterator[float]:
        """Take this many steps, and yield after each what `forces` returned."""
        self._bring_neighbours_together()
        field = Field(self.space, self.count, schedule.angle, self.n_jobs)
        gains, steps = np.ones_like(self.positions), np.zeros_like(self.positions)
        rate, longest = schedule.rate or self.count / exaggeration, STEP_LIMIT * self.count**0.5
        for done in range(count):
            if done % CENTRE_EVERY == 0:
                steps *= self._keep_from_collapsing()
            total = self.forces(field)
            _step(
                self.pulls,
                self.pushes,
                exaggeration,
                1 / total,
                rate,
                longest,
                gains,
                steps,
                self.positions,
            )
            yield total

    def _keep_from_collapsing(self) -> float:
        """Centre the map, enlarge it if it is tiny, and return that factor.

        Exaggeration shrinks a map without clusters until float32 cannot tell its points apart. At
        that size forces are linear, so enlarging it changes nothing else.
        """
        axes = self.positions.T.astype(np.float64, order="C")
        axes -= axes.mean(axis=1, keepdims=True)
        factor = max(SMALLEST_SPREAD / (float(axes.std(axis=1).max()) or 1), 1.0)
        self.positions[:] = axes.T * factor
        return factor

    def _bring_neighbours_together(self) -> None:
        """Renumber the rows along the map, so that the edges of nearby rows share cache lines."""
        if self.count >= FEWEST_TO_REORDER:
            order = np.arange(self.count)
            sort_into_cells(self.positions, order, self.n_jobs)
            self.graph = reordered(self.graph, order, self.positions.shape[1], self.n_jobs)
            self.positions, self.rows = self.positions[order], self.rows[order]
