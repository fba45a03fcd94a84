"""The jobs that are raced, each with the ratio to the fastest peer that nearkin aims for."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import datasets as data


@dataclass(frozen=True)
class Job:
    """Build on the rows, then find k neighbours, or those within `radius`, for the queries."""

    load: Callable
    goal: float
    k: int = 10
    metric: str = "euclidean"
    radius: float | None = None
    self_query: bool = False
    peers: tuple[str, ...] | None = None  # None: all that can do it


TABLES = ("letter", "shuttle", "optdigits", "pendigits", "california")
WIDER_TABLES = ("letter", "optdigits", "pendigits")

JOBS = {
    "uniform-3d": Job(partial(data.uniform, 1_200_000, 1_200_000, 3), 4),
    "lidar": Job(partial(data.table, "lidar_lonestar", 0.5), 3),
    **{name: Job(partial(data.table, name), 2, k=5) for name in TABLES},
    "gaussian-100": Job(partial(data.gaussian, 150_000, 5_000, 100), 3),
    "fashion": Job(data.fashion, 4),
    "manhattan-fashion": Job(partial(data.fashion, 1_000), 4, metric="manhattan"),
    **{
        f"{metric}-{name}": Job(partial(data.table, name), 2, k=5, metric=metric)
        for metric in ("manhattan", "chebyshev")
        for name in WIDER_TABLES
    },
    "cosine-256": Job(partial(data.embeddings, 100_000, 5_000, 256), 3, metric="cosine"),
    "cosine-768": Job(partial(data.embeddings, 25_000, 5_000, 768), 3, metric="cosine"),
    **{
        f"hamming-{width}": Job(
            partial(data.bits, 400_000, 4_000, width), 5, metric="hamming", peers=("faiss",)
        )
        for width in (256, 512)
    },
    "haversine-cities": Job(data.cities, 30, metric="haversine", peers=("sklearn",)),
    "radius-3d": Job(partial(data.uniform, 500_000, 200_000, 3), 2, radius=0.025),
    "radius-64": Job(partial(data.gaussian, 50_000, 5_000, 64), 2, radius=8.3),
    "graph-3d": Job(partial(data.uniform, 500_000, 1, 3), 2, k=15, self_query=True),
    "graph-50": Job(partial(data.embeddings, 30_000, 1, 50), 2, k=15, self_query=True),
    "k100-3d": Job(partial(data.uniform, 500_000, 100_000, 3), 2, k=100),
    "k1000-3d": Job(partial(data.uniform, 500_000, 10_000, 3), 2, k=1000),
    "k100-64": Job(partial(data.gaussian, 100_000, 5_000, 64), 2, k=100),
    "k1000-64": Job(partial(data.gaussian, 100_000, 5_000, 64), 2, k=1000),
    "sparse-cosine": Job(partial(data.documents, 50_000, 2_000), 2, metric="cosine"),
}
