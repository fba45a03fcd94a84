"""Whole jobs beyond search, each contender in its own process: models, PCA and t-SNE.

python benchmarks/duels.py [JOB_PATTERN ...] [--data FOLDER]

A job takes a contender's name and returns the function to time, and one that judges its result.
"""

import argparse
import fnmatch
import itertools
import multiprocessing
import os
import pickle
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import import_module
from pathlib import Path

import datasets as data
import numpy as np
from joblib.externals.loky import get_reusable_executor
from race import best_time

SKLEARN_HOMES = {
    "PCA": "decomposition",
    "TSNE": "manifold",
    "KNeighborsClassifier": "neighbors",
    "KNeighborsRegressor": "neighbors",
}


def find(library, name):
    home = f"{library}.{SKLEARN_HOMES[name]}" if library.startswith("sklearn") else library
    return getattr(import_module(home), name)


def one_row(estimator, table, library):
    """A thousand predictions, one row at a time."""
    loaded = data.load(table)
    X, y = loaded["X"].astype(float), np.unique(loaded["y"], return_inverse=True)[1]
    model = find(library, estimator)().fit(X[:-1000], y[:-1000])
    rows = X[-1000:, None]
    return lambda: [
        model.predict(row)[0] for row in rows
    ], lambda found: f"mean error {abs(found - y[-1000:]).mean():.3f}"


def choose_k(library):
    from sklearn.datasets import make_classification
    from sklearn.model_selection import GridSearchCV, StratifiedKFold

    X, y = make_classification(20_000, 10, n_informative=8, n_classes=3, random_state=0)
    grid = {"n_neighbors": range(1, 31), "weights": ["uniform", "distance"]}
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    if library == "nearkin":
        search = find(library, "KNeighborsClassifierCV")(**grid, cv=folds)
    else:
        search = GridSearchCV(find(library, "KNeighborsClassifier")(), grid, cv=folds, n_jobs=-1)
    return lambda: search.fit(X, y), lambda found: f"accuracy {found.best_score_:.4f}"


def raw_table(name, library):
    """Tune on four fifths of a table, and score the rest."""
    import pandas as pd
    from sklearn.compose import make_column_selector, make_column_transformer
    from sklearn.metrics import accuracy_score, balanced_accuracy_score
    from sklearn.model_selection import GridSearchCV, train_test_split
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler

    if name == "adult":
        X = pd.read_csv(data.path("adult.csv"))
        y = X.pop(X.columns[-1])
    else:
        X, y = (data.load(name)[part] for part in "Xy")
    X, new_X, y, new_y = train_test_split(X, y, test_size=0.2, stratify=y, random_state=1)
    if library == "nearkin":
        model = find(library, "TableClassifier")()
    elif name == "adult":
        one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
        encoder = make_column_transformer(
            (StandardScaler(), make_column_selector(dtype_include="number")), remainder=one_hot
        )
        pipeline = make_pipeline(encoder, find(library, "KNeighborsClassifier")())
        model = GridSearchCV(pipeline, {"kneighborsclassifier__n_neighbors": [5, 15, 31]})
    else:
        model = make_pipeline(MinMaxScaler(), find(library, "KNeighborsClassifier")())

    def judge(fitted):
        found = fitted.predict(new_X)
        balanced = balanced_accuracy_score(new_y, found)
        return f"accuracy {accuracy_score(new_y, found):.4f}, balanced {balanced:.4f}"

    return lambda: model.fit(X, y), judge


PEER_SCRIPT = """
import pickle, sys, pandas as pd
model, rows = pickle.load(open("model.pickle", "rb")), pd.read_csv("new.csv")
rows.assign(prediction=model.predict(rows)).to_csv("out.csv", index=False)
"""


def predict_file(library):
    """A million rows from CSV to CSV, as a whole process, by a model of the housing table."""
    import pandas as pd
    from sklearn.compose import make_column_transformer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import MinMaxScaler, OneHotEncoder

    table, folder = pd.read_csv(data.path("california.csv")).dropna(), tempfile.TemporaryDirectory()
    call = partial(subprocess.run, cwd=folder.name, check=True, capture_output=True)
    command, home = Path(sys.executable).with_name("nearkin"), Path(folder.name)
    table.to_csv(home / "train.csv", index=False)
    y = table.pop("median_house_value")
    new = table.sample(1_000_000, replace=True, random_state=0)
    new["median_income"] += np.random.default_rng(0).normal(size=len(new)).round(3)
    new.to_csv(home / "new.csv", index=False)
    if library == "nearkin":
        fixed = ["-k", "5", "--weights", "uniform", "--scaling", "minmax", "--metric", "euclidean"]
        call([command, "fit", "train.csv", "--target", y.name, "-o", "model.nk", *fixed])
        line = [command, "predict", "model.nk", "new.csv", "-o", "out.csv"]
    else:
        encoder = make_column_transformer(
            (OneHotEncoder(), ["ocean_proximity"]), remainder=MinMaxScaler()
        )
        model = make_pipeline(encoder, find(library, "KNeighborsRegressor")(n_jobs=-1)).fit(
            table, y
        )
        (home / "model.pickle").write_bytes(pickle.dumps(model))
        line = [sys.executable, "-c", PEER_SCRIPT]
    return lambda: call(
        line
    ), lambda _: f"mean {pd.read_csv(Path(folder.name, 'out.csv')).prediction.mean():.0f}"


