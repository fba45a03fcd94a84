"""The quality of a t-SNE map, computed without any contender's own t-SNE code."""

import numpy as np
from numba import njit, prange
from scipy import sparse
from sklearn.neighbors import NearestNeighbors

PERPLEXITY = 30
KEPT = 10


class Reference:
    """The exact perplexity-30 graph of some rows."""

    def __init__(self, rows):
        search = NearestNeighbors(n_neighbors=3 * PERPLEXITY, n_jobs=-1).fit(rows.astype(float))
        distances, ids = search.kneighbors()
        squares = distances**2 - distances[:, :1] ** 2
        squares /= squares[:, -1:] + 1e-300
        low, high = np.full((2, len(rows), 1), [[[-10.0]], [[25.0]]])
        for _ in range(30):
            middle = (low + high) / 2
            energies = squares * np.exp(middle)
            shares = np.exp(-energies)
            totals = shares.sum(axis=1, keepdims=True)
            shares /= totals
            entropy = np.log(totals) + (shares * energies).sum(axis=1, keepdims=True)
            is_wide = entropy > np.log(PERPLEXITY)
            low, high = np.where(is_wide, middle, low), np.where(is_wide, high, middle)
        starts = np.arange(0, ids.size + 1, ids.shape[1])
        graph = sparse.csr_array((shares.ravel(), ids.ravel(), starts), (len(rows),) * 2)
        self.graph, self.nearest = ((graph + graph.T) / (2 * len(rows))).tocoo(), ids[:, :KEPT]

    def divergence(self, points):
        points, p = np.asarray(points, float), self.graph.data
        spread = 1 + ((points[self.graph.row] - points[self.graph.col]) ** 2).sum(axis=1)
        axes = np.pad(points, ((0, 0), (0, 3 - points.shape[1]))).T.copy()
        return p @ np.log(np.maximum(p, 1e-300) * spread) + np.log(_kernel_sum(*axes))

    def kept(self, points):
        ids = NearestNeighbors(n_neighbors=KEPT, n_jobs=-1).fit(points).kneighbors()[1]
        return (ids[:, :, None] == self.nearest[:, None, :]).sum() / ids.size


@njit(parallel=True, fastmath=True, error_model="numpy")
def _kernel_sum(x, y, z):
    total = 0.0
    for i in prange(len(x)):
        row = 0.0
        for j in range(len(x)):
            row += 1 / (1 + (x[i] - x[j]) ** 2 + (y[i] - y[j]) ** 2 + (z[i] - z[j]) ** 2)
        total += row - 1
    return total
