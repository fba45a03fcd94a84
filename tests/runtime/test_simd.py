"""The vector operations whose instructions depend on the processor, against NumPy."""

import numpy as np

from nearkin._runtime import simd
from nearkin._runtime.jit import kernel
from nearkin.metrics.norms import Power

LANES = 32


@kernel
def apply_to_bytes(a, b, wide_a, wide_b, products, gaps, widest):
    x, y = simd.load(a, 0, LANES), simd.load(b, 0, LANES)
    simd.store(products, 0, simd.add_byte_products(simd.load(products, 0, LANES), x, y))
    simd.store(widest, 0, simd.largest_byte(simd.widest_byte_gaps(x ^ x, x, y)))
    x, y = simd.load(wide_a, 0, 16), simd.load(wide_b, 0, 16)
    simd.store(gaps, 0, simd.add_byte_gaps(simd.load(gaps, 0, 16), x, y))


def test_byte_operations():
    rng, limit = np.random.default_rng(0), simd.SIGNED_BYTE_LIMIT
    a = rng.integers(256, size=4 * LANES, dtype=np.uint8)
    b = rng.integers(-limit, limit, size=4 * LANES, dtype=np.int8)
    a[:8], b[:4], b[4:8] = 255, -limit, limit - 1  # the sums nearest to saturating
    products, gaps, widest = np.full(LANES, 7, np.int32), np.full(16, 7), np.empty(LANES, np.int32)
    apply_to_bytes(a.view("i4"), b.view("i4"), a.view("i8"), b.view("i8"), products, gaps, widest)
    differences = abs(a.astype(int) - b.view(np.uint8))
    np.testing.assert_array_equal(products, 7 + (a.astype(int) * b).reshape(-1, 4).sum(axis=1))
    np.testing.assert_array_equal(gaps, 7 + differences.reshape(-1, 8).sum(axis=1))
    np.testing.assert_array_equal(widest, differences.reshape(-1, 4).max(axis=1))


@kernel
def copy_first(source, target, count):
    simd.store_first(target, 0, simd.load_first(source, 0, 8, count) + 1.0, count + 1)


def test_partial_vectors_stop_at_their_count():
    target = np.full(8, -1.0)
    copy_first(np.arange(1.0, 9), target, 3)
    assert target.tolist() == [2, 3, 4, 1, -1, -1, -1, -1]


@kernel
def quick_terms(norm, gaps, terms):
    for start in range(0, len(gaps), LANES):
        lanes = simd.load(gaps, start, LANES)
        simd.store(terms, start, norm.add_quickly(lanes - lanes, lanes))


def test_the_quick_power_is_a_close_lower_bound():
    for dtype in (np.float64, np.float32):
        gaps = np.concatenate([[0, 1e-44, -3], 2 ** np.linspace(-15, 15, 1000 * LANES - 3)]).astype(
            dtype
        )
        terms = np.empty_like(gaps)
        for p in (0.1, 0.5, 1.5, 3.0, 8.0):
            quick_terms(Power(p), gaps, terms)
            true = abs(gaps.astype(float)) ** p
            assert (terms <= true).all()
            assert (terms[2:] >= true[2:] * 0.99 ** (1 + 1.2 * p)).all()
