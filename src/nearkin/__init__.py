"""Exact nearest-neighbour search and learning."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nearkin.files.model import load, save
    from nearkin.models.classifiers import KNeighborsClassifier, RadiusNeighborsClassifier
    from nearkin.models.neighbors import (
        KNeighborsTransformer,
        NearestNeighbors,
        RadiusNeighborsTransformer,
        kneighbors_graph,
        radius_neighbors_graph,
    )
    from nearkin.models.regressors import KNeighborsRegressor, RadiusNeighborsRegressor
    from nearkin.models.selection import KNeighborsClassifierCV, KNeighborsRegressorCV
    from nearkin.reduce.pca import PCA
    from nearkin.reduce.tsne.estimator import TSNE
    from nearkin.search.index import Index
    from nearkin.search.kd_tree import KDTree
    from nearkin.tables.estimators import TableClassifier, TableRegressor

# Names load on first use: scikit-learn alone takes about a second to import.
_HOMES = {
    "PCA": "reduce.pca",
    "TSNE": "reduce.tsne.estimator",
    "KNeighborsClassifierCV": "models.selection",
    "KNeighborsRegressorCV": "models.selection",
    "TableClassifier": "tables.estimators",
    "TableRegressor": "tables.estimators",
    "save": "files.model",
    "load": "files.model",
    "Index": "search.index",
    "KDTree": "search.kd_tree",
    "KNeighborsClassifier": "models.classifiers",
    "RadiusNeighborsClassifier": "models.classifiers",
    "KNeighborsRegressor": "models.regressors",
    "RadiusNeighborsRegressor": "models.regressors",
    "NearestNeighbors": "models.neighbors",
    "KNeighborsTransformer": "models.neighbors",
    "RadiusNeighborsTransformer": "models.neighbors",
    "kneighbors_graph": "models.neighbors",
    "radius_neighbors_graph": "models.neighbors",
}

__all__ = [
    "PCA",
    "TSNE",
    "Index",
    "KDTree",
    "KNeighborsClassifier",
    "KNeighborsClassifierCV",
    "KNeighborsRegressor",
    "KNeighborsRegressorCV",
    "KNeighborsTransformer",
    "NearestNeighbors",
    "RadiusNeighborsClassifier",
    "RadiusNeighborsRegressor",
    "RadiusNeighborsTransformer",
    "TableClassifier",
    "TableRegressor",
    "kneighbors_graph",
    "load",
    "radius_neighbors_graph",
    "save",
]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("nearkin")
    if name in ("distributed", "plot"):
        return import_module(f"nearkin.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'nearkin' has no attribute {name!r}")
    return getattr(import_module(f"nearkin.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "plot"]
