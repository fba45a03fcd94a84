"""What a command says beside its result. All of it goes to standard error."""

import logging
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager


def say(line: str) -> None:
    print(line, file=sys.stderr)


class _CompileNotice(logging.Handler):
    is_given = False

    def emit(self, record: logging.LogRecord) -> None:
        if not self.is_given:
            self.is_given = True
            say("Compiling kernels for this processor. They are kept, so later runs are quicker.")


@contextmanager
def notices() -> Iterator[None]:
    """Announce compiling, and print warnings as plain lines."""
    logger, handler = logging.getLogger("nearkin.compiling"), _CompileNotice()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}")
            yield
    finally:
        logger.removeHandler(handler)


@contextmanager
def progress(title: str, is_shown: bool = True) -> Iterator[Callable[[float], None]]:
    """Show a bar on a terminal while the block runs. It is given a function of the share done."""
    if not (is_shown and sys.stderr.isatty()):
        yield lambda share: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bars:
        task = bars.add_task(title, total=None)
        yield lambda share: bars.update(task, total=1, completed=share)