def components(load, count, library):
    X = np.vstack(load())
    pca = find(library, "PCA")(count)
    return lambda: pca.fit(
        X
    ), lambda found: f"variance kept {found.explained_variance_ratio_.sum():.6f}"


def components_in_batches(load, count, size, library):
    from sklearn.decomposition import IncrementalPCA

    X = np.vstack(load())

    def run():
        pca = find(library, "PCA")(count) if library == "nearkin" else IncrementalPCA(count)
        for batch in np.array_split(X, len(X) // size):
            pca.partial_fit(batch)
        return pca.explained_variance_ratio_.sum()

    return run, lambda kept: f"variance kept {kept:.6f}"


def fashion_components(rows):
    from sklearn.decomposition import PCA

    return PCA(50).fit_transform(np.vstack(data.fashion()))[:rows]


def tsne(load, dimensions, library):
    X = np.ascontiguousarray(np.vstack(load()))
    if library == "openTSNE":  # its default gradient stops at two dimensions
        method = "bh" if dimensions == 3 else "auto"
        fit = (
            import_module(library)
            .TSNE(dimensions, negative_gradient_method=method, n_jobs=-1, random_state=0)
            .fit
        )
    else:
        fit = (
            import_module(library)
            .TSNE(n_components=dimensions, n_jobs=-1, random_state=0)
            .fit_transform
        )
    if library != "openTSNE":
        fit(X[:40_000] if library == "nearkin" else X[:3000])  # these two compile code first

    def judge(points):
        if len(X) > 200_000:
            return (
                f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GiB"
            )
        reference = import_module("map_quality").Reference(X)
        kept = reference.kept(np.asarray(points))
        return f"KL {reference.divergence(points):.4f}, neighbours kept {kept:.4f}"

    return lambda: fit(X), judge


BOTH, MAPPERS = ("nearkin", "sklearn"), ("nearkin", "tsne_h2pack", "openTSNE")
JOBS = {
    **{
        f"row-{kind.lower()}-{table}": (partial(one_row, f"KNeighbors{kind}", table), BOTH)
        for kind, table in itertools.product(
            ("Classifier", "Regressor"), ("letter", "optdigits", "shuttle")
        )
    },
    "choose-k": (choose_k, BOTH),
    **{f"table-{name}": (partial(raw_table, name), BOTH) for name in ("adult", "shuttle")},
    "predict-file": (predict_file, BOTH),
    "pca-tall": (
        partial(components, partial(data.gaussian, 2_000_000, 1, 24, np.float64), 5),
        BOTH,
    ),
    "pca-fashion": (partial(components, data.fashion, 50), BOTH),
    "pca-batches": (partial(components_in_batches, data.fashion, 50, 200), BOTH),
    "pca-wide": (
        partial(components, partial(data.gaussian, 1_000, 1, 20_000, np.float64), 50),
        BOTH,
    ),
    "tsne-optdigits": (partial(tsne, partial(data.table, "optdigits"), 2), MAPPERS),
    "tsne-fashion-3d": (partial(tsne, partial(fashion_components, 20_000), 3), MAPPERS),
    "tsne-fashion": (partial(tsne, partial(fashion_components, 70_000), 2), MAPPERS),
    **{
        f"tsne-{rows // 1000}k": (
            partial(tsne, partial(data.embeddings, rows, 1, 50), 2),
            ("nearkin",),
        )
        for rows in (250_000, 1_000_000)
    },
}


def compete(title, library):
    """Return the time and the verdict. A long job runs once, and a short one is repeated."""
    run, judge = JOBS[title][0](library)
    start = time.perf_counter()
    result = run()
    seconds = time.perf_counter() - start
    if seconds < 5 or (library == "nearkin" and not title.startswith("tsne")):
        seconds = min(seconds, best_time(run))
    get_reusable_executor().shutdown()  # or joblib's idle workers keep this process for minutes
    return seconds, judge(result)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help=f"of {', '.join(JOBS)}")
    parser.add_argument("--peers", nargs="*", help="by default, all that are installed")
    parser.add_argument("--data", default="data", help="the folder of real data sets")
    options = parser.parse_args()
    os.environ["NEARKIN_BENCHMARK_DATA"] = options.data
    for title, (_, libraries) in JOBS.items():
        if not any(fnmatch.fnmatch(title, pattern) for pattern in options.patterns):
            continue
        times = {}
        for library in libraries:
            if library != "nearkin" and options.peers is not None and library not in options.peers:
                continue
            try:
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                    times[library], verdict = process.submit(compete, title, library).result()
            except (ImportError, data.Unavailable) as reason:
                print(f"{title:26}{library:13}skipped: {reason}")
                continue
            ratio = f"{times[library] / times['nearkin']:.1f}x" if library != "nearkin" else ""
            print(
                f"{title:26}{library:13}{times[library]:9.4f} s {ratio:>7}  {verdict}", flush=True
            )


if __name__ == "__main__":
    main()
