"""What the table models share: fitting, predicting, explaining and summing up."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Self

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.validation import check_is_fitted

from nearkin._runtime.jit import Array
from nearkin._runtime.pool import check_n_jobs
from nearkin.models.targets import as_targets, number_labels
from nearkin.search.planner import check_device
from nearkin.tables.assessment import Examiner, Votes, distance_contrast, error_bound
from nearkin.tables.encoding import Values
from nearkin.tables.explanation import Explanation, Voters, distance_parts, find_voters
from nearkin.tables.frames import as_columns, as_series, cut, is_pandas
from nearkin.tables.menu import make_menu
from nearkin.tables.names import Names
from nearkin.tables.recipes import Embedding, Space, Task, Voting, fit_voters
from nearkin.tables.records import Records, find_records
from nearkin.tables.schema import Schema
from nearkin.tables.tuning import choose_and_test
from nearkin.tables.wording import Line, listing, recall_line, score_lines, titled

FEWEST_ROWS = 4
LOW_CONTRAST = 1.5
MANY_COLUMNS = 10


class TableModel(BaseEstimator):  # type: ignore[misc]
    n_neighbors: Any
    weights: Any
    metric: Any
    scaling: Any
    projection: Any
    scoring: Any
    cv: int
    ignore: Collection[str]
    categorical: Collection[str]
    keep: Collection[str]
    random_state: Any
    n_jobs: int | None
    device: str
    grouped_by_: Sequence[str] = ()
    not_grouped_by_: Sequence[str] = ()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.categorical = tags.input_tags.string = True
        return tags

    def fit(
        self,
        X: Any,
        y: Any,
        groups: Any = None,
        *,
        progress: Callable[[float], object] | None = None,
    ) -> Self:
        """Choose a model by cross-validation, score it on rows that had no say, and fit it.

        Parameters
        ----------
        X : pandas or polars frame, 2-D array, or list of dicts
        y : array-like of shape (n_rows,), or the name of a column of X
        groups : array-like of shape (n_rows,), or the name of a column of X, optional
            Rows of one group, such as one patient's visits, stay together in every split.
        progress : callable, optional
            Called now and then with the share of the work that is done.
        """
        check_n_jobs(self.n_jobs)
        check_device(self.device)
        table = as_columns(X)
        count = len(next(iter(table.values())))
        y, groups = (
            table.pop(Names(table).find(given)) if isinstance(given, str) else given
            for given in (y, groups)
        )
        if count < FEWEST_ROWS:
            raise ValueError(f"A model needs at least {FEWEST_ROWS} rows, got {count} sample(s).")
        targets = as_targets(y, count, type(self).__name__)
        if targets.size != count:
            raise ValueError(f"y must be one column, got shape {targets.shape}.")
        targets, classes = self._read_targets(targets.ravel())
        lists = (
            [given] if isinstance(given, str) else given
            for given in (self.ignore, self.categorical, self.keep)
        )
        ignore, categorical, keep = lists
        target = _column_of(y, table)
        schema, values = Schema.learn(table, ignore, categorical, keep, target)
        numbered = _number_groups(groups, count)
        task = Task(values, targets, numbered, classes, self.n_jobs, self.device)
        exempt = [target, *(Names(table).find(str(name)) for name in keep)]
        records = find_records(values, task.strata, table, exempt) if groups is None else Records()
        task = task._replace(records=records.numbers)
        scoring = self.scoring or self._usual_scoring(task)
        menu = make_menu(self.get_params(deep=False), task, self._class_weights(task), scoring)
        choice, tested, votes = choose_and_test(task, menu, progress or (lambda _: None))
        embedding, points = Embedding.learn(task, choice.space)
        self._assemble(schema, task, embedding, choice.space, choice.voting, points)

        examiner = Examiner(task.take(tested), menu.scoring)
        self.n_features_in_, self.grouped_by_ = len(table), list(records.grouped_by)
        self.not_grouped_by_ = list(records.not_grouped_by)
        self.scoring_, self.score_ = menu.scoring, examiner.score(votes)
        self.score_error_ = examiner.standard_error(votes, menu.seed)
        self.baseline_, self.n_scored_ = examiner.baseline(task), len(tested)
        self.contrast_ = distance_contrast(self.estimator_.index_, points)
        self.trials_, self.k_scores_ = choice.candidates(menu), choice.k_scores(menu)
        self.scored_ = self._as_targets(targets[tested]), self._as_targets(votes.outcomes[:, 0])
        self._review(targets[tested], votes.outcomes[:, 0])
        self.__dict__.pop("source_", None)  # the command line's note of the last fit's file
        return self

    def _assemble(
        self,
        schema: Schema,
        task: Task,
        embedding: Embedding,
        space: Space,
        voting: Voting,
        points: Array,
    ) -> None:
        """Set what prediction needs. Loading a saved model ends here too."""
        self.estimator_ = fit_voters(task, points, space.metric, voting)
        self._schema, self._embedding = schema, embedding
        self._task = task._replace(groups=None, records=None)
        self._space, self._voting = space, voting
        self.best_params_ = {**space._asdict(), **voting._asdict()}
        self.columns_ = {column.name: column.kind for column in schema.columns}
        self.left_out_ = schema.left_out
        if task.classes is None:
            del self.best_params_["class_weight"]
        else:
            self.classes_ = task.classes

    def _read_targets(self, targets: Array) -> tuple[Array, Array | None]:
        raise NotImplementedError

    def _usual_scoring(self, task: Task) -> str:
        raise NotImplementedError

    def _class_weights(self, task: Task) -> list[Any]:
        return [None]

    def _review(self, truth: Array, outcomes: Array) -> None:
        """Keep what else the out-of-fold outcomes tell."""
        raise NotImplementedError

    def _read(self, X: Any) -> Values:
        check_is_fitted(self)
        table = as_columns(X)
        is_list_of_rows = isinstance(X, list) and not isinstance(X[0], dict)
        is_unnamed = is_list_of_rows or isinstance(X, np.ndarray)
        if is_unnamed and len(table) != self.n_features_in_:
            raise ValueError(
                f"X has {len(table)} features, but the model is expecting {self.n_features_in_}."
            )
        return self._schema.read(table)

    def _votes(self, values: Values, keep_shares: bool = False) -> Votes:
        if not values.size:
            return Votes(self._task.targets[:0, None], np.empty((0, self.estimator_._columns)))
        return Votes.of(self.estimator_, self._embedding, values, keep_shares)

    def _as_targets(self, outcomes: Array) -> Array:
        return outcomes if self._task.classes is None else self._task.classes[outcomes]

    def predict(self, X: Any) -> Array:
        """Return one prediction for each row. Columns are found by name, and others ignored."""
        return self._as_targets(self._votes(self._read(X)).outcomes[:, 0])

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy, or R². As in `fit`, y may name a column of X."""
        check_is_fitted(self)
        if isinstance(y, str):
            table = as_columns(X)
            y = table[Names(table).find(y)]
        measure = r2_score if self._task.classes is None else accuracy_score
        return float(measure(y, self.predict(X), sample_weight=sample_weight))

    def explain(self, rows: Any) -> list[Explanation]:
        """Return an `Explanation` for each row of a table."""
        values, task, schema = self._read(rows), self._task, self._schema
        if not values.size:
            return []
        predictions = self._as_targets(self._votes(values).outcomes[:, 0])
        if task.classes is None:
            vote_sizes, reach = np.ones(task.size), error_bound(self.errors_, 0.9)
        else:
            vote_sizes, reach = self.estimator_._candidates.weights[task.targets], None
        found, parts = [], []
        for number in range(values.size):
            query = values.take(slice(number, number + 1))
            voters = find_voters(self.estimator_, self._embedding.points(query), vote_sizes)
            theirs = task.values.take(voters.ids)
            parts.append(distance_parts(self._embedding, query, theirs, voters.distances))
            found.append(voters)

        # A frame costs by its columns, so those of all the rows are made as one, and then cut.
        everyone = Voters.joined(found)
        in_table_order = np.concatenate(parts)[:, schema.stored_places]
        frames = (
            everyone.frame(self._as_targets(task.targets[everyone.ids])),
            schema.show(task.values.take(everyone.ids)),
            pl.DataFrame(in_table_order, list(self.columns_), orient="row"),
        )
        sizes = [len(voters.ids) for voters in found]
        who, cells, shares = (cut(frame, sizes, is_pandas(rows)) for frame in frames)
        queries = cut(schema.show(values), [1] * values.size, is_pandas(rows))
        intervals = [None if reach is None else (at - reach, at + reach) for at in predictions]
        unlisted = [voters.unlisted for voters in found]
        return list(map(Explanation, predictions, who, cells, shares, queries, unlisted, intervals))

    @property
    def notes_(self) -> list[str]:
        """What a user should know before trusting the model."""
        notes = []
        if self.score_ - 2 * self.score_error_ <= self.baseline_:
            notes.append("The score is not clearly better than always guessing.")
        if self.grouped_by_:
            notes.append(
                f"Rows with one {' or '.join(self.grouped_by_)} stayed in one fold, so the score "
                "is for new ids. If later rows will have these same ids, `keep` the column."
            )
        if self.not_grouped_by_:
            notes.append(
                f"Rows with one {' or '.join(self.not_grouped_by_)} could not stay in one fold, so "
                "the score may not hold for new ids."
            )
        if self._task.classes is not None:
            lone = self._task.classes[np.bincount(self._task.targets) == 1]
            if len(lone):
                names = listing(list(map(str, lone)))
                notes.append(
                    f"A class of a single row may be mistyped, and cannot be scored: {names}."
                )
        if self.contrast_ < LOW_CONTRAST and len(self.columns_) >= MANY_COLUMNS:
            notes.append(
                f"A typical row is only {self.contrast_:.2f} times as far as the nearest one: with "
                "so many columns, neighbours mean little. Leave out those that do not matter."
            )
        return notes

    def summary(self) -> str:
        """Describe the columns, the choices and the score in a few lines."""
        return titled(self.summary_lines())

    def summary_lines(self, with_columns: bool = True) -> list[Line]:
        check_is_fitted(self)
        remark = f" on {self.n_scored_:,} rows that had no say in the choice"
        return [
            ("Rows", f"{self._task.size:,}"),
            *(self._schema.lines() if with_columns else []),
            ("Chosen", ", ".join(f"{name}={value}" for name, value in self.best_params_.items())),
            *score_lines(self.scoring_, self.score_, self.score_error_, self.baseline_, remark),
            *([] if self._task.classes is None else [recall_line(self.recall_)]),
            ("Contrast", f"{self.contrast_:.3g}"),
            *(("Note", note) for note in self.notes_),
        ]


def _column_of(y: Any, table: Mapping[str, Any]) -> str | None:
    """Return the column's name if y was taken from the table, and left in it."""
    name = getattr(y, "name", None)
    if isinstance(name, str) and name in table:
        return name if as_series(name, y).equals(as_series(name, table[name])) else None
    return None


def _number_groups(groups: Any, count: int) -> Array | None:
    if groups is None:
        return None
    labels = np.asarray(groups)
    if labels.shape != (count,):
        raise ValueError(f"groups must have shape ({count},), got {labels.shape}.")
    distinct, codes = number_labels(labels, "groups")
    if len(distinct) < 3:
        raise ValueError(f"Choosing and scoring need at least 3 groups, got {len(distinct)}.")
    return codes
