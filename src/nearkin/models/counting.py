"""From a poll of neighbours to totals, for a batch of queries or for a single one."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from nearkin._runtime.jit import Array, bind
from nearkin.models.voting import Election, Electorate, Poll, count_votes, seat_distances
from nearkin.models.weighting import EQUAL, Weights, is_uniform, seat_weights, seats_needed
from nearkin.search.batches import TIE_TOLERANCE, voters_wanted
from nearkin.search.collectors import NO_IDS, count_overflows
from nearkin.search.index import Index
from nearkin.search.neighbourhoods import Neighbourhoods

Decision: TypeAlias = tuple[Callable[..., None], tuple[Any, ...]]
"""A kernel that turns totals into outcomes, and its arguments, of which the outcomes are last."""


def add_up(election: Election, columns: int) -> tuple[Array, Array]:
    """Return the totals and the spreads; see `cast_votes`."""
    totals, spreads = np.empty((2, len(election.poll.voters.starts) - 1, columns))
    count_votes(election, totals, spreads)
    return totals, spreads


class Count:
    """One poll, which can be counted for any weighting and any k up to `largest_k`."""

    def __init__(self, electorate: Electorate, poll: Poll, largest_k: int) -> None:
        self.electorate, self.poll, self.largest_k = electorate, poll, largest_k

    @cached_property
    def seats(self) -> Array:
        seats = np.full((len(self.poll.voters.starts) - 1, self.largest_k + 1), np.inf)
        seat_distances(self.electorate, self.poll, seats)
        return seats

    def weigh(self, k: int, weights: Weights) -> Array:
        return (
            EQUAL if is_uniform(weights) else seat_weights(weights, self.seats, k, self.poll.noise)
        )

    def election(self, k: int, weights: Weights) -> Election:
        return Election(self.electorate, self.poll, k, self.weigh(k, weights))


class Booth:
    """The buffers and bound kernels for the vote on one query."""

    def __init__(
        self,
        index: Index,
        electorate: Electorate,
        k: int,
        weights: Weights,
        is_fair: bool,
        columns: int,
        deciding: Callable[[Array, Array], Decision],
    ) -> None:
        seats, noise = seats_needed(k, weights), index.metric.noise
        wanted = voters_wanted(seats, is_fair, noise)
        self.search = index._single_search(wanted, 1 if is_fair else seats)
        collector, steps = self.search.collector, self.search.steps
        slots = slice(wanted.slots)
        voters = Neighbourhoods.of(collector.distances[:, slots], collector.ids[:, slots])
        poll = Poll(voters, NO_IDS, TIE_TOLERANCE * is_fair, noise)
        shares = EQUAL if is_uniform(weights) else np.empty(k)
        if len(shares):
            steps.append(lambda: np.copyto(shares, Count(electorate, poll, k).weigh(k, weights)))
        self.totals, spreads = np.zeros((2, 1, columns))
        decide, arguments = deciding(self.totals, spreads)
        steps.append(bind(count_votes, Election(electorate, poll, k, shares), self.totals, spreads))
        steps.append(bind(decide, *arguments))
        self.outcomes = arguments[-1]
        self.overflows = bind(count_overflows, collector) if is_fair else None

    def vote(self, query: Array) -> tuple[Array, Array, Array] | None:
        """Return the outcome and the totals, or None if more rows tie than the buffers hold."""
        self.search.run(query)
        if self.overflows and self.overflows():
            return None
        return self.outcomes.copy(), self.totals.copy(), NO_IDS
