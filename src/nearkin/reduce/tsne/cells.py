"""A balanced tree over the map, whose cells stand in for their points at a distance.

Points are put in an order in which every aligned run of 2, 4, 8, ... is a compact cell. A table of
*bodies* holds the points and then the cells, level by level: a centre, a mass and a variance each.
"""

import numpy as np

from nearkin._runtime.jit import Array, helper, kernel, signed, subroutine, unsigned
from nearkin._runtime.pool import run_all, spans
from nearkin._runtime.simd import (
    fold_sum,
    larger,
    load,
    load_first,
    smaller,
    splat,
    stack_array,
    store,
)
from nearkin.search.ordering import select

BODY = 8  # floats: x, y, z, 0, mass, variance, and two unused
MASS, VARIANCE = 4, 5
SMALLEST_SPLIT = 8  # points; a smaller cell is only ever opened into points
POINTS_PER_TASK = 4096
FLAT = 0.1


def level_starts(count: int) -> Array:
    """Return where each level starts among the bodies. Level j has cells of 2**j points."""
    sizes = [-(-count // 2**level) for level in range(max(count - 1, 1).bit_length() + 1)]
    return np.cumsum([0, *sizes])


@helper
def bounding_box(positions: Array, members: Array, box: Array) -> None:
    """Write the lowest corner to `box[:4]` and the highest to `box[4:]`."""
    pitch = positions.shape[1]
    low, high = splat(np.float32(np.inf), 4), splat(np.float32(-np.inf), 4)
    for member in members:
        point = load_first(positions, member * pitch, 4, pitch)
        low, high = smaller(low, point), larger(high, point)
    store(box, 0, low)
    store(box, 4, high)


@kernel
def _split_cells(positions: Array, order: Array, keys: Array, size: int, smallest: int) -> None:
    """Halve each run of `size` points across its widest axis, and so on down to `smallest`."""
    box = stack_array(8, np.float32)
    while size >= smallest:
        for start in range(0, len(order) - size // 2, size):
            members, values = order[start : start + size], keys[start : start + size]
            bounding_box(positions, members, box)
            widest = 0
            for axis in range(1, positions.shape[1]):
                widest = (
                    axis if box[4 + axis] - box[axis] > box[4 + widest] - box[widest] else widest
                )
            for place in range(len(members)):
                values[place] = positions[unsigned(members[place]), unsigned(widest)]
            select(values, members, len(members), size // 2)
        size //= 2


def sort_into_cells(positions: Array, order: Array, n_jobs: int | None) -> None:
    keys, size = np.empty(len(order)), 1 << max(len(order) - 1, 1).bit_length()
    while True:
        smallest = size if size > POINTS_PER_TASK else SMALLEST_SPLIT

        def split(span: slice, size: int = size, smallest: int = smallest) -> None:
            _split_cells(positions, order[span], keys[span], size, smallest)

        run_all(split, spans(len(order), size), n_jobs)
        if smallest == SMALLEST_SPLIT:
            return
        size //= 2


@kernel
def fit_bodies(positions: Array, order: Array, levels: Array, bodies: Array) -> None:
    pitch = positions.shape[1]
    for place in range(len(order)):
        store(bodies, place * BODY, load_first(positions, order[place] * pitch, 4, pitch))
        bodies[place, MASS], bodies[place, VARIANCE] = 1, 0
    for level in range(1, len(levels) - 1):
        for cell in range(levels[level + 1] - levels[level]):
            body, left = unsigned(levels[level] + cell), unsigned(levels[level - 1] + 2 * cell)
            right = left + unsigned(1)
            if signed(right) == levels[level]:
                store(bodies, signed(body) * BODY, load(bodies, signed(left) * BODY, BODY))
                continue
            mass = bodies[left, MASS] + bodies[right, MASS]
            share, centre = bodies[right, MASS] / mass, load(bodies, signed(left) * BODY, 4)
            gap = load(bodies, signed(right) * BODY, 4) - centre
            within = bodies[left, VARIANCE] + share * (
                bodies[right, VARIANCE] - bodies[left, VARIANCE]
            )
            store(bodies, signed(body) * BODY, centre + gap * share)
            bodies[body, MASS] = mass
            bodies[body, VARIANCE] = within + (share - share * share) * fold_sum(gap * gap)


@subroutine
def list_bodies(
    bodies: Array,
    levels: Array,
    dimensions: int,
    box: Array,
    angle: float,
    listed: Array,
    factors: Array,
) -> int:
    """List bodies that together are the whole map, and that are all small as seen from the box.

    Return their number; those that do not fit are only counted. A cell's `factor` corrects its
    kernel for its variance v: to second order, 1 + d² becomes 1 + d² + (1 - 4 d² q / dimensions) v.
    """
    low, high = load(box, 0, 4), load(box, 4, 4)
    stack, depth, count = stack_array(128, np.int64), signed(1), signed(0)
    stack[0] = len(levels) - 2
    while depth:
        depth -= 1
        cell, level = stack[depth] >> 8, stack[depth] & 255
        body = levels[level] + cell
        centre = load(bodies, body * BODY, 4)
        gap = centre - smaller(larger(centre, low), high)
        # The kernel is flat within a distance of 1, so small cells stand in even at close range.
        if bodies[body, VARIANCE] < angle * angle * (fold_sum(gap * gap) + FLAT):
            if count < len(listed):
                gap = centre - (low + high) * 0.5
                squared = fold_sum(gap * gap)
                bend = 1 - 4 / dimensions * squared / (1 + squared)
                listed[count] = body
                factors[count] = 1 / max(1 + bend * bodies[body, VARIANCE] / (1 + squared), 0.5)
            count += 1
        elif 1 << level < SMALLEST_SPLIT:
            for point in range(cell << level, min((cell + 1) << level, levels[1])):
                if count < len(listed):
                    listed[count], factors[count] = point, 1
                count += 1
        else:
            for child in range(2 * cell, min(2 * cell + 2, levels[level] - levels[level - 1])):
                stack[depth] = child << 8 | level - 1
                depth += 1
    return count
