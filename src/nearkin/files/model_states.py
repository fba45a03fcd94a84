"""What defines each kind of model, as plain data.

No state holds a tree, a code or any other layout. Restoring passes the stored rows through the same
checks and builders as a fit, so a file can hand a kernel nothing that a caller could not.
"""

import dataclasses
import inspect
import warnings
from collections.abc import Callable
from importlib import import_module
from typing import Any, TypeAlias

import numpy as np

from nearkin.search.index import Index

State: TypeAlias = dict[str, Any]

# These only steer a later fit, so a model is whole without them.
FIT_ONLY = ("cv", "scoring", "random_state", "callback")
TABLE_REPORT = (
    "n_features_in_", "score_", "score_error_", "baseline_", "n_scored_", "contrast_", "trials_",
    "k_scores_", "recall_", "errors_",
)  # fmt: skip


def state_of(model: Any) -> State:
    name = type(model).__name__
    if name not in KINDS or type(model) is not _public_class(name):
        raise ValueError(f"Only nearkin's own models can be saved, not a {name}.")
    if hasattr(model, "get_params"):
        import_module("sklearn.utils.validation").check_is_fitted(model)
    return {"class": name, **KINDS[name][0](model)}


def restore(state: State) -> Any:
    rebuild = KINDS[state["class"]][1]
    return rebuild(_public_class(state["class"]), state)


def _public_class(name: str) -> Any:
    return getattr(import_module("nearkin"), name)


def _params(model: Any) -> State:
    """Describe the constructor's arguments. A splitter from scikit-learn goes by its own."""
    params, splitter = model.get_params(deep=False), None
    if type(cv := params.get("cv")).__module__ == "sklearn.model_selection._split":
        names = inspect.signature(type(cv)).parameters
        arguments = {name: getattr(cv, name, NotImplemented) for name in names}
        if all(isinstance(value, int | float | None) for value in arguments.values()):
            splitter, params["cv"] = [type(cv).__name__, arguments], None
    for name in FIT_ONLY:
        if not isinstance(params.get(name), int | np.integer | str | list | tuple | None):
            message = f"{name}={params.pop(name)!r} is not data, so it is not saved. Predictions are unaffected."
            warnings.warn(message, stacklevel=5)
    return {"params": params, "splitter": splitter}


def _construct(cls: Any, state: State) -> Any:
    model = cls(**state["params"])
    if state["splitter"]:
        name, arguments = state["splitter"]
        splitters = import_module("sklearn.model_selection._split")
        if name not in splitters.__all__ or not hasattr(getattr(splitters, name), "split"):
            raise ValueError(f"Unknown splitter {name!r}.")
        model.cv = getattr(splitters, name)(**arguments)
    return model


def _index_state(index: Index) -> State:
    store, metric = index._store, index.metric
    if metric.name == "callable":
        raise ValueError("A model file holds only data, and a callable metric is code. Use pickle.")
    options = {"metric": metric.name, "metric_params": metric.params, "algorithm": store.algorithm}
    rows, ids = store.contents()
    return {
        "rows": rows,
        "ids": ids,
        "next_id": store.next_id,
        "options": options,
        "n_jobs": store.n_jobs,
    }


def _restore_index(cls: Any, state: State) -> Any:
    return cls.with_ids(
        state["rows"], state["ids"], state["next_id"], n_jobs=state["n_jobs"], **state["options"]
    )


def _tree_state(tree: Any) -> State:
    return {"split": tree.split, **_index_state(tree._index)}


def _restore_tree(cls: Any, state: State) -> Any:
    options = state["options"]
    p = options["metric_params"].get("p", 2)
    return cls(state["rows"], state["split"], metric=options["metric"], p=p, n_jobs=state["n_jobs"])


def _neighbors_state(model: Any) -> State:
    index = _index_state(model.index_)
    state = {**_params(model), "rows": index["rows"], "options": index["options"]}
    state["feature_names"] = getattr(model, "feature_names_in_", None)
    if hasattr(model, "_training_targets"):
        state["targets"], state["sample_weight"] = model._training_targets()
    if hasattr(model, "classes_"):
        state["classes"] = model._classes
    return state


