import sys
from typing import NamedTuple

import pytest

from nearkin.cli.app import main


class Outcome(NamedTuple):
    status: int | str  # an error's line, which Python prints before it exits with 1
    out: str
    err: str


@pytest.fixture
def run(monkeypatch, capfd, tmp_path):
    """Run the command in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["nearkin", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return Outcome(stop.value.code, *capfd.readouterr())

    return run
