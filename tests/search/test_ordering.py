"""The sort, against NumPy's, on distances that its 32-bit keys cannot tell apart."""

import numpy as np
import pytest

from nearkin._runtime.jit import kernel
from nearkin.search.ordering import sort

KINDS = {
    "even": lambda rng, count: rng.random(count),
    "negative": lambda rng, count: rng.normal(size=count),
    "all magnitudes": lambda rng, count: 10.0 ** rng.integers(-300, 300, count),
    "last bits": lambda rng, count: (rng.random(count) < 0.9) + rng.integers(9, size=count) * 2e-16,
    "denormal": lambda rng, count: rng.integers(50, size=count) * 5e-324,
    "few values": lambda rng, count: rng.integers(4, size=count) * 1.0,
    "equal": lambda rng, count: np.full(count, 0.3),
    "infinite": lambda rng, count: rng.choice([-np.inf, 0, 1e308, -1e308, np.inf], count),
    "all infinite": lambda rng, count: np.full(count, np.inf),
    "ascending": lambda rng, count: np.arange(count) * 1.0,
    "descending": lambda rng, count: np.arange(count) * -1.0,
    "close pairs": lambda rng, count: np.arange(count) // 2 - np.arange(count) % 2 * 1e-9,
}


@kernel
def sort_within(distances, ids, start, stop):
    sort(distances, ids, start, stop)


@pytest.mark.parametrize("kind", KINDS)
def test_a_stretch_is_sorted_and_nothing_else_moves(kind):
    rng = np.random.default_rng(0)
    for count in (*range(70), 127, 128, 129, 321, 700, 2047, 2048, 2049, 9001):
        distances = np.pad(KINDS[kind](rng, count), 3, constant_values=0.5)
        ids = rng.choice(2**31 - 2, count + 6, replace=False)
        order = np.arange(count + 6)
        order[3:-3] = 3 + np.lexsort((ids[3:-3], distances[3:-3]))
        expected = distances[order], ids[order]
        sort_within(distances, ids, 3, count + 3)
        np.testing.assert_array_equal(distances, expected[0])
        np.testing.assert_array_equal(ids, expected[1])
