"""A pytest plugin that runs the tests in scikit-learn's wheel on nearkin's classes."""

import importlib
from fnmatch import fnmatch

import pytest
from differences import DIFFERENCES, INTERNAL

import nearkin
from nearkin.models.base import KNeighborsMixin

MODULES = ["sklearn.neighbors", "sklearn.decomposition", "sklearn.manifold"]

for module in map(importlib.import_module, MODULES):
    for name in set(nearkin.__all__) & set(module.__all__) - {"KDTree"}:
        setattr(module, name, getattr(nearkin, name))


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if item.originalname in INTERNAL])
    items[:] = [item for item in items if item.originalname not in INTERNAL]
    for item in items:
        item.module.KNeighborsMixin = KNeighborsMixin  # some tests tell estimators apart by it
        for pattern, reason in DIFFERENCES.items():
            if pattern == item.originalname or fnmatch(item.name, pattern.replace("[", "[[]")):
                item.add_marker(pytest.mark.xfail(reason=reason, strict=False))
