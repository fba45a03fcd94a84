"""The two ways to choose voters: the k nearest rows, or those within a radius."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from nearkin._runtime.jit import Array
from nearkin.models.base import KNeighborsMixin, NeighborsBase, RadiusNeighborsMixin, check_choice
from nearkin.models.counting import Booth, Count, Decision, add_up
from nearkin.models.targets import as_sample_weights, as_targets
from nearkin.models.voting import Ballots, Election, Electorate, Poll, are_unheard, electorate_of
from nearkin.models.weighting import Weights, check_weights, radius_weights, seats_needed
from nearkin.search.batches import TIE_TOLERANCE
from nearkin.search.collectors import NO_IDS
from nearkin.search.index import Index
from nearkin.search.neighbourhoods import Neighbourhoods
from nearkin.search.repeats import distinct_queries
from nearkin.search.single import Shelf

Use: TypeAlias = Callable[[Array, Election], None]
"""Takes the places of a batch of queries, and their election."""

TIE_RULES = ("share", "first")
TOTALS_AT_ONCE = 1 << 20
RADIUS_QUERIES_AT_FIRST, RADIUS_QUERIES_AT_ONCE = 4096, 32_768
RADIUS_VOTERS_AT_ONCE = 1 << 21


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
        self._check_voting()

    def _check_voting(self) -> None:
        """Check the parameters that may change after a fit."""
        check_weights(self.weights)
        check_choice("ties", getattr(self, "ties", "share"), TIE_RULES)

    def _learn(self, X: Any, y: Any, sample_weight: Any, *, is_first: bool, **options: Any) -> None:
        """Check everything, and only then change the model."""
        rows = self._training_rows(X, is_first=is_first)
        targets = as_targets(y, rows.shape[0], type(self).__name__)
        weights = as_sample_weights(sample_weight, len(targets))
        if is_first and sample_weight is not None and not weights.any():
            raise ValueError("Sample weights must contain at least one non-zero number.")
        learnt = self._read_targets(targets, weights, is_first, **options)
        self._store(X, rows, is_first=is_first)
        self.__dict__.update(learnt, _shelf=Shelf())

    def _read_targets(
        self, targets: Array, weights: Array, is_first: bool, **options: Any
    ) -> dict[str, Any]:
        """Return the attributes that the model has after learning these targets."""
        raise NotImplementedError

    def _tally(self, queries: Any, use: Use, most: int) -> Array:
        """Find the voters of `most` queries at a time. Return the places of those with none."""
        raise NotImplementedError

    def _deciding(self, totals: Array, spreads: Array, own_ids: Array = NO_IDS) -> Decision:
        """Prepare to decide. `own_ids` are the queries' own, if they are training rows."""
        raise NotImplementedError

    def _scales(self) -> Array:
        """Return the weight of each column of the totals."""
        return np.ones(self._columns)

    def _columns_held(self, keep_totals: bool) -> int:
        """Count the totals that `_decide` holds for each query."""
        return self._columns

    def _decide(self, election: Election, own_ids: Array, keep_totals: bool) -> tuple[Array, Array]:
        """Return the outcomes and the totals, which may be empty unless they are to be kept."""
        totals, spreads = add_up(election, self._columns)
        decide, arguments = self._deciding(totals, spreads, own_ids)
        decide(*arguments)
        return arguments[-1], totals

    def _vote(self, X: Any, *, keep_totals: bool = False) -> tuple[Array, Array, Array]:
        """Return the outcomes, the totals if wanted, and the places of queries with no voter."""
        queries = self._queries(X)
        if (quick := self._vote_once(queries)) is not None:
            return quick
        queries, sources = distinct_queries(queries, self.index_.metric, self.n_jobs)
        count = self.n_samples_fit_ if queries is None else queries.shape[0]
        totals = np.empty((count * keep_totals, self._columns))
        blank = self._deciding(totals[:0], totals[:0])[1][-1]
        outcomes = np.empty((count, blank.shape[1]), blank.dtype)

        def use(places: Array, election: Election) -> None:
            own_ids = places if X is None else NO_IDS
            outcomes[places], batch_totals = self._decide(election, own_ids, keep_totals)
            if keep_totals:
                totals[places] = batch_totals

        lonely = self._tally(queries, use, TOTALS_AT_ONCE // self._columns_held(keep_totals))
        if sources is not None:
            outcomes = outcomes.take(sources, axis=0)
            totals = totals.take(sources, axis=0) if keep_totals else totals
            lonely = np.flatnonzero(np.isin(sources, lonely)) if len(lonely) else lonely
        return outcomes, totals, lonely

    def _vote_once(self, queries: Any) -> tuple[Array, Array, Array] | None:
        """Do `_vote` more quickly for a single query, where that is possible."""
        return None


class KVoting(KNeighborsMixin, SupervisedBase):
    def _electorate(self) -> Electorate:
        if self.ties == "first":
            return self._ballots
        electorate = self._shelf.get("electorate")
        if electorate is None:
            electorate = electorate_of(self._ballots, self.index_._groups(), self._columns)
            self._shelf["electorate"] = electorate
        return electorate

    def _poll(self, voters: Neighbourhoods, own_ids: Array = NO_IDS) -> Poll:
        return Poll(
            voters, own_ids, TIE_TOLERANCE * (self.ties != "first"), self.index_.metric.noise
        )

    def _tally(self, queries: Any, use: Use, most: int) -> Array:
        self._check_voting()
        k, electorate = self._k(self.n_neighbors, queries is None), self._electorate()

        def count(places: Array, voters: Neighbourhoods) -> None:
            poll = self._poll(voters, places if queries is None else NO_IDS)
            use(places, Count(electorate, poll, k).election(k, self.weights))

        needed = seats_needed(k, self.weights) + (queries is None)
        self.index_._visit(queries, needed, self.ties != "first", count, most)
        return NO_IDS

    def _count(self, queries: Any, largest_k: int) -> Count:
        """Search once, for counts with any weighting and any k up to this one."""
        needed = largest_k + 1 + (queries is None)
        voters = self.index_._gather(queries, needed, self.ties != "first")
        poll = self._poll(voters, np.arange(self.n_samples_fit_) if queries is None else NO_IDS)
        return Count(self._electorate(), poll, largest_k)

    def _vote_once(self, queries: Any) -> tuple[Array, Array, Array] | None:
        if type(queries) is not np.ndarray or len(queries) != 1 or callable(self.weights):
            return None
        if not self.index_._can_search_singly:
            return None
        key = self.n_neighbors, self.weights, self.ties
        booth = self._shelf.borrow(key, self._booth)
        result = booth.vote(queries)
        self._shelf[key] = booth
        return result

    def _booth(self) -> Booth:
        self._check_voting()
        k, is_fair = self._k(self.n_neighbors, False), self.ties != "first"
        assert isinstance(self.index_, Index)
        return Booth(
            self.index_, self._electorate(), k, self.weights, is_fair, self._columns, self._deciding
        )


class RadiusVoting(RadiusNeighborsMixin, SupervisedBase):
    def _tally(self, queries: Any, use: Use, most: int) -> Array:
        self._check_voting()
        rows = self.index_.rows if queries is None else queries
        lonely, start, size = [], 0, RADIUS_QUERIES_AT_FIRST
        while start < rows.shape[0]:
            stop = min(start + max(min(size, most), 1), rows.shape[0])
            places = np.arange(start, stop)
            voters = self.index_._within(rows[start:stop], self.radius)
            voters = voters.without(places) if queries is None else voters
            weights = radius_weights(self.weights, voters, self.radius, self.index_.metric.noise)
            election = Election(self._ballots, Poll(voters, NO_IDS, 0.0, 0.0), 0, weights)
            lonely.append(places[are_unheard(self._ballots, self._scales(), voters, weights)])
            use(places, election)
            usual = 1 + len(voters.ids) // len(places)
            start, size = stop, min(RADIUS_VOTERS_AT_ONCE // usual, RADIUS_QUERIES_AT_ONCE)
        return np.concatenate(lonely)
