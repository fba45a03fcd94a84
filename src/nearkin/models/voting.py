"""Counting the neighbours' votes, and electing a class.

A query has some seats, each with a weight. Neighbours fill them from the nearest on, and a run of
tied neighbours shares equally the seats that it reaches. So the order of tied rows cannot matter.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from nearkin._runtime.jit import Array, helper, kernel, unsigned
from nearkin._runtime.simd import opaque, peek, smaller
from nearkin.search.collectors import NO_ID, NO_IDS, tie_reach
from nearkin.search.neighbourhoods import Neighbourhoods

VOTE_TOLERANCE = 1e-11  # relative; weights inherit the rounding of distances that count as tied


class Ballots(NamedTuple):
    """A sparse matrix: what each id adds to each column of the totals, for a whole vote."""

    starts: Array
    columns: Array
    values: Array

    @staticmethod
    def of(columns: Array, values: Array) -> "Ballots":
        """Make ballots from two arrays with a row for each id."""
        starts = np.arange(0, values.size + 1, values.shape[1])
        return Ballots(starts, columns.astype(np.int32).ravel(), values.ravel())

    def extended(self, more: "Ballots") -> "Ballots":
        later = more._replace(starts=more.starts[1:] + self.starts[-1])
        return Ballots(*map(np.concatenate, zip(self, later, strict=True)))


class Electorate(NamedTuple):
    """Copies of a row vote as one, through their leader, so a million cost no more than one."""

    single: Ballots
    pooled: Ballots
    leaders: Array  # by id; this and `copies` are empty if every row votes alone
    copies: Array

    @staticmethod
    def of(ballots: Ballots, leaders: Array | None) -> "Electorate":
        if leaders is None:
            return Electorate(ballots, ballots, NO_IDS, NO_IDS)
        count = len(leaders)
        owners = np.repeat(leaders, np.diff(ballots.starts))
        sums = csr_array(
            (ballots.values, (owners, ballots.columns)), (count, ballots.columns.max() + 1)
        )
        pooled = Ballots(sums.indptr.astype(np.int64), sums.indices.astype(np.int32), sums.data)
        return Electorate(ballots, pooled, leaders, np.bincount(leaders, minlength=count))


class Poll(NamedTuple):
    """The neighbours of a batch of queries, and the rule that says which of them are tied."""

    voters: Neighbourhoods
    own_ids: Array  # for each query, an id that must not vote; or empty
    tolerance: float  # 0 ties nothing
    noise: float


@helper
def _barred(electorate: Electorate, poll: Poll, query: int) -> int:
    """Return the voter that speaks for the query's own row, or -1."""
    if not len(poll.own_ids):
        return -1
    own = poll.own_ids[query]
    return electorate.leaders[own] if len(electorate.leaders) else own


@helper
def _rows_behind(electorate: Electorate, voter: int, barred: int) -> int:
    return (peek(electorate.copies, voter) if len(electorate.copies) else 1) - (voter == barred)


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
def _cast(
    ballots: Ballots, voter: int, share: float, distance: float, totals: Array, spreads: Array
) -> None:
    entry, stop = peek(ballots.starts, voter), peek(ballots.starts, voter + 1)
    while entry < stop:
        column, vote = unsigned(peek(ballots.columns, entry)), peek(ballots.values, entry) * share
        totals[column] += vote
        spreads[column] += vote * distance
        entry = opaque(entry + 1)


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


@kernel
def count_votes(
    electorate: Electorate, poll: Poll, k: int, weights: Array, totals: Array, spreads: Array
) -> None:
    """Add up each query's votes, and in `spreads` each vote times its distance.

    A query has k seats or, if k is 0, one for each neighbour. No weights means equal ones.
    """
    starts, distances, ids = poll.voters
    for query in range(len(totals)):
        barred = _barred(electorate, poll, query)
        sums, spread = totals[query], spreads[query]
        for column in range(len(sums)):
            sums[column] = spread[column] = 0.0
        entry, stop = starts[query], starts[query + 1]
        seat, last = (query * k, query * k + k) if k else (entry, stop)
        while seat < last and entry < stop and peek(ids, entry) != NO_ID:
            end, rows = _next_run(electorate, poll, entry, stop, barred)
            taken = min(rows, last - seat)
            share = (_sum_of(weights, seat, seat + taken) if len(weights) else 1.0 * taken) / rows
            distance = smaller(peek(distances, entry), 1e300)
            while rows and entry < end:
                voter = peek(ids, entry)
                if voter != barred:
                    _cast(electorate.pooled, voter, share, distance, sums, spread)
                elif _rows_behind(electorate, voter, barred):
                    _cast(electorate.pooled, voter, share, distance, sums, spread)
                    _cast(electorate.single, poll.own_ids[query], -share, distance, sums, spread)
                entry += 1
            entry, seat = end, seat + taken


class Candidates(NamedTuple):
    """The classes of all outputs, side by side."""

    edges: Array  # where each output's classes start
    weights: Array
    sizes: Array  # training rows
    fallback: Array  # votes for a query whose neighbours carry no weight at all


@helper
def _break_tie(
    votes: Array, spreads: Array, weights: Array, sizes: Array, own: int, least: float
) -> int:
    """Of the classes with `least` votes or more, pick the nearest, the commonest, the first."""
    nearest = np.inf
    for column in range(len(votes)):
        if votes[column] >= least:
            nearest = min(nearest, spreads[column] * weights[column])
    winner, largest = -1, -1
    for column in range(len(votes)):
        is_near = spreads[column] * weights[column] <= tie_reach(nearest, 4 * VOTE_TOLERANCE, 0.0)
        size = sizes[column] - (column == own)
        if votes[column] >= least and is_near and size > largest:
            winner, largest = column, size
    return winner


@kernel
def elect(
    candidates: Candidates,
    is_fair: bool,
    own_columns: Array,
    totals: Array,
    spreads: Array,
    winners: Array,
) -> None:
    """Turn totals into probabilities, in which the winner is the first of the largest."""
    for output in range(winners.shape[1]):
        first, stop = candidates.edges[output], candidates.edges[output + 1]
        weights, sizes = candidates.weights[first:stop], candidates.sizes[first:stop]
        for query in range(len(totals)):
            votes = totals[query, first:stop]
            whole = 0.0
            for column in range(len(votes)):
                votes[column] = max(votes[column], 0.0) * weights[column]
                whole += votes[column]
            if whole == 0:
                for column in range(len(votes)):
                    votes[column] = candidates.fallback[first + column]
                    whole += votes[column]
            most = second = 0.0
            winner = 0
            for column in range(len(votes)):
                share = votes[column] = votes[column] / whole
                winner = column if share > most else winner
                most, second = max(most, share), max(second, min(most, share))
            least = most * (1 - VOTE_TOLERANCE)
            if is_fair and second >= least:
                own = own_columns[query, output] - first if len(own_columns) else -1
                chosen = _break_tie(votes, spreads[query, first:stop], weights, sizes, own, least)
                if chosen >= 0 and chosen != winner:
                    winner, votes[chosen] = chosen, np.nextafter(most, 2.0)
            winners[query, output] = winner


@kernel
def average(totals: Array, fallback: Array, means: Array) -> None:
    """Divide by the last total, the weight. Where there is none, use the fallback's totals."""
    outputs = means.shape[1]
    for query in range(len(totals)):
        sums = totals[query] if totals[query, outputs] > 0 else fallback
        for output in range(outputs):
            means[query, output] = sums[output] / sums[outputs]
