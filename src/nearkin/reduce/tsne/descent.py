"""Gradient descent on the Kullback-Leibler divergence, with momentum and per-coordinate gains."""

import math
import operator
from collections.abc import Callable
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
LONGEST_STEP = 5.0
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
        step = smaller(
            larger(step * MOMENTUM - gradient * gain * rate, -LONGEST_STEP), LONGEST_STEP
        )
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
        best, done = math.inf, 0
        for stop, exaggeration in ((early, schedule.exaggeration), (schedule.steps, 1.0)):
            self._bring_neighbours_together()
            field = Field(self.space, self.count, schedule.angle, self.n_jobs)
            gains, steps = np.ones_like(self.positions), np.zeros_like(self.positions)
            rate = schedule.rate or self.count / exaggeration
            while done < stop:
                total = self.forces(field)
                _step(
                    self.pulls,
                    self.pushes,
                    exaggeration,
                    1 / total,
                    rate,
                    gains,
                    steps,
                    self.positions,
                )
                done += 1
                if done % REPORT_EVERY:
                    continue
                self.positions -= self.positions.mean(axis=0, dtype=np.float64).astype(np.float32)
                if report and report(done, self):
                    return done
                if done > early + REPORT_EVERY:
                    if (
                        4 * np.linalg.norm(self.pulls - self.pushes / total)
                        < schedule.least_gradient
                    ):
                        return done
                    if (done - early) // REPORT_EVERY % (
                        max(schedule.patience, 0) // REPORT_EVERY + 1
                    ) == 0:
                        previous, best = best, self.divergence()
                        if best >= previous:
                            return done
        return done

    def _bring_neighbours_together(self) -> None:
        """Renumber the rows along the map, so that the edges of nearby rows share cache lines."""
        if self.count >= FEWEST_TO_REORDER:
            order = np.arange(self.count)
            sort_into_cells(self.positions, order, self.n_jobs)
            self.graph = reordered(self.graph, order, self.positions.shape[1], self.n_jobs)
            self.positions, self.rows = self.positions[order], self.rows[order]
