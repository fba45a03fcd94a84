"""The push of all points on each other. A leaf of points shares one list of bodies."""

from typing import NamedTuple

import numpy as np

from nearkin._runtime.jit import Array, helper, kernel, unsigned
from nearkin._runtime.pool import run_all, spans
from nearkin._runtime.simd import (
    REGISTER_BYTES,
    Lanes,
    every,
    fold_sum,
    load,
    multiply_add,
    peek,
    rough_reciprocal,
    splat,
    stack_array,
    store,
)
from nearkin.reduce.tsne.cells import (
    BODY,
    MASS,
    VARIANCE,
    bounding_box,
    fit_bodies,
    level_starts,
    list_bodies,
    sort_into_cells,
)
from nearkin.reduce.tsne.space import Plane

LEAF_LEVEL = 5 if REGISTER_BYTES == 64 else 4  # a leaf's sums must fit the registers
LEAF = 1 << LEAF_LEVEL
RESULTS = 4 * LEAF
LONGEST_REUSE = 25  # steps
SWELLING = 1.05


class Lists(NamedTuple):
    """The bodies that act on each of a run of leaves."""

    first_leaf: int
    starts: Array
    listed: Array
    factors: Array


@helper
def push(
    space: Plane, bodies: Array, listed: Array, factors: Array, x: Lanes, y: Lanes, z: Lanes
) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """Return, for points in lanes, the sums of m q² (point - body) on each axis and of m q."""
    fx = fy = fz = dz = total = x - x
    for entry in range(len(listed)):
        body = listed[entry] * BODY
        dx, dy = x - peek(bodies, body), y - peek(bodies, body + 1)
        spread = multiply_add(dx, dx, multiply_add(dy, dy, 1.0))
        if space.has_depth():
            dz = z - peek(bodies, body + 2)
            spread = multiply_add(dz, dz, spread)
        kernel_value, factor = rough_reciprocal(spread), peek(factors, entry)
        mass = peek(bodies, body + MASS) * factor
        total = multiply_add(kernel_value, mass, total)
        strength = kernel_value * kernel_value * (mass * factor)
        fx, fy = multiply_add(strength, dx, fx), multiply_add(strength, dy, fy)
        if space.has_depth():
            fz = multiply_add(strength, dz, fz)
    return fx, fy, fz, total


@kernel
def _make_lists(
    positions: Array,
    order: Array,
    bodies: Array,
    levels: Array,
    dimensions: int,
    angle: float,
    lists: Lists,
) -> None:
    box = stack_array(8, np.float32)
    for number in range(len(lists.starts) - 1):
        first, at = (lists.first_leaf + number) * LEAF, lists.starts[number]
        bounding_box(positions, order[first : first + LEAF], box)
        lists.starts[number + 1] = at + list_bodies(
            bodies, levels, dimensions, box, angle, lists.listed[at:], lists.factors[at:]
        )


@kernel
def _repel(space: Plane, bodies: Array, order: Array, lists: Lists, pushes: Array) -> float:
    """Write the leaves' pushes, and return the sum of their points' kernels with all others."""
    results, total = stack_array(RESULTS, np.float32), 0.0
    on_itself = fold_sum(rough_reciprocal(splat(np.float32(1), LEAF))) / LEAF
    for number in range(len(lists.starts) - 1):
        first, start, stop = (
            (lists.first_leaf + number) * LEAF,
            lists.starts[number],
            lists.starts[number + 1],
        )
        x = load(every(bodies, first * BODY, BODY, LEAF), 0, LEAF)
        y = load(every(bodies, first * BODY + 1, BODY, LEAF), 0, LEAF)
        z = load(every(bodies, first * BODY + 2, BODY, LEAF), 0, LEAF)
        for part, sums in enumerate(
            push(space, bodies, lists.listed[start:stop], lists.factors[start:stop], x, y, z)
        ):
            store(results, part * LEAF, sums)
        for lane in range(min(LEAF, len(order) - first)):
            row = unsigned(order[first + lane])
            for axis in range(3 if space.has_depth() else 2):
                pushes[row, axis] = results[axis * LEAF + lane]
            total += np.float64(results[3 * LEAF + lane]) - on_itself
    return total


class Field:
    """The tree over a moving map. Cells are refitted at each step, and rebuilt once they blur."""

    def __init__(self, space: Plane, count: int, angle: float, n_jobs: int | None) -> None:
        self.space, self.n_jobs = space, n_jobs
        # On a line, pushes from the two sides nearly cancel, and finer cells cost little.
        self.angle = angle / 4 if space.dimensions == 1 else angle
        self.order, self.levels = np.arange(count), level_starts(count)
        self.bodies = np.zeros((self.levels[-1] + LEAF, BODY), np.float32)  # a last leaf reads on
        leaves = -(-count // LEAF)
        self.runs = spans(leaves, min(max(leaves // 8, 16), 256))
        self.lists: list[Lists] = []
        self.age, self.blur = LONGEST_REUSE, 0.0
        self.room = 400  # for each leaf's list

    def follow(self, positions: Array) -> None:
        """Bring the bodies and the lists up to date."""
        self.age += 1
        if self.age < LONGEST_REUSE:
            fit_bodies(positions, self.order, self.levels, self.bodies)
            if self._blur() <= self.blur * SWELLING:
                return
        self.rebuild(positions)
        self.lists = run_all(lambda run: self.list_for(positions, run), self.runs, self.n_jobs)

    def rebuild(self, positions: Array) -> None:
        sort_into_cells(positions, self.order, self.n_jobs)
        fit_bodies(positions, self.order, self.levels, self.bodies)
        self.age, self.blur = 0, self._blur()

    def list_for(self, positions: Array, run: slice) -> Lists:
        leaves = run.stop - run.start
        room = self.room * leaves
        while True:
            lists = Lists(
                run.start,
                np.zeros(leaves + 1, np.int64),
                np.empty(room, np.uint32),
                np.empty(room, np.float32),
            )
            _make_lists(
                positions,
                self.order,
                self.bodies,
                self.levels,
                self.space.dimensions,
                self.angle,
                lists,
            )
            if lists.starts[-1] <= room:
                return lists
            room = int(lists.starts[-1])
            self.room = max(self.room, room * 5 // 4 // leaves)

    def repel(self, lists: Lists, pushes: Array) -> float:
        return _repel(self.space, self.bodies, self.order, lists, pushes)

    def _blur(self) -> float:
        """Return the typical size of a leaf, relative to the whole map."""
        level = min(LEAF_LEVEL, len(self.levels) - 2)
        variances = self.bodies[self.levels[level] : self.levels[level + 1], VARIANCE]
        whole = float(self.bodies[self.levels[-1] - 1, VARIANCE])
        return float(np.sqrt(variances).sum()) / whole**0.5 if whole else 0.0
