"""A fitted model seen in two of its columns."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse
from sklearn.base import clone
from sklearn.feature_selection import f_classif, f_regression
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from nearkin._runtime.jit import Array
from nearkin.models.base import NeighborsBase
from nearkin.plot.style import (
    INK,
    axes_or_new,
    class_colours,
    class_dots,
    dots,
    finish,
    legend,
    marker,
)
from nearkin.search.sampling import scattered
from nearkin.tables.model import TableModel
from nearkin.tables.names import Names

GRID = 240
MOST_ROWS = 20_000


class View(NamedTuple):
    """Two numeric columns of a model's training rows."""

    model: Any  # the plain estimator
    places: list[int]
    names: list[str]
    points: Array
    scales: Array
    targets: Array | None  # amounts, or places among the classes
    classes: Array | None

    def draw(self, ax: Any) -> list[tuple[Any, str]]:
        rows = np.flatnonzero(~np.isnan(self.points).any(axis=1))
        rows = rows[scattered(len(rows), MOST_ROWS)]
        if self.classes is None or self.targets is None:
            return dots(ax, self.points[rows], None if self.targets is None else self.targets[rows])
        sizes = np.bincount(self.targets, minlength=len(self.classes))
        return class_dots(ax, self.points[rows], self.targets[rows], self.classes, sizes)


def _unwrapped(model: Any) -> tuple[Any, Any]:
    """Return the model that searches, and any steps of a pipeline before it."""
    check_is_fitted(model)
    model, steps = getattr(model, "best_estimator_", model), None
    if isinstance(model, Pipeline):
        model, steps = _unwrapped(model[-1])[0], model[:-1] if len(model) > 1 else None
    if not isinstance(model, TableModel | NeighborsBase):
        raise ValueError(f"This picture needs one of nearkin's models, not {type(model).__name__}.")
    return model, steps


def _view(model: Any, columns: Sequence[str | int] | None) -> View:
    model, steps = _unwrapped(model)
    targets: Array | None
    if isinstance(model, TableModel):
        plain, task, scales = model.estimator_, model._task, model._embedding.encoder.scales
        rows, targets, classes = task.values.numbers, task.targets, task.classes
        names = [column.name for column in model._schema.stored_order[: rows.shape[1]]]
    else:
        plain, rows, classes = model, model.index_.rows, getattr(model, "classes_", None)
        targets = None
        if hasattr(model, "predict"):
            targets = model._training_targets()[0].reshape(len(rows), -1)[:, 0]
        classes = classes[0] if isinstance(classes, list) else classes
        rows = rows.toarray() if issparse(rows) else np.asarray(rows)
        names = list(getattr(model, "feature_names_in_", [f"x{at}" for at in range(rows.shape[1])]))
        if steps and all(hasattr(step, "get_feature_names_out") for step in steps):
            names = list(steps.get_feature_names_out())
        scales = np.ones(len(names))
    if len(names) < 2 or (columns is not None and len(columns) != 2):
        raise ValueError("This picture needs two numeric columns.")
    if columns is None:
        places = _most_telling(rows, targets, classes is not None)
    else:
        find = Names(names).find
        places = [names.index(find(each)) if isinstance(each, str) else each for each in columns]
        if not all(-len(names) <= place < len(names) for place in places):
            raise ValueError(f"The model has {len(names)} numeric columns, so not {list(columns)}.")
    shown = [f"{names[at]}, transformed" if steps else names[at] for at in places]
    points = rows[:, places].astype(float)
    return View(plain, places, shown, points, scales[places], targets, classes)


def _most_telling(rows: Array, targets: Array | None, has_classes: bool) -> list[int]:
    """Pick the column that best predicts the target, then the best of what it leaves unsaid."""
    if targets is None or rows.shape[1] == 2:
        return [0, 1]
    sample = scattered(len(rows), MOST_ROWS)
    with warnings.catch_warnings(action="ignore"):  # of columns that are constant or empty
        centred = np.nan_to_num(rows[sample] - np.nanmean(rows[sample], axis=0, dtype=float))
        test = f_classif if has_classes else f_regression
        first = int(np.nan_to_num(test(centred, targets[sample])[0]).argmax())
        along = centred[:, first] / (np.linalg.norm(centred[:, first]) or 1)
        scores = np.nan_to_num(test(centred - np.outer(along, along @ centred), targets[sample])[0])
    scores[first] = -1
    return [first, int(scores.argmax())]


