"""Why a row got its prediction: who voted, by how much, and which columns made them near."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from nearkin._runtime.jit import Array
from nearkin.models.counting import Count, add_up
from nearkin.models.voting import Ballots
from nearkin.search.batches import TIE_TOLERANCE
from nearkin.search.neighbourhoods import Neighbourhoods
from nearkin.tables.encoding import Values
from nearkin.tables.recipes import Embedding

MOST_TIED_LISTED = 100


@dataclass(frozen=True, repr=False)
class Explanation:
    """One prediction, explained. The frames are pandas if the row was, and else polars.

    Attributes
    ----------
    prediction
    voters : frame
        The training rows that voted, nearest first: their `row` number, `distance`, `share` of the
        vote, `target`, and whether they are `tied` for the last seats.
    values : frame
        The same rows' cells, in the original units.
    parts : frame
        For the same rows, each column's part of the distance. A row's parts add up to its distance.
        After a projection, a column that offsets another has a negative part.
    query : frame
        The explained row, as the model read it. An unseen category shows as missing.
    unlisted : int
        How many more rows are tied with the last one, and vote like the listed ones.
    interval : (float, float) or None
        For regression, the 90% interval.
    """

    prediction: Any
    voters: Any
    values: Any
    parts: Any
    query: Any
    unlisted: int
    interval: tuple[float, float] | None

    def headline(self) -> str:
        reach = " (90% interval {:.6g} to {:.6g})".format(*self.interval) if self.interval else ""
        shown = f"{self.prediction:.6g}" if self.interval else self.prediction
        return f"{shown}{reach}"

    def _part_shares(self) -> Array:
        """Parts that offset each other can dwarf the distance, so divide by their sizes instead."""
        parts = self.parts.to_numpy()
        return parts / abs(parts).sum(axis=1, keepdims=True).clip(np.finfo(float).tiny)

    def __repr__(self) -> str:
        names, parts = list(self.parts.columns), self._part_shares()
        lines = [
            f"Prediction: {self.headline()}",
            f"{'row':>8}  {'distance':>9}  {'share':>6}  target",
        ]
        columns = (self.voters[name] for name in ("row", "distance", "share", "target", "tied"))
        for place, (row, distance, share, target, tied) in enumerate(zip(*columns, strict=True)):
            widest = int(parts[place].argmax())
            cause = "identical"
            if distance:
                cell = self.values[names[widest]][place]
                cause = f"{parts[place, widest]:.0%} from {names[widest]} = {cell}"
            note = f"{'tied, ' if tied else ''}{cause}"
            lines.append(f"{row:>8}  {distance:>9.4g}  {share:>6.1%}  {target}  ({note})")
        if self.unlisted:
            lines.append(f"and {self.unlisted:,} more tied rows")
        return "\n".join(lines)


class Voters(NamedTuple):
    ids: Array
    distances: Array
    shares: Array
    is_tied: Array
    unlisted: int

    @staticmethod
    def joined(parts: list["Voters"]) -> "Voters":
        *columns, unlisted = zip(*parts, strict=True)
        return Voters._make([*map(np.concatenate, columns), sum(unlisted)])

    def frame(self, targets: Array) -> pl.DataFrame:
        listed = targets.tolist() if targets.dtype == object else targets
        columns = {"row": self.ids, "distance": self.distances, "share": self.shares}
        return pl.DataFrame({**columns, "target": listed, "tied": self.is_tied}, strict=False)


def find_voters(model: Any, point: Array, vote_sizes: Array) -> Voters:
    """Count one query's vote with a column for each neighbour, which gives their shares."""
    index, k = model.index_, model.n_neighbors
    nearest = index._nearest(point, min(k + 1, len(index)))[0][0]
    stretch = 1 + TIE_TOLERANCE
    found = index._within(point, nearest[-1] * stretch)
    places = np.arange(len(found.ids))
    ballots = Ballots(places[:, None].astype(np.int32), vote_sizes[found.ids, None])
    poll = model._poll(Neighbourhoods(found.starts, found.distances, places))
    votes = add_up(Count(ballots, poll, k).election(k, model.weights), len(places))[0][0]
    seated = np.count_nonzero(found.distances <= nearest[k - 1] * stretch)
    is_tied = (found.distances * stretch >= nearest[k - 1]) & (seated > k)
    listed = min(seated, k + MOST_TIED_LISTED)
    columns = found.ids, found.distances, votes / (votes.sum() or 1), is_tied
    ids, distances, shares, tied = (column[:listed] for column in columns)
    return Voters(ids, distances, shares, tied, int(seated - listed))


def distance_parts(embedding: Embedding, query: Values, voters: Values, distances: Array) -> Array:
    """Divide each voter's distance among the columns, in the order of `Values`."""
    gaps = embedding.encoder.points(voters) - embedding.encoder.points(query)
    projected, p = embedding.project(gaps), embedding.encoder.p
    # A norm is the dot product of the gap and the norm's gradient, which gives each axis a term.
    relative = abs(projected) / np.where(distances > 0, distances, 1)[:, None]
    slopes = np.sign(projected) * (relative ** (p - 1) if p < np.inf else relative >= 1)
    if p == np.inf:
        slopes /= abs(slopes).sum(axis=1, keepdims=True).clip(1)
    terms = gaps * (slopes if embedding.projection is None else slopes @ embedding.projection.T)
    return np.array([np.bincount(embedding.encoder.owners, row) for row in terms])