def _restore_neighbors(cls: Any, state: State) -> Any:
    model = _construct(cls, state)
    given = {name: getattr(model, name) for name in ("p", *state["options"])}
    model.set_params(p=None, **state["options"])  # the metric as it was fitted
    if "classes" in state:
        classes = state["classes"]
        outputs = [own[codes] for own, codes in zip(classes, state["targets"].T, strict=True)]
        labels, declared = (
            (outputs[0], classes[0]) if len(outputs) == 1 else (np.column_stack(outputs), classes)
        )
        model.partial_fit(state["rows"], labels, declared, state["sample_weight"])
    elif "targets" in state:
        model.fit(state["rows"], state["targets"], state["sample_weight"])
    else:
        model.fit(state["rows"])
    if state["feature_names"] is not None:
        model.feature_names_in_ = state["feature_names"]
    return model.set_params(**given)


def _search_state(model: Any) -> State:
    results = model.cv_results_
    scores = np.column_stack(
        [results[f"split{fold}_test_score"] for fold in range(model.n_splits_)]
    )
    return {
        **_params(model),
        "candidates": results["params"],
        "scores": scores,
        "best": state_of(model.best_estimator_),
    }


def _restore_search(cls: Any, state: State) -> Any:
    model = _construct(cls, state)
    model._record(state["candidates"], state["scores"], restore(state["best"]))
    return model


def _table_state(model: Any) -> State:
    task, (encoder, projection) = model._task, model._embedding
    report = {name: getattr(model, name) for name in TABLE_REPORT if hasattr(model, name)}
    return {
        **_params(model),
        "columns": [dataclasses.asdict(column) for column in model._schema.columns],
        "left_out": model.left_out_,
        "numbers": task.values.numbers,
        "codes": task.values.codes,
        "targets": task.targets,
        "classes": task.classes,
        "encoder": dataclasses.asdict(encoder),
        "projection": projection,
        "space": model._space._asdict(),
        "voting": model._voting._asdict(),
        "scoring": model.scoring_ if isinstance(model.scoring_, str) else "custom score",
        "report": report,
    }


def _restore_table(cls: Any, state: State) -> Any:
    # Imported here, so that loading an index needs neither polars nor scikit-learn.
    from nearkin.tables.cells import Spelling
    from nearkin.tables.columns import Column
    from nearkin.tables.encoding import Encoder, Values
    from nearkin.tables.recipes import Embedding, Space, Task, Voting
    from nearkin.tables.schema import Schema

    model = _construct(cls, state)
    columns = [
        Column(each["name"], Spelling(**each["spelling"]), each["levels"])
        for each in state["columns"]
    ]
    values = Values(state["numbers"], state["codes"])
    task = Task(values, state["targets"], None, state["classes"], model.n_jobs)
    embedding = Embedding(Encoder(**state["encoder"]), state["projection"])
    choices = Space(**state["space"]), Voting(**state["voting"])
    model._assemble(
        Schema(columns, state["left_out"]), task, embedding, *choices, embedding.points(values)
    )
    report = {name: value for name, value in state["report"].items() if name in TABLE_REPORT}
    vars(model).update(report, scoring_=state["scoring"])
    return model


NEIGHBORS = (
    "NearestNeighbors", "KNeighborsClassifier", "KNeighborsRegressor", "KNeighborsTransformer",
    "RadiusNeighborsClassifier", "RadiusNeighborsRegressor", "RadiusNeighborsTransformer",
)  # fmt: skip
KINDS: dict[str, tuple[Callable[[Any], State], Callable[[Any, State], Any]]] = {
    "Index": (_index_state, _restore_index),
    "KDTree": (_tree_state, _restore_tree),
    **dict.fromkeys(NEIGHBORS, (_neighbors_state, _restore_neighbors)),
    **dict.fromkeys(
        ("KNeighborsClassifierCV", "KNeighborsRegressorCV"), (_search_state, _restore_search)
    ),
    **dict.fromkeys(("TableClassifier", "TableRegressor"), (_table_state, _restore_table)),
}
