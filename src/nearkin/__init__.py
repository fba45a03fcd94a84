"""Exact nearest-neighbour search and learning."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nearkin.search.index import Index
    from nearkin.search.kd_tree import KDTree
    from nearkin.models.classifiers import KNeighborsClassifier
    from nearkin.models.classifiers import RadiusNeighborsClassifier
    from nearkin.models.regressors import KNeighborsRegressor
    from nearkin.models.regressors import RadiusNeighborsRegressor
    from nearkin.models.neighbors import NearestNeighbors
    from nearkin.models.neighbors import KNeighborsTransformer
    from nearkin.models.neighbors import RadiusNeighborsTransformer
    from nearkin.models.neighbors import kneighbors_graph
    from nearkin.models.neighbors import radius_neighbors_graph

# Names load on first use: scikit-learn alone takes about a second to import.
_HOMES = {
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
    "Index",
    "KDTree",
    "KNeighborsClassifier",
    "RadiusNeighborsClassifier",
    "KNeighborsRegressor",
    "RadiusNeighborsRegressor",
    "NearestNeighbors",
    "KNeighborsTransformer",
    "RadiusNeighborsTransformer",
    "kneighbors_graph",
    "radius_neighbors_graph",
]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("nearkin")
    if name not in _HOMES:
        raise AttributeError(f"module 'nearkin' has no attribute {name!r}")
    return getattr(import_module(f"nearkin.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
