"""The cells of the sweep: calls, shapes and data drawn at random."""

from dataclasses import dataclass

import numpy as np
import rare

CALLS = {
    "query": 9,
    "radius": 2,
    "graph": 2,
    "classify": 3,
    "regress": 1,
    "choose_k": 0.5,
    "pca": 2,
    "tsne": 0.4,
}
SEARCHES = ("query", "radius", "graph")
METRICS = {"euclidean": 8, "manhattan": 1, "cosine": 1, "chebyshev": 0.3}
TYPES = {"float64": 4, "float32": 4, "int64": 1, "uint8": 0.5, "frame": 1}
MOST_VALUES = 40_000_000
MOST_ANSWERS = 10_000_000
MOST_WORK = 4e10  # rows x queries x columns, beyond which the peers take minutes


def _clustered(rng, shape):
    centres = rng.standard_normal((40, shape[1])) * 4
    homes = rng.integers(40, size=shape[0])
    return centres[homes] + rng.standard_normal(shape) * rng.uniform(0.2, 1.5, 40)[homes, None]


def _correlated(rng, shape):
    hidden = rng.standard_normal((shape[0], min(6, shape[1])))
    return hidden @ rng.standard_normal((hidden.shape[1], shape[1])) + rng.random(shape) * 0.2


def _duplicated(rng, shape):
    distinct = rng.standard_normal((shape[0] // 20 + 2, shape[1]))
    return distinct[rng.zipf(1.3, shape[0]) % len(distinct)]


KINDS = {
    "gaussian": lambda rng, shape: rng.standard_normal(shape),
    "uniform": lambda rng, shape: rng.random(shape),
    "clustered": _clustered,
    "correlated": _correlated,
    "sorted": lambda rng, shape: rng.standard_normal(shape).cumsum(axis=0),
    "heavy-tailed": lambda rng, shape: rng.standard_t(1.5, shape),
    "duplicated": _duplicated,
    "far": _clustered,  # and its queries are moved away
}


@dataclass(frozen=True)
class Cell:
    call: str
    kind: str
    dtype: str
    metric: str
    rows: int
    width: int
    queries: int
    k: int

    def __str__(self):
        return (
            f"{self.call} {self.kind} {self.dtype} {self.metric} "
            f"{self.rows}x{self.width} q={self.queries} k={self.k}"
        )

    def is_feasible(self):
        if self.call == "pca":
            return self.k <= min(self.rows, self.width) and self.rows * self.width <= MOST_VALUES
        work = self.rows * self.queries * (self.width + 20)
        is_for_trees = self.width <= 5 and self.metric != "cosine" and self.kind != "duplicated"
        most_rows = {"choose_k": 5000, "tsne": 10_000}.get(self.call, np.inf)
        return (
            2 * self.k < self.rows <= most_rows
            and (self.rows + self.queries) * self.width <= MOST_VALUES
            and self.queries * self.k <= MOST_ANSWERS
            and (is_for_trees or work <= MOST_WORK / (1 if self.metric == "euclidean" else 8))
            and (self.width > 1 or self.metric != "cosine")
        )

    def load(self):
        rng = np.random.default_rng([self.rows, self.width])
        queries = 1 if self.call == "pca" else self.queries  # which asks none
        points = KINDS[self.kind](rng, (self.rows + queries, self.width))
        is_query = rng.permutation(len(points)) < queries
        if self.kind == "far":
            points[is_query] += 30
        if self.dtype == "uint8":
            points = (points - points.mean()) / points.std() * 40 + 128
            points = points.clip(1, 255)
        points = (points * (1000 if self.dtype == "int64" else 1)).astype(
            "float64" if self.dtype == "frame" else self.dtype
        )
        return points[~is_query], points[is_query]


def draw(count, seed, *, are_rare=False):
    rng = np.random.default_rng(seed)

    def pick(weights):
        return str(
            rng.choice(list(weights), p=np.divide([*weights.values()], sum(weights.values())))
        )

    def spread(least, most):
        return int(np.exp(rng.uniform(np.log(least), np.log(most + 1))))

    cells = []
    while len(cells) < count:
        call, kind, dtype = (
            pick(rare.CALLS if are_rare else CALLS),
            pick(dict.fromkeys(KINDS, 1)),
            pick(TYPES),
        )
        if are_rare:
            metric = pick(rare.METRICS) if call == "kneighbors" else "euclidean"
            dtype = dtype.replace("frame", "float64")
        else:
            metric = "euclidean" if call in ("pca", "tsne") else pick(METRICS)
        while True:
            rows, width, k = spread(100, 10**7), spread(1, 4096), spread(1, 1000)
            queries = (
                rows
                if call in ("graph", "choose_k", "tsne", *rare.ON_OWN_ROWS)
                else spread(1, 10**6)
            )
            k = min(k, 30) if call in ("choose_k", "tsne") else k
            cell = Cell(call, kind, dtype, metric, rows, width, queries, k)
            if cell.is_feasible() and (not are_rare or rare.is_feasible(cell)):
                break
        cells.append(cell)
    return cells
