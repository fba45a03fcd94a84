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
    "score_", "score_error_", "baseline_", "n_scored_", "grouped_by_", "not_grouped_by_",
    "contrast_", "trials_", "k_scores_", "recall_", "errors_", "scored_", "source_",
)  # fmt: skip
PCA_RESULTS = (
    "components_", "explained_variance_", "explained_variance_ratio_", "singular_values_", "mean_",
    "n_components_", "n_samples_", "noise_variance_",
)  # fmt: skip
MAP_RESULTS = ("embedding_", "kl_divergence_", "n_iter_", "learning_rate_")
CUSTOM_SCORE = "custom score"  # stands for a callable scorer
COLUMNS = ("n_features_in_", "feature_names_in_")


def state_of(model: Any) -> State:
    model = _local(model)
    name = type(model).__name__
    if name not in KINDS or type(model) is not _public_class(name):
        raise ValueError(f"Only nearkin's own models can be saved, not a {name}.")
    if hasattr(model, "get_params"):
        import_module("sklearn.utils.validation").check_is_fitted(model)
    return {"class": name, **KINDS[name][0](model)}


def _local(model: Any) -> Any:
    """A file holds its rows, so those of a sharded index have to be fetched."""
    return model.gathered() if hasattr(model, "gathered") else model


def restore(state: State, device: str) -> Any:
    rebuild = KINDS[state["class"]][1]
    return rebuild(_public_class(state["class"]), {**state, "device": device})


def _public_class(name: str) -> Any:
    return getattr(import_module("nearkin"), name)


def _params(model: Any) -> State:
    """Describe the constructor's arguments. A splitter from scikit-learn goes by its own."""
    params, splitter = model.get_params(deep=False), None
    params.pop("device", None)
    if type(cv := params.get("cv")).__module__ == "sklearn.model_selection._split":
        names = inspect.signature(type(cv)).parameters
        settings = {**getattr(cv, "cvargs", {}), **vars(cv)}  # a repeating one nests some
        arguments = {name: settings.get(name, NotImplemented) for name in names}
        if all(isinstance(value, int | float | np.ndarray | None) for value in arguments.values()):
            splitter, params["cv"] = [type(cv).__name__, arguments], None
    for name in FIT_ONLY:
        if not isinstance(params.get(name), int | np.integer | str | list | tuple | None):
            message = f"{name}={params.pop(name)!r} is not data, so it is not saved."
            warnings.warn(message, stacklevel=5)
    output = getattr(model, "_sklearn_output_config", {}).get("transform")
    return {"params": params, "splitter": splitter, "output": output}


def _construct(cls: Any, state: State) -> Any:
    model = cls(**state["params"])
    if hasattr(model, "device"):
        model.device = state["device"]
    if state["splitter"]:
        name, arguments = state["splitter"]
        splitters = import_module("sklearn.model_selection._split")
        if not hasattr(getattr(splitters, name), "get_n_splits"):
            raise ValueError(f"Unknown splitter {name!r}.")
        model.cv = getattr(splitters, name)(**arguments)
    return model.set_output(transform=state["output"]) if state["output"] else model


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
    options = {"device": state["device"], "n_jobs": state["n_jobs"], **state["options"]}
    return cls._with_ids(state["rows"], state["ids"], state["next_id"], **options)


def _tree_state(tree: Any) -> State:
    return {"split": tree.split, **_index_state(tree._index)}


def _restore_tree(cls: Any, state: State) -> Any:
    options = state["options"]
    p = options["metric_params"].get("p", 2)
    return cls(state["rows"], state["split"], metric=options["metric"], p=p, n_jobs=state["n_jobs"])


def _neighbors_state(model: Any) -> State:
    index = _index_state(_local(model.index_))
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
    model._record(state["candidates"], state["scores"], restore(state["best"], model.device))
    return model


