"""The sweep's other jobs, which only scikit-learn has too: rarer calls and metrics, sparse rows,
table models and commands."""

import subprocess
import sys
import tempfile
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

CALLS = {
    "kneighbors": 8,
    "transformer": 1,
    "probabilities": 1,
    "radius_classify": 1,
    "radius_regress": 1,
    "table": 1,
    "fit_command": 0.7,
    "neighbors_command": 0.7,
    "embed_command": 0.7,
}
OPTIONS = {
    "minkowski-3": {"metric": "minkowski", "p": 3},
    "sparse-euclidean": {"metric": "euclidean"},
    "sparse-manhattan": {"metric": "manhattan"},
    "sparse-cosine": {"metric": "cosine"},
}
NAMED = "seuclidean mahalanobis correlation haversine hamming jaccard nan_euclidean canberra"
METRICS = dict.fromkeys([*OPTIONS, *NAMED.split()], 1)
MOST_WORK = 1e9  # rows x queries x columns
# Both sides choose k alone. By default, a table model would also try hundreds of other settings.
K_TO_TRY = [1, 3, 5, 7, 11, 15, 21, 31, 45]
FIXED = {"scaling": "minmax", "metric": "euclidean", "weights": "uniform", "projection": "none"}

# What a user of scikit-learn would run in place of each command.
START = """
import pandas as pd
from sklearn.preprocessing import MinMaxScaler
table = pd.read_csv("rows.csv")
rows = MinMaxScaler().fit_transform(table.drop(columns="y"))
"""
COMMANDS = {
    "fit_command": (
        "fit rows.csv --target y -o model.nk "
        + " ".join(f"--{name} {value}" for name, value in FIXED.items()),
        f"""
import pickle
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
search = GridSearchCV(KNeighborsClassifier(n_jobs=-1), dict(n_neighbors={K_TO_TRY}))
pickle.dump(search.fit(rows, table.y), open("model.pickle", "wb"))
""",
    ),
    "neighbors_command": (
        "neighbors rows.csv --ignore y -k {k} -o out.csv",
        """
from sklearn.neighbors import NearestNeighbors
distances, ids = NearestNeighbors(n_neighbors={k}, n_jobs=-1).fit(rows).kneighbors()
pd.DataFrame(dict(row=ids.ravel(), distance=distances.ravel())).to_csv("out.csv")
""",
    ),
    "embed_command": (
        "embed rows.csv --ignore y --method pca -o out.csv",
        """
from sklearn.decomposition import PCA
table[["a", "b"]] = PCA(2).fit_transform(rows)
table.to_csv("out.csv", index=False)
""",
    ),
}
ON_OWN_ROWS = ("transformer", "table", *COMMANDS)


def is_feasible(cell):
    work = (
        cell.rows
        * cell.queries
        * (cell.width + 20)
        * (1 + (cell.metric == "mahalanobis") * cell.width)
    )
    widths = {"haversine": (2, 2), "mahalanobis": (1, cell.rows // 4)}
    least, most = widths.get(cell.metric, (100 if "sparse" in cell.metric else 3, np.inf))
    return (
        work <= MOST_WORK * (10 if cell.metric == "euclidean" else 1)
        and least <= cell.width <= most
    )


def _fit_for(metric, points):
    """Give rows the form that a metric is used with."""
    if "sparse" in metric:
        gaps = abs(points - np.median(points, axis=0))
        return sparse.csr_array(points * (gaps > np.quantile(gaps, 0.97)))
    if metric in ("hamming", "jaccard"):
        return points > np.median(points, axis=0)
    if metric == "haversine":
        return np.arctan((points - points.mean()) / points.std()) * [1, 2]
    if metric == "nan_euclidean":
        return np.where(np.random.default_rng(0).random(points.shape) < 0.05, np.nan, points)
    return points


def _command_run(name, cell, X, y):
    folder = tempfile.TemporaryDirectory()
    table = import_module("pandas").DataFrame(X).add_prefix("x")
    table.assign(y=y).to_csv(Path(folder.name, "rows.csv"), index=False)
    words, script = (text.format(k=cell.k) for text in COMMANDS[cell.call])
    command = [Path(sys.executable).with_name("nearkin"), *words.split()]
    line = command if name == "nearkin" else [sys.executable, "-c", START + script]
    return lambda: subprocess.run(line, cwd=folder.name, check=True, capture_output=True)


def _table_model(name):
    if name == "nearkin":
        return import_module("nearkin").TableClassifier(**FIXED)
    from sklearn.model_selection import GridSearchCV
    from sklearn.neighbors import KNeighborsClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import MinMaxScaler

    pipeline = make_pipeline(MinMaxScaler(), KNeighborsClassifier(n_jobs=-1))
    return GridSearchCV(pipeline, {"kneighborsclassifier__n_neighbors": K_TO_TRY})


def prepare(name, cell, X, Q):
    """Return the function to time."""
    values = X[:, 0].astype(float)
    y = values.argsort().argsort() * 5 // len(values)
    if cell.call in COMMANDS:
        return _command_run(name, cell, X, y)
    if cell.call == "table":
        return partial(_table_model(name).fit, X, y)
    points = _fit_for(cell.metric, np.vstack([X, Q]))
    X, Q = points[: len(X)], points[len(X) :]
    options = {"n_jobs": -1, **OPTIONS.get(cell.metric, {"metric": cell.metric})}
    if cell.metric == "seuclidean":
        options["metric_params"] = {"V": X.var(axis=0, dtype=float)}
    if cell.metric == "mahalanobis":
        covariance = np.atleast_2d(np.cov(X.T)) + np.eye(cell.width) * 1e-3
        options["metric_params"] = {"VI": np.linalg.inv(covariance)}
    home = import_module("nearkin" if name == "nearkin" else "sklearn.neighbors")
    if cell.call == "kneighbors":
        return lambda: home.NearestNeighbors(n_neighbors=cell.k, **options).fit(X).kneighbors(Q)
    if cell.call == "transformer":
        return partial(home.KNeighborsTransformer(n_neighbors=cell.k, **options).fit_transform, X)
    if cell.call == "probabilities":
        model = home.KNeighborsClassifier(cell.k, weights="distance", **options)
        return lambda: model.fit(X, y).predict_proba(Q)
    radius = np.partition(cdist(Q[:5], X), cell.k)[:, cell.k].min() * 1.001 + 1e-6
    if cell.call == "radius_classify":
        model = home.RadiusNeighborsClassifier(radius, outlier_label=0, **options)
    else:
        model, y = home.RadiusNeighborsRegressor(radius, **options), values
    return lambda: model.fit(X, y).predict(Q)
