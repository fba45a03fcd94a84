"""A recipe: every choice that makes a model of a table. Fitting one learns its statistics."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from nearkin._runtime.jit import Array
from nearkin.metrics.names import POWERS
from nearkin.models.classifiers import KNeighborsClassifier
from nearkin.models.regressors import KNeighborsRegressor
from nearkin.models.targets import class_weights
from nearkin.reduce.products import project
from nearkin.tables.encoding import Encoder, Values
from nearkin.tables.projection import learn_projections


class Space(NamedTuple):
    """The choices that decide who is whose neighbour."""

    scaling: str
    metric: str
    projection: str


class Voting(NamedTuple):
    """The choices that one search can serve all of."""

    class_weight: Any
    weights: Any
    n_neighbors: int


class Task(NamedTuple):
    """Rows and their targets: numbers or, if there are `classes`, places among those."""

    values: Values
    targets: Array
    groups: Array | None
    classes: Array | None
    n_jobs: int | None
    device: str
    records: Array | None = None  # the same number for rows that are repeats, or share an id

    def take(self, rows: Array) -> "Task":
        return self._replace(
            values=self.values.take(rows),
            targets=self.targets[rows],
            groups=None if self.groups is None else self.groups[rows],
            records=None if self.records is None else self.records[rows],
        )

    def by_code(self, class_weight: Any) -> Any:
        """Restate weights that are given by label for the classes' places."""
        if not isinstance(class_weight, Mapping) or self.classes is None:
            return class_weight
        weights = class_weights(class_weight, self.classes, np.ones(len(self.classes)))
        return dict(enumerate(weights))

    @property
    def size(self) -> int:
        return len(self.targets)

    @property
    def strata(self) -> Array | None:
        return None if self.classes is None else self.targets


class Embedding(NamedTuple):
    encoder: Encoder
    projection: Array | None

    @staticmethod
    def learn(task: Task, space: Space) -> tuple["Embedding", Array]:
        """Return the embedding that these rows define, and their points."""
        return next(Embedding.learn_each(task, [space]))

    @staticmethod
    def learn_each(task: Task, spaces: list[Space]) -> Iterator[tuple["Embedding", Array]]:
        """Do `learn` for spaces of one scaling. They share the steps that they have in common."""
        scaled = Encoder.learn(task.values, spaces[0].scaling, 2.0)
        for metric, alike in groupby(spaces, attrgetter("metric")):
            encoder, names = replace(scaled, p=POWERS[metric]), [each.projection for each in alike]
            points = encoder.points(task.values)
            for projection in learn_projections(names, points, task.targets, task.n_jobs):
                embedding = Embedding(encoder, projection)
                yield embedding, embedding.project(points)

    def points(self, values: Values) -> Array:
        return self.project(self.encoder.points(values))

    def project(self, points: Array) -> Array:
        if self.projection is None:
            return points
        return project(points, np.zeros(points.shape[1]), self.projection, np.float64, 1)


def fit_voters(task: Task, points: Array, metric: str, voting: Voting) -> Any:
    """Fit the plain estimator. It knows all the classes, even those that these rows lack."""
    options = {
        "weights": voting.weights,
        "metric": metric,
        "n_jobs": task.n_jobs,
        "device": task.device,
    }
    k = min(voting.n_neighbors, task.size)
    if task.classes is None:
        return KNeighborsRegressor(k, **options).fit(points, task.targets)
    model = KNeighborsClassifier(k, class_weight=task.by_code(voting.class_weight), **options)
    return model.partial_fit(points, task.targets, np.arange(len(task.classes)))
