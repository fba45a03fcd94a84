"""The two ways to choose voters: the k nearest rows, or those within a radius."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from nearkin._runtime.jit import Array
from nearkin._runtime.pool import spans
from nearkin.models.base import KNeighborsMixin, NeighborsBase, RadiusNeighborsMixin, check_choice
from nearkin.models.targets import as_sample_weights, as_targets
from nearkin.models.voting import Ballots, Electorate, Poll, count_votes, seat_distances
from nearkin.models.weighting import (
    EQUAL,
    KERNELS,
    Weights,
    check_weights,
    checked_weights,
    is_uniform,
    named_weights,
    seat_weights,
)
from nearkin.search.batches import TIE_STRETCH, Neighbourhoods
from nearkin.search.collectors import NO_IDS

Use: TypeAlias = Callable[[Any, Array, Array], None]
"""Takes the places of a batch of queries, their totals and their spreads."""

TIE_RULES = ("share", "first")
TOTALS_AT_ONCE = 1 << 20
RADIUS_QUERIES_AT_ONCE = 16_384


class SupervisedBase(NeighborsBase):
    """Holds a ballot for each training row. One subclass chooses the voters, another reads totals."""

    weights: Weights
    ties: str
    _ballots: Ballots
    _columns: int  # of the totals
    _pooled: Electorate | None = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _check_params(self) -> None:
        super()._check_params()
        check_weights(self.weights)
        check_choice("ties", getattr(self, "ties", "share"), TIE_RULES)

    def _learn(self, X: Any, y: Any, sample_weight: Any, *, is_first: bool, **options: Any) -> None:
        """Check everything, and only then change the model."""
        rows = self._training_rows(X, is_first=is_first)
        targets = as_targets(y, rows.shape[0], type(self).__name__)
        weights = as_sample_weights(sample_weight, len(targets))
        if is_first and not weights.any():
            raise ValueError("Sample weights must contain at least one non-zero number.")
        learnt = self._read_targets(targets, weights, is_first, **options)
        self._store(X, rows, is_first=is_first)
        vars(self).update(learnt, _pooled=None)

    def _read_targets(self, targets: Array, weights: Array, is_first: bool, **options: Any) -> dict[str, Any]:
        """Return the attributes that the model has after learning these targets."""
        raise NotImplementedError

    def _tally(self, queries: Any, use: Use) -> Array:
        """Count the votes for all queries, and return the places of those with no neighbour."""
        raise NotImplementedError

    def _count(self, queries: Any) -> int:
        return int(self.n_samples_fit_ if queries is None else queries.shape[0])

    def _totals(self, electorate: Electorate, poll: Poll, k: int, weights: Array) -> Array:
        """Return the totals and the spreads, stacked."""
        sums = np.zeros((2, len(poll.voters.starts) - 1, self._columns))
        count_votes(electorate, poll, k, weights, sums[0], sums[1])
        return sums


class KVoting(KNeighborsMixin, SupervisedBase):
    def _electorate(self) -> Electorate:
        if self.ties == "first":
            return Electorate.of(self._ballots, None)
        if self._pooled is None:
            self._pooled = Electorate.of(self._ballots, self.index_.leaders())
        return self._pooled

    def _poll(self, queries: Any, seats: int, use: Callable[[Array, Poll], None]) -> None:
        """Call `use`, on several threads, with the places and the poll of each batch of queries."""
        index, is_fair = self.index_, self.ties != "first"
        stretch, noise = TIE_STRETCH * is_fair, index.metric.noise

        def take(places: Array, voters: Neighbourhoods) -> None:
            use(places, Poll(voters, places if queries is None else NO_IDS, stretch, noise))

        index.visit(queries, seats + (queries is None), is_fair, take, TOTALS_AT_ONCE // self._columns)

    def _tally(self, queries: Any, use: Use) -> Array:
        k, electorate, weights = self._k(self.n_neighbors, queries is None), self._electorate(), self.weights
        check_weights(weights)

        def count(places: Array, poll: Poll) -> None:
            shares = EQUAL if is_uniform(weights) else seat_weights(weights, seats_of(electorate, poll, k), k, poll.noise)
            sums = self._totals(electorate, poll, k, shares)
            use(places, sums[0], sums[1])

        self._poll(queries, k + (isinstance(weights, str) and weights in KERNELS), count)
        return NO_IDS


def seats_of(electorate: Electorate, poll: Poll, k: int) -> Array:
    """Return the distances of k seats for each query, and of the next if the poll reaches it."""
    seats = np.full((len(poll.voters.starts) - 1, k + 1), np.inf)
    seat_distances(electorate, poll, seats)
    return seats


class RadiusVoting(RadiusNeighborsMixin, SupervisedBase):
    def _tally(self, queries: Any, use: Use) -> Array:
        electorate, lonely = Electorate.of(self._ballots, None), []
        check_weights(self.weights)
        rows = self.index_.rows if queries is None else queries
        for span in spans(rows.shape[0], min(RADIUS_QUERIES_AT_ONCE, TOTALS_AT_ONCE // self._columns)):
            places = np.arange(span.start, span.stop)
            voters = self.index_.within(rows[span], self.radius)
            voters = voters.without(places) if queries is None else voters
            use(places, *self._totals(electorate, Poll(voters, NO_IDS, 0.0, 0.0), 0, self._weigh(voters)))
            lonely.append(places[np.diff(voters.starts) == 0])
        return np.concatenate(lonely)

    def _weigh(self, voters: Neighbourhoods) -> Array:
        if is_uniform(self.weights):
            return EQUAL
        if callable(self.weights):
            distances = voters.split()[0]
            pairs = zip(self.weights(distances), distances, strict=True)
            return np.concatenate([checked_weights(weights, own.shape) for weights, own in pairs])
        nearest = voters.distances[np.repeat(voters.starts[:-1], np.diff(voters.starts))]
        return named_weights(str(self.weights), voters.distances, nearest, self.radius, self.index_.metric.noise)