def _table_state(model: Any) -> State:
    task, (encoder, projection) = model._task, model._embedding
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
        "scoring": model.scoring_ if isinstance(model.scoring_, str) else CUSTOM_SCORE,
        "fitted": _attributes(model, TABLE_REPORT),
    }


def _restore_table(cls: Any, state: State) -> Any:
    # Imported here, so that loading an index needs neither polars nor scikit-learn.
    from nearkin.tables.cells import Spelling
    from nearkin.tables.columns import Column
    from nearkin.tables.encoding import Encoder, Values
    from nearkin.tables.recipes import Embedding, Space, Task, Voting
    from nearkin.tables.schema import Schema

    model = _with_attributes(cls, state, TABLE_REPORT)
    columns = [
        Column(each["name"], Spelling(**each["spelling"]), each["levels"])
        for each in state["columns"]
    ]
    values = Values(state["numbers"], state["codes"])
    task = Task(values, state["targets"], None, state["classes"], model.n_jobs, model.device)
    embedding = Embedding(Encoder(**state["encoder"]), state["projection"])
    choices = Space(**state["space"]), Voting(**state["voting"])
    model._assemble(
        Schema(columns, state["left_out"]), task, embedding, *choices, embedding.points(values)
    )
    model.scoring_ = state["scoring"]
    return model


def _attributes(model: Any, names: tuple[str, ...]) -> State:
    return {name: getattr(model, name) for name in (*names, *COLUMNS) if hasattr(model, name)}


def _with_attributes(cls: Any, state: State, names: tuple[str, ...]) -> Any:
    model = _construct(cls, state)
    vars(model).update(
        {name: state["fitted"][name] for name in (*names, *COLUMNS) if name in state["fitted"]}
    )
    return model


def _pca_state(model: Any) -> State:
    moments = model._stream and model._stream.moments_to_save(model.n_jobs)
    return {**_params(model), "fitted": _attributes(model, PCA_RESULTS), "moments": moments}


def _restore_pca(cls: Any, state: State) -> Any:
    model = _with_attributes(cls, state, PCA_RESULTS)
    if model.components_.shape != (model.n_components_, len(model.mean_)):
        raise ValueError("The components do not match the mean.")
    if state["moments"] is not None:
        moments = import_module("nearkin.reduce.products").Moments(*state["moments"])
        model._stream = import_module("nearkin.reduce.stream").Stream(moments)
    return model


def _map_state(model: Any) -> State:
    return {
        **_params(model),
        "fitted": _attributes(model, MAP_RESULTS),
        "index": _index_state(model._index),
    }


def _restore_map(cls: Any, state: State) -> Any:
    model = _with_attributes(cls, state, MAP_RESULTS)
    options = {"device": model.device, "n_jobs": model.n_jobs, **state["index"]["options"]}
    model._index = Index(state["index"]["rows"], **options)
    rows, dimensions = model.embedding_.shape
    if (
        rows != len(model._index)
        or not 1 <= dimensions <= 3
        or not (abs(model.embedding_) < 1e12).all()
    ):
        raise ValueError("The map does not match its rows.")
    return model


NEIGHBORS = (
    "NearestNeighbors", "KNeighborsClassifier", "KNeighborsRegressor", "KNeighborsTransformer",
    "RadiusNeighborsClassifier", "RadiusNeighborsRegressor", "RadiusNeighborsTransformer",
)  # fmt: skip
KINDS: dict[str, tuple[Callable[[Any], State], Callable[[Any, State], Any]]] = {
    "Index": (_index_state, _restore_index),
    "PCA": (_pca_state, _restore_pca),
    "TSNE": (_map_state, _restore_map),
    "KDTree": (_tree_state, _restore_tree),
    **dict.fromkeys(NEIGHBORS, (_neighbors_state, _restore_neighbors)),
    **dict.fromkeys(
        ("KNeighborsClassifierCV", "KNeighborsRegressorCV"), (_search_state, _restore_search)
    ),
    **dict.fromkeys(("TableClassifier", "TableRegressor"), (_table_state, _restore_table)),
}
