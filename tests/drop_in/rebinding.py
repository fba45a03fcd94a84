"""A pytest plugin that runs the tests in scikit-learn's wheel on nearkin's classes."""

import importlib

import pytest
from differences import DIFFERENCES, INTERNAL

import nearkin

MODULES = ["sklearn.neighbors"]

for module in map(importlib.import_module, MODULES):
    for name in set(nearkin.__all__) & set(module.__all__) - {"KDTree"}:
        setattr(module, name, getattr(nearkin, name))


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if item.originalname in INTERNAL])
    items[:] = [item for item in items if item.originalname not in INTERNAL]
    for item in items:
        if reason := DIFFERENCES.get(item.name) or DIFFERENCES.get(item.originalname):
            item.add_marker(pytest.mark.xfail(reason=reason))
