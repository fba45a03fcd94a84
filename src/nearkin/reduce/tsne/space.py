"""Points of a map in memory: float32 rows of 2 values or, with depth, of 4.

A line is a plane whose second coordinates are all 0, and stay so, since no force acts across it.
"""

from typing import NamedTuple

import numpy as np

from nearkin._runtime.jit import Array, methods


@methods
class Plane(NamedTuple):
    dimensions: int

    def has_depth(self) -> bool:
        """A constant, so that a plane's kernels are compiled without the third coordinate."""
        return False


@methods
class Volume(Plane):
    def has_depth(self) -> bool:
        return True


def to_positions(embedding: Array) -> tuple[Plane, Array]:
    dimensions = embedding.shape[1]
    space = (Volume if dimensions == 3 else Plane)(dimensions)
    positions = np.zeros((len(embedding), 4 if space.has_depth() else 2), np.float32)
    positions[:, :dimensions] = embedding
    return space, positions
