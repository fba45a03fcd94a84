"""Keeping BLAS to one thread on small matrices. More would spin through the work that follows."""

import functools
import threading
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from threadpoolctl import ThreadpoolController

MOST_FOR_ONE_THREAD = 1_000  # rows of a square matrix


@functools.cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


class _OneThread:
    """The limit is the whole process's, so the first caller sets it and the last one lifts it."""

    def __init__(self) -> None:
        self.callers, self.lock = 0, threading.Lock()

    def __enter__(self) -> None:
        with self.lock:
            if not self.callers:
                self.limit = _libraries().limit(limits=1)
            self.callers += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.callers -= 1
            if not self.callers:
                self.limit.restore_original_limits()


ONE_THREAD = _OneThread()


def threads_for(size: int) -> AbstractContextManager[Any]:
    return ONE_THREAD if size <= MOST_FOR_ONE_THREAD else nullcontext()
