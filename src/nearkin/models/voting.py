"""Counting the neighbours' votes.

A query has some seats, each with a weight. Neighbours fill them from the nearest on, and a run of
tied neighbours shares equally the seats that it reaches. So the order of tied rows cannot matter.
"""

from typing import NamedTuple, TypeAlias

import numpy as np

from nearkin._runtime.jit import Array, helper, kernel, methods, signed, unsigned
from nearkin._runtime.simd import opaque, peek, smaller
from nearkin.search.collectors import NO_ID, tie_reach
from nearkin.search.counting_sort import order_by
from nearkin.search.neighbourhoods import Neighbourhoods


@helper
def _add_vote(column: int, vote: float, distance: float, totals: Array, spreads: Array) -> None:
    totals[unsigned(column)] += vote
    spreads[unsigned(column)] += vote * distance


@methods
class Ballots(NamedTuple):
    """What each id adds to some columns of the totals, for a whole vote. Both arrays have a row for
    each id, and may be broadcast. Ballots are also the electorate in which every id votes alone."""

    columns: Array
    values: Array

    def party(self, voter: int) -> int:
        return voter

    def members(self, party: int) -> int:
        return 1

    def cast(
        self, party: int, share: float, distance: float, totals: Array, spreads: Array
    ) -> None:
        row, entry = unsigned(party), signed(0)
        while entry < self.values.shape[1]:
            vote = self.values[row, unsigned(entry)] * share
            _add_vote(self.columns[row, unsigned(entry)], vote, distance, totals, spreads)
            entry = opaque(entry + 1)

    def entries(self, party: int) -> tuple[int, int]:
        """Return where the party's columns start and stop, in a flat reading of them all."""
        return party * self.columns.shape[1], (party + 1) * self.columns.shape[1]

    def own_ballots(self) -> "Ballots":
        return self


@methods
class Pools(NamedTuple):
    """The electorate in which the copies of a row vote as one party, through the first of them,
    so that a million cost no more than one."""

    single: Ballots
    groups: Array  # by id
    edges: Array  # where each group's ids would start
    starts: Array  # of each group's sums
    columns: Array
    values: Array

    def party(self, voter: int) -> int:
        return signed(peek(self.groups, voter))

    def members(self, party: int) -> int:
        return peek(self.edges, party + 1) - peek(self.edges, party)

    def cast(
        self, party: int, share: float, distance: float, totals: Array, spreads: Array
    ) -> None:
        entry, stop = self.entries(party)
        while entry < stop:
            vote = peek(self.values, entry) * share
            _add_vote(peek(self.columns, entry), vote, distance, totals, spreads)
            entry = opaque(entry + 1)

    def entries(self, party: int) -> tuple[int, int]:
        return peek(self.starts, party), peek(self.starts, party + 1)

    def own_ballots(self) -> Ballots:
        return self.single


Electorate: TypeAlias = Ballots | Pools


@kernel
def _pool(pools: Pools, ids: Array, entries: Array) -> None:
    """Sum the ballots of each group's ids. `entries` notes where each column's latest sum is."""
    ballots, end = pools.single, 0
    for group in range(len(pools.edges) - 1):
        first = pools.starts[group] = end
        for id_ in ids[pools.edges[group] : pools.edges[group + 1]]:
            for place in range(ballots.values.shape[1]):
                column = unsigned(ballots.columns[unsigned(id_), place])
                if entries[column] < first:
                    pools.columns[end], pools.values[end], entries[column] = column, 0.0, end
                    end += 1
                pools.values[unsigned(entries[column])] += ballots.values[unsigned(id_), place]
    pools.starts[-1] = end


def electorate_of(ballots: Ballots, groups: Array | None, columns: int) -> Electorate:
    if groups is None:
        return ballots
    count = int(groups.max()) + 1
    edges, ids = order_by(groups, count, groups.dtype)
    size = min(ballots.values.size, count * columns)
    sums = np.empty(count + 1, np.int64), np.empty(size, np.int32), np.empty(size)
    pools = Pools(ballots, groups, edges, *sums)
    _pool(pools, ids, np.full(columns, -1))
    return pools


class Poll(NamedTuple):
    """The neighbours of a batch of queries, and the rule that says which of them are tied."""

    voters: Neighbourhoods
    own_ids: Array  # for each query, an id that must not vote; or empty
    tolerance: float  # 0 ties nothing
    noise: float


@helper
def _barred(electorate: Electorate, poll: Poll, query: int) -> int:
    """Return the party of the query's own row, or -1."""
    return electorate.party(poll.own_ids[query]) if len(poll.own_ids) else -1


@helper
def _rows_behind(electorate: Electorate, voter: int, barred: int) -> int:
    party = electorate.party(voter)
    return electorate.members(party) - (party == barred)


