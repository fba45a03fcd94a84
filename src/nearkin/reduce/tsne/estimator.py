"""t-SNE, with scikit-learn's interface."""

from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from nearkin._runtime.jit import Array
from nearkin.metrics.names import MetricName
from nearkin.models.base import check_choice, check_columns, keep_params
from nearkin.reduce.pca import PCA
from nearkin.reduce.tsne.affinities import symmetrise
from nearkin.reduce.tsne.descent import Descent, Schedule
from nearkin.reduce.tsne.neighbours import neighbour_shares, shares_of
from nearkin.reduce.tsne.placement import place
from nearkin.search.index import Index
from nearkin.search.validation import as_rows, check_count

START_SPREAD = 1e-4
WIDEST_START = 100
PLACEMENT_PERPLEXITY = 10
ANGLE_SCALE = 0.42  # from a cell's width, by which scikit-learn measures it, to its deviation


def usual_perplexity(rows: int) -> int:
    """Return 30, or less where the rows are too few for three times as many neighbours."""
    return min(30, max((rows - 1) // 3, 1))


class TSNE(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Map rows to 1, 2 or 3 dimensions, so that neighbours stay neighbours.

    The same `random_state` gives the same map for any number of threads.

    Parameters
    ----------
    n_components : {1, 2, 3}, default=2
    perplexity : float, default=30
        Roughly, how many neighbours each row attends to. It must be less than the number of rows.
    early_exaggeration : float, default=12
        The factor on attraction during the first third of the steps, or the first 250.
    learning_rate : float or "auto", default="auto"
        On scikit-learn's scale. "auto" is rows / exaggeration / 4, in each phase.
    max_iter : int, default=750
    n_iter_without_progress, min_grad_norm
        As in scikit-learn, checked every 50 steps.
    metric, metric_params, n_jobs, device
        As for `Index`.
    init : "pca", "random" or array of shape (n_rows, n_components), default="pca"
        With precomputed distances, "pca" means "random".
    verbose : int, default=0
    random_state : int or RandomState, optional
    method : {"barnes_hut", "exact"}, default="barnes_hut"
        "exact" uses all pairs of rows, in quadratic time and memory.
    angle : float, default=0.5
        From 0 to 1: how coarsely distant points are grouped.
    n_init : int, default=1
        The number of runs on the one graph, of which the lowest divergence wins. Runs after the
        first start from `init` with noise added.
    exact_graph : bool, default=False
        Find exact neighbours above 200,000 rows too, rather than at least 95% of them. A GPU
        always does.
    callback : callable, optional
        Called every 50 steps with the step, the divergence and the map. A true result ends it.

    Attributes
    ----------
    embedding_ : float32 array of shape (n_rows, n_components)
    kl_divergence_ : float
    n_iter_ : int
        The number of steps taken.
    learning_rate_ : float
        That of the first phase.
    """

    n_components: int
    perplexity: float
    early_exaggeration: float
    learning_rate: Any
    max_iter: int
    metric: MetricName
    init: Any
    n_jobs: int | None

    def __init__(
        self,
        n_components: int = 2,
        *,
        perplexity: float = 30.0,
        early_exaggeration: float = 12.0,
        learning_rate: Any = "auto",
        max_iter: int = 750,
        n_iter_without_progress: int = 300,
        min_grad_norm: float = 1e-7,
        metric: MetricName = "euclidean",
        metric_params: dict[str, Any] | None = None,
        init: Any = "pca",
        verbose: int = 0,
        random_state: Any = None,
        method: str = "barnes_hut",
        angle: float = 0.5,
        n_jobs: int | None = None,
        n_init: int = 1,
        exact_graph: bool = False,
        callback: Callable[[int, float, Array], object] | None = None,
        device: str = "cpu",
    ) -> None:
        keep_params(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.input_tags.pairwise = True, self.metric == "precomputed"
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return int(self.embedding_.shape[1])

    def fit(self, X: Any, y: object = None) -> Self:
        """Make the map of X: an array, a sparse matrix, or precomputed distances."""
        rows = as_rows(X, "X", self.metric)
        count = rows.shape[0]
        schedule = self._schedule(count)
        options: dict[str, Any] = {"device": self.device, "n_jobs": self.n_jobs}
        index = Index(rows, self.metric, metric_params=self.metric_params, **options)
        rng = check_random_state(self.random_state)
        start = self._start(rows, index, rng)
        k = (
            count - 1
            if self.method == "exact"
            else min(count - 1, max(int(3 * self.perplexity), 1))
        )
        pitch = 4 if self.n_components == 3 else 2
        is_exact = self.exact_graph or self.device != "cpu"
        shares = neighbour_shares(index, k, self.perplexity, is_exact, self.n_jobs)
        graphs = [symmetrise(*shares, pitch, self.n_jobs)]
        del shares
        runs = []
        for attempt in range(self.n_init):
            noise = rng.standard_normal(start.shape) * start.std() * 0.5 if attempt else 0
            # The last run owns the graph, so that renumbering it frees the old one.
            descent = Descent(
                graphs[0] if attempt + 1 < self.n_init else graphs.pop(), start + noise, self.n_jobs
            )
            steps = descent.run(schedule, self._report if self.verbose or self.callback else None)
            runs.append((descent.divergence(), steps, descent.embedding()))
        check_columns(self, X if hasattr(X, "columns") else rows)
        self.kl_divergence_, self.n_iter_, self.embedding_ = min(runs, key=lambda run: run[0])
        self.learning_rate_ = (schedule.rate or count / schedule.exaggeration) / 4
        self._index = index
        return self

    def fit_transform(self, X: Any, y: object = None) -> Array:
        """Make the map, and return it."""
        return self.fit(X).embedding_.copy()

    def transform(self, X: Any) -> Array:
        """Place new rows on the map, which stays fixed. Each is placed as if it came alone.

        A row equal to a training row takes that row's place.
        """
        check_is_fitted(self)
        check_columns(self, X, reset=False, ensure_2d=False)
        queries = self._index._accept(X, "X", "TSNE")
        perplexity = min(self.perplexity, PLACEMENT_PERPLEXITY)
        distances, ids = self._index._nearest(
            queries, min(len(self._index), max(int(3 * perplexity), 1))
        )
        points = place(self.embedding_, ids, shares_of(distances, perplexity), self.n_jobs)
        return np.where(distances[:, :1] == 0, self.embedding_[ids[:, 0]], points)

    def _schedule(self, count: int) -> Schedule:
        """Check the parameters."""
        if not isinstance(self.n_components, Integral) or not 1 <= self.n_components <= 3:
            raise ValueError(f"'n_components' must be 1, 2 or 3, got {self.n_components!r}.")
        check_choice("method", self.method, ("barnes_hut", "exact"))
        check_count(self.n_init, "n_init")
        is_auto = isinstance(self.learning_rate, str) and self.learning_rate == "auto"
        limits = {"perplexity": (1e-9, 1e18), "early_exaggeration": (1, 1e6), "angle": (0, 1)}
        for name, (low, high) in (
            limits | ({} if is_auto else {"learning_rate": (1e-300, 1e18)})
        ).items():
            value = getattr(self, name)
            if not isinstance(value, Real) or not low <= float(value) <= high:
                raise ValueError(
                    f"{name!r} must be a number from {low:g} to {high:g}, got {value!r}."
                )
        if count < 2 or self.perplexity >= count:
            raise ValueError(
                f"perplexity ({self.perplexity}) must be less than n_samples ({count}), and "
                "1 sample makes no map."
            )
        return Schedule(
            steps=check_count(self.max_iter, "max_iter"),
            exaggeration=float(self.early_exaggeration),
            rate=None if is_auto else 4.0 * self.learning_rate,
            angle=0.0 if self.method == "exact" else self.angle * ANGLE_SCALE,
            least_gradient=self.min_grad_norm,
            patience=self.n_iter_without_progress,
        )

    def _start(self, rows: Any, index: Index, rng: Any) -> Array:
        shape = (rows.shape[0], self.n_components)
        noise = rng.standard_normal(shape) * START_SPREAD
        if not isinstance(self.init, str):
            start = np.array(self.init, np.float64)
            if start.shape != shape or not (abs(start) < 1e9).all():
                raise ValueError(
                    f"init must be finite numbers of shape {shape}, got shape {start.shape}."
                )
            # On a far wider map, float32 loses the kernels between points beside a point's own.
            return (start - start.mean(axis=0)) / max(start.std(axis=0).max() / WIDEST_START, 1)
        check_choice("init", self.init, ("pca", "random"))
        if self.init == "random" or index.metric.name == "precomputed" or index.metric.allows_nan:
            return noise
        pca = PCA(min(self.n_components, *rows.shape), n_jobs=self.n_jobs)
        scores = pca.set_output(transform="default").fit_transform(rows).astype(np.float64)
        # A little noise parts copies, and gives every axis some extent to grow from.
        noise *= 0.01
        noise[:, : scores.shape[1]] += scores * (START_SPREAD / (scores[:, 0].std() or 1))
        return noise

    def _report(self, step: int, descent: Descent) -> object:
        divergence = descent.divergence()
        if self.verbose:
            print(f"[t-SNE] Iteration {step}: KL divergence {divergence:.4f}")
        return self.callback and self.callback(step, divergence, descent.embedding())