def decision_regions(model: Any, columns: Sequence[str | int] | None = None, ax: Any = None) -> Any:
    """Shade the class that a fitted classifier gives each point of a plane, under its rows.

    The vote uses the model's settings on these two columns alone; by default, the two that tell
    the classes apart best.
    """
    view = _view(model, columns)
    if view.classes is None or view.targets is None:
        raise ValueError("Decision regions need a classifier.")
    ax, is_whole = axes_or_new(ax), ~np.isnan(view.points).any(axis=1)
    points = view.points[is_whole]
    by_code = dict(enumerate(view.model._candidates.weights[: len(view.classes)]))
    flat = clone(view.model).set_params(class_weight=by_code)
    if view.model.n_features_in_ != 2:
        flat.set_params(metric_params=None)  # they describe other columns
    if hasattr(flat, "radius"):
        reach = f"radius {flat.set_params(outlier_label=-1).radius:g}"
    else:
        reach = f"k = {flat.set_params(n_neighbors=min(flat.n_neighbors, len(points))).n_neighbors}"
    weights = view.model._training_targets()[1]
    flat.fit(points * view.scales, view.targets[is_whole], weights[is_whole])
    low, high = points.min(axis=0), points.max(axis=0)
    margin = np.where(high > low, (high - low) / 20, 1)
    xs, ys = np.linspace(low - margin, high + margin, GRID).T
    with warnings.catch_warnings(action="ignore"):  # that -1 is no class
        winners = flat.predict(np.stack(np.meshgrid(xs, ys), axis=-1).reshape(-1, 2) * view.scales)
    colours = class_colours(np.bincount(view.targets, minlength=len(view.classes)))
    extent = (xs[0], xs[-1], ys[0], ys[-1])
    image = np.where(winners[:, None] < 0, 1.0, colours[winners]).reshape(GRID, GRID, 4)
    ax.imshow(image, extent=extent, origin="lower", aspect="auto", alpha=0.2)
    legend(ax, view.draw(ax))
    return finish(ax, f"Decision regions in two columns, {reach}", *view.names)


def neighbors(
    model: Any, query: Any, columns: Sequence[str | int] | None = None, ax: Any = None
) -> Any:
    """Join one row to its neighbours, which are found in all the columns and shown in two."""
    view, ax, (model, steps) = _view(model, columns), axes_or_new(ax), _unwrapped(model)
    if not isinstance(model, TableModel) and np.ndim(query) != 2:
        query = [query]
    query = steps.transform(query) if steps else query
    if isinstance(model, TableModel):
        values = model._read(query).take(slice(1))
        spot = values.numbers[0]
        spot = np.where(np.isnan(spot), model._embedding.encoder.medians, spot)[view.places]
        ids = view.model.kneighbors(model._embedding.points(values), return_distance=False)[0]
    else:
        find = model.kneighbors if hasattr(model, "kneighbors") else model.radius_neighbors
        spot = np.asarray(query.toarray() if issparse(query) else query, float)[0, view.places]
        ids = find(query)[1][0]
    entries = view.draw(ax)
    for point in view.points[ids]:
        ax.plot(*np.column_stack([spot, point]), color=INK, linewidth=0.7, alpha=0.7)
    ax.scatter(*view.points[ids].T, s=60, facecolors="none", edgecolors=INK)
    ax.scatter(*spot, s=220, marker="*", color=INK, edgecolors="white", zorder=3)
    entries += [(marker(INK, "*", markersize=11), "query"), (marker(INK, mfc="none"), "neighbour")]
    legend(ax, entries)
    return finish(ax, f"A query and its {len(ids)} nearest rows", *view.names)