@helper
def _next_run(
    electorate: Electorate, poll: Poll, first: int, stop: int, barred: int
) -> tuple[int, int]:
    """Return where the run of ties that starts at `first` ends, and how many rows it speaks for."""
    distances, ids = poll.voters.distances, poll.voters.ids
    end, rows = first + 1, _rows_behind(electorate, peek(ids, first), barred)
    if rows and poll.tolerance:
        reach = tie_reach(peek(distances, first), poll.tolerance, poll.noise)
        while end < stop and peek(distances, end) <= reach and peek(ids, end) != NO_ID:
            rows += _rows_behind(electorate, peek(ids, end), barred)
            end += 1
    return end, rows


@helper
def _sum_of(weights: Array, start: int, stop: int) -> float:
    total = 0.0
    while start < stop:
        total, start = total + peek(weights, start), opaque(start + 1)
    return total


@kernel
def seat_distances(electorate: Electorate, poll: Poll, seats: Array) -> None:
    """Write the distance of each query's seats. Those that no row reaches are left as they are."""
    for query in range(len(seats)):
        barred, seat = _barred(electorate, poll, query), 0
        for entry in range(poll.voters.starts[query], poll.voters.starts[query + 1]):
            voter = poll.voters.ids[entry]
            if voter == NO_ID or seat == seats.shape[1]:
                break
            for _ in range(min(_rows_behind(electorate, voter, barred), seats.shape[1] - seat)):
                seats[query, seat] = poll.voters.distances[entry]
                seat += 1


class Election(NamedTuple):
    """A query has k seats or, if k is 0, one for each neighbour. No weights means equal ones."""

    electorate: Electorate
    poll: Poll
    k: int
    weights: Array


@helper
def cast_votes(election: Election, query: int, sums: Array, spreads: Array) -> int:
    """Add a query's votes to `sums`, and each vote times its distance to `spreads`.

    Return where its voters end.
    """
    electorate, poll, k, weights = election
    starts, distances, ids = poll.voters
    barred, entry, stop = _barred(electorate, poll, query), starts[query], starts[query + 1]
    seat, last = (query * k, query * k + k) if k else (entry, stop)
    while seat < last and entry < stop and peek(ids, entry) != NO_ID:
        end, rows = _next_run(electorate, poll, entry, stop, barred)
        taken = min(rows, last - seat)
        share = (_sum_of(weights, seat, seat + taken) if len(weights) else 1.0 * taken) / rows
        distance = smaller(peek(distances, entry), 1e300)
        while rows and entry < end:
            party = electorate.party(peek(ids, entry))
            if party != barred:
                electorate.cast(party, share, distance, sums, spreads)
            elif electorate.members(party) > 1:
                electorate.cast(party, share, distance, sums, spreads)
                own = poll.own_ids[query]
                electorate.own_ballots().cast(own, -share, distance, sums, spreads)
            entry += 1
        entry, seat = end, seat + taken
    return entry


@kernel
def count_votes(election: Election, totals: Array, spreads: Array) -> None:
    for query in range(len(totals)):
        sums, spread = totals[query], spreads[query]
        for column in range(len(sums)):
            sums[column] = spread[column] = 0.0
        cast_votes(election, query, sums, spread)


@kernel
def _find_unheard(
    ballots: Ballots, scales: Array, voters: Neighbourhoods, weights: Array, unheard: Array
) -> None:
    for query in range(len(unheard)):
        for entry in range(voters.starts[query], voters.starts[query + 1]):
            id_, weight = voters.ids[entry], weights[entry] if len(weights) else 1.0
            for place in range(ballots.values.shape[1]):
                if weight * ballots.values[id_, place] * scales[ballots.columns[id_, place]]:
                    unheard[query] = False
            if not unheard[query]:
                break


def are_unheard(ballots: Ballots, scales: Array, voters: Neighbourhoods, weights: Array) -> Array:
    """Mark the queries with no neighbour that carries any weight. `scales` weigh the columns."""
    unheard = np.ones(len(voters.starts) - 1, bool)
    _find_unheard(ballots, scales, voters, weights, unheard)
    return unheard


@kernel
def weigh_columns(ballots: Ballots, sizes: Array, masses: Array) -> None:
    """Add to each column the number of its ballots, and the sum of their values."""
    for id_ in range(len(ballots.columns)):
        for place in range(ballots.columns.shape[1]):
            column = unsigned(ballots.columns[id_, place])
            sizes[column] += 1
            masses[column] += ballots.values[id_, place]


@kernel
def average(totals: Array, fallback: Array, means: Array) -> None:
    """Divide by the last total, the weight. Where there is none, use the fallback's totals."""
    outputs = means.shape[1]
    for query in range(len(totals)):
        sums = totals[query] if totals[query, outputs] > 0 else fallback
        for output in range(outputs):
            means[query, output] = sums[output] / sums[outputs]
