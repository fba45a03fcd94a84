"""The two ways to choose voters: the k nearest rows, or those within a radius."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from nearkin._runtime.jit import Array, bind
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
from nearkin.search.batches import TIE_STRETCH, Neighbourhoods, tie_slots
from nearkin.search.collectors import NO_IDS, Wanted, count_overflows
from nearkin.search.single import Shelf

Use: TypeAlias = Callable[[Any, Array, Array], None]
"""Takes the places of a batch of queries, their totals and their spreads."""

TIE_RULES = ("share", "first")
TOTALS_AT_ONCE = 1 << 20
RADIUS_QUERIES_AT_ONCE = 16_384


class SupervisedBase(NeighborsBase):
    """Holds the rows' ballots. One subclass chooses the voters, and another reads the totals."""

    weights: Weights
    ties: str
    _ballots: Ballots
    _columns: int  # of the totals
    _shelf: Shelf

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
        self.__dict__.update(learnt, _shelf=Shelf())

    def _read_targets(
        self, targets: Array, weights: Array, is_first: bool, **options: Any
    ) -> dict[str, Any]:
        """Return the attributes that the model has after learning these targets."""
        raise NotImplementedError

    def _tally(self, queries: Any, use: Use) -> Array:
        """Count the votes for all queries, and return the places of those with no neighbour."""
        raise NotImplementedError

    def _deciding(
        self, totals: Array, spreads: Array
    ) -> tuple[Callable[..., None], tuple[Any, ...]]:
        """Return the kernel that turns totals into outcomes, and its arguments, outcomes last."""
        raise NotImplementedError

    def _decide(self, totals: Array, spreads: Array) -> Array:
        decide, arguments = self._deciding(totals, spreads)
        decide(*arguments)
        return arguments[-1]

    def _vote(self, X: Any, *, keep_totals: bool = False) -> tuple[Array, Array, Array]:
        """Return the outcomes, the totals if wanted, and the places of queries with no voter."""
        queries = self._queries(X)
        if (quick := self._vote_once(queries)) is not None:
            return quick
        count = self.n_samples_fit_ if queries is None else queries.shape[0]
        totals = np.empty((count * keep_totals, self._columns))
        model = self._deciding(totals[:0], totals[:0])[1][-1]
        outcomes = np.empty((count, model.shape[1]), model.dtype)

        def use(places: Array, batch_totals: Array, spreads: Array) -> None:
            outcomes[places] = self._decide(batch_totals, spreads)
            if keep_totals:
                totals[places] = batch_totals

        return outcomes, totals, self._tally(queries, use)

    def _vote_once(self, queries: Any) -> tuple[Array, Array, Array] | None:
        """Do `_vote` more quickly for a single query, where that is possible."""
        return None

    def _totals(self, electorate: Electorate, poll: Poll, k: int, weights: Array) -> Array:
        """Return the totals and the spreads, stacked."""
        sums = np.empty((2, len(poll.voters.starts) - 1, self._columns))
        count_votes(electorate, poll, k, weights, sums[0], sums[1])
        return sums


class KVoting(KNeighborsMixin, SupervisedBase):
    def _electorate(self) -> Electorate:
        if self.ties == "first":
            return Electorate.of(self._ballots, None)
        electorate = self._shelf.get("electorate") or Electorate.of(
            self._ballots, self.index_.leaders()
        )
        self._shelf["electorate"] = electorate
        return electorate

    def _poll(self, queries: Any, seats: int, use: Callable[[Array, Poll], None]) -> None:
        """Call `use`, on several threads, with the places and the poll of each batch of queries."""
        index, is_fair = self.index_, self.ties != "first"
        stretch, noise = TIE_STRETCH * is_fair, index.metric.noise

        def take(places: Array, voters: Neighbourhoods) -> None:
            use(places, Poll(voters, places if queries is None else NO_IDS, stretch, noise))

        index.visit(
            queries, seats + (queries is None), is_fair, take, TOTALS_AT_ONCE // self._columns
        )

    def _vote_once(self, queries: Any) -> tuple[Array, Array, Array] | None:
        if type(queries) is not np.ndarray or len(queries) != 1 or callable(self.weights):
            return None
        key = self.n_neighbors, self.weights, self.ties
        booth = self._shelf.borrow(key, lambda: Booth(self))
        result = booth.vote(queries)
        self._shelf[key] = booth
        return result

    def _tally(self, queries: Any, use: Use) -> Array:
        k, electorate, weights = (
            self._k(self.n_neighbors, queries is None),
            self._electorate(),
            self.weights,
        )
        check_weights(weights)

        def count(places: Array, poll: Poll) -> None:
            shares = (
                EQUAL
                if is_uniform(weights)
                else seat_weights(weights, seats_of(electorate, poll, k), k, poll.noise)
            )
            sums = self._totals(electorate, poll, k, shares)
            use(places, sums[0], sums[1])

        self._poll(queries, seats_needed(k, weights), count)
        return NO_IDS


