"""Keeps the trainer fed: processes simulate, and batches are drawn from the newest examples."""

import itertools
import multiprocessing
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any

import numba
import numpy as np

from inference.card import Member
from inference.volume import Array

Example = tuple[Array, Array]
Draw = Callable[[dict[str, Member], np.random.Generator], Any]


def _use_one_thread() -> None:
    numba.config.NUMBA_NUM_THREADS = 1  # type: ignore[attr-defined]


@contextmanager
def batches(
    draw: Draw,
    members: dict[str, Member],
    unpack: Callable[[Any], Iterable[Example]],
    batch_size: int,
    kept: int,
    workers: int,
    seed: int,
) -> Iterator[Iterator[Example]]:
    """A GPU learns faster than mice can be drawn, so each example is used a few times."""
    newest: deque[Example] = deque(maxlen=kept)
    ready, stop = threading.Event(), threading.Event()
    rng = np.random.default_rng(seed)
    failure: list[BaseException] = []

    def collect(pool: ProcessPoolExecutor) -> None:
        pending: deque[Future[Any]] = deque()
        try:
            for number in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
                pending.append(pool.submit(draw, members, np.random.default_rng([seed, number])))
                if len(pending) > 2 * workers:
                    newest.extend(unpack(pending.popleft().result()))
                if len(newest) >= 4 * batch_size:
                    ready.set()
        except BaseException as error:
            failure.append(error)
            ready.set()

    def sample() -> Iterator[Example]:
        ready.wait()
        while not failure:
            images, targets = zip(
                *(newest[index] for index in rng.integers(len(newest), size=batch_size)),
                strict=True,
            )
            yield np.stack(images), np.stack(targets)
        raise failure[0]

    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(workers, context, initializer=_use_one_thread) as pool:
        collector = threading.Thread(target=collect, args=(pool,))
        collector.start()
        try:
            yield sample()
        finally:
            stop.set()
            collector.join()
