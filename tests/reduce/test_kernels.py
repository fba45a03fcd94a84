"""The kernels of PCA and t-SNE against their formulas. They differ between processors."""

import numpy as np
import pytest
from oracles import all_distances

from nearkin import Index
from nearkin.reduce.products import Moments, project
from nearkin.reduce.tsne.affinities import symmetrise
from nearkin.reduce.tsne.descent import Descent
from nearkin.reduce.tsne.neighbours import neighbour_shares
from nearkin.reduce.tsne.repulsion import Field


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-11), (np.float32, 2e-5)])
@pytest.mark.parametrize("shape", [(1, 1), (7, 5), (1001, 33), (389, 131)])
def test_products(shape, dtype, tolerance):
    rng = np.random.default_rng(0)
    rows, matrix = (rng.normal(size=shape) + 1e3).astype(dtype), rng.normal(size=(shape[1], 67))
    moments, mean = Moments.of(rows, dtype, None), rows.mean(axis=0, dtype=float)
    np.testing.assert_allclose(moments.mean, mean, atol=tolerance)
    np.testing.assert_allclose(
        moments.scatter, (rows - mean).T @ (rows - mean), atol=tolerance * len(rows)
    )
    projected = project(rows, mean, matrix, dtype, None)
    np.testing.assert_allclose(projected, (rows - mean) @ matrix, atol=tolerance * 10)
    np.testing.assert_array_equal(project(rows[-1:], mean, matrix, dtype, None), projected[-1:])


@pytest.mark.parametrize("dimensions", [1, 2, 3])
@pytest.mark.parametrize(("angle", "tolerance"), [(0.0, 2e-3), (0.3, 0.03)])
@pytest.mark.parametrize("spread", [0.1, 20])
def test_the_gradient_and_the_divergence(dimensions, angle, tolerance, spread):
    rng, count, pitch = np.random.default_rng(0), 2011, 4 if dimensions == 3 else 2
    ids, shares = neighbour_shares(Index(rng.normal(size=(count, 5))), 30, 10, True, None)
    P = np.zeros((count, count))
    np.put_along_axis(P, ids, shares, axis=1)
    P = (P + P.T) / (2 * count)
    clusters = rng.normal(size=(9, dimensions))[rng.integers(9, size=count)]
    Y = (
        ((clusters + rng.normal(size=clusters.shape) * 0.2) * spread)
        .astype(np.float32)
        .astype(float)
    )
    kernels = 1 / (1 + all_distances(Y, Y) ** 2) - np.eye(count)
    Q = kernels / kernels.sum()

    descent = Descent(symmetrise(ids, shares, pitch, None), Y, None)
    total = descent.forces(Field(descent.space, count, angle, None))
    for found, weights in ((descent.pulls, P * kernels), (descent.pushes / total, Q * kernels)):
        exact = weights.sum(axis=1, keepdims=True) * Y - weights @ Y
        assert np.linalg.norm(found[:, :dimensions] - exact) < tolerance * np.linalg.norm(exact)
        assert not found[:, dimensions:].any()
    assert descent.divergence() == pytest.approx(P[P > 0] @ np.log(P[P > 0] / Q[P > 0]), abs=1e-3)