class Booth:
    """The buffers and bound kernels for the vote on one query."""

    def __init__(self, model: KVoting) -> None:
        model._check_params()
        k, weights, electorate = (
            model._k(model.n_neighbors, False),
            model.weights,
            model._electorate(),
        )
        seats, noise, is_fair = (
            seats_needed(k, weights),
            model.index_.metric.noise,
            model.ties != "first",
        )
        wanted = (
            Wanted(seats, tie_slots(seats), TIE_STRETCH, noise) if is_fair else Wanted(seats, seats)
        )
        self.search = model.index_.single_search(wanted, 1 if is_fair else seats)
        collector, sums = self.search.collector, np.zeros((2, 1, model._columns))
        voters = Neighbourhoods.of(
            collector.distances[:, : wanted.slots], collector.ids[:, : wanted.slots]
        )
        poll = Poll(voters, NO_IDS, TIE_STRETCH * is_fair, noise)
        shares = EQUAL if is_uniform(weights) else np.empty(k)
        if len(shares):
            self.search.steps.append(
                lambda: np.copyto(
                    shares, seat_weights(weights, seats_of(electorate, poll, k), k, noise)
                )
            )
        decide, arguments = model._deciding(sums[0], sums[1])
        self.search.steps += [
            bind(count_votes, electorate, poll, k, shares, sums[0], sums[1]),
            bind(decide, *arguments),
        ]
        self.overflows = bind(count_overflows, collector) if is_fair else int
        self.totals, self.outcomes = sums[0], arguments[-1]

    def vote(self, query: Array) -> tuple[Array, Array, Array] | None:
        """Return None if more rows are tied than the buffers hold."""
        self.search.run(query)
        return None if self.overflows() else (self.outcomes.copy(), self.totals.copy(), NO_IDS)


def seats_needed(k: int, weights: Weights) -> int:
    return k + (isinstance(weights, str) and weights in KERNELS)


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
        for span in spans(
            rows.shape[0], min(RADIUS_QUERIES_AT_ONCE, TOTALS_AT_ONCE // self._columns)
        ):
            places = np.arange(span.start, span.stop)
            voters = self.index_.within(rows[span], self.radius)
            voters = voters.without(places) if queries is None else voters
            poll = Poll(voters, NO_IDS, 0.0, 0.0)
            totals, spreads = self._totals(electorate, poll, 0, self._weigh(voters))
            lonely.append(places[~totals.any(axis=1)])  # a row without weight is no neighbour
            use(places, totals, spreads)
        return np.concatenate(lonely)

    def _weigh(self, voters: Neighbourhoods) -> Array:
        if is_uniform(self.weights):
            return EQUAL
        if callable(self.weights):
            distances = voters.split()[0]
            pairs = zip(self.weights(distances), distances, strict=True)
            return np.concatenate([checked_weights(weights, own.shape) for weights, own in pairs])
        nearest = voters.distances[np.repeat(voters.starts[:-1], np.diff(voters.starts))]
        return named_weights(
            str(self.weights), voters.distances, nearest, self.radius, self.index_.metric.noise
        )
