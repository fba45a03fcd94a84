"""From the votes for each class to the winner."""

from typing import NamedTuple

import numpy as np

from nearkin._runtime.jit import Array, helper, kernel, signed, unsigned
from nearkin._runtime.simd import peek
from nearkin.models.voting import Election, cast_votes
from nearkin.search.collectors import tie_reach
from nearkin.search.ordering import sort

VOTE_TOLERANCE = 1e-11  # relative; weights inherit the rounding of distances that count as tied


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


@helper
def _winner(
    votes: Array,
    spreads: Array,
    weights: Array,
    sizes: Array,
    fallback: Array,
    own: int,
    is_fair: bool,
) -> int:
    """Turn votes into probabilities, in which the winner is the first of the largest."""
    whole = 0.0
    for column in range(len(votes)):
        votes[column] = max(votes[column], 0.0) * weights[column]
        whole += votes[column]
    if whole == 0:
        for column in range(len(votes)):
            votes[column] = fallback[column]
            whole += votes[column]
    most = second = 0.0
    winner = 0
    for column in range(len(votes)):
        share = votes[column] = votes[column] / whole
        winner = column if share > most else winner
        most, second = max(most, share), max(second, min(most, share))
    least = most * (1 - VOTE_TOLERANCE)
    if is_fair and second >= least:
        chosen = _break_tie(votes, spreads, weights, sizes, own, least)
        if chosen >= 0 and chosen != winner:
            winner, votes[chosen] = chosen, np.nextafter(most, 2.0)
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
    """Write each output's winners, and leave probabilities in the totals."""
    for output in range(winners.shape[1]):
        first, stop = candidates.edges[output], candidates.edges[output + 1]
        weights, sizes = candidates.weights[first:stop], candidates.sizes[first:stop]
        fallback = candidates.fallback[first:stop]
        for query in range(len(totals)):
            own = own_columns[query, output] - first if len(own_columns) else -1
            votes, spread = totals[query, first:stop], spreads[query, first:stop]
            winners[query, output] = _winner(votes, spread, weights, sizes, fallback, own, is_fair)


class Shortlist(NamedTuple):
    """Room for one query's election among the classes that it has votes for."""

    sums: Array  # by class, like the next two, and 0 between queries
    spreads: Array
    is_listed: Array
    classes: Array  # the list
    sizes: Array
    figures: Array  # the listed classes' votes, spreads and weights

    @staticmethod
    def of(classes: int) -> "Shortlist":
        (sums, spreads), (listed, sizes) = np.zeros((2, classes)), np.empty((2, classes), np.int64)
        return Shortlist(
            sums, spreads, np.zeros(classes, bool), listed, sizes, np.empty((3, classes))
        )


@helper
def _list_classes(
    election: Election, query: int, stop: int, candidates: Candidates, room: Shortlist
) -> int:
    """List in order the classes of a query's voters, or all if no vote counts. Return how many."""
    electorate, voters = election.electorate, election.poll.voters
    count, has_votes = signed(0), False
    for voter in voters.ids[voters.starts[query] : stop]:
        first, last = electorate.entries(electorate.party(voter))
        for entry in range(first, last):
            column = peek(electorate.columns, entry)
            if not room.is_listed[column]:
                room.is_listed[column], room.classes[count] = True, column
                room.figures[0, count] = column  # as a key to sort by
                has_votes |= room.sums[column] * candidates.weights[column] > 0
                count += 1
    if has_votes:
        sort(room.figures[0], room.classes, signed(0), count)
        return count
    for column in range(len(room.classes)):
        room.classes[column] = column
    return len(room.classes)


@kernel
def elect_from_many(
    election: Election,
    candidates: Candidates,
    is_fair: bool,
    own_columns: Array,
    gains: Array,
    room: Shortlist,
    winners: Array,
) -> None:
    """Do `count_votes` and `elect` for one output, in time that does not grow with its classes.

    Votes for a query's own class are multiplied by its gain.
    """
    votes, spreads, weights = room.figures[0], room.figures[1], room.figures[2]
    for query in range(len(winners)):
        stop = cast_votes(election, query, room.sums, room.spreads)
        count, own = _list_classes(election, query, stop, candidates, room), -1
        for place in range(count):
            column, gain = unsigned(room.classes[place]), 1.0
            if len(own_columns) and room.classes[place] == own_columns[query, 0]:
                own, gain = place, gains[query, 0]
            votes[place], spreads[place] = room.sums[column] * gain, room.spreads[column] * gain
            weights[place], room.sizes[place] = candidates.weights[column], candidates.sizes[column]
            room.sums[column], room.spreads[column], room.is_listed[column] = 0.0, 0.0, False
        place = _winner(
            votes[:count], spreads, weights, room.sizes, candidates.fallback, own, is_fair
        )
        winners[query, 0] = room.classes[place]
