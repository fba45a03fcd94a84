"""Choosing a recipe by cross-validation, and estimating how well the choice will do."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nearkin._runtime.jit import Array
from nearkin._runtime.pool import run_all
from nearkin.models.counting import Count
from nearkin.models.folds import Fold
from nearkin.search.collectors import NO_IDS
from nearkin.tables.assessment import Examiner, Votes
from nearkin.tables.encoding import Encoder
from nearkin.tables.menu import Menu, possible_projections
from nearkin.tables.recipes import Embedding, Space, Task, Voting, fit_voters
from nearkin.tables.splitting import cut_folds, sample_of, sample_rows

MOST_FOR_NESTING = 3_000  # rows; above, one fold is held out instead of each in turn
MOST_FOR_SPACES = 8_000  # rows on which scalings, metrics and projections are compared
MOST_FOR_VOTING = 50_000  # rows on which k and the weights are then chosen
MOST_HELD_OUT = 50_000
MANY_AXES = 20
NEAR_EQUAL = 0.25  # standard errors


class Trial(NamedTuple):
    """The out-of-fold score of each way of voting in one space."""

    space: Space
    scores: dict[int, float]  # by place in the menu
    error: float  # the standard error of the best


class Choice(NamedTuple):
    space: Space
    voting: Voting
    trials: list[Trial]  # the last is the one that chose the voting

    def candidates(self, menu: Menu) -> list[dict[str, Any]]:
        return [
            {**trial.space._asdict(), **menu.votings[place]._asdict(), "score": score}
            for trial in self.trials
            for place, score in trial.scores.items()
        ]

    def k_scores(self, menu: Menu) -> dict[int, float]:
        """Return the score of each k, the other choices being as made."""
        scores = {}
        for place, score in self.trials[-1].scores.items():
            voting = menu.votings[place]
            if voting == self.voting._replace(n_neighbors=voting.n_neighbors):
                scores[voting.n_neighbors] = score
        return dict(sorted(scores.items()))


def choose(task: Task, menu: Menu, tick: Callable[[], object]) -> Choice:
    """Compare scalings and metrics, then projections of the best, then votings on more rows."""
    sample = sample_of(task, MOST_FOR_SPACES, menu.seed)
    folds = cut_folds(sample, menu.folds, menu.seed)
    projections = menu.projections
    if projections is None:
        is_wide = len(Encoder.learn(sample.values, "none", 2).owners) >= MANY_AXES
        projections = possible_projections(task) if is_wide else ["none"]

    trials: list[Trial] = []
    for scaling in menu.scalings:
        spaces = [Space(scaling, metric, projections[0]) for metric in menu.metrics]
        trials += _try(sample, folds, spaces, menu)
        tick()
    scaling = _simplest_good(trials)[0].space.scaling
    if spaces := [Space(scaling, menu.metrics[0], name) for name in projections[1:]]:
        trials += _try(sample, folds, spaces, menu)
    tick()
    last = _simplest_good(trials)[0]
    if task.size > sample.size:  # the best k grows with the rows
        larger = sample_of(task, MOST_FOR_VOTING, menu.seed)
        last = _try(larger, cut_folds(larger, menu.folds, menu.seed), [last.space], menu)[0]
    else:
        trials.remove(last)
    return Choice(last.space, menu.votings[_simplest_good([last])[1]], [*trials, last])


def choose_and_test(
    task: Task, menu: Menu, progress: Callable[[float], object]
) -> tuple[Choice, Array, Votes]:
    """Return a choice, some rows, and votes on them from choices and fits that never saw them."""
    outer = cut_folds(task, menu.folds, menu.seed)
    if task.size > MOST_FOR_NESTING:
        train, test = outer[0]
        outer = [(train, test[sample_rows(task.take(test), MOST_HELD_OUT, menu.seed)])]
    rounds = len(outer) + 1 if len(outer) > 1 else 1.5  # a large table's last steps take longer
    expected, done = rounds * (len(menu.scalings) + 1), itertools.count(1)

    def tick() -> None:
        progress(min(next(done) / expected, 1.0))

    def try_on_unseen(train: Array, test: Array) -> tuple[Choice, Votes]:
        seen = task.take(train)
        choice = choose(seen, menu, tick)
        embedding, points = Embedding.learn(seen, choice.space)
        model = fit_voters(seen, points, choice.space.metric, choice.voting)
        keep_shares = Examiner(task, menu.scoring).needs_shares
        return choice, Votes.of(model, embedding, task.values.take(test), keep_shares)

    choices, parts = zip(*itertools.starmap(try_on_unseen, outer), strict=True)
    choice = choose(task, menu, tick) if len(outer) > 1 else choices[0]
    return choice, np.concatenate([test for _, test in outer]), Votes.joined(list(parts))


def _try(task: Task, folds: list[Fold], spaces: list[Space], menu: Menu) -> list[Trial]:
    """Try spaces of one scaling."""
    fewest = min(len(train) for train, _ in folds)
    least_k = min(voting.n_neighbors for voting in menu.votings)
    most_k = max(fewest, least_k)
    places = [at for at, voting in enumerate(menu.votings) if voting.n_neighbors <= most_k]
    examiner = Examiner(task.take(np.concatenate([test for _, test in folds])), menu.scoring)
    votings = [menu.votings[place] for place in places]
    largest_k = min(max(voting.n_neighbors for voting in votings), fewest)

    def vote_on(train: Array, test: Array) -> list[list[Votes]]:
        seen, unseen = task.take(train), task.values.take(test)

        def vote_in(space: Space, learnt: tuple[Embedding, Array]) -> list[Votes]:
            embedding, points = learnt
            model = fit_voters(seen, points, space.metric, votings[0])
            count = model._count(model._queries(embedding.points(unseen)), largest_k)
            return _vote_all_ways(task, model, count, votings, examiner.needs_shares)

        return list(map(vote_in, spaces, Embedding.learn_each(seen, spaces)))

    def score(space: Space, *by_fold: list[Votes]) -> Trial:
        votes = [Votes.joined(list(parts)) for parts in zip(*by_fold, strict=True)]
        scores = np.nan_to_num([examiner.score(each) for each in votes], nan=-np.inf)
        error = examiner.standard_error(votes[scores.argmax()], menu.seed, resamples=12)
        return Trial(space, dict(zip(places, scores.tolist(), strict=True)), error)

    return list(map(score, spaces, *itertools.starmap(vote_on, folds)))


def _vote_all_ways(
    task: Task, model: Any, count: Count, votings: list[Voting], keep_shares: bool
) -> list[Votes]:
    """Count the result of one search in each way."""
    rules = [rule for rule, _ in itertools.groupby(voting.class_weight for voting in votings)]
    models = [model, *(model._reweighted(task.by_code(rule)) for rule in rules[1:])]

    def vote(voting: Voting) -> Votes:
        election = count.election(min(voting.n_neighbors, count.largest_k), voting.weights)
        outcomes, totals = models[rules.index(voting.class_weight)]._decide(
            election, NO_IDS, keep_shares
        )
        return Votes(outcomes, totals if keep_shares else np.empty(0))

    return run_all(vote, votings, task.n_jobs if len(count.poll.voters.starts) > 500 else 1)


def _simplest_good(trials: list[Trial]) -> tuple[Trial, int]:
    """Return the first trial and voting whose score is nearly the best."""
    best = max(trials, key=lambda trial: max(trial.scores.values()))
    enough = max(best.scores.values()) - NEAR_EQUAL * np.nan_to_num(best.error)
    return next(
        (trial, place)
        for trial in trials
        for place, score in trial.scores.items()
        if score >= enough
    )
