"""A long-lived process for the analyses, which can be killed when one hangs."""

import multiprocessing
import signal
import sys
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any, ParamSpec, TypeVar

import psutil
from pebble import ProcessPool

from dicomnode.logs import start_logging
from inference.processes import end_with_parent

P = ParamSpec("P")
T = TypeVar("T")

START_METHOD = "spawn"
"""TensorFlow hangs in a child that was forked from a process that has used it."""
_NICENESS = 5


class Worker(Executor):
    """A task that outlasts the limit raises TimeoutError, and the next gets a new process."""

    def __init__(self, limit_seconds: float) -> None:
        self.limit_seconds = limit_seconds
        self._pool = _new_pool()

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        # pebble replaces a process that dies in a task, but gives up on one that dies idle.
        if not self._pool.active:
            self.shutdown()
            self._pool = _new_pool()
        return self._pool.schedule(fn, args, kwargs, timeout=self.limit_seconds)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = True) -> None:
        """Kill the process at once. What it was doing is still pending in the database."""
        self._pool.stop()  # type: ignore[no-untyped-call]
        self._pool.join()


def _new_pool() -> ProcessPool:
    context: Any = multiprocessing.get_context(START_METHOD)
    return ProcessPool(max_workers=1, initializer=_prepare, context=context)


def _prepare() -> None:
    # A sender waits for each slice, and so goes before an analysis that takes every core.
    # This comes first, since on Linux only the threads that start later inherit it.
    process = psutil.Process()
    if sys.platform == "win32":
        process.nice(psutil.BELOW_NORMAL_PRIORITY_CLASS)
    else:
        process.nice(process.nice() + _NICENESS)
    # pebble's handler would run only after the current call into TensorFlow has returned.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    end_with_parent()
    start_logging()
