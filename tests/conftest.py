import pytest


@pytest.fixture
def always_screened(monkeypatch):
    """Put even the smallest scan through the screens, which it would otherwise skip."""
    monkeypatch.setattr("nearkin.search.scan.SCREEN_SETUP", -float("inf"))
