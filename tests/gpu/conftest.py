"""These tests run on a GPU where there is one, and else in Triton's interpreter."""

import os

import pytest
import torch

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # read when the kernels are imported


def pytest_report_header():
    return f"device: {torch.cuda.get_device_name() if torch.cuda.is_available() else 'interpreter'}"


def pytest_itemcollected(item):
    # The interpreter computes with NumPy, which warns of what a card does in silence.
    item.add_marker(pytest.mark.filterwarnings("ignore::RuntimeWarning:triton"))
    item.add_marker(pytest.mark.filterwarnings("ignore::RuntimeWarning:numpy"))


@pytest.fixture
def scale():
    """The factor on the numbers of rows: the interpreter is very slow."""
    return 40 if torch.cuda.is_available() else 1


@pytest.fixture(autouse=True)
def wide_lanes(monkeypatch):
    """The interpreter takes about as long for a program of any size."""
    if not torch.cuda.is_available():
        from nearkin.search.gpu import card

        monkeypatch.setitem(card.HIT_TILE, "LANES", 256)
        monkeypatch.setitem(card.HIT_TILE, "AXES", 16)
